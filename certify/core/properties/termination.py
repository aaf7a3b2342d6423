"""`termination`: every loop ends. The executor shows that as it meets each loop, and leaves here what it could not."""

from __future__ import annotations

from collections.abc import Iterator

from certify.core.analysis import Analysis
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance
from certify.smt.logic import negate

FAIRNESS = "every thread that has started goes on running, so a loop that waits for one is not starved"
_HINT = (
    "a loop is shown to end when a counter steps towards a limit without wrapping, or a register always moves one way"
)
_WAITS = (
    "a loop may wait for one lock at a time, or for a flag or a count in a buffer that holds nothing else; "
    "if it waits for other blocks, say `cooperative = true` or `in_order = true` where the launch sees to that"
)


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    if any(signal.kind == "waits" for signal in analysis.trace.signals):
        analysis.assume(FAIRNESS)
    if analysis.trace.endless and (analysis.memory.counters or analysis.memory.locks):
        from certify.core.flags.progress import waits_end

        if waits_end(analysis.memory):
            return analysis.assume(FAIRNESS)
    hint = _WAITS if analysis.trace.results else _HINT
    for doubt in analysis.trace.endless:
        own = Instance(analysis.context, doubt.point)
        yield Obligation(
            doubt.claim, doubt.point.span, analysis.memory.scope(own), negate(doubt.failure), (own,), hint=hint
        )
