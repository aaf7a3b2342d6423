"""Builds typed expressions, and puts expressions in the place of their names and cells."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, reduce
from itertools import count

from certify.core.model.expressions import Translator
from certify.smt.spelling import Speller
from certify.smt.terms import variable
from certify.spec.captures import Size, as_expr
from certify.spec.expr import Call, Element, Expr, Name, Number, Reduce, walk
from certify.spec.types import F32, F64, PRED, TYPES, Type

_FOLDED = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv, "%": operator.mod}
_TESTS = frozenset({"<", "<=", ">", ">=", "==", "!=", "and", "or", "not"})
_MOST_PARTS = 9_000
_Extents = tuple[tuple[str, Expr], ...]
ZERO, ONE = Number(0), Number(1)


class UnreadableError(Exception):
    """Its argument says what has no formula."""


def kind_of(type_: str) -> Type | None:
    """The type of an expression for such cells."""
    if type_ == "bool":
        return PRED
    if type_ not in TYPES:
        raise UnreadableError(f"the type {type_}")
    return None if TYPES[type_].is_integer else F64 if type_ == "f64" else F32


def call(op: str, *given: Size) -> Expr:
    """Its operands have one type. Arithmetic on whole numbers that changes nothing is left out."""
    args = tuple(map(as_expr, given))
    type_ = PRED if op in _TESTS else args[-1].type
    if type_ is None and op in _FOLDED:
        a, b = args
        if isinstance(a, Number) and isinstance(b, Number) and (b.value or op not in "/%"):
            return Number(_FOLDED[op](a.value, b.value))
        if b == (ZERO if op in "+-" else ONE) and op != "%":
            return a
        if (op, a) in (("+", ZERO), ("*", ONE)):
            return b
        if op == "*" and ZERO in args:
            return ZERO
    return Call(op, args, type=type_)


def all_of(tests: Iterable[Expr]) -> Expr | None:
    parts = tuple(tests)
    return call("and", *parts) if parts[1:] else next(iter(parts), None)


def choice(test: Expr | None, yes: Expr, no: Expr) -> Expr:
    return yes if test is None else Call("if", (test, yes, no), type=yes.type)


def product(sizes: Iterable[Size]) -> Expr:
    return reduce(lambda a, b: call("*", a, b), sizes, as_expr(1))


def constant(value: object, type_: Type | None) -> Expr:
    """Of a number of Python's, or of an expression."""
    if isinstance(value, Expr):
        return converted(value, type_)
    if not isinstance(value, int | float) or math.isnan(value):
        raise UnreadableError("a number that is not known")
    if type_ == PRED:
        return call("==" if value else "!=", 0, 0)
    if type_ and math.isinf(value):
        endless = Call("inf", (), type=type_)
        return endless if value > 0 else call("neg", endless)
    return Number(Fraction(value), type=type_) if type_ else Number(int(value))


def converted(x: Expr, type_: Type | None) -> Expr:
    if x.type == type_:
        return x
    if type_ == PRED:
        is_flag = isinstance(x, Call) and x.op == "if" and x.args[1:] == (ONE, ZERO)
        return x.args[0] if is_flag else call("!=", x, constant(0, x.type))  # type: ignore[union-attr]
    if x.type == PRED:
        return choice(x, constant(1, type_), constant(0, type_))
    if type_ is None:
        return Call("i64", (x,))
    return constant(x.value, type_) if isinstance(x, Number) and x.type is None else Call(type_.name, (x,), type=type_)


def rewritten(expr: Expr, names: Mapping[str, Expr], cell: Callable[[Element], Expr] = lambda own: own) -> Expr:
    """`cell` gets each one with its index rewritten. Reductions are given names that nothing else has."""
    match expr:
        case Name():
            return names.get(expr.name, expr)
        case Element():
            return cell(replace(expr, index=tuple(rewritten(own, names, cell) for own in expr.index)))
        case Call(op="+" | "-" | "*" | "/" | "%", type=None):
            return call(expr.op, *(rewritten(arg, names, cell) for arg in expr.args))
        case Call(op="!=", args=(Element(type=None) as flag, Number(value=0))):
            return converted(rewritten(flag, names, cell), PRED)
        case Call():
            return replace(expr, args=tuple(rewritten(arg, names, cell) for arg in expr.args))
        case Reduce():
            name = f"bound{next(_serials)}"
            term = rewritten(expr.term, {**names, expr.name: Name(name)}, cell)
            return replace(expr, name=name, count=rewritten(expr.count, names, cell), term=term)
    return expr


_serials = count()


def finished(expr: Expr, shape: Sequence[Size]) -> Expr:
    """For a cell of this shape, with reductions named by their depth. Raises UnreadableError if it is too long."""
    parts = count()

    def visit(own: Expr, names: Mapping[str, Expr], extents: _Extents) -> Expr:
        if next(parts) > _MOST_PARTS:
            raise UnreadableError("a formula that is too long")
        match own:
            case Name():
                return names.get(own.name, own)
            case Element():
                return replace(own, index=tuple(_plainer(visit(index, names, extents), extents) for index in own.index))
            case Call():
                return replace(own, args=tuple(visit(arg, names, extents) for arg in own.args))
            case Reduce():
                name, extent = f"k{len(extents) - len(shape)}", visit(own.count, names, extents)
                term = visit(own.term, {**names, own.name: Name(name)}, (*extents, (name, extent)))
                return replace(own, name=name, count=extent, term=term)
        return own

    return visit(expr, {}, tuple((f"i{axis}", as_expr(extent)) for axis, extent in enumerate(shape)))


@lru_cache(1 << 12)
def _plainer(index: Expr, extents: _Extents) -> Expr:
    """The same whole number where each name is below its extent, with `i / 8 * 8 + i % 8` as `i` and so on."""
    nodes = list(walk(index))
    if not all(isinstance(own, Name | Number) or getattr(own, "op", "") in _FOLDED for own in nodes):
        return index
    if any(isinstance(own, Call) and own.op in "/%" and not isinstance(own.args[1], Number) for own in nodes):
        return index
    ends = {name: int(own.value) - 1 for name, own in extents if isinstance(own, Number) and own.value > 1}
    names = {own.name for own in nodes if isinstance(own, Name)}
    terms = {name: (variable(name, 0, ends[name]) if name in ends else variable(name)).poly for name in sorted(names)}
    shorter = Speller(lambda atom: Name(atom.data)).integer(Translator(terms).term(index))
    return shorter if len(list(walk(shorter))) < len(nodes) else index


def fresh_names(number: int) -> Iterator[Name]:
    return (Name(f"bound{next(_serials)}") for _ in range(number))
