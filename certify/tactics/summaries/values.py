"""Writes a value that a kernel computes as a formula."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from certify.core.marks import CELL
from certify.core.model.binders import Reduction, reduction
from certify.core.model.context import Context
from certify.core.reals.reading import Choice, Real, Step, as_test, minus_infinity, read
from certify.smt.logic import every, le
from certify.smt.scope import Scope
from certify.smt.spelling import Speller, UnspeakableError
from certify.smt.terms import Atom, Bool, Poly
from certify.spec.expr import Call, Element, Expr, Name, Number, Reduce
from certify.spec.floats import infinity
from certify.spec.types import F32, F64, PRED, Type

_SAME = {"add": "+", "sub": "-", "mul": "*", "div": "/", "round ": "rint", "round rm": "floor"}
_SAME |= {
    name: name
    for name in ("neg", "abs", "min", "max", "fma", "sqrt", "rsqrt", "exp", "log", "tanh", "erf", "sin", "cos")
}
_MOST_PARTS = 20_000


class Values:
    """Raises UnspeakableError."""

    def __init__(self, context: Context, index: Sequence[Poly]) -> None:
        self._context, self._parts = context, 0
        self._names: dict[Atom | None, Expr] = {own.atom: Name(f"i{axis}") for axis, own in enumerate(index)}
        for name, term in reversed([*context.sizes.terms.items()]):
            ((monomial, factor), *others) = term.terms.items() or [((), 0)]
            if len(monomial) == 1 and not others and (factor == 1 or monomial[0] not in self._names):
                self._names[monomial[0]] = Name(name) if factor == 1 else Call("/", (Name(name), Number(factor)))
        self._names |= {
            context.names[name].atom: Name(name, type=type_) for name, type_ in context.contract.floats.items()
        }

    def value(self, x: Real, scope: Scope) -> Expr:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise UnspeakableError
        bits, type_ = x
        if type_ is None:
            return self._speller(scope).integer(bits)
        if (found := reduction(bits)) and found.type == type_:
            return self._reduction(found, scope)
        match read(x):
            case Fraction() as number:
                return _literal(number, type_)
            case Choice(test, yes, no):
                return Call(
                    "if", (self._condition(test, scope), self.value(yes, scope), self.value(no, scope)), type=type_
                )
            case Step(name, operands):
                return _step(name, [self.value(own, scope) for own in operands], type_)
        if bits.value in (infinity(type_), minus_infinity(type_)):
            endless = Call("inf", (), type=type_)
            return endless if bits.value == infinity(type_) else Call("neg", (endless,), type=type_)
        if bits.atom is None or (leaf := self._leaf(scope, bits.atom)).type != type_:
            raise UnspeakableError
        return leaf

    def _speller(self, scope: Scope) -> Speller:
        return Speller(partial(self._leaf, scope))

    def _condition(self, b: Bool, scope: Scope) -> Expr:
        if b.parts:
            return Call(
                "and" if b.kind == "all" else "or", tuple(self._condition(own, scope) for own in b.parts), type=PRED
            )
        for atom, holds in (((b.poly + 1).atom, True), ((-b.poly).atom, False)) if b.kind == "ge" else ():
            if atom and (test := as_test(atom)):
                sides = self.value(test.low, scope), self.value(test.high, scope)
                return Call(
                    ("<" if test.strict else "<=") if holds else (">=" if test.strict else ">"), sides, type=PRED
                )
        return self._speller(scope).condition(b)

    def _leaf(self, scope: Scope, atom: Atom) -> Expr:
        if atom in self._names:
            return self._names[atom]
        if atom.kind == "apply" and atom.data.marks & CELL and (region := atom.data.meaning).buffer:
            index = (self._speller(scope).integer(scope(own)) for own in region.index(atom.args[0], scope))
            return Element(region.name, tuple(index), type=region.element if region.element.is_float else None)
        if (found := reduction(atom.poly)) and found.type is None:
            return self._reduction(found, scope)
        if as_test(atom):
            return Call("if", (self._condition(le(1, atom.poly), scope), Number(1), Number(0)))
        if isinstance(step := read(Real(atom.poly, None)), Step) and step.name == "round rz":
            return Call(atom.data.meaning.type.name, (self.value(step.operands[0], scope),))
        raise UnspeakableError

    def _reduction(self, r: Reduction, scope: Scope) -> Expr:
        count = r.domain.poly + r.index.poly + 1
        if r.domain.kind != "ge" or count.free & r.index.free:
            raise UnspeakableError
        outer, name = self._names, f"bound{self._parts}"
        self._names = outer | {r.index: Name(name)}
        try:
            outside = Scope(scope.solver, every(c for c in scope.known if not c.free & r.index.free))
            term = self.value(Real(r.body, r.type), outside.assuming(r.domain))
        finally:
            self._names = outer
        return Reduce(r.kind, name, self._speller(scope).integer(count), term, type=r.type)


def _literal(number: Fraction, type_: Type) -> Expr:
    """In the fewest digits that give it."""
    short = Number(Fraction(str(np.float32(number))) if type_ == F32 else number, type=type_)
    return short if type_ == F32 else Call(type_.name, (short,), type=type_)


def _step(name: str, args: Sequence[Expr], type_: Type) -> Expr:
    def make(op: str, *operands: Expr | int) -> Expr:
        return Call(
            op, tuple(_literal(Fraction(own), type_) if isinstance(own, int) else own for own in operands), type=type_
        )

    match name, args:
        case _ if name in _SAME:
            return make(_SAME[name], *args)
        case "convert", [x]:
            return make(
                type_.name, Call("f32", (x,), type=F32) if isinstance(x, Number) and x.type and type_ == F64 else x
            )
        case "rcp", [x]:
            return make("/", 1, x)
        case "fraction", [x, y]:
            return make("/", make(type_.name, x), make(type_.name, y))
        case "ex2", [x]:
            return make("exp", make("*", x, make("log", 2)))
        case "lg2", [x]:
            return make("/", make("log", x), make("log", 2))
        case "log1p", [x]:
            return make("log", make("+", 1, x))
        case "expm1", [x]:
            return make("-", make("exp", x), 1)
        case "pow", [x, Number(value=2 | 3 | 4 as power)]:
            return reduce(partial(make, "*"), [x] * int(power))
        case "round rp", [x]:
            return make("neg", make("floor", make("neg", x)))
    raise UnspeakableError
