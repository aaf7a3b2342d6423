"""`barrier`: a block's threads meet at the same barriers, and the lanes of a mask at the same warp operations."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from certify.core.analysis import Analysis
from certify.core.events import BLOCK, CLUSTER, GRID, PRODUCTS, Arrive, Ballot, Meeting, Sync, Wait
from certify.core.memory.resolve import Resolver
from certify.core.obligations import Obligation
from certify.core.order import lanes
from certify.core.order.instances import Instance, second
from certify.core.order.order import earlier
from certify.core.order.pairs import same_phase
from certify.core.properties.demands import demanded
from certify.smt.digits import div
from certify.smt.logic import both, either, eq, every, lt, ne, negate
from certify.smt.solver import FAIR
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, TRUE
from certify.smt.terms import mask as free_in
from certify.spec import ir
from certify.spec.targets import BARRIERS, WARP


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    meetings = analysis.trace.meetings
    for point, number in analysis.trace.numbers:
        if (goal := lt(number, BARRIERS)) is not TRUE:
            own = Instance(analysis.context, point)
            yield Obligation(f"this barrier is one of {BARRIERS}", point.span, analysis.memory.scope(own), goal, (own,))
    yield from demanded(analysis, "barrier")
    for sync in analysis.memory.order.barriers:
        if sync.kind != "warp":
            yield from _agreement(analysis, sync)
    seen, wholes = set(), set()
    for meeting in meetings:
        point = meeting.point
        if isinstance(meeting.statement, ir.Converge):
            if (
                whole := (
                    point.guard,
                    point.known,
                    point.counters,
                    point.phases[BLOCK],
                    meeting.same,
                    meeting.statement.warps,
                )
            ) not in wholes:
                wholes.add(whole)
                yield from _whole_warp(analysis, meeting, meeting.statement)
        elif (
            meeting.mask
            and (key := (point.guard, point.known, point.counters, point.phases[BLOCK], meeting.mask)) not in seen
        ):
            seen.add(key)
            yield from _warp(analysis, meeting)
    yield from _of_roles(analysis)


def _of_roles(analysis: Analysis) -> Iterator[Obligation]:
    """Where threads can wait for each other at more than one barrier."""
    context, trace = analysis.context, analysis.trace
    named = any(sync.kind == "named" for sync in trace.arrivals)
    wide = any(Sync(kind) in trace.final for kind in ("cluster", "grid"))
    if not (named or wide or trace.rings or trace.registers):
        return
    from certify.core.properties import deadlock, mbarriers, named_barriers, registers

    events: list[Arrive | Wait] = [*trace.waits, *(own for arrivals in trace.arrivals.values() for own in arrivals)]
    for event in (event for event in events if event.sync in (CLUSTER, GRID)):
        own, sync = Instance(context, event.point), event.sync
        goal = eq(own.phase(sync), own.phase(sync.waited) + int(isinstance(event, Wait)))
        claim = f"a thread arrives at the {sync.kind}'s barrier and waits there, in turn"
        yield Obligation(claim, event.point.span, analysis.memory.scope(own), goal, (own,))
    if GRID in trace.final:
        own, other = Instance(context, trace.end), second(context, trace.end)
        goal = eq(own.phase(GRID), other.phase(GRID)) if context.contract.cooperative else eq(own.phase(GRID), 0)
        claim = "the launch is cooperative, and all its threads come to the grid's barrier alike"
        yield Obligation(
            claim, trace.arrivals.get(GRID, [own])[0].point.span, analysis.memory.scope(own, other), goal, (own, other)
        )
        for a, b in product(trace.arrivals.get(GRID, ()) if CLUSTER in trace.final else (), repeat=2):
            own, other = Instance(context, a.point), second(context, b.point)
            goal = either(ne(own.phase(GRID), other.phase(GRID)), eq(own.phase(CLUSTER), other.phase(CLUSTER)))
            claim = "all threads come to the barriers of the grid and of the cluster in one order"
            yield Obligation(claim, a.point.span, analysis.memory.scope(own, other), goal, (own, other))
    yield from named_barriers.obligations(analysis) if named else ()
    yield from mbarriers.obligations(analysis)
    yield from registers.obligations(analysis) if trace.registers else ()
    guards = (event.point.guard for event in events if event.sync.kind in ("block", "cluster", "grid"))
    if named or trace.rings or free_in(guards) & free_in(context.thread):
        yield from deadlock.obligations(analysis)


def _agreement(analysis: Analysis, sync: Sync) -> Iterator[Obligation]:
    """The hardware pairs one thread's k-th arrival with another's k-th, so those must be able to meet."""
    context, memory, arrivals = analysis.context, analysis.memory, analysis.trace.arrivals[sync]
    if sync in memory.order.uniform and not free_in(a.operands[0] for a in arrivals) & free_in(context.thread):
        return
    phases = [arrival.point.phases[sync] for arrival in arrivals]
    for a, b in ((arrivals[i], arrivals[j]) for i, j in same_phase(context, phases)):
        assert isinstance(a.statement, ir.Barrier) and isinstance(b.statement, ir.Barrier)
        first, other = Instance(context, a.point), second(context, b.point, other_block=False)
        meet = every(map(eq, a.operands, map(other.put, b.operands)))
        if a.statement.reduce != b.statement.reduce:
            meet = FALSE
        elif sync == BLOCK and a.statement.reduce:
            # A combined result is taken to be the same for the threads that are in the same iteration.
            meet = both(meet, *map(eq, first.counters, other.counters)) if a is b else FALSE
        elif sync == BLOCK and a.statement is not b.statement and (a.statement.aligned or b.statement.aligned):
            meet = FALSE
        if (goal := either(meet, ne(first.phase(sync), other.phase(sync)))) is not TRUE:
            where = a.point.span.line_from(b.point.span)
            claim = f"no thread arrives here while another is at a barrier on {where} that differs"
            yield Obligation(claim, b.point.span, memory.scope(first, other), goal, (first, other))


def _whole_warp(analysis: Analysis, meeting: Meeting, statement: ir.Converge) -> Iterator[Obligation]:
    context, point, what, size = analysis.context, meeting.point, statement.what, WARP * statement.warps
    own, who = Instance(context, point), "32 lanes of a warp" if size == WARP else f"{size} threads of a warpgroup"
    lane = Instance(context, point, {v: context.twin(v) for v in context.thread_variables})
    scope, claim = (
        analysis.memory.scope(own),
        f"all {who} execute this {what} together",
    )
    (x, y, z), (mine, theirs) = context.block_shape, (div(context.linear(one.thread), size) for one in (own, lane))
    yield Obligation(claim, point.span, scope, lt(mine * size + (size - 1), x * y * z), (own,))
    scope = scope.assuming(lane.put(context.exists), eq(mine, theirs))
    alike = (eq(lane.phase(sync), own.phase(sync)) for sync in (BLOCK, PRODUCTS) if sync in point.phases)
    yield Obligation(claim, point.span, scope, both(lane.runs, *alike), (own,))
    for term, bits in meeting.same:
        term = Resolver(analysis.flow, floats=True)(term)
        goal = eq(wrap(term - lane.put(term), bits, False), 0)
        yield Obligation(f"the lanes agree on the operands of this {what}", point.span, scope, goal, (own,))


def _warp(analysis: Analysis, meeting: Meeting) -> Iterator[Obligation]:
    context, trace, point, mask = analysis.context, analysis.trace, meeting.point, meeting.mask
    assert mask
    twins = {v: context.twin(v) for v in context.thread_variables}
    own, lane = Instance(context, point), Instance(context, point, twins)
    source = trace.sources.get(mask.atom.data) if mask.atom and mask.atom.kind == "apply" else None
    active = isinstance(source, Ballot) and source.holds is None
    scope = analysis.memory.scope(own)
    if not active:
        named = lanes.named(context, trace, mask, context.linear(own.thread), surely=True)
        yield Obligation("each lane that executes this is in its own mask", point.span, scope, named, (own,))
    together = eq(context.warp(own.thread), context.warp(lane.thread))
    named = lanes.named(context, trace, mask, context.linear(lane.thread), surely=False)
    scope = scope.assuming(lane.put(context.exists), together, named)
    claim = "each lane in the mask executes this or has exited"
    agrees = both(TRUE if active else eq(lane.put(mask), mask), eq(lane.phase(BLOCK), own.phase(BLOCK)))
    yield Obligation(claim, point.span, scope.assuming(lane.facts), agrees, (own,))
    if scope.proves(lane.runs, FAIR):
        return
    # A lane that skips it must have nothing left to do.
    scope = scope.assuming(negate(lane.runs))
    barriers = {arrival.point for arrival in trace.arrivals.get(BLOCK, ())}
    for later in dict.fromkeys(
        [
            *(a.point for a in trace.accesses),
            *(m.point for m in trace.meetings),
            *(s.point for s in trace.signals),
            *(w.point for w in trace.waits if w.sync in (CLUSTER, GRID)),
        ]
    ):
        busy = second(context, later, other_block=False)
        # Nor may it be held at a block barrier, in another branch, that this thread has not passed.
        passed = lt(busy.phase(BLOCK), own.phase(BLOCK)) if later in barriers else TRUE
        if (done := both(negate(earlier(lane, busy)), passed)) is not TRUE:
            yield Obligation(claim, point.span, scope.assuming(busy.facts), done, (own,))
