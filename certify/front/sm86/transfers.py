"""Lowers the instructions of mbarriers and bulk copies."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

from certify.diagnostics.errors import InputError
from certify.front.sm86.builder import Builder, TypedValue, coerce
from certify.front.sm86.instruction import Definition, Instruction
from certify.front.sm86.operands import address, read, read_as
from certify.front.sm86.operations import one_of
from certify.front.sm86.syntax import MBARRIER, Form, Node, Pointer, Symbol, arguments, quote
from certify.spec import ir
from certify.spec.tensor.boxes import GRAIN, MOST_COUNT, map_of
from certify.spec.types import BF16, F16, F32, F64, I32, I64, PRED, U16, U32, U64, Type

_ONE = ir.Const(1, 32)
_WORDS = (I32, U32, I64, U64)
_REDUCTIONS = {
    "add": (I32, U32, U64, F16, BF16, F32, F64),
    **dict.fromkeys(("min", "max"), (*_WORDS, F16, BF16)),
    **dict.fromkeys(("and", "or", "xor"), _WORDS),
    **dict.fromkeys(("inc", "dec"), (U32,)),
}
"""The types of each, in global memory."""


def _barrier(builder: Builder, node: Node, peers: bool = False) -> ir.Place:
    value = read(builder, node)
    if not (isinstance(value, TypedValue) and isinstance(value.kind, Pointer) and value.kind.element == MBARRIER):
        raise InputError(f"{quote(node)} is no mbarrier", node.span, "declare some as in `(shared full (mbarrier 4))`")
    if value.kind.space == "cluster" and not peers:
        hint = "only `Arrive`, `Expect` and a copy can reach that of another block"
        raise InputError(f"{quote(node)} may be in another block", node.span, hint)
    return ir.Place(value.kind.space, value.operand)


def _count(builder: Builder, node: Node, what: str, least: int = 1) -> ir.Operand:
    count = read_as(builder, node, U32)
    if isinstance(count, ir.Const) and not least <= count.value <= MOST_COUNT:
        raise InputError(f"an mbarrier counts {least} to {MOST_COUNT} {what}, not {count.value}", node.span)
    return count


def _scope(ins: Instruction) -> Any:
    return {"": "block", "relaxed": ""}.get(own := one_of(ins.modifiers, ("relaxed", "cluster"), ins.form), own)


def _setup(builder: Builder, ins: Instruction) -> None:
    barrier, counts = _barrier(builder, ins.operands[0]), [_count(builder, n, "arrivals") for n in ins.operands[1:]]
    builder.emit_unscheduled(ir.Setup(barrier, counts[0] if counts else None, span=ins.form.span))


def _arrive(builder: Builder, ins: Instruction) -> None:
    barrier, expected, target = _barrier(builder, ins.operands[0], True), ins.option("expect"), ins.option("token")
    count = _count(builder, ins.operands[1], "arrivals") if ins.operands[1:] else _ONE
    if expected and count != _ONE:
        raise InputError("an `Arrive` that expects bytes is one arrival", ins.form.span, "put an `Expect` before it")
    if target and barrier.space == "cluster":
        raise InputError("the mbarrier of another block gives no token", target.span)
    size = _count(builder, expected, "bytes", 0) if expected else None
    token = builder.destination(target, U64) if target else None
    builder.emit_unscheduled(ir.Signal(barrier, count, size, token, _scope(ins), span=ins.form.span))


def _expect(builder: Builder, ins: Instruction) -> None:
    barrier, size = _barrier(builder, ins.operands[0], True), _count(builder, ins.operands[1], "bytes", 0)
    builder.emit_unscheduled(ir.Signal(barrier, None, size, scope="", span=ins.form.span))


def _arrive_after_copies(builder: Builder, ins: Instruction) -> None:
    barrier, count = _barrier(builder, ins.operands[0]), _ONE if "noinc" in ins.modifiers else None
    builder.emit_unscheduled(ir.Signal(barrier, count, after_copies=True, span=ins.form.span))


def _await(builder: Builder, ins: Instruction) -> None:
    *target, place, node = ins.operands
    barrier, value = _barrier(builder, place), read(builder, node)
    phase = coerce(value, U64 if isinstance(value, TypedValue) and value.kind.bits == 64 else U32)
    if isinstance(phase, ir.Const) and phase.value > 1:
        raise InputError(f"a parity is 0 or 1, not {phase.value}", node.span, "that of the k-th phase is `(& k 1)`")
    dst = builder.destination(target[0], PRED) if target else None
    builder.emit_unscheduled(ir.Await(barrier, phase, dst, _scope(ins), span=ins.form.span))


def _box(builder: Builder, form: Form) -> ir.Box:
    name, *corner = arguments(form, "(box buffer i ...)", 2)
    buffer = builder.contract.buffers.get(name.text) if isinstance(name, Symbol) else None
    if not (buffer and buffer.box):
        raise InputError(f"{quote(name)} is no tensor map", name.span, "give the buffer one, as in `(tensormap 64 64)`")
    if len(corner) != len(buffer.box):
        raise InputError(f"`{buffer.name}` has {len(buffer.box)} axes, and this corner has {len(corner)}", form.span)
    return ir.Box(map_of(buffer), tuple(read_as(builder, node, I32) for node in corner)[::-1])


def _side(builder: Builder, node: Node) -> tuple[ir.Place | ir.Box, Pointer]:
    if isinstance(node, Form) and node.head == "box":
        box = _box(builder, node)
        return box, Pointer("global", box.map.type)
    value = address(builder, node)
    assert isinstance(value.kind, Pointer)
    return ir.Place(value.kind.space, value.operand), value.kind


def _copy(builder: Builder, ins: Instruction) -> None:
    (target, to), (source, from_) = (_side(builder, node) for node in ins.operands[:2])
    box, span = next((side for side in (target, source) if isinstance(side, ir.Box)), None), ins.form.span
    if from_.space == "cluster" or to.space == from_.space:
        hint = "it goes between global and shared memory, or from the block's own to a `(peer ...)`"
        raise InputError(f"no bulk copy goes from {from_.space} to {to.space} memory", span, hint)
    if to.element != from_.element:
        raise InputError(f"this copies {from_.element} to where {to.element} is kept", span)
    if box and (rows := to.rows or from_.rows) and rows.swizzle not in (0, box.map.swizzle):
        message = f"the tensor map has a swizzle of {box.map.swizzle} bytes, and the shared array of {rows.swizzle}"
        raise InputError(message, span, "give both the same `(swizzle bytes)`")
    if bool(box) == bool(ins.operands[2:]):
        raise InputError("a box has a size of its own" if box else "this copy needs a size in bytes", span)
    size = None if box else read_as(builder, ins.operands[2], U32)
    if isinstance(size, ir.Const) and size.value % GRAIN:
        raise InputError(f"a bulk copy moves a multiple of {GRAIN} bytes, not {size.value}", ins.operands[2].span)
    copy = ir.BulkCopy(target, source, size, streams="cs" in ins.modifiers, span=span)
    if copy.streams and "global" not in (to.space, from_.space):
        raise InputError("`.CS` is a hint for the cache of global memory, which this copy does not use", span)
    if reduce := one_of(ins.modifiers, tuple(_REDUCTIONS), ins.form):
        if to.element not in (types := _reducible(reduce, to, from_, bool(box))):
            hint = f"it is for {', '.join(map(str, types))}" if types else "a reduction starts in shared memory"
            raise InputError(f"there is no `CopyBulk.{reduce.upper()}` of {to.element} here", span, hint)
        copy = replace(copy, reduce=cast(ir.Reduction, reduce))
    builder.emit_unscheduled(_completed(builder, ins, replace(copy, type=to.element) if box or reduce else copy))


def _reducible(reduce: str, to: Pointer, from_: Pointer, is_box: bool) -> list[Type]:
    types = _REDUCTIONS[reduce] if from_.space == "shared" else ()
    if to.space == "cluster":
        return [own for own in types if own in (I32, U32) or (own, reduce) == (U64, "add")]
    return [own for own in types if not (is_box and (own == F64 or (own == I64 and reduce in ("and", "or", "xor"))))]


def _completed(builder: Builder, ins: Instruction, copy: ir.BulkCopy) -> ir.BulkCopy:
    """With its mbarrier, and the blocks that it goes to."""
    node, ranks, target = ins.option("barrier"), ins.option("multicast"), copy.target
    if ranks and isinstance(copy.source, ir.Place) and copy.source.space != "global":
        raise InputError("only a copy from global memory can be multicast", ranks.span)
    if isinstance(target, ir.Box) or target.space == "global":
        if node:
            hint = "wait for it with `CommitGroup.BULK` and `WaitGroups.BULK`"
            raise InputError("a copy to global memory has no mbarrier", node.span, hint)
        return copy
    if node is None:
        raise InputError("a copy to shared memory needs an mbarrier", copy.span, "end it with `(barrier address)`")
    barrier = _barrier(builder, node, True)
    if barrier.space != target.space or (ranks and target.space == "cluster"):
        hint = "make both a `(peer ...)`, or neither; with `multicast`, neither"
        raise InputError("a copy's mbarrier must be in the block that it writes to", node.span, hint)
    if ranks is None:
        return replace(copy, barrier=barrier)
    mask = read_as(builder, ranks, U16)
    return replace(copy, target=target._replace(space="cluster"), barrier=barrier._replace(space="cluster"), ranks=mask)


DEFINITIONS = {
    "Setup": Definition(_setup, "mbarrier count"),
    "Invalidate": Definition(_setup, "mbarrier"),
    "Arrive": Definition(_arrive, "mbarrier [count]", "relaxed cluster", options=("expect", "token")),
    "Expect": Definition(_expect, "mbarrier bytes"),
    "Await": Definition(_await, "mbarrier parity", "relaxed cluster"),
    "Await.TEST": Definition(_await, "p mbarrier parity", "relaxed cluster"),
    "CopyAsync.ARRIVE": Definition(_arrive_after_copies, "mbarrier", "noinc"),
    "CopyBulk": Definition(_copy, "to from [bytes]", " ".join([*_REDUCTIONS, "cs"]), options=("barrier", "multicast")),
}
