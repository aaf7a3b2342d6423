"""Prints instructions as nvdisasm does, and control codes in a notation of our own."""

from __future__ import annotations

import math
import re
import struct

from certify.spec.sass.forms import Form, Slot
from certify.spec.sass.model import PT, RZ, SCOREBOARDS, Constant, Control, Immediate, Instruction, Register, Special
from certify.spec.sass.table import NoEncodingError, form_of


def control_text(control: Control) -> str:
    """The scoreboards waited for, the read and the write scoreboard, Y to yield, and the stall."""
    waits = "".join(str(board) if board in control.waits else "-" for board in range(SCOREBOARDS))
    read, write = ("-" if board is None else board for board in (control.read, control.write))
    return f"B{waits}:R{read}:W{write}:{'Y' if control.yields else '-'}:S{control.stall:02}"


def text(instruction: Instruction, arch: str) -> str:
    """Without the closing semicolon, the control code and `.reuse`."""
    form = form_of(instruction, arch)
    if form is None:
        raise NoEncodingError(instruction.name)
    operands = {slot.role: _operand(slot, instruction) for slot in form.slots}
    shown = [slot.role for slot in form.slots if not (slot.hidden and instruction.operands[slot.role] == slot.default)]
    listed = form.syntax.format(**operands) if form.syntax else ", ".join(operands[role] for role in shown)
    if form.name in ("LDGSTS", "LDSM"):
        listed = listed.removesuffix(", PT").replace("[RZ+", "[")
    if "offset" in operands and instruction.operands["a"] == RZ:
        listed = re.sub(r"\[RZ\.X\d+(?![+\d]U|\d)", "[RZ", listed).replace("[RZ+UR", "[UR")
    if "[RZ+" in listed:
        listed = listed.replace(f"RZ{operands['offset']}", hex(instruction.number("offset") % (1 << 24)))
    guard = "" if instruction.guard == PT else f"@{'!' * instruction.guard.negated}{register_name(instruction.guard)} "
    guard = guard.replace("P", "UP") if form.unit == "uniform" or form.name == "S2UR" else guard
    return f"{guard}{_mnemonic(form, instruction)} {listed}".rstrip()


def register_name(register: Register) -> str:
    return (
        register.file + ("T" if "P" in register.file else "Z")
        if register.is_constant
        else f"{register.file}{register.number}"
    )


def _mnemonic(form: Form, instruction: Instruction) -> str:
    parts = [form.spelling or form.name, _special_product(instruction)]
    for choice in form.choices:
        name = next(iter(instruction.modifiers & choice.patterns.keys()), "")
        parts.append(choice.spellings.get(name, name))
    return ".".join(filter(None, parts))


def _special_product(instruction: Instruction) -> str:
    """nvdisasm names the uses of IMAD as a move, a sum and a shift."""
    if instruction.name != "IMAD" or "X" in instruction.modifiers:
        return ""
    a, b, c = (instruction.operands[role] for role in "abc")
    if any(isinstance(operand, Register) and operand.file == "UR" for operand in (b, c)):
        return ""
    factor, no_addend = b.value if isinstance(b, Immediate) else None, c in (RZ, -RZ)
    if RZ in (a, b) or factor == 0 or (factor == 1 and no_addend):
        return "MOV"
    if factor == 1:
        return "IADD"
    return "SHL" if factor and no_addend and factor.bit_count() == 1 and factor not in (1 << 16, 1 << 31) else ""


def _operand(slot: Slot, instruction: Instruction) -> str:
    operand = instruction.operands[slot.role]
    match operand:
        case Register() | Constant():
            if isinstance(operand, Register):
                name, halves = register_name(operand), operand.halves
            else:
                name, halves = f"c[{operand.bank:#x}][{operand.offset:#x}]", ""
            sign = "!" if slot.kind in ("P", "UP") else "~" if "X" in instruction.modifiers else "-"
            name = f"|{name}|" if operand.absolute else name
            return sign * operand.negated + name + f".{halves}" * bool(halves)
        case Special():
            return operand.name
    value = operand.value
    match slot.kind:
        case "signed":
            return hex(value - (value >> 31 << 32))
        case "offset":
            return f"+{value:#x}" if value else ""
        case "f16x2":
            pairs = zip(struct.unpack(">2e", value.to_bytes(4, "big")), divmod(value, 1 << 16), strict=True)
            return ", ".join(_float(number, bits << 16, 25) for number, bits in pairs)
        case "f32":
            return _float(struct.unpack("<f", value.to_bytes(4, "little"))[0], value, 22)
        case "f64":
            return _float(struct.unpack("<d", (value << 32).to_bytes(8, "little"))[0], value, 19)
    return hex(value)


def _float(number: float, bits: int, quiet_bit: int) -> str:
    if not math.isfinite(number):
        kind = "INF" if math.isinf(number) else "QNAN" if bits >> quiet_bit & 1 else "SNAN"
        return "+-"[bits >> 31] + kind
    return "-0.0" if bits == 1 << 31 else f"{number:.20e}" if abs(number) >= 1e9 else f"{number:.20g}"
