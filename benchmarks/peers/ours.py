"""Builds the library kernels that stand for a row. They are not proved here; the tests do that."""

from __future__ import annotations

from dataclasses import replace

from measure import PROGRAMS

from certify.diagnostics.errors import InputError
from certify.emit.sass.compiler import compile_kernel
from certify.front.loader import LoadOptions, load
from certify.spec.ir import Kernel


def source(name: str, constants: str, arch: str) -> Kernel:
    values = {key: int(value) for key, value in (word.split("=") for word in constants.split())}
    (kernel,) = load(PROGRAMS / f"{name}.sm86", LoadOptions(values=values, arch=arch))
    return kernel


def build(name: str, constants: str, arch: str) -> dict[str, Kernel | str]:
    """By route, the kernel or why there is none. The driver's cache then holds what it makes of the PTX."""
    from certify.runtime.gpu import load_function

    try:
        kernel = source(name, constants, arch)
        load_function(kernel)
    except InputError as error:
        return {"ptx": error.message}
    try:
        return {"ptx": kernel, "sass": replace(kernel, native=compile_kernel(kernel).native)}
    except InputError as error:
        return {"ptx": kernel, "sass": error.message}
