"""What an evaluation offers to the parts that work out cells for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from certify.machine.arithmetic.arrays import Array
from certify.reference.graph import Graph
from certify.spec.captures import Size, View

Cells = tuple[Array, Array]
"""Values and their errors. Nothing is known of a value whose error is infinite."""


class Valuation(Protocol):
    graph: Graph
    sizes: Mapping[str, int]
    deadline: float

    def size(self, size: Size) -> int: ...

    def shape(self, number: int) -> tuple[int, ...]: ...

    def offsets(self, view: View, index: Sequence[Array]) -> Array: ...

    def block(self, view: View, ranges: Sequence[Array | None]) -> Cells: ...

    def of_view(self, view: View, offsets: Array) -> Cells: ...
