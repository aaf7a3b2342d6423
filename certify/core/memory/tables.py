"""Evaluates whatever depends only on the thread index and on other small indices, and writes the result as a term.

A swizzle, a shuffle's source or a layout of fragments is then an array, however a compiler spelt it. A tactic offers a
plain term for an array, and that is taken only if it has the array's values.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from math import prod

import numpy as np

from certify.core.model.context import Context
from certify.smt.budget import TooLargeError
from certify.smt.logic import le
from certify.smt.rewrite import Rewriter, table
from certify.smt.tables import Array, Grid
from certify.smt.terms import (
    COMPOUND,
    FALSE,
    OPAQUE,
    TABULAR,
    TRUE,
    ZERO,
    Atom,
    Bool,
    Monomial,
    Poly,
    mask,
    poly,
    total,
    variables,
)

MOST_ROWS, _MOST_REMEMBERED = 1 << 21, 1 << 12
_MOST_ENTRIES = 1 << 17
"""Of a table that stays in a term, and of a grid that is kept."""


class Tables:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._grids: dict[int, Grid] = {}
        self._fits: dict[object, Poly | None] = {}
        self._evaluations: dict[frozenset[Bool], Evaluation] = {}

    def is_small(self, term: Atom | Poly | Bool) -> bool:
        return not (term.free & ~self.context.small or term.marks & OPAQUE)

    def grid(self, free: int) -> Grid:
        """With an axis for each of these variables. Raises TooLargeError."""
        if free not in self._grids:
            leaves = variables(free)
            if (rows := prod(leaf.hi + 1 for leaf in leaves)) > MOST_ROWS:
                raise TooLargeError
            if rows > _MOST_ENTRIES:
                return Grid.of(leaves)
            self._grids[free] = Grid.of(leaves)
        return self._grids[free]

    def rows(self, grid: Grid, conditions: Iterable[Bool]) -> Array:
        """At least the rows in which these can hold."""
        free = mask(grid.columns)
        own = (grid(c) for c in conditions if self.is_small(c) and not c.free & ~free)
        return np.broadcast_to(reduce(np.logical_and, own, np.asarray(True)), grid.shape)

    def split(self, p: Poly) -> tuple[Poly, Poly] | None:
        """A term as a part with no small variable and a part with no other, which has the constant."""
        small = p.where(lambda monomial: all(map(self.is_small, monomial)))
        return None if (p - small).free & self.context.small else (p - small, small)

    def fitted(self, values: Array, grid: Grid, care: Array) -> Poly | None:
        """A plain term that has these values in the rows that matter."""
        if care.size > _MOST_REMEMBERED:
            return self._fitted(values, grid, care)
        key = grid, *((own.dtype, own.shape, own.tobytes()) for own in (np.asarray(values), care))
        if key not in self._fits:
            self._fits[key] = self._fitted(values, grid, care)
        return self._fits[key]

    def _fitted(self, values: Array, grid: Grid, care: Array) -> Poly | None:
        guess = self.context.tactics.tables.fit(np.broadcast_to(values, grid.shape), list(grid.columns), care)
        return guess if self._gives(guess, values, grid, care) else None

    def describe(self, values: Array, grid: Grid, care: Array) -> Poly:
        """The same, or else a table. Raises TooLargeError."""
        if fitted := self.fitted(values, grid, care):
            return fitted
        if care.all() and care.size > _MOST_REMEMBERED:
            guess = self.context.tactics.tables.fit_with_table(np.broadcast_to(values, grid.shape), list(grid.columns))
            if guess and self._gives(guess, values, grid, care):
                return guess
        if care.size > _MOST_ENTRIES:
            raise TooLargeError
        values, index = np.broadcast_to(values, grid.shape), ZERO
        for leaf in grid.columns:
            index = index * (int(leaf.hi) + 1) + leaf.poly
        return table(np.where(care, values, values.flat[care.argmax()]).ravel().tolist(), index)

    def condition(self, rows: Array, grid: Grid, care: Array) -> Bool:
        """One that holds in these rows and in no other that matters. Raises TooLargeError."""
        if (everywhere := (rows | ~care).all()) or not (rows & care).any():
            return TRUE if everywhere else FALSE
        guess = self.context.tactics.tables.fit_condition(np.broadcast_to(rows, grid.shape), list(grid.columns), care)
        return guess if self._gives(guess, rows, grid, care) else le(1, self.describe(rows.astype(int), grid, care))

    def _gives(self, guess: Poly | Bool, values: Array, grid: Grid, care: Array) -> bool:
        if not self.is_small(guess) or guess.free & ~mask(grid.columns):
            return False
        return not ((Grid(grid.columns)(guess) != values) & care).any()

    def evaluation(self, known: Iterable[Bool] = ()) -> Evaluation:
        key = frozenset(filter(self.is_small, known))
        if key not in self._evaluations:
            self._evaluations[key] = Evaluation(self, key)
        return self._evaluations[key]


class Evaluation(Rewriter):
    """Gives a term that is equal to this one wherever the known conditions hold, with its small parts worked out."""

    def __init__(self, tables: Tables, known: frozenset[Bool]) -> None:
        super().__init__()
        self._tables, self._known = tables, known
        self._parts: dict[Poly, Poly] = {}

    def touches(self, term: Atom | Poly | Bool) -> bool:
        return (bool(term.free & self._tables.context.small) and not isinstance(term, Atom)) or bool(term.marks)

    def condition(self, b: Bool) -> Bool:
        if not b.parts:
            b = super().condition(b)
        if self._tables.is_small(b) and b.free:
            with suppress(TooLargeError):
                grid = self._tables.grid(b.free)
                rows, care = grid(b), self._tables.rows(grid, self._known)
                if b.marks & TABULAR or (rows | ~care).all() or not (rows & care).any():
                    return self._tables.condition(rows, grid, care)
        return super().condition(b) if b.parts else b

    def polynomial(self, p: Poly) -> Poly:
        if p.atom and not self._tables.is_small(p):
            return super().polynomial(p)
        factors: dict[Monomial, dict[Monomial, int]] = {}
        for monomial, coefficient in p.terms.items():
            small = tuple(filter(self._tables.is_small, monomial))
            factors.setdefault(tuple(atom for atom in monomial if atom not in small), {})[small] = coefficient
        others = super().polynomial
        return total(others(poly({rest: 1})) * self._small(poly(part)) for rest, part in factors.items())

    def _small(self, p: Poly) -> Poly:
        """Parts that share no variable are worked out apart, since a grid for all may be vast."""
        groups: list[int] = []
        for free in map(mask, p.terms):
            groups = [*(g for g in groups if not g & free), free | sum(g for g in groups if g & free)]
        parts = (p.where(lambda monomial, free=free: mask(monomial) & free) for free in groups if free)  # type: ignore[misc]
        return total(map(self._part, parts)) + p.const

    def _part(self, p: Poly) -> Poly:
        if p not in self._parts:
            self._parts[p] = p
            if p.marks & COMPOUND or mask(self._known) & p.free:
                with suppress(TooLargeError):
                    grid = self._tables.grid(p.free)
                    fitted = self._tables.fitted(grid(p), grid, self._tables.rows(grid, self._known))
                    if fitted and (p.marks & TABULAR or not fitted.marks & TABULAR):
                        self._parts[p] = fitted
        return self._parts[p]
