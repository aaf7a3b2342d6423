"""Shows that two formulas for one buffer give the same cells over the reals. No kernel is involved."""

from __future__ import annotations

from itertools import product

from certify.core.analysis import Analysis
from certify.core.model.expressions import MOST_WRITTEN_OUT
from certify.core.properties.bijection import any_cell
from certify.core.properties.ensures import expectation
from certify.core.reals.comparison import Comparison
from certify.smt.solver import FAIR
from certify.smt.terms import FALSE


def are_identical(analysis: Analysis) -> bool:
    """Of the contract's two. The first may divide, or take a root or a logarithm, only where the second does."""
    context, formulas = analysis.context, analysis.context.contract.ensures
    region, comparison = context.regions[formulas[0].buffer], Comparison(analysis, True)
    cell, forms = any_cell(analysis, region), []
    for formula in formulas:
        whole, terms = (expectation(analysis, formula, cell.index, most) for most in (0, MOST_WRITTEN_OUT))
        if not cell.scope.proves(whole.meaningful):
            return False
        value = context.binders.unwrapped(cell.scope(whole.value), cell.scope)
        forms.append(dict.fromkeys([cell.scope(context.binders.flattened(value)), value, cell.scope(terms.value)]))
    goals = (comparison.identity(cell.scope, region.element, *pair) for pair in product(*forms))
    return any(goal is not FALSE and cell.scope.proves(goal, FAIR) for goal in goals)
