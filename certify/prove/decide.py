"""Decides one property from its obligations."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from certify.diagnostics.verdicts import Finding, Note, PropertyResult
from certify.prove.obligations import Obligation
from certify.prove.witnesses import Witnesses
from certify.smt.logic import both, negate
from certify.smt.solver import GLANCE, UNSAT
from certify.smt.terms import FALSE

_MOST_PURSUITS, _MOST_FINDINGS = 4, 3
_NO_ANSWER = "the solver found neither a proof nor a counterexample; try fixing a size with --set"
_NO_REPLAY = "the solver's counterexample showed no fault on the simulator; the contract may need to say more"


@dataclass(frozen=True, slots=True)
class Decision:
    result: PropertyResult
    steers: bool = False
    """An undefined value may decide an address or a branch."""


def decide(name: str, obligations: Iterable[Obligation], witnesses: Witnesses | None, method: str = "") -> Decision:
    """Without `witnesses`, what is not proved is unknown."""
    open_: dict[Finding, None] = {}
    steers, pursuits, solved = False, 0, False
    for obligation in obligations:
        scope, goal = obligation.scope, obligation.goal
        calls = scope.solver.calls
        if witnesses and open_ and name in witnesses.faults:
            # Only a smaller witness is of interest now.
            steers = steers or (obligation.steers and not scope.proves(goal))
            if (smaller := witnesses.smaller(name)) is FALSE and name != "init":
                break
            scope = scope.assuming(smaller)
            answer = scope.refute(goal, GLANCE * 2)
        else:
            answer = scope.refute(goal)
        solved = solved or scope.solver.calls > calls
        if answer is UNSAT:
            continue
        steers = steers or obligation.steers
        hint = obligation.hint or (_NO_REPLAY if answer.model else _NO_ANSWER)
        open_[Finding(f"could not show that {obligation.claim}", obligation.span, hint=hint)] = None
        if witnesses and answer.model and pursuits < _MOST_PURSUITS:
            pursuits += 1
            witnesses.pursue(name, obligation, both(scope.hypothesis, negate(goal)), answer.model)
        elif len(open_) > _MOST_FINDINGS and name != "init":
            break
    if not open_:
        return Decision(PropertyResult(name, "proved", method or ("z3" if solved else "intervals")))
    findings = list(open_)[:_MOST_FINDINGS]
    if witnesses:
        witnesses.search(name)
        if doubt := witnesses.doubts.get(name):
            note = Note(f"the simulator saw what may be a fault: {doubt.finding.message}", doubt.finding.span)
            findings[0] = Finding(
                findings[0].message, findings[0].span, notes=(note,), hint=doubt.finding.hint or findings[0].hint
            )
    return Decision(PropertyResult(name, "unknown", "", tuple(findings)), steers)
