"""Spin locks: cells that are 0 while they are free.

A thread takes one by an atomic operation in a loop that it leaves once it has found 0, and later gives it back by
storing 0. If each giving follows a taking of its own, then no two threads hold it at once, and each gives it back to
the next to take it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from certify.core.events import Access, Iteration, Meeting, Signal, Wait
from certify.core.flags.counters import Counter, is_constant
from certify.core.flags.handoffs import acquires, around, is_recent, paired, passes_on, releases
from certify.core.memory.memory import Memory
from certify.core.model.regions import Region
from certify.core.order.instances import Instance, second
from certify.core.order.order import earlier
from certify.smt.logic import both, eq, every, ne, negate, some
from certify.smt.solver import FAIR
from certify.smt.sums import wrap
from certify.smt.terms import ZERO, Bool, Function, Poly, apply


class Lock:
    def __init__(self, memory: Memory, region: Region, result: Function, take: Access, give: Access) -> None:
        self.memory, self.context, self.region = memory, memory.context, region
        self.result, self.take, self.give = result, take, give

    @property
    def loop(self) -> Iteration:
        return self.memory.trace.heads[self.take.point.loops[-1]]

    def _found(self, own: Instance) -> Poly:
        return apply(self.result, *own.thread, *own.block, *own.counters)

    def taking(self, giving: Instance) -> Instance:
        """The last try of the same thread, in the same iterations of the loops around both."""
        counter = self.take.point.loops[-1]
        return Instance(
            self.context, self.take.point, {**giving.values, counter: giving.put(self.memory.trace.last[counter])}
        )

    def is_lock(self) -> bool:
        memory, take, give, bits = self.memory, self.take, self.give, 8 * self.take.width
        kinds = [getattr(own.statement, "kind", "store") for own in (take, give)]
        plain = all(not (own.completion or own.point.rank) and own.width == take.width for own in (take, give))
        if not plain or kinds[0] not in ("cas", "exch") or kinds[1] not in ("exch", "store") or len(give.values) > 1:
            return False
        if not take.point.loops or take.point.loops[:-1] != give.point.loops or self.loop.after is None:
            return False
        scopes = {take.statement.scope, give.statement.scope, "device"}
        if (self.region.space != "shared" and len(scopes) > 1) or memory.units[self.region] != take.width:
            return False
        held = both(
            ne(wrap(take.operands[-1], bits, False), 0), *(eq(wrap(p, bits, False), 0) for p in take.operands[:-1])
        )
        giving, trying = Instance(self.context, give.point), Instance(self.context, take.point)
        taken, freed = self.taking(giving), give.values[0].term if give.values else give.operands[0]
        paired_ = both(
            taken.runs, eq(self._found(taken), 0), eq(taken.put(take.offset), give.offset), earlier(taken, giving)
        )
        return (
            memory.scope(trying).proves(held, FAIR)
            and memory.scope(giving).proves(both(paired_, eq(wrap(freed, bits, False), 0)), FAIR)
            and self._starts_free()
        )

    def _starts_free(self) -> bool:
        counter = Counter(self.memory, self.region, [self.take, self.give])
        counter.starter = next(iter(counter.stores), None)
        if counter.starter is None:
            return (
                bool(self.region.cells)
                and counter.first(ZERO) is ZERO
                and bool(self.region.buffer and self.region.buffer.zeroed)
            )
        plain = (
            is_constant(counter.starter)
            and not counter.loops
            and counter.first(ZERO) is ZERO
            and len(counter.stores) == 1
        )
        return plain and counter.is_started(self.take) and counter.is_left_alone(self.take)

    def sections(self, a: Instance) -> list[Instance]:
        """The givings that may end the section which an execution is in."""
        return list(around(self.memory, self.give.point, a, True))

    def excludes(self, first: Sequence[tuple[Access, Instance]], others: Sequence[tuple[Access, Instance]]) -> Bool:
        """That some executions are in one section of a lock and others in another, so that the one come first."""
        ways = []
        for x, y in product(self.sections(first[0][1]), self.sections(others[0][1])):
            same = both(x.same_thread(y), *map(eq, x.counters, y.counters))
            one = both(eq(x.put(self.give.offset), y.put(self.give.offset)), self.memory.at_home(self.region, x, y))
            orders = (both(self._hands(*a, x, b[1], y), self._hands(*b, y, a[1], x)) for a, b in product(first, others))
            ways.append(both(x.runs, y.runs, one, negate(same), *orders))
        return some(ways)

    def _hands(self, access: Access, a: Instance, x: Instance, b: Instance, y: Instance) -> Bool:
        """That `a` is before `b` if its section is the earlier. Each section between passes that on."""
        sent = list(releases(self.memory, access, a, self.give, x))
        taken = list(acquires(self.memory, self.take, self.taking(y), b))
        return paired(sent, taken, a, b, self.region.space == "shared" or bool(self.give.operands))

    def passes_on(self) -> bool:
        """An exchange goes on with the sequence that it read from. A store must acquire, and release again."""
        if self.give.operands:
            return True
        own = Instance(self.context, self.give.point)
        return self.memory.scope(own).proves(
            passes_on(self.memory, self.region, self.take, self.taking(own), self.give, own), FAIR
        )

    def is_fair(self) -> bool:
        """Whether a thread goes on once it has taken the lock, and gives it back with nothing to hold it up."""
        memory, context, take, loop = self.memory, self.context, self.take, self.loop
        assert loop.after
        head, busy = Instance(context, loop.point), []
        for function, read in memory.trace.results.items():
            looks = read.region is self.region and (read.offset, read.width) == (take.offset, take.width)
            if looks and read.point.counters == take.point.counters and not read.point.rank:
                for at in around(memory, read.point, head, True):
                    value = apply(function, *at.thread, *at.block, *at.counters)
                    busy.append(both(at.runs, is_recent(at, head), ne(value, 0)))
        if not memory.scope(head).assuming(loop.repeats).proves(some(busy), FAIR):
            return False
        own = Instance(context, take.point)
        won = memory.scope(own).assuming(eq(self._found(own), 0))
        if not won.proves(both(negate(loop.repeats), self.give.point.guard), FAIR):
            return False
        # A barrier in the section would wait for threads that spin, unless a block has just one that does.
        start, end, other = (
            loop.point.position.const,
            self.give.point.position.const,
            second(context, take.point, (), False),
        )
        trace = memory.trace
        events: list[Meeting | Wait | Signal] = [*trace.meetings, *trace.waits, *trace.signals]
        inside = any(start < own.point.position.const < end for own in events)
        return not inside or memory.scope(own, other).proves(every(map(eq, own.thread, other.thread)), FAIR)
