"""Gives float expressions their values over the reals, as ratios of polynomials in cells, functions and sums."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import reduce
from itertools import combinations_with_replacement

from certify.core.marks import CELL, FLOAT, REDUCED
from certify.core.model.binders import Reduction, reduction
from certify.core.reals.ratios import Ratio, UnsupportedError, common_factor, divided, multiple
from certify.core.reals.reading import Choice, Real, Step, Test, as_test, is_operation, minus_infinity, order, read
from certify.core.reals.symbols import ROUNDINGS, Symbols
from certify.smt import digits
from certify.smt.logic import both, le, negate, without
from certify.smt.rewrite import Replacement, Substitution
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF
from certify.smt.sums import expand
from certify.smt.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Atom,
    Bool,
    Function,
    Poly,
    apply,
    const,
    poly,
    total,
    variable,
    variables,
)
from certify.spec.floats import to_bits
from certify.spec.records import record
from certify.spec.types import Type

_MOST_DIVISORS = 6
_MOST_STEPS = 6
"""Between a mask and its exponential."""


@record
class Risk:
    """A divisor, or the argument of a root or a logarithm, and the choices that lead to it."""

    kind: str
    argument: Ratio
    path: Bool
    bound: int = 0
    """The indices of the reductions around it: it is run for each of their values that meets the path."""


@dataclass(slots=True)
class Reals(Symbols):
    finite: bool = True
    """If not, a float may be anything, and only the same comparison of the same values is known to agree."""
    meant: Mapping[Real, Real] = field(default_factory=dict)
    """The constants that some positive literals stand for."""
    opens_tanh: bool = False
    """It is written in exponentials. That is not the rule, since the exponential of a quotient is no product."""
    constants: bool = False
    """A literal was taken for one of those."""
    logarithms: bool = False
    """A float was taken for log2(e) or ln(2)."""
    _values: dict[tuple[Poly, Type | None], tuple[Ratio, list[Risk]]] = field(default_factory=dict)
    _tests: dict[Poly, Function] = field(default_factory=dict)
    gaps: dict[Poly, Ratio] = field(default_factory=dict)
    """For the name of a comparison, what it says is positive."""
    _risks: list[Risk] = field(default_factory=list)
    _masks: dict[Ratio, Bool] = field(default_factory=dict)
    """For the exponential of a masked score, the condition that it is not 0."""
    _emptiness: dict[Ratio, list[Risk]] = field(default_factory=dict)
    """Whoever divides by a sum of those, or takes its logarithm, runs the risk that all are masked."""
    _members: dict[Bool, Atom] = field(default_factory=dict)

    def evaluate(self, p: Poly, type_: Type | None) -> tuple[Ratio, list[Risk]]:
        """The value of a float's bits, or without a type of an integer, where none of the risks is run."""
        if (p, type_) not in self._values:
            outer, self._risks = self._risks, []
            try:
                self._values[p, type_] = self._compute(p, type_), list(dict.fromkeys(self._risks))
            finally:
                self._risks = outer
        return self._values[p, type_]

    def named_tests(self, condition: Bool) -> tuple[Bool, list[Risk]]:
        """The condition with one name for each comparison of equal reals."""
        risks: list[Risk] = []

        def name(atom: Atom) -> Poly | None:
            if (test := as_test(atom)) is None:
                return None
            if self._is_plainly_true(test):
                risks.extend(self.evaluate(*test.high)[1])
                return ONE
            if self._is_plainly_true(Test(not test.strict, test.high, test.low)):
                risks.extend(self.evaluate(*test.low)[1])
                return ZERO
            (a, first), (b, second) = self.evaluate(*test.low), self.evaluate(*test.high)
            risks.extend((*first, *second))
            if not self.finite:
                computed = any(arg.marks & FLOAT for arg in atom.args)
                return self._test(self._symbol(atom, inputs=atom.free) if computed else self._symbol(atom.data, a, b))
            return self._named(test, a, b)

        return _Outermost(FLOAT, name)(condition), risks

    def _is_plainly_true(self, test: Test) -> bool:
        """A running maximum that starts at minus infinity is below any real."""
        return self.finite and test.low.type is not None and test.low.bits.value == minus_infinity(test.low.type)

    def _named(self, test: Test, a: Ratio, b: Ratio) -> Poly:
        strict = test.strict  # Among reals, a <= b is the opposite of b < a.
        gap = b + -a if strict else a + -b
        if gap.top is ZERO or self._is_above_zero(-gap):
            return ZERO if strict else ONE
        if self._is_above_zero(gap):
            return ONE if strict else ZERO
        self.gaps[named := self._test(self._symbol("positive", gap))] = gap
        return named if strict else 1 - named

    def _test(self, symbol: Ratio) -> Poly:
        test = self._tests.setdefault(symbol.top, Function("test", 0, 1))
        return apply(test, *(v.poly for v in variables(self._depends(symbol))))

    def is_excused(self, risk: Risk, allowed: Sequence[Risk], scope: Scope | None = None) -> bool:
        """A kernel may divide, or take a root or a logarithm, only where that is safe or the formula does too."""
        core = self._core(risk.argument)
        if all(self._is_positive(p) or (risk.kind == "div" and self._is_positive(-p)) for p in (core.top, core.bottom)):
            return True

        def follows(path: Bool) -> bool:
            if (rest := without(path, risk.path.conjuncts)) is TRUE:
                return True
            plain = not (rest.marks | risk.path.marks) & REDUCED
            return scope is not None and plain and scope.assuming(risk.path).proves(rest, BRIEF)

        def is_same(*others: Risk) -> bool:
            theirs = self._core(math.prod((other.argument for other in others), start=Ratio(ONE)))
            is_equal = core.equals(theirs) or (risk.kind == "div" and core.equals(-theirs))
            return is_equal and all(follows(other.path) for other in others)

        # A product is 0 only where a factor is.
        alike = [other for other in dict.fromkeys(allowed) if other.kind == risk.kind]
        pairs = combinations_with_replacement(alike[:_MOST_DIVISORS], 2) if risk.kind == "div" else ()
        return any(map(is_same, alike)) or any(is_same(*pair) for pair in pairs)

    def _value(self, p: Poly, type_: Type | None, path: Bool = TRUE) -> Ratio:
        value, risks = self.evaluate(p, type_)
        self._risks += risks if path is TRUE else (replace(r, path=both(path, r.path)) for r in risks)
        return value

    def _inverse(self, a: Ratio) -> Ratio:
        if a.top is ZERO:
            raise UnsupportedError
        self._risks += [Risk("div", a, TRUE), *self._emptiness.get(a, ())]
        return Ratio(a.bottom, a.top)

    def _compute(self, p: Poly, type_: Type | None) -> Ratio:
        if (found := reduction(p)) and found.type == type_:
            return self._reduction(found)
        match read(Real(p, type_)):
            case Choice(test, yes, no) if type_ or p.atom:
                condition, risks = self.named_tests(test)
                self._risks += risks
                if condition in (TRUE, FALSE):
                    return self._value(*(yes if condition is TRUE else no))
                return self._chosen(condition, self._value(*yes, condition), self._value(*no, negate(condition)))
            case Fraction() as number if type_:
                return self._literal(number, type_)
            case Step(name, operands):
                return self._step(name, operands)
        return self._input(p, type_) if type_ else self._integer(p)

    def _chosen(self, condition: Bool, yes: Ratio, no: Ratio) -> Ratio:
        for test, first, second in ((condition, yes, no), (negate(condition), no, yes)):
            gap = self.gaps.get(test.poly + 1) if test is le(1, test.poly + 1) else None
            if gap and (slope := multiple(first + -second, gap)):
                return second + slope * self._ramp(gap)
        return self._symbol(condition, inputs=condition.free) * (yes + -no) + no

    def _integer(self, p: Poly) -> Ratio:
        if p.atom:
            if p.marks & (FLOAT | REDUCED):
                raise UnsupportedError
            if p.atom.kind in ("div", "mod") and p.marks & CELL and p.lo == 0 and 1 < p.hi < 256:
                # A field of a cell is the sum of its bits, however it was cut out and given its sign.
                return self._integer(total(digits.field(p, k, 1) * 2**k for k in range(int(p.hi).bit_length())))
            key = (p.atom.data, *map(expand, p.atom.args)) if p.atom.kind == "apply" else p
            # The bits of a float, read as an integer, are not its value.
            return self._symbol(("integer", key), inputs=p.free, positive=p.lo > 0)
        result = Ratio(ZERO)
        for monomial, coefficient in p.terms.items():
            result += math.prod((self._value(atom.poly, None) for atom in monomial), start=Ratio(const(coefficient)))
        return result

    def _input(self, p: Poly, type_: Type) -> Ratio:
        # Only inputs are known to be finite.
        if p.atom and p.atom.kind == "apply" and p.atom.data.marks & CELL and p.atom.data.meaning.element == type_:
            return self._symbol((p.atom.data, expand(p.atom.args[0])), inputs=p.free)
        if any(s.type == type_ and self.context.names[s.name] is p for s in self.context.contract.scalars.values()):
            return self._argument(Real(p, type_))
        raise UnsupportedError

    def _argument(self, x: Real) -> Ratio:
        """With the value or the sign that the contract gives it."""
        tests = [test for own in self.context.on_floats.conjuncts if self.finite and (test := order(own))]
        value = self._symbol(x.bits)
        for strict, low, high in tests:
            sign, other = (1, low) if high == x else (-1, high)
            if x in (low, high) and other.type and isinstance(limit := read(other), Fraction):
                if not strict and Test(False, high, low) in tests:
                    return self._literal(limit, other.type)
                if limit * sign > 0 or (strict and limit == 0):
                    return Ratio(const(sign)) * self._symbol(("size", x.bits), positive=True)
                if limit == 0:
                    value = Ratio(const(sign)) * self._ramp(value)
        return value

    def _literal(self, number: Fraction, type_: Type) -> Ratio:
        if meant := self.meant.get(Real(const(to_bits(abs(number), type_)), type_)):
            self.constants, value = True, self.evaluate(*meant)[0]
            return value if number > 0 else -value
        for known, power in ((math.log2(math.e), 1), (math.log(2), -1)):
            if type_.bits >= 32 and to_bits(Fraction(known), type_) == to_bits(abs(number), type_):
                self.logarithms, base = True, self._log2e()
                return Ratio(const(1 if number > 0 else -1)) * (base if power > 0 else self._inverse(base))
        return Ratio(const(number.numerator), const(number.denominator))

    def is_minus_infinity(self, x: Real) -> bool:
        """As a masked score is. Raises UnsupportedError if what it is combined with may not be finite."""
        if not isinstance(found := read(x), Step):
            return x.type is not None and x.bits.value == minus_infinity(x.type)
        name, operands = found
        if name == "max":
            return all(map(self.is_minus_infinity, operands))
        for at in {"convert": (0,), "add": (0, 1), "sub": (0,), "mul": (0, 1), "fma": (0, 1, 2)}.get(name, ()):
            if self.is_minus_infinity(operands[at]):
                others = [self._operand(name, operands, k) for k in range(len(operands)) if k != at]
                return name not in ("mul", "fma") or at == 2 or self._is_above_zero(others[0])
        return False

    def _masked(self, x: Real, depth: int = _MOST_STEPS) -> tuple[Bool, Ratio] | None:
        """If data chooses minus infinity for it, the condition that it is finite, and its value then."""
        match depth and read(x):
            case Choice(test, yes, no) if test.marks & CELL and any(map(self.is_minus_infinity, (yes, no))):
                condition, risks = self.named_tests(test)
                self._risks += risks
                condition, finite = (negate(condition), no) if self.is_minus_infinity(yes) else (condition, yes)
                return condition, self._value(*finite, condition)
            case Step("convert", [a]):
                return self._masked(a, depth - 1)
            case Step("add" | "sub" | "mul" as name, [a, b]):
                for at in range(1 if name == "sub" else 2):
                    if found := self._masked((a, b)[at], depth - 1):
                        value = self._operand(name, [a, b], 1 - at)
                        if name != "mul":
                            return found[0], found[1] + (value if name == "add" else -value)
                        return (found[0], found[1] * value) if self._is_above_zero(value) else None
        return None

    def _all_masked(self, r: Reduction, kept: Bool) -> Risk:
        inputs = r.domain.free | kept.free
        return Risk("masked", self._symbol(("some", r.index, r.domain, kept), inputs=inputs, bound=r.index.free), TRUE)

    def _operand(self, name: str, operands: Sequence[Real], k: int) -> Ratio:
        return self._value(*operands[k])

    def _step(self, name: str, operands: Sequence[Real]) -> Ratio:
        if name in ("exp", "ex2") and (masked := self._masked(operands[0])):
            power = self._power(masked[1] * self._log2e() if name == "exp" else masked[1])
            self._masks[weight := self._chosen(masked[0], power, Ratio(ZERO))] = masked[0]
            return weight
        if name in ("exp", "ex2", "max"):
            operands = [operand for operand in operands if not self.is_minus_infinity(operand)]
            if name != "max" and not operands:
                return Ratio(ZERO)
        args = [self._operand(name, operands, k) for k in range(len(operands))]
        match name, args:
            case ("convert" | "max", [a]):
                return a
            case ("neg", [a]):
                return -a
            case ("fraction", [a, b]):
                return a * Ratio(b.bottom, b.top)
            case ("max", [a, b]):
                return self._larger(a, b)
            case ("min", [a, b]):
                return -self._larger(-a, -b)
            case ("saturate", [a, most]):
                return self._clamped(a, -most, most)
            case ("abs", [a]):
                return self._ramp(a) + self._ramp(-a)
            case ("add" | "sub", [a, b]):
                return a + (b if name == "add" else -b)
            case ("mul" | "fma", [a, b, *addend]):
                return sum(addend, self._product(a, b))
            case ("div" | "rcp", [*dividend, b]):
                return math.prod(dividend, start=self._inverse(b))
            case ("exp" | "ex2", [a]):
                return self._power(a * self._log2e() if name == "exp" else a)
            case ("pow", [a, b]) if b.number in (2, 3, 4):
                return reduce(self._product, [a] * b.top.const)
            case ("expm1", [a]):
                return self._power(a * self._log2e()) + Ratio(-ONE)
            case ("log" | "lg2" | "log1p", [a]):
                self._risks.append(Risk("log", a := a + Ratio(ONE) if name == "log1p" else a, TRUE))
                self._risks += self._emptiness.get(a, ())
                return self._logarithm(a) * (Ratio(ONE) if name == "lg2" else self._inverse(self._log2e()))
            case ("sqrt" | "rsqrt", [a]):
                self._risks.append(Risk("sqrt", a, TRUE))
                return self._root(a) if name == "sqrt" else self._inverse(self._root(a))
            case ("tanh", [a]) if self.opens_tanh:
                return Ratio(ONE) + -Ratio(const(2)) * self._inverse(self._power((a + a) * self._log2e()) + Ratio(ONE))
            case ("sin" | "cos" | "tanh" | "erf", [a]):
                return self._symmetric(name, a)
            case (_, [a, least, most]) if name in ROUNDINGS:
                return self._clamped(self._whole(name, a), least, most)
            case (_, [a]) if name in ROUNDINGS:
                return self._whole(name, a)
        raise UnsupportedError

    def _within(self, r: Reduction, risk: Risk) -> Risk:
        """A risk of the body is run only at the indices of the domain, and so not at all if there is none."""
        own = r.index.free
        if (self._depends(risk.argument) | risk.path.free) & own & ~risk.bound:
            return replace(risk, path=both(r.domain, risk.path), bound=risk.bound | own)
        limits = (c for c in r.domain.conjuncts if c.free & own)
        if all(c.kind == "ge" and not (c.poly + r.index.poly).free & own for c in limits):
            member = ZERO
        else:
            member = self._members.setdefault(r.domain, variable("member", 0)).poly
        return replace(risk, path=both(Substitution({r.index: member})(r.domain), risk.path))

    def _reduction(self, r: Reduction) -> Ratio:
        """A sum is linear, so it is written in the sums of the products that depend on its index."""
        if r.kind == "sum" and r.domain is FALSE:
            return Ratio(ZERO)
        if r.kind == "maximum" and r.type and (top := self._masked_maximum(r)):
            return top
        (body, risks), own = self.evaluate(r.body, r.type), r.index.free
        self._risks += (self._within(r, risk) for risk in risks)
        key = r.kind, r.index, r.domain
        if r.kind == "maximum":
            return self._maximum(r, body)
        if not self._depends(Ratio(body.bottom)) & own:
            outside, inside = body.bottom, ONE
        else:
            factor = common_factor(tuple(body.bottom.terms), lambda atom: not self._inputs[atom] & own)
            outside, inside = poly({factor: 1}), divided(body.bottom, factor)
        result = Ratio(ZERO)
        for monomial, c in body.top.terms.items():
            varying = Ratio(poly({tuple(atom for atom in monomial if self._inputs[atom] & own): 1}), inside)
            steady = Ratio(poly({tuple(atom for atom in monomial if not self._inputs[atom] & own): c}), outside)
            count = r.domain.poly + r.index.poly + 1
            if varying == Ratio(ONE) and r.domain.kind == "ge" and not count.free & own and count.lo >= 0:
                result += steady * self._value(count, None)
            else:
                is_positive = self._has_a_term(r) and self._is_above_zero(varying)
                result += steady * self._symbol(key, varying, inputs=r.domain.free, bound=own, positive=is_positive)
        if body in self._masks:
            self._emptiness[result] = [self._all_masked(r, self._masks[body])]
        return result

    def _masked_maximum(self, r: Reduction) -> Ratio | None:
        """It is finite unless every term is masked, which is a risk."""
        outer, self._risks = self._risks, []
        try:
            masked, risks = self._masked(Real(r.body, r.type)), self._risks
        finally:
            self._risks = outer
        if masked is None:
            return None
        self._risks += [*(self._within(r, risk) for risk in risks), self._all_masked(r, masked[0])]
        key, inputs = (r.kind, r.index, r.domain, masked[0]), r.domain.free | masked[0].free
        return self._symbol(key, masked[1], inputs=inputs, bound=r.index.free)


class _Outermost(Replacement):
    """Offers each atom before its arguments are rebuilt."""

    def atom(self, atom: Atom) -> Poly:
        return self._change(atom) or (atom.poly if is_operation(atom) else super().atom(atom))
