"""Takes a kernel through selection, ordering, allocation and scheduling, to a cubin and a listing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from certify.diagnostics.errors import InputError
from certify.emit.ptx import entry_name
from certify.emit.ptx_text import comment, place
from certify.emit.sass import placement, registers
from certify.emit.sass.code import UNSCHEDULED, Block, Reuse
from certify.emit.sass.controls import with_controls
from certify.emit.sass.cubin import write_cubin
from certify.emit.sass.liveness import Liveness, drop_dead_code, reachable
from certify.emit.sass.ordering import reordered
from certify.emit.sass.selection import select
from certify.emit.sass.tensor import spaced
from certify.emit.sass.tiles import without_wmma
from certify.spec.evaluate import evaluate
from certify.spec.features import features
from certify.spec.ir import Argument, Kernel, Native, as_inlined
from certify.spec.records import record
from certify.spec.sass.layout import SPARE_REGISTERS
from certify.spec.sass.model import ARCHES, INSTRUCTION_BYTES, PT, Cell, Immediate, Instruction
from certify.spec.sass.syntax import control_text, text
from certify.spec.span import NOWHERE, Span
from certify.spec.targets import TARGETS, WARP

_REGISTER_GRAIN = 8
_WARP_GRAIN = 4
_PREFETCHED = 8
"""Instructions in a line of the cache. As in ptxas's code, a whole line of them follows the last that can run."""


@record
class Compiled:
    entry: str
    arch: str
    instructions: tuple[Instruction, ...]
    registers: int
    cubin: bytes
    arguments: tuple[Argument, ...]

    @property
    def native(self) -> Native:
        """A kernel that is given this is launched as these bytes."""
        return Native(self.cubin, self.entry, self.arguments)

    @property
    def origins(self) -> Mapping[int, Span]:
        """By address, where each instruction came from."""
        return {k * INSTRUCTION_BYTES: i.span for k, i in enumerate(self.instructions) if i.span.file}

    @property
    def listing(self) -> str:
        lines = [
            comment(f"{self.entry}, emitted by certify for {self.arch}, {self.registers} registers"),
            comment("[B waits : R read scoreboard : W write scoreboard : Y yield : S stall]"),
            f".text.{self.entry}:",
        ]
        last = NOWHERE
        for index, instruction in enumerate(self.instructions):
            address, span = index * INSTRUCTION_BYTES, instruction.span
            line = f"  [{control_text(instruction.control)}]  /*{address:04x}*/  {text(instruction, self.arch)} ;"
            note = comment(place(span) + f" {span.text}" * (span != last)) if span.file else ""
            lines.append(f"{line:<88} {note}".rstrip())
            last = span
        return "\n".join(lines) + "\n"


def compile_kernel(kernel: Kernel) -> Compiled:
    """The arguments are the contract's, in order. Raises InputError for what has no encoding."""
    arch = kernel.target.rstrip("af")
    kernel = replace(as_inlined(kernel), target=arch)
    if arch not in ARCHES:
        raise InputError(
            f"there is no machine code for {arch}", kernel.span, f"use --arch {' or '.join(ARCHES)}, or PTX"
        )
    for feature in features(kernel):
        raise InputError(f"certify writes no machine code for {feature.name}", feature.span, "emit PTX instead")
    placed = placement.place(kernel)
    blocks, named = _allocated(without_wmma(kernel), placed)
    instructions = with_controls(_laid_out(blocks, arch), arch, named)
    instructions += _padding(len(instructions))
    cells = (cell for instruction in instructions for cell in (*instruction.reads, *instruction.writes))
    count = max((number + 1 for file, number in cells if file == "R"), default=1) + SPARE_REGISTERS
    entry = entry_name(kernel)
    cubin = write_cubin(entry, arch, instructions, count, placed)
    arguments = tuple(Argument(size, ((name, 0),)) for name, (_, size) in placed.arguments.items())
    return Compiled(entry, arch, tuple(instructions), count, cubin, arguments)


def _allocated(kernel: Kernel, placed: placement.Placement) -> tuple[list[Block], frozenset[Cell]]:
    """The first code that fits, from the fastest to the one that needs the fewest registers."""
    limit = _register_limit(kernel)
    attempts: list[Reuse] = ["statements", "none"]
    if not kernel.manual:
        attempts.insert(0, "loops")
    for reuse in attempts:
        code, named = select(kernel, placed, reuse)
        code.blocks = reachable(code.blocks)
        drop_dead_code(code.blocks, code.arch)
        if Liveness(code.blocks).peak() > 2 * limit:
            continue
        registers.coalesce(code)
        orders = [code.blocks] if kernel.manual else [reordered(code.blocks, code.arch, limit), code.blocks]
        for code.blocks in orders:
            with suppress(registers.TooFewRegistersError):
                return registers.allocate(code, named, limit - SPARE_REGISTERS), named
    message = f"{kernel.name} needs more than the {limit} registers that each thread of its block can have"
    raise InputError(message, kernel.span, "machine code never spills: keep fewer values alive, or use a smaller block")


def _register_limit(kernel: Kernel) -> int:
    target = TARGETS[kernel.target]
    try:
        x, y, z = (evaluate(extent, {}) for extent in kernel.contract.block)
    except (KeyError, ZeroDivisionError):
        return target.thread_registers
    threads = min(max(x * y * z, 1), target.threads)
    share = target.card.block_registers // (threads + -threads % (WARP * _WARP_GRAIN))
    return min(share - share % _REGISTER_GRAIN, target.thread_registers)


def _laid_out(blocks: Sequence[Block], arch: str) -> list[Instruction]:
    """One run of instructions, whose targets are addresses."""
    code: list[Instruction] = []
    addresses = {}
    for block in blocks:
        addresses[block.label] = len(code) * INSTRUCTION_BYTES
        code += spaced(_without_markers(block.code), arch)

    def resolved(instruction: Instruction) -> Instruction:
        if "target" not in instruction.operands:
            return instruction
        target = Immediate(addresses[instruction.number("target")])
        return replace(instruction, operands={**instruction.operands, "target": target})

    return [resolved(instruction) for instruction in code]


def _without_markers(code: Sequence[Instruction]) -> list[Instruction]:
    """A NOP carries the author's waits or stall. It hands them to the instruction that they were written for."""
    result: list[Instruction] = []
    for instruction in code:
        last, control = result[-1] if result else None, instruction.control
        if last and last.name == "NOP" and not last.control.stall:
            result[-1] = replace(instruction, control=replace(control, waits=control.waits | last.control.waits))
        elif last and instruction.name == "NOP" and control.stall and last.span == instruction.span:
            result[-1] = replace(last, control=replace(last.control, stall=control.stall))
        else:
            result.append(instruction)
    return result


def _padding(count: int) -> Iterator[Instruction]:
    yield Instruction("BRA", frozenset(), {"target": Immediate(count * INSTRUCTION_BYTES)}, PT, UNSCHEDULED)
    for _ in range(-(count + 1) % _PREFETCHED + _PREFETCHED):
        yield Instruction("NOP", frozenset(), {}, PT, UNSCHEDULED)
