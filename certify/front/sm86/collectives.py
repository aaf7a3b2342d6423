"""Lowers the instructions that threads execute together: barriers, shuffles and votes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from certify.diagnostics.errors import InputError
from certify.front.sm86.builder import Builder, TypedValue, mismatch
from certify.front.sm86.instruction import Definition, Instruction
from certify.front.sm86.operands import read, read_as
from certify.front.sm86.operations import one_of
from certify.front.sm86.syntax import check_count, integer_of
from certify.spec.ir import ActiveMask, Barrier, Const, Operand, Shuffle, Statement, Vote, WarpBarrier, WideBarrier
from certify.spec.targets import BARRIERS, FULL_MASK, WARP
from certify.spec.types import I32, PRED, U32

_HALVES: tuple[Any, ...] = ("arrive", "wait")


def _mode(ins: Instruction) -> Any:
    if not ins.modifiers:
        choices = ", ".join(f".{mode.upper()}" for mode in DEFINITIONS[ins.name].modifiers.split())
        raise InputError(f"`{ins.name}` needs a mode", ins.form.span, f"add one of {choices}")
    return one_of(ins.modifiers, ins.modifiers, ins.form)


def _mask(builder: Builder, ins: Instruction) -> Operand:
    node = ins.option("mask")
    return Const(FULL_MASK, 32) if node is None else read_as(builder, node, U32)


def _barrier(builder: Builder, ins: Instruction) -> None:
    modes = [mode for mode in ins.modifiers if mode != "unaligned"]
    mode: Any = one_of(modes, modes, ins.form) if modes else ""
    reduces = mode not in ("", "arrive")
    usage = {"": "(Barrier [number [threads]])", "arrive": "(Barrier.ARRIVE number threads)"}
    usage_of_mode = usage.get(mode, f"(Barrier.{mode.upper()} d p [number [threads]])")
    check_count(ins.form, ins.operands, usage_of_mode, 2 if mode else 0, 4 if reduces else 2)
    nodes = ins.operands[2 * reduces :]
    number, count = (*(read_as(builder, node, U32) for node in nodes), None, None)[:2]
    if isinstance(number, Const) and not 0 <= number.value < BARRIERS:
        hint = f"they are numbered from 0 to {BARRIERS - 1}"
        raise InputError(f"there is no barrier {number.value}", nodes[0].span, hint)
    if isinstance(count, Const) and (count.value <= 0 or count.value % WARP):
        message = f"a barrier counts a positive multiple of {WARP} threads, not {count.value}"
        raise InputError(message, nodes[1].span, f"each warp that arrives counts as {WARP}")
    barrier = Barrier(
        number=number or Const(0, 32),
        count=count,
        arrive=mode == "arrive",
        aligned="unaligned" not in ins.modifiers,
        span=ins.form.span,
    )
    if reduces:
        predicate = read_as(builder, ins.operands[1], PRED)
        dst = builder.destination(ins.operands[0], I32 if mode == "popc" else PRED)
        barrier = replace(barrier, reduce=mode, dst=dst, predicate=predicate)
    builder.emit(barrier)


def _cluster_barrier(builder: Builder, ins: Instruction) -> None:
    only: Any = one_of(ins.modifiers, _HALVES, ins.form)
    one_of(ins.modifiers, ("wait", "relaxed"), ins.form)
    for half in [only] if only else _HALVES:
        relaxed, aligned = "relaxed" in ins.modifiers and half == "arrive", "unaligned" not in ins.modifiers
        builder.emit_unscheduled(WideBarrier("cluster", half, relaxed, aligned, span=ins.form.span))


def _grid_barrier(builder: Builder, ins: Instruction) -> None:
    """The block gathers at its barrier 0 on either side, as in `grid.sync()`."""
    span = ins.form.span
    if not builder.contract.cooperative:
        raise InputError("only a cooperative launch has a barrier for its grid", span, "add the clause `(cooperative)`")
    halves = (WideBarrier("grid", half, aligned=False, span=span) for half in _HALVES)
    steps: list[Statement] = [Barrier(aligned=False, span=span), *halves, Barrier(aligned=False, span=span)]
    for step in steps:
        builder.emit_unscheduled(step)


def _warp_barrier(builder: Builder, ins: Instruction) -> None:
    builder.emit(WarpBarrier(_mask(builder, ins), span=ins.form.span))


def _shuffle(builder: Builder, ins: Instruction) -> None:
    mode, value = _mode(ins), read(builder, ins.operands[1])
    if not (isinstance(value, TypedValue) and value.kind.bits == 32):
        raise mismatch(value, "a register of 32 bits", "`Low`, `High` and `Join` split and join wider values")
    lane, mask, node = read_as(builder, ins.operands[2], U32), _mask(builder, ins), ins.option("width")
    width = WARP if node is None else integer_of(node, "the width", 1, WARP)
    if width.bit_count() != 1:
        raise InputError(f"the width must be a power of two, not {width}", ins.options["width"].span)
    clamp = Const((WARP - width) << 8 | (0 if mode == "up" else WARP - 1), 32)
    dst, node = builder.destination(ins.operands[0], value.kind), ins.option("valid")
    valid = None if node is None else builder.destination(node, PRED)
    builder.emit(Shuffle(dst, mode, value.operand, lane, clamp, mask, valid, span=ins.form.span))


def _vote(builder: Builder, ins: Instruction) -> None:
    mode, predicate, mask = _mode(ins), read_as(builder, ins.operands[1], PRED), _mask(builder, ins)
    dst = builder.destination(ins.operands[0], U32 if mode == "ballot" else PRED)
    builder.emit(Vote(dst, mode, predicate, mask, span=ins.form.span))


def _elect(builder: Builder, ins: Instruction) -> None:
    mask = _mask(builder, ins)
    builder.emit(Vote(builder.destination(ins.operands[0], U32), "elect", Const(1, 1), mask, span=ins.form.span))


def _active_mask(builder: Builder, ins: Instruction) -> None:
    builder.emit(ActiveMask(builder.destination(ins.operands[0], U32), span=ins.form.span))


DEFINITIONS = {
    "Barrier": Definition(_barrier, "[d] [p] [number] [threads]", "and or popc arrive unaligned"),
    "ClusterBarrier": Definition(_cluster_barrier, "", "arrive wait relaxed unaligned"),
    "GridBarrier": Definition(_grid_barrier),
    "WarpBarrier": Definition(_warp_barrier, options=("mask",)),
    "Shuffle": Definition(_shuffle, "d value lane", "up down bfly idx", options=("mask", "width", "valid")),
    "Vote": Definition(_vote, "d p", "all any uni ballot", options=("mask",)),
    "Elect": Definition(_elect, "d", options=("mask",)),
    "ActiveMask": Definition(_active_mask, "d"),
}
