"""Guesses the reductions that some pieces make up, by listing the cells that they read for one output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from math import prod

import numpy as np

from certify.core.memory.routes import Flow
from certify.core.model.binders import Reduction, is_cell
from certify.core.reals.monoids import Monoid, Piece
from certify.core.reals.ratios import UnsupportedError
from certify.core.reals.reals import Reals
from certify.core.reals.reindexing import Reindexer
from certify.smt.budget import TooLargeError
from certify.smt.digits import mod
from certify.smt.logic import below, both, eq, every, ite, lt
from certify.smt.models import Model
from certify.smt.rewrite import Substitution, Swap, atoms
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF
from certify.smt.sums import tidy
from certify.smt.tables import Array, Grid
from certify.smt.terms import FALSE, OPAQUE, ZERO, Atom, Bool, Poly, apply, const, mask, total, variable, variables

_MOST_LISTED = 1 << 23


class Progressions(Reindexer):
    """Checks nothing."""

    def __init__(self, flow: Flow, reals: Reals, example: Mapping[str, int]) -> None:
        super().__init__(flow, reals)
        self._sizes = every(eq(term, example[name]) for name, term in flow.context.sizes.terms.items())

    def joined(self, pieces: Sequence[Piece], models: Sequence[Reduction], monoid: Monoid, scope: Scope) -> list[Piece]:
        groups: dict[Poly, list[Piece]] = {}
        for piece in pieces:
            cells = _cells(piece.term)
            blanks = {cell: apply(cell.data, const(-1 - at)) for at, cell in enumerate(cells)}
            form = Swap(blanks)(piece.term)
            groups.setdefault(next((own for own in groups if self._are_alike(own, form, monoid)), form), []).append(
                piece
            )
        found = []
        for group in groups.values():
            is_long = any(piece.bound for piece in group)
            with suppress(TooLargeError):
                found += self._whole(group, monoid, scope) if is_long else group
                continue
            raise UnsupportedError
        return found

    def _are_alike(self, a: Poly, b: Poly, monoid: Monoid) -> bool:
        with suppress(UnsupportedError):
            return a is b or self._reals.evaluate(*monoid.real(a))[0].equals(self._reals.evaluate(*monoid.real(b))[0])
        return False

    def _whole(self, group: Sequence[Piece], monoid: Monoid, scope: Scope) -> list[Piece]:
        """At the first output that has any term. Others that have fewer are taken to stop at the end of a buffer."""
        context, bound = self._context, mask(v for piece in group for v in piece.bound)
        where = every(
            c for c in group[0].guard.conjuncts if not c.free & bound and all(c in x.guard.conjuncts for x in group)
        )
        given, free = (
            both(scope.hypothesis, where, self._sizes),
            mask([*(x.guard for x in group), *(x.term for x in group)]),
        )
        if (model := _first(scope, given, variables(free & ~bound & ~context.binders.free & ~context.fixed))) is None:
            return []
        values = {v: const(model[v.poly]) for v in variables(free & ~bound & ~context.binders.free)}
        listed = [self._listed(piece, values) for piece in group]
        table = np.concatenate([offsets for offsets, _ in listed])
        if not table.size:
            return [] if not len(table) else [*group]
        lead = sorted(range(table.shape[1]), key=lambda column: np.unique(table[:, column]).size)
        order = np.lexsort(table[:, lead].T)
        rows = (
            table[order]
            if monoid.kind == "sum"
            else table[order][np.r_[True, np.diff(table[order], axis=0).any(axis=1)]]
        )
        ends = np.cumsum([len(offsets) for offsets, _ in listed])
        first = int(np.searchsorted(ends, order[0], side="right"))
        piece, (offsets, grid) = group[first], listed[first]
        start = Substitution(
            {v: const(int(grid.columns[v][order[0] - ends[first] + len(offsets)])) for v in piece.bound}
        )
        axes = [(variable("k", 0), count, steps) for count, steps in _axes(rows)]
        counts = [self._size(count, model) for _, count, _ in axes]
        inside = scope.assuming(where, *(below(k.poly, count) for (k, _, _), count in zip(axes, counts, strict=True)))
        moved, limits, drifts = {}, [], self._drifts(group, values, table.min(axis=0))
        for at, cell in enumerate(_cells(piece.term)):
            drift = total(
                (v.poly - values[v]) * self._size(int(own[at]), model)
                for v, own in drifts.items()
                if not v.free & cell.free
            )
            drift = mod(drift, count) if drift.hi >= (count := cell.data.meaning.count).hi else drift
            offset = (
                start(cell.args[0]) + drift + total(k.poly * self._size(int(steps[at]), model) for k, _, steps in axes)
            )
            offset = tidy(offset)
            moved[cell], exists = apply(cell.data, offset), lt(offset, cell.data.meaning.count)
            if not (cell.data.meaning.view or offset.free & context.binders.free or inside.proves(exists, BRIEF)):
                limits.append(exists)
        if (term := Swap(moved)(piece.term)).free & bound:
            raise TooLargeError
        term = ite(every(limits), term, monoid.identity)
        for (k, _, _), count in zip(axes, counts, strict=True):
            term = context.binders.bind(
                Reduction(monoid.kind, monoid.type if monoid.type.is_float else None, k, lt(k.poly, count), term)
            )
        return [Piece(term, where)]

    def _drifts(self, group: Sequence[Piece], values: Mapping[Atom, Poly], first: Array) -> dict[Atom, Array]:
        """How far the cells move with each index of the output that picks the threads, as for atomic additions."""
        drifts, bound = dict[Atom, Array](), mask(v for piece in group for v in piece.bound)
        ties = mask(c for piece in group for c in piece.guard.conjuncts if c.free & bound) & ~self._context.fixed
        for v in (v for v, value in values.items() if v.free & ties and value.const < v.hi):
            table = np.concatenate([self._listed(piece, {**values, v: values[v] + 1})[0] for piece in group])
            drifts |= {v: table.min(axis=0) - first} if table.size else {}
        return drifts

    def _listed(self, piece: Piece, values: Mapping[Atom, Poly]) -> tuple[Array, Grid]:
        """The offset of each cell that it reads, in a row for each of its terms."""
        offsets = [cell.args[0] for cell in _cells(piece.term)]
        put = Substitution({**dict.fromkeys(variables(piece.free), ZERO), **values})
        if piece.guard.marks & OPAQUE or any(own.marks & OPAQUE for own in offsets):
            raise TooLargeError
        guard = put(piece.guard)
        ranges = Scope(self._context.solver, both(guard, put(piece.known), *_undivided(guard))).ranges
        is_empty = guard is FALSE or ranges.contradictory
        ends = [(0, -1) if is_empty else ranges.bounds(v) for v in piece.bound]
        if prod(hi - lo + 1 for lo, hi in ends) > _MOST_LISTED:
            raise TooLargeError
        columns = np.ix_(*(np.arange(int(lo), int(hi) + 1) for lo, hi in ends))
        grid = Grid(dict(zip(piece.bound, columns, strict=True))).rows([guard])
        count = grid.shape[0] if piece.bound else int(not is_empty)
        return np.array([np.broadcast_to(grid(put(own)), count) for own in offsets], np.int64).reshape(
            len(offsets), count
        ).T, grid

    def _size(self, number: int, model: Model) -> Poly:
        """The extent, the stride or the argument that has this value, or else the number itself."""
        return next((own for own in self._known_sizes() if own.value is None and model[own] == number), const(number))

    def _known_sizes(self) -> Iterator[Poly]:
        yield from self._context.sizes.terms.values()
        for region in (own for own in self._context.regions.values() if own.buffer):
            yield from region.strides
            for axis in range(len(region.shape)):
                yield from accumulate(region.shape[axis:], Poly.__mul__)


def _cells(term: Poly) -> list[Atom]:
    """In an order that pieces which are alike share."""
    cells = (atom for atom in atoms([term]) if is_cell(atom))
    return sorted(cells, key=lambda cell: (cell.data.name, cell.args[0].free, cell.args[0].const))


def _undivided(guard: Bool) -> Iterator[Bool]:
    """The range of each number whose quotient it fixes."""
    for gap in (own for c in guard.conjuncts if c.kind == "eq" for own in (c.poly, -c.poly)):
        if (atom := (gap - gap.const).atom) and atom.kind == "div":
            yield below(atom.args[0] + gap.const * atom.args[1], atom.args[1])


def _first(scope: Scope, condition: Bool, unknowns: Sequence[Atom]) -> Model | None:
    """With each unknown 0, as far as that can be."""
    for v in unknowns:
        if not Scope(scope.solver, condition).proves(lt(ZERO, v.poly), BRIEF):
            condition = both(condition, eq(v.poly, 0))
    return scope.solver.check(condition).model


def _axes(rows: Array) -> Iterator[tuple[int, Array]]:
    """The count and the steps of each axis of the box that the rows fill, from the innermost on."""
    while len(rows) > 1:
        steps = np.diff(rows, axis=0)
        breaks = np.flatnonzero((steps != steps[0]).any(axis=1))
        count = int(breaks[0]) + 1 if breaks.size else len(rows)
        yield count, steps[0]
        rows = rows[::count]
