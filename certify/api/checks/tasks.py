"""The check of one file: what it is given, and its steps from reading the kernels to keeping their report."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from certify.api.checks.checking import check_kernel, failed, undecided
from certify.api.checks.costing import with_costs
from certify.api.checks.sources import Source
from certify.diagnostics.costs import Detail
from certify.diagnostics.verdicts import Finding
from certify.front import inputs
from certify.front.loader import LoadOptions, load
from certify.report.model import Entry, Report, joined
from certify.spec.ir import Kernel
from certify.spec.records import record

if TYPE_CHECKING:
    from certify.api.checks.cache import Slot

Finished = Generator[tuple[int, Report]]
"""Reports as they come, each with the position of its source."""
Kernels = Callable[[int, Entry], Sequence[Kernel]]
"""Gives some among which is that of an entry, which has this place in its report."""


@record
class Task:
    source: Source
    options: LoadOptions
    timeout: float
    slot: Slot | None = None
    costs: Detail = "none"
    z3_only: bool = False
    suggest: bool = False
    on_kernel: Callable[[Report], None] | None = None
    """Gets the report of each kernel but the file's last, as soon as it is made."""


def make_task(
    source: Source,
    options: LoadOptions,
    timeout: float,
    cache: bool,
    costs: Detail = "none",
    z3_only: bool = False,
    suggest: bool = False,
) -> Task:
    if not cache:
        return Task(source, options, timeout, costs=costs, z3_only=z3_only, suggest=suggest)
    from certify.api.checks.cache import slot

    return Task(
        source, keeping_ptx(options), timeout, slot(source, options, timeout, z3_only, suggest), costs, z3_only, suggest
    )


def keeping_ptx(options: LoadOptions, cache: bool = True) -> LoadOptions:
    if not cache:
        return options
    from certify.api.checks.compilations import kept

    return replace(options, keeper=kept)


def from_files(sources: Sequence[Source], options: LoadOptions) -> Kernels:
    paths = {source.name: source.path for source in sources}
    kernels = lru_cache(lambda file: load(paths[file], options))
    return lambda _, entry: kernels(entry.result.file)


def check_task(task: Task) -> Report:
    read = read_task(task)
    return read if isinstance(read, Report) else prove_task(task, *read)


def read_task(task: Task) -> tuple[list[Kernel], inputs.Inputs] | Report:
    try:
        return read_source(task.source, task.options)
    except Exception as error:
        return failed(task.source, None, error)


def read_source(source: Source, options: LoadOptions) -> tuple[list[Kernel], inputs.Inputs]:
    """The kernels, and what was read for them. Raises InputError."""
    start = time.monotonic()
    with inputs.watching(dict(source.unsaved)) as seen:
        for contract in _contract_places(source.path, options):
            inputs.note("presence", contract)
        kernels = load(source.path, options)
    seen.seconds = (time.monotonic() - start) / len(kernels)
    return [replace(kernel, assumptions=(*source.assumptions, *kernel.assumptions)) for kernel in kernels], seen


def after_reading(task: Task, seen: inputs.Inputs) -> Task:
    """With the time that is left for each proof. The default limit is for the proof alone."""
    if task.options.timeout is None:
        return task
    left = max(round(task.options.timeout - seen.seconds, 2), 0.0)
    return replace(task, timeout=left, slot=task.slot and replace(task.slot, timeout=left))


def prove_task(task: Task, kernels: Sequence[Kernel], seen: inputs.Inputs) -> Report:
    task = after_reading(task, seen)
    slot, reports = task.slot, list[Report]()
    kept = slot and ((task.costs != "none" and slot.get(seen.facts)) or slot.unfinished.get(seen.facts))
    proofs = [Report((replace(entry, costs=None),)) for entry in kept.entries] if kept else []
    for kernel in kernels:
        start = time.monotonic()
        proof = proofs.pop(0) if proofs else check_kernel(task.source, kernel, task.timeout, task.z3_only, task.suggest)
        spent = 0.0 if task.options.timeout is None else time.monotonic() - start
        reports.append(with_costs(proof, kernel, task.costs, max(task.timeout - spent, 0.0)))
        if len(reports) < len(kernels):
            if slot:  # Now, since a process that is stopped may get no chance.
                slot.unfinished.put(seen, joined(reports))
            if task.on_kernel:
                task.on_kernel(reports[-1])
    if slot:
        slot.put(seen, joined(reports))
        slot.unfinished.clear()
    return joined(reports)


def check_kernels(
    source: Source, kernels: Sequence[Kernel], timeout: float, costs: Detail, z3_only: bool, suggest: bool
) -> Report:
    return joined(with_costs(check_kernel(source, k, timeout, z3_only, suggest), k, costs, timeout) for k in kernels)


def free_last_proof() -> None:
    """Its garbage holds megabytes inside Z3, which the collector cannot see and so is in no hurry to free."""
    gc.collect(1)


def lost(source: Source, kernel: Kernel | None, how: str) -> Report:
    hint = "it may have run out of memory: use fewer --jobs, or fix some sizes with --set"
    return undecided(source, kernel, Finding(f"the process that was checking this file died ({how})", hint=hint))


def _contract_places(path: Path, options: LoadOptions) -> list[Path]:
    if options.contract:
        return [options.contract]
    return [path.with_suffix(suffix) for suffix in (".toml", ".sm86") if path.name]
