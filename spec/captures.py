"""What a capture of a Python program hands over: its launches, and where it was asked for, the flow of its values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Any, Literal

from certify.spec.expr import Expr, Number
from certify.spec.records import record
from certify.spec.span import NOWHERE, Span

Size = int | Expr
"""It is an expression over the sizes of the inputs only where those are dynamic."""
State = Literal["", "fresh", "zeroed"]
UNLIKE_SHAPES = "the result{} has the shape {}, but the reference's has {}"


def as_expr(size: Size) -> Expr:
    return Number(size) if isinstance(size, int) else size


@record
class View:
    """Some cells of a node. Strides and the offset count elements of `type`: a type of contracts, or `bool`."""

    node: int
    type: str
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size = 0


@record
class Extremes:
    """Of the integers in a tensor."""

    least: int
    next_least: int
    """So that one value apart, such as -100, is told from a range."""
    greatest: int

    @property
    def sentinel(self) -> int | None:
        return self.least if self.least < 0 and self.least + 1 < self.next_least else None

    @property
    def range(self) -> tuple[int, int]:
        """Half-open, and without the sentinel."""
        return self.least if self.sentinel is None else self.next_least, self.greatest + 1

    def __or__(self, other: Extremes) -> Extremes:
        lows = sorted({self.least, self.next_least, other.least, other.next_least})
        return Extremes(lows[0], lows[min(1, len(lows) - 1)], max(self.greatest, other.greatest))


@record
class Memory:
    """A pointer argument. The `node` of its view is the number of its allocation among those of the launch."""

    name: str
    view: View
    align: int
    state: State = ""
    box: tuple[int, ...] = ()
    swizzle: int = 0


@record
class Value:
    """Any other argument. A null pointer has the type `null`, and a float that was read from a tensor is a NaN."""

    name: str
    type: str
    value: Size | float = 0


@record(eq=False)
class Code:
    name: str
    entry: str
    ptx: str
    span: Span = NOWHERE
    """Where the kernel is defined."""
    assumptions: tuple[str, ...] = ()


@record
class Launch:
    code: Code
    grid: tuple[Size, ...]
    block: tuple[Size, ...]
    shared: Size
    arguments: tuple[Memory | Value, ...]
    site: Span = NOWHERE
    cluster: tuple[int, ...] = ()
    cooperative: bool = False
    hinted: tuple[Size, ...] = ()
    """The sizes that its compiler took for multiples of 16."""
    large_shared: bool = True
    """The host may have opted in to more than 48 KiB of shared memory."""
    path: Path | None = None
    before: tuple[int, ...] = ()
    """The node that each allocation held, where values are followed."""


@record
class Path:
    """The sizes for which the host code does what it was seen to do."""

    example: Mapping[str, int] = field(default_factory=dict)
    requires: tuple[Expr, ...] = ()


@record
class Contents:
    """What an argument of an earlier launch, counted from 0, was seen to hold."""

    launch: int
    name: str
    extremes: Extremes


@record
class Reuse:
    """An allocation that was fresh at one launch went to another, or without one was changed by PyTorch."""

    launch: int
    allocation: int
    later: tuple[int, int] | None


@record
class Assumption:
    """It goes with every launch."""

    text: str


@record
class Gap:
    """Something that could not be captured, and so keeps the verdict from being `proved`."""

    message: str
    span: Span = NOWHERE
    hint: str = ""
    invalid: bool = False
    """The user's files are wrong whatever the machine."""


@record
class Node:
    """What an allocation holds at one time: a dense, row-major array.

    kind        details
    input       its name, and the `Extremes` of its cells or None; in `certify.reference`, their `Range`
    constant    a NumPy array of its cells
    fresh       nothing
    operation   its name, its arguments, which of its results this is, and the axis of that which each axis here is
    update      the view of an earlier node that is overwritten, and a view with the new values
    output      in `certify.reference` alone, where it stands for `written`: a step, and the name of a buffer
    written     the launches of which one ran, and the number of the allocation among their arguments
    """

    kind: Literal["input", "constant", "fresh", "operation", "update", "output", "written"]
    type: str
    shape: tuple[Size, ...]
    details: tuple[Any, ...] = ()


@record
class Source:
    """Where an input comes from, for the lines of Python that repeat a call."""

    name: str
    view: View
    position: int | None = None
    """Among the arguments. Otherwise it is a parameter or a buffer."""
    paths: tuple[str | None, str | None] = (None, None)
    """Its names in the reference and in the solution."""


@record
class Program:
    """A call and its reference, on the same inputs."""

    nodes: tuple[Node, ...]
    expected: tuple[View, ...]
    results: tuple[View, ...]
    labels: tuple[str, ...]
    """For each result, what follows the call in Python to get it."""
    sources: tuple[Source, ...]
    path: Path
    mismatch: str = ""
    """How the results differ in their number or their kind."""
    doubt: str = ""
    """Why a difference would not show a fault."""
    arguments: tuple[str, ...] = ()
    """Each as Python would spell it, if it is a plain value, and otherwise an ellipsis."""
    spared: tuple[tuple[View, View], ...] = ()
    """The arguments that the reference leaves alone, before and after the solution's call."""
    repeats: bool = True
    """A second call computes its results as the first did, from nothing that the first left behind."""
    files: tuple[str, str] | None = None
    """Those of the reference and the solution."""


Record = Launch | Contents | Reuse | Assumption | Gap | Program
