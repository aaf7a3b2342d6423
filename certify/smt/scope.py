"""Reasons under a hypothesis: decides conditions by the cheapest means that works, and simplifies terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from math import prod
from typing import TypeVar

from certify.smt.digits import WIDE, div, mod, multiples
from certify.smt.hints import division, enumeration, inequalities
from certify.smt.logic import below, both, eq, every, ite, minimum, negate, nonnegative, some, without, zero
from certify.smt.models import Model
from certify.smt.ranges import Ranges
from certify.smt.reciprocals import quotients
from certify.smt.rewrite import Rewriter, Substitution, Swap, rebuild
from certify.smt.solver import BRIEF, GLANCE, NORMAL, UNSAT, Answer, Solver
from certify.smt.sums import expand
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
    poly,
    quotient,
    shortcuts,
)

SMALL = 1 << 20
"""The most combinations of values that are worth enumerating."""
_MOST_JOINS = 12
Found = TypeVar("Found")


def combinations(leaves: Iterable[Atom]) -> float:
    return prod(leaf.hi - leaf.lo + 1 for leaf in leaves)


class Scope(Rewriter):
    """Calling a scope on a term gives a simpler one that is equal to it wherever the hypothesis holds."""

    def __init__(self, solver: Solver, hypothesis: Bool = TRUE, thorough: bool = True) -> None:
        super().__init__()
        self.solver, self.hypothesis = solver, hypothesis
        self.thorough = thorough
        """Simplification may ask Z3 whether a value wraps."""
        self._family: dict[tuple[Bool, bool], Scope] = {}
        self._depth = 0

    def assuming(self, *conditions: Bool, thorough: bool | None = None) -> Scope:
        key = both(self.hypothesis, *conditions), self.thorough if thorough is None else thorough
        if key == (self.hypothesis, self.thorough):
            return self
        if key not in self._family:
            self._family[key] = scope = Scope(self.solver, *key)
            scope._family = self._family
        return self._family[key]

    @cached_property
    def known(self) -> dict[Bool, None]:
        """The hypothesis, with each alternative that is the last one left."""
        known = dict.fromkeys(self.hypothesis.conjuncts)
        for part in self.hypothesis.conjuncts:
            if part.kind == "any":
                left = [p for p in part.parts if not all(c in known for c in negate(p).conjuncts)]
                if len(left) == 1:
                    known.update(dict.fromkeys(left[0].conjuncts))
        return known

    @cached_property
    def ranges(self) -> Ranges:
        facts = [c.poly for c in self.known if c.kind in ("ge", "eq")]
        facts += [-c.poly for c in self.known if c.kind == "eq"]
        apart = {side for c in self.known if c.kind == "ne" for side in (c.poly, -c.poly)}
        for fact in facts if apart else ():  # It grows as it is read.
            facts += [fact - 1] * (fact in apart)
        return Ranges(facts)

    @cached_property
    def multiples(self) -> list[tuple[Monomial, int]]:
        """Products of variables that a number is known to divide."""
        atoms = (
            (-c.poly).atom or (c.poly.atom if c.kind == "eq" else None) for c in self.known if c.kind in ("eq", "ge")
        )
        found = (atom.args for atom in atoms if atom and atom.kind == "mod" and atom.args[1].value)
        return [(m, step.const) for p, step in found for m, c in p.terms.items() if len(p.terms) == c == 1 < len(m)]

    def holds(self, goal: Bool) -> bool:
        """Whether the goal plainly follows. No means only that it is not plain."""
        if goal is TRUE or goal in self.known or self.hypothesis is FALSE:
            return True
        if not shortcuts() or self.ranges.contradictory:
            return shortcuts()
        shown, p = self.ranges.nonnegative, goal.poly
        match goal.kind:
            case "ge":
                return shown(p)
            case "eq":
                return expand(p) is ZERO or (shown(p) and shown(-p))
            case "ne":
                return shown(p - 1) or shown(-1 - p)
        return (all if goal.kind == "all" else any)(map(self.holds, goal.parts))

    def _holds_by_cases(self, goal: Bool) -> bool:
        splits = [c for c in self.known if c.kind == "any" and len(c.parts) == 2 and c.free & goal.free][-2:]
        return goal.kind == "ge" and any(all(self.assuming(p).holds(goal) for p in c.parts) for c in splits)

    def _holds_by_axes(self, p: Poly, effort: int) -> bool:
        """That `p` is at least 0. An offset with many axes is too much for Z3, but the index on each one is not."""
        for stride, rows, rest in next(inequalities.splits(p, self.ranges), ()):
            is_split = expand(stride * rows + rest) is expand(p)
            if is_split and all(self.proves(nonnegative(part), effort) for part in (stride, rest, rows)):
                return True
        return False

    def proves(self, goal: Bool, effort: int = NORMAL) -> bool:
        return self.refute(goal, effort, wanted=False) is UNSAT

    def refute(self, goal: Bool, effort: int = NORMAL, wanted: bool = True) -> Answer:
        """Looks for a case in which the hypothesis holds and the goal does not. It may not be `wanted` for itself."""
        self.solver.tick()
        whole = goal
        goal = every([part for part in goal.conjuncts if not (self.holds(part) or self._holds_by_cases(part))])
        deep = (part for part in goal.conjuncts if part.kind == "ge" and inequalities.has_many_axes(part.poly))
        goal = without(goal, takewhile(lambda part: self._holds_by_axes(part.poly, min(effort, BRIEF)), deep))
        failure = _with_equals_alike(both(self.hypothesis, negate(goal)))
        if failure is FALSE or (shortcuts() and failure.marks & TABULAR and _enumerates_to_false(failure)):
            answer = UNSAT
        else:
            answer = self.solver.check(failure, effort, wanted)
        if self.solver.ledger and answer is UNSAT:
            self.solver.ledger.lemma(self.hypothesis, whole)
        return answer

    def example(self) -> Answer:
        """A case in which the hypothesis holds."""
        if not self.hypothesis.marks & OPAQUE and Model()(self.hypothesis) is TRUE:
            return Answer("sat", Model())
        return self.solver.check(self.hypothesis)

    def touches(self, term: Atom | Poly | Bool) -> bool:
        return isinstance(term, Bool) or bool(term.marks & COMPOUND)

    def condition(self, b: Bool) -> Bool:
        if b in self.known or negate(b) in self.known:
            return TRUE if b in self.known else FALSE
        if b.kind == "any":
            return some([self(part) for part in b.parts])
        if b.kind == "all":
            return self._in_turn(b.parts)
        b = super().condition(b)
        if b.kind in ("eq", "ne"):
            b = self.zero(b.poly) if b.kind == "eq" else negate(self.zero(b.poly))
        if b.kind in ("all", "any"):
            return b
        return TRUE if self.holds(b) else FALSE if self.holds(negate(b)) else b

    def _in_turn(self, parts: Sequence[Bool]) -> Bool:
        """A conjunct that may wrap is simplified with the help of those that cannot."""
        plain = every([self(part) for part in parts if not part.marks & COMPOUND])
        return both(plain, *[self._branch(plain)(part) for part in parts if part.marks & COMPOUND])

    def _branch(self, condition: Bool) -> Scope:
        """A scope that may assume the condition. Nesting is cut short, or a chain of choices would cost its square."""
        if self._depth >= 2 or condition is TRUE:
            return self
        fresh = (both(self.hypothesis, condition), self.thorough) not in self._family
        scope = self.assuming(condition)
        if fresh and scope is not self:
            scope._depth = self._depth + 1
        return scope

    def atom(self, atom: Atom) -> Poly:
        self.solver.tick()
        if atom.kind == "var":
            return atom.poly
        if atom.kind == "ite":
            condition = self(atom.data)
            if condition in (TRUE, FALSE):
                return self(atom.args[condition is FALSE])
            return ite(condition, self._branch(condition)(atom.args[0]), self._branch(negate(condition))(atom.args[1]))
        if atom.kind == "apply" and atom.data.binds:
            outside = every(c for c in self.hypothesis.conjuncts if not c.free & atom.data.binds)
            scope = self if outside is self.hypothesis else Scope(self.solver, outside, self.thorough)
            domain = scope(atom.args[0])
            return rebuild(atom, [domain, scope.assuming(nonnegative(domain - 1))(atom.args[1])])
        args = [self(arg) for arg in atom.args]
        if atom.kind == "min":
            return self._unless_stubborn(self._lesser, *args) or minimum(*args)
        for condition, whole in quotients(args[0], args[1], self.ranges.interval) if atom.kind == "div" else ():
            if self.holds(condition) or (self.thorough and self.proves(condition, GLANCE)):
                return self(whole)
        for product, step in self.multiples if atom.kind == "mod" and args[1].value else ():
            terms, divisor = args[0].terms, args[1].const
            args[0] = poly({m: c for m, c in terms.items() if quotient(m, product) is None or c * step % divisor})
        if atom.kind in ("div", "mod"):
            suspect = args[1].value is None or args[1].value >= WIDE
            if suspect and (split := self._unless_stubborn(self.divide, *args)):
                return split[atom.kind == "mod"]
        return rebuild(atom, args, self.ranges.interval)

    def _unless_stubborn(self, attempt: Callable[[Poly, Poly], Found | None], a: Poly, b: Poly) -> Found | None:
        """Gives up on what has often failed under the same facts about its own variables, as a tile's place does."""
        own = every(c for c in self.known if not c.free & ~(a.free | b.free))
        key, failures = (attempt.__name__, a, b, own, self.thorough), self.solver.failures
        if failures[key] < self.solver.patience and (found := attempt(a, b)):
            return found
        failures[key] += 1
        return None

    def _lesser(self, a: Poly, b: Poly) -> Poly | None:
        return a if self.ranges.nonnegative(b - a) else b if self.ranges.nonnegative(a - b) else None

    def divide(self, p: Poly, divisor: Poly) -> tuple[Poly, Poly] | None:
        """The quotient and remainder, if they can be had without dividing by the whole divisor."""
        if self.ranges.of_divisor(divisor)[0] <= 0:
            return None
        whole, rest = multiples(p, divisor)
        carries = division.carries(rest, self.ranges.interval(rest), divisor)
        for carry in carries:
            if self.holds(below(rest - divisor * carry, divisor)):
                return whole + carry, rest - divisor * carry
        worthwhile = self.thorough and carries and division.may_fit(whole, rest, divisor, self.ranges)
        effort = BRIEF if divisor.value is None and inequalities.has_many_axes(p) else GLANCE
        if worthwhile and self.proves(below(rest - divisor * carries[0], divisor), effort):
            return whole + carries[0], rest - divisor * carries[0]
        for stride in division.strides(rest, divisor):
            count, left = multiples(divisor, stride)
            if left is ZERO and (split := self.divide(rest, stride)):  # The stride is positive, and so the count is.
                return whole + self(div(split[0], count)), self(mod(split[0], count)) * stride + split[1]
        return None

    def zero(self, p: Poly, strides: Sequence[Poly] = ()) -> Bool:
        """That `p` is 0, in its plainest parts."""
        return self.rejoined(self._digits_zero(p, strides))

    def rejoined(self, system: Bool) -> Bool:
        """The same equations, with those between the digits of two numbers as one between the numbers."""
        for _ in range(_MOST_JOINS):
            joined = (self._joined(system, part) for part in system.conjuncts if part.kind == "eq")
            if (plainer := next((own for own in joined if own is not system), system)) is system:
                break
            system = plainer
        return system

    def _joined(self, system: Bool, part: Bool) -> Bool:
        """Where a conjunct says that two remainders agree, so do the numbers if their quotients do or they are near."""
        if (pair := _equated(part)) is None or {atom.kind for atom in pair} not in ({"div"}, {"mod"}):
            return system
        others, (x, divisor), (y, other) = without(system, [part]), pair[0].args, pair[1].args
        if pair[0].kind == "div":  # The hypothesis may be what says that the remainders agree.
            agree = divisor is other and divisor.value is None and self.holds(eq(mod(x, divisor), mod(y, divisor)))
            return both(others, self._digits_zero(x - y, ())) if agree else system
        put = Swap({a: b.poly for a, b in filter(None, map(_equated, others.conjuncts))})
        if put(divisor) is not put(other):
            return system
        gap, high = put(x) - put(y), self(div(x, divisor)) - self(div(y, other))
        quotients = every(c for c in others.conjuncts if (own := _equated(c)) and own[0].kind == "div")
        is_linear = self.thorough and divisor.value and not high.free & ~quotients.free
        is_implied = all(c in others.conjuncts for c in zero(high).conjuncts)
        if is_implied or (is_linear and Scope(self.solver, quotients).proves(zero(high), GLANCE)):
            spare = zero(high).conjuncts if divisor is other and is_implied else ()
            return both(without(others, spare), self._digits_zero(x - y, ()))
        # Two numbers with one quotient are near, and so are two that differ by as much.
        pairs = (own for own in map(_equated, others.conjuncts) if own and own[0].kind == own[1].kind == "div")
        near = (u.args[0] - v.args[0] for u, v in pairs if put(u.args[1]) is put(v.args[1]) is put(divisor))
        if any(put(expand(x - y - own * sign)) is ZERO for own in near for sign in (1, -1)):
            return both(others, self._digits_zero(x - y, ()))
        if divisor.value is None and self.holds(below(gap + divisor - 1, divisor * 2 - 1)):
            return both(others, self._digits_zero(gap, ()))
        return system

    def _digits_zero(self, p: Poly, strides: Sequence[Poly]) -> Bool:
        """That `p` is 0, as one equation for each digit: `s * a + b` with `|b| < s` is 0 only if both are."""
        if expand(p) is ZERO:
            return TRUE
        plain = zero(p)
        if plain.kind == "all":
            return every(self._digits_zero(part.poly, strides) if part.kind == "eq" else part for part in plain.parts)
        if plain.kind != "eq":
            return plain
        p = plain.poly
        for radix in division.radices(p, strides):
            high, low = multiples(p, radix)
            if high.value is not None:
                continue
            if radix.value is None:
                radix, high = radix * high.content(), high.exactly(high.content())
            for carry in (0, 1) if radix.value and low.const else (0,):
                rest = low - radix * carry
                fits = both(nonnegative(radix - 1 - rest), nonnegative(radix - 1 + rest))
                if self.holds(fits) or (radix in strides and _is_linear(rest) and self.proves(fits, GLANCE)):
                    outer = division.counted_in(radix, strides)
                    return both(self._digits_zero(high + carry, outer), self._digits_zero(rest, strides))
        return plain


def _equated(b: Bool) -> tuple[Atom, Atom] | None:
    """The two atoms that a condition says are equal, the newer first."""
    pair = sorted((m[0] for m in b.poly.terms if len(m) == 1 and b.kind == "eq"), key=lambda atom: -atom.serial)
    return (pair[0], pair[1]) if len(pair) == 2 and b is eq(pair[0].poly, pair[1].poly) else None


def _with_equals_alike(b: Bool) -> Bool:
    """The same condition. Of two variables that it equates, one stands for both elsewhere, so products agree."""
    pairs = {c: pair for c in b.conjuncts if (pair := _equated(c)) and pair[0].kind == pair[1].kind == "var"}
    if not pairs or not shortcuts():
        return b
    return both(*pairs, Substitution({new: old.poly for new, old in pairs.values()})(without(b, pairs)))


def _is_linear(p: Poly) -> bool:
    return all(len(monomial) < 2 for monomial in p.terms)


def _enumerates_to_false(condition: Bool) -> bool:
    """Tries every value of the small variables, in as many conjuncts as can be afforded."""
    needs, groups = enumeration.plan(condition, combinations, SMALL)
    if not (needs := {c: needs[c] for c in condition.conjuncts if c in needs}):
        return False
    from certify.smt.tables import contradictory

    return contradictory(needs, groups, 4 * SMALL)
