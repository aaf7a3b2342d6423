"""Finds conditions on its sizes under which a refuted kernel is proved, each as weak as it can make it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, islice, permutations, product

from certify.core.model.expressions import Translator
from certify.core.model.sizes import symbolic_sizes
from certify.diagnostics.errors import InputError
from certify.diagnostics.spelling import show
from certify.diagnostics.verdicts import KernelResult, Note
from certify.prove.search.examples import example
from certify.prove.session import session
from certify.smt.logic import every, negate
from certify.smt.scope import Scope
from certify.smt.solver import FAIR, Solver
from certify.spec.contract import Contract
from certify.spec.evaluate import evaluate
from certify.spec.expr import Call, Expr, Name, Number, walk
from certify.spec.ir import Kernel
from certify.spec.types import PRED

Conditions = tuple[Expr, ...]
Prover = Callable[[Kernel, float], KernelResult]
_MOST_SHOWN, _MOST_SIZES, _GUESSES = 3, 8, 3
_LARGEST_TILE, _WORD = 4096, 1 << 31
_SHARE = 4
"""One proof gets this part of the time."""


def suggested(
    kernel: Kernel, result: KernelResult, seconds: float, prove: Prover, subject: str = "the kernel"
) -> KernelResult:
    """The verdicts stay as they are. Nothing here is trusted: a condition is shown only if `prove` accepts it."""
    search, found = _Search(kernel, result, seconds, prove), list[Conditions]()
    reason = "no condition on the sizes was found under which it is proved"
    try:
        for own in search.conditions():
            found.append(own)
    except TimeoutError:
        reason = "the time ran out before a condition was found under which it is proved"
    reason = reason if search.sizes else "every size is fixed, so there is no condition to suggest"
    texts = tuple(" and ".join(map(_spelt, own)) for own in _weakest(kernel.contract, found)[:_MOST_SHOWN])
    notes = [Note(f"{subject} is proved if `{text}`") for text in texts]
    at = next(at for at, own in enumerate(result.properties) if own.verdict == "refuted")
    first, *rest = (refuted := result.properties[at]).findings
    noted = replace(refuted, findings=(replace(first, notes=(*first.notes, *(notes or [Note(reason)]))), *rest))
    return replace(result, properties=(*result.properties[:at], noted, *result.properties[at + 1 :]), suggestions=texts)


def _test(op: str, left: Expr, right: Expr | int) -> Expr:
    return Call(op, (left, Number(right) if isinstance(right, int) else right), type=PRED)


def _multiple(size: Expr, step: int) -> Expr:
    return _test("==", Call("%", (size, Number(step))), 0)


def _spelt(test: Expr) -> str:
    match test:
        case Call(op="==", args=(Call(op="&") as bits, _)):  # C would compare first.
            return f"({show(bits)}) == 0"
        case Call(op="<=", args=(size, Number(value=int(most)))) if most >= _LARGEST_TILE:
            for op, limit in (("<", most + 1), ("<=", most)):
                if limit.bit_count() == 1:
                    return f"{show(size, 5)} {op} 2**{limit.bit_length() - 1}"
    return show(test)


class _Search:
    """Raises TimeoutError when its time is up."""

    def __init__(self, kernel: Kernel, result: KernelResult, seconds: float, prove: Prover) -> None:
        self._kernel, self._prove = kernel, prove
        self._each, self._end = seconds / _SHARE, time.monotonic() + seconds
        self._witnesses = _witnesses(result)
        self._tried: dict[frozenset[Expr], bool] = {}
        self._varying, sizes = session(lambda solver: _free(kernel.contract, solver), seconds)
        self.sizes = sizes[:_MOST_SIZES]
        self._given: Conditions = ()
        """They go with every condition that is tried."""

    def conditions(self) -> Iterator[Conditions]:
        """Each kind is tried only if those before it gave nothing, so that conditions are joined only where needed."""
        for kind in (self._simple, self._joined, self._without_empty, self._exact):
            if first := next(found := kind(), None):
                yield first
                yield from found
                return

    def _simple(self) -> Iterator[Conditions]:
        if (steps := self._steps(_LARGEST_TILE)) and self._holds(self._multiples(steps)):
            yield self._fewest(steps, ())
        yield from self._singles()

    def _joined(self) -> Iterator[Conditions]:
        return islice(chain(self._multiples_below(), self._all_small()), 1)

    def _without_empty(self) -> Iterator[Conditions]:
        """An empty launch is often a second fault, which would hide the conditions for the first."""
        empty = (size for size in self.sizes if any(_value(size, own) == 0 for own in self._witnesses))
        self._given = tuple(_test(">=", size, 1) for size in empty)
        if self._given and self._holds(()):
            yield self._given
        elif self._given:
            yield from ((*own, *self._given) for own in islice(chain(self._simple(), self._joined()), 1))
        self._given = ()

    def _singles(self) -> Iterator[Conditions]:
        """Where an offset overflows, any other condition is only a narrower way to keep it small."""
        overflows = False
        for (test,) in chain.from_iterable(self._bounded(cells, ()) for cells in self._products()):
            overflows |= any(isinstance(own, Number) and own.value >= _WORD >> 4 for own in walk(test))
            yield (test,)
        if overflows:
            return
        for a, b in permutations(self.sizes, 2):
            tests = [_test("<=", a, b), *[_test("==", a, b)] * (self.sizes.index(a) < self.sizes.index(b))]
            yield from islice(((test,) for test in tests if self._holds((test,))), 1)
        for size in self.sizes:
            yield from self._bounded(size, ())
        for size in self.sizes:
            if self._holds((power := _test("==", Call("&", (size, Call("-", (size, Number(1))))), 0),)):
                yield (power,)
            if self._holds((_test(">=", size, _LARGEST_TILE),)):
                yield (_test(">=", size, self._farthest(_LARGEST_TILE, 0, partial(_test, ">=", size), ())),)

    def _exact(self) -> Iterator[Conditions]:
        """A size that the threads of a block, or of a fixed grid, just cover."""
        contract = self._kernel.contract
        launches = (contract.block, (*contract.block, *contract.grid))
        threads = (math.prod(_value(axis, {}) or 0 for axis in own) for own in launches)
        for count, each, size in product(dict.fromkeys(filter(None, threads)), (1, 2, 4), self.sizes):
            if self._holds((test := _test("==", size, count * each),)):
                yield (test,)

    def _multiples_below(self) -> Iterator[Conditions]:
        """A limit may lie below the first multiple of a large step."""
        small, large = map(self._steps, (max(self._launch_numbers(), default=1), _LARGEST_TILE))
        for steps, quantity in product(filter(None, (small, large)), [*self.sizes, *self._products()]):
            for bound in self._bounded(quantity, self._multiples(steps)):
                yield self._fewest(steps, bound)

    def _all_small(self) -> Iterator[Conditions]:
        """From a limit on every size, drops each that it can and raises the others."""
        limits = {size: _test("<=", size, least) for size, least in self._least().items()}
        if len(limits) > 1 and self._holds(tuple(limits.values())):
            with suppress(TimeoutError):
                for size in list(limits):
                    if self._holds(tuple(own for other, own in limits.items() if other != size)):
                        del limits[size]
                for size in limits:
                    others = tuple(own for other, own in limits.items() if other != size)
                    (limits[size],) = next(self._bounded(size, others), (limits[size],))
            yield tuple(limits.values())

    def _holds(self, conditions: Conditions) -> bool:
        conditions += self._given
        if frozenset(conditions) not in self._tried:
            if any(_meets(conditions, sizes) for sizes in self._witnesses):
                return False
            if (left := self._end - time.monotonic()) <= 0:
                raise TimeoutError
            self._tried[frozenset(conditions)] = self._does_work(conditions) and self._is_proved(conditions, left)
        return self._tried[frozenset(conditions)]

    def _is_proved(self, conditions: Conditions, seconds: float) -> bool:
        contract = replace(self._kernel.contract, requires=(*self._kernel.contract.requires, *conditions))
        try:
            result = self._prove(replace(self._kernel, contract=contract), min(seconds, self._each))
        except InputError:  # No launch meets them.
            return False
        self._witnesses += _witnesses(result)
        return result.verdict == "proved"

    def _does_work(self, conditions: Conditions) -> bool:
        """Any kernel is right on empty buffers, so conditions that allow only those say nothing."""
        extents = (extent for own in self._kernel.contract.buffers.values() for extent in own.shape)
        wishes = [*conditions, *(_test(">", extent, 0) for extent in extents if extent in self._varying)]

        def ask(solver: Solver) -> bool:
            sizes = symbolic_sizes(self._kernel.contract, solver)
            assert sizes
            wanted = every(map(Translator(sizes.terms).condition, wishes))
            return not Scope(solver, sizes.allowed).proves(negate(wanted), FAIR)

        return session(ask, self._each)

    def _least(self) -> dict[Expr, int]:
        """Small sizes that the contract allows."""

        def choose(solver: Solver) -> dict[Expr, int]:
            sizes = symbolic_sizes(self._kernel.contract, solver)
            values = sizes.values(model) if sizes and (model := example(solver, sizes, 2)) else None
            return {size: evaluate(size, values) for size in self.sizes} if values else {}

        return session(choose, self._each)

    def _launch_numbers(self) -> list[int]:
        axes = (*self._kernel.contract.grid, *self._kernel.contract.block)
        numbers = (int(own.value) for axis in axes for own in walk(axis) if isinstance(own, Number))
        return [number for number in numbers if 0 < number <= _LARGEST_TILE]

    def _steps(self, largest: int) -> dict[Expr, int]:
        """For each size, a number that any tile is likely to divide, and of which some positive multiple is allowed."""
        contract, steps = self._kernel.contract, dict[Expr, int]()
        # One less than a power of two is there to round up.
        odd = math.lcm(*(n // (n & -n) for n in self._launch_numbers() if n & (n + 1)))
        shifts = range(largest.bit_length())[::-1]
        tiles = [factor << shift for factor in dict.fromkeys((odd, 1)) for shift in shifts if factor << shift > 1]

        def choose(solver: Solver) -> None:
            if (sizes := symbolic_sizes(contract, solver)) is None:
                return
            condition, scope = Translator(sizes.terms).condition, Scope(solver, sizes.allowed)
            for size in self.sizes:
                for step in tiles:
                    wish = every(map(condition, (_multiple(size, step), _test(">", size, 0))))
                    if solver.check(every([scope.hypothesis, wish]), FAIR).model:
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
            kept = {size: step for size, step in own.items() if step > 1}
            for (size, step), cells in product(kept.items(), self._products()):
                if size in walk(cells) and len(kept) == 1 and self._holds((_multiple(cells, step), *others)):
                    return _multiple(cells, step), *others
        return *self._multiples(own), *others

    def _products(self) -> list[Expr]:
        """The cells of each buffer with several axes."""
        shapes = (
            [extent for extent in own.shape if extent != Number(1)] for own in self._kernel.contract.buffers.values()
        )
        counts = {
            frozenset(own): reduce(lambda a, b: Call("*", (a, b)), own) for own in reversed(list(shapes)) if own[1:]
        }
        return [own for own in counts.values() if sum(node in self._varying for node in walk(own)) > 1]

    def _bounded(self, quantity: Expr, others: Conditions) -> Iterator[Conditions]:
        """An upper limit, if there is one. A small one on a product is an accident of the limits on its factors."""
        if (most := self._most(quantity, others, 1 if quantity in self.sizes else _LARGEST_TILE)) is None:
            return
        test = _test("<=", quantity, most)
        with suppress(TimeoutError):
            test = apart if self._holds((*others, apart := _test("!=", quantity, most + 1))) else test
        yield (test,)

    def _most(self, quantity: Expr, others: Conditions, least: int) -> int | None:
        """Just below the least witness is tried first, and so are the limits of a word."""
        at_most = partial(_test, "<=", quantity)

        def holds(most: int) -> bool:
            return self._holds((*others, at_most(most)))

        def ceiling() -> int:
            values = (_value(quantity, sizes) for sizes in self._witnesses if _meets(others, sizes))
            return min((value for value in values if value is not None), default=_WORD + 1) - 1

        for _ in range(_GUESSES):
            if (most := ceiling()) < least:
                return None
            if holds(most):
                return most
            if known := next((limit for limit in (_WORD, _WORD - 1) if limit <= ceiling() and holds(limit)), None):
                return known
            if ceiling() == most:
                break
        powers = (1 << shift for shift in reversed(range(max(ceiling(), 1).bit_length())) if 1 << shift >= least)
        if (known := next(filter(holds, powers), None)) is None or not holds(known + 1):
            return known
        return self._farthest(known + 1, min(2 * known, ceiling() + 1), at_most, others)

    def _farthest(self, good: int, bad: int, test: Callable[[int], Expr], others: Conditions) -> int:
        """The limit nearest to `bad` that is proved in the time that is left."""
        with suppress(TimeoutError):
            while abs(good - bad) > 1:
                middle = (good + bad) // 2
                good, bad = (middle, bad) if self._holds((*others, test(middle))) else (good, middle)
        return good


def _witnesses(result: KernelResult) -> list[Mapping[str, int]]:
    return [f.witness.sizes for own in result.properties if own.verdict == "refuted" for f in own.findings if f.witness]


def _value(expr: Expr, sizes: Mapping[str, int]) -> int | None:
    with suppress(KeyError, ZeroDivisionError):
        return evaluate(expr, sizes)
    return None


def _meets(conditions: Sequence[Expr], sizes: Mapping[str, int]) -> bool:
    return all(_value(test, sizes) for test in conditions)


def _free(contract: Contract, solver: Solver) -> tuple[list[Expr], list[Expr]]:
    """The names that can vary, and one of them for each size: that of an argument, if there is one."""
    if (sizes := symbolic_sizes(contract, solver)) is None:
        return [], []
    ordered = sorted(contract.size_names, key=lambda name: name in contract.sizes)
    names = [name for name in ordered if sizes.terms[name].value is None]
    first = {sizes.terms[name]: name for name in reversed(names)}
    return list(map(Name, names)), [Name(name) for name in names if name in first.values()]


def _weakest(contract: Contract, found: Sequence[Conditions]) -> list[Conditions]:
    """Without those that imply another. A test that leaves a size one value says so, and comes last."""

    def sift(solver: Solver) -> list[Conditions]:
        sizes, kept = symbolic_sizes(contract, solver), list(found)
        assert sizes
        condition, allowed = Translator(sizes.terms).condition, Scope(solver, sizes.allowed)
        stated = {own: every(map(condition, own)) for own in found}
        for own in reversed(found):
            scope = allowed.assuming(stated[own])
            if any(other is not own and scope.proves(stated[other], FAIR) for other in kept):
                kept.remove(own)

        def plainest(test: Expr) -> Expr:
            match test:
                case (
                    Call(op="<=" | ">=", args=(Name() as size, Number() as value))
                    | Call(op="==", args=(Call(op="%", args=(Name() as size, Number() as value)), _))
                ) if allowed.assuming(condition(test)).proves(condition(_test("==", size, value)), FAIR):
                    return _test("==", size, value)
            return test

        return sorted((tuple(map(plainest, own)) for own in kept), key=lambda own: any(map(_fixes, own)))

    return session(sift, math.inf) if found else []


def _fixes(test: Expr) -> bool:
    return isinstance(test, Call) and test.op == "==" and tuple(map(type, test.args)) == (Name, Number)
