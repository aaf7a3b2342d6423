"""What a kernel uses of the model of order, which decides how much a run must keep track of."""

from __future__ import annotations

from functools import cached_property

from certify.machine.execution.program import deciding
from certify.spec import ir

_CLOCKED = {
    ir.WideBarrier, ir.Setup, ir.SetupFence, ir.Signal, ir.Await, ir.BulkCopy, ir.Issued, ir.Registers,
}  # fmt: skip


class Traits:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._statements = statements = list(ir.walk(kernel.body))
        kinds = {type(s) for s in statements}
        accesses = [s for s in statements if isinstance(s, ir.Access)]
        self._strong = [s for s in accesses if ir.is_strong(s)]
        self.distributed = kernel.contract.cluster != (1, 1, 1) or ir.Peer in kinds
        """A shared address says which block of the cluster it is in."""
        remote = self.distributed or any(s.space == "cluster" for s in accesses)
        self.clocked = remote or not kinds.isdisjoint(_CLOCKED)
        """It cannot be run without vector clocks."""
        self.products, self.mbarriers = ir.Issued in kinds, ir.Setup in kinds
        self.issued = {own for s in statements if isinstance(s, ir.Issued) for own in ir.walk(s.body)}
        """The steps of warpgroups' products."""
        self.orders = ir.Fence in kinds or any(s.order not in ("", "relaxed") for s in self._strong)
        self.grid = any(isinstance(s, ir.WideBarrier) and s.scope == "grid" for s in statements)

    @cached_property
    def scopes(self) -> set[str]:
        scoped = [s for s in self._statements if isinstance(s, ir.Fence | ir.Signal | ir.Await | ir.WideBarrier)]
        return {s.scope for s in self._strong} | {s.scope for s in scoped if s.scope}

    @cached_property
    def used(self) -> set[ir.Operand]:
        return {operand for s in self._statements for operand in ir.reads(s)}

    @cached_property
    def flags(self) -> bool:
        """Strong accesses may order others. If nobody looks at what they read, some schedule lacks that order."""
        results: set[ir.Operand] = {reg for s in self._strong for reg in ir.writes(s)}
        if not results or all(isinstance(s, ir.Load) for s in self._strong):
            return False
        relaxed = self.orders and any(isinstance(s, ir.WideBarrier) and s.relaxed for s in self._statements)
        return relaxed or not results.isdisjoint(self.used)

    @cached_property
    def polls(self) -> set[ir.Statement]:
        """The statements that decide whether a loop goes round again."""
        loops = (s for s in self._statements if isinstance(s, ir.Loop))
        return {statement for loop in loops for statement in deciding(loop, effects=False)[0]}

    @cached_property
    def tested(self) -> set[ir.Operand]:
        """The registers that bear on a guard."""
        statements = self._statements
        tested: set[ir.Operand] = {s.guard.reg for s in statements if s.guard}
        while more := {o for s in statements if tested.intersection(ir.writes(s)) for o in ir.reads(s)} - tested:
            tested |= more
        return tested

    @cached_property
    def waits(self) -> bool:
        """A block may wait for one of another cluster."""
        far = (s for s in self._strong if s.space in ("global", "generic"))
        return self.grid or (self.orders and self.flags and any(s in self.polls for s in far))
