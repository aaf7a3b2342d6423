"""Ratios of formal polynomials. Their variables stand for reals, so nothing may be concluded from their bounds."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from certify.smt.terms import ONE, ZERO, Atom, Monomial, Poly, const, poly, quotient
from certify.spec.records import record

_MOST_PRODUCTS = 40_000


class UnsupportedError(Exception):
    """A value may not be a finite real, or is too large to work with."""


@record
class Ratio:
    top: Poly
    bottom: Poly = ONE

    def __add__(self, other: Ratio) -> Ratio:
        if self.bottom is other.bottom:
            return ratio(self.top + other.top, self.bottom)
        return ratio(_times(self.top, other.bottom) + _times(other.top, self.bottom), _times(self.bottom, other.bottom))

    def __mul__(self, other: Ratio) -> Ratio:
        return ratio(_times(self.top, other.top), _times(self.bottom, other.bottom))

    def __neg__(self) -> Ratio:
        return Ratio(-self.top, self.bottom)

    @property
    def number(self) -> Fraction | None:
        top, bottom = self.top.value, self.bottom.value
        return None if top is None or bottom is None else Fraction(top, bottom)

    def equals(self, other: Ratio) -> bool:
        return self == other or _times(self.top, other.bottom) is _times(other.top, self.bottom)


def _times(a: Poly, b: Poly) -> Poly:
    if len(a.terms) * len(b.terms) > _MOST_PRODUCTS:
        raise UnsupportedError
    return a * b


def ratio(top: Poly, bottom: Poly) -> Ratio:
    if top is ZERO or bottom is ONE:
        return Ratio(top)
    shared = common_factor((*top.terms, *bottom.terms))
    scale = math.gcd(top.content(), bottom.content())
    return Ratio(divided(top, shared).exactly(scale), divided(bottom, shared).exactly(scale))


def multiple(a: Ratio, b: Ratio) -> Ratio | None:
    """The number that the first is of the second, if it is one."""
    top, bottom = _times(a.top, b.bottom), _times(b.top, a.bottom)
    for monomial, coefficient in [*bottom.terms.items()][:1]:
        number = ratio(const(top.terms.get(monomial, 0) * (1 if coefficient > 0 else -1)), const(abs(coefficient)))
        return number if a.equals(number * b) else None
    return None


def divided_out(a: Ratio) -> tuple[Ratio, Ratio]:
    """A polynomial over a number, and the rest, of whose terms the leading one of the denominator divides none."""
    whole, top, scale = ZERO, a.top, 1
    lead, size = max(a.bottom.terms.items(), key=lambda term: (len(term[0]), sorted(x.serial for x in term[0])))
    if not lead:
        return a, Ratio(ZERO)
    while found := poly({q: c for m, c in top.terms.items() if (q := quotient(m, lead)) is not None}).terms:
        whole, top, scale = whole * size + poly(found), top * size - _times(poly(found), a.bottom), scale * size
    return Ratio(whole, const(scale)), ratio(top, a.bottom * scale)


def common_factor(monomials: tuple[Monomial, ...], keep: Callable[[Atom], object] = lambda atom: True) -> Monomial:
    first = [atom for atom in dict.fromkeys(monomials[0]) if keep(atom)]
    return tuple(atom for atom in first for _ in range(min(m.count(atom) for m in monomials)))


def divided(p: Poly, factor: Monomial) -> Poly:
    return poly({quotient(m, factor) or (): c for m, c in p.terms.items()}) if factor else p
