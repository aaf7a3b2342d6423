"""Gives names to the extents that are sums, such as a convolution's `h - 2`.

The prover multiplies sizes out, and a product of sums hides the axes of every offset.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from certify.core.model.expressions import Translator
from certify.smt.terms import variable
from certify.spec.captures import Size
from certify.spec.expr import Call, Element, Expr, Name, Number, Reduce, walk
from certify.spec.types import PRED


class Extents:
    def __init__(self, extents: Iterable[Size], sizes: Iterable[str]) -> None:
        self.names: dict[Expr, Name] = {}
        self.definitions: list[Expr] = []
        terms = {name: variable(name).poly for name in sizes}
        sums = dict.fromkeys(own for extent in extents for own in _factors(extent))
        for extent in sorted(sums, key=lambda own: len(list(walk(own)))):
            if len((whole := Translator(terms).term(extent)).terms) < 2:
                continue
            name = self.names[extent] = Name(f"extent{len(self.names)}")
            atom = (whole - whole.const).atom
            if atom and atom.kind == "var" and terms.get(atom.data) is atom.poly:
                # The prover puts the right side of an equation in the place of the left.
                terms[atom.data] = variable(name.name).poly - whole.const
                shifted = Call("+" if whole.const < 0 else "-", (name, Number(abs(whole.const))))
                self.definitions.append(Call("==", (Name(atom.data), shifted), type=PRED))
            else:
                ends = (Call("<=", pair, type=PRED) for pair in ((extent, name), (name, extent)))
                self.definitions.append(Call("and", tuple(ends), type=PRED))

    def __call__(self, expr: Expr) -> Expr:
        return _swapped(expr, self.names) if self.names else expr


def _factors(size: Size) -> Iterator[Expr]:
    if isinstance(size, Call):
        yield from (own for arg in size.args for own in _factors(arg)) if size.op == "*" else [size]


def _swapped(expr: Expr, names: Mapping[Expr, Name]) -> Expr:
    match expr:
        case Call():
            return names.get(expr) or replace(expr, args=tuple(_swapped(arg, names) for arg in expr.args))
        case Element():
            return replace(expr, index=tuple(_swapped(own, names) for own in expr.index))
        case Reduce():
            return replace(expr, count=_swapped(expr.count, names), term=_swapped(expr.term, names))
    return expr
