"""Turns theorems, faults and open obligations into the results of a report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from certify.core.theorems import Case
from certify.diagnostics.verdicts import Finding, Note, PropertyResult
from certify.prove.confirm import CONFIRMED
from certify.prove.schedule import ANALYSIS, Leaf, Schedule, is_hopeless, is_moot
from certify.spec.span import NOWHERE, Span

_MOOT = Finding("it is not decided for machine code that has a hazard")
_NOT_PURSUED = Finding("it was left undecided, because the kernel is refuted", hint="mend the fault, and check again")
_OTHER_ORDER = Finding(
    "its proof needs `race` and `barrier` for one arbitrary thread, and only a run of all showed them"
)
_UNUSED = Finding(
    "this load may meet a store in no order, in threads that do not use its value",
    hint="that is harmless, but compute-sanitizer reports it: guard the load",
)
_UNFENCED = Finding(
    "a bulk copy may overwrite what this load read, with no proxy fence between the two",
    hint="order is taken to be enough, as libraries take it; `fence.proxy.async` after the load removes the doubt",
)
_ONE_CAUSE = "mend `bounds` first: one wrong index or missing guard may be the cause of both"
_BY_RUNNING = "every thread"
_MOST_FINDINGS = 4


def late(timeout: float, doing: str, span: Span = NOWHERE) -> Finding:
    hint = "allow more with --timeout, or fix a size with --set"
    return Finding(f"the time ran out after {timeout:g} s, while {doing}", span, hint=hint)


def conclude(asked: Schedule, leaves: Sequence[Leaf], timeout: float) -> dict[str, PropertyResult]:
    """`leaves` also has those of the wider contracts that were tried."""
    for leaf in asked.leaves:
        for name in leaf.witnesses.faults if leaf.witnesses else ():
            leaf.case.shown.pop(name, None)  # Nothing is to rest on what a run has refuted.
    theorems, closed = asked.root.theorems(), {leaf: leaf.case.theorems().keys() for leaf in leaves}
    results = {}
    for name in asked.root.claims:
        if refuted := next(filter(None, (_refutation(leaf, name) for leaf in asked.leaves)), None):
            results[name] = refuted
        elif name in theorems:
            method = _method(name, [leaf for leaf in leaves if name in closed[leaf]])
            results[name] = PropertyResult(name, "proved", method, theorem=theorems[name])
        else:
            leaf = next(leaf for leaf in asked.leaves if name not in closed[leaf])
            results[name] = PropertyResult(name, "unknown", "", _obstacles(asked, leaf, name, timeout))
    if any(map(is_moot, asked.leaves)):
        moot = (name for name, own in results.items() if own.verdict != "refuted" and name != "launch")
        results |= {name: PropertyResult(name, "unknown", "", (_MOOT,)) for name in moot}
    return results


def conventions(root: Case, leaves: Sequence[Leaf]) -> Iterator[str]:
    for theorems in (*(leaf.case.shown for leaf in leaves), root.theorems()):
        yield from (text for theorem in theorems.values() for text in theorem.conventions)


def warnings(leaves: Sequence[Leaf]) -> tuple[Finding, ...]:
    found = []
    for leaf in (leaf for leaf in leaves if leaf.is_analysed):
        found += [
            *leaf.warnings,
            *(Finding(doubt.claim, doubt.point.span) for doubt in leaf.case.analysis.trace.rejected),
            *(replace(_UNUSED, span=point.span) for point in leaf.case.analysis.unused),
            *(replace(_UNFENCED, span=point.span) for point in leaf.case.analysis.unfenced),
        ]
    return tuple(dict.fromkeys(found))


def _refutation(leaf: Leaf, name: str) -> PropertyResult | None:
    if leaf.witnesses and name in (faults := leaf.witnesses.faults):
        finding = faults[name][0].finding
        if name == "bijection" and "bounds" in faults:
            finding = replace(finding, hint=_ONE_CAUSE)
        return PropertyResult(name, "refuted", "simulator", (finding,))
    return own if (own := leaf.results.get(name)) and own.verdict == "refuted" else None


def _method(name: str, leaves: Sequence[Leaf]) -> str:
    """A confirmed property is by `z3` only if it is in every case, and another if it is in any."""
    methods = {own.method for leaf in leaves if (own := leaf.results.get(name))}
    methods |= {_BY_RUNNING for leaf in leaves if name not in leaf.case.shown}
    order = (_BY_RUNNING, "dataflow", *(("intervals", "z3") if name in CONFIRMED else ("z3", "intervals")))
    return next((method for method in order if method in methods), "intervals")


def _obstacles(asked: Schedule, leaf: Leaf, name: str, timeout: float) -> tuple[Finding, ...]:
    if name in leaf.case.shown:
        return (_premise(leaf, name),)
    if name in leaf.results:
        findings = leaf.results[name].findings
    elif leaf.is_analysed and is_hopeless(leaf.case):
        findings = ()
    else:
        findings = (_NOT_PURSUED if asked.refuted else _delay(asked, leaf, name, timeout),)
    if findings and leaf.witnesses and (doubt := leaf.witnesses.doubts.get(name)):
        findings = _with_doubt(findings[0], doubt.finding), *findings[1:]
    gaps = dict.fromkeys(leaf.case.analysis.trace.unmodelled if leaf.is_analysed and name != "launch" else ())
    return (*(Finding(f"{gap.what} is not modelled", gap.span, hint=_remedy(gap.what)) for gap in gaps), *findings)[
        :_MOST_FINDINGS
    ]


def _with_doubt(obstacle: Finding, doubt: Finding) -> Finding:
    """The doubt's own notes say why it is no refutation. Where no proof was tried, it is all that there is to say."""
    message, hint = f"the simulator could not rule out a fault: {doubt.message}", doubt.hint or obstacle.hint
    if obstacle is _NOT_PURSUED:
        return Finding(message, doubt.span, notes=doubt.notes, hint=hint)
    return replace(obstacle, notes=(Note(message, doubt.span), *doubt.notes), hint=hint)


def _remedy(gap: str) -> str:
    hint = 'if it only computes a float, say what in the contract, as in functions = ["f(x) = exp(x)"]'
    return hint if gap.endswith("defined elsewhere") else ""


def _premise(leaf: Leaf, name: str) -> Finding:
    """Names the nearest premise that is open for a reason of its own."""
    case, closed, needs = leaf.case, leaf.case.theorems(), [name]
    for own in needs:
        if own in case.shown:
            needs += [other for other in case.claims if other in case.shown[own].premises and other not in needs]
    causes = [own for own in needs if own not in case.shown and own not in closed]
    if refuted := [own for own in causes if _refutation(leaf, own)]:
        return Finding(f"it holds if `{refuted[0]}` does, which is refuted")
    return Finding(f"it holds if `{causes[0]}` does, which is not proved") if causes else _OTHER_ORDER


def _delay(asked: Schedule, leaf: Leaf, name: str, timeout: float) -> Finding:
    """Names the job that took the time: the property's own, if that had begun."""
    jobs = (job for own in (leaf, *asked.leaves) for job in own.slow.items())
    slow, span = (name, leaf.slow[name]) if name in leaf.slow else next(jobs, ("", NOWHERE))
    if not slow:
        return late(timeout, "a witness was being looked for", leaf.case.kernel.span)
    doing = "the kernel's instructions were being followed" if slow == ANALYSIS else f"`{slow}` was being proved"
    return late(timeout, doing, span if span.line else leaf.case.kernel.span)
