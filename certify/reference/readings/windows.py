"""Convolutions and pooling: operations on a window that slides over the last axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from certify.reference.algebra import UnreadableError, all_of, call, choice, product
from certify.reference.readings.cells import Cell, Kind, Reading, over
from certify.spec.captures import Size, View
from certify.spec.expr import Expr


class _Axis(NamedTuple):
    at: Expr
    """The index in the result."""
    extent: Size
    """Of the input."""
    size: Size
    stride: Size
    padding: Size
    dilation: Size

    @property
    def start(self) -> Expr:
        return call("-", call("*", self.at, self.stride), self.padding)


def _axes(cell: Cell, view: View, rank: int, *settings: Any) -> list[_Axis]:
    """A setting may be one number for all the axes."""
    lists = (own if isinstance(own, tuple) else (own,) for own in settings)
    columns = (own * rank if len(own) == 1 else own for own in lists)
    return list(map(_Axis, cell.index[-rank:], view.shape[-rank:], *columns))


def _window(axes: Sequence[_Axis], taps: Sequence[Expr], overhangs: bool = False) -> tuple[list[Expr], Expr | None]:
    """The index of a tap in the input, and the condition that it is there."""
    index = [call("+", axis.start, call("*", tap, axis.dilation)) for axis, tap in zip(axes, taps, strict=True)]
    near = ((at, axis) for at, axis in zip(index, axes, strict=True) if overhangs or axis.padding != 0)
    return index, all_of(test for at, axis in near for test in (call("<=", 0, at), call("<", at, axis.extent)))


def _sources(axes: Sequence[_Axis], taps: Sequence[Expr]) -> tuple[list[Expr], Expr | None]:
    """The same for a transposed convolution, in which the window slides over the result."""
    index, tests = [], []
    for axis, tap in zip(axes, taps, strict=True):
        spread = call("-", call("+", axis.at, axis.padding), call("*", tap, axis.dilation))
        index.append(call("/", spread, axis.stride))
        tests += [call("<=", 0, spread), call("<", index[-1], axis.extent)]
        tests += [call("==", call("%", spread, axis.stride), 0)] * (axis.stride != 1)
    return index, all_of(tests)


def _convolution(
    cell: Cell, x: View, weight: View, bias: Any, stride: Any, padding: Any, dilation: Any, *rest: Any
) -> Expr:
    transposed, _, groups = rest
    if bias is not None or cell.type is None:
        raise UnreadableError("this convolution")
    axes, (batch, channel) = (
        _axes(cell, x, len(weight.shape) - 2, weight.shape[2:], stride, padding, dilation),
        cell.index[:2],
    )
    inputs, outputs = call("/", x.shape[1], groups), call("/", cell.shape[1], groups)
    first = call("*", call("/", channel, outputs), inputs) if groups != 1 else 0

    def term(names: Sequence[Expr]) -> Expr:
        (own, *taps), source = names, call("+", first, names[0])
        index, is_there = (_sources if transposed else _window)(axes, taps)
        pair = (source, call("%", channel, outputs) if groups != 1 else channel) if transposed else (channel, own)
        return choice(
            is_there, call("*", cell.at(x, [batch, source, *index]), cell.at(weight, [*pair, *taps])), cell(0)
        )

    return over("sum", [getattr(inputs, "value", inputs), *weight.shape[2:]], term)


def _pooled(
    cell: Cell, view: View, axes: Sequence[_Axis], overhangs: bool, outside: Expr
) -> Callable[[Sequence[Expr]], Expr]:
    def term(taps: Sequence[Expr]) -> Expr:
        index, is_there = _window(axes, taps, overhangs)
        return choice(is_there, cell.at(view, [*cell.index[: -len(axes)], *index]), outside)

    return term


def _max_pool(
    rank: int, cell: Cell, view: View, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> Expr:
    if cell.place or cell.type is None:
        raise UnreadableError("the place of a maximum")
    axes = _axes(cell, view, rank, size, stride or size, padding, dilation)
    return over("maximum", [axis.size for axis in axes], _pooled(cell, view, axes, ceil, cell(float("-inf"))))


def _average_pool(rank: int, cell: Cell, view: View, size: Any, stride: Any, padding: Any, *rest: Any) -> Expr:
    ceil, counts_padding, divisor = rest
    if cell.type is None:
        raise UnreadableError("an average of integers")
    axes = _axes(cell, view, rank, size, stride or size, padding, 1)

    def count(axis: _Axis) -> Size:
        if not ceil and (counts_padding or axis.padding == 0):
            return axis.size
        margin = axis.padding if counts_padding else 0
        end = call("min", call("+", axis.start, axis.size), call("+", axis.extent, margin))
        return call("-", end, axis.start if counts_padding else call("max", axis.start, 0))

    total = over("sum", [axis.size for axis in axes], _pooled(cell, view, axes, ceil, cell(0)))
    return call("/", total, cell.number(divisor or product(map(count, axes))))


def _adaptive_pool(kind: Kind, rank: int, cell: Cell, view: View, _shape: Any) -> Expr:
    if cell.place or cell.type is None:
        raise UnreadableError("the place of a maximum" if cell.place else "pooling of integers")
    starts, counts = [], list[Size]()
    for at, extent, result in zip(cell.index[-rank:], view.shape[-rank:], cell.shape[-rank:], strict=True):
        if isinstance(extent, int) and isinstance(result, int) and extent % result == 0:
            starts.append(call("*", at, extent // result))
            counts.append(extent // result)
        else:
            starts.append(call("/", call("*", at, extent), result))
            counts.append(call("-", call("cdiv", call("*", call("+", at, 1), extent), result), starts[-1]))
    total = over(
        kind, counts, lambda taps: cell.at(view, [*cell.index[:-rank], *map(partial(call, "+"), starts, taps)])
    )
    return call("/", total, cell.number(product(counts))) if kind == "sum" else total


READINGS: dict[str, Reading] = {
    "convolution": _convolution,
    **{f"max_pool{rank}d_with_indices": partial(_max_pool, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(_average_pool, rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": partial(_adaptive_pool, "sum", rank) for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": partial(_adaptive_pool, "maximum", rank) for rank in (2, 3)},
}
