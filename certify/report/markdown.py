"""The report for a code review. Whatever comes from the user's files stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from click import unstyle

from certify.report.excerpts import draw_error, draw_findings, printable
from certify.report.model import Entry, Report

_MARKS = {"proved": "✅ proved", "refuted": "❌ **refuted**", "unknown": "⚠️ **unknown**"}


def render(report: Report) -> str:
    blocks = [f"## certify: {report.summary}"]
    if len(report.entries) > 1:
        blocks.append(_table(("Kernel", "File", "Verdict"), map(_overview, report.entries)))
    if report.errors:
        blocks += ["### Not checked", *(_fenced(draw_error(error)) for error in report.errors)]
    blocks += [block for entry in report.entries for block in _kernel(entry)]
    return "\n\n".join(blocks) + "\n"


def _overview(entry: Entry) -> tuple[str, ...]:
    result = entry.result
    failing = ", ".join(p.name for p in result.properties if p.verdict == result.verdict != "proved")
    return _code(result.name), _code(result.file), f"{_MARKS[result.verdict]} {failing}".rstrip()


def _kernel(entry: Entry) -> list[str]:
    result = entry.result
    facts = [_code(result.file), "from the bundled library" if entry.bundled else "", entry.target]
    rows = ((p.name, f"{_MARKS[p.verdict]} {p.qualifier}".rstrip(), p.method) for p in result.properties)
    blocks = [
        f"### {_code(result.name)}: {result.verdict}",
        ", ".join(filter(None, facts)),
        _table(("Property", "Verdict", "Method"), rows),
        *map(_fenced, draw_findings(result)),
    ]
    if result.assumptions:
        assumptions = "\n".join(f"- {printable(assumption)}" for assumption in result.assumptions)
        blocks += ["Assuming:", _fenced(assumptions)]
    return blocks


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [head, ("---",) * len(head), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _ticks(text: str, least: int) -> str:
    """More backticks than any run of them in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = printable(text)
    ticks, pad = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _fenced(text: str) -> str:
    text = unstyle(text)
    fence = _ticks(text, 3)
    return f"{fence}text\n{text}\n{fence}"
