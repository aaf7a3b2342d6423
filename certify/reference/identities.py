"""Proves that two formulas over the graph are equal, taking the nodes that both sides have for arbitrary inputs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from certify.core.identities import are_identical
from certify.core.model.expressions import ReductionError
from certify.core.theorems import Case
from certify.diagnostics.deadlines import OutOfTimeError, interrupted_at
from certify.front.captured.drafts import stored
from certify.front.captured.writing import limited
from certify.prove.session import session
from certify.reference.algebra import (
    ONE,
    ZERO,
    UnreadableError,
    call,
    constant,
    converted,
    finished,
    fresh_names,
    kind_of,
    rewritten,
)
from certify.reference.assembly import HEAVY
from certify.reference.graph import Graph, node_of
from certify.smt.budget import TooLargeError
from certify.smt.solver import Solver
from certify.spec.captures import Size, as_expr
from certify.spec.contract import Buffer, Contract, Formula
from certify.spec.expr import Call, Element, Expr, Name, Number, Reduce, walk
from certify.spec.ir import Kernel
from certify.spec.types import I64, PRED
from certify.tactics.standard import TACTICS

_MOST_OPENED = 3
_SHARE = 4
"""One proof gets this part of the time."""


def identical(graph: Graph, own: Expr, theirs: Expr, shape: Sequence[Size], seconds: float) -> tuple[str, ...] | None:
    """The conventions that the proof used. Raises UnreadableError if a side has no formula."""
    sides = [converted(side, None) if side.type == PRED else side for side in (own, theirs)]
    tried, failure, end = set[tuple[Expr, ...]](), None, time.monotonic() + seconds
    for closed in _cuts(graph, sides):

        def leaf(cell: Element, closed: set[int] = closed) -> Expr | None:
            number = node_of(cell)
            if graph.nodes[number].kind == "fresh" and cell.type:
                return call("/", constant(0, cell.type), constant(0, cell.type))  # No proof gets past a use of it.
            is_given = graph.nodes[number].kind in ("input", "constant") and not graph.is_readable(number)
            return replace(cell, index=cell.index or (ZERO,)) if number in closed or is_given else None

        try:
            whole = tuple(finished(graph.expanded(side, leaf), shape) for side in sides)
        except UnreadableError as error:
            failure = failure or error
            continue
        for pair in (whole, tuple(finished(_joined(side), shape) for side in whole)):
            is_worth = pair not in tried and time.monotonic() < end
            if is_worth and (used := _proved(graph, pair, shape, seconds / _SHARE)) is not None:
                return used
            tried.add(pair)
    if failure and not tried:
        raise failure
    return None


def _cuts(graph: Graph, sides: Sequence[Expr]) -> Iterator[set[int]]:
    """The nodes to leave closed: all that both sides depend on, then fewer from the last back, then the costly."""
    reached = [graph.ancestors(node_of(cell) for cell in walk(side) if isinstance(cell, Element)) for side in sides]
    common = {number for number in reached[0] & reached[1] if graph.inputs(number) or not graph.is_readable(number)}
    cheap = sorted(number for number in common if _is_cheap(graph, number))
    yield from (common.difference(cheap[len(cheap) - opened :]) for opened in range(min(len(cheap), _MOST_OPENED)))
    yield common.difference(cheap)
    yield {number for number in common if not graph.is_readable(number)}


def _is_cheap(graph: Graph, number: int) -> bool:
    node = graph.nodes[number]
    return graph.is_readable(number) and not (node.kind == "operation" and node.details[0] in HEAVY)


def _joined(expr: Expr) -> Expr:
    """With one sum for each sum of sums, whatever the inner ones are multiplied or divided by."""
    match expr:
        case Call():
            return replace(expr, args=tuple(map(_joined, expr.args)))
        case Reduce():
            term = _joined(expr.term)
            inner, around = _inner(term, expr.op)
            if (
                inner is None
                or any(own == Name(expr.name) for own in walk(inner.count))
                or not isinstance(inner.count, Number)
            ):
                return replace(expr, term=term)
            (flat,) = fresh_names(1)
            names = {expr.name: call("/", flat, inner.count), inner.name: call("%", flat, inner.count)}
            whole = rewritten(around(inner.term), names)
            return (
                replace(expr, name=flat.name, count=call("*", expr.count, inner.count), term=whole)
                if inner.count.value > 0
                else expr
            )
    return expr


def _inner(term: Expr, op: str) -> tuple[Reduce | None, Callable[[Expr], Expr]]:
    """A reduction in which a term is linear, and what the term does to it."""
    if isinstance(term, Reduce) and term.op == op:
        return term, lambda own: own
    if op == "sum" and isinstance(term, Call) and term.type:
        for at in {"*": (0, 1), "/": (0,), "neg": (0,), "f32": (0,), "f64": (0,), "f16": (0,), "bf16": (0,)}.get(
            term.op, ()
        ):
            inner, around = _inner(term.args[at], op)
            if inner and inner.type:
                return inner, lambda own: replace(term, args=(*term.args[:at], around(own), *term.args[at + 1 :]))  # noqa: B023
    return None, lambda own: own


def _proved(graph: Graph, sides: Sequence[Expr], shape: Sequence[Size], seconds: float) -> tuple[str, ...] | None:
    numbers = sorted({node_of(own) for side in sides for own in walk(side) if isinstance(own, Element)})
    result = Buffer("result", "out", sides[1].type or I64, tuple(map(as_expr, shape)) or (ONE,))
    sizes, requires = limited(graph.path, set(graph.path.example), [graph.nodes[number].shape for number in numbers])
    names = tuple(f"i{axis}" for axis in range(len(result.shape)))
    formulas = tuple(Formula(result.name, names, converted(side, sides[1].type), real=True) for side in sides)
    buffers = (*(_buffer(graph, number) for number in numbers), result)
    kernel = Kernel("", Contract((ONE,) * 3, (ONE,) * 3, buffers, tuple(sizes), tuple(requires), formulas), ())

    def work(solver: Solver) -> tuple[str, ...] | None:
        case, outcome = Case(kernel, solver, TACTICS), list[bool]()
        with suppress(OutOfTimeError, TooLargeError, ReductionError):
            interrupted_at(solver.deadline, lambda: outcome.append(bool(case.context) and are_identical(case.analysis)))
        return case.analysis.conventions if any(outcome) else None

    return session(work, seconds)


def _buffer(graph: Graph, number: int) -> Buffer:
    node, kind = graph.nodes[number], kind_of(graph.nodes[number].type)
    buffer = Buffer(
        f"t{number}",
        "in",
        kind if kind and kind != PRED else stored(node.type),
        tuple(map(as_expr, node.shape)) or (ONE,),
    )
    if node.kind == "input" and (own := node.details[1]):
        sentinels = () if own.sentinel is None else (Number(own.sentinel),)
        return replace(buffer, values=(own.least, own.beyond), sentinels=sentinels)
    return replace(buffer, values=(ZERO, Number(2))) if kind == PRED else buffer
