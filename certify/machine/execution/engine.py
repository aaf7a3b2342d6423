"""Runs the blocks of a launch, a batch at a time, always taking the lanes that are at the earliest step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from certify.diagnostics.verdicts import Finding
from certify.machine.arithmetic.arrays import Array, spread
from certify.machine.arithmetic.lanes import constant
from certify.machine.arithmetic.taint import compute, select
from certify.machine.arithmetic.values import NONE, Value
from certify.machine.execution import accesses, products
from certify.machine.execution.batch import Batch
from certify.machine.execution.collectives import Meetings
from certify.machine.execution.coordination import Coordination
from certify.machine.execution.delays import Delays
from certify.machine.execution.launch import Launch
from certify.machine.execution.loops import Loops
from certify.machine.execution.program import Step
from certify.machine.execution.wording import who
from certify.machine.ordering.hazards import Pipelines, Scoreboards
from certify.machine.ordering.order import LANE_BITS, STAMP_BITS, STAMP_MASK
from certify.machine.ordering.races import Shadow
from certify.spec import ir
from certify.spec.targets import WARP

_LANES = 1 << 15
"""In a batch: enough to hide the cost of interpreting, and few enough to stay in the cache."""
_CLOCKED_LANES, _RESIDENT_LANES = 1 << 13, 1 << 19
"""The same where each lane has a clock, and where blocks may wait for each other."""
_SLOW_CLUSTERS, _SLOW_STEPS = 8, 20_000
"""The most that slow schedules are tried with."""
_LANES_A_STEP = 2048
_PATIENCE = 10_000
"""After a fault, a batch goes on for as many steps again as it has taken, and this many more."""
_NOBODY = np.zeros(0, np.int64)


def reconsidered(launch: Launch, prepare: Callable[[], Launch]) -> Launch:
    """Runs it again where the first run is not enough: with clocks, and under schedules in which news is slow."""

    def clocked(slow: int) -> Launch:
        again = prepare()
        again.clocked, again.slow = True, slow
        again.steps = min(again.steps, _SLOW_STEPS) if slow else again.steps
        return again

    if launch.unsettled:
        execute(launch := clocked(0))
    launch = _surveyed(launch, partial(clocked, 0) if launch.clocked else prepare)
    if (launch.lucky or launch.traits.waits) and launch.count <= _SLOW_CLUSTERS * launch.cluster and launch.finished:
        for slow in () if launch.faults else (1,) if launch.kernel.contract.in_order else (-1, 1):
            execute(other := clocked(slow))
            if (other := _surveyed(other, partial(clocked, slow))).faults:
                other.steps = launch.steps
                return other
            if other.starved:
                launch.doubts.setdefault("termination", other.starved)
    return launch


def _surveyed(launch: Launch, prepare: Callable[[], Launch]) -> Launch:
    """Whether a load races depends on where its value goes. If one seemed to in this run, others find out."""
    if not launch.raced:
        return launch
    survey = prepare()
    survey.surveying, survey.unused = True, {}
    execute(survey)
    unused = survey.unused
    if any(near or mark >> STAMP_BITS in unused.get(mark & STAMP_MASK, ()) for mark, near in launch.raced):
        launch = prepare()
        launch.unused = unused
        execute(launch)
    return launch


def execute(launch: Launch) -> None:
    """The caller turns NumPy's floating-point warnings off."""
    lanes = _CLOCKED_LANES if launch.clocked else _LANES
    if launch.slow or launch.traits.waits:
        lanes = _RESIDENT_LANES if launch.traits.grid else _LANES
    size = max(lanes // launch.width // launch.cluster, 1) * launch.cluster
    for start in range(0, launch.count, size):
        if launch.steps <= 0 or launch.late:
            launch.finished = False
            return
        batch = Batch(launch, start, min(size, launch.count - start))
        _Engine(batch).run()
        if launch.surveying and batch.trail and launch.unused is not None:
            launch.unused |= {stamp: batch.first + lanes for stamp, lanes in batch.trail.unused().items()}


class _Engine:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.launch = batch, batch.launch
        self.shadow = Shadow(batch)
        self.meetings = Meetings(batch, self.shadow)
        self.loops = Loops(batch)
        self.scoreboards = Scoreboards(batch) if self.launch.kernel.manual else None
        self.pipelines = Pipelines(batch)
        self.coordination = Coordination(batch, self.shadow, self.meetings) if batch.releases else None
        self.delays = Delays(batch, self.loops) if self.launch.slow else None

    def run(self) -> None:
        batch, launch = self.batch, self.launch
        taken, limit = 0, None
        while batch.ready or self._unblock():
            if limit is None and launch.faults:
                limit = 2 * taken + _PATIENCE
            if launch.steps <= 0 or taken == limit or launch.late:
                launch.finished = False
                return
            number = min(batch.ready)
            lanes = batch.ready.pop(number)
            taken += 1
            launch.steps -= 1 + lanes.size // _LANES_A_STEP
            if number in launch.program:
                self._step(number, launch.program[number], lanes)
            else:
                batch.live[lanes] = False
        self.loops.give_up()
        if self.coordination:
            self.coordination.finish()
        self.meetings.deadlock()

    def _unblock(self) -> bool:
        batch, coordination = self.batch, self.coordination
        self.meetings.release()
        if coordination:
            coordination.release()
        if not batch.ready:
            self.loops.wake()
        if not batch.ready and self.delays:
            self.delays.release()
        while not batch.ready and coordination and coordination.warpgroups.let_go():
            pass
        return bool(batch.ready)

    def _step(self, number: int, step: Step, lanes: Array) -> None:
        batch, statement = self.batch, step.statement
        if step.kind in ("leave", "repeat"):
            assert isinstance(statement, ir.Loop)
            again = lanes if step.kind == "leave" else self.loops.repeat(number, statement, lanes)
            batch.schedule(step.target.step, again)
            return
        if self.delays and not (lanes := self.delays.admit(number, statement, lanes)).size:
            return
        if self.scoreboards:
            self.scoreboards.wait(statement, lanes)
        if statement.guard:
            lanes, skipping = self._split(number, statement, statement.guard, lanes)
            batch.schedule(step.target.step if step.kind == "enter" else number + 1, skipping)
            if not lanes.size:
                return
        if self.scoreboards:
            self.scoreboards.issue(number, statement, lanes)
        after = step.target.step if isinstance(statement, ir.Jump) else number + 1
        batch.schedule(after, self._do(number, statement, lanes))

    def _split(self, number: int, statement: ir.Statement, guard: ir.Guard, lanes: Array) -> tuple[Array, Array]:
        """The lanes for which the guard holds, and those for which it fails."""
        batch = self.batch
        value = batch.read(guard.reg, lanes)
        holds = value.bits != guard.negated
        if batch.trail:
            batch.trail.guard(guard, lanes)
        if value.tags:
            if isinstance(statement, ir.Assign) and "undefined" not in value.tags and not self.scoreboards:
                # Doubt about a guard that only sets a register is doubt about that register, not about the path.
                old = batch.read(statement.dst, lanes)
                self._follow(statement, lanes[spread(holds, lanes.size)])
                new = self._compute(number, statement, lanes)
                batch.write(statement.dst, lanes, select(Value(holds, value.tags), new, old))
                return _NOBODY, lanes
            if "wrapped" in value.tags:
                batch.misled[lanes] = np.maximum(batch.misled[lanes], value.tags["wrapped"])
            able = batch.steer(number, lanes, value, "decides a branch or a guard")
            if able is not None:
                lanes, holds = lanes[able], spread(holds, lanes.size)[able]
        count = np.count_nonzero(holds)
        if count == holds.size:
            return lanes, _NOBODY
        return (lanes[holds], lanes[~holds]) if count else (_NOBODY, lanes)

    def _compute(self, number: int, assign: ir.Assign, lanes: Array) -> Value:
        args = [self.batch.read(arg, lanes) for arg in assign.args]
        launch, floors = self.launch, assign in self.launch.floors
        wraps = launch.explain and assign not in launch.traits.issued
        return compute(assign.op, args, number, wraps=wraps, errors=launch.errors, floors=floors)

    def _follow(self, s: ir.Statement, lanes: Array) -> None:
        trail = self.batch.trail
        if trail and isinstance(s, ir.Assign) and s.op.name == "select":
            trail.select(s, lanes, self.batch.read(s.args[2], lanes).bits)
        elif trail:
            trail.execute(s, lanes, len(self.launch.accesses))

    def _do(self, number: int, statement: ir.Statement, lanes: Array) -> Array:
        """Gives back the lanes that go on."""
        batch = self.batch
        self._follow(statement, lanes)
        if self.coordination and (going := self.coordination.execute(number, statement, lanes)) is not None:
            return going
        match statement:
            case ir.Assign():
                batch.write(statement.dst, lanes, self._compute(number, statement, lanes))
            case ir.Load() | ir.Store() | ir.Atomic():
                return accesses.execute(batch, self.shadow, number, statement, lanes)
            case ir.Barrier() | ir.WarpBarrier() | ir.Shuffle() | ir.Vote() | ir.Converge():
                self.meetings.arrive(number, statement, lanes)
                return _NOBODY
            case ir.Product():
                self.launch.steps -= products.multiply_adds(statement) * (1 + lanes.size // _LANES_A_STEP)
                products.multiply(batch, number, statement, lanes)
            case ir.Loop():
                self.loops.enter(statement)
            case ir.Exit():
                batch.live[lanes] = False
                return _NOBODY
            case ir.Trap():
                self._trap(statement, lanes)
                return _NOBODY
            case ir.ActiveMask():
                active = np.bincount(lanes // WARP, LANE_BITS[lanes % WARP])[lanes // WARP].astype(np.uint32)
                batch.write(statement.dst, lanes, Value(active, {"doubt": constant(number, 64)}))
            case ir.Commit(group="copies"):
                self.shadow.copies.commit(lanes)
            case ir.Wait(group="copies"):
                self.shadow.wait(lanes, statement.pending)
            case ir.Require() if not statement.advice:
                self._require(statement, lanes)
            case ir.Issue():
                self.pipelines.issue(number, statement, lanes)
            case ir.Unmodelled():
                self._guess(number, statement, lanes)
        return lanes

    def _trap(self, trap: ir.Trap, lanes: Array) -> None:
        def describe(position: int) -> Finding:
            thread = self.batch.thread(lanes[position])
            what = f"fails an assertion: {trap.message}" if trap.message else "reaches a trap"
            hint = "if no real launch does this, say what rules it out in `requires`"
            return Finding(f"{who(thread)} {what}", trap.span, self.launch.witness([thread]), hint=hint)

        self.batch.blame("assertion", lanes, ~self.batch.strayed[lanes], describe)
        self.batch.lose(lanes)

    def _require(self, rule: ir.Require, lanes: Array) -> None:
        def describe(position: int) -> Finding:
            thread = self.batch.thread(lanes[position])
            message = f"{who(thread)} breaks the rule that {rule.claim}"
            return Finding(message, rule.span, self.launch.witness([thread]), hint=rule.hint)

        holds = self.batch.read(rule.holds, lanes)
        broken = ~holds.bits & (holds.tags.get("undefined", NONE) == 0)
        self.batch.blame("alignment", lanes, broken, describe, holds.doubt)

    def _guess(self, number: int, statement: ir.Unmodelled, lanes: Array) -> None:
        doubt = constant(number, 64)
        if not statement.pure:
            self.batch.distrust(lanes, doubt)
        for arg in statement.args:
            doubt = np.maximum(doubt, self.batch.read(arg, lanes).tags.get("doubt", NONE))
        for dst in statement.dsts:
            self.batch.write(dst, lanes, Value(constant(0, dst.bits), {"doubt": doubt}))
        self.launch.unmodelled = self.launch.unmodelled or number
