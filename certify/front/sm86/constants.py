"""Evaluates operators on constants, exactly, while a file is expanded."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from typing import Any, TypeGuard

from certify.diagnostics.errors import InputError
from certify.front.contracts.inference import MAX_BITS
from certify.front.sm86.syntax import Form, Node, Number, Symbol, check_count
from certify.front.source import find_type, type_named
from certify.spec.types import TYPES


def _divide(a: int | Fraction, b: int | Fraction) -> int | Fraction:
    return a // b if isinstance(a, int) and isinstance(b, int) else Fraction(a) / b


def _power(a: int, b: int) -> int:
    if b < 0 or b * (abs(a).bit_length() - 1) > MAX_BITS:
        raise OverflowError
    return int(a**b)


def _log2(a: int) -> int:
    if a <= 0 or a.bit_count() != 1:
        raise ValueError(f"{a} is not a power of two")
    return a.bit_length() - 1


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: reduce(lambda a, b: _bounded(function(a, b)), values)


def _chained(function: Callable[[Any, Any], bool]) -> Callable[..., int]:
    return lambda *values: int(all(function(a, b) for a, b in pairwise(values)))


def _bounded(value: int | Fraction) -> int | Fraction:
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > MAX_BITS:
        raise OverflowError
    return value


# The function of each operator, and the least and the most operands that it takes.
OPERATORS: dict[str, tuple[Callable[..., Any], int, int | None]] = {
    "+": (_folded(operator.add), 2, None),
    "*": (_folded(operator.mul), 2, None),
    "-": (lambda a, *rest: _folded(operator.sub)(a, *rest) if rest else -a, 1, None),
    "/": (_divide, 2, 2),
    "%": (operator.mod, 2, 2),
    "cdiv": (lambda a, b: -(-a // b), 2, 2),
    "min": (min, 2, None),
    "max": (max, 2, None),
    "abs": (abs, 1, 1),
    "**": (_power, 2, 2),
    "log2": (_log2, 1, 1),
    "<<": (lambda a, b: a * _power(2, b), 2, 2),
    ">>": (operator.rshift, 2, 2),
    "&": (_folded(operator.and_), 2, None),
    "|": (_folded(operator.or_), 2, None),
    "^": (_folded(operator.xor), 2, None),
    "~": (operator.invert, 1, 1),
    "<": (_chained(operator.lt), 2, None),
    "<=": (_chained(operator.le), 2, None),
    ">": (_chained(operator.gt), 2, None),
    ">=": (_chained(operator.ge), 2, None),
    "==": (_chained(operator.eq), 2, None),
    "!=": (_chained(operator.ne), 2, 2),
    "and": (lambda *values: int(all(values)), 2, None),
    "or": (lambda *values: int(any(values)), 2, None),
    "not": (lambda a: int(not a), 1, 1),
    "in": (lambda a, *choices: int(a in choices), 2, None),
    "if": (lambda condition, a, b: a if condition else b, 3, 3),
}
_INTEGER_ONLY = ("%", "cdiv", "**", "log2", "<<", ">>", "&", "|", "^", "~")
OF_TYPES = ("bytes", "packed")


def check_operands(form: Form) -> None:
    _, least, most = OPERATORS[form.head]
    usage = f"({form.head} {' '.join('abc'[:least])}{' ...' if most is None else ''})"
    check_count(form, form.args, usage, least, most)


def fold(form: Form, args: Sequence[Number]) -> Number:
    check_operands(form)
    op, values = form.head, [arg.value for arg in args]
    whole = all(isinstance(value, int) for value in values)
    if op in _INTEGER_ONLY and not whole:
        raise InputError(f"`{op}` is for integers", form.span)
    try:
        value = _bounded(OPERATORS[op][0](*values))
    except ZeroDivisionError:
        raise InputError("division by zero", form.span) from None
    except OverflowError:
        hint = f"a constant has at most {MAX_BITS} bits, and an exponent or a count is not negative"
        raise InputError("this constant is out of range", form.span, hint) from None
    except ValueError as error:
        raise InputError(str(error), form.span) from None
    rounded = any(arg.rounded for arg in args) or (op == "/" and whole and value * values[1] != values[0])
    return Number(value, form.span, rounded, minus_zero=op == "-" and values == [0] and not args[0].minus_zero)


def is_type(node: Node) -> TypeGuard[Symbol]:
    return isinstance(node, Symbol) and find_type(node.text) is not None


def of_type(op: str, name: Symbol) -> Number | Symbol:
    """Its size, or the type of a register that is full of it: a pair of a 16-bit float, and any other type itself."""
    type_ = type_named(name.text, name.span)
    if op == "bytes":
        return Number(type_.size, name.span)
    return Symbol(next((pair for pair in TYPES.values() if pair.half == type_), type_).name, name.span)


def overridden(name: str, default: Number | Symbol, given: int | str) -> Number | Symbol:
    if isinstance(default, Number) and isinstance(given, int):
        return Number(type(default.value)(given), default.span)
    if isinstance(default, Symbol) and isinstance(given, str):
        return Symbol(type_named(given, default.span).name, default.span)
    raise InputError(f"`{name}` is {'a type' if is_type(default) else 'a number'}, and {given} is not", default.span)
