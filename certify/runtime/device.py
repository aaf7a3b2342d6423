"""Finds out whether this machine can launch a kernel on a GPU, and on which."""

from __future__ import annotations

from functools import cache

_OLDEST = 70


@cache
def gpu_problem() -> str | None:
    """What is missing, or None."""
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            return "running on a GPU needs CuPy, which is not installed: it comes with the `gpu` or `gpu12` extra"
        return f"CuPy is installed but does not load: {_gist(error)}"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:  # A missing driver or library shows as one of several types.
        return f"CuPy finds no NVIDIA GPU with a working driver: {_gist(error)}"
    if not count:
        return "CuPy finds no NVIDIA GPU"
    if capability() < _OLDEST:
        return f"the {gpu_name()} is sm_{capability()}, and certify launches kernels only from sm_{_OLDEST} on"
    return None


def capability() -> int:
    import cupy

    return int(cupy.cuda.Device().compute_capability)


def gpu_arch() -> str:
    """The card's own target, even if its limits are not known."""
    return f"sm_{capability()}"


def gpu_name() -> str:
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())


def _gist(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if any(map(str.isalpha, line))]
    return lines[0] if lines else type(error).__name__
