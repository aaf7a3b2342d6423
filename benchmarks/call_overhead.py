"""Times a call of a loaded kernel on the host, beside CuPy's own launch of the same code. It needs a GPU."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import cupy
import numpy as np
from measure import conclude, machine, table

import certify
from certify.runtime.device import gpu_name

CODE = """extern "C" __global__ void axpy(const float* x, const float* y, float* z, float a, int n) {
    int i = blockIdx.x * 128 + threadIdx.x;
    if (i < n) z[i] = a * x[i] + y[i];
}"""
CONTRACT = {
    "grid": "cdiv(n, 128)",
    "block": 128,
    "requires": "1 <= n <= 1000000",
    "params": {"x": "in f32[n]", "y": "in f32[n]", "z": "out f32[n]", "a": "f32", "n": "i32"},
}
N, CALLS, ROUNDS = 4096, 200, 15


def microseconds(call: Callable[[], object]) -> float:
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    import torch

    raw = cupy.RawKernel(CODE, "axpy")
    axpy = certify.load(raw, contract=CONTRACT)
    x, y, z = cupy.ones((3, N), np.float32)
    tx, ty, tz = torch.ones((3, N), device="cuda")
    launch = (N // 128,), (128,), (x, y, z, np.float32(2), np.int32(N))
    repeated = {
        "CuPy arrays": lambda: axpy(x, y, z, 2.0),
        "CuPy arrays, a new float each time": lambda: axpy(x, y, z, time.perf_counter()),
        "CuPy arrays, the output allocated": lambda: axpy(x, y, a=2.0),
        "PyTorch tensors": lambda: axpy(tx, ty, tz, 2.0),
        "PyTorch tensors, the output allocated": lambda: axpy(tx, ty, a=2.0),
    }
    other = certify.load(raw, contract=CONTRACT)
    views = iter([(x[:n], y[:n], z[:n]) for n in range(1, CALLS * ROUNDS + 1)])
    calls = {"RawKernel": lambda: raw(*launch), **repeated, "a shape not seen before": lambda: other(*next(views), 2.0)}
    rounds = [{name: microseconds(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in calls}
    print(f"{gpu_name()}, {machine()}, CuPy {cupy.__version__}, PyTorch {torch.__version__}")
    table(("call", "µs"), [(name, f"{value:.1f}") for name, value in medians.items()])
    conclude([(f"{name}: µs more than RawKernel", medians[name] - medians["RawKernel"], 20) for name in repeated])


if __name__ == "__main__":
    main()
