"""Finds the region that each lane's address belongs to, and checks bounds and alignment."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.arithmetic.arrays import Array, as_signed, some, spread, width
from certify.machine.arithmetic.lanes import constant
from certify.machine.arithmetic.values import NONE, POISON, Value
from certify.machine.execution.batch import Batch
from certify.machine.execution.wording import counted, verb, who
from certify.machine.scenario import Fault
from certify.machine.storage.memory import Region, Storage
from certify.machine.storage.placement import RANK_SHIFT, WINDOWS
from certify.machine.storage.views import View
from certify.spec.ir import Access, Atomic, Load, is_communal
from certify.spec.records import record

_NEAR = 1 << 50
_NO_RANK = 127
_ALIGN_HINT = "use narrower accesses, or require sizes and an `align` that keep the address a multiple of the width"


@record
class Target:
    """The lanes whose access is sound and falls in one region."""

    region: Region
    storage: Storage
    lanes: Array
    positions: Array | None
    """Where they stand among the lanes that execute the access. None is all of them."""
    bytes: Array
    slots: Array
    """A row for each lane."""
    homes: Array
    """For each lane, its counterpart in the block whose shared memory it goes to."""

    def own(self, value: Value) -> Value:
        return value if self.positions is None else value.take(self.positions)


def access_size(access: Access) -> int:
    count = 1 if isinstance(access, Atomic) else len(access.dsts if isinstance(access, Load) else access.values)
    return count * access.type.size


def rank_of(addresses: Array) -> Array:
    """Of the block that each shared address lies in, or is nearest to."""
    result: Array = addresses.astype(np.uint32) + (1 << RANK_SHIFT - 1) >> RANK_SHIFT
    return result


def at_rank(address: Value, ranks: Array) -> Value:
    """The same place in other blocks of the cluster."""
    old, new = (own.astype(address.bits.dtype) for own in (rank_of(address.bits), np.minimum(ranks, _NO_RANK)))
    return Value(address.bits + (new - old << RANK_SHIFT), address.tags)


def resolve(batch: Batch, access: Access, lanes: Array, address: Value) -> Iterator[Target]:
    """Reports the faulty lanes, and leaves them out."""
    address, homes = Value(address.bits + constant(access.offset, width(address.bits)), address.tags), lanes
    if batch.launch.traits.distributed and access.space in ("shared", "cluster", "generic"):
        address, homes = _distribute(batch, access, lanes, address)
    for region, positions in _attribute(batch, access, lanes, address):
        group, own = (lanes, address) if positions is None else (lanes[positions], address.take(positions))
        if region is None:
            _wild(batch, access, group, own)
            continue
        offsets = spread(_offsets(access, region, own.bits), group.size)
        hosts = group if homes is lanes else homes if positions is None else homes[positions]
        sound = _check(batch, access, region, group, own, offsets, hosts)
        if sound is not None:
            positions = np.flatnonzero(sound) if positions is None else positions[sound]
            group, offsets, hosts = group[sound], offsets[sound], hosts[sound]
        if group.size:
            slots = _slots(batch, region, hosts, offsets, access_size(access))
            yield Target(region, batch.storage[region], group, positions, offsets, slots, hosts)


def _distribute(batch: Batch, access: Access, lanes: Array, address: Value) -> tuple[Value, Array]:
    """The addresses without their ranks, and the lanes' `homes`. A lane that leaves the cluster has -1."""
    bits, own, size = spread(address.bits, lanes.size), batch.ranks(lanes), batch.launch.cluster
    shared = bits >> 32 == WINDOWS["shared"] >> 32 if access.space == "generic" else np.ones(1, bool)
    ranks = own if access.space == "shared" else np.where(shared, rank_of(bits), own)

    def describe(position: int) -> Finding:
        thread, rank = batch.thread(lanes[position]), ranks[position]
        message = f"{who(thread)} {verb(access)} the shared memory of rank {rank}{' or more' * int(rank >= _NO_RANK)}"
        message += f", but its cluster has {counted(size, 'block')}"
        return Finding(message, access.span, batch.launch.witness([thread]), hint="ranks count from 0")

    batch.blame("bounds", lanes, ranks >= size, describe)
    bits = bits - (ranks * shared << RANK_SHIFT).astype(bits.dtype)
    return Value(bits, address.tags), np.where(ranks < size, lanes + (ranks - own) * batch.width, -1)


def _slots(batch: Batch, region: Region, lanes: Array, offsets: Array, size: int) -> Array:
    storage, units = batch.storage[region], offsets // region.unit
    if region.space in ("shared", "local"):
        units = units + (lanes // batch.width if region.space == "shared" else lanes) * storage.units
    return storage.slots(units, size)


def _offsets(access: Access, region: Region, addresses: Array) -> Array:
    base = region.base + (WINDOWS[region.space] if access.space == "generic" else 0)
    return as_signed(addresses - constant(base, width(addresses))).astype(np.int64, copy=False)


def _attribute(
    batch: Batch, access: Access, lanes: Array, address: Value
) -> Iterator[tuple[Region | None, Array | None]]:
    """An address whose origin was lost belongs to the nearest region."""
    space = "shared" if access.space == "cluster" else access.space
    regions = [r for r in batch.launch.regions if space in (r.space, "generic")]
    origins = address.tags.get("origin", NONE)
    if origins.size == 1 or not some(origins != origins[0]):
        origin = int(origins[0])
        for region in regions:
            if region.weight == origin:
                yield region, None
                return
    choice, least = np.full(lanes.size, -1), np.full(lanes.size, _NEAR)
    regions.sort(key=lambda region: region.direction == "in")  # Of two at one address, the one that may be written.
    for number, region in enumerate(regions):
        offsets = _offsets(access, region, address.bits)
        distance = np.where(origins == region.weight, -1, np.clip(np.maximum(~offsets, offsets - region.size), 0, None))
        nearer = (distance < least) & ((distance < 0) | (not region.view.null))
        choice, least = np.where(nearer, number, choice), np.where(nearer, distance, least)
    for number in np.unique(choice).tolist():
        yield (regions[number] if number >= 0 else None), np.flatnonzero(choice == number)


def _wild(batch: Batch, access: Access, lanes: Array, address: Value) -> None:
    def describe(position: int) -> Fault:
        thread, at = batch.thread(lanes[position]), int(spread(address.bits, lanes.size)[position])
        message = f"{who(thread)} {verb(access)} the {access.space} address {at:#x}, which lies in no buffer"
        finding = Finding(message, access.span, batch.launch.witness([thread], source=address.tag("source", position)))
        return batch.overflowed("bounds", finding, lanes[position], address.tag("wrapped", position))

    batch.blame("bounds", lanes, np.ones(1, bool), describe)
    batch.strayed[lanes] = True


def _check(
    batch: Batch, access: Access, region: Region, lanes: Array, address: Value, offsets: Array, homes: Array
) -> Array | None:
    """Which lanes are sound, unless all are."""
    size, writes = access_size(access), not isinstance(access, Load)
    outside = (offsets < 0) | (offsets > region.size - size) | (writes and region.direction == "in")
    outside |= _is_misplaced(access, region)
    if region.buffer and not region.view.gapless and region.view.decidable:
        for byte in {*range(0, size, region.type.size), size - 1}:
            outside |= ~region.view.locate((offsets + byte) // region.type.size)[1]
    askew = (offsets + region.base % size) % size != 0
    bad = outside | askew if homes is lanes else outside | askew | (homes < 0)
    if not some(bad):
        return None

    def describe(name: str, position: int) -> Fault:
        thread, byte = batch.thread(lanes[position]), int(offsets[position])
        seen = _as_accessed(region, access) if name == "bounds" else region
        what, byte, hint = (_overrun if name == "bounds" else _misalignment)(access, seen, byte)
        witness = batch.launch.witness([thread], seen, byte, address.tag("source", position))
        notes = (Note(f"`{region.name}` is declared here", region.span),) if region.span.line else ()
        finding = Finding(f"{who(thread)} {verb(access)} {what}", access.span, witness, notes, hint)
        if name == "alignment":
            return Fault(name, finding)
        narrow = address.tag("signed", position) if width(address.bits) == 32 else 0
        return batch.overflowed(name, finding, lanes[position], address.tag("wrapped", position) or narrow)

    batch.blame("bounds", lanes, outside, lambda position: describe("bounds", position))
    batch.blame("alignment", lanes, askew, lambda position: describe("alignment", position))
    batch.strayed[lanes[bad]] = True
    if writes:
        _spoil(batch, region, homes[bad & (homes >= 0)], offsets[bad & (homes >= 0)], size)
    result: Array = ~bad
    return result


def _is_misplaced(access: Access, region: Region) -> bool:
    return region.space in ("local", "const") and is_communal(access)


def _spoil(batch: Batch, region: Region, lanes: Array, offsets: Array, size: int) -> None:
    """A faulty store is dropped, so nothing may be concluded from the cells that it would have touched."""
    for byte in {*range(0, size, region.unit), size - 1}:
        inside = (offsets >= -byte) & (offsets < region.size - byte)
        if some(inside):
            slots = _slots(batch, region, lanes[inside], offsets[inside] + byte, region.unit)
            batch.storage[region].taint(slots, POISON)


def _as_accessed(region: Region, access: Access) -> Region:
    """An array of bytes may hold several types. An access to floats is reported in those, not in narrower cells."""
    if region.buffer or not access.type.is_float or access.type.half or access.type.size <= region.type.size:
        return region
    return replace(region, type=access.type, view=View((region.size // access.type.size,), (1,)))


def _overrun(access: Access, region: Region, byte: int) -> tuple[str, int, str]:
    """What was accessed, the first byte that is out of bounds, and a hint."""
    name, size, view = region.name, access_size(access), region.view
    if view.null:
        return f"through `{name}`, which is a null pointer at these sizes", byte, "test the pointer first"
    if region.direction == "in" and not isinstance(access, Load):
        if region.buffer is None:
            return f"{region.cell(byte)}, which is constant memory", byte, ""
        return f"{region.cell(byte)}, but `{name}` is an `in` buffer", byte, "if that is meant, declare it `inout`"
    if _is_misplaced(access, region):
        what = f"{region.cell(byte)}, which is in {region.space} memory, by an instruction that needs global or shared"
        return what, byte, "skip the access, or send it to global or shared memory"
    first = byte
    if 0 <= byte < region.size:
        inside = view.locate(np.arange(byte, byte + size) // region.type.size)[1]
        first += int(inside.argmin())
    declared = f"{region.type}[{', '.join(map(str, view.shape))}]"
    if first < 0:
        where = f"{counted(-first, 'byte')} before the start of `{name}`, which is {declared}"
    elif first >= region.size - region.size % region.type.size:
        where = f"past the end of `{name}`, which is {declared}"
    else:
        where = f"in a gap of the view `{name}`, which is {declared} with strides {list(view.strides)}"
    if isinstance(access, Load) and access.idle:
        hint = "before sm_80 the lanes that name no row need valid addresses too: give them those of the first lanes"
        return f"{region.cell(first)}, {where}", first, hint
    if first == byte:
        return f"{region.cell(byte)}, {where}", byte, "guard the access, or narrow the sizes in `requires`"
    what = f"{size} bytes from {region.cell(byte)} on, and so {region.cell(first)}, {where}"
    return what, first, "handle the last cells with narrower accesses, or require a size that the width divides"


def _misalignment(access: Access, region: Region, byte: int) -> tuple[str, int, str]:
    size = access_size(access)
    what = f"{size} bytes at {region.cell(byte)}"
    past = region.base % region.align
    if byte % size and not past:
        return f"{what}, but its byte offset {byte} is not a multiple of {size}", byte, _ALIGN_HINT
    hint = f"declare `{region.name}` with an alignment of {size}, or use narrower accesses"
    if past:
        return (
            f"{what}, but `{region.name}` starts {counted(past, 'byte')} past a multiple of {region.align}",
            byte,
            hint,
        )
    return f"{what}, but `{region.name}` is only known to be aligned to {counted(region.align, 'byte')}", byte, hint
