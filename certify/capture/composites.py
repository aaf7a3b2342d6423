"""While torch.compile traces, splits the operations that are made of others as PyTorch does on a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp import global_decomposition_table

aten = torch.ops.aten
_COMPOSITE, _META = torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Meta
_WIDEST_HEAD, _ROW_BYTES = 256, 16


@contextmanager
def composites_as_on_a_gpu() -> Iterator[None]:
    """A rule for the shapes on the meta device would take the place of the parts, and cut their gradient off."""
    attention = aten.scaled_dot_product_attention.default
    operations = {attention, *(own for table in global_decomposition_table.values() for own in table)}
    before = {own: own.py_kernels for own in operations if _is_composite(own)}
    for own, kernels in before.items():
        own.py_kernels = {key: kernel for key, kernel in kernels.items() if key != _META}
        own._dispatch_cache.clear()
    attention.py_kernels[_COMPOSITE] = _attention
    try:
        yield
    finally:
        for own, kernels in before.items():
            own.py_kernels = kernels
            own._dispatch_cache.clear()


def _is_composite(operation: Any) -> bool:
    if not (isinstance(operation, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(operation.name())):
        return False
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), _COMPOSITE))


def _attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """One of the fused kernels where they fit, which are PyTorch's own."""
    given = query, key, value
    fits = query.dtype != torch.float64 and all(
        own.dim() == 4 and own.stride(-1) == 1 and own.size(-1) * own.element_size() % _ROW_BYTES == 0 for own in given
    )
    if fits and not query.is_cpu:
        if query.element_size() == 2 and mask is None and query.size(-1) == value.size(-1) <= _WIDEST_HEAD:
            return aten._scaled_dot_product_flash_attention(*given, dropout, is_causal, scale=scale)[0]
        if query.size(1) == key.size(1):
            if mask is not None and mask.dtype == torch.bool:
                mask = torch.where(mask, query.new_zeros(()), query.new_full((), -torch.inf))
            bias = None if mask is None else mask.expand(*query.shape[:3], key.size(2))
            learns = torch.is_grad_enabled() and any(own.requires_grad for own in given)
            return aten._scaled_dot_product_efficient_attention(*given, bias, learns, dropout, is_causal, scale=scale)[
                0
            ]
    plain = aten.scaled_dot_product_attention.default._op_dk
    return plain(_COMPOSITE, *given, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa)
