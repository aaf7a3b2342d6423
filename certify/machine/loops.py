"""Watches loops for a state that repeats.

The state is only what decides whether the loop goes round again, so a running sum does not hide a repetition.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from certify.diagnostics.verdicts import Finding
from certify.machine.arrays import Array, some, spread
from certify.machine.batch import Batch
from certify.machine.counting import endless
from certify.machine.lanes import constant
from certify.machine.scenario import Fault
from certify.machine.values import NONE, Value
from certify.machine.wording import counted, who
from certify.spec.ir import (
    Access,
    Barrier,
    Block,
    Collective,
    Exit,
    Jump,
    Load,
    Loop,
    Reg,
    Statement,
    Trap,
    reads,
    walk,
    writes,
)  # fmt: skip

_EVERY = 8
"""The state is looked at once in so many passes."""
_LONG = 1024
"""The passes after which to try arithmetic in place of waiting for a repetition."""
_HINT = "make sure that the counter cannot step over its limit, or wrap around before it gets there"


def deciding(loop: Loop) -> tuple[set[Statement], list[Reg]]:
    """The statements that bear on whether a loop goes round again, and the registers that they use."""
    chosen: set[Statement] = set()
    regs: dict[Reg, None] = {}

    def visit(body: Iterable[Statement], idle: frozenset[str]) -> bool:
        """`idle` are the labels of blocks with nothing of interest in them, so far."""
        found = False
        for s in body:
            if isinstance(s, Block | Loop):
                matters = visit(s.body, idle - {s.label} if s in chosen else idle | {s.label})
            elif isinstance(s, Jump):
                matters = s.label not in idle
            else:
                matters = isinstance(s, Exit | Trap) or any(reg in regs for reg in writes(s))
            if matters:
                found = True
                chosen.add(s)
                operands = (*reads(s), *([s.guard.reg] if s.guard else []))
                regs.update((operand, None) for operand in operands if isinstance(operand, Reg))
        return found

    known = -1
    while known < len(chosen) + len(regs):
        known = len(chosen) + len(regs)
        visit(loop.body, frozenset())
    return chosen, list(regs)


@dataclass(slots=True)
class _Watch:
    passes: int = 0
    since: int = 0
    """The pass at which the state was saved."""
    lanes: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    state: list[Value] = field(default_factory=list)
    changes: int = 0


@dataclass(frozen=True, slots=True)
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
        self.slices: dict[Loop, tuple[set[Statement], list[Reg]]] = {}
        self.spinning: list[_Spin] = []

    def enter(self, loop: Loop) -> None:
        self.watches[loop] = _Watch()

    def repeat(self, step: int, loop: Loop, lanes: Array) -> Array:
        """Gives back the lanes that should go round again."""
        batch, watch = self.batch, self.watches[loop]
        watch.passes += 1
        if watch.passes % _EVERY:
            return lanes
        if loop not in self.slices:
            self.slices[loop] = deciding(loop)
        statements, regs = self.slices[loop]
        state = [batch.read(reg, lanes) for reg in regs]
        same, period = _repeated(watch, lanes, state), watch.passes - watch.since
        if some(same):
            outside = [s for s in statements if isinstance(s, Collective) or self._reads_changing(s, lanes)]
            if not outside:
                self._report(step, lanes[same], period, True)
                return lanes[~same]  # type: ignore[no-any-return]
            if same.all() and lanes.size == watch.lanes.size and watch.changes == batch.launch.changes:
                self.spinning.append(_Spin(step, lanes, watch.changes, period, self._alone(outside, lanes)))
                self.enter(loop)
                return lanes[:0]
        if watch.passes.bit_count() == 1:
            watch.since, watch.lanes, watch.state, watch.changes = watch.passes, lanes, state, batch.launch.changes
            for position in (0, lanes.size - 1) if watch.passes >= _LONG else ():
                own = {reg: value.take(np.array([position])) for reg, value in zip(regs, state, strict=True)}
                lane = lanes[position : position + 1]
                if period := endless(loop, statements, own, lambda operand, lane=lane: batch.read(operand, lane)):  # type: ignore[misc]
                    self._report(step, lane, period, True)
                    batch.lose(lanes)
                    return lanes[:0]
        return lanes

    def _reads_changing(self, statement: Statement, lanes: Array) -> bool:
        """Whether it may read memory that the kernel can write."""
        if not isinstance(statement, Load):
            return isinstance(statement, Access)
        fixed = [r.weight for r in self.batch.launch.regions if r.direction == "in"]
        origins = self.batch.read(statement.address, lanes).tags.get("origin", NONE)
        return not np.isin(origins, np.array(fixed, np.uint64)).all()

    def _alone(self, outside: list[Statement], lanes: Array) -> bool:
        """Whether every thread that could break the repetition is in this batch, and then in this loop if need be."""
        batch = self.batch
        if any(isinstance(s, Collective) for s in outside):
            span = batch.width if any(isinstance(s, Barrier) for s in outside) else 32
            if np.count_nonzero(batch.live.reshape(-1, span)[np.unique(lanes // span)]) != lanes.size:
                return False
        private = all(s.space in ("shared", "local") for s in outside if isinstance(s, Access))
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

    def give_up(self) -> None:
        """Nothing else can run, so the spinning lanes will never be released."""
        alone = not some(self.batch.lost) and len(self.spinning) == 1
        for spin in self.spinning:
            self._report(spin.step, spin.lanes, spin.period, spin.conclusive and alone)
        self.spinning.clear()

    def _loop(self, step: int) -> Loop:
        loop = self.batch.launch.statement(step)
        assert isinstance(loop, Loop)
        return loop

    def _report(self, step: int, lanes: Array, period: int, conclusive: bool) -> None:
        batch, loop = self.batch, self._loop(step)
        jumps = [s for s in walk(loop.body) if isinstance(s, Jump) and s.label == loop.label]
        span = loop.span if loop.span.line else jumps[-1].span
        state = [batch.read(reg, lanes) for reg in self.slices[loop][1]]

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
