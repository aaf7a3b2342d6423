"""Follows values through memory: which store a load sees, and what it left there.

All of this assumes that the kernel has no race, so that a load sees the last of the stores that are ordered before it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

from certify.core.events import LANDING, Access, Exchange, Trace
from certify.core.marks import RESULT
from certify.core.memory.families import Family, families, unit_of
from certify.core.model.context import Context
from certify.core.model.regions import Allocation, Region
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance, second
from certify.core.order.order import FURTHEST, Order
from certify.smt.digits import div
from certify.smt.hints.inequalities import has_many_axes
from certify.smt.logic import below, both, choose, either, eq, every, implies, negate, some
from certify.smt.rewrite import Term
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF, FAIR, GLANCE
from certify.smt.terms import COMPOUND, FALSE, OPAQUE, TABULAR, TRUE, ZERO, Atom, Bool, Poly
from certify.spec import ir
from certify.spec.records import record

if TYPE_CHECKING:
    from certify.core.flags.counters import Counter
    from certify.core.flags.handoffs import Flag
    from certify.core.flags.locks import Lock
    from certify.core.memory.footprints import Footprints
    from certify.core.memory.tables import Tables


@record
class Writer:
    family: Family
    instance: Instance
    writes: Bool
    """It happens, to the cell in question, and in the order in question."""


class Memory:
    def __init__(self, context: Context, trace: Trace) -> None:
        self.context, self.trace, self.order = context, trace, Order(context, trace)
        accesses: dict[Region, list[Access]] = {}
        together: dict[Allocation, list[Access]] = {}
        for access in trace.accesses:
            if access.region:
                accesses.setdefault(access.region, []).append(access)
                together.setdefault(access.region.allocation, []).append(access)
        self.units = {region: unit_of(region, together[region.allocation]) for region in accesses}
        self.families = {r: list(families(r, own, self.units[r], context, self.pick)) for r, own in accesses.items()}
        self.family = {access: f for own in self.families.values() for f in own for access in f.members}
        self.flags: list[Flag] = []
        self.locks: list[Lock] = []
        self.counters: list[Counter] = []
        self._axes: dict[Family, tuple[Poly, ...]] = {}
        self._sources: dict[object, list[Writer] | None] = {}
        self._once: dict[Region, bool] = {}

    @cached_property
    def tables(self) -> Tables:
        from certify.core.memory.tables import Tables

        return Tables(self.context)

    @cached_property
    def footprints(self) -> Footprints:
        from certify.core.memory.footprints import Footprints

        return Footprints(self.tables)

    def pick(self, index: Poly, options: Sequence[Term]) -> Term:
        if all(option is options[0] for option in options):
            return options[0]
        from certify.core.memory.picking import Picker

        return Picker(self.tables).pick(index, options)

    def afresh(self) -> Memory:
        """The same accesses, with nothing yet shown of them."""
        fresh = copy(self)
        fresh._sources, fresh._once = {}, {}
        return fresh

    def only(self, keep: Callable[[Family], object]) -> Memory:
        plain = self.afresh()
        plain.families = {key: [f for f in own if keep(f)] for key, own in self.families.items()}
        return plain

    def without_atomics(self) -> Memory:
        return self.only(lambda family: family.kind != "atomic")

    def alone(self, access: Access) -> Family:
        assert access.region
        return next(families(access.region, [access], self.units[access.region], self.context, self.pick))

    def accesses(self, region: Region) -> list[Family]:
        """Through any view of its allocation."""
        return [f for view, own in self.families.items() if view.allocation is region.allocation for f in own]

    def writes(self, region: Region) -> list[Family]:
        return [family for family in self.accesses(region) if family.kind != "load"]

    def scope(self, *instances: Instance) -> Scope:
        return self.context.threads.assuming(*(instance.facts for instance in instances))

    def own(self, family: Family) -> Instance:
        return Instance(self.context, family.point)

    def is_spread(self, region: Region) -> bool:
        """Whether it is shared memory that other blocks access."""
        return any(family.point.rank for family in self.accesses(region))

    @cached_property
    def _flagged(self) -> set[str]:
        trace, writes = self.trace, [(a, a.region) for a in self.trace.accesses if a.region and a.kind != "load"]
        strong = [(access, region) for access, region in writes if ir.is_strong(access.statement)]
        spaces: set[str] = {
            region.space for access, region in strong if access.kind == "store" and access.statement.order
        }
        stored = {region for access, region in writes if access.kind == "store" and region.space == "global"}
        orders = trace.fences or any(access.statement.order not in ("", "relaxed") for access in trace.accesses)
        if signalled := {r.space for access, r in strong if orders or access.kind == "store" or r in stored}:
            terms: list[Poly | Bool] = [test for point in trace.points for test in (point.guard, point.known)]
            terms += [settles for _, settles, _ in trace.vetoes.values()]
            terms += [value.term for access, region in writes if region.space == "shared" for value in access.values]
            terms += [source.value.term for source in trace.sources.values() if isinstance(source, Exchange)]
            spaces |= signalled if any(term.marks & RESULT for term in terms) else set()
        return spaces | {"global"} if spaces else spaces

    def is_flagged(self, region: Region) -> bool:
        """Whether flags and locks may order the accesses to it. Those in global memory are used only for that.

        `race` may then know of more order than `Order` does, so nothing is concluded from the lack of it.
        """
        return region.space in self._flagged

    def precedes(self, family: Family, a: Instance, b: Instance) -> Bool:
        """That an execution of a family comes before another execution."""
        access = family.members[0]
        flags = self.flags if self.is_flagged(family.region) else ()
        return some([self.order.precedes(access, a, b), *(flag.orders(access, a, b) for flag in flags)])

    def is_open(self, region: Region) -> bool:
        """Whether an access to it may be ordered with that of another block."""
        across = (
            self.order.wide
            or self.is_flagged(region)
            or any(ring.rank is not None for ring in self.trace.rings.values())
        )
        return (bool(across) and region.space == "global") or self.is_spread(region)

    def exits(self, own: Instance) -> Iterator[Instance]:
        """Those of some threads of the block whose shared memory an execution goes to."""
        context, block = self.context, self.context.block_at(own.home)
        scope, places = self.scope(own), [context.linear(own.thread), *context.tactics.pipelines.survivors(self.order)]
        ends = (Instance(context, self.trace.end, context.thread_at(place) | block) for place in places)
        return (end for end in ends if scope.proves(every(map(below, end.thread, context.block_shape)), GLANCE))

    def other(self, family: Family, other_block: bool = False) -> Instance:
        """Any execution that could touch the same memory as the arbitrary thread's."""
        instance = second(
            self.context,
            family.point,
            family.digits,
            other_block or family.region.space == "global" or self.is_spread(family.region),
        )
        if family.region.space != "local":
            return instance
        threads = self.context.thread_variables
        return Instance(
            self.context, family.point, {v: twin for v, twin in instance.values.items() if v not in threads}
        )

    def axes(self, family: Family) -> tuple[Poly, ...]:
        if family not in self._axes:
            self._axes[family] = family.axes(family.cell, self.scope(self.own(family)))
        return self._axes[family]

    def meets(self, family: Family, instance: Instance, cell: Poly, scope: Scope) -> Bool:
        """That an execution touches a cell."""
        units = family.region.element.size // family.unit if family.region.buffer else 0
        strides = [stride * units for stride in family.region.strides if stride.value is None]
        own, region = instance.put(family.cell), family.region
        if region.disjoint and scope.proves(every(region.holds(div(c, units)) for c in (own, cell)), GLANCE):
            pairs = zip(family.axes(own, scope), family.axes(cell, scope), strict=True)
            return every(scope.zero(a - b) for a, b in pairs)
        return scope.zero(own - cell, strides)

    def overlap(self, a: Family, first: Instance, b: Family, second: Instance) -> Bool:
        """A condition that holds whenever two executions touch one cell, and has no table in it."""
        return self.footprints.overlap(a, first, b, second) if _is_tangled(a, b) else TRUE

    def at_home(self, region: Region, first: Instance, second: Instance) -> Bool:
        """That two executions go to one block's copy of a shared array."""
        return every(map(eq, first.home, second.home)) if region.space == "shared" else TRUE

    def unless_apart(self, goal: Bool, a: Family, first: Instance, b: Family, second: Instance, scope: Scope) -> Bool:
        """A condition that holds only if the goal does wherever two executions touch one cell."""
        overlap, goal = self.overlap(a, first, b, second), implies(self.at_home(a.region, first, second), goal)
        if _is_tangled(a, b) and scope.proves(implies(overlap, goal), FAIR):
            return implies(overlap, goal)
        meets = self.meets(b, second, first.put(a.cell), scope)
        if a.region is b.region and a.region.view is None and any(has_many_axes(c.poly) for c in meets.conjuncts):
            # The indices of a dense buffer follow from the offset, and each side's are found without the other.
            mine, theirs = (f.axes(own.put(f.cell), self.scope(own)) for f, own in ((a, first), (b, second)))
            by_axes = scope.rejoined(scope(every(map(eq, mine, theirs))))
            meets = meets if any(has_many_axes(c.poly) for c in by_axes.conjuncts) else by_axes
        return implies(both(overlap, meets), goal)

    def distinctness(self, writes: Sequence[Family]) -> Iterator[Obligation]:
        """That no two of these executions write one cell."""
        for a, b in combinations_with_replacement(writes, 2):
            first, other = self.own(a), self.other(b)
            scope = self.scope(first, other)
            same = every(eq(v.poly, twin) for v, twin in other.values.items()) if a is b else FALSE
            goal = self.unless_apart(same, a, first, b, other, scope)
            yield Obligation(
                f"no cell of `{a.region.name}` is written twice", b.point.span, scope, goal, (first, other)
            )

    def written_once(self, region: Region) -> bool:
        if region not in self._once:
            # It only saves work, so no time is spent on swizzles that footprints did not tell apart.
            claims = self.distinctness(self.writes(region))
            hard = TABULAR if region.space == "shared" else 0
            self._once[region] = all(not o.goal.marks & hard and o.scope.proves(o.goal, BRIEF) for o in claims)
        return self._once[region]

    def execution(self, family: Family, values: Mapping[Atom, Poly]) -> Instance:
        """One that a tactic proposes. Whatever that says, it has a value for each variable and for nothing else."""
        own = (*self.context.thread_variables, *self.context.block_variables, *family.point.counters, *family.digits)
        return Instance(self.context, family.point, {v: values.get(v, ZERO) for v in own})

    def guess(
        self, family: Family, axes: Sequence[Poly], scope: Scope, given: dict[Atom, Poly], own: Sequence[Poly] = ()
    ) -> Instance:
        """An execution that may touch the cell with these axes. `own` stands in for the family's."""
        return self.execution(family, self.context.tactics.indices.toucher(self, family, axes, scope, given, own))

    def writers(
        self, reader: Instance, region: Region, cell: Poly, scope: Scope, later: bool = False
    ) -> Iterator[Writer]:
        """Executions that may write a cell before the reader, the likeliest first; or after it."""
        evaluate = self.tables.evaluation(scope.known)
        for family, values in self.context.tactics.indices.writers(self, reader, region, cell, scope, later):
            if family.region.allocation is not region.allocation or family.kind == "load":
                continue
            instance = self.execution(family, {**values, **self.sharing(reader, region)})
            ordered = self.order.before(reader, instance) if later else self.precedes(family, instance, reader)
            if (writes := scope(evaluate(ordered))) is not FALSE:
                hits = both(eq(evaluate(instance.put(family.cell) - cell), 0), self.at_home(region, instance, reader))
                if (writes := scope(evaluate(both(writes, instance.runs, hits)))) is not FALSE:
                    yield Writer(family, instance, writes)

    def sharing(self, reader: Instance, region: Region) -> dict[Atom, Poly]:
        """What every write that is ordered with the reader has in common with it."""
        own = (*self.context.block_variables, *(self.context.thread_variables if region.space == "local" else ()))
        return {} if self.is_open(region) else {v: reader.put(v.poly) for v in own}

    def written(self, reader: Instance, region: Region, cell: Poly) -> Bool:
        """A condition under which the cell has been written before the reader gets there."""
        return self.order.shown(self.scope(reader), lambda: self._written(reader, region, cell))

    def _written(self, reader: Instance, region: Region, cell: Poly) -> Bool:
        scope, found, plain = self.scope(reader), [], self.only(lambda f: not f.point.guard.marks & OPAQUE)
        # Any one will do, and a store that data decides on, as in a sort, is seldom sure to happen.
        first = plain.writers(reader, region, cell, scope) if plain.writes(region) != self.writes(region) else ()
        if any(writer.writes is TRUE for writer in first):
            return TRUE
        for writer in self.writers(reader, region, cell, scope):
            if writer.writes is TRUE:
                return TRUE
            found.append(writer.writes)
        return some(found)

    def sources(self, family: Family, reader: Instance) -> list[Writer] | None:
        """A load sees the first of these that happens, or else the cell as it was at launch.

        They are looked for once for the load's whole family, and then for the load alone.
        """
        if (general := self._sources_of(family, self.own(family))) is None:
            return self._sources_of(family, reader)
        scope, found = self.scope(reader).assuming(thorough=False), []
        for writer in general:
            if (writes := scope(reader.put(writer.writes))) is not FALSE:
                values = {v: reader.put(value) for v, value in writer.instance.values.items()}
                found.append(Writer(writer.family, Instance(self.context, writer.family.point, values), writes))
        return found

    def _sources_of(self, family: Family, reader: Instance) -> list[Writer] | None:
        if (key := (family, frozenset(reader.values.items()))) not in self._sources:
            region = family.region
            writers = self.order.nearest(
                lambda: self._latest(family, reader), lambda own: own and own[-1].writes is TRUE
            )
            sure = writers and writers[-1].writes is TRUE and self.written_once(region)
            with self.order.reaching(FURTHEST):  # This concludes from a lack of order.
                self._sources[key] = writers if sure or self._are_last(family, reader, writers) else None
        return self._sources[key]

    def _latest(self, family: Family, reader: Instance) -> list[Writer]:
        """Some writes that a load may see. Each has only the conditions that the others do not imply."""
        scope, writers = self.scope(reader), list[Writer]()
        for writer in self.writers(reader, family.region, reader.put(family.cell), scope):
            earlier = some(w.writes for w in writers)
            if scope.proves(either(earlier, writer.writes), GLANCE):
                return [*writers, Writer(writer.family, writer.instance, TRUE)]
            if not scope.proves(either(earlier, negate(writer.writes)), GLANCE):
                needed = [c for c in writer.writes.conjuncts if not scope.proves(c, GLANCE)]
                inner = scope.assuming(*(c for c in needed if not c.parts))
                kept = (c for c in needed if not (c.parts and inner is not scope and inner.proves(c, GLANCE)))
                writers.append(replace(writer, writes=every(kept)))
        return writers

    def undefined(self, family: Family, reader: Instance) -> Bool:
        """A condition that holds whenever a load from a region that starts undefined finds an undefined cell."""
        result = TRUE
        for writer in reversed(self.sources(family, reader) or ()):
            stores, flaw = writer.family, TRUE
            if stores.kind == "store":
                units = stores.statement.type.size // stores.unit
                flaws = [value.undefined for member in stores.members for value in member.values for _ in range(units)]
                flaw = self.pick(stores.slot * (stores.members[0].width // stores.unit) + stores.part, flaws)
            result = choose(writer.writes, writer.instance.put(flaw), result)
        return result

    def _are_last(self, loads: Family, reader: Instance, writers: Sequence[Writer]) -> bool:
        """Whether no write to the cell comes before the reader, but after the first of the writers that applies.

        One that is not ordered with that writer stores the same value, or there would be a race.
        """
        block, stores = self.sharing(reader, loads.region), self.writes(loads.region)
        # Where the order that is found rests on a guess of the moment, nothing follows from finding none.
        grouped = any(family.members[0].completion not in (None, LANDING) for family in stores)
        is_guessed = self.is_flagged(loads.region) or (grouped and self.trace.rings)
        for family in stores:
            rival, between = Instance(self.context, family.point, {**self.other(family).values, **block}), TRUE
            if is_guessed:
                if not self._is_harmless(loads, reader, writers, family, rival):
                    return False
                continue
            if (earlier := self.order.precedes(family.members[0], rival, reader)) is FALSE:
                continue
            for writer in reversed(writers):
                if (later := self.order.precedes(writer.family.members[0], writer.instance, rival)) is not FALSE:
                    later = both(later, self.overlap(writer.family, writer.instance, family, rival))
                between = choose(writer.writes, later, between)
            if (goal := negate(both(earlier, between))) is not TRUE:
                scope = self.scope(reader, rival)
                if not scope.proves(self.unless_apart(goal, loads, reader, family, rival, scope), FAIR):
                    return False
        return True

    def _is_harmless(
        self, loads: Family, reader: Instance, writers: Sequence[Writer], family: Family, rival: Instance
    ) -> bool:
        """Whether a write is after the reader, or is the first of the writers that applies, or is before that."""
        # The elements of one bulk copy are in no order, so `race` shows that they are harmless to each other.
        goal, elements = (
            FALSE,
            (*family.point.counters[len(family.point.loops) :], *family.digits) if family.point.elements else (),
        )
        for writer in reversed(writers):
            same = (eq(twin, writer.instance.put(v.poly)) for v, twin in rival.values.items() if v not in elements)
            is_it = every(same) if writer.family is family else FALSE
            goal = choose(writer.writes, either(is_it, self.precedes(family, rival, writer.instance)), goal)
        goal, scope = either(goal, self.precedes(loads, reader, rival)), self.scope(reader, rival)
        return scope.proves(self.unless_apart(goal, loads, reader, family, rival, scope), FAIR)


def _is_tangled(a: Family, b: Family) -> bool:
    return a.region.space == "shared" and bool((a.cell.marks | b.cell.marks) & COMPOUND)


def cell_of(memory: Memory, access: Access, unit: int) -> Poly:
    assert access.region
    return access.offset.exactly(memory.units[access.region]) + unit


def units_read(memory: Memory, access: Access, start: int, size: int) -> range:
    """The units of an access that `size` bytes of it lie in."""
    assert access.region
    unit = memory.units[access.region]
    return range(start // unit, (start + size) // unit)
