"""`ensures`: what is left in each cell is what the contract's formula says."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from certify.prove.analysis import Analysis
from certify.prove.flow.families import Family
from certify.prove.flow.instances import Instance
from certify.prove.marks import REDUCED
from certify.prove.model.expressions import ReductionError, Translator
from certify.prove.model.regions import Region
from certify.prove.obligations import Obligation
from certify.prove.properties.bijection import any_cell, covered, is_wanted, separateness
from certify.prove.values import Comparison
from certify.smt.digits import div
from certify.smt.logic import both, either, some
from certify.smt.rewrite import Substitution, Swap
from certify.smt.scope import Scope
from certify.smt.solver import FAIR
from certify.smt.terms import FALSE, TRUE, Bool, Poly, const
from certify.spec.contract import Formula

_SUMS = "a reduction is proved when its terms can be followed through additions, loops, shuffles and shared memory"
_ROUNDING = "if they differ only by rounding, or by an approximate instruction, use `~=`"


@dataclass(frozen=True, slots=True)
class _Expectation:
    applies: Bool
    value: Poly
    meaningful: Bool
    """The formula reads only cells that exist, and divides no integer by zero."""


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    comparison = Comparison(analysis)
    for formula in analysis.setting.contract.ensures:
        region = analysis.setting.regions[formula.buffer]
        try:
            yield from _formula(analysis, formula, region, comparison)
        except ReductionError:
            claim = f"`{region.name}` is right where a reduction says which cells are meant"
            yield Obligation(claim, formula.span, analysis.setting.launches, FALSE)


def _expected(analysis: Analysis, formula: Formula, index: Sequence[Poly], written_out: bool = False) -> _Expectation:
    setting = analysis.setting
    translator = Translator(
        setting.names | dict(zip(formula.names, index, strict=True)), setting.floats, setting.regions
    )
    applies = translator.condition(formula.where) if formula.where else TRUE
    translator.binders = None if written_out else setting.binders
    value = translator.term(formula.value, applies)
    # A choice by a reduction's value must not reach the solver, so both its sides are held to be meaningful.
    needs = (Swap(_by_reductions(need))(need) for need, _, _ in translator.needs)
    return _Expectation(applies, value, both(*needs))


def _by_reductions(condition: Bool) -> dict[Bool, Bool]:
    if not condition.marks & REDUCED:
        return {}
    return {k: v for part in condition.parts for k, v in _by_reductions(part).items()} or {condition: FALSE}


def _agreement(
    analysis: Analysis, formula: Formula, comparison: Comparison, scope: Scope, index: Sequence[Poly], value: Poly
) -> Bool:
    """A short reduction that is not found as one may still be there term by term."""
    element, expected = analysis.setting.regions[formula.buffer].element, _expected(analysis, formula, index)
    goal = comparison.agreement(scope, element, formula.real, value, expected.value)
    if goal is FALSE and expected.value.marks & REDUCED:
        with suppress(ReductionError):
            expected = _expected(analysis, formula, index, written_out=True)
            return comparison.agreement(scope, element, formula.real, value, expected.value)
    return goal


def _formula(analysis: Analysis, formula: Formula, region: Region, comparison: Comparison) -> Iterator[Obligation]:
    memory, cell = analysis.memory, any_cell(analysis, region)
    scope = cell.scope.assuming(is_wanted(analysis.setting, region, cell.index))
    expected = _expected(analysis, formula, cell.index)
    claim = "the formula reads only cells that exist, and never divides by zero"
    yield Obligation(claim, formula.span, scope, expected.meaningful, cell=(region, cell.offset))
    if region.cells:
        yield from separateness(region, cell)
        scope = scope.assuming(expected.applies)
        if (writes := memory.writes(region)) and all(family.kind == "atomic" for family in writes):
            goal = comparison.accumulation(scope, region, cell.offset, formula.real, expected.value)
            claim = f"the atomic operations leave in `{region.name}` what the formula says"
            yield Obligation(claim, writes[0].point.span, scope, goal, cell=(region, cell.offset), hint=_SUMS)
            return
        goal = covered(analysis, region, cell, scope)
        if not scope.proves(goal, FAIR):
            goal = either(goal, _agreement(analysis, formula, comparison, scope, cell.index, region.cell(cell.offset)))
        claim = f"each element of `{region.name}` is written, or already holds what the formula says"
        yield Obligation(claim, formula.span, scope, goal, cell=(region, cell.offset))
    for family in memory.writes(region):
        own = memory.own(family)
        if family.kind != "store" or family.unit != region.element.size:
            what = "an atomic operation" if family.kind != "store" else "a store of part of an element"
            offset = family.cell * family.unit
            claim, at = f"{what} leaves what the formula says", (region, div(offset, region.element.size))
            yield Obligation(claim, family.point.span, memory.scope(own), FALSE, (own,), at)
        else:
            yield from _stores(analysis, formula, family, comparison)


def _stores(analysis: Analysis, formula: Formula, family: Family, comparison: Comparison) -> Iterator[Obligation]:
    memory, region = analysis.memory, family.region
    for member in family.members:
        single = memory.alone(member)
        own = memory.own(single)
        outer = memory.scope(own)
        for k in range(member.width // single.unit):
            part = {digit: const(k) for digit in single.digits}
            offset, value = (Substitution(part)(term) for term in (single.cell, single.value.term))
            expected = _expected(analysis, formula, index := region.index(offset, outer))
            scope = outer.assuming(outer(expected.applies))
            goal = _agreement(analysis, formula, comparison, scope, index, value)
            if goal is not TRUE and not memory.written_once(region) and not scope.proves(goal, FAIR):
                goal = either(goal, _overwritten(analysis, own, region, offset, scope))
            claim = f"this store leaves in `{region.name}` what the formula says"
            hint = (
                _SUMS if expected.value.marks & REDUCED else _ROUNDING * (region.element.is_float and not formula.real)
            )
            yield Obligation(claim, member.point.span, scope, goal, (own,), (region, offset), hint)


def _overwritten(analysis: Analysis, store: Instance, region: Region, cell: Poly, scope: Scope) -> Bool:
    """The last store to a cell is not, so that one is still held to the formula."""
    return some(writer.writes for writer in analysis.memory.writers(store, region, cell, scope, later=True))
