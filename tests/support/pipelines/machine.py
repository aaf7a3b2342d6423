"""The state of a launch, and the moves that lead on from it.

A move is an operation on an mbarrier, the landing of a bulk load, a strong access, or the start of a block. All else
commutes with what other threads do unless it races, so a thread does it at once.

mbarriers work as the hardware's do, by a phase, pending arrivals and pending bytes. An event has overrun or lapped a
phase if two interleavings have it in different phases.

Races cannot be told from interleavings alone, since a missing fence changes none. So each thread has the set of events
that happen before it, as bits of an integer that barriers, releases and acquires hand on.
"""

from copy import copy
from typing import NamedTuple

from support.pipelines import program as p
from support.pipelines.threads import Fault

_PROXIED, _FENCED, _HEARD = 1, 2, 3
"""An event's bit, shifted by one of these, says that a proxy fence has followed it; that an `sc` fence has; or that one
has, and a later strong write was read, so that a second `sc` fence will order it."""


class Barrier(NamedTuple):
    count: int
    setup: int
    pending: int
    bytes: int = 0
    phase: int = 0
    gathered: int = 0
    released: int = 0
    """What had been gathered when the last phase completed."""
    uses: int = 0


class Marks(NamedTuple):
    """The events that have touched a cell."""

    writes: int = 0
    reads: int = 0
    strong_writes: int = 0
    strong_reads: int = 0
    plain_writes: int = 0


class Machine:
    def __init__(self, launch):
        self.launch, self.at, count = launch, list(launch.starts), len(launch.threads)
        self.known = [0] * count
        self.fenced, self.seen = [0] * count, [0] * count
        """What a thread's last fence lets it release, and what its next one will acquire."""
        self.groups = [(0,)] * count
        """A thread's bulk stores. The last group is not committed."""
        self.values, self.marks, self.barriers = {}, {}, {}
        self.signals = {}
        """What a strong read of a cell learns if it acquires, and what it learns in any case."""
        self.flying = {}
        """Bulk loads that have not landed, and what happens before each."""
        self.copies, self.running, self.unstarted = 0, (), tuple(range(launch.blocks))
        if launch.blocks == 1 or launch.program.launch == "cooperative":
            for block in self.unstarted:
                self.start(block)

    def fork(self):
        twin = copy(self)
        vars(twin).update({name: part.copy() for name, part in vars(self).items() if isinstance(part, list | dict)})
        return twin

    def key(self):
        """Marks and groups follow from where the threads are."""
        lists, tables = (self.at, self.known, self.fenced, self.seen), (self.values, self.barriers, self.signals)
        return self.unstarted, frozenset(self.flying), *map(tuple, lists), *(frozenset(t.items()) for t in tables)

    def moves(self):
        """Each is a method and its argument. No block need start while another runs, unless they are cooperative."""
        moves = [(Machine.step, thread) for thread in self.running if self.is_ready(thread)]
        moves += [(Machine.land, event) for event in self.flying]
        if not moves and (stuck := [str(self.at[t]) for t in self.running if self.at[t].statement]):
            raise Fault("deadlock", f"nothing ends {'; '.join(stuck[:3])}")
        blocks = self.unstarted[:1] if self.launch.program.launch == "in_order" else self.unstarted
        return moves + [(Machine.start, block) for block in blocks]

    def is_ready(self, thread):
        event = self.at[thread]
        if event.kind is p.Wait:
            barrier = self.barriers.get(event.barrier)
            return not barrier or barrier.phase % 2 != event.value
        if event.kind is p.Poll or event.kind is p.Lock:
            return self.values.get(event.cell, 0) == (event.value if event.kind is p.Poll else 0)
        return event.pauses and event.statement is not None

    def start(self, block):
        threads = self.launch.members(block, range(self.launch.program.warps))
        self.unstarted = tuple(other for other in self.unstarted if other != block)
        self.running += tuple(threads)
        self._settle(list(threads))

    def step(self, thread):
        event = self.at[thread]
        self.at[thread] = event.after(_RULES[event.kind](self, thread, event))
        self._settle([thread])

    def land(self, event):
        known = self.flying.pop(event) | event.bit
        self._signal(event, known, known, 0, -4 * event.statement.length)

    def finish(self):
        """Judges a state that has no moves."""
        launch, awaited = self.launch, 0
        for known in self.known:
            awaited |= known
        if self.copies & ~awaited:
            raise Fault("in flight", "the block can exit before a bulk copy is over")
        for name, array in launch.program.arrays.items():
            for index in launch.columns(launch.lengths[name]) if array.kind == "out" else ():
                if (name, None, index) not in self.values:
                    raise Fault("coverage", f"{name}[{index}] is not written")
        for formula in launch.program.formulas:
            for index in launch.columns(launch.lengths[formula.array]):
                if self.values.get((formula.array, None, index)) != tuple(sorted(formula.terms(index, launch.size))):
                    raise Fault("value", f"{formula.array}[{index}] is not as in {formula.text}")

    def _settle(self, threads):
        at = self.at
        for thread in threads:
            while not (event := at[thread]).pauses:
                if not event.meeting:
                    at[thread] = event.after(_RULES[event.kind](self, thread, event))
                elif all(at[other].meeting == event.meeting for other in event.meeting[1]):
                    threads += self._meet(*event.meeting)
                else:
                    break

    def _meet(self, kind, members):
        pooled = 0
        for thread in () if kind is p.Elected else members:
            pooled |= self.known[thread]
        for thread in members:
            self.known[thread] |= pooled
            self.at[thread] = self.at[thread].after()
        return members

    # Memory

    def _touch(self, event, cell, known, writing, strong=False, bulk=False):
        writes, reads, strong_writes, strong_reads, plain = self.marks.get(cell) or Marks()
        earlier = writes | reads if writing else writes
        if not strong:
            earlier |= strong_writes | strong_reads if writing else strong_writes
        if earlier & ~known:
            raise Fault("race", f"{event} is unordered with another access to {cell[0]}[{cell[2]}]")
        if bulk and plain << _PROXIED & ~known:
            raise Fault("proxy", f"{event} follows a store to {cell[0]}[{cell[2]}] with no proxy fence between them")
        marks = [writes, reads, strong_writes, strong_reads, plain | event.bit if writing and not bulk else plain]
        marks[2 * strong + (not writing)] |= event.bit
        self.marks[cell] = marks

    def _read(self, event, cell, known, **how):
        array = self.launch.program.arrays[cell[0]]
        if array.kind == "in":
            return ((cell[0], cell[2]),)
        self._touch(event, cell, known, False, **how)
        value = self.values.get(cell, {"f32": (), "i32": 0}[array.type] if array.kind == "zeroed" else None)
        if value is None and array.type == "i32":
            raise Fault("undefined", f"{event} reads what was never written, and a branch will use it")
        return value

    def _write(self, event, cell, value, known, **how):
        kind = self.launch.program.arrays[cell[0]].kind
        self._touch(event, cell, known, True, **how)
        if value is None and kind != "shared":
            raise Fault("undefined", f"{event} stores what was never written")
        if kind == "out" and cell in self.values:
            raise Fault("coverage", f"{event} writes {cell[0]}[{cell[2]}] again")
        self.values[cell] = value
        self.signals.pop(cell, None)

    def _load(self, thread, event):
        self.known[thread] |= event.bit
        return self._read(event, event.cell, self.known[thread])

    def _store(self, thread, event):
        self.known[thread] |= event.bit
        self._write(event, event.cell, event.value, self.known[thread])

    def _strong(self, thread, event):
        s, kind, cell = event.statement, event.kind, event.cell
        self.known[thread] |= event.bit
        strong = s.scope == "gpu"  # Only different blocks talk through such cells.
        old, released, observed = None, 0, 0
        if kind is not p.Publish:
            old = self._read(event, cell, self.known[thread], strong=strong)
            released, observed = self.signals.get(cell, (0, 0)) if strong else (0, 0)
            self.seen[thread] |= released
            self.known[thread] |= observed | (released if s.order in ("acquire", "acq_rel") else 0)
        if kind is not p.Poll:
            known, new = self.known[thread], 1 if kind is p.Lock else event.value
            if kind is p.Atomic:
                new = {"add": old + new, "inc": 0 if old >= new else old + 1, "exch": new}[s.kind]
            self._write(event, cell, new, known, strong=strong)
            if strong:
                released |= known if s.order in ("release", "acq_rel") else self.fenced[thread]
                self.signals[cell] = released, observed | event.bit | (known >> _FENCED & self.launch.bits) << _HEARD
        return old if kind is p.Atomic else None

    def _fence(self, thread, event):
        if event.statement.scope == "gpu":
            known, bits = self.known[thread] | self.seen[thread], self.launch.bits
            if event.statement.order == "sc":
                known |= known >> _HEARD & bits
                known |= (known & bits) << _FENCED
            self.known[thread] = self.fenced[thread] = known

    # Bulk copies

    def _proxy_fence(self, thread, event):
        if event.statement.space != "global":  # No global array has both plain writes and bulk copies.
            self.known[thread] |= (self.known[thread] & self.launch.bits) << _PROXIED

    def _bulk(self, thread, event):
        """The cells move at once. Nobody learns of that until the copy is waited for, so whoever could tell races."""
        known, (*target, to), (*source, start) = self.known[thread], event.cell, event.source
        for index in self.launch.columns(event.statement.length):
            value = self._read(event, (*source, start + index), known, bulk=True)
            self._write(event, (*target, to + index), value, known, bulk=True)
        self.copies |= event.bit
        if event.kind is p.BulkLoad:
            self.flying[event] = known
        else:
            *committed, last = self.groups[thread]
            self.groups[thread] = (*committed, last | event.bit)

    def _commit(self, thread, event):
        self.groups[thread] += (0,)

    def _drain(self, thread, event):
        """Nothing may touch an output again, so it is all one whether this waits for the writes too."""
        kept = event.statement.pending + 1
        for group in self.groups[thread][:-kept]:
            self.known[thread] |= group
        self.groups[thread] = self.groups[thread][-kept:]

    # mbarriers

    def _setup(self, thread, event):
        if event.statement.count < 1:
            raise Fault("setup", f"{event} expects nobody")
        self.known[thread] |= event.bit
        self.barriers[event.barrier] = Barrier(event.statement.count, event.bit, event.statement.count)

    def _invalidate(self, thread, event):
        if self._barrier(event, self.known[thread]).uses & ~self.known[thread]:
            raise Fault("setup", f"{event} is unordered with a use")
        del self.barriers[event.barrier]

    def _barrier(self, event, known):
        barrier = self.barriers.get(event.barrier)
        if not barrier or not barrier.setup & known:
            raise Fault("setup", f"{event} can find no mbarrier there")
        if event.phase is None:
            event.phase = barrier.phase
        elif event.phase != barrier.phase:
            raise Fault("phase", f"{event} can be in phase {event.phase} or {barrier.phase}")
        return barrier

    def _signal(self, event, known, release, arrivals, size):
        count, setup, pending, owed, phase, gathered, released, uses = self._barrier(event, known)
        if arrivals > pending:
            raise Fault("phase", f"{event} makes more arrivals than are pending")
        pending, owed, gathered = pending - arrivals, owed + size, gathered | release
        if not pending and not owed:
            pending, phase, released = count, phase + 1, gathered
        self.barriers[event.barrier] = Barrier(count, setup, pending, owed, phase, gathered, released, uses | event.bit)

    def _arrive(self, thread, event):
        self.known[thread] |= event.bit
        known, weight, arrives = self.known[thread], event.weight, event.kind is p.Arrive
        self._signal(event, known, known if arrives else 0, weight * arrives, weight * event.statement.bytes)

    def _wait(self, thread, event):
        barrier = self._barrier(event, self.known[thread])
        self.known[thread] |= barrier.released | event.bit
        self.barriers[event.barrier] = Barrier(*barrier[:-1], barrier.uses | event.bit)


_RULES = {
    p.Load: Machine._load,
    p.Store: Machine._store,
    p.Fence: Machine._fence,
    p.ProxyFence: Machine._proxy_fence,
    p.Commit: Machine._commit,
    p.Drain: Machine._drain,
    p.Setup: Machine._setup,
    p.Invalidate: Machine._invalidate,
    p.Wait: Machine._wait,
    **dict.fromkeys((p.Expect, p.Arrive), Machine._arrive),
    **dict.fromkeys((p.BulkLoad, p.BulkStore), Machine._bulk),
    **dict.fromkeys((p.Atomic, p.Publish, p.Poll, p.Lock), Machine._strong),
}
