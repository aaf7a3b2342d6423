"""Computing, memory, barriers, warp operations and control flow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from certify.spec.expr import Expr
from certify.spec.ir.operands import Const, Group, Guard, Operand, Order, Reg, Scope, Space
from certify.spec.ops import Op
from certify.spec.records import record
from certify.spec.span import NOWHERE, Span
from certify.spec.targets import FULL_MASK
from certify.spec.types import Type

if TYPE_CHECKING:
    from certify.spec.fragments import Fragment
    from certify.spec.ir.uses import Statement
    from certify.spec.sass.model import Instruction


@record
class Tile:
    """An element of a WMMA tile. Which lane holds it is unspecified, but that is one lane in all tiles of a kind."""

    kind: tuple[Fragment, str]
    """The fragment's type, and the layout in memory."""
    element: int
    """With the lane that the expansion gives it to, this says which row and column it is."""


@record(kw_only=True, eq=False)
class _Statement:
    span: Span = NOWHERE
    guard: Guard | None = None
    """A thread for which this fails skips the statement."""
    waits: frozenset[str] = frozenset()
    """In a manual schedule, the scoreboards waited for first, whatever the guard."""
    signal: str = ""
    """In a manual schedule, the scoreboard of a memory access, which is in flight until that is waited for."""
    stall: int | None = None
    """In a manual schedule, the cycles after its last machine instruction, if the author gave them."""


@record(eq=False)
class Assign(_Statement):
    dst: Reg
    op: Op
    args: tuple[Operand, ...]


@record(eq=False)
class Load(_Statement):
    """One access of `len(dsts) * type.size` bytes. A wider register is filled by the sign of `type`."""

    dsts: tuple[Reg, ...]
    type: Type
    space: Space
    address: Operand
    offset: int = 0
    readonly: bool = False
    """Through the non-coherent cache, as `ld.global.nc`."""
    cache: str = ""
    """A PTX cache operator such as `cs`. It has no effect on meaning."""
    tile: Tile | None = None
    """It is part of a WMMA access, so any lane of the warp may be the one that makes it."""
    pending: Group | None = None
    """It is part of a `Copy` or a `GroupProduct`, and may happen at any time until that has been waited for."""
    order: Order = ""
    scope: Scope = "device"
    """Of an access that has an order."""
    idle: bool = False
    """Its address must be sound, but nothing is read."""
    needs: int = 1
    """The alignment that the instruction which it is part of asks of its own address. A `Require` checks that."""
    volatile: bool = False
    factor: Literal["", "a", "b"] = ""
    """Which one of a `GroupProduct` it loads."""


@record(eq=False)
class Store(_Statement):
    """One access of `len(values) * type.size` bytes. A wider value is cut to `type`."""

    values: tuple[Operand, ...]
    type: Type
    space: Space
    address: Operand
    offset: int = 0
    cache: str = ""
    tile: Tile | None = None
    pending: Group | None = None
    order: Order = ""
    scope: Scope = "device"
    needs: int = 1
    volatile: bool = False
    """All six as for a load."""


@record(eq=False)
class Atomic(_Statement):
    """Replaces a cell by `meanings.atomic` of it and `args`, and gives its old value."""

    dst: Reg | None
    kind: Literal["add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"]
    args: tuple[Operand, ...]
    type: Type
    space: Space
    address: Operand
    offset: int = 0
    scope: Scope = "device"
    needs: int = 1
    """For the first element of a vector, the bytes of the whole, of which its address is a multiple. 0 for the rest."""
    order: Order = "relaxed"


@record(eq=False)
class Barrier(_Statement):
    """One of a block's barriers, which may also combine one predicate of each thread into `dst`."""

    reduce: Literal["", "and", "or", "popc"] = ""
    dst: Reg | None = None
    predicate: Operand | None = None
    number: Operand = Const(0, 32)
    count: Operand | None = None
    """How many threads complete it, each warp counting as 32. None is every thread of the block that has not exited."""
    arrive: bool = False
    """The thread goes on without waiting. There is a count."""
    aligned: bool = True
    """A warp must arrive by one instruction, and without a count so must the block."""


@record(eq=False)
class WideBarrier(_Statement):
    """One half of the barrier of a cluster, or of a cooperative launch's grid. A thread does the two in turn.

    A cluster's phase is complete once every thread that has not exited has arrived. A grid's needs them all.
    """

    scope: Literal["cluster", "grid"]
    half: Literal["arrive", "wait"]
    relaxed: bool = False
    """The arrival is no release, unless after a fence."""
    aligned: bool = True
    """A warp must execute it together."""


@record(eq=False)
class WarpBarrier(_Statement):
    mask: Operand


@record(eq=False)
class Shuffle(_Statement):
    """Reads `value` in the lane that `meanings.shuffle_source` gives; `valid` is whether that was in range."""

    dst: Reg
    mode: Literal["up", "down", "bfly", "idx"]
    value: Operand
    lane: Operand
    clamp: Operand
    mask: Operand
    valid: Reg | None = None
    converged: bool = False
    """A `Converge` has just required all 32 lanes to be here."""


@record(eq=False)
class Vote(_Statement):
    """Combines a predicate over the lanes of `mask` that have not exited.

    `elect` ignores it, and gives the number of any one of those lanes: always the same, if they are the same.
    """

    dst: Reg
    mode: Literal["all", "any", "uni", "ballot", "elect"]
    predicate: Operand
    mask: Operand


@record(eq=False)
class ActiveMask(_Statement):
    """Some set of the lanes that execute this statement, which holds the thread's own and is the same in each."""

    dst: Reg


@record(eq=False)
class Fence(_Statement):
    """Makes a release of the thread's later strong writes, and an acquire of its earlier strong reads, or one of those.

    Strong are atomics, accesses with an order, and volatile ones. `sc` is `acq_rel`, and all such fences have one
    order.
    """

    scope: Scope = "device"
    order: Literal["sc", "acq_rel", "acquire", "release"] = "sc"


@record(eq=False)
class Block(_Statement):
    """A jump to `label` goes to the end of the body. With a guard, this is an `if`."""

    label: str
    body: tuple[Statement, ...]


@record
class Invariant:
    """The author's claim about the head of a loop. Its names are sizes, or `operands` read as integers of a type."""

    condition: Expr
    operands: tuple[tuple[str, Operand, Type], ...]
    span: Span = NOWHERE


@record(eq=False)
class Loop(_Statement):
    """A jump to `label` goes to the start of the body. Reaching the end of the body leaves the loop."""

    label: str
    body: tuple[Statement, ...]
    invariants: tuple[Invariant, ...] = ()


@record(eq=False)
class Jump(_Statement):
    label: str


@record(eq=False)
class Exit(_Statement):
    pass


@record(eq=False)
class Trap(_Statement):
    """A failed assertion, which aborts the launch."""

    message: str = ""


@record(eq=False)
class Unmodelled(_Statement):
    """An instruction whose meaning is not known. A `pure` one does nothing but set `dsts` from `args`."""

    what: str
    dsts: tuple[Reg, ...] = ()
    args: tuple[Operand, ...] = ()
    pure: bool = False


@record(eq=False)
class Issue(_Statement):
    """Machine instructions that the thread has just issued in a row, each under its guard. Only `hazard` reads them."""

    instructions: tuple[Instruction, ...]
    guards: tuple[Guard | None, ...]


@record(eq=False)
class Converge(_Statement):
    """All 32 lanes of a warp must execute this together, and agree on each of `same`. It orders nothing."""

    what: str
    same: tuple[Operand, ...] = ()
    mask: Operand = Const(FULL_MASK, 32)
    warps: int = 1
    """With 4, so must the other warps of its warpgroup, though not at the same time."""


@record(eq=False)
class Require(_Statement):
    """A rule about an address or a stride, which belongs to `alignment`. Breaking mere `advice` gets a warning."""

    holds: Operand
    claim: str
    hint: str
    advice: bool = False
