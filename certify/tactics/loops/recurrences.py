"""Puts the registers that a loop carries in closed form, as functions of the iteration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from certify.core.execution.words import reduced
from certify.core.marks import RESULT
from certify.smt.digits import WIDE, mod
from certify.smt.logic import eq, flag, ite, negate
from certify.smt.rewrite import Substitution, Swap, atoms, table
from certify.smt.scope import Scope
from certify.smt.sums import expand
from certify.smt.terms import FALSE, OPAQUE, TRUE, ZERO, Atom, Poly, mask
from certify.tactics.loops.carried import GUESSED, Recurrence
from certify.tactics.loops.limits import Unwrapping
from certify.tactics.loops.stages import parity, rings
from certify.tactics.order.counting import counts

_LONGEST_PERIOD = 16


def closed_forms(recurrences: Sequence[Recurrence], counter: Atom, scope: Scope) -> dict[Atom, Poly]:
    """Terms over the counter for as many as have one. Each is right in its register's low bits."""
    closed: dict[Atom, Poly] = {}
    while True:
        put = Substitution(dict(closed))
        rest = [
            Recurrence(r.reg, r.now, r.first, _plain(put(r.following), r.reg.bits))
            for r in recurrences
            if r.now not in closed
        ]
        unsolved = mask(r.now for r in rest)
        followed = [r for r in rest if not r.following.marks & GUESSED]
        found = {r.now: form for r in followed if (form := _single(r, counter, unsolved))}
        found = found or rings(followed, counter, scope) or _periodic(followed, counter, unsolved, scope)
        found = found or {r.now: form for r in followed if (form := parity(r, counter, unsolved, scope))}
        if not (found := found or _held_back(followed, counter, unsolved, scope)):
            return closed
        bits = {r.now: r.reg.bits for r in rest}
        closed |= {now: _plain(form, bits[now]) for now, form in found.items()}


def _held_back(recurrences: Sequence[Recurrence], counter: Atom, unsolved: int, scope: Scope) -> dict[Atom, Poly]:
    """Registers that move only in the iterations that meet some test are where so many iterations would take them."""
    steady = [r for r in recurrences if not r.following.marks & OPAQUE]
    choices = (a for a in atoms([r.following for r in steady]) if a.kind == "ite" and not a.data.free & unsolved)
    for test in dict.fromkeys(own for atom in choices for own in (atom.data, negate(atom.data))):
        moving, resting = (Swap({test: side, negate(test): negate(side)}) for side in (TRUE, FALSE))
        group = [replace(r, following=moving(r.following)) for r in steady if resting(r.following) is r.now.poly]
        group = [
            r
            for r in group
            if r.following is not r.now.poly and not r.following.free & unsolved & ~mask(own.now for own in group)
        ]
        forms = closed_forms(group, counter, scope) if group else {}
        for count in (
            counts(scope(flag(Unwrapping(counter, WIDE)(test))), counter, scope.assuming(thorough=False))
            if forms
            else ()
        ):
            return {now: Substitution({counter: count})(form) for now, form in forms.items()}
    return {}


def _plain(term: Poly, bits: int) -> Poly:
    """A predicate's variable is 0 or 1, so whatever takes its place must be."""
    return mod(term, 2) if bits == 1 else reduced(term, bits)


def _single(r: Recurrence, counter: Atom, unsolved: int) -> Poly | None:
    t, changing = counter.poly, unsolved | counter.free
    step = reduced(r.following - r.now.poly, r.reg.bits)
    if not step.free & changing:
        return r.first + t * step
    if not r.following.free & unsolved:
        before = Substitution({counter: t - 1})(r.following)
        fits = Substitution({counter: ZERO})(before) is r.first
        return before if fits else ite(eq(t, 0), r.first, before)
    if (atom := r.following.atom) and atom.kind == "ite" and r.now.poly in atom.args and not atom.data.free & changing:
        # Some threads load it anew in each iteration, and the others keep it.
        fresh = Substitution({r.now: r.first})(r.following)
        if not mask(arg for arg in atom.args if arg is not r.now.poly) & unsolved and fresh.marks & RESULT:
            return ite(eq(t, 0), r.first, Substitution({counter: t - 1})(fresh))
    if (atom := r.following.atom) and atom.kind == "mod" and (modulus := atom.args[1].value):
        step = atom.args[0] - r.now.poly
        if not step.free & changing and (1 << r.reg.bits) % modulus == 0:
            later = mod(r.first + t * step, modulus)
            return later if mod(r.first, modulus) is r.first else ite(eq(t, 0), r.first, later)
    return None


def prefetched(r: Recurrence, counter: Atom, unsolved: int) -> Poly | None:
    """A register that is loaded for the next iteration only if there is one."""
    choice = r.following.atom
    if choice is None or choice.kind != "ite" or r.now.poly not in choice.args or choice.data.marks & OPAQUE:
        return None
    test, loaded = (
        (choice.data, choice.args[0]) if choice.args[1] is r.now.poly else (negate(choice.data), choice.args[1])
    )
    if (test.free | loaded.free) & unsolved or loaded.marks & GUESSED or not loaded.marks & OPAQUE:
        return None
    before = Substitution({counter: counter.poly - 1})
    return ite(eq(counter.poly, 0), r.first, ite(before(test), before(loaded), r.now.poly))


def self_contained(recurrences: Sequence[Recurrence], start: Recurrence, unsolved: int) -> list[Recurrence] | None:
    """A recurrence with those that it depends on, if they are all among these."""
    group, needed = [start], start.now.free | start.following.free & unsolved
    while more := [r for r in recurrences if r.now.free & needed and r not in group]:
        group += more
        needed |= mask(r.following for r in more) & unsolved
    return group if mask(r.now for r in group) == needed else None


def advance(group: Sequence[Recurrence], values: Mapping[Atom, Poly], scope: Scope) -> dict[Atom, Poly]:
    put = Substitution(values)
    return {r.now: _plain(scope(put(r.following)), r.reg.bits) for r in group}


def _periodic(recurrences: Sequence[Recurrence], counter: Atom, unsolved: int, scope: Scope) -> dict[Atom, Poly]:
    """Registers that come back to their first or second values, as the stages of a ring of buffers do."""
    steady = [r for r in recurrences if not r.following.free & counter.free and not r.following.marks & OPAQUE]
    for start in steady:
        group = self_contained(steady, start, unsolved)
        if group and not any(
            len(self_contained(steady, r, unsolved) or group) < len(group) and _is_bit(start) for r in group
        ):
            history = [{r.now: r.first for r in group}]
            while len(history) <= _LONGEST_PERIOD and all(len(v.terms) < 32 for v in history[-1].values()):
                values = advance(group, history[-1], scope)
                for lead, then in enumerate(history[:2]):
                    if all(reduced(expand(values[r.now] - then[r.now]), r.reg.bits) is ZERO for r in group):
                        t = counter.poly
                        ring = {r: _in_turn(t - lead, [past[r.now] for past in history[lead:]]) for r in group}
                        return {r.now: ite(eq(t, 0), r.first, ring[r]) if lead else ring[r] for r in group}
                history.append(values)
    return {}


def _is_bit(r: Recurrence) -> bool:
    """A parity is best found once its stage has been."""
    return 0 <= r.first.lo <= r.first.hi <= 1 and any(
        atom.kind == "xor" or r.reg.bits == 1 for atom in atoms([r.following])
    )


def _in_turn(t: Poly, values: Sequence[Poly]) -> Poly:
    """The stages of a ring are counted from its first. Pointers to different buffers stay a choice between them."""
    stage = mod(t, len(values))
    if all((value - values[0]).value is not None for value in values):
        first = min(range(len(values)), key=lambda k: values[k].const) if len(values) > 2 else 0
        ring = [*values[first:], *values[:first]]
        return ring[0] + table([(value - ring[0]).const for value in ring], mod(t - first, len(values)))
    return reduce(lambda rest, k: ite(eq(stage, k), values[k], rest), reversed(range(len(values) - 1)), values[-1])
