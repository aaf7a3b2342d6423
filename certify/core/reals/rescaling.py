"""Checks the invariant of a rescaled sum, as in online softmax: `sum * 2 ** (shift * rate)` only gains terms.

A tactic writes each step of that product as a sum, and the normal form over the reals decides whether it is right. The
shift is usually a running maximum, which starts at minus infinity, so these steps also show that no NaN comes out.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce

from certify.core.events import Accumulation
from certify.core.marks import CARRIED, PARTIAL, READ, SHUFFLED
from certify.core.memory.routes import Flow
from certify.core.reals.atomics import Split
from certify.core.reals.equality import Equality
from certify.core.reals.extended import ExtendedReals
from certify.core.reals.induction import Induction, arguments
from certify.core.reals.monoids import Monoid, Piece
from certify.core.reals.proposals import Register, Weighted
from certify.core.reals.ratios import UnsupportedError
from certify.core.reals.reading import Real
from certify.smt.logic import ite
from certify.smt.rewrite import Substitution, Swap
from certify.smt.scope import Scope
from certify.smt.terms import ZERO, Poly, mask, variable
from certify.spec.types import Type

Rewrite = Callable[[Poly, Type | None, Scope], Poly]
"""Follows the loads and reductions inside a term. Without a type, the term is an integer."""


class Rescaling:
    def __init__(self, flow: Flow, induction: Induction, rewrite: Rewrite, split: Split) -> None:
        self._context, self._induction, self._rewrite = flow.context, induction, rewrite
        self._flow, self._split = flow, split
        self._trace, self._tactics = flow.memory.trace, flow.context.tactics.sums
        self._open: list[tuple[Poly, Poly, Poly]] = []

    def pieces(self, p: Poly, whole: Poly, monoid: Monoid, scope: Scope) -> list[Piece] | None:
        """The terms of a value, if some shift makes it such a sum."""
        wanted = monoid.kind == "sum" and monoid.type.is_float
        for shift, rate in self._tactics.shifts(self._trace, p, whole, monoid) if wanted else ():
            with suppress(UnsupportedError):
                # Nothing is divided by 0 here: the factor is in each term, and so is later shown to be a real.
                factor = power(monoid, monoid.make("neg", self._rewrite(shift, monoid.type, scope)), rate)
                if (
                    not rate.free & ~self._context.fixed
                    and not rate.marks & PARTIAL
                    and not factor.marks & (CARRIED | READ | SHUFFLED)
                ):
                    pieces = [*self._weighted(p, shift, rate, monoid, scope), Piece(ZERO)]
                    return [piece.scaled(monoid, "mul", factor) for piece in pieces]
        return None

    def _weighted(self, p: Poly, shift: Poly, rate: Poly, monoid: Monoid, scope: Scope) -> list[Piece]:
        """The terms of `p * 2 ** (shift * rate)`, where `p` is finite, and the shift is or else is minus infinity."""
        p, shift = monoid.normal(p), monoid.normal(shift)
        for proposal in self._tactics.weighted(self._flow, p, shift, rate, monoid):
            with suppress(UnsupportedError):
                return self._checked(proposal, p, shift, rate, monoid, scope)
        raise UnsupportedError

    def _checked(
        self, proposal: Weighted, p: Poly, shift: Poly, rate: Poly, monoid: Monoid, scope: Scope
    ) -> list[Piece]:
        type_, weight = monoid.type, partial(power, monoid, rate=rate)
        inputs = {x.atom: self._rewrite(x, type_, scope) for x in proposal.inputs if x.atom and monoid.fits(x)}
        sums = {x.atom: variable("sum", 0, type_.greatest).poly for _, x in proposal.sums if x.atom and monoid.fits(x)}
        follow, reals = Swap(inputs | sums), ExtendedReals(self._context)
        pieces = [Piece(follow(term), follow(guard)) for guard, term in proposal.terms]
        parts = [ite(piece.guard, piece.term, ZERO) for piece in pieces]
        for guard, part in ((follow(guard), part) for guard, part in proposal.sums if part.atom in sums):
            # It is finite if its terms are, and each of those is read as a real later.
            reals.declare(Real(follow(part), type_), low=False)
            parts.append(ite(guard, monoid.make("mul", follow(part), factor := weight(follow(shift))), ZERO))
            found = [*self._split(part, monoid, scope), Piece(ZERO)]
            pieces += (x.scaled(monoid, "mul", factor).under(guard) for x in found)
        if any(
            x.term.marks & CARRIED or x.guard.marks & CARRIED or mask([x.term, x.guard]) & mask(sums.values())
            for x in pieces
        ):
            raise UnsupportedError
        for guard, own in proposal.registers:
            pieces += (x.under(guard) for x in self._opened(own, rate, monoid, scope))
            reals.declare(Real(own.total, type_), low=False)
            reals.declare(Real(own.shift, type_), low=True)
            parts.append(ite(guard, monoid.make("mul", own.total, weight(own.shift)), ZERO))
        product = follow(monoid.make("mul", p, weight(shift)))
        if not Equality(reals).holds(scope, type_, product, reduce(monoid.combine, parts, ZERO)):
            raise UnsupportedError
        return pieces

    def _opened(self, register: Register, rate: Poly, monoid: Monoid, scope: Scope) -> list[Piece]:
        """The same for two registers of one loop, in one iteration."""
        total, shift, head = register
        if (total, shift, rate) in self._open:
            return [Piece(total)]
        own, other = (
            self._trace.sources.get(x.atom.data) if x.atom and monoid.fits(x) else None for x in (total, head)
        )
        if not (total.atom and head.atom and isinstance(own, Accumulation) and isinstance(other, Accumulation)):
            raise UnsupportedError
        # Only in which register of a bundle it is may the head differ from the arbitrary thread's own.
        member = Substitution({v: arg for v, arg in arguments(other, head.atom).items() if v is other.index})
        first, following, counter = member(other.first), member(other.following), own.point.counters[-1]
        if own.point is not other.point or member(other.head) is not head or total in self._induction.heads:
            raise UnsupportedError
        if (
            mask([head, first, following]) & ~(own.head.free | self._context.fixed)
            or mask(member.values.values()) & counter.free
        ):
            raise UnsupportedError
        evaluate = self._flow.memory.tables.evaluation()
        if evaluate(Substitution(arguments(own, total.atom))(head)) is not evaluate(shift):
            raise UnsupportedError

        def split(put: Substitution | None, inner: Scope) -> list[Piece]:
            if put:
                return self._weighted(put(own.first), put(first), rate, monoid, inner)
            self._open.append((own.head, head, rate))
            try:
                return self._weighted(own.following, following, rate, monoid, inner)
            finally:
                self._open.pop()

        if (pieces := self._induction.pieces(total.atom, own, monoid, split, scope, (head, rate))) is None:
            raise UnsupportedError
        return pieces


def power(monoid: Monoid, exponent: Poly, rate: Poly) -> Poly:
    return monoid.make("ex2", monoid.make("mul", exponent, rate))
