"""Guesses limits that every iteration of a loop meets if it is followed by another."""

from __future__ import annotations

from certify.core.execution.trips import Trips, trip_count
from certify.smt.digits import mod, multiples
from certify.smt.logic import both, eq, every, le, lt, negate, nonnegative
from certify.smt.rewrite import Rewriter, Substitution
from certify.smt.scope import Scope
from certify.smt.solver import FAIR, GLANCE
from certify.smt.terms import ZERO, Atom, Bool, Poly
from certify.spec.records import record
from certify.tactics.loops.carried import GUESSED


@record
class Limits:
    trips: Trips
    exact: bool
    """Every iteration that meets them is followed by another."""
    failures: tuple[Bool, ...]
    """The steps of the induction that failed."""


def find_limits(scope: Scope, counter: Atom, repeats: Bool) -> Limits:
    """`repeats` says that an iteration that was reached is followed by another.

    Each of its conjuncts suggests a limit: the same without wrap-around. Those are kept that `repeats` implies in
    every iteration that is within them all.
    """
    t, earlier = counter.poly, Substitution({counter: counter.poly - 1})
    limits = [limit for part in repeats.conjuncts for limit in _limits(scope, counter, part)]
    failures: list[Bool] = []
    while True:
        trips = trip_count(scope, counter, limits)
        before = every(map(earlier, trips.reached))
        cases = [before] if before is every(trips.reached.values()) else [eq(t, 0), both(lt(0, t), before)]
        steps = [(inner, inner(repeats)) for inner in map(scope.assuming, cases)]
        failed = {
            limit: both(inner.hypothesis, simple, negate(limit))
            for limit in trips.reached
            for inner, simple in steps
            if not inner.assuming(simple).proves(limit, FAIR)
        }
        if not failed:
            exact = all(inner.assuming(*trips.reached).proves(simple, FAIR) for inner, simple in steps)
            return Limits(trips, exact, tuple(failures))
        failures += failed.values()
        limits = [limit for limit in trips.reached if limit not in failed]


class Unwrapping(Rewriter):
    """Lets a remainder run on from its value in the first iteration, unless its modulus is below `least`."""

    def __init__(self, counter: Atom, least: int = 0) -> None:
        super().__init__()
        self._least = least
        self._counter, self._start = counter, Substitution({counter: ZERO})

    def touches(self, term: Atom | Poly | Bool) -> bool:
        return bool(term.free & self._counter.free)

    def atom(self, atom: Atom) -> Poly:
        if atom.kind != "mod" or atom.args[1].value is None or atom.args[1].const < self._least:
            return super().atom(atom)
        numerator = self(atom.args[0])
        start = self._start(numerator)
        return mod(start, atom.args[1]) + numerator - start


def _limits(scope: Scope, counter: Atom, part: Bool) -> list[Bool]:
    if part.marks & GUESSED:
        return []
    if not part.free & counter.free:
        return [part]
    if part.kind == "any":  # An inequality that was split into digits.
        part = scope(part)
    if part.kind not in ("ge", "ne"):
        return []
    p = scope(Unwrapping(counter)(part.poly))
    moving = [(m, c) for m, c in p.terms.items() if any(atom.free & counter.free for atom in m)]
    if part.kind == "ge" and len(moving) == 1 and abs(moving[0][1]) == 1 and len(moving[0][0]) == 1:
        ((atom,), sign) = moving[0]
        if atom.kind == "div" and (d := atom.args[1].value):
            p = atom.args[0] * sign + (p - atom.poly * sign) * d + (d - 1 if sign < 0 else 0)
    slope, start = multiples(p, counter.poly)
    if (slope.free | start.free) & counter.free:
        return []
    falls = scope.proves(le(slope, 0), GLANCE)
    if not falls and not scope.proves(le(0, slope), GLANCE):
        return []
    if part.kind == "ne":
        return [lt(0, p if falls else -p)]
    return [nonnegative(p if falls else start)]
