"""Builds quotients and remainders, splitting an index into its digits wherever their ranges allow."""

from __future__ import annotations

from collections.abc import Callable
from math import gcd, inf, prod

from certify.smt.hints import division
from certify.smt.terms import (
    ONE,
    ZERO,
    Atom,
    Bound,
    Interval,
    Poly,
    const,
    make_atom,
    poly,
    remembered,
    shortcuts,
    total,
)

Bounds = Callable[[Poly], Interval]
"""Bounds on terms. What is built with tighter ones than the static is right only where they hold."""

WIDE = 1 << 15
"""A constant divisor from here on more likely comes from a register's width than from an index's layout."""


def static_range(p: Poly) -> Interval:
    return p.lo, p.hi


def div(p: Poly, divisor: Poly | int, ranges: Bounds = static_range) -> Poly:
    return _divide(p, divisor, ranges, remainder=False)


def mod(p: Poly, divisor: Poly | int, ranges: Bounds = static_range) -> Poly:
    return _divide(p, divisor, ranges, remainder=True)


def field(p: Poly, start: int, bits: int) -> Poly:
    return mod(div(p, 1 << start), 1 << bits)


def as_digit(atom: Atom) -> tuple[Poly, Poly, Poly | None]:
    """An atom as `number / weight % modulus`."""
    number, weight, modulus = atom.poly, ONE, None
    if atom.kind == "mod":
        number, modulus = atom.args
    if (inner := number.atom) and inner.kind == "div" and (modulus is None or min(modulus.lo, inner.args[1].lo) > 0):
        number, weight = inner.args
    return number, weight, modulus


@remembered
def _divide(p: Poly, divisor: Poly | int, ranges: Bounds, remainder: bool) -> Poly:
    d = divisor if isinstance(divisor, int) else divisor.value
    if d is None:
        assert isinstance(divisor, Poly)
        return _by_term(p, divisor, ranges, remainder)
    if d == 0:
        return p if remainder else ZERO
    if d < 0:
        return -_mod_const(-p, -d, ranges) if remainder else _div_const(-p, -d, ranges)
    return (_mod_const if remainder else _div_const)(p, d, ranges)


@remembered
def multiples(p: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    """Some `q` and `r` with `p = divisor * q + r`, where `q` takes the monomials that are plainly multiples."""
    whole = division.whole_part(p, divisor)
    return whole, p - whole * divisor


def floor(value: Bound, d: int) -> Bound:
    return value // d if isinstance(value, int) else value


def _one_bucket(p: Poly, d: int, ranges: Bounds) -> int | None:
    if d >= WIDE and p.value is None and not shortcuts():
        return None
    lo, hi = ranges(p)
    return int(lo // d) if isinstance(lo, int) and floor(lo, d) == floor(hi, d) else None


def _low_digit(p: Poly, d: int, ranges: Bounds) -> tuple[int, Poly, Poly] | None:
    """A divisor `g` of `d`, with `p = g * high + low` and `0 <= low < g`."""
    radices = {gcd(d, c) for m, c in p.terms.items() if m}
    for radix in sorted(radices - {1, d}, reverse=True):
        low = poly({m: c for m, c in p.terms.items() if not m or c % radix})
        if (bucket := _one_bucket(low, radix, ranges)) is not None:
            low -= bucket * radix
            return radix, (p - low).exactly(radix), low
    return None


def _between_two(p: Poly, function: Callable[[int], int]) -> Poly | None:
    """Any function of one bit is linear in it."""
    for monomial, coefficient in p.terms.items() if len(p.terms) == 1 + (p.const != 0) else ():
        if len(monomial) == 1 and (monomial[0].lo, monomial[0].hi) in ((0, 1), (-1, 0)):
            sign = int(monomial[0].lo + monomial[0].hi)
            step = function(p.const + coefficient * sign) - function(p.const)
            return monomial[0].poly * (step * sign) + function(p.const)
    return None


def _div_const(p: Poly, d: int, ranges: Bounds) -> Poly:
    if d == 1:
        return p
    if (bucket := _one_bucket(p, d, ranges)) is not None:
        return const(bucket)
    if merged := _merge_quotients(p, d):
        return _div_const(*merged, ranges)
    if simple := _unscale(p, d, ranges):
        return _div_const(*simple, ranges)
    whole, rest = multiples(p, const(d))
    if (bucket := _one_bucket(rest, d, ranges)) is not None:
        return whole + bucket
    if line := _between_two(rest, lambda value: value // d):
        return whole + line
    if digit := _low_digit(rest, d, ranges):
        return whole + _div_const(digit[1], d // digit[0], ranges)
    if merged := _merge_quotients(rest, d) or _unscale(rest, d, ranges):
        return whole + _div_const(*merged, ranges)
    if (atom := rest.atom) and atom.kind == "mod" and (outer := atom.args[1].value) and outer % d == 0:
        return whole + _mod_const(_div_const(atom.args[0], d, ranges), outer // d, ranges)
    return whole + make_atom("div", (rest, const(d)), None, floor(rest.lo, d), floor(rest.hi, d))


def _merge_quotients(p: Poly, d: int) -> tuple[Poly, int] | None:
    """Turns two divisions into one, where the inner stands alone or is a step of a division by multiplying."""
    inner = [(m[0], c) for m, c in p.terms.items() if len(m) == 1 and m[0].kind == "div" and m[0].args[1].value]
    if len(p.terms) == 1 + (p.const != 0) or any(_is_scaled(atom) for atom, _ in inner):
        for atom, coefficient in sorted(inner, key=lambda pair: pair[0].args[1].const):
            if coefficient == 1:
                return atom.args[0] + (p - atom.poly) * atom.args[1], d * atom.args[1].const
    return None


def _is_scaled(atom: Atom) -> bool:
    numerator, d = atom.args
    return d.const >= WIDE and gcd(*(c for m, c in numerator.terms.items() if m)) > 16


def _unscale(p: Poly, d: int, ranges: Bounds) -> tuple[Poly, int] | None:
    """Recovers `x / 10` from `x * 3435973837 / 2**35`, if the two agree over the whole range of `x`.

    With a/b <= m/d, the excess x * (m/d - a/b) cannot carry a * x / b past an integer while it is under 1/b.
    """
    m = p.content()
    if d < 256 or d & d - 1 or m // gcd(m, d) < 16:
        return None
    x = p.exactly(m)
    lo, hi = ranges(x)
    if lo < 0 or hi == inf:
        return None
    for a, b in division.convergents(m, d):
        if a and 0 < b * 2 <= d // gcd(m, d) and 0 <= (m * b - a * d) * hi < d:
            return x * a, b
    return None


def _mod_const(p: Poly, d: int, ranges: Bounds) -> Poly:
    rest = multiples(p, const(d))[1]
    if (bucket := _one_bucket(rest, d, ranges)) is not None:
        return rest - bucket * d
    if line := _between_two(rest, lambda value: value % d):
        return line
    if digit := _low_digit(rest, d, ranges):
        radix, high, low = digit
        return _mod_const(high, d // radix, ranges) * radix + low
    for m, c in rest.terms.items():
        if len(m) == 1 and m[0].kind == "mod" and (inner := m[0].args[1].value) and c * inner % d == 0:
            return _mod_const(rest + (m[0].args[0] - m[0].poly) * c, d, ranges)
    if d == 2 and rest.const:
        return 1 - _mod_const(rest - 1, 2, ranges)
    return make_atom("mod", (rest, const(d)), None, 0, d - 1)


def congruent(p: Poly, d: int) -> Poly:
    """A term with the same remainder by `d`. In `c * y * (x % m)`, `x % m` becomes `x` if `d` divides `c * m`."""

    def whole(atom: Atom, left: int) -> Poly:
        modulus = atom.args[1].value if atom.kind == "mod" else None
        return congruent(atom.args[0], left) if modulus and modulus % left == 0 else atom.poly

    return total(prod((whole(atom, d // gcd(d, c)) for atom in m), start=const(c)) for m, c in p.terms.items())


@remembered
def with_each_side(p: Poly) -> list[Poly]:
    """For a sum that adds one minimum, the sums with either argument in its place. It is the less of the two."""
    least = [(m[0], c) for m, c in p.terms.items() if c > 0 and len(m) == 1 and m[0].kind == "min"]
    return [p + (arg - atom.poly) * c for atom, c in least for arg in atom.args] if len(least) == 1 else []


def divisor_range(p: Poly) -> Interval:
    """Its static bounds, which are tighter for the width of a tile, such as `min(left + 32, n) - left`."""
    sides = with_each_side(p) or [p]
    return max(p.lo, min(side.lo for side in sides)), min(p.hi, *(side.hi for side in sides))


def _by_term(p: Poly, divisor: Poly, ranges: Bounds, remainder: bool) -> Poly:
    whole, (least, most) = ZERO, divisor_range(divisor)
    if max(least, ranges(divisor)[0]) > 0:
        whole, p = multiples(p, divisor)
        if ranges(p)[0] >= 0 and ranges(divisor - p)[0] > 0:
            return p if remainder else whole
        if (factor := divisor.content()) > 1:
            high, divisor = _div_const(p, factor, ranges), divisor.exactly(factor)
            part = _by_term(high, divisor, ranges, remainder)
            return part * factor + _mod_const(p, factor, ranges) if remainder else whole + part
        if remainder and (inner := _inner_remainder(p, divisor)):
            return _by_term(p + (inner.args[0] - inner.poly) * p.terms[(inner,)], divisor, ranges, remainder)
        if nested := _nested(p, divisor, ranges, remainder):
            return nested if remainder else whole + nested
    if remainder:
        lo, hi = (0, most - 1) if least > 0 else (min(least, p.lo, 0), max(most, p.hi, 0))
        return make_atom("mod", (p, divisor), None, lo, min(hi, p.hi) if p.lo >= 0 and least >= 0 else hi)
    return whole + make_atom("div", (p, divisor), None, *quotient_range((p.lo, p.hi), (least, most)))


def _inner_remainder(p: Poly, divisor: Poly) -> Atom | None:
    return next((m[0] for m in p.terms if len(m) == 1 and m[0].kind == "mod" and m[0].args[1] is divisor), None)


def _nested(p: Poly, divisor: Poly, ranges: Bounds, remainder: bool) -> Poly | None:
    """Writes the digits of a number one way, however they were taken off: as `x / a % b` and `x / (a * b)`."""
    if p.atom is None or p.atom.kind not in ("div", "mod") or p.atom.args[1].value is not None:
        return None
    number, inner = p.atom.args
    if ranges(inner)[0] <= 0:
        return None
    if p.atom.kind == "div":
        return None if remainder else _divide(number, inner * divisor, ranges, remainder=False)
    radix, rest = multiples(inner, divisor)
    if rest is not ZERO:
        return None
    return mod(number, divisor, ranges) if remainder else mod(div(number, divisor, ranges), radix, ranges)


def quotient_range(p: Interval, divisor: Interval) -> Interval:
    if divisor[0] < 0:
        most = max(-p[0], p[1])
        return -most, most
    least = max(int(divisor[0]), 1)
    positive = 0 < divisor[0] <= divisor[1]  # Contradictory facts give a range with nothing in it.
    lo = floor(p[0], divisor[1]) if p[0] >= 0 and positive and isinstance(divisor[1], int) else 0
    return (floor(p[0], least) if p[0] < 0 else lo), max(floor(p[1], least), 0)
