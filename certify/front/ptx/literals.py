"""Gives PTX's constants the integer or float type of the place where they stand."""

from __future__ import annotations

import math
import struct
from contextlib import suppress
from fractions import Fraction

from certify.front.ptx.constants import BadConstant, Constant, Disputed, Integer, Single, evaluate
from certify.spec.floats import infinity, to_bits
from certify.spec.types import F32


def integer_value(text: str) -> int | None:
    """The value of an integer constant expression, if the text is one."""
    with suppress(BadConstant, Disputed):
        return signed(evaluate(text))
    return None


def float_pattern(text: str, bits: int) -> int | None:
    """The bits of a float constant expression as an f32 or an f64, if the text is one."""
    with suppress(BadConstant, Disputed):
        return pattern(evaluate(text), bits)
    return None


def signed(constant: Constant) -> int | None:
    """An integer's 64 bits as an `.s64`, so that `~3` is the offset -4."""
    return (constant.value + 2**63) % 2**64 - 2**63 if isinstance(constant, Integer) else None


def pattern(constant: Constant, bits: int) -> int | None:
    """A float's bits as an f32 or an f64. A decimal is a double first, and `0f` is an f32 alone."""
    if isinstance(constant, Single):
        return constant.pattern if bits == 32 else None
    if isinstance(constant, Integer) or bits not in (32, 64):
        return None
    double = int.from_bytes(struct.pack(">d", constant))
    if bits == 64:
        return double
    if math.isnan(constant):
        magnitude = 0x7FC00000 | (double >> 29) % 2**23
    else:
        magnitude = infinity(F32) if math.isinf(constant) else to_bits(Fraction(abs(constant)), F32)
    return double >> 63 << 31 | magnitude
