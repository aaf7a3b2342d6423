"""Rewrites a kernel so that each access in its trace is one instruction of the hardware.

The prover expands `ldmatrix` and `cp.async` into what they mean, which is not what they cost.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from certify.spec import ir
from certify.spec.ops import Op
from certify.spec.targets import WARP
from certify.spec.tensor.steps import LANE, Steps
from certify.spec.types import PRED, U32

Kinds = dict[ir.Statement, str]
"""What the accesses that stand for other instructions stand for."""
_ROWS, _ROW_BYTES = 8, 16
_NO_REQUESTS = ir.Issue | ir.BulkCopy | ir.Setup | ir.Signal | ir.Await | ir.GroupFence | ir.Registers
"""Bulk copies have an engine of their own, which no warp's pattern of addresses bears on."""


def as_issued(kernel: ir.Kernel) -> tuple[ir.Kernel, Kinds]:
    kernel, kinds = ir.as_inlined(kernel), Kinds()
    found = {type(s) for s in ir.walk(kernel.body)}
    steps = _Steps()
    body = _body(steps, kernel.body, kinds)
    if found & {ir.FragmentLoad, ir.FragmentStore}:
        from certify.emit.sass.tiles import without_wmma

        own = set(ir.walk(body))
        body = without_wmma(replace(kernel, body=body)).body
        for s in ir.walk(body):
            if isinstance(s, ir.Load | ir.Store) and s not in own:
                kinds[s] = "WMMA load" if isinstance(s, ir.Load) else "WMMA store"
    return replace(kernel, body=body), kinds


class _Steps(Steps):
    def name(self) -> str:
        """Apart from the names that lowering WMMA makes."""
        return f"{super().name()} of costs"


def _body(steps: Steps, body: Sequence[ir.Statement], kinds: Kinds) -> tuple[ir.Statement, ...]:
    return tuple(new for s in body for new in _statements(steps, s, kinds))


def _statements(steps: Steps, s: ir.Statement, kinds: Kinds) -> Iterator[ir.Statement]:
    match s:
        case ir.Block() | ir.Loop():
            yield replace(s, body=_body(steps, s.body, kinds))
        case ir.MatrixLoad() | ir.MatrixStore() | ir.Copy() if s.guard:
            yield ir.Block(steps.name(), _body(steps, [replace(s, guard=None)], kinds), guard=s.guard, span=s.span)
        case ir.MatrixLoad() | ir.MatrixStore():
            names, words = steps.fresh(1), _words(steps, _ROW_BYTES)
            lanes = ir.Const(min(_ROWS * len(s.dsts if isinstance(s, ir.MatrixLoad) else s.values), WARP), 32)
            yield ir.Assign(names, Op("cmp", U32, mode="lt"), (LANE, lanes), span=s.span)
            access, kind = (ir.Load, "ldmatrix") if isinstance(s, ir.MatrixLoad) else (ir.Store, "stmatrix")
            row = access(words, U32, "shared", s.address, s.offset, guard=ir.Guard(names), span=s.span)
            kinds[row] = kind
            yield from (row, ir.Unmodelled(kind, ir.writes(s), pure=True, span=s.span))
        case ir.Copy():
            reads, words = steps.fresh(PRED.bits), _words(steps, s.size)
            yield ir.Assign(reads, Op("cmp", U32, mode="ne"), (s.taken, ir.Const(0, 32)), span=s.span)
            load = ir.Load(words, U32, "global", s.source, s.source_offset, guard=ir.Guard(reads), span=s.span)
            store = ir.Store(words, U32, "shared", s.target, s.target_offset, s.cache, span=s.span)
            kinds |= {load: "copy from", store: "copy to"}
            yield from (load, store)
        case ir.Product() | ir.GroupProduct():
            yield ir.Unmodelled("a matrix product", ir.writes(s), pure=True, guard=s.guard, span=s.span)
        case ir.Atomic() if s.type.half or s.needs != 1:
            # One request for the whole, where a proof takes each element by itself.
            if s.needs:
                words = _words(steps, max(s.needs, s.type.size))
                whole = ir.Store(words, U32, s.space, s.address, s.offset, guard=s.guard, span=s.span)
                kinds[whole] = "atomic"
                yield whole
            yield ir.Unmodelled("an atomic operation", ir.writes(s), pure=True, guard=s.guard, span=s.span)
        case ir.Await() | ir.Signal() if ir.writes(s):
            yield ir.Unmodelled("the state of an mbarrier", ir.writes(s), pure=True, guard=s.guard, span=s.span)
        case _ if isinstance(s, _NO_REQUESTS):
            pass
        case _:
            yield s


def _words(steps: Steps, size: int) -> tuple[ir.Reg, ...]:
    return tuple(steps.fresh(32) for _ in range(size // 4))
