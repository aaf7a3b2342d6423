"""What the operators need of an array, in one way for PyTorch and for CuPy."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from operator import attrgetter, methodcaller
from typing import Any

from certify.spec.records import record

Array = Any
Shape = tuple[int, ...]
_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32"}


@record
class Library:
    module: Any
    """For what both spell alike."""
    kind: type[Any]
    empty: Callable[[Array, Shape], Array]
    """A dense array of the type of another, on its device."""
    cast: Callable[[Array, Any], Array]
    strides: Callable[[Array], Shape]
    """In cells."""
    address: Callable[[Array], int]
    device: Callable[[Array], int]
    """Negative if it is on no GPU."""

    def filled(self, like: Array, shape: Shape, cells: Array | float) -> Array:
        result = self.empty(like, shape)
        result[...] = cells
        return result

    def copied(self, array: Array, width: int | None = None) -> Array:
        """A dense copy, with zeros that make the last axis `width` long."""
        *leading, cols = array.shape
        if width in (None, cols):
            return self.filled(array, array.shape, array)
        result = self.filled(array, (*leading, width), 0)
        result[..., :cols] = array
        return result


def type_of(array: Array) -> str:
    """As the kernels call it, if they have it."""
    return _type_named(array.dtype)


@cache
def _type_named(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return _TYPES.get(name, name)


@cache
def torch() -> Library:
    def empty(like: Array, shape: Shape) -> Array:
        return like.new_empty(shape)

    module = import_module("torch")
    return Library(
        module,
        module.Tensor,
        empty,
        module.Tensor.to,
        methodcaller("stride"),
        methodcaller("data_ptr"),
        methodcaller("get_device"),
    )


@cache
def cupy() -> Library:
    module = import_module("cupy")

    def empty(like: Array, shape: Shape) -> Array:
        return module.empty(shape, like.dtype)

    def strides(array: Array) -> Shape:
        return tuple(-1 if stride % array.itemsize else stride // array.itemsize for stride in array.strides)

    return Library(
        module,
        module.ndarray,
        empty,
        module.ndarray.astype,
        strides,
        attrgetter("data.ptr"),
        attrgetter("data.device_id"),
    )
