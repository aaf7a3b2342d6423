"""Lowers the instructions of a warpgroup: its products, with their descriptors, and its share of the registers."""

from __future__ import annotations

from dataclasses import replace

from certify.diagnostics.errors import InputError
from certify.front.sm86.builder import Builder, TypedValue, mismatch
from certify.front.sm86.clauses import read_attributes, read_swizzle
from certify.front.sm86.instruction import Definition, Instruction
from certify.front.sm86.memory import split
from certify.front.sm86.operands import address, read, read_as
from certify.front.sm86.operations import one_of
from certify.front.sm86.syntax import Form, Named, Node, Pointer, arguments, head, integer_of, quote
from certify.spec import ir
from certify.spec.tensor.boxes import GRAIN
from certify.spec.tensor.warpgroups import ADDRESSES, exists
from certify.spec.types import F16X2, F32, I32, PRED, U64, Type

_MATRIX = "(matrix address [transposed] [(swizzle bytes)] [(leading bytes)] [(stride bytes)])"
_MODES = {0: 0, 128: 1, 64: 2, 32: 3}
_LINES = 8
"""The rows of shared memory that make up one round of a swizzle."""


def _offset(form: Form) -> int:
    value = integer_of(arguments(form, f"({form.head} bytes)", 1, 1)[0], "an offset", 0, ADDRESSES - GRAIN)
    if value % GRAIN:
        raise InputError(f"an offset of a matrix is a multiple of {GRAIN} bytes, not {value}", form.span)
    return value


def _matrix(builder: Builder, form: Form) -> ir.Factor:
    """What the form leaves out follows from the declaration of the array that the address is in."""
    node, *rest = arguments(form, _MATRIX, 1)
    start, given = address(builder, node), read_attributes(rest, ("transposed", "swizzle", "leading", "stride"))
    if not (isinstance(start.kind, Pointer) and start.kind.space == "shared"):
        raise mismatch(start, "an address in the block's shared memory")
    rows, transposed = start.kind.rows, "transposed" in given
    swizzle = read_swizzle(given["swizzle"]) if "swizzle" in given else rows.swizzle if rows else 0
    width = swizzle or GRAIN
    panel = rows.panel if rows and rows.width == width else None
    band = _LINES * width if swizzle or panel else None
    usual = (band, panel) if transposed and not swizzle else (panel if transposed or not swizzle else GRAIN, band)
    leading, stride = (
        _offset(given[name]) if name in given else own for name, own in zip(("leading", "stride"), usual, strict=True)
    )
    if leading is None or stride is None or max(leading, stride) >= ADDRESSES:
        hint = "declare its array with `(swizzle bytes)` or with rows of 16 bytes, or give `leading` and `stride`"
        raise InputError("the layout of this matrix is not known", form.span, hint)
    low = builder.number("shr", builder.number("and", start.operand, ADDRESSES - 1, node=form), 4, node=form)
    low = builder.number("add", low, leading // GRAIN << 16, node=form)
    descriptor = builder.number("pack", low, stride // GRAIN | _MODES[swizzle] << 30, node=form, type_=U64)
    return ir.Factor((descriptor,), start.kind.element, transposed=transposed)


def _registers(builder: Builder, node: Node, other: Type) -> ir.Factor:
    values = [read(builder, part) for part in split(node)]
    typed = [value for value in values if isinstance(value, TypedValue) and value.kind.bits == 32]
    kind = typed[0].kind if typed else None
    if not (len(values) == len(typed) == 4 and isinstance(kind, Type) and all(own.kind == kind for own in typed)):
        raise InputError(f"{quote(node)} is no factor", node.span, f"give four registers of one type, or {_MATRIX}")
    plain = kind.half or (other if kind.is_integer and other.bits == 8 else kind)
    type_ = node.fragment.type if isinstance(node, Named) and node.fragment else plain
    return ir.Factor(tuple(value.operand for value in typed), type_)


def _factor(builder: Builder, node: Node, right: ir.Factor | None = None) -> ir.Factor:
    if isinstance(node, Form) and head(node) == "-" and len(node.args) == 1:
        factor = _factor(builder, node.args[0], right)
        return replace(factor, negated=not factor.negated)
    if isinstance(node, Form) and node.head == "matrix":
        return _matrix(builder, node)
    if right is None:
        raise InputError("the right factor must be in shared memory", node.span, f"write {_MATRIX}")
    return _registers(builder, node, right.type)


def _multiply(builder: Builder, ins: Instruction) -> None:
    sums, keep, span = ins.operands[0], ins.option("keep"), ins.form.span
    if not (isinstance(sums, Named) and isinstance(sums.kind, Type) and sums.kind in (F32, F16X2, I32)):
        raise InputError(f"{quote(sums)} is not an array of f32, f16x2 or i32 registers", sums.span)
    right = _factor(builder, ins.operands[2])
    left, type_ = _factor(builder, ins.operands[1], right), sums.kind.half or sums.kind
    if any(isinstance(own, Named) and own.fragment and own.fragment.opaque for own in ins.operands):
        raise InputError("`WGMMA` cannot take a fragment of WMMA", span, "use those of the shape 16 8 k")
    kept = read_as(builder, keep, PRED) if keep else ir.Const(1, 1)
    if kept == ir.Const(1, 1):
        builder.registers.read_named(sums)
    builder.registers.write_named(sums)
    columns, saturates = len(sums.regs) * 8 // type_.size, "sat" in ins.modifiers
    product = ir.GroupProduct(sums.regs, type_, columns, left, right, kept, saturates, span=span)
    if not exists(product):
        message = f"there is no such `WGMMA` that gives {columns} columns of {type_} from {left.type} and {right.type}"
        hint = (
            "it gives 8 to 256 columns in steps of 8, or of 16 for more than 32 integers; only factors of 16 bits"
            " can be transposed, only floats negated, and only integers saturate"
        )
        raise InputError(message, span, hint)
    builder.emit_unscheduled(product)


def _fence(builder: Builder, ins: Instruction) -> None:
    builder.emit_unscheduled(ir.GroupFence(span=ins.form.span))


def _set_registers(builder: Builder, ins: Instruction) -> None:
    if not (mode := one_of(ins.modifiers, ("inc", "dec"), ins.form)):
        raise InputError("`SetRegisters` needs a mode", ins.form.span, "add .INC or .DEC")
    if (count := integer_of(ins.operands[0], "the number of registers", 24, 256)) % 8:
        raise InputError(f"registers come in eights, and {count} is no multiple of 8", ins.operands[0].span)
    builder.emit_unscheduled(ir.Registers(count, mode == "inc", span=ins.form.span))


DEFINITIONS = {
    "WGMMA": Definition(_multiply, "sums a b", "sat", options=("keep",)),
    "Fence.WGMMA": Definition(_fence),
    "SetRegisters": Definition(_set_registers, "count", "inc dec"),
}
