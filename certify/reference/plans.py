"""Chooses a formula for each output of each launch, such that proving them all would prove the whole program."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from certify.front.captured.drafts import Draft, definitions, example_of
from certify.front.captured.layouts import placeholders
from certify.machine.contracts.expressions import TooLarge
from certify.prove.surveys import formula_for
from certify.reference.algebra import UnreadableError, finished, rewritten
from certify.reference.assembly import Assembly, dense
from certify.reference.claims import in_buffers, in_graph
from certify.reference.finiteness import is_finite, named
from certify.reference.graph import Graph, Step
from certify.reference.identities import identical
from certify.reference.lookalikes import candidates, lookalike
from certify.reference.workbench import Workbench
from certify.spec.captures import Program, Size, View
from certify.spec.expr import Element, Expr, walk

Output = tuple[tuple[int, ...], str]
"""The launches of a step, and the name of a buffer."""
_SECONDS_TO_RUN = 1.5


class Plan(Assembly):
    """An output is taken for a node of the reference where it can be. Otherwise its formula is read off its kernel."""

    def __init__(
        self, program: Program, drafts: Sequence[Draft], bench: Workbench, unmatched: Collection[Output]
    ) -> None:
        self._bench, self._unmatched = bench, unmatched
        self.formulas: dict[Output, Expr] = {}
        """Over the arguments of the launch."""
        self.matched: set[Output] = set()
        self.unread: list[Output] = []
        self.conventions: dict[str, None] = {}
        self._operands: dict[int, int] = {}
        super().__init__(program, drafts)

    def operand(self, number: int) -> int:
        graph = self.graph
        if number not in self._operands:
            self._operands[number] = number
            is_open = number not in graph.reference and graph.is_readable(number)
            is_open = is_open and any(isinstance(own, Element) for own in walk(graph.formula(number)))
            if is_open and (other := self._lookalike(number)) is not None:
                own = graph.cell(number, placeholders(len(graph.nodes[number].shape)))
                with suppress(UnreadableError):
                    if self._identical(own, self._in_order(other, number), graph.nodes[number].shape):
                        self._operands[number] = other
        return self._operands[number]

    def output(self, number: int, result: int | None) -> int:
        graph, (step, name) = self.graph, self.graph.nodes[number].details
        key = step.numbers, name
        may_match = key not in self._unmatched and bool(graph.reference)
        summary = cache(partial(self._summary, number))
        other, goal, clause = None, None, None
        with suppress(UnreadableError):
            if may_match and result is not None:
                goal = self._goal(number, result)
            elif may_match and (other := self._lookalike(number, summary)) is not None:
                goal = self._in_order(other, number)
            clause = goal and in_buffers(graph, number, goal)
        if goal and clause and (_reads_all(graph, step, clause) or not summary()):
            self.formulas[key], graph.claimed[number] = clause, goal
            self.matched.add(key)
            return number if other is None else other
        if own := summary():
            self.formulas[key] = own
        else:
            self.unread.append(key)
        return number

    def unbounded(self) -> Iterator[tuple[Step, str]]:
        """The buffers that a launch reads, and that were not shown to be finite."""
        for step in self.steps.values():
            followed = named([clause for (numbers, _), clause in self.formulas.items() if numbers == step.numbers])
            for name, view in step.reads.items():
                regions = (own for draft in step.drafts if (own := draft.regions.get(name)))
                is_input = any(own.is_read and own.type.is_float and own.direction != "out" for own in regions)
                if is_input and not is_finite(self.graph, view, name in followed, self._bench.timeout / 4):
                    yield step, name

    def unmatched_results(self) -> Iterator[str]:
        """The labels of those that do not follow from the clauses. Raises UnreadableError."""
        for label, own, theirs in zip(self.program.labels, self.results, self.expected, strict=True):
            index = placeholders(len(own.shape))
            if own != theirs and not self._identical(
                self.graph.read(own, index), self.graph.read(theirs, index), own.shape
            ):
                yield label

    def _identical(self, own: Expr, theirs: Expr, shape: Sequence[Size]) -> bool:
        used = identical(self.graph, own, theirs, shape, self._bench.timeout / 2)
        self.conventions |= dict.fromkeys(used or ())
        return used is not None

    def _goal(self, number: int, result: int) -> Expr | None:
        view, shape, layouts = self.program.results[result], self.graph.nodes[number].shape, self.graph.layouts
        place = layouts.outside(view, shape) if layouts.covers(view, shape) else None
        return place and self.graph.read(self.expected[result], place[0])

    def _in_order(self, other: int, like: int) -> Expr:
        """The cell of a node that has the offset of an arbitrary cell of another."""
        node = self.graph.nodes[like]
        view = dense(other, View(other, node.type, node.shape, ()), range(len(node.shape)))
        return self.graph.read(view, placeholders(len(node.shape)))

    def _summary(self, number: int) -> Expr | None:
        """Claims for an output what its kernel seems to compute. The last launch is the one with the fewest hints."""
        step, name = self.graph.nodes[number].details
        draft = step.drafts[-1]
        kernel = self._bench.load(draft)
        with suppress(UnreadableError):
            if kernel and (value := formula_for(kernel, name, example_of(draft), self._bench.timeout / 4)):
                clause = finished(value := rewritten(value, definitions(draft)), draft.regions[name].memory.view.shape)
                self.graph.claimed[number] = in_graph(self.graph, number, value)
                return clause
        return None

    def _lookalike(self, number: int, summary: Callable[[], object] = lambda: None) -> int | None:
        """A launch that is slow to run is judged by its summary."""
        if not (others := candidates(self.graph, number)):
            return None
        with suppress(TooLarge):
            return lookalike(self, self._bench, number, others, _SECONDS_TO_RUN)
        summary()
        with suppress(TooLarge):
            return lookalike(self, self._bench, number, others, self._bench.timeout / 4)
        return None


def _reads_all(graph: Graph, step: Step, clause: Expr) -> bool:
    """A launch that is given what the reference never has, such as a sum of squares, hardly works without it."""
    given = (name for name, own in step.drafts[0].regions.items() if own.is_read and not own.is_written)
    made = (
        name
        for name in given
        if any(
            graph.nodes[n].kind == "output"
            for n in graph.ancestors([step.reads[name].node], graph.reference.__contains__)
        )
    )
    return named([clause]).issuperset(made)


class Established(Assembly):
    """With the formulas that have been proved, which are quicker to work out than their kernels."""

    def __init__(self, program: Program, drafts: Sequence[Draft], formulas: Mapping[Output, Expr]) -> None:
        self._formulas = formulas
        super().__init__(program, drafts)

    def output(self, number: int, result: int | None) -> int:
        step, name = self.graph.nodes[number].details
        with suppress(UnreadableError, KeyError):
            self.graph.claimed[number] = in_graph(self.graph, number, self._formulas[step.numbers, name])
        return number


def with_formulas(drafts: Sequence[Draft], formulas: Mapping[Output, Expr]) -> list[Draft]:
    return [
        replace(draft, ensures={name: value for (numbers, name), value in formulas.items() if number in numbers})
        for number, draft in enumerate(drafts)
    ]
