"""The terms in which the tables say where an instruction keeps its operands and modifiers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Literal

from certify.spec.records import record
from certify.spec.sass.model import ARCHES, PT, File, Operand

Kind = File | Literal["constant", "special", "unsigned", "signed", "f16x2", "f32", "f64", "offset", "target"]
Unit = Literal["alu", "fma", "half", "double", "tensor", "uniform", "slow", "memory", "control"]


@record
class Slot:
    """Where one operand lies. `negate`, `absolute` and `halves` are the positions of its own modifiers."""

    role: str
    kind: Kind
    bit: int
    bits: int = 8
    negate: int | None = None
    absolute: int | None = None
    halves: int | None = None
    words: int | Mapping[str, int] = 1
    """A mapping gives the width under each modifier that makes it more than one."""
    default: Operand | None = None
    hidden: bool = False
    """It is not printed while it has its default."""
    rest: tuple[int, int] = (0, 0)
    """The position and the width of the upper part of a field that is split."""

    def width(self, modifiers: frozenset[str]) -> int:
        if isinstance(self.words, int):
            return self.words
        return max((words for name, words in self.words.items() if name in modifiers), default=1)


@record
class Choice:
    """Modifiers of which exactly one holds, each with its bits. The name "" is that of having none."""

    patterns: Mapping[str, int]
    spellings: Mapping[str, str] = field(default_factory=dict)
    """Where nvdisasm prints something other than the name."""

    @property
    def mask(self) -> int:
        mask = 0
        for pattern in self.patterns.values():
            mask |= pattern
        return mask


@record
class Form:
    name: str
    fixed: int
    """The opcode, and every other bit that is set and belongs to no slot or choice."""
    unit: Unit
    slots: tuple[Slot, ...] = ()
    choices: tuple[Choice, ...] = ()
    arches: tuple[str, ...] = ARCHES
    syntax: str = ""
    """The operands as a format string over their roles, where they are not just listed in order."""
    spelling: str = ""


def choice(bit: int, names: str) -> Choice:
    """Names for the values 0, 1, ... of a field: `-` is no modifier, `?` no encoding, and `name=text` is respelt."""
    options = [(value, *name.partition("=")) for value, name in enumerate(names.split()) if name != "?"]
    return Choice(
        {name.strip("-"): value << bit for value, name, _, _ in options},
        {name.strip("-"): text for _, name, equals, text in options if equals},
    )


def flag(bit: int, name: str) -> Choice:
    return choice(bit, f"- {name}")


def always(name: str, pattern: int = 0) -> Choice:
    """A modifier that tells this form from others of its name."""
    return Choice({name: pattern})


def spelt(text: str) -> Choice:
    """A suffix that nvdisasm always prints, and that is no modifier."""
    return Choice({"": 0}, {"": text})


def predicate(role: str, bit: int, default: Operand | None = PT, hidden: bool = False) -> Slot:
    return Slot(role, "P", bit, 3, None if role in "pq" else bit + 3, default=default, hidden=hidden)


@record
class Source:
    """An operand b or c of arithmetic, which can be a register, an immediate, a constant or a uniform register."""

    role: str
    immediate: Kind | None = "unsigned"
    negate: bool = False
    absolute: bool = False
    words: int | Mapping[str, int] = 1

    def slot(self, kind: Kind, bit: int) -> Slot:
        if kind == self.immediate:
            return Slot(self.role, kind, 32, 32)
        negate, absolute = (63, 62) if bit == 32 else (75, 74)
        bit, bits = {"constant": (40, 19), "UR": (32, 6)}.get(kind, (bit, 8))
        signs = negate if self.negate else None, absolute if self.absolute else None
        return Slot(self.role, kind, bit, bits, *signs, words=self.words)


_UNIFORM = 1 << 91
_B_FORMS = {"R": 0x200, "immediate": 0x800, "constant": 0xA00, "UR": 0xC00 | _UNIFORM}
_C_FORMS = {"immediate": 0x400, "constant": 0x600, "UR": 0xE00 | _UNIFORM}


def arithmetic(form: Form, operands: Sequence[Slot | Source], wide: str = "b") -> Iterator[Form]:
    """A form for each kind of operand that bits 32 to 63 can hold, for each of the ports in `wide`.

    The top digit of the opcode tells them apart. When c takes those bits, b moves to c's place. A lone source sits
    at the ports that `wide` names, and as a register at b's unless it is "C".
    """
    sources = [operand for operand in operands if isinstance(operand, Source)]
    shapes: list[tuple[int, Source | None, str]] = [(_B_FORMS["R"], None if wide == "C" else sources[0], "R")]
    if "b" in wide:
        shapes += [(bits, sources[0], kind) for kind, bits in _B_FORMS.items() if kind != "R"]
    if "c" in wide.lower():
        shapes += [(bits, sources[-1], kind) for kind, bits in _C_FORMS.items()]
    kinds: dict[str, Kind | None] = {"R": "R", "constant": "constant", "UR": "UR"}
    for bits, first, name in shapes:
        kind = kinds.get(name, first.immediate if first else None)
        if kind:
            slots = (
                o if isinstance(o, Slot) else o.slot(kind, 32) if o is first else o.slot("R", 64) for o in operands
            )
            yield replace(form, fixed=form.fixed | bits, slots=tuple(slots))
