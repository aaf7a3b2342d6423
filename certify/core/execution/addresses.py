"""Finds the buffer that an address was derived from, and the offset in it."""

from __future__ import annotations

from certify.core.execution.words import Word, reduced
from certify.core.model.context import Context
from certify.core.model.regions import Region
from certify.smt.digits import mod
from certify.smt.logic import both, negate
from certify.smt.rewrite import atoms
from certify.smt.scope import Scope
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, TRUE, ZERO, Bool, Function, Poly, apply, mask
from certify.spec.ir import Space

_MOST_CHOICES = 5
PEER, _PEER_STEP = Function("peer", 0, 200), 1 << 24
"""Times the step, how far the shared memory of the block with some rank lies from the thread's own."""


def of_peer(address: Word, rank: Poly) -> Poly | None:
    """The same place in that block. None if it is not plain which block the address is of now."""
    own, _ = without_peer(address.term)
    return None if any(atom.data is PEER for atom in atoms([own])) else own + apply(PEER, rank) * _PEER_STEP


def without_peer(term: Poly) -> tuple[Poly, Poly | None]:
    """The same place in the thread's own block, and the rank of the block that the address was of, if another's."""
    for monomial, coefficient in term.terms.items():
        if len(monomial) == 1 and monomial[0].data is PEER and coefficient == _PEER_STEP:
            return term - monomial[0].poly * _PEER_STEP, monomial[0].args[0]
    return term, None


def locate(
    context: Context, scope: Scope, address: Word, space: Space, depth: int = 0
) -> list[tuple[Bool, Region | None, Poly]]:
    """Cases that exclude each other and leave nothing out, each with its region and byte offset.

    Without a region, that is the whole address.
    """
    term, space = reduced(address.term, address.bits), "shared" if space == "cluster" else space
    found = _bases(context, term)
    if len(found) != 1:
        term = reduced(scope(term), address.bits)
        found = _bases(context, term)
    if not found:
        term = _unrounded(term, mask(region.anchor for region in context.regions.values()))
        found = _bases(context, term)
    if len(found) == 1 and space in ("generic", found[0].space):
        (region,) = found
        window = context.windows.get(region.space, ZERO) if space == "generic" else ZERO
        return [(TRUE, region, scope(wrap(term - region.address - window, address.bits, True)))]
    anchors = mask(region.anchor for region in context.regions.values())
    for monomial, coefficient in term.terms.items() if depth < _MOST_CHOICES else ():
        if len(monomial) == 1 and (choice := monomial[0]).kind == "ite" and mask(choice.args) & anchors:
            cases = []
            for condition, side in zip((choice.data, negate(choice.data)), choice.args, strict=True):
                inner = scope.assuming(condition)
                if not inner.holds(FALSE):
                    word = Word(term + (side - choice.poly) * coefficient, address.bits)
                    cases += [(both(condition, c), r, o) for c, r, o in locate(context, inner, word, space, depth + 1)]
            if cases:
                return cases
    return [(TRUE, None, term)]


def _unrounded(term: Poly, anchors: int) -> Poly:
    """An address that was rounded down to a multiple, as the address less a remainder."""
    for monomial, coefficient in term.terms.items():
        if len(monomial) == 1 and (atom := monomial[0]).kind == "div" and atom.free & anchors:
            whole, divisor = atom.args
            if divisor.value and coefficient % divisor.value == 0:
                term += (whole - mod(whole, divisor)) * (coefficient // divisor.value) - atom.poly * coefficient
    return term


def _bases(context: Context, term: Poly) -> list[Region]:
    return [region for region in context.regions.values() if term.terms.get((region.anchor,)) == region.align]
