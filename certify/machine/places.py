"""Finds the cells that a formula is about, with the values that its names have there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from certify.diagnostics.verdicts import Finding, Witness
from certify.machine.arrays import Array, item, spread
from certify.machine.expressions import Arguments, Result, Scope, value_of
from certify.machine.memory import cell_name
from certify.machine.views import View
from certify.spec.contract import Formula
from certify.spec.evaluate import evaluate
from certify.spec.expr import Expr


@dataclass(frozen=True, slots=True)
class Named:
    index: Sequence[Array]
    names: Sequence[Array]

    def take(self, chosen: Array) -> Named:
        return Named([axis[chosen] for axis in self.index], [values[chosen] for values in self.names])


def surely(condition: Expr, scope: Scope) -> Array:
    """Where it has a value, holds, and over the reals would hold whatever the rounding."""
    result = value_of(condition, scope)
    return spread(result.value & ~result.invalid & ((result.error == 0) | (not scope.real)), scope.size)


def named_cells(formula: Formula, arguments: Arguments) -> Iterator[Named | Finding]:
    """In pieces, each with some cells. They end with a finding if the left side names a cell that is not there."""
    view = View.of(arguments.contract.buffers[formula.buffer], arguments.sizes)
    if formula.place is None:
        yield from (Named(index, index) for index in view.chunks())
        return
    if view.null:
        return
    extents = (*(max(evaluate(extent, arguments.sizes), 0) for extent in formula.place.extents), 1)
    for *names, point in View(extents, (1,) * len(extents)).chunks():
        scope = Scope(arguments, dict(zip(formula.names, names, strict=True)), point.size, formula.real)
        scope = scope.narrowed(np.flatnonzero(surely(formula.where, scope))) if formula.where else scope
        if not scope.size:
            continue
        parts = [value_of(axis, scope) for axis in formula.place.index]
        steady, outside = np.ones(scope.size, bool), np.zeros(scope.size, bool)
        for part, extent in zip(parts, view.shape, strict=True):
            steady &= (part.error == 0) | (not formula.real)
            outside |= part.invalid | (part.value < 0) | (part.value >= extent)
        if (outside & steady).any():
            yield _misplaced(formula, scope, parts, int((outside & steady).argmax()))
            return
        if steady.any():
            index = [spread(part.value, scope.size)[steady].astype(np.int64) for part in parts]
            yield Named(index, [values[steady] for values in scope.indices.values()])


def _misplaced(formula: Formula, scope: Scope, parts: Sequence[Result], position: int) -> Finding:
    index = tuple(item(part.value, position) for part in parts)
    names = ", ".join(f"{name} = {item(values, position)}" for name, values in scope.indices.items())
    what = f"names {cell_name(formula.buffer, index)}, which is out of range"
    if any(item(part.invalid, position) for part in parts):
        what = "reads outside a buffer or divides by zero"
    message = f"the left side of the formula {what}{names and f', for {names}'}"
    witness = Witness(dict(scope.arguments.sizes), (), formula.buffer, index)
    return Finding(message, formula.span, witness, hint="leave those out with `where`")
