"""Executes operations on mbarriers, and bulk copies: a load and a store of one arbitrary element."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from certify.core.events import BULK, LANDING, Access, Demand, Point, Signal, Tally, Value
from certify.core.execution.state import State
from certify.core.execution.words import Word
from certify.core.model.regions import Region
from certify.smt.choices import decided
from certify.smt.digits import field, mod
from certify.smt.logic import below, both, eq, every, ite, le, lt, negate, within, without
from certify.smt.terms import FALSE, TRUE, ZERO, Atom, Bool, Poly, const, total, variable
from certify.spec import ir
from certify.spec.tensor.boxes import BOX_ALIGN, GRAIN, MOST_COUNT, swizzled
from certify.spec.types import U32, U64, Type, integer

if TYPE_CHECKING:
    from certify.core.execution.execute import Executor

_MOST_TABULATED = 1 << 16


class _Side(NamedTuple):
    """Where an element of a copy is read or written, if it is."""

    address: Word
    space: ir.Space
    is_there: Bool


class Transfer:
    def __init__(self, executor: Executor, state: State, point: Point) -> None:
        self._executor, self._state, self._point = executor, state, point
        self._trace, self._context, self._scope = executor.trace, executor.context, executor.scope(point.guard)

    def execute(self, s: ir.Setup | ir.Signal | ir.Await | ir.BulkCopy) -> list[Value]:
        cases = self._executor.placed(self._at(), self._address(s.barrier), s.barrier.space) if s.barrier else []
        if len(cases) > 1 and not ir.writes(s):  # Its mbarrier is in one array or another.
            for case, _, _ in cases:
                Transfer(self._executor, self._state, self._at(case))._do(s)
            return []
        return self._do(s)

    def _do(self, s: ir.Setup | ir.Signal | ir.Await | ir.BulkCopy) -> list[Value]:
        match s:
            case ir.Setup():
                self._setup(s)
            case ir.Signal():
                return self._arrive(s)
            case ir.Await():
                return self._wait(s)
            case ir.BulkCopy():
                self._copy(s)
        return []

    def _number(self, operand: ir.Operand, signed: bool = False) -> Poly:
        return decided(self._scope, Word(self._executor.value(self._state, operand).term, operand.bits).read(signed))

    def _address(self, place: ir.Place) -> Word:
        term = self._executor.value(self._state, place.address).term
        return Word(decided(self._scope, term) + place.offset, place.address.bits)

    def _at(self, *conditions: Bool) -> Point:
        return self._executor.point(self._state, both(self._point.guard, *conditions), self._point.span)

    def _demand(self, name: Any, holds: Bool, claim: str) -> None:
        self._trace.demands += [Demand(name, self._point, holds, claim)] * (holds is not TRUE)

    def _made(self, key: object, new: Any) -> Any:
        """The same for every execution."""
        return self._executor.made.setdefault(key, new)

    def _located(self, point: Point, place: ir.Place) -> tuple[Region | None, Poly]:
        (_, region, offset), *others = self._executor.placed(point, self._address(place), place.space)
        return (None, offset) if others else (region, offset)

    def _signal(self, s: Any, kind: Tally | Any, amount: Poly, point: Point) -> Signal:
        region, offset = self._located(point, s.barrier)
        self._trace.exit_marks |= offset.marks | amount.marks | (point.rank or ZERO).marks
        if region and region.space == "shared":
            inside = below(offset, region.count * region.element.size - U64.size + 1)
            self._demand("bounds", inside, f"this mbarrier is inside `{region.name}`")
            self._demand("alignment", eq(mod(region.address + offset, U64.size), 0), "this mbarrier is aligned")
        else:
            self._demand("bounds", FALSE, "this mbarrier is in a shared array")
        if kind != "waits":
            least = int(kind in ("setup", "arrivals"))
            self._demand("barrier", within(amount, least, MOST_COUNT), "an mbarrier can count this far")
        if kind in ("setup", "waits") and point.rank:
            own = eq(point.rank, self._context.rank(self._context.block))
            self._demand("barrier", own, "this mbarrier is in the thread's own block")
        return Signal(point, s, kind, region if region and region.space == "shared" else None, offset, amount)

    def _setup(self, s: ir.Setup) -> None:
        space, address, offset = s.barrier
        store = self._made(s, ir.Store((ir.Const(0, 64),), U64, space, address, offset, span=s.span))
        values = [self._executor.value(self._state, address), Value(self._executor.opaque(s, U64.greatest), TRUE)]
        self._executor.access(store, self._state, self._point, values)
        if s.count:
            own = self._signal(s, "setup", self._number(s.count), self._point)
            self._trace.signals.append(replace(own, accesses=(self._trace.accesses[-1],)))

    def _arrive(self, s: ir.Signal) -> list[Value]:
        signals = self._trace.signals
        if s.size:
            signals.append(self._signal(s, "expected", self._number(s.size), self._at()))
        if s.count or s.after_copies:
            count = self._number(s.count) if s.count else const(1)
            signals.append(self._signal(s, "copies" if s.after_copies else "arrivals", count, self._at()))
        return [self._answer(s, U64.greatest, signals[-1])] if s.token else []

    def _answer(self, s: ir.Statement, most: int, signal: Signal) -> Value:
        term = self._executor.opaque(s, most)
        assert term.atom
        self._trace.tokens[term.atom.data] = signal
        return Value(term)

    def _wait(self, s: ir.Await) -> list[Value]:
        """A test orders nothing by itself. If all that it does is to spare a wait, it is taken as that wait."""
        if s.dst:
            return [self._answer(s, 1, self._signal(s, "waits", self._number(s.phase), self._point))]
        guard, test = self._point.guard, None
        for function, own in self._trace.tokens.items():
            if own.kind == "waits" and own.point.counters == self._point.counters:
                failed = negate(le(1, self._executor.opaque(own.statement, 1)))
                if failed in guard.conjuncts and any(m and m[0].data is function for m in failed.poly.terms):
                    guard, test = without(guard, [failed]), own
        self._point, self._scope = self._executor.point(self._state, guard, s.span), self._executor.scope(guard)
        self._trace.signals.append(replace(self._signal(s, "waits", self._number(s.phase), self._point), test=test))
        return []

    def _copy(self, s: ir.BulkCopy) -> None:
        box = next((side for side in (s.source, s.target) if isinstance(side, ir.Box)), None)
        places = [side for side in (s.source, s.target) if isinstance(side, ir.Place)]
        regions = [self._located(self._at(), place)[0] for place in places]
        typed = (region.element for region in regions if region and region.space == "global" and not region.fields)
        type_ = s.type if s.reduce else integer((s.type if box else next(typed, U32)).bits, False)
        size = const(prod(box.map.box) * type_.size) if box else self._number(s.size or ir.Const(0, 32))
        for place, align in zip(places, (BOX_ALIGN if box else GRAIN, GRAIN), strict=False):
            claim = f"this copy starts at a multiple of {align} bytes"
            self._demand("alignment", eq(mod(self._address(place).term, align), 0), claim)
        self._demand("alignment", eq(mod(size, GRAIN), 0), f"this copy is of a multiple of {GRAIN} bytes")
        if box:
            axes = {axis: self._element(axis, const(n)) for axis, n in enumerate(box.map.box) if n > 1 or not axis}
            index, along = list(axes.values()), [axes[k].poly if k in axes else ZERO for k in range(len(box.map.box))]
            step = total(own * prod(box.map.box[:axis]) for axis, own in enumerate(along)) * type_.size
            start, bits = self._address(places[0])
            here = swizzled(self._executor.words, Word(start + step, bits), box.map.swizzle, bits)
            sides = [self._in_box(s, box, along), _Side(here, places[0].space, TRUE)]
            source, target = sides if box is s.source else sides[::-1]
        else:
            index = [self._element(0, size, type_.size)]
            step = index[0].poly * type_.size
            starts = ((self._address(place), place.space) for place in places)
            source, target = (_Side(Word(at.term + step, at.bits), space, lt(step, size)) for at, space in starts)
        (value,), loads = self._move(s, type_, index, source)
        if box is s.source:
            value = Value(ite(source.is_there, value.term, ZERO), both(source.is_there, value.undefined))
        for rank, gets in self._receivers(s):
            _, stores = self._move(s, type_, index, target._replace(is_there=both(target.is_there, gets)), value)
            if s.barrier:
                signal = self._signal(s, "bytes", size, self._at(gets))
                self._trace.signals.append(replace(signal, accesses=(*loads, *stores)))
                points = [signal.point, *(store.point for store in stores)]
                for point in points if rank else ():
                    point.rank = rank
                first, *ranks = (point.rank or self._context.rank(self._context.block) for point in points)
                claim = "this copy's mbarrier is in the block that it writes to"
                self._demand("barrier", every(eq(first, own) for own in ranks), claim)

    def _element(self, axis: int, size: Poly, each: int = 1) -> Atom:
        """Copies of one shape share their variables, so that they can be one family."""
        count = max(int(min(self._scope.ranges.interval(size)[1], 1 << 32)) // each, 1)
        if (key := ("element", axis, count)) not in self._executor.made:
            small = self._context.index("element", count).atom if count <= _MOST_TABULATED else None
            self._made(key, small or variable("element", 0, count - 1))
        own: Atom = self._executor.made[key]
        self._trace.last[own] = const(count - 1)
        return own

    def _in_box(self, s: ir.BulkCopy, box: ir.Box, place: Sequence[Poly]) -> _Side:
        corner, size = [self._number(own, signed=True) for own in box.corner], box.map.type.size
        claim = f"this box starts at a multiple of {GRAIN} bytes in its row"
        self._demand("alignment", eq(mod(corner[0] * size, GRAIN), 0), claim)
        if box is s.target:
            self._demand(
                "bounds", every(le(0, own) for own in corner), "a box that is stored starts at no negative index"
            )
        cell = [start + own for start, own in zip(corner, place, strict=True)]
        strides = (const(size), *map(self._number, box.map.strides))
        address = self._executor.value(self._state, box.map.address).term + total(map(Poly.__mul__, cell, strides))
        extents = list(map(self._number, box.map.extents))
        if box is s.target:  # An H100 writes all of the last piece of a row.
            extents[0] = self._scope(extents[0] + mod(-extents[0], GRAIN // size))
        return _Side(Word(address, 64), "global", self._scope(every(map(below, cell, extents))))

    def _receivers(self, s: ir.BulkCopy) -> Iterator[tuple[Poly | None, Bool]]:
        if s.ranks is None:
            yield None, TRUE
            return
        ranks, count = self._number(s.ranks), prod(self._context.cluster)
        self._demand("bounds", lt(ranks, 1 << count), "this copy goes only to blocks of the cluster")
        for rank in range(count):
            if (gets := self._scope(le(1, field(ranks, rank, 1)))) is not FALSE:
                yield const(rank), gets

    def _move(
        self, s: ir.BulkCopy, type_: Type, index: Sequence[Atom], side: _Side, *values: Value
    ) -> tuple[list[Value], list[Access]]:
        """Stores the value if there is one, and otherwise loads one."""
        executor, where, word = self._executor, ir.Const(0, side.address.bits), ir.Reg("element", type_.bits)
        own: ir.Access = ir.Load((word,), type_, side.space, where, pending="bulk", span=s.span)
        if values and s.reduce:
            own = ir.Atomic(None, s.reduce, (word,), type_, side.space, where, span=s.span)
        elif values:
            own = ir.Store((word,), type_, side.space, where, pending="bulk", span=s.span)
        outer, start = executor.counters, len(self._trace.accesses)
        executor.counters, executor.elements = (*outer, *index), len(index)
        own, point = self._made((s, type(own), type_), own), self._at(side.is_there)
        results = executor.access(
            own, self._state, point, [Value(side.address.term), *values], LANDING if s.barrier else BULK
        )
        executor.counters, executor.elements = outer, 0
        return results, self._trace.accesses[start:]
