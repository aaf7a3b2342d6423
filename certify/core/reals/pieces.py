"""Writes a sum or a maximum that a kernel computes as its terms, each over the iterations and threads that give one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from certify.core.events import Accumulation, Dot, Read
from certify.core.marks import CARRIED, CELL, DOT, FLOAT, PARTIAL, READ, SHUFFLED
from certify.core.memory.routes import Flow
from certify.core.model.floats import as_choice
from certify.core.order.instances import instance_of
from certify.core.reals import atomics
from certify.core.reals.induction import Induction, half_register
from certify.core.reals.monoids import Lift, Monoid, Piece
from certify.core.reals.network import Network, Share
from certify.core.reals.products import product
from certify.core.reals.ratios import UnsupportedError
from certify.core.reals.reading import Step, is_activation, read
from certify.core.reals.rescaling import Rescaling, Rewrite
from certify.smt.budget import TooLargeError
from certify.smt.logic import both, every, flag, ite, le, negate
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.terms import FALSE, TRUE, ZERO, Atom, Poly, variables
from certify.spec.types import F32

_MOST_PIECES = 2000


class Pieces:
    def __init__(self, flow: Flow, rewrite: Rewrite) -> None:
        self._flow, self._context, self._rewrite = flow, flow.context, rewrite
        self._sources, self._tactics = flow.memory.trace.sources, flow.context.tactics.sums
        self._networks, self._induction = {deep: Network(flow, deep) for deep in (True, False)}, Induction(flow.context)
        self._rescaling = Rescaling(flow, self._induction, rewrite, self.of)
        self.heads = self._induction.heads
        self._whole, self._found = ZERO, dict[object, list[Piece]]()

    def of(self, p: Poly, monoid: Monoid, scope: Scope) -> list[Piece]:
        """Raises UnsupportedError."""
        if (key := (p, monoid, scope, *self.heads)) not in self._found:
            try:
                self._found[key] = self._followed(p, monoid, scope)
            except TooLargeError:
                raise UnsupportedError from None
        if len(self._found[key]) > _MOST_PIECES:
            raise UnsupportedError
        return self._found[key]

    def start(self, whole: Poly) -> None:
        """On a new value, in which a tactic may find by what a sum is scaled."""
        self._whole, self._found = whole, {}

    def _followed(self, p: Poly, monoid: Monoid, scope: Scope) -> list[Piece]:
        """If the tables for all the levels of a reduction are too large, they are made a level at a time."""
        try:
            shares, split = (
                self._networks[True].shares(p, monoid, scope) if p.marks & (READ | SHUFFLED) else None,
                self._local,
            )
        except TooLargeError:
            shares, split = self._networks[False].shares(p, monoid, scope), self.of
            if shares is None or any(share.node.term.marks & SHUFFLED for share in shares):
                raise
        return self._local(p, monoid, scope) if shares is None else list(self._shared(shares, scope, split))

    def _shared(self, shares: Sequence[Share], scope: Scope, split: atomics.Split) -> Iterator[Piece]:
        # The terms may be another thread's, of which the scope says nothing.
        anyone = self._context.threads.assuming(*(c for c in scope.known if not c.free & self._context.small))
        threads = self._context.thread_variables
        for (term, monoid, lifts, guard), values, member, condition, givers in shares:
            term = Substitution({v: x for v, x in values.items() if x.value is not None and v not in threads})(term)
            own = all(v.poly is value for v, value in values.items())
            for piece in split(term, monoid, scope.assuming(condition) if own else anyone.assuming(givers)):
                piece = piece.put(values, both(guard, condition), *variables(member.free))
                for lift in reversed(lifts):
                    piece = replace(piece, term=lift(piece.term))
                yield piece

    def _local(self, p: Poly, monoid: Monoid, scope: Scope) -> list[Piece]:
        """The addends that a tactic finds alike are taken as one, with an index."""
        found, pieces = list(addends(p, monoid)), []
        groups: dict[object, list[Poly]] = {}
        labels = iter(self._tactics.alike(self._flow, [term for term, _, _ in found]))
        for k, (term, own, lifts) in enumerate(found):
            label = next(labels, None)
            groups.setdefault((k if label is None else (label,), own, lifts), []).append(term)
        for (_, own, lifts), terms in groups.items():  # type: ignore[misc]
            link = self._flow.counter(len(terms), p.free | scope.hypothesis.free)
            for piece in self._addend(self._flow.picker.pick(link, terms) if link.free else terms[0], own, scope):
                for lift in reversed(lifts):
                    piece = replace(piece, term=lift(piece.term))
                pieces.append(piece.put({}, TRUE, *variables(link.free)))
        return pieces

    def _addend(self, p: Poly, monoid: Monoid, scope: Scope) -> list[Piece]:
        self._context.solver.tick()
        if (p := self._flow.picker.plain(p)) in self.heads:
            return [Piece(p)]
        if p.marks & CARRIED and (scaled := self._rescaling.pieces(p, self._whole, monoid, scope)) is not None:
            return scaled
        if (choice := as_choice(p)) and not (p.marks & PARTIAL and is_activation(*choice)):
            return self._chosen(p, monoid, scope)
        atom = p.atom if monoid.fits(p) else None
        match atom and (self._sources.get(atom.data) if atom.kind == "apply" else half_register(self._sources, atom)):
            case Accumulation() as source if atom:
                split = partial(self._of_register, source, monoid)
                if (opened := self._induction.pieces(atom, source, monoid, split, scope)) is not None:
                    return opened
            case Dot() as source if atom and atom.marks & DOT and monoid.kind == "sum" and _adds_in(source, monoid):
                return self._products(atom, source, monoid, scope)
            case Read() as source if atom and atom.marks & READ:
                if (counted := atomics.loaded(self._flow, atom, source, monoid, scope, self.of)) is not None:
                    return counted
        # Tables do not follow a load whose writer depends on the block, as one from a peer may.
        if atom and (stored := self._flow.definition(atom)) and stored.marks & (CARRIED | READ | SHUFFLED) == CARRIED:
            return self.of(stored, monoid, scope)
        term = self._rewrite(*monoid.real(p), scope)
        return self._scaled(term, monoid, scope) or [Piece(term)]

    def _of_register(self, source: Accumulation, monoid: Monoid, put: Substitution | None, scope: Scope) -> list[Piece]:
        return self.of(source.following if put is None else put(source.first), monoid, scope)

    def _products(self, atom: Atom, dot: Dot, monoid: Monoid, scope: Scope) -> list[Piece]:
        (link,) = variables(self._flow.counter(dot.kind[0].shape[2], atom.free | scope.hypothesis.free).free)
        args, member = (atom.args[:-1], {dot.index: atom.args[-1]}) if dot.index else (atom.args, {})
        own = instance_of(self._context, dot.point, args, member)
        term = self._rewrite(*monoid.real(own.put(product(self._flow, dot, link))), scope)
        # Its value is only ever used where the instruction was executed.
        return [Piece(term, TRUE, (link,), every(c for c in own.facts.conjuncts if not c.free & self._context.small))]

    def _chosen(self, p: Poly, monoid: Monoid, scope: Scope) -> list[Piece]:
        test, yes, no = as_choice(p) or (TRUE, p, p)
        condition = le(1, self._rewrite(flag(test), None, scope))
        if (plain := scope(condition)) in (TRUE, FALSE):
            return self.of(yes if plain is TRUE else no, monoid, scope)
        first, second = (Counter(self.of(side, monoid, scope)) for side in (yes, no))
        shared = first & second
        if (
            condition.marks & (FLOAT | CELL)
            and first
            and second
            and not shared
            and all(x == Piece(x.term) for x in first + second)
        ):
            return [Piece(ite(condition, *(monoid.total(own.elements()) for own in (first, second))))]
        sides = ((shared, TRUE), (first - shared, condition), (second - shared, negate(condition)))
        return [piece.under(c) for pieces, c in sides for piece in pieces.elements()]

    def _scaled(self, p: Poly, monoid: Monoid, scope: Scope) -> list[Piece] | None:
        """A partial sum times a factor is the sum of its terms times that factor."""
        found = read(monoid.real(p)) if monoid.kind == "sum" and p.marks & PARTIAL else None
        if not isinstance(found, Step) or found.name not in ("mul", "div"):
            return None
        name, args = found.name, [operand.bits for operand in found.operands]
        marks = CARRIED | DOT if p.marks & (CARRIED | DOT) else PARTIAL
        at = 0 if args[0].marks & marks else 1
        if args[1 - at].marks & marks or (at and name == "div"):
            return None
        # The factor is applied even where there is no term, so a zero stands in to keep its risks.
        pieces = [*(self.of if marks is PARTIAL else self._local)(args[at], monoid, scope), Piece(ZERO)]
        return [piece.scaled(monoid, name, args[1 - at]) for piece in pieces]


def _adds_in(dot: Dot, monoid: Monoid) -> bool:
    return monoid.type.is_integer if dot.kind[2].type.is_integer else monoid.type == F32


def addends(p: Poly, monoid: Monoid, lifts: tuple[Lift, ...] = ()) -> Iterator[tuple[Poly, Monoid, tuple[Lift, ...]]]:
    pending, count = [(p, monoid, lifts)], 0
    while pending:
        p, monoid, lifts = pending.pop()
        if (count := count + 1) > 64 * _MOST_PIECES:
            raise UnsupportedError
        if parts := monoid.parts(p := monoid.normal(p)):
            pending += ((x.term, x.monoid, (*lifts, x.lift) if x.lift else lifts) for x in reversed(parts))
        elif p is not monoid.identity:
            yield p, monoid, lifts
