"""Proves that two formulas over the graph are equal, taking the nodes that both sides have for arbitrary inputs."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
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
    kind_of,
)
from certify.reference.assembly import HEAVY
from certify.reference.graph import Graph, node_of
from certify.smt.budget import TooLargeError
from certify.smt.solver import Solver
from certify.spec.captures import Size, as_expr
from certify.spec.contract import Buffer, Contract, Formula
from certify.spec.expr import Element, Expr, Number, walk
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
        is_worth = whole not in tried and time.monotonic() < end
        if is_worth and (used := _proved(graph, whole, shape, seconds / _SHARE)) is not None:
            return used
        tried.add(whole)
    if failure and not tried:
        raise failure
    return None


def _cuts(graph: Graph, sides: Sequence[Expr]) -> Iterator[set[int]]:
    """The nodes to leave closed: all that both sides depend on, then fewer from the last back, then the costly."""
    reached = [graph.ancestors(node_of(cell) for cell in walk(side) if isinstance(cell, Element)) for side in sides]
    common = {number for number in reached[0] & reached[1] if graph.inputs(number) or not graph.is_readable(number)}
    common = {
        number
        for number in common
        if not graph.unbounded(number) or (graph.nodes[number].kind == "operation" and not graph.is_readable(number))
    }
    cheap = sorted(number for number in common if _is_cheap(graph, number))
    yield from (common.difference(cheap[len(cheap) - opened :]) for opened in range(min(len(cheap), _MOST_OPENED)))
    yield common.difference(cheap)
    yield {number for number in common if not graph.is_readable(number)}


def _is_cheap(graph: Graph, number: int) -> bool:
    node = graph.nodes[number]
    return graph.is_readable(number) and not (node.kind == "operation" and node.details[0] in HEAVY)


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
