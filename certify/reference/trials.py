"""Chooses sizes and cells at which to compare a program with its reference."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from certify.core.model.sizes import symbolic_sizes
from certify.diagnostics.verdicts import Witness
from certify.front.captured.writing import limited
from certify.prove.search.examples import example
from certify.prove.session import session
from certify.reference.algebra import ONE
from certify.reference.assembly import Assembly
from certify.reference.differences import Trial
from certify.reference.graph import Step
from certify.reference.samples import SAMPLES
from certify.smt.solver import Solver
from certify.spec.captures import Path, Program, as_expr
from certify.spec.contract import Contract
from certify.spec.evaluate import evaluate
from certify.spec.expr import Expr

_LEAST, _SECONDS = (3, 6, 37), 20.0


def small_sizes(program: Program) -> list[dict[str, int]]:
    path = program.path
    return _small_sizes(tuple(path.example.items()), path.requires) if path.example else []


@lru_cache(1)
def _small_sizes(seen: tuple[tuple[str, int], ...], requires: tuple[Expr, ...]) -> list[dict[str, int]]:
    names, needed = limited(Path(dict(seen), requires), {name for name, _ in seen}, [])

    def choose(solver: Solver) -> list[dict[str, int]]:
        sizes = symbolic_sizes(Contract((ONE,) * 3, (ONE,) * 3, (), tuple(names), tuple(needed)), solver)
        models = filter(None, (example(solver, sizes, least) for least in _LEAST if sizes))
        return [sizes.values(model) for model in models if sizes]

    return session(choose, _SECONDS)


def from_witness(assembly: Assembly, number: int, witness: Witness) -> Iterator[Trial]:
    """With the sizes and the blocks at which a launch failed its own formula, and then with its cells too."""
    step = next((own for numbers, own in assembly.steps.items() if number in numbers), None)
    path = assembly.program.path
    sizes = {name: witness.sizes.get(name, value) for name, value in path.example.items()}
    if step is None or not all(evaluate(test, sizes) for test in path.requires):
        return
    blocks = {step.numbers: [thread.block for thread in witness.threads]}
    trial = Trial(sizes, SAMPLES[0], step.numbers.index(number), blocks, [witness.index] if witness.index else [])
    yield from (replace(trial, choice=choice) for choice in dict.fromkeys((trial.choice, -1)))
    if cells := _cells(step, witness, sizes):
        yield replace(trial, sample=replace(trial.sample, cells=cells))


def _cells(step: Step, witness: Witness, sizes: dict[str, int]) -> dict[int, dict[int, float]]:
    cells: dict[int, dict[int, float]] = {}
    for cell, text in witness.inputs.items():
        if (parts := re.fullmatch(r"(\w+)\[(.*)]", cell)) and (view := step.reads.get(parts[1])):
            index = [*map(int, parts[2].split(", ")), 1]
            offset = sum(
                at * evaluate(as_expr(size), sizes)
                for at, size in zip(index[-len(view.strides) - 1 :], (*view.strides, view.offset), strict=True)
            )
            with suppress(ValueError):
                if math.isfinite(value := int(text) if view.type[0] in "iub" and view.type != "bf16" else float(text)):
                    cells.setdefault(view.node, {})[offset] = value
    return cells
