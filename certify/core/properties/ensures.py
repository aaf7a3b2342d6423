"""`ensures`: what is left in each cell is what the contract's formula says."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain

from certify.core.analysis import Analysis
from certify.core.marks import FLOAT, REDUCED
from certify.core.memory.families import Family
from certify.core.model.expressions import MOST_WRITTEN_OUT, ReductionError, Translator
from certify.core.model.regions import Region
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance
from certify.core.properties.bijection import AnyCell, any_cell, covered, is_wanted, separateness, sole_view
from certify.core.reals.comparison import Comparison
from certify.smt.budget import TooLargeError
from certify.smt.digits import div
from certify.smt.logic import below, both, either, eq, every, implies, negate, some, within
from certify.smt.rewrite import Substitution, Swap
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF, FAIR
from certify.smt.terms import FALSE, TRUE, ZERO, Atom, Bool, Poly, const, variable
from certify.spec.contract import Formula
from certify.spec.records import record

_WINDOW = 7
"""The longest side of a window, whose terms are written out even where a sum around them is not."""
_SUMS = "a reduction is proved when its terms can be followed through additions, loops, shuffles and shared memory"
_ROUNDING = "if they differ only by rounding, or by an approximate instruction, use `~=`"


@record
class Expectation:
    applies: Bool
    value: Poly
    meaningful: Bool
    """The formula reads only cells that exist, and divides no integer by zero."""
    index: Sequence[Poly]
    """Of the cell that it is about."""


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    comparison = cache(partial(Comparison, analysis))
    for formula in analysis.context.contract.ensures:
        region = analysis.context.regions[formula.buffer]
        try:
            if region.whole:
                yield from _field(analysis, formula, region.whole, region)
            elif updated := _updated(analysis, region):
                yield from _formula(updated, formula, region, Comparison(updated, formula.real))
            else:
                yield from _formula(analysis, formula, region, comparison(formula.real))
        except ReductionError:
            claim = f"`{region.name}` is right where a reduction says which cells are meant"
            yield Obligation(claim, formula.span, analysis.context.launches, FALSE)


def _updated(analysis: Analysis, region: Region) -> Analysis | None:
    """The same kernel with atomic additions, where threads take turns to add to a buffer."""
    if not (region.cells and (analysis.memory.locks or analysis.memory.flags)):
        return None
    from certify.core.flags.updates import with_updates

    memory = with_updates(analysis.memory, region)
    return replace(analysis, memory=memory) if memory else None


def _field(analysis: Analysis, formula: Formula, whole: Region, region: Region) -> Iterator[Obligation]:
    from certify.core.memory.fields import with_field

    if (memory := with_field(analysis.memory, whole, region)) is None:
        claim = f"`{region.name}` is written only by plain stores of whole elements"
        yield Obligation(claim, formula.span, analysis.context.launches, FALSE)
    else:
        analysis = replace(analysis, memory=memory)
        yield from _formula(analysis, formula, region, Comparison(analysis, formula.real))


def expectation(
    analysis: Analysis,
    formula: Formula,
    names: Sequence[Poly],
    written_out: int = 0,
    binds: bool = True,
    flat: bool = False,
) -> Expectation:
    """For these values of the formula's names."""
    context, index = analysis.context, names
    translator = Translator(
        context.names | dict(zip(formula.names, names, strict=True)), context.floats, context.regions
    )
    applies = translator.condition(formula.where) if formula.where else TRUE
    if formula.place:
        region = context.regions[formula.buffer]
        index = [translator.term(axis, applies) for axis in formula.place.index]
        there = both(region.has(index), is_wanted(context, region, index))
        translator.needs.append((implies(applies, there), "names no cell", formula.span))
    translator.real, translator.flat = formula.real, flat
    translator.binders, translator.written_out = context.binders if binds else None, written_out
    value = translator.term(formula.value, applies)
    # A choice by a reduction's value must not reach the solver, so both its sides are held to be meaningful.
    needs = (Swap(_by_reductions(need))(need) for need, _, _ in translator.needs)
    return Expectation(applies, value, both(*needs), index)


def _any_names(analysis: Analysis, formula: Formula) -> tuple[list[Poly], Bool]:
    """Arbitrary values for the names of a formula with a place, and their range."""
    assert formula.place
    context = analysis.context
    extents = [Translator(context.names).term(extent) for extent in formula.place.extents]
    names = [variable("index", 0, extent.hi - 1).poly if extent.hi > 1 else ZERO for extent in extents]
    return names, both(context.regions[formula.buffer].present, *map(below, names, extents))


def _names_at(analysis: Analysis, formula: Formula, index: Sequence[Poly], scope: Scope) -> tuple[Sequence[Poly], Bool]:
    """Values of the formula's names, and a condition, that take in every claim that it makes about a cell."""
    if formula.place is None:
        return index, TRUE
    names, domain = _any_names(analysis, formula)
    expected = expectation(analysis, formula, names)
    about = both(domain, expected.applies, *map(eq, expected.index, index))
    unknowns = [name.atom for name in names if name.atom]
    guess = Substitution(analysis.context.solution(zip(expected.index, index, strict=True), unknowns, domain, scope))
    if scope.assuming(about).proves(every(eq(name, guess(name)) for name in names), FAIR):
        ranges = (within(guess(name), name.lo, name.hi) for name in names)
        return [guess(name) for name in names], both(*ranges, guess(about))
    return names, about


def _by_reductions(condition: Bool) -> dict[Bool, Bool]:
    if not condition.marks & REDUCED:
        return {}
    return {k: v for part in condition.parts for k, v in _by_reductions(part).items()} or {condition: FALSE}


def _agreement(
    analysis: Analysis, formula: Formula, comparison: Comparison, scope: Scope, names: Sequence[Poly], value: Poly
) -> Bool:
    element, goal = analysis.context.regions[formula.buffer].element, FALSE
    for expected in spellings(analysis, formula, names, scope):
        if (goal := comparison.agreement(scope, element, value, expected)) is not FALSE:
            break
    return goal


def spellings(analysis: Analysis, formula: Formula, names: Sequence[Poly], scope: Scope) -> Iterator[Poly]:
    """Of a formula's value. Nested reductions may be there as one flat one, and a short one term by term."""
    yield (whole := expectation(analysis, formula, names).value)
    if whole.marks & REDUCED:
        ways, seen = ((0, True), (MOST_WRITTEN_OUT, False), (_WINDOW, True)), {whole}
        others = (expectation(analysis, formula, names, most, flat=flat).value for most, flat in ways)
        for own in chain([analysis.context.binders.unwrapped(whole, scope)], others):
            yield from {own} - seen
            seen.add(own)


def _formula(analysis: Analysis, formula: Formula, region: Region, comparison: Comparison) -> Iterator[Obligation]:
    memory, cell = analysis.memory, any_cell(analysis, region)
    if region.cells:
        yield from separateness(region, cell)
        yield from sole_view(analysis, region)
    names: Sequence[Poly] = cell.index
    scope = cell.scope.assuming(is_wanted(analysis.context, region, cell.index))
    if formula.place:
        names, domain = _any_names(analysis, formula)
        scope = analysis.context.launches.assuming(domain)
    expected = expectation(analysis, formula, names)
    cell = AnyCell(tuple(expected.index), cell.part, region.offset(expected.index), scope)
    claim = "the formula is about cells that exist, and never divides by zero"
    yield Obligation(claim, formula.span, scope, expected.meaningful, cell=(region, cell.offset))
    if region.cells:
        scope = scope.assuming(expected.applies)
        if (writes := memory.writes(region)) and all(family.kind == "atomic" for family in writes):
            for value in spellings(analysis, formula, names, scope):
                if (goal := comparison.accumulation(scope, region, cell.offset, value)) is not FALSE:
                    break
            claim = f"the atomic operations leave in `{region.name}` what the formula says"
            yield Obligation(claim, writes[0].point.span, scope, goal, cell=(region, cell.offset), hint=_SUMS)
            return
        goal = covered(analysis, region, cell, scope)
        if not scope.proves(goal, FAIR):
            goal = either(goal, _agreement(analysis, formula, comparison, scope, names, region.cell(cell.offset)))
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
    """One arbitrary cell stands for the whole family. If that fails, its members are taken one by one."""
    memory = analysis.memory
    with suppress(TooLargeError):
        whole = _store(analysis, formula, family, {}, comparison)
        if not family.digits or whole.scope.proves(whole.goal, BRIEF):
            yield whole
            return
    for member in family.members:
        single = memory.alone(member)
        for k in range(member.width // single.unit):
            yield _store(analysis, formula, single, {digit: const(k) for digit in single.digits}, comparison)


def _store(
    analysis: Analysis, formula: Formula, family: Family, digits: dict[Atom, Poly], comparison: Comparison
) -> Obligation:
    memory, region = analysis.memory, family.region
    own = Instance(analysis.context, family.point, digits)
    outer, offset, value = memory.scope(own), own.put(family.cell), own.put(analysis.flow.stored(family))
    if region.unordered and not outer.proves(region.holds(offset), FAIR):
        return Obligation(f"this store is to a cell of `{region.name}`", family.point.span, outer, FALSE, (own,))
    names, about = _names_at(analysis, formula, region.index(offset, outer), outer)
    expected = expectation(analysis, formula, names)
    scope = outer.assuming(outer(both(about, expected.applies)))
    later = FALSE if memory.written_once(region) else _overwritten(analysis, own, region, offset, scope)
    if later is not FALSE and scope.proves(later, BRIEF):
        goal = later
    else:
        goal = either(later, _agreement(analysis, formula, comparison, scope.assuming(negate(later)), names, value))
    claim = f"this store leaves in `{region.name}` what the formula says"
    rounds = region.element.is_float and not formula.real and bool((value.marks | expected.value.marks) & FLOAT)
    hint = _SUMS if expected.value.marks & REDUCED else _ROUNDING * rounds
    return Obligation(claim, family.point.span, scope, goal, (own,), (region, offset), hint)


def _overwritten(analysis: Analysis, store: Instance, region: Region, cell: Poly, scope: Scope) -> Bool:
    """The last store to a cell is not, so that one is still held to the formula."""
    return some(writer.writes for writer in analysis.memory.writers(store, region, cell, scope, later=True))
