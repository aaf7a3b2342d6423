"""Writes integer terms and conditions as the expressions of a contract."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from certify.smt.sums import tidy
from certify.smt.terms import FALSE, TRUE, Atom, Bool, Poly
from certify.spec.expr import Call, Expr, Number
from certify.spec.types import PRED

_OPERATORS = {"div": "/", "mod": "%", "min": "min", "and": "&", "or": "|", "xor": "^"}
_MOST_ENTRIES = 32


class UnspeakableError(Exception):
    """No expression says it."""


class Speller:
    """`leaf` spells a variable or the application of a function."""

    def __init__(self, leaf: Callable[[Atom], Expr]) -> None:
        self._leaf = leaf

    def integer(self, p: Poly) -> Expr:
        terms = sorted(tidy(p).terms.items(), key=lambda term: (term[1] < 0, not term[0], -abs(term[1])))
        total: Expr | None = None
        for monomial, coefficient in terms:
            scale = coefficient if total is None else abs(coefficient)
            factors = [*map(self._atom, monomial), *[Number(scale)] * (scale != 1 or not monomial)]
            term = reduce(lambda a, b: Call("*", (a, b)), factors)
            total = term if total is None else Call("+" if coefficient > 0 else "-", (total, term))
        return total or Number(0)

    def condition(self, b: Bool) -> Expr:
        if b is TRUE or b is FALSE:
            return Call("==" if b is TRUE else "!=", (Number(0), Number(0)), type=PRED)
        if b.parts:
            return Call("and" if b.kind == "all" else "or", tuple(map(self.condition, b.parts)), type=PRED)
        high = b.poly.where(lambda monomial: b.poly.terms[monomial] > 0)
        op = {"ge": "<=", "eq": "==", "ne": "!="}[b.kind]
        return Call(op, (self.integer(high - b.poly), self.integer(high)), type=PRED)

    def _atom(self, atom: Atom) -> Expr:
        if atom.kind in ("var", "apply"):
            return self._leaf(atom)
        args = tuple(map(self.integer, atom.args))
        if atom.kind == "ite":
            return Call("if", (self.condition(atom.data), *args))
        if atom.kind != "table":
            return Call(_OPERATORS[atom.kind], args)
        if len(atom.data) > _MOST_ENTRIES:
            raise UnspeakableError
        choice: Expr = Number(atom.data[-1])
        for at, entry in reversed(list(enumerate(atom.data[:-1]))):
            choice = Call("if", (Call("<=", (args[0], Number(at)), type=PRED), Number(entry), choice))
        return choice
