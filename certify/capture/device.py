"""Pretends that there is a GPU. What a program puts on it goes to PyTorch's meta device, which has no cells."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from certify.capture.arrays import address_of, allocation_of, is_pretended
from certify.capture.decompositions import attention
from certify.capture.flow import Flow, NeedsValuesError, Unknown
from certify.capture.patches import Patches
from certify.capture.recorder import Recorder, is_users
from certify.spec.targets import WARP, target

GPU, META = torch.device("cuda", 0), torch.device("meta")
_MULTIPROCESSORS = {80: 108, 86: 84, 89: 128, 90: 132}
_OTHERWISE = 128
_MEMORY = 80 << 30
_ANSWERS: dict[str, Callable[[Any], object]] = {
    "device": lambda _: GPU,
    "is_cuda": lambda _: True,
    "is_meta": lambda _: False,
    "get_device": lambda _: 0,
    "data_ptr": address_of,
}
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
_NOTHING = (
    "_lazy_init", "init", "synchronize", "set_device", "empty_cache", "manual_seed", "manual_seed_all", "set_stream",
    "reset_peak_memory_stats", "set_rng_state", "set_rng_state_all",
)  # fmt: skip
_ZERO = ("current_device", "memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")


def properties(arch: str) -> SimpleNamespace:
    """Of a card with this target."""
    limits = target(arch)
    major, minor = divmod(limits.capability, 10)
    return SimpleNamespace(
        name=f"NVIDIA {arch}", major=major, minor=minor, total_memory=_MEMORY, warp_size=WARP, L2_cache_size=40 << 20,
        multi_processor_count=_MULTIPROCESSORS.get(limits.capability, _OTHERWISE), gcnArchName=arch,
        max_threads_per_block=limits.threads, max_threads_per_multi_processor=limits.card.warps * WARP,
        regs_per_multiprocessor=65536, shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=limits.card.block_shared_kib << 10,
        shared_memory_per_multiprocessor=limits.card.shared_kib << 10,
    )  # fmt: skip


def _moved(value: Any) -> Any:
    is_gpu = (
        value.type == "cuda" if isinstance(value, torch.device) else type(value) is str and value.startswith("cuda")
    )
    return META if is_gpu else value


class Device(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        is_own = bool(args) and isinstance(args[0], torch.Tensor) and name != "set_" and _is_meta(args[0])
        if is_own and name in _ANSWERS:
            return _ANSWERS[name](args[0])
        if function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        if (device := kwargs.get("device")) is not None:
            kwargs["device"] = META if type(device) is int else _moved(device)
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if is_own and name in ("tolist", "numpy", "__array__"):
            if (cells := allocation_of(args[0]).cells) is None:
                raise NeedsValuesError
            return function(cells.as_strided(args[0].shape, args[0].stride(), args[0].storage_offset()), *args[1:])
        if is_own and name == "item" and isinstance(value := function(*args), float):
            return Unknown() if value != value else value
        if is_own and name == "__format__" and not args[0].dim():
            return format(float("nan"), args[1])
        if is_own and name == "new_tensor":
            function, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": META, **kwargs}
        if function in _FROM_DATA and kwargs.get("device") == META and not isinstance(args[0], torch.Tensor):
            needs_gradient = kwargs.pop("requires_grad", False)
            return function(*args, **{**kwargs, "device": "cpu"}).to(META).requires_grad_(needs_gradient)
        if is_own and torch.is_autocast_enabled("cuda") and args[0].is_floating_point():
            hint = "convert the model and its inputs yourself, or run it on a GPU"
            self._recorder.gap("autocast chooses types only on a GPU, so other kernels may run there", hint)
        match name:
            case "cuda" if function is torch.Tensor.cuda:
                return args[0].to(META)
            case "pin_memory":
                return args[0]
            case "to":
                args = tuple(META if at == 1 and type(arg) is int else _moved(arg) for at, arg in enumerate(args))
            case "scaled_dot_product_attention" if is_own:
                function = attention
        return function(*args, **kwargs)


def _is_meta(tensor: Any) -> bool:
    return bool(tensor.is_meta) and tensor.layout == torch.strided and is_pretended(tensor)


class _Stream:
    """The order of work on other streams is outside every claim, as a report says."""

    cuda_stream, device = 0, GPU

    def __init__(self, *_args: object, **_options: object) -> None:
        pass

    def __enter__(self) -> _Stream:
        return self

    def __exit__(self, *_error: object) -> None:
        pass

    def __getattr__(self, _name: str) -> Callable[..., float]:
        return lambda *_args, **_options: 1.0


def pretend(recorder: Recorder, patches: Patches) -> Flow:
    assert recorder.arch
    card, mode = properties(recorder.arch), Device(recorder)

    def described(*_device: object, **_options: object) -> SimpleNamespace:
        if is_users(sys._getframe(1)):
            recorder.assume(f"the GPU has {card.multi_processor_count} multiprocessors")
        return card

    answers: dict[str, object] = {
        **dict.fromkeys(_NOTHING),
        **dict.fromkeys(_ZERO, 0),
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "get_device_capability": (card.major, card.minor),
        "get_device_name": card.name,
        "mem_get_info": (_MEMORY, _MEMORY),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "current_stream": _Stream(),
        "default_stream": _Stream(),
        "stream": nullcontext(),
    }
    for name, answer in answers.items():
        patches.set(torch.cuda, name, lambda *_args, _answer=answer, **_options: _answer)
    patches.set(torch.cuda, "get_device_properties", described)
    for name in ("Stream", "Event", "device", "device_of", "_DeviceGuard"):
        patches.set(torch.cuda, name, _Stream)

    def backward(run: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """A mode is off while it serves a call, but the backward pass runs the user's code."""
        with mode:
            return run(*args, **options)

    patches.wrap(torch.autograd, "_engine_run_backward", backward)
    flow = Flow(recorder, patches.enter_context(mode))
    patches.enter_context(flow)
    return flow
