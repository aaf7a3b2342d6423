"""Turns instructions into 128-bit words and back, by the table of forms.

Decoding is strict: a word is known only if encoding what was read gives that word again.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import cast

from certify.spec.sass.flow import SPECIALS
from certify.spec.sass.forms import Form, Slot
from certify.spec.sass.model import (
    CONSTANT_CELL,
    INSTRUCTION_BYTES,
    SCOREBOARDS,
    Constant,
    Control,
    Immediate,
    Instruction,
    Operand,
    Register,
    Special,
    Unknown,
)
from certify.spec.sass.table import FORMS, NoEncodingError, form_of

LONGEST_UNYIELDING_STALL = 11
_GUARD = Slot("guard", "P", 12, 3, negate=15)
_HALVES = ("", None, "H0_H0", "H1_H1")
_NO_SCOREBOARD = 7
_SPECIAL_NAMES = {number: name for name, number in SPECIALS.items()}


def assemble(instructions: Iterable[Instruction], arch: str) -> bytes:
    words = (encode(instruction, arch, k * INSTRUCTION_BYTES) for k, instruction in enumerate(instructions))
    return b"".join(word.to_bytes(INSTRUCTION_BYTES, "little") for word in words)


def disassemble(code: bytes, arch: str) -> list[Instruction | Unknown]:
    starts = range(0, len(code), INSTRUCTION_BYTES)
    return [decode(int.from_bytes(code[at : at + INSTRUCTION_BYTES], "little"), arch, at) for at in starts]


def encode(instruction: Instruction, arch: str, address: int = 0) -> int:
    """`address` is the instruction's own. Like a branch's target, it counts bytes from the start of the kernel."""
    form = form_of(instruction, arch)
    if form is None:
        raise NoEncodingError(f"{instruction.name} with these operands and modifiers")
    return _encode(form, instruction, address)


def decode(word: int, arch: str, address: int = 0) -> Instruction | Unknown:
    reason = f"the opcode {word & 0xFFF:#05x}"
    for form in _by_opcode(arch).get(word & 0xFFF, ()):
        reason = f"a variant of {form.spelling or form.name} (opcode {word & 0xFFF:#05x})"
        try:
            instruction = _decode(form, word, address)
            if _encode(form, instruction, address) == word:
                return instruction
        except NoEncodingError:
            continue
    return Unknown(word, reason)


@cache
def _by_opcode(arch: str) -> dict[int, list[Form]]:
    index: dict[int, list[Form]] = {}
    for form in FORMS:
        if arch in form.arches:
            index.setdefault(form.fixed & 0xFFF, []).append(form)
    return index


def _encode(form: Form, instruction: Instruction, address: int) -> int:
    modifiers = instruction.modifiers
    word = form.fixed | _encode_control(instruction.control) | _encode_operand(_GUARD, instruction.guard, 1, 0)
    for choice in form.choices:
        word |= choice.patterns[next(iter(modifiers & choice.patterns.keys()), "")]
    for slot in form.slots:
        word |= _encode_operand(slot, instruction.operands[slot.role], slot.width(modifiers), address)
    return word


def _decode(form: Form, word: int, address: int) -> Instruction:
    names = []
    for choice in form.choices:
        bits = word & choice.mask
        names += [name for name, pattern in choice.patterns.items() if pattern == bits] or _refuse("a modifier")
    modifiers = frozenset(filter(None, names))
    operands = {slot.role: _decode_operand(slot, word, slot.width(modifiers), address) for slot in form.slots}
    guard = cast(Register, _decode_operand(_GUARD, word, 1, address))
    return Instruction(form.name, modifiers, operands, guard, _decode_control(word))


def _refuse(what: str) -> list[str]:
    raise NoEncodingError(what)


def _field(word: int, bit: int | None, bits: int = 1) -> int:
    return 0 if bit is None else word >> bit & (1 << bits) - 1


def _encode_operand(slot: Slot, operand: Operand, words: int, address: int) -> int:
    bits, word, fits = slot.bits + slot.rest[1], 0, True
    match operand:
        case Register():
            value, last = operand.number, CONSTANT_CELL[operand.file]
            fits = operand.is_constant or (value % words == 0 and (last < 0 or value + words <= last))
            word = _HALVES.index(operand.halves) << (slot.halves or 0)
        case Constant():
            value = operand.offset // 4 | operand.bank << 14
            fits = operand.offset % (4 * words) == 0 and 0 <= operand.offset < 1 << 15
        case Special():
            value = SPECIALS[operand.name]
        case Immediate():
            value = operand.value
            if slot.kind == "target":
                value, fits = (value - address - INSTRUCTION_BYTES) // 4, value % INSTRUCTION_BYTES == 0
            if slot.kind in ("target", "offset"):
                value, fits = value % (1 << bits), fits and -(1 << bits - 1) <= value < 1 << bits - 1
    if isinstance(operand, Register | Constant):
        word |= operand.negated << (slot.negate or 0) | operand.absolute << (slot.absolute or 0)
        fits = fits and operand.words == words
    if not (fits and 0 <= value < 1 << bits):
        raise NoEncodingError(f"{operand} as the operand {slot.role}")
    return word | _field(value, 0, slot.bits) << slot.bit | value >> slot.bits << slot.rest[0]


def _decode_operand(slot: Slot, word: int, words: int, address: int) -> Operand:
    value = _field(word, slot.bit, slot.bits) | _field(word, *slot.rest) << slot.bits
    negated, absolute = bool(_field(word, slot.negate)), bool(_field(word, slot.absolute))
    if slot.kind in CONSTANT_CELL:
        halves = _HALVES[_field(word, slot.halves, 2)]
        if halves is None:
            raise NoEncodingError("a choice of halves")
        return Register(value, slot.kind, words, negated, absolute, halves)
    if slot.kind == "constant":
        return Constant(_field(value, 0, 14) * 4, value >> 14, words, negated, absolute)
    if slot.kind == "special":
        if value not in _SPECIAL_NAMES:
            raise NoEncodingError("a special register")
        return Special(_SPECIAL_NAMES[value])
    if slot.kind in ("target", "offset"):
        bits = slot.bits + slot.rest[1]
        value -= value >> bits - 1 << bits
    return Immediate(address + INSTRUCTION_BYTES + 4 * value if slot.kind == "target" else value)


def _encode_control(control: Control) -> int:
    boards = [board for board in (control.write, control.read, *control.waits) if board is not None]
    # With any other stall and no yield, an H100 silently computes wrong results.
    stalls = range(16) if control.yields else range(1, LONGEST_UNYIELDING_STALL + 1)
    if control.stall not in stalls or control.reuse >> 3 or not all(0 <= board < SCOREBOARDS for board in boards):
        raise NoEncodingError(f"the control code {control}")
    write, read = (_NO_SCOREBOARD if board is None else board for board in (control.write, control.read))
    waits = sum(1 << board for board in control.waits)
    return (
        control.stall | (not control.yields) << 4 | write << 5 | read << 8 | waits << 11 | control.reuse << 17
    ) << 105


def _decode_control(word: int) -> Control:
    write, read = (None if (board := _field(word, bit, 3)) == _NO_SCOREBOARD else board for bit in (110, 113))
    waits = frozenset(board for board in range(SCOREBOARDS) if _field(word, 116 + board))
    return Control(_field(word, 105, 4), not _field(word, 109), write, read, waits, _field(word, 122, 4))
