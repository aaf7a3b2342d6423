"""Runs every launch that a contract allows, and holds what each leaves in memory to the contract."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import product
from math import prod

from certify.core.analysis import Analysis
from certify.core.events import Trace
from certify.core.exhaustive.blocks import run_launch
from certify.core.exhaustive.cells import StuckError
from certify.core.exhaustive.choices import enumerated
from certify.core.exhaustive.threads import Run
from certify.core.memory.memory import Memory
from certify.core.model.context import Context
from certify.core.model.expressions import MOST_WRITTEN_OUT, ReductionError, Translator
from certify.core.model.regions import Region
from certify.core.model.sizes import Sizes
from certify.core.properties.bijection import is_wanted
from certify.core.properties.ensures import expectation
from certify.core.reals.comparison import Comparison
from certify.smt.rewrite import Substitution
from certify.smt.solver import BRIEF
from certify.smt.terms import FALSE, TRUE, Poly, const
from certify.spec.contract import Formula

_MOST_LAUNCHES, MOST_STEPS = 256, 300_000
_STEPS_A_THREAD = 10
"""About the fewest, by which a launch is seen to be too large before it is begun."""


def exhaust(general: Analysis) -> tuple[bool, bool]:
    """Whether no launch has a fault of any kind but `ensures`, and whether none has that either.

    `launch` and `hazard` must have been proved.
    """
    steps, right = MOST_STEPS, True
    with suppress(StuckError, ReductionError):
        for sizes in launches(general.context):
            run = Run(
                context := Context(general.context.kernel, sizes, general.context.solver, general.context.tactics),
                steps,
            )
            run_launch(run)
            for region in context.regions.values():
                _check_writes(run, region)
            right = right and _meets_formulas(run, general)
            steps = run.steps
        return True, right
    return False, False


def launches(general: Context) -> Iterator[Sizes]:
    """The sizes of every launch. Raises StuckError if they are too many or too large."""
    sizes = replace(general.sizes, allowed=general.launches.hypothesis)
    choices = [Substitution({v: const(n) for v, n in choice.items()}) for choice in enumerated(sizes, _MOST_LAUNCHES)]
    threads = sum(prod(put(extent).const for extent in (*general.grid, *general.block_shape)) for put in choices)
    if threads * _STEPS_A_THREAD > MOST_STEPS or not choices:
        raise StuckError
    for put in choices:
        yield Sizes({name: put(term) for name, term in sizes.terms.items()}, (), TRUE)


def indices(run: Run, extents: Sequence[Poly]) -> Iterator[tuple[Poly, ...]]:
    run.spend(prod(max(extent.const, 1) for extent in extents))
    return product(*(map(const, range(extent.const)) for extent in extents))


def _check_writes(run: Run, region: Region) -> None:
    """That an `out` buffer's cells are written as the contract says, and that those of a view are distinct."""
    buffer, size, seen = region.buffer, region.element.size, set()
    if buffer is None or buffer.direction == "in" or region.present is FALSE or region.whole:
        return
    for index in indices(run, region.shape) if region.view or buffer.direction == "out" else ():
        offset, wanted = region.offset(index).const, is_wanted(run.context, region, index)
        if offset in seen or wanted not in (TRUE, FALSE):
            raise StuckError
        seen.add(offset)
        counts = (run.cells(region).writes[offset * size + byte] for byte in range(size))
        if buffer.direction == "out" and any((min(n, 1) if buffer.rewrite else n) != (wanted is TRUE) for n in counts):
            raise StuckError


def after_a_run(run: Run, general: Analysis) -> Analysis:
    """A run leaves terms with no load or loop in them, so there are no events to follow. Conventions are shared."""
    trace = Trace()
    return replace(general, context=run.context, trace=trace, memory=Memory(run.context, trace), steered=0)


def _meets_formulas(run: Run, general: Analysis) -> bool:
    analysis = after_a_run(run, general)
    comparison = cache(partial(Comparison, analysis))
    with suppress(StuckError, ReductionError):
        return all(_meets(run, analysis, comparison(f.real), f) for f in run.context.contract.ensures)
    return False


def _meets(run: Run, analysis: Analysis, comparison: Comparison, formula: Formula) -> bool:
    context = run.context
    region, anywhere = context.regions[formula.buffer], context.launches
    size = region.element.size
    extents = [Translator(context.names).term(e) for e in formula.place.extents] if formula.place else region.shape
    for names in indices(run, extents) if region.present is not FALSE else ():
        if not formula.place and is_wanted(context, region, names) is FALSE:
            continue
        expected = expectation(analysis, formula, names, written_out=MOST_WRITTEN_OUT, binds=False)
        if not anywhere.proves(expected.meaningful, BRIEF):
            return False
        if expected.applies is FALSE:
            continue
        if (offset := region.offset(expected.index).value) is None:
            return False
        term, flaw, _ = run.cells(region.whole or region).read(region.start + offset * size, size)
        scope = anywhere.assuming(expected.applies)
        goal = comparison.agreement(scope, region.element, term, expected.value)
        if flaw is not FALSE or not scope.proves(goal, BRIEF):
            return False
    return True
