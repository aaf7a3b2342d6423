"""Guesses in which iteration of its own loop one role made a store that a named barrier hands to another."""

from __future__ import annotations

from collections.abc import Iterator

from certify.core.events import Point
from certify.core.order.instances import Instance
from certify.smt.choices import decided
from certify.smt.digits import div
from certify.smt.logic import eq, ite, negate
from certify.smt.rewrite import Substitution
from certify.smt.solver import GLANCE
from certify.smt.terms import ZERO, Atom, Poly, const, mask, total

_PERIOD = 840
"""A multiple of any number of stages up to 8."""


def handed_over(point: Point, reader: Instance, given: dict[Atom, Poly]) -> Iterator[tuple[int, dict[Atom, Poly]]]:
    """Values for the counters that are not given, each with 1 if the store is then in the phase last waited for.

    The phases of all the barriers between the two are added up, since the stages of a ring take them in turn.
    """
    own = mask(t for t in point.loops if t not in given)
    rings = [key for key in point.phases if key.kind == "ring" and key.counts in ("arrivals", "bytes", "copies")]
    for key in (
        key for key in rings if point.phases[key].free & own and (key.counts == "bytes") == bool(point.elements)
    ):
        waited = [other for other in rings if other.counts == "arrivals" and reader.phase(other.waited).hi > 0]
        for source in [key] if key._replace(counts="arrivals") in waited else waited:
            for lag in (1, 2):
                found = _in_phase(point, reader, given, point.phases[key], _most(reader.phase(source.waited)) - lag)
                yield from ((recency - 2 * (lag - 1), values) for recency, values in found)
    syncs = [sync for sync, count in point.phases.items() if sync.kind == "named" and sync.counts == "arrivals"]
    sent = [sync for sync in syncs if point.phases[sync].free & own]
    heard = [sync for sync in syncs if reader.phase(sync.waited) is not ZERO]
    if direct := [sync for sync in sent if sync in heard]:
        sent = heard = direct
    else:  # A third role passes it on.
        sent = [sync for sync in sent if not point.phases[sync.waited].free & own]
    if sent and heard:
        wanted = total(reader.phase(sync.waited) for sync in heard) - 1
        yield from _in_phase(point, reader, given, total(point.phases[sync] for sync in sent), wanted)


def _most(waits: Poly) -> Poly:
    """The threads that do not wait are told by one that does."""
    choice = waits.atom if waits.atom and waits.atom.kind == "ite" else None
    return total(choice.args) if choice and ZERO in choice.args else waits


def _in_phase(
    point: Point, reader: Instance, given: dict[Atom, Poly], made: Poly, wanted: Poly
) -> Iterator[tuple[int, dict[Atom, Poly]]]:
    made, scope = Substitution(given)(made), reader.context.threads.assuming(reader.facts)
    wanted = decided(scope, wanted)
    counters = [t for t in point.loops if t.free & made.free and t not in given]
    theirs = [now for now in reader.loops[len(given) :] if now.free & wanted.free]
    guesses = [dict(zip(counters, theirs, strict=True))] if len(counters) == len(theirs) else []
    if len(counters) == 1:
        first, late = (Substitution({counters[0]: const(n)})(made) for n in (0, _PERIOD))
        if slope := (late - first).const // _PERIOD:
            guesses.append({counters[0]: div(wanted - first, slope)})
    for guess in guesses:
        if scope.proves(exact := eq(Substitution(guess)(made), wanted), GLANCE):
            yield 1, given | guess
            return
    if guesses and not scope.proves(negate(exact), GLANCE):
        yield 1, given | {t: ite(exact, value, const(-1)) for t, value in guesses[-1].items()}
    for guess in guesses[-1:]:
        yield 0, given | guess
