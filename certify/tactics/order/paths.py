"""Guesses at the waits, and at the chains of barriers, that order two events. A wrong one only fails to be of use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import reduce
from itertools import product

from certify.core.events import Point, Sync, Trace, Wait
from certify.core.order.instances import Instance
from certify.core.order.order import Order, shared_loops
from certify.core.order.proposals import Relay
from certify.smt.digits import div, multiples
from certify.smt.logic import eq, ite, le, maximum
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF, UNSAT
from certify.smt.terms import FALSE, ZERO, Atom, Poly, const, mask

_LAGS = (1, 2)
_LATE_PHASE, _MOST_STAGES, _MOST_DESCENTS = 96, 8, 6


def completions(trace: Trace, wait: Wait, start: Instance, later: Instance) -> Iterator[dict[Atom, Poly]]:
    """The wait's last executions before `later`, and where that is in another role's loop, its first that will do."""
    context, point = start.context, wait.point
    thread = {v: start.put(v.poly) for v in (*context.thread_variables, *context.block_variables)}
    if (trace.rings or any(sync.kind == "named" for sync in trace.arrivals)) and point.counters:
        *outer, counter = point.counters
        values = {t: start.put(t.poly) for t in outer}
        slope, first = multiples(Substitution(thread | values)(point.phases[wait.sync]), counter.poly)
        if slope.const > 0 and not first.free & counter.free:
            missing = start.phase(wait.sync) + 1 - wait.ahead - first
            yield values | {counter: maximum(div(missing + (slope.const - 1), slope.const), ZERO)}
    same = list(zip(point.counters[: shared_loops(point.counters, later.point.counters)], later.counters, strict=False))
    starts = [dict(same)]
    starts += [dict(same[:depth]) | {t: now - lag} for depth, (t, now) in enumerate(same) for lag in _LAGS]
    for shared in starts:
        inner = point.counters[len(shared) :]
        for lags in product((0, 1), repeat=len(inner)):
            values = thread | shared
            for counter, lag in zip(inner, lags, strict=True):
                values[counter] = Substitution(values)(trace.last[counter]) - lag
            yield values


def fences(trace: Trace, point: Point, start: Instance, later: Instance) -> Iterator[dict[Atom, Poly]]:
    """The next after the write or the last before the other access, by their own threads or by a deputy."""
    from certify.tactics.pipelines.members import first_to_meet

    context = start.context
    for near, step in ((start, 1), (later, -1)):
        own = {v: near.put(v.poly) for v in (*context.thread_variables, *context.block_variables)}
        shared = shared_loops(point.loops, near.point.loops)
        same, is_past = (
            dict(zip(point.loops[:shared], near.counters, strict=False)),
            (point.position.lo > near.point.position.hi) != (step > 0),
        )
        moved = [same | {t: same[t] + step for t in point.loops[shared - 1 : shared]}] if shared and is_past else []
        threads = [own, own | first_to_meet(context, point.guard)] if point.guard.free & mask(context.thread) else [own]
        for thread, counters in product(threads, moved or [same]):
            values = thread | counters
            for counter in point.loops[shared:]:
                values[counter] = ZERO if step > 0 else Substitution(values)(trace.last[counter])
            yield values
            yield from (
                [values | {t: values[t] - 1 for t in point.loops[-1:]}] if step < 0 and point.loops[shared:] else ()
            )


def relays(order: Order) -> Iterator[Relay]:
    """What a role has waited for when it arrives, where that matters to a role that it meets there.

    It does if a third role is behind it, or if it shows that a barrier is not lapped. Each round makes the paths one
    role longer.
    """
    if not (named := [sync for sync in order.barriers if sync.kind == "named"]):
        return
    cast, tried = _Cast(order), set()
    vias = [sync for sync in order.barriers if sync.kind != "warp"]
    for _, source, via, role in product(cast.uses, named, vias, cast.uses):
        uses = cast.uses[role]
        direct = source.waited in uses
        heard = [r for r in order.relays if not direct and r.source == source and r.via.waited in uses - {via.waited}]
        told = [other for other, own in cast.uses.items() if other != role and via.waited in own]
        if source == via or via not in uses or not (told and (direct or heard)):
            continue
        if (key := (source, via, frozenset(uses), len(heard))) in tried:
            continue
        tried.add(key)
        origins = {other for other, own in cast.uses.items() if source in own} - {role}
        chained = any(source.waited not in cast.uses[other] and origins - {other} for other in told)
        lapping = [] if chained else [own for other in told for own in cast.lapping(other, source)]
        if not (chained or lapping):
            continue
        samples = [(_scope(a), a.phase(via), _passed(order, a, source, heard)) for a in cast.arrivals(role, via)]
        if (passed := _line_below(samples, order.phase.poly)) is None:
            continue
        relay = Relay(source, via, role, passed)
        goals = ((own, le(own.phase(source), _passed(order, own, source, [relay]))) for own in lapping)
        if chained or any(_scope(own).proves(goal, BRIEF) for own, goal in goals):
            yield relay


class _Cast:
    """The roles, each named by its first thread."""

    def __init__(self, order: Order) -> None:
        from certify.core.properties.named_barriers import roles

        context, self.order = order.context, order
        self.uses: dict[int, set[Sync]] = {}
        """The counts that are not always 0."""
        for role in roles(context, order.trace):
            put = Substitution(context.thread_at(const(role)))
            final = order.trace.final.items()
            self.uses[role] = {key for key, count in final if not context.threads.proves(eq(put(count), 0), BRIEF)}

    def arrivals(self, role: int, sync: Sync) -> list[Instance]:
        context = self.order.context
        every = (Instance(context, a.point, context.thread_at(const(role))) for a in self.order.trace.arrivals[sync])
        return [own for own in every if own.runs is not FALSE]

    def lapping(self, role: int, sync: Sync) -> list[Instance]:
        """The arrivals that are not yet known to follow the phase before."""
        goals = ((own, self.order.follows(own, sync, own.phase(sync))) for own in self.arrivals(role, sync))
        return [own for own, goal in goals if not _scope(own).proves(goal, BRIEF)]


def _scope(instance: Instance) -> Scope:
    return instance.context.threads.assuming(instance.facts)


def _passed(order: Order, own: Instance, source: Sync, heard: Sequence[Relay]) -> Poly:
    lasts = ((relay, own.phase(relay.via.waited) - 1) for relay in heard)
    told = (ite(le(0, last), Substitution({order.phase: last})(relay.passed), ZERO) for relay, last in lasts)
    return reduce(maximum, told, own.phase(source.waited))


def _line_below(samples: Sequence[tuple[Scope, Poly, Poly]], x: Poly) -> Poly | None:
    """A line over `x` that each sample's second term, over its first, seems never to fall below."""
    late = ((scope.assuming(eq(phase, _LATE_PHASE)).example().model, y) for scope, phase, y in samples)
    height = next((model[y] for model, y in late if model), _LATE_PHASE)
    for slope in dict.fromkeys([Fraction(height, _LATE_PHASE).limit_denominator(_MOST_STAGES), Fraction(0)]):
        p, q = slope.as_integer_ratio()
        if (least := _least([(scope, y * q - phase * p) for scope, phase, y in samples])) is not None:
            return div(x * p + (least + q - 1), q) if p or least > 0 else None
    return None


def _least(terms: Sequence[tuple[Scope, Poly]]) -> int | None:
    least = None
    for scope, term in terms:
        for _ in range(_MOST_DESCENTS):
            answer = scope.refute(FALSE if least is None else le(least, term), BRIEF)
            if answer is UNSAT or answer.model is None:
                break
            least = answer.model[term]
        else:
            return None
    return least
