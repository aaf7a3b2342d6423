"""Normal forms for a sum of the digits of some numbers, and the reading of a word as an integer."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from certify.smt.digits import WIDE, div, mod, multiples
from certify.smt.terms import COMPOUND, ONE, ZERO, Atom, Monomial, Poly, poly, quotient, shortcuts, total

_MOST_PASSES = 8


def wrap(p: Poly, bits: int, signed: bool) -> Poly:
    """The integer that the low bits of `p` stand for."""
    half = 1 << bits - 1 if signed else 0
    if -half <= p.lo and p.hi < (1 << bits) - half and shortcuts():
        return p
    for monomial in p.terms:
        # A remainder worked out as `x - d * (x / d)` has the unwrapped `x` first, and the wrapped one inside.
        inner = monomial[0].args[0].atom if len(monomial) == 1 and monomial[0].kind == "div" else None
        wrapped = inner and inner.kind == "mod" and inner.args[1].value == 1 << bits
        if inner and wrapped and (other := tidy(p - inner.args[0] + inner.poly)).size < p.size:
            return wrap(other, bits, signed)
    return mod(p + half, 1 << bits) - half


def expand(p: Poly) -> Poly:
    """The same value with quotients in place of remainders, in which form the digits of one number cancel."""
    if not p.marks & COMPOUND:
        return p
    if p.expanded is None:
        p.expanded = total(_expand_monomial(m) * c for m, c in p.terms.items())
    return p.expanded


def _expand_monomial(monomial: Monomial) -> Poly:
    result = poly({tuple(atom for atom in monomial if atom.kind != "mod"): 1})
    for atom in monomial:
        if atom.kind == "mod":
            numerator, divisor = atom.args
            whole = div(numerator, divisor)
            # A quotient may itself be rewritten to a remainder, but only to one with a smaller divisor.
            result *= expand(numerator) - expand(divisor) * (whole if whole.atom is atom else expand(whole))
    return result


def as_digit(atom: Atom) -> tuple[Poly, Poly, Poly | None]:
    """An atom as `number / weight % modulus`."""
    number, weight, modulus = atom.poly, ONE, None
    if atom.kind == "mod":
        number, modulus = atom.args
    if (inner := number.atom) and inner.kind == "div" and (modulus is None or min(modulus.lo, inner.args[1].lo) > 0):
        number, weight = inner.args
    return number, weight, modulus


def magnitude(p: Poly) -> int:
    """A term's value if everything in it were large, which orders strides as they usually are."""
    return sum(c * prod((1 << 40) + (atom.serial << 20) for atom in m) for m, c in p.terms.items())


def tidy(p: Poly) -> Poly:
    """The same value in digits that do not overlap, and as few as will do.

    `x - d * (x / d)` becomes `x % d`, `x + x / d` is `x % d + (d + 1) * (x / d)`, and `d * (x / d) + x % d` is `x`.
    """
    if not p.marks & COMPOUND or len(p.terms) < 2:
        return p
    if p.tidied is None:
        result = p
        for _ in range(_MOST_PASSES):
            if (other := _tidier(result)) is result:
                break
            result = other
        p.tidied = result
    return p.tidied


def _tidier(p: Poly) -> Poly:
    numbers: dict[Poly, dict[Atom, None]] = {}
    for monomial in p.terms:
        for atom in monomial:
            if atom.kind in ("div", "mod"):
                numbers.setdefault(as_digit(atom)[0], {})[atom] = None
    for number, digits in numbers.items():
        narrow = [atom for atom in digits if not _is_wide(atom)]
        for chosen in [list(digits), narrow] if 0 < len(narrow) < len(digits) else [list(digits)]:
            factor = _factor_of(number, p)
            plain = all(atom in narrow for atom in chosen)
            constant = plain and factor.value is not None and all(atom.args[1].value for atom in chosen)
            if factor is not ZERO:
                other = _regrouped(p, number, factor, chosen)
                if other is not p and (constant or _length(other) <= _length(p) - (not plain)):
                    return other
            if len(chosen) > 1:
                other = _regrouped(p, number, ZERO, chosen)
                if other is not p and (plain or _length(other) < _length(p)):
                    return other
    return p


def _length(p: Poly) -> int:
    return len(p.terms) - (p.const != 0)


def _is_wide(atom: Atom) -> bool:
    _, weight, modulus = as_digit(atom)
    return max(weight.value or 0, (modulus and modulus.value) or 0) >= WIDE


def _factor_of(number: Poly, p: Poly) -> Poly:
    """What the number is multiplied by in a sum, where all its terms are there."""
    variable = number.where(bool)
    lead = max(variable.terms, key=lambda m: [atom.serial for atom in m[::-1]], default=())
    rests = ((quotient(m, lead), c) for m, c in p.terms.items() if lead and c % variable.terms[lead] == 0)
    parts = [poly({rest: c // variable.terms[lead]}) for rest, c in rests if rest is not None]
    return total(part for part in parts if all(p.terms.get(m) == c for m, c in (part * variable).terms.items()))


def _regrouped(p: Poly, number: Poly, factor: Poly, digits: Sequence[Atom]) -> Poly:
    """Cuts `factor * number` and these digits of it at every place where one ends, and joins what then fits."""
    spans = {atom: (weight, modulus and weight * modulus) for atom in digits for _, weight, modulus in [as_digit(atom)]}
    places = [ONE]
    for place in sorted(dict.fromkeys(end for span in spans.values() for end in span if end), key=magnitude):
        radix, rest = multiples(place, places[-1])
        if rest is ZERO and radix is not ONE and (len(places) == 1 or min(radix.lo, places[-1].lo) > 0):
            places.append(place)
    rest, weights = p - factor * number, [factor * place for place in places]
    for atom, (low, high) in spans.items():
        if low in places and (high is None or high in places):
            own = poly({q: c for m, c in rest.terms.items() if (q := quotient(m, (atom,))) is not None})
            rest -= own * atom.poly
            for at in range(places.index(low), places.index(high) if high else len(places)):
                weights[at] += own * multiples(places[at], low)[0]
    start = 0
    for end in range(1, len(places) + 1):
        span = multiples(places[end], places[start])[0] if end < len(places) else None
        if span is None or weights[end] is not weights[start] * span:
            if weights[start] is not ZERO:
                high = div(number, places[start])
                rest += (mod(high, span) if span else high) * weights[start]
            start = end
    return rest
