"""Makes a gap of each launch on a real GPU that is known to happen and is not captured."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from certify.capture.patches import Patches
from certify.capture.recorder import Recorder

_OTHERS = (
    ("numba.cuda.dispatcher", "CUDADispatcher", "call", "Numba"),
    ("torch.cuda._utils", "_CudaKernel", "__call__", "`torch.cuda._compile_kernel`"),
    ("torch._inductor.codegen.cpp_wrapper_gpu", "CppWrapperGpu", "generate", "torch.compile's `cpp_wrapper`"),
)
"""A module, a class, a method that means a launch, and the name that the user knows."""
_CAPTURED = (
    ("triton.runtime.jit", "JITFunction", "run", "Triton"),
    ("torch._inductor.runtime.triton_heuristics", "CachingAutotuner", "run", "torch.compile"),
)
"""These must reach the recorder. A new release may not, nor a function that was compiled before the capture."""


def watch(recorder: Recorder, patches: Patches) -> None:
    def other(name: str, launch: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        recorder.gap(f"certify does not capture the launches of {name}")
        return launch(*args, **options)

    def captured(name: str, launch: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        before, result = recorder.heard, launch(*args, **options)
        if recorder.heard == before and not options.get("warmup"):
            hint = recorder.caveat or "have the function compiled inside the capture, as under `certify trace`"
            recorder.gap(f"a launch of {name} went past the capture", hint)
        return result

    def wrap(owner: str, method: str, wrapper: Callable[..., Any], module: Any) -> None:
        if hasattr(getattr(module, owner, None), method):
            patches.wrap(getattr(module, owner), method, wrapper)

    for rows, wrapper in ((_OTHERS, other), (_CAPTURED, captured)):
        for module, owner, method, name in rows:
            patches.on_import(module, partial(wrap, owner, method, partial(wrapper, name)))
