"""Replaces loaded and shuffled values by the terms that were stored or sent."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from certify.core.events import Access, Ballot, Trace
from certify.core.execution.addresses import locate
from certify.core.execution.words import Word
from certify.core.marks import FLOAT, READ, SHUFFLED
from certify.core.memory.families import Family
from certify.core.memory.memory import Memory
from certify.core.memory.routes import Flow
from certify.core.model.context import Context
from certify.core.order.instances import Instance
from certify.smt.logic import eq
from certify.smt.rewrite import Rewriter
from certify.smt.scope import Scope
from certify.smt.terms import OPAQUE, Atom, Bool, Function, Poly

_MOST_PER_TERM = 80


class Resolver(Rewriter):
    """What cannot be followed stays opaque, and so does a value that depends on its own earlier self."""

    def __init__(self, flow: Flow, floats: bool, most_writes: float = inf) -> None:
        super().__init__()
        self._flow, self._floats, self._most_writes = flow, floats, most_writes
        self._active: list[Function] = []
        self._budget = _MOST_PER_TERM

    def refill(self) -> Resolver:
        self._budget = _MOST_PER_TERM
        return self

    def touches(self, term: Atom | Poly | Bool) -> bool:
        return bool(term.marks & (READ | SHUFFLED))

    def atom(self, atom: Atom) -> Poly:
        if atom.kind == "apply" and atom.data.marks & FLOAT and not self._floats:
            return atom.poly
        load = self._flow.loads.general(atom)
        if not load and (atom.kind != "apply" or not atom.data.marks & (READ | SHUFFLED)):
            return super().atom(atom)
        region = self._flow.loads.meaning(load.data)[0].region if load else None
        if (key := (load or atom).data) in self._active or self._budget <= 0:
            return atom.poly
        writes = self._flow.memory.writes(region) if region else ()
        if sum(bool(f.point.counters or f.point.guard.marks & OPAQUE) for f in writes) > self._most_writes:
            return atom.poly
        self._budget -= 1
        self._active.append(key)
        result = self(found) if (found := self._flow.definition(atom)) else atom.poly
        self._active.pop()
        return result


def same_values(flow: Flow, a: Family, first: Instance, b: Family, second: Instance) -> Iterator[Bool]:
    """Conditions under which two stores that meet write the same value, the most thorough last."""
    from certify.core.memory.numbering import alike_by_tables

    yield from alike_by_tables(flow, a, first, b, second)
    resolve = Resolver(flow, floats=True)
    yield eq(first.put(resolve(flow.stored(a))), second.put(resolve(flow.stored(b))))


def resolve_steering(context: Context, trace: Trace) -> Memory:
    """Follows, in place, the values that decide addresses and paths. Gives the memory of the result."""
    flow = Flow(Memory(context, trace))
    # A branch on a value that is rewritten again and again, as in a sort, is seldom worth following.
    resolver, addresses = Resolver(flow, False, most_writes=2), Resolver(flow, False, most_writes=8)
    guards = {p: resolver.refill()(p.guard) for p in trace.points}
    phases = {p: {key: resolver.refill()(count) for key, count in p.phases.items()} for p in trace.points}
    offsets = {access: addresses.refill()(access.offset) for access in trace.accesses}
    known = {p: resolver.refill()(p.known) for p in trace.points}
    same = all(p.guard is guard for p, guard in guards.items()) and all(a.offset is o for a, o in offsets.items())
    if same and not (trace.results and any(p.known is not own for p, own in known.items())):
        return flow.memory
    for head in trace.heads.values() if trace.results else ():
        head.repeats = resolver.refill()(head.repeats)
    for ballot in map(trace.sources.get, trace.tallies):
        assert isinstance(ballot, Ballot) and ballot.holds is not None
        ballot.holds = resolver.refill()(ballot.holds)
    for point, guard in guards.items():
        point.phases, point.known = phases[point], known[point]
        point.guard = point.guard if guard is point.guard else context.threads(guard)
    for access, offset in offsets.items():
        if offset is not access.offset:
            scope = context.threads.assuming(access.point.known, access.point.guard)
            access.offset = scope(offset)
            if access.region is None:
                _relocate(flow, access, scope)
    return Memory(context, trace)


def _relocate(flow: Flow, access: Access, scope: Scope) -> None:
    """A pointer that was passed between threads, as Triton does to change a layout, belongs to its buffer again.

    Values were followed without this access, so it may not write where a load could have seen it.
    """
    address = Word(access.offset, access.statement.address.bits)
    (_, region, offset), *others = locate(flow.context, scope, address, access.statement.space)
    if region and region.space == "global" and not others:
        is_read = any(family.kind == "load" for family in flow.memory.accesses(region))
        if access.kind == "load" or not is_read:
            access.region, access.offset = region, offset
