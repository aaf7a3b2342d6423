"""What a kernel is launched with and what it promises."""

from __future__ import annotations

from typing import Literal

from certify.spec.expr import Element, Expr, Number, walk
from certify.spec.records import record
from certify.spec.span import NOWHERE, Span
from certify.spec.types import U8, Type


@record
class Scalar:
    """An integer or float argument. An integer one is also a size, and ranges over its type."""

    name: str
    type: Type
    span: Span = NOWHERE


@record
class Cells:
    """The cells of a buffer whose indices, under these names, meet a condition."""

    names: tuple[str, ...]
    condition: Expr


@record
class Buffer:
    name: str
    direction: Literal["in", "out", "inout"]
    type: Type
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...] | None = None
    """In elements, for a view; the gaps of a view are not part of it. None is dense and row-major."""
    align: int = 256
    values: tuple[Expr, Expr] | None = None
    """The half-open range of an integer buffer's cells at launch."""
    distinct: bool = False
    """No two cells hold the same value at launch."""
    zeroed: bool = False
    """Every bit of an `inout` buffer is 0 at launch."""
    rewrite: bool = False
    written: Cells | None = None
    """The part of an `out` buffer that is written. The rest is left alone."""
    present: Expr | None = None
    """A condition on the sizes. Where it fails, the pointer is null and the buffer has no cells."""
    span: Span = NOWHERE
    sentinels: tuple[Expr, ...] = ()
    """Values that a cell may hold besides its `values`. `distinct` is only about the cells in that range."""
    sorted: bool = False
    """At launch, no cell is less than the one before it in row-major order."""
    may_alias: str | None = None
    """An `in` or `inout` buffer, with elements of the same size, that this one is in some launches."""
    shares: str | None = None
    """That buffer, in a contract for only those launches. Both then start at one address."""
    fields: tuple[Buffer, ...] = ()
    """Of a buffer of structs, which is one of bytes with a struct along its last axis: a view for each field.

    Such a view is called `buffer.field`. Its axes are the buffer's others, and then those of the field.
    """
    start: int = 0
    """The byte of a struct at which a field starts."""
    box: tuple[int, ...] = ()
    """The argument is a `CUtensorMap` over the buffer, for boxes with these extents along its axes."""
    swizzle: int = 0
    """Of that map, in bytes."""


def owner(view: str) -> str:
    """The name of the buffer that a view is, or is a field of."""
    return view.partition(".")[0]


@record
class Pointer:
    """A second pointer into a buffer, `offset` elements on. What it reaches is part of that buffer."""

    name: str
    buffer: str
    offset: Expr
    span: Span = NOWHERE
    type: Type = U8
    """That of the buffer."""


Parameter = Buffer | Pointer | Scalar


@record
class Place:
    """The cell that a formula is about, where that is not just its names: `cache[ids[t], c]`."""

    index: tuple[Expr, ...]
    extents: tuple[Expr, ...] = ()
    """Each of the formula's names runs from 0 to below its own."""


@record
class Formula:
    """`buffer[names] = value`, for every written cell (every cell of an `inout` buffer) that meets `where`."""

    buffer: str
    names: tuple[str, ...]
    value: Expr
    real: bool = False
    """It holds over the reals: it was written with `~=`, or has a float reduction."""
    where: Expr | None = None
    span: Span = NOWHERE
    place: Place | None = None
    """Stands in for `[names]`. Wherever `where` holds, the cell must exist and be written. Others get no claim."""


@record
class Condition:
    """A test of the cells of integer buffers at launch. It holds for every value of the names."""

    names: tuple[str, ...]
    extents: tuple[Expr, ...]
    """Each name runs from 0 to below its own, which may depend on the names before it, and on cells."""
    test: Expr
    span: Span = NOWHERE

    @property
    def cells(self) -> list[Element]:
        return [node for part in (*self.extents, self.test) for node in walk(part) if isinstance(node, Element)]


@record
class External:
    """What a function that is defined elsewhere computes of its float arguments, up to rounding. It does no more."""

    name: str
    params: tuple[str, ...]
    body: Expr


@record
class Contract:
    grid: tuple[Expr, Expr, Expr]
    block: tuple[Expr, Expr, Expr]
    params: tuple[Parameter, ...]
    """In argument order."""
    sizes: tuple[str, ...] = ()
    """Sizes that are no argument of the kernel. They are integers with no range but what `requires` gives."""
    requires: tuple[Expr, ...] = ()
    ensures: tuple[Formula, ...] = ()
    shared: Expr = Number(0)
    """Dynamic shared bytes."""
    large_shared: bool = False
    """The host opts in to more than 48 KiB of shared memory."""
    span: Span = NOWHERE
    variables: tuple[Buffer, ...] = ()
    """The `__constant__` and `__device__` variables that the contract describes. They are buffers, but no arguments."""
    conditions: tuple[Condition, ...] = ()
    """The clauses of `requires` that read cells."""
    on_floats: tuple[Expr, ...] = ()
    """Those that compare float arguments with constants or with each other."""
    functions: tuple[External, ...] = ()
    cluster: tuple[int, int, int] = (1, 1, 1)
    cooperative: bool = False
    """All the blocks run at once."""
    in_order: bool = False
    """The author vouches that no block starts before those with lower numbers, which CUDA does not promise."""

    @property
    def buffers(self) -> dict[str, Buffer]:
        return {p.name: p for p in (*self.params, *self.variables) if isinstance(p, Buffer)}

    @property
    def views(self) -> dict[str, Buffer]:
        """All that a formula can name: the buffers, and the fields of those that hold structs."""
        return {view.name: view for buffer in self.buffers.values() for view in (buffer, *buffer.fields)}

    @property
    def pointers(self) -> dict[str, Pointer]:
        return {p.name: p for p in self.params if isinstance(p, Pointer)}

    @property
    def tables(self) -> list[Buffer]:
        """The buffers that the `conditions` read."""
        names = {cell.buffer for condition in self.conditions for cell in condition.cells}
        return [buffer for name, buffer in self.buffers.items() if name in names]

    def restricts(self, buffer: Buffer) -> bool:
        """Whether anything is said of what its cells hold at launch."""
        return bool(
            buffer.values
            or buffer.distinct
            or buffer.zeroed
            or buffer.sorted
            or buffer in self.tables
            or any(map(self.restricts, buffer.fields))
        )

    @property
    def scalars(self) -> dict[str, Scalar]:
        return {p.name: p for p in self.params if isinstance(p, Scalar)}

    @property
    def floats(self) -> dict[str, Type]:
        return {name: scalar.type for name, scalar in self.scalars.items() if scalar.type.is_float}

    @property
    def size_names(self) -> tuple[str, ...]:
        """Every integer that a launch chooses."""
        return (*self.sizes, *(s.name for s in self.scalars.values() if s.type.is_integer))
