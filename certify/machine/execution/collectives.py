"""Holds lanes at barriers and warp operations until all that must meet there have come or exited."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.arithmetic.arrays import Array, some, spread
from certify.machine.arithmetic.lanes import LANES, constant
from certify.machine.arithmetic.taint import resize, select
from certify.machine.arithmetic.values import NONE, Column, Place, Tag, Value, choose, present, tag_type, undefined
from certify.machine.execution.batch import Batch
from certify.machine.execution.named import Named
from certify.machine.execution.wording import who
from certify.machine.ordering.order import LANE_BITS
from certify.machine.ordering.races import Shadow
from certify.spec.ir import Barrier, Collective, Const, Converge, Operand, Shuffle, Statement, Vote, WarpBarrier, writes
from certify.spec.meanings import shuffle_source
from certify.spec.targets import WARP

_NAMES = {Barrier: "barrier", WarpBarrier: "warp barrier", Shuffle: "shuffle", Vote: "vote"}
_POOLED: tuple[Tag, ...] = ("undefined", "hole", "doubt", "inexact", "error")


def _name(statement: Statement) -> str:
    return statement.what if isinstance(statement, Converge) else _NAMES[type(statement)]


class _Loose(NamedTuple):
    """Barriers of the whole block that are not aligned, and so meet each other."""

    number: Operand
    reduce: str


def _warp_bits(flags: Array) -> Array:
    return np.packbits(flags, bitorder="little").view("<u4")


class Meetings:
    def __init__(self, batch: Batch, shadow: Shadow) -> None:
        self.batch, self.shadow = batch, shadow
        self.waiting: dict[int, Array] = {}
        self.masks = np.zeros(batch.size, np.uint32)
        barriers = (s.statement for s in batch.launch.program.values() if isinstance(s.statement, Barrier))
        self.named = Named(batch) if any(s.count or not isinstance(s.number, Const) for s in barriers) else None
        """It takes over all the barriers of a kernel in which they are more than meetings of the whole block."""

    def _kind(self, statement: Statement) -> Hashable:
        """Lanes meet at any two operations of one kind, but only at the very same aligned barrier."""
        if isinstance(statement, Barrier):
            return self.named or (statement if statement.aligned else _Loose(statement.number, statement.reduce))
        if isinstance(statement, Converge):
            return statement
        return type(statement).__name__, statement.mode if isinstance(statement, Shuffle | Vote) else ""

    def arrive(self, step: int, statement: Collective, lanes: Array) -> None:
        batch = self.batch
        if isinstance(statement, Shuffle) and statement.converged and lanes.size == np.count_nonzero(batch.live):
            sources = lanes - lanes % WARP + batch.read(statement.lane, lanes).bits
            if batch.trail:
                batch.trail.offer(statement.value, lanes, lanes)
                batch.trail.take(statement, lanes, sources)
            batch.write(statement.dst, lanes, batch.read(statement.value, np.arange(batch.size)).take(sources))
            return batch.schedule(step + 1, lanes)
        if not isinstance(statement, Barrier):
            mask = batch.read(statement.mask, lanes)
            able = batch.steer(step, lanes, mask, "is used as the mask of a warp operation")
            self.masks[lanes] = mask.bits
            lanes = lanes if able is None else lanes[able]
            outside = self.masks[lanes] & LANE_BITS[lanes % WARP] == 0
            if some(outside):
                batch.blame("barrier", lanes, outside, lambda position: self._unlisted(statement, lanes[position]))
                batch.lose(lanes[outside])
                lanes = lanes[~outside]
        elif self.named:
            lanes = self.named.approach(step, statement, lanes)
        if lanes.size:
            self.waiting[step] = batch.join(self.waiting.get(step), lanes)
            self._release(self._kind(statement))

    def release(self) -> None:
        """Lets go the lanes that were waiting only for threads that have exited since."""
        for kind in dict.fromkeys(self._kind(self.batch.launch.statement(step)) for step in self.waiting):
            self._release(kind)

    def _release(self, kind: Hashable) -> None:
        batch = self.batch
        groups = {
            step: lanes for step, lanes in self.waiting.items() if self._kind(batch.launch.statement(step)) == kind
        }
        lanes = np.concatenate(list(groups.values()))
        party, complete = kind.advance(lanes) if isinstance(kind, Named) else self._gathered(kind, lanes)
        going, start = {}, 0
        for step, group in groups.items():
            go = complete[start : start + group.size]
            start += group.size
            if go.all():
                going[step] = self.waiting.pop(step)
            elif some(go):
                going[step], self.waiting[step] = group[go], group[~go]
        if isinstance(kind, Named):
            voters = {step: group for step, group in going.items() if writes(batch.launch.statement(step))}
            if voters:
                voting = np.isin(lanes, np.concatenate(list(voters.values())))
                self._vote(voters, lanes[voting], np.unique(party[voting], return_inverse=True)[1])
        elif going:
            self._meet(going, lanes[complete], party[complete])
        for step, group in going.items():
            batch.schedule(step + 1, self._whole(kind, group) if isinstance(kind, Converge) else group)

    def _gathered(self, kind: Hashable, lanes: Array) -> tuple[Array, Array]:
        """Each lane's party, and whether all of that have come."""
        batch, whole_block = self.batch, isinstance(kind, Barrier | _Loose)
        party = self._parties(lanes, whole_block)
        if whole_block:
            needed = np.count_nonzero(batch.live.reshape(-1, batch.width), axis=1)[party]
        else:
            needed = np.bitwise_count(self.masks[lanes] & _warp_bits(batch.live)[lanes // WARP])
        return party, np.bincount(party)[party] == needed

    def _whole(self, statement: Converge, lanes: Array) -> Array:
        """Gives back the lanes of the warps that are complete."""
        batch, launch = self.batch, self.batch.launch
        counts: Array = np.bincount(lanes // WARP)[lanes // WARP]

        def short(position: int) -> Finding:
            thread = batch.thread(lanes[position])
            message = f"only {counts[position]} lanes of the warp of {who(thread)} execute this {statement.what}"
            hint = "it needs all 32: launch whole warps, and let no lane exit or branch away on its own"
            return Finding(message, statement.span, launch.witness([thread]), hint=hint)

        def apart(position: int) -> Finding:
            first, other = batch.thread(lanes[position - position % WARP]), batch.thread(lanes[position])
            message = f"{who(first)} and {who(other, first)} differ in an operand of this {statement.what}"
            hint = "the lanes of a warp share one matrix, so all must give the same"
            return Finding(message, statement.span, launch.witness([first, other]), hint=hint)

        batch.blame("barrier", lanes, counts != WARP, short)
        batch.lose(lanes[counts != WARP])
        lanes = np.compress(counts == WARP, lanes)
        for operand in statement.same if lanes.size else ():
            value = batch.read(operand, lanes)
            bits, doubt, unset = (
                spread(array, lanes.size).reshape(-1, WARP)
                for array in (value.bits, value.doubt, value.tags.get("undefined", NONE))
            )
            differs = (bits != bits[:, :1]) & ~unset.any(axis=1, keepdims=True)
            batch.blame("barrier", lanes, differs.ravel(), apart, doubt.max(axis=1).repeat(WARP))
        return lanes

    def _parties(self, lanes: Array, whole_block: bool) -> Array:
        """A number for each lane, the same for those that meet."""
        if whole_block:
            return lanes // self.batch.width
        masks = self.masks[lanes]
        if not some(masks != masks[0]):
            return lanes // WARP
        return np.unique(lanes // WARP << WARP | masks, return_inverse=True)[1]

    def _meet(self, going: dict[int, Array], lanes: Array, party: Array) -> None:
        batch, order, stamp = self.batch, self.batch.order, len(self.batch.launch.accesses) - 1
        statement, traits = batch.launch.statement(next(iter(going))), batch.launch.traits
        if (
            batch.releases
            and (traits.mbarriers or traits.distributed)
            and not isinstance(statement, Barrier | WarpBarrier)
        ):
            batch.releases.clocks.meet(lanes, party)
        match statement:
            case Barrier():
                order.partial |= some(np.bincount(party)[party] != batch.launch.threads)
                order.block_barrier(lanes, stamp)
                self.shadow.forget()
                if statement.dst and statement.predicate:
                    self._vote(going, lanes, party)
            case WarpBarrier():
                masks = self.masks[lanes] & _warp_bits(batch.live)[lanes // WARP]
                order.partial |= some(masks != _warp_bits(batch.exists)[lanes // WARP])
                order.warp_barrier(lanes, masks, stamp)
            case Vote():
                self._vote(going, lanes, party)
            case Shuffle():
                self._shuffle(going)

    def _offered(self, going: dict[int, Array]) -> Column:
        """What each lane brings to the meeting. It is undefined for the lanes that are not there."""
        column = None
        for step, lanes in going.items():
            statement = self.batch.launch.statement(step)
            assert isinstance(statement, Shuffle | Vote | Barrier)
            operand = statement.value if isinstance(statement, Shuffle) else statement.predicate
            assert operand is not None
            if self.batch.trail and not isinstance(statement, Barrier):
                self.batch.trail.offer(operand, lanes, lanes if isinstance(statement, Shuffle) else self._first(lanes))
            column = column or Column(self.batch.size, operand.bits)
            column.write(lanes, resize(self.batch.read(operand, lanes), column.width, False))
        assert column is not None
        return column

    def _first(self, lanes: Array) -> Array:
        """The first lane in the mask of each."""
        masks = self.masks[lanes]
        result: Array = lanes - lanes % WARP + np.bitwise_count((masks & -masks) - 1)
        return result

    def _shuffle(self, going: dict[int, Array]) -> None:
        batch, offered = self.batch, self._offered(going)
        for step, lanes in going.items():
            shuffle = batch.launch.statement(step)
            assert isinstance(shuffle, Shuffle)
            lane, clamp = batch.read(shuffle.lane, lanes), batch.read(shuffle.clamp, lanes)
            own = (lanes % WARP).astype(np.uint32)
            source, valid = shuffle_source(LANES, shuffle.mode, own, lane.bits, clamp.bits)
            sources = lanes - own + source
            if batch.trail:
                batch.trail.take(shuffle, lanes, sources)
            value = offered.read(lanes if lanes.size == batch.size else np.arange(batch.size)).take(sources)
            absent = (self.masks[lanes] >> source & 1 == 0) | ~batch.live[sources]
            if some(absent):
                value = choose(absent, undefined(offered.width).tagged("hole", Place.pack(step, 0, NONE)), value)
            chosen = Value(valid)
            for control in (operand for operand in (lane, clamp) if operand.tags):
                certain = Value(np.ones(1, bool), control.tags)
                value, chosen = select(certain, value, value), select(certain, chosen, chosen)
            batch.write(shuffle.dst, lanes, resize(value, shuffle.dst.bits, False))
            if shuffle.valid:
                batch.write(shuffle.valid, lanes, chosen)

    def _vote(self, going: dict[int, Array], lanes: Array, party: Array) -> None:
        batch, votes = self.batch, self._offered(going).read(lanes)
        ayes = spread(votes.bits, lanes.size)
        count, size = np.bincount(party, ayes)[party], np.bincount(party)[party]
        results = {
            "any": count > 0,
            "all": count == size,
            "uni": (count == 0) | (count == size),
            "popc": count,
            "ballot": np.bincount(party, ayes * LANE_BITS[lanes % WARP])[party],
        }
        voters = results["ballot"].astype(np.uint32)
        results["elect"] = np.bitwise_count((voters & -voters) - 1)  # An H200 elects the first.
        tags = {}
        for name in votes.tags.keys() & _POOLED:
            pool = np.zeros(party.max() + 1, tag_type(name))
            np.maximum.at(pool, party, spread(votes.tags[name], lanes.size))
            tags[name] = pool[party]
        place = np.zeros(batch.size, np.int64)
        place[lanes] = np.arange(lanes.size)
        for step, group in going.items():
            vote = batch.launch.statement(step)
            assert isinstance(vote, Vote | Barrier) and vote.dst
            mode = vote.mode if isinstance(vote, Vote) else {"and": "all", "or": "any"}.get(vote.reduce, "popc")
            if batch.trail and isinstance(vote, Vote):
                batch.trail.take(vote, group, self._first(group))
            own = dict(tags)
            if "undefined" in tags and mode == "ballot":
                unknown = spread(votes.tags["undefined"], lanes.size) * LANE_BITS[lanes % WARP]
                own["undefined"] = np.bincount(party, unknown.astype(np.float64))[party].astype(np.uint64)
            elif "undefined" in tags:
                own["undefined"] = tags["undefined"] * constant((1 << vote.dst.bits) - 1, 64)
            bits = results[mode].astype(constant(0, vote.dst.bits).dtype)
            batch.write(vote.dst, group, Value(bits, present(own)).take(place[group]))

    def deadlock(self) -> None:
        """Nothing can run. Lanes that wait only for lanes that wait elsewhere are at fault."""
        batch = self.batch
        at = np.zeros(batch.size, np.int64)
        for step, lanes in self.waiting.items():
            at[lanes] = step
        spoiled = np.count_nonzero(batch.lost.reshape(-1, batch.width), axis=1) > 0
        lanes = np.flatnonzero(at)
        batch.blame("barrier", lanes, ~spoiled[lanes // batch.width], lambda i: self._stuck(int(lanes[i]), at))
        batch.lose(lanes)
        self.waiting.clear()

    def _unlisted(self, statement: Collective, lane: int) -> Finding:
        thread = self.batch.thread(lane)
        message = (
            f"{who(thread)} executes this {_NAMES[type(statement)]} with the mask {int(self.masks[lane]):#010x}, "
            f"which leaves out its own lane, {lane % WARP}"
        )
        hint = "guard the instruction, or add the lane to the mask"
        return Finding(message, statement.span, self.batch.launch.witness([thread]), hint=hint)

    def _stuck(self, lane: int, at: Array) -> Finding:
        batch, launch = self.batch, self.batch.launch
        statement = launch.statement(int(at[lane]))
        whole_block = isinstance(statement, Barrier)
        if whole_block and self.named:
            return self.named.stuck(lane, at)
        span = batch.width if whole_block else WARP
        partners = [
            other
            for other in range(lane - lane % span, lane - lane % span + span)
            if at[other] and (whole_block or self.masks[lane] >> other % WARP & 1)
        ]
        apart = [other for other in partners if self._kind(launch.statement(int(at[other]))) != self._kind(statement)]
        other = apart[0] if apart else next(other for other in partners if self.masks[other] != self.masks[lane])
        thread, rival, theirs = batch.thread(lane), batch.thread(other), launch.statement(int(at[other]))
        name, their_name = _name(statement), _name(theirs)
        where = f"{'a different' if name == their_name else 'a'} {their_name}"
        if not apart:
            where = f"a {name} with the mask {int(self.masks[other]):#010x}, not {int(self.masks[lane]):#010x}"
        message = f"{who(thread)} waits at this {name} for {who(rival, thread)}, which waits at {where}"
        hint = "every thread of a block must reach the same barrier: move it out of code in which threads differ"
        if not whole_block:
            hint = "every lane in the mask must execute the operation with the same mask, or have exited"
        note = Note(f"{who(rival, thread)} waits here", theirs.span)
        return Finding(message, statement.span, launch.witness([thread, rival]), (note,), hint)
