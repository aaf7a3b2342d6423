"""Executes loads, stores and atomics."""

from __future__ import annotations

from functools import reduce

import numpy as np

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.arithmetic import rounding
from certify.machine.arithmetic.arrays import Array, some, spread, width
from certify.machine.arithmetic.floats import decode, least_normal
from certify.machine.arithmetic.taint import resize
from certify.machine.arithmetic.values import NONE, POISON, Column, Place, Tag, Value, mark, poisoned, present, tag_type
from certify.machine.contracts.expressions import meets
from certify.machine.execution.addressing import Target, access_size, resolve
from certify.machine.execution.atomics import serialise
from certify.machine.execution.batch import Batch
from certify.machine.execution.wording import verb, who
from certify.machine.ordering.clocks import COPIES, PLAIN, PRODUCTS
from certify.machine.ordering.races import Shadow
from certify.spec.ir import Access, Atomic, Load, Store, is_strong, writes

_CHANNELS = {"copies": COPIES, "products": PRODUCTS}


def execute(batch: Batch, shadow: Shadow, step: int, access: Access, lanes: Array) -> Array:
    """Gives back the lanes that go on."""
    address = batch.read(access.address, lanes)
    able = batch.steer(step, lanes, address, "is used as an address")
    if able is not None:
        lanes, address = lanes[able], address.take(np.flatnonzero(able))
        if not lanes.size:
            return lanes
    operands = access.values if isinstance(access, Store) else access.args if isinstance(access, Atomic) else ()
    values = [batch.context(lanes, resize(batch.read(o, lanes), access.type.bits, False)) for o in operands]
    channel = _CHANNELS[access.pending] if not isinstance(access, Atomic) and access.pending else PLAIN
    results, sound = perform(batch, shadow, step, access, lanes, address, values, channel)
    for dst, value in zip(writes(access), results, strict=True):
        batch.write(dst, lanes, resize(value, dst.bits, access.type.signed))
    if sound:
        return lanes
    # A lane whose index has wrapped would come round to cells that it has been to.
    derailed = batch.strayed[lanes] & (np.maximum(batch.misled[lanes], address.tags.get("wrapped", NONE)) != 0)
    batch.lose(lanes[derailed])
    return lanes[~derailed] if some(derailed) else lanes


def perform(
    batch: Batch,
    shadow: Shadow,
    step: int,
    access: Access,
    lanes: Array,
    address: Value,
    values: list[Value],
    channel: int = PLAIN,
) -> tuple[list[Value], bool]:
    """What it reads, and whether it is sound in every lane. A lane may stand there more than once."""
    batch.launch.stamps.tick(step, channel)
    sound = 0
    parts = []
    for target in resolve(batch, access, lanes, address):
        if target.region.changeable:
            batch.changeable.add(access)
        sound += target.lanes.size
        if observer := batch.launch.observer:
            threads = batch.first + target.lanes
            observer(target.region, not isinstance(access, Load), threads, target.bytes, access_size(access))
        own = [target.own(value) for value in values]
        match access:
            case Load():
                parts.append((target, _load(batch, shadow, step, access, target)))
            case Store():
                _store(batch, shadow, step, access, target, own)
            case Atomic():
                parts.append((target, [_update(batch, shadow, step, access, target, own)]))
        if batch.releases and _watched(target):
            _synchronise(batch, shadow, access, target, channel)
    count, bits = len(writes(access)), access.type.bits
    results = [_gather([(target, own[k]) for target, own in parts], lanes.size, bits) for k in range(count)]
    return results, sound == lanes.size


def _synchronise(batch: Batch, shadow: Shadow, access: Access, target: Target, channel: int) -> None:
    launch, releases, bulk = batch.launch, batch.releases, channel > PRODUCTS
    assert releases and shadow.lifetimes
    if bulk or target.homes is not target.lanes:
        shadow.lifetimes.visit(target, bulk)
    if is_strong(access) and not bulk and launch.traits.flags:
        launch.lucky, launch.steps = True, launch.steps - target.lanes.size // 8
        blind = launch.traits.used.isdisjoint(writes(access))
        releases.exchange(access, launch.span(access.scope), target.storage, target.slots, target.lanes, blind)
    elif isinstance(access, Store):
        releases.overwrite(target.storage, target.slots)


def _gather(parts: list[tuple[Target, Value]], size: int, bits: int) -> Value:
    if len(parts) == 1 and parts[0][0].positions is None:
        return parts[0][1]
    column, everyone = Column(size, bits), np.arange(size)
    column.write(everyone, poisoned(bits))
    for target, value in parts:
        column.write(everyone if target.positions is None else target.positions, value)
    return column.read(everyone)


def _marks(batch: Batch, target: Target) -> Array:
    return batch.order.marks(target.lanes, len(batch.launch.accesses) - 1)


def _watched(target: Target) -> bool:
    return target.region.space != "local" and target.region.changeable


def _pieces(slots: Array, count: int) -> list[Array]:
    size = slots.shape[1] // count
    return [np.ascontiguousarray(slots[:, i * size : (i + 1) * size]) for i in range(count)]


def _fetch(batch: Batch, step: int, target: Target, slots: Array, skip: int) -> Value:
    region, value = target.region, target.storage.read(slots)
    if batch.launch.skipped and region.changeable:
        return poisoned(width(value.bits))
    if "undefined" in value.tags:
        fresh = (value.tags["undefined"] != 0) & (value.tags.get("hole", NONE) == 0)
        missing = value.tags["undefined"]
        first = np.bitwise_count((missing & -missing) - 1).astype(np.int64) // 8
        value = value.tagged("hole", fresh * Place.pack(step, region.number, target.bytes + skip + first))
    if batch.launch.explain and region.name in batch.launch.inputs:
        source = Place.pack(0, region.number, target.bytes + skip)
        if region.changeable:
            source = source * (target.storage.column("writer")[slots[:, 0]] == 0)
        value = value.tagged("source", source)
    return value


def _load(batch: Batch, shadow: Shadow, step: int, load: Load, target: Target) -> list[Value]:
    raced = shadow.read(load, target, _marks(batch, target)) if _watched(target) and not load.idle else NONE
    count = len(load.dsts)
    values = [_fetch(batch, step, target, s, i * load.type.size) for i, s in enumerate(_pieces(target.slots, count))]
    if some(raced):
        doubts = _pieces(raced.reshape(target.slots.shape), count)
        values = [value.tagged("doubt", doubt.max(axis=1)) for value, doubt in zip(values, doubts, strict=True)]
    return values


def _leaving(batch: Batch, step: int, target: Target, value: Value, skip: int, role: str) -> Value:
    """Global memory never takes an undefined value: that is a fault, and what is left is poison."""
    if target.region.space != "global" or "undefined" not in value.tags:
        return value
    batch.require_defined(step, target.lanes, value, role, (target.region, target.bytes + skip))
    tags: dict[Tag, Array] = {name: tag for name, tag in value.tags.items() if name not in ("undefined", "hole")}
    return Value(value.bits, tags).tagged("doubt", mark(value.tags["undefined"], POISON))


def _store(batch: Batch, shadow: Shadow, step: int, store: Store, target: Target, values: list[Value]) -> None:
    storage, rows = target.storage, target.lanes.size
    values = [_leaving(batch, step, target, v, i * store.type.size, "is written to") for i, v in enumerate(values)]
    stored = np.hstack([storage.split(value.bits, rows) for value in values])
    batch.launch.changes += some(storage.data[target.slots] != stored)
    raced = NONE
    if _watched(target):
        doubt = reduce(np.maximum, [np.maximum(v.doubt, mark(v.tags.get("undefined", NONE), POISON)) for v in values])
        doubt = doubt if doubt.size == 1 else doubt.repeat(stored.shape[1])
        _claim(batch, store, target)
        raced = shadow.observe(store, target, _marks(batch, target), stored.ravel(), doubt)
    for slots, value in zip(_pieces(target.slots, len(values)), values, strict=True):
        storage.write(slots, value)
    _spoil(target, raced)


def _spoil(target: Target, raced: Array) -> None:
    if some(raced):
        target.storage.taint(target.slots.ravel()[raced != 0], raced[raced != 0])


def _update(batch: Batch, shadow: Shadow, step: int, atomic: Atomic, target: Target, args: list[Value]) -> Value:
    """Lanes take their turns in order. Each cell, and each old value, takes the tags of all that went into the cell."""
    storage, rows = target.storage, target.lanes.size
    raced = shadow.observe(atomic, target, _marks(batch, target)) if _watched(target) else NONE
    _spoil(target, raced)
    before = _fetch(batch, step, target, target.slots, 0)
    if atomic.kind != "exch":
        before = _leaving(batch, step, target, before, 0, "is updated atomically in")
    args = [_leaving(batch, step, target, arg, 0, "is combined atomically into") for arg in args]
    _claim(batch, atomic, target)
    batch.launch.updated.add(target.region)
    _, cell = np.unique(target.slots[:, 0], return_inverse=True)
    operands = [spread(arg.bits, rows) for arg in args]
    flushes = target.region.space == "global" and atomic not in batch.launch.wholes  # A bulk sum keeps subnormals.
    old, new = serialise(atomic, flushes, cell, spread(before.bits, rows), operands)
    batch.launch.changes += some(new != before.bits)

    def pooled(sources: list[Value]) -> Value:
        tags = {}
        for name in {name for source in sources for name in source.tags} - {"origin"}:
            pool: Array = np.zeros(rows, tag_type(name))
            for source in sources:
                np.maximum.at(pool, cell, spread(source.tags.get(name, NONE), rows))
            tags[name] = pool[cell]
        return Value(new, present(tags))

    after = pooled(args if atomic.kind == "exch" else [before, *args])
    if batch.launch.errors and atomic.type.is_float and atomic.kind == "add":
        after = after.tagged("error", _sum_error(atomic, cell, before, args[0]))
    storage.write(target.slots, after)
    alone = np.bincount(cell)[cell] == 1
    shared = pooled([before, *args]).tagged("error", after.tags.get("error", NONE)).tags
    return Value(
        old, present({name: np.where(alone, before.tags.get(name, NONE), tag) for name, tag in shared.items()})
    )


def _sum_error(atomic: Atomic, cell: Array, before: Value, addend: Value) -> Array:
    """A bound that holds in whatever order the lanes take their turns."""
    type_ = atomic.type.half or atomic.type

    def magnitude(value: Value) -> Array:
        bits = np.ascontiguousarray(spread(value.bits, cell.size)).view(f"u{type_.size}")
        result: Array = np.abs(decode(bits, type_)).reshape(cell.size, -1).max(axis=1)
        return result

    def total(terms: Array) -> Array:
        return np.bincount(cell, spread(terms, cell.size).astype(np.float64))[cell]

    own = rounding.epsilon(type_) * total(np.ones(1)) * (magnitude(before) + total(magnitude(addend)))
    own = own + 2 * least_normal(type_) * total(np.ones(1))  # It may flush subnormals.
    error = before.tags.get("error", NONE) + total(addend.tags.get("error", NONE)) + own
    return np.where(np.isnan(error), np.inf, error)


def _claim(batch: Batch, access: Store | Atomic, target: Target) -> None:
    """Notes who wrote each unit of a buffer, and checks that an `out` cell is to be written, and only once."""
    region, buffer, launch = target.region, target.region.buffer, batch.launch
    if buffer is None:
        return
    count, slots = target.slots.shape[1], target.slots.ravel()
    lanes, marks = target.lanes.repeat(count), _marks(batch, target).repeat(count)
    writer = target.storage.column("writer")
    earlier = writer[slots]
    writer[slots[::-1]] = marks[::-1]
    if buffer.direction != "out" or not launch.wants("bijection"):
        return
    offsets = (target.bytes[:, None] + np.arange(count) * region.unit).ravel()

    def unwanted(position: int) -> Finding:
        thread, byte = batch.thread(lanes[position]), int(offsets[position])
        message = f"{who(thread)} {verb(access)} {region.cell(byte)}, which the contract says is left alone"
        hint = f"guard the access, or widen the condition under which `{buffer.name}` is written"
        return Finding(message, access.span, launch.witness([thread], region, byte), hint=hint)

    def twice(position: int) -> Finding:
        thread, byte = batch.thread(lanes[position]), int(offsets[position])
        rival, other = launch.access(int(earlier[position]))
        by = f"by {who(thread)}" if rival == thread else f"by {who(rival)} and by {who(thread, rival)}"
        notes = () if other is access else (Note(f"{who(rival)} writes it here", other.span),)
        hint = f"if that is meant, mark `{buffer.name}` as `rewrite`"
        witness = launch.witness([rival, thread], region, byte)
        return Finding(f"{region.cell(byte)} is written twice, {by}", access.span, witness, notes, hint)

    if buffer.written and region.view.decidable:
        index = region.view.locate(offsets // region.type.size)[0]
        batch.blame("bijection", lanes, ~meets(buffer.written, index, launch.arguments, True), unwanted)
    if not buffer.rewrite:
        doubt = mark(earlier, launch.suspicion)
        earlier = np.where(earlier, earlier, writer[slots] * (writer[slots] != marks))
        batch.blame("bijection", lanes, earlier != 0, twice, doubt)
