"""Says which other properties the argument for a property leans on."""

from __future__ import annotations

from collections.abc import Iterator

from certify.core.analysis import Analysis
from certify.core.marks import CELL, READ, SHUFFLED, VOTED
from certify.diagnostics.verdicts import PROPERTIES
from certify.spec import ir

_DATA = CELL | READ | SHUFFLED | VOTED


def premises(analysis: Analysis, name: str) -> Iterator[str]:
    trace, steered = analysis.trace, analysis.steered
    if name == "hazard":
        return
    if trace.issues or steered & _DATA or (name == "race" and analysis.conventions):
        yield "hazard"  # An instruction means what it does only if its operands have arrived.
    if trace.received:  # An index is one that was stored or sent, and is defined.
        yield from ("bounds", "alignment", "race", "barrier", "init")
    if analysis.memory.counters:  # A counter holds what the atomic operations on it have left.
        yield from ("bounds", "alignment", "race", "barrier")
    if name == "termination" and trace.endless:  # The threads that a loop waits for get to their signals.
        yield from ("bounds", "alignment", "race", "barrier", "assertion")
    if _is_self_contained(analysis, name):
        return
    if steered & (CELL | READ):
        yield from ("bounds", "alignment")  # A load that steers the thread gives a whole cell of its buffer,
    if steered & READ:
        yield "race"  # which holds what the last store before it left.
    if steered & (READ | SHUFFLED | VOTED) or any(isinstance(m.statement, ir.Converge) for m in trace.meetings):
        yield "barrier"  # Threads meet where the events say that they do.
    kinds = {access.kind for access in trace.accesses if access.region is None or access.region.allocation.writable}
    match name:
        case "barrier":
            yield "termination"  # A thread is taken to get past each loop.
            yield from ("bounds", "alignment") if trace.signals else ()  # No stray access reaches an mbarrier.
        case "termination" if trace.signals:
            yield "barrier"  # A loop that only waits for an mbarrier was read as one wait.
        case "race":
            yield from ("bounds", "barrier")  # Accesses to different buffers are taken not to meet.
            if any(access.kind == "atomic" for access in trace.accesses):
                yield "alignment"  # Atomics of one width that overlap are taken to have one address.
        case "init":
            yield from ("barrier", "bounds", "race") if kinds - {"store"} else ("barrier",)
        case "bijection":
            yield from ("bounds", "barrier", "termination", "assertion")  # Each thread gets to its stores.
        case "ensures":
            yield from (other for other in PROPERTIES if other != "launch")


def _is_self_contained(analysis: Analysis, name: str) -> bool:
    """Whether the argument for a property holds whatever values are loaded or exchanged."""
    trace = analysis.trace
    match name:
        case "alignment":
            plain = not analysis.steered & (READ | SHUFFLED) and not trace.rules and not trace.demands
            addresses = ((a.region.address + a.offset if a.region else None, a.width) for a in trace.accesses)
            return plain and all(address and address.content() % width == 0 for address, width in addresses)
        case "termination":
            return not trace.signals and (not trace.exit_marks & _DATA or not trace.last)
        case "barrier":
            return not (trace.meetings or trace.signals or trace.demands)
    return False
