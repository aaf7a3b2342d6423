"""Times the emitted head_to_token on a GPU, beside the same schedule in CUDA, PyTorch and CuPy."""

from __future__ import annotations

import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import torch
from measure import HERE, PROGRAMS, conclude, table

from certify.front.loader import LoadOptions, load
from certify.runtime.admission import admit
from certify.runtime.device import gpu_arch, gpu_name
from certify.runtime.gpu import prepare

HEADS, POSITIONS, WIDTH = 8, 1024, 64
SETS = 256
"""Pairs of buffers, of 3 MiB each, so that none is still in the L2 cache when its turn comes again."""
ROUNDS = 101
Contender = Callable[[Any, Any], Callable[[], object]]
"""Given the input and the output, it gives a function that queues one conversion."""


def emitted() -> Contender:
    (kernel,) = load(PROGRAMS / "head_to_token.sm86", LoadOptions(arch=gpu_arch()))
    return lambda context, tokens: prepare(kernel, admit(kernel, {"context": context, "tokens": tokens})).start


def compiled() -> Contender:
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "peer.cubin")
        arch = f"-arch=sm_{cupy.cuda.Device().compute_capability}"
        subprocess.run(["nvcc", arch, "-cubin", "-o", cubin, HERE / "head_to_token.cu"], check=True)
        function = cupy.RawModule(path=str(cubin)).get_function("head_to_token")
    return lambda context, tokens: partial(function, (POSITIONS,), (256,), (context, tokens))


def with_torch(context: Any, tokens: Any) -> Callable[[], object]:
    return partial(
        torch.from_dlpack(tokens).view(POSITIONS, HEADS, WIDTH).copy_, torch.from_dlpack(context).transpose(0, 1)
    )


def with_cupy(context: Any, tokens: Any) -> Callable[[], object]:
    return partial(cupy.copyto, tokens.reshape(POSITIONS, HEADS, WIDTH), context.transpose(1, 0, 2))


def capture(contender: Contender, sets: list[tuple[Any, Any]], stream: Any) -> tuple[Any, object]:
    """A graph of one launch for each set, checked against NumPy, and what must stay alive with it."""
    launches = [contender(context, tokens) for context, tokens in sets]
    launches[0]()
    for _, tokens in sets:
        tokens.fill(np.nan)
    stream.synchronize()
    stream.begin_capture()
    for launch in launches:
        launch()
    graph = stream.end_capture()
    graph.launch(stream)
    for context, tokens in (sets[0], sets[-1]):
        expected = context.get().transpose(1, 0, 2).astype(np.float16)
        if tokens.get().tobytes() != expected.tobytes():
            raise SystemExit("a contender's output differs from NumPy's")
    return graph, launches


def microseconds(graph: Any, stream: Any) -> float:
    graph.launch(stream)  # The GPU is then busy while the timed replay is queued.
    start = stream.record()
    graph.launch(stream)
    end = stream.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) * 1000 / SETS


def main() -> None:
    contenders = {
        "certify, emitted PTX": emitted(),
        "the same schedule in CUDA": compiled(),
        f"PyTorch {torch.__version__}, `copy_`": with_torch,
        f"CuPy {cupy.__version__}, `copyto`": with_cupy,
    }
    random = np.random.default_rng(0)
    with cupy.cuda.Stream(non_blocking=True) as stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        inputs = [cupy.asarray(random.standard_normal((HEADS, POSITIONS, WIDTH), np.float32)) for _ in range(SETS)]
        sets = [(context, cupy.empty((POSITIONS, HEADS * WIDTH), np.float16)) for context in inputs]
        graphs = {name: capture(contender, sets, stream) for name, contender in contenders.items()}
        rounds = [{name: microseconds(graph, stream) for name, (graph, _) in graphs.items()} for _ in range(ROUNDS)]
    quartiles = {name: statistics.quantiles([times[name] for times in rounds]) for name in contenders}
    moved = sum(array.nbytes for array in sets[0])
    print(f"{gpu_name()}; {ROUNDS} replays of {SETS} launches over {SETS * moved >> 20} MiB")
    rows = [(n, f"{q[1]:.3f}", f"{q[0]:.3f} to {q[2]:.3f}", f"{moved / q[1] / 1000:.0f}") for n, q in quartiles.items()]
    table(("kernel", "median µs", "quartiles", "GB/s"), rows)
    ours, peer, *_ = (q[1] for q in quartiles.values())
    conclude([("time over that of the same schedule in CUDA", ours / peer, 1.05)])


if __name__ == "__main__":
    main()
