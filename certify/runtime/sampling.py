"""Compares outputs with their formulas at as many cells as can be evaluated in a second or two."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import Finding
from certify.machine.arithmetic.arrays import Array, spread
from certify.machine.contracts.expressions import Arguments, Coarsest, Scope, value_of
from certify.machine.contracts.formulas import TOLERANCE, Comparison, coarsest_types, comparison
from certify.machine.contracts.places import Named, surely
from certify.machine.storage.structs import field_bits
from certify.machine.storage.views import View
from certify.runtime.work import extents_of, terms_per_cell
from certify.spec.contract import Formula, owner
from certify.spec.ir import Kernel
from certify.spec.records import record

POISON = 0xFF
"""Fills the `out` buffers before a launch that is checked. Floats made of it are NaNs."""
_TERMS, _MOST_TERMS = 1 << 23, 1 << 28
_MOST_CELLS, _FEWEST_CELLS = 1 << 18, 4
_SCAN = 1 << 20


@record
class Check:
    compared: int
    cells: int
    """Of all that the formulas range over."""
    findings: tuple[Finding, ...] = ()


class Sampler:
    """Keeps what the formulas give, for the next kernel on the same inputs."""

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._known: dict[tuple[int, Coarsest], Comparison | None] = {}

    def check(self, kernel: Kernel, outputs: Mapping[str, Array]) -> Check:
        """`outputs` are the buffers' memory as bit patterns. Cells that still hold the poison are compared too."""
        arguments, coarsest = self._arguments, coarsest_types(kernel)
        compared, total, findings = 0, 0, []
        with np.errstate(all="ignore"):
            for number, formula in enumerate(arguments.contract.ensures):
                if owner(formula.buffer) not in outputs or not all(extents := extents_of(formula, arguments)):
                    continue
                buffer = arguments.contract.views[formula.buffer]
                bits = field_bits(buffer, outputs[owner(formula.buffer)])
                view, count = View.of(buffer, arguments.sizes), _affordable(formula, arguments)
                if (number, coarsest) not in self._known:
                    cells = _located(formula, arguments, view, _points(extents, count))
                    self._known[number, coarsest] = _expected(formula, arguments, cells, coarsest)
                sample = self._known[number, coarsest]
                compared += sample.computed.size if sample else 0
                total += math.prod(extents)
                finding = _mismatch(sample, view, bits, "sampled")
                if not finding and buffer.direction == "out" and not formula.place:
                    unwritten = _expected(formula, arguments, _poisoned(view, bits, count), coarsest)
                    finding = _mismatch(unwritten, view, bits, "poisoned")
                findings += [finding] if finding else []
        return Check(compared, total, tuple(findings))


def _affordable(formula: Formula, arguments: Arguments) -> int:
    terms = terms_per_cell(formula, arguments)
    if terms > _MOST_TERMS:
        message = f"one cell of `{formula.buffer}` has {terms:,} terms, too many to check"
        raise InputError(message, formula.span, "choose smaller sizes")
    return min(max(_TERMS // terms, _FEWEST_CELLS if terms < _TERMS else 1), _MOST_CELLS)


def _points(extents: Sequence[int], count: int) -> list[Array]:
    """All if they are few. Else the last, the first, a quarter towards faces and edges, and the rest anywhere."""
    if math.prod(extents) <= count:
        return list(np.indices(extents).reshape(len(extents), math.prod(extents)))
    random = np.random.default_rng(0)
    points = np.stack([random.integers(extent, size=count) for extent in extents])
    last = np.array(extents)[:, None] - 1
    border, choice = points[:, : count // 4], random.integers(3, size=(len(extents), count // 4))
    border[...] = np.choose(choice, [border, np.zeros_like(last), last])
    points[:, :1], points[:, 1:2] = last, 0
    return list(np.unique(points, axis=1))


def _located(formula: Formula, arguments: Arguments, view: View, names: Sequence[Array]) -> Named:
    if not formula.place:
        return Named(names, names)
    scope = Scope(arguments, dict(zip(formula.names, names, strict=True)), names[0].size if names else 1, formula.real)
    scope = scope.narrowed(np.flatnonzero(surely(formula.where, scope))) if formula.where else scope
    if not scope.size:
        return Named([np.zeros(0, np.int64)] * len(view.shape), list(scope.indices.values()))
    parts = [value_of(axis, scope) for axis in formula.place.index]
    steady = np.ones(scope.size, bool)
    for part, extent in zip(parts, view.shape, strict=True):
        steady &= (part.error == 0) | (not formula.real)
        if (steady & (part.invalid | (part.value < 0) | (part.value >= extent))).any():
            raise InputError(f"the left side of the formula names a cell outside `{formula.buffer}`", formula.span)
    index = [spread(part.value, scope.size)[steady].astype(np.int64) for part in parts]
    return Named(index, [spread(values, scope.size)[steady] for values in scope.indices.values()])


def _poisoned(view: View, bits: Array, count: int) -> Named:
    poison, found, left = np.iinfo(bits.dtype).max, [np.zeros(0, np.int64)], count
    for start in range(0, bits.size, _SCAN):
        if left and (piece := bits[start : start + _SCAN]).max() == poison:
            offsets = start + np.flatnonzero(piece == poison)
            found.append(offsets[view.locate(offsets)[1]][:left])
            left -= found[-1].size
    index = view.locate(np.concatenate(found))[0]
    return Named(index, index)


def _expected(formula: Formula, arguments: Arguments, cells: Named, coarsest: Coarsest) -> Comparison | None:
    return comparison(formula, arguments, cells, np.zeros(cells.index[0].size if cells.index else 1), coarsest)


def _mismatch(expected: Comparison | None, view: View, bits: Array, kind: str) -> Finding | None:
    if expected is None:
        return None
    found = replace(expected, computed=bits[view.offsets(expected.index)])
    bad = (found.beyond(TOLERANCE) if found.formula.real else found.differs()) | found.expected.invalid
    if not bad.any():
        return None
    finding = found.finding(int(bad.argmax()))
    return replace(finding, message=f"{finding.message} ({int(bad.sum())} of {bad.size} {kind} cells differ)")
