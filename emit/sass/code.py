"""Machine code while it is written: basic blocks over virtual registers.

A pure instruction sets fresh registers, so one that is asked for twice is written once, and one that a loop does not
change is written before the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import combinations, count
from typing import Literal

from certify.diagnostics.errors import InputError
from certify.spec.sass.model import (
    FIRST_VIRTUAL,
    PT,
    RZ,
    Cell,
    Constant,
    Control,
    File,
    Immediate,
    Instruction,
    Operand,
    Register,
)
from certify.spec.sass.table import form_of, forms_named, make, split_mnemonic
from certify.spec.span import NOWHERE, Span

Word = Register | Immediate | Constant
Reuse = Literal["loops", "statements", "none"]
"""How far a result is kept for being used again: across the passes of a loop, for later statements, or not at all."""
GROUP = 4
UNSCHEDULED = Control(stall=0)
_FIRST = Immediate(0xF0)
"""The truth table that gives the first of three inputs."""


@dataclass(eq=False)
class Block:
    """Only its last instruction can be a BRA. Until the layout is known, a target is the label of a block."""

    label: int
    code: list[Instruction] = field(default_factory=list)


@dataclass
class _Scope:
    """A stretch in which whatever has been computed stays available."""

    before: Block | None = None
    """For a loop, the block that runs once before it."""
    computed: dict[Hashable, tuple[Register, ...]] = field(default_factory=dict)


class Code:
    def __init__(self, arch: str, reuse: Reuse = "statements") -> None:
        self.arch, self.reuse = arch, reuse
        self.span: Span = NOWHERE
        self.widths: dict[int, int] = {}
        """Of each group of virtual registers, by its first number."""
        self.definitions: dict[Word, Instruction] = {}
        self._labels = count()
        self.blocks = [self.new_block()]
        self._scopes = [_Scope()]
        self._depths: dict[int, int] = {}

    def refusal(self, what: str, hint: str = "") -> InputError:
        message = f"{what} has no encoding for {self.arch} yet"
        return InputError(message, self.span, hint or "the kernel can still be emitted and run as PTX")

    def begin_statement(self, span: Span) -> None:
        self.span = span
        for scope in self._scopes if self.reuse == "none" else ():
            scope.computed.clear()

    def new_block(self) -> Block:
        return Block(next(self._labels))

    def start(self, block: Block | None = None) -> Block:
        self.blocks.append(block or self.new_block())
        return self.blocks[-1]

    def branch(self, target: Block, guard: Register = PT) -> None:
        self.emit("BRA", guard, target=Immediate(target.label))
        self.start()

    @contextmanager
    def scope(self, before: Block | None = None) -> Iterator[None]:
        self._scopes.append(_Scope(before if self.reuse == "loops" else None))
        yield
        self._scopes.pop()

    def fresh(self, words: int = 1, file: File = "R") -> Register:
        number = FIRST_VIRTUAL + GROUP * len(self.widths)
        self.widths[number], self._depths[number] = words, len(self._scopes) - 1
        return Register(number, file, words)

    def instruction(self, mnemonic: str, guard: Register = PT, **operands: Operand) -> Instruction:
        """Operands that no form takes as they are go into registers first."""
        name, modifiers = self._known(mnemonic)
        loose = [role for role in "abc" if isinstance(operands.get(role), Immediate | Constant)]
        loose.sort(key=lambda role: isinstance(operands[role], Constant))
        zeros = {role: RZ for role in loose if operands[role] == Immediate(0)}
        for size in range(len(loose) + 1):
            for roles in combinations(loose, size):
                if form_of(make(name, modifiers, self.arch, **operands | zeros | dict.fromkeys(roles, RZ)), self.arch):
                    moved = {role: self.register(operands[role]) for role in roles}
                    made = make(name, modifiers, self.arch, **operands | zeros | moved)
                    return replace(made, guard=guard, control=UNSCHEDULED, span=self.span)
        raise self.refusal(f"`{mnemonic}` with these operands")

    def emit(self, mnemonic: str, guard: Register = PT, control: Control = UNSCHEDULED, **operands: Operand) -> None:
        instruction = replace(self.instruction(mnemonic, guard, **operands), control=control)
        self.blocks[-1].code.append(instruction)

    def copy(self, to: Register, source: Word, guard: Register = PT) -> Instruction:
        if to.file == "P":
            return self.instruction("PLOP3", guard, p=to, a=source, b=PT, c=PT, table=_FIRST)
        return self.instruction("MOV", guard, d=to, b=source)

    def move(self, to: Register, source: Word, guard: Register = PT) -> None:
        self.blocks[-1].code.append(self.copy(to, source, guard))

    def compute(self, mnemonic: str, **sources: Operand) -> Register:
        """A pure instruction's one result."""
        return self.results(mnemonic, "p" if "SETP" in mnemonic or mnemonic == "PLOP3" else "d", **sources)[0]

    def results(self, mnemonic: str, roles: str, **sources: Operand) -> tuple[Register, ...]:
        name, modifiers = self._known(mnemonic)
        slots = {slot.role: slot for slot in forms_named(name, modifiers, self.arch)[0].slots}

        def write() -> tuple[tuple[Register, ...], list[Instruction]]:
            outputs = {r: self.fresh(slots[r].width(modifiers), "R" if r == "d" else "P") for r in roles}
            instruction = self.instruction(mnemonic, PT, **outputs, **sources)
            self.definitions[outputs[roles[0]]] = instruction
            return tuple(outputs.values()), [instruction]

        return self._once((name, modifiers, roles, frozenset(sources.items())), write)

    def register(self, word: Operand) -> Register:
        match word:
            case Register():
                return word
            case Immediate(0):
                return RZ
            case Constant(words=2):
                return self.vector([Constant(word.offset), Constant(word.offset + 4)])
        return self.compute("MOV", b=word)

    def vector(self, words: Sequence[Word]) -> Register:
        """The words in consecutive registers that start at a multiple of their number."""
        first, size = words[0], len(words)
        if size == 1:
            return self.register(first)
        placed = isinstance(first, Register) and first.number % size == 0
        if placed and isinstance(first, Register) and list(words) == [first.word(k) for k in range(size)]:
            return replace(first, words=size)

        def write() -> tuple[tuple[Register, ...], list[Instruction]]:
            group = self.fresh(size)
            return (group,), [self.copy(group.word(k), word) for k, word in enumerate(words)]

        return self._once(tuple(words), write)[0]

    def pair(self, words: Sequence[Word]) -> Register | Constant:
        """For an operand that may also be a constant or RZ."""
        low, high = words
        if isinstance(low, Constant) and low.offset % 8 == 0 and high == Constant(low.offset + 4):
            return replace(low, words=2)
        return RZ if low == high == Immediate(0) else self.vector(words)

    def _known(self, mnemonic: str) -> tuple[str, frozenset[str]]:
        name, modifiers = split_mnemonic(mnemonic)
        if not forms_named(name, modifiers, self.arch):
            raise self.refusal(f"`{'.'.join([name, *sorted(modifiers)])}`")
        return name, modifiers

    def _once(
        self, key: Hashable, write: Callable[[], tuple[tuple[Register, ...], list[Instruction]]]
    ) -> tuple[Register, ...]:
        for scope in self._scopes:
            if key in scope.computed:
                return scope.computed[key]
        outputs, instructions = write()
        needed = max((self._depths[group_of(cell)] for i in instructions for cell in i.reads), default=0)
        # Predicates are too few to keep across a loop.
        loops = [] if any(output.file == "P" for output in outputs) else self._scopes[needed + 1 :]
        depth, block = next(
            ((needed + k, scope.before) for k, scope in enumerate(loops) if scope.before),
            (len(self._scopes) - 1, self.blocks[-1]),
        )
        block.code += instructions
        self._depths.update((output.number, depth) for output in outputs)
        self._scopes[depth].computed[key] = outputs
        return outputs


def group_of(cell: Cell) -> int:
    return cell[1] - cell[1] % GROUP


def words_of(register: Register) -> tuple[Register, ...]:
    return tuple(register.word(k) for k in range(register.words))


def copied(instruction: Instruction) -> tuple[Cell, Cell] | None:
    """The destination and the source of a plain copy between registers."""
    operands = instruction.operands
    if instruction.name == "MOV":
        source = operands["b"]
    elif instruction.name == "PLOP3" and operands["table"] == _FIRST:
        source = operands["a"]
    else:
        return None
    plain = isinstance(source, Register) and not (source.negated or source.is_constant)
    return (instruction.writes[0], instruction.reads[0]) if plain else None


def renamed(instruction: Instruction, place: Callable[[Cell], int]) -> Instruction:
    def moved(operand: Register) -> Register:
        number = operand.number if operand.is_constant else place((operand.file, operand.number))
        return operand if number == operand.number else replace(operand, number=number)

    operands = {role: moved(o) if isinstance(o, Register) else o for role, o in instruction.operands.items()}
    return replace(instruction, operands=operands, guard=moved(instruction.guard))
