"""Spin locks: cells that are 0 while they are free.

A thread takes one by an atomic operation that finds 0, and later gives it back by storing 0. If each giving follows a
taking of its own, then no two threads hold it at once, and each gives it back to the next to take it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

from certify.core.events import Access, Meeting, Signal, Wait
from certify.core.flags.counters import Counter, is_constant
from certify.core.flags.handoffs import acquires, around, is_recent, paired, passes_on, releases
from certify.core.memory.memory import Memory
from certify.core.model.regions import Region
from certify.core.order.instances import Instance, second
from certify.core.order.order import earlier
from certify.smt.logic import both, eq, every, implies, ne, negate, some
from certify.smt.solver import FAIR
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, ZERO, Atom, Bool, Poly, apply


class Section(NamedTuple):
    """A giving, and the tries that stand between it and the one before. Each is in its loops, or in one more."""

    takes: Sequence[Access]
    give: Access

    @property
    def span(self) -> tuple[int, int]:
        return self.takes[0].point.position.const, self.give.point.position.const


def _stored(access: Access) -> Poly:
    return wrap(access.values[0].term if access.values else access.operands[-1], 8 * access.width, False)


class Lock:
    def __init__(self, memory: Memory, region: Region, signals: Sequence[Access]) -> None:
        self.memory, self.context, self.region = memory, memory.context, region
        self.signals = sorted(signals, key=lambda own: own.point.position.const)
        self._results = {access: function for function, access in memory.trace.results.items()}
        self.sections: list[Section] = []

    def _found(self, read: Access, own: Instance) -> Poly:
        return apply(self._results[read], *own.thread, *own.block, *own.counters)

    def _wins(self, section: Section, giving: Instance) -> Iterator[tuple[Access, Instance, Bool]]:
        """The last of each try by the same thread, in the same iterations, and that it took the lock."""
        for take in section.takes:
            inner = {t: giving.put(self.memory.trace.last[t]) for t in take.point.loops[len(giving.loops) :]}
            own = Instance(self.context, take.point, {**giving.values, **inner})
            same = eq(own.put(take.offset), giving.put(section.give.offset))
            yield take, own, both(own.runs, eq(self._found(take, own), 0), same, earlier(own, giving))

    def is_lock(self) -> bool:
        memory, size, takes = self.memory, self.memory.units[self.region], list[Access]()
        for own in self.signals:
            kind, scope = getattr(own.statement, "kind", "store"), memory.scope(Instance(self.context, own.point))
            is_near = own.statement.scope != "device" and self.region.space != "shared"
            if own.completion or own.point.rank or own.width != size or len(own.values) > 1 or is_near:
                return False
            if kind in ("exch", "store") and scope.holds(eq(_stored(own), 0)):
                self.sections.append(Section(takes, own))
                takes = []
                continue
            expects_free = every(eq(wrap(p, 8 * size, False), 0) for p in own.operands[:-1])
            if kind not in ("cas", "exch") or own not in self._results:
                return False
            if not scope.proves(both(expects_free, ne(_stored(own), 0)), FAIR):
                return False
            takes.append(own)
        return not takes and all(map(self._is_section, self.sections)) and self._starts_free()

    def _is_section(self, section: Section) -> bool:
        """An exchange goes on with the sequence that it read from. A store must acquire, and release again."""
        memory, give = self.memory, section.give
        if any(give.point.loops not in (take.point.loops, take.point.loops[:-1]) for take in section.takes):
            return False
        own, ways = Instance(self.context, give.point), []
        for take, at, won in self._wins(section, own):
            ways.append(won if give.operands else both(won, passes_on(memory, self.region, take, at, give, own)))
        return memory.scope(own).proves(some(ways), FAIR)

    def _starts_free(self) -> bool:
        counter = Counter(self.memory, self.region, self.signals)
        counter.starter = next(iter(counter.stores), None)
        if counter.starter is None:
            return bool(self.region.cells and self.region.buffer and self.region.buffer.zeroed)
        plain = is_constant(counter.starter) and counter.first(ZERO) is ZERO and len(counter.stores) == 1
        takes = (take for section in self.sections for take in section.takes)
        return plain and not counter.loops and all(counter.is_started(t) and counter.is_left_alone(t) for t in takes)

    def _ends(self, a: Instance) -> list[tuple[Section, Instance]]:
        """The givings that may end the section which an execution is in."""
        place = a.point.position.lo
        near = [own for own in self.sections if own.span[0] <= place <= own.span[1]]
        return [(section, own) for section in near for own in around(self.memory, section.give.point, a, True)]

    def excludes(self, first: Sequence[tuple[Access, Instance]], others: Sequence[tuple[Access, Instance]]) -> Bool:
        """That some executions are in one section of a lock and others in another, so that the one come first."""
        ways = []
        for ours, theirs in product(self._ends(first[0][1]), self._ends(others[0][1])):
            (s, x), (t, y) = ours, theirs
            same = both(x.same_thread(y), *map(eq, x.counters, y.counters)) if s is t else FALSE
            one = both(eq(x.put(s.give.offset), y.put(t.give.offset)), self.memory.at_home(self.region, x, y))
            orders = (
                both(self._hands(*a, ours, b[1], theirs), self._hands(*b, theirs, a[1], ours))
                for a, b in product(first, others)
            )
            ways.append(both(x.runs, y.runs, one, negate(same), *orders))
        return some(ways)

    def _hands(
        self, access: Access, a: Instance, ours: tuple[Section, Instance], b: Instance, theirs: tuple[Section, Instance]
    ) -> Bool:
        """That `a` is before `b` if its section is the earlier. Each section between passes that on."""
        sent = list(releases(self.memory, access, a, ours[0].give, ours[1]))
        is_direct = self.region.space == "shared" or all(own.give.operands for own in self.sections)
        wins = self._wins(*theirs)
        return every(
            implies(won, paired(sent, list(acquires(self.memory, take, at, b)), a, b, is_direct))
            for take, at, won in wins
        )

    def is_spin(self, loop: Atom) -> bool:
        """Whether a loop tries for the lock, and goes on only while it finds it taken."""
        memory, head = self.memory, self.memory.trace.heads[loop]
        own, busy = Instance(self.context, head.point), []
        takes = [take for section in self.sections for take in section.takes if loop in take.point.loops]
        if not takes or takes[0].point.loops != head.point.loops:
            return False
        for read in (read for read in self._results if read.region is self.region and not read.point.rank):
            if (read.offset, read.width, read.point.counters) == (takes[0].offset, takes[0].width, head.point.loops):
                found = around(memory, read.point, own, True)
                busy += [both(at.runs, is_recent(at, own), ne(self._found(read, at), 0)) for at in found]
        trying = Instance(self.context, takes[0].point)
        won = memory.scope(trying).assuming(eq(self._found(takes[0], trying), 0))
        stays = memory.scope(own).assuming(head.repeats)
        return stays.proves(some(busy), FAIR) and won.proves(negate(head.repeats), FAIR)

    def is_given_back(self, section: Section) -> bool:
        """Whether a thread that has taken the lock gives it back, with nothing to hold it up."""
        memory, context, trace = self.memory, self.context, self.memory.trace
        tries = [(take, Instance(context, take.point)) for take in section.takes]
        for k, (take, own) in enumerate(tries):
            later = (
                trace.heads[t].point if (t := _inner(section, other)) else other.point for other, _ in tries[k + 1 :]
            )
            done = [negate(point.guard) for point in later]
            done += [negate(trace.heads[t].repeats) for t in [_inner(section, take)] if t]
            goal = both(*done, section.give.point.guard, eq(take.offset, section.give.offset))
            if not memory.scope(own).assuming(eq(self._found(take, own), 0)).proves(goal, FAIR):
                return False
        # A barrier in the section would wait for threads that spin, unless a block has just one that does.
        events: list[Meeting | Wait | Signal] = [*trace.meetings, *trace.waits, *trace.signals]
        start = min(
            trace.heads[t].point.position.const if (t := _inner(section, take)) else section.span[0]
            for take, _ in tries
        )
        if not any(start < own.point.position.const < section.span[1] for own in events):
            return True
        for (_, own), take in product(tries, (take for s in self.sections for take in s.takes)):
            other = second(context, take.point, (), False)
            if not memory.scope(own, other).proves(every(map(eq, own.thread, other.thread)), FAIR):
                return False
        return True


def _inner(section: Section, take: Access) -> Atom | None:
    return take.point.loops[-1] if take.point.loops != section.give.point.loops else None


def spins_end(locks: Sequence[Lock], loops: Sequence[Atom | None]) -> bool:
    """A lock is taken only so often, and nobody spins while holding one."""
    spans = [section.span for lock in locks for section in lock.sections]
    takes = [take for lock in locks for section in lock.sections for take in section.takes]
    return (
        all(sum(loop in take.point.loops for take in takes) == 1 for loop in loops)
        and all(loop and any(lock.is_spin(loop) for lock in locks) for loop in loops)
        and all(a[1] < b[0] or b[1] < a[0] for a, b in combinations(spans, 2))
        and all(lock.is_given_back(section) for lock in locks for section in lock.sections)
    )
