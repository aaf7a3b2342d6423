"""Lays a result out as a GPU does, where PyTorch's meta device does not. A kernel that reads it depends on that."""

from __future__ import annotations

from typing import Any

import torch

from certify.capture.arrays import example

aten = torch.ops.aten
_NORMS = (aten._native_batch_norm_legit, aten._native_batch_norm_legit_no_training)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def as_on_a_gpu(operation: Any, args: Any, result: Any) -> Any:
    """cuDNN knows two layouts. It keeps the channels inmost if the input or the weight has them so."""
    if operation is aten.convolution.default and result.dtype != torch.float64:
        return _as_cudnn(result, args[:2])
    is_norm = operation.overloadpacket in _NORMS and args[1] is not None and args[2] is not None
    if is_norm and args[0].dim() > 2 and args[0].dtype in (torch.float16, torch.float32):
        return _as_cudnn(result[0], args[:1]), *result[1:]
    return result


def _as_cudnn(result: Any, operands: Any) -> Any:
    is_last = result.dim() in _CHANNELS_LAST and any(map(_has_channels_last, operands))
    return result.contiguous(memory_format=_CHANNELS_LAST[result.dim()] if is_last else torch.contiguous_format)


def _has_channels_last(tensor: Any) -> bool:
    shape, strides = ([example(size) for size in own] for own in (tensor.shape, tensor.stride()))
    like = torch.empty_strided(shape, strides, device="meta")
    return bool(torch._prims_common.suggest_memory_format(like) != torch.contiguous_format)
