"""What the core asks a tactic about a loop."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Protocol

from certify.core.events import OpenClaim
from certify.smt.terms import Bool, Poly
from certify.spec import ir
from certify.spec.records import record

if TYPE_CHECKING:
    from certify.core.execution.visits import Visit


@record
class Plan:
    """How to execute a loop. Its terms are over the visit's `counter` and `now`. The empty plan claims nothing."""

    unrolled: int = 0
    """The loop is to be written out, and ends within so many iterations."""
    forms: Mapping[ir.Reg, Poly] = field(default_factory=dict)
    """What a register holds at the head of an iteration, in its low bits."""
    inputs: Mapping[ir.Reg | None, int] = field(default_factory=dict)
    """The variables on which a register depends, and under None those on which the number of iterations does."""
    limits: Sequence[Bool] = ()
    """Each holds of every iteration that is followed by another."""
    exact: bool = False
    """An iteration that meets the limits is followed by another."""
    invariants: Sequence[Bool] = ()
    measures: Sequence[Poly] = ()
    """One of these may fall in every iteration."""
    plainer: Mapping[ir.Statement, Poly] = field(default_factory=dict)
    """What an assignment in the body comes to."""
    suspects: Sequence[OpenClaim] = ()
    rejected: Sequence[OpenClaim] = ()
    """These two are passed on to the search for witnesses and to the report."""


class Live(Protocol):
    """The registers worth keeping. One that is wrongly dropped is later read as undefined, and as any value at all."""

    @property
    def after(self) -> Mapping[ir.Statement, Container[ir.Reg]]: ...

    @property
    def head(self) -> Mapping[ir.Loop, Container[ir.Reg]]: ...


class LoopTactics(Protocol):
    def liveness(self, body: Sequence[ir.Statement]) -> Live: ...

    def plan(self, visit: Visit) -> Plan:
        """The visit is a copy, so the tactic may execute the body."""

    def respelt(self, term: Poly) -> Poly | None:
        """What may be the same as a choice that advances a ring of mbarriers, in a plainer term."""
