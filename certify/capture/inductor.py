"""Captures the launches that torch.compile makes on a real GPU without Triton's own launcher."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from certify.capture.arrays import of_tensor
from certify.capture.patches import Patches
from certify.capture.recorder import Call, Recorder
from certify.spec.captures import Code
from certify.spec.targets import WARP

_TYPES = {"b": "i8", "h": "i16", "i": "i32", "l": "i64", "B": "u8", "H": "u16", "I": "u32", "K": "u64", "f": "f32"}
_TYPES |= {"d": "f64"}


def capture(recorder: Recorder, patches: Patches) -> None:
    patches.on_import("torch._inductor.runtime.static_triton_launcher", partial(_watch_launcher, recorder, patches))
    patches.on_import("torch._inductor.runtime.triton_heuristics", partial(_keep_in_python, patches))


def _watch_launcher(recorder: Recorder, patches: Patches, module: Any) -> None:
    patches.wrap(module.StaticallyLaunchedCudaKernel, "load_kernel", _load)
    patches.wrap(module.StaticallyLaunchedCudaKernel, "run", partial(_run, recorder))


def _keep_in_python(patches: Patches, module: Any) -> None:
    """From its second launch on, a kernel would go straight to C++."""
    if hasattr(module.CachingAutotuner, "_build_fast_launcher"):
        patches.set(module.CachingAutotuner, "_build_fast_launcher", lambda *_: None)


def _load(load: Callable[..., None], kernel: Any, *args: Any) -> None:
    """Triton keeps the PTX beside the cubin, whose path a loaded kernel forgets."""
    if kernel.cubin_path and (ptx := Path(kernel.cubin_path).with_suffix(".ptx")).exists():
        made = f"the kernel ships as the PTX that torch.compile has Triton {sys.modules['triton'].__version__} make"
        _CODES[kernel.hash] = Code(kernel.name, kernel.name, ptx.read_text(encoding="utf-8"), assumptions=(made,))
    load(kernel, *args)


_CODES: dict[str, Code] = {}


def _run(
    recorder: Recorder, run: Callable[..., None], kernel: Any, x: int, y: int, z: int, stream: int, *args: Any
) -> None:
    recorder.launch_on_a_gpu((kernel.hash, x, y, z), args, partial(_record, recorder, kernel, (x, y, z), args))
    run(kernel, x, y, z, stream, *args)


def _record(recorder: Recorder, kernel: Any, grid: tuple[int, ...], args: tuple[Any, ...]) -> int | None:
    with recorder.guarded(f"`{kernel.name}`"):
        if not all(grid):
            return None
        if kernel.hash not in _CODES:
            raise ValueError("torch.compile's cache has no PTX for it; empty that cache")
        names = [name for at, name in enumerate(kernel.arg_names) if at not in kernel.full_constexprs]
        given = zip(names, kernel.arg_tys, args, strict=True)
        arguments = tuple((name, of_tensor(arg) if kind == "O" else _number(kind, arg)) for name, kind, arg in given)
        return recorder.launch(Call(_CODES[kernel.hash], grid, (kernel.num_warps * WARP,), kernel.shared, arguments))
    return None


def _number(kind: str, value: Any) -> tuple[str, float]:
    return _TYPES[kind], float(value) if kind in "fd" else int(value)
