"""Takes a first look at a loop's body, with a variable in each carried register, to find the recurrences."""

from __future__ import annotations

from math import inf

from certify.core.events import Access, Read, Value
from certify.core.execution.execute import Executor, Jumps
from certify.core.execution.state import State
from certify.core.execution.visits import END, Visit
from certify.core.marks import READ
from certify.smt.logic import without
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.terms import Atom, Bool, Poly, mask
from certify.spec import ir
from certify.spec.records import record
from certify.tactics.loops.carried import GUESSED, Recurrence
from certify.tactics.loops.recurrences import closed_forms
from certify.tactics.loops.stages import through_inner_loops


@record
class Look:
    """What the first look found. The terms are over the visit's counter and the `now` of each recurrence."""

    recurrences: list[Recurrence]
    closed: dict[Atom, Poly]
    open: list[Recurrence]
    """Those without a closed form, with the closed forms put in."""
    repeats: Bool


class _Prober(Executor):
    """Asks Z3 nothing, and marks as `GUESSED` each value that may come out otherwise once the registers are known."""

    def _guess(self, key: object, bits: int) -> Value:
        return Value(self.opaque(key, (1 << bits) - 1, GUESSED))

    def _is_carried(self, free: int) -> bool:
        return bool(free & ~(self.context.fixed | mask([*self.context.thread, *self.context.block, *self.counters])))

    def scope(self, guard: Bool) -> Scope:
        return self.context.threads.assuming(self.known, guard, thorough=False)

    def loop(self, statement: ir.Loop, state: State) -> tuple[list[State], Jumps]:
        """An inner loop is only known to leave something in its registers."""
        visit = Visit(self, statement, state)
        values = {reg: self._guess((statement, reg), reg.bits) for reg in visit.first}
        exits = _iterate(visit, values)[1]
        exits = visit.leave(exits, Substitution({visit.counter: self.opaque(statement, inf, GUESSED)}), state.guard)
        return exits.pop(END, []), exits

    def _loaded(self, statement: ir.Access, access: Access, source: Read) -> Value:
        region, inputs = access.region, access.offset.free | source.point.guard.free
        may_broadcast = region and region.space == "shared" and not inputs & mask(self.context.thread)
        if region is None or (may_broadcast and self._is_carried(inputs)):
            return self._guess((statement, source.start), 8 * source.size)
        return super()._loaded(statement, access, source)

    def of_lane(self, statement: ir.Shuffle, value: Value, lane: Poly) -> Value:
        if self._is_carried(value.term.free):
            return self._guess(statement, statement.dst.bits)
        return super().of_lane(statement, value, lane)


def _iterate(visit: Visit, values: dict[ir.Reg, Value]) -> tuple[State | None, Jumps]:
    executor = visit.executor
    outer = executor.counters, executor.known
    executor.counters = (*executor.counters, visit.counter)
    result = visit.iterate(visit.head(values, visit.entry.guard))
    executor.counters, executor.known = outer
    return result


def look(visit: Visit) -> Look | None:
    """None for a loop that never repeats."""
    real, nested = visit.fork(), any(isinstance(s, ir.Loop) for s in ir.walk(visit.loop.body))
    nested = nested and any(isinstance(s, ir.Await) for s in ir.walk(visit.loop.body))
    prober = _Prober(visit.executor.context, visit.executor.broadcasts)
    vars(prober).update(vars(visit.executor))
    visit.executor = prober
    closed: dict[Atom, Poly] = {}
    while True:
        back = _iterate(visit, {reg: Value(closed.get(now, now.poly)) for reg, now in visit.now.items()})[0]
        if back is None:
            return None
        recurrences = [
            Recurrence(reg, now, visit.first[reg].term, prober.value(back, reg).term) for reg, now in visit.now.items()
        ]
        unsolved = [r for r in recurrences if r.now not in closed]
        found = closed_forms(unsolved, visit.counter, prober.scope(visit.entry.guard))
        lost = [r.reg for r in unsolved if r.following.marks & GUESSED and r.reg in prober.steering]
        if nested and lost:
            found, nested = found | {visit.now[reg]: form for reg, form in through_inner_loops(real, lost)}, False
        closed |= found
        put = Substitution(dict(closed))
        rest = [Recurrence(r.reg, r.now, r.first, put(r.following)) for r in unsolved if r.now not in closed]
        repeats = put(without(back.guard, visit.entry.guard.conjuncts))
        # A load through a pointer that the loop carries can be followed once that has its closed form.
        if not found or not (repeats.marks & (GUESSED | READ) or any(r.following.marks & GUESSED for r in rest)):
            return Look(recurrences, closed, rest, repeats)
