"""Executes barriers, votes and shuffles, and the instructions that only say how far a thread has come."""

from __future__ import annotations

from typing import TYPE_CHECKING

from certify.core.events import (
    Ballot,
    Exchange,
    Meeting,
    Point,
    Value,
)
from certify.core.execution.phases import synchronise
from certify.core.execution.state import State
from certify.core.execution.words import Word
from certify.core.marks import RESULT, UNSET, VOTED
from certify.core.order import lanes
from certify.smt.logic import both, either, implies, le, negate, some
from certify.smt.terms import FALSE, ONE, OPAQUE, ZERO, Bool, Poly, const
from certify.spec import ir, meanings
from certify.spec.targets import FULL_MASK, WARP

if TYPE_CHECKING:
    from certify.core.execution.execute import Executor


def mark(
    executor: Executor,
    statement: ir.Commit | ir.Wait | ir.ProxyFence | ir.WideBarrier | ir.GroupFence | ir.Registers,
    state: State,
    point: Point,
    runs: Bool,
) -> None:
    """The instructions without operands, which only say how far a thread has come."""
    if isinstance(statement, ir.Registers):
        executor.trace.registers.append((point, statement))
        executor.trace.meetings.append(Meeting(point, ir.Converge("`setmaxnreg`", warps=4), const(FULL_MASK)))
        return
    if isinstance(statement, ir.GroupFence) or getattr(statement, "group", "") == "products":
        executor.trace.meetings.append(
            Meeting(
                point,
                ir.Converge("step of `wgmma`", warps=4 if isinstance(statement, ir.Commit) else 1),
                const(FULL_MASK),
            )
        )
    elif isinstance(statement, ir.WideBarrier) and statement.aligned:
        executor.trace.meetings.append(Meeting(point, statement, const(FULL_MASK)))
    if not isinstance(statement, ir.GroupFence):
        synchronise(executor, statement, state, point, runs)


def meet(
    executor: Executor,
    statement: ir.Collective,
    state: State,
    point: Point,
    values: list[Value],
    words: list[Word],
    runs: Bool,
) -> list[Value]:
    context, scope = executor.context, executor.scope(point.guard)
    steers = values[1:] if isinstance(statement, ir.Shuffle) else values
    executor.use(state, point.guard, some(v.undefined for v in steers), point.span, "a barrier or warp operation")
    warp = context.warp(context.thread)
    if isinstance(statement, ir.Barrier):
        executor.trace.meetings.append(Meeting(point, statement, const(FULL_MASK) if statement.count else None))
        operands = [scope(word.read()) for word in words[bool(statement.predicate) :]]
        synchronise(executor, statement, state, point, runs, *operands)
        if not statement.dst:
            return []
        most, party = 1024 if statement.reduce == "popc" else 1, warp if statement.count else ZERO
        result = executor.opaque(statement, most, VOTED, None, party, ZERO, ZERO)
        if statement.reduce != "popc" and not statement.count and words[0].truth.marks & RESULT and result.atom:
            is_or = statement.reduce == "or"
            executor.trace.vetoes[result.atom.data] = point, words[0].truth if is_or else negate(words[0].truth), is_or
        return [_combined(executor, statement.reduce, result, words[0].truth, point)]
    members = scope(words[-1].read())
    executor.trace.meetings.append(Meeting(point, statement, members))
    if isinstance(statement, ir.WarpBarrier):
        synchronise(executor, statement, state, point, runs, members)
        return []
    if isinstance(statement, ir.Vote) and statement.mode == "elect":
        anyone = executor.opaque(statement, WARP - 1, VOTED, None, warp, members, ZERO)
        return [Value(lanes.leader(context, executor.scope(point.guard), point.guard, members) or anyone)]
    if isinstance(statement, ir.Vote):
        ballot = statement.mode == "ballot"
        source = Ballot(point, words[0].truth) if ballot and members.value == FULL_MASK else None
        result = executor.opaque(statement, FULL_MASK if ballot else 1, VOTED, source, warp, members, ZERO)
        return [_combined(executor, statement.mode, result, words[0].truth, point)]
    assert isinstance(statement, ir.Shuffle)
    lane = Word(context.lane(context.thread), 32)
    target, valid = meanings.shuffle_source(executor.words, statement.mode, lane, words[1], words[2])
    origin = warp * 32 + scope(target.read())
    plain = not (values[0].term.marks & OPAQUE or origin.marks & OPAQUE or values[0].undefined is not FALSE)
    plain = plain and members.value == FULL_MASK and target.read().value is not None
    if plain and lanes.are_present(context, scope, point.guard, FULL_MASK):  # So a warp tells ptxas its number.
        own = executor.of_lane(statement, values[0], target.read())
        return [Value(scope(own.term)), Value(valid.term)][: len(ir.writes(statement))]
    exchange = Exchange(point, values[0], origin, lanes.named(context, executor.trace, members, origin, surely=True))
    flaw = le(1, executor.opaque((statement, UNSET), 1, UNSET, exchange))
    result = executor.received(statement, statement, statement.dst.bits, exchange)
    return [Value(result, flaw), Value(valid.term)][: len(ir.writes(statement))]


def _combined(executor: Executor, mode: str, result: Poly, own: Bool, point: Point) -> Value:
    """A thread's own predicate is among those combined."""
    if mode in ("and", "all"):
        executor.known = both(executor.known, either(negate(point.guard), own, le(result, 0)))
    elif mode != "uni":
        executor.known = both(executor.known, implies(both(point.guard, own), le(ONE, result)))
    return Value(result)
