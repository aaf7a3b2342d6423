"""Names one of some threads by a term."""

from __future__ import annotations

from math import prod

import numpy as np

from certify.core.memory.tables import Tables
from certify.core.model.context import Context
from certify.smt.digits import div
from certify.smt.rewrite import Substitution
from certify.smt.tables import Array, Grid
from certify.smt.terms import OPAQUE, ZERO, Atom, Bool, Poly, mask, remembered, variable
from certify.spec.targets import WARP


@remembered
def meeting(context: Context, guard: Bool) -> Array:
    """The threads that may meet a guard, by the lane that is elected and by their places."""
    place = variable("place", 0, max(prod(int(extent.hi) for extent in context.block_shape), 2) - 1)
    own, grid = mask([*context.thread, context.elected]), Grid.of([context.elected, place])
    tests = (
        Substitution(context.thread_at(place.poly))(c)
        for c in guard.conjuncts
        if not (c.free & ~own or c.marks & OPAQUE)
    )
    return np.asarray(np.all([np.ones(grid.shape, bool), *map(grid.full, tests)], axis=0))


@remembered
def first_to_meet(context: Context, guard: Bool) -> dict[Atom, Poly]:
    return context.thread_at(first_of(context, meeting(context, guard)) or ZERO)


def first_of(context: Context, members: Array, span: int = 0, askers: Array | None = None) -> Poly | None:
    """The place of the first of them, in the block or among the `span` threads that the arbitrary one is one of.

    None if one of the `askers` has none there.
    """
    span = span or members.shape[1]
    pad = ((0, 0), (0, -members.shape[1] % span))
    rows, needed = (
        np.pad(own, pad).reshape(WARP, -1, span)
        for own in (members, members | True if askers is None else askers[:, : members.shape[1]])
    )
    care = np.asarray(needed.any(axis=2))
    if not np.asarray(rows.any(axis=2))[care].all() or not care.any():
        return None
    places = rows.argmax(axis=2) + span * np.arange(rows.shape[1])
    lane, group = context.index("lane", WARP), context.index("group", rows.shape[1])
    tables = Tables(context)
    grid = tables.grid(mask([lane, group]))
    term = tables.describe(places.reshape(grid.shape), grid, care.reshape(grid.shape))
    values = (context.elected.poly, div(context.linear(context.thread), span))
    return Substitution({own.atom: value for own, value in zip((lane, group), values, strict=True) if own.atom})(term)
