"""Draws findings and errors as a compiler would: the message, the source line with carets, and what to try.

What comes back holds colour codes, and no other control character whatever the user's files hold.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from itertools import chain

from click import style

from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import Finding, KernelResult, Verdict, Witness
from certify.spec.span import Span

COLOURS = {"proved": "green", "refuted": "red", "error": "red", "unknown": "yellow", "warning": "yellow"}
COLOURS["remark"] = "cyan"
_LONGEST_LINE = 160
_LEAD = 40
"""Characters kept before the carets of a line that is too long."""
_WITNESS_INPUTS = 8


def printable(text: str) -> str:
    """One line, in which control characters are spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", "    "))


def draw_findings(result: KernelResult) -> list[str]:
    """Faults, then obstacles, then warnings. A finding that several properties share stands once."""
    shared: list[tuple[Verdict, Finding, list[str]]] = []
    for prop in sorted(result.properties, key=lambda p: ("refuted", "unknown", "proved").index(p.verdict)):
        for finding in prop.findings:
            names = next((names for v, f, names in shared if (v, f) == (prop.verdict, finding)), None)
            if names is None:
                shared.append((prop.verdict, finding, [prop.name]))
            elif prop.name not in names:
                names.append(prop.name)
    drawn = [draw(verdict, finding, ", ".join(names)) for verdict, finding, names in shared]
    return drawn + [draw("warning", warning) for warning in result.warnings]


def draw_error(error: InputError) -> str:
    return draw("error", Finding(error.message, error.span, hint=error.hint))


def draw(severity: str, finding: Finding, topic: str = "") -> str:
    colour = COLOURS[severity]
    spans = chain(origins(finding.span), *(origins(note.span) for note in finding.notes))
    margin = " " * max((len(str(span.line)) for span in spans), default=1)
    label = style(f"{severity}[{topic}]" if topic else severity, fg=colour, bold=True)
    lines = [f"{label}: {style(_paragraph(finding.message, '  '), bold=True)}", *_places(finding.span, margin, colour)]
    for note in finding.notes:
        if note.span.file:
            lines.append(f"{style('note', fg='cyan', bold=True)}: {_paragraph(note.message, '  ')}")
            lines += _places(note.span, margin, "cyan")
    remarks = [("note", note.message) for note in finding.notes if not note.span.file]
    remarks += witness_remarks(finding.witness) if finding.witness else []
    for name, text in [*remarks, ("hint", finding.hint)]:
        if text:
            indent = margin + " " * (len(name) + 5)
            lines.append(f"{margin} {_rule('=')} {style(name, bold=True)}: {_paragraph(text, indent)}")
    return "\n".join(lines)


def witness_remarks(witness: Witness) -> list[tuple[str, str]]:
    inputs = [f"{name} = {value}" for name, value in witness.inputs.items()]
    if len(inputs) > _WITNESS_INPUTS:
        inputs[_WITNESS_INPUTS:] = [f"and {len(inputs) - _WITNESS_INPUTS} more in the JSON report"]
    index = f"[{', '.join(map(str, witness.index))}]" if witness.index else ""
    return [
        ("sizes", ", ".join(f"{name} = {value}" for name, value in witness.sizes.items())),
        *(("thread", f"{tuple(t.thread)} of block {tuple(t.block)}") for t in witness.threads),
        ("cell" if index else "buffer", f"{witness.buffer or ''}{index}"),
        ("inputs", ", ".join(inputs)),
        ("computed", witness.computed or ""),
        ("expected", witness.expected or ""),
        ("python", witness.python or ""),
    ]


def origins(span: Span | None) -> Iterator[Span]:
    while span is not None:
        if span.file:
            yield span
        span = span.via


def _places(span: Span, margin: str, colour: str) -> Iterator[str]:
    """A span's line, then each line that it came from."""
    for depth, origin in enumerate(origins(span)):
        yield f"{margin}{_rule('::: via' if depth else '-->')} {printable(str(origin))}"
        if not origin.text.strip():
            continue
        before, marked, after = _split(origin)
        bar = f"{margin} {_rule('|')}"
        yield bar
        yield f"{_rule(str(origin.line or '').rjust(len(margin)) + ' |')} {before}{marked}{after}"
        carets = ("-" if depth else "^") * max(_width(marked), 1)
        yield f"{bar} {' ' * _width(before)}{style(carets, fg='blue' if depth else colour, bold=True)}"


def _split(span: Span) -> tuple[str, str, str]:
    """The line before, under and after the carets. Without a length, they run to its end."""
    line = span.text.rstrip()
    start = span.column - 1 if span.column else len(line) - len(line.lstrip())
    end = start + span.length if span.column and span.length else max(len(line), start)
    left = max(start - _LEAD, 0) if len(line) > _LONGEST_LINE else 0
    right = left + _LONGEST_LINE
    before = ("..." if left else "") + line[left:start]
    after = line[end:right] + ("..." if right < len(line) else "")
    return printable(before), printable(line[start : min(end, right)]), printable(after)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _paragraph(text: str, indent: str) -> str:
    return f"\n{indent}".join(map(printable, text.rstrip().split("\n")))


def _rule(text: str) -> str:
    return style(text, fg="blue", bold=True)
