"""Notes which tensors on a real GPU come straight from `empty` or `zeros`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.utils._device

from certify.capture.arrays import allocation_of
from certify.capture.flow import STATES
from certify.capture.patches import Patches
from certify.spec.captures import State

_COUNTER = torch._C.DispatchKey.ADInplaceOrView


def _marked(state: State, make: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A mark holds until PyTorch counts a change, so none is made where it does not count them."""
    tensor = make(*args, **kwargs)
    if not torch.compiler.is_compiling() and type(tensor) is torch.Tensor and tensor.is_cuda and "out" not in kwargs:
        is_counted = not (tensor.is_inference() or torch._C._dispatch_tls_is_dispatch_key_excluded(_COUNTER))
        if (
            is_counted
            and tensor.layout == torch.strided
            and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        ):
            own = allocation_of(tensor)
            own.state, own.version = state, tensor._version
    return tensor


def watch(patches: Patches) -> None:
    torch.utils._device._device_constructors()  # It must list the originals, for `with torch.device(...)` to work.
    for name, state in STATES.items():
        if not name.endswith("_"):
            patches.wrap(torch.Tensor if name.startswith("new_") else torch, name, partial(_marked, state))
    patches.wrap(torch._C._dynamo.guards, "_empty_strided_cuda", partial(_marked, "fresh"))
