"""Checks and times `certify.ops` and its peers at one shape."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from peers.contest import compiled
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from certify import ops
from certify.runtime.card import Card
from certify.runtime.timing import race, sets_to_rotate
from sweep import tritons
from sweep.shapes import Shape

Function = Callable[..., Tensor]
ROUNDS, TOLERANCE = 7, 0.01
_MOST_SETS, _ROOM = 64, 8 << 30


def _softmax(module: Any, x: Tensor) -> Tensor:
    return module.softmax(x, -1)


def _rms_norm(module: Any, x: Tensor, weight: Tensor) -> Tensor:
    return module.rms_norm(x, weight.shape, weight, 1e-5)


def _cudnn(*args: Tensor, **options: bool) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return F.scaled_dot_product_attention(*args, **options)


def _entrants(shape: Shape) -> tuple[list[tuple[int, ...]], dict[str, list[Function]]]:
    """The shapes of the arguments, and each contender's configurations. The first contender is the reference."""
    if shape.group == "attention":
        batch, heads, kv_heads, length, head, causal = shape.sizes
        options = {"is_causal": bool(causal), "enable_gqa": heads != kv_heads}
        shapes = [(batch, own, length, head) for own in (heads, kv_heads, kv_heads)]
        return shapes, {"cuDNN": [partial(_cudnn, **options)], "ours": [partial(ops.attention, **options)]}
    if shape.group in ("thin", "large"):
        m, n, k = shape.sizes
        triton = {"Triton": tritons.for_thin_product(m)} if shape.group == "thin" else {}
        return [(m, k), (n, k)], {"cuBLAS": [F.linear], **triton, "ours": [ops.linear]}
    function = _softmax if shape.group == "softmax" else _rms_norm
    torch.compiler.reset()
    return [shape.sizes, *[shape.sizes[1:]] * (function is _rms_norm)], {
        "PyTorch": [partial(function, F)],
        "torch.compile": [partial(compiled(function), F)],
        "Triton": tritons.for_rows(shape.sizes[1]),
        "ours": [partial(function, ops)],
    }


def _arguments(shape: Shape, shapes: list[tuple[int, ...]]) -> list[Tensor]:
    return [torch.randn(own, dtype=getattr(torch, shape.type), device="cuda") for own in shapes]


def warm(shape: Shape) -> None:
    """Leaves what Triton and torch.compile make in the caches on disk."""
    shapes, entrants = _entrants(shape)
    with torch.no_grad():
        for function in (*entrants.get("Triton", ()), *entrants.get("torch.compile", ())):
            function(*_arguments(shape, shapes))


def run(card: Card, shape: Shape) -> dict[str, float]:
    """The microseconds of each contender's best configuration. Raises if any result differs from the reference's."""
    shapes, entrants = _entrants(shape)
    first = _arguments(shape, shapes)
    wanted = next(iter(entrants.values()))[0](*first)
    moved = sum(tensor.nbytes for tensor in (*first, wanted))
    count = min(sets_to_rotate(moved, moved, card.cache_bytes, _ROOM), _MOST_SETS)
    sets = [first, *(_arguments(shape, shapes) for _ in range(count - 1))]
    contenders, outputs = {}, {}

    def start(key: tuple[str, int], function: Function, position: int) -> None:
        """Each set keeps its own output, so that those leave the cache too."""
        outputs[key, position] = None
        outputs[key, position] = function(*sets[position])

    for name, functions in entrants.items():
        for number, function in enumerate(functions):
            error = (function(*first).float() - wanted).norm() / wanted.float().norm()
            if not error < TOLERANCE:
                raise ValueError(f"{name} is off by {error:.2%} at {shape}")
            contenders[name, number] = [partial(start, (name, number), function, own) for own in range(count)]
    times = race(card, contenders, ROUNDS)
    return {name: round(min(t.median for (own, _), t in times.items() if own == name), 2) for name in entrants}
