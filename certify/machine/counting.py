"""Shows by arithmetic that a counting loop never ends for one lane, however long its state takes to repeat.

Each register is followed through one pass as `start + t * step`, for all passes t at once and modulo its width.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from certify.machine.arrays import width
from certify.machine.lanes import LANES, constant
from certify.machine.values import Value
from certify.spec.ir import Assign, Block, Jump, Loop, Operand, Reg, Statement
from certify.spec.meanings import apply, result_bits
from certify.spec.ops import Op


@dataclass(frozen=True, slots=True)
class _Line:
    start: int
    step: int
    bits: int


class _Irregular(Exception):
    """Some pass may take another path."""


_State = dict[Reg, _Line | None]


def endless(
    loop: Loop, deciding: set[Statement], registers: Mapping[Reg, Value], fixed: Callable[[Operand], Value]
) -> int:
    """The passes after which the state repeats, or 0 where that was not shown."""

    def follow(before: _State) -> _State:
        after = dict(before)
        if _run(loop.body, deciding, after, fixed) != loop.label:
            raise _Irregular
        return after

    first: _State = {reg: _line(value) for reg, value in registers.items()}
    try:
        second, guess = follow(first), dict(first)
        for reg, line in first.items():
            later = second[reg]
            guess[reg] = line and later and _Line(line.start, (later.start - line.start) % (1 << reg.bits), reg.bits)
        while True:
            after = follow(guess)
            wrong = [reg for reg, line in guess.items() if line and after[reg] != _next(line)]
            if not wrong:
                return max(((1 << x.bits) // (x.step & -x.step) for x in guess.values() if x and x.step), default=1)
            guess.update(dict.fromkeys(wrong))
    except _Irregular:
        return 0


def _next(line: _Line) -> _Line:
    return _Line((line.start + line.step) % (1 << line.bits), line.step, line.bits)


def _line(value: Value) -> _Line | None:
    uncertain = value.tags.keys() & {"undefined", "doubt", "inexact"}
    return None if uncertain else _Line(int(value.bits[0]), 0, width(value.bits))


def _run(
    body: Iterable[Statement], deciding: set[Statement], state: _State, fixed: Callable[[Operand], Value]
) -> str | None:
    """The label of the jump that leaves the body, if one does."""
    for statement in body:
        if statement not in deciding:
            continue
        if statement.guard:
            guard = state[statement.guard.reg]
            if guard is None or guard.step:
                raise _Irregular
            if bool(guard.start) == statement.guard.negated:
                continue
        match statement:
            case Assign():
                args = [state[a] if isinstance(a, Reg) else _line(fixed(a)) for a in statement.args]
                lines = [arg for arg in args if arg]
                state[statement.dst] = _apply(statement.op, lines) if len(lines) == len(args) else None
            case Jump():
                return statement.label
            case Block():
                label = _run(statement.body, deciding, state, fixed)
                if label not in (None, statement.label):
                    return label
            case _:
                raise _Irregular
    return None


def _apply(op: Op, args: Sequence[_Line]) -> _Line | None:
    def at(values: Iterable[int]) -> int:
        return int(apply(LANES, op, [constant(v, a.bits) for v, a in zip(values, args, strict=True)])[0])

    source, bits, start = op.source or op.type, result_bits(op), at(a.start for a in args)
    moving = [i for i, a in enumerate(args) if a.step]
    if op.name == "div" or op.name == "rem" or op.flags:
        return None
    if not moving:
        return _Line(start, 0, bits)
    if op.name != "mov" and not (source.is_integer and op.type.is_integer):
        return None
    if op.name == "cmp":
        return _Line(start, 0, 1) if _steady(op, args, at) else None
    linear = (
        op.name in ("mov", "add", "sub", "neg", "low")
        or (op.name in ("mul", "mad") and moving[:2] != [0, 1])
        or (op.name == "shl" and moving == [0])
        or (op.name == "convert" and bits <= source.bits)
    )
    return _Line(start, (at(a.start + a.step for a in args) - start) % (1 << bits), bits) if linear else None


def _steady(op: Op, args: Sequence[_Line], at: Callable[[Iterable[int]], int]) -> bool:
    """Whether a comparison comes out the same in every pass."""
    a, b = args
    if op.mode in ("eq", "ne"):
        step = (a.step - b.step) % (1 << a.bits)
        return not step or (a.start - b.start) % (step & -step) != 0

    def ends(line: _Line) -> tuple[int, int]:
        if not line.step:
            return line.start, line.start
        gap = line.step & -line.step
        return op.type.least + line.start % gap, op.type.greatest + 1 - gap + line.start % gap

    return len({at((x, y)) for x in ends(a) for y in ends(b)}) == 1
