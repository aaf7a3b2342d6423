"""Shows that loops which wait for other threads end, if every thread that has started goes on running.

A loop that polls a flag needs some signals. Each loop and each
signal has a rank: a loop needs only signals of less rank, and no loop of more rank holds up a signal. Then of the loops
that never end, that of least rank would have all its signals.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from certify.core.events import BLOCK, Access, Iteration
from certify.core.flags.handoffs import Flag, around, is_recent
from certify.core.flags.locks import spins_end
from certify.core.memory.memory import Memory
from certify.core.order.instances import Instance, second
from certify.core.order.order import earlier
from certify.smt.logic import below, both, either, eq, implies, le, lt, ne, some
from certify.smt.scope import Scope
from certify.smt.solver import FAIR
from certify.smt.terms import FALSE, ONE, TRUE, Atom, Bool, Poly, apply, mask, variable
from certify.spec import ir


class Poll(NamedTuple):
    counter: Atom
    flag: Flag
    seen: Access
    at: Instance
    """The read that keeps the arbitrary iteration from being the last."""
    target: Poly
    """The loop is left once the count is this."""


def waits_end(memory: Memory) -> bool:
    """Whether all the loops that were not shown to end by themselves do."""
    trace = memory.trace
    if not (loops := [doubt.counter for doubt in trace.endless if not _draws_tickets(memory, doubt.counter)]):
        return True
    if memory.order.wide or any(ring.rank is not None for ring in trace.rings.values()):
        return False
    if memory.locks and spins_end(memory.locks, loops):
        return True
    polls = [poll for counter in loops if counter and (poll := next(_polls(memory, counter), None))]
    ranks = memory.context.tactics.flags.ranks(memory, polls) if len(polls) == len(loops) else ()
    return any(_are_ranked(memory, polls, own) for own in ranks)


def _draws_tickets(memory: Memory, loop: Atom | None) -> bool:
    """Whether each iteration that another follows has added to a counter. There are only so many such additions."""
    context = memory.context
    for counter, signal in ((own, s) for own in memory.counters for s in own.signals if loop in s.point.loops[-1:]):
        assert loop
        head = memory.trace.heads[loop]
        own, following = Instance(context, head.point), Instance(context, head.point, {loop: loop.poly + 1})
        draws = (
            both(
                at.runs,
                eq(at.counters[-1], loop.poly),
                le(1, at.put(counter.amount(signal))),
                memory.order.before(at, following),
            )
            for at in around(memory, signal.point, own, True)
        )
        if loop not in counter.loops and memory.scope(own).assuming(head.repeats).proves(some(draws), FAIR):
            return True
    return False


def _polls(memory: Memory, counter: Atom) -> Iterator[Poll]:
    context, head = memory.context, memory.trace.heads[counter]
    own = Instance(context, head.point)
    scope = memory.scope(own).assuming(head.repeats, le(1, counter.poly))
    steady = context.fixed | mask([*context.thread, *context.block, *head.point.loops[:-1]])
    for flag in memory.flags:
        for function, seen in flag.reads.items():
            for at in around(memory, seen.point, own, True) if seen.point.loops == head.point.loops else ():
                cell, total = flag.counter.cell(seen, at), flag.counter.numbering.total
                count = flag.count(value := apply(function, *at.thread, *at.block, *at.counters), cell)
                inner = scope.assuming(le(count, total), flag.may_hold(value, cell))
                for target in context.tactics.flags.targets(flag, head, count):
                    if (
                        (target.free | cell.free) & ~steady
                        or seen in flag.counter.signals
                        or not inner.proves(both(at.runs, is_recent(at, own)), FAIR)
                    ):
                        continue
                    poll = Poll(counter, flag, seen, at, target)
                    if _gets_there(memory, poll, inner, count) and _stays(memory, poll, head, inner, count):
                        yield poll


def _gets_there(memory: Memory, poll: Poll, scope: Scope, count: Poly) -> bool:
    """Whether the loop goes on only at other counts, and there are signals enough."""
    counter, label = poll.flag.counter, variable("label").poly
    cell = counter.cell(poll.seen, poll.at)
    taken = implies(below(label, poll.target), counter.is_taken(cell, label))
    return scope.proves(both(ne(count, poll.target), le(0, poll.target)), FAIR) and scope.proves(taken, FAIR)


def _stays(memory: Memory, poll: Poll, head: Iteration, scope: Scope, count: Poly) -> bool:
    """Whether whatever would take the count to where the loop goes on comes only after the loop."""
    flag, counter, context = poll.flag, poll.flag.counter, memory.context
    cell, left = counter.cell(poll.seen, poll.at), Instance(context, head.after) if head.after else None
    goes_on = not scope.proves(lt(count, poll.target), FAIR)
    for family in memory.writes(counter.region):
        for access in family.members:
            other = second(context, access.point, (), counter.region.space == "global")
            if access not in counter.signals:
                harms = TRUE if family is not counter.starter else FALSE
            else:
                label = other.put(counter.numbering.labels[access])
                resets = eq(other.put(flag.stored(access)), 0) if counter.is_stored else FALSE
                wraps = isinstance(access.statement, ir.Atomic) and access.statement.kind == "inc"
                harms = (
                    TRUE
                    if wraps
                    else either(le(poll.target, label) if goes_on else FALSE, both(resets, lt(0, poll.target)))
                )
            after = memory.order.before(left, other) if left else FALSE
            if left and flag.round is ONE:  # Each signal follows all those with lesser labels.
                after = either(
                    after,
                    some(
                        both(
                            at.runs,
                            memory.order.before(left, at),
                            eq(counter.cell(signal, at), cell),
                            le(at.put(counter.numbering.labels[signal]), label),
                        )
                        for signal in counter.signals
                        for at in around(memory, signal.point, left, True)
                    )
                    if access in counter.signals
                    else FALSE,
                )
            meets = both(other.facts, eq(counter.cell(access, other), cell), harms)
            if not scope.proves(implies(meets, after), FAIR):
                return False
    return True


def _are_ranked(memory: Memory, polls: Sequence[Poll], ranks: Mapping[Atom | Access, Poly]) -> bool:
    context, trace = memory.context, memory.trace
    signals = dict.fromkeys(signal for poll in polls for signal in poll.flag.counter.signals)
    places: dict[Atom | Access, Sequence[Atom]] = {poll.counter: poll.seen.point.loops[:-1] for poll in polls}
    places.update((own, own.point.loops) for own in signals)
    steady = context.fixed | mask([*context.thread, *context.block])
    if any(key not in ranks or ranks[key].free & ~(steady | mask(loops)) for key, loops in places.items()):
        return False
    for poll, signal in product(polls, signals):
        head, counter = trace.heads[poll.counter], poll.flag.counter
        own, other = Instance(context, head.point), second(context, signal.point)
        rank, scope = other.put(ranks[signal]), memory.scope(own).assuming(head.repeats, other.runs)
        goals = [implies(own.same_block(other), either(_is_past(memory, own, other), le(ranks[poll.counter], rank)))]
        if signal in counter.signals:
            meets = both(
                eq(counter.cell(signal, other), counter.cell(poll.seen, poll.at)),
                memory.at_home(counter.region, own, other),
            )
            label = other.put(counter.numbering.labels[signal])
            goals.append(
                implies(
                    both(meets, lt(label, poll.target)),
                    both(lt(rank, ranks[poll.counter]), _has_started(memory, other, own)),
                )
            )
        if not all(scope.proves(goal, FAIR) for goal in goals):
            return False
    return True


def _is_past(memory: Memory, own: Instance, other: Instance) -> Bool:
    """That a thread has done all that another of its block may wait for on its way to an execution."""
    trace = memory.trace
    plain = not trace.signals and all(sync.kind != "named" for sync in trace.arrivals)
    is_ahead = both(earlier(other, own), le(other.phase(BLOCK), own.phase(BLOCK))) if plain else FALSE
    return either(memory.order.before(other, own), is_ahead)


def _has_started(memory: Memory, a: Instance, b: Instance) -> Bool:
    """That the block of `a` has started if that of `b` has. It has if it took an earlier ticket."""
    context = memory.context
    if context.contract.cooperative:
        return TRUE
    numbers = [x + context.grid[0] * (y + context.grid[1] * z) for x, y, z in (a.block, b.block)]
    ways = [a.same_cluster(b), le(*numbers) if context.contract.in_order else FALSE]
    for function, signal in memory.trace.results.items():
        for counter in (
            own for own in memory.counters if signal in own.signals and not (own.is_stored or signal.point.loops)
        ):
            for x, y in zip(*(around(memory, signal.point, own, False) for own in (a, b)), strict=False):
                cells = [counter.cell(signal, own) for own in (x, y)]
                counts = (counter.count(apply(function, *own.thread, *own.block), cells[0]) for own in (x, y))
                before = memory.order.before(y, b) if counter.region.space == "global" else FALSE
                ways.append(both(x.runs, y.runs, before, eq(*cells), lt(*counts)))
    return some(ways)
