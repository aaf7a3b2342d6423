"""Builds an extension for a real GPU with a listener at each launch, and finds the tensors behind its pointers."""

from __future__ import annotations

import ctypes
import re
import threading
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import torch

from certify.capture.arrays import Allocation, Array, alignment, allocation_of, of_tensor
from certify.capture.extensions.bridge import argument_bytes
from certify.capture.extensions.building import INCLUDE
from certify.capture.flow import STATES, Mode, changed_by, is_whole, tensors_in
from certify.capture.freshness import Marks
from certify.capture.kernels import Addresses, Kernel, Module, reach_of
from certify.capture.patches import fronted
from certify.capture.recorder import Call, Recorder

LISTENER = INCLUDE / "watch.cpp"
_Listener = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint), ctypes.c_size_t, ctypes.c_void_p, ctypes.c_int
)
_current = threading.local()
_listeners: list[object] = []


def linker_flags() -> list[str]:
    text = LISTENER.read_text(encoding="utf-8")
    return [f"-Wl,--wrap={name}" for name in re.findall(r"(?:__wrap_|(?<!define )WATCHED\()(\w+)", text)]


class _Tensors(Mode):
    """Those that one call of an extension is given or makes."""

    def __init__(self, given: object, marks: Marks) -> None:
        super().__init__()
        self._marks, self._count = marks, 0
        self.addresses = Addresses()
        self._add(given)

    def _add(self, values: object) -> None:
        for tensor in tensors_in(values):
            if tensor.is_cuda and tensor.layout == torch.strided:
                self.addresses.add(tensor.data_ptr(), reach_of(tensor), partial(of_tensor, tensor))

    def __torch_dispatch__(self, operation: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._add(result := operation(*args, **(kwargs or {})))
        for tensor in changed_by(operation, args, kwargs or {}):
            allocation_of(tensor).state = ""
        if state := STATES.get(operation.overloadpacket.__name__):
            self._count += 1
            if state == "fresh" or is_whole(result):
                self._marks.mark(result, state, self._count)
        return result


def watched(function: Callable[..., Any]) -> Callable[..., Any]:
    marks = Marks()

    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outer, mode = getattr(_current, "tensors", None), _Tensors((args, kwargs), marks)
        _current.tensors = mode
        try:
            with mode:
                return original(*args, **kwargs)
        finally:
            _current.tensors = outer

    return wraps(function)(fronted(function, call))


def _resolve(address: int) -> Array | None:
    """A tensor that the extension keeps, or gets through the dispatcher, is known only as a block of PyTorch's."""
    tensors: _Tensors | None = getattr(_current, "tensors", None)
    if tensors and (array := tensors.addresses(address)):
        return array
    for segment in torch.cuda.memory_snapshot() if address >> 32 else ():
        for block in segment["blocks"]:
            if (
                block["state"] == "active_allocated"
                and 0 <= (offset := address - block["address"]) < block["requested_size"]
            ):
                blocks = vars(_current).setdefault("blocks", {})
                allocation = blocks.setdefault(block["address"], Allocation())
                return Array(allocation, "bytes", (block["requested_size"] - offset,), (1,), offset, alignment(address))
    return None


def listen(recorder: Recorder, library: str, modules: Sequence[Module]) -> None:
    kernels: dict[str, Kernel | None] = {}

    def hear(name: bytes, shape: Any, shared: int, pointers: int, cooperative: int) -> None:
        with recorder.guarded(f"`{(entry := name.decode())}`"), torch.utils._python_dispatch._disable_current_modes():
            if entry not in kernels:
                kernels[entry] = next(filter(None, (module.kernel(entry) for module in modules)), None)
            if (kernel := kernels[entry]) is None:
                raise ValueError("the build made no PTX for it")
            arguments = kernel.arguments(argument_bytes(kernel, pointers), _resolve)
            cluster = tuple(shape[6:9]) * (shape[6:9] != [1, 1, 1])
            recorder.launch(
                Call(kernel.code, tuple(shape[:3]), tuple(shape[3:6]), shared, arguments, cluster, bool(cooperative))
            )

    _listeners.append(listener := _Listener(hear))
    ctypes.CDLL(library).certify_listen(listener)
