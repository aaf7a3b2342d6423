"""Guesses by way of which threads the order of a ring of mbarriers reaches a thread that does not use it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from certify.core.events import Point, Sync, Tally
from certify.core.order.order import Order
from certify.core.order.proposals import Link
from certify.core.order.rings import Ring
from certify.core.order.roles import Role
from certify.smt.rewrite import Substitution
from certify.smt.terms import FALSE, ZERO, Poly, const
from certify.spec.targets import WARP, WARPGROUP
from certify.tactics.pipelines.members import first_of, meeting

_MOST_LAG = 2
_TELLING: tuple[Tally, ...] = ("arrivals", "bytes")


def _waiters(ring: Ring) -> list[Role]:
    return [role for role, kind in ring.counts if kind == "waits"]


def _named(
    order: Order, roles: list[Role], point: Point | None, spans: tuple[int, ...]
) -> Iterator[tuple[Poly, int | None]]:
    """A thread of these roles for each rank, as near as can be to each that is at a point."""
    askers = meeting(order.context, point.guard) if point else None
    for rank in dict.fromkeys(role.rank for role in roles):
        members = sum((role.members for role in roles if role.rank == rank), start=False)
        places = (first_of(order.context, np.asarray(members, bool), span, askers) for span in spans)
        if place := next(filter(None, places), None):
            yield place, rank


def survivors(order: Order) -> Iterator[Poly]:
    groups = [[role] for ring in order.trace.rings.values() for role in _waiters(ring)]
    groups += [_waiters(ring) for ring in order.trace.rings.values()]
    yield from dict.fromkeys([ZERO, *(place for roles in groups for place, _ in _named(order, roles, None, (0,)))])


def _present(ring: Ring, point: Point, rank: int | None) -> list[Role]:
    return [role for role in ring.leads if role.rank == rank and role.may_meet(point.guard)]


def _tellers(order: Order, listeners: list[Role], sync: Sync, links: int) -> Iterator[tuple[Sync, list[Role]]]:
    """The rings that some roles wait on, each with the givers that may know of another ring's turns by then."""
    rings = order.trace.rings
    waiters = _waiters(rings[sync])
    heeded = [ring for ring in rings.values() if ring.sync != sync and {*listeners} & {*_waiters(ring)}]
    for direct, kind, ring in product((True, False)[:links], _TELLING, heeded):
        givers = [role for role in ring.givers(kind) if (role in waiters) == direct]
        if kind != "arrivals":
            givers = [role for role in givers if direct and role not in ring.givers("arrivals")]
        elif not direct:
            givers = [role for role in givers if _may_hear(order, role, sync)]
        if givers:
            yield ring.key(kind), givers


def _may_hear(order: Order, role: Role, sync: Sync) -> bool:
    ring = order.trace.rings[sync]
    waiters = [other for other in _waiters(ring) if other.rank == role.rank]
    met = (via for via in order.barriers if any(role.may_meet(a.point.guard) for a in order.trace.arrivals[via]))
    return any(_tellers(order, [role], sync, 1)) or any(_follows_a_wait(order, via, waiters, ring) for via in met)


def informants(order: Order, point: Point, sync: Sync, rank: int | None, links: int) -> Iterator[Link]:
    ring = order.trace.rings[sync]
    waiters = [role for role in _waiters(ring) if role.rank == rank]
    for via in order.barriers if links else ():
        spans = (WARP,) if via.kind == "warp" else (WARPGROUP, 0) if via.kind == "named" else (0,)
        if point.phases[via.waited] is not ZERO and _follows_a_wait(order, via, waiters, ring):
            yield from (Link(via, *own) for own in _named(order, waiters, point, spans))
    for via, givers in _tellers(order, _present(ring, point, rank), sync, links):
        if point.phases[via.waited] is not ZERO:
            yield from (Link(via, *own) for own in _named(order, givers, None, (0,)))


def _follows_a_wait(order: Order, barrier: Sync, waiters: list[Role], ring: Ring) -> bool:
    """Whether one of these roles arrives at a barrier after it has waited on a ring."""
    pairs = product(waiters, order.trace.arrivals[barrier])
    return any(role.may_meet(a.point.guard) and ring.turn(role, "waits", a.point).hi > 0 for role, a in pairs)


def deputies(order: Order, point: Point, sync: Sync) -> Iterator[Link]:
    ring = order.trace.rings[sync]
    kinds: tuple[Tally, ...] = ("arrivals", "bytes", "copies")
    for kind in kinds:
        givers = ring.givers(kind)
        for roles in [givers, *([role] for role in givers if givers[1:])]:
            yield from (Link(ring.key(kind), *own) for own in _named(order, roles, point, (WARP, WARPGROUP, 0)))


def turns_known(order: Order, point: Point, sync: Sync, rank: int | None, most: int) -> Iterator[Poly]:
    """As many as of a ring that it does wait on, or as a waiter in the same loops has seen at this point."""
    rings = order.trace.rings
    ring, present = rings[sync], _present(rings[sync], point, rank)
    if all(role in _waiters(ring) for role in present):
        return
    waiters = [role for role in _waiters(ring) if role.rank == rank and _is_in_step(order, role, point)]
    links = {link.via.waited for link in informants(order, point, sync, rank, most)}
    seen = [ring.turn(role, "waits", point) for role in waiters if any(via.kind != "ring" for via in links)]
    vias = [(point.phases[via.waited], other.stages) for via, other in rings.items() if via.waited in links]
    heard = [count - lag for count, stages in vias for lag in (stages + 1, stages, 1, 0)]
    guesses = [*(count - lag for count in seen for lag in (1, 0)), *heard]
    yield from dict.fromkeys(count for count in guesses if count.hi > 0)


def turns_after(
    order: Order, point: Point, sync: Sync, own_rank: int | None, is_pending: bool
) -> Iterator[tuple[Link, Poly]]:
    ring = order.trace.rings[sync]
    givers = [role for role in ring.givers("arrivals") if role.rank == own_rank and _is_in_step(order, role, point)]
    if not is_pending and all(role in givers for role in _present(ring, point, own_rank)):
        return
    if not point.loops and not any(not use.signal.point.loops for use in ring.uses if use.signal.kind == "arrivals"):
        return
    for place, rank in _named(order, givers, point, (WARP, WARPGROUP, 0)):
        context = order.context
        turn = Substitution(
            context.thread_at(place)
            | ({} if rank is None else context.block_at(context.sibling(context.block, const(rank))))
        )(point.phases[sync])
        later = (Substitution({t: t.poly + lag for t in point.loops[-1:]}) for lag in range(1, _MOST_LAG + 1))
        yield from (
            (Link(sync, place, rank), own) for own in dict.fromkeys([turn, *(put(turn) for put in later), turn + 1])
        )


def _is_in_step(order: Order, role: Role, point: Point) -> bool:
    """Whether a role goes through the loops around a point."""
    return not point.loops or role.put(order.trace.heads[point.loops[-1]].point.guard) is not FALSE
