"""Each operation in PyTorch, which is both a peer and the reference. Parameters are named as in the contracts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Operation:
    function: Callable[..., Tensor]
    tolerance: float = 0.0
    """Relative to a cell plus the root mean square of all, against the function on f32 inputs."""
    cublas: bool = False
    """PyTorch only calls cuBLAS, and so would torch.compile."""
    compiles: bool = True


def head_to_token(context: Tensor) -> Tensor:
    return context.transpose(0, 1).to(torch.float16, memory_format=torch.contiguous_format).flatten(1)


def token_to_head(tokens: Tensor) -> Tensor:
    return tokens.view(-1, 8, 64).transpose(0, 1).to(torch.float16, memory_format=torch.contiguous_format)


def scale_rows(x: Tensor, s: Tensor) -> Tensor:
    return x / s[:, :, None]


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, eps)


def transpose(x: Tensor) -> Tensor:
    return x.t().contiguous()


def gather(table: Tensor, ids: Tensor) -> Tensor:
    return F.embedding(ids, table)


def scatter(x: Tensor, ids: Tensor, cache: Tensor) -> Tensor:
    return cache.index_put_((ids,), x)


def cast(x: Tensor) -> Tensor:
    return x.half()


def histogram(keys: Tensor, bins: int) -> Tensor:
    return torch.histc(keys, bins, 0, bins)


def half2_1x2x1(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.addcmul(c, a[:, None], b)


def half2_2x1x1(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.addcmul(c, a, b[:, None])


def half2_2x2x1_col(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.addcmul(c, a[:, None, :], b[:, :, None])


def half2_2x2x1_row(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.addcmul(c, a[:, :, None], b[:, None, :])


def product(a: Tensor, b: Tensor) -> Tensor:
    return torch.mm(a, b)


def product_into_f32(a: Tensor, b: Tensor) -> Tensor:
    return torch.mm(a, b) if a.dtype == torch.float32 else torch.mm(a, b, out_dtype=torch.float32)


def hgemm(a: Tensor, b: Tensor, c: Tensor, alpha: float, beta: float) -> Tensor:
    return c.addmm_(a, b, alpha=alpha, beta=beta)


_HALVES = (half2_1x2x1, half2_2x1x1, half2_2x2x1_col, half2_2x2x1_row)
OPERATIONS = {
    **{f.__name__: Operation(f) for f in (head_to_token, token_to_head, transpose, gather, scatter, cast)},
    **{f.__name__: Operation(f, 2e-3) for f in (rms_norm, *_HALVES)},
    **{f.__name__: Operation(f, 1e-2, cublas=True) for f in (product, hgemm)},
    "scale_rows": Operation(scale_rows, 1e-6),
    "softmax": Operation(softmax, 1e-5),
    "histogram": Operation(histogram, compiles=False),
    "product_f32": Operation(product, 1e-4, cublas=True),
    "product_into_f32": Operation(product_into_f32, 1e-3, cublas=True),
}
