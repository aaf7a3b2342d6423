"""Works out many cells of a convolution or a product of matrices at once, where its formula would take too long."""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import Any

import numpy as np

from certify.front.captured.drafts import stored
from certify.machine.arithmetic import rounding
from certify.machine.arithmetic.arrays import Array
from certify.reference.valuation import Cells, Valuation
from certify.spec.captures import View
from certify.spec.types import F32

_FEW_TERMS, _AT_ONCE, _MOST_KEPT = 1 << 22, 1 << 22, 1 << 29


class Products:
    def __init__(self, evaluation: Valuation) -> None:
        self._evaluation = evaluation
        self._items: dict[tuple[int, int], tuple[Array, float]] = {}
        self._asked = Counter[int]()

    def cells(self, number: int, offsets: Array) -> Cells | None:
        node, evaluation = self._evaluation.graph.nodes[number], self._evaluation
        name, (a, b, *rest), _, order = node.details
        terms = (
            evaluation.size(a.shape[-1])
            if name != "convolution"
            else prod(map(evaluation.size, (a.shape[1], *b.shape[2:])))
        )
        self._asked[number] += offsets.size * terms
        if self._asked[number] < _FEW_TERMS or not stored(node.type).is_float:
            return None
        stored_index = np.unravel_index(offsets, evaluation.shape(number))
        index = [stored_index[order.index(axis)] for axis in range(len(order))]
        values, errors = np.zeros(offsets.size), np.zeros(offsets.size)
        for item in np.unique(index[0]).tolist() if name != "mm" else [0]:
            chosen = np.flatnonzero(index[0] == item) if name != "mm" else np.arange(offsets.size)
            inner = [own[chosen] for own in index[name != "mm" :]]
            if name == "convolution":
                whole, errors[chosen] = self._convolved(number, item, a, b, rest, terms)
                values[chosen] = whole[tuple(inner)]
            else:
                values[chosen], errors[chosen] = self._multiplied(
                    a, b, [np.array([item])] * (name == "bmm"), inner[0], inner[1], terms
                )
        return values, errors

    def _block(self, view: View, *axes: Array | None) -> Cells:
        return self._evaluation.block(view, axes)

    def _multiplied(
        self, a: View, b: View, batch: list[Array], rows: Array, columns: Array, terms: int
    ) -> tuple[Array, float]:
        (own_rows, row_of), (own_columns, column_of) = (np.unique(own, return_inverse=True) for own in (rows, columns))
        left, step = self._block(a, *batch, own_rows, None), max(_AT_ONCE // terms, 1)
        parts, error = [], 0.0
        for start in range(0, own_columns.size, step):
            right = self._block(b, *batch, None, own_columns[start : start + step])
            parts.append((left[0] @ right[0]).reshape(own_rows.size, -1))
            error = max(error, _error(left, right, terms))
        return np.concatenate(parts, axis=1)[row_of, column_of], error

    def _convolved(
        self, number: int, item: int, x: View, weight: View, rest: list[Any], terms: int
    ) -> tuple[Array, float]:
        """One item of the batch, by PyTorch itself."""
        import torch

        if (number, item) not in self._items:
            if sum(kept.size for kept, _ in self._items.values()) > _MOST_KEPT:
                self._items.clear()
            sides = (
                self._block(x, np.array([item]), *[None] * (len(x.shape) - 1)),
                self._block(weight, *[None] * len(weight.shape)),
            )
            given = [torch.from_numpy(values.astype(np.float32)) for values, _ in sides]
            with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
                self._items[number, item] = torch.ops.aten.convolution(*given, *rest)[0].numpy(), _error(*sides, terms)
        return self._items[number, item]


def _error(a: Cells, b: Cells, terms: int) -> float:
    """Of any cell, if it is computed in f32."""
    (first, slack), (second, other_slack) = (
        (float(np.abs(values).max()), float(errors.max())) for values, errors in (a, b)
    )
    own = rounding.epsilon(F32) * first * second * (1 + terms**0.5 / 2)
    return (
        terms * (own + first * other_slack + (second + other_slack) * slack)
        if np.isfinite(slack + other_slack)
        else np.inf
    )
