"""Rewrites what a kernel computes, with each sum and maximum that it can recognise as one term."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import get_args

from certify.core.marks import CARRIED, CELL, DOT, FLOAT, PARTIAL, READ, REDUCED, SHUFFLED
from certify.core.memory.resolve import Resolver
from certify.core.memory.routes import Flow
from certify.core.model.binders import Kind, Reduction, reduction
from certify.core.model.floats import UNROUNDED, as_choice, is_constant
from certify.core.model.regions import Region
from certify.core.reals import atomics
from certify.core.reals.equality import Equality
from certify.core.reals.matching import digit_scope
from certify.core.reals.merging import Merging
from certify.core.reals.monoids import Monoid, Piece
from certify.core.reals.pieces import Pieces
from certify.core.reals.ratios import UnsupportedError
from certify.core.reals.reading import is_operation, operands, with_operands
from certify.core.reals.reals import Reals, Risk
from certify.core.reals.reindexing import Reindexer
from certify.smt.budget import TooLargeError
from certify.smt.logic import both, eq, every, flag, ite, le, negate, some, without
from certify.smt.rewrite import Substitution, Swap, atoms
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, TRUE, ZERO, Atom, Poly, const, mask
from certify.spec import ir
from certify.spec.floats import infinity
from certify.spec.types import I32, Type

_DATA = FLOAT | REDUCED
_MOST_SPLITS, _MOST_DEPTH = 8, 400


class Normaliser:
    """Results are equal to what they stand for over the reals, wherever the scope holds.

    Unless floats are taken to be finite, it leaves every float operation as it is, and recognises only sums of
    integers. Its results then have the same bits.
    """

    def __init__(self, flow: Flow, reals: Reals, reindexer: Reindexer | None = None) -> None:
        self._exact = not reals.finite
        self._flow, self._context, self._reals = flow, flow.context, reals
        self._resolver, self._pieces = Resolver(flow, floats=True), Pieces(flow, self.rewrite)
        self.models: Sequence[Reduction] = ()
        self._found: dict[object, Poly] = {}
        self._open: set[object] = set()
        self._all: Sequence[Piece] = ()
        self._saturates = any(isinstance(s, ir.Product) and s.saturates for s in ir.walk(flow.context.kernel.body))
        self._reindexer, self._depth = reindexer or Reindexer(flow, reals), 0

    def rewrite(self, p: Poly, type_: Type | None, scope: Scope) -> Poly:
        """A float's bits, or without a type an integer."""
        if not p.marks & (CARRIED | DOT | READ | SHUFFLED | FLOAT) or self._depth > _MOST_DEPTH:
            return p
        # The registers that stay whole are in the key only so that a worse result does not hide a better.
        if (key := (p, type_, scope, *(self._pieces.heads if p.marks & CARRIED else ()))) not in self._found:
            self._depth += 1
            try:
                found = self._float(wrap(p, type_.bits, False), type_, scope) if type_ else self._integer(p, scope)
                self._found[key] = found
            finally:
                self._depth -= 1
        return self._found[key]

    def aim(self, models: Sequence[Reduction]) -> None:
        """Looks for the reductions of a formula from here on."""
        self._pieces.start(ZERO)
        self.models, self._found = models, {key: p for key, p in self._found.items() if not p.marks & (CARRIED | DOT)}

    def forget(self) -> None:
        """What it made of reductions, since it may make more of them for another spelling of the formula."""
        self._found = {key: p for key, p in self._found.items() if not p.marks & (PARTIAL | REDUCED)}

    def float_value(self, p: Poly, type_: Type, scope: Scope) -> Poly:
        self._pieces.start(p)
        return self.rewrite(p, type_, scope)

    def integer_sum(self, p: Poly, type_: Type, scope: Scope) -> Poly:
        """A term with the same low bits."""
        monoid = Monoid("sum", type_, self._context.floats, small=type_.bits == 32 and self._saturates)
        return self._recognised(p, monoid, scope) or self.rewrite(p, None, scope)

    def accumulated(self, region: Region, offset: Poly, scope: Scope) -> Poly | None:
        """What is left in an element that only atomic additions write."""
        monoid = Monoid("sum", region.element, self._context.floats)
        with suppress(UnsupportedError):
            added = atomics.added(self._flow.memory, region, offset, monoid, scope, self._pieces.of)
            return self.combined([Piece(region.cell(offset)), *added], monoid, scope)
        return None

    def _integer(self, p: Poly, scope: Scope) -> Poly:
        tests = {a: self._operands(a, scope) for a in atoms([p], lambda a: not is_operation(a)) if is_operation(a)}
        return self._resolver.refill()(Swap(tests)(p))

    def _operands(self, atom: Atom, scope: Scope) -> Poly:
        args, op = [self.rewrite(*operand, scope) for operand in operands(atom)], atom.data.meaning
        if op.source and op.source.is_integer and any(model.type is None for model in self.models):
            args = [wrap(self.integer_sum(atom.args[0], op.source, scope), op.source.bits, op.source.signed)]
        if op.flags == {"fusable"} and not self._exact:  # Over the reals it does not matter which instruction it is.
            return self._context.floats.apply(replace(op, flags=UNROUNDED), args)
        return with_operands(atom, args)

    def _float(self, p: Poly, type_: Type, scope: Scope) -> Poly:
        if not self._exact and (unmerged := self._unmerged(p, Monoid("sum", type_, self._context.floats))):
            return self.rewrite(unmerged, type_, scope)
        proposed = () if self._exact else self._context.tactics.sums.kinds(self._flow, p, type_)
        kinds = [kind for name in proposed for kind in get_args(Kind) if kind == name]
        for kind in kinds:
            if found := self._recognised(p, Monoid(kind, type_, self._context.floats), scope):
                return found
        if "minimum" in proposed and (found := self._minimum(p, Monoid("maximum", type_, self._context.floats), scope)):
            return found
        if choice := as_choice(p):
            condition = le(1, self.rewrite(flag(choice[0]), None, scope))
            is_small = self._flow.memory.tables.is_small(condition)
            scopes = (scope.assuming(c) if is_small else scope for c in (condition, negate(condition)))
            yes, no = map(self.rewrite, choice[1:], (type_, type_), scopes)
            # Loads of several widths may read one row of a tile. The choice between them then belongs in the offset.
            if is_small and all(side.marks & (PARTIAL | CELL) == CELL for side in (yes, no)):
                with suppress(TooLargeError):
                    return self._flow.picker.pick(flag(condition), [no, yes])
            return ite(condition, yes, no)
        if proposed and p.marks & SHUFFLED:
            return p  # Each of its steps would be tried again, for each lane.
        if p.atom and is_operation(p.atom):
            return self._operands(p.atom, scope)
        if p.atom and (definition := self._flow.definition(p.atom)):
            return self.rewrite(definition, type_, scope)
        # A part of a word that was moved whole shows what it is only once the word has been followed.
        moved = self._resolver.refill()(p)
        moved = moved if moved is p else self._flow.memory.tables.evaluation(scope.known)(moved)
        return moved if moved is p or moved.marks & (READ | SHUFFLED) else self.rewrite(moved, type_, scope)

    def _unmerged(self, p: Poly, monoid: Monoid) -> Poly | None:
        for measures, merger in self._context.tactics.sums.mergers(self._flow, p, monoid):
            with suppress(UnsupportedError):
                return Merging(self._flow, measures, monoid).value(p, merger)
        return None

    def _recognised(self, p: Poly, monoid: Monoid, scope: Scope) -> Poly | None:
        """A value that cannot be taken apart comes back here as its own one term, and is then followed a step."""
        if (key := (p, monoid, scope)) in self._open:
            return None
        self._open.add(key)
        try:
            return self.combined(self._pieces.of(p, monoid, scope), monoid, scope)
        except UnsupportedError:
            return None
        finally:
            self._open.remove(key)

    def _minimum(self, p: Poly, monoid: Monoid, scope: Scope) -> Poly | None:
        """As the negation of the maximum of the negations."""
        with suppress(UnsupportedError):
            pieces = self._pieces.of(p, replace(monoid, least=True), scope)
            found = self.combined([replace(x, term=monoid.negated(x.term)) for x in pieces], monoid, scope)
            return found and monoid.negated(found)
        return None

    def combined(self, pieces: Sequence[Piece], monoid: Monoid, scope: Scope) -> Poly | None:
        """The pieces as one term, unless some with bound variables are part of no reduction."""
        return self._matched(pieces, monoid, scope, closely=False) or self._matched(pieces, monoid, scope, closely=True)

    def _matched(self, pieces: Sequence[Piece], monoid: Monoid, scope: Scope, closely: bool) -> Poly | None:
        """Simplifying each term `closely`, under its own guard, takes most of the time and is seldom needed."""
        taken = reduce(or_, (piece.free for piece in pieces), scope.hypothesis.free)
        self._all = pieces = [piece.apart(taken) for piece in pieces]
        pieces = [case for piece in pieces for case in self._cases(piece, monoid, scope, closely, _MOST_SPLITS)]
        pieces, found = self._reindexer.joined(pieces, self.models, monoid, scope), list[Piece]()
        for piece in self._undominated(pieces, monoid, scope) if monoid.kind == "maximum" else pieces:
            if piece.guard is TRUE or not scope.assuming(piece.guard, piece.known).proves(FALSE, GLANCE):
                if piece.bound:
                    return None
                found.append(piece)
        # Every partial sum is of some of these terms, so none is larger than all their magnitudes together.
        is_large = monoid.small and sum(max(-x.term.lo, x.term.hi) for x in found) > I32.greatest
        return None if is_large else monoid.total(found)

    def _undominated(self, pieces: Sequence[Piece], monoid: Monoid, scope: Scope) -> list[Piece]:
        """A constant counts only where no term is there that is at least as large, as the padding of a row is not."""
        kept = list(pieces)
        for at, piece in enumerate(pieces):
            p = own.body if (own := reduction(piece.term)) and own.kind == "maximum" else piece.term
            others = (x for k, x in enumerate(kept) if k != at and not x.bound) if is_constant(p) else ()
            absent = every(negate(x.guard) for x in others if self._is_below(p, x.term, monoid, scope))
            kept[at] = piece.under(absent)
        return [piece for piece in kept if piece.guard is not FALSE]

    def _is_below(self, p: Poly, maximum: Poly, monoid: Monoid, scope: Scope) -> bool:
        """Whether a constant is no more than another, or than any term of a maximum."""
        if is_constant(maximum):
            return Equality(self._reals).holds(scope, monoid.type, monoid.combine(maximum, p), maximum)
        if (found := reduction(maximum)) is None or found.kind != "maximum":
            return False
        if reduction(found.body):
            return self._is_below(p, found.body, monoid, scope)
        if p.value == infinity(monoid.type) - 1 | 1 << monoid.type.bits - 1:  # The least finite number.
            return bool(found.body.atom and found.body.atom.kind == "apply" and found.body.atom.data.marks & CELL)
        return Equality(self._reals).holds(scope, monoid.type, monoid.combine(found.body, p), found.body)

    def _cases(self, piece: Piece, monoid: Monoid, scope: Scope, closely: bool, splits: int) -> Iterator[Piece]:
        """With choices by index in the guard, choices by data in the term, and without the terms that add nothing."""
        proposed = self._context.tactics.sums.data(piece, self.models)
        data = every(c for c in piece.guard.conjuncts if c.marks & _DATA or c in proposed)
        if data is not TRUE:  # What was known may have rested on that.
            piece = Piece(ite(data, piece.term, monoid.identity), without(piece.guard, data.conjuncts), piece.bound)
        plain = scope.assuming(thorough=False)
        evaluate = self._flow.memory.tables.evaluation(scope.known)
        guard = every([plain(evaluate(c)) for c in piece.guard.conjuncts])
        inner = plain.assuming(guard, piece.known) if closely else digit_scope(self._context, guard)
        if guard is FALSE or inner.holds(FALSE):
            return
        if pinned := {v: const(int(lo)) for v in piece.bound for lo, hi in [inner.ranges.bounds(v)] if lo == hi}:
            rest = replace(piece, bound=tuple(v for v in piece.bound if v not in pinned))
            yield from self._cases(rest.put(pinned), monoid, scope, closely, splits)
            return
        piece = replace(piece, guard=guard, term=evaluate(piece.term))
        term = self._plainer(piece, scope)
        piece = replace(piece, term=monoid.normal(inner(term) if closely else term))
        if monoid.kind == "maximum":  # It does not matter how often a term comes, as each lane's first value does.
            piece = replace(
                piece, bound=tuple(v for v in piece.bound if v.free & mask([piece.term, guard, piece.known]))
            )
        if (risks := self._risks_of_identity(piece.term, monoid)) is not None:
            if all(self._reals.is_excused(risk, ()) for risk in risks):
                return
            if piece.bound and not piece.term.free & mask(piece.bound):
                yield Piece(piece.term)  # It is kept only for its risks, which are the same every time.
                return
        choice = self._context.tactics.sums.case(piece, self._all, self.models, scope) if splits else None
        if choice is None or choice.marks & _DATA or choice.free & self._context.binders.free:
            yield piece
            return
        for condition, outcome in ((choice, TRUE), (negate(choice), FALSE)):
            decided = replace(piece, term=Swap({choice: outcome})(piece.term), guard=both(guard, condition))
            yield from self._cases(decided, monoid, scope, closely, splits - 1)

    def _plainer(self, piece: Piece, scope: Scope) -> Poly:
        """Each proposal comes with the conjuncts that it needs, so that one proof serves many pieces."""
        swaps, held = dict[Atom, Poly](), {*piece.guard.conjuncts, *piece.known.conjuncts}
        for atom, plain, needed, special in self._context.tactics.sums.plainer(self._flow, piece, scope):
            if (
                atom in swaps
                or not held.issuperset(needed.conjuncts)
                or mask([atom, plain]) & self._context.binders.free
            ):
                continue
            same, inner = eq(atom.poly, plain), scope.assuming(needed)
            cases = [(eq(v.poly, value), Substitution({v: const(value)})(same)) for v, value in special]
            cases.append((negate(some(case for case, _ in cases)), same))
            if all(inner.assuming(case).proves(goal, GLANCE) for case, goal in cases):
                swaps[atom] = plain
        return Swap(swaps)(piece.term)

    def _risks_of_identity(self, p: Poly, monoid: Monoid) -> list[Risk] | None:
        """None unless the term adds nothing wherever it runs no risk."""
        with suppress(UnsupportedError):
            if monoid.kind == "maximum":
                if not self._reals.is_minus_infinity(monoid.real(p)):
                    return None
                p = monoid.make("ex2", p)
            value, risks = self._reals.evaluate(*monoid.real(p))
            return risks if value.top is ZERO else None
        return None
