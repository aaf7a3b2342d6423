"""The part of `race` that keeps a thread off the registers of a `wgmma` in flight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from certify.core.analysis import Analysis
from certify.core.obligations import Obligation
from certify.smt.terms import FALSE
from certify.spec import ir

_OPEN, _OLDEST = -1, 8
"""The age of a product is how many groups have been committed since its own. That of an open one is less than any."""


class _Held(NamedTuple):
    """A register that a product in flight holds."""

    reg: ir.Reg
    age: int
    shape: object
    """Of the product whose sums it is. None for a factor."""
    is_copy: bool = False


class _State(NamedTuple):
    """All that may be so on some path."""

    held: frozenset[_Held] = frozenset()
    unfenced: frozenset[ir.Reg | None] = frozenset([None])
    """The registers that were written since the last fence. None stands for there having been none."""


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    """For `race`. Every path through the text is taken to be possible."""
    body = analysis.context.kernel.body
    if any(isinstance(s, ir.Issued) for s in ir.walk(body)):
        walk = _Walk()
        walk.body(body, _State())
        for s, claim in walk.faults.items():
            yield Obligation(claim, s.span, analysis.context.threads, FALSE)


class _Walk:
    def __init__(self) -> None:
        self.faults: dict[ir.Statement, str] = {}
        self._jumps: dict[str, _State | None] = {}

    def body(self, body: Sequence[ir.Statement], flow: _State | None) -> _State | None:
        for s in body:
            flow = flow and _joined(self._step(s, flow), flow if s.guard else None)
        return flow

    def _step(self, s: ir.Statement, flow: _State) -> _State | None:
        held, unfenced = flow
        match s:
            case ir.Issued():
                return self._product(s.product, flow)
            case ir.Block():
                return _joined(self.body(s.body, flow), self._jumps.pop(s.label, None))
            case ir.Loop():
                while True:
                    end, wider = self.body(s.body, flow), _joined(flow, self._jumps.pop(s.label, None))
                    if wider is None or wider == flow:
                        return end
                    flow = wider
            case ir.Jump():
                self._jumps[s.label] = _joined(self._jumps.get(s.label), flow)
                return None
            case ir.Exit() | ir.Trap():
                return None
            case ir.GroupFence():
                return _State(held, frozenset())
            case ir.Commit(group="products"):
                return _State(frozenset(use._replace(age=min(use.age + 1, _OLDEST)) for use in held), unfenced)
            case ir.Wait(group="products"):
                return _State(frozenset(use for use in held if use.age < s.pending), unfenced)
            case ir.Assign() if s.op.name == "mov":
                return self._move(s, flow)
        written, read = ir.writes(s), ir.reads(s)
        if any((use.reg in written and not use.is_copy) or (use.shape and use.reg in read) for use in held):
            self.faults[s] = "no `wgmma` in flight holds the registers of this instruction"
        return _State(frozenset(use for use in held if use.reg not in written), unfenced.union(written))

    def _move(self, s: ir.Assign, flow: _State) -> _State:
        """ptxas does away with copies, so a copy of a sum in flight is that sum."""
        copies = [use._replace(reg=s.dst, is_copy=True) for use in flow.held if use.reg == s.args[0] and use.shape]
        own = [use for use in flow.held if use.reg == s.dst]
        if any(not use.is_copy and not (use.shape and copies) for use in own):
            self.faults[s] = "no `wgmma` in flight holds the register that this writes"
        kept = flow.held.difference(use for use in own if use.is_copy)
        unfenced = flow.unfenced | {s.dst} if s.args[0] in flow.unfenced else flow.unfenced - {s.dst}
        return _State(kept.union(copies), unfenced)

    def _product(self, s: ir.GroupProduct, flow: _State) -> _State:
        shape, factors = (
            (s.columns, s.type),
            {own for own in s.a.values[: 4 * (len(s.a.values) > 1)] if isinstance(own, ir.Reg)},
        )
        others, sums = {*s.a.values, *s.b.values, s.keep}, set(s.sums)
        if any((use.reg in sums and use.shape != shape) or (use.shape and use.reg in others) for use in flow.held):
            self.faults[s] = "no other `wgmma` in flight holds the registers of this one"
        if not flow.unfenced.isdisjoint([None, *sums, *factors]):
            self.faults[s] = "a `wgmma.fence` lies between this and every earlier write to its registers"
        taken = [*(_Held(reg, _OPEN, shape) for reg in sums), *(_Held(reg, _OPEN, None) for reg in factors)]
        return _State(frozenset(use for use in flow.held if use.reg not in sums).union(taken), flow.unfenced)


def _joined(a: _State | None, b: _State | None) -> _State | None:
    return _State(a.held | b.held, a.unfenced | b.unfenced) if a and b else a or b
