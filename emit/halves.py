"""Does in f32 what the hardware cannot do on f16 and bf16, with the same result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from certify.spec.meanings import Domain, V
from certify.spec.ops import Op
from certify.spec.types import BF16, F16, F32


class Selector(Domain[V], Protocol[V]):
    def apply(self, op: Op, *args: V) -> V: ...


def by_way_of_f32(ops: Selector[V], op: Op, args: Sequence[V]) -> V | None:
    if op.name == "convert" and BF16 in (op.type, op.source) and "relu" not in op.flags:
        return _convert_bf16(ops, op, args[0])
    # f32 has over twice the precision of a half, so rounding to it first changes no result but an fma's.
    harmless = op.name != "convert" and (op.name != "fma" or op.mode in ("rz", "rm", "rp"))
    if op.type in (F16, BF16) and harmless and (op.type == BF16 or "ftz" not in op.flags):
        result = ops.apply(replace(op, type=F32), *(ops.apply(Op("convert", F32, op.type), a) for a in args))
        return result if op.name == "cmp" else ops.apply(Op("convert", op.type, F32, op.mode), result)
    return None


def _convert_bf16(ops: Selector[V], op: Op, a: V) -> V:
    source = op.source or op.type
    if source == BF16:
        wide = ops.join(ops.const(0, 16), a)
        return wide if op.type == F32 and not op.flags else ops.apply(replace(op, source=F32), wide)
    if source != F32 or op.flags:
        return ops.apply(Op("convert", BF16, F32, op.mode), _to_odd_f32(ops, op, a))
    cut = ops.apply(replace(op, mode="rz"), a)
    beyond = Op("cmp", F32, mode="gt" if op.mode == "rp" else "lt")
    return ops.add(cut, ops.resize(ops.apply(beyond, a, ops.join(ops.const(0, 16), cut)), 16, False))


def _to_odd_f32(ops: Selector[V], op: Op, a: V) -> V:
    """Cut to f32, with the last bit set if anything was lost, so that a second rounding is still correct."""
    cut = ops.apply(replace(op, type=F32, mode="rz"), a)
    if op.source in (F16, F32):
        return cut
    down, up = (ops.apply(replace(op, type=F32, mode=mode), a) for mode in ("rm", "rp"))
    return ops.bitwise("or", cut, ops.resize(ops.apply(Op("cmp", F32, mode="ne"), down, up), 32, False))
