"""One execution of a point of the program: by a given thread, in given iterations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from certify.core.events import Point, Sync
from certify.core.model.context import Context
from certify.smt.digits import div
from certify.smt.logic import both, eq, every, within
from certify.smt.rewrite import Substitution
from certify.smt.terms import TRUE, Atom, Bool, Poly


class Instance:
    """A variable without a value stands for itself."""

    def __init__(self, context: Context, point: Point, values: Mapping[Atom, Poly] | None = None) -> None:
        self.context, self.point, self.values = context, point, values or {}
        self.put, context.solver.place = Substitution(self.values), point.span
        self.thread = tuple(map(self.put, context.thread))
        self.block = tuple(map(self.put, context.block))
        self.counters = tuple(self.put(counter.poly) for counter in point.counters)
        self.loops = self.counters[: len(point.loops)]

    @cached_property
    def runs(self) -> Bool:
        """That it happens."""
        ranges = (within(value, variable.lo, variable.hi) for variable, value in self.values.items())
        return both(*ranges, self.put(self.context.exists), self.put(self.point.guard))

    @cached_property
    def facts(self) -> Bool:
        """All that can be assumed when it happens."""
        return both(self.runs, self.put(self.point.known))

    def phase(self, sync: Sync) -> Poly:
        return self.put(self.point.phases[sync])

    def same_block(self, other: Instance) -> Bool:
        return every(map(eq, self.block, other.block))

    def same_cluster(self, other: Instance) -> Bool:
        pairs = zip(self.block, other.block, self.context.cluster, strict=True)
        return every(eq(div(own, extent), div(theirs, extent)) for own, theirs, extent in pairs)

    @property
    def home(self) -> tuple[Poly, ...]:
        """The block whose shared memory it goes to."""
        return self.context.sibling(self.block, self.put(self.point.rank)) if self.point.rank else self.block

    def same_thread(self, other: Instance) -> Bool:
        return both(self.same_block(other), *map(eq, self.thread, other.thread))


def second(context: Context, point: Point, digits: Iterable[Atom] = (), other_block: bool = True) -> Instance:
    """Any execution at all, in variables of its own."""
    own = [*context.thread_variables, *(context.block_variables if other_block else ()), *point.counters, *digits]
    return Instance(context, point, {variable: context.twin(variable) for variable in own})


def instance_of(
    context: Context, point: Point, args: Sequence[Poly], extra: Mapping[Atom, Poly] | None = None
) -> Instance:
    """The execution that an opaque value with these arguments belongs to."""
    own = [*(p.atom for p in (*context.thread, *context.block)), *point.counters]
    values = {variable: arg for variable, arg in zip(own, args, strict=True) if variable} | dict(extra or {})
    return Instance(
        context, point, {variable: value for variable, value in values.items() if value is not variable.poly}
    )


def within_scope(a: Instance, b: Instance, *scopes: str) -> Bool:
    """That each of these scopes takes in both threads."""
    return a.same_block(b) if "block" in scopes else a.same_cluster(b) if "cluster" in scopes else TRUE
