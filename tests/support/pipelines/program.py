"""The small language in which pipelines are drawn, printed and explored.

An expression is Python's text for a 32-bit integer, where `//` and `%` are unsigned. It may name `tid`, `lane`, `warp`,
`block`, the program's one size, and what the thread has set. Floats are only moved and added.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

record = dataclass(frozen=True)


class Cell(NamedTuple):
    array: str
    index: str = "0"


@record
class Let:
    name: str
    value: str


@record
class Sum:
    """Of floats. With no terms it is zero."""

    name: str
    terms: tuple = ()


@record
class If:
    test: str
    body: list
    otherwise: list = ()


@record
class Elected:
    """The warp's lanes meet, which orders no access, and one of them runs the body."""

    body: list


@record
class For:
    name: str
    start: str
    stop: str
    body: list


@record
class Load:
    name: str
    cell: Cell


@record
class Store:
    cell: Cell
    value: str


@record
class Sync:
    """A barrier of `warps`, a range. Number 0 is the whole block's."""

    number: int
    warps: range


@record
class SyncWarp:
    pass


@record
class Setup:
    barrier: Cell
    count: int


@record
class Invalidate:
    barrier: Cell


@record
class Expect:
    barrier: Cell
    bytes: int


@record
class Arrive:
    barrier: Cell
    bytes: int = 0


@record
class Wait:
    barrier: Cell
    parity: str


@record
class BulkLoad:
    cell: Cell
    source: Cell
    length: int
    barrier: Cell


@record
class BulkStore:
    cell: Cell
    source: Cell
    length: int


@record
class Commit:
    pass


@record
class Drain:
    """Waits for the thread's groups of bulk stores but the latest `pending`, or only until they have read."""

    pending: int
    reads: bool = True


@record
class ProxyFence:
    space: str = "shared::cta"
    """With none, it is for both."""


@record
class Fence:
    order: str = "sc"
    scope: str = "gpu"


@record
class Atomic:
    """An `add`, `inc` or `exch`."""

    name: str
    kind: str
    cell: Cell
    value: str
    order: str = "relaxed"
    scope: str = "gpu"


@record
class Publish:
    """A store that is `release`, `relaxed` or `volatile`."""

    cell: Cell
    value: str
    order: str = "relaxed"
    scope: str = "gpu"


@record
class Poll:
    """Spins until the cell holds the value."""

    cell: Cell
    value: str
    order: str = "relaxed"
    scope: str = "gpu"


@record
class Lock:
    """Spins until it swaps the cell's 0 for 1."""

    cell: Cell
    order: str = "relaxed"
    scope: str = "gpu"


@record
class Array:
    kind: str
    """`in`, `out`, `zeroed` or `shared`."""
    type: str
    """`f32`, `i32` or `mbarrier`."""
    shape: tuple


@record
class Formula:
    array: str
    text: str
    terms: Callable
    """From a cell's number and the size, the cells of inputs that it adds up, each as an array and a number."""


@record
class Program:
    family: str
    warps: int
    arrays: dict
    body: list
    sizes: tuple
    """The values of the size that are worth exploring."""
    size: str = "steps"
    """With `blocks` it is the grid's, and otherwise there is one block."""
    formulas: tuple = ()
    launch: str = ""
    """`cooperative` or `in_order`."""
    slips: tuple = ()
    rotated: bool = False
    """In PTX, loops test at their ends."""
    predicated: bool = False
    """In PTX, a short `If` guards its instructions and has no branch."""

    @property
    def limit(self):
        return 64 if self.size == "blocks" else 4096


def places(body):
    """Every statement, as the list that holds it and its position there."""
    for position, statement in enumerate(body):
        yield body, position
        for inner in (getattr(statement, "body", ()), getattr(statement, "otherwise", ())):
            yield from places(inner)
