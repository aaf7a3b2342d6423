"""Guesses a number of its own for each signal to a counter, which bounds how many there are."""

from __future__ import annotations

from collections.abc import Iterator

from certify.core.events import Access
from certify.core.flags.counters import Counter
from certify.core.flags.proposals import Numbering
from certify.core.marks import CELL
from certify.core.order.instances import Instance, second
from certify.smt.digits import div, mod
from certify.smt.logic import eq, ite, le, minimum
from certify.smt.rewrite import Substitution, atoms
from certify.smt.solver import GLANCE
from certify.smt.terms import ONE, OPAQUE, ZERO, Atom, Bool, Poly, const, mask, total
from certify.spec.targets import WARP
from certify.tactics.indices.tickets import solve


def numberings(counter: Counter) -> Iterator[Numbering]:
    """The tightest first. Those that are read off an index say how many items there are."""
    whole = _by_position(counter)
    if counter.is_stored and whole.total is not ONE:
        yield Numbering({own: _stored(counter, own) - 1 for own in counter.signals}, whole.total)
    indexed = [[*_by_index(counter, signal), *_by_group(counter, signal)] for signal in counter.signals]
    for total_ in dict.fromkeys(limit for _, limit in indexed[0]):
        labels = [next((label for label, limit in own if limit is total_), None) for own in indexed]
        if None not in labels:
            found = dict(zip(counter.signals, filter(None, labels), strict=True))
            most = max(label.hi + counter.amount(signal).hi for signal, label in found.items())
            yield Numbering(found, minimum(total_, const(int(most))) if most < min(total_.hi, 1 << 20) else total_)
    yield whole
    yield from _by_last_ticket(counter)


def _stored(counter: Counter, signal: Access) -> Poly:
    """Without the choice by which the last puts the start back."""
    value = signal.values[0].term if signal.values else signal.operands[0]
    if value.atom and value.atom.kind == "ite":
        value = max(value.atom.args, key=lambda side: side.free)
    return counter.memory.scope(Instance(counter.context, signal.point))(counter.count(value, ZERO))


def _steady(counter: Counter) -> int:
    context = counter.context
    return context.fixed | mask([*(context.block if counter.region.space == "shared" else ()), *counter.loops])


def _by_index(counter: Counter, signal: Access) -> Iterator[tuple[Poly, Poly]]:
    """An index that the guard bounds or that data is read at, with what it stays below."""
    steady, point, scope = _steady(counter), signal.point, counter.memory.scope(Instance(counter.context, signal.point))

    def varying(p: Poly) -> Poly:
        return p.where(lambda m: mask(m) & ~steady) + p.const

    terms: list[Poly | Bool] = [point.guard, counter.amount(signal), signal.offset]
    limits = [c.poly for c in point.guard.conjuncts if c.kind == "ge" and not c.marks & OPAQUE]
    reads = sorted((a for a in atoms(terms) if a.kind == "apply" and a.data.marks & CELL), key=lambda a: -a.serial)
    ends = [p + label + 1 for p in limits if (label := -varying(p - p.const)).free]
    for atom in reads[:1]:
        region = atom.data.meaning
        left = region.count - atom.args[0] + varying(atom.args[0])
        yield from (
            (varying(atom.args[0]), end)
            for end in (*ends, *(end - end.const for end in ends), left, region.shape[-1], region.count)
            if scope.proves(le(varying(atom.args[0]), end - 1), GLANCE)
        )
    yield from ((label, p + label + 1) for p in limits if (label := -varying(p - p.const)).free and label.lo >= 0)


def _by_group(counter: Counter, signal: Access) -> Iterator[tuple[Poly, Poly]]:
    """One thread adds for the items of its warp or its block, and has the index that the first of them loaded."""
    context, amount, point = counter.context, counter.amount(signal), signal.point
    loads = (own for own in counter.memory.trace.accesses if own.kind == "load" and own.point.loops == point.loops)
    items = [own for own in loads if own.region and own.region.cells and own.point.position.lo < point.position.lo]
    for load in [own for own in items if own.offset.free & mask(context.thread)][-1:] if amount.value is None else ():
        assert load.region
        first = context.warp(context.thread) * WARP if amount.hi <= WARP else ZERO
        index = div(load.offset, load.region.element.size)
        ends = (c.poly + index + 1 for c in load.point.guard.conjuncts if c.kind == "ge")
        for end in (*(own for own in ends if not own.free & ~_steady(counter)), load.region.count):
            yield Substitution(context.thread_at(first))(index), end


def _by_last_ticket(counter: Counter) -> Iterator[Numbering]:
    """In a queue of work, each signal but a loop's first follows a ticket that was below some end."""
    trace, steady = counter.memory.trace, _steady(counter)
    first, labels, ends = _by_position(counter, once=True), {}, []
    for signal in (own for own in counter.signals if own.point.loops[len(counter.loops) :]):
        t = signal.point.loops[-1]
        for test in (c.poly for c in trace.heads[t].repeats.conjuncts if c.kind == "ge"):
            for ticket in (a for a in atoms([test]) if a.kind == "apply" and trace.results.get(a.data) is signal):
                last = counter.count(Substitution({t: t.poly - 1})(ticket.poly), div(signal.offset, counter.size))
                labels[signal] = ite(eq(t.poly, 0), first.labels[signal], first.total + last)
                end = test.where(lambda m: m and not mask(m) & ~steady)
                ends += [end + int(counter.amount(signal).hi) + (test.const + 1) % (1 << 31) * flag for flag in (0, 1)]
    yield from (Numbering({**first.labels, **labels}, first.total + end) for end in dict.fromkeys(ends))


def _by_position(counter: Counter, once: bool = False) -> Numbering:
    """The iterations are the highest digits, unless each signal counts `once`, then the signal, block and thread."""
    context, trace, labels, sizes = counter.context, counter.memory.trace, {}, []
    extents = {
        own.atom: extent
        for own, extent in zip((*context.thread, *context.block), (*context.block_shape, *context.grid), strict=True)
        if own.atom
    }
    for signal in counter.signals:
        own, other = (
            Instance(context, signal.point),
            second(context, signal.point, (), counter.region.space == "global"),
        )
        scope = counter.memory.scope(own, other).assuming(
            *map(eq, counter.key(signal, own), counter.key(signal, other))
        )
        label, size, most = ZERO, ONE, counter.amount(signal).hi
        for v, extent in extents.items():
            if v not in other.values or scope.proves(eq(v.poly, other.values[v]), GLANCE):
                continue
            groups = (a for a in atoms([signal.offset]) if a.kind == "div" and a.args[0] is v.poly)
            if group := next(groups, None):  # So many in a row share a cell.
                label, size = label + mod(v.poly, group.args[1]) * size, size * group.args[1]
                continue
            step = WARP if scope.proves(eq(mod(v.poly, WARP), mod(other.values[v], WARP)), GLANCE) else 1
            label, size = label + div(v.poly, step) * size, size * div(extent + step - 1, step)
        loops = [
            t for t in signal.point.loops[len(counter.loops) :] if not scope.proves(eq(t.poly, other.values[t]), GLANCE)
        ]
        labels[signal] = label * int(most), size * int(most), [] if once else loops
        sizes.append(size * int(most))
    found, start, steady = {}, ZERO, _steady(counter)
    for nest in dict.fromkeys(tuple(own[2]) for own in labels.values()):
        alike = [signal for signal in counter.signals if tuple(labels[signal][2]) == nest]
        turn, trips, place = ZERO, ONE, ZERO
        for t in nest:
            last = trace.last[t]
            count = last + 1 if not last.free & ~steady else const(int(min(t.hi, 1 << 31)) + 1)
            entered = Substitution({t: ZERO})(trace.heads[t].point.guard)
            count = ite(entered, count, ZERO) if not entered.free & ~steady else count
            turn, trips = turn * count + t.poly, trips * count
        each = total(labels[signal][1] for signal in alike)
        for signal in alike:
            found[signal], place = start + turn * each + place + labels[signal][0], place + labels[signal][1]
        start += trips * each
    return Numbering(found, start, list(dict.fromkeys([ONE, *sizes])))


def maker(counter: Counter, signal: Access, cell: Poly, label: Poly) -> dict[Atom, Poly]:
    context, point = counter.context, signal.point
    kept = {*counter.loops, *(context.block_variables if counter.region.space == "shared" else ())}
    own = [v for v in (*context.thread_variables, *context.block_variables, *point.counters) if v not in kept]
    twin = Instance(context, point, {v: context.twin(v) for v in own})
    equations = [(counter.cell(signal, twin), cell), (twin.put(counter.numbering.labels[signal]), label)]
    found = solve(
        counter.memory,
        equations,
        [p.atom for p in twin.values.values() if p.atom],
        twin.put(point.guard),
        context.threads,
    )
    return {v: found[p.atom] for v, p in twin.values.items() if p.atom}
