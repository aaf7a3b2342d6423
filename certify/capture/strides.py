"""Lays a result out as a GPU does, where PyTorch's meta device does not. A kernel that reads it depends on that."""

from __future__ import annotations

from typing import Any

import torch

from certify.capture.arrays import example

aten = torch.ops.aten
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def as_on_a_gpu(operation: Any, args: Any, result: Any) -> Any:
    """cuDNN keeps the channels inmost if the input or the weight has them so."""
    is_cudnn = operation is aten.convolution.default and result.dtype != torch.float64
    if is_cudnn and result.dim() in _CHANNELS_LAST and any(map(_has_channels_last, args[:2])):
        return torch.empty_like(result, memory_format=_CHANNELS_LAST[result.dim()])
    return result


def _has_channels_last(tensor: Any) -> bool:
    shape, strides = ([example(size) for size in own] for own in (tensor.shape, tensor.stride()))
    like = torch.empty_strided(shape, strides, device="meta")
    return bool(torch._prims_common.suggest_memory_format(like) != torch.contiguous_format)
