"""Says what a launch must compute: a part of the reference's formula, written in the launch's own buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from certify.front.captured.layouts import placeholders
from certify.reference.algebra import UnreadableError, constant, converted, finished, kind_of, rewritten
from certify.reference.assembly import storage_order
from certify.reference.graph import COPIES, Graph, Step, at, node_of, typed_cell
from certify.spec.captures import Value, View
from certify.spec.expr import Call, Element, Expr, Name, Reduce, walk
from certify.spec.types import PRED, TYPES

_Reader = Callable[[Sequence[Expr]], Expr]


def _buffer(graph: Graph, output: int) -> tuple[Step, View, list[int]]:
    step, name = graph.nodes[output].details
    view = step.drafts[0].regions[name].memory.view
    return step, view, storage_order(view, graph.layouts.order(view))


def in_buffers(graph: Graph, output: int, formula: Expr) -> Expr:
    """A formula for an output over the graph, as one over its launch's arguments. Raises UnreadableError."""
    step, view, order = _buffer(graph, output)
    readers, index = _readers(graph, step), placeholders(len(order))

    def leaf(cell: Element) -> Expr | None:
        return reader(cell.index) if (reader := readers.get(node_of(cell))) else None

    value = graph.expanded(at(formula, [index[axis] for axis in order]), leaf)
    return finished(converted(value, None) if value.type == PRED else value, view.shape)


def _readers(graph: Graph, step: Step) -> dict[int, _Reader]:
    """For each node that a launch is given whole, or a whole copy of, its cell at an index."""
    readers, layouts = dict[int, _Reader](), graph.layouts
    pending: list[tuple[View, _Reader]] = [
        (view, partial(typed_cell, name, type_=view.type))
        for name, view in step.reads.items()
        if step.drafts[0].regions[name].direction != "out" and step.drafts[0].regions[name].memory.state != "zeroed"
    ]
    for view, read in pending:
        node = graph.nodes[view.node]
        if view.node in readers or view.type != node.type or not layouts.covers(view, node.shape):
            continue
        place = layouts.outside(view, node.shape)
        assert place
        readers[view.node] = own = partial(_through, read, place[0])
        if node.kind == "operation" and node.details[0] in COPIES and graph.is_readable(view.node):
            source, order = node.details[1][0], node.details[3]
            if kind_of(source.type) == kind_of(node.type) and (kind_of(node.type) or source.type == node.type):
                index = placeholders(len(order))
                is_alike = len(source.shape) == len(order) and tuple(source.shape[axis] for axis in order) == node.shape
                pending += [(source, partial(_through, own, [index[axis] for axis in order]))] * is_alike
    return readers


def _through(read: _Reader, place: Sequence[Expr], index: Sequence[Expr]) -> Expr:
    return read([at(own, index) for own in place])


def in_graph(graph: Graph, output: int, value: Expr) -> Expr:
    """A formula over a launch's arguments, as one over the graph. Raises UnreadableError."""
    step, view, order = _buffer(graph, output)
    index = placeholders(len(order))
    names = {f"i{axis}": index[place] for place, axis in enumerate(order)} or {"i0": constant(0, None)}

    def read(cell: Element) -> Expr:
        if cell.buffer not in step.reads:
            raise UnreadableError(f"the buffer `{cell.buffer}`")
        source = step.reads[cell.buffer]
        found = graph.read(source, cell.index[: len(source.shape)])
        return converted(found, None) if found.type == PRED else found

    first, *others = (_floats(draft.params) for draft in step.drafts)
    formula = rewritten(value, names | {k: v for k, v in first.items() if all(own.get(k) == v for own in others)}, read)
    if any(isinstance(own, Name) and own.type for own in walk(formula)):
        raise UnreadableError("a float argument that was read from a tensor, or that a tuner varies")
    return _widened(formula, view.type)


def _floats(params: Mapping[str, object]) -> dict[str, Expr]:
    """One that is not known is left out."""
    values = {name: own for name, own in params.items() if isinstance(own, Value) and own.type in TYPES}
    known = {name: own for name, own in values.items() if TYPES[own.type].is_float and _is_number(own.value)}
    return {name: constant(own.value, kind_of(own.type)) for name, own in known.items()}


def _is_number(value: object) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _widened(value: Expr, stored: str) -> Expr:
    """Formulas of the graph compute in f32 or f64, and an integer is cut to its type only when it is stored."""

    def visit(own: Expr) -> Expr:
        is_short = own.type is not None and own.type.is_float and own.type.bits < 32
        if is_short and own.type and own.type.bits < 16:
            raise UnreadableError("an 8-bit float")
        own = replace(own, type=TYPES["f32"]) if is_short else own
        if isinstance(own, Call):
            args = tuple(map(visit, own.args))
            return converted(args[0], own.type) if own.op in TYPES and own.type else replace(own, args=args)
        return replace(own, term=visit(own.term)) if isinstance(own, Reduce) else own

    result = visit(value)
    return Call(TYPES.get(stored, TYPES["u8"]).name, (result,)) if result.type is None else result
