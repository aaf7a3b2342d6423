"""Guesses the rings of a kernel's mbarriers, from what each role does to them at some one size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice, product
from math import gcd
from typing import NamedTuple

from certify.core.events import Signal, Tally, Trace
from certify.core.model.context import Context
from certify.core.order.proposals import RingPlan
from certify.core.order.roles import Role, cast
from certify.smt.logic import both, le, lt, within
from certify.smt.models import Model
from certify.smt.rewrite import Substitution, atoms
from certify.smt.solver import BRIEF
from certify.smt.terms import FALSE, TRUE, Atom, Bool, Poly, const, mask
from certify.spec import ir
from certify.tactics.pipelines.members import first_of

_FEWEST, _MOST_TRIPS, _MOST_ACTS = 5, 18, 3000
_Barrier = tuple[Atom, int, int | None, Signal]
"""Its array, its offset, the rank of its block, and what sets it up."""


class _Act(NamedTuple):
    signal: Signal
    barrier: _Barrier
    amount: int
    value: Callable[[Poly], int]


def rings(context: Context, trace: Trace, roles: Sequence[Role]) -> Iterator[RingPlan]:
    setups = dict(_setups(context, trace))
    model = _launch(context, trace, max([_FEWEST, *Counter(array for array, _, _ in setups).values()]))
    signals = [signal for signal in trace.signals if signal.kind != "setup" and signal.region]
    acts = {role: list(islice(_Run(trace, role, model, setups).acts(signals, {}), _MOST_ACTS)) for role in roles}
    for rank, array in product(dict.fromkeys(role.rank for role in roles), dict.fromkeys(key[0] for key in setups)):
        barriers = [(*key[:2], rank, key[2]) for key in setups if key[0] is array]
        for ring in _grouped(barriers, acts):
            own = {role: [act for act in done if act.barrier in ring] for role, done in acts.items()}
            plan = RingPlan([(b[3], setups[b[0], b[1], b[3]]) for b in ring], rank, _sites(ring, signals, setups), {})
            yield _with_waits(context, _with_shares(plan, own, model[ring[0][3].amount], signals), own)


def _launch(context: Context, trace: Trace, stages: int) -> Model:
    """One in which as many loops as can be go once round the longest ring, and few much more often."""
    scope = context.threads
    model = scope.example().model or Model()
    for counter in dict.fromkeys(t for signal in trace.signals for t in signal.point.loops):
        last = Substitution(dict.fromkeys(trace.heads, const(0)))(trace.last[counter])
        inner = any(counter in signal.point.loops[:-1] for signal in trace.signals)
        for wish in (
            within(last, 1, 2) if inner else within(last, stages, stages + _MOST_TRIPS - _FEWEST),
            within(last, 1, _MOST_TRIPS),
            le(0, last),
        ):
            if found := context.solver.check(both(scope.hypothesis, wish), BRIEF).model:
                scope, model = scope.assuming(wish), found
                break
    return model


def _setups(context: Context, trace: Trace) -> Iterator[tuple[tuple[Atom, int, Signal], dict[Atom, Poly]]]:
    for signal in (signal for signal in trace.signals if signal.kind == "setup" and signal.region):
        assert signal.region
        counters = signal.point.counters
        for steps in islice(product(*(range(int(min(t.hi, _MOST_TRIPS)) + 1) for t in counters)), 4 * _MOST_TRIPS):
            put = Substitution(dict(zip(counters, map(const, steps), strict=True)))
            guard, offset = put(signal.point.guard), put(signal.offset)
            for role in cast(context, [guard, offset]):
                at = role.put(offset).value
                if at is not None and role.put(guard) is not FALSE and (thread := first_of(context, role.members)):
                    yield (signal.region.anchor, at, signal), {**put.values, **context.thread_at(thread)}


class _Run:
    def __init__(self, trace: Trace, role: Role, model: Model, setups: Iterable[tuple[Atom, int, Signal]]) -> None:
        self._trace, self._role, self._model, self._setups = trace, role, model, setups

    def acts(self, signals: Sequence[Signal], counters: dict[Atom, Poly]) -> Iterator[_Act]:
        """Those of the signals that are in the loops of `counters`, in the order of one thread."""
        put, depth, done = Substitution(self._role.values | counters), len(counters), set()
        for signal in signals:
            loops = signal.point.loops
            if len(loops) == depth:
                if self._model(put(signal.point.guard)) is TRUE:
                    yield from self._act(signal, put)
            elif (counter := loops[depth]) not in done:
                done.add(counter)
                inner = [own for own in signals if counter in own.point.loops]
                for trip in range(_MOST_ACTS):
                    values = counters | {counter: const(trip)}
                    if (
                        self._model(Substitution(self._role.values | values)(self._trace.heads[counter].point.guard))
                        is not TRUE
                    ):
                        break
                    yield from self.acts(inner, values)

    def _act(self, signal: Signal, put: Substitution) -> Iterator[_Act]:
        assert signal.region
        offset, rank = self._model[put(signal.offset)], self._role.rank
        if setup := _latest(signal, offset, self._setups):
            rank = self._model[put(signal.point.rank)] if signal.point.rank else rank
            yield _Act(
                signal,
                (signal.region.anchor, offset, rank, setup),
                self._model[put(signal.amount)],
                lambda term: self._model[put(term)],
            )


def _latest(signal: Signal, offset: int, setups: Iterable[tuple[Atom, int, Signal]]) -> Signal | None:
    """The last setup of a barrier that stands before a signal, or else its first."""
    own = [s for array, at, s in setups if signal.region and array is signal.region.anchor and at == offset]
    return next(
        (s for s in reversed(own) if s.point.position.const < signal.point.position.const), own[0] if own else None
    )


def _sites(
    ring: Sequence[_Barrier], signals: Sequence[Signal], setups: Iterable[tuple[Atom, int, Signal]]
) -> set[Signal]:
    return {signal for signal in signals if any(_latest(signal, b[1], setups) is b[3] for b in ring)}


def _grouped(barriers: Sequence[_Barrier], acts: dict[Role, list[_Act]]) -> list[list[_Barrier]]:
    """Barriers that one instruction of one role goes to are a ring, if everybody goes round them in that order."""
    groups = {barrier: [barrier] for barrier in barriers}
    for done in acts.values():
        visited: dict[Signal, list[_Barrier]] = {}
        for act in (act for act in done if act.barrier in groups):
            visited.setdefault(act.signal, []).append(act.barrier)
        for own in visited.values():
            joined = sorted({other for barrier in own for other in groups[barrier]}, key=lambda barrier: barrier[1])
            groups |= dict.fromkeys(joined, joined)
    found = []
    for ring in {id(ring): ring for ring in groups.values()}.values():
        found += [ring] if all(_goes_round(ring, done) for done in acts.values()) else [[barrier] for barrier in ring]
    return found


def _goes_round(ring: Sequence[_Barrier], done: Sequence[_Act]) -> bool:
    for kind in {act.signal.kind for act in done}:
        stages = [
            key
            for key, _ in groupby(
                ring.index(act.barrier) for act in done if act.barrier in ring and act.signal.kind == kind
            )
        ]
        if stages != [k % len(ring) for k in range(len(stages))]:
            return False
    return True


def _with_shares(plan: RingPlan, acts: dict[Role, list[_Act]], count: int, signals: Sequence[Signal]) -> RingPlan:
    """What a role gives in all, over the number of turns, which the arrivals tell."""
    sizes = [s.amount for s in signals if s in plan.signals and s.kind in ("expected", "bytes")]
    by_copies, arrivals = any(size.value is None for size in sizes), 0
    given: dict[tuple[Role, Tally], list[int]] = {}
    for role, act in ((role, act) for role, done in acts.items() for act in done):
        if (kind := act.signal.kind) != "waits" and kind != "setup" and act.amount > 0:
            given.setdefault((role, kind), []).append(1 if by_copies and kind == "bytes" else act.amount)
            counts = kind in ("arrivals", "copies") and getattr(act.signal.statement, "count", None)
            arrivals += act.amount * int(role.sizes[0]) if counts else 0
    turns = max(arrivals / max(count, 1), 1)
    shares = {key: gcd(*own) * max(round(sum(own) / gcd(*own) / turns), 1) for key, own in given.items()}
    if by_copies:
        shares |= {(role, "expected"): shares.get((role, "bytes"), 0) for role in acts}
    return plan._replace(shares=shares, by_copies=by_copies)


def _with_waits(context: Context, plan: RingPlan, acts: dict[Role, list[_Act]]) -> RingPlan:
    early, turns, again = set(), dict[Signal, tuple[_Act, int]](), set[Signal]()
    for role, done in acts.items():
        last, count = dict[_Barrier, int](), 0
        for act in (act for act in done if isinstance(s := act.signal.statement, ir.Await) and s.phase.bits < 64):
            early |= {role} if not last and act.amount else set()
            if last.get(act.barrier) == act.amount:
                again.add(act.signal)
            else:
                turns[act.signal], count = (act, count), count + 1
            last[act.barrier] = act.amount
    stale: dict[Signal, tuple[Bool, Poly | None]] = {}
    for signal in again:  # It waits again for one phase, unless perhaps in the first iteration.
        stale[signal] = le(1, signal.point.loops[-1].poly) if signal in turns and signal.point.loops else TRUE, None
    for signal, (act, count) in turns.items() if not early else ():
        # One that drains the ring may be for a turn before the first, at sizes that never fill it.
        stages = len(plan.setups)
        numbers = (
            a.args[0] for a in atoms([signal.amount]) if a.kind == ("div" if stages > 1 else "mod") and a.args[1].value
        )
        if signal not in stale and (number := next(numbers, None)) and not number.free & mask(context.thread):
            turn = number + (count - act.value(number))
            if not context.threads.assuming(signal.point.guard, signal.point.known).proves(le(0, turn), BRIEF):
                stale[signal] = lt(turn, 0), turn
    return plan._replace(early=early, stale=stale)
