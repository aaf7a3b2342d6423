"""The order that rings of mbarriers give, also by way of other threads.

What a thread does is before the end of the turn in which it next arrives, and the end of a turn is before what follows
a wait for it. A thread that does not arrive may have a *deputy* that does, after hearing from it. One that does not
wait may have an *informant* that did. A tactic names those, and what is shown of each holds at all points that are
alike.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from certify.core.events import COPIES, LANDING, PRODUCTS, Access, Point, Sync
from certify.core.order.instances import Instance
from certify.core.order.order import Order, Strength, earlier
from certify.core.order.proposals import Link
from certify.core.order.rings import Ring
from certify.smt.logic import both, either, eq, le, lt, negate, some
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF, GLANCE
from certify.smt.terms import FALSE, OPAQUE, TRUE, Atom, Bool, Poly, const, mask, variable
from certify.spec import ir
from certify.spec.targets import FULL_MASK

_MOST_LINKS = 2


class Chains:
    def __init__(self, order: Order) -> None:
        self._order, self._context, self._trace = order, order.context, order.trace
        self._tactics = order.context.tactics.pipelines
        self._known: dict[object, list[Poly]] = {}
        self._deputised: dict[object, Poly | None] = {}
        self._depth = 0

    def by_rings(self, a: Instance, b: Instance, strength: Strength) -> Bool:
        ways = []
        for ring in self._trace.rings.values():
            if (near := self._near(ring, a, b, strength)) is not FALSE and ring.givers("arrivals"):
                if (silent := negate(a.put(ring.gives("arrivals")))) is not TRUE:
                    ways.append(both(near, negate(silent), self.after(ring, a.phase(ring.sync), b, strength)))
                if silent is not FALSE and (turn := self._deputy(ring, a.point, None, strength)) is not None:
                    ways.append(both(near, silent, self.after(ring, a.put(turn), b, strength)))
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
            if (turn := self._deputy(ring, a.point, access.completion, strength)) is not None:
                ways.append(both(near, self.after(ring, a.put(turn), b, strength)))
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
        return some([direct, *(lt(turn, b.put(count)) for count in self._heard(ring, b.point, strength))])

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

    def _heard(self, ring: Ring, point: Point, strength: Strength) -> list[Poly]:
        """So many turns are complete when a thread is at a point, by what it was told."""
        key, general = self._alike(point)
        if all(own.scope and own.rank is None for own in self._trace.rings.values()):
            strength = "writes"  # Every link then carries all there is.
        if (key := (key, ring, strength)) not in self._known:
            own, found = Instance(self._context, general), list[Poly]()
            scope = self._context.threads.assuming(own.facts)
            for count in self._tactics.turns_known(self._order, replace(general, position=point.position), ring.sync):
                is_new = not any(
                    scope.proves(le(count, known), GLANCE) for known in (*found, own.phase(ring.sync.waited))
                )
                if self._is_steady(count, point) and is_new and self.follows(own, scope, ring, count, strength):
                    found.append(count)
            self._known[key] = found
        return self._known[key]

    def follows(
        self, own: Instance, scope: Scope, ring: Ring, count: Poly, strength: Strength, links: int = _MOST_LINKS
    ) -> bool:
        """Whether, throughout a scope, an execution comes after so many turns."""
        direct = either(le(count, 0), le(count, own.phase(ring.sync.waited)))
        if scope.proves(direct, BRIEF):
            return True
        scope = scope.assuming(negate(direct))
        for link in self._tactics.informants(self._order, own.point, ring.sync) if links else ():
            phase = own.phase(link.via.waited) - 1 if link.via.waited in own.point.phases else None
            if phase is not None and scope.proves(
                both(le(0, phase), self._takes_part(link, own, phase, strength)), BRIEF
            ):
                arrivals = self._arrivals(link, own, scope, phase)
                if all(self.follows(*arrival, ring, count, strength, links - 1) for arrival in arrivals):
                    return True
        return False

    def _deputy(self, ring: Ring, point: Point, group: Sync | None, strength: Strength) -> Poly | None:
        """A turn that does not end before what a thread does at a point is over, thanks to some other arrival.

        Without a group, that is only for the threads that have no share of the arrivals.
        """
        key, general = self._alike(point)
        point = point if strength == "execution" else general
        if (key := (point if strength == "execution" else key, ring, group, strength)) in self._deputised:
            return self._deputised[key]
        if self._depth:  # A deputy is heard of by barriers alone.
            return None
        own, found, self._depth = Instance(self._context, point), None, 1
        scope = self._context.threads.assuming(own.facts, TRUE if group else negate(ring.gives("arrivals")))
        try:
            for link, turn in self._tactics.turns_after(self._order, point, ring.sync, group is not None):
                if (
                    link.via == ring.sync
                    and self._is_steady(turn, point)
                    and self.precedes(own, scope, link, turn, group, strength)
                ):
                    found = turn
                    break
        finally:
            self._depth = 0
        self._deputised[key] = found
        return found

    def precedes(
        self, own: Instance, scope: Scope, link: Link, turn: Poly, group: Sync | None, strength: Strength
    ) -> bool:
        """Whether an execution, or the group that it is in, is over before a thread ends its share of a turn."""
        if link.via.kind != "ring" or not scope.proves(self._takes_part(link, own, turn, strength), BRIEF):
            return False
        for arrival, inner in self._arrivals(link, own, scope, turn):
            if group:
                goal = self._order.waited_before(group, own, arrival, strength, strength == "reads")
            else:
                goal = self._order.before(own, arrival, strength)
                goal = either(goal, self._met_between(own, arrival)) if strength == "execution" else goal
            if not inner.proves(goal, BRIEF):
                return False
        return True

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
                yield other, scope.assuming(facts)
