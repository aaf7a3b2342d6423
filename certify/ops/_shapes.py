"""Checks the arguments of each operator, and gives the shape of its result. Sizes may be PyTorch's symbols."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod

from certify.diagnostics.errors import InputError
from certify.ops._arrays import Array, Shape, type_of
from certify.ops._variants import BYTES, HALVES, HEADS

_MOST_OUTPUTS = 1 << 20


def softmax(input: Array, dim: int = -1) -> Shape:
    _check_types("softmax", BYTES, input=input)
    if not -(axes := max(input.ndim, 1)) <= dim < axes:
        raise InputError(f"softmax: dim={dim} is no axis of the shape {list(input.shape)}")
    return tuple(input.shape)


def rms_norm(input: Array, normalized_shape: Sequence[int], weight: Array = None, eps: float | None = None) -> Shape:
    _check_types("rms_norm", BYTES, input=input)
    last = list(normalized_shape)
    if not last or list(input.shape[-len(last) :]) != last:
        raise InputError(f"rms_norm: the shape {list(input.shape)} must end in `normalized_shape`, which is {last}")
    if weight is not None:
        _check_types("rms_norm", BYTES, weight=weight)
        if list(weight.shape) != last:
            raise InputError(f"rms_norm: `weight` must have the shape {last}, but has {list(weight.shape)}")
    return tuple(input.shape)


def linear(input: Array, weight: Array, bias: Array = None) -> Shape:
    _check_types("linear", HALVES, input=input, weight=weight, bias=bias)
    if not input.ndim or weight.ndim not in (1, 2) or input.shape[-1] != weight.shape[-1]:
        shapes = f"{list(input.shape)} and {list(weight.shape)}"
        raise InputError(f"linear: `input` must be [..., k] and `weight` [n, k], but they are {shapes}")
    outputs = tuple(weight.shape[:-1])
    shape = (*input.shape[:-1], *outputs)
    if bias is not None and (
        bias.ndim > len(shape) or prod(bias.shape[:-1]) != 1 or prod(bias.shape) not in (1, *outputs)
    ):
        raise InputError(f"linear: `bias` must have the shape {list(outputs)}, but has {list(bias.shape)}")
    if prod(outputs) > _MOST_OUTPUTS:
        raise InputError(f"linear: `weight` may have {_MOST_OUTPUTS} rows, but has {weight.shape[0]}")
    return shape


def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Shape:
    _check_types("attention", HALVES, query=query, key=key, value=value)
    if attn_mask is not None or dropout_p:
        raise InputError("attention: there is no kernel for `attn_mask` or `dropout_p`; the one mask is `is_causal`")
    shapes = [tuple(array.shape) for array in (query, key, value)]

    def refusal(why: str) -> InputError:
        return InputError(f"attention: {why}, but the shapes are {', '.join(str(list(shape)) for shape in shapes)}")

    if min(map(len, shapes)) < 2 + enable_gqa:
        raise refusal(f"each argument must be [..., {'heads, ' * enable_gqa}length, head size]")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise refusal("the keys must have the head size of the queries and the length of the values")
    if query.shape[-1] > HEADS[-1] or value.shape[-1] > HEADS[-1]:
        raise refusal(f"the largest head size is {HEADS[-1]}")
    leading = [shape[:-2] for shape in shapes]
    if enable_gqa:
        heads = query.shape[-3]
        if any(own[-1] != heads and (not own[-1] or heads % own[-1]) for own in leading):
            raise refusal("the heads of the keys and values must divide those of the queries")
        leading = [(*own[:-1], heads) for own in leading]
    if (common := _broadcast(leading)) is None:
        raise refusal(f"the leading axes must broadcast{'' if enable_gqa else ', or the heads need `enable_gqa`'}")
    return (*common, query.shape[-2], value.shape[-1])


def _broadcast(shapes: Sequence[Shape]) -> Shape | None:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        first, *others = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1] or [1]
        if any(other != first for other in others):
            return None
        result.append(first)
    return tuple(result)


def _check_types(operator: str, allowed: Collection[str], **arrays: Array) -> None:
    (first, wanted), *others = [(name, type_of(array)) for name, array in arrays.items() if array is not None]
    if wanted not in allowed:
        raise InputError(f"{operator}: `{first}` holds {wanted}, and must hold one of {', '.join(allowed)}")
    for name, own in others:
        if own != wanted:
            raise InputError(f"{operator}: `{first}` holds {wanted}, but `{name}` holds {own}")
