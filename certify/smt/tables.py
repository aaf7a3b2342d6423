"""Evaluates terms at every value of a few small variables, such as the thread index."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.smt.budget import TooLargeError
from certify.smt.terms import OPAQUE, Atom, Bool, Poly, mask

Array = NDArray[Any]
_LIMIT = 1 << 60
_ROWS, _COLUMNS = 1 << 16, 6
"""So many rows are sifted at once. A grid with more columns may have fewer rows."""


class Grid:
    """Values of some atoms, in arrays that broadcast against each other."""

    def __init__(self, columns: Mapping[Atom, Array]) -> None:
        self.columns = columns
        self.shape = np.broadcast_shapes(*(column.shape for column in columns.values()))
        self._values: dict[Atom | Poly | Bool, Array] = {leaf: column for leaf, column in columns.items()}

    @classmethod
    def of(cls, leaves: Sequence[Atom]) -> Grid:
        """Every combination of their values, with an axis for each."""
        for leaf in leaves:
            _check(leaf.poly)
        axes = np.ix_(*(np.arange(int(leaf.lo), int(leaf.hi) + 1, dtype=np.int64) for leaf in leaves))
        return cls(dict(zip(leaves, axes, strict=True)))

    def rows(self, conditions: Iterable[Bool]) -> Grid:
        """The combinations that meet the conditions, along one axis."""
        keep = np.broadcast_to(reduce(np.logical_and, map(self, conditions), np.asarray(True)), self.shape)
        return Grid({leaf: np.broadcast_to(column, self.shape)[keep] for leaf, column in self.columns.items()})

    def full(self, term: Poly | Bool) -> Array:
        return np.broadcast_to(self(term), self.shape)

    def __call__(self, term: Atom | Poly | Bool) -> Array:
        if term not in self._values:
            if isinstance(term, Bool):
                self._values[term] = self._condition(term)
            else:
                self._values[term] = self._poly(term) if isinstance(term, Poly) else self._atom(term)
        return self._values[term]

    def _poly(self, p: Poly) -> Array:
        _check(p)
        parts = [prod(map(self, m), start=np.asarray(c, np.int64)) for m, c in p.terms.items()]
        return np.asarray(sum(sorted(parts, key=np.size), np.asarray(0, np.int64)))

    def _atom(self, atom: Atom) -> Array:
        args = [self(arg) for arg in atom.args]
        match atom.kind:
            case "div" | "mod":
                whole = np.where(args[1] == 0, 0, args[0] // np.where(args[1] == 0, 1, args[1]))
                return whole if atom.kind == "div" else np.asarray(args[0] - whole * args[1])
            case "ite":
                return np.where(self(atom.data), *args)
            case "table":
                _check(atom.poly)
                return np.asarray(np.array(atom.data, np.int64)[np.clip(args[0], 0, len(atom.data) - 1)])
        return np.asarray(_BINARY[atom.kind](*args))

    def _condition(self, b: Bool) -> Array:
        if b.kind in ("all", "any"):
            parts = sorted(map(self, b.parts), key=np.size)
            return np.asarray(reduce(_BINARY[b.kind], parts, np.asarray(b.kind == "all")))
        return np.asarray(_BINARY[b.kind](self(b.poly), 0))


_BINARY: dict[str, Any] = {
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "all": np.logical_and,
    "any": np.logical_or,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}


def _check(p: Poly) -> None:
    if p.lo < -_LIMIT or p.hi > _LIMIT or any(abs(c) > _LIMIT for c in p.terms.values()):
        raise TooLargeError


def contradictory(needs: Mapping[Bool, Sequence[Atom]], groups: Sequence[Sequence[Atom]], limit: int) -> bool:
    """Whether conditions, each over the leaves that it `needs`, cannot hold together with the leaves independent.

    The groups of leaves are taken in one at a time, while the combinations that survive stay under the limit.
    """
    grid, waiting = Grid({}), dict(needs)
    try:
        for group in groups:
            own = Grid.of(group)
            own = own.rows(c for c, leaves in waiting.items() if all(leaf in own.columns for leaf in leaves))
            known = {*grid.columns, *group}
            ready = [c for c, leaves in waiting.items() if known.issuperset(leaves)]
            if (joined := _join(grid, own, ready, limit) if grid.columns else own) is not None:
                grid = _sifted(joined, ready)
                waiting = {c: leaves for c, leaves in waiting.items() if c not in ready}
                if grid.shape == (0,):
                    return True
    except TooLargeError:
        pass
    return False


def _sifted(grid: Grid, conditions: Sequence[Bool]) -> Grid:
    """As `rows`, but a part at a time, since a grid keeps the values of every term."""
    starts = range(0, grid.shape[0], _ROWS) if len(grid.shape) == 1 and grid.shape[0] > _ROWS else ()
    parts = [Grid({a: c[at : at + _ROWS] for a, c in grid.columns.items()}).rows(conditions) for at in starts]
    return (
        Grid({a: np.concatenate([p.columns[a] for p in parts]) for a in grid.columns})
        if parts
        else grid.rows(conditions)
    )


def _join(left: Grid, right: Grid, conditions: Sequence[Bool], limit: int) -> Grid | None:
    """At least the pairs of rows that meet the conditions. An equation between the two sides spares the rest."""
    keys = np.zeros(left.shape, np.int64), np.zeros(right.shape, np.int64)
    inside = mask(right.columns)
    for equation in (c.poly for c in conditions if c.kind == "eq" and not inside & mask(left.columns)):
        theirs = equation.where(lambda monomial: mask(monomial) & inside)
        if not theirs.free & ~inside and not (equation.marks & OPAQUE):
            # Keys that collide only let more pairs through.
            keys = keys[0] * 1_000_003 + left.full(equation - theirs), keys[1] * 1_000_003 - right.full(theirs)
    order = np.argsort(keys[1], kind="stable")
    first, last = (np.searchsorted(keys[1][order], keys[0], side) for side in ("left", "right"))
    counts = last - first
    if counts.sum() * max(len(left.columns) + len(right.columns), _COLUMNS) > limit * _COLUMNS:
        return None
    mine = np.repeat(np.arange(len(counts)), counts)
    yours = order[np.arange(len(mine)) - np.repeat(np.cumsum(counts) - counts - first, counts)]
    return Grid({a: c[mine] for a, c in left.columns.items()} | {a: c[yours] for a, c in right.columns.items()})
