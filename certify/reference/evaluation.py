"""Works out some cells of a node on one sample, with a bound on what rounding may do to each."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from math import prod

import numpy as np

from certify.front.captured.drafts import stored
from certify.machine.arithmetic.arrays import Array, spread
from certify.machine.contracts.expressions import Arguments, Result, Scope, TooLarge, numbers, patterns, value_of
from certify.reference.algebra import UnreadableError
from certify.reference.assembly import HEAVY
from certify.reference.graph import Graph
from certify.reference.products import Products
from certify.reference.samples import Filling, Sample
from certify.reference.simulation import Simulations
from certify.reference.valuation import Cells
from certify.spec.captures import Size, View, as_expr
from certify.spec.contract import Contract
from certify.spec.evaluate import evaluate
from certify.spec.expr import Number, Reduce, walk

_MOST_KEPT = 1 << 25
_NO_CONTRACT = Contract((Number(1),) * 3, (Number(1),) * 3, ())


class Evaluation:
    """Raises TooLarge once its deadline has passed."""

    def __init__(
        self,
        graph: Graph,
        sizes: Mapping[str, int],
        sample: Sample,
        simulations: Callable[[Evaluation], Simulations],
        parameters: Collection[int],
        free: Collection[int] = (),
        shared: Collection[int] = (),
    ) -> None:
        """`free` nodes get values as inputs do. Both sides get the `shared` ones from PyTorch, and so just alike."""
        self.graph, self.sizes, self.sample, self.deadline = graph, sizes, sample, np.inf
        self._parameters, self._free, self._shared = parameters, free, shared
        self.simulations, self._products = simulations(self), Products(self)
        self._arguments = Arguments(_NO_CONTRACT, sizes, {}, {}, computed=self._element)
        self._last: dict[int, tuple[Array, Cells]] = {}
        self._kept: dict[int, tuple[Array, Array, Array]] = {}
        self._shapes: dict[int, tuple[int, ...]] = {}

    def size(self, size: Size) -> int:
        return evaluate(as_expr(size), self.sizes)

    def shape(self, number: int) -> tuple[int, ...]:
        if number not in self._shapes:
            self._shapes[number] = tuple(map(self.size, self.graph.nodes[number].shape))
        return self._shapes[number]

    def filling(self, number: int) -> Filling:
        return self.sample.filling(number, self.graph.nodes[number], self.sizes, number in self._parameters)

    def offsets(self, view: View, index: Sequence[Array]) -> Array:
        steps = (own * self.size(stride) for own, stride in zip(index, view.strides, strict=True))
        return sum(steps, np.array([self.size(view.offset)], np.int64))

    def of_view(self, view: View, offsets: Array) -> Cells:
        """The offsets count from the start of its node."""
        if view.type != self.graph.nodes[view.node].type:
            return _unknown(view.type, offsets.shape)
        inside = (offsets >= 0) & (offsets < prod(self.shape(view.node)))
        values, errors = self.cells(view.node, np.where(inside, offsets, 0).ravel())
        return values.reshape(offsets.shape), np.where(inside, errors.reshape(offsets.shape), np.inf)

    def block(self, view: View, ranges: Sequence[Array | None]) -> Cells:
        """The cells at some indices along each axis, or at all. The errors may be one for them all."""
        index = [np.arange(self.size(n)) if own is None else own for own, n in zip(ranges, view.shape, strict=True)]
        rows = [axis for axis, own in enumerate(ranges) if own is None and self.size(view.strides[axis]) == 1]
        is_drawn = self.graph.nodes[view.node].kind == "input" and view.node not in self.sample.cells
        if not (rows and is_drawn and view.type == self.graph.nodes[view.node].type):
            return self.of_view(view, self.offsets(view, np.ix_(*index)))
        if time.monotonic() > self.deadline:
            raise TooLarge
        count, index[rows[-1]] = index[rows[-1]].size, np.zeros(1, np.int64)
        starts = self.offsets(view, np.ix_(*index)).squeeze(rows[-1])
        return np.moveaxis(self.filling(view.node).runs(starts, count), -1, rows[-1]), np.zeros(1)

    def cells(self, number: int, offsets: Array) -> Cells:
        if time.monotonic() > self.deadline:
            raise TooLarge
        node = self.graph.nodes[number]
        if node.kind == "input" or number in self._free:
            return self.sample.at(number, self.filling(number), offsets), np.zeros(offsets.size)
        if node.kind == "constant":
            cells = node.details[0][offsets]
            return cells if cells.dtype.kind == "f" else cells.astype(np.int64), np.zeros(offsets.size)
        if not (number in self._last and np.array_equal(self._last[number][0], offsets)):
            self._last[number] = (
                offsets,
                (self._remembered if self._is_costly(number) else self._fresh)(number, offsets),
            )
        return self._last[number][1]

    def _is_costly(self, number: int) -> bool:
        return self.graph.is_readable(number) and any(
            isinstance(own, Reduce) for own in walk(self.graph.formula(number))
        )

    def _remembered(self, number: int, offsets: Array) -> Cells:
        if (count := prod(self.shape(number))) > _MOST_KEPT:
            distinct, back = np.unique(offsets, return_inverse=True)
            values, errors = self._fresh(number, distinct)
            return values[back], errors[back]
        if number not in self._kept:
            self._kept[number] = *_unknown(self.graph.nodes[number].type, (count,), np.zeros), np.zeros(count, bool)
        values, errors, done = self._kept[number]
        if (missing := np.unique(offsets[~done[offsets]])).size:
            values[missing], errors[missing] = self._fresh(number, missing)
            done[missing] = True
        return values[offsets], errors[offsets]

    def _fresh(self, number: int, offsets: Array) -> Cells:
        node = self.graph.nodes[number]
        found = self.simulations.cells(number, offsets) if node.kind == "output" else None
        if node.kind == "operation" and node.details[0] in HEAVY:
            found = self._products.cells(number, offsets)
        values, errors = found or self._by_formula(number, offsets)
        if number in self._shared and (type_ := stored(node.type)).is_float:
            return numbers(patterns(values, type_), type_), np.where(np.isfinite(errors + values), 0.0, np.inf)
        return values, errors

    def _by_formula(self, number: int, offsets: Array) -> Cells:
        try:
            formula, shape = self.graph.formula(number), self.shape(number)
        except UnreadableError:
            return _unknown(self.graph.nodes[number].type, offsets.shape)
        index = {f"i{axis}": own for axis, own in enumerate(np.unravel_index(offsets, shape) if shape else ())}
        result = value_of(formula, Scope(self._arguments, index, offsets.size, real=True))
        errors = np.where(result.invalid | np.isnan(result.error), np.inf, result.error)
        values = result.value if formula.type else patterns(result.value, stored("i64")).view(np.int64)
        return spread(values, offsets.size), spread(errors, offsets.size)

    def _element(self, name: str, index: Sequence[Array]) -> Result:
        number = int(name[1:])
        offsets, outside = np.zeros(1, np.int64), np.zeros(1, bool)
        for own, extent in zip(index, self.shape(number), strict=True):
            offsets, outside = offsets * extent + own.astype(np.int64), outside | (own < 0) | (own >= extent)
        return Result(*self.cells(number, np.where(outside, 0, offsets)), outside)


def _unknown(
    type_: str, shape: tuple[int, ...], errors: Callable[..., Array] = lambda shape: np.full(shape, np.inf)
) -> Cells:
    return np.zeros(shape, np.float64 if stored(type_).is_float else np.int64), errors(shape)
