"""Finds conditions on its sizes under which a refuted kernel is proved, each as weak as it can make it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import permutations

from certify.core.model.expressions import Translator
from certify.core.model.sizes import symbolic_sizes
from certify.diagnostics.errors import InputError
from certify.diagnostics.spelling import show
from certify.diagnostics.verdicts import KernelResult, Note
from certify.prove.driver import prove
from certify.prove.session import session
from certify.smt.logic import every
from certify.smt.scope import Scope
from certify.smt.solver import FAIR, Solver
from certify.spec.contract import Contract
from certify.spec.evaluate import evaluate
from certify.spec.expr import Call, Expr, Name, Number, walk
from certify.spec.ir import Kernel
from certify.spec.types import PRED

Conditions = tuple[Expr, ...]
_MOST_SHOWN, _MOST_SIZES = 3, 8
_LARGEST_TILE, _WORD = 4096, 1 << 31
_SHARE = 4
"""One proof gets this part of the time."""


def suggested(kernel: Kernel, result: KernelResult, seconds: float) -> KernelResult:
    """The verdicts stay as they are."""
    search, found = _Search(kernel, result, seconds), list[Conditions]()
    with suppress(TimeoutError):
        for own in search.conditions():
            found.append(own)
    texts = tuple(" and ".join(map(_spelt, own)) for own in _weakest(kernel.contract, found)[:_MOST_SHOWN])
    notes = [Note(f"the kernel is proved if `{text}`") for text in texts]
    reason = (
        "no condition on the sizes was found that mends it"
        if search.sizes
        else "no size is free, so none can be narrowed"
    )
    at = next(at for at, own in enumerate(result.properties) if own.verdict == "refuted")
    first, *rest = (refuted := result.properties[at]).findings
    noted = replace(refuted, findings=(replace(first, notes=(*first.notes, *(notes or [Note(reason)]))), *rest))
    return replace(result, properties=(*result.properties[:at], noted, *result.properties[at + 1 :]), suggestions=texts)


def _test(op: str, left: Expr, right: Expr | int) -> Expr:
    return Call(op, (left, Number(right) if isinstance(right, int) else right), type=PRED)


def _multiple(size: Expr, step: int) -> Expr:
    return _test("==", Call("%", (size, Number(step))), 0)


def _spelt(test: Expr) -> str:
    """As both Python and a contract read it."""
    match test:
        case Call(op="<=", args=(size, Number(value=int(most)))) if most >= _LARGEST_TILE:
            for op, limit in (("<", most + 1), ("<=", most)):
                if limit.bit_count() == 1:
                    return f"{show(size, 5)} {op} 2**{limit.bit_length() - 1}"
    return show(test)


class _Search:
    """Raises TimeoutError when its time is up."""

    def __init__(self, kernel: Kernel, result: KernelResult, seconds: float) -> None:
        self._kernel, self._each, self._end = kernel, seconds / _SHARE, time.monotonic() + seconds
        self._witnesses = _witnesses(result)
        self._tried: dict[frozenset[Expr], bool] = {}
        self.sizes = session(lambda solver: _free(kernel.contract, solver), seconds)[:_MOST_SIZES]

    def conditions(self) -> Iterator[Conditions]:
        steps, is_found = self._steps(), False
        if steps and self._holds(self._multiples(steps)):
            is_found = True
            yield self._fewest(steps, ())
        for own in self._singles():
            is_found = True
            yield own
        for quantity in self._quantities() if steps and not is_found else ():
            if (most := self._most(quantity, self._multiples(steps))) is not None:
                yield self._fewest(steps, (_test("<=", quantity, most),))
                return

    def _singles(self) -> Iterator[Conditions]:
        for quantity in self._quantities():
            if (most := self._most(quantity, ())) is not None:
                yield (_test("<=", quantity, most),)
        for a, b in permutations(self.sizes, 2):
            tests = [_test("<=", a, b), *[_test("==", a, b)] * (self.sizes.index(a) < self.sizes.index(b))]
            yield from [(test,) for test in tests if self._holds((test,))][:1]
        for size in self.sizes:
            if self._holds((power := _test("==", Call("&", (size, Call("-", (size, Number(1))))), 0),)):
                yield (power,)
            elif self._holds((_test(">=", size, _LARGEST_TILE),)):
                least = _first(0, _LARGEST_TILE, lambda n: self._holds((_test(">=", size, n),)))  # noqa: B023
                yield (_test(">=", size, least),)

    def _holds(self, conditions: Conditions) -> bool:
        if frozenset(conditions) not in self._tried:
            if any(_meets(conditions, sizes) for sizes in self._witnesses):
                return False
            if (left := self._end - time.monotonic()) <= 0:
                raise TimeoutError
            contract, is_proved = self._kernel.contract, False
            with suppress(InputError):  # No sizes meet them.
                narrow = replace(self._kernel, contract=replace(contract, requires=(*contract.requires, *conditions)))
                result = prove(narrow, min(left, self._each))
                is_proved, self._witnesses = result.verdict == "proved", self._witnesses + _witnesses(result)
            self._tried[frozenset(conditions)] = is_proved
        return self._tried[frozenset(conditions)]

    def _steps(self) -> dict[Expr, int]:
        """For each size, a number that any tile is likely to divide, and of which some positive multiple is allowed."""
        contract, steps = self._kernel.contract, dict[Expr, int]()
        numbers = (
            own.value for axis in (*contract.grid, *contract.block) for own in walk(axis) if isinstance(own, Number)
        )
        odd = math.lcm(
            *(n // (n & -n) for n in numbers if isinstance(n, int) and 0 < n <= _LARGEST_TILE and n & (n + 1))
        )
        tiles = [
            factor << shift
            for factor in dict.fromkeys((odd, 1))
            for shift in reversed(range(_LARGEST_TILE.bit_length()))
        ]

        def choose(solver: Solver) -> None:
            if (sizes := symbolic_sizes(contract, solver)) is None:
                return
            condition, scope = Translator(sizes.terms).condition, Scope(solver, sizes.allowed)
            for size in self.sizes:
                for step in (own for own in tiles if own > 1):
                    if solver.check(
                        every(
                            [scope.hypothesis, wish := condition(_multiple(size, step)), condition(_test(">", size, 0))]
                        ),
                        FAIR,
                    ).model:
                        steps[size], scope = step, scope.assuming(wish)
                        break

        session(choose, self._each)
        return steps

    def _multiples(self, steps: Mapping[Expr, int]) -> Conditions:
        return tuple(_multiple(size, step) for size, step in steps.items() if step > 1)

    def _fewest(self, steps: Mapping[Expr, int], others: Conditions) -> Conditions:
        """Takes factors out of each step for as long as the proof stands."""
        own = dict(steps)
        with suppress(TimeoutError):
            for size in own:
                if self._holds((*self._multiples(own | {size: 1}), *others)):
                    own[size] = 1
            for size, step in list(own.items()):
                divisors = (n for n in range(2, step) if step % n == 0)
                own[size] = next(
                    (n for n in divisors if self._holds((*self._multiples(own | {size: n}), *others))), step
                )
        return *self._multiples(own), *others

    def _quantities(self) -> list[Expr]:
        """The cells of each buffer, and each size."""
        shapes = (
            [extent for extent in own.shape if extent != Number(1)] for own in self._kernel.contract.buffers.values()
        )
        counts = {
            frozenset(own): reduce(lambda a, b: Call("*", (a, b)), own) for own in reversed(list(shapes)) if own[1:]
        }
        return [*(own for own in counts.values() if any(isinstance(node, Name) for node in walk(own))), *self.sizes]

    def _most(self, quantity: Expr, others: Conditions) -> int | None:
        """Just below the least witness is tried first, and so are the limits of a word."""

        def holds(most: int) -> bool:
            return self._holds((*others, _test("<=", quantity, most)))

        def ceiling() -> int:
            values = (_value(quantity, sizes) for sizes in self._witnesses if _meets(others, sizes))
            return min((value for value in values if value is not None), default=_WORD + 1) - 1

        for _ in range(_MOST_SHOWN):
            if (most := ceiling()) < 2:
                return None
            if holds(most):
                return most
            for limit in (_WORD, _WORD - 1) if ceiling() >= _WORD - 1 else ():
                if holds(limit):
                    return limit
            if ceiling() == most:
                break
        powers = (1 << shift for shift in reversed(range(1, max(ceiling(), 1).bit_length())))
        if (known := next(filter(holds, powers), None)) is None:
            return None
        return _first(known, min(2 * known, ceiling() + 1), lambda n: not holds(n)) - 1


def _first(low: int, high: int, test: Callable[[int], bool]) -> int:
    """The least number above `low` that passes a test, which `high` is known to."""
    while low + 1 < high:
        middle = (low + high) // 2
        low, high = (low, middle) if test(middle) else (middle, high)
    return high


def _witnesses(result: KernelResult) -> list[Mapping[str, int]]:
    return [f.witness.sizes for own in result.properties if own.verdict == "refuted" for f in own.findings if f.witness]


def _value(expr: Expr, sizes: Mapping[str, int]) -> int | None:
    with suppress(KeyError, ZeroDivisionError):
        return evaluate(expr, sizes)
    return None


def _meets(conditions: Sequence[Expr], sizes: Mapping[str, int]) -> bool:
    return all(_value(test, sizes) for test in conditions)


def _free(contract: Contract, solver: Solver) -> list[Expr]:
    """One name for each size that can vary: that of an argument, if there is one."""
    sizes = symbolic_sizes(contract, solver)
    names = sorted(contract.size_names, key=lambda name: name in contract.sizes)
    first = {sizes.terms[name]: name for name in reversed(names) if sizes.terms[name].value is None} if sizes else {}
    return [Name(name) for name in names if name in first.values()]


def _weakest(contract: Contract, found: Sequence[Conditions]) -> list[Conditions]:
    """Without those that imply another."""

    def sift(solver: Solver) -> list[Conditions]:
        sizes, kept = symbolic_sizes(contract, solver), list(found)
        assert sizes
        stated = {own: every(map(Translator(sizes.terms).condition, own)) for own in found}
        for own in reversed(found):
            scope = Scope(solver, sizes.allowed).assuming(stated[own])
            if any(other is not own and scope.proves(stated[other], FAIR) for other in kept):
                kept.remove(own)
        return kept

    return session(sift, math.inf) if found[1:] else list(found)
