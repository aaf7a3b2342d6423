"""Opens a register that a loop only adds to: it holds what it held at first, and what each earlier iteration added."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial

from certify.core.events import Accumulation, Source
from certify.core.model.context import Context
from certify.core.reals.monoids import Monoid, Piece
from certify.core.reals.reading import unconverted
from certify.smt.digits import div, mod
from certify.smt.logic import both, eq, every, flag, le, lt
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, Atom, Function, Poly, const, remembered, variable
from certify.spec.types import U32

Split = Callable[[Substitution | None, Scope], list[Piece]]
"""The terms of the first value, with these arguments put in. For None, those of the value that follows the head."""


class Induction:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.heads: list[Poly] = []
        """The registers whose steps are being taken apart, and which stay whole in them."""
        self._steps: dict[Hashable, list[Piece] | None] = {}
        self._restarts: set[Hashable] = set()
        """Those of the steps that in the first iteration drop what the register held."""
        self._earlier: dict[Atom, Atom] = {}

    def pieces(
        self, atom: Atom, source: Accumulation, monoid: Monoid, split: Split, scope: Scope, weight: Hashable = None
    ) -> list[Piece] | None:
        """None if an iteration does more than add. `weight` tells apart the ways to split one register."""
        if (key := (source, monoid, weight)) not in self._steps:
            self._steps[key] = None
            self._steps[key] = self._step(source, monoid, split, key)
        if (steps := self._steps[key]) is None:
            return None
        values, counter = arguments(source, atom), source.point.counters[-1]
        earlier = self._earlier.setdefault(counter, variable("earlier", 0, counter.hi))
        if earlier.free & atom.free:
            return None
        added = [
            piece.put(values | {counter: earlier.poly}, lt(earlier.poly, values[counter]), earlier) for piece in steps
        ]
        if key not in self._restarts:
            return split(Substitution(values), scope) + added
        never = scope(eq(values[counter], 0))
        first = [] if never is FALSE else split(Substitution(values), scope)
        return [piece.put({}, never) for piece in first] + added

    def _step(self, source: Accumulation, monoid: Monoid, split: Split, key: Hashable) -> list[Piece] | None:
        """What an iteration that is followed by another adds, if that is all that it does to the register."""
        inputs = source.head.free | self._context.fixed
        if (source.first.free | source.following.free) & ~inputs:
            return None
        # Only what is known in terms of the register's own inputs holds of every thread that shares them.
        facts = every(c for c in both(source.point.known, source.repeats).conjuncts if not c.free & ~inputs)
        scope = self._context.threads.assuming(facts)
        self.heads.append(source.head)
        try:
            pieces = split(None, scope)
        finally:
            self.heads.pop()
        head = monoid.real(source.head)
        kept = [piece for piece in pieces if unconverted(monoid.real(piece.term)) == head and not piece.bound]
        count = sum((flag(piece.guard) for piece in kept), const(0))
        if not scope.proves(eq(count, 1) if monoid.kind == "sum" else le(1, count), BRIEF):
            if not scope.proves(eq(count, flag(le(1, source.point.counters[-1].poly))), BRIEF):
                return None
            self._restarts.add(key)
        added = [replace(x, known=both(facts, x.known)) for x in (x.apart(inputs) for x in pieces if x not in kept)]
        own = inputs | self._context.binders.free
        return None if any(x.free & ~own for x in added) else added


def arguments(source: Accumulation, atom: Atom) -> dict[Atom, Poly]:
    """The values of the register's inputs at which an atom takes it."""
    head = source.head.atom
    assert head
    if head.kind != "apply":
        return arguments(replace(source, head=head.args[0]), atom.args[0].atom or atom)
    return {own.atom: arg for own, arg in zip(head.args, atom.args, strict=True) if own.atom}


def half_register(sources: Mapping[Function, Source], atom: Atom) -> Accumulation | None:
    """The lower or upper part of a register, as a register of its own. A pair of f16 sums is carried so."""
    word = atom.args[0].atom if atom.kind in ("div", "mod") and atom.args[1].value else None
    source = sources.get(word.data) if word and word.kind == "apply" else None
    if not isinstance(source, Accumulation) or (source.head.lo, source.head.hi) != (0, U32.greatest):
        return None
    return _part(source, atom.kind, atom.args[1])


@remembered
def _part(source: Accumulation, kind: str, unit: Poly) -> Accumulation:
    cut = partial(div if kind == "div" else mod, divisor=unit)
    head, first, following = (cut(wrap(p, 32, False)) for p in (source.head, source.first, source.following))
    return replace(source, head=head, first=first, following=following)
