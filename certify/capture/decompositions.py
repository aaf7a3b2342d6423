"""Writes an operation in simpler ones, for its value alone: by PyTorch's own rules, or by the few here.

These state what PyTorch's spell for the sake of rounding or speed, or keep a part apart that solutions often share.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

aten = torch.ops.aten


def _softmax(x: Any, dim: int, half_to_float: bool) -> Any:
    weights = (x.float() if half_to_float else x).exp()
    return weights / weights.sum(dim, keepdim=True)


def _log_softmax(x: Any, dim: int, half_to_float: bool) -> Any:
    x = x.float() if half_to_float else x
    return x - _logsumexp(x, [dim], True)


def _logsumexp(x: Any, dim: list[int], keepdim: bool = False) -> Any:
    return x.exp().sum(dim, keepdim=keepdim).log()


def _var_mean(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> tuple[Any, Any]:
    gaps, mean = x - x.mean(dim or None, keepdim=True), x.mean(dim or None, keepdim=keepdim)
    count = math.prod(x.shape[axis] for axis in dim) if dim and x.dim() else x.numel()
    squares = (gaps * gaps).sum(dim or None, keepdim=keepdim)
    freedom = count - (1 if correction is None else _whole(correction))
    return squares / (freedom if freedom >= 0 else 0), mean


def _whole(number: float) -> float:
    return int(number) if number == int(number) else number


def _convolution(x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    if bias is None:
        return NotImplemented
    return aten.convolution(x, weight, None, *rest) + bias.view(-1, *[1] * (x.dim() - 2))


def _xlogy(x: Any, y: Any) -> Any:
    return torch.where(x == 0, 0, x * y.log())


def _addbmm(x: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    products = torch.bmm(a, b).sum(0) * alpha
    return products if beta == 0 else products + x * beta


_OWN: dict[Any, Callable[..., Any]] = {
    aten._softmax.default: _softmax,
    aten._log_softmax.default: _log_softmax,
    aten.logsumexp.default: _logsumexp,
    aten.var_mean.correction: _var_mean,
    aten.var.correction: lambda *args, **options: _var_mean(*args, **options)[0],
    aten.convolution.default: _convolution,
    aten.logcumsumexp.default: lambda x, dim: x.exp().cumsum(dim).log(),
    aten.xlogy.Tensor: _xlogy,
    aten.addbmm.default: _addbmm,
}


def own_rule(operation: Any) -> Callable[..., Any] | None:
    return _OWN.get(operation)


def pytorchs_rule(operation: Any) -> Callable[..., Any] | None:
    rule: Callable[..., Any] | None = decomposition_table.get(operation)
    return rule


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """As `scaled_dot_product_attention`, which gives zeros for a query that may attend to no key."""
    is_fused = query.dim() == 4 and query.dtype != torch.float64 and not (enable_gqa and query.dtype == torch.float32)
    if enable_gqa:
        key, value = (own.repeat_interleave(query.size(-3) // own.size(-3), -3) for own in (key, value))
    scores = query @ key.transpose(-2, -1) * (1 / torch.sym_sqrt(query.size(-1)) if scale is None else scale)
    is_boolean = attn_mask is not None and attn_mask.dtype == torch.bool
    weights = (scores if attn_mask is None or is_boolean else scores + attn_mask).exp()
    weights = weights.tril() if is_causal else weights
    weights = torch.where(attn_mask, weights, 0) if is_boolean else weights
    total = weights.sum(-1, keepdim=True)
    result = torch.dropout(weights, dropout_p, True) @ value / total
    if attn_mask is not None:
        result = torch.where((attn_mask if is_boolean else attn_mask != -math.inf).any(-1, keepdim=True), result, 0)
    if not is_fused:
        return result.contiguous()
    # On a GPU, FlashAttention lays its result out as the query is. The other fused kernel has tokens outermost.
    if query.dtype != torch.float32 and attn_mask is None and result.shape == query.shape:
        return torch.empty_like(query).copy_(result)
    return result.transpose(1, 2).contiguous().transpose(1, 2)
