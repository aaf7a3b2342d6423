"""Executes bulk copies, as loads and stores of their pieces.

The bytes move at once, and the accesses stay in flight. In a kernel without races no one can tell when they happen.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from certify.diagnostics.verdicts import Finding
from certify.machine.arithmetic.arrays import Array, as_signed, some, width
from certify.machine.arithmetic.lanes import LANES, constant
from certify.machine.arithmetic.values import Column, Value
from certify.machine.execution import accesses
from certify.machine.execution.addressing import at_rank, rank_of
from certify.machine.execution.batch import Batch
from certify.machine.execution.mbarriers import Mbarriers
from certify.machine.execution.wording import who
from certify.machine.ordering.clocks import BULK_READS, BULK_WRITES
from certify.machine.ordering.races import Shadow
from certify.spec import ir
from certify.spec.tensor.boxes import BOX_ALIGN, GRAIN, swizzled
from certify.spec.types import Type, integer

_MOST_BYTES = 1 << 20
"""More than any block has, so a longer copy is out of bounds by then."""


class _Side(NamedTuple):
    place: ir.Place
    addresses: Value
    """Of each piece, without the offset of the place."""
    inside: Array | None = None
    """The pieces of a box that lie within the extents."""


def execute(batch: Batch, shadow: Shadow, mbarriers: Mbarriers, step: int, s: ir.BulkCopy, lanes: Array) -> Array:
    """Gives back the lanes that go on."""
    lanes, values = batch.operands(step, lanes, ir.reads(s), "is an operand of a bulk copy")
    for k in range(lanes.size):
        own = {operand: value.take(np.array([k])) for operand, value in zip(ir.reads(s), values, strict=True)}
        _Copy(batch, shadow, step, s, lanes[k : k + 1], own).run(mbarriers)
    return batch.unharmed(lanes)


class _Copy:
    def __init__(
        self, batch: Batch, shadow: Shadow, step: int, s: ir.BulkCopy, lane: Array, values: dict[ir.Operand, Value]
    ) -> None:
        self.batch, self.shadow, self.step, self.s, self.lane, self.values = batch, shadow, step, s, lane, values
        self.box = next((side for side in (s.source, s.target) if isinstance(side, ir.Box)), None)
        unit = max(region.unit for region in batch.launch.regions if region.space in ("global", "shared"))
        self.type: Type = self.box.map.type if self.box else s.type if s.reduce else integer(8 * unit, False)
        self.size = math.prod(self.box.map.box) * self.type.size if self.box else self._number(s.size)

    def _number(self, operand: ir.Operand | None) -> int:
        return int(self.values[operand].bits[0]) if operand else 0

    def _refuse(self, name: str, what: str, hint: str) -> None:
        thread = self.batch.thread(self.lane[0])
        finding = Finding(f"{who(thread)} {what}", self.s.span, self.batch.launch.witness([thread]), hint=hint)
        self.batch.blame(name, self.lane, np.ones(1, bool), lambda _: finding)
        self.batch.lose(self.lane)

    def run(self, mbarriers: Mbarriers) -> None:
        batch, s = self.batch, self.s
        if self.size % GRAIN:
            self._refuse("alignment", f"copies {self.size} bytes in bulk", f"copy a multiple of {GRAIN} bytes")
        source, target = self._side(s.source, "from"), self._side(s.target, "to")
        if self._number(s.ranks) >> batch.launch.cluster:
            what = f"copies to rank {self._number(s.ranks).bit_length() - 1} of a cluster of {batch.launch.cluster}"
            self._refuse("bounds", what, "the mask has a bit for each block of the cluster")
        if batch.lost[self.lane[0]]:
            return
        if not s.barrier:
            return self._move(source, target, BULK_READS, BULK_WRITES)
        mask = self._number(s.ranks)
        for rank in [rank for rank in range(mask.bit_length()) if mask >> rank & 1] if s.ranks else [None]:
            address, own = self.values[s.barrier.address], target
            if rank is not None:
                address = at_rank(address, constant(rank, 32))
                own = target._replace(addresses=at_rank(target.addresses, constant(rank, 32)))
            if some(rank_of(own.addresses.bits[:1]) != rank_of(address.bits)) and batch.launch.cluster > 1:
                hint = "map the target and the mbarrier to the same rank"
                return self._refuse("barrier", "copies to one block and signals an mbarrier of another", hint)
            for life, _ in mbarriers.find(self.step, s.barrier, self.lane, address):
                self._move(source, own, life.barrier.channel, life.barrier.channel)
                mbarriers.land(self.step, life, self.lane, self.size)
        return None

    def _side(self, side: ir.Place | ir.Box, way: str) -> _Side:
        if isinstance(side, ir.Box):
            return self._box(side)
        start, align = self.values[side.address], BOX_ALIGN if self.box else GRAIN
        offset = constant(side.offset, width(start.bits))
        if past := int((start.bits + offset)[0]) % align:
            what = f"copies {'a box' if self.box else 'in bulk'} {way} a {side.space} address that may lie {past} bytes"
            self._refuse("alignment", f"{what} past a multiple of {align}", f"align it to {align} bytes")
        bits = start.bits + offset + np.arange(0, min(self.size, _MOST_BYTES), self.type.size, dtype=start.bits.dtype)
        if self.box:
            low = bits.astype(np.uint32)
            bits = bits - low + swizzled(LANES, low, self.box.map.swizzle)
        return _Side(side, Value(bits - offset, start.tags))

    def _box(self, box: ir.Box) -> _Side:
        map_, start = box.map, self.values[box.map.address]
        corner = [int(as_signed(self.values[own].bits)[0]) for own in box.corner]
        if corner[0] * self.type.size % GRAIN:
            what = f"copies a box whose innermost coordinate is {corner[0]}"
            self._refuse("alignment", what, f"make it a multiple of {GRAIN // self.type.size}, which is {GRAIN} bytes")
        if box is self.s.target and min(corner) < 0:
            self._refuse("bounds", f"stores a box at the coordinate {min(corner)}", "only a load may start below 0")
        offsets, inside = np.zeros(1, np.int64), np.ones(1, bool)
        strides = [self.type.size, *map(self._number, map_.strides)]
        extents = list(map(self._number, map_.extents))
        if box is self.s.target:  # A store is clipped in whole pieces.
            extents[0] += -extents[0] % (GRAIN // self.type.size)
        for first, length, extent, stride in zip(corner, map_.box, extents, strides, strict=True):
            index = first + np.arange(length)[:, None]
            offsets = (index * as_signed(constant(stride, 64)) + offsets).ravel()
            inside = ((index >= 0) & (index < extent) & inside).ravel()
        addresses = Value(start.bits + offsets.view(np.uint64), start.tags)
        return _Side(ir.Place("global", map_.address), addresses, np.flatnonzero(inside))

    def _move(self, source: _Side, target: _Side, reads: int, writes: int) -> None:
        count, bits = min(self.size, _MOST_BYTES) // self.type.size, self.type.bits
        everything, pieces = np.arange(count), Column(count, bits)
        self.batch.launch.steps -= 2 + count // 1024
        pieces.write(everything, Value(constant(0, bits)))
        if (taken := everything if source.inside is None else source.inside).size:
            pieces.write(taken, self._access(ir.Load, source, taken, [], reads)[0])
        if (given := everything if target.inside is None else target.inside).size:
            value = self.batch.context(self.lane, pieces.read(given))
            self._access(ir.Atomic if self.s.reduce else ir.Store, target, given, [value], writes)

    def _access(self, kind: type, side: _Side, pieces: Array, values: list[Value], channel: int) -> list[Value]:
        part = self.batch.launch.part(self.step, kind, self.type, side.place)
        access, lanes = self.batch.launch.statement(part), self.lane.repeat(pieces.size)
        assert isinstance(access, ir.Access)
        addresses = side.addresses.take(pieces)
        return accesses.perform(self.batch, self.shadow, part, access, lanes, addresses, values, channel)[0]
