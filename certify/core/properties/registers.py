"""The part of `barrier` that shows `setmaxnreg` to get the registers that it waits for."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from certify.core.analysis import Analysis
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance, second
from certify.smt.logic import both, every, flag, le
from certify.smt.rewrite import Substitution
from certify.smt.terms import FALSE, TRUE, const, total
from certify.spec.targets import WARPGROUP, target

_OPEN, _OLDEST = -1, 8
"""The age of a product is how many groups have been committed since its own. That of an open one is less than any."""


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    """Each warpgroup changes its number at most once, before it waits for any other, and they all fit."""
    context, changes = analysis.context, analysis.trace.registers
    threads, span = prod(extent.value or 0 for extent in context.block_shape), changes[0][0].span
    if not threads or any(point.counters for point, _ in changes):
        yield Obligation("`setmaxnreg` is in no loop, and the block's shape is fixed", span, context.threads, FALSE)
        return
    first = context.kernel.registers or min(target(context.kernel.target).card.block_registers // threads // 8 * 8, 256)
    first += -first % 8
    gain = total(flag(point.guard) * (s.count - first) for point, s in changes)
    gains = total(Substitution(context.thread_at(const(place)))(gain) for place in range(0, threads, WARPGROUP))
    once = le(total(flag(point.guard) for point, _ in changes), 1)
    assumed = (f"a thread starts with {first} registers",)
    claim = f"the warpgroups give up as many of their {first} registers as they ask for"
    yield Obligation(claim, span, context.threads, both(once, le(gains, 0)), conventions=assumed)
    growing = [point for point, s in changes if s.more]
    for point, s in changes:
        own = Instance(context, point)
        right = s.count >= first if s.more else s.count <= first
        yield Obligation(
            f"{s.count} registers are no {'fewer' if s.more else 'more'} than the {first} that a thread starts with",
            point.span,
            analysis.memory.scope(own),
            TRUE if right else FALSE,
            (own,),
        )
        for late in growing if not s.more else ():
            other = second(context, late, other_block=False)
            waited = (key for key in point.phases if key == key.waited and not key.is_private and key.kind != "warp")
            goal = every(le(own.phase(key), other.phase(key) if key.kind != "ring" else 0) for key in waited)
            yield Obligation(
                "this waits for no warpgroup that is held for registers",
                point.span,
                analysis.memory.scope(own, other),
                goal,
                (own, other),
            )
