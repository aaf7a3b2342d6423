"""Gives each virtual register a machine register, by colouring the graph of those that are alive together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from certify.emit.sass.code import GROUP, Block, Code, copied, group_of, renamed
from certify.emit.sass.liveness import Liveness, uses
from certify.spec.sass.model import CONSTANT_CELL, FIRST_VIRTUAL, RZ, Cell, Immediate, Instruction

Conflicts = defaultdict[Cell, set[Cell]]


class TooFewRegistersError(Exception):
    pass


def _conflicts(blocks: Sequence[Block]) -> Conflicts:
    liveness = Liveness(blocks)
    conflicts: Conflicts = defaultdict(set)
    for block in blocks:
        for instruction, live in liveness.backwards(block):
            copy, written = copied(instruction), instruction.writes
            others = live.union(written) - {copy[1] if copy else None}
            for cell in written:
                rivals = {other for other in others if other[0] == cell[0] and other != cell}
                conflicts[cell] |= rivals
                for other in rivals:
                    conflicts[other].add(cell)
    return conflicts


def coalesce(code: Code) -> None:
    """Gives the two sides of a copy one name where they never hold different values at once."""
    conflicts = _conflicts(code.blocks)
    merged: dict[Cell, Cell] = {}

    def find(cell: Cell) -> Cell:
        while cell in merged:
            cell = merged[cell]
        return cell

    def width(cell: Cell) -> int:
        return code.widths[group_of(cell)] if cell[1] >= FIRST_VIRTUAL else FIRST_VIRTUAL

    copies = [copy for block in code.blocks for instruction in block.code if (copy := copied(instruction))]
    for copy in sorted(copies, key=lambda copy: min(copy)[1] >= FIRST_VIRTUAL):
        small, large = sorted(map(find, copy), key=width)
        size, shift = width(small), large[1] - small[1]
        if size > GROUP or shift % size or group_of(small) == group_of(large):
            continue
        pairs = [((small[0], n), (small[0], n + shift)) for n in range(group_of(small), group_of(small) + size)]
        if all(to[1] < RZ.number or to[1] >= FIRST_VIRTUAL for _, to in pairs) and not any(
            to in conflicts[cell] for cell, to in pairs
        ):
            for cell, to in pairs:
                merged[cell] = to
                for other in conflicts.pop(cell):
                    conflicts[other].add(to)
                    conflicts[to].add(other)
    for block in code.blocks:
        block.code = list(_without_idle_copies([renamed(i, lambda cell: find(cell)[1]) for i in block.code]))


def allocate(code: Code, named: frozenset[Cell], limit: int) -> list[Block]:
    """The blocks over the first `limit` machine registers. Those that the author `named` hold nothing else."""
    blocks, spilled = code.blocks, FIRST_VIRTUAL + GROUP * len(code.widths)
    while True:
        conflicts = _conflicts(blocks)
        places = _colour(code, blocks, conflicts, "P", frozenset(), CONSTANT_CELL["P"])
        if isinstance(places, dict):
            break
        crowd = [cell for cell in (places, *sorted(conflicts[places])) if cell[1] < spilled]
        if not crowd:
            raise TooFewRegistersError
        blocks = _in_register(code, blocks, max(crowd, key=lambda cell: len(conflicts[cell])))
    registers = _colour(code, blocks, conflicts, "R", named, limit)
    if not isinstance(registers, dict):
        raise TooFewRegistersError
    both = places | registers

    def place(cell: Cell) -> int:
        return both[group_of(cell)] + cell[1] % GROUP if cell[1] >= FIRST_VIRTUAL else cell[1]

    return [Block(block.label, list(_without_idle_copies([renamed(i, place) for i in block.code]))) for block in blocks]


def _without_idle_copies(code: Sequence[Instruction]) -> Iterator[Instruction]:
    return (instruction for instruction in code if not (copy := copied(instruction)) or copy[0] != copy[1])


def _colour(
    code: Code, blocks: Sequence[Block], conflicts: Conflicts, file: str, named: frozenset[Cell], limit: int
) -> dict[int, int] | Cell:
    """The first register of each group, or a cell for which none is left. Wide groups choose first."""
    instructions = [instruction for block in blocks for instruction in block.code]
    cells = (cell for i in instructions for cell in (*i.writes, *uses(i)) if cell[0] == file)
    groups = dict.fromkeys((cell[0], group_of(cell)) for cell in cells if cell[1] >= FIRST_VIRTUAL)
    partners: defaultdict[Cell, list[list[Cell]]] = defaultdict(list)
    for sources in (i.reads for i in instructions if i.name == "FFMA" and len(set(i.reads)) == 3):
        for cell in sources:
            partners[cell].append([other for other in sources if other != cell])
    places: dict[int, int] = {}
    top = 0

    def place(cell: Cell) -> int | None:
        if cell[1] < FIRST_VIRTUAL:
            return cell[1]
        return places[group_of(cell)] + cell[1] % GROUP if group_of(cell) in places else None

    def clashes(cell: Cell, number: int) -> int:
        """Registers lie in two banks, by parity, and three operands from one bank take a cycle more."""
        return sum(
            all((at := place(other)) is not None and at % 2 == number % 2 for other in pair) for pair in partners[cell]
        )

    for cell in sorted(groups, key=lambda cell: -code.widths[cell[1]]):
        size = code.widths[cell[1]]
        taken = {number - k for k in range(size) for _, number in named}
        taken |= {
            at - k for k in range(size) for other in conflicts[cell[0], cell[1] + k] if (at := place(other)) is not None
        }
        free = [start for start in range(0, limit - size + 1, size) if start not in taken]
        if not free:
            return cell
        near = [start for start in free if start <= max(top, free[0] + 1)]
        places[cell[1]] = min(near, key=lambda start: clashes(cell, start)) if size == 1 else free[0]
        top = max(top, places[cell[1]] + size - 1)
    return places


def _in_register(code: Code, blocks: Sequence[Block], predicate: Cell) -> list[Block]:
    """Keeps a predicate as 0 or 1 in a register, and in a fresh predicate around each instruction that names it."""
    register = code.fresh()

    def rewritten(instruction: Instruction) -> Iterator[Instruction]:
        read, written = predicate in uses(instruction), predicate in instruction.writes
        if not (read or written):
            yield instruction
            return
        stand_in, code.span = code.fresh(file="P"), instruction.span
        if read or instruction.guard.cells:
            yield code.instruction("ISETP.NE.AND", p=stand_in, a=register, b=RZ)
        yield renamed(instruction, lambda cell: stand_in.number if cell == predicate else cell[1])
        if written:
            yield code.instruction("SEL", d=register, a=RZ, b=Immediate(1), x=-stand_in)

    return [Block(block.label, [new for old in block.code for new in rewritten(old)]) for block in blocks]
