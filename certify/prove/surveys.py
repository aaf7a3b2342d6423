"""Asks what a contract for a kernel could say. No verdict rests on an answer, since that contract is then proved."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from certify.core.analysis import Analysis
from certify.core.marks import CELL
from certify.core.model.expressions import Translator
from certify.core.obligations import Obligation
from certify.core.properties import assertion, bounds
from certify.core.theorems import Case
from certify.diagnostics.deadlines import OutOfTimeError, interrupted_at
from certify.prove.session import session
from certify.smt.budget import TooLargeError
from certify.smt.logic import below, both, either, eq, some
from certify.smt.rewrite import Replacement, atoms
from certify.smt.scope import Scope
from certify.smt.solver import BRIEF, FAIR, GLANCE, Solver
from certify.smt.spelling import UnspeakableError
from certify.smt.terms import Atom, Bool, Poly, variable
from certify.spec.evaluate import evaluate
from certify.spec.expr import Call, Expr, Number
from certify.spec.ir import Kernel
from certify.tactics.standard import TACTICS
from certify.tactics.summaries import summary

T = TypeVar("T")
Range = tuple[Expr, Expr, int | None]
"""Half-open, with one value besides."""
_ZERO, _ONE = Number(0), Number(1)
_SENTINELS = (-100, -1)


def _asked(kernel: Kernel, seconds: float, question: Callable[[Analysis], T]) -> T | None:
    def work(solver: Solver) -> T | None:
        case, answers = Case(kernel, solver, TACTICS), list[T]()
        with suppress(OutOfTimeError, TooLargeError, UnspeakableError):
            interrupted_at(solver.deadline, lambda: answers.extend([question(case.analysis)] if case.context else ()))
        return next(iter(answers), None)

    return session(work, seconds)


def formula_for(kernel: Kernel, buffer: str, example: Mapping[str, int], seconds: float) -> Expr | None:
    """What it leaves in the cell `i0, i1, ...`."""
    return _asked(kernel, seconds, lambda analysis: summary(analysis, buffer, example))


def needed_ranges(kernel: Kernel, example: Mapping[str, int], seconds: float) -> dict[str, Range]:
    """For each buffer of indices, the widest range that was found in which every access is in bounds."""
    return _asked(kernel, seconds, lambda analysis: _Ranges(analysis, example).widest()) or {}


class _Ranges:
    def __init__(self, analysis: Analysis, example: Mapping[str, int]) -> None:
        self._context, self._example = analysis.context, example
        stated = [*bounds.obligations(analysis), *assertion.obligations(analysis)]
        self._open = [own for own in stated if _cells(own) and not own.scope.proves(own.goal, GLANCE)]
        names = dict.fromkeys(cell.data.name for own in self._open for cell in _cells(own))
        self._ranges: dict[str, Range] = dict.fromkeys(names, (_ZERO, _ONE, None))

    def widest(self) -> dict[str, Range]:
        """Each in turn, beside what the others have so far. What fails even for zeros is no matter of a range."""
        self._open = [own for own in self._open if self._holds(own, self._ranges)]
        for name in list(self._ranges):
            if self._allow(name, None):
                continue
            contract = self._context.contract
            extents = [
                e for buffer in contract.buffers.values() for n in buffer.shape for e in (n, Call("+", (n, _ONE)))
            ]
            beyond = self._largest(name, sorted(dict.fromkeys(extents), key=self._value))
            if not self._allow(
                name, (Call("neg", (beyond,)) if self._is_dynamic else Number(-self._value(beyond)), beyond, None)
            ):
                arguments = (self._example[own] for own, scalar in contract.scalars.items() if scalar.type.is_integer)
                sentinels = dict.fromkeys([*(value for value in arguments if value < 0), *_SENTINELS])
                any(self._allow(name, (_ZERO, beyond, value)) for value in sentinels)
        return self._ranges

    @property
    def _is_dynamic(self) -> bool:
        return bool(self._context.sizes.variables)

    def _largest(self, name: str, ends: Sequence[Expr]) -> Expr:
        """An extent is the likeliest. Between two, only a number can be found. Only numbers are in order."""
        if self._is_dynamic:
            beyond = next((end for end in reversed(ends) if self._allow(name, (_ZERO, end, None))), _ONE)
        else:
            beyond = self._bisected(name, len(ends), ends.__getitem__)
            start, most = self._value(beyond) + 1, self._context.regions[name].element.greatest
            beyond = Number(start - 1)
            if self._allow(name, (_ZERO, Number(start), None)):
                beyond = self._bisected(name, most - start + 1, lambda step: Number(start + step))
        self._ranges[name] = _ZERO, beyond, None
        return beyond

    def _bisected(self, name: str, count: int, end: Callable[[int], Expr]) -> Expr:
        low, high = 0, count
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self._allow(name, (_ZERO, end(middle), None)) else (low, middle)
        return self._ranges[name][1]

    def _value(self, size: Expr) -> int:
        return evaluate(size, self._example)

    def _allow(self, name: str, own: Range | None) -> bool:
        """Takes this range for a buffer if it will do. None is the whole of its type."""
        ranges = {key: value for key, value in (self._ranges | {name: own}).items() if value}
        concerned = (each for each in self._open if any(cell.data.name == name for cell in _cells(each)))
        if fits := all(self._holds(each, ranges) for each in concerned):
            self._ranges = ranges
        return fits

    def _holds(self, obligation: Obligation, ranges: Mapping[str, Range]) -> bool:
        """Each cell becomes a variable with limits of its own, which settle most without Z3, as a contract's would."""
        facts: list[Bool] = []
        term = Translator(self._context.names).term

        def limited(cell: Atom) -> Poly | None:
            if not _is_table(cell) or cell.data.name not in ranges:
                return None
            *ends, sentinel = ranges[cell.data.name]
            (least, beyond), apart = map(term, ends), [] if sentinel is None else [sentinel]
            value = variable("cell", min([least.lo, *apart]), max([beyond.hi - 1, *apart])).poly
            facts.append(either(below(value - least, beyond - least), some(eq(value, own) for own in apart)))
            return value

        swap = Replacement(CELL, limited)
        goal, hypothesis = swap(obligation.goal), swap(obligation.scope.hypothesis)
        return Scope(obligation.scope.solver, both(hypothesis, *facts)).proves(
            goal, FAIR if self._is_dynamic else BRIEF
        )


def _cells(obligation: Obligation) -> list[Atom]:
    return list(filter(_is_table, atoms([obligation.goal, obligation.scope.hypothesis])))


def _is_table(own: Atom) -> bool:
    """Whether it is a cell of an integer buffer that has no range yet."""
    buffer = own.kind == "apply" and own.data.marks & CELL and own.data.meaning.buffer
    return bool(buffer and own.data.meaning.element.is_integer and not buffer.values)
