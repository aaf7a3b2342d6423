"""Evaluates terms at every value of a few small variables, such as the thread index."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.smt.digits import field
from certify.smt.terms import Atom, Bool, Poly, const

Array = NDArray[Any]
_LIMIT = 1 << 60


class TooLargeError(Exception):
    """A value does not fit in a machine integer."""


class Grid:
    """Every combination of values of some atoms, each on its own axis."""

    def __init__(self, leaves: Sequence[Atom]) -> None:
        self.shape = tuple(int(leaf.hi - leaf.lo) + 1 for leaf in leaves)
        self._values: dict[Atom | Poly | Bool, Array] = {}
        for axis, leaf in enumerate(leaves):
            _check(leaf.poly)
            shape = [-1 if other == axis else 1 for other in range(len(leaves))]
            self._values[leaf] = np.arange(int(leaf.lo), int(leaf.hi) + 1, dtype=np.int64).reshape(shape)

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


def satisfiable(conditions: Iterable[Bool], leaves: Sequence[Atom]) -> bool:
    """Whether the conditions can hold together, with the leaves taken as independent. Too large a term is a yes."""
    try:
        grid = Grid(leaves)
        return bool(reduce(np.logical_and, sorted(map(grid, conditions), key=np.size), np.asarray(True)).any())
    except TooLargeError:
        return True


def fit(p: Poly, leaves: Sequence[Atom]) -> Poly | None:
    """The same function of some variables as a plain sum of their bit fields, if it is one."""
    try:
        grid = Grid(leaves)
        values = grid.full(p)
        origin = [0] * len(leaves)
        guess = const(int(values[tuple(origin)]))
        for axis, leaf in enumerate(leaves):
            line = values[(*origin[:axis], slice(None), *origin[axis + 1 :])]
            weights = [int(line[1 << bit] - line[0]) for bit in range((len(line) - 1).bit_length())]
            start = 0
            for end in range(1, len(weights) + 1):
                if end == len(weights) or weights[end] != 2 * weights[end - 1]:
                    guess += field(leaf.poly - int(leaf.lo), start, end - start) * weights[start]
                    start = end
        return guess if (grid.full(guess) == values).all() else None
    except TooLargeError:
        return None


def preimages(p: Poly, condition: Bool, leaves: Sequence[Atom]) -> tuple[int, list[list[int]]] | None:
    """The least value of `p`, and for each leaf a table from there on: where `p` takes each value, if it does."""
    try:
        grid = Grid(leaves)
        at = np.flatnonzero(grid.full(condition))[::-1]
        values = grid.full(p).ravel()[at]
    except TooLargeError:
        return None
    if not len(at) or np.ptp(values) >= 1 << 17:
        return None
    found = np.zeros(np.ptp(values) + 1, np.int64)
    found[values - values.min()] = at
    axes = np.unravel_index(found, grid.shape)
    return int(values.min()), [(axis + int(leaf.lo)).tolist() for axis, leaf in zip(axes, leaves, strict=True)]
