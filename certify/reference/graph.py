"""The values of a program and of its reference as one graph, in which equal operations on equal nodes are one node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify.front.captured.drafts import Draft
from certify.front.captured.layouts import Layouts, placeholders
from certify.reference.algebra import UnreadableError, choice, constant, converted, kind_of, rewritten
from certify.reference.readings import READINGS
from certify.reference.readings.cells import Cell
from certify.spec.captures import Node, Path, View
from certify.spec.expr import Call, Element, Expr, Reduce, walk
from certify.spec.types import PRED, TYPES

COPIES = frozenset({"clone", "_to_copy", "prims.convert_element_type"})
_RANDOM = "random numbers, such as dropout draws until a module's `eval` is called"


@dataclass(eq=False)
class Step:
    """One launch, or several of which any may be the one that runs."""

    numbers: tuple[int, ...]
    drafts: tuple[Draft, ...]
    reads: Mapping[str, View]
    """What each buffer holds before it."""


def views_in(value: Any) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    elif isinstance(value, Step):
        yield from value.reads.values()
    elif isinstance(value, tuple):
        for part in value:
            yield from views_in(part)


def with_views(value: Any, change: Callable[[View], View]) -> Any:
    if isinstance(value, View):
        return change(value)
    return tuple(with_views(part, change) for part in value) if isinstance(value, tuple) else value


def node_of(cell: Element) -> int:
    return int(cell.buffer[1:])


def at(formula: Expr, index: Sequence[Expr], cell: Callable[[Element], Expr] = lambda own: own) -> Expr:
    """A formula over `placeholders`, at an index."""
    return rewritten(formula, {f"i{axis}": own for axis, own in enumerate(index)}, cell)


class Graph:
    """A node's formula is over `placeholders`, and its cells are those of other nodes: `t3` is the node numbered 3."""

    def __init__(self, path: Path, thresholds: bool) -> None:
        self.path, self._thresholds = path, thresholds
        self.nodes: list[Node] = []
        self.reference: set[int] = set()
        """The nodes that the reference's results depend on."""
        self.claimed: dict[int, Expr] = {}
        """Formulas for the outputs of launches."""
        self.spare: set[int] = set()
        """Fresh nodes of which no launch is taken to read what is left unwritten."""
        self._unbounded: dict[int, bool] = {}
        self._numbers: dict[object, int] = {}
        self._formulas: dict[int, Expr | str] = {}
        self._places: dict[View, tuple[Expr, ...]] = {}

    @property
    def layouts(self) -> Layouts:
        return Layouts(self.path)

    def add(self, node: Node) -> int:
        if node.kind == "operation" and node.details[0] in COPIES and self._is_unchanged(node):
            return int(node.details[1][0].node)
        if node.kind == "update":  # What it overwrites may have given way to an equal node with other axes.
            node = replace(node, shape=self.nodes[node.details[0].node].shape)
        # Python takes 1, 1.0 and True for one key.
        details = node.details[0].tobytes() if node.kind == "constant" else repr(node.details)
        # An argument may have the name of a parameter, and a NaN stands for any value that was read from a tensor.
        has_nan = node.kind == "constant" and (node.details[0] != node.details[0]).any()
        is_own = node.kind in ("input", "fresh", "output") or has_nan
        key = len(self.nodes) if is_own else (node.kind, node.type, node.shape, details)
        if key not in self._numbers:
            self._numbers[key] = len(self.nodes)
            self.nodes.append(node)
        return self._numbers[key]

    def _is_unchanged(self, copy: Node) -> bool:
        view, order, layouts = copy.details[1][0], copy.details[3], self.layouts
        source = self.nodes[view.node]
        if not view.type == source.type == copy.type or len(view.shape) != len(order):
            return False
        is_alike = tuple(view.shape[axis] for axis in order) == copy.shape
        return (
            is_alike
            and layouts.covers(view, source.shape)
            and layouts.is_dense(view, [a for a in order if view.shape[a] != 1])
        )

    def inputs(self, number: int) -> list[int]:
        return list(dict.fromkeys(view.node for view in views_in(self.nodes[number].details)))

    def ancestors(self, numbers: Iterable[int], stop: Callable[[int], object] = lambda _: False) -> set[int]:
        """With themselves, and without what lies beyond a node at which it stops."""
        seen, pending = set[int](), list(numbers)
        while pending:
            if (number := pending.pop()) not in seen:
                seen.add(number)
                pending += () if stop(number) else self.inputs(number)
        return seen

    def cell(self, number: int, index: Sequence[Expr]) -> Expr:
        """As a number of its kind. A boolean is 0 or 1."""
        kind = kind_of(self.nodes[number].type)
        return Element(f"t{number}", tuple(index), type=None if kind == PRED else kind)

    def read(self, view: View, index: Sequence[Expr]) -> Expr:
        node = self.nodes[view.node]
        if view.type != node.type:
            raise UnreadableError(f"cells of {node.type} that are read as {view.type}")
        if view not in self._places:
            self._places[view] = self.layouts.inside(view, node.shape)
        return converted(self.cell(view.node, [at(own, index) for own in self._places[view]]), kind_of(view.type))

    def formula(self, number: int) -> Expr:
        """Raises UnreadableError, also for an input."""
        if number in self.claimed:
            return self.claimed[number]
        if number not in self._formulas:
            try:
                value = self._formula(self.nodes[number])
                self._formulas[number] = converted(value, None) if value.type == PRED else value
            except UnreadableError as error:
                self._formulas[number] = str(error)
        if isinstance(found := self._formulas[number], str):
            raise UnreadableError(found)
        return found

    def is_readable(self, number: int) -> bool:
        try:
            return bool(self.formula(number))
        except UnreadableError:
            return False

    def _formula(self, node: Node) -> Expr:
        index = placeholders(len(node.shape))
        if node.kind == "constant" and (cells := node.details[0]).size and (cells == cells[0]).all():
            return constant(cells[0].item(), kind_of(node.type))
        if node.kind == "update":
            target, value = node.details
            if (found := self.layouts.outside(target, node.shape)) is None or target.type != node.type:
                raise UnreadableError("an assignment to cells that overlap")
            return choice(
                found[1], self.read(value, found[0]), converted(self.cell(target.node, index), kind_of(node.type))
            )
        if node.kind != "operation":
            raise UnreadableError(
                {"fresh": "memory that was never written", "output": "a launch"}.get(node.kind, "an input")
            )
        name, arguments, place, order = node.details
        if name not in READINGS:
            raise UnreadableError(_RANDOM if name.startswith("bernoulli") else f"the operation `{name}`")
        axes = sorted(range(len(order)), key=order.__getitem__)
        shape = tuple(node.shape[axis] for axis in axes)
        cell = Cell(tuple(index[axis] for axis in axes), shape, node.type, self.read, place, self._thresholds)
        return converted(READINGS[name](cell, *arguments), cell.type)

    def expanded(self, expr: Expr, leaf: Callable[[Element], Expr | None]) -> Expr:
        """With formulas in the place of cells, down to those for which there is a leaf. Raises UnreadableError."""
        left = [_MOST_EXPANSIONS]

        def opened(cell: Element) -> Expr:
            left[0] -= 1
            if left[0] < 0:
                raise UnreadableError("a formula that is too long")
            return leaf(cell) or at(self.formula(node_of(cell)), cell.index, opened)

        return rewritten(expr, {}, opened)

    def unbounded(self, number: int) -> bool:
        """Whether it may hold an infinity, as a masked score does, or what was never written."""
        if number not in self._unbounded:
            node = self.nodes[number]
            if not (node.type in TYPES and TYPES[node.type].is_float):
                found = False
            elif self.is_readable(number) and not (node.kind == "operation" and node.details[0].startswith("max_pool")):
                found = self._is_unbounded(self.formula(number))
            elif node.kind == "constant":
                found = not np.isfinite(node.details[0]).all()
            else:
                found = (node.kind == "fresh" and number not in self.spare) or any(
                    map(self.unbounded, self.inputs(number))
                )
            self._unbounded[number] = found
        return self._unbounded[number]

    def _is_unbounded(self, expr: Expr) -> bool:
        """A masked score is gone once it is an exponent."""
        match expr:
            case Element():
                return self.unbounded(node_of(expr))
            case Call(op="exp", args=(exponent,)):
                return any(self._has_garbage(node_of(own)) for own in walk(exponent) if isinstance(own, Element))
            case Call():
                return expr.op == "inf" or any(map(self._is_unbounded, expr.args))
            case Reduce():
                return self._is_unbounded(expr.term)
        return False

    def _has_garbage(self, number: int) -> bool:
        return self.unbounded(number) and any(self.nodes[own].kind == "fresh" for own in self.ancestors([number]))


_MOST_EXPANSIONS = 20_000


def typed_cell(name: str, index: Sequence[Expr], type_: str) -> Expr:
    """Of a buffer in a contract, as a formula of the graph has it."""
    stored, kind = TYPES.get(type_), kind_of(type_)
    cell = Element(name, tuple(index) or (constant(0, None),), type=stored if stored and stored.is_float else None)
    return Call(kind.name, (cell,), type=kind) if kind and cell.type not in (None, kind) else cell
