"""The part of `barrier` that is about barriers with a thread count.

The hardware counts arrivals, whoever makes them. But if no more warps use a barrier than it counts, and none arrives
before its last phase is over, then each phase is made of one arrival of every warp that uses it. That is what `Order`
takes for granted, and these obligations may use it too, since it holds up to the first arrival that breaks them.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from certify.core.analysis import Analysis
from certify.core.events import BLOCK, Arrive, Trace
from certify.core.model.context import Context
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance, second
from certify.smt.digits import mod
from certify.smt.logic import both, eq, flag, implies, le
from certify.smt.rewrite import Substitution
from certify.smt.terms import FALSE, Poly, const, total
from certify.spec.targets import WARP

Roles = dict[int, int]


def roles(context: Context, trace: Trace) -> Roles:
    """For each set of warps that wait alike, its first thread and how many threads it counts as.

    A warp's first lane stands for it. There are none unless the block's shape is fixed.
    """
    points = [wait.point for wait in trace.waits]
    terms = [*trace.final.values(), *(t for p in points for t in (flag(both(p.guard, p.known)), *p.phases.values()))]
    terms += [operand for arrivals in trace.arrivals.values() for arrival in arrivals for operand in arrival.operands]
    alike: dict[tuple[Poly, ...], list[int]] = {}
    for first in range(0, prod(extent.value or 0 for extent in context.block_shape), WARP):
        alike.setdefault(tuple(map(Substitution(context.thread_at(const(first))), terms)), []).append(first)
    return {warps[0]: WARP * len(warps) for warps in alike.values()}


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    context, trace = analysis.context, analysis.trace
    named = [arrival for sync, arrivals in trace.arrivals.items() if sync.kind == "named" for arrival in arrivals]
    if not (cast := roles(context, trace)):
        hint = "a barrier with a thread count needs that: give the block's extents as numbers, or as choices with `in`"
        yield Obligation("the block's shape is fixed", named[0].point.span, context.threads, FALSE, hint=hint)
        return
    for arrival in named:
        yield from _arrival(analysis, cast, arrival)


def _arrival(analysis: Analysis, cast: Roles, arrival: Arrive) -> Iterator[Obligation]:
    context, trace, memory, sync = analysis.context, analysis.trace, analysis.memory, arrival.sync
    own, count = Instance(context, arrival.point), arrival.operands[1]
    leader = Instance(context, arrival.point, context.thread_at(context.warp(own.thread) * WARP))
    users = total(flag(le(1, _of(context, first)(trace.final[sync]))) * size for first, size in cast.items())
    goals = {
        "the first lane of a warp arrives here whenever another does": leader.runs,
        "this barrier's count is a multiple of 32, and at most 1024": both(eq(mod(count, WARP), 0), le(count, 1024)),
        f"no more threads use barrier {sync.name} than it counts": le(users, count),
        f"no warp arrives at barrier {sync.name} again before it has completed": (
            memory.order.follows(own, sync, own.phase(sync))
        ),
    }
    for claim, goal in goals.items():
        yield Obligation(claim, arrival.point.span, memory.scope(own), goal, (own,))
    for whole in trace.arrivals.get(BLOCK, ()):
        other = second(context, whole.point, other_block=False)
        clash = both(eq(other.put(whole.operands[0]), arrival.operands[0]), le(own.phase(BLOCK), other.phase(BLOCK)))
        if clash is not FALSE:
            where = whole.point.span.line_from(arrival.point.span)
            claim = f"barrier {sync.name} has completed before {where} uses it for the whole block"
            goal = implies(clash, memory.order.follows(other, sync, own.phase(sync) + 1))
            yield Obligation(claim, arrival.point.span, memory.scope(own, other), goal, (own, other))


def _of(context: Context, thread: int) -> Substitution:
    return Substitution(context.thread_at(const(thread)))
