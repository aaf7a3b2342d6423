"""Executes the statements that need vector clocks, by handing each to the part that keeps its state."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from certify.machine.arithmetic.arrays import Array
from certify.machine.arithmetic.taint import select
from certify.machine.arithmetic.values import Value
from certify.machine.execution import bulk
from certify.machine.execution.addressing import at_rank
from certify.machine.execution.batch import Batch
from certify.machine.execution.clusters import WideBarriers
from certify.machine.execution.collectives import Meetings
from certify.machine.execution.gates import Standstill
from certify.machine.execution.mbarriers import Mbarriers
from certify.machine.execution.warpgroups import Warpgroups
from certify.machine.ordering.accumulators import Accumulators
from certify.machine.ordering.clocks import BULK_READS, BULK_WRITES, COPIES, PRODUCTS, SETUPS, groups
from certify.machine.ordering.races import Shadow
from certify.spec import ir

_CHANNELS = {"copies": (COPIES,), "products": (PRODUCTS,), "bulk": (BULK_READS, BULK_WRITES)}
_Counted = ir.WideBarrier | ir.Setup | ir.Signal | ir.Await | ir.BulkCopy | ir.Registers | ir.Issued


class Coordination:
    def __init__(self, batch: Batch, shadow: Shadow, meetings: Meetings) -> None:
        assert batch.releases and shadow.lifetimes
        self.batch, self.shadow, self.meetings, self.lifetimes = batch, shadow, meetings, shadow.lifetimes
        self.releases, self.clocks = batch.releases, batch.releases.clocks
        self.mbarriers = Mbarriers(batch, shadow, self.releases, self.lifetimes)
        self.wide, self.warpgroups = WideBarriers(batch, self.releases), Warpgroups(batch, self.clocks)
        self.accumulators = Accumulators(batch, self.clocks)
        self._gates = self.wide.warps, self.wide.waits, self.warpgroups.gathering, self.warpgroups.asking
        self._counts: dict[str, Array] = defaultdict(lambda: np.zeros(batch.size, np.int64))
        self._commits: dict[tuple[str, int], Array] = defaultdict(lambda: np.zeros(batch.size, np.int32))
        """By kind, how many groups each lane has committed; and by kind and count, the stamp at which it did."""

    def execute(self, step: int, s: ir.Statement, lanes: Array) -> Array | None:
        """Gives back the lanes that go on, or None if the statement is still to be executed."""
        batch, clocks = self.batch, self.clocks
        if isinstance(s, ir.Issued):
            self.accumulators.issue(step, s.product, lanes)
            self.warpgroups.issue(lanes)
        elif batch.launch.traits.products and s not in batch.launch.traits.issued:
            self.accumulators.execute(step, s, lanes)
        if isinstance(s, ir.Assign):
            return None
        if batch.launch.skipped and isinstance(s, _Counted):  # The passes of a loop that were skipped counted too.
            batch.lose(lanes)
            return lanes[:0]
        match s:
            case ir.Setup():
                return self.mbarriers.setup(step, s, lanes)
            case ir.Signal():
                return self.mbarriers.signal(step, s, lanes)
            case ir.Await():
                return self.mbarriers.wait(step, s, lanes)
            case ir.BulkCopy():
                return bulk.execute(batch, self.shadow, self.mbarriers, step, s, lanes)
            case ir.WideBarrier():
                self.wide.execute(step, s, lanes)
                return lanes[:0]
            case ir.Registers():
                self.warpgroups.resize(step, s, lanes)
                return lanes[:0]
            case ir.Converge() if s.warps > 1:
                self.warpgroups.gather(step, s, lanes, lambda own: self.meetings.arrive(step, s, own))
                return lanes[:0]
            case ir.Peer():
                rank = batch.read(s.rank, lanes)
                address = at_rank(batch.read(s.address, lanes), rank.bits)
                batch.write(s.dst, lanes, select(Value(np.ones(1, bool), rank.tags), address, address))
            case ir.Fence():
                clocks.stamps.tick(step)
                self.releases.fence(lanes, batch.launch.span(s.scope), s.order)
            case ir.ProxyFence():
                clocks.stamps.tick(step)
                self.releases.proxy_fence(lanes, s.spaces)
            case ir.SetupFence():
                clocks.done[SETUPS][lanes] = clocks.stamps.tick(step)
            case ir.GroupFence():
                self.accumulators.fence(step, lanes)
            case ir.Commit():
                self._counts[s.group][lanes] += 1
                for count, at in groups(self._counts[s.group][lanes]):
                    self._commits[s.group, count][lanes[at]] = clocks.stamps.now
            case ir.Wait():
                self._wait(s, lanes)
            case _:
                return None
        return lanes

    def _wait(self, s: ir.Wait, lanes: Array) -> None:
        for count, at in groups(self._counts[s.group][lanes] - s.pending):
            for channel in _CHANNELS[s.group][: 1 if s.reads else None] if count > 0 else ():
                done, own = self.clocks.done[channel], lanes[at]
                done[own] = np.maximum(done[own], self._commits[s.group, count][own])
        if s.group == "products":
            self.warpgroups.finish(lanes)

    def release(self) -> None:
        for gates in self._gates:
            gates.retry()

    def finish(self) -> None:
        """Nothing can run. Lanes that still wait here are at fault, and are given up."""
        still = Standstill(self.batch)
        for gates in self._gates:
            for step, (_, lanes) in gates.held.items():
                still.at[lanes] = step
        self.mbarriers.locate(still)
        waiting = np.flatnonzero(still.at)
        for step, lanes in self.meetings.waiting.items():
            still.at[lanes] = step
        self.warpgroups.check()
        for part in (self.warpgroups, self.mbarriers, self.wide):
            part.stuck(still)
        self.batch.lose(waiting)
        self.lifetimes.check()
