"""Records a thread's arrivals and waits, and counts them, through loops too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf
from typing import TYPE_CHECKING

from certify.core.events import BLOCK, BULK, Arrive, Phases, Point, Sync, Wait
from certify.core.execution.state import State
from certify.core.model.context import Context
from certify.smt.logic import both, eq, flag, implies, ite, le, lt, maximum
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.solver import FAIR
from certify.smt.terms import FALSE, OPAQUE, TRUE, ZERO, Atom, Bool, Function, Poly, apply, mask, variable, variables
from certify.spec import ir
from certify.spec.targets import BARRIERS, FULL_MASK

if TYPE_CHECKING:
    from certify.core.execution.execute import Executor


def _objects(statement: ir.Statement) -> list[Sync]:
    """Those that a statement may use."""
    match statement:
        case ir.Barrier(count=None):
            return [BLOCK]
        case ir.Barrier(number=ir.Const(value)):
            return [Sync("named", value)]
        case ir.Barrier():
            return [Sync("named", number) for number in range(BARRIERS)]
        case ir.WarpBarrier(ir.Const(value)):
            return [Sync("warp", value & FULL_MASK)]
        case ir.WarpBarrier():
            return [Sync("warp", FULL_MASK), Sync("warp")]
        case ir.WideBarrier():
            return [Sync(statement.scope)]
        case ir.Commit() | ir.Wait():
            return [Sync(statement.group)]
        case ir.Load() | ir.Store() if statement.pending:
            return [Sync(statement.pending)]
        case ir.BulkCopy(barrier=None):
            return [BULK]
        case ir.ProxyFence():
            return [Sync(space) for space in statement.spaces]
    return []


def counted_in(body: Sequence[ir.Statement]) -> Iterator[Sync]:
    return (key for statement in ir.walk(body) for sync in _objects(statement) for key in (sync, sync.waited))


def synchronise(
    executor: Executor,
    statement: ir.Barrier | ir.WarpBarrier | ir.WideBarrier | ir.Commit | ir.Wait | ir.ProxyFence,
    state: State,
    point: Point,
    runs: Bool,
    *operands: Poly,
) -> None:
    """`runs` is the statement's own guard, and `operands` are a barrier's number and count, or its mask."""
    trace, cases = executor.trace, dict.fromkeys(_objects(statement), TRUE)
    if isinstance(statement, ir.Wait):
        return trace.waits.append(Wait(point, Sync(statement.group), -statement.pending, statement.reads))
    if isinstance(statement, ir.WideBarrier):
        sync, waits = Sync(statement.scope), statement.half == "wait"
        if waits:
            state.phases = state.phases | {sync.waited: state.phases[sync.waited] + flag(runs)}
            return trace.waits.append(Wait(point, sync, 0))
    if isinstance(statement, ir.Barrier):
        trace.numbers.append((point, operands[0]))
        trace.exit_marks |= operands[0].marks | operands[-1].marks
        cases = {sync: TRUE if sync.name is None else eq(operands[0], sync.name) for sync in cases}
    elif isinstance(statement, ir.WarpBarrier):
        (lanes,) = operands
        if lanes.value is None and not lanes.marks & OPAQUE and not lanes.free & ~mask(executor.context.thread):
            trace.group = trace.group or lanes
        cases = {Sync("warp", lanes.value): TRUE} if lanes.value is not None or lanes is trace.group else {}
    waits = (
        not statement.arrive
        if isinstance(statement, ir.Barrier)
        else isinstance(statement, ir.WarpBarrier | ir.ProxyFence)
    )
    steps: Phases = {}
    for sync, case in cases.items():
        if case is not FALSE and sync in state.phases:
            at = point if case is TRUE else executor.point(state, both(point.guard, case), point.span)
            trace.arrivals.setdefault(sync, []).append(Arrive(at, sync, statement, operands))
            trace.waits += [Wait(at, sync, 1)] if waits else []
            steps |= dict.fromkeys((sync, sync.waited) if waits else (sync,), flag(both(runs, case)))
    state.phases = state.phases | {key: state.phases[key] + step for key, step in steps.items()}


def phases_at_head(loop: ir.Loop, entry: Phases) -> Phases:
    """A variable for each count that the loop may move. A register may hold the mask of any warp barrier."""
    moved = {key.kind if key.kind == "warp" else key for key in counted_in(loop.body)}
    return {key: variable("phase", 0).poly if {key, key.kind} & moved else count for key, count in entry.items()}


def settle_phases(
    executor: Executor, entry: Phases, head: Phases, back: State | None, counter: Atom, known: Bool, first_point: int
) -> dict[Atom, Poly]:
    """Each variable of `head` as a term over the counter, which also takes its place in the points of the body."""
    phases = {key: v for key, count in head.items() if count is not entry[key] and (v := count.atom)}
    counts = {v: entry[key] for key, v in phases.items()}
    for key, v in phases.items() if back else ():
        assert back
        scope = executor.scope(both(known, back.guard))
        counts[v] += executed_before(executor.context, scope, scope(back.phases[key] - v.poly), counter)
    settle = Substitution(counts)
    for point in executor.trace.points[first_point:] if counts else ():
        point.phases = {key: settle(count) for key, count in point.phases.items()}
    return counts


def executed_before(context: Context, scope: Scope, step: Poly, counter: Atom) -> Poly:
    """`step` is how many an iteration executes, and `scope` says that another follows it.

    A closed form is right by induction. Without one, only how the count grows is known.
    """
    if not step.free & counter.free:
        choice = step.atom if step.atom and step.atom.kind == "ite" else None
        return ite(choice.data, *(side * counter.poly for side in choice.args)) if choice else step * counter.poly
    first, following = Substitution({counter: ZERO}), Substitution({counter: counter.poly + 1})
    for form in context.tactics.order.counts(step, counter, scope):
        starts = not form.free & ~step.free and context.threads.proves(eq(first(form), 0), FAIR)
        if starts and scope.proves(eq(following(form), form + step), FAIR):
            return form
    inputs: Sequence[Atom] = [counter, *variables(step.free & ~context.fixed & ~counter.free)]

    def grows(a: Atom, b: Atom) -> Bool:
        following = a.poly + maximum(Substitution(dict(zip(inputs, a.args, strict=True)))(step), ZERO)
        later = both(le(0, a.args[0]), lt(a.args[0], b.args[0]), *map(eq, a.args[1:], b.args[1:]))
        return implies(later, both(le(following, b.poly), implies(eq(b.args[0], a.args[0] + 1), le(b.poly, following))))

    function = Function("barriers", 0, inf, fact=lambda a: implies(eq(a.args[0], 0), eq(a.poly, 0)), relation=grows)
    return apply(function, *(v.poly for v in inputs))
