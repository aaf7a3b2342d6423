"""Triton's side of the sweep: a kernel for each operator, with the configurations that are tried at each shape."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

_MOST_KEPT = 1 << 15


@triton.jit
def _kept(x, weight, y, rows, cols, NORM: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr):
    row, col = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLS)[None, :]
    inside = (row < rows) & (col < cols)
    if NORM:
        values = tl.load(x + row * cols + col, inside, 0.0).to(tl.float32)
        values *= tl.rsqrt(tl.sum(values * values, 1)[:, None] / cols + 1e-5) * tl.load(weight + col, col < cols)
    else:
        values = tl.load(x + row * cols + col, inside, -float("inf")).to(tl.float32)
        values = tl.exp(values - tl.max(values, 1)[:, None])
        values *= 1 / tl.sum(values, 1)[:, None]
    tl.store(y + row * cols + col, values, inside)


@triton.jit
def _streamed(x, weight, y, rows, cols, NORM: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr):
    first, peak, total = tl.program_id(0) * cols, -float("inf"), 0.0
    for start in range(0, cols, COLS):
        col = start + tl.arange(0, COLS)
        values = tl.load(x + first + col, col < cols, 0.0 if NORM else -float("inf")).to(tl.float32)
        if NORM:
            total += tl.sum(values * values)
        else:
            highest = tl.maximum(peak, tl.max(values))
            total, peak = total * tl.exp(peak - highest) + tl.sum(tl.exp(values - highest)), highest
    for start in range(0, cols, COLS):
        col = start + tl.arange(0, COLS)
        values = tl.load(x + first + col, col < cols).to(tl.float32)
        if NORM:
            values *= tl.rsqrt(total / cols + 1e-5) * tl.load(weight + col, col < cols)
        else:
            values = tl.exp(values - peak) * (1 / total)
        tl.store(y + first + col, values, col < cols)


@triton.jit(do_not_specialize=["m", "n"])
def _linear(x, w, y, m, n, eighths, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    k = eighths * 8
    i, j = tl.program_id(1) * BM + tl.arange(0, BM)[:, None], tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        across, down = start + tl.arange(0, BK)[None, :], start + tl.arange(0, BK)[:, None]
        left = tl.load(x + i * k + across, (i < m) & (across < k), 0.0)
        total = tl.dot(left, tl.load(w + j * k + down, (down < k) & (j < n), 0.0), total)
    tl.store(y + i * n + j, total, (i < m) & (j < n))


def _by_rows(
    kernel: triton.JITFunction, tile: tuple[int, int], warps: int, x: Tensor, weight: Tensor | None = None
) -> Tensor:
    y = torch.empty_like(x)
    kernel[(triton.cdiv(len(x), tile[0]),)](x, weight, y, *x.shape, weight is not None, *tile, num_warps=warps)
    return y


def _product(tile: tuple[int, int, int], stages: int, x: Tensor, w: Tensor) -> Tensor:
    y = x.new_empty(len(x), len(w))
    grid = triton.cdiv(len(w), tile[1]), triton.cdiv(len(x), tile[0])
    _linear[grid](x, w, y, len(x), len(w), x.shape[1] // 8, *tile, num_stages=stages)
    return y


def for_rows(cols: int) -> list[Callable[..., Tensor]]:
    room = triton.next_power_of_2(cols)
    streamed = [partial(_by_rows, _streamed, (1, piece), warps) for piece, warps in ((8192, 16), (16384, 32))]
    tiles = [(max(cells // room, 1), room) for cells in (1024, 4096)]
    choices = {(tile, min(max(tile[0] * room // (32 * each), 1), 32)) for tile in tiles for each in (8, 32)}
    return [partial(_by_rows, _kept, *choice) for choice in sorted(choices) if room <= _MOST_KEPT] + streamed * (
        room > 8192
    )


def for_thin_product(m: int) -> list[Callable[..., Tensor]]:
    rows = max(triton.next_power_of_2(m), 16)
    tiles = [(min(rows, 32), 32, 256), (min(rows, 64), 64, 128), (rows, 64, 128), (rows, 128, 64)]
    return [partial(_product, tile, 4) for tile in dict.fromkeys(tiles)]
