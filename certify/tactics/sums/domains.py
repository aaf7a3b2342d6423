"""Guesses which pieces make up a reduction together, and over which indices it then runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from math import inf

from certify.core.marks import FLOAT
from certify.core.memory.routes import Flow
from certify.core.model.binders import Reduction
from certify.core.reals.monoids import Monoid, Piece
from certify.core.reals.proposals import Reindexing
from certify.core.reals.ratios import UnsupportedError
from certify.core.reals.reals import Reals
from certify.smt.budget import TooLargeError
from certify.smt.digits import multiples
from certify.smt.logic import both, every, le, lt, nonnegative
from certify.smt.rewrite import Substitution, Swap, atoms
from certify.smt.scope import Scope
from certify.smt.sums import expand, tidy
from certify.smt.terms import FALSE, TRUE, ZERO, Atom, Bool, Poly, const, mask
from certify.tactics.sums.nests import nests
from certify.tactics.sums.terms import generalised, unshifted

_Members = Sequence[tuple[Poly, Piece]]


def reindexings(
    flow: Flow,
    reals: Reals,
    scope: Scope,
    pieces: Mapping[int, Piece],
    models: Sequence[Reduction],
    monoid: Monoid,
    index: Atom,
) -> Iterator[Reindexing]:
    def are_alike(a: Poly, b: Poly) -> bool:
        with suppress(UnsupportedError):
            if a is not b and (reals.finite or not (a.marks | b.marks) & FLOAT):
                (first, allowed), (second, risks) = (reals.evaluate(*monoid.real(monoid.normal(p))) for p in (a, b))
                return first.equals(second) and all(reals.is_excused(risk, allowed) for risk in risks)
        return a is b

    def proposals(model: Reduction, own: Mapping[int, Piece], outer: tuple[Atom, ...]) -> Iterator[Reindexing]:
        groups: dict[Poly, dict[int, Poly]] = {}
        masked: dict[Poly, Poly] = {}
        placed: dict[int, Poly] = {}
        for number, piece in own.items():
            if found := generalised(flow, scope, unshifted(piece, model), model, index):
                placed[number], term = found
                if term:
                    plain = _unmasked(term, index)
                    key = next((own for own in groups if are_alike(own, plain)), plain)
                    groups.setdefault(key, {})[number] = placed[number]
                    masked |= {key: term} if term is not plain else {}
        rename = Substitution({model.index: index.poly})
        whole = rename(model.domain)
        # Terms that are spelt in several ways, as the fields of a word are, may each be the formula's own.
        if model.kind == monoid.kind and placed and placed not in groups.values():
            groups.setdefault(rename(model.body), {}).update(placed)
        for term, indices in groups.items():
            if not indices.keys() <= pieces.keys():
                continue
            members = [(at, own[number]) for number, at in indices.items()]
            if monoid.kind == "sum" and _are_too_few(scope, members, whole, index):
                continue
            if (
                len(members) == 1
                and members[0][0].value is not None
                and not members[0][1].bound
                and _is_long(whole, index)
            ):
                continue  # One cell that is clamped, which is no part of a maximum yet.
            if whole is TRUE:
                domains: Iterable[Bool] = _own_domains(flow, scope, members, index)
            elif monoid.kind == "maximum" and not outer:
                domains = _parts(flow, members, whole, index, model.kind == "maximum")
            else:
                domains = [] if outer else [whole]
            for domain in dict.fromkeys(domains):
                if indices.keys() <= pieces.keys():
                    yield Reindexing(masked.get(term, term), domain, indices)
            for where, part in (
                _by_mask(indices, own, scope.assuming(whole, thorough=False)) if whole is not TRUE else ()
            ):
                if part.keys() <= pieces.keys() and (outer or where is not TRUE):
                    yield Reindexing(masked.get(term, term), whole, part, where, outer)

    def nested(with_outer: bool) -> Iterator[Reindexing]:
        """Without outer variables, it is one iteration of an outer loop, such as the last."""
        for model in (model for model in models if model.kind == monoid.kind):
            for nest in nests(pieces, model, models) if any(x.bound for x in pieces.values()) else ():
                yield from proposals(*nest) if bool(nest.outer) is with_outer else ()

    yield from nested(with_outer=True)
    for model in sorted(models, key=lambda model: model.kind != monoid.kind):
        if not model.domain.free & flow.context.binders.free & ~model.index.free:
            yield from proposals(model, dict(pieces), ())
    yield from nested(with_outer=False)
    if monoid.kind == "maximum":
        yield from _by_iteration(flow, pieces, index)


def _by_mask(
    indices: Mapping[int, Poly], pieces: Mapping[int, Piece], domain: Scope
) -> Iterator[tuple[Bool, dict[int, Poly]]]:
    """The pieces with what all their guards say of the output and not of the term, and then those that say the same."""
    groups: dict[Bool, dict[int, Poly]] = {}
    for number, at in indices.items():
        own = mask(pieces[number].bound)
        where = every(c for c in pieces[number].guard.conjuncts if not (c.free & own or domain.holds(c)))
        groups.setdefault(where, {})[number] = at
    yield every(c for c in next(iter(groups)).conjuncts if all(c in own.conjuncts for own in groups)), dict(indices)
    if len(groups) > 1:
        yield from ((where, own) for where, own in groups.items() if any(pieces[number].bound for number in own))


def _is_long(whole: Bool, index: Atom) -> bool:
    return Substitution({index: const(1)})(whole) is TRUE


def _are_too_few(scope: Scope, members: _Members, whole: Bool, index: Atom) -> bool:
    """As the two terms of `x + residual` are for a whole row."""
    if any(piece.bound for _, piece in members):
        return False
    return scope.assuming(thorough=False)(Substitution({index: const(len(members))})(whole)) is not FALSE


def _unmasked(term: Poly, index: Atom) -> Poly:
    """As it is at small indices. Some pieces may have lost a mask that they are known to pass."""
    tests = (c for atom in atoms([term]) if atom.kind == "ite" for c in atom.data.parts or [atom.data])
    slopes = {c: slope for c in tests if c.kind == "ge" and (slope := c.poly.terms.get((index,)))}
    return Swap({test: TRUE if slope < 0 else FALSE for test, slope in slopes.items()})(term)


def _parts(flow: Flow, members: _Members, whole: Bool, index: Atom, wanted: bool) -> Iterator[Bool]:
    """A running maximum has the indices up to the end of its newest tile, and that of a tile only the tile's.

    Unless the formula has `wanted` a maximum, one that is spelt alike for every thread is better than the whole.
    """
    tables, k, starts, ends = flow.memory.tables, index.poly, dict[Poly, int](), dict[Poly, int]()
    for at, piece in members:
        if parts := tables.split(at):
            with suppress(TooLargeError):
                values = tables.grid(parts[1].free)(parts[1])
                first = Substitution(dict.fromkeys(piece.bound, ZERO))(parts[0])
                starts[first] = int(min(values.min(), starts.get(first, values.min())))
                last = Substitution({v: _last(flow, v, piece) for v in piece.bound})(parts[0])
                ends[last] = int(max(values.max(), ends.get(last, values.max())))
    newest = max(ends, key=lambda stage: (stage.free, stage.const), default=None)
    is_running = newest is not None and newest.free & mask(flow.memory.trace.last)
    if not is_running and (wanted or not whole.free & ~flow.context.fixed & ~index.free):
        yield whole
    if newest is not None:
        oldest = min(starts, key=lambda stage: (stage.free, stage.const))
        window = both(le(oldest + starts[oldest], k), le(k, newest + ends[newest]))
        yield both(_masks(flow, members, index), window)
        yield both(whole, window)
    yield whole


def _own_domains(flow: Flow, scope: Scope, members: _Members, index: Atom) -> Iterator[Bool]:
    """With no formula to say where a reduction ends: where its guards, its largest index or one of the sizes does."""
    if not any(piece.bound for _, piece in members):
        return
    masks = _masks(flow, members, index)
    most = max(scope.assuming(x.guard, x.known, thorough=False).ranges.interval(at)[1] for at, x in members)
    ends = [*([const(int(most) + 1)] if most < inf else ()), *(size.poly for size in flow.context.sizes.variables)]
    yield from (both(limits, lt(index.poly, end)) for limits in (masks, TRUE) for end in ends)


def _last(flow: Flow, v: Atom, piece: Piece) -> Poly:
    """The last iteration of a loop that a piece is taken for."""
    limits = (c.poly for c in piece.guard.conjuncts if not c.free & flow.context.small)
    return next((p + v.poly for p in limits if p.terms.get((v,)) == -1), const(int(min(v.hi, 1 << 62))))


def _masks(flow: Flow, members: _Members, index: Atom) -> Bool:
    """What the guards say of the index and of nothing else that differs from piece to piece."""
    evaluate, found = flow.memory.tables.evaluation(), dict[Bool, int]()
    for at, piece in members:
        own = mask(piece.bound) | at.free & mask(flow.memory.trace.last)
        for test in (c for c in piece.guard.conjuncts if c.kind == "ge"):
            for sign in (1, -1):
                if not (rest := expand(evaluate(test.poly - at * sign))).free & own and at.free & test.free:
                    limit = nonnegative(evaluate(tidy(rest)) + index.poly * sign)
                    found[limit] = found.get(limit, 0) + 1
    return every(limit for limit, count in found.items() if 4 * count > len(members))


def _by_iteration(flow: Flow, pieces: Mapping[int, Piece], index: Atom) -> Iterator[Reindexing]:
    """A maximum over the iterations of a loop, as of each tile's own maximum after that was scaled."""
    evaluate = flow.memory.tables.evaluation()
    for number, piece in [*pieces.items()]:
        if len(piece.bound) == 1 and number in pieces:
            (earlier,) = piece.bound
            put = Substitution({earlier: index.poly})
            ends = [c.poly + earlier.poly + 1 for c in piece.guard.conjuncts if c.poly.terms.get((earlier,)) == -1]
            for end in ends:
                following = evaluate(Substitution({earlier: end})(piece.term))
                for other in (n for n, own in [*pieces.items()] if not own.bound and evaluate(own.term) is following):
                    domain = both(pieces[other].guard, le(index.poly, end))
                    yield Reindexing(put(piece.term), domain, {number: earlier.poly, other: end})
                    break
            if number in pieces:
                yield Reindexing(put(piece.term), put(piece.guard), {number: earlier.poly})


def members(reduction: Reduction) -> list[Poly]:
    """The index 0, and each at which the domain starts or ends."""
    limits = (multiples(c.poly, reduction.index.poly) for c in reduction.domain.conjuncts if c.kind == "ge")
    return [ZERO, *(-rest * slope for slope, rest in limits if slope.value in (1, -1))]
