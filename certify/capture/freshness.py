"""Notes which tensors on a real GPU come straight from `empty` or `zeros`.

PyTorch counts most changes to a tensor, but not those through `.data`, a raw pointer or `cudaMemset`. So the first
tensors from each place in the program are filled with a pattern, and a place is trusted once one reaches a kernel so.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.utils._device

from certify.capture.arrays import PATTERN, allocation_of
from certify.capture.flow import STATES
from certify.capture.patches import Patches
from certify.spec.captures import State

_COUNTER = torch._C.DispatchKey.ADInplaceOrView
_TRIES = 3
"""A place whose first tensors go to no kernel is given up."""
_empty = torch._C._VariableFunctions.empty


class Marks:
    def __init__(self) -> None:
        self._is_trusted: dict[object, bool] = {}
        self._tries = Counter[object]()

    def mark(self, tensor: Any, state: State, place: object) -> None:
        """Zeros are noted only in integers, which are what guards and addresses rest on."""
        if type(tensor) is not torch.Tensor or not tensor.is_cuda or not _is_counted(tensor):
            return
        place, confirm = (place, tensor.shape, tensor.dtype), None
        if state == "zeroed":
            if tensor.is_floating_point() or tensor.is_complex():
                return
            confirm = partial(_holds_only, 0)
        elif not self._is_trusted.get(place):
            if place in self._is_trusted or self._tries[place] >= _TRIES or torch.cuda.is_current_stream_capturing():
                return
            self._tries[place] += 1
            _bytes(tensor).fill_(PATTERN)
            torch.cuda.current_stream(tensor.device).synchronize()  # The program may use it on another stream.
            confirm = partial(self._confirmed, place)
        own = allocation_of(tensor)
        own.state, own.version, own.confirm = state, tensor._version, confirm

    def _confirmed(self, place: object, tensor: Any) -> bool:
        self._is_trusted[place] = is_intact = _holds_only(PATTERN, tensor)
        return is_intact


def _is_counted(tensor: Any) -> bool:
    is_plain = tensor.layout == torch.strided and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return bool(is_plain and tensor.numel() and not tensor.is_inference())


def _bytes(tensor: Any) -> Any:
    return _empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _holds_only(byte: int, tensor: Any) -> bool:
    if torch.cuda.is_current_stream_capturing():
        return False
    return all(int(end) == byte for end in _bytes(tensor).aminmax())


def watch(patches: Patches) -> None:
    marks = Marks()
    patches.callback(_forget_wrappers)

    def marked(state: State, make: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        tensor = make(*args, **kwargs)
        if not torch.compiler.is_compiling() and "out" not in kwargs:
            caller = sys._getframe(2)
            if not torch._C._dispatch_tls_is_dispatch_key_excluded(_COUNTER):
                marks.mark(tensor, state, (caller.f_code.co_filename, caller.f_lineno))
        return tensor

    torch.utils._device._device_constructors()  # It must list the originals, for `with torch.device(...)` to work.
    for name, state in STATES.items():
        if name.startswith("new_"):
            patches.wrap(torch.Tensor, name, partial(marked, state))
        elif not name.endswith("_"):
            patches.wrap(torch, name, partial(marked, state))
            getattr(torch, name).__qualname__ = name  # For pickle.
            torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")
            patches.callback(torch.jit._builtins._get_builtin_table().pop, id(getattr(torch, name)))
    patches.wrap(torch._C._dynamo.guards, "_empty_strided_cuda", partial(marked, "fresh"))


def _forget_wrappers() -> None:
    """Dynamo knows PyTorch's functions by their identity."""
    if rules := sys.modules.get("torch._dynamo.trace_rules"):
        rules.clear_lru_cache()
