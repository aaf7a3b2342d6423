"""Evaluates the expressions of a contract for many cells at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import reduce

import numpy as np

from certify.machine.arithmetic import rounding
from certify.machine.arithmetic.arrays import UNSIGNED, Array, as_signed, pick, spread
from certify.machine.arithmetic.floats import FUNCTIONS, WHOLE, decode, encode, floating, largest
from certify.machine.storage.seeds import Contents
from certify.machine.storage.structs import field_contents
from certify.machine.storage.views import View
from certify.spec.contract import Buffer, Cells, Contract, owner
from certify.spec.expr import MOST_SHIFT, Call, Element, Expr, Name, Number, Reduce, walk
from certify.spec.floats import to_bits
from certify.spec.ops import Op
from certify.spec.records import record
from certify.spec.types import E5M2, EIGHT_BIT_FLOATS, F64, I64, TYPES, Type

_TERMS = 1 << 18
"""The terms of a reduction that are held at once."""
_FLOAT_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
_ROUNDINGS = {"rint": "", "floor": "rm"}
_COMPARISONS = {
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal,
}  # fmt: skip
_INTEGER: dict[str, Callable[..., Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.floor_divide,
    "%": np.mod,
    "cdiv": lambda a, b: -(-a // b),
    "<<": np.left_shift,
    ">>": np.right_shift,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "min": lambda *xs: reduce(np.minimum, xs),
    "max": lambda *xs: reduce(np.maximum, xs),
    "neg": np.negative,
    "abs": np.abs,
    "in": lambda x, *choices: reduce(np.logical_or, [x == choice for choice in choices]),
    "not": np.logical_not,
}
_REDUCTIONS: dict[str, tuple[float, np.ufunc, np.ufunc]] = {
    "sum": (0, np.add, np.add),
    "maximum": (-math.inf, np.fmax, np.maximum),
    "minimum": (math.inf, np.fmin, np.minimum),
}
_NO = np.zeros(1, bool)
_EXACT = np.zeros(1)


class TooLarge(Exception):
    """A reduction has more terms than there is time for."""


@record
class Result:
    value: Array
    """Booleans, f64, or integers, which are Python's where they need more than 62 bits."""
    error: Array = field(default_factory=lambda: _EXACT)
    """How far rounding as the types suggest could move the value. It is infinite where it could change a choice."""
    invalid: Array = field(default_factory=lambda: _NO)
    """It reads outside a buffer, divides an integer by zero, shifts too far, or takes the maximum of nothing."""


@dataclass(slots=True)
class Arguments:
    """What the names of a contract stand for."""

    contract: Contract
    sizes: Mapping[str, int]
    scalars: Mapping[str, int]
    inputs: Mapping[str, Contents]
    budget: float = math.inf
    """The terms of reductions that may still be evaluated."""
    computed: Callable[[str, Sequence[Array]], Result] | None = None
    """Gives the cells of every buffer by their indices, where those are themselves results with errors."""

    def contents(self, view: Buffer) -> Contents:
        return self.inputs.get(view.name) or field_contents(view, self.inputs[owner(view.name)])


@record
class Coarsest:
    """The float types whose rounding to allow for, where they are coarser than an operation's own."""

    arithmetic: Type | None = None
    factors: Type | None = None
    """A term that is made from another sum may be rounded to it once, as the weights of attention are."""


@record
class Scope:
    arguments: Arguments
    indices: Mapping[str, Array]
    size: int
    real: bool = False
    coarsest: Coarsest = Coarsest()
    reads: list[tuple[str, list[Array], Array]] | None = None
    """Collects the buffer, index and validity of each read."""

    def narrowed(self, chosen: Array) -> Scope:
        return replace(self, indices={name: pick(i, chosen) for name, i in self.indices.items()}, size=chosen.size)


def meets(cells: Cells, index: Sequence[Array], arguments: Arguments, otherwise: bool) -> Array:
    """Which cells meet the condition. Those for which it has no value count as `otherwise`."""
    size = index[0].size
    result = value_of(cells.condition, Scope(arguments, dict(zip(cells.names, index, strict=True)), size))
    return spread(np.where(result.invalid, otherwise, result.value), size)


def numbers(bits: Array, type_: Type) -> Array:
    if type_.is_float:
        return decode(bits, type_)
    values = as_signed(bits) if type_.signed else bits
    return _compact(values.astype(object)) if type_.bits == 64 and _bound(values) >> 62 else values.astype(np.int64)


def value_of(expr: Expr, scope: Scope) -> Result:
    arguments = scope.arguments
    match expr:
        case Number() if expr.type and expr.type.is_float:
            type_ = F64 if scope.real else expr.type
            x = decode(np.array([to_bits(Fraction(expr.value), type_)], UNSIGNED[type_.bits]), type_)
            exact = math.isfinite(x[0]) and decode(encode(x, expr.type), expr.type)[0] == expr.value
            return Result(x, _EXACT if exact else rounding.rounded("convert", [x], x, expr.type))
        case Number():
            return Result(np.array([bool(expr.value)]) if expr.type else _compact(np.array([expr.value], object)))
        case Name() if expr.name in scope.indices:
            return Result(scope.indices[expr.name])
        case Name() if expr.name in arguments.sizes:
            return Result(_compact(np.array([arguments.sizes[expr.name]], object)))
        case Name():
            type_ = arguments.contract.scalars[expr.name].type
            return Result(numbers(np.array([arguments.scalars[expr.name]], UNSIGNED[type_.bits]), type_))
        case Call(op="inf"):
            return Result(np.array([np.inf]))
        case Element():
            return _element(expr, scope)
        case Reduce():
            return _shared_reduction(expr, scope)
        case Call(op="if", args=(condition, yes, no)):
            return _choice(value_of(condition, scope), yes, no, scope)
        case Call(op="and" | "or", args=(first, *rest)):
            later = rest[0] if len(rest) == 1 else replace(expr, args=tuple(rest))
            settled = Number(int(expr.op == "or"), type=expr.type or first.type)
            yes, no = (settled, later) if expr.op == "or" else (later, settled)
            return _choice(value_of(first, scope), yes, no, scope)
    args = [value_of(arg, scope) for arg in expr.args]
    result = _call(expr, args, scope)
    return replace(result, invalid=reduce(np.logical_or, [arg.invalid for arg in args], result.invalid))


def _bound(x: Array) -> int:
    return max(int(x.max()), -int(x.min())) if x.size else 0


def _compact(x: Array) -> Array:
    return x if x.dtype != object or _bound(x) >> 62 else x.astype(np.int64)


def _unknown(args: Sequence[Result]) -> Array:
    return np.where(reduce(np.logical_or, [arg.error != 0 for arg in args]), np.inf, 0.0)


def _element(expr: Element, scope: Scope) -> Result:
    parts = [value_of(i, scope) for i in expr.index]
    index = [part.value for part in parts]
    if scope.arguments.computed:
        found = scope.arguments.computed(expr.buffer, index)
        invalid = reduce(np.logical_or, [part.invalid for part in parts], found.invalid)
        return Result(found.value, found.error + _unknown(parts) if parts else found.error, invalid)
    buffer = scope.arguments.contract.views[expr.buffer]
    view = View.of(buffer, scope.arguments.sizes)
    outside = reduce(np.logical_or, [(i < 0) | (i >= n) for i, n in zip(index, view.shape, strict=True)])
    if scope.reads is not None:
        scope.reads.append((expr.buffer, index, ~outside))
    offsets = view.offsets([np.where(outside, 0, i).astype(np.int64) for i in index] if outside.any() else index)
    bits = scope.arguments.contents(buffer)(offsets) if view.cells else np.zeros(1, UNSIGNED[buffer.type.bits])
    invalid = reduce(np.logical_or, [part.invalid for part in parts], outside)
    return Result(numbers(bits, buffer.type), _unknown(parts), invalid)


def _choice(condition: Result, yes: Expr, no: Expr, scope: Scope) -> Result:
    """Each side is evaluated only for the cells that choose it."""
    holds = spread(condition.value, scope.size)
    sides = [(np.flatnonzero(chosen), side) for chosen, side in ((holds, yes), (~holds, no)) if chosen.any()]
    results = [value_of(side, scope.narrowed(chosen)) for chosen, side in sides]
    value = np.zeros(scope.size, np.result_type(*(result.value for result in results)))
    error, invalid = np.zeros(scope.size), np.zeros(scope.size, bool)
    for (chosen, _), result in zip(sides, results, strict=True):
        value[chosen], error[chosen], invalid[chosen] = result.value, result.error, result.invalid
    return Result(value, error + condition.error, invalid | condition.invalid)


def _call(expr: Call, args: Sequence[Result], scope: Scope) -> Result:
    xs, errors = [arg.value for arg in args], [arg.error for arg in args]
    if expr.op in _COMPARISONS:
        slack = errors[0] + errors[1]
        close = (slack != 0) & ~(np.abs(xs[0] - xs[1]) > slack) if slack.any() else _NO
        return Result(_COMPARISONS[expr.op](*xs).astype(bool), np.where(close, np.inf, 0.0))
    if expr.type and expr.type.is_float:
        return _float(expr, xs, errors, expr.type, scope)
    if expr.op in TYPES:
        return _to_integer(args[0], TYPES[expr.op])
    invalid = _NO
    if expr.op in ("/", "%", "cdiv"):
        invalid = xs[1] == 0
        xs[1] = np.where(invalid, 1, xs[1])
    if expr.op in ("<<", ">>"):
        invalid = (xs[1] < 0) | (xs[1] > MOST_SHIFT)
        xs[1] = np.where(invalid, 0, xs[1])
    factor = _bound(xs[1]) if expr.op == "*" else 1 << _bound(xs[1]) if expr.op == "<<" else 0
    if _bound(xs[0]) * factor >> 62:
        xs = [x.astype(object) for x in xs]
    value = _INTEGER[expr.op](*xs)
    if expr.op in ("+", "-") and _bound(value) >> 62:
        value = value.astype(object)
    return Result(_compact(value), _unknown(args), invalid)


def _to_integer(arg: Result, type_: Type) -> Result:
    x = arg.value
    if x.dtype == np.float64:
        bits = floating(Op("convert", type_, F64, "rz"), [x.view(np.uint64)])
        steady = (arg.error == 0) | (np.trunc(x - arg.error) == np.trunc(x + arg.error))
        return Result(numbers(np.where(np.isnan(x), 0, bits), type_), np.where(steady, 0.0, np.inf))
    return Result(numbers(patterns(x, type_), type_), arg.error)


def patterns(values: Array, type_: Type) -> Array:
    """The bits that a cell of this type holds for each value."""
    if type_ == E5M2:  # A cell can hold an infinity, though no conversion gives one.
        return encode(values, type_) + np.isinf(values).astype(np.uint8)
    if type_.is_float:
        return encode(values.astype(np.float64), type_)
    return (values % (1 << 64) if values.dtype == object else values).astype(np.uint64).astype(UNSIGNED[type_.bits])


def _float(expr: Call, xs: list[Array], errors: list[Array], type_: Type, scope: Scope) -> Result:
    name = "convert" if expr.op in TYPES else _FLOAT_NAMES.get(expr.op, expr.op)
    if name == "convert":
        value = xs[0].astype(np.float64)
        if type_ in EIGHT_BIT_FLOATS:
            value = np.clip(value, -largest(type_), largest(type_))
        if not scope.real:
            whole = xs[0].dtype == np.int64
            bits = floating(Op(name, type_, I64), [xs[0].view(np.uint64)]) if whole else encode(value, type_)
            value = decode(bits, type_)
        kept = decode(encode(value, type_), type_) == xs[0]
        own = np.where(kept & (errors[0] == 0), 0.0, rounding.rounded(name, [value], value, type_))
        return Result(value, errors[0] + own)
    if name in _ROUNDINGS:
        return Result(WHOLE[_ROUNDINGS[name]](xs[0]), rounding.stepped(_ROUNDINGS[name], xs[0], errors[0]))
    if name in ("min", "max") and len(xs) > 2:
        xs = [reduce(FUNCTIONS[name], xs[:-1]), xs[-1]]
    value = (
        FUNCTIONS[name](*xs) if scope.real else decode(floating(Op(name, type_), [encode(x, type_) for x in xs]), type_)
    )
    own = rounding.rounded(name, xs, value, _coarser(type_, scope))
    return Result(value, rounding.inherited(name, xs, errors) + own)


def _coarser(type_: Type, scope: Scope) -> Type:
    return max(type_, scope.coarsest.arithmetic or type_, key=rounding.epsilon)


def terms(counts: Array) -> Iterator[tuple[Array, Array]]:
    """Every cell with each of its values of the bound name, in pieces."""
    ends = np.cumsum(counts)
    starts = ends - counts
    for first in range(0, int(ends[-1]), _TERMS):
        last = min(first + _TERMS, int(ends[-1]))
        low, high = np.searchsorted(ends, [first, last - 1], side="right")
        shares = np.minimum(ends[low : high + 1], last) - np.maximum(starts[low : high + 1], first)
        cells = np.arange(low, high + 1).repeat(shares)
        yield cells, np.arange(first, last) - starts[cells]


def _shared_reduction(expr: Reduce, scope: Scope) -> Result:
    """Once for each value of the indices that it names, as a row's mean is the same in each term of its variance."""
    named = {node.name for node in walk(expr) if isinstance(node, Name)} & scope.indices.keys()
    columns = [spread(scope.indices[name], scope.size) for name in sorted(named)]
    if scope.size == 1 or scope.reads is not None or any(column.dtype == object for column in columns):
        return _reduction(expr, scope)
    group = np.zeros(scope.size, np.int64)
    for column in columns:
        values, ranks = np.unique(column, return_inverse=True)
        group = np.unique(group * values.size + ranks, return_inverse=True)[1]
    result = _reduction(expr, scope.narrowed(np.unique(group, return_index=True)[1]))
    return Result(*(pick(own, group) for own in (result.value, result.error, result.invalid)))


def _reduction(expr: Reduce, scope: Scope) -> Result:
    count = value_of(expr.count, scope)
    counts = spread(np.maximum(count.value, 0), scope.size)
    scope.arguments.budget -= float(counts.astype(np.float64).sum())
    if scope.arguments.budget < 0 or counts.dtype == object:
        raise TooLarge
    summing, size = expr.op == "sum", scope.size
    start, of_floats, of_integers = _REDUCTIONS[expr.op]
    combine, spreads = of_floats if expr.type else of_integers, np.add if summing else np.fmax
    value = np.full(size, start, np.float64 if expr.type else object)
    error, magnitude, invalid = np.zeros(size), np.zeros(size), np.zeros(size, bool)
    for cells, ks in terms(counts):
        inner = scope.narrowed(cells)
        term = value_of(expr.term, replace(inner, indices={**inner.indices, expr.name: ks}))
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        own, values = cells[starts], spread(term.value, cells.size)
        if not expr.type and _bound(values) * _TERMS >> 62:
            values = values.astype(object)
        value[own] = combine(value[own], combine.reduceat(values, starts).astype(value.dtype))
        error[own] = spreads(error[own], spreads.reduceat(spread(term.error, cells.size), starts))
        invalid[own] |= np.logical_or.reduceat(spread(term.invalid, cells.size), starts)
        if expr.type and summing:
            magnitude[own] += np.add.reduceat(np.abs(values), starts)
    if expr.type and summing:
        type_ = _coarser(expr.type, scope)
        growth = np.sqrt(counts) / 2 if type_.bits > 16 else np.log2(counts + 1) / 4
        error += rounding.epsilon(type_) * magnitude * (1 + growth)
        if scope.coarsest.factors and any(isinstance(node, Reduce) for node in walk(expr.term)):
            error += rounding.epsilon(scope.coarsest.factors) * magnitude
    if not expr.type:
        invalid |= (counts == 0) & (not summing)
        value = _compact(np.where(counts == 0, 0, value))
    return Result(value, error + count.error, invalid | count.invalid)
