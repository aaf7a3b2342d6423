"""Reads a load, an addition and a store that no other store comes between as one atomic addition."""

from __future__ import annotations

from dataclasses import replace

from certify.core.events import Access, Read
from certify.core.marks import READ
from certify.core.memory.memory import Memory
from certify.core.model.floats import operation
from certify.core.model.regions import Region
from certify.core.order.instances import Instance
from certify.core.order.order import earlier
from certify.core.reals.reading import make
from certify.smt.logic import both, eq, every, implies, some
from certify.smt.rewrite import atoms
from certify.smt.solver import FAIR
from certify.smt.terms import FALSE, Poly
from certify.spec import ir


def with_updates(memory: Memory, region: Region) -> Memory | None:
    """The memory in which every store to a region is such an addition, if each is."""
    updates: dict[Access, list[Access]] = {}
    for store in (member for family in memory.writes(region) for member in family.members):
        if store.kind != "store" or store.completion or store.statement.type.size != region.element.size:
            return None
        added = [_addition(memory, region, store, k) for k in range(len(store.values))]
        updates[store] = [own for own in added if own]
        if None in added:
            return None
    accesses = [own for access in memory.trace.accesses for own in updates.get(access, [access])]
    return Memory(memory.context, replace(memory.trace, accesses=accesses)) if updates else None


def _addition(memory: Memory, region: Region, store: Access, k: int) -> Access | None:
    """What is added may not itself rest on a load of the region."""
    type_, value, sources = region.element, store.values[k].term, memory.trace.sources
    reads = (atom for atom in atoms([value]) if atom.kind == "apply" and atom.data.marks & READ)
    own = [
        (a, s)
        for a in reads
        if isinstance(s := sources.get(a.data), Read) and any(x.region is region for x in s.accesses)
    ]
    if (
        len(own) != 1
        or (addend := _addend(memory, region, value, own[0][0].poly)) is None
        or own[0][0] in atoms([addend])
    ):
        return None
    (atom, read), offset, context = own[0], store.offset + k * type_.size, memory.context
    load, at = read.accesses[0], Instance(context, store.point)
    is_own = atom.args == (*at.thread, *at.block, *at.counters) and load.point.counters == store.point.counters
    if not is_own or read.accesses[1:] or read.size != type_.size or load.offset + read.start is not offset:
        return None
    if load.completion or not _is_alone(memory, load, store, offset):
        return None
    atomic = ir.Atomic(None, "add", (ir.Const(0, type_.bits),), type_, "global", ir.Const(0, 64), span=store.point.span)
    return Access(store.point, atomic, region, offset, type_.size, operands=(addend,))


def _addend(memory: Memory, region: Region, value: Poly, old: Poly) -> Poly | None:
    if region.element.is_integer:
        return value - old
    op, args = operation(value) or (None, ())
    if op is None or op.type != region.element or op.flags - {"fusable"} or op.mode not in ("", "rn"):
        return None
    if op.name == "fma" and args[2] is old:
        return make(memory.context.floats, "mul", op.type, *args[:2])
    return args[1 - args.index(old)] if op.name == "add" and old in args[:2] else None


def _is_alone(memory: Memory, load: Access, store: Access, offset: Poly) -> bool:
    """Whether every other store to the cell is before the load or after the store."""
    context, region = memory.context, store.region
    assert region
    first, last, cell = (
        Instance(context, load.point),
        Instance(context, store.point),
        offset.exactly(memory.units[region]),
    )
    for family in memory.writes(region):
        other = memory.other(family)
        own = (
            {v: p for v, p in family.digits_of(store, 0).items() if v in family.steps}
            if store in family.members
            else None
        )
        is_it = (
            FALSE
            if own is None
            else every(eq(twin, own.get(v, v.poly)) for v, twin in other.values.items() if v.poly is not family.part)
        )
        locked = (lock.excludes([(load, first), (store, last)], [(family.members[0], other)]) for lock in memory.locks)
        safe = some(
            [is_it, memory.precedes(family, other, first), memory.precedes(memory.family[store], last, other), *locked]
        )
        goal = both(
            first.runs,
            earlier(first, last),
            implies(memory.meets(family, other, cell, memory.scope(last, other)), safe),
        )
        if not memory.scope(last, other).proves(goal, FAIR):
            return False
    return True
