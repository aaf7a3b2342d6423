"""Shadow memory, which sees two accesses to a byte that nothing orders.

For each kind of access, a unit keeps the marks of the lowest and the highest thread whose accesses no later one of
that kind follows. While every barrier takes in its whole block or warp, a thread that is ordered after those two is
ordered after all between. For the other barriers, there is a log of recent accesses.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from certify.diagnostics.verdicts import Finding
from certify.machine.arithmetic.arrays import Array, distinct, some, spread
from certify.machine.arithmetic.lanes import constant
from certify.machine.arithmetic.values import NONE, POISON
from certify.machine.execution.addressing import Target
from certify.machine.execution.batch import Batch
from certify.machine.ordering.clocks import COPIES, PLAIN
from certify.machine.ordering.conflicts import is_pending, kind_of, story, tile_of
from certify.machine.ordering.copies import Copies
from certify.machine.ordering.flags import Flags
from certify.machine.ordering.lifetimes import Lifetimes
from certify.machine.ordering.order import LANE_BITS, STAMP_BITS, STAMP_MASK
from certify.machine.storage.memory import Storage
from certify.spec.ir import Access, Atomic, Barrier, Load, Setup, WarpBarrier, reads
from certify.spec.records import record
from certify.spec.targets import WARP, WARPGROUP

_LOGGED = 128
_READS = "read", "cached", "factor"


@record
class _Entry:
    kind: str
    slots: Array
    marks: Array


class Shadow:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.copies, self.flags = batch, Copies(batch.size), Flags(batch)
        self.logging = any(isinstance(s.statement, Barrier | WarpBarrier) for s in batch.launch.program.values())
        self.logging |= batch.launch.clocked
        self.lifetimes = Lifetimes(batch, batch.releases.clocks) if batch.releases else None
        self.overwriting: Callable[[Access, Target], None] | None = None
        """Is told of each write to an array that has mbarriers."""
        self.tiled = any(tile_of(s.statement) for s in batch.launch.program.values())
        self.recent: dict[Storage, deque[_Entry]] = defaultdict(lambda: deque(maxlen=_LOGGED))
        self.orphans: dict[Storage, list[_Entry]] = defaultdict(list)
        """Accesses by threads that exited before a barrier could order them."""

    def read(self, load: Load, target: Target, marks: Array) -> Array:
        """Observes a load in the lanes that go on to use its value."""
        launch = self.batch.launch
        idle = (launch.unused or {}).get(len(launch.accesses) - 1)
        if load.pending or (idle is None and not launch.surveying):
            return self.observe(load, target, marks)
        used = np.zeros(marks.size, bool) if idle is None else ~np.isin(marks >> STAMP_BITS, idle)
        doubts = np.zeros(target.slots.shape, np.uint64)
        if some(used):
            part = replace(target, lanes=target.lanes[used], homes=target.homes[used])
            part = replace(part, bytes=target.bytes[used], slots=target.slots[used])
            doubts[used] = spread(self.observe(load, part, marks[used]), part.slots.size).reshape(part.slots.shape)
        return doubts.ravel()

    def observe(
        self, access: Access, target: Target, marks: Array, stored: Array | None = None, doubt: Array = NONE
    ) -> Array:
        """Records an access, and gives the doubt that a race casts on each of its slots.

        A store passes the units that it is about to write, and the doubt in them.
        """
        storage, kind, count = target.storage, kind_of(access), target.slots.shape[1]
        slots, lanes, marks = target.slots.ravel(), target.lanes.repeat(count), marks.repeat(count)
        batch, launch, changes = self.batch, self.batch.launch, np.ones(1, bool)
        rivals = []
        if kind == "copy":  # Only plain stores of one value may meet.
            rivals.append((_clash(storage, slots, marks, lanes), False))
        elif stored is not None:
            changes = storage.data[slots] != stored
            rivals.append((_clash(storage, slots, marks, stored), True))
        elif isinstance(access, Atomic) and access.scope != "device":
            rivals.append((_clash(storage, slots, marks, lanes // batch.width // launch.span(access.scope)), False))
        if self.overwriting and kind not in _READS and "mbarrier" in storage.columns:
            self.overwriting(access, target)
        by_proxy = batch.releases is not None and launch.stamps.channels(launch.stamps.now) > COPIES
        for other, earlier in self._earlier(storage, kind, slots, lanes):
            racing = self._conflict(kind, other, earlier, lanes)
            if by_proxy and other not in (*_READS, "copy") and some(earlier):
                racing = racing | self._unfenced(target, earlier, lanes)
            if other == "read" and self.batch.trail and some(racing):
                racing = racing & ~self._feeds(access, earlier * racing, lanes)
            if some(racing):
                rivals.append(
                    (earlier * (racing & changes if kind == other == "write" else racing), kind == other == "write")
                )
        for other in ("copy",) if kind in _READS else ("copy", "read"):
            if (flying := storage.columns.get(f"flying {other}")) is not None:
                rivals.append((flying[slots], False))
        result = NONE
        for unordered, by_value in rivals:
            if some(unordered):
                earlier, fence = self.flags.judge(access, storage, slots, unordered, lanes)
                level = fence
                if by_value and stored is not None:
                    level = np.maximum(np.maximum(level, doubt), storage.column("doubt", np.uint64)[slots])
                self._report(access, target, lanes, earlier, level)
                result = np.maximum(result, (earlier != 0) * np.where(fence, fence, constant(POISON, 64)))
        if stored is not None and "low write" in storage.columns:
            replaced = slots[changes & (storage.columns["low write"][slots] != 0)]
            for end in ("low", "high") if replaced.size else ():
                storage.column(f"{end} stale")[replaced] = storage.columns[f"{end} write"][replaced]
        self._record(storage, kind, slots, lanes, marks)
        if is_pending(access) and not batch.releases:
            self.copies.start(storage, kind, slots, lanes, marks)
        elif kind == "copy":  # Whoever follows the copy follows all that the copy had to.
            storage.column("floor", np.int32)[slots] = launch.stamps.now
        return result

    def _unfenced(self, target: Target, writes: Array, lanes: Array) -> Array:
        launch, releases, stamps = self.batch.launch, self.batch.releases, writes & STAMP_MASK
        assert releases
        plain = launch.stamps.channels(stamps) == PLAIN
        for stamp in distinct(stamps[stamps != 0]).tolist() if "mbarrier" in target.storage.columns else ():
            if isinstance(launch.wholes.get(launch.statement(launch.accesses[stamp])), Setup):
                plain &= stamps != stamp
        return releases.unfenced(target.region.space, writes * plain, lanes)

    def wait(self, lanes: Array, pending: int) -> None:
        """The copies that end here count as made again, so that only a later barrier orders them for others."""
        accesses = self.batch.launch.accesses
        for flight in self.copies.wait(lanes, pending):
            accesses.append(accesses[int(flight.marks[0]) & STAMP_MASK])
            marks = self.batch.order.marks(flight.lanes, len(accesses) - 1)
            self._record(flight.storage, flight.kind, flight.slots, flight.lanes, marks)

    def _earlier(self, storage: Storage, kind: str, slots: Array, lanes: Array) -> Iterator[tuple[str, Array]]:
        """Marks of accesses to the slots that may conflict with one of this kind."""
        reading, floor = kind in _READS, storage.columns.get("floor")
        for name, column in list(storage.columns.items()):
            end, _, other = name.partition(" ")
            if end in ("low", "high") and not (reading and other in (*_READS, "stale")):
                marks = column[slots]
                if end == "high" and not some(marks != storage.columns[f"low {other}"][slots]):
                    continue
                if floor is not None and other != "cached" and kind != "cached":
                    marks = marks * (marks & STAMP_MASK >= floor[slots])
                yield other, marks
        if self.batch.order.partial and not reading and self.batch.launch.wants("race"):
            owner = np.argsort(slots, kind="stable")
            ranked = slots[owner]
            for entry in (*self.orphans[storage], *self.recent[storage]):
                found = np.minimum(np.searchsorted(ranked, entry.slots), slots.size - 1)
                hit = ranked[found] == entry.slots
                if floor is not None:
                    hit &= entry.marks & STAMP_MASK >= floor[entry.slots]
                if some(hit):
                    at, marks = owner[found[hit]], entry.marks[hit]
                    racing = self._conflict(kind, entry.kind, marks, lanes[at])
                    earlier = np.zeros(slots.size, np.int64)
                    earlier[at[racing]] = marks[racing]
                    yield entry.kind, earlier

    def _conflict(self, kind: str, other: str, earlier: Array, lanes: Array) -> Array:
        if "cached" in (kind, other):
            cached: Array = earlier != 0
            return cached
        if kind.startswith("atomic") and kind.split()[:2] == other.split()[:2]:
            if kind.endswith("device") and other.endswith("device"):
                return np.zeros(lanes.size, bool)
            size = self.batch.width * min(self.batch.launch.span(own.split()[2]) for own in (kind, other))
            earlier = earlier * ((earlier >> STAMP_BITS) // size != (self.batch.first + lanes) // size)
        return self._unordered(earlier, lanes)

    def _feeds(self, write: Access, loads: Array, lanes: Array) -> Array:
        """Whether what each lane writes was computed from the load with that mark."""
        batch, stamps, loaders = self.batch, loads & STAMP_MASK, (loads >> STAMP_BITS) - self.batch.first
        near, fed = (loads != 0) & (loaders // WARP == lanes // WARP), np.zeros(lanes.size, bool)
        if batch.trail and some(near) and not tile_of(write):
            for stamp, needed in batch.trail.feeding(reads(write)[1:], lanes, int(stamps[near].min())).items():
                if not tile_of(batch.launch.statement(batch.launch.accesses[stamp])):
                    own = near & (stamps == stamp)
                    fed[own] = needed[loaders[own]] & LANE_BITS[lanes[own] % WARP] != 0
        return fed

    def _unordered(self, earlier: Array, lanes: Array) -> Array:
        """Against the latest access. Any lane may hold a cell of a WMMA tile, but the same element has the same one."""
        if not self.tiled:
            return self.batch.order.unordered(earlier, lanes)
        launch, stamps = self.batch.launch, earlier & STAMP_MASK
        own, made = tile_of(launch.statement(launch.accesses[-1])), distinct(stamps[stamps != 0]).tolist()
        unlike = [stamp for stamp in made if tile_of(launch.statement(launch.accesses[stamp])) != own]
        return self.batch.order.unordered(earlier, lanes, np.isin(stamps, unlike) if unlike else False)

    def _record(self, storage: Storage, kind: str, slots: Array, lanes: Array, marks: Array) -> None:
        low, high = storage.column(f"low {kind}"), storage.column(f"high {kind}")
        least = greatest = marks
        for earlier in (low[slots], high[slots]):
            if "floor" in storage.columns and kind != "cached":
                earlier = earlier * (earlier & STAMP_MASK >= storage.columns["floor"][slots])
            if kind == "factor":  # A warpgroup's products end in order.
                others = (earlier >> STAMP_BITS) - self.batch.first
                earlier = earlier * (self.batch.parties(others, WARPGROUP) != self.batch.parties(lanes, WARPGROUP))
            if some(earlier):
                kept = np.where(self._unordered(earlier, lanes), earlier, marks)
                least, greatest = np.minimum(least, kept), np.maximum(greatest, kept)
        low[slots], high[slots] = least, greatest
        np.minimum.at(low, slots, least)
        np.maximum.at(high, slots, greatest)
        if self.logging and kind == "read":
            self.recent[storage].append(_Entry(kind, slots, marks))

    def forget(self) -> None:
        """Drops from the log what a block barrier has ordered, and keeps for good what none ever will."""
        batch = self.batch
        for storage, recent in self.recent.items() if not batch.releases else ():
            entries = list(recent)
            recent.clear()
            for entry in entries:
                lanes = (entry.marks >> STAMP_BITS) - batch.first
                open_ = batch.order.published[lanes] < entry.marks & STAMP_MASK
                for log, keep in (
                    (recent, open_ & batch.live[lanes]),
                    (self.orphans[storage], open_ & ~batch.live[lanes]),
                ):
                    if some(keep):
                        log.append(_Entry(entry.kind, entry.slots[keep], entry.marks[keep]))

    def _report(self, access: Access, target: Target, lanes: Array, earlier: Array, doubt: Array) -> None:
        batch, region = self.batch, target.region

        def describe(position: int) -> Finding:
            row, column = divmod(position, target.slots.shape[1])
            lane, mark = lanes[position], int(earlier[position])
            near = (batch.first + lane) // WARP == (mark >> STAMP_BITS) // WARP
            pair = (access, int(batch.order.marks(lane, batch.launch.stamps.now))), (batch.launch.access(mark)[1], mark)
            batch.launch.raced += [(at, near) for s, at in pair if isinstance(s, Load) and not s.pending]
            return story(batch, access, target, row, int(target.bytes[row]) + column * region.unit, mark)

        rivals = (earlier >> STAMP_BITS) - batch.first
        theirs = np.where(rivals >= 0, batch.suspect[np.maximum(rivals, 0) // batch.width], 0)
        if batch.first and batch.launch.suspicion:
            theirs = np.where(rivals < 0, constant(batch.launch.suspicion, 64), theirs)
        batch.blame("race", lanes, earlier != 0, describe, np.maximum(spread(doubt, lanes.size), theirs))


def _clash(storage: Storage, slots: Array, marks: Array, keys: Array) -> Array:
    """For each unit, the mark of another lane that goes there in the same step with a different key."""
    scratch = storage.column("scratch", np.int32)
    scratch[slots[::-1]] = np.arange(slots.size)[::-1]
    first = scratch[slots]
    result: Array = marks[first] * (keys[first] != keys)
    return result
