"""The order that a release gives to an acquire which reads from it, by way of a counter.

A signal's *level* is a count that the cell cannot reach without it. That is the total, or less where the signals come
in rounds: if none with a label of `L` or more is made until its block has seen the count `L`, then the first `L` to be
made are those with the labels below `L`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from certify.core.events import Access, Point
from certify.core.flags.counters import Counter
from certify.core.memory.memory import Memory
from certify.core.model.regions import Region
from certify.core.order.instances import Instance, within_scope
from certify.core.order.order import earlier, shared_loops
from certify.smt.digits import div
from certify.smt.logic import both, either, eq, every, flag, implies, le, ne, some
from certify.smt.solver import FAIR
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, ONE, TRUE, ZERO, Bool, Function, Poly, apply
from certify.spec import ir


def around(
    memory: Memory, point: Point, other: Instance, is_after: bool, cell: tuple[Poly, Poly] | None = None
) -> Iterator[Instance]:
    """Some executions of a point by the block of another execution."""
    context = memory.context
    for guess in context.tactics.flags.around(memory, point, other, is_after, cell):
        values = {v: guess.get(v, ZERO) for v in (*context.thread_variables, *point.counters)}
        yield Instance(context, point, values | context.block_at(other.block))


def is_recent(read: Instance, head: Instance) -> Bool:
    """That an execution is in an iteration of a loop, or in the one before."""
    return both(*map(eq, read.loops[:-1], head.loops), le(head.loops[-1] - 1, read.loops[-1]))


def _fences(memory: Memory, own: Instance, wanted: str) -> Iterator[tuple[ir.Fence, Instance]]:
    """Those of an execution's thread, in its iterations."""
    context = memory.context
    for point, fence in memory.trace.fences:
        if isinstance(fence, ir.Fence) and fence.order in ("sc", "acq_rel", wanted):
            shared = shared_loops(point.loops, own.point.loops)
            values = {
                v: own.put(v.poly) for v in (*context.thread_variables, *context.block_variables, *point.loops[:shared])
            }
            for counter in point.loops[shared:]:
                values[counter] = Instance(context, point, values).put(memory.trace.last[counter])
            yield fence, Instance(context, point, values)


Way = tuple[Bool, str, str]
"""A condition, a scope, and how it was done: `sc` by such a fence, `borrowed` by that of another thread, or else ``."""


def releases(memory: Memory, access: Access | None, a: Instance, signal: Access, own: Instance) -> Iterator[Way]:
    """The ways in which a signal releases what an execution did."""
    order = memory.order

    def before(later: Instance) -> Bool:
        return order.ends_before(access, a, later) if access else order.before(a, later)

    if signal.statement.order in ("release", "acq_rel"):
        yield before(own), signal.statement.scope, ""
    for fence, at in _fences(memory, own, "release"):
        yield both(at.runs, before(at), earlier(at, own)), fence.scope, "sc" * (fence.order == "sc")
    for fence, at in _fences(memory, a, "sc") if a.thread != own.thread else ():
        if fence.order == "sc":
            yield both(at.runs, before(at), order.before(at, own)), fence.scope, "borrowed"


def acquires(memory: Memory, seen: Access, own: Instance, b: Instance) -> Iterator[Way]:
    """The ways in which what a strong read found is acquired for a later execution."""
    order = memory.order
    if seen.statement.order in ("acquire", "acq_rel"):
        yield order.before(own, b), seen.statement.scope, ""
    for fence, at in _fences(memory, own, "acquire"):
        yield both(at.runs, earlier(own, at), order.before(at, b)), fence.scope, "sc" * (fence.order == "sc")
    for fence, at in _fences(memory, b, "sc") if b.thread != own.thread else ():
        if fence.order == "sc":
            yield both(at.runs, order.before(own, at), earlier(at, b)), fence.scope, "borrowed"


def paired(sent: Sequence[Way], taken: Sequence[Way], a: Instance, b: Instance, is_direct: bool = True) -> Bool:
    """A fence of another thread serves only against an `sc` one: of the two, the reader's cannot have been the first.

    Unless the one reads from the other directly, they meet others on the way, and need the scope of the device.
    """
    if not is_direct:
        sent, taken = ([way for way in ways if way[1] == "device" and way[2] != "borrowed"] for ways in (sent, taken))
    pairs = ((x, y) for x in sent for y in taken if "borrowed" not in (x[2], y[2]) or (x[2] and y[2]))
    return some(both(x[0], y[0], within_scope(a, b, x[1], y[1])) for x, y in pairs)


def passes_on(memory: Memory, region: Region, seen: Access, at: Instance, signal: Access, own: Instance) -> Bool:
    """That a signal releases what a strong read has acquired. One fence may do both."""
    scopes, ways = ("block", "cluster", "device")[2 * (region.space != "shared") :], []
    starts = [(at, TRUE)] if seen.statement.order in ("acquire", "acq_rel") else []
    for fence, between in _fences(memory, at, "acquire"):
        if fence.scope in scopes:
            starts.append((between, took := both(between.runs, earlier(at, between))))
            ways += [both(took, between.same_thread(own), earlier(between, own))] * (fence.order != "acquire")
    for start, took in starts:
        sent = releases(memory, None, start, signal, own)
        ways += [both(took, way) for way, scope, how in sent if scope in scopes and how != "borrowed"]
    return some(ways)


def found(
    memory: Memory, function: Function, seen: Access, own: Instance, claim: Callable[[Poly], Bool], b: Instance
) -> Bool:
    """That a strong read found such a value. If it left a loop, that may follow from its having done so before `b`."""
    holds = claim(apply(function, *own.thread, *own.block, *own.counters))
    after = memory.trace.heads[seen.point.loops[-1]].after if seen.point.loops else None
    if after is None:
        return both(own.runs, holds)
    left = Instance(memory.context, after, own.values)
    return either(
        both(own.runs, holds), both(left.runs, memory.order.before(left, b), implies(left.facts, both(own.runs, holds)))
    )


def _value(signal: Access) -> Poly:
    return signal.values[0].term if signal.values else signal.operands[0]


class Flag:
    def __init__(self, counter: Counter) -> None:
        self.counter, self.memory = counter, counter.memory
        results = counter.memory.trace.results.items()
        self.reads = {
            f: a for f, a in results if a.region is counter.region and a.width == counter.size and not a.point.rank
        }
        self.round: Poly | None = None
        self._orders: dict[object, Bool] = {}

    def is_flag(self) -> bool:
        """Whether the cell counts as its signals are made. Stores do only if they come one at a time."""
        counter, rounds = self.counter, self.counter.numbering.rounds
        if counter.loops or any(counter.amount(signal) is not ONE for signal in counter.signals):
            return False
        steady = (own for own in rounds if not own.free & ~self.memory.context.fixed)
        self.round = next((own for own in ([ONE] if counter.is_stored else steady) if self._has_rounds(own)), None)
        return not counter.is_stored or (self.round is not None and all(map(self._stores_next, counter.signals)))

    @property
    def _is_direct(self) -> bool:
        return (
            not self.counter.is_stored or self.counter.numbering.total is ONE or self.counter.region.space == "shared"
        )

    def level(self, signal: Access) -> Poly:
        total = self.counter.numbering.total
        return total if self.round is None else self._start(signal, self.round) + self.round

    def _start(self, signal: Access, size: Poly) -> Poly:
        """Of the round that it is in."""
        scope = self.memory.scope(Instance(self.memory.context, signal.point))
        return scope(div(self.counter.numbering.labels[signal], size)) * size

    def count(self, value: Poly, cell: Poly) -> Poly:
        """Where there is one store, whatever differs from the start counts as that."""
        counter = self.counter
        count = counter.count(value, cell)
        return flag(ne(count, 0)) if counter.is_stored and counter.numbering.total is ONE else count

    def may_hold(self, value: Poly, cell: Poly) -> Bool:
        """Where there is one store, the cell holds its start or what that stores."""
        counter, claims = self.counter, []
        for signal in counter.signals if counter.is_stored and counter.numbering.total is ONE else ():
            own, is_it = counter.taker(signal, cell, ZERO)
            same = eq(wrap(value - own.put(_value(signal)), counter.bits, False), 0)
            claims.append(implies(is_it, either(same, eq(counter.count(value, cell), 0))))
        return every(claims)

    def stored(self, signal: Access) -> Poly:
        own = Instance(self.memory.context, signal.point)
        return self.count(_value(signal), self.counter.cell(signal, own))

    def _stores_next(self, signal: Access) -> bool:
        """The last may put the start back."""
        labels, total, _ = self.counter.numbering
        goal = either(
            eq(self.stored(signal), labels[signal] + 1), both(eq(self.stored(signal), 0), eq(labels[signal] + 1, total))
        )
        return self.memory.scope(Instance(self.memory.context, signal.point)).proves(goal, FAIR)

    def _has_rounds(self, size: Poly) -> bool:
        memory, counter = self.memory, self.counter
        for signal in counter.signals:
            own, needed = Instance(memory.context, signal.point), self._start(signal, size)
            ways = []
            for seen, at, has in self._sightings(counter.cell(signal, own), needed, own):
                passed = (
                    passes_on(memory, counter.region, seen, at, signal, own)
                    if counter.is_stored
                    else memory.order.before(at, own)
                )
                ways.append(both(has, passed))
            if not memory.scope(own).proves(both(le(1, size), either(le(needed, 0), some(ways))), FAIR):
                return False
        return True

    def _sightings(self, cell: Poly, count: Poly, b: Instance) -> Iterator[tuple[Access, Instance, Bool]]:
        """The reads by which the block of `b` may have seen a cell get so far."""
        counter = self.counter
        for function, seen in self.reads.items():
            own = int(seen in counter.signals and not counter.is_stored)
            for at in around(self.memory, seen.point, b, False, (div(seen.offset, counter.size), cell)):
                reached = found(self.memory, function, seen, at, partial(self._reaches, cell, count - own), b)
                yield seen, at, both(eq(counter.cell(seen, at), cell), reached)

    def _reaches(self, cell: Poly, count: Poly, value: Poly) -> Bool:
        return le(count, self.count(value, cell))

    def orders(self, access: Access, a: Instance, b: Instance) -> Bool:
        if (key := (access, a.point, b.point, *a.values.items(), None, *b.values.items())) not in self._orders:
            self._orders[key] = some(self._ways(access, a, b))
        return self._orders[key]

    def _ways(self, access: Access, a: Instance, b: Instance) -> Iterator[Bool]:
        """A signal that has been seen is itself before what follows, with no fence."""
        memory, counter = self.memory, self.counter
        near = a.same_block(b) if counter.region.space == "shared" else TRUE
        if any(own.statement.scope != "device" for own in (*counter.signals, *self.reads.values())):
            near = a.same_block(b) if counter.region.space == "shared" else FALSE
        for signal in counter.signals:
            is_it = access is signal and a.point.position is signal.point.position
            for own in [a] if is_it else around(memory, signal.point, a, True):
                sent = list(releases(memory, access, a, signal, own))
                level = own.put(self.level(signal))
                for seen, at, has in self._sightings(counter.cell(signal, own), level, b) if sent or is_it else ():
                    taken = list(acquires(memory, seen, at, b))
                    handed = (
                        memory.order.before(at, b) if is_it else paired(sent, taken, a, b, is_direct=self._is_direct)
                    )
                    yield both(near, own.runs, has, handed)
