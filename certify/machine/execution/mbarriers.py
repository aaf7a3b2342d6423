"""Executes the statements that set up, signal and wait for mbarriers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.arithmetic.arrays import Array, some, spread
from certify.machine.arithmetic.lanes import constant
from certify.machine.arithmetic.values import Value, undefined
from certify.machine.execution import accesses
from certify.machine.execution.addressing import Target, resolve
from certify.machine.execution.batch import Batch
from certify.machine.execution.gates import Standstill
from certify.machine.execution.phases import Event, Kind, Mbarrier
from certify.machine.execution.wording import who
from certify.machine.ordering.clocks import CHANNEL_SHIFT, COPIES, SETUPS, Clock, groups
from certify.machine.ordering.lifetimes import Lifetimes
from certify.machine.ordering.order import STAMP_BITS, STAMP_MASK
from certify.machine.ordering.races import Shadow
from certify.machine.ordering.releases import EVERYWHERE, Releases
from certify.spec import ir
from certify.spec.tensor.boxes import MOST_COUNT
from certify.spec.types import U64

_SETUP = "one thread initialises it, and a barrier of the block or the cluster comes between that and every use"
_STUCK = "compare its count with the threads that arrive, and the bytes that it expects with those that are copied"


@dataclass(slots=True)
class Life:
    """An mbarrier from its setup until its bytes are written again."""

    barrier: Mbarrier
    setups: Array
    """Their marks. The stamp after each lies on the channel of setups."""
    end: int = 0
    """The mark of that write."""
    uses: dict[tuple[int, bytes], Array] = field(default_factory=dict)
    """The latest marks, by channel and lanes."""
    blocked: list[tuple[int, Array]] = field(default_factory=list)


class Mbarriers:
    def __init__(self, batch: Batch, shadow: Shadow, releases: Releases, lifetimes: Lifetimes) -> None:
        self.batch, self.shadow, self.releases, self.lifetimes = batch, shadow, releases, lifetimes
        self.clocks, self.launch = releases.clocks, batch.launch
        self._lives: list[Life] = []
        """A unit of memory holds the place of its own in here, counting from 1."""
        self._tested: dict[tuple[Mbarrier, int], Array] = defaultdict(lambda: np.zeros(batch.size, bool))
        shadow.overwriting = self._overwrite

    def setup(self, step: int, s: ir.Setup, lanes: Array) -> Array:
        batch, clocks = self.batch, self.clocks
        lanes, (address, count) = batch.operands(step, lanes, (s.barrier.address, s.count), "sets up an mbarrier")
        part = self.launch.part(step, ir.Store, U64, s.barrier)
        store = self.launch.statement(part)
        assert isinstance(store, ir.Store)
        accesses.perform(batch, self.shadow, part, store, lanes, address, [undefined(64)])
        marks = partial(clocks.marks, stamp=clocks.stamps.now)
        clocks.stamps.tick(step, SETUPS)
        for target in self._targets(store, lanes, address) if s.count else ():
            counts, column = spread(target.own(count).bits, target.lanes.size), target.storage.column("mbarrier")
            for _, at in groups(target.slots[:, 0]):
                own, number, slots = target.lanes[at], int(counts[at[-1]]), target.slots[at[0]]
                barrier = Mbarrier(batch, clocks, target.region, int(target.bytes[at[0]]), target.homes[at[0]], number)
                story = f"sets up {{name}} for {number} arrivals"
                odd = np.array([not 1 <= number <= MOST_COUNT])
                barrier.blame(s, own[-1:], odd, story, f"an mbarrier counts from 1 to {MOST_COUNT}")
                batch.lose(own[-1:][odd])
                earlier = self._lives[column[slots[0]] - 1].setups if column[slots[0]] else marks(own[:0])
                earlier = earlier[~clocks.before(earlier, own[:1].repeat(earlier.size), "past")]
                self._lives.append(Life(barrier, np.append(earlier, marks(own))))
                column[slots] = len(self._lives)
        return batch.unharmed(lanes)

    def _overwrite(self, access: ir.Access, target: Target) -> None:
        """A write ends the mbarriers that it falls on, so it must follow all their uses."""
        numbers = target.storage.columns["mbarrier"][target.slots].max(axis=1)
        for number, at in groups(numbers) if some(numbers) else ():
            if number and not (life := self._lives[number - 1]).end:
                lanes, s = target.lanes[at[:1]], self.launch.wholes.get(access, access)
                life.end = int(self.clocks.marks(lanes, self.clocks.stamps.now)[0])
                missed = self.clocks.missed(np.concatenate([lanes[:0], *life.uses.values()]), lanes, "past")
                does = "overwrites" if not isinstance(s, ir.Setup) else "sets up again" if s.count else "invalidates"
                hint = "wait for its last phase, and put a barrier after every thread's last use of it"
                life.barrier.blame(s, lanes, missed, f"{does} {{name}}, which {{rival}} may still be using", hint)

    def _targets(self, access: ir.Access, lanes: Array, address: Value) -> Iterator[Target]:
        for target in resolve(self.batch, access, lanes, address) if lanes.size else ():
            if target.region.space == "shared":
                yield target
            else:
                self._refuse(access, target, np.arange(target.lanes.size), "it is not in shared memory", 0)

    def _refuse(self, s: ir.Statement, target: Target, at: Array, why: str, mark: int) -> None:
        batch, lanes, byte = self.batch, target.lanes[at], int(target.bytes[at[0]])

        def describe(position: int) -> Finding:
            thread = batch.thread(lanes[position])
            notes = (Note("that is done here", self.launch.access(mark)[1].span),) if mark else ()
            message = f"{who(thread)} uses {target.region.cell(byte)} as an mbarrier, but {why}"
            return Finding(message, s.span, self.launch.witness([thread], target.region, byte), notes, _SETUP)

        batch.blame("barrier", lanes, np.ones(1, bool), describe)
        batch.lose(lanes)

    def find(
        self, step: int, place: ir.Place, lanes: Array, address: Value, visits: bool = False
    ) -> Iterator[tuple[Life, Array]]:
        """Each mbarrier, with the positions of the lanes that use it. Lanes that find none are given up."""
        part = self.launch.part(step, ir.Load, U64, place)
        load, s = self.launch.statement(part), self.launch.statement(step)
        assert isinstance(load, ir.Load)
        for target in self._targets(load, lanes, address):
            if visits:
                self.clocks.stamps.tick(part)
                self.lifetimes.visit(target)
            for _, at in groups(target.slots[:, 0]):
                number = target.storage.column("mbarrier")[target.slots[at[0], 0]]
                life = self._lives[number - 1] if number else None
                if life is None:
                    self._refuse(s, target, at, "nothing has set it up yet", 0)
                elif life.end:
                    self._refuse(s, target, at, "it has been invalidated or overwritten", life.end)
                else:
                    self._check_setup(s, life, target.lanes[at])
                    yield life, at if target.positions is None else target.positions[at]
        self.batch.lose(lanes[self.batch.strayed[lanes]])

    def _check_setup(self, s: ir.Statement, life: Life, lanes: Array) -> None:
        clocks = self.clocks
        missed = clocks.missed(life.setups, lanes, "sure")
        if some(missed):
            missed = missed * (clocks.missed(life.setups + 1, lanes, "sure") != 0)
            # Another thread's fence may do, if the setup was executed before.
            fenced = SETUPS in clocks.done and clocks.done[SETUPS].max() > (life.setups & STAMP_MASK).max()
            unsure = clocks.missed(life.setups, lanes, "past" if fenced else "maybe") == 0
            story, step = "uses {name}, but nothing orders that after {rival}", self.launch.accesses[-1]
            life.barrier.blame(s, lanes, missed * ~unsure, story, _SETUP)
            life.barrier.blame(s, lanes, missed * unsure, story, _SETUP, step)

    def _use(self, step: int, life: Life, lanes: Array, channel: int = 0) -> Array:
        marks = life.uses[channel, lanes.tobytes()] = self.clocks.marks(lanes, self.clocks.stamps.tick(step, channel))
        return marks

    def signal(self, step: int, s: ir.Signal, lanes: Array) -> Array:
        batch, clocks, span = self.batch, self.clocks, self.launch.span(s.scope)
        operands = s.barrier.address, s.count, s.size
        lanes, (address, *numbers) = batch.operands(step, lanes, operands, "signals an mbarrier")
        counts, sizes = (spread(value.bits, lanes.size).astype(np.int64) for value in numbers)
        kind: Kind = "arrival" if s.count else "expectation"
        for life, everyone in self.find(step, s.barrier, lanes, address, visits=True):
            for _, positions in groups(lanes[everyone] // batch.width):
                barrier, at = life.barrier, everyone[positions]
                own, size = lanes[at], int(sizes[at].sum())
                none = (counts[at] == 0) & bool(s.count)
                barrier.blame(s, own, none, "makes 0 arrivals at {name}", "an arrival counts at least 1")
                if not barrier.admit(s, own, kind, int(counts[at].sum()), size):
                    batch.lose(own)
                    continue
                if s.token:
                    batch.write(s.token, own, Value(constant(barrier.open.number, 64)))
                if s.after_copies:
                    news = clocks.over(COPIES, own, clocks.stamps.now)
                    self._later(step, life, own, kind, 0, news)
                    continue
                clocks.stamps.tick(step)
                marks, now = self._use(step, life, own), clocks.gather(own)
                self.releases.release(barrier.post, own, span, self.launch.cluster)
                if span and own[0] // batch.width != barrier.home // batch.width:
                    # That asynchronous work is over holds in any scope.
                    over = {key: row for key, row in now.sure.items() if key >> CHANNEL_SHIFT}
                    barrier.post.add(EVERYWHERE, Clock(over, {}, {}))
                self._settle(life, Event(kind, marks, size, now.past))
        return batch.unharmed(lanes)

    def land(self, step: int, life: Life, lane: Array, size: int) -> None:
        """A bulk copy has been made on the barrier's channel."""
        if life.barrier.admit(self.launch.statement(step), lane, "copy", 0, size):
            self._later(step, life, lane, "copy", size, self.clocks.gather(lane).weakened())
        else:
            self.batch.lose(lane)

    def _later(self, step: int, life: Life, lanes: Array, kind: Kind, size: int, news: Clock) -> None:
        """An event that happens at some time after the lanes have asked for it."""
        clocks, barrier = self.clocks, life.barrier
        clocks.stamps.tick(step)
        marks = self._use(step, life, lanes, barrier.channel)
        barrier.post.add(EVERYWHERE, news.joined(clocks.over(barrier.channel, lanes, clocks.stamps.now)))
        self._settle(life, Event(kind, marks, size, clocks.gather(lanes).past))

    def _settle(self, life: Life, event: Event) -> None:
        self.launch.changes += 1
        if life.barrier.settle(event):
            blocked, life.blocked = life.blocked, []
            for step, lanes in blocked:
                self._pass(step, life, lanes, 0)
                self.batch.schedule(step + 1, lanes)

    def wait(self, step: int, s: ir.Await, lanes: Array) -> Array:
        batch = self.batch
        lanes, (address, phase) = batch.operands(step, lanes, (s.barrier.address, s.phase), "decides a wait")
        parities, passing = spread(phase.bits, lanes.size) & 1, np.zeros(lanes.size, bool)
        # A thread that only tests may be ready for either answer.
        doubt = step if s.dst and s not in self.launch.traits.polls else 0
        for life, at in self.find(step, s.barrier, lanes, address):
            barrier, number = life.barrier, life.barrier.open.number
            far = lanes[at] // batch.width != barrier.home // batch.width
            barrier.blame(s, lanes[at], far, "waits for {name}", "a thread can wait only in its own block's memory")
            batch.lose(lanes[at[far]])
            at = at[~far]
            over = parities[at] != number % 2
            if s.dst and some(over):
                over[over] = self._answers(barrier, lanes[at[over]])
            passing[at] = over
            if some(over):
                barrier.check_wait(s, lanes[at[over]], number - 1, doubt)
                self._pass(step, life, lanes[at[over]], doubt)
            if not over.all():
                self._use(step, life, lanes[at[~over]])
            if not over.all() and not s.dst:
                barrier.check_wait(s, lanes[at[~over]], number, doubt)
                life.blocked.append((step, lanes[at[~over]]))
        if s.dst:
            batch.write(s.dst, lanes, Value(passing))
        return batch.unharmed(lanes if s.dst or passing.all() else lanes[passing])

    def _answers(self, barrier: Mbarrier, lanes: Array) -> Array:
        """Whether tests of a complete phase pass. In a slow schedule each fails once, if it may have come too soon."""
        lucky = self.clocks.missed(barrier.closed[-1].marks, lanes, "past") != 0 if barrier.closed else lanes < 0
        self.launch.lucky |= some(lucky)
        if not self.launch.slow:
            return np.ones(lanes.size, bool)
        tested = self._tested[barrier, barrier.open.number]
        answers: Array = ~lucky | tested[lanes]
        tested[lanes] = True
        return answers

    def _pass(self, step: int, life: Life, lanes: Array, doubt: int) -> None:
        s = self.launch.statement(step)
        assert isinstance(s, ir.Await)
        life.barrier.open.waits.append((self._use(step, life, lanes), doubt))
        self.releases.acquire(life.barrier.passed, lanes, self.launch.span(s.scope), self.launch.cluster)

    def locate(self, still: Standstill) -> None:
        for life in self._lives:
            for step, lanes in life.blocked:
                still.at[lanes] = step
                what = f"for phase {life.barrier.open.number} of {life.barrier.name(lanes[0])}"
                still.objects |= dict.fromkeys(lanes.tolist(), what)

    def stuck(self, still: Standstill) -> None:
        """A phase that has begun to fill tells more than one that waits for it in turn."""
        for life in sorted(self._lives, key=lambda life: not life.barrier.open.events):
            for _, lanes in life.blocked:
                still.blame(lanes, self.launch.cluster, partial(self._story, still, life.barrier))

    def _story(self, still: Standstill, barrier: Mbarrier, lane: int) -> Finding:
        batch, phase = self.batch, barrier.open
        now, before = ((own.marks >> STAMP_BITS) - batch.first for own in (phase, (barrier.closed or [phase])[-1]))
        suspects = now if phase.arrivals == barrier.count else np.setdiff1d(before, now)
        if not suspects.size:
            suspects = np.setdiff1d(lane - lane % batch.width + np.arange(self.launch.threads), now)
        absent = [other for other in suspects.tolist() if still.objects.get(other) != still.objects[lane]]
        return still.story(lane, f"waits {still.objects[lane]}, which has {barrier.progress()}", absent, _STUCK)
