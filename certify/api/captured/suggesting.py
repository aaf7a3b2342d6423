"""Finds sizes at which captured launches are right, once their contracts have settled and some stay refuted."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from certify.api.captured.captures import Capture
from certify.api.captured.proving import Options, Prover
from certify.api.captured.rows import Row
from certify.api.checks.checking import with_suggestions
from certify.diagnostics.verdicts import KernelResult
from certify.front.captured.drafts import draft, stored
from certify.front.captured.writing import limited
from certify.prove.search.examples import example_sizes
from certify.spec.captures import Path, Program, as_expr
from certify.spec.contract import Buffer, Contract
from certify.spec.evaluate import evaluate
from certify.spec.expr import Number
from certify.spec.ir import Kernel

T = TypeVar("T")
_ONE = (Number(1),) * 3


def suggested(rows: Sequence[Row], capture: Capture, prover: Prover) -> list[Row]:
    """With a reference, the conditions are for the whole program, and stand on the first launch that is refuted."""
    refuted, noted = [at for at, (_, entry) in enumerate(rows) if entry.result.verdict == "refuted"], list(rows)
    if capture.program and refuted:
        own, entry = rows[refuted[0]]
        kernel = Kernel("", _contract(capture.program), ())
        options = replace(prover.options, progress=partial(_until, time.monotonic() + prover.options.timeout))
        prove = partial(_compared, capture, options, len(kernel.contract.requires))
        result = with_suggestions(kernel, entry.result, prover.options.timeout, prove, "the program")
        noted[refuted[0]] = own, replace(entry, result=result)
    elif refuted:
        for at, entry in zip(refuted, prover.entries([rows[at][0] for at in refuted], suggest=True), strict=True):
            noted[at] = (rows[at][0], entry) if entry.result.verdict == "refuted" else rows[at]
    return noted


def _until(end: float, finished: Iterable[T], _count: int) -> Iterator[T]:
    """One comparison is many proofs, so the time for the search is looked at after each."""
    for own in finished:
        yield own
        if time.monotonic() > end:
            raise TimeoutError


def _contract(program: Program) -> Contract:
    """It holds only the sizes and the shapes of the inputs, from which the search takes its ideas."""
    views = [own.view for own in program.sources if own.view.shape]
    sizes, requires = limited(program.path, set(program.path.example), [own.shape for own in views])
    shapes = (tuple(map(as_expr, own.shape)) for own in views)
    buffers = (Buffer(f"input{at}", "in", stored("bool"), shape) for at, shape in enumerate(shapes))
    return Contract(_ONE, _ONE, tuple(buffers), tuple(sizes), tuple(requires))


def _compared(capture: Capture, options: Options, known: int, narrow: Kernel, seconds: float) -> KernelResult:
    """The properties of all the launches, on the part of the path that the conditions after the known ones leave."""
    from certify.api.captured.comparing import Comparison

    assert capture.program
    seen, conditions = capture.program.path, narrow.contract.requires[known:]
    is_within = all(evaluate(test, seen.example) for test in conditions)
    path = Path(seen.example if is_within else example_sizes(narrow.contract, {}), (*seen.requires, *conditions))
    launches = [replace(launch, path=path) for launch in capture.launches]
    capture = replace(capture, launches=launches, program=replace(capture.program, path=path))
    prover = Prover(replace(options, timeout=seconds))
    rows, others = Comparison(capture, dict(enumerate(map(draft, launches))), prover, list(capture.gaps)).rows()
    if prover.interrupted:
        raise KeyboardInterrupt
    return KernelResult("", "", (*(own for _, entry in rows for own in entry.result.properties), *others))
