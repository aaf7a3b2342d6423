"""Times every library kernel on a GPU as our own machine code, beside its PTX as the driver compiles it."""

from __future__ import annotations

import statistics
from dataclasses import replace
from typing import Any

import cupy
from measure import PROGRAMS, conclude, table

from certify.emit.sass.compiler import compile_kernel
from certify.front.loader import LoadOptions, load
from certify.runtime.admission import admit
from certify.runtime.arguments import random_arguments
from certify.runtime.device import gpu_arch, gpu_name
from certify.runtime.gpu import Prepared, prepare
from certify.spec.ir import Kernel

LAUNCHES, ROUNDS = 20, 21
SIZES: dict[str, dict[str, int]] = {
    "cast": {"n": 1 << 25},
    "gather": {"tokens": 8192, "vocab": 8192, "width": 4096},
    **{f"half2_{shape}": {"n": 1 << 23} for shape in ("1x2x1", "2x1x1", "2x2x1_col", "2x2x1_row")},
    "head_to_token": {},
    "head_to_token_any": {"positions": 65_536},
    "hgemm_32x64x32": dict.fromkeys(("m", "n", "k", "lda", "ldb", "ldc"), 2048),
    "histogram": {"n": 1 << 25, "bins": 1024},
    "matmul": {"m": 2048, "n": 2048, "k": 2048},
    "mma_matmul": {"m": 2048, "n": 2048, "k": 2048},
    "rms_norm": {"rows": 8192, "cols": 4096},
    "scale_rows": {"batches": 8, "rows": 2048, "cols": 2048},
    "scatter": {"tokens": 8192, "slots": 8192, "width": 4096},
    "softmax": {"rows": 8192, "cols": 4096},
    "token_to_head": {},
    "transpose": {"rows": 8192, "cols": 4096},
    "wmma_matmul": {"m": 2048, "n": 2048, "k": 2048},
}


def capture(prepared: Prepared, stream: Any) -> Any:
    stream.begin_capture()
    for _ in range(LAUNCHES):
        prepared.start()
    return stream.end_capture()


def microseconds(graph: Any, stream: Any) -> float:
    graph.launch(stream)  # The GPU is then busy while the timed replay is queued.
    start = stream.record()
    graph.launch(stream)
    end = stream.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) * 1000 / LAUNCHES


def measure(kernel: Kernel, sizes: dict[str, int], stream: Any) -> list[tuple[float, int]]:
    """The median time and the registers, through SASS and through PTX. Both work on the same buffers, in turns."""
    launch = admit(kernel, random_arguments(kernel.contract, sizes, {}, 0))
    ours, theirs = (prepare(k, launch) for k in (replace(kernel, native=compile_kernel(kernel).native), kernel))
    outputs = []
    for prepared in (ours, theirs):
        prepared.start()
        outputs.append([array.tobytes() for array in prepared.finish().values()])
    if outputs[0] != outputs[1]:
        raise SystemExit(f"{kernel.name} gives other bits through SASS than through PTX")
    contenders = (replace(theirs, function=ours.function), theirs)
    graphs = [capture(prepared, stream) for prepared in contenders]
    rounds = [[microseconds(graph, stream) for graph in graphs] for _ in range(ROUNDS)]
    attribute, registers = cupy.cuda.driver.funcGetAttribute, cupy.cuda.driver.CU_FUNC_ATTRIBUTE_NUM_REGS
    times = map(statistics.median, zip(*rounds, strict=True))
    return [(time, attribute(registers, p.function.ptr)) for time, p in zip(times, contenders, strict=True)]


def main() -> None:
    rows, ratios = [], []
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for name, sizes in SIZES.items():
            (kernel,) = load(PROGRAMS / f"{name}.sm86", LoadOptions(arch=gpu_arch()))
            (ours, our_registers), (theirs, their_registers) = measure(kernel, sizes, stream)
            ratios.append(ours / theirs)
            shape = ", ".join(f"{size}={value}" for size, value in sizes.items())
            times = f"{ours:.1f}", f"{theirs:.1f}", f"{ratios[-1]:.2f}"
            rows.append((name, shape, *times, f"{our_registers}, {their_registers}"))
    print(f"{gpu_name()}; the median of {ROUNDS} replays of {LAUNCHES} launches")
    table(("kernel", "sizes", "SASS µs", "PTX µs", "ratio", "registers"), rows)
    conclude([("time through SASS over time through PTX, geometric mean", statistics.geometric_mean(ratios), 1.1)])


if __name__ == "__main__":
    main()
