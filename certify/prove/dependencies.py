"""Withdraws a proof whose argument used something that an open property would have guaranteed."""

from __future__ import annotations

from collections.abc import Mapping

from certify.diagnostics.verdicts import Finding, PropertyResult
from certify.prove.analysis import Analysis
from certify.prove.marks import CELL, READ, SHUFFLED, VOTED
from certify.spec import ir


def _relies_on(analysis: Analysis, name: str) -> set[str]:
    trace, steered = analysis.trace, analysis.steered
    if name in ("launch", "hazard"):
        return set()
    needs = set[str]()
    if steered & (CELL | READ):
        needs |= {"bounds", "alignment"}
    if steered & READ:
        needs |= {"race", "barrier"}
    if steered & (SHUFFLED | VOTED) or any(isinstance(m.statement, ir.Converge) for m in trace.meetings):
        needs.add("barrier")
    reads = any(a.kind != "store" and (a.region is None or a.region.writable) for a in trace.accesses)
    match name:
        case "alignment" if not steered & (READ | SHUFFLED) and not trace.rules:
            if all(a.region and (a.region.address + a.offset).content() % a.width == 0 for a in trace.accesses):
                return set()
        case "termination" if not trace.exit_marks & (CELL | READ | SHUFFLED | VOTED) or not trace.last:
            return set()
        case "barrier" if not trace.meetings:
            return set()
        case "barrier":
            needs |= {"termination"}
        case "race":
            needs |= {"bounds", "barrier"} | (
                {"alignment"} if any(a.kind == "atomic" for a in trace.accesses) else set()
            )
        case "init":
            needs |= {"barrier"} | ({"bounds", "race"} if reads else set())
        case "bijection":
            needs |= {"bounds", "termination", "assertion", "barrier"}
        case "ensures":
            needs |= {
                "bounds",
                "alignment",
                "bijection",
                "race",
                "barrier",
                "init",
                "termination",
                "hazard",
                "assertion",
            }
    return needs - {name}


def withdraw(analysis: Analysis, results: Mapping[str, PropertyResult]) -> dict[str, PropertyResult]:
    final = dict(results)
    causes = {name: name for name, result in results.items() if result.verdict != "proved"}
    while True:
        for name, result in final.items():
            needs = _relies_on(analysis, name) | (
                {"hazard"} if name != "launch" and (analysis.steered & CELL or analysis.trace.issues) else set()
            )
            if result.verdict == "proved" and (cause := next((causes[n] for n in causes if n in needs), None)):
                state = "refuted" if results[cause].verdict == "refuted" else "not proved"
                finding = Finding(f"it holds if `{cause}` does, which is {state}")
                final[name], causes[name] = PropertyResult(name, "unknown", "", (finding,)), cause
                break
        else:
            return final
