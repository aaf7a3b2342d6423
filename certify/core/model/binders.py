"""Sums and maxima over an index, as terms.

One is an opaque function of its domain and its body, in which a variable stands for the index. That hides from the
solver that the variable is bound, so such a term is only ever compared by `reductions.reals`.
"""

from __future__ import annotations

from math import inf
from typing import Literal

from certify.core.marks import CELL, REDUCED
from certify.smt.logic import eq, flag, le
from certify.smt.rewrite import Replacement, Substitution, atoms
from certify.smt.scope import Scope
from certify.smt.terms import ZERO, Atom, Bool, Function, Interval, Poly, apply, mask, times, variable
from certify.spec.records import record
from certify.spec.types import Type

Kind = Literal["sum", "maximum"]


@record
class Reduction:
    """`body` combined over each `index` from 0 on that meets `domain`. An integer one has no type."""

    kind: Kind
    type: Type | None
    index: Atom
    domain: Bool
    body: Poly


def reduction(p: Poly) -> Reduction | None:
    if p.atom and p.atom.kind == "apply" and p.atom.data.marks & REDUCED:
        kind, type_, index = p.atom.data.meaning
        return Reduction(kind, type_, index, le(1, p.atom.args[0]), p.atom.args[1])
    return None


def is_cell(atom: Atom) -> bool:
    return atom.kind == "apply" and bool(atom.data.marks & CELL)


def reductions_in(*terms: Poly) -> list[Reduction]:
    inner = atoms(terms, lambda atom: atom.marks & REDUCED)
    return [found for atom in inner if (found := reduction(atom.poly))]


def _range(r: Reduction) -> Interval:
    """Of an integer reduction, and of any part of it. It has no more terms than a limit on its index allows."""
    limits = (c.poly + r.index.poly for c in r.domain.conjuncts if c.kind == "ge")
    count = min((max(last.hi + 1, 0) for last in limits if not last.free & r.index.free), default=inf)
    return times((0, count), (r.body.lo, r.body.hi)) if r.kind == "sum" and count else (-inf, inf)


class Binders:
    """Indices are named by how deeply their uses nest, so that equal reductions are spelt alike."""

    def __init__(self) -> None:
        self._indices: list[Atom] = []
        self._functions: dict[object, Function] = {}

    @property
    def free(self) -> int:
        return mask(self._indices)

    def loose(self, *terms: Poly) -> int:
        """The indices that occur outside the reductions that bind them. Another reduction could capture those."""
        found = 0
        for atom in atoms([p for p in terms if p.free & self.free], lambda atom: not reduction(atom.poly)):
            if reduction(atom.poly):
                found |= self.loose(*atom.args) & ~atom.data.binds
            found |= atom.free & self.free if atom.kind == "var" else 0
        return found

    def unwrapped(self, p: Poly, scope: Scope) -> Poly:
        """With its one term in the place of each reduction that plainly has no other."""

        def only(atom: Atom) -> Poly | None:
            if (r := reduction(atom.poly)) is None or r.domain.kind != "ge":
                return None
            last, is_hidden = r.domain.poly + r.index.poly, any(own.index is r.index for own in reductions_in(r.body))
            is_single = not (last.free & self.free or is_hidden) and scope.holds(eq(last, 0))
            return Substitution({r.index: ZERO})(r.body) if is_single else None

        return Replacement(REDUCED, only)(p)

    def bind(self, r: Reduction) -> Poly:
        users = [i for i in reductions_in(r.body) if (i.body.free | i.domain.free) & r.index.free]
        height = max((self._indices.index(inner.index) + 1 for inner in users), default=0)
        if height == len(self._indices):
            self._indices.append(variable(f"k{height}", 0))
        meaning, rename = (r.kind, r.type, self._indices[height]), Substitution({r.index: self._indices[height].poly})
        lo, hi = (0, r.type.greatest) if r.type else _range(r)
        new = Function(r.kind, lo, hi, REDUCED, meaning, binds=self._indices[height].free)
        function = self._functions.setdefault((meaning, lo, hi), new)
        return apply(function, flag(rename(r.domain)), rename(r.body))
