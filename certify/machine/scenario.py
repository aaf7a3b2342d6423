"""What the prover asks the simulator to replay, and what comes back. It needs no NumPy."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import field

from certify.diagnostics.verdicts import Finding, Triple
from certify.spec.records import record


@record
class Scenario:
    """One launch that the contract allows, of which only some blocks need run."""

    sizes: Mapping[str, int]
    """A value for each of `Contract.size_names`."""
    blocks: tuple[Triple, ...] | None = None
    """None runs the whole grid. The rest of their clusters run too, and all of a small grid if they may wait for it."""
    scalars: Mapping[str, int] = field(default_factory=dict)
    """Bit patterns for float parameters. Those left out are drawn from the seed."""
    cells: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    """By buffer and element offset, an integer cell's value or a float cell's bits. The rest come from the seed."""
    settled: tuple[tuple[str, int], ...] = ()
    """Cells, by buffer and element offset, that no block outside `blocks` can write."""
    apart: bool = False
    """The kernel is known to have no race, so no other block changes a cell that one of `blocks` has stored to."""
    seed: int = 0
    steps: int = 2_000_000
    """The most statements to execute, each counting again for every 2,048 lanes. A count, so that results repeat."""
    deadline: float = field(default=math.inf, repr=False, compare=False)
    """The `time.monotonic()` at which to stop as if the steps had run out."""


@record
class Fault:
    property: str
    finding: Finding
    wrapped: bool = False
    """A wrapped 32-bit value caused it, and the finding names the instruction."""


@record
class Outcome:
    faults: tuple[Fault, ...]
    """The first fault of each property, in the order seen. Each is one that a GPU may really show."""
    doubts: tuple[Fault, ...] = ()
    """What looks like a fault but rests on something not modelled, such as an inexact result."""
    finished: bool = True
    """Every thread ran to its exit."""
    steps: int = field(default=0, compare=False)
    """How many of the scenario's steps a replay took."""
