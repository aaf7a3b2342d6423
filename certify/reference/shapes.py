"""Decides whether the results have the reference's shapes at every size, where they have at those of the example."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from certify.core.model.sizes import symbolic_sizes
from certify.diagnostics.deadlines import OutOfTimeError
from certify.diagnostics.verdicts import Finding, Witness
from certify.front.captured.writing import limited
from certify.prove.search.examples import example
from certify.prove.session import session
from certify.reference.algebra import ONE, call
from certify.smt.scope import Scope
from certify.smt.solver import Solver
from certify.smt.terms import FALSE
from certify.spec.captures import UNLIKE_SHAPES, Program, View, as_expr
from certify.spec.contract import Contract
from certify.spec.evaluate import evaluate

_LEAST = 3


def unlike_shapes(program: Program, seconds: float) -> Finding | None:
    """It has a witness unless they were neither shown to be alike nor to differ."""
    if program.mismatch:
        return Finding(program.mismatch, witness=Witness(dict(program.path.example), buffer="result"))
    for label, own, theirs in zip(program.labels, program.results, program.expected, strict=True):
        compared = partial(_compared, program, label, own, theirs)
        if own.shape != theirs.shape and (found := session(compared, seconds)):
            return found
    return None


def _compared(program: Program, label: str, own: View, theirs: View, solver: Solver) -> Finding | None:
    names, requires = limited(
        program.path, set(program.path.example), [source.view.shape for source in program.sources]
    )
    differs = call("or", call("!=", 0, 0), *(call("!=", a, b) for a, b in zip(own.shape, theirs.shape, strict=True)))
    with suppress(OutOfTimeError):
        sizes = symbolic_sizes(Contract((ONE,) * 3, (ONE,) * 3, (), tuple(names), (*requires, differs)), solver)
        if sizes is None or Scope(solver, sizes.allowed).proves(FALSE):
            return None
        if model := example(solver, sizes, _LEAST):
            values = sizes.values(model)
            shapes = [[evaluate(as_expr(extent), values) for extent in view.shape] for view in (own, theirs)]
            if shapes[0] != shapes[1] and all(evaluate(test, values) for test in program.path.requires):
                return Finding(UNLIKE_SHAPES.format(label, *shapes), witness=Witness(values, buffer="result"))
    return Finding(f"could not show that the result{label} has the reference's shape at every size")
