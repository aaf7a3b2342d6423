"""Passes clocks from releases to acquires: through flags, mbarriers and wide barriers, with or without fences."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from certify.machine.arithmetic.arrays import Array, some
from certify.machine.ordering.clocks import CHANNEL_SHIFT, NOTHING, Clock, Clocks, Moment, View, groups, join
from certify.machine.ordering.order import STAMP_BITS, STAMP_MASK
from certify.machine.storage.memory import Storage
from certify.spec import ir

Domain = tuple[int, int]
"""So many blocks in a row, and which such run of the launch. A release meets an acquire in one that both cover."""
EVERYWHERE: Domain = 0, 0
GRID = 1 << CHANNEL_SHIFT
_RECENT = 256


@dataclass(slots=True)
class Post:
    """What writes and arrivals have left for those who see them."""

    past: View = field(default_factory=dict)
    released: dict[Domain, Clock] = field(default_factory=dict)

    def add(self, domain: Domain, clock: Clock) -> None:
        self.released[domain] = self.released.get(domain, NOTHING).joined(clock)
        self.past = join(self.past, clock.past)

    def copy(self) -> Post:
        return Post(self.past, dict(self.released))


@dataclass(slots=True)
class _Cell:
    key: int
    """Under this a view holds how many of the cell's strong writes have been observed."""
    post: Post = field(default_factory=Post)
    turns: dict[int, int] = field(default_factory=dict)
    """The place of each strong write among them, by its mark."""


class _Fence(NamedTuple):
    moment: Moment
    span: int
    sc: bool


class _Sighting(NamedTuple):
    """A release that some threads have read without acquiring it."""

    moment: Moment
    domain: Domain
    clock: Clock


class History:
    """What outlasts a batch. The lists are by block."""

    def __init__(self) -> None:
        self.cells: list[_Cell] = []
        self.fences: dict[int, list[_Fence]] = defaultdict(list)
        self.sightings: dict[int, list[_Sighting]] = defaultdict(list)
        self.proxies: dict[tuple[str, int], list[Moment]] = defaultdict(list)


class Releases:
    """A span is a scope, as the number of blocks in its domains. The lanes that release or acquire are of one block."""

    def __init__(self, clocks: Clocks, history: History, spans: set[int], fenced: bool) -> None:
        self.clocks, self.history, self.spans, self.fenced = clocks, history, spans, fenced
        self._last: dict[int, Array] = defaultdict(lambda: np.full(clocks.size, -1))
        """By span, the place of each lane's last releasing fence in its block's list."""

    def _domains(self, block: int, span: int) -> list[Domain]:
        return [(own, block // own) for own in self.spans if own <= span]

    def release(self, post: Post, lanes: Array, span: int, reach: int) -> None:
        """It is a release for `span`, which may be 0. After a fence it is one as far as it can be seen: for `reach`."""
        block, now = self.clocks.block(lanes[0]), self.clocks.gather(lanes)
        post.past = join(post.past, now.past)
        for domain in self._domains(block, span):
            post.add(domain, now)
        for wide, last in self._last.items():
            for place, at in groups(last[lanes]) if min(wide, reach) > span else ():
                if place >= 0:
                    moment = self.history.fences[block][place].moment
                    clock = moment.of(np.isin(moment.threads, lanes[at] % moment.width))
                    for domain in self._domains(block, min(wide, reach)):
                        post.add(domain, clock)

    def acquire(self, post: Post, lanes: Array, span: int, reach: int) -> None:
        clocks, block = self.clocks, self.clocks.block(lanes[0])
        news, sightings = Clock({}, {}, post.past), self.history.sightings[block]
        for domain in (EVERYWHERE, *self._domains(block, reach)):
            if (clock := post.released.get(domain)) and span and domain[0] <= span:
                news = news.joined(clock)
            elif clock and domain == EVERYWHERE:
                news = news.joined(clock.weakened())  # A relaxed wait may do for what a copy has written.
            if clock and self.fenced and not (span and domain[0] <= span):
                threads = lanes % clocks.width
                recent = (old for old in sightings[-4:] if old.clock is clock and old.domain == domain)
                if not any(np.array_equal(old.moment.threads, threads) for old in recent):
                    moment = Moment(block, clocks.width, threads, clocks.stamps.now, NOTHING, {})
                    sightings.append(_Sighting(moment, domain, clock))
        clocks.learn(lanes, news)
        for clock, at in clocks.shared(lanes) if span and self.fenced else ():
            clocks.learn(lanes[at], self._fenced_before(clock, block, span, sc=False))

    def fence(self, lanes: Array, span: int, order: str) -> None:
        clocks, history = self.clocks, self.history
        for moment, own in list(clocks.moments(lanes)) if order != "release" else ():
            news = self._fenced_before(moment.clock, moment.block, span, order == "sc")
            domains = {EVERYWHERE, *self._domains(moment.block, span)}
            for block in {moment.block, *(history.sightings.keys() & moment.clock.past.keys())}:
                for seen in (seen for seen in history.sightings[block] if seen.domain in domains):
                    mine = np.isin(moment.threads, seen.moment.threads) & (block == moment.block)
                    clocks.learn(own[mine], seen.clock)
                    if not mine.all() and some(seen.moment.within(moment.clock.past)):
                        news = news.joined(seen.clock.weakened())
            clocks.learn(own, news)
        for moment, own in clocks.moments(lanes) if order != "acquire" else ():
            self._last[span][own] = len(history.fences[moment.block])
            history.fences[moment.block].append(_Fence(moment, span, order == "sc"))

    def _fenced_before(self, clock: Clock, block: int, span: int, sc: bool) -> Clock:
        """What other threads' fences give that were executed before. Two that are `sc` take effect in that order."""
        news = NOTHING
        for other in self.history.fences.keys() & clock.past.keys():
            for fence in reversed(self.history.fences[other]) if clock.past[other] is not clock.sure.get(other) else ():
                common = min(span, fence.span)
                new = fence.moment.within(clock.past) & ~fence.moment.within(clock.sure)
                if other // common == block // common and some(new):
                    theirs = fence.moment.of(new)
                    news = news.joined(theirs if sc and fence.sc else theirs.weakened())
        return news

    def exchange(self, access: ir.Access, span: int, storage: Storage, slots: Array, lanes: Array, blind: bool) -> None:
        """A strong access, with a row of slots for each lane. The lanes of an atomic take their turns in order.

        One that is `blind` does nothing with what it reads, so it observes only what it could not have come before.
        """
        clocks, cells, column = self.clocks, self.history.cells, storage.column("cell")
        acquires, releases = (span * (access.order in (own, "acq_rel")) for own in ("acquire", "release"))
        is_load = isinstance(access, ir.Load)
        keys = column[slots[:, 0]] * clocks.size + lanes // clocks.width if is_load else np.arange(lanes.size)
        for _, at in groups(keys):
            own, row = lanes[at], slots[at[0]]
            if not column[row[0]] and is_load:
                continue
            if not column[row[0]]:
                cells.append(_Cell(next(clocks.stamps.free) << CHANNEL_SHIFT))
                column[row] = len(cells)
            cell = cells[column[row[0]] - 1]
            if isinstance(access, ir.Store):
                cell.post = Post()
            elif cell.turns:
                turn = self._forced(cell, own[:1]) if blind else len(cell.turns)
                self.acquire(cell.post, own, acquires, span)
                clocks.learn(own, Clock({cell.key: np.array([turn])}, {}, {}))
            if not is_load:
                cell.turns[int(clocks.marks(own, clocks.stamps.now)[0])] = len(cell.turns) + 1
                self.release(cell.post, own, releases, span)

    def _forced(self, cell: _Cell, lane: Array) -> int:
        marks = np.array(list(islice(reversed(cell.turns), _RECENT)))
        known = marks[self.clocks.before(marks, lane.repeat(marks.size), "past")]
        return cell.turns[int(known[0])] if known.size else 0

    def overwrite(self, storage: Storage, slots: Array) -> None:
        """After a weak write, a read of these slots reads no release."""
        for number in set(storage.columns["cell"][slots].ravel().tolist()) - {0} if "cell" in storage.columns else ():
            self.history.cells[number - 1].post = Post()

    def observed(self, storage: Storage, slots: Array, marks: Array, lanes: Array) -> Array:
        """Which marks are of strong writes that were read by their lane, or before it."""
        found = np.zeros(marks.size, bool)
        if "cell" not in storage.columns:
            return found
        suspects = np.flatnonzero(marks * (storage.columns["cell"][slots] != 0))
        for clock, at in self.clocks.shared(lanes[suspects]):
            for k in suspects[at].tolist():
                cell = self.history.cells[storage.columns["cell"][slots[k]] - 1]
                found[k] = 0 < cell.turns.get(int(marks[k]), 0) <= clock.sure.get(cell.key, [0])[0]
        return found

    def proxy_fence(self, lanes: Array, spaces: tuple[str, ...]) -> None:
        for moment, _ in self.clocks.moments(lanes):
            for space in spaces:
                self.history.proxies[space, moment.block].append(moment)

    def unfenced(self, space: str, marks: Array, lanes: Array) -> Array:
        """Of the marks of plain writes, those with no proxy fence on the way to what their lanes do now."""
        clocks, left, chosen = self.clocks, marks != 0, np.flatnonzero(marks)
        for clock, positions in clocks.shared(lanes[chosen]):
            at = chosen[positions]
            for block in dict.fromkeys([*((clocks.first + lanes[at]) // clocks.width).tolist(), *clock.sure]):
                for fence in reversed(self.history.proxies.get((space, block), ())):
                    if not at.size or fence.stamp < (marks[at] & STAMP_MASK).min():
                        break
                    left[at] = ~self._between(fence, clock, marks[at], clocks.first + lanes[at])
                    at = at[left[at]]
        result: Array = left
        return result

    def _between(self, fence: Moment, clock: Clock, marks: Array, threads: Array) -> Array:
        fencers, writers = fence.block * fence.width + fence.threads, marks >> STAMP_BITS
        heard, own = fencers[fence.within(clock.sure)], np.isin(threads, fencers)
        by_writer = (marks & STAMP_MASK < fence.stamp) & (np.isin(writers, heard) | own & (writers == threads))
        result: Array = by_writer | self.clocks.knows(fence.clock.sure, marks) & (own | bool(heard.size))
        return result
