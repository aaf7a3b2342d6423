"""Puts a wait in the place of each loop that does nothing but test an mbarrier until that passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from certify.spec import ir
from certify.spec.ops import Op
from certify.spec.types import PRED, integer

_Body = tuple[ir.Statement, ...]
_MOST_STATEMENTS, _MOST_PATHS, _END = 200, 2000, ""
_CONSTANT: dict[tuple[str, str], Callable[..., int]] = {
    ("mov", ""): lambda a: a,
    ("not", ""): lambda a: ~a,
    ("and", ""): lambda a, b: a & b,
    ("or", ""): lambda a, b: a | b,
    ("xor", ""): lambda a, b: a ^ b,
    ("select", ""): lambda a, b, c: a if c else b,
    ("cmp", "eq"): lambda a, b: a == b,
    ("cmp", "ne"): lambda a, b: a != b,
}
"""What compilers do to the result of a test."""


class _Path(NamedTuple):
    known: dict[ir.Operand, int]
    passed: bool = False
    tested: bool = False
    """In this pass of the innermost loop."""


class _TooMany(Exception):
    pass


def with_waits(body: _Body) -> _Body:
    if not any(isinstance(s, ir.Await) for s in ir.walk(body)):
        return body
    body = _folded(body, _all_uses(body))
    return _without_clocks(body, _all_uses(body))


def _all_uses(body: _Body) -> Counter[ir.Operand]:
    return Counter(operand for s in ir.walk(body) for operand in _uses(s))


def _without_clocks(body: _Body, uses: Counter[ir.Operand]) -> _Body:
    """A loop that backs off has read the time before it, which is now of no use."""
    kept = (s for s in body if not (isinstance(s, ir.Unmodelled) and s.pure and not any(map(uses.get, s.dsts))))
    return tuple(
        replace(s, body=_without_clocks(s.body, uses)) if isinstance(s, ir.Block | ir.Loop) else s for s in kept
    )


def _uses(s: ir.Statement) -> tuple[ir.Operand, ...]:
    return (*ir.reads(s), *([s.guard.reg] if s.guard else []))


def _folded(body: _Body, uses: Counter[ir.Operand]) -> _Body:
    def each(s: ir.Statement) -> ir.Statement:
        if isinstance(s, ir.Loop) and (wait := _as_wait(s, uses)):
            return ir.Block(s.label, wait, guard=s.guard, span=s.span)
        return replace(s, body=_folded(s.body, uses)) if isinstance(s, ir.Block | ir.Loop) else s

    return tuple(map(each, body))


def _as_wait(loop: ir.Loop, uses: Counter[ir.Operand]) -> _Body:
    """It is left just when a test has passed, always by one way, and with the same constants in what is used later."""
    steps = list(ir.walk(loop.body))
    tests = [s for s in steps if isinstance(s, ir.Await) and s.dst]
    idle = (isinstance(s, ir.Assign | ir.Block | ir.Loop | ir.Jump) or getattr(s, "pure", False) for s in steps)
    if not tests or len(steps) > _MOST_STATEMENTS or sum(idle) + len(tests) < len(steps):
        return ()
    writes = Counter(reg for s in steps for reg in ir.writes(s))
    fixed = list(_invariant(loop.body, writes))
    changing = writes.keys() - {s.dst for s in fixed}
    if len({(s.barrier, s.phase, s.scope) for s in tests}) > 1 or not changing.isdisjoint(ir.reads(tests[0])):
        return ()
    inside = Counter(operand for s in steps for operand in _uses(s))
    later = [reg for reg in writes if reg in changing and uses[reg] > inside[reg]]
    try:
        ends = list(_Paths().through([replace(loop, guard=None)], _Path({})))
    except _TooMany:
        return ()
    ways = {(label, path.passed, *(path.known.get(reg) for reg in later)) for label, path in ends}
    if len(ways) != 1:
        return ()
    ((label, passed, *values),) = ways
    if not passed or None in values:
        return ()
    results = (
        ir.Assign(
            reg,
            Op("mov", PRED if reg.bits == 1 else integer(reg.bits, False)),
            (ir.Const(ends[0][1].known[reg], reg.bits),),
            span=loop.span,
        )
        for reg in later
    )
    leave = [ir.Jump(ends[0][0], span=loop.span)] if label != _END else []
    return (*fixed, replace(tests[0], dst=None, guard=None), *results, *leave)


def _invariant(body: Sequence[ir.Statement], writes: Counter[ir.Reg]) -> Iterator[ir.Assign]:
    """The assignments that every pass starts with, and that give the same each time."""
    same, read = set[ir.Operand](), set[ir.Operand]()
    for s in ir.walk(body):
        if isinstance(s, ir.Jump | ir.Await) or (s.guard and not isinstance(s, ir.Assign)):
            return
        read.update(_uses(s))
        is_alone = isinstance(s, ir.Assign) and not s.guard and writes[s.dst] == 1 and s.dst not in read
        if isinstance(s, ir.Assign) and is_alone and all(arg in same or arg not in writes for arg in s.args):
            same.add(s.dst)
            yield s


class _Paths:
    def __init__(self) -> None:
        self._left = _MOST_PATHS

    def through(self, body: Sequence[ir.Statement], path: _Path) -> Iterator[tuple[str, _Path]]:
        """Each way out, with the label that it jumps to. Raises _TooMany, also if a loop goes on but for a failure."""
        self._left -= 1
        if self._left < 0:
            raise _TooMany
        if not body:
            yield _END, path
            return
        s = body[0]
        holds = path.known.get(s.guard.reg) if s.guard else None
        taken = [True] if not s.guard else [True, False] if holds is None else [bool(holds) != s.guard.negated]
        for label, after in (end for does in taken for end in (self._step(s, path) if does else [(_END, path)])):
            yield from self.through(body[1:], after) if label == _END else [(label, after)]

    def _step(self, s: ir.Statement, path: _Path) -> Iterator[tuple[str, _Path]]:
        written = {reg for own in ir.walk([s]) for reg in ir.writes(own)}
        known = {reg: value for reg, value in path.known.items() if reg not in written}
        match s:
            case ir.Jump():
                yield s.label, path
            case ir.Block():
                yield from ((_END if label == s.label else label, end) for label, end in self.through(s.body, path))
            case ir.Loop():
                for label, end in self.through(s.body, path._replace(known=known, tested=False)):
                    if label != s.label:
                        yield label, end
                    elif end.passed or not end.tested:
                        raise _TooMany
            case ir.Await(dst=ir.Reg() as dst):
                yield from (
                    (_END, _Path(known | {dst: result}, path.passed or bool(result), True)) for result in (0, 1)
                )
            case ir.Assign():
                args = [
                    arg.value % (1 << arg.bits) if isinstance(arg, ir.Const) else path.known.get(arg) for arg in s.args
                ]
                does = _CONSTANT.get((s.op.name, s.op.mode)) if None not in args and not s.op.type.is_float else None
                yield _END, path._replace(known=known | {s.dst: does(*args) % (1 << s.dst.bits)} if does else known)
            case _:
                yield _END, path._replace(known=known)
