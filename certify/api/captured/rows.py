"""A launch with the report of its proof, and how a verdict on the whole program is put on those."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from certify.diagnostics.verdicts import PROPERTIES, Finding, PropertyResult, Verdict
from certify.front.captured.drafts import Draft
from certify.report.model import Entry
from certify.spec.records import record

Row = tuple[Draft, Entry]
_REALS = "over the reals"
_ELSEWHERE = Finding("the results differ from the reference's, and this launch has a part in them")


@record
class Outcome:
    """Whether the results are the reference's. With no finding they are proved to be, and with a witness refuted."""

    rows: Sequence[Row]
    finding: Finding | None = None
    blamed: int | None = None
    """The launch that a refutation stands on."""

    @property
    def verdict(self) -> Verdict:
        return "proved" if self.finding is None else "refuted" if self.finding.witness else "unknown"


def stamped(outcome: Outcome, parts: Set[int], assumptions: Iterable[str]) -> tuple[list[Row], list[PropertyResult]]:
    """It stands on the launches that have a part in the results. If there is none, it is given on its own."""
    rows, more, findings = list(outcome.rows), tuple(assumptions), tuple(filter(None, [outcome.finding]))
    for number in parts:
        draft, entry = rows[number]
        method = next((own.method for own in entry.result.properties if own.name == "ensures"), "")
        method = {"proved": method, "refuted": "simulator", "unknown": ""}[outcome.verdict]
        ensures = PropertyResult("ensures", outcome.verdict, method, findings, _REALS)
        if outcome.verdict == "refuted" and number != (outcome.blamed if outcome.blamed in parts else max(parts)):
            ensures = PropertyResult("ensures", "unknown", "", (_ELSEWHERE,), _REALS)
        others = (own for own in entry.result.properties if own.name != "ensures")
        properties = tuple(sorted([*others, ensures], key=lambda own: PROPERTIES.index(own.name)))
        result = replace(entry.result, properties=properties, assumptions=(*entry.result.assumptions, *more))
        rows[number] = draft, replace(entry, result=result)
    return rows, [] if parts else [PropertyResult("ensures", outcome.verdict, "", findings)]


def verdict_of(row: Row, name: str) -> Verdict:
    return next((own.verdict for own in row[1].result.properties if own.name == name), "unknown")


def is_open(row: Row) -> bool:
    return any(own.verdict != "proved" for own in row[1].result.properties if own.name != "ensures")


def is_unsafe(rows: Sequence[Row]) -> bool:
    return any(p.verdict == "refuted" for _, entry in rows for p in entry.result.properties if p.name != "ensures")
