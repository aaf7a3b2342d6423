"""The ranges of a program's integers: those that its inputs are taken to have, and those that follow for the rest."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from certify.front.captured.drafts import Range
from certify.front.captured.layouts import placeholders
from certify.reference.algebra import ONE, ZERO, UnreadableError, call, choice
from certify.reference.graph import COPIES, Graph, views_in
from certify.reference.identities import identical
from certify.spec.captures import Extremes, Node, Program, Size, View, as_expr
from certify.spec.evaluate import evaluate
from certify.spec.expr import Number


def with_domains(program: Program) -> Program:
    """Each input of integers gets a `Range` for its `Extremes`: the whole axis that it indexes, or what was seen."""
    extents: dict[int, set[Size]] = {}
    for table, extent in _lookups(program):
        for number in _origins(program, table):
            extents.setdefault(number, set()).add(extent)
    nodes = list(program.nodes)
    for number, node in enumerate(nodes):
        if node.kind == "input" and (seen := node.details[1]):
            nodes[number] = replace(node, details=(node.details[0], _domain(program, seen, extents.get(number, set()))))
    return replace(program, nodes=tuple(nodes))


def _domain(program: Program, seen: Extremes, extents: set[Size]) -> Range:
    least, beyond = seen.range
    for extent in map(as_expr, extents if len(extents) == 1 else ()):
        if least >= 0 and beyond <= evaluate(extent, program.path.example):
            return Range(ZERO, extent, seen.sentinel)
    if (least, beyond) in ((0, 1), (1, 2)):  # A mask that happens to be all alike.
        least, beyond = 0, 2
    return Range(Number(least), Number(beyond), seen.sentinel)


def _lookups(program: Program) -> Iterator[tuple[View, Size]]:
    """The tables by which the reference picks cells, each with the extent that it picks from."""
    seen, pending = set[int](), [view.node for view in program.expected]
    while pending:
        if (number := pending.pop()) not in seen:
            seen.add(number)
            pending += (view.node for view in views_in(program.nodes[number].details))
    for node in (own for own in map(program.nodes.__getitem__, seen) if own.kind == "operation"):
        match node.details[:2]:
            case "gather" | "index_select", (source, dim, table, *_) if source.shape:
                yield table, source.shape[dim]
            case "embedding", (source, table, *_):
                yield table, source.shape[0]
            case "index" | "_unsafe_index", (source, tables):
                yield from ((table, extent) for table, extent in zip(tables, source.shape, strict=False) if table)


def _origins(program: Program, view: View) -> Iterator[int]:
    """The inputs whose cells it holds as they are."""
    node = program.nodes[view.node]
    if node.kind == "input":
        yield view.node
    elif node.kind == "operation" and node.details[0] in (*COPIES, "where"):
        for own in views_in(node.details[1][node.details[0] == "where" :]):
            yield from _origins(program, own)


def _domain_of_leaf(node: Node) -> Range | None:
    if node.kind == "constant" and (cells := node.details[0]).size and cells.dtype.kind in "iu":
        return Range(Number(int(cells.min())), Number(int(cells.max()) + 1))
    return node.details[1] if node.kind == "input" else None


def domain_of(graph: Graph, view: View) -> Range | None:
    """That of the input or the constant which it is, or is a copy of."""
    node = graph.nodes[view.node]
    is_copy = node.kind == "operation" and node.details[0] in COPIES
    return domain_of(graph, node.details[1][0]) if is_copy else _domain_of_leaf(node)


def stays_in(graph: Graph, view: View, own: Range, seconds: float) -> bool:
    """Whether that is proved of each cell, from the domains of the inputs."""
    if _domain_of_leaf(graph.nodes[view.node]) == own and view.type == graph.nodes[view.node].type:
        return True
    with suppress(UnreadableError):
        cell = graph.read(view, placeholders(len(view.shape)))
        inside = call("and", call("<=", own.least, cell), call("<", cell, own.beyond))
        inside = inside if own.sentinel is None else call("or", inside, call("==", cell, own.sentinel))
        return identical(graph, choice(inside, ONE, ZERO), ONE, view.shape, seconds) is not None
    return False
