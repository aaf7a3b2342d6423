"""Inputs that a line of Python can make again, cell by cell and without storing them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from math import log2, prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from certify.machine.arithmetic.arrays import Array
from certify.spec.captures import Node, as_expr
from certify.spec.evaluate import evaluate
from certify.spec.records import record
from certify.spec.types import TYPES

PRIME, LEVELS = 65521, 251
"""So few levels are exact in every float of 16 bits."""


@record
class Filling:
    """Cell `i` holds `(i * (i + seed) % PRIME % levels + least) * scale`."""

    seed: int
    levels: int
    least: int
    scale: float | None = None

    def __call__(self, offsets: Array) -> Array:
        whole = offsets % PRIME * (offsets % PRIME + self.seed) % PRIME % self.levels + self.least
        return np.asarray(whole if self.scale is None else whole * self.scale)

    def runs(self, starts: Array, count: int) -> Array:
        """So many cells from each start on, along a new last axis."""
        return np.asarray(sliding_window_view(self(np.arange(PRIME + count)), count)[starts % PRIME])


@record
class Sample:
    """One choice of values for all the inputs."""

    scale: float = 2**-5
    positive: bool = False
    seed: int = 0
    cells: Mapping[int, Mapping[int, Any]] = field(default_factory=dict)
    """By node and offset, the few values that are otherwise."""

    def filling(self, number: int, node: Node, sizes: Mapping[str, int], is_parameter: bool) -> Filling:
        """A weight is the smaller the more inputs it has, as it is when a layer is made."""
        shape = [evaluate(as_expr(extent), sizes) for extent in node.shape]
        seed = 7919 * (number + 1) + 104729 * self.seed
        if node.type == "bool" or TYPES[node.type].is_integer:
            own = node.details[1] if node.kind == "input" else None
            least, beyond = (evaluate(end, sizes) for end in (own.least, own.beyond)) if own else (0, 2)
            return Filling(seed % PRIME, min(beyond - least, PRIME), least)
        scale = (
            self.scale / 2 ** round(log2(max(prod(shape[1:]), 1)) / 2 + 1) if is_parameter and shape[1:] else self.scale
        )
        is_positive = self.positive or (node.kind == "input" and node.details[0].endswith("running_var"))
        return Filling(seed % PRIME, LEVELS, 1 if is_positive else -(LEVELS // 2), scale)

    def at(self, number: int, filling: Filling, offsets: Array) -> Array:
        values = filling(offsets)
        for offset, value in self.cells.get(number, {}).items():
            values = np.where(offsets == offset, value, values)
        return values


SAMPLES = (
    Sample(),
    Sample(2**-13),
    Sample(7 * 2**-8, seed=2),  # No difference of two is a round number, so few comparisons are too close to call.
    Sample(2**-7, positive=True),
    Sample(2**-2, seed=1),
)
