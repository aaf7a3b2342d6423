"""Runs a matrix product: one multiply-add for each step along k, on all the cells of all the lanes at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from certify.machine.arithmetic import rounding
from certify.machine.arithmetic.arrays import Array
from certify.machine.arithmetic.floats import decode
from certify.machine.arithmetic.lanes import constant
from certify.machine.arithmetic.taint import compute
from certify.machine.arithmetic.values import NONE, Tag, Value, joined, mark, present
from certify.machine.execution.batch import Batch
from certify.spec.fragments import Fragment
from certify.spec.ir import Operand, Product
from certify.spec.ops import Op
from certify.spec.targets import WARP
from certify.spec.tensor.matrices import factors
from certify.spec.types import F32, I32, I64, U32, Type, integer

_STEP = Op("fma", F32, flags=frozenset({"approx"}))
"""The order and the rounding of a tensor core's sums are unspecified."""
_KEPT: tuple[Tag, ...] = ("doubt", "source", "wrapped")
_TF32 = Op("convert", F32, F32, "rz", frozenset({"tf32"}))


def multiply(batch: Batch, step: int, s: Product, lanes: Array) -> None:
    """The lanes are whole warps. A value here holds the first element of every lane, then the second, and so on."""
    (_, _, c, d), size = s.fragments, lanes.size
    run = partial(compute, step=step, wraps=batch.launch.explain, errors=batch.launch.errors)

    def elements(regs: Sequence[Operand], type_: Type) -> Value:
        parts, bits, count = [joined([batch.read(reg, lanes) for reg in regs], size)], 32, len(regs) * size
        while bits > type_.bits:
            parts = [run(Op(side, integer(bits, False)), [part]) for part in parts for side in ("low", "high")]
            bits //= 2
        order = np.arange(len(parts) * count).reshape(len(parts), -1, size).swapaxes(0, 1).ravel()
        value, wide = joined(parts, count).take(order), F32 if type_.is_float else I32
        return value if type_ == wide else run(Op("convert", wide, type_), [value])

    first, sides = elements(s.c, c.type), []
    cells, warps = len(s.c) * 32 // c.type.bits, np.arange(0, size, WARP)[:, None]
    for regs, fragment, (element, lane) in zip((s.a, s.b), s.fragments, _places(s.fragments, cells), strict=False):
        value = elements(regs, fragment.type)
        places = (element * size + lane)[:, :, None] + warps
        sides.append((run(_TF32, [value]) if fragment.type == F32 else value, places.reshape(len(lane), -1)))
    total = Value(constant(0, 32)) if s.saturates else first
    if d.type.is_float and (whole := _finite_sums(sides, first, step, batch.launch.errors)):
        total = whole
    else:
        for left, right in zip(*(map(value.take, places) for value, places in sides), strict=True):
            total = run(_STEP if d.type.is_float else Op("mad", I32), [left, right, total])
    if s.saturates:
        exact = run(Op("add", I64), [run(Op("convert", I64, I32), [x]) for x in (first, total)])
        total = run(Op("convert", I32, I64, flags=frozenset({"sat"})), [exact])
    rows = np.arange(cells * size).reshape(cells, size)
    if d.type.bits != 32:
        total = run(Op("convert", d.type, F32), [total])
        total, rows = run(Op("pack", U32), [total.take(rows[k::2].ravel()) for k in (0, 1)]), rows[: cells // 2]
    if batch.trail:
        groups = np.arange(cells).reshape(len(rows), -1)
        batch.trail.gather(s.dsts, lanes, [_inputs(s, groups[k % len(rows)], lanes) for k in range(len(s.dsts))])
    for k, dst in enumerate(s.dsts):
        batch.write(dst, lanes, total.take(rows[k % len(rows)]))


def _finite_sums(sides: Sequence[tuple[Value, Array]], first: Value, step: int, errors: bool) -> Value | None:
    """All the steps at once, unless something is undefined or not finite. A side has a row of places for each step."""
    values = [first, *(value for value, _ in sides)]
    if any("undefined" in value.tags for value in values):
        return None

    def rows(side: int, array: Array) -> Array:
        return array[sides[side][1]] if array.size > 1 else array[None]

    a, b = (rows(k, decode(value.bits, F32)) for k, (value, _) in enumerate(sides))
    terms = np.broadcast_to(a * b, sides[0][1].shape)
    sums, total = np.empty(terms.shape, np.float32), first.bits.view(np.float32)
    for k, term in enumerate(terms):
        sums[k] = term + total
        total = sums[k]
    if not np.isfinite(total).all():
        return None
    tags: dict[Tag, Array] = {"inexact": constant(step, 64)}
    for name in (name for name in _KEPT if any(name in value.tags for value in values)):
        left, right = (rows(k, value.tags.get(name, NONE)).max(axis=0) for k, (value, _) in enumerate(sides))
        tags[name] = np.maximum(np.maximum(left, right), first.tags.get(name, NONE))
    if errors:
        bounds = [rows(k, value.tags.get("error", NONE)) for k, (value, _) in enumerate(sides)]
        tags["error"] = first.tags.get("error", NONE) + rounding.chained((a, b), bounds, sums.astype(np.float64))
        tags["inexact"] = mark(tags["error"], step)
    return Value(total.view(np.uint32), present(tags))


def multiply_adds(s: Product) -> int:
    """Of each lane."""
    return len(s.c) * 32 // s.fragments[2].type.bits * s.fragments[0].shape[2]


@cache
def _places(fragments: Sequence[Fragment], cells: int) -> list[tuple[Array, Array]]:
    """For each side, the element and the lane that hold a factor: by k, by cell, and by the lane that wants it."""
    found = np.array([[factors(fragments, cell, k) for cell in range(cells)] for k in range(fragments[0].shape[2])])
    sides = found.transpose(2, 3, 0, 1)[..., None]
    return [(element, np.arange(WARP) // by % modulus * scale + more) for by, modulus, scale, more, element in sides]


def _inputs(s: Product, cells: Array, lanes: Array) -> Iterator[tuple[Operand, Array]]:
    """The registers that go into these cells, each with the lanes that it is taken from."""
    own, per_register = lanes % WARP, 32 // s.fragments[2].type.bits
    places = _places(s.fragments, len(s.c) * per_register)
    for cell in cells:
        yield s.c[cell // per_register], lanes
        for regs, fragment, (elements, sources) in zip((s.a, s.b), s.fragments, places, strict=False):
            for (element,), source in zip(elements[:, cell], sources[:, cell], strict=True):
                yield regs[element * fragment.type.bits // 32], lanes - own + source[own]
