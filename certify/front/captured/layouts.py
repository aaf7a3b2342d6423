"""Where the cells of a view lie, and which cell of one view an index into another means."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from math import gcd, inf, prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from certify.core.model.expressions import Translator
from certify.smt.digits import div, mod
from certify.smt.logic import below, both, eq, every, le
from certify.smt.scope import Scope
from certify.smt.solver import FAIR, GLANCE, Solver
from certify.smt.spelling import Speller
from certify.smt.sums import expand
from certify.smt.terms import COMPOUND, ONE, ZERO, Atom, Poly, total, variable
from certify.spec.captures import Path, Size, View, as_expr
from certify.spec.evaluate import evaluate
from certify.spec.expr import Call, Expr, Name, Number, walk

_MOST_WORK, _LARGEST_STEP = 1 << 16, 4096


def reach(view: View) -> Size:
    """The cells from its first to its last."""
    if _is_static(view):
        return 1 + sum((n - 1) * step for n, step in zip(view.shape, view.strides, strict=True))  # type: ignore[operator, misc]
    end: Expr = Number(1)
    for n, step in zip(view.shape, view.strides, strict=True):
        end = Call("+", (end, Call("*", (Call("-", (as_expr(n), Number(1))), as_expr(step)))))
    return end


def _is_static(view: View) -> bool:
    return all(isinstance(size, int) for size in (*view.shape, *view.strides, view.offset))


def share_cells(a: View, b: View) -> bool:
    """Whether two views of one allocation may. NumPy decides it from the strides, and reads no cell."""
    if not (_is_static(a) and _is_static(b)) or a.type != b.type:
        return True
    origin = np.empty(1, np.uint8)
    first, second = (as_strided(origin, (2, *own.shape), (own.offset, *own.strides))[1:] for own in (a, b))  # type: ignore[arg-type]
    try:
        return bool(np.shares_memory(first, second, _MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def placeholders(count: int) -> tuple[Expr, ...]:
    return tuple(Name(f"i{axis}") for axis in range(count))


@lru_cache(256)
def moduli(example: tuple[tuple[str, int], ...], requires: tuple[Expr, ...]) -> dict[str, int]:
    """For each size, a number that its own conditions make it a multiple of. With that, its quotients are plain."""
    found = {}
    for name, value in example:
        tests = [test for test in requires if {own.name for own in walk(test) if isinstance(own, Name)} == {name}]
        calls = (own for test in tests for own in walk(test) if isinstance(own, Call) and own.op in ("/", "%"))
        most = gcd(value, prod(int(own.args[1].value) for own in calls if isinstance(own.args[1], Number)))
        size = variable(name).poly
        scope = Scope(Solver(inf), every(map(Translator({name: size}).condition, tests)))
        steps = (step for step in range(min(most, _LARGEST_STEP), 1, -1) if most % step == 0)
        found[name] = next((step for step in steps if scope.proves(eq(mod(size, step), 0), FAIR)), 1)
    return found


class Layouts:
    """For the sizes of one path, which are at least `least`. It makes terms, so it must not be kept across a proof.

    An index that it gives is an expression over `placeholders`, and is right wherever those are in range.
    """

    def __init__(self, path: Path, least: float = 2) -> None:
        self.path = path
        self._names: dict[str, Poly] = {}
        self._factors: dict[Poly, Poly] = {}
        self._spelling: dict[Atom | None, Expr] = {}
        for name, step in moduli(tuple(path.example.items()), path.requires).items():
            own = variable(name, least if step == 1 else min(least, 1))
            self._names[name], self._spelling[own] = (
                own.poly * step,
                Name(name) if step == 1 else Call("/", (Name(name), Number(step))),
            )

    @cached_property
    def _scope(self) -> Scope:
        facts = every(map(Translator(self._names).condition, self.path.requires))
        return Scope(Solver(inf), facts, thorough=False)

    def term(self, size: Size) -> Poly:
        return Translator(self._names).term(as_expr(size))

    def _factored(self, size: Size) -> Poly:
        """With a variable for each positive factor that is a sum, which multiplied out would hide the axes."""
        if isinstance(size, Call) and size.op == "*":
            return prod(map(self._factored, size.args), start=ONE)
        if len((whole := self.term(size)).terms) < 2 and whole.marks & COMPOUND == 0:
            return whole
        if whole not in self._factors:
            self._factors[whole] = variable("extent", 1).poly if self._scope.proves(le(1, whole), FAIR) else whole
            self._spelling.setdefault(self._factors[whole].atom, as_expr(size))
        return self._factors[whole]

    def value(self, size: Size) -> int:
        return evaluate(as_expr(size), self.path.example)

    def same(self, a: Poly, b: Poly) -> bool:
        if (gap := expand(a - b)).value is not None:
            return gap is ZERO
        return not self.value(Speller(self._spelling.__getitem__).integer(gap)) and self._scope.proves(eq(a, b), GLANCE)

    def count(self, shape: Iterable[Size]) -> Poly:
        return prod(map(self.term, shape), start=ONE)

    def order(self, view: View) -> list[int]:
        """Its axes that lead anywhere, from the outermost in memory inwards."""
        moving = (axis for axis, n in enumerate(view.shape) if n != 1 and view.strides[axis] != 0)
        return sorted(moving, key=lambda axis: -self.value(view.strides[axis]))

    def is_dense(self, view: View, order: Sequence[int]) -> bool:
        steps = (self.count(view.shape[axis] for axis in order[at + 1 :]) for at in range(len(order)))
        return all(self.same(self.term(view.strides[axis]), step) for axis, step in zip(order, steps, strict=True))

    def is_row_major(self, view: View) -> bool:
        return self.is_dense(view, [axis for axis, n in enumerate(view.shape) if n != 1])

    def covers(self, view: View, shape: Sequence[Size]) -> bool:
        """Whether it has each cell of an array of this shape. Only axes with a stride of 0 repeat any."""
        order = self.order(view)
        cells = self.count(view.shape[axis] for axis in order)
        return view.offset == 0 and self.is_dense(view, order) and self.same(cells, self.count(shape))

    def inside(self, view: View, shape: Sequence[Size]) -> tuple[Expr, ...]:
        """For a cell of a view, its index in the dense array that it is a view of."""
        index, scope, speller = self._any_index(view.shape)
        offset = total(
            [self.term(view.offset), *(i * self._factored(s) for i, s in zip(index, view.strides, strict=True))]
        )
        found = []
        for extent in reversed(shape[1:]):
            offset, rest = _split(offset, self._factored(extent), scope)
            found.append(rest)
        return tuple(map(speller.integer, reversed([*found, offset]))) if shape else ()

    def outside(self, view: View, shape: Sequence[Size]) -> tuple[tuple[Expr, ...], Expr | None] | None:
        """For a cell of a dense array, its index in a view of that, and the condition that it has one, if any.

        None if the axes of the view are not known to nest.
        """
        index, scope, speller = self._any_index(shape)
        order, strides = self.order(view), list(map(self._factored, view.strides))
        steps = [self.term(view.strides[axis]) for axis in order]
        reaches = [(self.term(view.shape[axis]) - 1) * step for axis, step in zip(order, steps, strict=True)]
        covers = self.covers(view, shape)
        if not covers and not all(
            self._scope.proves(le(total(reaches[k + 1 :]) + 1, step)) for k, step in enumerate(steps)
        ):
            return None
        offset = total(
            prod(map(self._factored, shape[axis + 1 :]), start=i) for axis, i in enumerate(index)
        ) - self.term(view.offset)
        found = [ZERO] * len(view.shape)
        for axis in order:
            found[axis], offset = _split(offset, strides[axis], scope)
        there = scope(both(eq(offset, 0), *(below(found[axis], self._factored(view.shape[axis])) for axis in order)))
        return tuple(map(speller.integer, found)), None if covers else speller.condition(there)

    def _any_index(self, shape: Sequence[Size]) -> tuple[list[Poly], Scope, Speller]:
        extents = list(map(self._factored, shape))
        index = [variable("index", 0, n.hi - 1).poly if n.hi > 1 else ZERO for n in extents]
        spelling = ChainMap(dict(zip((i.atom for i in index), placeholders(len(index)), strict=True)), self._spelling)
        return index, self._scope.assuming(*map(below, index, extents)), Speller(spelling.__getitem__)

    def needed(self, requires: Sequence[Expr], kept: Sequence[Expr]) -> list[Expr]:
        """Those that are kept, and the conditions that do not plainly follow from the others."""
        conditions = {own: Translator(self._names).condition(own) for own in (*kept, *requires)}
        for own in reversed(requires):
            others = every(test for other, test in conditions.items() if other != own)
            if Scope(self._scope.solver, others).proves(conditions[own], GLANCE):
                del conditions[own]
        return list(conditions)


def _split(p: Poly, divisor: Poly, scope: Scope) -> tuple[Poly, Poly]:
    if divisor is ONE:
        return p, ZERO
    return (scope.divide(p, divisor) if divisor.value is None else None) or (
        scope(div(p, divisor)),
        scope(mod(p, divisor)),
    )
