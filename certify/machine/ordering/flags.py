"""Tells which unordered accesses are no race, and which may be none."""

from __future__ import annotations

import numpy as np

from certify.machine.arithmetic.arrays import Array, some
from certify.machine.execution.addressing import access_size
from certify.machine.execution.batch import Batch
from certify.machine.ordering.order import STAMP_BITS, STAMP_MASK
from certify.machine.ordering.releases import GRID
from certify.machine.storage.memory import Storage
from certify.spec import ir


class Flags:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.launch, self.traits = batch, batch.launch, batch.launch.traits

    def _excused(self, load: ir.Access, other: ir.Access) -> bool:
        """A volatile or relaxed load may meet an atomic, and may poll a flag."""
        loose = isinstance(load, ir.Load) and ir.is_strong(load)
        return loose and (isinstance(other, ir.Atomic) or load in self.traits.polls)

    def _span(self, access: ir.Access, other: ir.Access) -> int:
        """Among so many blocks in a row, the two do not race."""
        if self._excused(access, other) or self._excused(other, access):
            return GRID
        alike = ir.is_strong(access) and ir.is_strong(other) and access_size(access) == access_size(other)
        return min(self.launch.span(s.scope) for s in (access, other)) if alike and (access.order or other.order) else 0

    def _may_be_flag(self, access: ir.Access, other: ir.Access) -> bool:
        """Volatile accesses to what is tested once beside a fence, or to what some loop may poll."""
        if not all(not isinstance(s, ir.Atomic) and s.volatile for s in (access, other)):
            return False
        if results := (*ir.writes(access), *ir.writes(other)):
            return bool(self.launch.fence) and not self.traits.tested.isdisjoint(results)
        return any(isinstance(s, ir.Load) and s.volatile for s in self.traits.polls)

    def judge(
        self, access: ir.Access, storage: Storage, slots: Array, earlier: Array, lanes: Array
    ) -> tuple[Array, Array]:
        """Of the marks that an access is not ordered after, those that race with it, and the doubt in each."""
        batch, launch = self.batch, self.launch
        stamps, places = np.unique(earlier & STAMP_MASK, return_inverse=True)
        spans, (doubtful, strong) = np.zeros(stamps.size, np.int64), np.zeros((2, stamps.size), bool)
        for k, stamp in enumerate(stamps.tolist()):
            other = launch.statement(launch.accesses[stamp]) if stamp else None
            if isinstance(other, ir.Access):
                spans[k], strong[k] = self._span(access, other), ir.is_strong(other)
                doubtful[k] = self._may_be_flag(access, other)
        spans, doubtful = spans[places], doubtful[places]
        theirs, mine = (earlier >> STAMP_BITS) // batch.width, (batch.first + lanes) // batch.width
        earlier = earlier * ((spans == 0) | (theirs // np.maximum(spans, 1) != mine // np.maximum(spans, 1)))
        if batch.releases:
            clocks = batch.releases.clocks
            earlier = earlier * ~batch.releases.observed(storage, slots, earlier, lanes)
            doubtful |= clocks.before(earlier, lanes, "maybe") & ~clocks.before(earlier, lanes)
            if self._is_copy(access):
                doubtful |= self._is_handed_back(earlier, lanes, stamps, places) & (theirs != mine)
        elif some(earlier * (strong[places] | self.traits.orders)) and self.traits.flags:
            launch.unsettled = True
        return earlier, doubtful * np.uint64(launch.fence or launch.accesses[-1])

    def _is_copy(self, access: ir.Access) -> bool:
        return isinstance(access, ir.Store) and access.pending == "bulk" and access.space == "cluster"

    def _is_handed_back(self, earlier: Array, lanes: Array, stamps: Array, places: Array) -> Array:
        """Loads that were executed before. Libraries free a stage for another block with a release of block scope."""
        assert self.batch.releases
        launch = self.launch
        loads = np.array([bool(at) and isinstance(launch.statement(launch.accesses[at]), ir.Load) for at in stamps])
        result: Array = loads[places] & self.batch.releases.clocks.before(earlier, lanes, "past")
        return result
