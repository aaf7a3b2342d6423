"""Closed forms for the stage of a ring, and for the parity that flips whenever it comes round."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from random import Random
from typing import NamedTuple

from certify.core.events import Value
from certify.core.execution.visits import Visit
from certify.core.execution.words import reduced, same_word
from certify.smt.choices import decided
from certify.smt.digits import div, mod
from certify.smt.logic import eq, ite, le, lt
from certify.smt.rewrite import Substitution, Swap, atoms
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE
from certify.smt.terms import OPAQUE, ZERO, Atom, Poly, const, mask, total, variables
from certify.spec import ir
from certify.tactics.loops.carried import Recurrence

_MOST_STAGES, _STRIDES, _SAMPLES = 16, (1, 2, 4, 8), 24


def rings(recurrences: Sequence[Recurrence], counter: Atom, scope: Scope) -> dict[Atom, Poly]:
    """A stage, and the parities that flip when it comes round, all from one count of the steps so far."""
    for r in (r for r in recurrences if r.following.free == r.now.free and not r.following.marks & OPAQUE):
        bits = [own for own in recurrences if own.following.free == r.now.free | own.now.free and own is not r]
        found = [(ring, [own for own in bits if _flips(own, r, ring)]) for ring in _fitting(r)]
        ring, parities = max(found, key=lambda own: len(own[1]), default=(None, []))
        if (
            not ring
            or not scope.proves(le(0, r.first), GLANCE)
            or not scope.proves(lt(r.first, ring.stages + ring.late), GLANCE)
        ):
            continue
        forms, t = {}, counter.poly
        for own in (r, *parities):
            start = _steps_so_far(r.first, None if own is r else own.first, ring.stages, scope)
            steps = start + ring.stride * t - ring.late
            form = mod(steps, ring.stages) + ring.late if own is r else mod(div(steps, ring.stages), 2)
            forms[own.now] = ite(eq(t, 0), own.first, form) if ring.late else form
        return forms
    return {}


class _Ring(NamedTuple):
    stages: int
    stride: int
    """How many steps an iteration takes."""
    late: int
    """1 if it wraps only before it is next used. It then runs from 1, and may start at 0."""


def _after(r: Recurrence, values: Mapping[Atom, int]) -> int | None:
    return reduced(Substitution({v: const(n) for v, n in values.items()})(r.following), r.reg.bits).value


def _fitting(r: Recurrence) -> Iterator[_Ring]:
    seen = [_after(r, {r.now: k}) for k in range(_MOST_STAGES + 1)]
    for stages, late, stride in product(range(2, _MOST_STAGES + 1), (0, 1), _STRIDES):
        if all(seen[k] == (k + stride - late) % stages + late for k in range(stages + late)):
            yield _Ring(stages, stride, late)


def _flips(bit: Recurrence, stage: Recurrence, ring: _Ring) -> bool:
    states = product(range(ring.stages + ring.late), (0, 1))
    turns = ring.stride - ring.late
    return all(_after(bit, {stage.now: k, bit.now: p}) == (p + (k + turns) // ring.stages) % 2 for k, p in states)


def _steps_so_far(stage: Poly, parity: Poly | None, stages: int, scope: Scope) -> Poly:
    """A plain count at which a ring has this stage and this parity."""
    whole, period = (stage, stages) if parity is None else (stage + parity * stages, 2 * stages)
    numbers = (atom.args[0] for atom in atoms([whole]) if atom.kind in ("div", "mod") and atom.args[1].value == stages)
    guesses = (number + more for number in dict.fromkeys(numbers) for more in (0, 1, stages, stages + 1))
    return next((own for own in guesses if scope.proves(eq(mod(own - whole, period), 0), GLANCE)), whole)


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


def respelt(term: Poly) -> Poly | None:
    """A stage or a parity that was advanced by choices, as a digit of a count that stands in it."""
    found = list(atoms([term])) if 0 <= term.lo <= term.hi <= _MOST_STAGES and not term.marks & OPAQUE else []
    digits = [atom.args for atom in found if atom.kind in ("div", "mod") and 1 < atom.args[1].const <= _MOST_STAGES]
    if not digits or not any(atom.kind in ("ite", "xor") for atom in found):
        return None
    random = Random(0)
    samples = [
        Substitution({v: const(int(min(max(v.lo, 0) + random.randrange(40), v.hi))) for v in variables(term.free)})
        for _ in range(_SAMPLES)
    ]
    for (number, stages), more in product(dict.fromkeys(digits), (0, 1, 2)):
        turns = div(number + more, stages)
        for guess in (mod(number + more, stages), mod(turns, 2), 1 - mod(turns, 2)):
            if all(put(guess) is put(term) for put in samples):
                return guess
    return None


def through_inner_loops(visit: Visit, regs: Sequence[ir.Reg]) -> Iterator[tuple[ir.Reg, Poly]]:
    """Counters, stages and parities that inner loops advance by as much in every iteration as in the first."""
    executor, known = visit.executor, set(visit.executor.trace.last)
    back, _ = visit.iterate(
        visit.head({reg: Value(first.term) for reg, first in visit.first.items()}, visit.entry.guard)
    )
    fixed = executor.context.fixed | mask([*executor.context.block, *executor.counters])
    inner = (executor.trace.last[t] for t in executor.trace.heads if t not in known)
    lasts = [last + 1 for last in inner if not last.free & ~fixed]
    if back is None or not lasts:
        return
    scope, t = executor.scope(back.guard), visit.counter.poly
    lasts += [atom.args[0] for atom in atoms(lasts) if atom.kind == "div"]  # A compiler has unrolled that loop.
    steps = [*dict.fromkeys(step + more for step in [*lasts, total(lasts)] for more in (0, 1, -1))]
    for reg in regs:
        first, following = visit.first[reg].term, scope(executor.value(back, reg).term)
        if following.marks & OPAQUE or following.free & ~fixed:
            continue
        if any(same_word(scope, first + step, following, reg.bits) for step in steps if following.hi > _MOST_STAGES):
            yield reg, first + (following - first) * t
            continue
        sizes = sorted(
            {n for a in atoms([following]) if a.kind in ("mod", "div") and 1 < (n := a.args[1].const) <= _MOST_STAGES}
        )
        guesses = [mod(first + step * t, n) for step, n in product(steps, sizes)]
        guesses += [mod(first + div(step * t, n), 2) for step, n in product(steps, [*sizes, 1])]
        late = [
            (mod(first + step * t - 1, n) + 1, mod(first + div(step * t - 1, n), 2))
            for step, n in product(steps, sizes)
        ]
        guesses += [ite(eq(t, 0), first, own) for pair in late for own in pair]
        once = Substitution({visit.counter: const(1)})
        found = next((own for own in guesses if same_word(scope, once(own), following, reg.bits)), None)
        yield reg, found or first + decided(scope, following - first) * t
