"""Closed forms for the stage of a ring, and for the parity that flips whenever it comes round."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

from certify.core.events import Value
from certify.core.execution.visits import Visit
from certify.core.execution.words import reduced, same_word
from certify.smt.choices import decided
from certify.smt.digits import div, mod
from certify.smt.logic import eq, ite, le, within
from certify.smt.rewrite import Substitution, Swap, atoms
from certify.smt.scope import Scope
from certify.smt.terms import OPAQUE, ZERO, Atom, Poly, const, mask, total
from certify.spec import ir
from certify.tactics.loops.carried import Recurrence

_MOST_STAGES = 16


def stage(r: Recurrence, counter: Atom, scope: Scope) -> Poly | None:
    """For one that starts anywhere in its ring. One that wraps before it is used runs from 1, and may start at 0."""
    if r.following.free != r.now.free or r.first.value is not None:
        return None
    for k in range(_MOST_STAGES + 1):
        least = reduced(Substitution({r.now: const(k)})(r.following), r.reg.bits).value
        if least != k + 1:
            if least is None or not (least in (0, 1) and least < k and scope.holds(within(r.first, 0, k))):
                return None
            later = mod(r.first - least + counter.poly, k + 1 - least) + least
            return ite(eq(counter.poly, 0), r.first, later) if least else later
    return None


def parity(r: Recurrence, counter: Atom, unsolved: int, scope: Scope) -> Poly | None:
    """Whether it flips is told by a remainder of the counter, at least after the first iteration."""
    if (
        r.following.free & unsolved != r.now.free
        or not 0 <= r.first.lo <= r.first.hi <= 1
        or r.following.marks & OPAQUE
    ):
        return None
    t, start = counter.poly, Substitution({counter: ZERO})
    flips, stays = (reduced(Substitution({r.now: const(bit)})(r.following), r.reg.bits) for bit in (0, 1))
    later = [scope.assuming(le(1, t), thorough=False)(own) for own in (flips, stays)]
    turning = [a for a in atoms(later) if a.kind == "mod" and a.args[0].terms.get((counter,)) == 1 and a.args[1].value]
    number, stages = turning[0].args if turning else (t, const(1))
    steps = [
        [Swap(dict.fromkeys(turning[:1], const(k)))(own).value for own in later]
        for k in range(min(stages.const, _MOST_STAGES + 1))
    ]
    if stages.const > _MOST_STAGES or any(own not in ([0, 1], [1, 0]) for own in steps):
        return None
    passed = total(div(number + (stages.const - 1 - k), stages) for k, own in enumerate(steps) if own[0])
    form = mod(r.first + start(flips) + passed - Substitution({counter: const(1)})(passed), 2)
    return form if mod(start(form) - r.first, 2) is ZERO else ite(eq(t, 0), r.first, form)


def through_inner_loops(visit: Visit, regs: Sequence[ir.Reg]) -> Iterator[tuple[ir.Reg, Poly]]:
    """Counters, stages and parities that inner loops advance by as much in every iteration as in the first."""
    executor, known = visit.executor, set(visit.executor.trace.last)
    back, _ = visit.iterate(
        visit.head({reg: Value(first.term) for reg, first in visit.first.items()}, visit.entry.guard)
    )
    fixed = executor.context.fixed | mask([*executor.context.block, *executor.counters])
    lasts = [last + 1 for t, last in executor.trace.last.items() if t not in known and not last.free & ~fixed]
    if back is None or not lasts:
        return
    scope, t = executor.scope(back.guard), visit.counter.poly
    steps = [step + more for step in dict.fromkeys([*lasts, total(lasts)]) for more in (0, 1)]
    for reg in regs:
        first, following = visit.first[reg].term, scope(executor.value(back, reg).term)
        if following.marks & OPAQUE or following.free & ~fixed:
            continue
        rings = sorted(
            {n for a in atoms([following]) if a.kind in ("mod", "div") and 1 < (n := a.args[1].const) <= _MOST_STAGES}
        )
        guesses = [mod(first + step * t, n) for step, n in product(steps, rings)]
        guesses += [mod(first + div(step * t, n), 2) for step, n in product(steps, [*rings, 1])]
        late = [
            (mod(first + step * t - 1, n) + 1, mod(first + div(step * t - 1, n), 2))
            for step, n in product(steps, rings)
        ]
        guesses += [ite(eq(t, 0), first, own) for pair in late for own in pair]
        once = Substitution({visit.counter: const(1)})
        found = next((own for own in guesses if same_word(scope, once(own), following, reg.bits)), None)
        yield reg, found or first + decided(scope, following - first) * t
