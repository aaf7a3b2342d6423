"""Finds the counters, flags and locks among the cells whose strong reads matter to a kernel."""

from __future__ import annotations

from certify.core.flags.counters import Counter
from certify.core.flags.handoffs import Flag
from certify.core.flags.locks import Lock
from certify.core.marks import RESULT
from certify.core.memory.memory import Memory
from certify.core.model.regions import Region
from certify.smt.rewrite import atoms
from certify.smt.terms import Bool, Poly
from certify.spec import ir


def enter(memory: Memory) -> None:
    trace = memory.trace
    terms: list[Poly | Bool] = [t for point in trace.points for t in (point.guard, point.known)]
    terms += [settles for _, settles, _ in trace.vetoes.values()]
    terms += [access.offset for access in trace.accesses]
    used = {atom.data for atom in atoms([term for term in terms if term.marks & RESULT]) if atom.kind == "apply"}
    for region in dict.fromkeys(access.region for function, access in trace.results.items() if function in used):
        if region and all(family.region is region for family in memory.accesses(region)):
            _enter(memory, region)


def _enter(memory: Memory, region: Region) -> None:
    """A reset must come after the signals, which the counter's own order shows: it holds until the first reset."""
    signals = [own for family in memory.writes(region) for own in family.members if ir.is_strong(own.statement)]
    if not region.cells and len(signals) == sum(len(family.members) for family in memory.writes(region)):
        signals = sorted(signals, key=lambda own: own.point.position.const)[1:]  # The first can only be its start.
    if not signals or any(not {*family.members} <= {*signals} for family in map(memory.family.get, signals) if family):
        return
    if (lock := Lock(memory, region, signals)).is_lock():
        return memory.locks.append(lock)
    resets = [own for own in signals if own.kind == "store" and any(other.kind == "atomic" for other in signals)]
    counter = Counter(memory, region, [own for own in signals if own not in resets])
    if not counter.is_counter():
        return
    flags = [flag] if memory.is_flagged(region) and (flag := Flag(counter)).is_flag() else []
    memory.flags += flags
    reads = (read for flag in flags for read in flag.reads.values() if read not in counter.signals)
    is_alone = (flags or not counter.is_stored) and all(map(counter.is_left_alone, counter.signals))
    if is_alone and all(map(counter.is_read_right, reads)):
        memory.counters.append(counter)
        return None if counter.is_stored else counter.tell()
    del memory.flags[len(memory.flags) - len(flags) :]
