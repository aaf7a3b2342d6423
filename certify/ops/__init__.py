"""Softmax, RMS norm, linear layers and attention on proved kernels, for PyTorch tensors and CuPy arrays.

Each takes the arguments of its namesake in `torch.nn.functional`, and raises InputError for those that it cannot take.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from numbers import Integral
from typing import Any, TypeVar

from certify.diagnostics.errors import InputError
from certify.ops import _arrays, _operators

__all__ = ["attention", "linear", "rms_norm", "softmax"]

_Array = TypeVar("_Array")
_TENSORS: tuple[type[Any], ...] = ()
if find_spec("torch"):
    from torch import Tensor

    from certify.ops import _torch

    _TENSORS = (Tensor,)


def softmax(input: _Array, dim: int = -1, _stacklevel: Any = 3, dtype: Any = None) -> _Array:
    """For f16, bf16 and f32. With a `dtype`, the input is converted to it first."""
    if dtype is None and not isinstance(_stacklevel, int):
        dtype = _stacklevel  # Where `torch.softmax` takes it.
    if not isinstance(dim, Integral):
        raise InputError(f"softmax: `dim` must be an integer, not {dim!r}")
    return _call("softmax", _autocast("softmax", input) if dtype is None else _cast(input, dtype), (), dim)


def rms_norm(
    input: _Array, normalized_shape: int | Sequence[int], weight: _Array | None = None, eps: float | None = None
) -> _Array:
    """For f16, bf16 and f32. Without `eps`, it is the epsilon of f32, in which the sums are made."""
    shape = list(normalized_shape) if isinstance(normalized_shape, Sequence) else [normalized_shape]
    input, weight = (_autocast("rms_norm", array) for array in (input, weight))
    return _call("rms_norm", input, (weight,), shape, weight, eps)


def linear(input: _Array, weight: _Array, bias: _Array | None = None) -> _Array:
    """`input @ weight.T + bias`, for f16 and bf16. The sums are made in f32."""
    input, weight, bias = (_autocast("linear", array) for array in (input, weight, bias))
    return _call("linear", input, (weight, bias), weight, bias)


def attention(
    query: _Array,
    key: _Array,
    value: _Array,
    attn_mask: None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> _Array:
    """As `scaled_dot_product_attention`, for f16 and bf16 and head sizes up to 128, with no dropout or other mask."""
    query, key, value = (_autocast("attention", array) for array in (query, key, value))
    rest = (key, value, attn_mask, dropout_p, is_causal)
    return _call("attention", query, (key, value), *rest, scale=scale, enable_gqa=enable_gqa)


def _autocast(name: str, array: Any) -> Any:
    return _torch.autocast(name, array) if isinstance(array, _TENSORS) else array


def _cast(array: Any, dtype: Any) -> Any:
    return array.to(dtype) if isinstance(array, _TENSORS) else _library("softmax", array).cast(array, dtype)


def _call(name: str, first: _Array, arrays: tuple[Any, ...], *args: Any, **kwargs: Any) -> _Array:
    """`arrays` are those among `args`."""
    if isinstance(first, _TENSORS) and all(array is None or isinstance(array, _TENSORS) for array in arrays):
        result: _Array = _torch.call(name, first, *args, **kwargs)
        return result
    library = _library(name, first, *(array for array in arrays if array is not None))
    with library.module.cuda.Device(library.device(first)):
        result = _operators.named(name, library)(first, *args, **kwargs)
    return result


def _library(name: str, *arrays: Any) -> _arrays.Library:
    kinds = dict.fromkeys(f"{type(array).__module__.partition('.')[0]}.{type(array).__name__}" for array in arrays)
    if [*kinds] != ["cupy.ndarray"]:
        raise InputError(f"{name} takes PyTorch tensors or else CuPy arrays, but was given {' and '.join(kinds)}")
    return _arrays.cupy()
