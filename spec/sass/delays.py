"""The least delays that `hazard` asks for. The scheduler keeps to `timing`, which is never less."""

from __future__ import annotations

from certify.spec.sass import timing
from certify.spec.sass.model import Cell, Instruction, Register

_QUEUES = {
    **dict.fromkeys(("LDS", "LDSM", "STS", "ATOMS", "SHFL"), "shared"),
    **dict.fromkeys(("LDG", "LDGSTS", "STG", "RED", "ATOMG"), "global"),
    **dict.fromkeys(("MUFU", "I2F", "F2I", "F2F", "FRND", "POPC", "BREV", "FLO", "FCHK"), "functions"),
    "B2R": "barriers",
    "S2UR": "specials",
}
ORDERED_RESULTS = frozenset({"shared", "functions", "doubles", "barriers", "specials"})
"""The queues whose results also arrive in order."""
_SELDOM_SEEN = ("CS2R", "P2R", "VOTE")
_QUICKEST = 4
"""The cycles that a result takes within its own unit."""
_MATRIX_HALVES_TO = {"memory": 7, "slow": 6, "control": 7}


def queue(instruction: Instruction, arch: str) -> str:
    """The instructions of a queue read their operands in the order of issue. The empty name is no queue."""
    if arch == "sm_86" and timing.unit(instruction, arch) in ("slow", "double"):
        wide = instruction.name[0] == "D" or any(name.endswith("64") for name in instruction.modifiers)
        return "doubles" if wide else _QUEUES.get(instruction.name, "")
    return _QUEUES.get(instruction.name, "")


def drains(instruction: Instruction, earlier: Instruction) -> bool:
    """Whether the earlier one has read all its operands once this has been executed."""
    is_access = _QUEUES.get(earlier.name) in ("shared", "global") and earlier.name != "LDGSTS"
    return instruction.name in ("BAR", "MEMBAR") and is_access


def kept(instruction: Instruction) -> list[Cell]:
    """The registers that it asks the reuse cache to keep."""
    roles = "acb" if instruction.name == "DADD" else "abc"
    operands = (instruction.operands.get(role) for k, role in enumerate(roles) if instruction.control.reuse >> k & 1)
    return [cell for operand in operands if isinstance(operand, Register) for cell in operand.cells]


def latency(producer: Instruction, consumer: Instruction, cell: Cell, arch: str) -> tuple[int, bool]:
    """The cycles, and whether fewer are taken to be wrong. Otherwise they are only the fewest that ptxas leaves."""
    source, sink, usual = timing.unit(producer, arch), timing.unit(consumer, arch), timing.latency
    if "desc" in consumer.operands and cell in consumer.register("desc").cells and producer.name == "ULDC":
        return 2, True
    if "tensor" in (source, sink):
        return usual(producer, consumer, cell, arch), False
    if producer.name == "R2UR":
        return 13 if sink == "memory" else 6, False
    if source == "uniform":
        return 2 if producer.name in ("ULDC", "UMOV") else 4 if sink == "uniform" else 6, False
    if "double" in (source, sink):
        guards = cell in consumer.guard.cells
        return min(usual(producer, consumer, cell, arch), timing.GUARD_LATENCY if guards else 6), False
    if producer.name == "HFMA2.MMA" and consumer.name != "HFMA2.MMA":
        if not producer.reads:
            return 5, False
        # The 8 was measured into the arithmetic units. The others read their operands later than they issue.
        return (_MATRIX_HALVES_TO[sink], False) if sink in _MATRIX_HALVES_TO else (8, True)
    if consumer.name == "HFMA2.MMA" and cell[0] == "R":
        return 6, producer.name != "HFMA2.MMA"
    if cell[0] == "R" and sink in ("slow", "control"):
        return _QUICKEST, producer.name not in _SELDOM_SEEN
    if producer.name in _SELDOM_SEEN:
        return usual(producer, consumer, cell, arch), False
    cycles = usual(producer, consumer, cell, arch)
    if arch == "sm_90" and cell[0] == "R":
        # A wide product takes two passes: its low word is done after the first, and the second takes the high addend.
        early = producer.name == "IMAD.WIDE" and cell == producer.register("d").cells[0] and sink == "alu"
        roles = [role for role, o in consumer.operands.items() if isinstance(o, Register) and cell in o.cells]
        late = consumer.name in ("IMAD.WIDE", "IMAD.HI") and set(roles) <= {"c", "d"} and cell[1] % 2 == 1
        cycles -= 2 * (early or late)
    return cycles, True


def is_surely_early(producer: Instruction, cycles: int) -> bool:
    """Where `latency` is not certain: a result that was measured to be slow cannot beat the quickest."""
    return producer.name == "HFMA2.MMA" and bool(producer.reads) and cycles < _QUICKEST


def overwrite_latency(first: Instruction, second: Instruction, arch: str) -> int:
    """A result that takes long must not land after that of a quick instruction behind it."""
    if first.name == "HMMA":
        return timing.product_latency(first)
    long = timing.unit(first, arch) == "double" or (first.name == "HFMA2.MMA" and first.reads)
    return 4 if long and first.name[0] != second.name[0] else 1


def pause(first: Instruction, second: Instruction | None, arch: str) -> int:
    """The fewest cycles that ptxas leaves after a branch or a barrier. Without `second`, the most of those."""
    if first.name == "HMMA":
        spoils = second is None or (not timing.is_variable(second, arch) and set(second.writes) & set(first.reads))
        return timing.TENSOR_OPERANDS if spoils else 1
    if first.name == "DEPBAR":
        return 4
    if first.name not in ("BRA", "EXIT", "BAR"):
        return 1
    overlaps = first.name == "BAR" and second and timing.unit(second, arch) not in ("memory", "control")
    return 1 if overlaps else timing.least_stall(first, arch)
