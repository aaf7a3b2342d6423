"""Triton kernels for the tests of whole programs. Each takes the slip that a test wants as a constant."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale_kernel(x, y, n, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < n) * factor, mask=at < n)


def scale(x, factor, y=None):
    y = torch.empty_like(x) if y is None else y
    scale_kernel[(triton.cdiv(x.numel(), 128),)](x, y, x.numel(), factor, 128)
    return y


@triton.jit
def softmax_kernel(x, y, cols, PADDING: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + col
    row = tl.load(x + at, mask=col < cols, other=PADDING)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, weights / tl.sum(weights), mask=col < cols)


def softmax(x, padding):
    y = torch.empty_like(x)
    softmax_kernel[(x.shape[0],)](x, y, x.shape[1], padding, triton.next_power_of_2(x.shape[1]))
    return y


@triton.jit
def squares_kernel(x, y, n, ATOMIC: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    own = tl.load(x + at, mask=at < n, other=0.0)
    if ATOMIC:
        tl.atomic_add(y, tl.sum(own * own))
    else:
        tl.store(y + tl.program_id(0), tl.sum(own * own))


def squares(x, y, atomic=False, n=None):
    squares_kernel[(triton.cdiv(x.numel(), 128),)](x, y, n or x.numel(), atomic, 128)
    return y


@triton.jit
def rows_kernel(table, ids, y, MASK: tl.constexpr, WIDTH: tl.constexpr):
    col, row = tl.arange(0, WIDTH), tl.load(ids + tl.program_id(0)) & MASK
    tl.store(y + tl.program_id(0) * WIDTH + col, tl.load(table + row * WIDTH + col))


def rows(table, ids, mask=-1):
    y = table.new_empty(len(ids), table.shape[1])
    rows_kernel[(len(ids),)](table, ids, y, mask, table.shape[1])
    return y


@triton.jit
def linear_kernel(x, w, y, SLOPE: tl.constexpr, N: tl.constexpr):
    row, col = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    total = tl.dot(tl.load(x + row * N + col), tl.load(w + col * N + row), input_precision="ieee")
    tl.store(y + row * N + col, tl.where(total >= 0, total, SLOPE * total))


def leaky_linear(x, w, slope):
    y = torch.empty_like(x)
    linear_kernel[(1,)](x, w, y, slope, len(x), num_warps=2)
    return y


def tuned_in_place(x, **options):
    configs = [triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256})]
    y, kernel = x.clone(), triton.autotune(configs, [], **options)(double_kernel)
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](y, x.numel())
    return y


@triton.jit
def double_kernel(y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(y + at, mask=at < n) * 2, mask=at < n)


@triton.jit
def blend_kernel(x, z, y, n, weight, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n) + weight * tl.load(z + at, mask=at < n), mask=at < n)


def blend(x, z, weight):
    y = torch.empty_like(x)
    blend_kernel[(triton.cdiv(x.numel(), 128),)](x, z, y, x.numel(), weight, 128)
    return y


def tuned_scale(x, settings, **hook):
    """The hook is the last configuration's."""
    configs = [triton.Config({"factor": own, "BLOCK": 128}) for own in settings[:-1]]
    configs.append(triton.Config({"factor": settings[-1], "BLOCK": 128}, num_warps=2, **hook))
    y = torch.empty_like(x)
    triton.autotune(configs, [])(scale_kernel)[(triton.cdiv(x.numel(), 128),)](x, y, x.numel())
    return y
