"""Asks the GPU's driver for what CuPy cannot: tensor maps, and launches in clusters or that are cooperative."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_uint, c_uint64, c_void_p
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

import cupy
import numpy as np

from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import Triple
from certify.spec.ir import Kernel
from certify.spec.targets import MAP_BYTES
from certify.spec.tensor.boxes import SWIZZLES
from certify.spec.types import BF16, F16, F32, F64, I32, I64, U8, U16, U32, U64, Type, integer

_MAP_TYPES = (U8, U16, U32, I32, U64, I64, F16, F32, F64, BF16)
"""In the order of `CUtensorMapDataType`. Any other type is copied as the unsigned one of its size."""
_MAP_ALIGN = 64
_PROMOTION = 2
"""A miss in the L2 cache fetches 128 bytes."""
_COOPERATIVE, _CLUSTER, _EARLY = 2, 4, 6  # Of `CUlaunchAttributeID`.
_TOO_MANY_BLOCKS = 720


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint * 16))


class _Configuration(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3), ("block", c_uint * 3), ("shared", c_uint), ("stream", c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)), ("count", c_uint),
    )  # fmt: skip


@cache
def _library() -> Any:
    library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    if not hasattr(library, "cuTensorMapEncodeTiled"):
        raise InputError("this launch needs a driver for CUDA 12 or later")
    return library


def _error(status: int) -> str:
    name = c_char_p()
    _library().cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode() if name.value else f"error {status}"


@lru_cache(maxsize=1024)
def tensor_map(
    address: int, type_: Type, extents: tuple[int, ...], strides: tuple[int, ...], box: tuple[int, ...], swizzle: int
) -> int:
    """Its bytes, as one number. The arguments are the fields of an `ir.TensorMap`."""
    axes, room = len(box), ctypes.create_string_buffer(MAP_BYTES + _MAP_ALIGN)
    start = ctypes.addressof(room) + -ctypes.addressof(room) % _MAP_ALIGN
    code = _MAP_TYPES.index(type_ if type_ in _MAP_TYPES else integer(type_.bits, False))
    lists = (c_uint64 * axes)(*extents), (c_uint64 * axes)(*strides), (c_uint * axes)(*box)
    steps, settings = (c_uint * axes)(*[1] * axes), (0, SWIZZLES.index(swizzle), _PROMOTION, 0)
    encode = _library().cuTensorMapEncodeTiled
    if status := encode(c_void_p(start), code, axes, c_void_p(address), *lists, steps, *settings):
        raise InputError(f"the GPU's driver makes no tensor map of {type_}{list(extents[::-1])}: {_error(status)}")
    return int.from_bytes(ctypes.string_at(start, MAP_BYTES), "little")


class WithAttributes:
    """A function of CuPy's, which is launched in the cluster and the manner that its contract says."""

    def __init__(self, kernel: Kernel, function: Any, early: bool = False) -> None:
        self._kernel, self._function, self.ptr, contract = kernel, function, function.ptr, kernel.contract
        wanted = [(_CLUSTER, contract.cluster)] * (contract.cluster != (1, 1, 1))
        wanted += [(_COOPERATIVE, (1, 0, 0))] * contract.cooperative + [(_EARLY, (1, 0, 0))] * early
        attributes = (_Attribute * len(wanted))(*(_Attribute(name, 0, value) for name, value in wanted))
        self._configuration = lru_cache(1024)(lambda *own: ctypes.byref(_Configuration(*own, attributes, len(wanted))))
        self._offsets: list[int] | None = None

    def __call__(self, grid: Triple, block: Triple, params: Sequence[Any], shared_mem: int, stream: Any = None) -> None:
        params = [np.uint64(param.data.ptr) if type(param) is cupy.ndarray else param for param in params]
        if self._offsets is None:
            self._offsets = [*accumulate((param.nbytes for param in params), initial=0)][:-1]
        values, queue = b"".join(params), (stream or cupy.cuda.get_current_stream()).ptr
        start = c_void_p.from_buffer(c_char_p(values)).value or 0
        pointers = struct.pack(f"{len(params)}P", *[start + offset for offset in self._offsets])
        configuration = self._configuration(grid, block, shared_mem, queue)
        if status := _library().cuLaunchKernelEx(configuration, c_void_p(self.ptr), pointers, None):
            hint = "the blocks of a cooperative launch must all fit on the GPU at once" * (status == _TOO_MANY_BLOCKS)
            raise InputError(f"the GPU's driver refused {self._kernel.name}: {_error(status)}", self._kernel.span, hint)
