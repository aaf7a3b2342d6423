"""Looks for inputs on which a program and its reference differ by more than rounding can explain."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field

import numpy as np

from certify.diagnostics.verdicts import Thread, Triple
from certify.front.captured.drafts import Draft, stored
from certify.machine.arithmetic import rounding
from certify.machine.arithmetic.arrays import Array
from certify.machine.arithmetic.floats import largest
from certify.machine.contracts.expressions import TooLarge
from certify.machine.storage.views import View as Layout
from certify.reference.assembly import HEAVY, Assembly
from certify.reference.evaluation import Evaluation
from certify.reference.samples import Sample
from certify.reference.workbench import Workbench
from certify.spec.captures import View
from certify.spec.records import record
from certify.spec.span import NOWHERE, Span

_FIRST, _GROWTH, _MOST_CELLS = 4, 16, 1 << 14
_PATIENCE = 0.25
"""Seconds. More cells are tried only while the last were quicker than this."""


@record
class Trial:
    sizes: Mapping[str, int]
    sample: Sample
    choice: int = 0
    """Which launch runs, where a step has several."""
    blocks: Mapping[tuple[int, ...], Sequence[Triple]] = field(default_factory=dict)
    """Those worth running, by the launches of their step."""
    cells: Sequence[tuple[int, ...]] = ()
    """Indices of the result that are worth a look."""


@record
class Difference:
    assembly: Assembly
    evaluation: Evaluation
    result: int
    index: tuple[int, ...]
    computed: float
    expected: float
    launch: Draft | None
    """The last that has a part in it."""
    thread: Thread | None
    span: Span
    partial: Sequence[Draft]
    """It is a difference only if these have no race."""


def find_difference(assembly: Assembly, bench: Workbench, trial: Trial, seconds: float) -> Difference | None:
    graph = assembly.graph
    common = graph.reference & graph.ancestors(view.node for view in assembly.results)
    shared = {own for own in common if _is_indispensable(assembly, own)}
    costly = {own for own in shared if graph.nodes[own].kind == "operation" and graph.nodes[own].details[0] in HEAVY}
    # A product that both sides leave to PyTorch is worked out only if they differ for some values in its place.
    found = None
    for free in dict.fromkeys([frozenset(costly), frozenset[int]()]):
        evaluation = bench.evaluation(assembly, trial.sizes, trial.sample, trial.choice, free, shared)
        evaluation.deadline = time.monotonic() + (max(seconds, bench.timeout / 2) if found else seconds)
        if not (found := _first_difference(assembly, evaluation, trial)):
            break
    return found


def _is_indispensable(assembly: Assembly, number: int) -> bool:
    """Whether neither side could work it out again, with other rounding, since some input reaches them only by it."""
    graph = assembly.graph
    otherwise = graph.ancestors((view.node for view in (*assembly.results, *assembly.expected)), number.__eq__)
    return any(not graph.inputs(own) for own in graph.ancestors([number]) - otherwise)


def _first_difference(assembly: Assembly, evaluation: Evaluation, trial: Trial) -> Difference | None:
    with suppress(TooLarge), np.errstate(all="ignore"):
        for result, (own, theirs) in enumerate(zip(assembly.results, assembly.expected, strict=True)):
            for index in _indices(evaluation, own, trial) if own != theirs else ():
                values, errors = evaluation.of_view(own, evaluation.offsets(own, index))
                if not (known := np.flatnonzero(np.isfinite(errors))).size:
                    continue
                index = [axis[known] for axis in index]
                wanted, slack = evaluation.of_view(theirs, evaluation.offsets(theirs, index))
                if (gaps := _gaps(own, values[known], wanted, errors[known] + slack)).any():
                    at = int(gaps.argmax())
                    cell = tuple(int(axis[at]) for axis in index)
                    evaluation.deadline = np.inf
                    return _explained(assembly, evaluation, result, cell, values[known][at], wanted[at])
    return None


def _gaps(view: View, values: Array, wanted: Array, errors: Array) -> Array:
    """0 where rounding may explain them."""
    if not (type_ := stored(view.type)).is_float:
        return np.asarray((values != wanted) & (errors == 0))
    slack = rounding.MARGIN * (errors + rounding.rounded("convert", [wanted], wanted, type_))
    is_wrong = (np.abs(wanted) + slack < largest(type_)) & ~(np.abs(values - wanted) <= slack)
    return np.where(is_wrong, np.nan_to_num(np.abs(values - wanted), nan=np.inf), 0.0)


def _indices(evaluation: Evaluation, view: View, trial: Trial) -> Iterator[list[Array]]:
    """Few at first. They are cells that a block or two give, if a launch writes the result."""
    shape, strides = (tuple(map(evaluation.size, own)) or (1,) for own in (view.shape, view.strides))
    layout = Layout(shape, strides)
    node, count = evaluation.graph.nodes[view.node], math.prod(layout.shape)
    named = [cell for cell in trial.cells if len(cell) == len(view.shape) and all(map(int.__lt__, cell, layout.shape))]
    if named:
        yield list(np.array(named, np.int64).T)
    ordinals = np.arange(min(count, _MOST_CELLS))
    if node.kind == "output":
        written = evaluation.simulations.first_cells(view.node, trial.blocks.get(node.details[0].numbers, ()))
        index, inside = layout.locate(written - evaluation.size(view.offset))
        cheap = np.ravel_multi_index([axis[inside] for axis in index], layout.shape)
        rest = np.setdiff1d(ordinals, cheap) if count <= _MOST_CELLS or not cheap.size else cheap[:0]
        ordinals = np.concatenate([cheap, rest])
    elif count > _MOST_CELLS:
        ordinals = np.concatenate([ordinals[: _FIRST * _GROWTH], np.arange(count - _FIRST * _GROWTH, count), ordinals])
    size = _FIRST
    while ordinals.size:
        start = time.monotonic()
        yield list(np.unravel_index(ordinals[:size], layout.shape))[: len(view.shape)]
        if time.monotonic() - start > _PATIENCE and size > _FIRST:
            return
        ordinals, size = ordinals[size:], min(size * _GROWTH, _MOST_CELLS)


def _explained(
    assembly: Assembly, evaluation: Evaluation, result: int, index: tuple[int, ...], computed: float, expected: float
) -> Difference:
    graph, view, simulations = assembly.graph, assembly.results[result], evaluation.simulations
    last = max((own for own in graph.ancestors([view.node]) if graph.nodes[own].kind == "output"), default=None)
    launch = simulations.launched(graph.nodes[last].details[0]) if last is not None else None
    offset = int(evaluation.offsets(view, [np.array([own]) for own in index])[0])
    thread, span = (last == view.node and simulations.writer(view.node, offset)) or (None, NOWHERE)
    return Difference(
        assembly, evaluation, result, index, computed, expected, launch, thread, span, simulations.partial
    )
