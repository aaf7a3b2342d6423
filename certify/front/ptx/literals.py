"""Reads PTX's integer and float constants."""

from __future__ import annotations

import math
import re
import struct
from fractions import Fraction

from certify.spec.floats import infinity, to_bits
from certify.spec.types import F32, F64

_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|[1-9][0-9]{0,19})U?|(0[0-7]{0,22})U?")
_PATTERN = re.compile(r"(-?)0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))")
_DECIMAL = re.compile(r"-?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")


def integer_value(text: str) -> int | None:
    """The value of an integer constant, or of a sum of products of them."""
    total = 0
    for term in re.sub(r"(?<=\w)-", "+-", text).split("+"):
        product = 1
        for factor in term.split("*"):
            digits = factor.lstrip("-")
            found = _INTEGER.fullmatch("32" if digits == "WARP_SZ" else digits)
            if not found:
                return None
            product *= (int(found[1], 0) if found[1] else int(found[2], 8)) * (-1) ** (len(factor) - len(digits))
            if product.bit_length() > 128:
                return None
        total += product
    return total


def float_pattern(text: str, bits: int) -> int | None:
    """The bits of a float constant as an f32 or an f64. A decimal is a double first, and `0f` is an f32 alone."""
    if bits not in (32, 64):
        return None
    if found := _PATTERN.fullmatch(text):
        digits = found[2] or found[3]
        pattern = int(digits, 16) ^ (bool(found[1]) << 4 * len(digits) - 1)
        if 4 * len(digits) == bits:
            return pattern
        if found[2]:
            return None
        value: float = struct.unpack(">d", pattern.to_bytes(8))[0]
    elif _DECIMAL.fullmatch(text):
        value = float(text)
    else:
        return None
    type_ = F32 if bits == 32 else F64
    if math.isnan(value):
        return (1 << bits - 1) - 1
    magnitude = infinity(type_) if math.isinf(value) else to_bits(Fraction(abs(value)), type_)
    return magnitude | (math.copysign(1, value) < 0) << bits - 1
