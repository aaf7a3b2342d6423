"""Decides inequalities without a solver: by intervals, and by subtracting multiples of known facts."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from math import gcd, inf

from certify.smt.digits import floor, multiples, quotient_range
from certify.smt.sums import expand
from certify.smt.terms import Atom, Bound, Interval, Monomial, Poly, interval, product, quotient, times

_STEPS = 14
_Terms = dict[Monomial, int]


class Ranges:
    """What follows quickly from some polynomials being at least 0."""

    def __init__(self, facts: Iterable[Poly]) -> None:
        self.facts = list(facts)
        self._known: dict[Atom, Interval] = {}
        self._bounds: dict[Atom, Interval] = {}
        self._about: dict[Atom, list[Poly]] = {}
        self._defined: dict[Atom, list[Poly]] = {}
        self._answers: dict[Poly, bool] = {}
        for fact in self.facts:
            if len(fact.terms) > 1 + (fact.const != 0) or any(len(m) > 1 for m in fact.terms):
                for atom in dict.fromkeys(atom for monomial in fact.terms for atom in monomial):
                    self._about.setdefault(atom, []).append(fact)
        for _ in range(3):
            if not [fact for fact in self.facts if self._narrow(fact)]:
                break
        self.contradictory = any(lo > hi for lo, hi in self._known.values()) or any(
            self.interval(fact)[1] < 0 for fact in self.facts
        )

    def interval(self, p: Poly) -> Interval:
        return interval(p.terms, self.bounds) if self._known else (p.lo, p.hi)

    def bounds(self, atom: Atom) -> Interval:
        found = self._bounds.get(atom)
        if found is None:
            lo, hi = self._known.get(atom) or (atom.lo, atom.hi)
            if self._known and atom.kind in ("div", "mod", "min", "ite"):
                least, most = _from_arguments(atom, self.interval(atom.args[0]), self.interval(atom.args[1]))
                lo, hi = max(lo, least), min(hi, most)
            found = self._bounds[atom] = lo, hi
        return found

    def _narrow(self, fact: Poly) -> bool:
        """Tightens the bounds of each atom by the most that the rest of the fact can give."""
        tops = {m: interval({m: c}, self.bounds)[1] for m, c in fact.terms.items()}
        endless = [m for m, top in tops.items() if top == inf]
        finite = sum(top for top in tops.values() if top != inf)
        changed = False
        for monomial in (endless or tops) if len(endless) < 2 else ():
            slack = int(finite - (0 if endless else tops[monomial]))  # coefficient * monomial >= -slack
            coefficient = fact.terms[monomial]
            for at, atom in enumerate(monomial):
                others: Interval = (1, 1)
                for other in monomial[:at] + monomial[at + 1 :]:
                    others = times(others, self.bounds(other))
                lo, hi = old = self.bounds(atom)
                if len(monomial) == 1 and coefficient > 0:
                    lo = max(lo, -(slack // coefficient))
                elif coefficient < 0 and (len(monomial) == 1 or (others[0] > 0 and slack >= 0)):
                    hi = min(hi, slack // (-coefficient * int(others[0])))
                if (lo, hi) != old:
                    self._known[atom], changed = (lo, hi), True
                    self._bounds.clear()
        return changed

    def nonnegative(self, p: Poly) -> bool:
        lo, hi = self.interval(p)
        if lo >= 0 or hi < 0:
            return lo >= 0
        if p not in self._answers:
            self._answers[p] = False  # Asked again from within its own search, it is not known.
            self._answers[p] = self._search((p + 1).terms) or (
                expand(p) is not p and self._search((expand(p) + 1).terms)
            )
        return self._answers[p]

    def _search(self, goal: _Terms) -> bool:
        """Looks, smallest remainder first, for multiples of facts whose removal leaves something plainly positive."""
        queue: list[tuple[int, Bound, int, _Terms]] = [(0, 0, 0, goal)]
        seen = {frozenset(goal.items())}
        if interval(goal, self.bounds)[0] > 0:
            return True
        for _ in range(_STEPS):
            if not queue:
                break
            for rest in self._reductions(heapq.heappop(queue)[-1]):
                key = frozenset(rest.items())
                if key not in seen:
                    seen.add(key)
                    lo, hi = interval(rest, self.bounds)
                    if lo > 0:
                        return True
                    if hi > 0:
                        heapq.heappush(queue, (sum(len(m) ** 2 for m in rest), -lo, len(seen), rest))
        return False

    def _reductions(self, goal: _Terms) -> Iterator[_Terms]:
        for monomial, coefficient in goal.items():
            for atom in dict.fromkeys(monomial):
                for fact in (*self._about.get(atom, ()), *self.definition(atom)):
                    for part, weight in fact.terms.items():
                        if (weight > 0) != (coefficient > 0) or atom not in part:
                            continue
                        multiplier = quotient(monomial, part)
                        if multiplier is not None and all(self.bounds(a)[0] >= 0 for a in multiplier):
                            yield _subtract(goal, abs(weight), fact, abs(coefficient), multiplier)

    def definition(self, atom: Atom) -> list[Poly]:
        """The inequalities that an atom meets by being what it is."""
        if atom not in self._defined:
            self._defined[atom] = facts = []
            if atom.kind in ("div", "mod") and self.interval(atom.args[1])[0] > 0:
                numerator, divisor = atom.args
                rest = atom.poly if atom.kind == "mod" else numerator - divisor * atom.poly
                if atom.kind == "div" or divisor.value is None:
                    facts += [rest, divisor - 1 - rest]
                if (atom.kind == "mod" or divisor.value is None) and self.interval(numerator)[0] >= 0:
                    facts.append(numerator - atom.poly)
                if atom.kind == "div" and divisor.value is None:
                    facts += [count - 1 - atom.poly for count in self._counts(numerator, divisor)]
            elif atom.kind == "min" or (atom.kind == "and" and min(arg.lo for arg in atom.args) >= 0):
                facts += [arg - atom.poly for arg in atom.args]
            elif atom.kind == "apply" and atom.data.fact:
                facts += [c.poly for c in atom.data.fact(atom).conjuncts if c.kind == "ge"]
        return self._defined[atom]

    def _counts(self, numerator: Poly, divisor: Poly) -> Iterator[Poly]:
        """Terms above a quotient, such as `rows` for `i / cols` where `i < rows * cols`."""
        found: dict[Poly, None] = {}
        for monomial, coefficient in numerator.terms.items():
            for fact in (*self._about.get(monomial[0], ()), *self.definition(monomial[0])) if monomial else ():
                weight = -fact.terms.get(monomial, 0)
                if weight > 0 and coefficient > 0:
                    limit = (fact * coefficient + numerator * weight).where(bool)
                    count = multiples(limit, divisor * weight)[0]
                    found.update(dict.fromkeys([count, count + 1] if count.value is None else []))
        return (count for count in found if self.nonnegative(divisor * count - 1 - numerator))


def _subtract(goal: _Terms, scale: int, fact: Poly, weight: int, multiplier: Monomial) -> _Terms:
    common = gcd(scale, weight)
    scale, weight = scale // common, weight // common
    rest = dict(goal) if scale == 1 else {m: c * scale for m, c in goal.items()}
    for part, coefficient in fact.terms.items():
        monomial = product(part, multiplier)
        if left := rest.get(monomial, 0) - weight * coefficient:
            rest[monomial] = left
        else:
            del rest[monomial]
    return rest


def _from_arguments(atom: Atom, a: Interval, b: Interval) -> Interval:
    if atom.kind == "ite":
        return min(a[0], b[0]), max(a[1], b[1])
    if atom.kind == "min":
        return min(a[0], b[0]), min(a[1], b[1])
    if atom.kind == "mod":
        return (0, min(b[1] - 1, a[1] if a[0] >= 0 else inf)) if b[0] > 0 else (-inf, inf)
    if divisor := atom.args[1].value:
        return floor(a[0], divisor), floor(a[1], divisor)
    return quotient_range(a, b)
