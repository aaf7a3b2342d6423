"""The paths between basic blocks, and which registers hold a value that is still needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from certify.emit.sass.code import Block
from certify.spec.sass.model import FIRST_VIRTUAL, PT, Cell, Instruction
from certify.spec.sass.timing import unit


def successors(blocks: Sequence[Block]) -> dict[Block, list[Block]]:
    by_label = {block.label: block for block in blocks}
    found: dict[Block, list[Block]] = {}
    for position, block in enumerate(blocks):
        last = block.code[-1] if block.code else None
        ends = last is not None and last.name in ("BRA", "EXIT") and last.guard == PT
        found[block] = [] if ends else list(blocks[position + 1 : position + 2])
        if last is not None and last.name == "BRA":
            found[block].append(by_label[last.number("target")])
    return found


def reachable(blocks: Sequence[Block]) -> list[Block]:
    """The other blocks are emptied. They stay, since a BSSY may name one."""
    following, seen, pending = successors(blocks), set(), [blocks[0]]
    while pending:
        if (block := pending.pop()) not in seen:
            seen.add(block)
            pending += following[block]
    return [block if block in seen else Block(block.label) for block in blocks]


def uses(instruction: Instruction) -> tuple[Cell, ...]:
    return instruction.reads + instruction.guard.cells


class Liveness:
    """An instruction that is not `needed` keeps none of its operands alive."""

    def __init__(
        self, blocks: Sequence[Block], needed: Callable[[Instruction, set[Cell]], bool] = lambda *_: True
    ) -> None:
        self._needed = needed
        self._writers = Counter(cell for block in blocks for i in block.code for cell in i.writes)
        following = successors(blocks)
        self.after: dict[Block, set[Cell]] = {block: set() for block in blocks}
        self.before: dict[Block, set[Cell]] = {}
        changed = True
        while changed:
            changed = False
            for block in reversed(blocks):
                after = {cell for successor in following[block] for cell in self.before.get(successor, ())}
                if after != self.after[block] or block not in self.before:
                    self.after[block], self.before[block], changed = after, set(after), True
                    for _ in self.backwards(block, self.before[block]):
                        pass

    def kills(self, instruction: Instruction) -> tuple[Cell, ...]:
        """A guarded write leaves the old value alive, unless there can be none."""
        if instruction.guard == PT:
            return instruction.writes
        return tuple(cell for cell in instruction.writes if self._writers[cell] == 1 and cell[1] >= FIRST_VIRTUAL)

    def backwards(self, block: Block, live: set[Cell] | None = None) -> Iterator[tuple[Instruction, set[Cell]]]:
        """Each needed instruction from the last on, with what is alive after it."""
        live = set(self.after[block]) if live is None else live
        for instruction in reversed(block.code):
            if self._needed(instruction, live):
                yield instruction, live
                live.difference_update(self.kills(instruction))
                live.update(uses(instruction))

    def peak(self) -> int:
        """The most registers, predicates among them, that are alive at once."""
        return max(len(live) for block in self.after for _, live in self.backwards(block))


def drop_dead_code(blocks: Sequence[Block], arch: str) -> None:
    """A load stays even if its result is not used, since it may be the access that a proof is about."""

    def needed(instruction: Instruction, live: set[Cell]) -> bool:
        return unit(instruction, arch) in ("memory", "control") or not live.isdisjoint(instruction.writes)

    liveness = Liveness(blocks, needed)
    for block in blocks:
        block.code = [instruction for instruction, _ in liveness.backwards(block)][::-1]
