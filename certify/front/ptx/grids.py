"""Puts a barrier of the grid in the place of the steps of `grid.sync()`.

The driver gives a cooperative launch a workspace, which only that routine uses. Between two block barriers, a block's
first thread counts the block in there, and polls until all have been counted.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from certify.front.ptx.builder import Builder
from certify.spec import ir
from certify.spec.ops import Op
from certify.spec.types import PRED, U32

_WHOLE = (
    "What the kernel does with the workspace of a cooperative launch is `grid.sync()`, which orders the whole grid."
)
_Body = tuple[ir.Statement, ...]


def with_grid_barriers(b: Builder, body: _Body) -> _Body:
    if not b.workspace:
        return body
    derived: set[ir.Operand] = set(b.workspace)
    assigns = [s for s in ir.walk(body) if isinstance(s, ir.Assign)]
    while more := {s.dst for s in assigns if not derived.isdisjoint(s.args)} - derived:
        derived |= more
    return _Folding(b, derived).body(body)


class _Folding:
    def __init__(self, b: Builder, derived: set[ir.Operand]) -> None:
        self._b, self._derived = b, derived

    def _is_its(self, s: ir.Statement) -> bool:
        return isinstance(s, ir.Access) and s.address in self._derived

    def body(self, body: Sequence[ir.Statement]) -> _Body:
        done, opened = list[ir.Statement](), None
        for s in body:
            if isinstance(s, ir.Barrier) and not (s.count or s.guard or s.dst):
                if opened is not None and (folded := self._folded(done[opened:], s)):
                    done[opened:] = folded
                opened = len(done) + 1
            done.append(s)
        return tuple(map(self._rest, done))

    def _rest(self, s: ir.Statement) -> ir.Statement:
        if isinstance(s, ir.Block | ir.Loop):
            return replace(s, body=self.body(s.body))
        if isinstance(s, ir.Assign | ir.Unmodelled) or self._derived.isdisjoint(ir.reads(s)):
            return s
        return ir.Unmodelled("this use of a cooperative launch's workspace", ir.writes(s), guard=s.guard, span=s.span)

    def _folded(self, between: Sequence[ir.Statement], after: ir.Barrier) -> list[ir.Statement]:
        """Nothing, unless what lies between the two barriers is one addition, one poll, and nothing else of note."""
        b, steps = self._b, list(ir.walk(between))
        effects = [s for s in steps if not isinstance(s, ir.Assign | ir.Block | ir.Loop | ir.Jump | ir.Fence)]
        loops, labels = (
            [s for s in steps if isinstance(s, ir.Loop)],
            {s.label for s in steps if isinstance(s, ir.Block | ir.Loop)},
        )
        if [type(s) for s in effects] != [ir.Atomic, ir.Load] or not all(map(self._is_its, effects)) or len(loops) != 1:
            return []
        if effects[1] not in ir.walk(loops) or any(s.label not in labels for s in steps if isinstance(s, ir.Jump)):
            return []
        span, counted, outer, b.code = after.span, b.temporary(1), b.code, []
        b.span = span

        def kept(s: ir.Statement) -> ir.Statement:
            if s is effects[0]:
                return ir.Assign(counted, Op("mov", PRED), (ir.Const(1, 1),), guard=s.guard, span=span)
            return (
                replace(s, body=tuple(kept(own) for own in s.body if own not in loops))
                if isinstance(s, ir.Block)
                else s
            )

        b.move(counted, ir.Const(0, 1))
        for reg in (reg for s in effects for reg in ir.writes(s)):
            b.move(reg, ir.Const(0, reg.bits))
        b.code += [kept(s) for s in between if s not in loops]
        place = b.compute(
            "add", U32, b.compute("add", U32, ir.Special("tid.x"), ir.Special("tid.y")), ir.Special("tid.z")
        )
        holds = b.compute("xor", PRED, counted, b.compute("cmp", U32, place, ir.Const(0, 32), mode="ne"))
        b.emit(ir.Require(holds, "just the first thread of a block counts it in at a grid's barrier", "", span=span))
        b.code += [ir.WideBarrier("grid", half, aligned=False, span=span) for half in ("arrive", "wait")]
        b.assumptions[_WHOLE] = None
        folded, b.code = [s for s in b.code if isinstance(s, ir.Statement)], outer
        return folded
