"""Names each function of reals by a variable, in one form, so that equal values are equal ratios of polynomials."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from fractions import Fraction
from typing import Any

from certify.core.model.binders import Reduction
from certify.core.model.context import Context
from certify.core.reals.ratios import Ratio, common_factor, divided, ratio
from certify.smt.rewrite import Substitution
from certify.smt.terms import (
    ONE,
    ZERO,
    Atom,
    Monomial,
    Poly,
    const,
    poly,
    variable,
)

ROUNDINGS = frozenset(f"round {mode}" for mode in ("", "rz", "rm", "rp"))
_MOST_CLAMPS = 24


@dataclass(slots=True)
class Symbols:
    context: Context
    _: KW_ONLY
    is_zero: Callable[[Any, Ratio], bool] | None = None
    """Whether a value is 0 for all inputs. With it, a clamp has one form, in whichever order its limits come."""
    _symbols: dict[object, list[tuple[Sequence[Ratio], Atom]]] = field(default_factory=dict)
    definitions: dict[Atom, tuple[object, Sequence[Ratio]]] = field(default_factory=dict)
    _inputs: dict[Atom, int] = field(default_factory=dict)
    """The variables of the launch, and the indices of reductions, that each symbol depends on."""
    _positive: set[Atom] = field(default_factory=set)
    _parts: dict[Ratio, Sequence[Ratio]] = field(default_factory=dict)
    """What each value is the largest of."""
    _extremes: list[Ratio] = field(default_factory=list)
    _exponents: dict[Poly, Ratio] = field(default_factory=dict)

    def _depends(self, *args: Ratio) -> int:
        inputs = 0
        for atom in {atom for arg in args for p in (arg.top, arg.bottom) for m in p.terms for atom in m}:
            inputs |= self._inputs[atom]
        return inputs

    def _symbol(self, key: object, *args: Ratio, inputs: int = 0, bound: int = 0, positive: bool = False) -> Ratio:
        """One variable for each function and arguments."""
        known = self._symbols.setdefault(key, [])
        for others, name in known:
            if all(map(Ratio.equals, args, others)):
                return Ratio(name.poly)
        known.append((args, new := variable("real")))
        self.definitions[new] = key, args
        self._inputs[new] = (inputs | self._depends(*args)) & ~bound
        if positive:
            self._positive.add(new)
        return Ratio(new.poly)

    def _log2e(self) -> Ratio:
        return self._symbol("log2(e)", positive=True)

    def _is_positive(self, p: Poly) -> bool:
        even = all(c > 0 and all(x in self._positive or m.count(x) % 2 == 0 for x in m) for m, c in p.terms.items())
        return even and any(self._positive.issuperset(m) for m in p.terms)

    def _is_above_zero(self, a: Ratio) -> bool:
        return self._is_positive(a.top) and self._is_positive(a.bottom)

    def _core(self, a: Ratio) -> Ratio:
        """Without the factors that are plainly positive."""
        top, bottom = (
            divided(p, common_factor(tuple(p.terms), self._positive.__contains__)) if p.terms else p
            for p in (a.top, a.bottom)
        )
        return Ratio(top.exactly(top.content() or 1), bottom.exactly(bottom.content()))

    def _ramp(self, a: Ratio) -> Ratio:
        """The larger of a value and zero, in which every minimum, maximum and magnitude is written."""
        if a.top.value is not None and a.bottom.value is not None:
            return a if a.top.const * a.bottom.const > 0 else Ratio(ZERO)
        if (above := self._is_above_zero(a)) or self._is_above_zero(-a):
            return a if above else Ratio(ZERO)
        if a.bottom is ONE and (atom := a.top.atom or (-a.top).atom) and self.definitions[atom][0] == "ramp":
            return a if a.top.atom else Ratio(ZERO)
        if any((-a).equals(others[0]) for others, _ in self._symbols.get("ramp", ())):
            return a + self._symbol("ramp", -a)
        return self._symbol("ramp", a)

    def _has_ramp(self, a: Ratio) -> bool:
        return any(self.definitions[atom][0] == "ramp" for monomial in a.top.terms for atom in monomial)

    def _larger(self, a: Ratio, b: Ratio) -> Ratio:
        """The parts of a maximum of maxima are taken in one order, which a shift of them all does not change."""
        parts = dict.fromkeys([*self._parts.get(a, [a]), *self._parts.get(b, [b])])
        symbols = {own: {x.serial for p in (own.top, own.bottom) for m in p.terms for x in m} for own in parts}
        shared = set.intersection(*symbols.values())
        best, *others = sorted(parts, key=lambda own: sorted(symbols[own] - shared))
        for other in others:
            best += self._ramp(other + -best)
        self._parts.setdefault(best := self._as_before(best), [*parts] if best not in parts else [best])
        return best

    def _as_before(self, a: Ratio) -> Ratio:
        """Only a clamp of a clamp is worth the solver's time: a longer maximum has its parts in order already."""
        ramps = {atom for monomial in a.top.terms for atom in monomial if self.definitions[atom][0] == "ramp"}
        if self.is_zero is None or len(ramps) > 2 or len(self._extremes) > _MOST_CLAMPS:
            return a
        earlier = (x for own in [*self._extremes] if self._depends(own) == self._depends(a) for x in (own, -own))
        if (same := next((own for own in earlier if self.is_zero(self, own + -a)), None)) is None:
            self._extremes.append(a)
        return same or a

    def _product(self, a: Ratio, b: Ratio) -> Ratio:
        """The square of a ramp is its argument times it, so that of a magnitude is the argument's."""
        whole, result = a * b, Ratio(ZERO)
        if not (self._has_ramp(a) and self._has_ramp(b)):
            return whole
        for monomial, coefficient in whole.top.terms.items():
            term = Ratio(const(coefficient))
            for at, atom in enumerate(monomial):
                key, args = self.definitions[atom]
                term *= args[0] if key == "ramp" and atom in monomial[:at] else Ratio(atom.poly)
            result += term
        return result * Ratio(ONE, whole.bottom)

    def _clamped(self, a: Ratio, least: Ratio, most: Ratio) -> Ratio:
        return least + self._ramp(a + -least) + -self._ramp(a + -most)

    def _whole(self, rounding: str, a: Ratio) -> Ratio:
        return a if self._is_whole(a) else self._symbol(rounding, a)

    def _is_whole(self, a: Ratio) -> bool:
        made = (self.definitions[atom] for monomial in a.top.terms for atom in monomial)
        parts = (self._is_whole(args[0]) if key == "ramp" else key in ROUNDINGS for key, args in made)
        return a.bottom is ONE and all(parts)

    def _root(self, a: Ratio) -> Ratio:
        if (number := a.number) is not None and number >= 0:
            top, bottom = math.isqrt(number.numerator), math.isqrt(number.denominator)
            if Fraction(top, bottom) ** 2 == number:
                return Ratio(const(top), const(bottom))
        return self._symbol("sqrt", a, positive=self._is_above_zero(a))

    def _symmetric(self, name: str, a: Ratio) -> Ratio:
        """The cosine is even, and the others are odd."""
        if a.top is ZERO:
            return Ratio(ONE if name == "cos" else ZERO)
        if any((-a).equals(others[0]) for others, _ in self._symbols.get(name, ())):
            return self._symbol(name, -a) if name == "cos" else -self._symbol(name, -a)
        return self._symbol(name, a)

    def _power(self, exponent: Ratio) -> Ratio:
        """Two to a sum is a product, so that a shift of every score cancels."""
        result = Ratio(ONE)
        for monomial, c in exponent.top.terms.items():
            part = ratio(poly({monomial: abs(c)}), exponent.bottom)
            name, args = self.definitions[part.top.atom] if part.bottom is ONE and part.top.atom else (None, ())
            if name == "lg2" and self._is_above_zero(args[0]):
                factor = args[0]
            else:
                factor = self._symbol("ex2", part, positive=True)
                self._exponents[factor.top] = part
            result *= factor if c > 0 else Ratio(factor.bottom, factor.top)
        return result

    def _logarithm(self, a: Ratio) -> Ratio:
        """To the base 2, with the powers of 2 that are factors taken out."""
        if (number := a.number) and number.denominator == 1 == number.numerator.bit_count() and number > 0:
            return Ratio(const(number.numerator.bit_length() - 1))
        result, rests = Ratio(ZERO), []
        for p, sign in ((a.top, ONE), (a.bottom, -ONE)):
            powers = common_factor(tuple(p.terms), lambda atom: atom.poly in self._exponents) if p.terms else ()
            result += Ratio(sign) * sum((self._exponents[atom.poly] for atom in powers), Ratio(ZERO))
            rests.append(divided(p, powers))
        if rests[0] is rests[1]:
            return result
        if rests[0] is ONE and self._is_positive(rests[1]):
            return result + -self._symbol("lg2", Ratio(rests[1]))
        return result + self._symbol("lg2", Ratio(*rests))

    def _has_a_term(self, r: Reduction) -> bool:
        return self.context.launches.holds(Substitution({r.index: ZERO})(r.domain))

    def _maximum(self, r: Reduction, body: Ratio) -> Ratio:
        """If it has a term, a function that never decreases is taken out of it, such as a shift or a clamp."""
        own, key = r.index.free, (r.kind, r.index, r.domain)

        def varies(monomial: Monomial) -> bool:
            return any(self._inputs[atom] & own for atom in monomial)

        varying = body.top.where(varies)
        if not self._has_a_term(r) or (body.bottom.value or 0) <= 0 or varying is ZERO:
            return self._symbol(key, body, inputs=r.domain.free, bound=own)
        for atom in (monomial[0] for monomial in varying.terms if len(monomial) == 1):
            name, args = self.definitions[atom]
            if name not in ("ramp", "tanh", "erf") or not (u := args[0]).bottom.value:
                continue
            # The body may be `steady + slope * u + weight * f(u)`.
            weight, lead = ratio(const(varying.terms[atom,]), body.bottom), next(filter(varies, u.top.terms))
            slope = ratio(const(varying.terms.get(lead, 0)) * u.bottom, const(u.top.terms[lead]) * body.bottom)
            steady = body + -(slope * u) + -(weight * Ratio(atom.poly))
            slopes = [own_slope.number or 0 for own_slope in (slope, slope + weight)]
            if not self._depends(steady) & own and (slopes[0] * slopes[1] >= 0 if name == "ramp" else not slopes[0]):
                best = self._maximum(r, u) if sum(slopes) > 0 else -self._maximum(r, -u)
                return (
                    steady
                    + slope * best
                    + weight * (self._ramp(best) if name == "ramp" else self._symmetric(str(name), best))
                )
        scale = varying.content()
        best = self._symbol(key, Ratio(varying.exactly(scale)), inputs=r.domain.free, bound=own)
        return ratio(body.top - varying, body.bottom) + ratio(const(scale), body.bottom) * best
