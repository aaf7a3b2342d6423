"""A proof over the reals takes a launch's buffers to be finite. This shows that they are, where the inputs are."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress

from certify.front.captured.layouts import placeholders
from certify.reference.algebra import UnreadableError, call, constant
from certify.reference.graph import Graph
from certify.reference.identities import identical
from certify.spec.captures import View
from certify.spec.expr import Call, Element, Expr, Number, walk

_RISKY = frozenset({"/", "log", "sqrt", "rsqrt"})


def is_finite(graph: Graph, view: View, is_followed: bool, seconds: float) -> bool:
    """If the launch's formula has the buffer in it, then its divisions and roots are checked as a part of that."""
    if not graph.unbounded(view.node) and (is_followed or not any(_risks(graph, view.node))):
        return True
    with suppress(UnreadableError):
        cell = graph.read(view, placeholders(len(view.shape)))
        zero = constant(0, cell.type)
        return identical(graph, call("*", zero, cell), zero, view.shape, seconds) is not None
    return False


def _risks(graph: Graph, number: int) -> Iterator[int]:
    """The operations on the way to a node that may give a NaN, and that the reference does not run."""
    for own in graph.ancestors([number], graph.reference.__contains__) - graph.reference:
        is_operation = graph.nodes[own].kind in ("operation", "output")
        if is_operation and (not graph.is_readable(own) or any(map(_is_risky, walk(graph.formula(own))))):
            yield own


def _is_risky(expr: Expr) -> bool:
    if not (isinstance(expr, Call) and expr.type and expr.op in _RISKY):
        return False
    return not (isinstance(last := expr.args[-1], Number) and last.value > 0)


def named(clauses: Collection[Expr]) -> set[str]:
    """The buffers that every one of them reads."""
    return set.intersection(*({own.buffer for own in walk(clause) if isinstance(own, Element)} for clause in clauses))
