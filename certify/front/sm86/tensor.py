"""Lowers the tensor-core instructions, whose operands are typed fragments, and asynchronous copies."""

from __future__ import annotations

from typing import Any

from certify.diagnostics.errors import InputError
from certify.front.sm86.builder import Builder
from certify.front.sm86.instruction import Definition, Instruction
from certify.front.sm86.memory import split
from certify.front.sm86.operands import address, read_as
from certify.front.sm86.operations import one_of
from certify.front.sm86.syntax import Named, Node, Pointer, integer_of, quote
from certify.spec import ir
from certify.spec.fragments import Fragment, multipliable
from certify.spec.ops import Op
from certify.spec.types import BF16, BF16X2, F16, F16X2, I32, U32, Type

_MOST_PENDING = 63
_GROUPS = {"bulk": "bulk", "wgmma": "products"}
_PAIRS = {F16: F16X2, BF16: BF16X2}


def _fragment(node: Node, opaque: bool | None = None) -> tuple[Named, Fragment]:
    if not (isinstance(node, Named) and node.fragment and node.shape == (node.fragment.registers,)):
        hint = "declare one as in `(reg (fragment accumulator 16 16 16 f32) sum)`"
        raise InputError(f"{quote(node)} is not one whole fragment", node.span, hint)
    if opaque and not node.fragment.opaque:
        hint = "its lanes are as the PTX manual says for `mma`, so fill it with `LoadMatrix` or `Load`"
        raise InputError(f"WMMA has no {node.fragment}", node.span, hint)
    return node, node.fragment


def _offset(rest: tuple[Node, ...]) -> int:
    return integer_of(rest[0], "the byte offset", I32.least, I32.greatest) if rest else 0


def _pointer(builder: Builder, node: Node, space: str = "", element: Type | None = None) -> tuple[ir.Operand, Pointer]:
    value = address(builder, node)
    assert isinstance(value.kind, Pointer)
    if space not in ("", value.kind.space):
        raise InputError(f"{quote(node)} is {value.kind}, and a {space} address is needed here", node.span)
    if element not in (None, value.kind.element):
        raise InputError(f"{quote(node)} is {value.kind}, and this moves {element}", node.span)
    return value.operand, value.kind


def _fill(builder: Builder, ins: Instruction) -> None:
    named = ins.operands[0]
    if not (isinstance(named, Named) and named.shape and isinstance(named.kind, Type) and named.kind.bits == 32):
        raise InputError(f"{quote(named)} is no fragment, and no array of registers of 32 bits", named.span)
    value = read_as(builder, ins.operands[1], named.fragment.type if named.fragment else named.kind)
    if value.bits == 8:
        raise InputError(
            f"a {named.fragment} cannot be filled", named.span, "set its registers, which hold four elements each"
        )
    op, args = (Op("mov", U32), (value,)) if value.bits == 32 else (Op("pack", U32), (value, value))
    builder.registers.write_named(named)
    for reg in named.regs:
        builder.emit(ir.Assign(reg, op, args, span=ins.form.span))


def _layout(ins: Instruction, fragment: Fragment) -> str:
    layout = one_of(ins.modifiers, ("row", "col"), ins.form) or fragment.layout
    if not layout:
        raise InputError("an accumulator has no layout of its own", ins.form.span, "add .ROW or .COL")
    if fragment.layout not in ("", layout):
        raise InputError(f"a {fragment} cannot be loaded with .{layout.upper()}", ins.form.span)
    return layout


def _load_tile(builder: Builder, ins: Instruction) -> None:
    named, fragment = _fragment(ins.operands[0], opaque=True)
    at, pointer = _pointer(builder, ins.operands[1], element=fragment.type)
    stride, where = read_as(builder, ins.operands[2], U32), (pointer.space, at, _offset(ins.operands[3:]))
    builder.registers.write_named(named)
    builder.emit_unscheduled(
        ir.FragmentLoad(named.regs, fragment, _layout(ins, fragment), stride, *where, span=ins.form.span)
    )


def _store_tile(builder: Builder, ins: Instruction) -> None:
    named, fragment = _fragment(ins.operands[1], opaque=True)
    if fragment.role != "accumulator":
        raise InputError(f"only an accumulator can be stored, and {quote(named)} is a {fragment}", named.span)
    at, pointer = _pointer(builder, ins.operands[0], element=fragment.type)
    stride, where = read_as(builder, ins.operands[2], U32), (pointer.space, at, _offset(ins.operands[3:]))
    builder.registers.read_named(named)
    builder.emit_unscheduled(
        ir.FragmentStore(named.regs, fragment, _layout(ins, fragment), stride, *where, span=ins.form.span)
    )


def _multiply(builder: Builder, ins: Instruction) -> None:
    (d, result), (a, left), (b, right), (c, addend) = map(_fragment, ins.operands)
    if not multipliable(left, right, addend, result):
        hint = "it takes two accumulators, a matrix_a and a matrix_b of one shape; bf16 is summed in f32"
        raise InputError(
            f"there is no `MMA` that gives {result} from {left}, {right} and {addend}", ins.form.span, hint
        )
    for named in (a, b, c):
        builder.registers.read_named(named)
    builder.registers.write_named(d)
    if (saturates := "sat" in ins.modifiers) and result.type.is_float:
        raise InputError(".SAT is for a product of integers", ins.form.span)
    fragments = left, right, addend, result
    builder.emit_unscheduled(
        ir.Product(d.regs, a.regs, b.regs, c.regs, fragments, saturates=saturates, span=ins.form.span)
    )


def _load_matrices(builder: Builder, ins: Instruction) -> None:
    at, pointer = _pointer(builder, ins.operands[1], "shared")
    if pointer.element.bits != 16:
        raise InputError(f"`LoadMatrix` moves elements of 16 bits, not {pointer.element}", ins.operands[1].span)
    regs = tuple(builder.destination(node, _PAIRS.get(pointer.element, U32)) for node in split(ins.operands[0]))
    if len(regs) not in (1, 2, 4) or len(set(regs)) < len(regs):
        raise InputError("`LoadMatrix` fills 1, 2 or 4 different registers", ins.operands[0].span)
    builder.emit_unscheduled(
        ir.MatrixLoad(regs, "trans" in ins.modifiers, at, _offset(ins.operands[2:]), span=ins.form.span)
    )


def _store_matrices(builder: Builder, ins: Instruction) -> None:
    at, pointer = _pointer(builder, ins.operands[0], "shared")
    if pointer.element.bits != 16:
        raise InputError(f"`StoreMatrix` moves elements of 16 bits, not {pointer.element}", ins.operands[0].span)
    values = tuple(read_as(builder, node, _PAIRS.get(pointer.element, U32)) for node in split(ins.operands[1]))
    if len(values) not in (1, 2, 4):
        raise InputError("`StoreMatrix` takes 1, 2 or 4 registers", ins.operands[1].span)
    builder.emit_unscheduled(
        ir.MatrixStore(values, "trans" in ins.modifiers, at, _offset(ins.operands[2:]), span=ins.form.span)
    )


def _copy(builder: Builder, ins: Instruction) -> None:
    target, pointer = _pointer(builder, ins.operands[0], "shared")
    source = _pointer(builder, ins.operands[1], "global", pointer.element)[0]
    cache, size = one_of(ins.modifiers, ("ca", "cg"), ins.form) or "ca", integer_of(ins.operands[2], "the size", 0)
    if size not in ((16,) if cache == "cg" else (4, 8, 16)):
        raise InputError(f"a copy cannot move {size} bytes", ins.operands[2].span, "it moves 4, 8 or 16; with .CG, 16")
    taken = read_as(builder, ins.operands[3], U32) if ins.operands[3:] else ir.Const(size, 32)
    if isinstance(taken, ir.Const) and taken.value > size:
        raise InputError(f"a copy of {size} bytes cannot read {taken.value}", ins.operands[3].span)
    builder.emit_unscheduled(ir.Copy(size, taken, target, 0, source, 0, cache, span=ins.form.span))


def _group(ins: Instruction) -> Any:
    return _GROUPS.get(one_of(ins.modifiers, tuple(_GROUPS), ins.form), "copies")


def _commit(builder: Builder, ins: Instruction) -> None:
    builder.emit_unscheduled(ir.Commit(_group(ins), span=ins.form.span))


def _wait(builder: Builder, ins: Instruction) -> None:
    pending = integer_of(ins.operands[0], "the number of groups left pending", 0, _MOST_PENDING)
    if (reads := "read" in ins.modifiers) and _group(ins) != "bulk":
        raise InputError(".READ is for the groups of bulk copies", ins.form.span, "add .BULK")
    builder.emit_unscheduled(ir.Wait(pending, _group(ins), reads, span=ins.form.span))


DEFINITIONS = {
    "Fill": Definition(_fill, "fragment value"),
    "LoadTile": Definition(_load_tile, "fragment address stride [offset]", "row col"),
    "StoreTile": Definition(_store_tile, "address fragment stride [offset]", "row col"),
    "MMA": Definition(_multiply, "d a b c", "sat"),
    "LoadMatrix": Definition(_load_matrices, "d address [offset]", "trans"),
    "StoreMatrix": Definition(_store_matrices, "address value [offset]", "trans"),
    "CopyAsync": Definition(_copy, "to from size [taken]", "ca cg"),
    "CommitGroup": Definition(_commit, "", "bulk wgmma"),
    "WaitGroups": Definition(_wait, "pending", "bulk wgmma read"),
}
