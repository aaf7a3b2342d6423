"""Reorders each basic block, so that loads start early and independent instructions fill the waits of others."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from certify.emit.sass.code import Block
from certify.emit.sass.liveness import Liveness, uses
from certify.spec.sass import timing
from certify.spec.sass.model import Cell, File, Instruction

_USUAL_DELAYS = {"LDG": 400, "ATOMG": 600, "LDS": 30, "LDSM": 30, "ATOMS": 60, "SHFL": 25, "S2R": 25}
_OTHER_DELAY = 20
_OPERAND_DELAY = 40
_SPACES = {"LDG": "global", "STG": "global", "ATOMG": "global", "RED": "global", "LDS": "shared", "STS": "shared"}
_SPACES |= {"ATOMS": "shared", "SHFL": "warp", "VOTE": "warp", "B2R": "warp"}
_SPACES |= dict.fromkeys(("LDSM", "LDGSTS", "LDGDEPBAR"), "shared")
_PACES = {"HMMA": ("tensor", 8), "LDSM": ("shared", 16), "LDGSTS": ("shared", 24)}
"""The unit that each keeps busy, and for about how many cycles. Bunched by kind, they would leave the other idle."""
_OCCUPANCY_STEPS = (32, 40, 48, 64, 80, 128, 168, 255)
"""The register counts past which fewer warps fit on a multiprocessor."""
_HEADROOM = 8
_PREDICATES = 5
_LONGEST_RUN = 1024
_Version = tuple[Cell, int]
"""A value: its cell, and the index of the instruction that wrote it."""


def reordered(blocks: Sequence[Block], arch: str, limit: int) -> list[Block]:
    """It keeps more values alive only where that costs no occupancy, and stays under `limit` registers."""
    liveness = Liveness(blocks)
    peak = max(sum(cell[0] == "R" for cell in live) for block in blocks for _, live in liveness.backwards(block))
    step = next((step for step in _OCCUPANCY_STEPS if step >= peak + _HEADROOM), limit)
    budget: dict[File, int] = {"R": min(step, limit) - _HEADROOM, "P": _PREDICATES}
    return [
        Block(block.label, [i for run in list(_runs(block, liveness, arch, budget))[::-1] for i in run])
        for block in blocks
    ]


def _runs(block: Block, liveness: Liveness, arch: str, budget: Mapping[File, int]) -> Iterator[list[Instruction]]:
    """From the last on, the stretches that end in a branch, a barrier or the like, each in its new order."""
    run: list[Instruction] = []
    after: set[Cell] = set()
    for instruction, live in liveness.backwards(block):
        if not run or timing.unit(instruction, arch) == "control" or len(run) == _LONGEST_RUN:
            yield _ordered(run[::-1], live, after, arch, budget)
            run, after = [], set(live)
        run.append(instruction)
    yield _ordered(run[::-1], liveness.before[block], after, arch, budget)


def _dependencies(run: Sequence[Instruction], arch: str) -> list[dict[int, int]]:
    """For each instruction, the later ones that must follow it, and by how many cycles they had better."""
    later: list[dict[int, int]] = [{} for _ in run]
    writer: dict[Cell | str, int] = {}
    readers: defaultdict[Cell | str, list[int]] = defaultdict(list)
    for k, instruction in enumerate(run):
        read: list[Cell | str] = [*uses(instruction)]
        written: list[Cell | str] = [*instruction.writes]
        if instruction.name in _SPACES and "CONSTANT" not in instruction.modifiers:
            plain = instruction.name in ("LDG", "LDS", "LDSM") and not any("STRONG" in m for m in instruction.modifiers)
            (read if plain else written).append(_SPACES[instruction.name])
        read += ["global"] * (instruction.name == "LDGSTS")
        before = [j for place in written for j in (*readers.pop(place, ()), writer.get(place)) if j is not None]
        for j in range(k) if timing.unit(instruction, arch) == "control" else before:
            # An operand stays in use for a while after its instruction has issued.
            in_use = run[j].name in ("LDSM", "LDGSTS") and not set(run[j].reads).isdisjoint(instruction.writes)
            later[j][k] = _OPERAND_DELAY if in_use else 1
        for place in read:
            if (j := writer.get(place, -1)) >= 0:
                delay = 1 if isinstance(place, str) else _delay(run[j], instruction, place, arch)
                later[j][k] = max(later[j].get(k, 1), delay)
            if place not in written:
                readers[place].append(k)
        writer.update(dict.fromkeys(written, k))
    return later


def _delay(producer: Instruction, consumer: Instruction, cell: Cell, arch: str) -> int:
    if timing.is_variable(producer, arch):
        return _USUAL_DELAYS.get(producer.name, _OTHER_DELAY)
    return timing.latency(producer, consumer, cell, arch)


def _versions(
    run: Sequence[Instruction], before: set[Cell], after: set[Cell]
) -> tuple[list[set[_Version]], list[set[_Version]], set[_Version]]:
    """What each instruction reads, what it writes, and what outlives the run. A guarded write reads the old value."""
    current = dict.fromkeys(before, -1)
    reads, writes = [], []
    for k, instruction in enumerate(run):
        cells = uses(instruction) + (instruction.writes if instruction.guard.cells else ())
        reads.append({(cell, current[cell]) for cell in cells if cell in current})
        writes.append({(cell, k) for cell in instruction.writes})
        current.update(writes[-1])
    return reads, writes, {(cell, current[cell]) for cell in after if cell in current}


def _ordered(
    run: Sequence[Instruction], before: set[Cell], after: set[Cell], arch: str, budget: Mapping[File, int]
) -> list[Instruction]:
    later = _dependencies(run, arch)
    height = [0] * len(run)
    products = 0
    for k in reversed(range(len(run))):
        products += _PACES["HMMA"][1] * (run[k].name == "HMMA")
        own = _USUAL_DELAYS.get(run[k].name, 0) if run[k].writes else 0
        height[k] = max(
            [own, products * (run[k].name == "HMMA"), *(delay + height[j] for j, delay in later[k].items())]
        )
    waiting = Counter(j for edges in later for j in edges)
    reads, writes, kept = _versions(run, before, after)
    unread = Counter(version for versions in reads for version in versions) + Counter(kept)
    counts, ready = Counter(cell[0] for cell in before), {k: 0 for k in range(len(run)) if not waiting[k]}
    cycle, order, earliest = 0, [], [0] * len(run)
    paces = [_PACES.get(instruction.name if products else "", ("", 0)) for instruction in run]
    free: Counter[str] = Counter()

    def start(k: int) -> int:
        return max(ready[k], cycle, free[paces[k][0]])

    def growth(k: int) -> Counter[File]:
        change = Counter(cell[0] for cell, writer in writes[k] if unread[cell, writer])
        change.subtract(cell[0] for cell, writer in reads[k] if unread[cell, writer] == 1)
        return change

    def fits(k: int, file: File) -> bool:
        return (more := growth(k)[file]) <= 0 or counts[file] + more <= budget[file]

    while ready:
        first, ranked = min(ready), sorted(ready, key=lambda k: (start(k), -height[k], k))
        # With predicates short, guarded loads go on in the author's order without waiting for each other.
        soon = min((k for k in ready if ready[k] <= cycle + _OTHER_DELAY), default=first)
        k = next(k for k in ranked if k == first or (fits(k, "R") and (k == soon or fits(k, "P"))))
        cycle = start(k)
        free[paces[k][0]] = cycle + paces[k][1]
        del ready[k]
        order.append(run[k])
        counts.update(growth(k))
        unread.subtract(reads[k])
        for j, delay in later[k].items():
            earliest[j] = max(earliest[j], cycle + delay)
            waiting[j] -= 1
            if not waiting[j]:
                ready[j] = earliest[j]
        cycle += 1
    return order
