"""Loads a kernel's PTX or cubin through CuPy, places its buffers on the GPU and launches it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from certify.diagnostics.errors import InputError
from certify.emit.ptx import emit_ptx, entry_name
from certify.runtime.admission import Array, Launch, blank_byte, footprint, is_present, on_host, strided
from certify.runtime.arguments import pack, param_size
from certify.runtime.device import capability, gpu_arch, gpu_name
from certify.runtime.driver import WithAttributes, tensor_map
from certify.runtime.maps import map_axes
from certify.runtime.overlap import displacements, on_device
from certify.spec.contract import Buffer, Contract
from certify.spec.ir import Argument, Kernel, Native, Registers, walk
from certify.spec.records import record
from certify.spec.targets import MAP_BYTES, target

DRIVER_ERRORS = (driver.CUDADriverError, runtime.CUDARuntimeError)
_ALLOCATOR_ALIGNMENT, _MOST_MAPS = 256, 1024
_REGISTERS = 4  # CU_FUNC_ATTRIBUTE_NUM_REGS
_DYNAMIC_SHARED = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


@record
class Prepared:
    """A launch with everything in place, which can be started any number of times."""

    kernel: Kernel
    launch: Launch
    function: Any
    params: tuple[Any, ...]
    memory: Mapping[str, Any]
    """By buffer, the caller's own CuPy array, or the bytes allocated for it."""
    arguments: tuple[Argument, ...]

    def on(self, memory: Mapping[str, Any]) -> Prepared:
        """The same launch, on other memory of the same form."""
        addresses = {name: array.data.ptr for name, array in memory.items()}
        for name, buffer, distance in displacements(self.kernel.contract, self.launch.sizes):
            addresses[name] = addresses.get(buffer, 0) + distance
        values = self.launch.sizes | self.launch.scalars | addresses
        return replace(self, params=packed(self.kernel.contract, self.arguments, values), memory=memory)

    def start(self) -> None:
        """Queues the kernel on the current stream."""
        self.function(self.launch.grid, self.launch.block, self.params, shared_mem=self.launch.shared)

    def finish(self) -> dict[str, Any]:
        """Waits for the kernel. An output is the CuPy array that was given for it, or else a new NumPy array."""
        cupy.cuda.get_current_stream().synchronize()
        buffers = (self.kernel.contract.buffers[name] for name in self.memory)
        return {buffer.name: self._output(buffer) for buffer in buffers if buffer.direction != "in"}

    def _output(self, buffer: Buffer) -> Any:
        memory = self.memory[buffer.name]
        if memory is self.launch.buffers.get(buffer.name):
            return memory
        return np.ascontiguousarray(strided(buffer, memory.get(), self.launch.sizes))


def packed(contract: Contract, arguments: Sequence[Argument], values: Mapping[str, int]) -> tuple[Array, ...]:
    """Arguments as CuPy takes them. A buffer that is passed as a tensor map has one made for its address."""
    buffers, maps = contract.buffers, {}
    for buffer in (buffers[name] for argument in arguments for name, _ in argument.fields if name in buffers):
        if buffer.box and (address := values.get(buffer.name)):
            axes = map_axes(buffer, values)
            maps[buffer.name] = tensor_map(address, buffer.type, *axes, buffer.box[::-1], buffer.swizzle)
    own = map(by_value, pack(contract, arguments, {**values, **maps}))
    pointed = (maps.get(a.fields[0][0]) if a.fields and a.size < MAP_BYTES else None for a in arguments)
    return tuple(
        value if map_ is None else _in_global_memory(map_, runtime.getDevice())
        for value, map_ in zip(own, pointed, strict=True)
    )


@lru_cache(_MOST_MAPS)
def _in_global_memory(map_: int, device: int) -> Any:
    """For an argument that points to a map. It is kept, since a launch on any stream may still read it."""
    return cupy.asarray(np.frombuffer(map_.to_bytes(MAP_BYTES, "little"), np.uint8), blocking=True)


def _function(kernel: Kernel, module: Any, entry: str, early: bool = False) -> Any:
    function, contract = module.get_function(entry), kernel.contract
    needed = kernel.registers if any(isinstance(s, Registers) and s.more for s in walk(kernel.body)) else None
    # With fewer than the proof counted on, a warpgroup that asks for more could wait for ever.
    if needed and (given := driver.funcGetAttribute(_REGISTERS, function.ptr)) < needed:
        message = f"the GPU's driver gives {kernel.name} {given} registers a thread, and it needs {needed}"
        raise InputError(message, kernel.span)
    is_plain = not (early or contract.cooperative or contract.cluster != (1, 1, 1))
    return function if is_plain else WithAttributes(kernel, function, early)


def _native(kernel: Kernel, early: bool = False) -> Native:
    own = target(kernel.target)
    if not own.runs_on(capability()):
        raise InputError(f"the {gpu_name()} cannot run code for {kernel.target}", hint=f"its target is {gpu_arch()}")
    native = kernel.native or _emitted(kernel, early)
    if isinstance(native.text, bytes) and own.capability // 10 != capability() // 10:
        message = f"the {gpu_name()} cannot run machine code for {kernel.target}"
        raise InputError(message, hint=f"its target is {gpu_arch()}, and PTX runs on any later card")
    return native


def load_function(kernel: Kernel, early: bool = False) -> tuple[Any, tuple[Argument, ...]]:
    """The kernel on the current device, where it stays as long as the function lives, and its arguments.

    If it is to start `early`, and we write its PTX, its launch overlaps the end of the kernel before it.
    """
    early = early and kernel.native is None
    native = _native(kernel, early)
    with _refusals(kernel):
        return _function(kernel, _load(native.text), native.entry, early), native.arguments


def allow_shared(kernel: Kernel, function: Any, size: int) -> None:
    if size > driver.funcGetAttribute(_DYNAMIC_SHARED, function.ptr):
        with _refusals(kernel):
            driver.funcSetAttribute(function.ptr, _DYNAMIC_SHARED, size)


def prepare(kernel: Kernel, launch: Launch) -> Prepared:
    native = _native(kernel)
    symbols = dict(native.variables)
    # A launch that is prepared later must not see or change the variables of this one.
    stateful = symbols or any(array.space == "global" for array in kernel.arrays)
    with _refusals(kernel):
        module = _load(native.text) if stateful else _load_once(native.text, cupy.cuda.Device().id)
        function = _function(kernel, module, native.entry)
        allow_shared(kernel, function, launch.shared)
        memory = {
            name: _place(buffer, launch, module, symbols.get(name))
            for name, buffer in kernel.contract.buffers.items()
            if is_present(buffer, launch.sizes)
        }
        copied = [kernel.contract.buffers[name] for name in launch.in_place if not on_device(launch.buffers[name])]
        for owner in {buffer.may_alias or "" for buffer in copied}:
            _overlay([*(b for b in copied if b.may_alias == owner), kernel.contract.buffers[owner]], memory)
    return Prepared(kernel, launch, function, (), {}, native.arguments).on(memory)


def _overlay(buffers: Sequence[Buffer], memory: dict[str, Any]) -> None:
    """Moves the copies of arrays that are one on the host into the same memory. The last one's cells count."""
    start = allocate(max(memory[b.name].size for b in buffers), max(b.align for b in buffers))
    for buffer in buffers:
        image, memory[buffer.name] = memory[buffer.name], cupy.ndarray(memory[buffer.name].shape, np.uint8, start)
        memory[buffer.name][...] = image


def _emitted(kernel: Kernel, early: bool) -> Native:
    arguments = tuple(Argument(param_size(param), ((param.name, 0),)) for param in kernel.contract.params)
    return Native(emit_ptx(kernel, early), entry_name(kernel), arguments)


@contextmanager
def _refusals(kernel: Kernel) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(f"the buffers do not fit in the memory of the {gpu_name()}", kernel.span) from None
    except DRIVER_ERRORS as error:
        raise InputError(f"the GPU's driver refused {kernel.name}: {error}", kernel.span) from None


@lru_cache(maxsize=32)
def _load_once(code: str | bytes, device: int) -> Any:
    return _load(code)


def _load(code: str | bytes) -> Any:
    """Not a RawModule, which takes PTX only from a file and never forgets a path."""
    module = cupy.cuda.Module()
    module.load(code.encode("ascii", "replace") if isinstance(code, str) else code)
    return module


def _place(buffer: Buffer, launch: Launch, module: Any, symbol: str | None) -> Any:
    """A buffer with a symbol is a variable of the module, and has its memory there."""
    given, size = launch.buffers.get(buffer.name), footprint(buffer, launch.sizes)
    if symbol:
        start = cupy.cuda.MemoryPointer(
            cupy.cuda.UnownedMemory(module.get_global_var(symbol), size, module, cupy.cuda.Device().id), 0
        )
    elif on_device(given):
        return given
    else:
        start = allocate(size, buffer.align)
    memory = cupy.ndarray((size,), np.uint8, start)
    if size and given is None:
        memory.data.memset_async(blank_byte(buffer), size, cupy.cuda.get_current_stream())
    elif size:
        memory.set(_image(buffer, on_host(given), launch.sizes))
    return memory


def allocate(size: int, align: int) -> Any:
    start = cupy.cuda.alloc(max(size + max(align - _ALLOCATOR_ALIGNMENT, 0), 1))
    return start + -start.ptr % align


def _image(buffer: Buffer, cells: Array, sizes: Mapping[str, int]) -> Array:
    if buffer.strides is None:
        return np.ascontiguousarray(cells).reshape(-1).view(np.uint8)
    image = np.full(footprint(buffer, sizes), 0xFF, np.uint8)
    strided(buffer, image, sizes)[...] = cells
    return image


def by_value(data: bytes) -> Array:
    """CuPy passes an array of one element as its bytes."""
    return np.frombuffer(data, np.dtype([("bytes", np.uint8, (len(data),))])).copy()
