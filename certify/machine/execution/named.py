"""Named barriers, which count the warps that arrive, with a vector clock for each warp.

One schedule is run. An arrival that nothing orders after all those of its barrier's last phase is counted in that phase
under another, so it is a fault here too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.arithmetic.arrays import Array, distinct, some
from certify.machine.execution.batch import Batch
from certify.machine.execution.wording import who
from certify.machine.ordering.clocks import NOTHING, Clock
from certify.spec.ir import Barrier
from certify.spec.records import record
from certify.spec.targets import BARRIERS, WARP

_MOST_THREADS, _MOST_NOTES = 1024, 3
_ALL = -1
"""The count of a barrier that has none."""
_HINTS = {
    "agree": "all who meet at a barrier must give it the same thread count, and all or none may combine a predicate",
    "aligned": "move the barrier out of code in which these threads differ, or use one that is not `.aligned`",
    "lapped": (
        "before a warp arrives again, it must wait at this barrier or at another that follows its completion; "
        "and no more warps may use a barrier at a time than it counts"
    ),
    "stuck": "each wait needs as many arrivals as it counts: compare the counts, and how often each side arrives",
}


@record
class _Arrival:
    lane: int
    """The first of its warp that has not exited."""
    barrier: Barrier
    number: int
    count: int
    serial: int
    """How many arrivals the batch has seen, with this one."""
    stamp: int


@dataclass(slots=True)
class _Phase:
    clock: Array
    arrivals: list[_Arrival] = field(default_factory=list)
    known: Clock = NOTHING
    """The same as `clock`, in a batch that has clocks of its own."""


class Named:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.warps = batch, batch.width // WARP
        self.clocks = np.zeros((batch.size // WARP, batch.width + self.warps), np.int32)
        """For each warp, the last access of each lane of its block that it follows, and then each warp's arrival."""
        batch.order.heard, batch.order.partial = self.clocks[:, : batch.width], True
        self.steps, self.numbers, self.counts = np.zeros((3, batch.size), np.int64)
        """Of the barrier that each lane came to last."""
        self.held = np.zeros(batch.size // WARP, bool)
        """The warps whose arrival has been counted, or was a fault."""
        self.open: dict[tuple[int, int], _Phase] = {}
        self.last: dict[tuple[int, int], list[_Arrival]] = {}
        """By block and number, the phase that is filling, and the arrivals of the one before."""
        self.serial = 0

    def approach(self, step: int, barrier: Barrier, lanes: Array) -> Array:
        """Gives back the lanes whose operands make sense."""
        batch = self.batch
        if batch.launch.skipped:  # The passes of a loop that were skipped had arrivals too.
            batch.lose(lanes)
            return lanes[:0]
        self.steps[lanes], self.counts[lanes] = step, _ALL
        for operand, column in ((barrier.number, self.numbers), (barrier.count, self.counts)):
            if operand and lanes.size:
                value = batch.read(operand, lanes)
                column[lanes] = value.bits
                able = batch.steer(step, lanes, value, "is an operand of a barrier")
                lanes = lanes if able is None else lanes[able]
        if not barrier.arrive:
            self.counts[lanes[self.counts[lanes] == 0]] = _ALL  # PTX forbids a count of 0 only in an arrival.
        numbers, counts = self.numbers[lanes], self.counts[lanes]
        odd = (counts != _ALL) & ((counts == 0) | (counts % WARP != 0) | (counts > _MOST_THREADS))

        def describe(position: int) -> Finding:
            thread = batch.thread(lanes[position])
            what = f"a barrier of {counts[position]} threads" if odd[position] else f"barrier {numbers[position]}"
            hint = f"barriers are numbered up to {BARRIERS - 1}, and count whole warps, {_MOST_THREADS} threads at most"
            return Finding(f"{who(thread)} arrives at {what}", barrier.span, batch.launch.witness([thread]), hint=hint)

        bad = odd | (numbers >= BARRIERS)
        batch.blame("barrier", lanes, bad, describe)
        batch.lose(lanes[bad])
        sound: Array = lanes[~bad]
        return sound

    def advance(self, lanes: Array) -> tuple[Array, Array]:
        """Of the lanes that are at barriers, a number that is the same for those that meet, and which may go on."""
        batch, warps = self.batch, lanes // WARP
        alive = np.count_nonzero(batch.live.reshape(-1, WARP), axis=1)
        gathered = (np.bincount(warps, minlength=alive.size) == alive) & ~self.held
        parties = np.zeros(alive.size, np.int64)
        for warp in distinct(warps[gathered[warps]]).tolist():
            batch.launch.steps -= 1
            arrival = self._arrive(warp)
            self.held[warp] = True
            if arrival and arrival.barrier.arrive:
                parties[warp] = arrival.serial
            if arrival:
                self._complete((warp // self.warps, arrival.number), alive, parties)
        for key in list(self.open):
            self._complete(key, alive, parties)
        self.held[parties != 0] = False
        return parties[warps], parties[warps] != 0

    def _complete(self, key: tuple[int, int], alive: Array, parties: Array) -> None:
        """Threads that exit are excused only from a barrier that counts the whole block."""
        phase, first = self.open[key], key[0] * self.warps
        count, come = phase.arrivals[0].count, {arrival.lane // WARP for arrival in phase.arrivals}
        if WARP * len(come) != count:
            missing = (warp for warp in range(first, first + self.warps) if alive[warp] and warp not in come)
            if count != self.batch.width or next(missing, None) is not None:
                return
        self.last[key] = self.open.pop(key).arrivals
        waiting = [arrival.lane // WARP for arrival in phase.arrivals if not arrival.barrier.arrive]
        self.clocks[waiting], parties[waiting] = phase.clock, phase.arrivals[-1].serial
        if self.batch.releases and waiting:
            lanes = (np.array(waiting)[:, None] * WARP + np.arange(WARP)).ravel()
            self.batch.releases.clocks.learn(lanes[self.batch.live[lanes]], phase.known)

    def _arrive(self, warp: int) -> _Arrival | None:
        """None after a fault."""
        batch, order = self.batch, self.batch.order
        lanes = warp * WARP + np.flatnonzero(batch.live[warp * WARP : (warp + 1) * WARP])
        self.serial += 1
        if batch.releases:
            batch.launch.stamps.tick(int(self.steps[lanes[0]]))
            batch.releases.clocks.meet(lanes, lanes // WARP)
        own = self._arrival(int(lanes[0]))
        key = warp // self.warps, own.number
        if fault := self._divided(own, lanes) or self._misfit(own, key):
            batch.launch.unsettled |= not batch.releases and batch.launch.traits.flags  # One may order the arrivals.
            batch.blame("barrier", lanes[:1], np.ones(1, bool), lambda _: fault())
            batch.lose(lanes)
            return None
        clock, start = self.clocks[warp].copy(), warp % self.warps * WARP
        if order.seen is not None:
            clock[start : start + WARP] = np.maximum(clock[start : start + WARP], order.seen[lanes].max(axis=0))
        clock[lanes % batch.width] = len(batch.launch.accesses) - 1
        clock[batch.width + warp % self.warps] = self.clocks[warp, batch.width + warp % self.warps] = own.serial
        phase = self.open.setdefault(key, _Phase(clock))
        phase.clock = np.maximum(phase.clock, clock)
        if batch.releases:
            phase.known = phase.known.joined(batch.releases.clocks.gather(lanes))
        phase.arrivals.append(own)
        return own

    def _arrival(self, lane: int) -> _Arrival:
        barrier, count = self.batch.launch.statement(int(self.steps[lane])), int(self.counts[lane])
        assert isinstance(barrier, Barrier)
        count = self.batch.width if count == _ALL else count
        return _Arrival(lane, barrier, int(self.numbers[lane]), count, self.serial, self.batch.launch.stamps.now)

    def _follows(self, own: _Arrival, other: _Arrival) -> bool:
        if releases := self.batch.releases:
            mark = releases.clocks.marks(np.array([other.lane]), other.stamp)
            return bool(releases.clocks.before(mark, np.array([own.lane]), "past")[0])
        return bool(self.clocks[own.lane // WARP, self.batch.width + other.lane // WARP % self.warps] >= other.serial)

    def _divided(self, own: _Arrival, lanes: Array) -> Callable[[], Finding] | None:
        """A warp arrives as one."""
        unlike = np.zeros(lanes.size, bool)
        for column in (self.steps, self.numbers, self.counts):
            unlike |= column[lanes] != column[own.lane]
        for other in map(self._arrival, lanes[unlike].tolist()) if some(unlike) else ():
            if (own.number, own.barrier.arrive, _manner(own)) != (other.number, other.barrier.arrive, _manner(other)):
                hint = "the lanes of a warp arrive together, so they must all do the same there"
                return self._finding(own, other, f"of its warp {_does(other)}", hint)
            if own.barrier.aligned or other.barrier.aligned:
                return self._finding(own, other, "of its warp does so by another instruction", _HINTS["aligned"])
        return None

    def _misfit(self, own: _Arrival, key: tuple[int, int]) -> Callable[[], Finding] | None:
        for other in self.last.get(key, ()):
            if not self._follows(own, other):
                early = "may still be on its way to the phase before, in which this arrival would then be counted"
                return self._finding(own, other, early, _HINTS["lapped"])
        for other in self.open[key].arrivals if key in self.open else ():
            if other.lane // WARP == own.lane // WARP:
                return self._finding(own, other, "has arrived already in this phase", _HINTS["lapped"])
            if _manner(own) != _manner(other):
                return self._finding(own, other, _does(other), _HINTS["agree"])
            whole = any(barrier.aligned and not barrier.count for barrier in (own.barrier, other.barrier))
            if whole and own.barrier is not other.barrier:
                return self._finding(own, other, "does so by another instruction", _HINTS["aligned"])
        return None

    def _finding(self, own: _Arrival, other: _Arrival, theirs: str, hint: str) -> Callable[[], Finding]:
        def describe() -> Finding:
            thread, rival = self.batch.thread(own.lane), self.batch.thread(other.lane)
            name = "its warp" if own.lane == other.lane else who(rival, thread)
            witness = self.batch.launch.witness(list(dict.fromkeys([thread, rival])))
            note = Note(f"{name} arrives here", other.barrier.span)
            return Finding(f"{who(thread)} {_does(own)}, but {name} {theirs}", own.barrier.span, witness, (note,), hint)

        return describe

    def stuck(self, lane: int, at: Array) -> Finding:
        """Tells who waits for whom, once nothing can run. `at` is the step at which each lane waits."""
        batch, own, block = self.batch, self._arrival(lane), lane // self.batch.width
        thread, phase = batch.thread(lane), self.open.get((block, own.number))
        come = {arrival.lane // WARP for arrival in phase.arrivals} if phase else set()
        if self.held[lane // WARP]:
            message = f"{who(thread)} waits at barrier {own.number} for {own.count} threads, but only "
            message += f"{WARP * len(come)} arrive"
            absent = [n for n in range(block * batch.width, (block + 1) * batch.width) if n // WARP not in come]
        else:
            message = f"{who(thread)} waits at barrier {own.number} for the rest of its warp"
            absent = [n for n in range(lane - lane % WARP, lane - lane % WARP + WARP) if at[n] != at[lane]]
        places = {int(at[n]): n for n in reversed(absent) if batch.exists[n]}
        rivals, fates, notes = sorted(places.values())[:_MOST_NOTES], [], []
        for other in rivals:
            name = who(batch.thread(other), thread)
            statement = batch.launch.statement(int(at[other])) if at[other] else None
            where = f"barrier {self.numbers[other]}" if isinstance(statement, Barrier) else "a warp operation"
            fates.append(f"{name} waits at {where}" if statement else f"{name} has exited")
            notes += [Note(f"{name} waits here", statement.span)] if statement else []
        message += f": {', and '.join(fates)}" if fates else ", which is the whole block"
        witness = batch.launch.witness([thread, *map(batch.thread, rivals[:1])])
        return Finding(message, own.barrier.span, witness, tuple(notes), _HINTS["stuck"])


def _manner(arrival: _Arrival) -> tuple[int, str]:
    return arrival.count, arrival.barrier.reduce


def _does(arrival: _Arrival) -> str:
    verb = "arrives" if arrival.barrier.arrive else "combines a predicate" if arrival.barrier.reduce else "waits"
    return f"{verb} at barrier {arrival.number} of {arrival.count} threads"
