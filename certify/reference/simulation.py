"""Works out cells of a launch's output on the simulator, running no more blocks than it must."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from certify.diagnostics.verdicts import Thread, Triple
from certify.front.captured.drafts import Draft, example_of
from certify.machine.arithmetic import rounding
from certify.machine.arithmetic.arrays import Array
from certify.machine.contracts.expressions import Arguments, Scope, numbers, patterns, value_of
from certify.machine.excerpt import Given, Written, excerpt
from certify.reference.graph import Step
from certify.reference.valuation import Cells, Valuation
from certify.spec import ir
from certify.spec.captures import View
from certify.spec.evaluate import evaluate
from certify.spec.floats import to_bits
from certify.spec.span import Span
from certify.spec.types import TYPES, Type

_FIRST_LANES, _FEW_LANES, _MOST_LANES = 1 << 7, 1 << 13, 1 << 22
_ROUNDS = 12


@dataclass
class _Run:
    """What the blocks so far have shown."""

    draft: Draft
    kernel: ir.Kernel
    sizes: Mapping[str, int]
    scalars: Mapping[str, int]
    grid: Triple
    lanes: int
    done: set[int] = field(default_factory=set)
    parts: dict[str, list[Written]] = field(default_factory=dict)
    is_whole: bool = False
    is_over: bool = False
    """No further block can be run."""


class Simulations:
    """`choice` says which of a step's launches runs."""

    def __init__(self, load: Callable[[Draft], ir.Kernel | None], choice: int, evaluation: Valuation) -> None:
        self._load, self._choice, self._evaluation = load, choice, evaluation
        self._runs: dict[Step, _Run | None] = {}

    @property
    def partial(self) -> list[Draft]:
        """The launches of which only some blocks ran. What they gave holds only if they have no race."""
        return [run.draft for run in self._runs.values() if run and run.done and len(run.done) < math.prod(run.grid)]

    def launched(self, step: Step) -> Draft | None:
        return run.draft if (run := self._run(step)) else None

    def first_cells(self, number: int, blocks: Iterable[Triple] = ()) -> Array:
        """The offsets of some that are cheap: those of the first blocks, the last, and any others that are named."""
        step, name = self._evaluation.graph.nodes[number].details
        if (run := self._run(step)) is None:
            return np.zeros(0, np.int64)
        named = ((z * run.grid[1] + y) * run.grid[0] + x for x, y, z in blocks)
        first = range(min(math.ceil(_FIRST_LANES / run.lanes), math.prod(run.grid)))
        self._more(step, run, {*first, math.prod(run.grid) - 1, *named})
        offsets = np.concatenate([np.zeros(0, np.int64), *(part.offsets for part in run.parts.get(name, ()))])
        return self._converted(number, run, offsets, to_buffer=False)

    def cells(self, number: int, offsets: Array) -> Cells | None:
        """None leaves it to a formula that has been proved."""
        evaluation, (step, name) = self._evaluation, self._evaluation.graph.nodes[number].details
        if (run := self._run(step)) is None or (number in evaluation.graph.claimed and not run.done):
            return None
        wanted, blocks = self._converted(number, run, offsets, to_buffer=True), math.prod(run.grid)
        values, errors, found = _looked_up(run.parts.get(name, []), wanted, run.draft.regions[name].type.is_float)
        if number in evaluation.graph.claimed and not (found.all() and np.isfinite(errors).all()):
            return None
        for _ in range(_ROUNDS):
            if found.all() or run.is_over:
                break
            # Most grids go through their output in order. Otherwise the blocks are taken from the first on.
            near = set(
                np.unique(offsets[~found] * (blocks / math.prod(evaluation.shape(number))) // 1).astype(int).tolist()
            )
            self._more(step, run, near - run.done or range(min(4 * len(run.done) + 4, blocks)))
            values, errors, found = _looked_up(run.parts.get(name, []), wanted, run.draft.regions[name].type.is_float)
        if run.is_whole and name in step.reads and not found.all():
            values[~found], errors[~found] = self._before(step.reads[name], wanted[~found])
        return values, errors

    def writer(self, number: int, offset: int) -> tuple[Thread, Span] | None:
        step, name = self._evaluation.graph.nodes[number].details
        if (run := self._run(step)) is None:
            return None
        (wanted,) = self._converted(number, run, np.array([offset]), to_buffer=True)
        hits = ((part, np.flatnonzero(part.offsets == wanted)) for part in run.parts.get(name, ()))
        return next((part.writer(int(at[0])) for part, at in hits if at.size), None)

    def _converted(self, number: int, run: _Run, offsets: Array, to_buffer: bool) -> Array:
        """Between the offsets of a node, which is dense, and those of its buffer, which may have gaps."""
        evaluation = self._evaluation
        view = run.draft.regions[evaluation.graph.nodes[number].details[1]].memory.view
        order = evaluation.graph.layouts.order(view)
        shape, strides = ([evaluation.size(own[axis]) for axis in order] for own in (view.shape, view.strides))
        dense, result = [math.prod(shape[at + 1 :]) for at in range(len(shape))], np.zeros_like(offsets)
        for old, new in zip(*((dense, strides) if to_buffer else (strides, dense)), strict=True):
            result, offsets = result + offsets // old * new, offsets % old
        return result

    def _run(self, step: Step) -> _Run | None:
        if step not in self._runs:
            runs = [run for draft in step.drafts if (run := self._begun(draft))]
            self._runs[step] = runs[self._choice % len(runs)] if runs else None
        return self._runs[step]

    def _begun(self, draft: Draft) -> _Run | None:
        """None if these sizes are not for this launch."""
        evaluation = self._evaluation
        if (kernel := self._load(draft)) is None:
            return None
        sizes, scalars = example_of(draft, evaluation.sizes), {}
        for name, type_ in kernel.contract.floats.items():
            if not math.isfinite(number := _real(draft.params[name].value, kernel, evaluation.sizes)):  # type: ignore[union-attr]
                return None
            scalars[name] = to_bits(Fraction(number), type_)
        if not all(evaluate(test, sizes) for test in kernel.contract.requires):
            return None
        x, y, z = (evaluate(axis, sizes) for axis in kernel.contract.grid)
        return _Run(
            draft, kernel, sizes, scalars, (x, y, z), math.prod(evaluate(axis, sizes) for axis in kernel.contract.block)
        )

    def _more(self, step: Step, run: _Run, numbers: Iterable[int]) -> None:
        (x, y, z), new = run.grid, sorted(set(numbers) - run.done)
        has_atomics = any(isinstance(own, ir.Atomic) and own.space != "shared" for own in ir.walk(run.kernel.body))
        is_all = has_atomics or x * y * z * run.lanes <= _FEW_LANES or len(new) + len(run.done) == x * y * z
        if run.is_over or not new:
            return
        if (x * y * z if is_all else len(new)) * run.lanes > _MOST_LANES:
            run.is_over = True
            return
        blocks = None if is_all else [(n % x, n // x % y, n // (x * y)) for n in new]
        inputs = {name: self._given(view) for name, view in step.reads.items()}
        inputs |= {name: _unknown(own.type) for name, own in run.draft.regions.items() if name not in inputs}
        found = excerpt(run.kernel, run.sizes, run.scalars, inputs, blocks, self._evaluation.deadline)
        run.done |= set(range(x * y * z) if is_all else new)
        run.is_over, run.is_whole = is_all or found is None, bool(found and found.is_whole)
        if found is None or is_all:
            run.parts.clear()
        for name, part in found.written.items() if found else ():
            run.parts.setdefault(name, []).append(part)

    def _before(self, view: View, offsets: Array) -> Cells:
        return self._evaluation.of_view(view, offsets + self._evaluation.size(view.offset))

    def _given(self, view: View) -> Given:
        type_ = TYPES.get(view.type, TYPES["u8"])

        def errors(offsets: Array) -> Array:
            values, own = self._before(view, offsets)
            if not type_.is_float:
                return own
            is_exact = numbers(patterns(values, type_), type_) == values
            return np.asarray(own + np.where(is_exact, 0.0, rounding.rounded("convert", [values], values, type_)))

        return Given(lambda offsets: patterns(self._before(view, offsets)[0], type_), errors)


def _unknown(type_: Type) -> Given:
    return Given(lambda offsets: patterns(np.zeros_like(offsets), type_), lambda offsets: np.full(offsets.size, np.inf))


def _real(value: object, kernel: ir.Kernel, sizes: Mapping[str, int]) -> float:
    if isinstance(value, int | float):
        return value
    return float(value_of(value, Scope(Arguments(kernel.contract, sizes, {}, {}), {}, 1, real=True)).value[0])  # type: ignore[arg-type]


def _looked_up(parts: list[Written], wanted: Array, is_float: bool) -> tuple[Array, Array, Array]:
    values, errors = np.zeros(wanted.size, np.float64 if is_float else np.int64), np.full(wanted.size, np.inf)
    found = np.zeros(wanted.size, bool)
    for part in (own for own in parts if own.offsets.size):
        at = np.minimum(np.searchsorted(part.offsets, wanted), part.offsets.size - 1)
        hits = part.offsets[at] == wanted
        values[hits], errors[hits], found = part.values[at[hits]], part.errors[at[hits]], found | hits
    return values, errors, found
