"""Guesses which execution of a family of accesses touches a cell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from certify.core.events import COPIES
from certify.core.memory.families import Family
from certify.core.memory.memory import Memory
from certify.core.model.regions import Region
from certify.core.order.instances import Instance, second
from certify.smt.logic import both
from certify.smt.ranges import Ranges
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE, UNSAT
from certify.smt.terms import FALSE, TABULAR, ZERO, Atom, Poly, const, mask, total, variable
from certify.spec.targets import WARP
from certify.tactics.indices.iterations import first_and_last, nearby
from certify.tactics.indices.tickets import solve

Values = dict[Atom, Poly]


def toucher(
    memory: Memory, family: Family, axes: Sequence[Poly], scope: Scope, given: Values, own: Sequence[Poly] = ()
) -> Values:
    general = second(memory.context, family.point, family.digits)
    open_ = {v: twin.atom for v, twin in general.values.items() if v not in given and twin.atom}
    # The threads of a role are counted from its first.
    ranges, starts = Ranges(c.poly for c in family.point.guard.conjuncts if c.kind == "ge"), dict.fromkeys(open_, 0)
    for v in (v for v in memory.context.thread_variables if v in open_):
        if 0 < (ends := ranges.bounds(v))[0] < ends[1] and ends[0] % WARP == 0:
            open_[v], starts[v] = variable(f"{v.data}'", 0, ends[1] - ends[0]), int(ends[0])
    partial = Instance(memory.context, family.point, {v: twin.poly + starts[v] for v, twin in open_.items()} | given)
    equations = list(zip(map(partial.put, own or memory.axes(family)), axes, strict=True))
    found = solve(memory, equations, list(open_.values()), partial.put(family.point.guard), scope)
    return given | {v: found[twin] + starts[v] for v, twin in open_.items()}


def writers(
    memory: Memory, reader: Instance, region: Region, cell: Poly, scope: Scope, later: bool
) -> Iterator[tuple[Family, Values]]:
    context, seen = memory.context, set()
    thread = {v: reader.put(v.poly) for v in context.thread_variables}
    plans = [(rank, f, counters) for f in memory.writes(region) for rank, counters in nearby(f, reader, later)]
    ranked = sorted(plans, key=lambda plan: plan[0], reverse=True)
    for family, counters, common in ((f, t, own) for _, f, t in ranked for own in _issuers(memory, f, reader)):
        anyone = Instance(context, family.point, {**memory.other(family).values, **common, **counters})
        ordered = scope(memory.order.before(reader, anyone) if later else memory.precedes(family, anyone, reader))
        happens = both(scope.hypothesis, ordered, anyone.runs) if memory.trace.rings else None
        if ordered is FALSE or (happens is not None and context.solver.check(happens, GLANCE, wanted=False) is UNSAT):
            continue
        # Unless a barrier lies between the two, only the reader's own thread is ordered with it.
        timed = Instance(context, family.point, common | counters)
        private = not (family.point.elements or memory.is_open(region) or memory.is_flagged(region))
        private = private and all(
            timed.phase(key) is reader.phase(key) for key in memory.trace.final if not key.is_private or key == COPIES
        )
        for values in _candidates(memory, family, cell, scope, common | counters | (thread if private else {})):
            for chosen in first_and_last(family, values, counters, memory.trace.last):
                if (key := (family, frozenset(chosen.items()))) not in seen:
                    seen.add(key)
                    yield family, chosen


def _issuers(memory: Memory, family: Family, reader: Instance) -> Iterator[Values]:
    """The blocks that may write what a reader sees, and the thread where only its guard tells it."""
    context, region, point = memory.context, family.region, family.point
    thread = {}
    if point.elements and not family.cell.free & mask(context.thread):
        from certify.tactics.pipelines.members import first_to_meet

        thread = first_to_meet(context, point.guard)
    if not memory.is_spread(region):
        yield from [context.block_at(reader.block) | thread] if memory.is_open(region) else ()
        yield memory.sharing(reader, region) | thread
    elif point.rank is None:
        yield context.block_at(reader.home) | thread
    else:
        yield from (
            context.block_at(context.sibling(reader.home, const(k))) | thread for k in range(prod(context.cluster))
        )


def _candidates(memory: Memory, family: Family, cell: Poly, scope: Scope, given: Values) -> list[Values]:
    def by_digits() -> Values:
        return {v: scope(p) for v, p in toucher(memory, family, family.axes(cell, scope), scope, given).items()}

    if (anchor := family.region.anchor).free & family.cell.free & cell.free:
        # Both sides swizzle by the address, so where the array starts should not matter.
        at_zero = Substitution({anchor: ZERO})
        return _candidates(memory, replace(family, cell=at_zero(family.cell)), at_zero(cell), scope, given)
    context, plain = memory.context, None if (family.cell.marks | cell.marks) & TABULAR else by_digits()
    if family.region.space == "shared" and memory.tables.is_small(context.linear(context.thread)):
        from certify.tactics.indices.lookup import locate  # It needs NumPy, which many proofs do not.

        if (found := locate(memory.tables, family, cell, scope, given, plain)) is not None:
            return found
    return [plain or by_digits()]


def labels(memory: Memory, family: Family) -> list[Poly] | None:
    """Where an axis is tangled, the index that its guard bounds, or else the one that a table is read at."""
    axes, fixed, found = memory.axes(family), memory.context.fixed, []
    limits = [c.poly for c in memory.own(family).runs.conjuncts if c.kind == "ge"]
    for axis, extent in zip(axes, (*family.region.shape, ZERO), strict=True):
        tangled = axis.where(lambda m: any(a.kind in ("ite", "apply") and a.free & ~fixed for a in m))
        bounded = [label for p in limits if (label := extent - 1 - p).free & ~fixed and not label.free & fixed]
        inside = total(m[0].args[0] * c for m, c in tangled.terms.items() if len(m) == 1 and m[0].kind == "apply")
        related = [label for label in bounded if not label.free & ~mask([axis])]
        found.append(axis if tangled is ZERO else related[0] if related else axis - tangled + inside)
    return None if tuple(found) == axes else found
