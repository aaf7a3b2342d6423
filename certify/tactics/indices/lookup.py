"""Guesses who stored a cell of a shared array, by sorting the cells that the threads of a family touch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from certify.core.memory.families import Family
from certify.core.memory.footprints import shifts
from certify.core.memory.tables import Tables
from certify.smt.budget import TooLargeError
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.terms import ZERO, Atom, Poly, mask, variables
from certify.tactics.indices.inverse import invert

_MOST_KEYS = 1 << 23


def locate(
    tables: Tables,
    family: Family,
    cell: Poly,
    scope: Scope,
    given: dict[Atom, Poly],
    by_digits: dict[Atom, Poly] | None,
) -> list[dict[Atom, Poly]] | None:
    """None where the cells are not tables, or where what was found `by_digits` is as good."""
    with suppress(TooLargeError):
        if (theirs := tables.split(family.cell)) and (own := tables.split(cell)):
            evaluate = tables.evaluation(scope.known)
            if by_digits is None or scope(evaluate(Substitution(by_digits)(family.cell) - cell)) is not ZERO:
                found = list(_looked_up(tables, family, theirs, own, scope, given))
                return found if by_digits is None else [*found, by_digits]
    return None


def _looked_up(
    tables: Tables,
    family: Family,
    theirs: tuple[Poly, Poly],
    own: tuple[Poly, Poly],
    scope: Scope,
    given: dict[Atom, Poly],
) -> Iterator[dict[Atom, Poly]]:
    context = tables.context
    if family.leaves & ~context.small:
        return
    anyone = bool(family.point.elements) and not family.cell.free & mask(context.thread)
    stores = tables.grid(family.leaves | (0 if anyone else mask(context.thread)))
    running = np.flatnonzero(tables.rows(stores, family.point.guard.conjuncts))
    thread = (
        Substitution(given)(context.linear(context.thread))
        if given.keys() & context.thread_variables and not anyone
        else ZERO
    )
    if not running.size or not tables.is_small(thread):
        return
    loads = tables.grid(own[1].free | thread.free | mask(filter(tables.is_small, scope.known)))
    care, wanted = tables.rows(loads, scope.known), loads.full(own[1])
    places = stores.full(theirs[1]).ravel()[running]
    twins = {t: context.twin(t) for t in family.point.loops if t not in given}
    put = Substitution(given | twins)
    stage = put(theirs[0])
    targets = []
    if stage.free & mask(twins.values()):
        # The loop fills the array stage by stage, so the cell tells the iteration.
        within = (wanted - places.min()) % stage.content() + places.min()
        start = own[0] + tables.describe(wanted - within, loads, care)
        solved = invert([(stage, start)], variables(mask(twins.values())), put(family.point.guard), scope)
        targets.append((within, {t: Substitution(solved)(twin) for t, twin in twins.items()}))
    else:
        gap = scope.assuming(thorough=False)(own[0] - stage)
        first = dict.fromkeys(twins, ZERO)
        targets += [(wanted + shift, first) for shift in shifts(gap, wanted, places) or ()]
    lowest, span = int(places.min()), int(np.ptp(places)) + 1
    threads = stores.full(ZERO if anyone else context.linear(context.thread)).ravel()[running]
    keys = places - lowest + (0 if thread is ZERO else threads * span)
    if not targets or keys.max() >= _MOST_KEYS:
        return
    # Of several that store to one cell, the last in the program is taken, and then the first thread.
    order = np.lexsort((-threads, stores.full(family.point.position).ravel()[running]))
    rows = np.full(keys.max() + 2, -1, np.int32)
    rows[keys[order]] = running[order]
    for target, counters in targets:
        inside = (target >= lowest) & (target < lowest + span)
        found = rows[np.where(inside, target - lowest + loads.full(thread) * span, -1).clip(-1, len(rows) - 1)]
        if (hit := care & (found >= 0)).any():
            columns = np.unravel_index(found.clip(0), stores.shape) if stores.shape else ()
            values = {v: tables.describe(own, loads, hit) for v, own in zip(stores.columns, columns, strict=True)}
            yield values | counters | given
