"""Shows that two formulas for one buffer give the same cells over the reals. No kernel is involved."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from certify.core.analysis import Analysis
from certify.core.marks import REDUCED
from certify.core.properties.bijection import AnyCell, any_cell
from certify.core.properties.ensures import expectation, spellings
from certify.core.reals.comparison import Comparison
from certify.smt.solver import FAIR
from certify.smt.terms import FALSE, Poly


def are_identical(analysis: Analysis) -> bool:
    """Of the contract's two. The first may divide, or take a root or a logarithm, only where the second does."""
    context, formulas = analysis.context, analysis.context.contract.ensures
    region, comparison = context.regions[formulas[0].buffer], Comparison(analysis, True)
    cell = any_cell(analysis, region)
    if not all(cell.scope.proves(expectation(analysis, own, cell.index).meaningful) for own in formulas):
        return False
    goals = (comparison.identity(cell.scope, region.element, *pair) for pair in _pairs(analysis, cell))
    return any(goal is not FALSE and cell.scope.proves(goal, FAIR) for goal in goals)


def _pairs(analysis: Analysis, cell: AnyCell) -> Iterator[tuple[Poly, Poly, bool]]:
    """Each spelling of one with each of the other, the quickest to make first, and whether to regroup its terms."""
    binders, formulas = analysis.context.binders, analysis.context.contract.ensures
    sides: tuple[list[Poly], list[Poly]] = [], []
    for row in zip_longest(*(spellings(analysis, formula, cell.index, cell.scope) for formula in formulas)):
        for at, own in enumerate(row):
            if own is not None and (own := binders.unwrapped(cell.scope(own), cell.scope)) not in sides[at]:
                sides[at].append(own)
                yield from ((other, own, False) if at else (own, other, False) for other in sides[1 - at])
                yield from [(sides[0][0], own, True)] if at and sides[0][0].marks & own.marks & REDUCED else ()
