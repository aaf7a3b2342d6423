"""Builds the graph of a captured program, with a node for each buffer that a launch writes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from certify.front.captured.drafts import Draft, Region, stored
from certify.reference.algebra import product
from certify.reference.graph import Graph, Step, views_in, with_views
from certify.spec.captures import Node, Program, Size, View
from certify.spec.expr import Number

HEAVY = frozenset({"convolution", "mm", "bmm"})
"""Their formulas are opened only as a last resort."""
_THRESHOLD = "0f41A00000"
"""20.0, as PTX spells it."""


class Assembly:
    """A subclass may put equal nodes in the place of others as they are added."""

    def __init__(self, program: Program, drafts: Sequence[Draft]) -> None:
        self.program, self._drafts = program, drafts
        self.thresholds = any(_THRESHOLD in draft.launch.code.ptx for draft in drafts)
        """A guess at which of the two readings of `softplus` the kernels follow."""
        self.graph = Graph(program.path, self.thresholds)
        self.steps: dict[tuple[int, ...], Step] = {}
        self._numbers: dict[int, int] = {}
        self.expected = self._add_all(program.expected)
        self.graph.reference = self.graph.ancestors(view.node for view in self.expected)
        self.results = self._add_all(program.results)

    def operand(self, number: int) -> int:
        """The node to give a launch, or an operation that has no formula, in the place of this one."""
        return number

    def output(self, number: int, result: int | None) -> int:
        """The node to go on with for a buffer that a launch has written. It may be the whole of a result."""
        return number

    def moved(self, view: View) -> View:
        return replace(view, node=self._numbers.get(view.node, -1))

    def _add_all(self, views: Sequence[View]) -> tuple[View, ...]:
        live, pending = set[int](), [view.node for view in views]
        while pending:
            if (raw := pending.pop()) not in live and raw not in self._numbers:
                live.add(raw)
                pending += self._needs(self.program.nodes[raw])
        for raw in sorted(live):
            node = self.program.nodes[raw]
            self._numbers[raw] = self._written(raw, node) if node.kind == "written" else self._plain(node)
        return tuple(map(self.moved, views))

    def _needs(self, node: Node) -> Iterator[int]:
        if node.kind != "written":
            yield from (view.node for view in views_in(node.details))
            return
        numbers, allocation = node.details
        for draft in (self._drafts[number] for number in numbers):
            before = draft.launch.before
            yield from (own for own in (before if _writes(draft, allocation) else before[allocation:][:1]) if own >= 0)

    def _plain(self, node: Node) -> int:
        if node.kind not in ("operation", "update"):
            return self.graph.add(node)
        node = replace(node, details=with_views(node.details, self.moved))
        number = self.graph.add(node)
        is_new = node.kind == "operation" and self.graph.reference and number not in self.graph.reference
        if is_new and (not self.graph.is_readable(number) or node.details[0] in HEAVY):
            return self.graph.add(replace(node, details=with_views(node.details, self._as_operand)))
        return number

    def _as_operand(self, view: View) -> View:
        return replace(view, node=self.operand(view.node))

    def _written(self, raw: int, node: Node) -> int:
        numbers, allocation = node.details
        drafts = tuple(self._drafts[number] for number in numbers)
        current, *others = {self._numbers[draft.launch.before[allocation]] for draft in drafts}
        if others:  # A hook of one configuration has changed it.
            current = self.graph.add(replace(self.graph.nodes[current], kind="fresh", details=()))
        for name in dict.fromkeys(name for draft in drafts for name in _writes(draft, allocation)):
            if numbers not in self.steps:
                self.steps[numbers] = Step(numbers, drafts, self._reads(drafts))
            view, layouts = replace(drafts[0].regions[name].memory.view, node=current), self.graph.layouts
            order = storage_order(view, layouts.order(view))
            number = self.graph.add(
                Node("output", view.type, tuple(view.shape[a] for a in order), (self.steps[numbers], name))
            )
            before = self.graph.nodes[current]
            self.graph.spare |= {current} if drafts[0].regions[name].has_room else set()
            if _covers(self.graph, view, before):
                results = (at for at, own in enumerate(self.program.results) if own.node == raw)
                current = self.output(number, next(results, None))
            else:
                value = dense(self.output(number, None), view, order)
                current = self.graph.add(Node("update", before.type, before.shape, (view, value)))
        return current

    def _reads(self, drafts: Sequence[Draft]) -> dict[str, View]:
        """Configurations may differ in what a hook does to a buffer first. Then its contents are not known."""
        reads = {}
        for name, region in drafts[0].regions.items():
            held = {self._held(draft, draft.regions.get(name)) for draft in drafts}
            if any(own.is_read or own.direction == "inout" for draft in drafts if (own := draft.regions.get(name))):
                view = region.memory.view
                is_known = len(held) == 1 and None not in held and region.direction != "out"
                unknown = Node("fresh", view.type, (product(view.shape),))
                reads[name] = self._as_operand(held.pop()) if is_known else replace(view, node=self.graph.add(unknown))  # type: ignore[arg-type]
        return reads

    def _held(self, draft: Draft, region: Region | None) -> View | None:
        if region is None or (raw := draft.launch.before[region.memory.view.node]) not in self._numbers:
            return None
        return replace(region.memory.view, node=self._numbers[raw])


def _covers(graph: Graph, view: View, node: Node) -> bool:
    """Bytes from `cudaMalloc` take the type of the first buffer that fills them."""
    if view.type == node.type:
        return graph.layouts.covers(view, node.shape)
    width = stored(view.type).size // stored(node.type).size
    return (
        bool(width)
        and graph.layouts.covers(view, view.shape)
        and graph.layouts.same(graph.layouts.count(view.shape) * width, graph.layouts.count(node.shape))
    )


def _writes(draft: Draft, allocation: int) -> list[str]:
    return [name for name, own in draft.regions.items() if own.is_written and own.memory.view.node == allocation]


def storage_order(view: View, moving: Iterable[int]) -> list[int]:
    """All its axes, with those that lead nowhere left in their places."""
    ordered = list(moving)
    rest = iter(ordered)
    return [next(rest) if axis in ordered else axis for axis in range(len(view.shape))]


def dense(number: int, like: View, order: Sequence[int]) -> View:
    """The view of a node that has the axes of another in this order."""
    strides: list[Size] = [1] * len(order)
    for place, axis in enumerate(order):
        step = product(like.shape[inner] for inner in order[place + 1 :])
        strides[axis] = int(step.value) if isinstance(step, Number) else step
    return View(number, like.type, like.shape, tuple(strides))
