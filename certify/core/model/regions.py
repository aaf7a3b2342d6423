"""Buffers and arrays as the prover sees them: where they start, their cells, and what those held at launch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from certify.core.model import structs
from certify.smt.digits import div, field, mod
from certify.smt.hints.strides import coordinates
from certify.smt.logic import below, both, eq, every, lt
from certify.smt.rewrite import table
from certify.smt.scope import Scope
from certify.smt.sums import tidy, wrap
from certify.smt.terms import ONE, TRUE, ZERO, Atom, Bool, Function, Poly, apply, const, total
from certify.spec.contract import Buffer
from certify.spec.ir import Space
from certify.spec.span import Span
from certify.spec.types import Type

_STRADDLING = Function("bytes", 0, (1 << 64) - 1)


@dataclass(eq=False, slots=True)
class Allocation:
    """Memory that overlaps no other. Races and the flow of values are about it, whichever view an access goes through.

    All its views start at one address and have elements of one size, so an offset means the same in each.
    """

    writable: bool = True
    """Through some view."""


@dataclass(eq=False, slots=True)
class Region:
    """A view of an allocation. It gives the name, the shape, the bounds, and what is known of the cells at launch."""

    name: str
    space: Space
    anchor: Atom
    """Its address is `align` times this, and `past` more."""
    align: int
    element: Type
    shape: tuple[Poly, ...]
    span: Span
    allocation: Allocation
    writable: bool = True
    view: tuple[Poly, ...] | None = None
    """The strides of a buffer that is not dense."""
    present: Bool = TRUE
    buffer: Buffer | None = None
    cells: Function | None = None
    """The value at launch of the element at an offset. Without it, the region starts undefined."""
    data: bytes | None = None
    past: int = 0
    window: Poly = ZERO
    """What the address of a shared array has besides, in a cluster."""
    unordered: bool = False
    """It is a view whose axes are not known to nest in any one order. Its `index` is then a guess, to be checked."""
    disjoint: bool = False
    """Of such a view: no two of its cells have one offset."""
    segment: Function | None = None
    """Of sorted offsets: the place of the one whose segment holds a number. A tactic names a thread by it."""
    fields: tuple[Region, ...] = ()
    """Of a buffer of structs. No address is in one of them: they give the cells at launch, and formulas name them."""
    whole: Region | None = None
    """Of a field: its buffer."""

    @property
    def start(self) -> int:
        return self.buffer.start if self.buffer else 0

    @property
    def address(self) -> Poly:
        return self.anchor.poly * self.align + self.past + self.window

    @property
    def strides(self) -> tuple[Poly, ...]:
        return self.view or tuple(accumulate(reversed(self.shape), Poly.__mul__, initial=ONE))[-2::-1]

    @property
    def axes(self) -> list[int]:
        """Those that have a stride, the likeliest to be outermost first."""
        strides = {axis: stride for axis, stride in enumerate(self.strides) if stride is not ZERO}
        return sorted(strides, key=lambda axis: (-strides[axis].hi, -strides[axis].lo))

    @property
    def nested(self) -> Bool:
        """That each of them steps past all that the later ones reach."""
        axes, strides = self.axes, self.strides
        reaches = [(self.shape[axis] - 1) * strides[axis] for axis in axes]
        return every(lt(total(reaches[k + 1 :]), strides[axis]) for k, axis in enumerate(axes))

    @property
    def count(self) -> Poly:
        return list(accumulate(self.shape, Poly.__mul__))[-1]

    def offset(self, index: Sequence[Poly]) -> Poly:
        return tidy(total(i * stride for i, stride in zip(index, self.strides, strict=True)))

    def has(self, index: Sequence[Poly]) -> Bool:
        return both(self.present, *map(below, index, self.shape))

    def index(self, offset: Poly, scope: Scope | None = None) -> tuple[Poly, ...]:
        """An index for each axis. Those of a cell are in range, and have this offset."""

        def split(p: Poly, divisor: Poly) -> tuple[Poly, Poly]:
            found = (p, ZERO) if divisor is ONE else scope.divide(p, divisor) if scope else None
            return found or (div(p, divisor), mod(p, divisor))

        if self.unordered:
            return coordinates(offset, self.shape, self.strides)
        index = [ZERO] * len(self.shape)
        if (strides := self.view) is None:
            for axis in range(len(self.shape) - 1, 0, -1):
                offset, index[axis] = split(offset, self.shape[axis])
            return offset, *index[1:]
        for axis in self.axes:
            index[axis], offset = split(offset, strides[axis])
        return tuple(index)

    def holds(self, offset: Poly, scope: Scope | None = None) -> Bool:
        """That there is an element at this offset. For a view whose axes interleave, it may fail although there is."""
        if self.view is None:
            return both(self.present, below(offset, self.count))
        index = self.index(offset, scope)
        return every([self.has(index), eq(self.offset(index), offset)])

    def cell(self, offset: Poly) -> Poly:
        assert self.cells is not None
        if self.buffer and self.buffer.zeroed:
            return ZERO
        if self.fields:
            return field(structs.initial(self, offset, 1), 0, 8)
        size = self.element.size
        if self.data is not None and len(self.data) <= 1024 * size and self.element.is_integer:
            chunks = (self.data[at : at + size] for at in range(0, len(self.data), size))
            return table([int.from_bytes(chunk, "little", signed=self.element.signed) for chunk in chunks], offset)
        return apply(self.cells, offset)

    def initial(self, offset: Poly, size: int) -> Poly:
        """A term whose low bits are the `size` bytes at a byte offset at launch, which is a multiple of `size`."""
        element = self.element
        if self.fields:
            return structs.initial(self, offset, size)
        if self.align < element.size:  # An aligned access may then straddle two elements.
            return apply(_STRADDLING, self.anchor.poly, offset, const(size))
        first = div(offset, element.size)
        if size == element.size:
            return self.cell(first)
        if size > element.size:
            parts = (wrap(self.cell(first + k), element.bits, False) for k in range(size // element.size))
            return total(part * (1 << k * element.bits) for k, part in enumerate(parts))
        shift = table([1 << 8 * k for k in range(element.size)], mod(offset, element.size))
        return field(div(self.cell(first), shift), 0, 8 * size)
