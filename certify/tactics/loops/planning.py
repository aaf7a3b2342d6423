"""Plans a loop: written out where it is short and has no closed form, and otherwise executed once for any iteration."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

from certify.core.events import OpenClaim, Value
from certify.core.execution.proposals import Plan
from certify.core.execution.visits import Visit
from certify.core.marks import CARRIED
from certify.core.model.expressions import Translator
from certify.smt.logic import either, eq, every, le, lt
from certify.smt.rewrite import Substitution
from certify.smt.sums import wrap
from certify.smt.terms import FALSE, OPAQUE, TRUE, ZERO, Atom, Bool, Function, Poly, apply, const, mask, variables
from certify.spec import ir
from certify.tactics.loops import invariants
from certify.tactics.loops.carried import GUESSED
from certify.tactics.loops.limits import Limits, find_limits
from certify.tactics.loops.probing import Look, look
from certify.tactics.loops.recurrences import advance, prefetched, self_contained

_MOST_UNROLLED, _MOST_STATEMENTS = 66, 8000
_FEW_TRIPS, _FEW_STATEMENTS = 8, 400


def plan(visit: Visit) -> Plan:
    if (seen := look(visit)) is None:
        return Plan(unrolled=1)
    size = sum(1 for _ in ir.walk(visit.loop.body))
    if (trips := _soon_stopped(visit, seen)) and trips * size <= _MOST_STATEMENTS:
        return Plan(unrolled=trips)
    inputs = _inputs(seen)
    opaque = {r.now: _opaque(visit, r.reg, inputs[r.reg]) for r in seen.open}
    repeats = Substitution(opaque)(seen.repeats)
    limits = find_limits(visit.scope, visit.counter, repeats)
    end = ZERO if FALSE in limits.trips.reached else limits.trips.last
    last = end.value if end else None
    if last == 0 or (seen.open and last is not None and last <= _FEW_TRIPS and (last + 1) * size <= _FEW_STATEMENTS):
        return Plan(unrolled=last + 1)
    at = visit.executor.point(visit.entry, visit.entry.guard, visit.loop.span)
    found = Plan(
        forms=_forms(visit, seen),
        inputs={**inputs, None: repeats.free},
        limits=list(limits.trips.reached),
        exact=limits.exact,
        plainer=dict(_plainer(visit, seen)),
        suspects=[OpenClaim(at, failure, "the loop's counter does not wrap") for failure in limits.failures],
    )
    return _with_invariants(found, visit, seen, opaque, limits)


def _soon_stopped(visit: Visit, seen: Look) -> int | None:
    """The most iterations of a loop that a register without a closed form soon stops, as by halving."""
    plain = [r for r in seen.open if not r.following.marks & OPAQUE]
    unsolved = mask(r.now for r in seen.open)
    groups = (self_contained(plain, r, unsolved) for r in plain if r.now.free & seen.repeats.free)
    group = list(dict.fromkeys(r for found in groups for r in found or ()))
    stops = every(c for c in seen.repeats.conjuncts if not c.free & unsolved & ~mask(r.now for r in group))
    values, scope = {r.now: r.first for r in group}, visit.scope.assuming(thorough=False)
    for trips in range(1, _MOST_UNROLLED) if stops.free & unsolved else ():
        values[visit.counter] = const(trips - 1)
        if scope(Substitution(values)(stops)) is FALSE:
            return trips
        values = advance(group, values, scope)
        if any(len(v.terms) > 4 or any(a.kind == "ite" for m in v.terms for a in m) for v in values.values()):
            break
    return None


def _inputs(seen: Look) -> dict[ir.Reg | None, int]:
    """No more than each recurrence depends on, so that threads which agree on that are known to agree on it."""
    unsolved = mask(r.now for r in seen.open)
    needs = {r.now: r.first.free | r.following.free for r in seen.open}
    while True:
        wider = dict(needs)
        for now, free in needs.items():
            for other in variables(free & unsolved):
                wider[now] |= needs[other]
        if wider == needs:
            return {r.reg: needs[r.now] & ~unsolved for r in seen.open}
        needs = wider


def _opaque(visit: Visit, reg: ir.Reg, inputs: int) -> Poly:
    """Stands in for the function that the core will make."""
    function = Function(reg.name, visit.least(reg), visit.least(reg) + (1 << reg.bits) - 1, CARRIED)
    args = variables((inputs | visit.counter.free) & ~visit.executor.context.fixed)
    return visit.base(reg) + apply(function, *(v.poly for v in args))


def _forms(visit: Visit, seen: Look) -> dict[ir.Reg, Poly]:
    unsolved = mask(r.now for r in seen.open)
    data = (r for r in seen.open if r.reg not in visit.executor.steering)
    forms = {r.reg: form for r in data if (form := prefetched(r, visit.counter, unsolved))}
    return forms | {r.reg: seen.closed[r.now] for r in seen.recurrences if r.now in seen.closed}


def _plainer(visit: Visit, seen: Look) -> Iterator[tuple[ir.Statement, Poly]]:
    """A ring's index that is advanced by a choice comes to its closed form in the next iteration."""
    following = Substitution({visit.counter: visit.counter.poly + 1})
    updates = [s for s in ir.walk(visit.loop.body) if isinstance(s, ir.Assign)]
    for r in seen.recurrences:
        form = seen.closed.get(r.now)
        if form and not form.marks & OPAQUE and any(a.kind in ("ite", "xor") for m in r.following.terms for a in m):
            regs = {r.reg, *(s.args[0] for s in updates if s.dst == r.reg and s.op.name == "mov")}
            yield from ((s, following(form)) for s in updates if s.dst in regs)
            # One that is brought back to 0 before it is used is then one short of that.
            wraps = (s for s in updates if s.op.name == "select" and r.reg in s.args[:2] and s.dst not in regs)
            yield from ((s, following(form) - 1) for s in wraps)


def _with_invariants(found: Plan, visit: Visit, seen: Look, opaque: Mapping[Atom, Poly], limits: Limits) -> Plan:
    """Tries guesses and the author's claims on the recurrences, so that the core is seldom given one that fails."""
    executor, counter, put = visit.executor, visit.counter, Substitution(opaque)
    registers = {r.now: r.reg.bits for r in seen.open if r.reg in executor.steering and r.reg.bits > 1}
    values = {reg: Value(seen.closed.get(now, now.poly)) for reg, now in visit.now.items()}
    head, stated = visit.head(values, TRUE), {}
    for claim in visit.loop.invariants:
        names = {name: wrap(executor.value(head, op).term, t.bits, t.signed) for name, op, t in claim.operands}
        stated[Translator(executor.context.names | names).condition(claim.condition)] = claim
    held: list[Bool] = []
    if registers or stated:
        repeats, reached = put(seen.repeats), limits.trips.reached
        step = invariants.Step(
            visit.scope,
            visit.scope.assuming(*reached.values(), *reached, visit.scope.assuming(*reached.values())(repeats)),
            Substitution({r.now: visit.reading(r.reg, r.first) for r in seen.open} | {counter: ZERO}),
            put,
            Substitution(
                {r.now: visit.reading(r.reg, put(r.following)) for r in seen.open} | {counter: counter.poly + 1}
            ),
        )
        guesses = invariants.guesses(step, list(registers), counter, repeats)
        for (lo, ends), now in product(dict.fromkeys(executor.trace.ranges.values()), registers):
            guesses += [le(lo, now.poly), *(lt(now.poly, end) for end in ends)]  # It may be an index that is chosen.
        held = invariants.confirmed(step, guesses, list(stated))
    if not limits.exact:
        plain = (c for c in seen.repeats.conjuncts if not c.free & mask(opaque) and not c.marks & GUESSED)
        held.append(either(eq(counter.poly, 0), Substitution({counter: counter.poly - 1})(every(plain))))
    failed = (
        executor.point(visit.entry, visit.entry.guard, claim.span) for c, claim in stated.items() if c not in held
    )
    return replace(
        found,
        invariants=held,
        measures=invariants.measures(registers, seen.repeats),
        rejected=[OpenClaim(at, TRUE, "this invariant could not be confirmed, and is not used") for at in failed],
    )
