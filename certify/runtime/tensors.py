"""Speaks to CuPy and PyTorch in one way: where an array lies, which stream is current, and how to make an array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import prod
from operator import attrgetter, methodcaller
from types import SimpleNamespace
from typing import Any

import numpy as np

from certify.diagnostics.errors import InputError
from certify.runtime.admission import AS_PATTERNS, Array, dtype_of
from certify.spec.contract import Buffer
from certify.spec.records import record

Shape = tuple[int, ...]


@record
class View:
    """An array of either library, with as much of CuPy's interface as `admit` uses."""

    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    """In bytes."""
    address: int
    device: int
    get: Callable[[], Array]
    __cuda_array_interface__ = None

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    data = property(lambda self: SimpleNamespace(ptr=self.address))

    def view(self, dtype: np.dtype[Any]) -> View:
        return replace(self, dtype=dtype, get=lambda: self.get().view(dtype))


@record
class Library:
    name: str
    form: Callable[[Any], tuple[Any, ...]]
    """All that matters of an array but its address and its cells, cheaply and hashably."""
    address: Callable[[Any], int]
    view: Callable[[Buffer, Any], View]
    stream: Callable[[int], Any]
    """The current one of a device, as CuPy takes it."""
    allocator: Callable[[Buffer, Shape, Shape, int], Callable[[], Any]]
    """From a buffer, its shape, its strides in elements and a device."""


def library_of(kind: type) -> Library | None:
    for base in kind.__mro__:
        match base.__module__.partition(".")[0], base.__name__:
            case "cupy", "ndarray":
                return _cupy()
            case "torch", "Tensor":
                return _torch()
    return None


def _cells(shape: Shape, strides: Shape) -> int:
    return 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)) if all(shape) else 0


@cache
def _cupy() -> Library:
    import cupy

    def view(buffer: Buffer, array: Any) -> View:
        return View(array.dtype, array.shape, array.strides, array.data.ptr, array.data.device_id, array.get)

    def allocator(buffer: Buffer, shape: Shape, strides: Shape, device: int) -> Callable[[], Any]:
        make, dtype = cupy.zeros if buffer.written else cupy.empty, dtype_of(buffer.type)
        if buffer.strides is None:
            return lambda: make(shape, dtype)
        steps = [stride * dtype.itemsize for stride in strides]
        return lambda: cupy.ndarray(shape, dtype, make(_cells(shape, strides), dtype).data, steps)

    form = attrgetter("dtype", "shape", "strides", "data.device_id")
    return Library("CuPy", form, attrgetter("data.ptr"), view, lambda device: None, allocator)


@cache
def _torch() -> Library:
    import torch
    from torch.autograd.forward_ad import unpack_dual

    def form(tensor: Any) -> tuple[Any, ...]:
        dense = tensor.layout is torch.strided and not tensor.is_neg()
        return tensor.dtype, tensor.shape, dense and tensor.stride(), tensor.device, is_followed(tensor)

    def is_followed(tensor: Any) -> bool:
        """By autograd, backwards or forwards."""
        return bool(tensor.requires_grad and torch.is_grad_enabled()) or unpack_dual(tensor).tangent is not None

    def view(buffer: Buffer, tensor: Any) -> View:
        if not tensor.is_cuda:
            message = f"`{buffer.name}` must be on the GPU, but the tensor is on {tensor.device}"
            raise InputError(message, buffer.span, "move it with .cuda()")
        if is_followed(tensor):
            message = f"`{buffer.name}` needs a gradient, which a loaded kernel would drop"
            raise InputError(message, buffer.span, "call it in a torch.autograd.Function, or under torch.no_grad()")
        if form(tensor)[2] is False:
            raise InputError(f"`{buffer.name}` must be a plain dense tensor", buffer.span)
        if tensor.dtype != element(buffer):
            message = f"`{buffer.name}` holds {buffer.type}, but the tensor holds {tensor.dtype}"
            raise InputError(message, buffer.span, f"convert it with .to({element(buffer)})")
        dtype = dtype_of(buffer.type)
        strides = tuple(stride * dtype.itemsize for stride in tensor.stride())

        def get() -> Array:
            cells: Array = tensor.detach().cpu().view(getattr(torch, dtype.name)).numpy()
            return cells

        return View(dtype, tuple(tensor.shape), strides, tensor.data_ptr(), tensor.get_device(), get)

    def element(buffer: Buffer) -> Any:
        return getattr(torch, AS_PATTERNS.get(buffer.type) or dtype_of(buffer.type).name)

    def allocator(buffer: Buffer, shape: Shape, strides: Shape, device: int) -> Callable[[], Any]:
        make = torch.zeros if buffer.written else torch.empty
        settings = {"dtype": element(buffer), "device": torch.device("cuda", device)}
        if buffer.strides is None:
            return lambda: make(shape, **settings)
        return lambda: make(_cells(shape, strides), **settings).as_strided(shape, strides)

    # The public way to the stream takes several microseconds.
    handle = getattr(
        torch._C, "_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
    )
    return Library("PyTorch", form, methodcaller("data_ptr"), view, lambda device: _stream(handle(device)), allocator)


@cache
def _stream(handle: int) -> Any:
    import cupy

    if not handle:
        return cupy.cuda.Stream.null
    if hasattr(cupy.cuda.Stream, "from_external"):
        return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    return cupy.cuda.ExternalStream(handle)
