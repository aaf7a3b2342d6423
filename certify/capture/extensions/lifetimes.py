"""Notes which memory the host code of an extension has let go of, so that no launch is given it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from certify.capture.arrays import Allocation


class Lifetimes:
    """PyTorch gives the block of a tensor that has ended to the next that it makes. Until then a launch is safe."""

    def __init__(self) -> None:
        self.gone: set[Allocation] = set()
        self._holders = Counter[Allocation]()
        self._made: set[Allocation] = set()
        """In this call. Python may hold any other."""

    def call(self) -> None:
        self._made = set()

    def hold(self, own: Allocation, is_given: bool, ended: Iterable[Allocation]) -> None:
        self._holders.subtract(ended)
        if own not in self._holders and not is_given:
            self.gone |= {other for other in self._made if not self._holders[other]}
            self._made.add(own)
        self._holders[own] += 1
