"""Adds up what a thread has done at some points of the program, before it comes to another."""

from __future__ import annotations

from collections.abc import Sequence

from certify.core.events import Point, Trace
from certify.core.execution.phases import executed_before
from certify.core.model.context import Context
from certify.smt.choices import decided
from certify.smt.logic import both, ite
from certify.smt.rewrite import Substitution
from certify.smt.scope import Scope
from certify.smt.terms import FALSE, ZERO, Atom, Bool, Poly, total

_Loops = tuple[Atom, ...]
Step = tuple[Point, Bool, Poly]
"""Where a thread that meets the condition adds so much. The condition implies the point's guard."""


class Count:
    """For the threads of one role, whose values `put` gives."""

    def __init__(self, context: Context, trace: Trace, put: Substitution, steps: Sequence[Step]) -> None:
        self._context, self._trace, self._put = context, trace, put
        self._steps = [(point, own, put(amount)) for point, holds, amount in steps if (own := put(holds)) is not FALSE]
        self._tests = {c for _, holds, _ in self._steps for c in holds.conjuncts}
        self._items: dict[_Loops, list[tuple[int, Poly]]] = {}
        self._earlier: dict[Atom, Poly] = {}

    def __bool__(self) -> bool:
        return bool(self._steps)

    def before(self, point: Point) -> Poly:
        """For a thread that gets there."""
        loops, parts = point.loops, []
        for depth in range(len(loops) + 1):
            position = (self._trace.heads[loops[depth]].point if loops[depth:] else point).position.lo
            parts += [amount for at, amount in self._in(loops[:depth]) if at < position]
            parts += [self._in_earlier(loops[:depth])] if depth else []
        tests = (c for c in self._put(point.guard).conjuncts if c in self._tests) if loops else ()
        return self._context.threads.assuming(*tests, thorough=False)(total(parts))

    def _scope(self, loops: _Loops, *more: Bool) -> Scope:
        """Of an iteration that is reached."""
        head = self._trace.heads[loops[-1]].point if loops else None
        known = (self._put(both(head.guard, head.known, *more)),) if head else ()
        return self._context.threads.assuming(*known)

    def _in(self, loops: _Loops) -> list[tuple[int, Poly]]:
        """What each step and each inner loop adds in one iteration, by its position."""
        if loops not in self._items:
            scope, depth = self._scope(loops), len(loops)
            inside = [step for step in self._steps if step[0].loops[:depth] == loops]
            items = [(p.position.const, ite(scope(holds), n, ZERO)) for p, holds, n in inside if p.loops == loops]
            for counter in dict.fromkeys(point.loops[depth] for point, _, _ in inside if point.loops != loops):
                head, inner = self._trace.heads[counter].point, (*loops, counter)
                whole = self._in_earlier(inner) + total(amount for _, amount in self._in(inner))
                entered, last = (
                    scope(Substitution({counter: ZERO})(self._put(head.guard))),
                    self._put(self._trace.last[counter]),
                )
                whole = decided(scope.assuming(entered), Substitution({counter: last})(whole))
                items.append((head.position.const, decided(scope, ite(entered, whole, ZERO))))
            self._items[loops] = items
        return self._items[loops]

    def _in_earlier(self, loops: _Loops) -> Poly:
        """What the iterations before this one of the innermost loop added."""
        if (counter := loops[-1]) not in self._earlier:
            step = total(amount for _, amount in self._in(loops))
            if step is not ZERO:
                scope = self._scope(loops, self._trace.heads[counter].repeats)
                step = executed_before(self._context, scope, scope(step), counter)
            self._earlier[counter] = step
        return self._earlier[counter]
