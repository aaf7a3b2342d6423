"""The order that rings of mbarriers give, also by way of other threads.

What a thread does is before the end of the turn in which it next arrives, and the end of a turn is before what follows
a wait for it. A thread that does not arrive may have a *deputy* that does, after hearing from it. One that does not
wait may have an *informant* that did. A tactic names those, and what is shown of each holds at all points that are
alike.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from certify.core.events import COPIES, LANDING, PRODUCTS, Access, Point, Sync
from certify.core.order.instances import Instance
from certify.core.order.order import FURTHEST, Order, Strength, earlier, loop_limits
from certify.core.order.proposals import Link
from certify.core.order.rings import Ring
from certify.smt.logic import both, either, eq, le, lt, negate, some
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF
from certify.smt.terms import FALSE, OPAQUE, TRUE, Atom, Bool, Poly, const, mask, variable
from certify.spec import ir
from certify.spec.targets import FULL_MASK


class Chains:
    def __init__(self, order: Order) -> None:
        self._order, self._context, self._trace = order, order.context, order.trace
        self._tactics = order.context.tactics.pipelines
        self._known: dict[object, list[Poly]] = {}
        self._deputised: dict[object, list[Poly]] = {}

    def by_rings(self, a: Instance, b: Instance, strength: Strength) -> Bool:
        ways = []
        for ring in self._trace.rings.values():
            if (near := self._near(ring, a, b, strength)) is not FALSE and ring.givers("arrivals"):
                if (silent := negate(a.put(ring.gives("arrivals")))) is not TRUE:
                    ways.append(both(near, negate(silent), self.after(ring, a.phase(ring.sync), b, strength)))
                for there, turn in self._deputies(ring, a, None, strength) if silent is not FALSE else ():
                    ways.append(both(near, silent, there, self.after(ring, turn, b, strength)))
        return some(ways)

    def completed(self, access: Access, a: Instance, b: Instance, strength: Strength) -> Bool:
        """That an asynchronous access is over before the end of a turn that `b` comes after."""
        rings, ways = self._trace.rings, []
        for sync, hits in access.landings:  # What has landed is in the block that waits, whatever the scope.
            near = self._near(rings[sync], a, b, "reads")
            ways.append(both(near, a.put(hits), self.after(rings[sync], a.phase(rings[sync].key("bytes")), b, "reads")))
        for ring in rings.values() if access.completion and access.completion != LANDING else ():
            if (near := self._near(ring, a, b, strength)) is FALSE:
                continue
            if access.completion == COPIES and ring.givers("copies"):
                after = self.after(ring, a.phase(ring.key("copies")), b, strength)
                ways.append(both(near, a.put(ring.gives("copies")), after))
            for there, turn in self._deputies(ring, a, access.completion, strength):
                ways.append(both(near, there, self.after(ring, turn, b, strength)))
        return some(ways)

    def _near(self, ring: Ring, a: Instance, b: Instance, strength: Strength) -> Bool:
        """That two threads have one and the same ring, and that it carries enough between them."""
        if not ring.scope and strength != "execution":
            return FALSE
        is_wide = ring.rank is not None and (ring.scope == "cluster" or strength != "writes")
        if ring.rank is not None and not is_wide:
            return both(a.same_block(b), eq(self._context.rank(a.block), ring.rank))
        return a.same_cluster(b) if is_wide else a.same_block(b)

    def after(self, ring: Ring, turn: Poly, b: Instance, strength: Strength) -> Bool:
        if (direct := lt(turn, b.phase(ring.sync.waited))) is TRUE:
            return direct
        heard = self._by_rank(b, lambda rank: self._heard(ring, b.point, rank, strength, self._order.reach))
        return some([direct, *(both(there, lt(turn, count)) for there, count in heard)])

    def _ranks(self, own: Instance) -> Sequence[int | None]:
        """Those that its block may have, where blocks signal each other and so each has links of its own."""
        if all(ring.rank is None for ring in self._trace.rings.values()):
            return [None]
        rank = self._context.rank(own.block).value
        return range(prod(self._context.cluster)) if rank is None else [rank]

    def _placed(self, rank: int | None) -> dict[Atom, Poly]:
        """Values that change nothing where the arbitrary thread's block has this rank."""
        context = self._context
        return {} if rank is None else context.block_at(context.sibling(context.block, const(rank)))

    def _by_rank(self, own: Instance, find: Callable[[int | None], Iterable[Poly]]) -> Iterator[tuple[Bool, Poly]]:
        """What is found for each rank, with the condition that an execution's block has that."""
        ranks, found = self._ranks(own), dict[Poly, list[int | None]]()
        for rank in ranks:
            for term in find(rank):
                found.setdefault(term, []).append(rank)
        for term, some_ranks in found.items():
            tests = (eq(self._context.rank(own.block), rank or 0) for rank in some_ranks)
            yield TRUE if {*some_ranks} == {*ranks} else some(tests), own.put(term)

    def _cases(self, own: Instance, scope: Scope, term: Poly) -> Iterator[tuple[Instance, Scope, Poly]]:
        """The same for each rank of the arbitrary thread's block, if the execution's rank is not plain without."""
        scope = self._order.lean(scope)
        if len(self._ranks(own)) == 1:
            yield own, scope, term
            return
        for put in (Substitution(self._placed(rank)) for rank in self._ranks(own)):
            if (facts := put(scope.hypothesis)) is not FALSE:
                values = {**put.values, **{v: put(value) for v, value in own.values.items()}}
                yield Instance(self._context, own.point, values), self._context.threads.assuming(facts), put(term)

    def _alike(self, point: Point) -> tuple[object, Point]:
        """A point that stands for all with these phases, in the same loops and under the same tests of the thread or of
        the loops.
        """
        context, loops = self._context, point.loops
        head = self._trace.heads[loops[-1]].point.guard if loops else TRUE
        own, steady = mask([*context.thread, context.elected]), context.fixed | mask([*context.block, *loops])
        tests = (c for c in point.guard.conjuncts if not c.marks & OPAQUE)
        kept = (c for c in tests if not c.free & ~own or not c.free & ~(steady | own * bool(point.elements)))
        guard = both(head, *kept)
        general = replace(point, guard=guard, counters=loops, elements=0, position=variable("position").poly)
        return (guard, point.known, loops, *point.phases.values()), general

    def _is_steady(self, term: Poly, point: Point) -> bool:
        context = self._context
        return not term.free & ~(context.fixed | mask([*context.thread, *context.block, *point.loops]))

    def _heard(self, ring: Ring, point: Point, rank: int | None, strength: Strength, links: int) -> list[Poly]:
        """So many turns are complete when a thread is at a point, by what it was told."""
        if not links:
            return []
        key, general = self._alike(point)
        if all(own.scope and own.rank is None for own in self._trace.rings.values()):
            strength = "writes"  # Every link then carries all there is.
        if (key := (key, ring, rank, strength, links)) not in self._known:
            own, failed = Instance(self._context, general, self._placed(rank)), list[Poly]()
            scope, found = (
                self._context.threads.assuming(own.facts),
                self._heard(ring, point, rank, strength, links - 1),
            )
            here = replace(general, position=point.position)
            for count in map(own.put, self._tactics.turns_known(self._order, here, ring.sync, rank, links)):
                is_old = any((count - known).hi <= 0 for known in (*found, own.phase(ring.sync.waited)))
                if is_old or any((count - less).lo >= 0 for less in failed) or not self._is_steady(count, point):
                    continue
                if self.follows(own, scope, ring, count, strength, links):
                    found = [*(known for known in found if (count - known).lo < 0), count]
                else:
                    failed.append(count)
            self._known[key] = found
        return self._known[key]

    def follows(
        self, own: Instance, scope: Scope, ring: Ring, count: Poly, strength: Strength, links: int = FURTHEST
    ) -> bool:
        """Whether, throughout a scope, an execution comes after so many turns."""
        return all(self._follows(*case, ring, strength, links) for case in self._cases(own, scope, count))

    def _follows(self, own: Instance, scope: Scope, count: Poly, ring: Ring, strength: Strength, links: int) -> bool:
        direct = either(le(count, 0), le(count, own.phase(ring.sync.waited)))
        if scope.proves(direct, BRIEF):
            return True
        scope = scope.assuming(negate(direct))
        for link in self._tactics.informants(self._order, own.point, ring.sync, self._ranks(own)[0], links):
            phase = own.phase(link.via.waited) - 1 if link.via.waited in own.point.phases else None
            if (
                links > 0
                and phase is not None
                and scope.proves(both(le(0, phase), self._takes_part(link, own, phase, strength)), BRIEF)
            ):
                arrivals = self._arrivals(link, own, scope, phase)
                if all(self.follows(*arrival, ring, count, strength, links - 1) for arrival in arrivals):
                    return True
        return False

    def _deputies(
        self, ring: Ring, own: Instance, group: Sync | None, strength: Strength
    ) -> Iterator[tuple[Bool, Poly]]:
        find = partial(self._deputy, ring, own.point, group=group, strength=strength)
        return self._by_rank(own, find) if self._order.reach else iter(())

    def _deputy(self, ring: Ring, point: Point, rank: int | None, group: Sync | None, strength: Strength) -> list[Poly]:
        """A turn that does not end before what a thread does at a point is over, thanks to some other arrival.

        Without a group, that is only for the threads that have no share of the arrivals.
        """
        key, general = self._alike(point)
        point = point if strength == "execution" else general
        if (key := (point if strength == "execution" else key, ring, rank, group, strength)) in self._deputised:
            return self._deputised[key]
        own, found = Instance(self._context, point, self._placed(rank)), []
        scope = self._context.threads.assuming(own.facts, TRUE if group else negate(own.put(ring.gives("arrivals"))))
        if point.loops[1:]:
            scope = scope.assuming(*map(own.put, loop_limits(self._context, self._trace, point)))
        with self._order.reaching(0):  # A deputy hears of it at first hand.
            for link, turn in self._tactics.turns_after(self._order, point, ring.sync, rank, group is not None):
                if (
                    link.via == ring.sync
                    and self._is_steady(turn, point)
                    and self.precedes(own, scope, [link], own.put(turn), group, strength)
                ):
                    found = [own.put(turn)]
                    break
        self._deputised[key] = found
        return found

    def precedes(
        self, own: Instance, scope: Scope, links: Sequence[Link], turn: Poly, group: Sync | None, strength: Strength
    ) -> bool:
        """Whether an execution, or the group that it is in, is over before some thread ends its share of a turn."""
        cases = self._cases(own, scope, turn)
        return all(any(self._precedes(*case, link, group, strength) for link in links) for case in cases)

    def _precedes(
        self, own: Instance, scope: Scope, turn: Poly, link: Link, group: Sync | None, strength: Strength
    ) -> bool:
        # A turn before the first has no arrivals to check, and yet every thread counts as having waited for it.
        if link.via.kind != "ring" or not scope.proves(
            both(le(0, turn), self._takes_part(link, own, turn, strength)), BRIEF
        ):
            return False
        for arrival, inner in self._arrivals(link, own, scope, turn):
            if not inner.proves(self._over_before(own, arrival, group, strength), BRIEF):
                return False
        return True

    def _over_before(self, a: Instance, b: Instance, group: Sync | None, strength: Strength) -> Bool:
        if group:
            return self._order.waited_before(group, a, b, strength, strength == "reads")
        goal = self._order.before(a, b, strength)
        return either(goal, self._met_between(a, b)) if strength == "execution" else goal

    def _met_between(self, a: Instance, b: Instance) -> Bool:
        """Lanes that meet in a warp operation have got that far, and so has a warpgroup whose product is over."""
        context, ways, position = self._context, [], a.point.position.lo
        later = (m for m in self._trace.meetings if m.point.position.lo > position and m.point.loops == a.point.loops)
        whole = [m for m in later if m.mask and m.mask.value == FULL_MASK]
        products = (
            m for m in whole if isinstance(m.statement, ir.Converge) and m.statement.same and m.statement.warps > 1
        )
        for meeting in {m.point.guard: m for m in reversed(whole)}.values():
            mine = Instance(context, meeting.point, a.values)
            theirs = Instance(
                context, meeting.point, {**a.values, **{v: b.put(v.poly) for v in context.thread_variables}}
            )
            near = both(a.same_block(b), eq(context.warp(a.thread), context.warp(b.thread)))
            ways.append(both(near, mine.runs, theirs.runs, earlier(theirs, b)))
        for meeting in {m.point.guard: m for m in reversed(list(products))}.values():
            mine = Instance(context, meeting.point, a.values)
            ways.append(both(mine.runs, self._order.waited_before(PRODUCTS, mine, b, "execution")))
        return some(ways)

    def _thread(self, link: Link, own: Instance) -> dict[Atom, Poly]:
        context = self._context
        block = own.block if link.rank is None else context.sibling(own.block, const(link.rank))
        return context.thread_at(own.put(link.thread)) | context.block_at(block)

    def _takes_part(self, link: Link, own: Instance, phase: Poly, strength: Strength) -> Bool:
        """That the phase does not end without the link's thread, and that this is one and the same object for both."""
        context, via = self._context, link.via
        if link.thread.free & ~(context.fixed | mask([*context.thread, *context.block])):
            return FALSE
        other = Instance(context, self._trace.end, self._thread(link, own))
        if ring := self._trace.rings.get(via._replace(counts="arrivals")):
            carries = via.counts == "arrivals" or (via.counts in ("bytes", "copies") and strength == "execution")
            return (
                both(other.runs, other.put(ring.gives(via.counts)), self._near(ring, other, own, strength))
                if carries
                else FALSE
            )
        if via not in self._order.barriers:
            return FALSE
        return both(
            other.runs, other.same_block(own), lt(phase, other.phase(via)), self._order.together(via, other, own)
        )

    def _arrivals(self, link: Link, own: Instance, scope: Scope, phase: Poly) -> Iterator[tuple[Instance, Scope]]:
        """Any execution by which the link's thread ends its part in a phase, in new variables, and with its scope."""
        thread, via = self._thread(link, own), link.via
        if ring := self._trace.rings.get(via._replace(counts="arrivals")):
            sites = [(u.signal.point, u.turn, both(u.hits, u.ends)) for u in ring.uses if u.signal.kind == via.counts]
        else:
            sites = [(arrival.point, arrival.point.phases[via], TRUE) for arrival in self._trace.arrivals[via]]
        for point, turn, ends in sites:
            counters = {t: variable(f"{t.data}''", t.lo, t.hi).poly for t in point.counters}
            other = Instance(self._context, point, thread | counters)
            if (facts := both(other.facts, other.put(ends), eq(other.put(turn), phase))) is not FALSE:
                yield other, self._order.lean(scope.assuming(facts))
