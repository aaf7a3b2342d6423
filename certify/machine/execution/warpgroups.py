"""What the four warps of a warpgroup do as one: products, and changes to their number of registers.

They need not do it at the same time, but here they wait for each other as long as anything else can run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from certify.diagnostics.verdicts import Finding
from certify.machine.arithmetic.arrays import Array, some
from certify.machine.arithmetic.lanes import constant
from certify.machine.arithmetic.values import NONE
from certify.machine.execution.batch import Batch
from certify.machine.execution.gates import Gate, Gates, Standstill
from certify.machine.execution.wording import who
from certify.machine.ordering.clocks import PRODUCTS, Clock, Clocks, View, groups
from certify.spec import ir
from certify.spec.targets import WARPGROUP

_FILE, _MOST_REGISTERS, _GRAIN = 65536, 256, 8
_Joint = ir.Converge | ir.Registers


def _name(s: _Joint) -> str:
    return s.what if isinstance(s, ir.Converge) else "`setmaxnreg`"


class Warpgroups:
    def __init__(self, batch: Batch, clocks: Clocks) -> None:
        self.batch, self.clocks, launch = batch, clocks, batch.launch
        self.gathering, self.asking = Gates(batch), Gates(batch)
        self._times: dict[_Joint, Array] = defaultdict(lambda: np.zeros(batch.size, np.int64))
        self._issues: dict[int, list[tuple[int, View]]] = defaultdict(list)
        """For each warpgroup, the stamp of each product, and what had been executed before it."""
        self._start = launch.kernel.registers or min(_FILE // launch.width // _GRAIN * _GRAIN, _MOST_REGISTERS)
        self._registers = np.full(batch.size, self._start)

    def _members(self, lane: int) -> Array:
        """Of its warpgroup, as far as the block has them."""
        local = lane % self.batch.width
        first = local - local % WARPGROUP
        return lane - local + np.arange(first, min(first + WARPGROUP, self.batch.launch.threads))

    def gather(self, step: int, s: _Joint, lanes: Array, then: Callable[[Array], None]) -> None:
        together = partial(self.gathering.together, span=WARPGROUP)
        self.gathering.hold(Gate(step, together, partial(self._gathered, step, s, then)), lanes)

    def let_go(self) -> bool:
        """Some warps go ahead of the rest of their warpgroups, if any wait for them."""
        if not self.gathering.held:
            return False
        gate, lanes = self.gathering.held.pop(min(self.gathering.held))
        gate.then(lanes)
        return True

    def _gathered(self, step: int, s: _Joint, then: Callable[[Array], None], lanes: Array) -> None:
        batch, times = self.batch, self._times[s]
        for _, at in groups(batch.parties(lanes, WARPGROUP)):
            own = lanes[at]
            if own.size == WARPGROUP and isinstance(s, ir.Converge):
                self._agree(s, own)
            elif isinstance(s, ir.Converge) and times[self._members(own[0])].max() > times[own].min():
                batch.distrust(own, constant(step, 64))  # Those ahead may have waited for a product not yet whole.
        times[lanes] += 1
        self._count(s)
        then(lanes)

    def _agree(self, s: ir.Converge, lanes: Array) -> None:
        def describe(position: int) -> Finding:
            first, other = self.batch.thread(lanes[0]), self.batch.thread(lanes[position])
            message = f"{who(first)} and {who(other, first)} differ in an operand of this {s.what}"
            hint = "the warps of a warpgroup share one product, so all must give the same"
            return Finding(message, s.span, self.batch.launch.witness([first, other]), hint=hint)

        for value in (self.batch.read(operand, lanes) for operand in s.same):
            if not some(value.tags.get("undefined", NONE)):
                self.batch.blame(
                    "barrier", lanes, value.bits != value.bits[0], describe, value.doubt.max(keepdims=True)
                )

    def _count(self, s: _Joint) -> None:
        """Nobody may have executed it more often than a thread of its warpgroup that has exited, or never was."""
        batch, times, lanes = self.batch, self._times[s], self.batch.everyone
        parties = batch.parties(lanes, WARPGROUP)
        least = np.where(np.bincount(parties) == WARPGROUP, np.iinfo(np.int64).max, 0)
        gone = ~batch.live[lanes]
        np.minimum.at(least, parties[gone], times[lanes[gone]])

        def describe(position: int) -> Finding:
            lane = int(lanes[position])
            thread, members = batch.thread(lane), self._members(lane)
            rivals = [batch.thread(n) for n in members[~batch.live[members] & (times[members] < times[lane])][:1]]
            why = f"its warpgroup has only {members.size} threads"
            why = f"{who(rivals[0], thread)} of its warpgroup exits without doing so" if rivals else why
            hint = (
                f"all {WARPGROUP} threads of a warpgroup must execute it, and a warpgroup starts at a multiple of that"
            )
            message = f"{who(thread)} executes this {_name(s)}, but {why}"
            return Finding(message, s.span, batch.launch.witness([thread, *rivals]), hint=hint)

        batch.blame("barrier", lanes, times[lanes] > least[parties], describe)

    def check(self) -> None:
        for s in self._times:
            self._count(s)

    def issue(self, lanes: Array) -> None:
        for party, at in groups(self.batch.parties(lanes, WARPGROUP)) if self.batch.launch.traits.mbarriers else ():
            self._issues[party].append((self.clocks.stamps.now, self.clocks.gather(lanes[at]).past))

    def finish(self, lanes: Array) -> None:
        """The lanes have waited for some products, which are then over for the whole warpgroup."""
        clocks, parties, done = self.clocks, self.batch.parties(lanes, WARPGROUP), self.clocks.done[PRODUCTS][lanes]
        for key, at in groups(done.astype(np.int64) * self.batch.size + parties):
            stamp, party = divmod(key, self.batch.size)
            past = next((past for issued, past in reversed(self._issues[party]) if issued <= stamp), {})
            news = clocks.over(PRODUCTS, self._members(lanes[at[0]]), stamp)
            clocks.learn(lanes[at], news.joined(Clock({}, {}, past)))

    def resize(self, step: int, s: ir.Registers, lanes: Array) -> None:
        def granted(own: Array) -> None:
            self.batch.schedule(step + 1, own)
            self.asking.retry()

        self.gather(step, s, lanes, partial(self.asking.hold, Gate(step, partial(self._grant, s), granted)))

    def _spare(self, lane: int) -> int:
        first = lane - lane % self.batch.width
        return int((self._start - self._registers[first : first + self.batch.width]).sum())

    def _grant(self, s: ir.Registers, lanes: Array) -> Array:
        able = np.zeros(lanes.size, bool)
        for _, at in groups(self.batch.parties(lanes, WARPGROUP)):
            if (s.count - self._registers[lanes[at]]).sum() <= self._spare(lanes[at[0]]) or not s.more:
                self._registers[lanes[at]], able[at] = s.count, True
        return able

    def stuck(self, still: Standstill) -> None:
        for step, (_, lanes) in self.asking.held.items():
            still.blame(lanes, self.batch.launch.cluster, partial(self._story, still, step))

    def _story(self, still: Standstill, step: int, lane: int) -> Finding:
        s, has = self.batch.launch.statement(step), int(self._registers[lane])
        assert isinstance(s, ir.Registers)
        message = (
            f"waits for {s.count} registers, but its block has only enough to give it "
            f"{has + self._spare(lane) // WARPGROUP}"
        )
        hint = f"the threads start with {self._start} each, and can take only what other warpgroups have given up"
        return still.story(lane, message, (), hint)
