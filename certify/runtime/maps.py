"""Works out the tensor map of a buffer at some sizes, and checks that there can be such a map."""

from __future__ import annotations

from collections.abc import Mapping

from certify.diagnostics.errors import InputError
from certify.spec.contract import Buffer
from certify.spec.evaluate import layout
from certify.spec.tensor.boxes import GRAIN, MOST_EXTENT, MOST_STRIDE


def map_axes(buffer: Buffer, sizes: Mapping[str, int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The extents and the strides, as in an `ir.TensorMap`."""
    shape, strides = layout(buffer, sizes)
    return shape[::-1], tuple(stride * buffer.type.size for stride in strides[-2::-1])


def check_map(buffer: Buffer, sizes: Mapping[str, int]) -> None:
    extents, strides = map_axes(buffer, sizes)
    start = f"`{buffer.name}` is a tensor map"
    for extent in extents:
        if not 1 <= extent <= MOST_EXTENT:
            raise InputError(f"{start}, whose axes have 1 to 2^32 cells, but one has {extent}", buffer.span)
    for stride in strides:
        if stride % GRAIN or stride > MOST_STRIDE:
            message = f"{start}, whose strides are multiples of {GRAIN} bytes below 2^40, but one is {stride}"
            raise InputError(message, buffer.span, "pad the rows, and give the buffer `strides`")
