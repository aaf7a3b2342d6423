"""Guesses the invariant of a sum of exponentials that is rescaled whenever a running maximum grows.

With `e(z)` for `2 ** (z * rate)`, each term of such a sum has a factor `e(x - m)`, so `e(m)` times it has `e(x)`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from certify.core.events import Accumulation, Trace
from certify.core.marks import CARRIED, CELL, DOT, PARTIAL, READ, REDUCED, SHUFFLED
from certify.core.memory.routes import Flow
from certify.core.model.floats import as_choice
from certify.core.reals.equality import extremes
from certify.core.reals.induction import arguments
from certify.core.reals.monoids import Monoid
from certify.core.reals.proposals import Register, Weighted
from certify.core.reals.ratios import UnsupportedError
from certify.core.reals.reading import Real, read, results, step
from certify.core.reals.rescaling import power
from certify.smt.logic import both, negate
from certify.smt.rewrite import Substitution, Swap, atoms
from certify.smt.terms import FALSE, TRUE, ZERO, Bool, Poly, const
from certify.spec.floats import to_bits

_MOVED = DOT | READ | SHUFFLED


class _Power(NamedTuple):
    """`e(top - bottom)`, all in floats of one type."""

    top: Poly
    bottom: Poly
    rate: Poly


class _Share(NamedTuple):
    """A term, a register with its shift, or a `whole` sum whose terms are still to be weighted."""

    guard: Bool
    term: Poly
    shift: Poly | None = None
    whole: bool = False


def as_power(monoid: Monoid, p: Poly) -> _Power | None:
    x = monoid.real(p)
    natural = step(x, "exp")
    if (exponent := natural or step(x, "ex2")) is None:
        return None
    gap, rate = exponent[0], const(to_bits(Fraction(math.log2(math.e) if natural else 1), monoid.type))
    sides = step(gap, "sub")
    if factors := step(gap, "mul") or _fused(gap):
        *others, scale = sorted(factors, key=lambda factor: (_is_rate(factor.bits), factor.bits.value is not None))
        sides = (others[0], others[1]) if others[1:] else step(others[0], "sub")
        rate = monoid.make("mul", scale.bits, rate) if natural else scale.bits
    return _Power(sides[0].bits, sides[1].bits, rate) if sides and _is_rate(rate) else None


def _is_rate(p: Poly) -> bool:
    """It is made of literals and arguments."""
    return not p.marks & (PARTIAL | CELL | REDUCED)


def _fused(x: Real) -> tuple[Real, Real, Real] | None:
    """The three of `top * rate - bottom * rate`, as one instruction works it out."""
    *factors, last = step(x, "fma") or (x,)
    scaled = step(negated[0], "mul") if factors and (negated := step(last, "neg")) else None
    if not scaled or len(rates := {*factors} & {*scaled}) != 1:
        return None
    top, bottom = (next((own for own in pair if own not in rates), pair[0]) for pair in (factors, scaled))
    return top, bottom, rates.pop()


def powers(monoid: Monoid, *terms: Poly) -> Iterator[_Power]:
    return filter(None, (as_power(monoid, x.bits) for x in results(*terms) if x.type == monoid.type))


def shifts(trace: Trace, p: Poly, whole: Poly, monoid: Monoid) -> list[tuple[Poly, Poly]]:
    """Those that are subtracted in the value, and else the register that a step of the sum subtracts from."""
    own = []
    for atom in atoms([p], lambda atom: atom.marks & CARRIED):
        if isinstance(source := trace.sources.get(atom.data) if atom.kind == "apply" else None, Accumulation):
            put = Substitution(arguments(source, atom))
            own += [x._replace(bottom=put(x.top)) for x in powers(monoid, source.following) if x.top.marks & CARRIED]
    found = (*powers(monoid, p), *powers(monoid, whole), *own) if own else ()
    return list(dict.fromkeys((x.bottom, x.rate) for x in found))


def weighted(flow: Flow, p: Poly, shift: Poly, rate: Poly, monoid: Monoid) -> Iterator[Weighted]:
    """First with the shift as the kernel works it out, and then as the maximum that it is, which may show it finite."""
    trace = flow.memory.trace
    for follows in (True,) if shift.marks & SHUFFLED or _is_load(shift) else (False, True):
        guess = _Guess(trace, monoid, rate, [shift] * follows)
        with suppress(UnsupportedError):
            shares = guess.shares(p, shift)
            registers = [(x.guard, _register(trace, x.term, x.shift)) for x in shares if x.shift]
            terms, sums = (
                [(x.guard, x.term) for x in shares if not x.shift and x.whole is own] for own in (False, True)
            )
            if not follows or all(own.shift is not shift for _, own in registers):
                yield Weighted(terms, registers, sums, list(dict.fromkeys(guess.inputs)))


def _register(trace: Trace, total: Poly, shift: Poly) -> Register:
    source = trace.sources.get(total.atom.data) if total.atom else None
    inside = atoms([source.following]) if isinstance(source, Accumulation) and shift.atom else ()
    return Register(
        total, shift, next((atom.poly for atom in inside if shift.atom and atom.data is shift.atom.data), shift)
    )


def _is_load(p: Poly) -> bool:
    return bool(p.atom and p.atom.kind == "apply" and p.atom.data.marks & READ)


@dataclass(slots=True)
class _Guess:
    trace: Trace
    monoid: Monoid
    rate: Poly
    inputs: list[Poly] = field(default_factory=list)

    def shares(self, p: Poly, m: Poly) -> list[_Share]:
        """Of `p * e(m)`."""
        monoid = self.monoid
        p, m = monoid.normal(p), monoid.normal(m)
        if p is monoid.identity:
            return []
        if choice := as_choice(p) or (m not in self.inputs and as_choice(m)):
            return self._chosen(choice[0], p, m)
        if self._is_whole(p, m):
            self._input(m)
            return [_Share(TRUE, p, whole=True)]
        if (parts := monoid.parts(p)) and not any(part.lift for part in parts):
            return [share for part in parts for share in self.shares(part.term, m)]
        if p.atom and isinstance(self.trace.sources.get(p.atom.data), Accumulation):
            return [_Share(TRUE, p, m)]
        if (own := as_power(monoid, p)) and monoid.normal(own.bottom) is m and own.rate is self.rate:
            return [_Share(TRUE, power(monoid, self._input(own.top), self.rate))]
        factors = [factor.bits for factor in step(monoid.real(p), "mul") or ()]
        for factor, other in (factors, factors[::-1]) if factors else ():
            with suppress(UnsupportedError):
                return self._product(factor, other, m)
        if read(monoid.real(p)) == 1 or not (m.marks | p.marks) & CARRIED:
            term = power(monoid, self._input(m), self.rate)
            return [_Share(TRUE, term if read(monoid.real(p)) == 1 else monoid.make("mul", term, self._input(p)))]
        raise UnsupportedError

    def _is_whole(self, p: Poly, m: Poly) -> bool:
        """Whether it sums lanes or cells of a tile, or is what a product adds, with no register but the shift's."""
        addends = [p, *(part.term for part in self.monoid.parts(p) or ())]
        gathers = any(x.atom and x.atom.kind == "apply" and x.atom.data.marks & _MOVED for x in addends)
        gathers = gathers or (len(addends) > 1 and all(x.marks & DOT for x in addends))
        return gathers and m.atom is not None and not Swap({m.atom: ZERO})(p).marks & CARRIED

    def _product(self, factor: Poly, other: Poly, m: Poly) -> list[_Share]:
        """Either the factor rescales a sum, or the other is a weight."""
        own, known = as_power(self.monoid, factor), len(self.inputs)
        if own and self.monoid.normal(own.bottom) is m and own.rate is self.rate:
            with suppress(UnsupportedError):
                if read(self.monoid.real(other)) != 1:
                    return self.shares(other, own.top)
            del self.inputs[known:]
        elif not any(self.monoid.normal(x.bottom) is m for x in powers(self.monoid, factor)):
            raise UnsupportedError
        shares = self.shares(factor, m)
        if any(share.shift or share.whole for share in shares):
            raise UnsupportedError
        return [x._replace(term=self.monoid.make("mul", x.term, self._input(other))) for x in shares]

    def _input(self, p: Poly) -> Poly:
        self.inputs.append(p)
        return p

    def _chosen(self, condition: Bool, p: Poly, m: Poly) -> list[_Share]:
        sides_ = (Swap({condition: outcome}) for outcome in (TRUE, FALSE))
        ordered = (extremes(own, p, m) for own in (condition, negate(condition)))
        yes, no = (Counter(self.shares(*(a(b(x)) for x in (p, m)))) for a, b in zip(ordered, sides_, strict=True))
        shared = yes & no
        sides = ((shared, TRUE), (yes - shared, condition), (no - shared, negate(condition)))
        return [x._replace(guard=both(c, x.guard)) for shares, c in sides for x in shares.elements()]
