"""Sorts the threads of a block, or of a cluster, into roles: those for which some terms are all the same."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod
from typing import Any

import numpy as np

from certify.core.memory.tables import Tables
from certify.core.model.context import Context
from certify.smt.budget import TooLargeError
from certify.smt.logic import both, eq, every, negate, some
from certify.smt.rewrite import Substitution
from certify.smt.tables import Array, Grid
from certify.smt.terms import (
    FALSE,
    OPAQUE,
    TABULAR,
    TRUE,
    Atom,
    Bool,
    Poly,
    const,
    mask,
    remembered,
    variable,
    variables,
)
from certify.spec.targets import WARP

_MOST_ROLES = 40
FEW_ROLES = f"the block has a fixed shape, and its threads use barriers in at most {_MOST_ROLES} different ways"


@dataclass(eq=False)
class Role:
    context: Context
    tests: Bool
    """That the arbitrary thread has it, as the terms spell it."""
    values: dict[Atom, Poly]
    """With these, the terms come to what they are for all its threads in the arbitrary thread's block or cluster."""
    members: Array
    """By the lane that is elected, and by the thread's place in its block."""
    rank: int | None
    _rows: Callable[[Bool], Array]

    @cached_property
    def holds(self) -> Bool:
        return has_one((self,))

    @cached_property
    def put(self) -> Substitution:
        return Substitution(self.values)

    def may_meet(self, condition: Bool) -> bool:
        """Whether one of its threads may."""
        return bool((self._rows(condition) & self.members).any())

    @property
    def sizes(self) -> Array:
        """For each lane that may be elected, how many threads have it."""
        return np.asarray(self.members.sum(axis=1))


@remembered
def has_one(roles: tuple[Role, ...], among: tuple[Role, ...] = ()) -> Bool:
    """That the arbitrary thread has one of these, as a plain test of its place if there is one.

    Given the roles that it is `among`, nothing is said of a thread that has none of those.
    """
    if not roles:
        return FALSE
    context, ranks = roles[0].context, dict[int | None, Bool]()
    tables, place = Tables(context), context.index("place", roles[0].members.shape[1])
    grid = tables.grid(place.free)
    for rank in dict.fromkeys(role.rank for role in roles):
        members = np.any([role.members for role in roles if role.rank == rank], axis=0)
        care = np.any([members | (not among), *(role.members for role in among if role.rank == rank)], axis=(0, 1))
        test = tables.condition(members[0].reshape(grid.shape), grid, care.reshape(grid.shape))
        if test.marks & TABULAR or (members != members[0]).any():
            return some(role.tests for role in roles)
        ranks[rank] = Substitution(dict.fromkeys(variables(place.free), context.linear(context.thread)))(test)
    if None in ranks or (len(ranks) == prod(context.cluster) and len({*ranks.values()}) == 1):
        return next(iter(ranks.values()))
    return some(both(eq(context.rank(context.block), rank or 0), test) for rank, test in ranks.items())


def cast(context: Context, terms: Iterable[Poly | Bool], by_rank: bool = False) -> list[Role]:
    """There are none unless the block's shape is fixed and the roles are few."""
    threads, terms = prod(extent.value or 0 for extent in context.block_shape), list(dict.fromkeys(terms))
    roles: list[Role] = []
    for rank in range(prod(context.cluster)) if by_rank else [None]:
        block = {} if rank is None else context.block_at(context.sibling(context.block, const(rank)))
        here = TRUE if rank is None else eq(context.rank(context.block), rank)
        try:
            put: Callable[[Any], Poly | Bool] = Substitution(block)
            roles += _of_block(context, map(put, terms), threads, here, block, rank) if threads else ()
        except TooLargeError:
            return []
    return roles if len(roles) <= _MOST_ROLES else []


def _of_block(
    context: Context, terms: Iterable[Poly | Bool], threads: int, here: Bool, block: dict[Atom, Poly], rank: int | None
) -> Iterator[Role]:
    own, found = mask([*context.thread, context.elected]), dict[Atom | Poly | Bool, None]()
    leaves = list(dict.fromkeys(leaf for term in terms for leaf in _leaves(term, own, found)))
    place = variable("place", 0, threads - 1)
    grid = Grid.of([context.elected, place])
    spelt: Callable[[Any], Poly | Bool] = Substitution(context.thread_at(place.poly))
    columns = [np.zeros(WARP * threads, np.int64), *(grid.full(spelt(leaf)).ravel() for leaf in leaves)]
    rows, firsts, labels = np.unique(np.stack(columns, axis=1), axis=0, return_index=True, return_inverse=True)
    if len(rows) > _MOST_ROLES:
        raise TooLargeError

    @cache
    def meeting(condition: Bool) -> Array:
        small = (c for c in condition.conjuncts if not (c.free & ~own or c.marks & OPAQUE))
        return grid.full(spelt(every(small)))

    for number in np.argsort(firsts):
        elected, first = divmod(int(firsts[number]), threads)
        pairs = zip(leaves, rows[number, 1:].tolist(), strict=True)
        tests = (
            eq(leaf, value) if isinstance(leaf, Poly) else leaf if value else negate(leaf) for leaf, value in pairs
        )
        values = context.thread_at(const(first)) | block | {context.elected: const(elected)}
        yield Role(context, every([here, *tests]), values, labels.reshape(WARP, threads) == number, rank, meeting)


def _leaves(term: Poly | Bool, own: int, seen: dict[Atom | Poly | Bool, None]) -> Iterator[Poly | Bool]:
    """The largest parts of a term that have only these variables. The rest of it has none of them."""

    def is_leaf(part: Atom | Poly | Bool) -> bool:
        return not (part.free & ~own or part.marks & OPAQUE)

    if not term.free & own or term in seen:
        return
    seen[term] = None
    if is_leaf(term):
        yield term
    elif isinstance(term, Bool):
        if small := [part for part in term.parts if is_leaf(part) and term.kind == "all"]:
            yield every(small)
        for part in (part for part in term.parts or [term.poly] if part not in small):
            yield from _leaves(part, own, seen)
    else:
        yield from _leaves(term.where(lambda m: m and all(map(is_leaf, m))), own, seen)
        for atom in (atom for monomial in term.terms if not all(map(is_leaf, monomial)) for atom in monomial):
            parts = [atom.poly] if is_leaf(atom) else [*atom.args, *[atom.data] * (atom.kind == "ite")]
            for part in parts:
                yield from _leaves(part, own, seen)
