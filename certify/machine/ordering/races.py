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

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.arithmetic.arrays import Array, distinct, some, spread
from certify.machine.arithmetic.lanes import constant
from certify.machine.arithmetic.values import NONE, POISON
from certify.machine.execution.addressing import Target, access_size
from certify.machine.execution.batch import Batch
from certify.machine.execution.wording import verb, who
from certify.machine.ordering.clocks import COPIES, PLAIN
from certify.machine.ordering.copies import Copies
from certify.machine.ordering.flags import Flags
from certify.machine.ordering.lifetimes import Lifetimes
from certify.machine.ordering.order import LANE_BITS, STAMP_BITS, STAMP_MASK
from certify.machine.storage.memory import Storage
from certify.spec.ir import Access, Atomic, Barrier, BulkCopy, Load, Setup, Statement, Store, Tile, WarpBarrier, reads
from certify.spec.records import record
from certify.spec.targets import WARP, WARPGROUP

_LOGGED = 128
_READS = "read", "cached", "factor"


@record
class _Entry:
    kind: str
    slots: Array
    marks: Array


def _kind(access: Access) -> str:
    """One more kind, `stale`, is for stores whose value has since been replaced."""
    if isinstance(access, Atomic):
        return f"atomic {access_size(access)} {access.scope}"
    if isinstance(access, Load):
        return "cached" if access.readonly else "factor" if access.pending == "products" else "read"
    return "copy" if access.pending else "write"


def _tile(statement: Statement) -> Tile | None:
    return statement.tile if isinstance(statement, Load | Store) else None


def _is_pending(access: Access) -> bool:
    return not isinstance(access, Atomic) and bool(access.pending)


class Shadow:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.copies, self.flags = batch, Copies(batch.size), Flags(batch)
        self.logging = any(isinstance(s.statement, Barrier | WarpBarrier) for s in batch.launch.program.values())
        self.logging |= batch.launch.clocked
        self.lifetimes = Lifetimes(batch, batch.releases.clocks) if batch.releases else None
        self.overwriting: Callable[[Access, Target], None] | None = None
        """Is told of each write to an array that has mbarriers."""
        self.tiled = any(_tile(s.statement) for s in batch.launch.program.values())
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
            part = replace(target, lanes=target.lanes[used], bytes=target.bytes[used], slots=target.slots[used])
            doubts[used] = spread(self.observe(load, part, marks[used]), part.slots.size).reshape(part.slots.shape)
        return doubts.ravel()

    def observe(
        self, access: Access, target: Target, marks: Array, stored: Array | None = None, doubt: Array = NONE
    ) -> Array:
        """Records an access, and gives the doubt that a race casts on each of its slots.

        A store passes the units that it is about to write, and the doubt in them.
        """
        storage, kind, count = target.storage, _kind(access), target.slots.shape[1]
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
        if _is_pending(access) and not batch.releases:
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
        if batch.trail and some(near) and not _tile(write):
            for stamp, needed in batch.trail.feeding(reads(write)[1:], lanes, int(stamps[near].min())).items():
                if not _tile(batch.launch.statement(batch.launch.accesses[stamp])):
                    own = near & (stamps == stamp)
                    fed[own] = needed[loaders[own]] & LANE_BITS[lanes[own] % WARP] != 0
        return fed

    def _unordered(self, earlier: Array, lanes: Array) -> Array:
        """Against the latest access. Any lane may hold a cell of a WMMA tile, but the same element has the same one."""
        if not self.tiled:
            return self.batch.order.unordered(earlier, lanes)
        launch, stamps = self.batch.launch, earlier & STAMP_MASK
        own, made = _tile(launch.statement(launch.accesses[-1])), distinct(stamps[stamps != 0]).tolist()
        unlike = [stamp for stamp in made if _tile(launch.statement(launch.accesses[stamp])) != own]
        return self.batch.order.unordered(earlier, lanes, np.isin(stamps, unlike) if unlike else False)

    def _record(self, storage: Storage, kind: str, slots: Array, lanes: Array, marks: Array) -> None:
        low, high = storage.column(f"low {kind}"), storage.column(f"high {kind}")
        least = greatest = marks
        for earlier in (low[slots], high[slots]):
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

    def _explain_clocked(self, access: Access, other: Access, mark: int, lane: int) -> tuple[str, str] | None:
        batch, launch = self.batch, self.batch.launch
        if not batch.releases or "cached" in (_kind(access), _kind(other)):
            return None
        clocks, marks, lanes, theirs = (
            batch.releases.clocks,
            np.array([mark]),
            np.array([lane]),
            launch.wholes.get(other),
        )
        if clocks.before(marks, lanes)[0]:
            hint = "put `fence.proxy.async` after the write, and before the barrier that leads to this instruction"
            return "with no proxy fence between them", hint
        if isinstance(theirs, BulkCopy):
            hint = "wait for the phase of its mbarrier" if theirs.barrier else "commit it and wait for its group"
            return "by a bulk copy that may still be in flight", f"{hint}, or follow a thread that has"
        if _kind(other) == "factor":
            return "by a `wgmma` that may still be in flight", "wait for its group before the memory is handed back"
        if _is_pending(other) or (isinstance(access, Atomic) and isinstance(other, Atomic)):
            return None
        if launch.traits.flags and not batch.order.same_block(marks, lanes)[0]:
            hint = (
                "one side must release after its access and the other acquire before its own, in scopes that hold both"
            )
            return "in no order", hint
        if launch.traits.mbarriers or (not batch.order.same_block(marks, lanes)[0] and launch.cluster > 1):
            return (
                "in no order",
                "one thread must arrive at a barrier after its access, and the other wait before its own",
            )
        return None

    def _report(self, access: Access, target: Target, lanes: Array, earlier: Array, doubt: Array) -> None:
        batch, region = self.batch, target.region

        def describe(position: int) -> Finding:
            row, column = divmod(position, target.slots.shape[1])
            byte, lane, mark = int(target.bytes[row]) + column * region.unit, lanes[position], int(earlier[position])
            thread, (rival, other) = batch.thread(lane), batch.launch.access(mark)
            assert isinstance(other, Access)
            mine, theirs = f"{who(thread)} {verb(access)} {region.cell(byte)}", f"{who(rival, thread)} {verb(other)} it"
            near = (batch.first + lane) // WARP == (mark >> STAMP_BITS) // WARP
            own = int(batch.order.marks(lane, len(batch.launch.accesses) - 1))
            batch.launch.raced += [(at, near) for s, at in ((access, own), (other, mark)) if isinstance(s, Load)]
            why, hint = self._explain_clocked(access, other, mark, lane) or _explain(
                access, other, thread.block == rival.block, near, batch.order.heard is not None
            )
            witness = batch.launch.witness([thread, rival], region, byte)
            return Finding(
                f"{mine} and {theirs}, {why}", access.span, witness, (Note(f"{theirs} here", other.span),), hint
            )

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


def _explain(access: Access, other: Access, same_block: bool, same_warp: bool, counted: bool) -> tuple[str, str]:
    kinds = {_kind(access), _kind(other)}
    if "cached" in kinds:
        return "but the read is non-coherent", "use an ordinary load for memory that the kernel writes"
    if isinstance(access, Atomic) and isinstance(other, Atomic):
        if access_size(access) != access_size(other):
            return "with atomics of different widths", "use one width for each cell"
        return "but an atomic's scope is only its own block", "use atomics of device scope"
    if same_block and kinds == {"copy"}:
        return "both by asynchronous copies, in no order", "copy to each cell once, or wait for the first copy"
    if same_block and _is_pending(other):
        hint = "the copy's thread must commit it and wait for its group; other threads need a barrier after that wait"
        return "with an asynchronous copy that may still be in flight", hint
    why = "with different values and in no order" if kinds == {"write"} else "in no order"
    if not same_block:
        return why, "nothing orders two blocks: give each its own cells, or use atomics"
    if kinds == {"write"} and access is other:
        return why, "give each thread its own cell, or use atomics"
    if same_warp and (_tile(access) or _tile(other)):
        return f"{why}, since any lane may hold that cell of a WMMA tile", "put a warp barrier between the accesses"
    if same_warp:
        return why, "the lanes of a warp are not in lock step: put a barrier that both execute between the accesses"
    if counted:
        return why, "one thread must arrive at a barrier after its access, and the other wait there before its own"
    return why, "put a block barrier that both threads execute between the accesses"
