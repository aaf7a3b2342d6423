"""Facts about products, with which a solver for linear arithmetic decides most nonlinear questions about indices."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from itertools import permutations

from certify.smt.logic import either, le, lt, nonnegative
from certify.smt.terms import Atom, Bool, Poly


def by_cases(pairs: Iterable[tuple[Poly, Poly]]) -> Iterator[Bool]:
    """For a stride and a count: the count is 0, or it is at least 1 and its product at least the stride, and so on."""
    for stride, count in pairs:
        for k in (-1, 0, 1):
            yield either(lt(stride, 0), lt(count, k), le(stride * k, stride * count))
            yield either(lt(stride, 0), lt(k, count), le(stride * count, stride * k))


def by_signs(pairs: Iterable[tuple[Poly, Poly]], known: Container[Poly] = ()) -> Iterator[Bool]:
    """A product is at least 0 if both factors are. They may be among the terms `known` to be."""
    return (nonnegative(a * b) for a, b in pairs if all(p in known or p.lo >= 0 for p in (a, b)))


def in_order(condition: Bool, counters: int) -> Iterator[Bool]:
    """For the products in a condition of one stride with several counters, that they grow with the counter."""
    counts: dict[Atom, dict[Poly, None]] = {}
    for pair in (monomial for p in _sums(condition) for monomial in p.terms if len(monomial) == 2):
        for stride, count in (pair, pair[::-1]):
            if not stride.free & counters and count.free & counters:
                counts.setdefault(stride, {})[count.poly] = None
    for stride, own in counts.items():
        for a, b in permutations(own, 2):
            yield either(lt(stride.poly, 0), le(b, a), le(stride.poly * (a + 1), stride.poly * b))


def _sums(condition: Bool) -> Iterator[Poly]:
    pending: list[Bool | Poly] = [condition]
    seen = set(pending)
    for term in pending:
        if isinstance(term, Bool):
            inside: Iterable[Bool | Poly] = term.parts or [term.poly]
        else:
            yield term
            choices = (atom for monomial in term.terms for atom in monomial if atom.kind == "ite")
            inside = (part for atom in choices for part in (atom.data, *atom.args))
        fresh = [part for part in inside if part not in seen]
        pending += fresh
        seen.update(fresh)
