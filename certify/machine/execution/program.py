"""Lays structured control flow out in a line, so that lanes can wait at any step while others go on.

Running the earliest step first brings lanes back together: all jumps go forward, but for the one at a loop's end.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from certify.spec import ir
from certify.spec.ir import Assign, Block, Exit, Jump, Loop, Operand, Reg, Statement, Trap, reads, walk, writes
from certify.spec.records import record

_Effect = (
    ir.Store | ir.Atomic | ir.Collective | ir.Product | ir.WideBarrier | ir.Setup | ir.Signal | ir.Await | ir.BulkCopy
)


@dataclass(slots=True)
class Label:
    step: int = 0


@record
class Step:
    """`enter` goes to the target where its guard fails, `leave` and `repeat` always do, and a jump where it holds."""

    kind: Literal["do", "enter", "leave", "repeat"]
    statement: Statement
    target: Label = field(default_factory=Label)


def floors(body: Iterable[Statement]) -> set[Statement]:
    """The multiply-adds with directed rounding whose bits go on into integer arithmetic, as in CUDA's `expf`.

    That is how a compiler takes a floor, so their rounding is meant, and is no error.
    """
    assigns = [s for s in walk(body) if isinstance(s, Assign)]
    if not (directed := [s for s in assigns if s.op.name == "fma" and s.op.mode]):
        return set()
    arithmetic = (
        s for s in assigns if s.op.type.is_integer and s.op.name in ("shl", "mul", "mad", "add", "sub", "and")
    )
    numbers: set[Operand] = {arg for s in arithmetic for arg in s.args}
    while more := {s.args[0] for s in assigns if s.op.name == "mov" and s.dst in numbers} - numbers:
        numbers |= more
    return {s for s in directed if s.dst in numbers}


Slice = tuple[set[Statement], list[Reg]]


def deciding(loop: Loop, effects: bool) -> Slice:
    """The statements that bear on whether a loop goes round again, and the registers that they use.

    With `effects`, whatever can reach memory or another thread is taken to bear on it.
    """
    chosen: set[Statement] = set()
    regs: dict[Reg, None] = {}

    def visit(body: Iterable[Statement], idle: frozenset[str]) -> bool:
        """`idle` are the labels of blocks with nothing of interest in them, so far."""
        found = False
        for s in body:
            if isinstance(s, Block | Loop):
                matters = visit(s.body, idle - {s.label} if s in chosen else idle | {s.label})
            elif isinstance(s, Jump):
                matters = s.label not in idle
            else:
                matters = isinstance(s, Exit | Trap) or any(reg in regs for reg in writes(s))
                matters |= effects and isinstance(s, _Effect)
            if matters:
                found = True
                chosen.add(s)
                operands = (*reads(s), *([s.guard.reg] if s.guard else []))
                regs.update((operand, None) for operand in operands if isinstance(operand, Reg))
        return found

    known = -1
    while known < len(chosen) + len(regs):
        known = len(chosen) + len(regs)
        visit(loop.body, frozenset())
    return chosen, list(regs)


def flatten(body: Iterable[Statement]) -> dict[int, Step]:
    """The steps, numbered from 1."""
    steps: dict[int, Step] = {}

    def add(step: Step) -> int:
        steps[len(steps) + 1] = step
        return len(steps)

    def lay(statements: Iterable[Statement], labels: Mapping[str, Label]) -> None:
        for statement in statements:
            match statement:
                case Block():
                    end = Label()
                    add(Step("enter", statement, end))
                    lay(statement.body, {**labels, statement.label: end})
                    end.step = len(steps) + 1
                case Loop():
                    end, again = Label(), Label()
                    head = Label(add(Step("enter", statement, end)) + 1)
                    lay(statement.body, {**labels, statement.label: again})
                    add(Step("leave", statement, end))
                    again.step = add(Step("repeat", statement, head))
                    end.step = again.step + 1
                case Jump():
                    add(Step("do", statement, labels[statement.label]))
                case _:
                    add(Step("do", statement))

    lay(body, {})
    return steps
