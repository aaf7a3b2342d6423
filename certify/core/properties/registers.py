"""What `wgmma` and `setmaxnreg` ask of registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from certify.core.analysis import Analysis
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance, second
from certify.smt.logic import both, every, flag, le
from certify.smt.rewrite import Substitution
from certify.smt.terms import FALSE, TRUE, const, total
from certify.spec import ir
from certify.spec.targets import WARPGROUP, target

_OPEN, _OLDEST = -1, 8
"""The age of a product is how many groups have been committed since its own. That of an open one is less than any."""


class _Use(NamedTuple):
    """A register that a product in flight holds."""

    reg: ir.Reg
    age: int
    shape: object
    """Of the product whose sums it is. None for a factor."""
    is_copy: bool = False


class _Flow(NamedTuple):
    """All that may be so on some path."""

    held: frozenset[_Use] = frozenset()
    unfenced: frozenset[ir.Reg | None] = frozenset([None])
    """The registers that were written since the last fence. None stands for there having been none."""


def flights(analysis: Analysis) -> Iterator[Obligation]:
    """For `race`. Every path through the text is taken to be possible."""
    body = analysis.context.kernel.body
    if any(isinstance(s, ir.Issued) for s in ir.walk(body)):
        walk = _Walk()
        walk.body(body, _Flow())
        for s, claim in walk.faults.items():
            yield Obligation(claim, s.span, analysis.context.threads, FALSE)


class _Walk:
    def __init__(self) -> None:
        self.faults: dict[ir.Statement, str] = {}
        self._jumps: dict[str, _Flow | None] = {}

    def body(self, body: Sequence[ir.Statement], flow: _Flow | None) -> _Flow | None:
        for s in body:
            flow = flow and _joined(self._step(s, flow), flow if s.guard else None)
        return flow

    def _step(self, s: ir.Statement, flow: _Flow) -> _Flow | None:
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
                return _Flow(held, frozenset())
            case ir.Commit(group="products"):
                return _Flow(frozenset(use._replace(age=min(use.age + 1, _OLDEST)) for use in held), unfenced)
            case ir.Wait(group="products"):
                return _Flow(frozenset(use for use in held if use.age < s.pending), unfenced)
            case ir.Assign() if s.op.name == "mov":
                return self._move(s, flow)
        written, read = ir.writes(s), ir.reads(s)
        if any((use.reg in written and not use.is_copy) or (use.shape and use.reg in read) for use in held):
            self.faults[s] = "no `wgmma` in flight holds the registers of this instruction"
        return _Flow(frozenset(use for use in held if use.reg not in written), unfenced.union(written))

    def _move(self, s: ir.Assign, flow: _Flow) -> _Flow:
        """ptxas does away with copies, so a copy of a sum in flight is that sum."""
        copies = [use._replace(reg=s.dst, is_copy=True) for use in flow.held if use.reg == s.args[0] and use.shape]
        own = [use for use in flow.held if use.reg == s.dst]
        if any(not use.is_copy and not (use.shape and copies) for use in own):
            self.faults[s] = "no `wgmma` in flight holds the register that this writes"
        kept = flow.held.difference(use for use in own if use.is_copy)
        unfenced = flow.unfenced | {s.dst} if s.args[0] in flow.unfenced else flow.unfenced - {s.dst}
        return _Flow(kept.union(copies), unfenced)

    def _product(self, s: ir.GroupProduct, flow: _Flow) -> _Flow:
        shape, factors = (
            (s.columns, s.type),
            {own for own in s.a.values[: 4 * (len(s.a.values) > 1)] if isinstance(own, ir.Reg)},
        )
        others, sums = {*s.a.values, *s.b.values, s.keep}, set(s.sums)
        if any((use.reg in sums and use.shape != shape) or (use.shape and use.reg in others) for use in flow.held):
            self.faults[s] = "no other `wgmma` in flight holds the registers of this one"
        if not flow.unfenced.isdisjoint([None, *sums, *factors]):
            self.faults[s] = "a `wgmma.fence` lies between this and every earlier write to its registers"
        taken = [*(_Use(reg, _OPEN, shape) for reg in sums), *(_Use(reg, _OPEN, None) for reg in factors)]
        return _Flow(frozenset(use for use in flow.held if use.reg not in sums).union(taken), flow.unfenced)


def _joined(a: _Flow | None, b: _Flow | None) -> _Flow | None:
    return _Flow(a.held | b.held, a.unfenced | b.unfenced) if a and b else a or b


def pool(analysis: Analysis) -> Iterator[Obligation]:
    """For `barrier`: each warpgroup changes its number at most once, before it waits for any other, and they all fit."""
    context, changes = analysis.context, analysis.trace.registers
    threads, span = prod(extent.value or 0 for extent in context.block_shape), changes[0][0].span
    if not threads or any(point.counters for point, _ in changes):
        yield Obligation("`setmaxnreg` is in no loop, and the block's shape is fixed", span, context.threads, FALSE)
        return
    first = context.kernel.registers or min(target(context.kernel.target).card.block_registers // threads // 8 * 8, 256)
    first += -first % 8
    gain = total(flag(point.guard) * (s.count - first) for point, s in changes)
    gains = total(Substitution(context.thread_at(const(place)))(gain) for place in range(0, threads, WARPGROUP))
    once = le(total(flag(point.guard) for point, _ in changes), 1)
    assumed = (f"a thread starts with {first} registers",)
    claim = f"the warpgroups give up as many of their {first} registers as they ask for"
    yield Obligation(claim, span, context.threads, both(once, le(gains, 0)), conventions=assumed)
    growing = [point for point, s in changes if s.more]
    for point, s in changes:
        own = Instance(context, point)
        right = s.count >= first if s.more else s.count <= first
        yield Obligation(
            f"this changes the {first} registers in the way that it says",
            point.span,
            analysis.memory.scope(own),
            TRUE if right else FALSE,
            (own,),
        )
        for late in growing if not s.more else ():
            other = second(context, late, other_block=False)
            waited = (key for key in point.phases if key == key.waited and not key.is_private and key.kind != "warp")
            goal = every(le(own.phase(key), other.phase(key) if key.kind != "ring" else 0) for key in waited)
            yield Obligation(
                "this waits for no warpgroup that is held for registers",
                point.span,
                analysis.memory.scope(own, other),
                goal,
                (own, other),
            )
