"""Runs nvdisasm, and makes random instructions of a form."""

import importlib.util
import re
import subprocess
from dataclasses import replace
from pathlib import Path

from certify.spec.sass.flow import SPECIALS
from certify.spec.sass.model import CONSTANT_CELL, Constant, Control, Immediate, Instruction, Register, Special


def nvdisasm(*arguments):
    """The text of each instruction, with branch targets as addresses."""
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    program = next(path for folder in folders for path in Path(folder).glob("*/bin/nvdisasm"))
    done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    labels = re.findall(r"^(\.L_x_\d+):\n(?:\S+:\n)*\s+/\*([0-9a-f]+)\*/", done.stdout, re.MULTILINE)
    addresses = {label: hex(int(address, 16)) for label, address in labels}
    lines = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", done.stdout)
    return [
        re.sub(r"`\((\S+)\)", lambda m: addresses[m[1]], " ".join(line.split())).replace(" ,", ",") for line in lines
    ]


def random_instruction(form, rng):
    modifiers = frozenset(filter(None, (rng.choice(list(choice.patterns)) for choice in form.choices)))
    operands = {slot.role: _random_operand(slot, slot.width(modifiers), rng) for slot in form.slots}
    guard = Register(rng.randrange(8), "P", negated=rng.random() < 0.5)
    control = Control(rng.randint(1, 11), rng.random() < 0.5, waits=frozenset(rng.sample(range(6), 2)))
    return Instruction(form.name, modifiers, operands, Register(7, "P") if form.unit == "uniform" else guard, control)


def _random_operand(slot, words, rng):
    signs = {"negated": slot.negate, "absolute": slot.absolute}
    signs = {name: bit is not None and rng.random() < 0.5 for name, bit in signs.items()}
    if slot.kind in CONSTANT_CELL:
        last = CONSTANT_CELL[slot.kind]
        register = Register(rng.randrange(16 if last < 0 else last // words) * words, slot.kind, words, **signs)
        if last > 0 and rng.random() < 0.1 and (words == 1 or slot.role in "bc"):
            register = replace(register, number=last)
        return replace(register, halves=rng.choice(["", "H0_H0", "H1_H1"])) if slot.halves else register
    bits = slot.bits + slot.rest[1]
    match slot.kind:
        case "constant":
            return Constant(rng.randrange(1024) * 4 * words, rng.randrange(4), words, **signs)
        case "special":
            return Special(rng.choice([name for name in SPECIALS if "Cga" not in name]))
        case "target":
            return Immediate(16 * rng.randrange(1 << 13))
        case "offset":
            return Immediate(rng.choice([0, rng.randrange(-(1 << 23), 1 << 23)]))
    return Immediate(rng.choice([rng.getrandbits(bits), rng.getrandbits(bits), 1 << rng.randrange(bits), 0]))
