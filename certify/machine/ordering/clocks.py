"""Vector clocks, for kernels that order accesses by more than the barriers of a block.

Clocks never change once made, and lanes that know the same share one. What a lane knows of its own work is kept apart,
and joins its clock only when it is passed on.

Asynchronous work has the mark of the thread that started it, but its stamp lies on a channel of its own. So to know of
the thread is not to know that the work is over.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from certify.machine.arithmetic.arrays import Array, some, spread
from certify.machine.ordering.order import STAMP_BITS, STAMP_MASK, Order
from certify.spec.targets import WARP

PLAIN, COPIES, PRODUCTS, BULK_READS, BULK_WRITES, SETUPS, _FIRST_FREE = range(7)
"""The channels. Each mbarrier has one more, and so has each cell that is used as a flag."""
CHANNEL_SHIFT, _MOST_OWN = 40, 8
View = dict[int, Array]
"""By a channel above the number of a block, the last stamp of each of its threads that is known to be over."""
Layer = Literal["sure", "maybe", "past"]


def join(a: View, b: View) -> View:
    if len(a) < len(b):
        a, b = b, a
    news = {}
    for key, row in b.items() if a is not b else ():
        own = a.get(key)
        if own is None:
            news[key] = row
        elif own is not row and some(row > own):
            news[key] = np.maximum(own, row) if some(own > row) else row
    return a | news if news else a


class Clock(NamedTuple):
    sure: View
    """What happens before."""
    maybe: View
    """What does so too under a generous reading of the PTX manual."""
    past: View
    """What has been executed before, whether or not its effects can be seen."""

    def joined(self, other: Clock) -> Clock:
        views = list(map(join, self, other))
        return self if all(new is old for new, old in zip(views, self, strict=True)) else Clock(*views)

    def weakened(self) -> Clock:
        return Clock({}, join(self.sure, self.maybe), self.past)


NOTHING = Clock({}, {}, {})


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each key, with its positions in order."""
    if keys.size and not some(keys != keys[0]):
        yield int(keys[0]), np.arange(keys.size)
    elif keys.size:
        order = np.argsort(keys, kind="stable")
        ranked = keys[order]
        edges = [0, *(np.flatnonzero(ranked[1:] != ranked[:-1]) + 1).tolist(), keys.size]
        for k in range(len(edges) - 1):
            yield int(ranked[edges[k]]), order[edges[k] : edges[k + 1]]


class Moment(NamedTuple):
    """What some threads of a block, which share a clock, knew at one stamp."""

    block: int
    width: int
    threads: Array
    """Their numbers in the block."""
    stamp: int
    clock: Clock
    done: dict[int, Array]
    """By channel, how far each had waited for its own work."""

    def of(self, chosen: Array | slice = slice(None)) -> Clock:
        own = {}
        for channel, stamps in ((PLAIN, None), *self.done.items()):
            row = own[channel << CHANNEL_SHIFT | self.block] = np.zeros(self.width, np.int32)
            row[self.threads[chosen]] = self.stamp if stamps is None else stamps[chosen]
        return self.clock.joined(Clock(own, {}, own))

    def within(self, view: View) -> Array:
        """Which of the threads are known to have got so far."""
        row = view.get(self.block)
        return np.zeros(self.threads.size, bool) if row is None else row[self.threads] >= self.stamp


class Stamps:
    """The step that made each stamp of a launch, and the channel that it lies on."""

    def __init__(self, steps: list[int]) -> None:
        self.steps, self.free = steps, count(_FIRST_FREE)
        self._channels = np.zeros(1, np.int64)

    @property
    def now(self) -> int:
        return len(self.steps) - 1

    def tick(self, step: int, channel: int = PLAIN) -> int:
        self.steps.append(step)
        if channel:
            if self._channels.size <= len(self.steps):
                self._channels = np.pad(self._channels, (0, len(self.steps) + 1))
            self._channels[self.now] = channel
        return self.now

    def channels(self, marks: Array | int) -> Array:
        return self._channels.take(marks & STAMP_MASK, mode="clip")


class Clocks(Order):
    def __init__(self, first: int, size: int, width: int, stamps: Stamps) -> None:
        super().__init__(first, size, width)
        self.stamps, self.partial = stamps, True
        self.done: dict[int, Array] = defaultdict(lambda: np.zeros(size, np.int32))
        """By channel, the stamp up to which each lane has waited for its own work."""
        self._numbers, self._clocks, self._serial = np.zeros(size, np.int64), {0: NOTHING}, count(1)
        stamps.tick(1)  # So that a thread that has done nothing yet can be known to have started.

    def block(self, lane: int) -> int:
        """Its number in the launch."""
        return (self.first + int(lane)) // self.width

    def shared(self, lanes: Array) -> Iterator[tuple[Clock, Array]]:
        """Each clock, with the positions of the lanes that have it."""
        return iter([(self._clocks[number], at) for number, at in groups(self._numbers[lanes])])

    def knows(self, view: View, marks: Array) -> Array:
        threads, stamps, known = marks >> STAMP_BITS, marks & STAMP_MASK, np.zeros(marks.size, bool)
        for key, at in groups(self.stamps.channels(stamps) << CHANNEL_SHIFT | threads // self.width) if view else ():
            if (row := view.get(key)) is not None:
                known[at] = row[threads[at] % self.width] >= stamps[at]
        return known

    def before(self, marks: Array, lanes: Array, layer: Layer = "sure", strangers: Array | bool = False) -> Array:
        """Whether each mark comes before what its lane does now."""
        known: Array = marks == 0
        own = ((marks >> STAMP_BITS) - self.first == lanes) & np.logical_not(strangers)
        if some(own):
            channels = self.stamps.channels(marks)
            known |= own & (channels == PLAIN)
            for channel, done in self.done.items():
                known |= own & (channels == channel) & (done[lanes] >= marks & STAMP_MASK)
        rest = np.flatnonzero(~known)
        for clock, at in self.shared(lanes[rest]):
            known[rest[at]] = self.knows(getattr(clock, layer), marks[rest[at]])
        return known

    def missed(self, marks: Array, lanes: Array, layer: Layer) -> Array:
        """For each lane, one of all these marks that does not come before what it does now, or 0."""
        found = np.zeros(lanes.size, np.int64)
        for clock, at in self.shared(lanes) if marks.size else ():
            unknown = marks[~self.knows(getattr(clock, layer), marks)]
            others = unknown[unknown >> STAMP_BITS != unknown[0] >> STAMP_BITS] if unknown.size else unknown
            # A lane is excused only its own, so the first thread's marks and one more tell all.
            for mark in (*others[:1], *np.setdiff1d(unknown, others)[-_MOST_OWN:]):
                found[at[~self.before(np.full(at.size, mark), lanes[at], layer)]] = mark
        return found

    def unordered(self, marks: Array, lanes: Array, strangers: Array | bool = False) -> Array:
        return ~self.before(marks, lanes, "sure", strangers) if some(marks) else np.zeros(marks.size, bool)

    def moments(self, lanes: Array) -> Iterator[tuple[Moment, Array]]:
        for key, at in groups(self._numbers[lanes] * self.size + lanes // self.width):
            own, clock = lanes[at], self._clocks[key // self.size]
            done = {channel: stamps[own] for channel, stamps in self.done.items()}
            yield Moment(self.block(own[0]), self.width, own % self.width, self.stamps.now, clock, done), own

    def gather(self, lanes: Array) -> Clock:
        """All that the lanes know and have done."""
        return reduce(Clock.joined, (moment.of() for moment, _ in self.moments(lanes)), NOTHING)

    def over(self, channel: int, lanes: Array, stamps: Array | int) -> Clock:
        """Knows that the work of these lanes of one block on a channel is over, up to these stamps."""
        row = np.zeros(self.width, np.int32)
        row[lanes % self.width] = stamps
        view = {channel << CHANNEL_SHIFT | self.block(lanes[0]): row}
        return Clock(view, {}, view)

    def learn(self, lanes: Array, news: Clock) -> None:
        for clock, at in self.shared(lanes):
            if (new := clock.joined(news)) is not clock:
                self._set(lanes[at], new)

    def _set(self, lanes: Array, clock: Clock) -> None:
        self._numbers[lanes] = number = next(self._serial)
        self._clocks[number] = clock
        if number % max(self.size // 8, 256) == 0:
            self._clocks = {number: self._clocks[number] for number in set(self._numbers.tolist())}

    def block_barrier(self, lanes: Array, stamp: int) -> None:
        for _, at in groups(lanes // self.width):
            self._set(lanes[at], self.gather(lanes[at]))

    def warp_barrier(self, lanes: Array, masks: Array, stamp: int) -> None:
        for _, at in groups(lanes // WARP << WARP | masks):
            self._set(lanes[at], self.gather(lanes[at]))

    def meet(self, lanes: Array, parties: Array) -> None:
        """The lanes of each party wait for each other, which orders no access."""
        for _, at in groups(spread(parties, lanes.size)):
            self.learn(lanes[at], Clock({}, {}, self.gather(lanes[at]).past))
