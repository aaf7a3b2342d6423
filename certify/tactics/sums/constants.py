"""Guesses which product of a formula's constants a compiler has folded into each literal of a kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

from certify.core.model.context import Context
from certify.core.model.floats import Floats, is_constant
from certify.core.reals.constants import Decimals, constant, decimals, literals, rounds_to, unsigned
from certify.core.reals.reading import Real, make, read, results
from certify.smt.terms import Poly, const
from certify.spec import ir
from certify.spec.expr import Number, walk
from certify.spec.floats import FRACTION_BITS, to_bits
from certify.spec.types import BF16, F16, F32, F64, Type

_MOST_CONSTANTS = 12
_FACTORS = {16: 1, 32: 3, 64: 3}
"""A short literal is near some long product by chance."""
_NEAR = 8


class _Factor(NamedTuple):
    x: Real
    value: Fraction
    power: int


def constants(context: Context, computed: Real, expected: Real) -> dict[Real, Real]:
    written = set(literals(expected))
    own = [
        x for x in dict.fromkeys([*literals(computed), *_in_code(context.kernel), *_given(context)]) if x not in written
    ]
    numbers = {x: number for x in own if isinstance(number := read(x), Fraction) and 1e-36 < number < 1e36}
    if not numbers:
        return {}
    made = [x for x in results(expected.bits) if is_constant(x.bits)]
    sources = [*made, *sorted(written, key=lambda x: x.bits.const)][:_MOST_CONSTANTS]
    products = list(_products(context.floats, sources))
    found = {
        x: _meant(context.floats, x, number, products, decimals(context.contract.ensures))
        for x, number in numbers.items()
    }
    return {x: meant for x, meant in found.items() if meant is not None}


def _in_code(kernel: ir.Kernel) -> Iterator[Real]:
    """A literal in a loop is not yet part of any value. One that is only moved has no type."""
    for s in ir.walk(kernel.body):
        if isinstance(s, ir.Assign) and (s.op.type.is_float or s.op.name in ("mov", "select")):
            given = (arg for arg in s.args if isinstance(arg, ir.Const))
            for arg, type_ in ((arg, t) for arg in given for t in (F16, BF16, F32, F64) if t.bits == arg.bits):
                yield unsigned(Real(const(arg.value % (1 << arg.bits)), type_))


def _given(context: Context) -> Iterator[Real]:
    """The host may have folded constants too, and the contract then fixes an argument at the result."""
    for node in (node for test in context.contract.on_floats for node in walk(test)):
        if isinstance(node, Number) and node.type:
            yield unsigned(Real(const(to_bits(Fraction(node.value), node.type)), node.type))


def _products(floats: Floats, sources: Sequence[Real]) -> Iterator[tuple[float, tuple[_Factor, ...]]]:
    """The shortest first. A kernel that uses `ex2` or `lg2` folds ln(2) in too."""
    two = Real(const(to_bits(Fraction(2), F64)), F64)
    sources = [*sources, two, Real(make(floats, "log", F64, two.bits), F64)]
    values = {x: found.value for x in sources if (found := constant(x, {})) and 1e-36 < abs(found.value) < 1e36}
    factors = [_Factor(x, value, power) for power in (1, -1) for x, value in values.items() if abs(value) != 1]
    sizes = [abs(float(factor.value)) ** factor.power for factor in factors]
    for count in range(1, max(_FACTORS.values()) + 1):
        for chosen in combinations_with_replacement(range(len(factors)), count):
            yield math.prod(sizes[k] for k in chosen), tuple(factors[k] for k in chosen)


def _meant(
    floats: Floats, x: Real, number: Fraction, products: Sequence[tuple[float, tuple[_Factor, ...]]], written: Decimals
) -> Real | None:
    """None for a literal that is exactly such a product, or near none."""
    assert x.type
    size = float(number)
    slack = _NEAR * size * 2.0 ** -min(FRACTION_BITS[x.type.name], FRACTION_BITS["f32"])
    near = [factors for value, factors in products if abs(value - size) <= slack]
    shortest = (own for own in near if len(own) == len(near[0]))  # The root of 2 is also twice its inverse.
    if any(abs(math.prod(f.value**f.power for f in factors)) == number for factors in shortest):
        return None
    if x.type.bits > 16 and any(abs(known - size) <= slack for known in (math.log(2), 1 / math.log(2))):
        return None  # The core knows these two.
    near = [own for own in near if len(own) <= min(len(near[0]), _FACTORS[x.type.bits])]
    types = (F64, F32) if x.type == F64 else (x.type,)
    terms = (Real(_term(floats, t, own), t) for own in near for t in types)
    return next((term for term in terms if (found := constant(term, written)) and rounds_to(found, x)), None)


def _term(floats: Floats, type_: Type, factors: Sequence[_Factor]) -> Poly:
    def step(total: Poly, factor: _Factor) -> Poly:
        x, source = factor.x
        x = x if source == type_ else make(floats, "convert", type_, x, source=source)
        x = x if factor.value > 0 else make(floats, "neg", type_, x)
        return make(floats, "mul" if factor.power > 0 else "div", type_, total, x)

    return reduce(step, factors, const(to_bits(Fraction(1), type_)))
