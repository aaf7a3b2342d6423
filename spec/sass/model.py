"""A machine instruction: its operands by role, its modifiers, its guard and its control code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from certify.spec.records import record
from certify.spec.span import NOWHERE, Span

ARCHES = ("sm_86", "sm_90")
INSTRUCTION_BYTES = 16
SCOREBOARDS = 6
LONGEST_STALL = 15

File = Literal["R", "P", "UR", "UP", "B"]
Cell = tuple[File, int]
"""One 32-bit register, predicate or convergence barrier."""

CONSTANT_CELL: dict[File, int] = {"R": 255, "P": 7, "UR": 63, "UP": 7, "B": -1}
"""The number in each file that reads as zero, or as true, and drops what is written to it."""
FIRST_VIRTUAL = 256
"""Virtual registers of every file come in groups of at most four, each from a multiple of four on."""
WRITTEN_ROLES = frozenset({"d", "p", "q"})


@record
class Register:
    """`words` registers from `number` on. Numbers past the file's constant cell are virtual, and have no encoding."""

    number: int
    file: File = "R"
    words: int = 1
    negated: bool = False
    """Minus; `not` for a predicate, and the complement in an instruction with .X."""
    absolute: bool = False
    halves: str = ""
    """H0_H0 or H1_H1: the half that stands for both."""

    @property
    def is_constant(self) -> bool:
        return self.number == CONSTANT_CELL[self.file]

    @property
    def cells(self) -> tuple[Cell, ...]:
        return () if self.is_constant else tuple((self.file, self.number + k) for k in range(self.words))

    def word(self, index: int) -> Register:
        return Register(self.number if self.is_constant else self.number + index, self.file)

    def __neg__(self) -> Register:
        return replace(self, negated=not self.negated)


@record
class Immediate:
    """A field's bits, which for an f64 are the high word. Only offsets and branch targets can be negative."""

    value: int


@record
class Constant:
    """`words` words of a constant bank, from a byte offset on."""

    offset: int
    bank: int = 0
    words: int = 1
    negated: bool = False
    absolute: bool = False


@record
class Special:
    """A special register, such as SR_TID.X."""

    name: str


Operand = Register | Immediate | Constant | Special

RZ = Register(CONSTANT_CELL["R"])
PT = Register(CONSTANT_CELL["P"], "P")


@record
class Control:
    stall: int = 1
    """Cycles until the warp's next instruction may issue."""
    yields: bool = True
    """Another warp goes first if it can. Bit 109 is the opposite, and is valid only with stalls of 1 to 11."""
    write: int | None = None
    """The scoreboard that is busy until the results are written."""
    read: int | None = None
    """The scoreboard that is busy until the operands are read."""
    waits: frozenset[int] = frozenset()
    """The scoreboards that must be free before this issues, whatever its guard."""
    reuse: int = 0
    """A bit for each of the operand ports a, b and c, whose value the reuse cache keeps."""


@dataclass(frozen=True)
class Instruction:
    """The roles d, p and q are written, and the rest read: a, b, c, the predicates x and y, and those of a form's own.

    Names and modifiers are the same on every target, even where nvdisasm spells them differently.
    """

    name: str
    modifiers: frozenset[str]
    operands: Mapping[str, Operand]
    guard: Register = PT
    control: Control = Control()  # noqa: RUF009
    span: Span = field(default=NOWHERE, compare=False)

    def register(self, role: str) -> Register:
        operand = self.operands[role]
        assert isinstance(operand, Register)
        return operand

    def number(self, role: str) -> int:
        operand = self.operands[role]
        assert isinstance(operand, Immediate)
        return operand.value

    @cached_property
    def reads(self) -> tuple[Cell, ...]:
        """Without the guard."""
        return self._cells(False)

    @cached_property
    def writes(self) -> tuple[Cell, ...]:
        return self._cells(True)

    def _cells(self, written: bool) -> tuple[Cell, ...]:
        return tuple(
            cell
            for role, operand in self.operands.items()
            if isinstance(operand, Register) and (role in WRITTEN_ROLES) == written
            for cell in operand.cells
        )


@record
class Unknown:
    """An instruction word that no form accounts for in every bit."""

    word: int
    reason: str

    @property
    def opcode(self) -> int:
        return self.word & 0xFFF
