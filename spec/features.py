"""What a kernel uses of the features that only newer targets have."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from certify.spec import ir
from certify.spec.span import Span
from certify.spec.targets import Target

_AMPERE, _HOPPER, _ONLY_HOPPER, _VOLTA = Target(80), Target(90), Target(90, "a"), Target(70)


class Feature(NamedTuple):
    name: str
    least: Target
    span: Span

    def is_in(self, target: Target) -> bool:
        return target == self.least if self.least.suffix else target.capability >= self.least.capability

    @property
    def needs(self) -> str:
        return f"it needs {self.least.name}{'' if self.least.suffix else ' or later'}"


def features(kernel: ir.Kernel) -> Iterator[Feature]:
    """Those of its instructions, and then those of its launch."""
    contract = kernel.contract
    yield from (Feature(*found, s.span) for s in ir.walk(kernel.body) if (found := _feature(s)))
    yield from (Feature("a tensor map", _HOPPER, b.span) for b in contract.buffers.values() if b.box)
    if contract.cluster != (1, 1, 1):
        yield Feature("a cluster", _HOPPER, contract.span)
    if contract.cooperative:
        yield Feature("a cooperative launch", _VOLTA, contract.span)


def _feature(s: ir.Statement) -> tuple[str, Target] | None:
    match s:
        case ir.GroupProduct() | ir.GroupFence() | ir.Commit(group="products") | ir.Wait(group="products"):
            return "`wgmma`", _ONLY_HOPPER
        case ir.Registers():
            return "`setmaxnreg`", _ONLY_HOPPER
        case ir.BulkCopy() | ir.Commit(group="bulk") | ir.Wait(group="bulk"):
            return "a bulk copy", _HOPPER
        case ir.ProxyFence():
            return "a proxy fence", _HOPPER
        case ir.WideBarrier():
            return f"a barrier of the {s.scope}", _HOPPER if s.scope == "cluster" else _VOLTA
        case ir.Signal() if s.size or (s.count not in (None, ir.Const(1, 32))):
            return "a count of arrivals or of bytes for an mbarrier", _HOPPER
        case ir.Signal() | ir.Await() if s.scope != "block":
            return "a scope for an mbarrier", _HOPPER
        case ir.Setup() | ir.Signal() | ir.Await():
            return "an mbarrier", _AMPERE
        case ir.Peer():
            return "an address in another block", _HOPPER
        case ir.SetupFence() | ir.Fence(scope="cluster"):
            return "a fence for the cluster", _HOPPER
        case ir.Load(scope="cluster") | ir.Store(scope="cluster") | ir.Atomic(scope="cluster"):
            return "an access with the scope of a cluster", _HOPPER
        case ir.Fence(order="acquire" | "release"):
            return f"a fence that only {s.order}s", _HOPPER
        case ir.Load() | ir.Store() | ir.Atomic() if s.order != ("relaxed" if isinstance(s, ir.Atomic) else ""):
            return f"an access with the order `{s.order}`", _VOLTA
    return None
