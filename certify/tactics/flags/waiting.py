"""Guesses which signal follows an access and which read goes before it, and what a polling loop waits for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from certify.core.events import Access, Iteration, Point
from certify.core.flags.handoffs import Flag
from certify.core.flags.progress import Poll
from certify.core.memory.memory import Memory
from certify.core.order.instances import Instance
from certify.core.order.order import shared_loops
from certify.smt.rewrite import Substitution, atoms
from certify.smt.terms import ONE, ZERO, Atom, Poly, mask, variables
from certify.tactics.indices.inverse import invert
from certify.tactics.pipelines.members import first_to_meet, meeting


def around(
    memory: Memory, point: Point, other: Instance, is_after: bool, cell: tuple[Poly, Poly] | None = None
) -> Iterator[dict[Atom, Poly]]:
    context = memory.context
    members = meeting(context, point.guard)
    first = first_to_meet(context, point.guard)
    own = {v: other.put(v.poly) for v in context.thread_variables}
    threads = [first] if members.sum(axis=1).max() == 1 else [own, first]
    shared = shared_loops(point.loops, other.point.loops)
    same, block = dict(zip(point.loops[:shared], other.counters, strict=False)), context.block_at(other.block)
    is_beside = shared and (point.position.lo > other.point.position.hi) != is_after and point is not other.point
    nearest = (
        [same | {t: same[t] + (1 if is_after else -1) for t in point.loops[shared - 1 : shared]}] if is_beside else []
    )
    for thread, counters in product(threads, [*nearest, same]):
        values = block | thread | counters
        if cell and (free := [v for v in (*context.thread_variables, *point.loops[shared:]) if v.free & cell[0].free]):
            twins = {v: context.twin(v) for v in free}
            put, unknowns = Substitution(values | twins), variables(mask(twins.values()))
            found = Substitution(invert([(put(cell[0]), cell[1])], unknowns, put(point.guard), context.threads))
            values |= {v: found(twin) for v, twin in twins.items()}
        for counter in (t for t in point.loops if t not in values):
            values[counter] = ZERO if is_after else Substitution(values)(memory.trace.last[counter])
        yield values
        if point.loops and _is_tested_later(memory, point):
            yield values | {point.loops[-1]: values[point.loops[-1]] - 1}


def _is_tested_later(memory: Memory, point: Point) -> bool:
    """Whether a barrier of the next iteration combines what was read here."""
    return any(
        own.counters == point.counters and own.position.lo < point.position.lo
        for own, _, _ in memory.trace.vetoes.values()
    )


def targets(flag: Flag, loop: Iteration, count: Poly) -> Iterator[Poly]:
    """What the value that is read is compared with, or else the total."""
    trace, results = flag.memory.trace, set(flag.reads)
    pending = [loop.repeats, *(test for own, test, _ in trace.vetoes.values() if own.counters == loop.point.counters)]
    while pending:
        test = pending.pop()
        pending += test.parts
        own = test.poly.where(lambda m: any(a.data in results for a in atoms([f.poly for f in m]) if a.kind == "apply"))
        if len(own.terms) == 1 and abs(sign := next(iter(own.terms.values()))) == 1:
            rest = (own - test.poly) * sign
            shift = rest.const if abs(rest.const) < 1 << 30 else (rest.const + (1 << 30)) % (1 << 31) - (1 << 30)
            scope = flag.memory.scope(Instance(flag.memory.context, loop.point))
            yield from (scope(rest - rest.const + shift + more) for more in (0, 1))
    yield flag.counter.numbering.total


def ranks(memory: Memory, polls: Sequence[Poll]) -> Iterator[dict[Atom | Access, Poly]]:
    """By the count, by the cell, by the place in the program, or with all the signals before all the loops."""
    signals = {signal: poll.flag.counter for poll in polls for signal in poll.flag.counter.signals}

    def ranked(waits: Iterable[Poly], sent: Iterable[Poly]) -> dict[Atom | Access, Poly]:
        keys: list[Atom | Access] = [*(poll.counter for poll in polls), *signals]
        return dict(zip(keys, [*waits, *sent], strict=True))

    yield ranked((poll.target for poll in polls), (own.numbering.labels[signal] for signal, own in signals.items()))
    for sign in (1, -1):
        cells = (own.cell(signal, Instance(memory.context, signal.point)) * sign for signal, own in signals.items())
        yield ranked((poll.flag.counter.cell(poll.seen, poll.at) * sign + 1 for poll in polls), cells)
    places = (_place(poll.seen.point, poll.seen.point.loops[:-1]) for poll in polls)
    yield ranked(places, (_place(signal.point, signal.point.loops) for signal in signals))
    yield ranked([ONE] * len(polls), [ZERO] * len(signals))


def _place(point: Point, loops: Sequence[Atom]) -> Poly:
    return point.position + (loops[0].poly * (1 << 24) if loops else ZERO)
