"""An arbitrary cell of the result of an operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from certify.reference.algebra import ZERO, constant, converted, fresh_names, kind_of
from certify.spec.captures import Size, View, as_expr
from certify.spec.expr import Call, Expr, Number, Reduce
from certify.spec.records import record
from certify.spec.types import I32, I64, PRED, TYPES, Type

Reading = Callable[..., Expr]
Kind = Literal["sum", "maximum", "minimum"]


@record
class Cell:
    index: tuple[Expr, ...]
    shape: tuple[Size, ...]
    stored: str
    """The type of the result."""
    read: Callable[[View, Sequence[Expr]], Expr]
    """The index must be in range wherever the value is chosen."""
    place: int = 0
    """Which of the results it is."""
    thresholds: bool = True
    """`softplus` turns into its argument above its threshold, as PyTorch's does."""

    @property
    def type(self) -> Type | None:
        return kind_of(self.stored)

    def number(self, value: object) -> Expr:
        return constant(value, self.type)

    def at(self, view: View, index: Sequence[Expr]) -> Expr:
        return converted(self.read(view, index), self.type)

    def operand(self, value: Any, type_: Type | None) -> Expr:
        """Of a tensor that is broadcast, or of a number."""
        if not isinstance(value, View):
            return constant(value, type_)
        return converted(self.read(value, broadcast(self.index, value.shape)), type_)

    def __call__(self, value: Any) -> Expr:
        return self.cast(value, self.stored)

    def cast(self, value: Any, stored: str) -> Expr:
        """An operand as PyTorch converts it before it computes in this type. An integer that does not fit wraps."""
        if (target := TYPES.get(stored)) is None or not target.is_integer:
            return self.operand(value, kind_of(stored))
        source = TYPES.get(value.type, PRED) if isinstance(value, View) else I64
        if source.is_float and target in (I32, I64):  # A GPU saturates these, and cuts the others from a wider one.
            return Call(stored, (self.operand(value, kind_of(value.type)),))
        own = self.operand(value, None)
        if isinstance(own, Number):
            return Number((own.value - target.least) % (1 << target.bits) + target.least)
        fits = not source.is_float and target.least <= source.least and source.greatest <= target.greatest
        return own if fits else Call(stored, (own,))

    def wrapped(self, value: Expr) -> Expr:
        return Call(self.stored, (value,)) if self.stored in TYPES and value.type is None else value


def broadcast(index: Sequence[Expr], shape: Sequence[Size]) -> list[Expr]:
    return [ZERO if extent == 1 else own for own, extent in zip(index[len(index) - len(shape) :], shape, strict=True)]


def over(kind: Kind, extents: Sequence[Size], term: Callable[[list[Expr]], Expr]) -> Expr:
    """A reduction with an index for each extent, the first outermost."""
    names = list(fresh_names(len(extents)))
    value = term([ZERO if extent == 1 else name for name, extent in zip(names, extents, strict=True)])
    for name, extent in zip(reversed(names), reversed(extents), strict=True):
        value = value if extent == 1 else Reduce(kind, name.name, as_expr(extent), value, type=value.type)
    return value
