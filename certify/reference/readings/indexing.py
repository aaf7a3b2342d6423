"""Operations that only move cells."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from certify.reference.algebra import UnreadableError, all_of, call, choice
from certify.reference.readings.cells import Cell, Reading, broadcast
from certify.spec.captures import Size, View
from certify.spec.expr import Expr


def _with(index: Sequence[Expr], axis: int, *own: Expr) -> list[Expr]:
    return [*index[:axis], *own, *index[axis + 1 :]]


def _cat(cell: Cell, views: Sequence[View], dim: int = 0) -> Expr:
    axis, parts = dim % len(cell.index), []
    start: Size = 0
    for view in (own for own in views if 0 not in own.shape):
        value = cell.at(view, _with(cell.index, axis, call("-", cell.index[axis], start)))
        parts.append((start := call("+", start, view.shape[axis]), value))
    value = parts[-1][1] if parts else cell(0)
    for end, own in reversed(parts[:-1]):
        value = choice(call("<", cell.index[axis], end), own, value)
    return value


def _pad(cell: Cell, view: View, pad: Sequence[Size], value: Any = 0) -> Expr:
    index, tests = list(cell.index), []
    for axis, before, after in zip(reversed(range(len(index))), pad[::2], pad[1::2], strict=False):
        index[axis] = call("-", index[axis], before)
        tests += [call("<=", 0, index[axis])] * (before != 0) + [call("<", index[axis], view.shape[axis])] * (
            after != 0
        )
    return choice(all_of(tests), cell.at(view, index), cell(value))


def _flip(cell: Cell, view: View, dims: Sequence[int]) -> Expr:
    axes = {dim % max(len(view.shape), 1) for dim in dims}
    ends = (call("-", extent, 1) for extent in view.shape)
    return cell.at(
        view,
        [
            call("-", end, at) if axis in axes else at
            for axis, (at, end) in enumerate(zip(cell.index, ends, strict=True))
        ],
    )


def _roll(cell: Cell, view: View, shifts: Sequence[Size], dims: Sequence[int]) -> Expr:
    if not (dims and view.shape):
        raise UnreadableError("a roll along no axis")
    index = list(cell.index)
    for shift, dim in zip(shifts, dims, strict=True):
        index[dim] = call("%", call("-", index[dim], shift), view.shape[dim])
    return cell.at(view, index)


def _triangle(op: str, cell: Cell, view: View, diagonal: Size = 0) -> Expr:
    return choice(call(op, cell.index[-1], call("+", cell.index[-2], diagonal)), cell(view), cell(0))


def _gather(cell: Cell, view: View, dim: int, table: View, _sparse: bool = False) -> Expr:
    if not (view.shape and table.shape):
        raise UnreadableError("a gather with no axes")
    return cell.at(view, _with(cell.index, dim % len(view.shape), cell.read(table, cell.index)))


def _index_select(cell: Cell, view: View, dim: int, table: View) -> Expr:
    if not view.shape:
        return cell(view)
    axis = dim % len(view.shape)
    return cell.at(view, _with(cell.index, axis, cell.read(table, [cell.index[axis]] * len(table.shape))))


def _index(cell: Cell, view: View, tables: Sequence[View | None]) -> Expr:
    """The axes of the tables stand where the indexed axes did if those are neighbours, and otherwise first."""
    given = {axis: table for axis, table in enumerate(tables) if table}
    if any(table.type in ("bool", "u8") for table in given.values()):
        raise UnreadableError("indexing by a mask")
    rank = max(len(table.shape) for table in given.values())
    first = min(given) if max(given) - min(given) == len(given) - 1 else 0
    chosen, others = cell.index[first : first + rank], iter(cell.index[:first] + cell.index[first + rank :])

    def looked_up(axis: int) -> Expr:
        at = cell.read(given[axis], broadcast(chosen, given[axis].shape))
        return choice(call("<", at, 0), call("+", at, view.shape[axis]), at)

    return cell.at(view, [looked_up(axis) if axis in given else next(others) for axis in range(len(view.shape))])


READINGS: dict[str, Reading] = {
    "cat": _cat,
    "constant_pad_nd": _pad,
    "flip": _flip,
    "roll": _roll,
    "tril": partial(_triangle, "<="),
    "triu": partial(_triangle, ">="),
    "gather": _gather,
    "index_select": _index_select,
    "embedding": lambda cell, weight, table, *_: cell.at(weight, [cell.read(table, cell.index[:-1]), cell.index[-1]]),
    **dict.fromkeys(("index", "_unsafe_index"), _index),
}
