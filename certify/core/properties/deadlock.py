"""The part of `barrier` that says that no thread waits for ever.

There is no state in which some threads wait, each for something that has not come, and the rest have exited. A role's
threads can be taken to be at one place: to move them back to the hindmost's only takes arrivals away. The barriers of a
cluster and of a grid count here as the block's own, for the hindmost block waits there for nobody but itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from certify.core.analysis import Analysis
from certify.core.events import Meeting, Point, Sync
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance
from certify.core.order.order import earlier
from certify.core.order.rings import GIVEN
from certify.core.order.roles import Role, cast
from certify.smt.logic import both, either, eq, every, flag, le, lt, negate, some
from certify.smt.terms import FALSE, Bool, total, variable
from certify.spec.targets import WARP

_CLAIM = "no thread waits at a barrier for ever"


class _Stop(NamedTuple):
    """A place at which a role may be held."""

    at: Instance
    is_there: Bool


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    context, trace = analysis.context, analysis.trace
    waits = [wait.point for wait in trace.waits if wait.sync.kind != "warp" and not wait.sync.is_private]
    uses = [use for ring in trace.rings.values() for use in ring.uses if use.signal.kind == "waits"]
    points = [
        *waits,
        *(use.signal.point for use in uses),
        *(meeting.point for meeting in _meetings(analysis)),
        trace.end,
    ]
    keys = [key for key in trace.final if key.kind != "warp" and not key.is_private]
    terms: list[Poly | Bool] = [t for point in points for t in (point.guard, *(point.phases[key] for key in keys))]
    terms += [t for use in uses for t in (use.hits, use.turn)]
    terms += [ring.gives(kind) for ring in trace.rings.values() for kind in GIVEN]
    terms += [
        operand for sync in keys if sync.kind == "named" for a in trace.arrivals.get(sync, ()) for operand in a.operands
    ]
    roles = cast(context, terms, by_rank=any(ring.rank is not None for ring in trace.rings.values()))
    anyone = Instance(context, points[0])
    if not roles:
        hint = "give the block's extents as numbers, or as choices with `in`"
        yield Obligation("the threads of a block have few roles", anyone.point.span, context.threads, FALSE, hint=hint)
    casts = {
        tuple((role, int(role.members[lane, ::WARP].sum())) for role in roles if role.sizes[lane]): lane
        for lane in range(WARP)
    }
    for present in casts if roles else ():
        state = _State(analysis, dict(present), keys)
        for own in state.stuck[0]:
            scope = context.threads.assuming(own, *map(some, state.stuck[1:]))
            yield Obligation(_CLAIM, anyone.point.span, scope, every(state.exited.values()), (anyone,))


def _meetings(analysis: Analysis) -> list[Meeting]:
    """Of those in a row between which nothing is signalled, a thread that gets to the first can get to them all."""
    found: dict[object, Meeting] = {}
    for meeting in analysis.trace.meetings if analysis.trace.rings or analysis.memory.order.wide else ():
        if meeting.mask:
            point = meeting.point
            before = sum(signal.point.position.const < point.position.const for signal in analysis.trace.signals)
            phases = (count for key, count in point.phases.items() if key.kind != "warp" and not key.is_private)
            found.setdefault(
                (point.guard, point.loops, before, getattr(meeting.statement, "warps", 1), *phases), meeting
            )
    return list(found.values())


class _State:
    def __init__(self, analysis: Analysis, warps: dict[Role, int], keys: Sequence[Sync]) -> None:
        """`warps` says of how many each role has the first lane."""
        self._analysis, self._context, self._trace, self._warps = analysis, analysis.context, analysis.trace, warps
        given = [key for key in keys if key.counts != "waits"]
        self._made = {role: {key: variable("arrivals").poly for key in given} for role in warps}
        self.exited = {role: le(1, variable("exited", 0, 1).poly) for role in warps}
        self._stops: dict[Role, list[_Stop]] = {role: [] for role in warps}
        held = {role: list(self._waits(role)) for role in warps}
        meetings = {
            role: [(m, self._stop(role, m.point)) for m in _meetings(analysis) if self._others(role, m)]
            for role in warps
        }
        self.stuck = []
        for role in warps:
            late = [both(stop.is_there, self._is_behind(role, meeting, stop.at)) for meeting, stop in meetings[role]]
            gone = both(self.exited[role], self._has_made(role, Instance(self._context, self._trace.end, role.values)))
            self.stuck.append([own for own in (gone, *held[role], *late) if own is not FALSE])

    def _has_made(self, role: Role, at: Instance, arriving: Sync | None = None) -> Bool:
        return every(eq(made, at.phase(key) + int(key == arriving)) for key, made in self._made[role].items())

    def _stop(self, role: Role, point: Point, arriving: Sync | None = None) -> _Stop:
        counters = {t: variable("iteration", t.lo, t.hi).poly for t in point.counters}
        at = Instance(self._context, point, role.values | counters)
        self._stops[role].append(
            stop := _Stop(at, both(at.facts, self._has_made(role, at, arriving), negate(self.exited[role])))
        )
        return stop

    def _waits(self, role: Role) -> Iterator[Bool]:
        trace, made = self._trace, self._made
        counts = {a.point: a.operands[1] for sync, own in trace.arrivals.items() if sync.kind == "named" for a in own}
        near = [other for other in made if other.rank == role.rank]
        for wait in (wait for wait in trace.waits if wait.sync in made[role]):
            sync = wait.sync
            at, is_there = self._stop(role, wait.point, sync if wait.ahead else None)
            come = {
                other: le(made[role][sync], made[other][sync])
                for other in (made if sync.kind in ("cluster", "grid") else near)
            }
            if sync.kind == "named":
                over = le(
                    at.put(counts[wait.point]), total(flag(come[other]) * WARP * self._warps[other] for other in near)
                )
            else:
                over = every(either(has, self.exited[other]) for other, has in come.items())
            yield both(is_there, negate(over))
        for ring in trace.rings.values():
            for use in (use for use in ring.uses if use.signal.kind == "waits"):
                at, is_there = self._stop(role, use.signal.point)
                turn, kinds = at.put(use.turn), [kind for kind in GIVEN if kind != "expected" and ring.givers(kind)]
                come_ = (
                    either(negate(other.put(ring.gives(kind))), lt(turn, made[other][ring.key(kind)]))
                    for other in made
                    for kind in kinds
                )
                over = either(lt(turn, 0), every(come_) if ring.shares else FALSE)
                yield both(is_there, at.put(use.hits), negate(over))

    def _others(self, role: Role, meeting: Meeting) -> list[Role]:
        """The roles that have threads in the warps, or the warpgroups, in which this one comes to a meeting."""
        if role.put(meeting.point.guard) is FALSE:
            return []
        groups = np.arange(role.members.shape[1]) // (WARP * getattr(meeting.statement, "warps", 1))
        mine = groups[role.members.any(axis=0)]
        near = (other for other in self._warps if other is not role and other.rank == role.rank)
        return [
            o
            for o in near
            if o.put(meeting.point.guard) is not FALSE and np.isin(groups[o.members.any(axis=0)], mine).any()
        ]

    def _is_behind(self, role: Role, meeting: Meeting, at: Instance) -> Bool:
        """That a thread which is to come to the meeting is held before it."""
        return some(
            both(stop.is_there, earlier(stop.at, at))
            for other in self._others(role, meeting)
            for stop in self._stops[other]
        )
