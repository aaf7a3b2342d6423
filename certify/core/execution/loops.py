"""Executes a loop as a tactic plans it, and checks the plan.

The body is executed once, for an arbitrary iteration, assuming all that the plan claims of it. Each claim must hold on
entry, and of the next iteration on the way back to the head. Then all hold of every iteration, by induction. If one
is not shown, that execution is thrown away, and the body is executed again without the claim.

A stray variable does no harm: the claim is then shown for each of its values.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

from certify.core.events import Accumulation, Carry, Iteration, OpenClaim, Value
from certify.core.execution.phases import phases_at_head, settle_phases
from certify.core.execution.proposals import Plan
from certify.core.execution.state import State
from certify.core.execution.trips import trip_count
from certify.core.execution.visits import END, Visit
from certify.core.execution.words import same_word
from certify.core.marks import CARRIED, FLOAT, UNSET
from certify.smt.logic import both, either, eq, every, implies, le, lt, some, without
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF
from certify.smt.terms import FALSE, OPAQUE, TRUE, ZERO, Atom, Bool, Function, Poly, apply, mask, variable, variables
from certify.spec import ir

if TYPE_CHECKING:
    from certify.core.execution.execute import Executor, Jumps


def execute_loop(executor: Executor, loop: ir.Loop, entry: State) -> tuple[list[State], Jumps]:
    """The states that reach the end of the loop, and those that jump out of it."""
    visit = Visit(executor, loop, entry)
    plan = executor.context.tactics.loops.plan(visit.fork())
    exits = _unrolled(visit, plan.unrolled) if plan.unrolled > 0 else _summarised(visit, plan)
    return exits.pop(END, []), exits


def _unrolled(visit: Visit, trips: int) -> Jumps:
    """If a thread may go on after so many iterations, the rest is a loop of its own, of which nothing is claimed."""
    executor, outer, exits = visit.executor, visit.executor.unrolled, dict[str, list[State]]()
    state: State | None = visit.entry.fork(visit.entry.guard)
    for trip in range(trips + 1):
        if state is None or (trip == trips and executor.scope(state.guard).proves(FALSE)):
            break
        executor.unrolled = (*outer, trip)
        if trip < trips:
            state, left = visit.iterate(state)
        else:
            left = _summarised(Visit(executor, visit.loop, state), Plan())
        for label, states in left.items():
            exits.setdefault(label, []).extend(states)
    executor.unrolled = outer
    return exits


def _summarised(visit: Visit, plan: Plan) -> Jumps:
    while (weaker := (induction := _Induction(visit.fork(), plan)).weakened()) is not None:
        plan = weaker
    exits = induction.conclude()
    vars(visit.executor).update(vars(induction.visit.executor))
    return exits


def _shown(scope: Scope, claim: Bool) -> bool:
    return scope.holds(claim) or scope.proves(scope(claim))


class _Induction:
    """One execution of the body. A register without a closed form is a function that nothing is known of.

    Its arguments are the iteration and the register's inputs, so threads that agree on those agree on the register.
    """

    def __init__(self, visit: Visit, plan: Plan) -> None:
        self.visit, self.plan, executor = visit, plan, visit.executor
        self.own = mask([*executor.context.thread, *executor.context.block, *executor.counters])
        """The variables that tell this visit from the others of the launch."""
        # A limit is carried over to the next iteration by its counter, so it may name no register.
        limits = (limit for limit in plan.limits if not limit.free & mask(visit.now.values()))
        self.trips = trips = trip_count(visit.scope, visit.counter, limits)
        most = max(visit.scope.ranges.interval(trips.last)[1], 1) if trips.last else inf
        self.counter = variable("iteration", 0, most)
        t = self.counter.poly
        used = mask([*(plan.forms.get(reg, now) for reg, now in visit.now.items()), *plan.invariants, *plan.measures])
        self.opaque = {reg: self._opaque(reg) for reg, now in visit.now.items() if now.free & used}
        self.now = Substitution({visit.now[reg]: term for reg, term in self.opaque.items()} | {visit.counter: t})
        self.forms = {reg: plan.forms.get(reg, now.poly) for reg, now in visit.now.items()}
        self.exact = plan.exact and trips.tight
        self.guard = both(visit.entry.guard, *map(self.now, trips.reached.values()))
        if self.exact and trips.last:
            self.last = trips.last
        else:
            self.guard = both(self.guard, either(eq(t, 0), le(1, self._of(Function("reached", 0, 1), None, t))))
            self.last = self._of(Function("last", 0, most), None)
        self.known = self.now(every(plan.invariants))
        self._execute()

    def _of(self, function: Function, key: ir.Reg | None, *more: Poly) -> Poly:
        return apply(function, *(v.poly for v in variables(self.plan.inputs.get(key, self.own) & self.own)), *more)

    def _opaque(self, reg: ir.Reg) -> Poly:
        least = self.visit.least(reg)
        function = Function(reg.name, least, least + (1 << reg.bits) - 1, CARRIED)
        return self.visit.base(reg) + self._of(function, reg, self.counter.poly)

    def _execute(self) -> None:
        visit, executor, put = self.visit, self.visit.executor, self.now
        executor.implied |= {put(weak): put(limit) for limit, weak in self.trips.reached.items() if weak.kind == "any"}
        executor.plainer |= {statement: put(term) for statement, term in self.plan.plainer.items()}
        outer = executor.counters, executor.known
        executor.counters, executor.known = (*executor.counters, self.counter), both(executor.known, self.known)
        head = visit.head({}, self.guard)
        head.phases = self.starts = phases_at_head(visit.loop, visit.entry.phases)
        self.first_point = len(executor.trace.points)
        self.point = executor.point(head, self.guard, visit.loop.span)
        self.carries = {reg: Carry(self.point, first.undefined) for reg, first in visit.first.items()}
        for reg, carry in self.carries.items():
            flaw = le(1, executor.opaque((visit.loop, reg, UNSET), 1, UNSET, carry))
            head.values[reg] = Value(put(self.forms[reg]), flaw)
        self.back, self.exits = visit.iterate(head.fork(self.guard))
        self.repeats = self.back.guard if self.back else FALSE
        self.following = {reg: executor.value(self.back or head, reg) for reg in visit.first}
        self.within = executor.scope(self.guard)
        self.again = self.within.assuming(self.repeats)
        self.next = self._at(self.counter.poly + 1, self.following)
        executor.counters, executor.known = outer

    def _at(self, iteration: Poly, values: Mapping[ir.Reg, Value]) -> Substitution:
        readings = {self.visit.now[reg]: self.visit.reading(reg, values[reg].term) for reg in self.opaque}
        return Substitution(readings | {self.visit.counter: iteration})

    def weakened(self) -> Plan | None:
        """The plan without the claims that were not shown, or None if all were."""
        visit, plan = self.visit, self.plan
        moments = (visit.scope, self._at(ZERO, visit.first), visit.first), (self.again, self.next, self.following)
        forms = {
            reg: form
            for reg, form in plan.forms.items()
            if reg in visit.first
            and all(same_word(scope, put(form), values[reg].term, reg.bits) for scope, put, values in moments)
        }
        invariants = [c for c in plan.invariants if all(_shown(scope, put(c)) for scope, put, _ in moments)]
        limits = [limit for limit in self.trips.reached if _shown(self.again, self.now(limit))]
        exact = self.exact and _shown(self.within.assuming(*map(self.now, self.trips.reached)), self.repeats)
        # By induction again, visits that agree on all that a first and a next value depend on agree on every value.
        needs: dict[ir.Reg | None, int] = {
            r: visit.first[r].term.free | self.following[r].term.free for r in self.opaque
        }
        if not self.exact:
            needs[None] = without(self.repeats, visit.entry.guard.conjuncts).free
        wider = {key: own | needs[key] for key, own in plan.inputs.items() if needs.get(key, 0) & self.own & ~own}
        kept = len(forms), len(invariants), len(limits), exact
        if not wider and kept == (len(plan.forms), len(plan.invariants), len(self.trips.reached), self.exact):
            return None
        inputs = {**plan.inputs, **wider}
        return replace(plan, forms=forms, inputs=inputs, limits=limits, exact=exact, invariants=invariants)

    def _ends(self) -> bool:
        """An integer with a lower bound cannot fall for ever."""
        measures = (m for m in self.plan.measures if self.now(m).lo > -inf)
        return bool(self.trips.last) or any(self.again.proves(lt(self.next(m), self.now(m)), BRIEF) for m in measures)

    def _came_round(self) -> Bool:
        """That the iteration before repeated. The points of a loop are told so if other threads can end it."""
        trace, t = self.visit.executor.trace, self.counter
        if not self.repeats.marks & OPAQUE or not any(t in own.point.counters for own in trace.results.values()):
            return TRUE
        fact = implies(le(1, t.poly), Substitution({t: t.poly - 1})(self.repeats))
        for point in (point for point in trace.points[self.first_point :] if t in point.counters):
            point.known = both(point.known, fact)
        return fact

    def conclude(self) -> Jumps:
        """Records what is known of the loop, and gives the states that leave it."""
        visit, executor, trace, counter = self.visit, self.visit.executor, self.visit.executor.trace, self.counter
        entry, last = visit.entry, self.last
        for reg, carry in self.carries.items():
            carry.again, carry.repeats = self.following[reg].undefined, self.repeats
            if reg in executor.steering:
                trace.exit_marks |= visit.first[reg].term.marks | self.following[reg].term.marks
        ends, folds = [state for states in self.exits.values() for state in states], dict[Atom | None, Poly]()
        # Where the one way out takes a float as the next iteration would, it is that register one iteration on.
        results = {value.term for value in ends[0].values.values()} if len(ends) == 1 else set()
        for reg, term in self.opaque.items():
            if term.atom and self.now(self.forms[reg]) is term:
                first, following, repeats = visit.first[reg].term, self.following[reg].term, self.repeats
                if following.atom and following.marks & FLOAT and following in results and reg not in executor.steering:
                    folds[following.atom] = Substitution({counter: counter.poly + 1})(term)
                    repeats = either(repeats, ends[0].guard)
                trace.sources[term.atom.data] = Accumulation(self.point, term, first, following, repeats)
        if folds:
            ends[0].values = {r: v._replace(term=folds.get(v.term.atom, v.term)) for r, v in ends[0].values.items()}
        trace.last[counter], trace.heads[counter] = last, Iteration(self.point, self.repeats)
        trace.suspects += self.plan.suspects
        trace.rejected += self.plan.rejected
        counts = settle_phases(executor, entry.phases, self.starts, self.back, counter, self.known, self.first_point)
        if not self._ends():
            at = executor.point(entry, entry.guard, visit.loop.span)
            trace.endless.append(OpenClaim(at, self.again.hypothesis, "this loop ends", counter))
        at_last = Substitution({counter: last})
        leaves = TRUE if self.exact else some(state.guard for state in ends)
        known = both(self.known, leaves, self._came_round())
        executor.known = both(executor.known, implies(entry.guard, at_last(known)))
        executor.plainer = {s: term for s, term in executor.plainer.items() if s not in self.plan.plainer}
        ending = Substitution({counter: last} | {v: at_last(count) for v, count in counts.items()})
        left = visit.leave(self.exits, ending, self.guard)
        if len(ends) == 1 and trace.results:
            for state in (state for states in left.values() for state in states):
                trace.heads[counter].after = executor.point(state, state.guard, visit.loop.span)
        return left
