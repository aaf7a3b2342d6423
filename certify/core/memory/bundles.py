"""Picks among opaque values too: the loads of a family, the accumulators of a loop, the cells of a matrix product.

Values that come about alike become one function with an index, whose source is picked from theirs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from certify.core.events import Accumulation, Dot, Exchange, Source, Value
from certify.core.marks import FLOAT, INDEXED
from certify.core.memory.loads import Loads
from certify.core.memory.picking import Choice, Form, Picker
from certify.core.memory.tables import Tables
from certify.core.model.floats import operation
from certify.smt.terms import FALSE, Bool, Function, Poly, apply


class Bundler(Picker):
    def __init__(self, tables: Tables, loads: Loads) -> None:
        super().__init__(tables)
        self._loads, self._sources = loads, loads.memory.trace.sources
        self._members: dict[Function, tuple[Function, ...]] = {}
        self._bundles: dict[tuple[Function, ...], Function] = {}
        self._member = partial(tables.context.index, "member")
        self._cell = cache(self._member)

    def form(self, term: Poly | Bool) -> Form:
        if isinstance(term, Bool) or term.atom is None:
            return super().form(term)
        if load := self._loads.general(term.atom):
            return Form(load.data, load.args, partial(apply, load.data))
        if (found := operation(term)) and "fusable" in found[0].flags and not term.atom.data.marks & INDEXED:
            return Form(found[0], term.atom.args, _Bundled)
        source = self._sources.get(term.atom.data) if term.atom.kind == "apply" else None
        if not isinstance(source, Accumulation | Exchange | Dot):
            return super().form(term)
        if source.index and not (isinstance(source, Dot) and term.atom.data in self._members):
            return super().form(term)
        function, point = term.atom.data, source.point
        own = source.head.atom.args if isinstance(source, Accumulation) and source.head.atom else None
        alike = source.repeats if isinstance(source, Accumulation) else isinstance(source, Dot) and source.kind
        shape = type(source), function.lo, function.hi, function.marks, point.guard, point.known, point.counters
        return Form((*shape, own, alike, len(self._members.get(function, ()))), term.atom.args, _Bundled)

    def joined(self, choice: Choice, forms: Sequence[Form]) -> Any:
        if forms[0].build is not _Bundled:
            return super().joined(choice, forms)
        args = super().joined(choice, forms).args
        members = choice.mapped([term.atom.data for term in choice.terms])
        if len(members.terms) == 1:
            return apply(members.terms[0], *args)
        index = self.tables.describe(members.at, members.grid, np.asarray(members.at >= 0))
        if inner := [own for function in members.terms for own in self._members.get(function, ())]:
            # Bundles of one length, as those of the columns of a tile are, become one that has them in a row.
            return apply(self._bundle(tuple(inner)), *args[:-1], index * (len(inner) // len(members.terms)) + args[-1])
        return apply(self._bundle(tuple(members.terms)), *args, index)

    def plain(self, p: Poly) -> Poly:
        """A term, or the member of a bundle that it is, if its index is known."""
        members = self._members.get(p.atom.data, ()) if p.atom and p.atom.kind == "apply" else ()
        at = p.atom.args[-1].value if p.atom and members else None
        return apply(members[at], *p.atom.args[:-1]) if p.atom and at is not None and 0 <= at < len(members) else p

    def _bundle(self, members: tuple[Function, ...]) -> Function:
        """A function whose last argument says which of these is meant."""
        if members not in self._bundles:
            self._bundles[members] = bundle = replace(members[0], name="bundle")
            self._members[bundle] = members
            if bundle.marks & FLOAT:
                bundle.marks |= INDEXED
            else:
                # A product's index is replaced wherever it is used, so all can share one, and with it their picks.
                is_product = isinstance(self._sources[members[0]], Dot)
                index = (self._cell if is_product else self._member)(len(members))
                self._sources[bundle] = self._source(bundle, index, [self._sources[member] for member in members])
        return self._bundles[members]

    def _source(self, bundle: Function, index: Poly, sources: Sequence[Any]) -> Source:
        first, pick = sources[0], partial(self.pick, index)
        if isinstance(first, Dot):
            return replace(first, cells=tuple(cell for own in sources for cell in own.cells), index=index.atom)
        if isinstance(first, Exchange):
            value = Value(pick([own.value.term for own in sources]), FALSE)
            origin, named = pick([own.source for own in sources]), pick([own.named for own in sources])
            return Exchange(first.point, value, origin, named, index.atom)
        head = apply(bundle, *first.head.atom.args, index)
        start, following = pick([own.first for own in sources]), pick([own.following for own in sources])
        return Accumulation(first.point, head, start, following, first.repeats, index.atom)


class _Bundled:
    """The arguments of values whose functions are still to be joined."""

    def __init__(self, *args: Poly) -> None:
        self.args = args
