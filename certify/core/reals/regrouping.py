"""Takes the reductions of one formula apart, and puts their terms together again as those of another."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from math import inf

from certify.core.marks import REDUCED
from certify.core.model.binders import Reduction, reduction
from certify.core.model.floats import Floats
from certify.core.reals.monoids import Monoid, Piece
from certify.core.reals.normal_form import Normaliser
from certify.core.reals.pieces import addends
from certify.core.reals.ratios import UnsupportedError
from certify.core.reals.reading import Step, read
from certify.smt.rewrite import Rewriter, Substitution
from certify.smt.scope import Scope
from certify.smt.terms import ZERO, Atom, Bool, Poly, variable


class Regrouping(Rewriter):
    """Over the reals, wherever the scope holds. A reduction whose terms make up none of the other's stays as it is."""

    def __init__(self, normaliser: Normaliser, floats: Floats, scope: Scope) -> None:
        super().__init__()
        self._normaliser, self._floats, self._scope = normaliser, floats, scope

    def touches(self, term: Atom | Poly | Bool) -> bool:
        return bool(term.marks & REDUCED)

    def atom(self, atom: Atom) -> Poly:
        if (r := reduction(atom.poly)) is None:
            return super().atom(atom)
        with suppress(UnsupportedError):
            if r.type and (monoid := Monoid(r.kind, r.type, self._floats)):
                return self._normaliser.combined(self._pieces(atom.poly, monoid), monoid, self._scope) or atom.poly
        return atom.poly

    def _pieces(self, p: Poly, monoid: Monoid) -> list[Piece]:
        pieces = []
        for term, own, lifts in addends(p, monoid):
            for piece in self._addend(term, own):
                for lift in reversed(lifts):
                    piece = replace(piece, term=lift(piece.term))
                pieces.append(piece)
        return pieces

    def _addend(self, p: Poly, monoid: Monoid) -> list[Piece]:
        if (r := _of_kind(p, monoid)) is not None:
            ends = (c.poly + r.index.poly for c in r.domain.conjuncts if c.kind == "ge")
            most = min((end.hi for end in ends if not end.free & r.index.free), default=inf)
            index = variable("index", 0, max(most, 1))
            put = _Instantiation({r.index: index.poly})
            return [piece.put({}, put(r.domain), index) for piece in self._pieces(put(r.body), monoid)]
        step = read(monoid.real(p)) if monoid.kind == "sum" else None
        if isinstance(step, Step) and step.name in ("mul", "div"):
            inner, factor = (operand.bits for operand in step.operands)
            inner, factor = (factor, inner) if step.name == "mul" and factor.marks & REDUCED else (inner, factor)
            if _of_kind(inner, monoid) and not factor.marks & REDUCED:
                # The factor is applied even where there is no term, so a zero stands in to keep its risks.
                return [own.scaled(monoid, step.name, factor) for own in (*self._addend(inner, monoid), Piece(ZERO))]
        return [Piece(self(p))]


def _of_kind(p: Poly, monoid: Monoid) -> Reduction | None:
    found = reduction(p)
    return found if found and (found.kind, found.type) == (monoid.kind, monoid.type) else None


class _Instantiation(Substitution):
    """Leaves alone a reduction that has the same index for its own."""

    def atom(self, atom: Atom) -> Poly:
        found = reduction(atom.poly)
        return atom.poly if found and found.index in self.values else super().atom(atom)
