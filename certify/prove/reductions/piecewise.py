"""Decides over the reals whether two values made of sums, minima, maxima and choices are equal.

Every other part becomes a variable, and a literal a multiple of a positive unit. What results is linear and has no
constants, so it holds of all reals if it holds of all integers, which the solver can tell.
"""

from __future__ import annotations

from fractions import Fraction
from math import lcm
from typing import NamedTuple

from certify.prove.marks import FLOAT, REDUCED
from certify.prove.model.floats import as_choice, operation
from certify.prove.reductions.ratios import Ratio, UnsupportedError
from certify.prove.reductions.reals import Reals
from certify.smt.logic import eq, flag, ite, le, lt, maximum, minimum
from certify.smt.rewrite import Swap, atoms
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, TRUE, Bool, Poly, variable
from certify.spec.floats import infinity
from certify.spec.types import Type


class _Linear(NamedTuple):
    top: Poly
    bottom: int = 1

    def times(self, factor: Fraction) -> _Linear:
        return _Linear(self.top * factor.numerator, self.bottom * factor.denominator)


def equality(reals: Reals, type_: Type, a: Poly, b: Poly) -> Bool:
    """A condition that holds for all values only if the two are equal. Raises UnsupportedError."""
    terms = _Terms(reals)
    (x, y), _ = _alike(terms.value(a, type_), terms.value(b, type_))
    return eq(x, y)


def _alike(*values: _Linear | None) -> tuple[list[Poly], int]:
    """Over one denominator. They must be finite."""
    finite = [value for value in values if value]
    if len(finite) < len(values):
        raise UnsupportedError
    bottom = lcm(*(value.bottom for value in finite))
    return [value.top * (bottom // value.bottom) for value in finite], bottom


class _Terms:
    def __init__(self, reals: Reals) -> None:
        self._reals, self._unit = reals, variable("unit", 1).poly
        self._values: dict[tuple[Poly, Type], _Linear | None] = {}
        self._others: list[tuple[Ratio, Poly]] = []

    def value(self, p: Poly, type_: Type) -> _Linear | None:
        """None is minus infinity, with which a maximum starts."""
        p = wrap(p, type_.bits, False)
        if (p, type_) not in self._values:
            self._reals.setting.solver.tick()
            self._values[p, type_] = self._value(p, type_)
        return self._values[p, type_]

    def _value(self, p: Poly, type_: Type) -> _Linear | None:
        if p.value == infinity(type_) | 1 << type_.bits - 1:
            return None
        if choice := as_choice(p):
            if (test := self._condition(choice[0])) in (TRUE, FALSE):
                return self.value(choice[1] if test is TRUE else choice[2], type_)
            (yes, no), bottom = _alike(*(self.value(side, type_) for side in choice[1:]))
            return _Linear(ite(test, yes, no), bottom)
        if (found := operation(p)) is None or found[0].type != type_ or found[0].flags & {"sat", "relu"}:
            return self._other(p, type_)
        op, args = found
        if op.name == "convert" and op.source and op.source.is_float:
            return self.value(args[0], op.source)
        if op.name == "mul":
            return self._product(p, type_, *args)
        if op.name not in ("add", "sub", "neg", "abs", "min", "max"):
            return self._other(p, type_)
        values = [self.value(arg, type_) for arg in args]
        if op.name == "max" and None in values:
            return values[0] or values[1]
        tops, bottom = _alike(*values)
        x, y = tops[0], tops[-1]
        if op.name in ("add", "sub", "neg"):
            return _Linear({"add": x + y, "sub": x - y, "neg": -x}[op.name], bottom)
        return _Linear(minimum(x, y) if op.name == "min" else maximum(x, y if op.name == "max" else -x), bottom)

    def _product(self, p: Poly, type_: Type, a: Poly, b: Poly) -> _Linear:
        for factor, rest in ((a, b), (b, a)):
            if factor.value is not None and (number := _number(self._ratio(factor, type_))) is not None:
                (top,), bottom = _alike(self.value(rest, type_))
                return _Linear(top, bottom).times(number)
        return self._other(p, type_)

    def _ratio(self, p: Poly, type_: Type) -> Ratio:
        ratio, risks = self._reals.evaluate(p, type_)
        if risks:
            raise UnsupportedError
        return ratio

    def _other(self, p: Poly, type_: Type) -> _Linear:
        ratio = self._ratio(p, type_)
        if (number := _number(ratio)) is not None:
            return _Linear(self._unit).times(number)
        name = next((name for other, name in self._others if other.equals(ratio)), None)
        if name is None:
            self._others.append((ratio, name := variable("real").poly))
        return _Linear(name)

    def _condition(self, condition: Bool) -> Bool:
        tests = {}
        for atom in atoms([condition], lambda atom: not operation(atom.poly)):
            if (found := operation(atom.poly)) and found[0].name == "cmp":
                tests[atom] = flag(self._comparison(found[0].mode, *(self.value(x, found[0].type) for x in found[1])))
        if (result := Swap(tests)(condition)).marks & (FLOAT | REDUCED):
            raise UnsupportedError
        return result

    def _comparison(self, mode: str, a: _Linear | None, b: _Linear | None) -> Bool:
        if a is None or b is None:
            return TRUE if a is None and (b or mode == "le") else FALSE
        return {"lt": lt, "le": le}[mode](*_alike(a, b)[0])


def _number(ratio: Ratio) -> Fraction | None:
    top, bottom = ratio.top.value, ratio.bottom.value
    return None if top is None or bottom is None else Fraction(top, bottom)
