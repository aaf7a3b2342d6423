"""Lets a literal of a kernel stand for a constant of the formula that rounds to it, as 0.33333334 does for 1 / 3.

The formula's constant itself is never rounded: its error could then cancel against another constant, or be all of it.
"""

from __future__ import annotations

import decimal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import product
from typing import NamedTuple

from certify.core.model.binders import reductions_in
from certify.core.model.floats import EXACT
from certify.core.reals.reading import Choice, Real, Step, is_operation, operands, read
from certify.smt.rewrite import atoms
from certify.smt.terms import const
from certify.spec.contract import Formula
from certify.spec.expr import Number, walk
from certify.spec.floats import FRACTION_BITS, from_bits, infinity, to_bits
from certify.spec.types import F32, F64, Type

_MOST_ULPS = 4
"""By which rounding at each step may miss the nearest float."""
_DIGITS = decimal.Context(prec=120, Emax=400, Emin=-400)


def _irrational(name: str, x: Fraction) -> Fraction:
    return Fraction(getattr(_DIGITS, name)(_DIGITS.divide(x.numerator, x.denominator)))


_FUNCTIONS: dict[str, Callable[..., Fraction]] = {
    **EXACT,
    **{own: partial(_irrational, name) for own, name in (("sqrt", "sqrt"), ("exp", "exp"), ("log", "ln"))},
    "rsqrt": lambda x: 1 / _irrational("sqrt", x),
}


class Constant(NamedTuple):
    value: Fraction
    least: Fraction
    most: Fraction
    """What a compiler may make of it, which rounds each step and starts from the decimals that were written."""
    types: frozenset[Type]


Decimals = Mapping[Real, Sequence[Fraction]]
"""For each literal of the formulas, the numbers that were written for it."""


def decimals(formulas: Iterable[Formula]) -> Decimals:
    found: dict[Real, list[Fraction]] = {}
    for node in (node for formula in formulas for node in walk(formula.value)):
        if isinstance(node, Number) and node.type:
            for number in (Fraction(node.value), -Fraction(node.value)):
                found.setdefault(Real(const(to_bits(number, node.type)), node.type), []).append(number)
    return found


def constant(x: Real, written: Decimals) -> Constant | None:
    """None unless it is a number that depends on nothing."""
    found, types = read(x), frozenset(filter(None, [x.type]))
    if isinstance(found, Fraction):
        ends = [found, *written.get(x, ())]
        return Constant(found, min(ends), max(ends), types)
    if not isinstance(found, Step) or found.name not in _FUNCTIONS or x.type is None:
        return None
    args = [own for operand in found.operands if (own := constant(operand, written))]
    with suppress(ArithmeticError):
        if len(args) == len(found.operands):
            function, corners = _FUNCTIONS[found.name], product(*((arg.least, arg.most) for arg in args))
            ends = [from_bits(to_bits(function(*corner), x.type), x.type) or Fraction(0) for corner in corners]
            types = types.union(*(arg.types for arg in args))
            return Constant(function(*(arg.value for arg in args)), min(ends), max(ends), types)
    return None


def literals(x: Real) -> Iterator[Real]:
    """All that a value holds, without their signs."""
    pending = [x, *(Real(found.body, found.type) for found in reductions_in(x.bits))]
    pending += (own for atom in atoms([x.bits]) if is_operation(atom) for own in operands(atom))
    seen: set[Real] = set()
    while pending:
        if (x := pending.pop()) not in seen and x.type and isinstance(found := read(x), Fraction | Choice):
            seen.add(x)
            pending += (found.yes, found.no) if isinstance(found, Choice) else ()
            yield from [unsigned(x)] if isinstance(found, Fraction) else ()


def unsigned(x: Real) -> Real:
    assert x.type
    return x._replace(bits=x.bits - (x.bits.const & 1 << x.type.bits - 1))


def confirmed(pairs: Mapping[Real, Real], expected: Real, written: Decimals) -> dict[Real, Real]:
    """Those of some positive literals that may stand for their constants.

    No two different literals may become one number, whether the formula or the kernel holds the other.
    """
    held, nearest = set(literals(expected)) if pairs else set(), {}
    for x, meant in pairs.items():
        # A constant is worked out no more coarsely than the literal or the formula is.
        types, found = {x.type, F32, F64, *(own.type for own in held)}, constant(meant, written)
        if x.type and x not in (*held, *literals(meant)) and found and found.types <= types and rounds_to(found, x):
            nearest[x] = x._replace(bits=const(to_bits(found.value, x.type)))
    shared = {own for own, count in Counter(nearest.values()).items() if count > 1} | held
    return {x: pairs[x] for x, own in nearest.items() if own == x or own not in shared}


def rounds_to(found: Constant, literal: Real) -> bool:
    """Only normal numbers: zero, a subnormal or an infinity may be far from what was rounded to it."""
    bits, type_ = literal.bits.value, literal.type
    if bits is None or type_ is None or not 1 << FRACTION_BITS[type_.name] <= bits < infinity(type_):
        return False
    if not isinstance(number := read(literal), Fraction):
        return False
    coarsest = min(found.types | {type_}, key=lambda own: FRACTION_BITS[own.name])
    is_near = abs(to_bits(number, coarsest) - to_bits(found.value, coarsest)) <= _MOST_ULPS
    return bits == to_bits(found.value, type_) or (is_near and found.least <= number <= found.most)
