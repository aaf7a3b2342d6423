"""What the core asks a tactic about order."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, Protocol

from certify.core.events import Point, Signal, Sync, Tally, Trace, Wait
from certify.smt.terms import Atom, Bool, Poly

if TYPE_CHECKING:
    from certify.core.model.context import Context
    from certify.core.order.instances import Instance
    from certify.core.order.order import Order
    from certify.core.order.roles import Role
    from certify.smt.scope import Scope
    from certify.spec.ir import Statement


class Relay(NamedTuple):
    """When a block's `thread` arrives at `via` in `Order.phase`, it has `passed` so many phases of `source`."""

    source: Sync
    via: Sync
    thread: int
    passed: Poly


class RingPlan(NamedTuple):
    setups: Sequence[tuple[Signal, Mapping[Atom, Poly]]]
    """For each barrier in turn, the signal that sets it up, with the thread and the iterations that do."""
    rank: int | None
    signals: Container[Signal]
    """Those that may go to it."""
    shares: Mapping[tuple[Role, Tally], int]
    early: Container[Role] = ()
    """The roles whose first wait at each barrier passes at once."""
    stale: Mapping[Signal, tuple[Bool, Poly | None]] = MappingProxyType({})
    """When a wait is not for the next turn, and for which earlier one it then is. None is the last."""
    by_copies: bool = False
    """The shares count copies and not bytes."""


class Link(NamedTuple):
    """A thread of the block with this `rank`, or of the same block, that takes part in `via`."""

    via: Sync
    thread: Poly
    rank: int | None = None


class PipelineTactics(Protocol):
    def rings(self, context: Context, trace: Trace, roles: Sequence[Role]) -> Iterable[RingPlan]: ...

    def survivors(self, order: Order) -> Iterable[Poly]:
        """The places of the threads that may be the last of a block to exit."""

    def informants(self, order: Order, point: Point, ring: Sync, rank: int | None, links: int) -> Iterable[Link]:
        """Those who may have told a thread at a point of a ring, in so many links. Its block has this rank."""

    def deputies(self, order: Order, point: Point, ring: Sync) -> Iterable[Link]:
        """Those who signal a ring, and may have heard from the thread at a point before they do."""

    def turns_known(self, order: Order, point: Point, ring: Sync, rank: int | None, links: int) -> Iterable[Poly]:
        """How many turns may be complete when a thread that does not wait for them itself is at a point."""

    def turns_after(
        self, order: Order, point: Point, ring: Sync, rank: int | None, is_pending: bool
    ) -> Iterable[tuple[Link, Poly]]:
        """A deputy, and the turn in which it may first signal after what a thread does at a point is over."""


class OrderTactics(Protocol):
    def counts(self, step: Poly, counter: Atom, scope: Scope) -> Iterable[Poly]:
        """Closed forms for the sum of `step` over the iterations before `counter`."""

    def relays(self, order: Order) -> Iterable[Relay]:
        """Edges between barriers. Each is checked before the next is asked for."""

    def completions(self, trace: Trace, wait: Wait, start: Instance, later: Instance) -> Iterable[Mapping[Atom, Poly]]:
        """The iterations in which a wait may end an asynchronous access before `later`."""

    def fences(self, trace: Trace, point: Point, start: Instance, later: Instance) -> Iterable[Mapping[Atom, Poly]]:
        """The executions of a proxy fence that may lie between two others."""

    def unsteady(self, context: Context, trace: Trace) -> Iterable[Statement]:
        """The volatile and relaxed loads that may meet an atomic."""
