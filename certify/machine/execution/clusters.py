"""The barriers of a cluster and of a grid."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

import numpy as np

from certify.diagnostics.verdicts import Finding
from certify.machine.arithmetic.arrays import Array
from certify.machine.execution.batch import Batch
from certify.machine.execution.gates import Gate, Gates, Standstill
from certify.machine.execution.wording import who
from certify.machine.ordering.clocks import SETUPS, groups
from certify.machine.ordering.releases import EVERYWHERE, GRID, Post, Releases
from certify.spec import ir
from certify.spec.targets import WARP


class WideBarriers:
    def __init__(self, batch: Batch, releases: Releases) -> None:
        self.batch, self.releases, self.clocks = batch, releases, releases.clocks
        self.warps, self.waits = Gates(batch), Gates(batch)
        self._halves: dict[str, Array] = defaultdict(lambda: np.zeros(batch.size, np.int64))
        """By scope, how many arrivals and waits each lane has been through."""
        self._posts: dict[tuple[str, int, int], Post] = defaultdict(Post)
        """By scope, cluster and phase."""

    def _span(self, s: ir.WideBarrier) -> int:
        return GRID if s.scope == "grid" else self.batch.launch.cluster

    def execute(self, step: int, s: ir.WideBarrier, lanes: Array) -> None:
        batch, launch = self.batch, self.batch.launch
        if s.scope == "grid" and not (launch.whole and batch.count == launch.count):
            finding = Finding("the grid is too large to run all the blocks that this barrier waits for", s.span)
            launch.report("barrier", step, lambda: finding)
            batch.lose(lanes)
        elif s.aligned:
            self.warps.hold(Gate(step, partial(self.warps.together, span=WARP), partial(self._enter, step, s)), lanes)
        else:
            self._enter(step, s, lanes)

    def _enter(self, step: int, s: ir.WideBarrier, lanes: Array) -> None:
        batch, clocks, halves, span = self.batch, self.clocks, self._halves[s.scope], self._span(s)
        wrong = halves[lanes] % 2 != (s.half == "wait")

        def describe(position: int) -> Finding:
            thread = batch.thread(lanes[position])
            does = "waits at {} without having arrived" if s.half == "wait" else "arrives at {} again without a wait"
            message = f"{who(thread)} {does.format(f'the barrier of the {s.scope}')}"
            return Finding(message, s.span, batch.launch.witness([thread]), hint="arrive and wait in turn")

        batch.blame("barrier", lanes, wrong, describe)
        batch.lose(lanes[wrong])
        able = lanes[~wrong]
        if s.aligned:
            clocks.meet(able, able // WARP)
        if s.half == "wait":
            return self.waits.hold(Gate(step, partial(self._complete, s), partial(self._leave, step, s)), able)
        clocks.stamps.tick(step)
        for key, at in groups(halves[able] // 2 * batch.count + able // batch.width):
            (phase, block), own = divmod(key, batch.count), able[at]
            post = self._posts[s.scope, block // span, phase]
            self._posts.pop((s.scope, block // span, phase - 2), None)
            self.releases.release(post, own, 0 if s.relaxed else span, span)
            if SETUPS in clocks.done:
                post.add(EVERYWHERE, clocks.over(SETUPS, own, clocks.done[SETUPS][own]))
        halves[able] += 1
        return batch.schedule(step + 1, able)

    def _awaited(self, s: ir.WideBarrier) -> Array:
        """A block's first thread counts it in at the grid's barrier, so there its exit excuses nothing."""
        batch = self.batch
        result: Array = batch.live | ((np.arange(batch.size) % batch.width == 0) & (s.scope == "grid"))
        return result

    def _complete(self, s: ir.WideBarrier, lanes: Array) -> Array:
        batch, halves = self.batch, self._halves[s.scope]
        size = min(self._span(s), batch.count) * batch.width
        least = np.where(self._awaited(s), halves, np.iinfo(np.int64).max).reshape(-1, size).min(axis=1)
        result: Array = least[lanes // size] >= halves[lanes]
        return result

    def _leave(self, step: int, s: ir.WideBarrier, lanes: Array) -> None:
        batch, halves, span = self.batch, self._halves[s.scope], self._span(s)
        self.clocks.stamps.tick(step)
        for key, at in groups(halves[lanes] // 2 * batch.count + lanes // batch.width):
            phase, block = divmod(key, batch.count)
            self.releases.acquire(self._posts[s.scope, block // span, phase], lanes[at], span, span)
        halves[lanes] += 1
        batch.schedule(step + 1, lanes)

    def stuck(self, still: Standstill) -> None:
        for gates in (self.warps, self.waits):
            for step, (_, lanes) in gates.held.items():
                s = self.batch.launch.statement(step)
                assert isinstance(s, ir.WideBarrier)
                still.blame(lanes, self._span(s), partial(self._story, still, s, gates is self.warps))

    def _story(self, still: Standstill, s: ir.WideBarrier, for_warp: bool, lane: int) -> Finding:
        batch, halves = self.batch, self._halves[s.scope]
        size = WARP if for_warp else min(self._span(s), batch.count) * batch.width
        others = lane - lane % size + np.arange(size)
        behind = still.at[others] != still.at[lane] if for_warp else halves[others] < halves[lane]
        message = f"waits at the barrier of the {s.scope}" + " for the rest of its warp" * for_warp
        hint = "every thread of the cluster must arrive or exit, and if it is `.aligned` a warp must do so together"
        hint = "every thread of the grid must come to each of its barriers" if s.scope == "grid" else hint
        return still.story(lane, message, others[behind & self._awaited(s)[others]].tolist(), hint)
