"""Guesses in which iterations of its loops a store may have written a cell. Whoever uses a guess checks it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product

from certify.core.marks import RESULT
from certify.core.memory.families import Family
from certify.core.order.instances import Instance
from certify.core.order.order import shared_loops
from certify.smt.rewrite import Substitution, atoms
from certify.smt.terms import Atom, Poly, const
from certify.tactics.order.handoffs import handed_over

_LONGEST_LAG, _MOST_STAGES = 3, 16


def nearby(family: Family, reader: Instance, later: bool) -> Iterator[tuple[tuple[int, ...], dict[Atom, Poly]]]:
    """Guesses at the iterations of the loops around both, each with how recent that would be."""
    counters, position = family.point.loops, int(family.point.position.hi)
    shared = shared_loops(counters, reader.point.loops)
    same = list(zip(counters[:shared], reader.counters, strict=False))
    yield (shared, 0, 0, position), dict(same)
    for recency, values in () if later else handed_over(family.point, reader, dict(same)):
        # After the loops, what stands later in the text is likely to have been done later.
        yield (
            (shared, 1, recency, position)
            if reader.loops[shared:] or not family.point.elements
            else (shared, 0, 0, position, recency),
            values,
        )
    for depth in range(shared):
        counter, now = same[depth]
        longest = max(_LONGEST_LAG, _stages(family.cell, counter)) if counter.free & family.cell.free else 1
        for lag in range(1, longest + 1):
            yield (depth, 1, -lag, position), dict(same[:depth]) | {counter: now + (lag if later else -lag)}
        if counter.free & family.cell.free and (not _stages(family.cell, counter) or (counter,) in family.cell.terms):
            yield (depth, 1, -longest - 1, position), dict(same[:depth])


def first_and_last(
    family: Family, values: dict[Atom, Poly], given: dict[Atom, Poly], last: Mapping[Atom, Poly]
) -> Iterator[dict[Atom, Poly]]:
    """Where the cell does not tell the iteration, the last ones and the first are tried."""
    loose = [
        t
        for t in family.point.loops
        if t not in given and not values[t].marks & RESULT and not any(t in m for m in family.cell.terms)
    ]
    for lags in product((0, 1, 2, None), repeat=len(loose[:2])):
        chosen = dict(values)
        for counter, lag in zip(loose, lags, strict=False):
            chosen[counter] = values[counter] if lag is None else Substitution(chosen)(last[counter]) - lag
        # Of several stores to one cell in a row, any may be the last before the reader.
        again = [v for v in family.steps if not v.free & family.cell.free and v.hi < _MOST_STAGES][:1]
        for steps in product(*(range(int(v.hi), -1, -1) for v in again)):
            yield chosen | dict(zip(again, map(const, steps), strict=True))


def _stages(cell: Poly, counter: Atom) -> int:
    """How many iterations a ring of stages takes to come round."""
    turning = (a for a in atoms([cell]) if a.kind == "mod" and a.free == counter.free)
    return max((n for a in turning if (n := a.args[1].const) <= _MOST_STAGES), default=0)
