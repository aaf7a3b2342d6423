"""Guesses which node of the reference a node of the program is, from a few of their cells on one sample."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from certify.machine.contracts.expressions import TooLarge
from certify.reference.assembly import Assembly
from certify.reference.graph import Graph
from certify.reference.samples import Sample
from certify.reference.workbench import Workbench

_FEW, _MANY, _SLACK = 2, 48, 4
_QUICK, _SECONDS_A_CANDIDATE = 0.05, 1.0
_SPREAD = Sample(7 * 2**-7, seed=3)


def candidates(graph: Graph, number: int) -> list[int]:
    """Those with as many cells of the same type, that it is not made from."""
    node, layouts = graph.nodes[number], graph.layouts
    others = (own for own in sorted(graph.reference - graph.ancestors([number])) if graph.nodes[own].type == node.type)
    return [own for own in others if layouts.same(layouts.count(graph.nodes[own].shape), layouts.count(node.shape))]


def lookalike(assembly: Assembly, bench: Workbench, number: int, others: Sequence[int], seconds: float) -> int | None:
    """The last of the others that agrees with it. Raises TooLarge."""
    graph, found = assembly.graph, None
    nearest = graph.ancestors([number], graph.reference.__contains__) & graph.reference
    evaluation = bench.evaluation(assembly, graph.path.example, _SPREAD, free=set(filter(graph.inputs, nearest)))
    evaluation.deadline = time.monotonic() + seconds
    with np.errstate(all="ignore"):
        if graph.nodes[number].kind == "output" and number not in graph.claimed:
            offsets = evaluation.simulations.first_cells(number)[:_MANY]
        else:
            offsets = np.arange(min(_MANY, math.prod(evaluation.shape(number))))
        if (start := time.monotonic()) > evaluation.deadline:
            raise TooLarge
        evaluation.cells(number, offsets[:_FEW])
        values, errors = evaluation.cells(
            number, offsets := offsets[: _MANY if time.monotonic() < start + _QUICK else _FEW]
        )
        for other in others if (known := np.isfinite(errors)).any() else ():
            with suppress(TooLarge):
                evaluation.deadline = time.monotonic() + _SECONDS_A_CANDIDATE
                theirs, slack = (own[known] for own in evaluation.cells(other, offsets))
                is_near = np.abs(values[known] - theirs) <= _SLACK * (errors[known] + slack) + 1e-6 * np.abs(theirs)
                found = other if is_near.all() and np.isfinite(slack).any() else found
    return found
