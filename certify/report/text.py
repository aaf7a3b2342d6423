"""The report for a terminal. It holds colour codes, which `click.unstyle` takes out."""

from __future__ import annotations

from click import style

from certify.diagnostics.verdicts import PropertyResult
from certify.report.excerpts import COLOURS, draw_findings, printable
from certify.report.model import Entry, Report


def render(report: Report) -> str:
    """Errors in the input are only counted here, for they go to standard error."""
    blocks = [block for entry in report.entries for block in _kernel(entry)]
    if blocks and len(report.entries) + len(report.errors) > 1:
        blocks.append(style(report.summary, bold=True))
    return "\n".join(f"{block}\n" for block in blocks)


def _kernel(entry: Entry) -> list[str]:
    """The findings come first, so that the verdict is what stays on the screen."""
    result = entry.result
    facts = [result.file, "from the bundled library" if entry.bundled else "", entry.target, f"{result.seconds:.2f} s"]
    verdict = style(result.verdict, fg=COLOURS[result.verdict], bold=True)
    lines = [f"{style(printable(result.name), bold=True)}: {verdict} ({printable(', '.join(filter(None, facts)))})"]
    lines += map(_row, result.properties)
    if result.assumptions:
        lines += ["  assuming", *(f"    - {printable(assumption)}" for assumption in result.assumptions)]
    return [*draw_findings(result), "\n".join(lines)]


def _row(prop: PropertyResult) -> str:
    qualifier = f" {prop.qualifier}" if prop.qualifier else ""
    method = style(f" ({prop.method})", dim=True) if prop.method else ""
    return f"  {prop.name:<12} {style(prop.verdict, fg=COLOURS[prop.verdict])}{qualifier}{method}"
