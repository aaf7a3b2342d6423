"""Checks what a contract says of a tensor map. The rules that depend on sizes belong to `launch`."""

from __future__ import annotations

from certify.diagnostics.errors import InputError
from certify.spec.contract import Buffer, Parameter, Scalar
from certify.spec.expr import Number
from certify.spec.targets import MAP_BYTES
from certify.spec.tensor.boxes import GRAIN, why_no_box


def is_map(field: Parameter) -> bool:
    return isinstance(field, Buffer) and bool(field.box)


def width(field: Parameter) -> int:
    """The bytes that it takes as an argument."""
    return field.type.size if isinstance(field, Scalar) else MAP_BYTES if is_map(field) else 8


def check_map(buffer: Buffer) -> None:
    name, span = buffer.name, buffer.span
    if not buffer.box:
        if buffer.swizzle:
            raise InputError("`swizzle` is for a tensor map", span, "write it as in `tensormap [64, 64] swizzle 128`")
        return
    if len(buffer.box) != len(buffer.shape):
        raise InputError(f"the box of `{name}` needs an extent for each of its {len(buffer.shape)} axes", span)
    if buffer.fields or buffer.present:
        raise InputError(f"a tensor map is over a buffer of numbers that is always there, and `{name}` is not", span)
    if buffer.strides and not (isinstance(last := buffer.strides[-1], Number) and last.value == 1):
        raise InputError(f"the last stride of `{name}` must be 1 for a tensor map", span, "put that axis last")
    if buffer.align < GRAIN:
        raise InputError(f"a tensor map needs `{name}` to be aligned to {GRAIN} bytes", span)
    if reason := why_no_box(buffer.box[::-1], buffer.type, buffer.swizzle):
        raise InputError(f"`{name}` cannot have this tensor map: {reason}", span)
