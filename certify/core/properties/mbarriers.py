"""The part of `barrier` that shows mbarriers to count as `Ring` does.

Say that the shares of a turn add up to what its barrier waits for, that nobody gives to a turn before the one that last
had that barrier is over, and that each wait falls between the end of that one and the end of the next there. Then each
phase is made of just the shares of its turn, and a wait passes just when its turn is over. These obligations may use
the order that follows, since it holds up to the first signal that breaks them.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain, product

import numpy as np

from certify.core.analysis import Analysis
from certify.core.events import CLUSTER, Access, Signal, Tally
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance, instance_of
from certify.core.order.order import earlier
from certify.core.order.rings import Ring, Use
from certify.smt.digits import div, mod
from certify.smt.logic import both, either, eq, every, implies, le, lt, negate, some
from certify.smt.rewrite import atoms, table
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE
from certify.smt.terms import FALSE, TRUE, Bool, Poly
from certify.spec import ir


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    for ring in analysis.trace.rings.values():
        yield from _totals(analysis, ring)
        for use in (*ring.uses, *ring.tests):
            own = Instance(analysis.context, point := use.signal.point)
            scope = analysis.memory.scope(own).assuming(use.hits)
            claims = () if use in ring.tests else _claims(analysis, ring, use, own, scope)
            for claim, goal in chain(_set_up(analysis, ring, use.signal, own, scope), claims):
                yield Obligation(claim, point.span, scope, goal, (own,))
            yield from _left_alone(analysis, ring, use, own, scope)


def _totals(analysis: Analysis, ring: Ring) -> Iterator[Obligation]:
    """Whichever lane is elected. A ring that nobody signals never gets anywhere, which is no fault of itself."""

    def whole(*kinds: Tally) -> set[int]:
        shares = (role.sizes * share for (role, kind), share in ring.shares.items() if kind in kinds)
        return set(np.ravel(sum(shares)).tolist())

    counts = whole("arrivals") if ring.holds_open else whole("arrivals", "copies")
    early = [*ring.givers("expected"), *(ring.givers("copies") if ring.holds_open else ())]
    balanced = (
        len(whole("bytes")) == 1 and whole("bytes") == whole("expected") and {*early} <= {*ring.givers("arrivals")}
    )
    for signal, own in ring.setups if ring.shares else ():
        scope, span = analysis.context.threads, signal.point.span
        goal = every(eq(own.put(signal.amount), count) for count in counts)
        yield Obligation("each phase of this mbarrier gets as many arrivals as it counts", span, scope, goal, (own,))
        claim = "each phase of this mbarrier gets the bytes that it expects"
        yield Obligation(claim, span, scope, TRUE if balanced else FALSE, (own,))


def _set_up(analysis: Analysis, ring: Ring, signal: Signal, own: Instance, scope: Scope) -> Iterator[tuple[str, Bool]]:
    order = analysis.memory.order

    def goal(setup: Instance, offset: int) -> Bool:
        is_first = order.before(setup, own)
        if ring.rank is not None:
            is_first = either(is_first, both(_is_fenced(analysis, setup), order.before(setup, own, "execution")))
        return implies(eq(signal.offset, offset), both(setup.runs, is_first))

    for (_, setup), offset in zip(ring.setups, ring.offsets, strict=True):
        yield "this mbarrier has been set up", order.shown(scope, partial(goal, setup, offset))


def _claims(analysis: Analysis, ring: Ring, use: Use, own: Instance, scope: Scope) -> Iterator[tuple[str, Bool]]:
    signal, turn, order = use.signal, use.turn, analysis.memory.order
    yield "the mbarriers of a ring are used in turn", eq(signal.offset, table(ring.offsets, mod(turn, ring.stages)))
    if signal.kind == "waits":
        yield from _wait(analysis, ring, use, own, scope)
        return
    follows = order.chains.follows(own, scope, ring, turn - ring.stages + 1, "execution")
    yield "the phase before is over when this reaches the mbarrier", TRUE if follows else lt(turn, ring.stages)
    if signal.point.rank and not signal.accesses:
        ends = list(analysis.memory.exits(own))
        stays = order.shown(scope, lambda: some(order.before(own, end, "execution") for end in ends))
        yield "the block that this signals has not exited", stays


def _is_fenced(analysis: Analysis, setup: Instance) -> Bool:
    """That its thread fences after a setup, and before it next arrives at the cluster's barrier."""
    ways = []
    for point, fence in analysis.trace.fences if CLUSTER in analysis.trace.final else ():
        if not point.counters and (
            isinstance(fence, ir.SetupFence) or (fence.scope != "block" and fence.order != "acquire")
        ):
            own = Instance(analysis.context, point, setup.values)
            ways.append(both(own.runs, earlier(setup, own), eq(own.phase(CLUSTER), setup.phase(CLUSTER))))
    return some(ways)


def _wait(analysis: Analysis, ring: Ring, use: Use, own: Instance, scope: Scope) -> Iterator[tuple[str, Bool]]:
    signal, turn, order, context = use.signal, use.turn, analysis.memory.order, analysis.context
    assert isinstance(signal.statement, ir.Await)
    if signal.statement.phase.bits == 64:
        yield "this waits with the token of the next phase", _is_token(analysis, ring, signal.amount, turn)
    else:
        yield "this waits with the parity of the next phase", eq(signal.amount, mod(div(turn, ring.stages), 2))
    yield "this is for a phase that can come", le(-ring.stages, turn)
    if test := signal.test:
        early = Instance(context, test.point)
        same = both(
            early.runs,
            eq(test.offset, signal.offset),
            eq(test.amount, signal.amount),
            TRUE if test.region is signal.region and not test.point.rank else FALSE,
        )
        yield (
            "the test before this wait is for the same phase",
            both(same, lt(turn - ring.stages, early.phase(ring.sync.waited))),
        )
    later = turn + ring.stages
    direct = both(ring.gives("arrivals"), le(own.phase(ring.sync), later)) if ring.shares else TRUE
    if not scope.proves(direct):
        scope = scope.assuming(negate(direct))
        links = context.tactics.pipelines.deputies(order, signal.point, ring.sync)
        links = [link for link in links if link.via.name == ring.sync.name]
        if order.nearest(lambda: order.chains.precedes(own, scope, links, later, None, "execution"), bool):
            return
    yield "this wait is over before its mbarrier can complete a further phase", direct


def _is_token(analysis: Analysis, ring: Ring, token: Poly, turn: Poly) -> Bool:
    """That it is what one of the thread's arrivals in that turn gave back."""
    ways = []
    for atom, use in product((atom for atom in atoms([token]) if atom.kind == "apply"), ring.uses):
        if use.signal.kind != "waits" and use.signal is analysis.trace.tokens.get(atom.data):
            own = instance_of(analysis.context, use.signal.point, atom.args)
            ways.append(both(eq(token, atom.poly), own.runs, own.put(use.hits), eq(own.put(use.turn), turn)))
    return some(ways)


def _left_alone(analysis: Analysis, ring: Ring, use: Use, own: Instance, scope: Scope) -> Iterator[Obligation]:
    """Any other access to a barrier's bytes, and so any other setup, is before its setup or after this signal."""
    memory, signal, order = analysis.memory, use.signal, analysis.memory.order
    array = signal.region.anchor if signal.region else None

    def apart(access: Access, other: Instance, setup: Instance) -> Bool:
        if signal.kind in ("bytes", "copies"):  # It reaches the barrier only when its copies are done.
            over = order.chains.after(ring, use.turn, other, "execution")
        else:
            over = order.before(own, other, "execution")
        return either(order.ends_before(access, other, setup), over)

    for family in (f for region, own in memory.families.items() if region.anchor is array for f in own):
        start = family.cell * family.unit
        for (made, setup), offset in zip(ring.setups, ring.offsets, strict=True):
            if start.lo >= offset + 8 or start.hi + family.unit <= offset:
                continue
            other = memory.other(family, other_block=ring.rank is not None or memory.is_spread(family.region))
            meets = both(
                eq(signal.offset, offset), lt(other.put(start), offset + 8), lt(offset, other.put(start) + family.unit)
            )
            meets = both(meets, *map(eq, other.home, own.home))
            is_it = FALSE
            if made.accesses[0] in family.members:
                values = {**setup.values, **family.digits_of(made.accesses[0], 0)}
                is_it = every(
                    eq(twin, values.get(v, v.poly)) for v, twin in other.values.items() if v.poly is not family.part
                )
            inner, goal = scope.assuming(other.facts), implies(meets, is_it)
            if not inner.proves(goal, GLANCE):
                ways = order.shown(inner.assuming(negate(goal)), partial(apart, family.members[0], other, setup))
                goal = either(goal, ways)
            if goal is not TRUE:
                claim = (
                    f"the {family.kind} on {family.point.span.line_from(signal.point.span)} leaves this mbarrier alone"
                )
                yield Obligation(claim, signal.point.span, inner, goal, (own, other))
