"""Triton kernels and their host code. Each fault stays inside an allocation, so that a real GPU may run it."""

import torch
import triton
import triton.language as tl


@triton.jit
def copy(x, y, n, SLACK: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n + SLACK), mask=i < n)


@triton.jit
def fill(y, value, n, BLOCK: tl.constexpr = 128):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, value, mask=i < n)


@triton.jit
def unmasked(x, y, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i))


@triton.jit
def gather(table, rows, y, FIRST: tl.constexpr, WIDTH: tl.constexpr):
    at, column = tl.program_id(0), tl.arange(0, WIDTH)
    tl.store(y + at * WIDTH + column, tl.load(table + (tl.load(rows + at) - FIRST) * WIDTH + column))


tuned = triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256})], key=[])(unmasked)


def blocks(n):
    return (triton.cdiv(n, 128),)


def copied(x, slack=0):
    y = torch.empty_like(x)
    copy[blocks(x.numel())](x, y, x.numel(), slack, 128)
    return y


def copied_with_tuning(x):
    y = torch.empty_like(x)
    tuned[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y)
    return y


def gathered(table, rows, first=0):
    y = table.new_empty(rows.shape[0], table.shape[1])
    gather[(rows.shape[0],)](table, rows, y, first, table.shape[1])
    return y
