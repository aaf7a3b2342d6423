"""Runs some blocks of a launch on inputs that are worked out on demand, and gives the cells that they leave."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from certify.diagnostics.verdicts import Thread, Triple
from certify.machine.arithmetic.arrays import Array, spread
from certify.machine.arithmetic.values import NONE
from certify.machine.contracts.expressions import numbers
from certify.machine.execution.engine import execute, reconsidered
from certify.machine.execution.launch import Launch
from certify.machine.storage.memory import Region, Storage
from certify.machine.storage.seeds import Contents
from certify.spec.ir import Kernel
from certify.spec.span import Span

_STEPS = 20_000_000


class Given(NamedTuple):
    """The contents of a buffer, by offsets that may also lie outside it."""

    bits: Contents
    errors: Contents


class Written(NamedTuple):
    """The cells of a buffer that were written. A value that the run does not settle has an infinite error."""

    offsets: Array
    values: Array
    errors: Array
    writer: Callable[[int], tuple[Thread, Span]]
    """Of the cell at a position in these arrays."""


class Excerpt(NamedTuple):
    written: Mapping[str, Written]
    is_whole: bool
    """Every block ran, so any other cell is as it was."""


def excerpt(
    kernel: Kernel,
    sizes: Mapping[str, int],
    scalars: Mapping[str, int],
    inputs: Mapping[str, Given],
    blocks: Sequence[Triple] | None,
    deadline: float,
) -> Excerpt | None:
    """None if the run has a fault or does not end. Unless all blocks run, the kernel must have no race."""

    def prepared() -> Launch:
        launch = Launch(kernel, sizes, scalars, blocks, steps=_STEPS, explain=True)
        launch.errors, launch.apart, launch.deadline = True, True, deadline
        for region in (own for own in launch.regions if own.buffer):
            given = inputs.get(region.name) if region.direction != "out" else None
            launch.storage[region] = Storage(region, initial=given and given.bits, errors=given and given.errors)
        launch.add_variables(seed=0)
        return launch

    with np.errstate(all="ignore"):
        if not (launch := prepared()).possible or any(
            a.space in ("global", "const") and a.data is None for a in kernel.arrays
        ):
            return None
        execute(launch)
        launch = reconsidered(launch, prepared)
        if not launch.finished or launch.faults or launch.unmodelled or launch.skipped or launch.suspicion:
            return None
        changed = (own for own in launch.regions if own.buffer and own.direction != "in")
        return Excerpt({region.name: _written(launch, region) for region in changed}, launch.whole and not launch.fuzzy)


def _written(launch: Launch, region: Region) -> Written:
    storage = launch.storage[region]
    offsets = storage.written()
    slots = storage.cell_slots(offsets)
    cells, marks = storage.read(slots), storage.column("writer")[slots[:, 0]]
    is_sure = (
        (cells.tags.get("undefined", NONE) == 0)
        & (cells.tags.get("doubt", NONE) == 0)
        & (launch.whole or launch.is_final(region))
    )
    # A branch that rounding decided may have skipped a later store.
    is_sure = is_sure & (
        not launch.fuzzy or bool(region.buffer and region.direction == "out" and not region.buffer.rewrite)
    )
    errors = spread(np.where(is_sure, cells.tags.get("error", NONE), np.inf), offsets.size)

    def writer(position: int) -> tuple[Thread, Span]:
        thread, statement = launch.access(int(marks[position]))
        return thread, statement.span

    return Written(offsets, numbers(cells.bits, region.type), errors, writer)
