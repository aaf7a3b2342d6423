"""The least delays that `hazard` asks for. The scheduler keeps to `timing`, which is never less."""

from __future__ import annotations

from certify.spec.sass import timing
from certify.spec.sass.model import Cell, Instruction, Register

_QUEUES = {
    **dict.fromkeys(("LDS", "STS", "ATOMS", "SHFL"), "shared"),
    **dict.fromkeys(("LDG", "STG", "RED", "ATOMG"), "global"),
}
ORDERED_RESULTS = frozenset({"shared"})
"""The queues whose results also arrive in order."""
_SELDOM_SEEN = ("HFMA2.MMA", "CS2R", "P2R", "VOTE")


def queue(instruction: Instruction) -> str:
    """The instructions of a queue read their operands in the order of issue. The empty name is no queue."""
    return _QUEUES.get(instruction.name, "")


def kept(instruction: Instruction) -> list[Cell]:
    """The registers that it asks the reuse cache to keep."""
    roles = "acb" if instruction.name == "DADD" else "abc"
    operands = (instruction.operands.get(role) for k, role in enumerate(roles) if instruction.control.reuse >> k & 1)
    return [cell for operand in operands if isinstance(operand, Register) for cell in operand.cells]


def latency(producer: Instruction, consumer: Instruction, cell: Cell, arch: str) -> tuple[int, bool]:
    """The cycles, and whether fewer are taken to be wrong. Otherwise they are only the fewest that ptxas leaves."""
    source, sink, usual = timing.unit(producer, arch), timing.unit(consumer, arch), timing.latency
    if "desc" in consumer.operands and cell in consumer.register("desc").cells and producer.name == "ULDC":
        return usual(producer, consumer, cell, arch), True
    if source == "uniform":
        return 2 if producer.name in ("ULDC", "UMOV") else 4 if sink == "uniform" else 6, False
    if "double" in (source, sink) or producer.name in _SELDOM_SEEN:
        return min(usual(producer, consumer, cell, arch), 4 if sink == source else 15), False
    if cell[0] == "R" and sink == "slow":
        return 4, True
    cycles = usual(producer, consumer, cell, arch)
    if arch == "sm_90" and cell[0] == "R":
        # A wide product takes two passes: its low word is done after the first, and the second takes the high addend.
        early = producer.name == "IMAD.WIDE" and cell == producer.register("d").cells[0] and sink == "alu"
        roles = [role for role, o in consumer.operands.items() if isinstance(o, Register) and cell in o.cells]
        late = consumer.name in ("IMAD.WIDE", "IMAD.HI") and set(roles) <= {"c", "d"} and cell[1] % 2 == 1
        cycles -= 2 * (early or late)
    return cycles, True


def overwrite_latency(first: Instruction, second: Instruction, arch: str) -> int:
    return timing.overwrite_latency(first, second, arch) if timing.unit(first, arch) == "double" else 1


def pause(first: Instruction, second: Instruction | None, arch: str) -> int:
    """The fewest cycles that ptxas leaves after a branch or a barrier. Without `second`, the most of those."""
    if first.name in ("WARPSYNC", "BSYNC") or timing.unit(first, arch) != "control":
        return 1
    overlaps = first.name == "BAR" and second and timing.unit(second, arch) not in ("memory", "control")
    return 1 if overlaps else timing.least_stall(first, arch)
