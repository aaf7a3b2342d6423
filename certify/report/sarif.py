"""The report as SARIF 2.1.0, within the rules of GitHub's code scanning."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from certify import __version__
from certify.diagnostics.verdicts import Finding
from certify.report.excerpts import origins, printable, witness_remarks
from certify.report.explanations import NOTICES, PROPERTIES, Explanation
from certify.report.model import Report
from certify.spec.span import Span

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_RULES = PROPERTIES | NOTICES
_LEVELS = {"weakened": "warning", "changed": "warning", "unchecked": "note", "warning": "note"}
_MOST_RESULTS, _MOST_RELATED = 25_000, 100
_GENERATED = re.compile(r" \(\w+\)$")
"""The end of the name of a text that is no file, such as the PTX of a CUDA file."""
Fields = dict[str, object]


@dataclass(frozen=True, slots=True)
class _Alert:
    rule: str
    level: str
    subject: str
    """The kernel, if there is one."""
    heading: str
    finding: Finding
    home: str
    """The file to put it on if the finding has no place in the repository."""


def render(report: Report) -> str:
    """Paths are relative to the root of the repository that the current folder lies in."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    alerts = sorted(_alerts(report), key=lambda alert: ("error", "warning", "note").index(alert.level))
    notices = [("error", str(error)) for error in report.errors]
    if alerts[_MOST_RESULTS:]:
        notices.append(("warning", f"{len(alerts) - _MOST_RESULTS} results are left out, to stay within the limit"))
    seen = Counter[str]()
    run = {
        "tool": {"driver": {"name": "certify", "version": __version__, "rules": [_rule(*r) for r in _RULES.items()]}},
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {
                "executionSuccessful": not report.errors,
                "toolExecutionNotifications": [{"level": level, "message": _message(text)} for level, text in notices],
            }
        ],
        "results": [_result(alert, root, seen) for alert in alerts[:_MOST_RESULTS]],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(name: str, about: Explanation) -> Fields:
    text = "\n\n".join(about.paragraphs)
    return {
        "id": name,
        "name": name.capitalize(),
        "shortDescription": {"text": about.claim},
        "fullDescription": {"text": f"{about.claim} {about.details[0]}"},
        "help": {"text": text, "markdown": text},
        "defaultConfiguration": {"level": _LEVELS.get(name, "error")},
        "properties": {"tags": ["correctness", "gpu"]},
    }


def _alerts(report: Report) -> Iterator[_Alert]:
    for entry in report.entries:
        result = entry.result
        home = result.file
        for prop in (prop for prop in result.properties if prop.verdict != "proved"):
            level, heading = "error" if prop.verdict == "refuted" else "warning", f"{prop.name} is {prop.verdict}"
            for finding in prop.findings or [Finding("no reason was given")]:
                yield _Alert(prop.name, level, result.name, heading, finding, home)
        remarks = [*result.warnings, *(f for p in result.properties if p.verdict == "proved" for f in p.findings)]
        yield from (_Alert("warning", "note", result.name, "warning", finding, home) for finding in remarks)
    for file, names in report.unchecked.items():
        for name in names:
            yield _Alert("unchecked", "note", name, "not checked", Finding("no contract names it"), file)
    for change in report.changes or ():
        for a in (a for a in change.amendments if a.effect != "strengthened"):
            sides = [f"{label}: {text}" for label, text in (("before", a.before), ("after", a.after)) if text]
            finding = Finding("\n".join([str(a), *sides]), a.span)
            yield _Alert(a.effect, "warning", change.name, f"contract {a.effect}", finding, change.file)
    for error in (error for error in report.errors if error.span.file):
        finding = Finding(error.message, error.span, hint=error.hint)
        yield _Alert("input", "error", "", "not checked", finding, _GENERATED.sub("", error.span.file))


def _result(alert: _Alert, root: Path, seen: Counter[str]) -> Fields:
    finding = alert.finding
    span = _place(finding.span, root) or Span(alert.home)
    places = [(note, _place(note.span, root)) for note in finding.notes]
    remarks = [("note", note.message) for note, _ in places]
    remarks += [*(witness_remarks(finding.witness) if finding.witness else ()), ("hint", finding.hint)]
    lead = f"{alert.heading} for `{alert.subject}`" if alert.subject else alert.heading
    text = "\n".join([f"{lead}: {finding.message}", *(f"{name}: {said}" for name, said in remarks if said)])
    related = [(note, place) for note, place in places if place][:_MOST_RELATED]
    # No line number goes into it, so that an alert stays the same one when the code above it moves.
    identity = json.dumps([alert.rule, alert.subject, _uri(span.file, root), span.text.strip()])
    seen[identity] += 1
    return {
        "ruleId": alert.rule,
        "ruleIndex": list(_RULES).index(alert.rule),
        "level": alert.level,
        "message": _message(text),
        "locations": [_location(span, root)],
        "relatedLocations": [
            {"id": number, "message": _message(note.message), **_location(place, root)}
            for number, (note, place) in enumerate(related, 1)
        ],
        "partialFingerprints": {"certify/v1": f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}:{seen[identity]}"},
    }


def _place(span: Span, root: Path) -> Span | None:
    """The first of the places that a line came from that is in the repository."""
    files = (origin for origin in origins(span) if not _GENERATED.search(origin.file))
    return next((origin for origin in files if Path(os.path.realpath(origin.file)).is_relative_to(root)), None)


def _uri(file: str, root: Path) -> str:
    path = Path(os.path.realpath(file))
    return quote(os.fsencode(path.relative_to(root).as_posix())) if path.is_relative_to(root) else path.as_uri()


def _location(span: Span, root: Path) -> Fields:
    line, column = span.line or 1, span.column or 1
    end = column + span.length if span.column and span.length else max(len(span.text.rstrip()), column) + 1
    region = {"startLine": line, "startColumn": column, "endLine": line, "endColumn": end}
    return {"physicalLocation": {"artifactLocation": {"uri": _uri(span.file, root)}, "region": region}}


def _message(text: str) -> Fields:
    """In SARIF's plain text, braces are placeholders and `[a](b)` is a link."""
    text = "\n".join(map(printable, text.split("\n")))
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}
