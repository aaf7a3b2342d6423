"""What the core asks a tactic about counters, flags and locks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from certify.smt.terms import Atom, Poly

if TYPE_CHECKING:
    from certify.core.events import Access, Iteration, Point
    from certify.core.flags.counters import Counter
    from certify.core.flags.handoffs import Flag
    from certify.core.flags.progress import Poll
    from certify.core.memory.memory import Memory
    from certify.core.order.instances import Instance


class Numbering(NamedTuple):
    """Each signal to a cell has so many numbers from its label on, as it adds.

    They are its own, and below the total.
    """

    labels: Mapping[Access, Poly]
    total: Poly
    rounds: Sequence[Poly] = ()
    """Numbers of signals that may each be all made before any of the next so many is."""


class FlagTactics(Protocol):
    def numberings(self, counter: Counter) -> Iterable[Numbering]: ...

    def maker(self, counter: Counter, signal: Access, cell: Poly, label: Poly) -> Mapping[Atom, Poly]:
        """The execution of a signal that may have this label at this cell."""

    def around(
        self, memory: Memory, point: Point, other: Instance, is_after: bool, cell: tuple[Poly, Poly] | None = None
    ) -> Iterable[Mapping[Atom, Poly]]:
        """Executions of a point in the block of another, just after or before it, in which two terms agree."""

    def targets(self, flag: Flag, loop: Iteration, count: Poly) -> Iterable[Poly]:
        """What a loop may wait for the count to be."""

    def ranks(self, memory: Memory, polls: Sequence[Poll]) -> Iterable[Mapping[Atom | Access, Poly]]:
        """A number for each signal and each polling loop, such that a loop waits only for signals with less."""
