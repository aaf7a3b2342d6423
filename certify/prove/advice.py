"""The warnings of a report, and what it suggests where an obligation stays open. No verdict rests on them."""

from __future__ import annotations

from collections.abc import Iterator

from certify.core.analysis import Analysis
from certify.core.events import BLOCK
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance
from certify.core.properties.alignment import rules
from certify.core.theorems import Case
from certify.diagnostics.verdicts import Finding
from certify.smt.logic import lt
from certify.smt.rewrite import Substitution
from certify.smt.solver import FAIR, GLANCE, Answer
from certify.spec import ir

_NO_ANSWER = "the solver found neither a proof nor a counterexample"
_NO_REPLAY = "no run showed a fault, so this may be a limit of certify"


def warnings(analysis: Analysis, name: str) -> list[Finding]:
    """Those that go with a property."""
    finders = {"alignment": (_advised_rules, _underaligned_arrays), "barrier": (_early_exit,)}.get(name, ())
    return [finding for find in finders for finding in find(analysis)]


def hint_for(case: Case, name: str, obligation: Obligation, answer: Answer) -> str:
    """It is read only if no fault is found, and so it first says that the kernel and its contract may be right."""
    analysis, particular = case.analysis, {"alignment": _unplaced_array, "race": _unmodelled_order}.get(name)
    remedy = obligation.hint or (particular and particular(analysis, obligation))
    if not remedy and any(isinstance(s, ir.Vote) and s.mode == "elect" for s in ir.walk(case.kernel.body)):
        remedy = "PTX does not say which lane `elect.sync` elects, so nothing may rest on its being the first"
    remedy = remedy or ("try fixing a size with --set" if analysis.context.sizes.variables else "")
    return "; ".join(filter(None, (_NO_REPLAY if answer.model else _NO_ANSWER, remedy)))


def _advised_rules(analysis: Analysis) -> Iterator[Finding]:
    warned = set()
    for rule, own, goal in rules(analysis):
        key = rule.claim, own.point.span.file, own.point.span.line
        if rule.advice and key not in warned and not analysis.memory.scope(own).proves(goal, FAIR):
            warned.add(key)
            yield Finding(f"could not show that {rule.claim}", own.point.span, hint=rule.hint)


def _underaligned_arrays(analysis: Analysis) -> Iterator[Finding]:
    declared = {array.name: array.declared for array in analysis.context.kernel.arrays if array.declared}
    for access in analysis.trace.accesses if declared else ():
        needed = max(access.width, 1 if isinstance(access.statement, ir.Atomic) else access.statement.needs)
        if (region := access.region) and declared.get(region.name, needed) < needed <= region.align:
            promise = f"`{region.name}` is declared with an alignment of {declared.pop(region.name)}"
            hint = f"declare it with an alignment of {needed}, or another shared array may push it off that"
            yield Finding(f"{promise}, and this access needs {needed}", access.point.span, hint=hint)


def _early_exit(analysis: Analysis) -> Iterator[Finding]:
    context, trace = analysis.context, analysis.trace
    leaver = Substitution({v: context.twin(v) for v in context.thread_variables})
    for arrival in trace.arrivals.get(BLOCK, ()) if BLOCK not in analysis.memory.order.uniform else ():
        own = Instance(context, arrival.point)
        stays = lt(own.phase(BLOCK), leaver(trace.final[BLOCK]))
        if context.threads.assuming(own.facts, leaver(context.exists)).refute(stays, GLANCE).model:
            message = "some threads of a block may exit without reaching this barrier"
            yield Finding(message, arrival.point.span, hint="that is legal, but it orders none of their accesses")
            return


def _unplaced_array(analysis: Analysis, obligation: Obligation) -> str:
    for array in analysis.context.kernel.arrays:
        if array.likely and obligation.goal.free & analysis.context.regions[array.name].anchor.free:
            unasked = f"ptxas could not be asked where `{array.name}` starts"
            return f"{unasked}: declare it with an alignment of {array.likely[0]}"
    return ""


def _unmodelled_order(analysis: Analysis, obligation: Obligation) -> str:
    points = {instance.point for instance in obligation.instances}
    accesses = [access for access, family in analysis.memory.family.items() if family.point in points]
    if any(access.region and analysis.memory.is_flagged(access.region) for access in accesses):
        return "a flag gives order if it is `zeroed`, only counts up or is a lock, and has a release and an acquire"
    if any(access.tile for access in accesses):
        return "any lane may touch any element of a WMMA tile: put a warp barrier between the accesses"
    return ""
