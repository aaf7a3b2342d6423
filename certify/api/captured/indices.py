"""Gives the integers that the launches of a program read their ranges. Only those of its inputs are assumed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from certify.api.captured import settling
from certify.api.captured.captures import Capture
from certify.api.captured.proving import Prover
from certify.diagnostics.spelling import show
from certify.front.captured.drafts import Draft, Range
from certify.reference.assembly import Assembly
from certify.reference.domains import domain_of, stays_in
from certify.spec.captures import Gap, Program, View

_SHARE = 8
"""One proof of a range gets this part of the time-out."""


def with_indices(
    program: Program, drafts: Mapping[int, Draft], capture: Capture, prover: Prover
) -> tuple[list[Draft], list[Gap]]:
    """With a gap for each range that a kernel needs of computed integers, and that they were not shown to have."""
    assembly, seconds = Assembly(program, list(drafts.values())), prover.options.timeout / _SHARE
    graph, settled, gaps = assembly.graph, dict(drafts), list[Gap]()
    tables = list(_tables(assembly, drafts))
    for number, name, view in tables:
        if (given := domain_of(graph, view)) and stays_in(graph, view, given, seconds):
            settled[number] = settled[number].with_region(name, replace(drafts[number].regions[name], values=given))
    ranged = settling.with_ranges(settled, capture, prover)
    for number, name, view in tables:
        needed, launch = ranged[number].regions[name].values, drafts[number].launch
        is_assumed = settled[number].regions[name].values is None and graph.nodes[view.node].kind != "input"
        if needed and is_assumed and not stays_in(graph, view, needed, seconds):
            words = f"could not show that the cells of `{name}` are {spelt(needed)}, as `{launch.code.name}` needs"
            gaps.append(Gap(words, launch.site))
    return list(ranged.values()), gaps


def _tables(assembly: Assembly, drafts: Mapping[int, Draft]) -> Iterator[tuple[int, str, View]]:
    for numbers, step in assembly.steps.items():
        for number, (name, view) in ((number, item) for number in numbers for item in step.reads.items()):
            own = drafts[number].regions.get(name)
            if own and own.is_read and own.type.is_integer and view.type != "bool" and not own.memory.state:
                yield number, name, view


def spelt(own: Range) -> str:
    return f"from {show(own.least)} to below {show(own.beyond)}" + f", or {own.sentinel}" * (own.sentinel is not None)
