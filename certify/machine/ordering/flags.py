"""Tells which unordered accesses are no race, and which a fence and a flag may order, though that is not modelled.

An access can be ordered that way only if its block executes a fence after it, and the other access's block reads a flag
after it. A fence that has no such partner casts no doubt.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from certify.machine.arithmetic.arrays import Array
from certify.machine.execution.batch import Batch
from certify.machine.execution.loops import deciding
from certify.machine.ordering.order import STAMP_BITS, STAMP_MASK
from certify.spec import ir


def _is_strong(access: ir.Access) -> bool:
    """Other threads may be meant to see it at once."""
    return isinstance(access, ir.Atomic) or bool(access.order) or access.volatile


class Flags:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.launch = batch, batch.launch
        self.looked = np.zeros(batch.count, np.int64)
        """For each block, the stamp of its last read of what may be a flag."""

    @cached_property
    def _polls(self) -> set[ir.Statement]:
        """The statements that decide whether a loop goes round again."""
        loops = (s for s in ir.walk(self.launch.kernel.body) if isinstance(s, ir.Loop))
        return {statement for loop in loops for statement in deciding(loop, effects=False)[0]}

    @cached_property
    def _tested(self) -> set[ir.Operand]:
        """The registers that bear on a guard."""
        statements = list(ir.walk(self.launch.kernel.body))
        tested: set[ir.Operand] = {s.guard.reg for s in statements if s.guard}
        while more := {o for s in statements if tested.intersection(ir.writes(s)) for o in ir.reads(s)} - tested:
            tested |= more
        return tested

    def _signals(self, access: ir.Access) -> bool:
        """Whether it may raise or read a flag, as a plain volatile access does not."""
        if isinstance(access, ir.Atomic) or bool(access.order):
            return True
        return access.volatile and not self._tested.isdisjoint(ir.writes(access))

    def note(self, access: ir.Access, lanes: Array) -> None:
        if self.launch.fence and not isinstance(access, ir.Store) and self._signals(access):
            self.looked[lanes // self.batch.width] = len(self.launch.accesses) - 1

    def fence(self, lanes: Array) -> None:
        blocks = np.unique((self.batch.first + lanes) // self.batch.width).tolist()
        self.launch.fenced |= dict.fromkeys(blocks, len(self.launch.accesses) - 1)

    def _excused(self, load: ir.Access, other: ir.Access) -> bool:
        """A volatile or relaxed load may meet an atomic, and may poll a flag."""
        loose = isinstance(load, ir.Load) and _is_strong(load)
        return loose and (isinstance(other, ir.Atomic) or load in self._polls)

    def judge(self, access: ir.Access, earlier: Array, lanes: Array) -> tuple[Array, Array]:
        """Of the marks that an access is not ordered after, those that race with it, and the doubt in each."""
        launch, stamps = self.launch, earlier & STAMP_MASK
        steps, places = np.unique(stamps, return_inverse=True)
        excused, signalling = np.zeros((2, steps.size), bool)
        for k, stamp in enumerate(steps.tolist()):
            other = launch.statement(launch.accesses[stamp]) if stamp else None
            if isinstance(other, ir.Access):
                excused[k] = self._excused(access, other) or self._excused(other, access)
                strong = _is_strong(access) and _is_strong(other)
                signalling[k] = strong and launch.fence and (self._signals(access) or self._signals(other))
        doubtful = signalling[places]
        if launch.fenced:
            blocks, owners = np.unique((earlier >> STAMP_BITS) // self.batch.width, return_inverse=True)
            released = np.array([launch.fenced.get(block, 0) for block in blocks.tolist()])[owners] >= stamps
            doubtful |= released & (self.looked[lanes // self.batch.width] > stamps)
        return earlier * ~excused[places], doubtful * np.uint64(launch.fence)
