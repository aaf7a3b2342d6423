"""Describes the arrays that a launch is given, and keeps what is known of the allocation behind each."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from certify.spec.captures import Extremes, State

_TYPES = {f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_TYPES |= {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
_TYPES |= {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
BASE_ALIGNMENT, _WIDEST_ACCESS = 256, 16
PATTERN = 0xA5
"""What fresh memory is filled with, to tell later whether it still is."""
ADDRESS_SPACING = 1 << 40
_addresses = itertools.count(ADDRESS_SPACING, ADDRESS_SPACING)


@dataclass(eq=False, slots=True)
class Allocation:
    state: State = ""
    version: int | None = None
    """On a GPU, PyTorch's count of changes while the state holds."""
    confirm: Callable[[Any], bool] | None = None
    """On a GPU, looks at a tensor of it to tell whether the state still holds."""
    fillers: tuple[tuple[object, int, int], ...] = ()
    """The launches of which one got it fresh: each with its recorder's token, and the allocation's number there."""
    looked_at: object = None
    """On a GPU, the launch that got its integers last, and what was then known of them."""
    node: int | None = None
    cells: Any = None
    """With no GPU, a flat tensor on the host that it is an unchanged copy of."""
    extremes: Extremes | None = None
    """With no GPU, what is known of its integers."""
    address: int = field(default_factory=lambda: next(_addresses))
    """With no GPU, where it is said to be."""

    def __reduce__(self) -> tuple[object, ...]:
        return Allocation, ()


class Array(NamedTuple):
    allocation: Allocation
    type: str
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any
    align: int
    state: State = ""
    data: Any = None
    """The array itself, if it is of integers and has values."""
    box: tuple[int, ...] = ()
    swizzle: int = 0


@cache
def type_name(dtype: object) -> str:
    """Any that contracts lack keeps its own name."""
    name = str(dtype).rpartition(".")[2]
    return _TYPES.get(name, name)


def example(size: Any) -> Any:
    """The value that a symbolic size has in this run. Nothing is assumed by asking."""
    return size.node.hint if hasattr(size, "node") else size


def alignment(offset: Any) -> int:
    """Of so many bytes past the start of an allocation. A symbolic offset is assumed to keep it."""
    if type(offset) is int and not offset % BASE_ALIGNMENT:
        return BASE_ALIGNMENT
    return next(bytes_ for bytes_ in (BASE_ALIGNMENT, _WIDEST_ACCESS, 8, 4, 2, 1) if _divides(bytes_, offset))


def _divides(bytes_: int, offset: Any) -> bool:
    if isinstance(offset, int):
        return offset % bytes_ == 0
    return bytes_ <= _WIDEST_ACCESS and example(offset) % bytes_ == 0 and bool(offset % bytes_ == 0)


def allocation_of(tensor: Any) -> Allocation:
    found: Allocation | None = vars(storage := tensor.untyped_storage()).get("_certify")
    if found is None:
        found = storage._certify = Allocation()
    return found


def is_pretended(tensor: Any) -> bool:
    """Whether it has no cells, and stands for a tensor on a GPU."""
    return bool(tensor.untyped_storage().device.type == "meta")


def address_of(tensor: Any) -> int:
    if is_pretended(tensor):
        return int(allocation_of(tensor).address + example(tensor.storage_offset()) * tensor.element_size())
    return int(tensor.data_ptr())


def of_tensor(tensor: Any) -> Array:
    """Raises ValueError if no kernel could read it."""
    own, type_, offset = allocation_of(tensor), type_name(tensor.dtype), tensor.storage_offset()
    if is_pretended(tensor):
        align, state, data = alignment(offset * tensor.element_size()), own.state, None
    elif not (tensor.is_cuda or tensor.numel() == 0 or tensor.is_pinned()):
        raise ValueError("a tensor on the CPU is given to a kernel")
    else:
        if own.state:
            is_unchanged = not tensor.is_inference() and own.version == tensor._version
            own.state = own.state if is_unchanged and (not own.confirm or own.confirm(tensor)) else ""
            own.confirm = own.confirm if own.state == "zeroed" else None
        align, state, data = alignment(tensor.data_ptr()), own.state, tensor if type_[0] in "iu" else None
    return Array(own, type_, tuple(tensor.shape), tensor.stride(), offset, align, state, data)
