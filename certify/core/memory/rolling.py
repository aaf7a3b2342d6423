"""Writes many guarded indices as one, over new variables that say which of them is meant."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from math import prod
from operator import add, sub
from typing import Any, NamedTuple

from certify.core.model.context import Context
from certify.smt.budget import TooLargeError
from certify.smt.logic import both, every, nonnegative
from certify.smt.terms import ZERO, Atom, Bool, Poly, mask, variables
from certify.spec.records import record

Entry = tuple[Poly, Bool]
Pick = Callable[[Poly, Sequence[Any]], Any]
"""Gives `options[index]`, for terms or conditions."""


class Run(NamedTuple):
    """A proposal that some entries step evenly along axes with these `counts`, the fastest first.

    Without counts, tables are to say how they differ.
    """

    members: Sequence[int]
    counts: Sequence[int] | None


@record
class Rolled:
    """With its digits at any values, this is the index and guard of the member at `slot`, and each is that once."""

    index: Poly
    guard: Bool
    digits: tuple[Atom, ...]
    slot: Poly
    members: Sequence[int]


def roll(context: Context, entries: Sequence[Entry], proposed: Iterable[Run], pick: Pick) -> Iterator[Rolled]:
    """Each entry is in just one result, which is its own if no proposal for it is right."""
    left = dict(enumerate(entries))
    for members, counts in proposed:
        if 0 < len(members) == len(left.keys() & members):
            own = [left[number] for number in members]
            if found := _tabled(context, own, pick) if counts is None else _stepped(context, own, counts):
                index, guard, slot = found
                yield Rolled(index, guard, tuple(variables(slot.free)), slot, members)
                for number in members:
                    del left[number]
    yield from (Rolled(index, guard, (), ZERO, [number]) for number, (index, guard) in left.items())


def parts(context: Context, entry: Entry) -> tuple[Bool, tuple[Poly, ...]]:
    """What may not step, and what may: the index and each inequality of the guard."""
    index, guard = entry
    limits = [c.poly for c in guard.conjuncts if c.kind == "ge"]
    limits.sort(key=lambda p: p.where(lambda monomial: mask(monomial) & ~context.fixed).serial)
    return every(c for c in guard.conjuncts if c.kind != "ge"), (index, *limits)


def _tabled(context: Context, entries: Sequence[Entry], pick: Pick) -> tuple[Poly, Bool, Poly] | None:
    slot = context.index("member", len(entries))
    with suppress(TooLargeError):
        return pick(slot, [index for index, _ in entries]), pick(slot, [guard for _, guard in entries]), slot
    return None


def _stepped(context: Context, entries: Sequence[Entry], counts: Sequence[int]) -> tuple[Poly, Bool, Poly] | None:
    """Along each axis, every entry must be the one a stride before it, plus one and the same step."""
    others, rows = zip(*(parts(context, entry) for entry in entries), strict=True)
    if len({*others}) > 1 or len({*map(len, rows)}) > 1 or prod(counts) != len(rows) or min(counts, default=2) < 2:
        return None
    terms, slot, stride = rows[0], ZERO, 1
    for count in counts:
        step, digit = tuple(map(sub, rows[stride], rows[0])), context.index("step", count)
        if any(tuple(map(add, rows[k - stride], step)) != rows[k] for k in range(stride, stride * count)):
            return None
        terms = tuple(term + digit * gap for term, gap in zip(terms, step, strict=True))
        slot, stride = slot + digit * stride, stride * count
    return terms[0], both(others[0], *map(nonnegative, terms[1:])), slot
