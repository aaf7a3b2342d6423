"""Says where a loaded or shuffled value comes from: from which term, in which thread and iteration."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from certify.core.events import Exchange
from certify.core.marks import READ, SHUFFLED
from certify.core.memory.families import Family
from certify.core.memory.loads import Loads
from certify.core.memory.memory import Memory, Writer
from certify.core.model.context import Context
from certify.core.order.instances import Instance, instance_of
from certify.smt.digits import div, field, mod
from certify.smt.logic import both, eq, every, ite
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE
from certify.smt.sums import tidy, wrap
from certify.smt.terms import FALSE, TRUE, ZERO, Atom, Bool, Function, Poly, apply, mask, total, variables

if TYPE_CHECKING:
    from certify.core.memory.bundles import Bundler


class Route(NamedTuple):
    """Where the condition holds, and that of no earlier route, the value is the term with these values put in."""

    condition: Bool
    term: Poly
    values: Mapping[Atom, Poly]


class Routes(NamedTuple):
    """Those of an execution that happens, over variables of which `put` gives the values in the one in question."""

    ways: Sequence[Route]
    put: Substitution
    facts: Bool


def sender(context: Context, exchange: Exchange, args: Sequence[Poly]) -> tuple[Instance, Instance, Bool]:
    """The execution of a shuffle with these arguments, the one that it reads, and that that one takes part."""
    reader = instance_of(context, exchange.point, args)
    place = reader.put(exchange.source)
    other = instance_of(context, exchange.point, args, context.thread_at(place))
    return reader, other, both(other.runs, reader.put(exchange.named), eq(context.linear(other.thread), place))


class Flow:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.context, self.loads = memory, memory.context, Loads(memory)
        self._ways: dict[object, list[Route] | None] = {}
        self._stored: dict[tuple[Family, int], Poly] = {}
        self._derived: dict[Function, tuple[Sequence[Atom], Sequence[Route]]] = {}
        self._counters: dict[int, list[Poly]] = {}
        self._pieces: dict[tuple[Family, int], Poly] = {}

    def counter(self, count: int, taken: int) -> Poly:
        """A small variable to bind, which is none of those `taken`. Sums of one length share it where they can."""
        own = self._counters.setdefault(count, [])
        if all(counter.free & taken for counter in own):
            own.append(self.context.index("link", count))
        return next(counter for counter in own if not counter.free & taken)

    @cached_property
    def picker(self) -> Bundler:
        from certify.core.memory.bundles import Bundler

        return Bundler(self.memory.tables, self.loads)

    def stored(self, family: Family, size: int = 0) -> Poly:
        """What a family of stores leaves in a piece of so many bytes, or by default in its cell."""
        if (family, size := size or family.unit) not in self._stored:
            width, index = family.statement.type.size, self._piece(family, size)
            terms = [p for m in family.members for p in cut([value.term for value in m.values], width, size)]
            index += family.slot * (family.members[0].width // size)
            self._stored[family, size] = self.picker.pick(index, terms) if index.free else terms[0]
        return self._stored[family, size]

    def _piece(self, family: Family, size: int) -> Poly:
        """The variable that counts the pieces of a member."""
        if (family, size) not in self._pieces:
            count = family.members[0].width // size
            self._pieces[family, size] = family.part if size == family.unit else self.context.index("piece", count)
        return self._pieces[family, size]

    def definition(self, atom: Atom) -> Poly | None:
        """What a loaded or shuffled value is, one step back. Where no route applies, it stays itself."""
        if (routes := self.routes(atom)) is None:
            return None
        term, evaluate = atom.poly, self.memory.tables.evaluation()
        for condition, stored, values in reversed(routes.ways):
            if (condition := evaluate(routes.put(condition))) is not FALSE:
                put = Substitution({**routes.put.values, **{v: evaluate(routes.put(p)) for v, p in values.items()}})
                term = ite(condition, evaluate(put(stored)), term)
        return self.context.threads.assuming(evaluate(routes.put(routes.facts)), thorough=False)(term)

    def tabular(self, routes: Routes, spell: Callable[[Poly], Poly] = lambda p: p) -> list[Route] | None:
        """The same, if tables give each small variable of their terms. Other variables are put into the terms.

        Those values are as `spell` writes them.
        """
        tables, ways = self.memory.tables, []
        for condition, term, values in routes.ways:
            own = {v: routes.put(values.get(v, v.poly)) for v in variables(term.free)}
            small = {v: spell(value) for v, value in own.items() if v.free & self.context.small}
            others = {v: value for v, value in own.items() if v not in small and value is not v.poly}
            if not all(map(tables.is_small, small.values())) or mask(others.values()) & self.context.small:
                return None
            ways.append(Route(routes.put(condition), Substitution(others)(term), small))
        return ways

    def by_thread(self, routes: Routes) -> list[Route] | None:
        """The same, with values for the thread's variables alone."""
        threads, ways = self.context.thread_variables, []
        for condition, term, values in routes.ways:
            own = {v: routes.put(values.get(v, v.poly)) for v in (*variables(term.free), *threads)}
            if mask((others := {v: p for v, p in own.items() if v not in threads}).values()) & mask(threads):
                return None
            ways.append(Route(routes.put(condition), Substitution(others)(term), {v: own[v] for v in threads}))
        return ways

    def derived(self, ways: Sequence[Route], most: int) -> Poly:
        """A new value that takes these routes."""
        inputs = variables(
            mask(way.condition for way in ways) | mask(p for way in ways for p in (way.term, *way.values.values()))
        )
        self._derived[function := Function("derived", 0, most, SHUFFLED)] = inputs, ways
        return apply(function, *(v.poly for v in inputs))

    def routes(self, atom: Atom) -> Routes | None:
        if not atom.marks & (READ | SHUFFLED):
            return None
        if atom.kind == "apply" and (derived := self._derived.get(atom.data)):
            return Routes(derived[1], Substitution(dict(zip(derived[0], atom.args, strict=True))), TRUE)
        if (word := shuffled_word(atom)) and (whole := self.routes(word)):
            part = div if atom.kind == "div" else mod
            return whole._replace(ways=[way._replace(term=part(way.term, atom.args[1])) for way in whole.ways])
        source = self.memory.trace.sources.get(atom.data) if atom.kind == "apply" else None
        if isinstance(source, Exchange) and atom.data.marks & SHUFFLED:
            point, key, indices = source.point, atom.data, [source.index.poly] if source.index else []
            if key not in self._ways:
                self._ways[key] = self._shuffled(source, int(atom.hi).bit_length())
        elif load := self.loads.general(atom):
            (family, size), atom = self.loads.meaning(load.data), load
            point, key, indices = family.point, atom.data, [*(v.poly for v in family.steps), self._piece(family, size)]
            if key not in self._ways:
                self._ways[key] = self._loaded(family, size, self.memory.own(family), indices[-1])
        else:
            return None
        own = (*self.context.thread, *self.context.block, *(counter.poly for counter in point.counters), *indices)
        put = Substitution({v.atom: arg for v, arg in zip(own, atom.args, strict=True) if v.atom and v is not arg})
        if (ways := self._ways[key]) is not None:
            return Routes(ways, put, Instance(self.context, point).facts)
        # What holds of no whole family may hold of one load.
        reader = Instance(self.context, point, put.values)
        if atom not in self._ways:
            self._ways[atom] = self._loaded(family, size, reader, atom.args[-1]) if put.values else None
        return None if (ways := self._ways[atom]) is None else Routes(ways, Substitution({}), reader.facts)

    def _shuffled(self, exchange: Exchange, bits: int) -> list[Route]:
        own = Instance(self.context, exchange.point)
        _, other, present = sender(self.context, exchange, (*own.thread, *own.block, *own.counters))
        present = self._needed(self.memory.scope(own), present)
        return [Route(present, wrap(exchange.value.term, bits, False), other.values)]

    def _needed(self, scope: Scope, condition: Bool) -> Bool:
        """Without the conjuncts that follow from the scope and from those that tables decide."""
        tables = self.memory.tables
        parts = tables.evaluation(scope.known)(condition).conjuncts
        inner = scope.assuming(*filter(tables.is_small, parts))
        return every(c for c in parts if tables.is_small(c) or not inner.proves(c, GLANCE))

    def _loaded(self, family: Family, size: int, reader: Instance, piece: Poly) -> list[Route] | None:
        memory, unit, scope = self.memory, family.unit, self.memory.scope(reader)
        first, evaluate = div(piece * size, unit), memory.tables.evaluation(scope.known)
        parts = [{v: first + k for v in family.digits if v not in family.steps} for k in range(max(size // unit, 1))]
        found = [memory.sources(family, Instance(self.context, family.point, {**reader.values, **p})) for p in parts]
        if (writers := found[0]) is None or any(writer.family.kind != "store" for writer in writers):
            return None
        if not all(self._follows(writers, others, k, size // unit, scope) for k, others in enumerate(found)):
            args = (*reader.thread, *reader.block, *reader.counters, *(reader.put(v.poly) for v in family.steps))
            units = (self.loads.piece(family, unit, *args, first + k) * 256 ** (k * unit) for k in range(len(parts)))
            return [Route(TRUE, total(units), {})]
        ways = []
        for writer in writers:
            values = {v: evaluate(value) for v, value in writer.instance.values.items()}
            start = writer.instance.put(writer.family.part) * unit + mod(piece * size, unit)
            if own := self._piece(writer.family, size).atom:
                values[own] = evaluate(div(start, size))
            ways.append(Route(self._needed(scope, writer.writes), self.stored(writer.family, size), values))
        if family.region.cells:
            offset = Substitution({**reader.values, **parts[0]})(family.cell) * unit + mod(piece * size, unit)
            ways.append(Route(TRUE, wrap(family.region.initial(offset, size), 8 * size, False), {}))
        return self._as_one(ways, scope) if memory.is_spread(family.region) else ways

    def _as_one(self, ways: list[Route], scope: Scope) -> list[Route]:
        """The blocks of a cluster may each send a part of a tile to all. Which block sent a cell is then a table."""
        tables = self.memory.tables
        if not ways[1:] or ways[-1].condition is not TRUE or len({(way.term, *way.values) for way in ways}) > 1:
            return ways
        values = {}
        for v in ways[0].values:
            exact = plain = ways[-1].values[v]
            for condition, _, own in reversed(ways[:-1]):
                exact = ite(condition, own[v], exact)
                plain = ite(every(filter(tables.is_small, condition.conjuncts)), own[v], plain)
            values[v] = tables.evaluation(scope.known)(plain)
            if not scope.proves(eq(values[v], exact), GLANCE):
                return ways
        return [Route(TRUE, ways[0].term, values)]

    def _follows(
        self, first: Sequence[Writer], later: Sequence[Writer] | None, k: int, units: int, scope: Scope
    ) -> bool:
        """Whether the k-th unit of a piece was stored with its first, as the k-th of a piece of that store."""
        if later is None or [writer.family for writer in first] != [writer.family for writer in later]:
            return False
        for a, b in zip(first, later, strict=True) if units > 1 else ():
            evaluate = self.memory.tables.evaluation([*scope.known, *a.writes.conjuncts])
            gaps = [
                b.instance.put(v.poly) - p - (k if v.poly is a.family.part else 0) for v, p in a.instance.values.items()
            ]
            gaps.append(mod(a.instance.put(a.family.part), units))
            same = self._needed(scope, a.writes) is self._needed(scope, b.writes)
            if (
                not same
                or a.family.members[0].width < units * a.family.unit
                or any(evaluate(p) is not ZERO for p in gaps)
            ):
                return False
        return True


def shuffled_word(atom: Atom) -> Atom | None:
    """The shuffled value that an atom is the low or the high part of, as an f16 is."""
    word = atom.args[0].atom if atom.kind in ("div", "mod") and atom.args[1].value else None
    return word if word and word.kind == "apply" and word.data.marks & SHUFFLED else None


def cut(words: Sequence[Poly], width: int, size: int) -> list[Poly]:
    """Words of `width` bytes, as pieces of `size`."""
    if size <= width:
        return [piece_of(word, 8 * start, 8 * size) for word in words for start in range(0, width, size)]
    rows = (words[at : at + size // width] for at in range(0, len(words), size // width))
    return [
        tidy(total(piece_of(word, 0, 8 * width) * 256 ** (k * width) for k, word in enumerate(row))) for row in rows
    ]


def piece_of(p: Poly, start: int, bits: int) -> Poly:
    """Some bits of a word. Those of a choice between words are a choice too."""
    if p.atom and p.atom.kind == "ite" and p.size < 64 and (start or p.lo < 0 or p.hi >= 1 << bits):
        return ite(p.atom.data, *(piece_of(side, start, bits) for side in p.atom.args))
    return field(p, start, bits)
