"""Loads the variants as they are needed, and launches them. Each launch is checked against its contract."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from certify.diagnostics.errors import InputError
from certify.front.loader import LoadOptions, load
from certify.ops._variants import Gpu, Variant
from certify.programs import operators
from certify.runtime.calls import Caller
from certify.runtime.device import capability, gpu_name, gpu_problem
from certify.spec.ir import Kernel
from certify.spec.targets import target

Start = Callable[[dict[str, Any]], None]
_OLDEST, _EARLY = 80, "sm_90"


@cache
def gpu(device: int) -> Gpu:
    if device < 0:
        raise InputError("the operators run on the GPU, and a tensor is not there", hint="move it with .cuda()")
    if problem := gpu_problem():
        raise InputError(problem)
    import cupy

    with cupy.cuda.Device(device) as card:
        if capability() < _OLDEST:
            raise InputError(f"the {gpu_name()} is sm_{capability()}, and the operators need sm_{_OLDEST} or later")
        return Gpu(capability(), card.attributes["MultiProcessorCount"])


def read(variant: Variant) -> Kernel:
    path = Path(operators.__file__).with_name(f"{variant.kernel}.sm86")
    return load(path, LoadOptions(values=dict(variant.constants)))[0]


def launch(variant: Variant, card: Gpu, arguments: dict[str, Any]) -> Start:
    """Gives what launches it again, on arrays of the same form."""
    start = _caller(variant, card).starter(arguments)
    start(arguments)
    return start


@cache
def _caller(variant: Variant, card: Gpu) -> Caller:
    """From sm_90 on, a launch overlaps the end of the kernel before it."""
    kernel, early = read(variant), card.capability >= target(_EARLY).capability
    if early and target(kernel.target).capability < target(_EARLY).capability:
        kernel = replace(kernel, target=_EARLY)
    return Caller(kernel, trust_cells=False, early=early)
