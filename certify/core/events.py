"""What one arbitrary thread does, as far as any property cares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from certify.core.model.regions import Region
from certify.smt.terms import FALSE, TRUE, ZERO, Atom, Bool, Function, Poly
from certify.spec import ir
from certify.spec.fragments import Fragment
from certify.spec.span import NOWHERE, Span

if TYPE_CHECKING:
    from certify.core.order.rings import Ring


Tally = Literal["arrivals", "waits", "expected", "bytes", "copies"]
"""What a thread does to an object. The last three are for mbarriers: `copies` are signals that follow `cp.async`."""


class Sync(NamedTuple):
    """An object that threads arrive at and wait on. Its k-th phase is made of each participant's k-th arrival.

    The participants are the threads of a `block`, `cluster` or `grid`, the lanes in the mask of a `warp` barrier, the
    warps that use a `named` barrier, which is one with a thread count, and the threads that signal a `ring` of
    mbarriers. A thread's groups of asynchronous work, and its proxy fences, concern that thread alone.
    """

    kind: Literal["block", "warp", "named", "cluster", "grid", "ring", "copies", "bulk", "products", "shared", "global"]
    name: int | None = None
    """A named barrier's or a ring's number, or a warp barrier's mask. None stands for `Trace.group`."""
    counts: Tally = "arrivals"

    @property
    def waited(self) -> Sync:
        """The key under which a barrier's waits are counted. At some, a thread cannot arrive and not wait."""
        return self._replace(counts="waits") if self.kind in ("named", "cluster", "grid", "ring") else self

    @property
    def is_private(self) -> bool:
        return self.kind in ("copies", "bulk", "products", "shared", "global")


BLOCK, COPIES, BULK, PRODUCTS = Sync("block"), Sync("copies"), Sync("bulk"), Sync("products")
CLUSTER, GRID = Sync("cluster"), Sync("grid")
LANDING = Sync("ring", None, "bytes")
"""Completes a copy that brings its bytes to an mbarrier, of whichever ring."""
Phases = dict[Sync, Poly]
"""How often a thread has arrived at each object."""


class Value(NamedTuple):
    term: Poly
    undefined: Bool = FALSE
    low_undefined: Bool | None = None
    """Where it was packed from two halves, the same of the low one."""

    def low_half(self) -> Value:
        """For a use that ignores the high half."""
        return Value(self.term, self.undefined if self.low_undefined is None else self.low_undefined)


class Range(NamedTuple):
    """From `lo` on, and below each of the limits."""

    lo: int
    limits: tuple[Poly, ...]


@dataclass(eq=False, slots=True)
class Point:
    """A place in the program, in one iteration of each loop around it."""

    guard: Bool
    """Holds just when the thread gets here, provided that no thread traps and every loop ends."""
    known: Bool
    """Holds whenever the thread gets here."""
    counters: tuple[Atom, ...]
    """For each loop around it, outermost first, the iterations that went before."""
    position: Poly
    """Its place in the text, with loops that were unrolled written out."""
    phases: Phases
    span: Span
    elements: int = 0
    """So many of the last counters are no loop's, but run over the elements of a bulk copy, in no order."""
    rank: Poly | None = None
    """For an access or a signal to another block's shared memory, the rank of that block in the cluster."""

    @property
    def loops(self) -> tuple[Atom, ...]:
        return self.counters[: len(self.counters) - self.elements]

    @property
    def sweep(self) -> tuple[Atom, ...]:
        return self.counters[len(self.loops) :]


@dataclass(eq=False, slots=True)
class Access:
    point: Point
    statement: ir.Access
    region: Region | None
    """None if the address comes from no one buffer."""
    offset: Poly
    """In bytes. Without a region, it is the whole address."""
    width: int
    values: tuple[Value, ...] = ()
    """What a store writes, each of the statement's type."""
    operands: tuple[Poly, ...] = ()
    """Those of an atomic operation."""
    completion: Sync | None = None
    """An asynchronous access may happen at any time until this object completes the phase that the point is in."""
    landings: tuple[tuple[Sync, Bool], ...] = ()
    """The rings that a copy may bring its bytes to, each with the condition that it does."""

    @property
    def kind(self) -> Literal["load", "store", "atomic"]:
        return "load" if isinstance(self.statement, ir.Load) else "store" if self.values else "atomic"

    @property
    def tile(self) -> ir.Tile | None:
        return None if isinstance(self.statement, ir.Atomic) else self.statement.tile


@dataclass(eq=False, slots=True)
class Meeting:
    """A barrier or a warp operation."""

    point: Point
    statement: ir.Collective | ir.WideBarrier
    mask: Poly | None = None
    """The lanes that must execute it together. A barrier of the whole block has none."""
    same: tuple[tuple[Poly, int], ...] = ()
    """The values on which the lanes must agree, with their widths."""


@dataclass(eq=False, slots=True)
class Arrive:
    """The thread's part in the phase of an object that the point is in."""

    point: Point
    sync: Sync
    statement: ir.Statement
    operands: tuple[Poly, ...] = ()
    """A barrier's number and thread count, on which all who meet there must agree."""


@dataclass(eq=False, slots=True)
class Wait:
    """Holds the thread until an object has completed `ahead` more phases than the point has behind it."""

    point: Point
    sync: Sync
    ahead: int
    reads: bool = False
    """It ends only the loads of a group."""


@dataclass(eq=False, slots=True)
class Signal:
    """What a thread does to an mbarrier."""

    point: Point
    statement: ir.Setup | ir.Signal | ir.Await | ir.BulkCopy
    kind: Tally | Literal["setup"]
    region: Region | None
    offset: Poly
    amount: Poly
    """A count, a number of bytes, or the parity or token that is waited for."""
    accesses: tuple[Access, ...] = ()
    """Those of the copy that brings the bytes."""
    test: Signal | None = None
    """Of a wait: an earlier test, which stands in for it if that passed."""


@dataclass(eq=False, slots=True)
class Iteration:
    """The head of a loop, in an iteration that may be followed by another: it is just if it `repeats`."""

    point: Point
    repeats: Bool
    after: Point | None = None
    """Just after the loop, if there is one way out."""


@dataclass(eq=False, slots=True)
class Use:
    """A place that an undefined value must not reach."""

    point: Point
    undefined: Bool
    place: str


@dataclass(eq=False, slots=True)
class Read:
    """Where a loaded value comes from. The access is None for an address that comes from no one buffer."""

    point: Point
    accesses: tuple[Access, ...]
    """One for each buffer that the address may come from."""
    start: int
    size: int


@dataclass(eq=False, slots=True)
class Exchange:
    """Where a shuffled value comes from: `value` in the thread at `source` of the block, if that is in the mask."""

    point: Point
    value: Value
    source: Poly
    named: Bool
    index: Atom | None = None
    """Of a bundle of such values: the variable that counts them, which is then the last argument."""


@dataclass(eq=False, slots=True)
class Carry:
    """Whether a register is undefined at the head of a loop: on entry, and on the way back to the head."""

    point: Point
    first: Bool
    again: Bool = FALSE
    repeats: Bool = FALSE


@dataclass(eq=False, slots=True)
class Ballot:
    """The lanes for which `holds` holds among those that execute a vote. None stands for `activemask`."""

    point: Point
    holds: Bool | None


@dataclass(eq=False, slots=True)
class Accumulation:
    """A register without a closed form: `head` at the head of an iteration, and `following` if that one `repeats`.

    That may take in the last iteration too. The head after it is then what the loop leaves in the register.
    """

    point: Point
    head: Poly
    first: Poly
    following: Poly
    repeats: Bool
    index: Atom | None = None


@dataclass(eq=False, slots=True)
class Dot:
    """What a matrix instruction adds to a cell: over the reals, the sum of the products of its pairs of factors."""

    point: Point
    kind: tuple[Fragment, ...]
    cells: tuple[tuple[int, Sequence[Value], Sequence[Value]], ...]
    """Which of a lane's cells it is, and the registers of both factors. Only a bundle has several."""
    index: Atom | None = None


Source = Read | Exchange | Carry | Ballot | Accumulation | Dot


@dataclass(eq=False, slots=True)
class OpenClaim:
    """Something that could not be shown about a loop. A case of `failure` may lead to a witness."""

    point: Point
    failure: Bool
    claim: str
    counter: Atom | None = None


class Demand(NamedTuple):
    """A rule of an instruction that belongs to a property."""

    name: Literal["bounds", "alignment", "barrier"]
    point: Point
    holds: Bool
    claim: str


@dataclass(slots=True)
class Trace:
    accesses: list[Access] = field(default_factory=list)
    meetings: list[Meeting] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    traps: list[Point] = field(default_factory=list)
    arrivals: dict[Sync, list[Arrive]] = field(default_factory=dict)
    waits: list[Wait] = field(default_factory=list)
    signals: list[Signal] = field(default_factory=list)
    tokens: dict[Function, Signal] = field(default_factory=dict)
    """The arrival or the test that gave each token or answer."""
    rings: dict[Sync, Ring] = field(default_factory=dict)
    registers: list[tuple[Point, ir.Registers]] = field(default_factory=list)
    fences: list[tuple[Point, ir.Fence | ir.SetupFence]] = field(default_factory=list)
    results: dict[Function, Access] = field(default_factory=dict)
    """The atomic operation, or the load that may meet one, that gave each of these values."""
    vetoes: dict[Function, tuple[Point, Bool, int]] = field(default_factory=dict)
    """For what a block barrier combines by `and` or `or`: the predicate by which one thread settles it, and as what."""
    tallies: dict[Function, tuple[Function, Function, Function]] = field(default_factory=dict)
    """For a ballot: how many of the lanes below one have voted, and the lowest and the highest that has."""
    numbers: list[tuple[Point, Poly]] = field(default_factory=list)
    """Which barrier each barrier instruction names."""
    unsteady: frozenset[ir.Statement] = frozenset()
    """The loads that may meet an atomic, and so are taken to give any value at all."""
    broadcast: set[ir.Statement] = field(default_factory=set)
    """The loads that were taken to give every thread of a block the same."""
    ranges: Mapping[ir.Statement, Range] = field(default_factory=dict)
    """The loads and shuffles of which only the range of their values is known."""
    received: list[tuple[Read | Exchange, int, Range]] = field(default_factory=list)
    """Those values, with their widths."""
    rules: list[tuple[ir.Require, Point, Bool]] = field(default_factory=list)
    demands: list[Demand] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    sources: dict[Function, Source] = field(default_factory=dict)
    """For opaque values and their undefinedness. The arguments are the thread, the block and the point's counters."""
    last: dict[Atom, Poly] = field(default_factory=dict)
    """For each loop's counter, its value when the loop is left."""
    heads: dict[Atom, Iteration] = field(default_factory=dict)
    end: Point = field(default_factory=lambda: Point(TRUE, TRUE, (), ZERO, {}, NOWHERE))
    """Where the thread exits."""
    group: Poly | None = None
    """The first mask of a warp barrier that depends on the thread. Barriers under other such masks are not counted."""
    endless: list[OpenClaim] = field(default_factory=list)
    """The loops that were not shown to end."""
    suspects: list[OpenClaim] = field(default_factory=list)
    """The steps of induction that failed."""
    rejected: list[OpenClaim] = field(default_factory=list)
    """The author's invariants that could not be confirmed, and were not used."""
    unmodelled: list[ir.Unmodelled] = field(default_factory=list)
    issues: list[tuple[ir.Issue, Point, dict[ir.Operand, Bool]]] = field(default_factory=list)
    """Machine instructions, with the predicates that guard them."""
    exit_marks: int = 0
    """The marks of every condition that decides the thread's path."""

    @property
    def final(self) -> Phases:
        return self.end.phases
