"""Operations whose result at a cell depends only on their operands there."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from math import isfinite
from typing import Any

from certify.reference.algebra import UnreadableError, call, choice, kind_of
from certify.reference.readings.cells import Cell, Reading
from certify.spec.captures import View
from certify.spec.expr import Call, Expr
from certify.spec.types import EIGHT_BIT_FLOATS, F32, F64, PRED, TYPES

_HIGHEST_POWER = 8
_ROUNDS_TO_ITSELF = 20
"""From here on, the f32 of `log(1 + exp(x))` is `x`."""


def _numbers(cell: Cell, *operands: Any) -> list[Expr]:
    if cell.type == PRED:
        raise UnreadableError("arithmetic on booleans")
    return list(map(cell, operands))


def _sum(op: str, cell: Cell, a: Any, b: Any, alpha: Any = 1) -> Expr:
    x, y = _numbers(cell, a, b)
    return cell.wrapped(call(op, x, y if alpha == 1 else call("*", cell(alpha), y)))


def _mul(cell: Cell, a: Any, b: Any) -> Expr:
    if cell.type == PRED:
        return call("and", cell(a), cell(b))
    return cell(a) if b == 1 else cell.wrapped(call("*", cell(a), cell(b)))


def _div(cell: Cell, a: Any, b: Any, mode: str | None = None) -> Expr:
    x, y = _numbers(cell, a, b)
    if cell.type:
        quotient = call("/", x, y)
        return quotient if mode is None else call("floor", quotient) if mode == "floor" else _trunc(cell, quotient)
    if mode == "floor":
        return cell.wrapped(call("/", x, y))
    return cell.wrapped(choice(call(">=", call("*", x, y), 0), call("/", x, y), call("cdiv", x, y)))


def _remainder(cell: Cell, a: Any, b: Any) -> Expr:
    x, y = _numbers(cell, a, b)
    return call("-", x, call("*", call("floor", call("/", x, y)), y)) if cell.type else call("%", x, y)


def _fmod(cell: Cell, a: Any, b: Any) -> Expr:
    return call("-", cell(a), call("*", _div(cell, a, b, "trunc"), cell(b)))


def _hyperbolic(op: str, cell: Cell, x: Expr) -> Expr:
    return call("/", call(op, call("exp", x), call("exp", call("neg", x))), cell(2))


def _area(op: str, cell: Cell, x: Expr) -> Expr:
    return call("log", call("+", x, call("sqrt", call(op, call("*", x, x), cell(1)))))


def _atanh(cell: Cell, x: Expr) -> Expr:
    return call("/", call("log", call("/", call("+", cell(1), x), call("-", cell(1), x))), cell(2))


def _trunc(cell: Cell, x: Expr) -> Expr:
    return choice(call("<", x, cell(0)), _ceil(x), call("floor", x))


def _ceil(x: Expr) -> Expr:
    return call("neg", call("floor", call("neg", x)))


def _pow(cell: Cell, base: Any, exponent: Any) -> Expr:
    if cell.type and isinstance(base, int | float) and base > 0:
        return call("exp", call("*", cell(exponent), call("log", cell(base))))
    if isinstance(exponent, float) and isfinite(exponent) and 2 * exponent % 1:  # Neither has a value below 0.
        return call("exp", call("*", cell(exponent), call("log", cell(base))))
    is_plain = isinstance(exponent, int | float) and abs(exponent) <= _HIGHEST_POWER and 2 * exponent % 1 == 0
    if not is_plain or (cell.type is None and exponent < 0):
        raise UnreadableError("this power")
    (x,) = _numbers(cell, base)
    factors = [x] * int(abs(exponent)) + [call("sqrt", x)] * (exponent % 1 != 0)
    power = reduce(partial(call, "*"), factors or [cell(1)])
    return cell.wrapped(power) if exponent >= 0 else call("/", cell(1), power)


def _clamp(cell: Cell, a: Any, least: Any = None, most: Any = None) -> Expr:
    (x,) = _numbers(cell, a)
    x = x if least is None or least == float("-inf") else call("max", x, cell(least))
    return x if most is None or most == float("inf") else call("min", x, cell(most))


def _softplus(cell: Cell, a: Any, beta: Any = 1, threshold: Any = 20) -> Expr:
    scaled = cell(a) if beta == 1 else call("*", cell(a), cell(beta))
    smooth = call("log", call("+", cell(1), call("exp", scaled)))
    smooth = smooth if beta == 1 else call("/", smooth, cell(beta))
    is_smooth = not cell.thresholds and threshold >= _ROUNDS_TO_ITSELF and cell.type == F32
    return smooth if is_smooth else choice(call(">", scaled, cell(threshold)), cell(a), smooth)


def _common(*operands: Any) -> str:
    """The type in which PyTorch compares them. Among integers, tensors with axes decide it, and then those without."""
    views = [own for own in operands if isinstance(own, View)]
    kinds = {kind_of(own.type) for own in views}
    if F64 in kinds:
        return "f64"
    if F32 in kinds or any(isinstance(own, float) or getattr(own, "type", None) == F32 for own in operands):
        return "f32"
    whole = [own for own in views if own.type != "bool"]
    deciding = {own.type for own in [own for own in whole if own.shape] or whole}
    return deciding.pop() if len(deciding) == 1 else "i64"


def _comparison(op: str, cell: Cell, a: Any, b: Any) -> Expr:
    return call(op, *(cell.cast(own, _common(a, b)) for own in (a, b)))


def _logical(op: str, cell: Cell, *operands: Any) -> Expr:
    tests = [cell.operand(own, PRED) for own in operands]
    return choice(tests[0], call("not", tests[1]), tests[1]) if op == "xor" else call(op, *tests)


def _bitwise(op: str, symbol: str, cell: Cell, *operands: Any) -> Expr:
    if cell.type == PRED:
        return _logical(op, cell, *operands)
    return cell.wrapped(call("-", -1, cell(operands[0])) if op == "not" else call(symbol, *map(cell, operands)))


def _copy(cell: Cell, a: Any, *_type: Any) -> Expr:
    """Over the reals, a conversion between floats changes nothing."""
    if TYPES.get(cell.stored) in EIGHT_BIT_FLOATS and a.type != cell.stored:
        raise UnreadableError("a conversion to an 8-bit float")
    return cell(a)


def _arange(cell: Cell, *args: Any) -> Expr:
    start, _, step = {2: (0, args[0], 1), 3: (*args[:2], 1)}.get(len(args), args[:3])
    if cell.type is None and any(isinstance(own, float) or getattr(own, "type", None) for own in (start, step)):
        raise UnreadableError("a range of integers with a step that is a float")
    value = call("+", cell.number(start), call("*", cell.number(cell.index[0]), cell.number(step)))
    return value if cell.stored == "i64" else cell.wrapped(value)


def _unary(function: Callable[[Cell, Expr], Expr]) -> Reading:
    return lambda cell, a: function(cell, *_numbers(cell, a))


def _whole(function: Callable[[Cell, Expr], Expr]) -> Reading:
    def read(cell: Cell, a: Any, decimals: int = 0) -> Expr:
        if decimals:
            raise UnreadableError("rounding to decimals")
        return function(cell, cell(a)) if cell.type else cell(a)

    return read


def _filled(place: int) -> Reading:
    return lambda cell, *args: cell(args[place])


def _same(name: str) -> Reading:
    return _unary(lambda cell, x: cell.wrapped(Call(name, (x,), type=x.type)))


READINGS: dict[str, Reading] = {
    **{name: _same(name) for name in ("neg", "abs", "exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos")},
    "add": partial(_sum, "+"),
    "sub": partial(_sum, "-"),
    "rsub": lambda cell, a, b, alpha=1: _sum("-", cell, b, a, alpha),
    "mul": _mul,
    "div": _div,
    "floor_divide": lambda cell, a, b: _div(cell, a, b, "floor"),
    "remainder": _remainder,
    "fmod": _fmod,
    "pow": _pow,
    "hypot": lambda cell, a, b: call("sqrt", call("+", _pow(cell, a, 2), _pow(cell, b, 2))),
    "tan": _unary(lambda _, x: call("/", call("sin", x), call("cos", x))),
    "sinh": _unary(partial(_hyperbolic, "-")),
    "cosh": _unary(partial(_hyperbolic, "+")),
    "asinh": _unary(partial(_area, "+")),
    "acosh": _unary(partial(_area, "-")),
    "atanh": _unary(_atanh),
    "reciprocal": _unary(lambda cell, x: call("/", cell(1), x)),
    "sigmoid": _unary(lambda cell, x: call("/", cell(1), call("+", cell(1), call("exp", call("neg", x))))),
    "exp2": lambda cell, a: _pow(cell, 2, a),
    "expm1": _unary(lambda cell, x: call("-", call("exp", x), cell(1))),
    "log1p": _unary(lambda cell, x: call("log", call("+", cell(1), x))),
    "log2": _unary(lambda cell, x: call("/", call("log", x), call("log", cell(2)))),
    "log10": _unary(lambda cell, x: call("/", call("log", x), call("log", cell(10)))),
    "erfc": _unary(lambda cell, x: call("-", cell(1), call("erf", x))),
    "softplus": _softplus,
    "sign": _unary(
        lambda cell, x: choice(call(">", x, cell(0)), cell(1), choice(call("<", x, cell(0)), cell(-1), cell(0)))
    ),
    "floor": _whole(lambda _, x: call("floor", x)),
    "ceil": _whole(lambda _, x: _ceil(x)),
    "round": _whole(lambda _, x: call("rint", x)),
    "trunc": _whole(_trunc),
    "relu": lambda cell, a: _clamp(cell, a, 0),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda cell, a, most: _clamp(cell, a, None, most),
    "maximum": lambda cell, a, b: call("max", *_numbers(cell, a, b)),
    "minimum": lambda cell, a, b: call("min", *_numbers(cell, a, b)),
    "where": lambda cell, test, a, b: choice(cell.operand(test, PRED), cell(a), cell(b)),
    "masked_fill": lambda cell, a, test, value: choice(cell.operand(test, PRED), cell(value), cell(a)),
    **{
        name: partial(_comparison, op)
        for name, op in zip(("lt", "le", "gt", "ge", "eq", "ne"), ("<", "<=", ">", ">=", "==", "!="), strict=True)
    },
    **{f"logical_{op}": partial(_logical, op) for op in ("and", "or", "xor", "not")},
    **{
        f"bitwise_{op}": partial(_bitwise, op, symbol)
        for op, symbol in zip(("and", "or", "xor", "not"), "&|^~", strict=True)
    },
    **dict.fromkeys(("clone", "_to_copy", "prims.convert_element_type", "lift_fresh_copy"), _copy),
    "copy": lambda cell, _, source: _copy(cell, source),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero"), lambda cell, *_: cell(0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda cell, *_: cell(1)),
    **dict.fromkeys(("full", "full_like", "fill"), _filled(1)),
    "new_full": _filled(2),
    "scalar_tensor": _filled(0),
    "arange": _arange,
}
