"""Decides whether two values are equal over the reals, case by case, by their normal forms."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import product

from certify.core.execution.words import reduced
from certify.core.marks import CELL, FLOAT, REDUCED
from certify.core.reals.piecewise import is_zero
from certify.core.reals.ratios import Ratio, UnsupportedError
from certify.core.reals.reading import as_test, is_operation, operands, order, results, step
from certify.core.reals.reals import Reals, Risk
from certify.smt.logic import eq, ite, le, negate
from certify.smt.rewrite import Replacement, Substitution, Swap, atoms
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF, FAIR, GLANCE
from certify.smt.sums import expand, wrap
from certify.smt.terms import FALSE, OPAQUE, TRUE, ZERO, Atom, Bool, Poly, apply, const
from certify.spec.types import Type

_MOST_CASES = 600


class Equality:
    def __init__(self, reals: Reals) -> None:
        self._reals, self._cases = reals, 0

    def holds(self, scope: Scope, type_: Type, computed: Poly, expected: Poly) -> bool:
        """The computed value may run only the risks that the expected one does."""
        self._cases = 0
        with suppress(UnsupportedError):
            if self._equal(scope, type_, computed, expected, []):
                return True
            floating = type_.is_float or (self._reals.finite and expected.marks & FLOAT)
            gap = self._gap(scope, type_, computed, expected, []) if floating else None
            return gap is not None and scope.proves(is_zero(self._reals, gap), BRIEF)
        return False

    def _gap(self, scope: Scope, element: Type, computed: Poly, expected: Poly, allowed: list[Risk]) -> Ratio | None:
        """Their difference, unless the computed one runs a risk of its own."""
        reals, type_ = self._reals, element if element.is_float else None
        plain = [wrap(p, element.bits, False) if type_ else reduced(p, element.bits) for p in (computed, expected)]
        (value, risks), (wanted, excuses) = (reals.evaluate(p, type_) for p in plain)
        gap = Ratio(ZERO) if value.equals(wanted) else value + -wanted
        return gap if all(reals.is_excused(risk, allowed + excuses, scope) for risk in risks) else None

    def _equal(self, scope: Scope, element: Type, computed: Poly, expected: Poly, allowed: list[Risk]) -> bool:
        """Over the reals, case by case. `allowed` holds the risks that the formula's own tests run."""
        reals = self._reals
        self._cases += 1
        if computed is expected and computed.value is not None:  # Such as an infinity.
            return True
        with suppress(UnsupportedError):
            if (gap := self._gap(scope, element, computed, expected, allowed)) and gap.top is ZERO:
                return True
        choices = (c for p in (expected, computed) if (c := _first_choice(p)) is not None)
        choice = min(choices, key=lambda c: c.marks & FLOAT, default=None)
        if choice is None or self._cases > _MOST_CASES:
            return False
        named, risks = reals.named_tests(choice)
        if _first_choice(expected) is choice:
            allowed = allowed + risks
        if named.marks & REDUCED or not all(reals.is_excused(risk, allowed, scope) for risk in risks):
            return False
        for condition, outcome in ((named, TRUE), (negate(named), FALSE)):
            inner, decide = scope.assuming(condition), Swap({choice: outcome})
            opposite = negate(choice) if outcome is TRUE else choice
            if _is_about_arguments(choice, reals.context.on_floats) and scope.proves(opposite, FAIR):
                continue
            if not inner.proves(FALSE, GLANCE):
                cells, known = Cells(inner), _equalities(held := choice if outcome is TRUE else negate(choice))
                ordered = extremes(held, computed, expected) if reals.finite else Swap({})
                own, theirs = (cells.merge(inner(known(decide(ordered(p))))) for p in (computed, expected))
                if not self._equal(inner, element, own, theirs, allowed):
                    return False
        return True


def extremes(condition: Bool, *terms: Poly) -> Swap:
    """Puts for each maximum or minimum of two floats the one that it is, where a condition says which is larger."""
    if (test := order(condition)) is None:
        return Swap({})
    swaps = {}
    for x, (name, which) in product(results(*terms), (("min", test.low), ("max", test.high))):
        if x.bits.atom and {*(step(x, name) or ())} == {test.low, test.high}:
            swaps[x.bits.atom] = which.bits
    return Swap(swaps)


def _equalities(condition: Bool) -> Substitution:
    """Puts a number for a float parameter that is neither below nor above it."""
    held = [atom for c in condition.conjuncts if (atom := (c.poly + 1).atom) and c is le(1, atom.poly)]
    tests = [test for atom in held if (test := as_test(atom)) and not test.strict and not atom.data.meaning.flags]
    values = {}
    for _, (a, type_), (b, _) in (test for test in tests if (False, test.high, test.low) in tests):
        if type_ and b.value is not None and a.atom and a.atom.kind == "var":
            sign = 1 << type_.bits - 1
            values[a.atom] = b if b.value % sign else ite(eq(a, 0), ZERO, const(sign))  # Zero has two patterns.
    return Substitution(values)


def _is_about_arguments(condition: Bool, stated: Bool) -> bool:
    """Whether it only compares those that the contract speaks of, in which nothing is rounded."""
    return (
        stated is not TRUE
        and all(as_test(atom) or atom.kind == "var" for atom in atoms([condition]))
        and not condition.free & ~stated.free
    )


def _first_choice(p: Poly) -> Bool | None:
    inner = atoms([p], lambda atom: is_operation(atom) or atom.kind in ("div", "mod", "ite"))
    return min((atom.data for atom in inner if atom.kind == "ite"), key=lambda c: c.marks & FLOAT, default=None)


def _is_index_as_float(atom: Atom) -> bool:
    """A conversion of an integer that is no data."""
    if not is_operation(atom) or len(atom.args) != 1 or atom.args[0].marks & OPAQUE:
        return False
    return [operand.type for operand in operands(atom)] == [None]


class Cells:
    """Gives one name to the cells whose offsets are equal but spelt differently, and to such indices as floats."""

    def __init__(self, scope: Scope, evaluate: Callable[[Poly], Poly] = lambda p: p) -> None:
        self._scope, self._evaluate = scope, evaluate
        self._seen: list[Atom] = []
        self._own: list[Atom] = []

    def merge(self, term: Poly) -> Poly:
        self._seen, self._own = self._seen + self._own, []
        return Replacement(CELL | FLOAT, self._name)(term)

    def _name(self, atom: Atom) -> Poly | None:
        if not (_is_index_as_float(atom) or (atom.kind == "apply" and atom.data.marks & CELL)):
            return None
        if is_operation(atom):
            alike = [other for other in (*self._seen, *self._own) if is_operation(other)]
        else:
            alike = [other for other in self._seen if other.data is atom.data]
        gaps = {other: expand(atom.args[0] - other.args[0]) for other in alike}
        for other, gap in sorted(gaps.items(), key=lambda pair: len(pair[1].terms)):
            if (
                gap is ZERO
                or expand(self._evaluate(gap)) is ZERO
                or (gap.value is None and len(gaps) < 16 and self._scope.proves(eq(gap, 0), BRIEF))
            ):
                return apply(atom.data, other.args[0], *atom.args[1:])
        self._own.append(atom)
        return None
