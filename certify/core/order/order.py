"""Says when one execution is certain to come before another: the one happens-before.

An arrival comes before every wait for its phase or a later one. That a thread's k-th arrival is in the k-th phase is
what `barrier` shows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Literal, TypeVar

from certify.core.events import CLUSTER, GRID, LANDING, PRODUCTS, Access, Point, Sync, Trace
from certify.core.model.context import Context
from certify.core.order import lanes
from certify.core.order.instances import Instance
from certify.core.order.proposals import Relay
from certify.smt.digits import div
from certify.smt.logic import both, either, eq, flag, le, lt, some, within
from certify.smt.rewrite import Substitution, atoms
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF, FAIR, GLANCE
from certify.smt.terms import FALSE, TRUE, ZERO, Bool, Poly, const, mask, remembered, variable
from certify.spec import ir

if TYPE_CHECKING:
    from certify.core.order.chains import Chains

Strength = Literal["writes", "reads", "execution"]
"""What an order must carry: what the first wrote, that it has read, or only that the thread has got past it."""
FURTHEST = 2
Found = TypeVar("Found")


class Order:
    def __init__(self, context: Context, trace: Trace) -> None:
        self.context, self.trace = context, trace
        self.barriers = [sync for sync in trace.arrivals if sync.kind in ("block", "warp", "named")]
        self.uniform = {sync for sync in self.barriers if is_uniform(context, trace, sync)}
        """Those that all the threads of a block execute alike."""
        self.wide = [sync for sync in (CLUSTER, GRID) if sync in trace.arrivals]
        self.reach = FURTHEST
        """Through how many other threads the order of rings is followed."""
        self._counters = mask([*trace.heads, *map(context.twin, trace.heads)])
        self.phase = variable("phase", 0)
        self.relays: list[Relay] = []
        """The edges between barriers, over `phase`. Each was checked with those before it, so they make up paths."""
        for relay in context.tactics.order.relays(self):
            if self._holds(relay):
                self.relays.append(relay)

    @cached_property
    def chains(self) -> Chains:
        from certify.core.order.chains import Chains

        return Chains(self)

    @contextmanager
    def reaching(self, reach: int) -> Iterator[None]:
        """Less order is found then, and sooner. Nothing may be concluded from the lack of it."""
        outer, self.reach = self.reach, reach
        try:
            yield
        finally:
            self.reach = outer

    def nearest(self, find: Callable[[], Found], is_enough: Callable[[Found], object]) -> Found:
        """What is found with the shortest chains that will do, or else with the longest."""
        for reach in range(self.reach) if self.trace.rings else ():
            with self.reaching(reach):
                if is_enough(found := find()):
                    return found
        return find()

    def shown(self, scope: Scope, goal: Callable[[], Bool]) -> Bool:
        """The same for a goal that more order can only help."""
        return self.nearest(goal, lambda own: self.lean(scope).proves(own, BRIEF))

    def lean(self, scope: Scope) -> Scope:
        """Without what is known of a tile's place in a persistent loop. It is costly, and has no bearing on order."""
        kept = (c for c in scope.hypothesis.conjuncts if not _divides_a_counter(c, self._counters))
        return self.context.launches.assuming(*kept)

    @property
    def is_complete(self) -> bool:
        """Whether `before` misses no order. It counts only some warp barriers, and follows only some chains."""
        barriers = ir.Barrier | ir.WarpBarrier
        if self.trace.signals or self.wide or self.trace.fences or self.trace.results:
            return False
        return all(meeting.mask is None for meeting in self.trace.meetings if isinstance(meeting.statement, barriers))

    @property
    def busiest(self) -> Sync | None:
        """Of the barriers that are one for the whole block, that with the most arrivals."""
        wide = (sync for sync in self.barriers if sync.kind != "warp")
        return max(wide, key=lambda sync: len(self.trace.arrivals[sync]), default=None)

    def enclosing(self, point: Point, sync: Sync) -> Poly | None:
        """A point's phase, if the thread has waited for the last and will arrive in this. Unequal ones give order."""
        phase, scope = point.phases[sync], self.context.threads.assuming(point.guard, point.known)
        enclosed = both(eq(point.phases[sync.waited], phase), lt(phase, self.trace.final[sync]))
        return phase if sync in self.uniform or scope.proves(enclosed, GLANCE) else None

    def before(self, a: Instance, b: Instance, strength: Strength = "writes") -> Bool:
        """That `a` starts before `b`. In a kernel without races, that is also the order in which they happen."""
        near = both(a.same_block(b), either(self.by_barrier(a, b), both(a.same_thread(b), earlier(a, b))))
        return near if near is TRUE else either(near, self.by_signal(a, b, strength))

    def by_signal(self, a: Instance, b: Instance, strength: Strength = "writes") -> Bool:
        """By all that is more than a barrier of one block."""
        ways = [self._by_wide(sync, a, b, strength) for sync in self.wide]
        ways += [self.chains.by_rings(a, b, strength)] if self.trace.rings else []
        return some(ways)

    def _by_wide(self, sync: Sync, a: Instance, b: Instance, strength: Strength) -> Bool:
        """A relaxed arrival releases nothing, so each that may be the thread's next counts as one phase more."""
        phase = a.phase(sync)
        for arrival in self.trace.arrivals[sync] if strength != "execution" else ():
            if getattr(arrival.statement, "relaxed", False):
                if arrival.point.loops:
                    return FALSE
                own = Instance(self.context, arrival.point, a.values)
                phase += flag(both(own.runs, eq(own.phase(sync), phase)))
        over = both(lt(phase, b.phase(sync.waited)), lt(phase, a.put(self.trace.final[sync])))
        return both(over, a.same_cluster(b) if sync == CLUSTER else TRUE)

    def precedes(self, access: Access, a: Instance, b: Instance) -> Bool:
        """The same for an access. It takes in every order that `race` finds."""
        return either(
            self.before(a, b), self.ends_before(access, a, b) if access.completion and self.trace.rings else FALSE
        )

    def ends_before(self, access: Access, a: Instance, b: Instance, strength: Strength | None = None) -> Bool:
        strength = strength or ("reads" if access.kind == "load" else "writes")
        if (sync := access.completion) is None:
            return self.before(a, b, strength)
        by_rings = self.chains.completed(access, a, b, strength) if self.trace.rings else FALSE
        if sync == LANDING:
            return by_rings
        return either(by_rings, self.waited_before(sync, a, b, strength, access.kind == "load"))

    def waited_before(self, sync: Sync, a: Instance, b: Instance, strength: Strength, reads: bool = False) -> Bool:
        """That the group which `a` is in has been waited for before `b`, or with `reads` at least its loads have.

        That is by its own thread, or for a product by any thread of the warpgroup. A tactic says at which wait.
        """
        context, ways = self.context, []
        waits = [wait for wait in self.trace.waits if wait.sync == sync and (reads or not wait.reads)]
        group = both(a.same_block(b), eq(*(div(context.warp(own.thread), 4) for own in (a, b))))
        waiters = [(a, TRUE), (b, group)][: 1 + (sync == PRODUCTS and not _is_of_another_role(a, b))]
        for (waiter, near), wait in product(waiters, waits):
            thread = {v: waiter.put(v.poly) for v in (*context.thread_variables, *context.block_variables)}
            for guess in context.tactics.order.completions(self.trace, wait, a, b):
                own = Instance(context, wait.point, thread | {t: guess.get(t, t.poly) for t in wait.point.counters})
                if (covers := both(near, own.runs, lt(a.phase(sync), own.phase(sync) + wait.ahead))) is not FALSE:
                    ways.append(both(covers, self.before(own, b, strength)))
        return some(ways)

    def fenced_before(self, space: Sync, a: Instance, b: Instance) -> Bool:
        """That a proxy fence lies between a plain write and an asynchronous access. A tactic says whose."""
        context, ways = self.context, []
        for point in dict.fromkeys(wait.point for wait in self.trace.waits if wait.sync == space):
            for guess in context.tactics.order.fences(self.trace, point, a, b):
                own = (*context.thread_variables, *context.block_variables, *point.counters)
                fence = Instance(context, point, {v: guess.get(v, ZERO) for v in own})
                if fence.runs is not FALSE and (first := self.before(a, fence)) is not FALSE:
                    ways.append(both(fence.runs, first, self.before(fence, b)))
        return some(ways)

    def by_barrier(self, a: Instance, b: Instance) -> Bool:
        """For threads of one block. The first must itself arrive: to exit orders nothing."""
        ways = []
        for sync in self.barriers:
            arrives = TRUE if sync in self.uniform else lt(a.phase(sync), a.put(self.trace.final[sync]))
            ways.append(both(self.follows(b, sync, a.phase(sync) + 1), arrives, self.together(sync, a, b)))
        return some(ways)

    def follows(self, b: Instance, sync: Sync, phases: Poly) -> Bool:
        """That `b` comes after so many phases of a barrier, by its own waits or by way of another thread's."""
        ways = [le(phases, b.phase(sync.waited))]
        for relay in (relay for relay in self.relays if relay.source == sync):
            last = b.phase(relay.via.waited) - 1
            arrivals = b.put(Substitution(self.context.thread_at(const(relay.thread)))(self.trace.final[relay.via]))
            passed = Substitution({self.phase: last})(b.put(relay.passed))
            ways.append(both(le(0, last), lt(last, arrivals), le(phases, passed)))
        return some(ways)

    def _holds(self, relay: Relay) -> bool:
        context, (x, y, z) = self.context, self.context.block_shape
        wide = all(sync in self.barriers and sync.kind != "warp" for sync in (relay.source, relay.via))
        steady = not relay.passed.free & ~(context.fixed | mask([*context.block, self.phase]))
        if not (wide and steady and within(const(relay.thread), 0, (x * y * z).lo - 1) is TRUE):
            return False
        for arrival in self.trace.arrivals[relay.via]:
            own = Instance(context, arrival.point, context.thread_at(const(relay.thread)))
            passed = Substitution({self.phase: own.phase(relay.via)})(relay.passed)
            if not context.threads.assuming(own.facts).proves(self.follows(own, relay.source, passed), FAIR):
                return False
        return True

    def together(self, sync: Sync, a: Instance, b: Instance) -> Bool:
        """That a barrier which is one object for each set of lanes is the same for both."""
        if sync.kind != "warp":
            return TRUE
        context = self.context
        if sync.name is not None:
            named = [lanes.in_mask(sync.name, context.lane(instance.thread)) for instance in (a, b)]
        else:
            assert self.trace.group
            named = [lanes.named(context, self.trace, a.put(self.trace.group), context.linear(b.thread), surely=True)]
        return both(eq(context.warp(a.thread), context.warp(b.thread)), *named)


@remembered
def _divides_a_counter(condition: Bool, counters: int) -> bool:
    inside = atoms([condition]) if condition.free & counters else ()
    return any(a.kind in ("div", "mod") and a.args[1].value is None and a.args[0].free & counters for a in inside)


def _is_of_another_role(a: Instance, b: Instance) -> bool:
    """Whether the second's thread cannot be at the first's point. This only spares a search that would fail."""
    own = mask(a.context.thread)
    tests = (c for point in (a.point, b.point) for c in point.guard.conjuncts if not c.free & ~own)
    return a.context.threads.assuming(*tests).ranges.contradictory


def is_uniform(context: Context, trace: Trace, sync: Sync) -> bool:
    """Whether all the threads of a block keep in one phase of an object. A thread's copies are no other's concern."""
    alike = not mask(arrival.point.guard for arrival in trace.arrivals[sync]) & mask(context.thread)
    return sync.is_private or (alike and sync.kind != "named")


def loop_limits(context: Context, trace: Trace, point: Point) -> Iterator[Bool]:
    """How far the loops around a point have got. With a stride that is a size, its guard says so by a product."""
    scope = context.threads.assuming(point.guard, point.known)
    for counter in point.loops:
        limits = (test(counter.poly, trace.last[counter]) for test in (lt, le))
        yield next((own for own in limits if scope.proves(own, GLANCE)), TRUE)


def earlier(a: Instance, b: Instance) -> Bool:
    """In the order of one thread's program."""
    result = lt(a.put(a.point.position), b.put(b.point.position))
    for depth in reversed(range(shared_loops(a.point.loops, b.point.loops))):
        result = either(
            lt(a.counters[depth], b.counters[depth]), both(eq(a.counters[depth], b.counters[depth]), result)
        )
    return result


def shared_loops(a: tuple[object, ...], b: tuple[object, ...]) -> int:
    return sum(x is y for x, y in zip(a, b, strict=False))
