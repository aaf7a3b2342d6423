"""Guesses a term that has an array's values: nearly every layout is a sum of the bit fields of its indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from certify.smt.bits import runs
from certify.smt.digits import field
from certify.smt.logic import both, eq, every, le, within
from certify.smt.rewrite import table
from certify.smt.tables import Array, Grid
from certify.smt.terms import ZERO, Atom, Bool, Poly, total

_MOST_ENTRIES = 1 << 14


def fit(values: Array, leaves: Sequence[Atom], care: Array) -> Poly:
    """A sum of one function for each axis."""
    origin = tuple(map(int, np.unravel_index(care.argmax(), care.shape))) if leaves else ()
    parts = [_along(values, care, origin, axis, leaf) for axis, leaf in enumerate(leaves)]
    return total(parts) + int(values[origin])


def _along(values: Array, care: Array, origin: tuple[int, ...], axis: int, leaf: Atom) -> Poly:
    """What an axis adds to the value at the origin."""
    through: tuple[int | slice, ...] = (*origin[:axis], slice(None), *origin[axis + 1 :])
    line, matters, start = values[through] - values[origin], care[through], origin[axis]
    places = np.arange(len(line))
    if (seen := np.flatnonzero(matters)).size > 2:
        step = int(line[seen[1]]) // int(seen[1] - start)
        if step and (line == (places - start) * step)[matters].all() and (np.diff(seen) == 1).all():
            return (leaf.poly - start) * step
    weights = []
    for bit in range((len(line) - 1).bit_length()):
        other = start ^ 1 << bit
        near = other < len(line) and matters[other]
        weights.append(int(line[other]) * (1 if other > start else -1) if near else _step(values, care, axis, bit))
    sums = ((places[:, None] >> np.arange(len(weights)) & 1) * np.array(weights, np.int64)).sum(axis=1)
    if (sums - sums[start] != line)[matters].any():
        return table(np.where(matters, line, 0).tolist(), leaf.poly)
    result, low = ZERO, 0
    for end in range(1, len(weights) + 1):
        if end == len(weights) or weights[end] != 2 * weights[end - 1]:
            result, low = result + (field(leaf.poly, low, end - low) * weights[low] if weights[low] else 0), end
    return result - int(sums[start])


def _step(values: Array, care: Array, axis: int, bit: int) -> int:
    """What setting one bit of an index adds, in any two rows that matter and differ only in that."""
    high = np.flatnonzero(np.arange(care.shape[axis]) >> bit & 1)
    low = high - (1 << bit)
    pairs = care.take(low, axis) & care.take(high, axis)
    at = pairs.argmax()
    return int(values.take(high, axis).flat[at] - values.take(low, axis).flat[at]) if pairs.flat[at] else 0


def fit_with_table(values: Array, leaves: Sequence[Atom]) -> Poly | None:
    """A fit, plus a table of what it misses. That of a swizzle needs only a few bits of each index."""
    plain = fit(values, leaves, np.ones(values.shape, bool))
    rest, index = values - Grid.of(leaves).full(plain), ZERO
    for axis, leaf in enumerate(leaves):
        places = np.arange(values.shape[axis])
        bits = range(int(places[-1]).bit_length())
        needed = sum(1 << bit for bit in bits if (rest != rest.take(places & ~(1 << bit), axis)).any())
        rest = rest.take([at for at in range(needed + 1) if not at & ~needed], axis, mode="clip")
        for at, count in sorted(runs(needed), reverse=True):
            index = index * (1 << count) + field(leaf.poly, at, count)
    return plain + table(rest.ravel().tolist(), index) if 2 * rest.size <= min(values.size, _MOST_ENTRIES) else None


def fit_condition(rows: Array, leaves: Sequence[Atom], care: Array) -> Bool:
    """One condition for each axis: that some bits of its index are fixed, or else a range."""
    parts = []
    for axis, leaf in enumerate(leaves):
        others = tuple(k for k in range(len(leaves)) if k != axis)
        line, matters = (np.asarray(own.any(axis=others)) for own in (rows & care, care))
        places = np.arange(len(line))
        first, last = int(places[line][0]), int(places[line][-1])
        steady = ~int(np.bitwise_or.reduce(places[line] ^ first)) & (1 << (len(line) - 1).bit_length()) - 1
        fields = every(eq(field(leaf.poly, at, bits), first >> at & (1 << bits) - 1) for at, bits in runs(steady))
        if (line | ~matters).all():
            continue
        if not ((((places ^ first) & steady == 0) != line) & matters).any():
            parts.append(fields)
        elif not ((((places ^ first) & steady == 0) & (places >= first) & (places <= last) != line) & matters).any():
            parts.append(both(fields, within(leaf.poly, first, last)))
        else:
            parts.append(le(1, table(line.astype(int).tolist(), leaf.poly)))
    return every(parts)
