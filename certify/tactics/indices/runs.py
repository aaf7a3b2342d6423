"""Guesses which guarded indices are steps of each other, and which accesses together make a tile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

from certify.core.events import Access
from certify.core.marks import CELL
from certify.core.memory.rolling import Entry, Run, parts
from certify.core.model.context import Context
from certify.smt.hints.regrouping import magnitude
from certify.smt.rewrite import atoms
from certify.smt.terms import OPAQUE, TABULAR, Poly, mask

_LEAST_TILE = 4


class _Chain(NamedTuple):
    terms: tuple[Poly, ...]
    """Of its first member."""
    members: list[int]


def families(context: Context, accesses: Sequence[Access]) -> Iterator[Run]:
    threads, region = mask(context.thread) & context.small, accesses[0].region
    shared = region is not None and region.space == "shared"
    groups: dict[tuple[object, Poly | None], list[int]] = {}
    for number, access in enumerate(accesses if accesses[1:] else ()):
        stage = access.offset.where(lambda m: mask(m) & ~threads or any(atom.marks & OPAQUE for atom in m))
        tabular = shared and threads and not stage.free & threads and not access.point.elements
        groups.setdefault((shared and _origins(access), stage if tabular else None), []).append(number)
    plain: dict[object, list[int]] = {}
    for (origins, tiled), numbers in groups.items():
        if tiled and _need_tables([accesses[number] for number in numbers]):
            yield from (Run(tile, None) for tile in _tiles(accesses, numbers, threads))
        else:
            plain.setdefault(origins, []).extend(numbers)
    for numbers in plain.values():
        entries = [(accesses[number].offset, accesses[number].point.guard) for number in numbers]
        yield from (Run([numbers[k] for k in run.members], run.counts) for run in runs(context, entries))


def _tiles(accesses: Sequence[Access], numbers: Sequence[int], threads: int) -> list[list[int]]:
    """The loads of the two factors of a product stay apart. Their threads differ, and so do the cells they reach."""
    bases: dict[Poly, list[int]] = {}
    for number in numbers:
        bases.setdefault(accesses[number].offset.where(lambda m: bool(mask(m) & threads)), []).append(number)
    if accesses[0].kind != "load" or min(map(len, bases.values())) < _LEAST_TILE:
        return [list(numbers)]
    tiles, end = list[list[int]](), -inf
    places = {base: [accesses[number].offset.const for number in own] for base, own in bases.items()}
    for base in sorted(bases, key=lambda base: base.lo + min(places[base])):
        tiles += [[]] * (base.lo + min(places[base]) > end)
        tiles[-1], end = sorted(tiles[-1] + bases[base]), max(end, base.hi + max(places[base]))
    return tiles


def _origins(access: Access) -> frozenset[object]:
    """The buffers whose cells a store copies. One family for two would choose between them at every load."""
    found = atoms([value.term for value in access.values[:1]], lambda atom: atom.kind != "apply")
    return frozenset(atom.data for atom in found if atom.kind == "apply" and atom.data.marks & CELL)


def _need_tables(accesses: Sequence[Access]) -> bool:
    """They have no common step, but together they make a tile."""
    together = len({access.point.guard for access in accesses}) == 1
    bases = len({access.offset - access.offset.const for access in accesses})
    is_tile = together and bases >= {"load": 2, "store": _LEAST_TILE}.get(accesses[0].kind, inf)
    return is_tile or any(access.offset.marks & TABULAR for access in accesses)


def runs(context: Context, entries: Sequence[Entry]) -> Iterator[Run]:
    """A step may depend on what is fixed for a launch."""

    def varying(p: Poly) -> Poly:
        return p.where(lambda monomial: mask(monomial) & ~context.fixed)

    groups: dict[object, list[_Chain]] = {}
    for number, entry in enumerate(entries if entries[1:] else ()):
        others, (index, *limits) = parts(context, entry)
        # Cases of the sizes alone are no steps of each other, unless they differ by a constant.
        kinds = (varying(p) if p.free & ~context.fixed else p - p.const for p in limits)
        groups.setdefault((others, varying(index), *kinds), []).append(_Chain((index, *limits), [number]))
    for chains in groups.values():
        yield from _joined(chains, ())


def _joined(chains: list[_Chain], counts: tuple[int, ...]) -> Iterator[Run]:
    """Joins the chains along their shortest step, and then joins the results."""
    if len(chains) == 1:
        yield Run(chains[0].members, counts)
        return
    chains = sorted(chains, key=lambda chain: magnitude(chain.terms[0]))
    step = [b - a for a, b in zip(chains[0].terms, chains[1].terms, strict=True)]
    waiting: dict[tuple[Poly, ...], list[_Chain]] = {}
    for chain in chains:
        waiting.setdefault(chain.terms, []).append(chain)
    by_length: dict[int, list[_Chain]] = {}
    for start in chains:
        links, terms = [], start.terms
        while waiting.get(terms):
            links.append(waiting[terms].pop(0))
            terms = tuple(term + gap for term, gap in zip(terms, step, strict=True))
        if links:
            members = [member for link in links for member in link.members]
            by_length.setdefault(len(links), []).append(_Chain(start.terms, members))
    for length, joined in by_length.items():
        yield from _joined(joined, counts if length == 1 else (*counts, length))
