"""Counts the arrivals and the bytes of one mbarrier, and checks that every schedule would count them alike.

One schedule is run. Whatever could have fallen in another phase under another is a fault here too.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.arithmetic.arrays import Array, some
from certify.machine.arithmetic.lanes import constant
from certify.machine.execution.batch import Batch
from certify.machine.execution.wording import block_name, counted, who
from certify.machine.ordering.clocks import Clocks, View, join
from certify.machine.ordering.order import STAMP_BITS, STAMP_MASK
from certify.machine.ordering.releases import Post
from certify.machine.storage.memory import Region
from certify.spec import ir
from certify.spec.tensor.boxes import MOST_COUNT

Kind = Literal["arrival", "expectation", "copy"]
_DOES = {"arrival": "arrives at", "expectation": "adds to what is expected by", "copy": "starts a copy that signals"}
_HINTS = {
    "overrun": "wait for the phase before, or for something that follows it; and compare the counts and the bytes",
    "early": "a parity tells only two phases apart: flip it with each phase, and leave no phase out",
    "lapped": "the next phase must need something that the waiting thread does after its wait, such as an arrival",
    "late": "make the phase expect its bytes before its last arrival, as `arrive.expect_tx` does",
}


class Event(NamedTuple):
    kind: Kind
    marks: Array
    size: int
    """In bytes."""
    past: View


@dataclass(slots=True)
class Phase:
    number: int
    arrivals: int = 0
    expected: int = 0
    landed: int = 0
    events: list[Event] = field(default_factory=list)
    waits: list[tuple[Array, int]] = field(default_factory=list)
    """The marks of the waits that have passed while it was open, and any doubt that they need to pass."""

    @property
    def marks(self) -> Array:
        return np.concatenate([np.zeros(0, np.int64), *(event.marks for event in self.events)])


class Mbarrier:
    def __init__(self, batch: Batch, clocks: Clocks, region: Region, byte: int, home: int, count: int) -> None:
        """`home` is a lane of its block."""
        self.batch, self.clocks = batch, clocks
        self.region, self.byte, self.home, self.count = region, byte, home, count
        self.channel = next(clocks.stamps.free)
        self.open, self.closed = Phase(0), deque[Phase](maxlen=2)
        self.post, self.passed = Post(), Post()
        """What all arrivals and copies have left, and what those of the complete phases have."""

    def name(self, lane: int) -> str:
        """As that lane would call it."""
        cell, far = self.region.cell(self.byte), lane // self.batch.width != self.home // self.batch.width
        name = cell if self.region.type.size == 8 else f"the mbarrier at {cell}"
        return f"{name} of {block_name(self.batch.thread(self.home))}" if far else name

    def blame(self, s: ir.Statement, lanes: Array, bad: Array, story: str, hint: str, doubt: int = 0) -> None:
        """`story` has places for the barrier's `name`, and for the `rival` whose mark is in `bad`, if it has one."""
        batch, launch = self.batch, self.batch.launch

        def describe(position: int) -> Finding:
            lane, notes, name = int(lanes[position]), list[Note](), ""
            threads = [batch.thread(lane)]
            if bad.dtype != bool:
                rival, other = launch.access(int(bad[position]))
                other = launch.wholes.get(other, other)
                name = f"the {_NOUNS.get(type(other), 'write')} by {who(rival, threads[0])}"
                threads, notes = [*threads, rival], [Note(f"{name} is here", other.span)]
            message = f"{who(threads[0])} {story.format(name=self.name(lane), rival=name)}"
            return Finding(message, s.span, launch.witness(threads, self.region, self.byte), tuple(notes), hint)

        batch.blame("barrier", lanes, bad != 0, describe, constant(doubt, 64))

    def admit(self, s: ir.Statement, lanes: Array, kind: Kind, arrivals: int, size: int) -> bool:
        """Counts them in the open phase, unless it has no room for them. `settle` must follow."""
        phase, does = self.open, _DOES[kind]
        if self.closed:
            story = f"{does} {{name}} for phase {phase.number}, but phase {phase.number - 1} may still be waiting for "
            missed = self.clocks.missed(self.closed[-1].marks, lanes, "past")
            self.blame(s, lanes, missed, story + "{rival}", _HINTS["overrun"])
        expected, landed = phase.expected + size * (kind != "copy"), phase.landed + size * (kind == "copy")
        if phase.arrivals + arrivals > self.count:
            story = f"makes {counted(phase.arrivals + arrivals, 'arrival')} in a phase that counts {self.count}"
        elif abs(expected - landed) > MOST_COUNT:
            story = f"leaves it {abs(expected - landed)} bytes out, and it can count only {MOST_COUNT}"
        else:
            phase.arrivals, phase.expected, phase.landed = phase.arrivals + arrivals, expected, landed
            return True
        last = lanes == lanes[-1]
        self.blame(s, lanes, last, f"{does} {{name}}, which {story}", "compare the count with the threads that arrive")
        return False

    def settle(self, event: Event) -> bool:
        """Whether the phase is complete now."""
        phase = self.open
        phase.events.append(event)
        self.post.past = join(self.post.past, event.past)
        if phase.arrivals < self.count or phase.landed != phase.expected:
            return False
        for marks, doubt in phase.waits:
            what = f"phase {phase.number - 1} of {{name}}" if phase.number else "{name} with parity 1"
            story = f"waits for {what}, but phase {phase.number} may be complete before it looks, after {{rival}}"
            lapped = ~self.clocks.knows(self.post.past, marks) * event.marks[-1]
            self._blame_earlier(marks, lapped, story, _HINTS["lapped"], doubt)
        self._check_expectations(phase)
        self.closed.append(phase)
        self.open, self.passed = Phase(phase.number + 1), self.post.copy()
        return True

    def _blame_earlier(self, marks: Array, bad: Array, story: str, hint: str, doubt: int = 0) -> None:
        if some(bad):
            launch = self.batch.launch
            s = launch.statement(launch.accesses[int(marks[0]) & STAMP_MASK])
            self.blame(s, (marks >> STAMP_BITS) - self.batch.first, bad, story, hint, doubt)

    def _check_expectations(self, phase: Phase) -> None:
        """One that no arrival follows comes too late, if copies that do not follow it either can make up the rest."""
        arrivals, clocks = [event for event in phase.events if event.kind == "arrival"], self.clocks

        def precedes(marks: Array, events: list[Event]) -> bool:
            threads = marks >> STAMP_BITS << STAMP_BITS | (marks & STAMP_MASK) - 1
            return bool(np.any([clocks.knows(event.past, threads) for event in events], axis=0).any())

        late = [own for own in phase.events if own.kind == "expectation" and not precedes(own.marks, arrivals)]
        if late:
            copies = [own for own in phase.events if own.kind == "copy"]
            free = (own.size for own in copies if not any(precedes(other.marks, [own]) for other in late))
            if phase.expected - sum(own.size for own in late) in accumulate(free, initial=0):
                story = (
                    f"{_DOES['expectation']} {{name}}, but {{rival}} may have completed phase {phase.number} by then"
                )
                bad = np.full(late[0].marks.size, arrivals[-1].marks[-1])
                self._blame_earlier(late[0].marks, bad, story, _HINTS["late"])

    def check_wait(self, s: ir.Await, lanes: Array, number: int, doubt: int) -> None:
        """Of lanes that wait for the phase with this number. They must not find the one before it still open."""
        for phase in self.closed:
            if phase.number == number - 1:
                story = (
                    f"waits for phase {number} of {{name}}, but may pass too early: phase {phase.number} may still be "
                    "waiting for {rival}"
                )
                self.blame(s, lanes, self.clocks.missed(phase.marks, lanes, "past"), story, _HINTS["early"], doubt)

    def progress(self) -> str:
        phase, parts = self.open, []
        if phase.arrivals < self.count:
            parts.append(f"{phase.arrivals} of its {counted(self.count, 'arrival')}")
        if phase.landed < phase.expected:
            parts.append(f"{phase.landed} of its {phase.expected} bytes")
        elif phase.landed > phase.expected:
            parts.append(f"{phase.landed} bytes where it expects {phase.expected}")
        return " and ".join(parts)


_NOUNS: dict[type, str] = {ir.Signal: "signal", ir.BulkCopy: "copy", ir.Await: "wait", ir.Setup: "`mbarrier.init`"}
