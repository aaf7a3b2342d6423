"""Compares the value that a kernel computes with the one that a formula gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from certify.core.analysis import Analysis
from certify.core.marks import CARRIED, FLOAT, REDUCED
from certify.core.memory.resolve import Resolver
from certify.core.model.binders import reductions_in
from certify.core.model.context import Context
from certify.core.model.regions import Region
from certify.core.reals.constants import confirmed, decimals
from certify.core.reals.equality import Cells, Equality
from certify.core.reals.piecewise import is_zero
from certify.core.reals.ratios import Ratio, UnsupportedError
from certify.core.reals.reading import Real, as_test, is_operation, results, step, zero_tests
from certify.core.reals.reals import Reals
from certify.smt.logic import eq, every, implies
from certify.smt.rewrite import Substitution, atoms
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE
from certify.smt.sums import expand, wrap
from certify.smt.terms import FALSE, TRUE, ZERO, Atom, Bool, Poly
from certify.spec.types import Type, integer

if TYPE_CHECKING:
    from certify.core.reals.normal_form import Normaliser

LITERALS = "over the reals, a literal stands for the nearest value of its type"
CONSTANTS = "over the reals, a float constant of the kernel stands for the formula's constant that rounds to it"
LOGARITHMS = "over the reals, the floats nearest to log2(e) and ln(2) stand for those numbers"


class Comparison:
    """Over the reals, or else bit for bit. One object is only ever one of the two, so no step of one is the other's."""

    def __init__(self, analysis: Analysis, real: bool, meant: Mapping[Real, Real] | None = None) -> None:
        self._analysis, self._context, self.real = analysis, analysis.context, real
        self._resolver, self._reals = Resolver(analysis.flow, floats=True), Reals(analysis.context, real, meant or {})
        self._others: dict[object, Comparison] = {}

    @cached_property
    def normaliser(self) -> Normaliser:
        from certify.core.reals.normal_form import Normaliser

        return Normaliser(self._analysis.flow, self._reals)

    def agreement(self, scope: Scope, element: Type, computed: Poly, expected: Poly) -> Bool:
        """A condition under which the two are the same element. Integers are compared in the element's width."""
        if self.real and element.is_float and (zeros := _zeros(self._context, scope)):
            computed, expected = Substitution(zeros)(computed), Substitution(zeros)(expected)
        readings = self._readings(element, computed, expected)
        goal = _first(reading._agreement(scope, element, computed, expected) for reading in readings)
        for own in (self, *self._others.values()) if goal is FALSE and expected.marks & REDUCED else ():
            own.normaliser.forget()
        return goal

    def _agreement(self, scope: Scope, element: Type, computed: Poly, expected: Poly) -> Bool:
        if expected.marks & REDUCED:
            normaliser = self.normaliser
            normaliser.aim(reductions_in(expected := scope(expected)))
            if element.is_float:
                computed = normaliser.float_value(computed, element, scope)
            else:
                computed = normaliser.integer_sum(computed, element, scope)
                if computed.marks & CARRIED:  # A loop was not seen through, and cases would not help.
                    return FALSE
        else:
            computed = self._resolver.refill()(computed)
        return self._compared(scope, element, computed, expected)

    def identity(self, scope: Scope, element: Type, computed: Poly, expected: Poly, regroups: bool = False) -> Bool:
        """The same for two formulas. `regroups` looks for the reductions of the second among the terms of the first."""
        if computed is expected:
            return TRUE
        readings = self._readings(element, computed, expected)
        return _first(
            own._compared(scope, element, own._regrouped(scope, computed, expected) if regroups else computed, expected)
            for own in readings
        )

    def _regrouped(self, scope: Scope, computed: Poly, expected: Poly) -> Poly:
        from certify.core.reals.regrouping import Regrouping

        self.normaliser.aim(reductions_in(expected))
        return Regrouping(self.normaliser, self._context.floats, scope)(computed)

    def accumulation(self, scope: Scope, region: Region, offset: Poly, expected: Poly) -> Bool:
        """The same for an element that only atomic additions write, in an order that no one knows."""
        readings = self._readings(region.element, ZERO, expected)
        return _first(reading._accumulation(scope, region, offset, expected) for reading in readings)

    def _accumulation(self, scope: Scope, region: Region, offset: Poly, expected: Poly) -> Bool:
        self.normaliser.aim(reductions_in(expected := scope(expected)))
        orderless = self.real or region.element.is_integer
        computed = self.normaliser.accumulated(region, offset, scope) if orderless else None
        return FALSE if computed is None else self._compared(scope, region.element, computed, expected)

    def _compared(self, scope: Scope, element: Type, computed: Poly, expected: Poly) -> Bool:
        if not element.is_float and expand(wrap(computed - expected, element.bits, True)) is ZERO:
            return TRUE
        cells, bound = Cells(scope), (computed.marks | expected.marks) & REDUCED
        computed, expected = (cells.merge(scope(wrap(p, element.bits, element.signed))) for p in (computed, expected))
        floating = element.is_float or (computed.marks | expected.marks) & FLOAT
        if (self.real and floating) or (bound and (self.real or not _may_round(computed, expected))):
            # Bit for bit, floats are compared as their patterns: the two zeros are one real.
            type_ = element if self.real else integer(element.bits, False)
            for reals in self._normal_forms(computed, expected):
                if Equality(reals).holds(scope, type_, computed, expected):
                    self._analysis.assume(*[LITERALS] * bool(self.real and floating), *[CONSTANTS] * reals.constants)
                    self._analysis.assume(*[LOGARITHMS] * (self.real and reals.logarithms))
                    return TRUE
        floats = self._context.floats
        same = eq(*(floats.canonical(p, element) for p in (computed, expected)))
        if bound:
            return TRUE if same is TRUE and not self.real else FALSE
        return implies(every(map(floats.commutes, atoms([same]))), same) if same.marks & FLOAT else same

    def _normal_forms(self, *sides: Poly) -> Iterator[Reals]:
        yield (own := self._reals)
        if self.real and sum(bool(step(x, "min") or step(x, "max")) for x in results(*sides)) > 2:
            yield Reals(
                self._context, meant=own.meant, is_zero=_vanishes, constants=own.constants, logarithms=own.logarithms
            )
        if self.real and any(step(x, "tanh") for x in results(*sides)):
            yield Reals(self._context, meant=own.meant, opens_tanh=True, constants=own.constants, logarithms=True)

    def _readings(self, element: Type, computed: Poly, expected: Poly) -> Iterator[Comparison]:
        """With literals that stand for constants, if any do, and then with each literal as itself."""
        if self.real and expected.marks & FLOAT:
            own, wanted = (Real(p, element if element.is_float else None) for p in (computed, expected))
            proposed = self._context.tactics.sums.constants(self._context, own, wanted)
            if proposed and (meant := confirmed(proposed, wanted, decimals(self._context.contract.ensures))):
                yield self._others.setdefault(frozenset(meant.items()), Comparison(self._analysis, True, meant))
        yield self


def _vanishes(reals: Reals, value: Ratio) -> bool:
    with suppress(UnsupportedError):
        return reals.context.launches.proves(is_zero(reals, value), GLANCE)
    return False


def _first(goals: Iterable[Bool]) -> Bool:
    """The first that plainly holds, or else the last."""
    goal = FALSE
    for goal in goals:
        if goal is TRUE:
            break
    return goal


def _may_round(*terms: Poly) -> bool:
    """Whether floats are used otherwise than by comparing two, so that being equal over the reals is not enough."""
    found = filter(is_operation, atoms(terms))
    return any(not as_test(atom) or bool(atom.data.meaning.flags) or atom.args[0] is atom.args[1] for atom in found)


def _zeros(context: Context, scope: Scope) -> dict[Atom, Poly]:
    """The float arguments that a test has found to be zero, as that of `beta` does. Over the reals, so is -0."""
    floats = ((context.names[name], type_) for name, type_ in context.contract.floats.items())
    tests = ((own.atom, test) for own, type_ in floats for test in zero_tests(context.floats, own, type_))
    return {atom: ZERO for atom, test in tests if atom and all(own in scope.known for own in test)}
