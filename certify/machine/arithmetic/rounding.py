"""Bounds how far a computed float may lie from what the same operations give over the reals.

A number and its bound are the centre and radius of an interval. An infinite bound says that nothing is known.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from certify.machine.arithmetic.arrays import Array, some
from certify.machine.arithmetic.floats import FUNCTIONS, WHOLE, decode, largest, least_normal
from certify.spec.floats import FRACTION_BITS
from certify.spec.ops import Op
from certify.spec.types import F32, Type

MARGIN = 2.0
"""The simulator and a GPU may lie on opposite sides of the real value."""
_UNROUNDED = frozenset({"neg", "abs", "min", "max", "copysign"})
_RELATIVE = 2.0**-21
_APPROXIMATION = {"tanh": (2.0**-10, 0.0), "sin": (0.0, 2.0**-19), "cos": (0.0, 2.0**-19), "lg2": (2.0**-21, 2.0**-21)}
"""The relative and absolute error of each approximation that is worse than 2 ** -21 of its result."""


def epsilon(type_: Type) -> float:
    return 2.0 ** -FRACTION_BITS[(type_.half or type_).name]


def inherited(name: str, xs: Sequence[Array], errors: Sequence[Array]) -> Array:
    """How far the errors of the operands can move the exact result."""
    result: Array
    match name:
        case "add" | "sub":
            result = errors[0] + errors[1]
        case "mul" | "fma":
            result = _times(xs[0], errors[1]) + _times(np.abs(xs[1]) + errors[1], errors[0]) + sum(errors[2:])
        case "div":
            room = np.abs(xs[1]) - errors[1]
            result = np.where(room > 0, (errors[0] + _times(xs[0] / xs[1], errors[1])) / room, np.inf)
        case "rcp":
            result = inherited("div", [np.ones(1), xs[0]], [np.zeros(1), errors[0]])
        case "sqrt" | "rsqrt" | "ex2" | "lg2" | "exp" | "log" | "tanh" | "log1p" | "expm1" | "erf":
            f, x, error = FUNCTIONS[name], xs[0], errors[0]
            result = np.where(error == 0, 0.0, np.abs(f(x + error) - f(x - error)))
        case "pow":
            result = np.where(errors[0] == 0, 0.0, (np.abs(xs[0]) + errors[0]) ** xs[1] - np.abs(xs[0]) ** xs[1])
        case "copysign":
            result = errors[1] + np.where(np.abs(xs[0]) < errors[0], 2 * np.abs(xs[1]), 0.0)
        case _:
            result = reduce(np.maximum, errors)
    return np.where(np.isnan(result), np.inf, result)


def rounded(name: str, xs: Sequence[Array], result: Array, type_: Type) -> Array:
    """The error of one rounding, and of a constant factor that was itself rounded."""
    if name in _UNROUNDED:
        return np.zeros(1)
    size = np.abs(result) + np.abs(xs[0] * xs[1]) if name == "fma" else np.abs(result)
    error = epsilon(type_) * (size + least_normal(type_))
    given = reduce(np.logical_or, [np.isinf(x) for x in xs])
    return np.where(np.isfinite(error), error, np.where(given & np.isinf(result), 0.0, np.inf))


def bound(op: Op, args: Sequence[Array], errors: Sequence[Array], result: Array, floors: bool = False) -> Array:
    """The bound for the result of a float operation. A pair has one bound for both halves.

    `floors` says that it is a multiply-add that is meant to round to a whole number.
    """
    if op.type.half:
        single, halves = replace(op, type=op.type.half), []
        for half, shift in enumerate((0, 16)):
            if op.name == "convert":
                operands, bounds = [args[1 - half]], [errors[1 - half]]
            else:
                operands, bounds = [(a >> shift).astype(np.uint16) for a in args], list(errors)
            halves.append(bound(single, operands, bounds, (result >> shift).astype(np.uint16)))
        larger: Array = np.maximum(*halves)
        return larger
    xs = [decode(a, op.source or op.type) for a in args]
    if "ftz" in op.flags and (source := op.source or op.type).is_float:
        errors = [error + flushed(x, source) for x, error in zip(xs, errors, strict=True)]
    if op.name == "cmp":
        slack = errors[0] + errors[1]
        return np.where((slack == 0) | (np.abs(xs[0] - xs[1]) > MARGIN * slack), 0.0, np.inf)
    if op.name == "round" or not op.type.is_float:
        return stepped(op.mode, xs[0], errors[0])
    x, carried = decode(result, op.type), inherited(op.name, xs, errors)
    error: Array = carried + rounded(op.name, xs, x, op.type)
    if "tf32" in op.flags:
        error = error + np.where(np.isfinite(x), 2.0**-10 * (np.abs(x) + least_normal(op.type)), 0.0)
    if "approx" in op.flags:
        relative, absolute = _APPROXIMATION.get(op.routine or op.name, (_RELATIVE, 0.0))
        error = error + _times(np.where(np.isinf(x), 0.0, x), np.array([relative])) + absolute
    if "ftz" in op.flags:
        error = error + least_normal(op.type)
    if op.mode:  # Directed rounding can turn an overflow into the largest number.
        error = np.where(np.abs(x) == largest(op.type), np.inf, error)
    if floors:
        whole = np.abs(np.abs(x) * epsilon(op.type) - 1.5) < 0.5
        error = np.where(whole, stepped(op.mode, xs[0] * xs[1] + xs[2], carried), error)
    return np.where(is_certain(op.name, xs, errors, x), 0.0, error)


def chained(factors: Sequence[Array], errors: Sequence[Array], sums: Array) -> Array:
    """What a chain of approximate multiply-adds in f32 adds to the bound. Each array has a row for each of them."""
    (a, b), size = factors, np.abs(sums)
    own = epsilon(F32) * (size + np.abs(a * b) + least_normal(F32)) + _RELATIVE * size
    own = own * ((sums != 0) | (a * b != 0))
    result: Array = (own + inherited("mul", factors, errors) if some(errors[0]) or some(errors[1]) else own).sum(axis=0)
    return result


def is_certain(name: str, xs: Sequence[Array], errors: Sequence[Array], result: Array) -> Array:
    """Where a zero, an infinity or a NaN is no matter of rounding, as `exp(-inf)`, `1 / 0` and `inf - inf` are not."""
    certain: Array = (result == 0) | ~np.isfinite(result)
    if not some(certain) or name not in (*FUNCTIONS, "convert"):
        return np.zeros(1, bool)
    factors = xs[:2] if name == "fma" else xs
    limit = reduce(np.logical_or, [*map(np.isinf, xs), *(x == 0 for x in factors)])
    # Any other zero may be an underflow, and any other infinity an overflow.
    certain &= limit | np.isnan(result) | ((result == 0) & (name in ("add", "sub")))
    certain &= np.isfinite(sum(errors))
    ends = ((x - MARGIN * e, x + MARGIN * e) if some(e) else (x,) for x, e in zip(xs, errors, strict=True))
    for corner in product(*ends) if some(certain) else ():
        exact = FUNCTIONS.get(name, np.positive)(*corner)
        certain &= (exact == result) | (np.isnan(exact) & np.isnan(result))
    carried = reduce(np.logical_or, [np.isnan(x) & (e == 0) for x, e in zip(xs, errors, strict=True)])
    return np.where(carried, np.isnan(result), certain)


def flushed(x: Array, type_: Type) -> Array:
    """What is lost where subnormal operands are taken for 0."""
    return np.where(np.abs(x) < least_normal(type_), np.abs(x), 0.0)


def stepped(mode: str, x: Array, error: Array) -> Array:
    whole = WHOLE[mode]
    return np.where((error == 0) | (whole(x - MARGIN * error) == whole(x + MARGIN * error)), 0.0, np.inf)


def _times(x: Array, error: Array) -> Array:
    return np.where((error == 0) | (x == 0), 0.0, np.abs(x) * error)
