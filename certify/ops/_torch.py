"""Registers the operators with PyTorch, as `torch.ops.certify`. Their gradients are PyTorch's own, and not proved."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from certify.diagnostics.errors import InputError
from certify.ops import _arrays, _operators, _shapes

_LIBRARY = torch.library.Library("certify", "DEF")
Gradients = tuple[Tensor | None, ...]
_CAST = (torch.float16, torch.bfloat16, torch.float32)
_WIDENED = {
    "softmax": True,
    "rms_norm": torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA"),
}
"""Whether autocast runs PyTorch's namesake in f32. For RMS norm that depends on its version."""


def autocast(name: str, array: Any) -> Any:
    """Converts an argument as it would be for the operator's namesake."""
    if not (isinstance(array, Tensor) and array.dtype in _CAST and torch.is_autocast_enabled("cuda")):
        return array
    if name in _WIDENED:
        return array.float() if _WIDENED[name] else array
    return array.to(torch.get_autocast_dtype("cuda"))


def call(name: str, *args: Any, **kwargs: Any) -> Tensor:
    """PyTorch would silently drop the tangents of forward mode."""
    if any(isinstance(arg, Tensor) and unpack_dual(arg).tangent is not None for arg in args):
        raise InputError(f"{name} has no derivative in forward mode")
    result: Tensor = getattr(torch.ops.certify, name).default(*args, **kwargs)
    return result


def _register(name: str, parameters: str, backward: Callable[..., Gradients], keeps_output: bool = False) -> None:
    operator, shape_of = _operators.named(name, _arrays.torch()), getattr(_shapes, name)

    def fake(first: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return first.new_empty(shape_of(first, *args, **kwargs))

    def keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor, keyword_only_inputs: Any = None) -> None:
        kept = (output, *inputs[1:]) if keeps_output else inputs
        ctx.save_for_backward(*(own if isinstance(own, Tensor) else None for own in kept))
        ctx.others, ctx.keywords = [None if isinstance(own, Tensor) else own for own in kept], keyword_only_inputs or {}

    def gradients(ctx: Any, grad: Tensor) -> Gradients:
        kept = [other if own is None else own for own, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
        needed = [*ctx.needs_input_grad, *[False] * len(kept)][: len(kept)]
        return (*backward(needed, grad, *kept, **ctx.keywords), *[None] * len(kept))[: len(kept)]

    _LIBRARY.define(f"{name}({parameters}) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, operator, "CompositeExplicitAutograd")
    torch.library.register_fake(f"certify::{name}", fake, lib=_LIBRARY)
    torch.library.register_autograd(f"certify::{name}", gradients, setup_context=keep, lib=_LIBRARY)


def _softmax_backward(needed: list[bool], grad: Tensor, output: Tensor, dim: int) -> Gradients:
    return (torch.ops.aten._softmax_backward_data(grad, output, dim, output.dtype),)


def _linear_backward(needed: list[bool], grad: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None) -> Gradients:
    m, n, k = prod(input.shape[:-1]), prod(weight.shape[:-1]), input.shape[-1]
    grad = grad.reshape(m, n)
    return (
        (grad @ weight.reshape(n, k)).reshape(input.shape) if needed[0] else None,
        (grad.T @ input.reshape(m, k)).reshape(weight.shape) if needed[1] else None,
        grad.sum_to_size(bias.shape) if needed[2] and bias is not None else None,
    )


def _recomputed(
    function: Callable[..., Tensor], needed: list[bool], grad: Tensor, *args: Any, **kwargs: Any
) -> Gradients:
    """Runs PyTorch's function again, for the gradients that it has."""
    places = [place for place, is_needed in enumerate(needed) if is_needed]

    is_differentiated = torch.is_grad_enabled()
    with torch.enable_grad():
        # Each gets a node of its own, so that a tensor which is passed twice has a gradient for each place.
        own = [arg.view_as(arg) if place in places else arg for place, arg in enumerate(args)]
        result = function(*own, **kwargs)
    found = torch.autograd.grad(result, [own[place] for place in places], grad, create_graph=is_differentiated)
    return tuple(map(dict(zip(places, found, strict=True)).get, range(len(args))))


def _rms_norm(input: Tensor, normalized_shape: list[int], weight: Tensor | None, eps: float | None) -> Tensor:
    dtype = input.dtype
    if weight is not None and weight.dtype != dtype:
        input, weight = input.float(), weight.float()
    return F.rms_norm(input, normalized_shape, weight, _operators.F32_EPSILON if eps is None else eps).to(dtype)


_register("softmax", "Tensor input, int dim=-1", _softmax_backward, keeps_output=True)
_register(
    "rms_norm",
    "Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None",
    partial(_recomputed, _rms_norm),
)
_register("linear", "Tensor input, Tensor weight, Tensor? bias=None", _linear_backward)
_register(
    "attention",
    "Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, *, "
    "float? scale=None, bool enable_gqa=False",
    partial(_recomputed, F.scaled_dot_product_attention),
)
