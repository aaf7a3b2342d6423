"""A block's shared memory lasts only while the block runs, which other blocks and bulk copies must make sure of."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from certify.diagnostics.verdicts import Finding
from certify.machine.arithmetic.arrays import Array, some
from certify.machine.execution.addressing import Target
from certify.machine.execution.batch import Batch
from certify.machine.execution.wording import block_name, verb, who
from certify.machine.ordering.clocks import Clocks, groups
from certify.machine.storage.memory import Region
from certify.spec import ir


class _Visit(NamedTuple):
    stamp: int
    region: Region
    lanes: Array
    bytes: Array


class Lifetimes:
    def __init__(self, batch: Batch, clocks: Clocks) -> None:
        self.batch, self.clocks = batch, clocks
        self._visits: dict[int, list[_Visit]] = {}

    def visit(self, target: Target, bulk: bool = False) -> None:
        """For the access with the latest stamp."""
        batch, clocks = self.batch, self.clocks
        hosts = target.homes // batch.width
        chosen = np.flatnonzero(hosts != target.lanes // batch.width) if not bulk else np.zeros(1, np.int64)
        for host, at in groups(hosts[chosen]) if target.region.space == "shared" else ():
            visit = _Visit(clocks.stamps.now, target.region, target.lanes[chosen[at]], target.bytes[chosen[at]])
            self._visits.setdefault(host, []).append(visit)
            early = visit.lanes // batch.width != host
            for clock, own in clocks.shared(visit.lanes):
                early[own] &= clocks.block(host * batch.width) not in clock.past
            batch.blame("race", visit.lanes, early, partial(self._finding, host, visit, True))

    def check(self) -> None:
        """Of the blocks that have exited."""
        batch, clocks = self.batch, self.clocks
        for host, visits in self._visits.items():
            lanes = host * batch.width + np.arange(batch.launch.threads)
            if not some(batch.live[lanes]):
                past = clocks.gather(lanes).past
                for visit in visits:
                    late = ~clocks.knows(past, clocks.marks(visit.lanes, visit.stamp))
                    batch.blame("race", visit.lanes, late, partial(self._finding, host, visit, False))

    def _finding(self, host: int, visit: _Visit, early: bool, position: int) -> Finding:
        batch, launch = self.batch, self.batch.launch
        thread, owner = batch.thread(visit.lanes[position]), batch.thread(host * batch.width)
        part, byte = launch.statement(launch.accesses[visit.stamp]), int(visit.bytes[position])
        whole, cell = launch.wholes.get(part, part), visit.region.cell(byte)
        does = f"{who(thread)} {'signals' if isinstance(whole, ir.Signal) else verb(part)} {cell}"
        does += f" of {block_name(owner)}" if owner.block != thread.block else ""
        hint = f"put a barrier of the cluster {'before this access' if early else 'before the exit'}"
        if isinstance(whole, ir.BulkCopy):
            does += " by a bulk copy"
            hint = hint if early else "some thread of that block must wait for the copy, or for one that has, first"
        message = f"{does}, but {block_name(owner)} may {'not have started' if early else 'have exited by then'}"
        return Finding(message, whole.span, launch.witness([thread, owner], visit.region, byte), hint=hint)
