"""Every known form, and the way from an instruction to the one that holds it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from certify.spec.sass import arithmetic, compiled, flow, memory, tensor
from certify.spec.sass.forms import Form, Slot
from certify.spec.sass.model import CONSTANT_CELL, Constant, Immediate, Instruction, Operand, Register, Special

FORMS: tuple[Form, ...] = (*arithmetic.FORMS, *memory.FORMS, *flow.FORMS, *tensor.FORMS, *compiled.FORMS)


class NoEncodingError(ValueError):
    """No form holds an instruction, or an operand does not fit its field."""


@cache
def forms_named(name: str, modifiers: frozenset[str], arch: str) -> tuple[Form, ...]:
    return tuple(form for form in FORMS if form.name == name and arch in form.arches and _offers(form, modifiers))


def form_of(instruction: Instruction, arch: str) -> Form | None:
    operands = instruction.operands
    for form in forms_named(instruction.name, instruction.modifiers, arch):
        if len(form.slots) == len(operands) and all(_holds(slot, operands.get(slot.role)) for slot in form.slots):
            return form
    return None


@cache
def split_mnemonic(text: str) -> tuple[str, frozenset[str]]:
    """A name and its modifiers, from a text such as IMAD.WIDE.U32. In `to_F32`, the underscore stands for a dot."""
    parts = [part for part in text.split(".") if part]
    length = 2 if any(form.name == ".".join(parts[:2]) for form in FORMS) else 1
    dotted = (
        part.replace("_", ".") if part.startswith(("to_", "from_", "STRONG_")) else part for part in parts[length:]
    )
    return ".".join(parts[:length]), frozenset(dotted)


def make(name: str, modifiers: Iterable[str], arch: str, **operands: Operand) -> Instruction:
    """Drops empty modifiers, adds the operands that have defaults, and makes RZ as wide as its place."""
    chosen = frozenset(filter(None, modifiers))
    forms = forms_named(name, chosen, arch)
    if not forms:
        raise NoEncodingError(".".join([name, *sorted(chosen)]))
    for slot in forms[0].slots:
        operand = operands.get(slot.role, slot.default)
        if isinstance(operand, Register) and operand.is_constant and slot.width(chosen) > 1:
            operand = replace(operand, words=slot.width(chosen))
        if operand is not None:
            operands[slot.role] = operand
    return Instruction(name, chosen, operands)


def _offers(form: Form, modifiers: frozenset[str]) -> bool:
    found = [modifiers & choice.patterns.keys() for choice in form.choices]
    settled = all(
        len(names) == 1 or (not names and "" in c.patterns) for names, c in zip(found, form.choices, strict=True)
    )
    return settled and sum(map(len, found)) == len(modifiers)


def _holds(slot: Slot, operand: Operand | None) -> bool:
    match operand:
        case Register() | Constant():
            kind, halves = (operand.file, operand.halves) if isinstance(operand, Register) else ("constant", "")
            wanted = ((operand.negated, slot.negate), (operand.absolute, slot.absolute), (halves, slot.halves))
            return kind == slot.kind and all(bit is not None for used, bit in wanted if used)
        case Immediate():
            return slot.kind not in (*CONSTANT_CELL, "constant", "special")
        case Special():
            return slot.kind == "special"
    return False
