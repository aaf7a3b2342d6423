"""Float arithmetic for the oracle: rounded to f32 as IEEE 754 says, or over the reals in exact rationals.

Over the reals, a Python float is an infinity, a NaN for what has no value, or an inexact exponential or root.
"""

import math
import operator
import struct
from fractions import Fraction
from functools import reduce

REAL = "~="
"""The name that is true among a kernel's names if its formulas hold over the reals."""
_RINGS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


class Largest(Fraction):
    """A maximum that remembers its candidates, so that a missing one can be made to matter."""

    __slots__ = ("among",)


def candidates(value):
    return value.among if isinstance(value, Largest) else frozenset([value]) - {-math.inf}


def is_float(value):
    return not isinstance(value, (int, str))


def literal(number, real):
    return Fraction(number) if real and math.isfinite(number) else rounded(number)


def rounded(value, code="f"):
    try:
        return struct.unpack(code, struct.pack(code, value))[0]
    except OverflowError:
        return math.copysign(math.inf, value)


def _fused(a, b, c):
    """The sum goes to the odd neighbour among doubles, so that rounding it again does no harm."""
    near = a * b + c
    if math.isfinite(near):
        error = Fraction(a * b) + Fraction(c) - Fraction(near)
        if error and not struct.pack("<d", near)[0] & 1:
            return math.nextafter(near, math.inf if error > 0 else -math.inf)
    return near


def _extreme(head, values, real):
    numbers = [value for value in values if value == value]
    if not numbers or (real and len(numbers) < len(values)):
        return math.nan
    best = (max if head == "max" else min)(numbers, key=None if real else lambda v: (v, math.copysign(1, v)))
    if head == "max" and isinstance(best, Fraction):
        best = Largest(best)
        best.among = frozenset().union(*map(candidates, numbers))
    return best


def _unrounded(head, values, real):
    a, b, c = [*values, None, None][:3]
    match head:
        case "+" | "-" | "*":
            return -a if b is None else reduce(_RINGS[head], values)
        case "fma":
            return a * b + c if real else _fused(a, b, c)
        case "/":
            return a / b if b else math.nan if real else a * math.copysign(math.inf, b)
        case "min" | "max":
            return _extreme(head, values, real)
        case "abs":
            return abs(a)
        case "sqrt":
            return math.sqrt(a) if a >= 0 else math.nan
        case "rsqrt":
            return a**-0.5 if a > 0 else math.nan
        case "exp" | "ex2":
            return math.inf if a > 700 else math.exp(a) if head == "exp" else 2.0 ** float(a)
        case "f32" | "f16":
            return literal(a, real) if real or head == "f32" else rounded(a, "e")
    raise NotImplementedError(head)


def apply(head, values, real):
    if head == "i32":
        return 0 if values[0] != values[0] else int(max(-(2**31), min(values[0], 2**31 - 1)))
    result = _unrounded(head, [literal(v, real) if isinstance(v, int) else v for v in values], real)
    return result if real else rounded(result)


def same(a, b, real):
    """Over the reals, anything will do where the formula, `b`, has no value."""
    if not real:
        return repr(a) == repr(b)
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return a == b
    return not math.isfinite(b) or math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-11)
