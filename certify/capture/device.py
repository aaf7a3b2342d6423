"""Pretends that there is a GPU. What a program puts on it goes to PyTorch's meta device, which has no cells."""

from __future__ import annotations

import io
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from certify.capture.arrays import address_of, allocation_of, is_pretended
from certify.capture.decompositions import attention
from certify.capture.flow import Flow, NeedsValuesError, Unknown
from certify.capture.patches import Patches, keep_from_dynamo
from certify.capture.recorder import Recorder, is_users
from certify.spec.span import NOWHERE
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
FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
_NOTHING = (
    "_lazy_init", "init", "synchronize", "set_device", "empty_cache", "manual_seed", "manual_seed_all", "set_stream",
    "reset_peak_memory_stats", "set_rng_state", "set_rng_state_all",
)  # fmt: skip
_ACCELERATOR = {
    "is_available": (True, False),
    "current_accelerator": (torch.device("cuda"), None),
    "device_count": (1, 0),
    "current_device_index": (0, 0),
    "synchronize": (None, None),
}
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


def on_meta(name: str, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """The arguments of an operation, with the meta device wherever they name a GPU."""
    kwargs = dict(kwargs)
    if (device := kwargs.get("device")) is not None:
        kwargs["device"] = META if type(device) is int else _moved(device)
    if kwargs.get("pin_memory"):
        kwargs["pin_memory"] = False
    if name == "to":
        args = tuple(META if at == 1 and type(arg) is int else _moved(arg) for at, arg in enumerate(args))
    return args, kwargs


class Device(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        is_own = bool(args) and isinstance(args[0], torch.Tensor) and name != "set_" and _is_meta(args[0])
        if is_own and name in _ANSWERS:
            return _ANSWERS[name](args[0])
        if function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        args, kwargs = on_meta(name, args, kwargs)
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
        if function in FROM_DATA and kwargs.get("device") == META and not isinstance(args[0], torch.Tensor):
            needs_gradient = kwargs.pop("requires_grad", False)
            return function(*args, **{**kwargs, "device": "cpu"}).to(META).requires_grad_(needs_gradient)
        if is_own and torch.is_autocast_enabled("cuda") and args[0].is_floating_point():
            note_autocast(self._recorder)
        match name:
            case "cuda" if function is torch.Tensor.cuda:
                return args[0].to(META)
            case "pin_memory":
                return args[0]
            case "scaled_dot_product_attention" if is_own:
                function = attention
        return function(*args, **kwargs)


@contextmanager
def outside_modes() -> Iterator[None]:
    """For PyTorch's compilers, whose tensors are not the program's."""
    with (
        _without(Device, torch._C._len_torch_function_stack, torch.overrides),
        _without(Flow, torch._C._len_torch_dispatch_stack, torch.utils._python_dispatch),
    ):
        yield


@contextmanager
def _without(kind: type, depth: Callable[[], int], stack: Any) -> Iterator[None]:
    def swap(change: Callable[[list[Any]], list[Any]]) -> list[Any]:
        modes = [stack._pop_mode() for _ in range(depth())][::-1]
        for mode in change(modes):
            stack._push_mode(mode)
        return modes

    before = swap(lambda modes: [mode for mode in modes if not isinstance(mode, kind)])
    try:
        yield
    finally:
        swap(lambda _: before)


def note_autocast(recorder: Recorder) -> None:
    hint = "convert the model and its inputs yourself, or run it on a GPU"
    recorder.gap("autocast chooses types only on a GPU, so other kernels may run there", hint, NOWHERE)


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


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class _Generator(torch.Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: object = "cpu") -> Any:
        return torch._C.Generator(device="cpu" if _moved(device) == META else device)


def _save(recorder: Recorder, save: Callable[..., None], obj: object, *args: Any, **options: Any) -> None:
    """A checkpoint with no values must not take the place of a real one."""
    tensors: list[Any] = []

    class Search(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            tensors.extend([value] if isinstance(value, torch.Tensor) else ())
            return 0 if isinstance(value, torch.Tensor) else None

    with suppress(pickle.PicklingError, TypeError, AttributeError):
        Search(io.BytesIO()).dump(obj)
    if any(own.layout == torch.strided and is_pretended(own) for own in tensors):
        recorder.assume("the program does not read what `torch.save` would have written")
    else:
        save(obj, *args, **options)


def _for_the_program(answer: object, otherwise: object, *_args: object, **_options: object) -> object:
    """PyTorch itself would go on to ask its C++ about that accelerator."""
    return answer if is_users(sys._getframe(2)) else otherwise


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
    for name in ("Stream", "Event", "device", "device_of", "_DeviceGuard", "CUDAGraph", "graph"):
        patches.set(torch.cuda, name, _Stream)

    for name, answer in _ACCELERATOR.items():
        patches.wrap(torch.accelerator, name, partial(_for_the_program, *answer))

    def in_thread(run: Callable[[Any], None], thread: Any) -> None:
        """Each thread has modes of its own."""
        torch._C._push_on_torch_function_stack(mode)
        torch._C._push_on_torch_dispatch_stack(flow)
        try:
            run(thread)
        finally:
            torch._C._pop_torch_dispatch_stack(None)
            torch._C._pop_torch_function_stack()

    def needs_values(make: Callable[..., None], error: Exception, *args: object) -> None:
        """It is noted at once, since the program may catch it and take another path."""
        make(error, *args)
        if recorder.nodes is None:
            recorder.gap(str(error), "run it on a machine with a GPU")

    def backward(run: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """A mode is off while it serves a call, but the backward pass runs the user's code."""
        is_programs = flow in torch.utils._python_dispatch._get_current_dispatch_mode_stack()
        with mode if is_programs else nullcontext():
            return run(*args, **options)

    patches.wrap(DeviceContext, "__init__", lambda make, context, device: make(context, _moved(device)))
    patches.wrap(torch, "save", partial(_save, recorder))
    patches.set(torch, "Generator", _Generator)
    patches.wrap(threading.Thread, "_bootstrap_inner", in_thread)
    patches.wrap(NeedsValuesError, "__init__", needs_values)
    patches.wrap(torch.autograd, "_engine_run_backward", backward)
    keep_from_dynamo(Device.__torch_function__, Flow.__torch_dispatch__)
    flow = Flow(recorder, patches.enter_context(mode))
    patches.enter_context(flow)
    return flow
