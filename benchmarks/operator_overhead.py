"""Times the first call of each operator, and the host's work for a later call beside PyTorch's."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from statistics import median

ROUNDS, CALLS = 15, 200


def _seconds(call: Callable[[], object], count: int) -> float:
    import torch

    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - began) / count


def main() -> None:
    import torch
    import torch.nn.functional as F

    from certify import ops

    randn = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    x, w, q = randn(4, 1024), randn(1024, 1024), randn(1, 2, 128, 128)
    print(torch.cuda.get_device_name())
    for ours, peer, args in (
        (ops.softmax, F.softmax, (x, -1)),
        (ops.rms_norm, F.rms_norm, (x, (1024,), w[0])),
        (ops.linear, F.linear, (x, w)),
        (ops.attention, F.scaled_dot_product_attention, (q, q, q)),
    ):
        calls = partial(ours, *args), partial(peer, *args)
        first = _seconds(calls[0], 1)
        own, other = map(median, zip(*([_seconds(call, CALLS) for call in calls] for _ in range(ROUNDS)), strict=True))
        print(f"{ours.__name__}: first call {first:.2f} s, then {own * 1e6:.0f} µs, and PyTorch {other * 1e6:.0f} µs")


if __name__ == "__main__":
    main()
