"""How a bulk copy lays a box out in shared memory, and the limits of tensor maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from certify.spec import ir
from certify.spec.contract import Buffer
from certify.spec.expr import Call, Expr, Number
from certify.spec.meanings import Domain
from certify.spec.types import Type

V = TypeVar("V")
GRAIN = 16
"""In bytes: bulk copies move pieces of this size, from and to multiples of it, and a swizzle keeps each whole."""
BOX_ALIGN = 128
SWIZZLES = (0, 32, 64, 128)
MOST_AXES, MOST_BOX, MOST_EXTENT, MOST_STRIDE = 5, 256, 1 << 32, (1 << 40) - GRAIN
MOST_COUNT = (1 << 20) - 1
"""Of the arrivals, and of the bytes, that a phase of an mbarrier can wait for."""


def why_no_box(box: Sequence[int], type_: Type, swizzle: int) -> str:
    """Nothing, if there can be such a box. Its innermost axis comes first."""
    row = box[0] * type_.size
    if len(box) > MOST_AXES or not all(1 <= extent <= MOST_BOX for extent in box):
        return f"a box has up to {MOST_AXES} axes, each of 1 to {MOST_BOX} elements"
    if swizzle not in SWIZZLES:
        return "a swizzle is of 32, 64 or 128 bytes"
    if swizzle and row != swizzle:
        return f"a row of the box has {row} bytes, and under this swizzle it needs {swizzle}"
    return f"a row of the box has {row} bytes, which is no multiple of {GRAIN}" if row % GRAIN else ""


def swizzled(d: Domain[V], address: V, swizzle: int, bits: int = 32) -> V:
    """Where a byte goes that would lie at this address. The pattern follows the address, not the box."""
    if not swizzle:
        return address
    row = d.bitwise("and", d.shr(address, d.const(3, 32), False), d.const(swizzle - GRAIN, bits))
    piece = d.bitwise("and", address, d.const(swizzle - GRAIN, bits))
    return d.add(d.sub(address, piece), d.bitwise("xor", piece, row))


def map_of(buffer: Buffer) -> ir.TensorMap:
    """The one that the host makes for an argument."""
    dense: list[Expr] = [Number(1)]
    for extent in buffer.shape[:0:-1]:
        dense.append(Call("*", (dense[-1], extent)))
    strides = (buffer.strides[::-1] if buffer.strides else dense)[1:]
    return ir.TensorMap(
        ir.Param(buffer.name, 64),
        buffer.type,
        tuple(map(ir.Size, buffer.shape[::-1])),
        tuple(ir.Size(Call("*", (stride, Number(buffer.type.size)))) for stride in strides),
        buffer.box[::-1],
        buffer.swizzle,
    )
