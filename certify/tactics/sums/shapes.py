"""Guesses from the look of a term where a reduction ends, which of its steps are alike, and what in it is needless."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import groupby

from certify.core.events import Accumulation, Dot
from certify.core.marks import CARRIED, CELL, DOT, FLOAT, READ, REDUCED, SHUFFLED
from certify.core.memory.routes import Flow
from certify.core.model.binders import Kind, Reduction
from certify.core.model.floats import as_choice
from certify.core.reals.induction import half_register
from certify.core.reals.monoids import Monoid, Part, Piece
from certify.core.reals.proposals import Plainer
from certify.core.reals.reading import Step, is_activation, minus_infinity, read, step
from certify.smt.digits import mod
from certify.smt.logic import every, le, negate
from certify.smt.ranges import Ranges
from certify.smt.rewrite import Substitution, Swap, atoms
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, OPAQUE, TRUE, ZERO, Atom, Bool, Poly, const, mask, remembered, variables
from certify.spec.types import Type
from certify.tactics.sums.states import mergers

_KINDS: dict[str, Kind] = {"sum": "sum", "maximum": "maximum", "minimum": "maximum"}
_MOST_PLACES = 16
_TILED = READ | DOT
_GATHERED = CARRIED | READ | SHUFFLED
_MOST_SEEN, _SHORTEST_RUN, _MOST_STAGES = 200, 8, 8


def kinds(flow: Flow, p: Poly, type_: Type) -> list[str]:
    return list(dict.fromkeys(_kinds(flow, p, type_, set())))


def _kinds(flow: Flow, p: Poly, type_: Type, seen: set[Poly]) -> Iterator[str]:
    if p in seen or len(seen) > _MOST_SEEN:
        return
    seen.add(p)
    inner: list[Poly] = []
    for kind in _KINDS:
        parts = Monoid(_KINDS[kind], type_, flow.context.floats, least=kind == "minimum").parts(p) or ()
        if len(parts) > 1:
            yield from () if kind == "sum" and _only_uses_a_result(flow, parts, seen) else (kind,)
            return
        if parts:
            yield from (own for own in _kinds(flow, parts[0].term, parts[0].monoid.type, {*seen}) if own == kind)
    sources = flow.memory.trace.sources
    source = p.atom and (sources.get(p.atom.data) if p.atom.kind == "apply" else half_register(sources, p.atom))
    if choice := as_choice(p):
        monoid = Monoid("sum", type_, flow.context.floats)
        is_masked = any(side.value == minus_infinity(type_) for side in choice[1:]) and p.marks & DOT
        is_finished = (
            is_masked or is_activation(*choice) or any(any(mergers(flow, side, monoid)) for side in choice[1:])
        )
        inner += () if is_finished else choice[1:]
    elif isinstance(source, Accumulation):
        inner.append(source.following)
    elif isinstance(source, Dot):
        yield "sum"
    elif p.atom and (routes := flow.routes(p.atom)):
        inner += (way.term for way in routes.ways)
    for term in inner:
        yield from _kinds(flow, wrap(term, type_.bits, False), type_, seen)


def _only_uses_a_result(flow: Flow, parts: Sequence[Part], seen: set[Poly]) -> bool:
    """As `x - top`, `x * rate - top * rate` and `x - mean` do, of a reduction that has ended."""
    for part in parts:
        x = part.monoid.real(part.term)
        taken = (x,) if part.lift else step(x, "neg") or ()
        for factor in (own for whole in taken for own in step(whole, "mul") or (whole,)):
            if (
                factor.bits.marks & _GATHERED
                and next(_kinds(flow, factor.bits, part.monoid.type, {*seen}), None) == "maximum"
            ):
                return True
    own, other = sorted(parts[:2], key=lambda part: bool(part.term.marks & _GATHERED))
    if own.term.marks & (_GATHERED | DOT) or other.term.marks & (CARRIED | DOT | CELL):
        return False
    found = read(other.monoid.real(other.term))
    return bool(other.term.marks & _GATHERED) and isinstance(found, Step) and found.name in ("mul", "div")


def alike(flow: Flow, addends: Sequence[Poly]) -> list[Hashable]:
    """The steps of a tile's products differ only in which loads they take, so one look at memory serves them all."""
    wanted = [bool(p.marks & READ and not p.marks & (CARRIED | SHUFFLED)) or _is_score(p) for p in addends]
    loads = (atom for atom in atoms(addends, lambda atom: atom.marks & _TILED) if atom.kind == "apply")
    if sum(wanted) < _SHORTEST_RUN or sum(bool(atom.data.marks & _TILED) for atom in loads) < _SHORTEST_RUN // 4:
        return []
    numbers: dict[Hashable, int] = {}

    @cache
    def shape(term: Poly | Bool) -> int:
        if not term.marks & _TILED:
            return -1
        form = flow.picker.form(term)
        return numbers.setdefault((form.shape, *map(shape, form.parts)), len(numbers))

    labels = [shape(p) if own else None for p, own in zip(addends, wanted, strict=True)]
    runs = [list(run) for _, run in groupby(labels)]
    return [
        k if len(run) >= _SHORTEST_RUN and label is not None else None for k, run in enumerate(runs) for label in run
    ]


def _is_score(p: Poly) -> bool:
    """It is made from a cell of a product, and is not just one step of that."""
    return bool(p.marks & DOT) and not (p.atom and p.atom.kind == "apply" and p.atom.data.marks & DOT)


def data(piece: Piece, models: Sequence[Reduction]) -> list[Bool]:
    """Those that read a cell, other than the length of a row."""
    limits = [c for c in piece.guard.conjuncts if any((v,) in c.poly.terms for v in piece.bound)]
    lengths = _cells([*limits, *(model.domain for model in models)])
    return [c for c in piece.guard.conjuncts if not _cells([c]) <= lengths]


def _cells(conditions: Sequence[Bool]) -> set[object]:
    found = atoms((c for c in conditions if c.marks & CELL), lambda atom: atom.kind != "apply")
    return {atom.data for atom in found if atom.kind == "apply" and atom.marks & CELL}


def case(piece: Piece, pieces: Sequence[Piece], models: Sequence[Reduction], scope: Scope) -> Bool | None:
    """A choice by the index says which terms there are. One that all the terms make alike is a part of the term."""
    for condition in _choices(piece.term):
        if not _cells([condition]) <= _cells([model.domain for model in models]):
            continue
        if condition.free & mask(piece.bound) or not any(other.bound for other in pieces):
            return condition
        if not all(condition in _choices(other.term) for other in pieces if other.term.marks & CELL):
            return condition
        if scope.proves(condition, GLANCE) or scope.proves(negate(condition), GLANCE):
            return condition
    splits = (atom for atom in atoms(model.body for model in models) if atom.kind == "div")
    return None if any(atom.args[0] is m.index.poly for atom in splits for m in models) else _place_in_group(piece)


def _place_in_group(piece: Piece) -> Bool | None:
    """Where a few lanes share a group of cells that has one scale, each place in the group makes a sum of its own."""
    offsets = [atom.args[0] for atom in atoms([piece.term]) if atom.kind == "apply" and atom.data.marks & CELL]
    for group in dict.fromkeys(m[0] for offset in offsets for m in offset.terms if len(m) == 1 and m[0].kind == "div"):
        lane, size = group.args[0], group.args[1].value or 0
        if lane.atom in piece.bound and 1 < size <= _MOST_PLACES:
            users = [offset for offset in offsets if offset.free & lane.free]
            alike = [not Swap({group: ZERO})(offset).free & lane.free for offset in users]
            low, high = Ranges([c.poly for c in piece.guard.conjuncts if c.kind == "ge"]).interval(mod(lane, size))
            if any(alike) and not all(alike) and low < high:
                return le(mod(lane, size), int(low + high) // 2)
    return None


@remembered
def _choices(term: Poly) -> list[Bool]:
    """Those that no float decides."""
    found = atoms([term], lambda atom: not (atom.kind == "apply" and atom.data.marks & REDUCED))
    return [atom.data for atom in found if atom.kind == "ite" and not atom.data.marks & (FLOAT | REDUCED)]


def plainer(flow: Flow, piece: Piece, scope: Scope) -> Iterator[Plainer]:
    """Two things that a pipeline leaves in a term.

    A row that was clamped to the matrix when it was fetched is itself wherever its sums are stored. And a prologue
    fills the first stages as the loop would have, so the choice between the two is needless.
    """
    context = flow.context
    bound, near = mask(piece.bound), mask(context.thread) | context.small
    facts = [*piece.guard.conjuncts, *piece.known.conjuncts]
    inner: set[Atom] = set()
    for atom in atoms([piece.term], _may_hold_a_clamp):
        if atom.kind == "min" and not atom.free & bound:
            needed = every(c for c in piece.guard.conjuncts if not c.free & ~near)
            yield from (
                Plainer(atom, side, needed) for side in sorted(atom.args, key=lambda x: not x.free & ~context.fixed)
            )
        elif atom.kind == "ite" and all(side.marks & CELL for side in atom.args) and _is_about_loops(atom.data, near):
            if atom in inner:
                continue
            inner.update(atoms(atom.args))
            needed = every(c for c in facts if c.free & atom.free and not c.marks & OPAQUE)
            if counters := atom.data.free & (bound | mask(flow.memory.trace.last)):
                late = _late(atom.poly, counters, near)
                early = [
                    (v, k)
                    for v in variables(counters)[:1]
                    for k in range(min(_MOST_STAGES, _last_special(atom, v) + 1))
                ]
                yield Plainer(atom, late if late.free & counters else _over_all(flow, atom, counters), needed, early)
            else:
                yield Plainer(atom, max(atom.args, key=lambda side: side.size), needed)


def _may_hold_a_clamp(atom: Atom) -> bool:
    """A minimum in a divisor is the height of a last band of tiles."""
    if atom.kind in ("div", "mod"):
        return not any(own.kind == "min" for own in atoms(atom.args[1:]))
    return not (atom.kind == "apply" and atom.data.marks & REDUCED)


def _last_special(atom: Atom, counter: Atom) -> int:
    tests = (c for condition in _choices(atom.poly) for c in condition.parts or [condition])
    return max((abs(c.poly.const) for c in tests if c.poly.terms.keys() - {()} == {(counter,)}), default=0)


def _late(term: Poly, counters: int, near: int) -> Poly:
    """As it is once the first iterations are over."""
    tests = (c for condition in _choices(term) for c in condition.parts or [condition] if _is_about_loops(c, near))
    far = Substitution({v: const(_MOST_STAGES * 2) for v in variables(counters)})
    return Swap({test: truth for test in tests if (truth := far(test)) in (TRUE, FALSE)})(term)


def _over_all(flow: Flow, atom: Atom, counters: int) -> Poly:
    """One term for all the iterations of a loop so short that its prologue fetches everything."""
    if len(found := variables(counters)) != 1 or found[0].lo != 0 or found[0].hi >= _MOST_STAGES:
        return atom.poly
    options = [Substitution({found[0]: const(k)})(atom.poly) for k in range(int(found[0].hi) + 1)]
    index = flow.counter(len(options), atom.free)
    return Substitution(dict.fromkeys(variables(index.free), found[0].poly))(flow.picker.pick(index, options))


def _is_about_loops(condition: Bool, near: int) -> bool:
    return not (condition.marks & OPAQUE or condition.free & near)
