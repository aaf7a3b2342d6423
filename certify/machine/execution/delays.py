"""A slow schedule, in which a thread that does not wait for a flag, or waits for too little, gets ahead of it.

A cluster starts, and a warp makes a strong write, only when nothing else can run.
"""

from __future__ import annotations

import numpy as np

from certify.machine.arithmetic.arrays import Array, some
from certify.machine.execution.batch import Batch
from certify.machine.execution.loops import Loops
from certify.spec import ir
from certify.spec.targets import WARP


class Delays:
    def __init__(self, batch: Batch, loops: Loops) -> None:
        self.batch, self.loops, launch = batch, loops, batch.launch
        self._clusters = list(batch.ready.pop(1).reshape(batch.count // launch.cluster, -1))[:: -launch.slow]
        self._steps = np.zeros(batch.size, np.int64)
        """The write that each lane is kept from."""
        self._free = np.zeros(batch.size, bool)

    def admit(self, step: int, s: ir.Statement, lanes: Array) -> Array:
        """Gives back the lanes that may execute the statement now."""
        if not (isinstance(s, ir.Store | ir.Atomic) and ir.is_strong(s) and self.batch.launch.traits.flags):
            return lanes
        free = self._free[lanes]
        if s.guard:
            free = free | (self.batch.read(s.guard.reg, lanes).bits == s.guard.negated)
        self._steps[lanes[~free]], self._free[lanes] = step, False
        result: Array = lanes[free]
        return result

    def release(self) -> None:
        batch = self.batch
        if some(self._steps):
            kept = np.flatnonzero(self._steps)
            first = kept[0 if batch.launch.slow > 0 else -1]
            lanes = kept[(kept // WARP == first // WARP) & (self._steps[kept] == self._steps[first])]
            batch.schedule(int(self._steps[first]), lanes)
            self._steps[lanes], self._free[lanes] = 0, True
        elif self._clusters:
            if not batch.launch.kernel.contract.cooperative:
                self.loops.suspect()
            batch.schedule(1, self._clusters.pop())
