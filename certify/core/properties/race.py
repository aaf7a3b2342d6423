"""`race`: no two accesses to a byte, one of them a write, are unordered."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from certify.core.analysis import Analysis
from certify.core.events import BULK, CLUSTER, COPIES, LANDING, PRODUCTS, Sync
from certify.core.memory.families import Family
from certify.core.memory.resolve import same_values
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance, within_scope
from certify.core.order.pairs import same_phase
from certify.smt.logic import both, either, eq, every, implies, le, some
from certify.smt.rewrite import atoms
from certify.smt.solver import BRIEF, FAIR, GLANCE, UNSAT
from certify.smt.terms import FALSE, TRUE, Bool, variable
from certify.spec import ir
from certify.spec.targets import WARP

SAME_VALUE = "two stores of the same value to a byte do not race"
UNSTEADY = "a volatile or relaxed load does not race with an atomic, and may then read any value"
UNUSED = "a load does not race where its value reaches no store, address, branch or guard"
DEPENDENT = "a load does not race with a store whose value is computed from what it read"
STRONG = "a store that is relaxed, a release or a polled flag does not race with such loads, stores and atomics"
UNFENCED_READ = "a plain read needs no proxy fence before an asynchronous copy overwrites its cell, but only order"
UNFENCED_COPY = "what `cp.async` has written needs no proxy fence before `wgmma` or a bulk copy uses it"


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    memory = analysis.memory
    if PRODUCTS in analysis.trace.final:
        from certify.core.properties import flights

        yield from flights.obligations(analysis)
    for region in {view.allocation: view for view in memory.families}.values():
        if region.space == "local" or not region.allocation.writable:
            continue
        busy = [f for f in memory.accesses(region) if not _is_idle(f)]
        # Within a block, a barrier orders the plain accesses in different phases of it.
        near = (region.space == "shared" and not memory.is_spread(region)) or not analysis.context.block_variables
        sync = memory.order.busiest if near and not any(map(_is_readonly, busy)) else None
        yield from (own for family in busy for own in _lifetime(analysis, family))
        phases = [None if not sync or f.members[0].completion else memory.order.enclosing(f.point, sync) for f in busy]
        for a, b in ((busy[i], busy[j]) for i, j in same_phase(analysis.context, phases)):
            if a.kind == b.kind == "load":
                continue
            if "load" not in (a.kind, b.kind) and not sync and memory.written_once(region):
                continue
            if obligation := _pair(analysis, a, b):
                yield obligation


def _ordered(analysis: Analysis, a: Family, first: Instance, b: Family, other: Instance) -> Bool:
    order = analysis.memory.order
    if not any(f.members[0].completion or _tile(f) for f in (a, b)):
        by_barrier = both(
            first.same_block(other), either(order.by_barrier(first, other), order.by_barrier(other, first))
        )
        ways = (
            order.by_signal(x, y, "reads" if f.kind == "load" else "writes")
            for f, x, y in ((a, first, other), (b, other, first))
        )
        return either(first.same_thread(other), by_barrier, *ways)
    alone = FALSE
    if _tile(a) and _tile(a) == _tile(b):
        alone = both(first.same_thread(other), eq(a.element, other.put(b.element)))
    if a is b:
        alone = either(alone, every(eq(v.poly, twin) for v, twin in other.values.items()))
    mine, theirs = _any_lane(a, first), _any_lane(b, other)
    return either(alone, _ends_before(analysis, a, mine, b, theirs), _ends_before(analysis, b, theirs, a, mine))


def _pair(analysis: Analysis, a: Family, b: Family) -> Obligation | None:
    memory, order = analysis.memory, analysis.memory.order
    first, other = memory.own(a), memory.other(b)

    def is_enough(ordered: Bool) -> bool:
        scope, overlap = memory.scope(first, other), memory.overlap(a, first, b, other)
        if overlap is TRUE:
            return scope.proves(memory.unless_apart(ordered, a, first, b, other, scope), BRIEF)
        return order.lean(scope).proves(implies(both(overlap, memory.at_home(a.region, first, other)), ordered), BRIEF)

    safe = order.nearest(partial(_ordered, analysis, a, first, b, other), is_enough)
    if memory.is_flagged(a.region):
        safe = either(safe, _by_flags(analysis, a, _any_lane(a, first), b, _any_lane(b, other)))
    if _is_readonly(a) or _is_readonly(b):
        safe = FALSE
    if a.kind == b.kind == "atomic" and a.members[0].width == b.members[0].width and _is_proxied(a) == _is_proxied(b):
        safe = either(safe, within_scope(first, other, a.statement.scope, b.statement.scope))
    loose = (all(member.statement in order.trace.unsteady for member in f.members) for f in (a, b))
    if "atomic" in (a.kind, b.kind) and any(loose) and not any(map(_is_proxied, (a, b))):
        analysis.assume(UNSTEADY)
        return None
    if safe is TRUE:
        return None
    scope = memory.scope(first, other)
    goal = memory.unless_apart(safe, a, first, b, other, scope)
    plain = a.kind == b.kind == "store" and not any(f.members[0].completion for f in (a, b))
    if hard := plain and not scope.proves(goal, GLANCE):
        for same in same_values(analysis.flow, a, first, b, other):
            if scope.proves(memory.unless_apart(either(safe, same), a, first, b, other, scope), FAIR):
                analysis.assume(SAME_VALUE)
                return None
        goal = memory.unless_apart(either(safe, same), a, first, b, other, scope)
    conventions: tuple[str, ...] = (SAME_VALUE,) * hard
    if "load" in (a.kind, b.kind) and (answer := scope.refute(goal, BRIEF)) is not UNSAT:
        sides = (a, first, b, other) if a.kind == "load" else (b, other, a, first)
        for needed, excuse in _excuses(analysis, *sides):
            weaker = memory.unless_apart(either(safe, excuse), a, first, b, other, scope)
            if (is_excused := scope.proves(weaker, FAIR)) or answer.model:
                conventions, goal = needed, weaker
            if is_excused:
                analysis.unused += [sides[0].point] * (UNUSED in needed and a.region.space == "shared")
                break
    where = "another execution of it" if a is b else f"the {a.noun} on {a.point.span.line_from(b.point.span)}"
    claim = f"this {b.noun} and {where} are ordered when they meet in `{a.region.name}`"
    return Obligation(claim, b.point.span, scope, goal, (first, other), conventions=conventions)


def _by_flags(analysis: Analysis, a: Family, first: Instance, b: Family, other: Instance) -> Bool:
    """Flags and locks order accesses, and the strong accesses that they are made of do not race with each other."""
    memory, sides = analysis.memory, ((a, first, b, other), (b, other, a, first))
    ways = [
        f.orders(early.members[0], x, y) for early, x, late, y in sides if not _is_proxied(late) for f in memory.flags
    ]
    if not any(map(_is_proxied, (a, b))):
        ways += [lock.excludes([(a.members[0], first)], [(b.members[0], other)]) for lock in memory.locks]
        if a.members[0].width == b.members[0].width and {a.kind, b.kind} != {"atomic"} and _are_strong(analysis, a, b):
            analysis.assume(STRONG)
            ways.append(within_scope(first, other, a.statement.scope, b.statement.scope))
    return some(ways)


def _are_strong(analysis: Analysis, *families: Family) -> bool:
    """Volatile counts as plain, unless it polls or meets a load that does."""
    trace, members = analysis.trace, [member for family in families for member in family.members]
    loads = [member for member in members if member.kind == "load"]
    if not all(ir.is_strong(own.statement) for own in members) or any(
        own.statement not in trace.unsteady for own in loads
    ):
        return False
    tested = (atom.data for head in trace.heads.values() for atom in atoms([head.repeats]) if atom.kind == "apply")
    polls = {trace.results[function] for function in tested if function in trace.results}
    return all(own.statement.order for own in members) or bool(
        loads and all(own.statement.order or own in polls for own in loads)
    )


def _is_proxied(family: Family) -> bool:
    """It is made by the asynchronous proxy."""
    return family.members[0].completion not in (None, COPIES)


def _ends_before(analysis: Analysis, early: Family, a: Instance, late: Family, b: Instance) -> Bool:
    order, space = analysis.memory.order, Sync("global" if early.region.space == "global" else "shared")
    if not _is_proxied(late) or _is_proxied(early):
        return order.ends_before(early.members[0], a, b)
    if early.kind != "load" and not early.members[0].completion:
        return both(order.before(a, b), order.fenced_before(space, a, b))
    if (ends := order.ends_before(early.members[0], a, b)) is not FALSE:
        analysis.assume(UNFENCED_READ if early.kind == "load" else UNFENCED_COPY)
        analysis.unfenced += [early.point] * (early.kind == "load" and order.fenced_before(space, a, b) is FALSE)
    return ends


def _lifetime(analysis: Analysis, family: Family) -> Iterator[Obligation]:
    """Shared memory is there from when its block starts until the last thread of that exits."""
    memory, access, point = analysis.memory, family.members[0], family.point
    if family.region.space == "shared" and (point.rank or access.completion in (BULK, LANDING)):
        own = memory.own(family)
        scope, is_own = memory.scope(own), every(map(eq, own.home, own.block))
        exits, sure = list(memory.exits(own)), FALSE if access.completion else is_own
        ends = memory.order.shown(
            scope, lambda: either(sure, *(memory.order.ends_before(access, own, end, "execution") for end in exits))
        )
        claim = f"this {family.noun} is over before the block whose `{family.region.name}` it is exits"
        yield Obligation(claim, point.span, scope, ends, (own,))
        started = le(1, own.phase(CLUSTER.waited)) if CLUSTER in point.phases else FALSE
        yield Obligation(
            "a barrier of the cluster comes before this", point.span, scope, either(is_own, started), (own,)
        )


def _excuses(
    analysis: Analysis, loads: Family, reader: Instance, writes: Family, writer: Instance
) -> Iterator[tuple[tuple[str, ...], Bool]]:
    """Conventions, each with a condition under which they make a load no race. The most generous come last."""
    from certify.core.order.dependence import Loader

    if _tile(loads) or loads.members[0].completion:
        return
    loader, fed = Loader(analysis.memory, loads, reader), FALSE
    if not (_is_readonly(loads) or _tile(writes)) and (fed := loader.feeds(writes, writer)) is not FALSE:
        yield (DEPENDENT,), fed
    unused = loader.is_unused(writer)
    yield (UNUSED,), unused
    if fed is not FALSE:
        yield (DEPENDENT, UNUSED), either(fed, unused)


def _tile(family: Family) -> object:
    """The kind of WMMA tile that it is part of, if any."""
    return tile.kind if (tile := family.members[0].tile) else None


def _is_idle(family: Family) -> bool:
    return isinstance(family.statement, ir.Load) and family.statement.idle


def _is_readonly(family: Family) -> bool:
    return isinstance(family.statement, ir.Load) and family.statement.readonly


def _any_lane(family: Family, instance: Instance) -> Instance:
    """Whichever lane really makes an access. For WMMA, only the same element of one kind of tile has the same lane."""
    if not _tile(family):
        return instance
    context = instance.context
    lane = context.warp(instance.thread) * WARP + variable("lane", 0, WARP - 1).poly
    return Instance(context, instance.point, {**instance.values, **context.thread_at(lane)})
