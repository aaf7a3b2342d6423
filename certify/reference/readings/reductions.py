"""Sums and extremes along axes, and products of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from certify.reference.algebra import UnreadableError, call, choice, converted, kind_of, product
from certify.reference.readings.cells import Cell, Kind, Reading, over
from certify.spec.captures import View, as_expr
from certify.spec.expr import Expr
from certify.spec.types import PRED, Type


def _axes(view: View, dims: Any) -> list[int]:
    """None and an empty list both mean all."""
    rank, named = len(view.shape), (dims,) if isinstance(dims, int) else dims
    return sorted(axis % rank for axis in named) if named and rank else list(range(rank))


def _term(cell: Cell, view: View, axes: Sequence[int], names: Sequence[Expr]) -> Expr:
    """The cell that has these indices along the reduced axes, whether or not the result keeps those."""
    rank = len(view.shape)
    others = [axis for axis in range(rank) if axis not in axes]
    index = dict(zip(range(rank) if len(cell.index) == rank else others, cell.index, strict=True))
    index |= zip(axes, names, strict=True)
    return cell.read(view, [index[axis] for axis in range(rank)])


def _reduced(kind: Kind, cell: Cell, view: View, dims: Any, type_: Type | None, as_test: bool = False) -> Expr:
    axes = _axes(view, dims)

    def term(names: Sequence[Expr]) -> Expr:
        value = _term(cell, view, axes, names)
        return converted(converted(value, PRED) if as_test else value, type_)

    return over(kind, [view.shape[axis] for axis in axes], term)


def _dims(rest: Sequence[Any]) -> Any:
    """The forms without axes have a type in their place, or nothing."""
    return rest[0] if rest and not isinstance(rest[0], str) else None


def _sum(cell: Cell, view: View, *rest: Any) -> Expr:
    if cell.type == PRED:
        raise UnreadableError("a sum of booleans")
    return cell.wrapped(_reduced("sum", cell, view, _dims(rest), cell.type))


def _mean(cell: Cell, view: View, *rest: Any) -> Expr:
    count = product(view.shape[axis] for axis in _axes(view, _dims(rest)))
    return call("/", _sum(cell, view, *rest), cell.number(count))


def _extreme(kind: Kind, cell: Cell, view: View, *rest: Any) -> Expr:
    if cell.place:
        return _place(kind, cell, view, *rest)
    if cell.type == PRED:
        raise UnreadableError(f"a {kind} of booleans")
    if rest and isinstance(rest[0], View):
        return call(kind[:3], cell(view), cell(rest[0]))
    return _reduced(kind, cell, view, _dims(rest), cell.type)


def _place(kind: Kind, cell: Cell, view: View, dim: int | None = None, *_keep: Any) -> Expr:
    """The first, as PyTorch promises. With no axis it counts through all the cells."""
    axes, type_ = _axes(view, dim), None if view.type == "bool" else kind_of(view.type)
    extents, best = [view.shape[axis] for axis in axes], _reduced(kind, cell, view, dim, type_)

    def term(names: Sequence[Expr]) -> Expr:
        steps = (call("*", name, product(extents[at + 1 :])) for at, name in enumerate(names))
        is_best = call("==", converted(_term(cell, view, axes, names), type_), best)
        return choice(is_best, reduce(partial(call, "+"), steps, as_expr(0)), product(extents))

    return over("minimum", extents, term)


def _count(is_all: bool, cell: Cell, view: View, *rest: Any) -> Expr:
    if _dims(rest) == ():
        raise UnreadableError("a test along no axis")
    found = _reduced("sum", cell, view, _dims(rest), None, as_test=True)
    return (
        call("==", found, product(view.shape[a] for a in _axes(view, _dims(rest)))) if is_all else call(">", found, 0)
    )


def _cumsum(cell: Cell, view: View, dim: int, *_type: Any) -> Expr:
    if cell.type == PRED:
        raise UnreadableError("a sum of booleans")
    if not view.shape:
        return cell(view)
    axis, index = dim % len(view.shape), cell.index
    return cell.wrapped(
        over("sum", [call("+", index[axis], 1)], lambda k: cell.at(view, [*index[:axis], *k, *index[axis + 1 :]]))
    )


def _product(cell: Cell, a: View, b: View, *_type: Any) -> Expr:
    rows, columns = cell.index[: len(a.shape) - 1], cell.index[len(a.shape) - 1 :]
    batch = rows[: len(b.shape) - 2] if columns else ()
    return cell.wrapped(
        over("sum", a.shape[-1:], lambda k: call("*", cell.at(a, [*rows, *k]), cell.at(b, [*batch, *k, *columns])))
    )


READINGS: dict[str, Reading] = {
    "sum": _sum,
    "mean": _mean,
    **dict.fromkeys(("amax", "max"), partial(_extreme, "maximum")),
    **dict.fromkeys(("amin", "min"), partial(_extreme, "minimum")),
    "argmax": partial(_place, "maximum"),
    "argmin": partial(_place, "minimum"),
    "any": partial(_count, False),
    "all": partial(_count, True),
    "cumsum": _cumsum,
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), _product),
}
