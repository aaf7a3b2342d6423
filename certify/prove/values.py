"""Compares the value that a kernel computes with the one that a formula gives."""

from __future__ import annotations

from certify.prove.analysis import Analysis
from certify.prove.marks import CELL, FLOAT
from certify.prove.reals import agree_over_reals
from certify.smt.logic import eq, every, implies
from certify.smt.rewrite import Replacement, atoms
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF
from certify.smt.sums import expand, wrap
from certify.smt.terms import TRUE, ZERO, Atom, Bool, Poly
from certify.spec.contract import Formula


def agreement(analysis: Analysis, formula: Formula, scope: Scope, computed: Poly, expected: Poly) -> Bool:
    """A condition under which the two are the same element."""
    setting = analysis.setting
    element, floats = setting.regions[formula.buffer].element, setting.floats
    if formula.real or element.is_float:
        computed, expected = wrap(computed, element.bits, False), wrap(expected, element.bits, False)
    elif expand(wrap(computed - expected, element.bits, True)) is ZERO:
        return TRUE
    else:
        computed, expected = (wrap(term, element.bits, element.signed) for term in (computed, expected))
    computed, expected = scope(computed), scope(expected)
    cells = _Cells(scope)
    computed, expected = cells.merge(computed), cells.merge(expected)
    if formula.real and element.is_float and agree_over_reals(analysis, scope, element, computed, expected):
        return TRUE
    computed, expected = floats.canonical(computed, element.is_float), floats.canonical(expected, element.is_float)
    same = eq(computed, expected)
    return implies(every(map(floats.commutes, atoms([same]))), same) if same.marks & FLOAT else same


class _Cells:
    """Gives one name to the cells whose offsets are equal but spelt differently."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._seen: list[Atom] = []
        self._own: list[Atom] = []

    def merge(self, term: Poly) -> Poly:
        self._seen, self._own = self._seen + self._own, []
        return Replacement(CELL, self._name)(term)

    def _name(self, atom: Atom) -> Poly | None:
        if atom.kind != "apply" or not atom.data.marks & CELL:
            return None
        gaps = {other: expand(atom.args[0] - other.args[0]) for other in self._seen if other.data is atom.data}
        for other, gap in sorted(gaps.items(), key=lambda pair: len(pair[1].terms)):
            if gap is ZERO or (gap.value is None and len(gaps) < 16 and self._scope.proves(eq(gap, 0), BRIEF)):
                return other.poly
        self._own.append(atom)
        return None
