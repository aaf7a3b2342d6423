"""Compares two kernels that have few and small launches by running every thread of both, with terms for the data."""

from __future__ import annotations

from contextlib import suppress

from certify.prove.equiv.counterparts import share_inputs
from certify.prove.exhaustive.blocks import run_launch
from certify.prove.exhaustive.cells import StuckError
from certify.prove.exhaustive.launches import MOST_STEPS, after_a_run, indices, launches
from certify.prove.exhaustive.threads import Run
from certify.prove.model.expressions import ReductionError
from certify.prove.model.setting import Setting
from certify.prove.properties.bijection import is_wanted
from certify.prove.values import Comparison
from certify.smt.solver import BRIEF
from certify.smt.terms import FALSE


def agree_in_every_run(first: Setting, second: Setting, real: bool, assumptions: dict[str, None]) -> bool:
    """Both kernels are safe, and their buffers are laid out alike."""
    steps = MOST_STEPS
    with suppress(StuckError, ReductionError):
        for sizes in launches(first):
            a, b = (Run(Setting(general.kernel, sizes, general.solver), steps) for general in (first, second))
            share_inputs(a.setting, b.setting)
            run_launch(a)
            b.steps = a.steps
            run_launch(b)
            if not _agree(a, b, Comparison(after_a_run(a, assumptions), real)):
                return False
            steps = b.steps
        return True
    return False


def _agree(a: Run, b: Run, comparison: Comparison) -> bool:
    scope = a.setting.launches
    for name, buffer in a.setting.contract.buffers.items():
        region, size = a.setting.regions[name], buffer.type.size
        for index in indices(b, region.shape) if buffer.direction != "in" and region.present is not FALSE else ():
            if is_wanted(a.setting, region, index) is FALSE:
                continue
            offset = region.offset(index).const * size
            ours, theirs = (run.cells(run.setting.regions[name]).read(offset, size) for run in (a, b))
            if ours.undefined is not FALSE or theirs.undefined is not FALSE:
                return False
            if not scope.proves(comparison.agreement(scope, buffer.type, ours.term, theirs.term), BRIEF):
                return False
    return True
