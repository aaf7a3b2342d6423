"""How long results take: the cycles that stalls must cover, and what only a scoreboard can wait for.

A latency is the sum of the stalls from the producer up to, but not including, the consumer.
"""

from __future__ import annotations

from certify.spec.sass.forms import Unit
from certify.spec.sass.model import Cell, Instruction
from certify.spec.sass.table import forms_named

SCOREBOARD_DELAY = 2
"""A wait misses a scoreboard that was set fewer cycles before it."""
GUARD_LATENCY = 13
LONGEST_LATENCY = 15
TENSOR_OPERANDS = 7
"""The cycles for which a product's operands must stay as they are, before it issues and after."""
_PIPELINED = ("alu", "fma", "half")


def unit(instruction: Instruction, arch: str) -> Unit:
    return forms_named(instruction.name, instruction.modifiers, arch)[0].unit


def is_variable(instruction: Instruction, arch: str) -> bool:
    """Whether it reads its R operands and writes its results at no fixed time.

    Its results are ready once its write scoreboard is waited for, and its R operands are free once either of its
    scoreboards is. Its guard, predicates and uniform registers are read as it issues.
    """
    kind = unit(instruction, arch)
    return kind in ("slow", "memory") or (kind == "double" and arch == "sm_86")


def latency(producer: Instruction, consumer: Instruction, cell: Cell, arch: str) -> int:
    """From a producer that is not variable to a consumer that reads `cell`, as an operand or as its guard."""
    source, sink = unit(producer, arch), unit(consumer, arch)
    if source == "tensor":
        return product_latency(producer)
    if source == "uniform":
        return (6 if arch == "sm_86" else 2) if sink == "memory" else 13
    if cell[0] == "P" and (cell in consumer.guard.cells or sink not in _PIPELINED):
        return LONGEST_LATENCY if source == "double" else GUARD_LATENCY
    if source == "double":
        return 8 if sink == "double" else 13
    if sink == "tensor":
        return TENSOR_OPERANDS
    if sink == "double":
        return 6
    if "F32" in producer.modifiers and source == "half":
        return 5
    if producer.name in ("IMAD.WIDE", "IMAD.HI") and consumer.name in ("IMAD.WIDE", "IMAD.HI") and arch == "sm_86":
        return 6
    return 4 if source == sink else 5


def product_latency(product: Instruction) -> int:
    """The only one that is longer than `LONGEST_LATENCY`."""
    return 24 if "16816" in product.modifiers else 16


def overwrite_latency(first: Instruction, second: Instruction, arch: str) -> int:
    """From an instruction that is not variable to another that writes the same cell, so that they land in order."""
    source, sink = unit(first, arch), unit(second, arch)
    return 1 if source == sink else 8 if source == "double" else 2


def least_stall(instruction: Instruction, arch: str) -> int:
    """What ptxas leaves after an instruction, whatever follows."""
    if instruction.name in ("HMMA", "LDGDEPBAR"):
        return 8 if instruction.name == "HMMA" else SCOREBOARD_DELAY
    if instruction.name in ("BAR", "MEMBAR", "CGAERRBAR"):
        return 6
    return 5 if unit(instruction, arch) == "control" and instruction.name not in ("NOP", "BSSY") else 1
