"""Counters: cells that only count up from a known start, so that the tickets which they hand out differ.

The *signals* of a counter are atomic additions, or strong stores of one more than the cell holds. Plain stores may set
it to its start before them, and may reset it after them. Its *key* says which count is meant: the cell, the block for
shared memory, and the iterations of the loops in which it is set to its start again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, combinations_with_replacement, product, starmap
from typing import NamedTuple

from certify.core.events import Access, Read
from certify.core.flags.proposals import Numbering
from certify.core.marks import READ, RESULT
from certify.core.memory.families import Family
from certify.core.memory.memory import Memory
from certify.core.model.regions import Region
from certify.core.order.instances import Instance, instance_of, second
from certify.smt.digits import div, mod
from certify.smt.logic import below, both, choose, either, eq, every, implies, le, lt, some
from certify.smt.rewrite import Substitution, atoms
from certify.smt.scope import Scope
from certify.smt.solver import FAIR
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, ONE, TRUE, ZERO, Atom, Bool, Function, Poly, apply, mask, variable
from certify.spec import ir


class _Ticket(NamedTuple):
    """What an execution of a signal found, if it `holds`."""

    atom: Atom
    at: Instance
    holds: Bool
    key: tuple[Poly, ...]
    start: Poly
    amount: Poly


class Counter:
    def __init__(self, memory: Memory, region: Region, signals: Sequence[Access]) -> None:
        self.memory, self.context, self.region, self.signals = memory, memory.context, region, signals
        self.size = signals[0].width
        self.bits = 8 * self.size
        self.stores = [f for f in memory.writes(region) if not any(member in signals for member in f.members)]
        self.is_stored = not any(_adds(signal) for signal in signals)
        """Its signals are stores or exchanges."""
        self.sign = -1 if all(_adds(s) and wrap(s.operands[0], self.bits, True).hi < 0 for s in signals) else 1
        self.starter: Family | None = None
        self.numbering = Numbering({}, ZERO)
        self._sum = Function("count", 0, (1 << self.bits) - 1, RESULT)
        self._holders: dict[tuple[Access, Atom | None], Function] = {}
        self._takers: dict[Access, tuple[Poly, Poly, Instance]] = {}

    @property
    def loops(self) -> tuple[Atom, ...]:
        return self.starter.point.loops if self.starter else ()

    def cell(self, access: Access, own: Instance) -> Poly:
        return div(own.put(access.offset), self.size)

    def key(self, access: Access, own: Instance) -> tuple[Poly, ...]:
        block = own.block if self.region.space == "shared" else ()
        return self.cell(access, own), *block, *own.counters[: len(self.loops)]

    def amount(self, signal: Access) -> Poly:
        if not _adds(signal) or _kind(signal) == "inc":
            return ONE
        return self._scope(signal)(wrap(signal.operands[0] * self.sign, self.bits, False))

    def first(self, cell: Poly) -> Poly:
        """What a cell starts with."""
        if self.starter:
            return self.starter.members[0].values[0].term
        return self.region.initial(cell * self.size, self.size)

    def count(self, value: Poly, cell: Poly) -> Poly:
        """How far a cell that holds this value has got."""
        return mod((value - self.first(cell)) * self.sign, 1 << self.bits)

    def _scope(self, access: Access) -> Scope:
        return self.memory.scope(Instance(self.context, access.point))

    def _twin(self, access: Access) -> Instance:
        return second(self.context, access.point, (), self.region.space == "global")

    def is_counter(self) -> bool:
        """Whether it has a start, and a numbering of its signals. Its other stores are left to `is_left_alone`."""
        memory, signals = self.memory, self.signals
        plain = (
            not s.completion and not s.point.rank and s.width == self.size and s.statement.type.is_integer
            for s in signals
        )
        if not all(plain) or len({*map(_adds, signals)}) > 1 or memory.units[self.region] != self.size:
            return False
        if any(_kind(s) not in ("add", "inc", "exch", "store") or len(s.values) > 1 for s in signals):
            return False
        starters = [*(f for f in self.stores if is_constant(f)), *[None] * bool(self.region.cells)]
        for self.starter in starters:
            if all(map(self.is_started, signals)):
                return any(self._numbers(own) for own in self.context.tactics.flags.numberings(self))
        return False

    def _start(self, access: Access, own: Instance) -> Instance:
        assert self.starter
        given = dict(zip(self.loops, own.counters, strict=False)) | self.context.block_at(own.block)
        scope = self.memory.scope(own)
        found = self.memory.guess(self.starter, self.starter.axes(self.cell(access, own), scope), scope, given)
        return self.memory.execution(self.starter, {**found.values, **given})

    def is_started(self, access: Access) -> bool:
        if self.starter is None:
            return True
        own = Instance(self.context, access.point)
        if access.point.loops[: len(self.loops)] != self.loops or self.region.space != "shared":
            return False
        start = self._start(access, own)
        hits = both(
            eq(start.put(self.starter.cell), self.cell(access, own)), self.memory.at_home(self.region, start, own)
        )
        return self._scope(access).proves(both(start.runs, hits, self.memory.order.before(start, own)), FAIR)

    def is_left_alone(self, access: Access) -> bool:
        """Whether nothing but the signals of its own key changes the cell between its start and this access."""
        memory, own = self.memory, Instance(self.context, access.point)
        start, family = self._start(access, own) if self.starter else None, memory.family[access]
        for stores in [*self.stores, *(map(memory.alone, self.signals) if self.loops else ())]:
            other = memory.other(stores)
            safe = either(memory.precedes(family, own, other), memory.order.before(other, start) if start else FALSE)
            if stores is self.starter or stores not in self.stores:
                alike = every(map(eq, other.counters[: len(self.loops)], own.counters))
                safe = choose(alike, memory.order.before(other, own) if stores is self.starter else TRUE, safe)
            meets = both(eq(other.put(stores.cell), self.cell(access, own)), memory.at_home(self.region, own, other))
            if not memory.scope(own, other).proves(implies(meets, safe), FAIR):
                return False
        return True

    def is_read_right(self, read: Access) -> bool:
        """Whether a strong read finds a count that the signals have reached. A reset to the start is none."""
        own = (self.memory.own(family) for family in self.stores)
        resets = (
            is_constant(family)
            and self.memory.scope(at).proves(eq(family.members[0].values[0].term, self.first(family.cell)), FAIR)
            for family, at in zip(self.stores, own, strict=True)
        )
        return self.is_started(read) and (all(resets) or self.is_left_alone(read))

    def _numbers(self, numbering: Numbering) -> bool:
        labels, total, context = numbering.labels, numbering.total, self.context
        steady = context.fixed | mask([*(context.block if self.region.space == "shared" else ()), *self.loops])
        if total.free & ~steady or any(signal not in labels for signal in self.signals):
            return False
        for signal in self.signals:
            label, inputs = labels[signal], mask([*context.thread, *context.block, *signal.point.counters])
            amount, own = self.amount(signal), Instance(context, signal.point)
            fits = either(le(amount, 0), both(le(0, label), le(label + amount, total)))
            fits = both(fits, lt(total, 1 << self.bits - 1))
            if _kind(signal) == "inc":
                start = self.first(self.cell(signal, own))
                fits = both(fits, eq(start, 0), le(total - 1, wrap(signal.operands[0], self.bits, False)))
            held = (implies(t.holds, le(t.start + t.amount, t.at.put(total))) for t in self._earlier(label, own))
            if label.free & ~(inputs | context.fixed) or not self._scope(signal).assuming(*held).proves(fits, FAIR):
                return False
        for a, b in combinations_with_replacement(self.signals, 2):
            own, other = Instance(context, a.point), self._twin(b)
            same = every(eq(v.poly, twin) for v, twin in other.values.items()) if a is b else FALSE
            apart = _are_apart(labels[a], self.amount(a), other.put(labels[b]), other.put(self.amount(b)))
            scope = self.memory.scope(own, other).assuming(*map(eq, self.key(a, own), self.key(b, other)))
            tickets = product(self._earlier(labels[a], own), self._earlier(other.put(labels[b]), other))
            if not scope.assuming(*starmap(_differ, tickets)).proves(either(same, apart), FAIR):
                return False
        self.numbering = numbering
        return True

    def _ticket(self, atom: Atom) -> _Ticket:
        signal = self.memory.trace.results[atom.data]
        own = instance_of(self.context, signal.point, atom.args)
        count = self.count(atom.poly, self.cell(signal, own))
        return _Ticket(atom, own, own.runs, self.key(signal, own), count, own.put(self.amount(signal)))

    def _earlier(self, label: Poly, own: Instance) -> Iterator[_Ticket]:
        """A label may be made of tickets that were taken before: up to the first signal too many, they are right."""
        for atom in atoms([label]) if not self.is_stored else ():
            if atom.kind == "apply" and self.memory.trace.results.get(atom.data) in self.signals:
                ticket = self._ticket(atom)
                yield ticket._replace(holds=both(ticket.holds, self.memory.order.before(ticket.at, own)))

    def taker(self, signal: Access, cell: Poly, label: Poly) -> tuple[Instance, Bool]:
        """An execution of a signal, and that it happens with this label. Its other keys are the arbitrary thread's."""
        if signal not in self._takers:
            at, number = variable("cell").poly, variable("label").poly
            guess = self.context.tactics.flags.maker(self, signal, at, number)
            kept = {*self.loops, *(self.context.block_variables if self.region.space == "shared" else ())}
            own = (*self.context.thread_variables, *self.context.block_variables, *signal.point.counters)
            allowed = self.context.fixed | mask([at, number, *kept])
            values = {v: p if not (p := guess.get(v, ZERO)).free & ~allowed else ZERO for v in own if v not in kept}
            self._takers[signal] = at, number, Instance(self.context, signal.point, values)
        at, number, general = self._takers[signal]
        put = Substitution({v.atom: value for v, value in ((at, cell), (number, label)) if v.atom})
        found = Instance(self.context, signal.point, {v: put(value) for v, value in general.values.items()})
        has = both(eq(self.cell(signal, found), cell), eq(found.put(self.numbering.labels[signal]), label))
        return found, both(found.runs, has, eq(found.put(self.amount(signal)), 1))

    def is_taken(self, cell: Poly, label: Poly) -> Bool:
        return some(self.taker(signal, cell, label)[1] for signal in self.signals)

    def holder(self, signal: Access, key: Sequence[Poly], count: Poly) -> dict[Atom, Poly]:
        """The execution that finds this count, if that is one of this signal."""
        own = (*self.context.thread_variables, *self.context.block_variables, *signal.point.counters)
        held = {v: apply(self._holders[signal, v], *key, count) for v in own if (signal, v) in self._holders}
        return held | dict(self._at_key(key).values) if self._holders else {}

    def tell(self) -> None:
        """Gives the solver what follows of the tickets, and of the loads that come after all the signals.

        The additions to a cell take their turns, so they cut the numbers below their sum into pieces, one for each.
        """
        trace, total = self.memory.trace, self.numbering.total
        tickets = {f: access for f, access in trace.results.items() if access in self.signals}

        def fits(atom: Atom) -> Bool:
            own = self._ticket(atom)
            whole = apply(self._sum, *own.key)
            return implies(own.holds, both(le(own.start + own.amount, whole), le(whole, own.at.put(total))))

        def differ(found: list[Atom]) -> Bool:
            return every(starmap(_differ, combinations([self._ticket(a) for a in found if a.data in tickets], 2)))

        for function in tickets:
            function.fact, function.instances = fits, differ
        self._tell_sum()
        if all(self.amount(signal) is ONE for signal in self.signals) and len(tickets) == len(self.signals):
            self._tell_holders({access: function for function, access in tickets.items()})
        for function, source in trace.sources.items() if all(_kind(s) == "add" for s in self.signals) else ():
            if isinstance(source, Read) and function.marks == READ and self._is_last(source):
                function.fact = partial(self._finds_sum, source.accesses[0])

    def _at_key(self, key: Sequence[Poly]) -> Substitution:
        blocks = self.context.block if self.region.space == "shared" else ()
        pairs = zip((*blocks, *(t.poly for t in self.loops)), key[1:], strict=True)
        return Substitution({v.atom: value for v, value in pairs if v.atom})

    def _tell_sum(self) -> None:
        """The sum is at most the total, and is that where every label is taken."""
        cell, label, total = variable("cell").poly, variable("label").poly, self.numbering.total
        scope = self.context.threads.assuming(self.is_taken(cell, ZERO), below(label, total))
        is_full = scope.proves(self.is_taken(cell, label), FAIR)

        def fact(atom: Atom) -> Bool:
            put = self._at_key(atom.args)
            put = Substitution({**put.values, **({cell.atom: atom.args[0]} if cell.atom else {})})
            full = implies(put(self.is_taken(cell, ZERO)), eq(atom.poly, put(total))) if is_full else TRUE
            return both(either(eq(atom.poly, 0), le(atom.poly, put(total))), full)

        self._sum.fact = fact

    def _tell_holders(self, tickets: dict[Access, Function]) -> None:
        """Each count below the sum is found by some execution."""

        def fact(atom: Atom) -> Bool:
            *key, count = atom.args
            ways = []
            for signal, function in tickets.items():
                own = Instance(self.context, signal.point, self.holder(signal, key, count))
                ticket = self.count(apply(function, *own.thread, *own.block, *own.counters), key[0])
                ways.append(both(own.runs, eq(ticket, count), *map(eq, self.key(signal, own), key)))
            return implies(below(count, apply(self._sum, *key)), some(ways))

        for signal in self.signals:
            for v in (*self.context.thread_variables, *self.context.block_variables, *signal.point.counters):
                self._holders[signal, v] = Function("holder", v.lo, v.hi, RESULT, fact=fact)

    def _is_last(self, read: Read) -> bool:
        """Whether a load of a whole cell comes after all the signals of its key."""
        memory, (load, *others) = self.memory, read.accesses
        if (
            others
            or load.region is not self.region
            or load.width != self.size
            or load.kind != "load"
            or load.point.rank
        ):
            return False
        own = Instance(self.context, load.point)
        if load.point.loops[: len(self.loops)] != self.loops:
            return False
        for signal in self.signals:
            other = self._twin(signal)
            scope = memory.scope(own, other).assuming(*map(eq, self.key(load, own), self.key(signal, other)))
            if not scope.proves(memory.precedes(memory.family[signal], other, own), FAIR):
                return False
        return self.is_started(load) and self.is_left_alone(load)

    def _finds_sum(self, load: Access, atom: Atom) -> Bool:
        own = instance_of(self.context, load.point, atom.args)
        whole = apply(self._sum, *self.key(load, own))
        return implies(own.runs, eq(self.count(atom.poly, self.cell(load, own)), whole))


def _kind(access: Access) -> str:
    return access.statement.kind if isinstance(access.statement, ir.Atomic) else access.kind


def _adds(access: Access) -> bool:
    return _kind(access) in ("add", "inc")


def is_constant(family: Family) -> bool:
    values = {value.term for member in family.members for value in member.values}
    sure = all(value.undefined is FALSE for member in family.members for value in member.values)
    whole = family.statement.type.size == family.unit or values == {ZERO}
    return (
        len(values) == 1
        and sure
        and whole
        and not family.members[0].completion
        and all(p.value is not None for p in values)
    )


def _differ(a: _Ticket, b: _Ticket) -> Bool:
    same = every(map(eq, a.atom.args, b.atom.args)) if a.atom.data is b.atom.data else FALSE
    meet = both(a.holds, b.holds, *map(eq, a.key, b.key))
    return implies(meet, either(same, _are_apart(a.start, a.amount, b.start, b.amount)))


def _are_apart(start: Poly, length: Poly, other: Poly, others: Poly) -> Bool:
    return either(le(start + length, other), le(other + others, start), le(length, 0), le(others, 0))
