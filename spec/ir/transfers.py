"""Asynchronous copies, and what completes them: groups and mbarriers."""

from __future__ import annotations

from typing import Literal, NamedTuple

from certify.spec.ir.operands import Group, Operand, Reg, Space
from certify.spec.ir.statements import _Statement
from certify.spec.records import record
from certify.spec.types import U8, Type

Reduction = Literal["", "add", "min", "max", "and", "or", "xor", "inc", "dec"]


class Place(NamedTuple):
    space: Space
    address: Operand
    offset: int = 0


@record(eq=False)
class Copy(_Statement):
    """`cp.async`: writes `size` bytes of shared memory, the first `taken` from global memory and the rest zeros."""

    size: int
    taken: Operand
    target: Operand
    target_offset: int
    source: Operand
    source_offset: int
    cache: str = "ca"


@record(eq=False)
class Commit(_Statement):
    """Makes a group of the thread's work of this kind since its last commit, even if there is none."""

    group: Group = "copies"


@record(eq=False)
class Wait(_Statement):
    """Waits for the thread's groups of this kind, all but the latest `pending`."""

    pending: int
    group: Group = "copies"
    reads: bool = False
    """Only until they have read their sources."""


@record(eq=False)
class Setup(_Statement):
    """Makes 8 bytes of the block's shared memory an mbarrier that expects `count` arrivals, or with none plain memory.

    To plain accesses it is a store of an undefined value.
    """

    barrier: Place
    count: Operand | None


@record(eq=False)
class SetupFence(_Statement):
    """Lets the thread's later relaxed arrivals at the cluster's barrier release its earlier `Setup`s."""


@record(eq=False)
class Signal(_Statement):
    """Has an mbarrier's phase expect `size` more bytes, and then makes `count` arrivals. Either may be left out.

    A phase is complete once it has all its arrivals, and copies have brought as many bytes as it expects.
    """

    barrier: Place
    count: Operand | None
    size: Operand | None = None
    token: Reg | None = None
    """Gets 64 bits that stand for the phase."""
    scope: Literal["", "block", "cluster"] = "block"
    """For whom it is a release. A relaxed one is for nobody."""
    after_copies: bool = False
    """It happens once the thread's earlier `Copy`s are done, and releases only those.

    With no `count`, it makes no arrival but holds the phase open until then.
    """


@record(eq=False)
class Await(_Statement):
    """Waits until an mbarrier of the thread's block is in a phase whose parity differs from `phase`.

    That is 0 or 1 in 32 bits, or the token of a `Signal` in 64. With `dst`, it does not wait but says whether that is
    so.
    """

    barrier: Place
    phase: Operand
    dst: Reg | None = None
    scope: Literal["", "block", "cluster"] = "block"
    """From whom it acquires, if it passes."""


@record(eq=False)
class ProxyFence(_Statement):
    """Orders plain accesses to these spaces with those of bulk copies and of `GroupProduct`s."""

    spaces: tuple[Literal["shared", "global"], ...] = ("shared", "global")


@record(eq=False)
class Peer(_Statement):
    """`mapa`: the same place in the shared memory of the block with this rank in the cluster, generic or not."""

    dst: Reg
    address: Operand
    rank: Operand


@record
class TensorMap:
    """Each tuple starts with the innermost axis, whose elements are neighbours."""

    address: Operand
    """For an argument of the kernel, the `Param` of its buffer."""
    type: Type
    extents: tuple[Operand, ...]
    strides: tuple[Operand, ...]
    """In bytes, for each axis but the innermost."""
    box: tuple[int, ...]
    swizzle: int = 0
    """In bytes: 0, 32, 64 or 128. A row of the box then has so many."""


@record
class Box:
    """Cells outside the map's extents are read as zeros, and are not written.

    But a store or a reduction is clipped in whole pieces of 16 bytes. Where a row of the map ends inside one, it also
    writes the rest of that piece, which is out of `bounds`.
    """

    map: TensorMap
    corner: tuple[Operand, ...]
    """Signed, the innermost first."""


@record(eq=False)
class BulkCopy(_Statement):
    """Copies `size` bytes, or a box, by the asynchronous proxy. A box lies densely in shared memory, under its swizzle.

    One into shared memory brings its bytes to a `barrier` of the block that it writes to. Any other is in a `bulk`
    group.
    """

    target: Place | Box
    source: Place | Box
    size: Operand | None = None
    barrier: Place | None = None
    ranks: Operand | None = None
    """A mask of the blocks of the cluster that each get it, at the offsets of the target and of the barrier."""
    reduce: Reduction = ""
    """Each element of `type` is combined atomically with the target's.

    Unlike an `Atomic`, a sum of f32 keeps subnormals on an H100.
    """
    type: Type = U8
    streams: bool = False
    """Its lines are the first to leave the L2 cache. It has no effect on meaning."""
