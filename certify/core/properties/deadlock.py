"""The part of `barrier` that says that no thread waits for ever.

There is no state in which some threads wait, each for something that has not come, and the rest have exited. A role's
threads can be taken to be at one place: to move them back to the hindmost's only takes arrivals away. The barriers of a
cluster and of a grid count here as the block's own, for the hindmost block waits there for nobody but itself.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from certify.core.analysis import Analysis
from certify.core.events import Meeting, Point, Sync, Tally, Trace
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance
from certify.core.order.order import earlier, loop_limits
from certify.core.order.rings import Ring
from certify.core.order.roles import FEW_ROLES, Role, cast
from certify.smt import products
from certify.smt.logic import both, either, eq, every, flag, le, lt, negate, some
from certify.smt.rewrite import Substitution
from certify.smt.solver import FAIR
from certify.smt.terms import FALSE, Atom, Bool, Poly, total, variable
from certify.spec import ir
from certify.spec.targets import FULL_MASK, WARP

_WHOLE = ("block", "named", "cluster", "grid")
_CLAIM = "no thread waits at a barrier for ever"


class _Part(NamedTuple):
    """The threads that wait alike."""

    role: Role
    warps: int
    """Of which it has the first lane."""
    shares: tuple[tuple[Ring, Role, Tally], ...]
    """Those that some of its threads have."""


class _Stop(NamedTuple):
    """A place at which a role may be held."""

    at: Instance
    is_there: Bool


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    context, trace, meetings = analysis.context, analysis.trace, _meetings(analysis)
    syncs = [sync for sync in trace.final if sync.counts == "arrivals" and sync.kind in _WHOLE]
    uses = [use for ring in trace.rings.values() for use in ring.uses if use.signal.kind == "waits"]
    points = [
        *(wait.point for wait in trace.waits if wait.sync in syncs),
        *(use.signal.point for use in uses),
        trace.end,
    ]
    terms: list[Poly | Bool] = [point.guard for point in (*points, *(meeting.point for meeting in meetings))]
    terms += [point.phases[sync] for point in points for sync in syncs]
    terms += [term for use in uses for term in (use.hits, use.turn)]
    terms += [term for sync in syncs for arrival in trace.arrivals.get(sync, ()) for term in arrival.operands]
    by_rank = any(ring.rank is not None for ring in trace.rings.values())
    roles = cast(context, terms, by_rank)
    anyone = Instance(context, points[0])
    if not roles:
        hint = "give the block's extents as numbers, or as choices with `in`"
        yield Obligation(FEW_ROLES, anyone.point.span, context.threads, FALSE, hint=hint)
    for parts in dict.fromkeys(tuple(_parts(trace, roles, lane)) for lane in range(WARP if roles else 0)):
        state = _State(analysis, parts, syncs, meetings)
        stuck = every(map(some, state.stuck))
        scope = context.threads.assuming(stuck, *products.in_order(stuck, ~context.fixed))
        goal, scopes = every(state.exited.values()), [scope]
        if not by_rank and any(point.loops[1:] for point in points) and not scope.proves(goal, FAIR):
            # Counts in nested loops are products, and the solver multiplies out only what is sure to hold. With the
            # roles of several blocks there would be too many cases.
            ways = sorted(state.stuck, key=len, reverse=True)
            scopes = [context.threads.assuming(*own, *map(some, ways[3:])) for own in product(*ways[:3])]
        yield from (Obligation(_CLAIM, anyone.point.span, own, goal, (anyone,)) for own in scopes)


def _parts(trace: Trace, roles: Sequence[Role], lane: int) -> Iterator[_Part]:
    """If this lane is the one that is elected."""
    shares = [(ring, *key) for ring in trace.rings.values() for key in ring.shares if key[1] != "expected"]
    for role in (role for role in roles if role.sizes[lane]):
        own = role.members[lane]
        given = (share for share in shares if share[1].rank == role.rank and (share[1].members[lane] & own).any())
        yield _Part(role, int(own[::WARP].sum()), tuple(given))


def _meetings(analysis: Analysis) -> list[Meeting]:
    """Of those in a row with no wait or signal between, threads that all get to the first get to them all."""
    trace, found = analysis.trace, dict[object, Meeting]()
    signals = sorted(signal.point.position.const for signal in trace.signals)
    for meeting in (own for own in trace.meetings if own.mask and (trace.rings or analysis.memory.order.wide)):
        point = meeting.point
        phases = (count for key, count in point.phases.items() if key.kind in _WHOLE)
        place = meeting.mask, point.guard, point.loops, bisect(signals, point.position.const), *phases
        found.setdefault((_warps(meeting), *place), meeting)
    return list(found.values())


def _warps(meeting: Meeting) -> int:
    return meeting.statement.warps if isinstance(meeting.statement, ir.Converge) else 1


class _State:
    def __init__(
        self, analysis: Analysis, parts: Sequence[_Part], syncs: Sequence[Sync], meetings: Sequence[Meeting]
    ) -> None:
        self._context, self._trace, self._parts = analysis.context, analysis.trace, parts
        self._made = {part: {sync: variable("arrivals").poly for sync in syncs} for part in parts}
        self._given = {part: {share: variable("turns").poly for share in part.shares} for part in parts}
        self._place = {part: variable("place", 0).poly for part in parts}
        # A part is at one stop only, so its stops can share their counters.
        self._counter = cache(lambda part, t: variable("iteration", t.lo, t.hi).poly)
        self._stops: dict[_Part, list[_Stop]] = {part: [] for part in parts}
        self.exited = {part: eq(self._place[part], 0) for part in parts}
        held = {part: [*self._at_barriers(part), *self._at_rings(part)] for part in parts}
        met = {part: [(m, self._stop(part, m.point)) for m in meetings if self._others(part, m)] for part in parts}
        self.stuck = []
        for part in parts:
            late = (both(stop.is_there, self._is_behind(part, meeting, stop.at)) for meeting, stop in met[part])
            gone = both(self.exited[part], self._has_made(part, self._trace.end, {}))
            self.stuck.append([own for own in (gone, *held[part], *late) if own is not FALSE])

    def _has_made(self, part: _Part, point: Point, counters: dict[Atom, Poly], arriving: Sync | None = None) -> Bool:
        at, put = Instance(self._context, point, part.role.values | counters), Substitution(counters)
        made = (eq(count, at.phase(sync) + int(sync == arriving)) for sync, count in self._made[part].items())
        given = (
            eq(turns, put(ring.turn(role, kind, point))) for (ring, role, kind), turns in self._given[part].items()
        )
        return both(*made, *given)

    def _stop(self, part: _Part, point: Point, arriving: Sync | None = None) -> _Stop:
        counters = {t: self._counter(part, t) for t in point.counters}
        at, stops = Instance(self._context, point, part.role.values | counters), self._stops[part]
        if at.runs is FALSE:
            return _Stop(at, FALSE)
        reached = map(at.put, loop_limits(self._context, self._trace, point))
        facts = both(at.facts, *reached, self._has_made(part, point, counters, arriving))
        stops.append(_Stop(at, both(eq(self._place[part], len(stops) + 1), facts)))
        return stops[-1]

    def _at_barriers(self, part: _Part) -> Iterator[Bool]:
        trace, made = self._trace, self._made
        counts = {a.point: a.operands[1] for sync, own in trace.arrivals.items() if sync.kind == "named" for a in own}
        near = [other for other in self._parts if other.role.rank == part.role.rank]
        for wait in (wait for wait in trace.waits if wait.sync in made[part]):
            sync, others = wait.sync, self._parts if wait.sync.kind in ("cluster", "grid") else near
            at, is_there = self._stop(part, wait.point, sync if wait.ahead else None)
            come = {other: le(made[part][sync], made[other][sync]) for other in others}
            if sync.kind == "named":
                over = le(at.put(counts[wait.point]), total(flag(come[other]) * WARP * other.warps for other in near))
            else:
                over = every(either(has, self.exited[other]) for other, has in come.items())
            yield both(is_there, negate(over))

    def _at_rings(self, part: _Part) -> Iterator[Bool]:
        for ring in self._trace.rings.values():
            given = [turns for own in self._given.values() for share, turns in own.items() if share[0] is ring]
            for use in (use for use in ring.uses if use.signal.kind == "waits"):
                at, is_there = self._stop(part, use.signal.point)
                turn = at.put(use.turn)
                over = either(lt(turn, 0), every(lt(turn, turns) for turns in given) if given else FALSE)
                yield both(is_there, at.put(use.hits), negate(over))

    def _others(self, part: _Part, meeting: Meeting) -> list[_Part]:
        """Those that have threads which this one may wait for at a meeting, until they come or exit."""
        places, members = np.arange(part.role.members.shape[1]), meeting.mask and meeting.mask.value
        groups, named = places // (WARP * _warps(meeting)), (members or FULL_MASK) >> places % WARP & 1 == 1
        mine = groups[part.role.members.any(axis=0) & part.role.may_meet(meeting.point.guard)]
        near = (own for own in self._parts if own != part and own.role.rank == part.role.rank)
        return [own for own in near if np.isin(groups[own.role.members.any(axis=0) & named], mine).any()]

    def _is_behind(self, part: _Part, meeting: Meeting, at: Instance) -> Bool:
        """That a thread which is to come to the meeting is held before it."""
        stops = (stop for other in self._others(part, meeting) for stop in self._stops[other])
        return some(both(stop.is_there, earlier(stop.at, at)) for stop in stops)
