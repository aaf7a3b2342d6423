"""Brings each operator's arguments to the form that a kernel's contract asks for, and launches the kernel.

An array is used where it lies if the contract allows that, and else it is copied. Every result is new and dense.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import gcd, lcm, prod
from typing import Any, cast

from certify.ops import _kernels, _shapes
from certify.ops._arrays import Array, Library, Shape, type_of
from certify.ops._repeats import Repeating
from certify.ops._variants import BYTES, GRAIN, HEADS, Rows, for_attention, for_linear, for_rows

Launch = Callable[..., None]
"""Takes a variant, a card, and the kernel's arguments by name."""
F32_EPSILON, _LEAST_SCALE = 2.0**-23, 2.0**-149
_RUN = GRAIN // 2
"""The cells of a product's widest access."""
_MOST_PITCH, _MOST_ROWS, _MOST_HEADS, _MOST_BATCH = 1 << 30, 1 << 22, 4096, 65535


@cache
def named(name: str, library: Library) -> Callable[..., Array]:
    """An operator that takes PyTorch's arguments, with its arrays by position."""
    operator, buffers = {
        "softmax": (softmax, {"x": 0, "y": -1}),
        "rms_norm": (rms_norm, {"x": 0, "weight": 2, "y": -1}),
        "linear": (linear, {"x": 0, "w": 1, "bias": 2, "y": -1}),
        "attention": (attention, {"q": 0, "k": 1, "v": 2, "o": -1}),
    }[name]
    return Repeating(cast("Callable[..., Array]", operator), library, buffers)


def softmax(library: Library, launch: Launch, input: Array, dim: int = -1) -> Array:
    shape = _shapes.softmax(input, dim)
    if not shape or dim in (-1, len(shape) - 1):
        return _by_rows(library, launch, "softmax_rows", input, prod(shape[-1:]))
    turned = _by_rows(library, launch, "softmax_rows", library.module.moveaxis(input, dim, -1), shape[dim])
    return library.copied(library.module.moveaxis(turned, -1, dim))


def rms_norm(
    library: Library,
    launch: Launch,
    input: Array,
    normalized_shape: Sequence[int],
    weight: Array = None,
    eps: float | None = None,
) -> Array:
    _shapes.rms_norm(input, normalized_shape, weight)
    if weight is not None and weight.dtype != input.dtype:
        wide = [library.cast(array, library.module.float32) for array in (input, weight)]
        return library.cast(rms_norm(library, launch, wide[0], normalized_shape, wide[1], eps), input.dtype)
    cols = prod(normalized_shape)
    weight = library.filled(input, (cols,), 1) if weight is None else _vector(library, weight, cols, cols)
    return _by_rows(
        library, launch, "rms_norm_rows", input, cols, weight=weight, eps=F32_EPSILON if eps is None else eps
    )


def _by_rows(library: Library, launch: Launch, kernel: str, input: Array, cols: int, **more: Any) -> Array:
    card = _kernels.gpu(library.device(input))
    result = library.empty(input, input.shape)
    if not (cells := prod(input.shape)):
        return result
    x, y = _shaped(input, (cells // cols, cols)), _shaped(result, (cells // cols, cols))
    pitch, step = _strides(library, x, cols)
    rows = _rows(library, x, pitch)
    if (step != 1 and cols > 1) or not 0 <= pitch <= _MOST_PITCH or (rows.is_ragged and not rows.is_dense):
        x, pitch = library.copied(x), cols
    variant = for_rows(kernel, _rows(library, x, pitch), card)
    for own_x, own_y in _pieces(_MOST_ROWS, x, y):
        launch(variant, card, x=own_x, y=own_y, pitch=pitch, **more)
    return result


def _rows(library: Library, x: Array, pitch: int) -> Rows:
    type_, cols, address = type_of(x), x.shape[1], library.address(x)
    run = gcd(GRAIN, address, pitch * BYTES[type_], cols * BYTES[type_]) // BYTES[type_]
    return Rows(type_, cols, max(run, 1), pitch == cols and not address % GRAIN)


def linear(library: Library, launch: Launch, input: Array, weight: Array, bias: Array = None) -> Array:
    shape = _shapes.linear(input, weight, bias)
    card = _kernels.gpu(library.device(input))
    m, n, k = prod(input.shape[:-1]), prod(weight.shape[:-1]), input.shape[-1]
    if not m * n * k:
        return library.filled(input, shape, 0 if bias is None else bias.reshape(-1 if shape else ()))
    width, depth = n + -n % _RUN, k + -k % _RUN
    x, x_pitch = _matrix(library, _shaped(input, (m, k)), depth)
    w, w_pitch = _matrix(library, _shaped(weight, (n, k)), depth)
    more = {"biased": 0} if bias is None else {"biased": 1, "bias": _vector(library, bias, n, width)}
    result = library.empty(input, shape if width == n else (m, width))
    for own_x, y in _pieces(_MOST_ROWS, x, _shaped(result, (m, width))):
        variant, scalars = for_linear(type_of(input), own_x.shape[0], n, depth, card)
        launch(variant, card, x=own_x, w=w, y=y, x_pitch=x_pitch, w_pitch=w_pitch, **more, **scalars)
    return result if width == n else library.filled(input, shape, result[:, :n].reshape(shape))


def attention(
    library: Library,
    launch: Launch,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    shape = _shapes.attention(query, key, value, attn_mask, dropout_p, enable_gqa=enable_gqa)
    card = _kernels.gpu(library.device(query))
    if not prod(shape) * key.shape[-2]:
        return library.filled(query, shape, 0)
    if scale is None:
        scale = max(query.shape[-1], 1) ** -0.5
    elif abs(scale) < _LEAST_SCALE:
        query, scale = library.filled(query, query.shape, 0), 1.0
    elif scale < 0:
        query, scale = -query, -scale
    *batch, heads = shape[:-2] or (1,)
    kv_heads = lcm(*(prod(array.shape[-3:-2]) for array in (key, value)))
    kv_heads = kv_heads if heads <= kv_heads * _MOST_HEADS else heads
    head = next(size for size in HEADS if size >= max(query.shape[-1], shape[-1]))

    # Heads that do not fit the contract are counted among the batch.
    folded = kv_heads if heads > _MOST_HEADS else 1
    arguments: dict[str, Any] = {"sharers": heads // kv_heads, "scale": scale}
    arrays = []
    for name, array, own in (("q", query, heads), ("k", key, kv_heads), ("v", value, kv_heads)):
        spread = _spread(library, array, (*batch, own))
        array = _shaped(spread, (prod(batch) * folded, own // folded, *array.shape[-2:]))
        if not _is_in_runs(library, array, head):
            array = library.copied(array, head)
        arguments |= {f"{name}{axis}": stride for axis, stride in enumerate(_strides(library, array, head)[:3])}
        arrays.append(array)
    result = library.empty(query, (*shape[:-1], head))
    variant = for_attention(type_of(query), head, is_causal, shape[-2], card)
    for q, k, v, o in _pieces(_MOST_BATCH, *arrays, _shaped(result, arrays[0].shape)):
        launch(variant, card, q=q, k=k, v=v, o=o, **arguments)
    return result if head == shape[-1] else library.copied(result[..., : shape[-1]])


def _spread(library: Library, array: Array, leading: Shape) -> Array:
    """With these leading axes. Where it has fewer heads, each stands for a run of them."""
    heads, rest = prod(array.shape[-3:-2]), tuple(array.shape[-2:])
    if tuple(array.shape[:-2]) == leading:
        return array
    apart = array.reshape((*array.shape[:-3], heads, 1, *rest))
    repeated = library.module.broadcast_to(apart, (*leading[:-1], heads, leading[-1] // heads, *rest))
    return repeated.reshape((*leading, *rest))


def _shaped(array: Array, shape: Shape) -> Array:
    return array if array.shape == shape else array.reshape(shape)


def _strides(library: Library, array: Array, unused: int) -> list[int]:
    """An axis of one cell may have any stride, and gets the `unused` one."""
    return [
        stride if extent > 1 else unused for stride, extent in zip(library.strides(array), array.shape, strict=True)
    ]


def _is_in_runs(library: Library, array: Array, cols: int) -> bool:
    """Whether it has rows of `cols` cells side by side, which all start at a multiple of GRAIN bytes."""
    *pitches, step = _strides(library, array, cols)
    fits = all(pitch >= 0 and not pitch * BYTES[type_of(array)] % GRAIN for pitch in pitches)
    return fits and array.shape[-1] == cols and (step == 1 or cols == 1) and not library.address(array) % GRAIN


def _matrix(library: Library, array: Array, cols: int) -> tuple[Array, int]:
    """The matrix as a product takes it, and its pitch."""
    pitch = _strides(library, array, cols)[0]
    if _is_in_runs(library, array, cols) and cols <= pitch <= _MOST_PITCH:
        return array, pitch
    return library.copied(array, cols), cols


def _vector(library: Library, array: Array, cells: int, width: int) -> Array:
    """Its `cells`, or so many of its one, aligned and padded to `width`."""
    if array.shape != (cells,):
        array = library.module.broadcast_to(array.reshape(-1), (cells,))
    return array if _is_in_runs(library, array, width) else library.copied(array, width)


def _pieces(most: int, *arrays: Array) -> Iterator[Sequence[Array]]:
    """Cuts the arrays alike along their first axis, so that each piece fits one launch."""
    if (count := arrays[0].shape[0]) <= most:
        yield arrays
    else:
        yield from ([array[start : start + most] for array in arrays] for start in range(0, count, most))
