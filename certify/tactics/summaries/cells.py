"""Finds who writes an arbitrary cell, and what."""

from __future__ import annotations

from collections.abc import Mapping

from certify.core.analysis import Analysis
from certify.core.model.regions import Region
from certify.core.properties.bijection import AnyCell, any_cell
from certify.core.reals.normal_form import Normaliser
from certify.core.reals.reading import Real
from certify.core.reals.reals import Reals
from certify.smt.logic import both, eq, ite, negate, some
from certify.smt.solver import BRIEF, FAIR
from certify.smt.spelling import UnspeakableError
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, Bool, Poly
from certify.spec.expr import Expr
from certify.tactics.summaries.progressions import Progressions
from certify.tactics.summaries.values import Values


def summary(analysis: Analysis, name: str, example: Mapping[str, int]) -> Expr:
    """Over the indices `i0`, `i1` and so on. `example` has a value for each size. Raises UnspeakableError."""
    region = analysis.context.regions[name]
    cell, writes = any_cell(analysis, region), analysis.memory.writes(region)
    progressions = Progressions(analysis.flow, reals := Reals(analysis.context), example)
    normaliser = Normaliser(analysis.flow, reals, progressions)
    if writes and all(family.kind == "atomic" for family in writes):
        value = normaliser.accumulated(region, cell.offset, cell.scope)
    else:
        value = _stored(analysis, normaliser, region, cell)
    if value is None:
        raise UnspeakableError
    element = region.element
    bits = cell.scope(wrap(value, element.bits, element.signed))
    return Values(analysis.context, cell.index).value(Real(bits, element if element.is_float else None), cell.scope)


def _stored(analysis: Analysis, normaliser: Normaliser, region: Region, cell: AnyCell) -> Poly | None:
    memory, ways, element = analysis.memory, list[tuple[Bool, Poly]](), region.element
    for family in reversed(memory.writes(region)):
        if family.kind != "store" or family.unit != element.size:
            return None
        writer, own = memory.guess(family, (*cell.index, cell.part), cell.scope, {}), memory.own(family)
        hits = cell.scope(both(writer.runs, eq(writer.put(family.cell), cell.offset)))
        hits = both(*(part for part in hits.conjuncts if not cell.scope.proves(part, BRIEF)))
        if cell.scope.assuming(hits).proves(FALSE, BRIEF):
            continue
        stored, scope = own.put(analysis.flow.stored(family)), memory.scope(own)
        value = (
            normaliser.float_value(stored, element, scope)
            if element.is_float
            else normaliser.integer_sum(stored, element, scope)
        )
        ways.append((hits, cell.scope.assuming(hits)(writer.put(value))))
    if ways and (region.cells is None or cell.scope.proves(some(hits for hits, _ in ways), FAIR)):
        value = ways.pop()[1]
    elif region.cells is None:
        return None
    else:
        value = region.cell(cell.offset)
    for hits, own_value in reversed(ways):
        # The copies of an unrolled loop give one value by several ways.
        is_new = cell.scope.assuming(hits)(value) is not own_value
        value = (
            own_value
            if is_new and cell.scope.assuming(negate(hits))(own_value) is value
            else ite(hits, own_value, value)
            if is_new
            else value
        )
    return value
