"""Small Triton kernels for the operations that have targets, each with a few configurations to choose from.

They are written for the sizes of the comparison: rows are powers of two, and only products mask their edges.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _head_to_token(context, tokens, positions, ROWS: tl.constexpr):
    p = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    c = tl.arange(0, 512)[None, :]
    tl.store(tokens + p * 512 + c, tl.load(context + ((c // 64) * positions + p) * 64 + c % 64).to(tl.float16))


@triton.jit
def _scale_rows(x, s, y, COLS: tl.constexpr, ROWS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    at = row * COLS + tl.arange(0, COLS)[None, :]
    tl.store(y + at, tl.load(x + at) / tl.load(s + row))


@triton.jit
def _softmax(x, y, COLS: tl.constexpr, ROWS: tl.constexpr):
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]) * COLS + tl.arange(0, COLS)[None, :]
    values = tl.load(x + at)
    weights = tl.exp(values - tl.max(values, 1)[:, None])
    tl.store(y + at, weights / tl.sum(weights, 1)[:, None])


@triton.jit
def _rms_norm(x, weight, y, eps, COLS: tl.constexpr, ROWS: tl.constexpr):
    col = tl.arange(0, COLS)[None, :]
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]) * COLS + col
    values = tl.load(x + at).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, 1)[:, None] / COLS + eps)
    tl.store(y + at, (values * scale * tl.load(weight + col).to(tl.float32)).to(tl.float16))


@triton.jit
def _transpose(x, y, rows, cols, DOWN: tl.constexpr, ACROSS: tl.constexpr):
    i = tl.program_id(0) * DOWN + tl.arange(0, DOWN)[:, None]
    j = tl.program_id(1) * ACROSS + tl.arange(0, ACROSS)[None, :]
    tl.store(y + j * rows + i, tl.load(x + i * cols + j))


@triton.jit
def _gather(table, ids, y, WIDTH: tl.constexpr, PIECE: tl.constexpr):
    token = tl.program_id(0) // (WIDTH // PIECE)
    col = tl.program_id(0) % (WIDTH // PIECE) * PIECE + tl.arange(0, PIECE)
    tl.store(y + token * WIDTH + col, tl.load(table + tl.load(ids + token) * WIDTH + col))


@triton.jit
def _product(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    i = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    j = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        across, down = start + tl.arange(0, BK)[None, :], start + tl.arange(0, BK)[:, None]
        left = tl.load(a + i * k + across, (i < m) & (across < k), 0.0)
        total = tl.dot(left, tl.load(b + down * n + j, (down < k) & (j < n), 0.0), total)
    tl.store(c + i * n + j, total.to(tl.float16), (i < m) & (j < n))


def head_to_token(rows: int, warps: int, context: Tensor, tokens: Tensor) -> None:
    _head_to_token[(len(tokens) // rows,)](context, tokens, len(tokens), rows, num_warps=warps)


def scale_rows(rows: int, warps: int, x: Tensor, s: Tensor, y: Tensor) -> None:
    _scale_rows[(s.numel() // rows,)](x, s, y, x.shape[-1], rows, num_warps=warps)


def softmax(rows: int, warps: int, x: Tensor, y: Tensor) -> None:
    _softmax[(len(x) // rows,)](x, y, x.shape[-1], rows, num_warps=warps)


def rms_norm(rows: int, warps: int, x: Tensor, weight: Tensor, y: Tensor, eps: float) -> None:
    _rms_norm[(len(x) // rows,)](x, weight, y, eps, x.shape[-1], rows, num_warps=warps)


def transpose(down: int, across: int, warps: int, x: Tensor, y: Tensor) -> None:
    _transpose[len(x) // down, len(y) // across](x, y, len(x), len(y), down, across, num_warps=warps)


def gather(piece: int, warps: int, table: Tensor, ids: Tensor, y: Tensor) -> None:
    _gather[(y.numel() // piece,)](table, ids, y, y.shape[-1], piece, num_warps=warps)


def product(bm: int, bn: int, bk: int, warps: int, stages: int, a: Tensor, b: Tensor, c: Tensor) -> None:
    m, n = c.shape
    grid = triton.cdiv(m, bm), triton.cdiv(n, bn)
    _product[grid](a, b, c, m, n, a.shape[1], bm, bn, bk, num_warps=warps, num_stages=stages)


_ROWS = [(1, 4), (2, 4), (2, 8), (4, 8)]
_THIN = [(16, 32, 256, 4, 4), (32, 32, 256, 4, 4), (64, 32, 128, 4, 6), (64, 64, 128, 4, 5)]
_SQUARE = [(128, 128, 64, 8, 4), (128, 256, 64, 8, 3)]
_CONFIGURATIONS: dict[tuple[str, str], tuple[Callable[..., None], list[Any]]] = {
    ("memory", "head_to_token"): (head_to_token, _ROWS),
    ("others", "head_to_token"): (head_to_token, _ROWS),
    ("memory", "scale_rows"): (scale_rows, _ROWS),
    ("memory", "softmax"): (softmax, [(1, 1), (1, 4), (2, 4), (4, 4)]),
    ("memory", "rms_norm"): (rms_norm, [(1, 4), (1, 8), (1, 16), (2, 16)]),
    ("memory", "transpose"): (transpose, [(32, 32, 4), (64, 32, 8), (64, 64, 8), (64, 64, 16)]),
    ("memory", "gather"): (gather, [(1024, 4), (2048, 8), (4096, 8), (4096, 16)]),
    ("thin", "product"): (product, _THIN),
    ("square", "product"): (product, _SQUARE),
}


def candidates(group: str, operation: str) -> dict[str, Callable[..., None]]:
    """By configuration, a function of the contract's buffers."""
    if (group, operation) not in _CONFIGURATIONS:
        return {}
    function, configurations = _CONFIGURATIONS[group, operation]
    return {str(configuration): partial(function, *configuration) for configuration in configurations}
