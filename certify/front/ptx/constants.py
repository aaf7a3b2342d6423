"""Evaluates PTX's constant expressions, in 64-bit integers and doubles."""

from __future__ import annotations

import math
import operator
import re
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lark import Lark, Token, UnexpectedInput
from lark.exceptions import VisitError
from lark.visitors import Transformer_NonRecursive

_INTEGER = re.compile(r"(?:(0[xX][0-9a-fA-F]+|0[bB][01]+|[1-9][0-9]{0,99})|(0[0-7]*))(U?)")
_PATTERN = re.compile(r"0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))")
_DECIMAL = re.compile(r"(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+")
_LITERAL = re.compile(r"(-?)([\w.]+)")

_Operators = dict[str, Callable[[Any, Any], Any]]
_COMPARISONS: _Operators = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_OF_DOUBLES: _Operators = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_OF_INTEGERS: _Operators = _OF_DOUBLES | {
    "/": lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
}  # fmt: skip


class BadConstant(Exception):
    """Its arguments are a message and perhaps a hint."""


class Disputed(Exception):
    """The expression is valid, and has no one value. The argument says what it is in the user's words."""


class Integer(NamedTuple):
    value: int
    unsigned: bool = False


class Single(NamedTuple):
    """A `0f` constant, which is exact and takes part in no arithmetic."""

    pattern: int


Constant = Integer | Single | float


def evaluate(text: str) -> Constant:
    """Of an expression without spaces. Raises BadConstant or Disputed."""
    if plain := _LITERAL.fullmatch(text):
        value = _literal(plain[2])
        if isinstance(value, Single):
            return Single(value.pattern ^ len(plain[1]) << 31)
        return _unary("-", value) if plain[1] else value
    try:
        tree = _parser().parse(text)
        ours, manuals = (_Evaluator(by_manual).transform(tree) for by_manual in (False, True))
    except UnexpectedInput:
        raise BadConstant(f"`{_abridged(text)}` is not a constant expression") from None
    except VisitError as error:
        raise error.orig_exc from None
    if isinstance(ours, Integer) and isinstance(manuals, Integer) and (ours.value - manuals.value) % 2**64:
        raise Disputed(f"`{_abridged(text)}` (ptxas and the PTX manual differ on a sign; a cast settles it)")
    return ours


def _abridged(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."


@cache
def _parser() -> Lark:
    """It has a grammar of its own because compilers write no expressions, and building a parser takes time."""
    return Lark(Path(__file__).with_name("constants.lark").read_text(encoding="utf-8"), parser="lalr")


class _Evaluator(Transformer_NonRecursive[Token, Constant]):
    """ptxas departs from the manual in the type of a remainder, and in that of a conditional."""

    def __init__(self, by_manual: bool) -> None:
        super().__init__()
        self._by_manual = by_manual

    def literal(self, children: list[Token]) -> Constant:
        return _literal(children[0])

    def unary(self, children: list[Any]) -> Constant:
        return _unary(*children)

    def binary(self, children: list[Any]) -> Constant:
        left, name, right = children
        result = _binary(name, left, right)
        return _unary("(.s64)", result) if name == "%" and self._by_manual else result

    def choice(self, children: list[Constant]) -> Constant:
        condition, yes, no = (_integer("?:", child) for child in children)
        chosen = yes if condition.value else no
        return _wrapped(chosen.value, yes.unsigned or no.unsigned) if self._by_manual else chosen


def _wrapped(value: int, unsigned: bool) -> Integer:
    return Integer(value % 2**64 if unsigned else (value + 2**63) % 2**64 - 2**63, unsigned)


def _literal(word: str) -> Constant:
    if found := _INTEGER.fullmatch("32" if word == "WARP_SZ" else word):
        value = int(found[1], 0) if found[1] else int(found[2], 8)
        if value >> 64:
            raise BadConstant(f"`{_abridged(word)}` does not fit in 64 bits")
        return Integer(value, bool(found[3] or value >> 63))
    if found := _PATTERN.fullmatch(word):
        return Single(int(found[1], 16)) if found[1] else float(struct.unpack(">d", bytes.fromhex(found[2]))[0])
    if _DECIMAL.fullmatch(word):
        return float(word)
    if re.match(r"[0-9.]", word):
        hint = "PTX has no `_` between digits" if "_" in word else "PTX has no suffix but `U`"
        raise BadConstant(f"`{_abridged(word)}` is not a number", hint if re.search("_|[uUlLfF]$", word) else "")
    hint = "a register or a variable may only come first, as in `name+4`"
    raise BadConstant(f"`{_abridged(word)}` is not a constant", hint)


def _number(name: str, value: Constant) -> Integer | float:
    if isinstance(value, Single):
        raise BadConstant(f"`{name}` cannot take a `0f` constant", "write it in decimal, or as a double with `0d`")
    return value


def _integer(name: str, value: Constant) -> Integer:
    if not isinstance(value, Integer):
        raise BadConstant(f"`{name}` takes integers alone")
    return value


def _unary(name: str, operand: Constant) -> Constant:
    if name in ("+", "-") and isinstance(number := _number(name, operand), float):
        return -number if name == "-" else number
    value, unsigned = _integer(name, operand)
    match name:
        case "+" | "-":
            return _wrapped(-value if name == "-" else value, unsigned)
        case "!":
            return Integer(int(not value))
        case "~":
            return _wrapped(~value, True)
        case "(.s64)" | "(.u64)":
            return _wrapped(value, name == "(.u64)")
    raise BadConstant(f"`{name}` is not a cast", "PTX has `(.s64)` and `(.u64)`")


def _binary(name: str, left: Constant, right: Constant) -> Constant:
    a, b = _number(name, left), _number(name, right)
    if name in ("/", "%") and b in (0.0, Integer(0), Integer(0, True)):
        raise BadConstant("this constant expression divides by zero")
    if (name in _OF_DOUBLES or name in _COMPARISONS) and (isinstance(a, float) or isinstance(b, float)):
        return _of_doubles(name, a, b)
    return _of_integers(name, _integer(name, a), _integer(name, b))


def _of_doubles(name: str, a: Constant, b: Constant) -> Constant:
    if not (isinstance(a, float) and isinstance(b, float)):
        raise BadConstant(f"`{name}` has an integer on one side and a float on the other", "write 2.0 for 2")
    if name in _COMPARISONS:
        return Integer(int(_COMPARISONS[name](a, b)))
    result: float = _OF_DOUBLES[name](a, b)
    if math.isnan(result):
        raise Disputed("a constant expression that computes a NaN, whose bits depend on the machine that assembles it")
    return result


def _of_integers(name: str, a: Integer, b: Integer) -> Integer:
    if name in ("&&", "||"):
        return Integer(int((all if name == "&&" else any)((a.value, b.value))))
    if name in ("<<", ">>"):
        if not 0 <= b.value < 64:
            raise BadConstant(f"this constant expression shifts by {b.value} bits", "a shift is by 0 to 63")
        return _wrapped(a.value << b.value if name == "<<" else a.value >> b.value, a.unsigned)
    unsigned = a.unsigned or b.unsigned or name == "%"
    x, y = _wrapped(a.value, unsigned).value, _wrapped(b.value, unsigned).value
    if name in _COMPARISONS:
        return Integer(int(_COMPARISONS[name](x, y)))
    if (name, x, y) == ("/", -(2**63), -1):
        raise BadConstant("this constant expression has a quotient that does not fit in 64 bits")
    return _wrapped(x % y if name == "%" else _OF_INTEGERS[name](x, y), unsigned)
