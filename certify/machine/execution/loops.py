"""Watches loops for a state that repeats.

The state is only what decides whether the loop goes round again, so a running sum does not hide a repetition.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from certify.diagnostics.verdicts import Finding
from certify.machine.arithmetic.arrays import Array, distinct, some, spread
from certify.machine.arithmetic.lanes import constant
from certify.machine.arithmetic.values import NONE, Value, poisoned
from certify.machine.execution.batch import Batch
from certify.machine.execution.counting import forecast
from certify.machine.execution.program import Slice, deciding
from certify.machine.execution.wording import counted, who
from certify.machine.scenario import Fault
from certify.spec.ir import Access, Await, Barrier, Collective, Jump, Loop, Product, Statement, WideBarrier, walk
from certify.spec.records import record
from certify.spec.span import Span
from certify.spec.targets import WARP

_EVERY = 8
"""The state is looked at once in so many passes."""
_LONG = 1024
"""The passes after which to try arithmetic in place of waiting for a repetition."""
_SKIPS = 3
_Joint = Collective | Product | WideBarrier
_HINT = "make sure that the counter cannot step over its limit, or wrap around before it gets there"


@dataclass(slots=True)
class _Watch:
    steps: int
    """What the launch had left when the watch began."""
    open: bool = False
    """Whether the loop depends on memory or on other threads."""
    passes: int = 0
    since: int = 0
    """The pass at which the state was saved."""
    lanes: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    state: list[Value] = field(default_factory=list)
    changes: int = 0


@record
class _Spin:
    """Lanes that will repeat themselves until another thread changes memory."""

    step: int
    lanes: Array
    changes: int
    period: int
    conclusive: bool


class Loops:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.watches: dict[Statement, _Watch] = {}
        self.slices: dict[tuple[Loop, bool], Slice] = {}
        self.skips: Counter[Loop] = Counter()
        self.spinning: list[_Spin] = []

    def enter(self, loop: Loop) -> None:
        self.watches[loop] = _Watch(self.batch.launch.steps)

    def repeat(self, step: int, loop: Loop, lanes: Array) -> Array:
        """Gives back the lanes that should go round again."""
        batch, watch = self.batch, self.watches[loop]
        watch.passes += 1
        if watch.passes % _EVERY:
            return lanes
        if not watch.open and self._outside(self._slice(loop, False)[0]):
            watch = self.watches[loop] = _Watch(watch.steps, open=True, passes=_EVERY)
        statements, regs = self._slice(loop, watch.open)
        state = [batch.read(reg, lanes) for reg in regs]
        same, period = _repeated(watch, lanes, state), watch.passes - watch.since
        if some(same) and not watch.open:
            self._report(step, lanes[same], period, True)
            others: Array = lanes[~same]
            return others
        if same.all() and lanes.size == watch.lanes.size and watch.changes == batch.launch.changes:
            conclusive = self._alone(self._outside(statements), lanes)
            self.spinning.append(_Spin(step, lanes, watch.changes, period, conclusive))
            self.enter(loop)
            return lanes[:0]
        if watch.passes.bit_count() == 1:
            watch.since, watch.lanes, watch.state, watch.changes = watch.passes, lanes, state, batch.launch.changes
            if watch.passes >= _LONG and not watch.open:
                return self._foresee(step, loop, lanes, (watch.steps - batch.launch.steps) / watch.passes)
        return lanes

    def _foresee(self, step: int, loop: Loop, lanes: Array, cost: float) -> Array:
        """Ends a loop that arithmetic shows to be endless, or skips to the horizon of one that there is no time for.

        An endless loop is first taken past a few horizons, where an access may abort the launch.
        """
        batch, (statements, regs) = self.batch, self._slice(loop, False)
        ahead = forecast(batch, loop, statements, lanes)
        if ahead is None:
            return lanes
        body = list(walk(loop.body))
        harmless = self.skips[loop] >= _SKIPS or not any(isinstance(s, Access) for s in body)
        endless = ahead.endless & (harmless | np.isinf(ahead.horizon))
        if some(endless):
            first = int(endless.argmax())
            self._report(step, lanes[first : first + 1], ahead.period(regs, first), True)
            batch.lose(lanes)
            return lanes[:0]
        passes = int(ahead.horizon.min()) - 2
        hopeless = passes * cost > batch.launch.steps or (some(ahead.endless) and passes > _LONG)
        if hopeless and passes > 0 and self._together(body, lanes):
            for reg, line in ahead.lines.items():
                batch.write(
                    reg, lanes, Value(line.at(passes), batch.read(reg, lanes).tags) if line else poisoned(reg.bits)
                )
            batch.launch.skipped, batch.launch.finished = True, False
            self.skips[loop] += 1
            self.enter(loop)
        return lanes

    def _slice(self, loop: Loop, effects: bool) -> Slice:
        if (loop, effects) not in self.slices:
            self.slices[loop, effects] = deciding(loop, effects)
        return self.slices[loop, effects]

    def _outside(self, statements: Iterable[Statement]) -> list[Statement]:
        return [s for s in statements if isinstance(s, _Joint | Await) or s in self.batch.changeable]

    def _together(self, statements: list[Statement], lanes: Array) -> bool:
        """Whether these are all the lanes that any of the statements would have them meet."""
        if not any(isinstance(s, _Joint) for s in statements):
            return True
        if any(isinstance(s, WideBarrier) for s in statements):
            return int(np.count_nonzero(self.batch.live)) == lanes.size
        span = self.batch.width if any(isinstance(s, Barrier) for s in statements) else WARP
        return int(np.count_nonzero(self.batch.live.reshape(-1, span)[distinct(lanes // span)])) == lanes.size

    def _alone(self, outside: list[Statement], lanes: Array) -> bool:
        """Whether every thread that could break the repetition is in this batch, and in this loop if need be."""
        batch = self.batch
        if not self._together(outside, lanes):
            return False
        private = all(s.space in ("shared", "cluster", "local") for s in outside if isinstance(s, Access))
        return private or (batch.launch.whole and batch.count == batch.launch.count)

    def wake(self) -> None:
        """Runs again the spinning lanes for which memory has changed."""
        asleep = []
        for spin in self.spinning:
            if spin.changes == self.batch.launch.changes:
                asleep.append(spin)
            else:
                self.enter(self._loop(spin.step))
                self.batch.schedule(spin.step, spin.lanes)
        self.spinning = asleep

    def suspect(self) -> None:
        """Blocks that have not started yet may release the spinning lanes, but nothing says that they will start."""
        for spin in self.spinning[:1]:
            thread = self.batch.thread(spin.lanes[0])
            message = f"{who(thread)} waits in this loop for a block that need not start before this one exits"
            hint = "make the launch `cooperative`, or wait only for blocks that are known to have started"
            finding = Finding(message, self._span(spin.step), self.batch.launch.witness([thread]), hint=hint)
            self.batch.launch.starved = Fault("termination", finding)

    def give_up(self) -> None:
        """Nothing else can run, so the spinning lanes will never be released."""
        alone = not some(self.batch.lost) and all(spin.conclusive for spin in self.spinning)
        for spin in self.spinning:
            self._report(spin.step, spin.lanes, spin.period, alone)
        self.spinning.clear()

    def _loop(self, step: int) -> Loop:
        loop = self.batch.launch.statement(step)
        assert isinstance(loop, Loop)
        return loop

    def _span(self, step: int) -> Span:
        loop = self._loop(step)
        jumps = [s for s in walk(loop.body) if isinstance(s, Jump) and s.label == loop.label]
        return loop.span if loop.span.line else jumps[-1].span

    def _report(self, step: int, lanes: Array, period: int, conclusive: bool) -> None:
        batch, loop, span = self.batch, self._loop(step), self._span(step)
        state = [batch.read(reg, lanes) for reg in self._slice(loop, False)[1]]

        def describe(position: int) -> Fault:
            thread = batch.thread(lanes[position])
            source = max((value.tag("source", position) for value in state), default=0)
            message = (
                f"{who(thread)} never leaves this loop: it is back in the same state after {counted(period, 'pass')}"
            )
            finding = Finding(message, span, batch.launch.witness([thread], source=source), hint=_HINT)
            return batch.overflowed("termination", finding, lanes[position])

        doubt = NONE if conclusive else constant(step, 64)
        batch.blame("termination", lanes, ~batch.strayed[lanes], describe, doubt)
        batch.lose(lanes)


def _repeated(watch: _Watch, lanes: Array, state: list[Value]) -> Array:
    if not watch.lanes.size:
        return np.zeros(lanes.size, bool)
    found = np.minimum(np.searchsorted(watch.lanes, lanes), watch.lanes.size - 1)
    same: Array = watch.lanes[found] == lanes
    for saved, value in zip(watch.state, state, strict=True):
        same &= spread(saved.bits, watch.lanes.size)[found] == value.bits
        if not some(same):
            break
    return same
