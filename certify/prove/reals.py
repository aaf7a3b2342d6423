"""Decides whether two float expressions are equal over the reals, as ratios of polynomials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from certify.prove.analysis import Analysis
from certify.prove.floats import operation
from certify.prove.marks import FLOAT
from certify.smt.logic import negate
from certify.smt.rewrite import Replacement, atoms
from certify.smt.scope import Scope
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, ONE, ZERO, Atom, Function, Poly, apply, const, variable
from certify.spec.floats import from_bits, to_bits
from certify.spec.ops import Op
from certify.spec.types import Type

LITERALS = "over the reals, a literal stands for the nearest value of its type"
LOGARITHMS = "over the reals, the floats nearest to log2(e) and ln(2) stand for those numbers"
_MOST_SPLITS, _MOST_TERMS = 6, 4000


class _UnsupportedError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Ratio:
    """Its polynomials are formal: their variables stand for reals, so nothing may be concluded from their bounds."""

    top: Poly
    bottom: Poly = ONE

    def __add__(self, other: _Ratio) -> _Ratio:
        if self.bottom is other.bottom:
            return _Ratio(self.top + other.top, self.bottom)
        return _ratio(
            _times(self.top, other.bottom) + _times(other.top, self.bottom), _times(self.bottom, other.bottom)
        )

    def __mul__(self, other: _Ratio) -> _Ratio:
        return _ratio(_times(self.top, other.top), _times(self.bottom, other.bottom))

    def __neg__(self) -> _Ratio:
        return _Ratio(-self.top, self.bottom)

    def equals(self, other: _Ratio) -> bool:
        return _times(self.top, other.bottom) is _times(other.top, self.bottom)


def _times(a: Poly, b: Poly) -> Poly:
    if len(a.terms) * len(b.terms) > _MOST_TERMS * 10:
        raise _UnsupportedError
    return a * b


def _ratio(top: Poly, bottom: Poly) -> _Ratio:
    if len(top.terms) + len(bottom.terms) > _MOST_TERMS:
        raise _UnsupportedError
    common = math.gcd(top.content(), bottom.content())
    return _Ratio(top.exactly(common), bottom.exactly(common))


@dataclass(slots=True)
class _Reals:
    symbols: dict[object, list[tuple[Sequence[_Ratio], Poly]]] = field(default_factory=dict)
    values: dict[tuple[Poly, Type], _Ratio] = field(default_factory=dict)
    positive: set[Atom] = field(default_factory=set)
    risks: list[tuple[str, _Ratio]] = field(default_factory=list)
    """The divisors, and the arguments of roots and logarithms."""
    logarithms: bool = False

    def symbol(self, key: object, *args: _Ratio, symmetric: bool = False, positive: bool = False) -> _Ratio:
        """One variable for each function and arguments."""
        known = self.symbols.setdefault(key, [])
        for others, name in known:
            if any(all(map(_Ratio.equals, order, others)) for order in (args, args[::-1])[: 1 + symmetric]):
                return _Ratio(name)
        new = variable("real")
        known.append((args, new.poly))
        if positive:
            self.positive.add(new)
        return _Ratio(new.poly)

    def inverse(self, a: _Ratio) -> _Ratio:
        if a.top is ZERO:
            raise _UnsupportedError
        self.risks.append(("div", a))
        return _Ratio(a.bottom, a.top)

    def log2e(self) -> _Ratio:
        return self.symbol("log2(e)", positive=True)

    def value(self, p: Poly, type_: Type) -> _Ratio:
        if (p, type_) not in self.values:
            self.values[p, type_] = self._value(p, type_)
        return self.values[p, type_]

    def _value(self, p: Poly, type_: Type) -> _Ratio:
        if type_.is_integer:
            return _Ratio(p) if p.value is not None else self.symbol(("integer", p))
        if p.value is not None:
            return self._literal(p.value, type_)
        if (found := operation(p)) is None or found[0].type != type_ or found[0].name == "cmp":
            if p.marks & FLOAT and not (p.atom and p.atom.kind == "apply"):
                raise _UnsupportedError
            return self.symbol((p, type_))
        op, operands = found
        if op.flags & {"sat", "relu"}:
            raise _UnsupportedError
        return self._apply(op, [self.value(operand, op.source or op.type) for operand in operands])

    def _literal(self, bits: int, type_: Type) -> _Ratio:
        if (number := from_bits(bits, type_)) is None:
            raise _UnsupportedError
        for known, power in ((math.log2(math.e), 1), (math.log(2), -1)):
            if type_.bits >= 32 and to_bits(Fraction(known), type_) == to_bits(abs(number), type_):
                self.logarithms, base = True, self.log2e()
                return _Ratio(const(1 if number > 0 else -1)) * (base if power > 0 else self.inverse(base))
        return _Ratio(const(number.numerator), const(number.denominator))

    def _apply(self, op: Op, args: list[_Ratio]) -> _Ratio:
        a, name = args[0], op.name.removeprefix("exact ")
        match name:
            case "convert":
                return a
            case "neg":
                return -a
            case "add" | "sub":
                return a + (args[1] if name == "add" else -args[1])
            case "mul" | "fma":
                return a * args[1] + (args[2] if name == "fma" else _Ratio(ZERO))
            case "div" | "rcp":
                return (a if name == "div" else _Ratio(ONE)) * self.inverse(args[-1])
            case "exp" | "ex2":
                return self.symbol("ex2", a * self.log2e() if name == "exp" else a, positive=True)
            case "log" | "lg2":
                self.risks.append(("log", a))
                return self.symbol("lg2", a) * (self.inverse(self.log2e()) if name == "log" else _Ratio(ONE))
            case "sqrt" | "rsqrt":
                self.risks.append(("sqrt", a))
                return self.symbol("sqrt", a) if name == "sqrt" else self.inverse(self.symbol("sqrt", a))
        return self.symbol((name, op.mode if name == "round" else ""), *args, symmetric=name in ("min", "max"))

    def is_positive(self, a: _Ratio) -> bool:
        def plainly(p: Poly) -> bool:
            even = all(c > 0 and all(x in self.positive or m.count(x) % 2 == 0 for x in m) for m, c in p.terms.items())
            return even and any(all(x in self.positive for x in m) for m in p.terms)

        return plainly(a.top) and plainly(a.bottom)


def agree_over_reals(analysis: Analysis, scope: Scope, type_: Type, computed: Poly, expected: Poly) -> bool:
    """The kernel may divide, or take a root or a logarithm, only where the formula does or where that is safe."""
    reals = _Reals()
    tests: dict[object, Function] = {}

    def exact(atom: Atom) -> Poly | None:
        """Comparisons of equal reals get one name."""
        if (found := operation(atom.poly)) is None or found[0].name != "cmp":
            return None
        op, (a, b) = found
        name = reals.symbol(op.mode, reals.value(a, op.type), reals.value(b, op.type)).top
        return apply(tests.setdefault(name, Function("test", 0, 1)))

    def agree(scope: Scope, computed: Poly, expected: Poly, splits: int) -> bool:
        computed, expected = (scope(wrap(term, type_.bits, False)) for term in (computed, expected))
        inner = atoms([computed, expected], lambda atom: operation(atom.poly) or atom.kind == "mod")
        if choice := next((atom for atom in inner if atom.kind == "ite"), None):
            sides = [scope.assuming(c) for c in (choice.data, negate(choice.data))]
            return splits > 0 and all(s.holds(FALSE) or agree(s, computed, expected, splits - 1) for s in sides)
        reals.values, reals.risks = {}, []
        wanted, allowed = reals.value(expected, type_), len(reals.risks)
        return reals.value(computed, type_).equals(wanted) and all(
            (kind == "div" and a.top.value)
            or reals.is_positive(a)
            or any(kind == k and a.equals(b) for k, b in reals.risks[:allowed])
            for kind, a in reals.risks[allowed:]
        )

    try:
        name = Replacement(FLOAT, exact)
        agreed = agree(scope, name(computed), name(expected), _MOST_SPLITS)
    except _UnsupportedError:
        return False
    if agreed:
        analysis.assumptions |= dict.fromkeys([LITERALS, *([LOGARITHMS] if reals.logarithms else [])])
    return agreed
