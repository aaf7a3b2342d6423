"""What the core asks a tactic about who touches a cell."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from certify.core.events import Access, Range, Trace
from certify.core.memory.families import Family
from certify.core.memory.memory import Memory
from certify.core.memory.rolling import Entry, Run
from certify.core.model.context import Context
from certify.core.model.regions import Region
from certify.core.order.instances import Instance
from certify.smt.scope import Scope
from certify.smt.tables import Array
from certify.smt.terms import Atom, Bool, Poly
from certify.spec import ir


class IndexTactics(Protocol):
    def invert(
        self, equations: Sequence[tuple[Poly, Poly]], unknowns: Sequence[Atom], guard: Bool, scope: Scope
    ) -> dict[Atom, Poly]:
        """A value for each unknown that may meet the equations and the guard."""

    def runs(self, context: Context, entries: Sequence[Entry]) -> Iterable[Run]:
        """The guarded indices that may be written as one."""

    def families(self, context: Context, accesses: Sequence[Access]) -> Iterable[Run]:
        """The same for some accesses that are alike."""

    def toucher(
        self,
        memory: Memory,
        family: Family,
        axes: Sequence[Poly],
        scope: Scope,
        given: dict[Atom, Poly],
        own: Sequence[Poly] = (),
    ) -> dict[Atom, Poly]:
        """An execution in which the family's axes, or else these terms of its `own`, may have those values."""

    def writers(
        self, memory: Memory, reader: Instance, region: Region, cell: Poly, scope: Scope, later: bool
    ) -> Iterable[tuple[Family, Mapping[Atom, Poly]]]:
        """Executions that may write a cell before the reader, the most recent first; or after it."""

    def labels(self, memory: Memory, family: Family) -> Sequence[Poly] | None:
        """For each axis, a term that may run over it, where the family writes a permutation of the cells."""

    def ranges(self, context: Context, trace: Trace) -> Mapping[ir.Statement, Range]:
        """For some loads and shuffles whose values cannot be followed, a range that those may lie in."""


class TableTactics(Protocol):
    """An array has an axis for each of the leaves, and only the rows of `care` matter."""

    def fit(self, values: Array, leaves: Sequence[Atom], care: Array) -> Poly:
        """A plain term with these values."""

    def fit_with_table(self, values: Array, leaves: Sequence[Atom]) -> Poly | None:
        """A term with these values whose table is much smaller than they are."""

    def fit_condition(self, rows: Array, leaves: Sequence[Atom], care: Array) -> Bool:
        """A plain condition that holds in just these rows."""
