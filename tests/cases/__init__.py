"""Reads the kernels in the folders here, with the verdicts that their opening comments expect.

    ; expect: proved
    ; twin guard_is_one_too_wide: `(< i n)` -> `(<= i n)`: refuted bounds

A twin is the same kernel after one or more substitutions, each of a text that it holds exactly once. A verdict is
`proved`, or `refuted` and a property that must be among those refuted. `unproved` and a property marks a real
fault for which the prover may find no witness: that property must not be proved.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from certify.front.loader import LoadOptions, load
from certify.prove.driver import prove

FOLDER = Path(__file__).parent
VERDICT = r"(proved|refuted \w+|unproved \w+)"
CHANGE = r"`([^`]+)` -> `([^`]*)`"


@dataclass(frozen=True)
class Case:
    name: str
    text: str
    expected: str

    def prove(self, folder, **options):
        path = folder / "case.sm86"
        path.write_text(self.text)
        (kernel,) = load(path, LoadOptions())
        return prove(kernel, **{"timeout": 600, **options})  # So that a slow machine fails no test.

    def is_met_by(self, result):
        verdicts = {p.name: p.verdict for p in result.properties}
        if internal_errors(result):  # A false proof that only the checks on a finished proof stopped.
            return False
        match self.expected.split():
            case ["refuted", name]:
                return verdicts.get(name) == "refuted"
            case ["unproved", name]:
                return verdicts.get(name) in ("refuted", "unknown")
        return result.verdict == "proved"

    def line_of(self, text):
        (line,) = (number for number, line in enumerate(self.text.splitlines(), 1) if text in line)
        return line


def internal_errors(result):
    messages = (finding.message for claim in result.properties for finding in claim.findings)
    return [message for message in dict.fromkeys(messages) if message.startswith("internal error")]


def twins(name, text, lines):
    for line in lines:
        match = re.fullmatch(rf"; twin (\w+): ((?:{CHANGE},? ?)+): {VERDICT}", line)
        assert match, f"{name}: cannot read {line}"
        changed = text
        for old, new in re.findall(CHANGE, match[2]):
            assert changed.count(old) == 1, f"{name}/{match[1]}: `{old}` is there {changed.count(old)} times"
            changed = changed.replace(old, new)
        yield Case(f"{name}/{match[1]}", changed, match[5])


def read(path):
    first, *lines = path.read_text().splitlines()
    match = re.fullmatch(rf"; expect: {VERDICT}", first)
    assert match, f"{path} does not open with its verdict"
    text = "".join(f"{line}\n" for line in lines if not line.startswith("; twin"))
    return [Case(path.stem, text, match[1]), *twins(path.stem, text, (x for x in lines if x.startswith("; twin")))]


def read_all():
    return {case.name: case for path in sorted(FOLDER.glob("*/*.sm86")) for case in read(path)}


def summary(result):
    """What was not proved, for the message of a failed test."""
    lines = (
        f"{p.name} {p.verdict}: " + "; ".join(f"line {f.span.line}: {f.message}" for f in p.findings)
        for p in result.properties
        if p.verdict != "proved"
    )
    return "\n".join((result.verdict, *lines))
