"""Keeps the predicates that a loop changes in 32-bit registers, to steer clear of a fault in ptxas.

ptxas 13.0 and 13.1 take a predicate that was tested before a loop to be the same inside it, although the loop writes
it. They do not for a word. 13.2 is free of the fault, but the driver chooses which one compiles our PTX.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from certify.spec import ir
from certify.spec.ops import Op
from certify.spec.types import U32

_ZERO, _ONE = ir.Const(0, 32), ir.Const(1, 32)


def in_words(body: Sequence[ir.Statement]) -> tuple[ir.Statement, ...]:
    statements = list(ir.walk(body))
    writes = Counter(reg for s in statements for reg in ir.writes(s) if reg.bits == 1)
    looped = (
        reg for loop in statements if isinstance(loop, ir.Loop) for s in ir.walk(loop.body) for reg in ir.writes(s)
    )
    return tuple(_rewritten(body, {reg: ir.Reg(f"{reg.name} word", 32) for reg in looped if writes[reg] > 1}))


def _rewritten(body: Sequence[ir.Statement], words: Mapping[ir.Reg, ir.Reg]) -> Iterator[ir.Statement]:
    for s in body:
        used = (s.guard.reg, *ir.reads(s), *ir.writes(s)) if s.guard else ir.reads(s)
        for reg in dict.fromkeys(reg for reg in used if isinstance(reg, ir.Reg) and reg in words):
            yield ir.Assign(reg, Op("cmp", U32, mode="ne"), (words[reg], _ZERO), span=s.span)
        yield replace(s, body=tuple(_rewritten(s.body, words))) if isinstance(s, ir.Block | ir.Loop) else s
        for reg in (reg for reg in ir.writes(s) if reg in words):
            yield ir.Assign(words[reg], Op("select", U32), (_ONE, _ZERO, reg), span=s.span)
