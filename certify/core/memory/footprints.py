"""Finds out whether two families of accesses meet, by sorting the cells that each touches.

A cell is a stage, which is the same in every thread, plus a place that tables give. Two executions meet only if their
stages differ by just what two places do, so the solver is left with a question about loop counters.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from certify.core.memory.families import Family
from certify.core.memory.tables import Tables
from certify.core.order.instances import Instance
from certify.smt.budget import TooLargeError
from certify.smt.logic import both, eq, every, implies, some
from certify.smt.tables import Array
from certify.smt.terms import TRUE, Bool, Poly, const, mask
from certify.spec.targets import WARP

_MOST_SHIFTS = 64


class Footprint(NamedTuple):
    """Of at least the executions that happen, in the order of their places."""

    stage: Poly
    places: Array
    threads: Array
    rows: Array
    """In the grid of the thread and the family's digits."""


def shifts(gap: Poly, first: Array, second: Array) -> range | None:
    """At least the values of `gap` that take one of the first places to one of the second. None if they are many."""
    step = gap.where(bool).content() or 1
    lo, hi = int(max(gap.lo, second.min() - first.max())), int(min(gap.hi, second.max() - first.min()))
    found = range(lo + (gap.const - lo) % step, hi + 1, step)
    return found if len(found) <= _MOST_SHIFTS else None


class Footprints:
    def __init__(self, tables: Tables) -> None:
        self._tables, self._context = tables, tables.context
        self._footprints: dict[Family, Footprint | None] = {}

    def of(self, family: Family) -> Footprint | None:
        if family not in self._footprints:
            tables, context, self._footprints[family] = self._tables, self._context, None
            # It does not matter which thread starts a bulk copy, and with an axis for that the grid would be vast.
            linear = (
                context.linear(context.thread)
                if family.cell.free & mask(context.thread) or not family.point.elements
                else const(-1)
            )
            if (parts := tables.split(family.cell)) and tables.is_small(linear) and not family.leaves & ~context.small:
                with suppress(TooLargeError):
                    grid = tables.grid(linear.free | family.leaves)
                    rows = np.flatnonzero(tables.rows(grid, family.point.guard.conjuncts))
                    places, threads = (grid.full(term).ravel()[rows] for term in (parts[1], linear))
                    order = np.lexsort((threads, places))
                    self._footprints[family] = Footprint(parts[0], places[order], threads[order], rows[order])
        return self._footprints[family]

    def overlap(self, a: Family, first: Instance, b: Family, second: Instance) -> Bool:
        """A condition that holds whenever two executions that happen touch one cell."""
        if not ((x := self.of(a)) and (y := self.of(b))):
            return TRUE
        if not (x.places.size and y.places.size):
            return some(())
        if (found := shifts(gap := first.put(x.stage) - second.put(y.stage), x.places, y.places)) is None:
            return TRUE
        same_thread, ways = every(map(eq, first.thread, second.thread)), []
        for shift in found:
            start, end = (np.searchsorted(y.places, x.places + shift, side) for side in ("left", "right"))
            if not (hit := start < end).any():
                continue
            # The threads of a place are in order, so the first and the last say whether all are of one warp.
            own, ends = x.threads[hit], y.threads[np.stack([start[hit], end[hit] - 1])]
            if min(own.min(), ends.min()) < 0:
                near = TRUE
            elif (ends == own).all():
                near = same_thread
            else:
                warps = (self._context.warp(instance.thread) for instance in (first, second))
                near = eq(*warps) if (ends // WARP == own // WARP).all() else TRUE
            if a is b and shift == 0 and not ((np.diff(x.places) == 0) & (np.diff(x.threads) == 0)).any():
                same_digits = every(eq(first.put(v.poly), second.put(v.poly)) for v in (*a.digits, *a.point.sweep))
                near = both(
                    near, same_digits if near is same_thread or own.min() < 0 else implies(same_thread, same_digits)
                )
            ways.append(both(eq(gap, shift), near))
        return some(ways)
