"""Compares the cells that a kernel left with the formulas of its contract."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from certify.diagnostics.verdicts import Finding, Witness
from certify.machine.arithmetic import rounding
from certify.machine.arithmetic.arrays import Array, item, spread
from certify.machine.arithmetic.floats import decode, is_nan, largest
from certify.machine.contracts.expressions import Arguments, Coarsest, Result, Scope, meets, patterns, value_of
from certify.machine.contracts.places import SHOWN, Named, cells_read, named_cells, surely
from certify.machine.execution.wording import show_bits
from certify.machine.storage.host import flat_bits
from certify.machine.storage.memory import cell_name
from certify.machine.storage.structs import field_bits
from certify.machine.storage.views import View
from certify.spec import expr, ir
from certify.spec.contract import Formula, owner
from certify.spec.records import record
from certify.spec.types import F16, F32, F64, Type

TOLERANCE = 8.0
"""Without the kernel's own bounds, a real formula may be missed by this many times the formula's."""


@record
class Comparison:
    """A formula at the cells to which it applies."""

    formula: Formula
    scope: Scope
    positions: Array
    """Where those cells stand among the ones asked about."""
    index: Sequence[Array]
    computed: Array
    expected: Result

    @property
    def type(self) -> Type:
        return self.scope.arguments.contract.views[self.formula.buffer].type

    @property
    def approximate(self) -> bool:
        return self.formula.real and self.type.is_float

    def differs(self) -> Array:
        """Bit for bit, any NaN matching any NaN."""
        wanted = patterns(self.expected.value, self.type)
        unlike: Array = self.computed != wanted
        if self.type.is_float:
            unlike &= ~(is_nan(self.computed, self.type) & is_nan(wanted, self.type))
        return unlike

    def beyond(self, factor: float, error: Array | float = 0.0) -> Array:
        """Further off than `factor` times what rounding explains, in the formula and by `error` in the kernel."""
        slack = factor * (self.expected.error + error)
        if not self.type.is_float:
            certain: Array = self.differs() & (slack == 0)
            return certain
        x, wanted = decode(self.computed, self.type), self.expected.value
        slack = slack + factor * rounding.rounded("convert", [wanted], wanted, self.type)
        result: Array = (np.abs(wanted) + slack < largest(self.type)) & ~(np.abs(x - wanted) <= slack)
        return result

    def finding(self, position: int, explained: bool = False) -> Finding:
        """Its witness lacks the threads. `explained` is whether the kernel's rounding may account for it."""
        formula, arguments = self.formula, self.scope.arguments
        index = tuple(item(axis, position) for axis in self.index)
        cell, computed = cell_name(formula.buffer, index), show_bits(int(self.computed[position]), self.type)
        left = formula.place.index if formula.place else ()
        read, outside = cells_read([*left, formula.value], self.scope, position, SHOWN)
        inputs = dict(list(read.items())[:SHOWN])
        for node in expr.walk(formula.value):
            if isinstance(node, expr.Name) and node.type and node.type.is_float:
                inputs[node.name] = show_bits(arguments.scalars[node.name], node.type)
        witness = Witness(dict(arguments.sizes), (), formula.buffer, index, inputs, computed)
        if item(self.expected.invalid, position):
            why = (
                f"it reads {outside}, which is out of range"
                if outside
                else "it divides by zero, shifts too far or has no terms"
            )
            hint = "guard that part of the formula with `a if c else b`"
            return Finding(f"the formula has no value for {cell}: {why}", formula.span, witness, hint=hint)
        expected = show_bits(item(patterns(self.expected.value, self.type), position), self.type)
        message = f"{cell} is {computed}, but the formula gives {expected}"
        hint = ""
        if self.approximate:
            message += "" if explained else ", and rounding does not explain the difference"
        elif self.type.is_float and self._only_rounding(position):
            hint = "they differ only by rounding: write the formula with `~=` to claim it over the reals"
        return Finding(message, formula.span, replace(witness, expected=expected), hint=hint)

    def _only_rounding(self, position: int) -> bool:
        """One close cell may be chance, so all of them must be close."""
        wanted, error = (spread(a, self.scope.size)[position] for a in (self.expected.value, self.expected.error))
        return bool(np.isfinite(wanted + error)) and not self.beyond(TOLERANCE / 2).any()

    def reads(self, position: int, limit: int) -> tuple[dict[str, str], str]:
        """The first input cells of each read for one cell, with their values, and one that is out of range."""
        return cells_read([self.formula.value], self.scope, position, limit)


def comparison(
    formula: Formula, arguments: Arguments, cells: Named, computed: Array, coarsest: Coarsest | None = None
) -> Comparison | None:
    """None where the formula applies to none of the cells."""
    index, names = cells.index, dict(zip(formula.names, cells.names, strict=True))
    scope = Scope(arguments, names, computed.size, formula.real, coarsest or Coarsest())
    written = arguments.contract.views[formula.buffer].written
    positions = np.arange(computed.size)
    if written and positions.size:
        positions = np.flatnonzero(meets(written, index, arguments, False))
    if formula.where and positions.size:
        positions = positions[surely(formula.where, scope.narrowed(positions))]
    if not positions.size:
        return None
    scope = scope.narrowed(positions)
    index = cells.take(positions).index
    return Comparison(formula, scope, positions, index, computed[positions], value_of(formula.value, scope))


def compare(
    kernel: ir.Kernel,
    sizes: Mapping[str, int],
    scalars: Mapping[str, int],
    before: Mapping[str, Array],
    after: Mapping[str, Array],
) -> list[Finding]:
    """A finding for each formula that some cell does not meet."""
    contract, findings = kernel.contract, []
    views = {name: View.of(buffer, sizes) for name, buffer in contract.views.items()}
    inputs = {
        name: flat_bits(buffer, views[name], before.get(name)).__getitem__
        for name, buffer in contract.buffers.items()
        if buffer.direction != "out"
    }
    arguments, coarsest = Arguments(contract, sizes, scalars, inputs), coarsest_types(kernel)
    with np.errstate(all="ignore"):
        for formula in contract.ensures:
            view, whole = views[formula.buffer], owner(formula.buffer)
            memory = flat_bits(contract.buffers[whole], views[whole], after.get(whole))
            bits = field_bits(contract.views[formula.buffer], memory)
            first, wrong, total = None, 0, 0
            for cells in named_cells(formula, arguments):
                if isinstance(cells, Finding):
                    findings.append(cells)
                    break
                if found := comparison(formula, arguments, cells, bits[view.offsets(cells.index)], coarsest):
                    bad = (found.beyond(TOLERANCE) if formula.real else found.differs()) | found.expected.invalid
                    wrong, total = wrong + int(bad.sum()), total + bad.size
                    first = first or (found.finding(int(bad.argmax())) if bad.any() else None)
            if first:
                findings.append(replace(first, message=f"{first.message} ({wrong} of {total} cells differ)"))
    return findings


def coarsest_types(kernel: ir.Kernel) -> Coarsest:
    """The least precise type of the kernel's arithmetic, and that to which it may round a product's factors."""
    arithmetic = ("add", "sub", "mul", "fma", "div")
    types = [s.op.type for s in ir.walk(kernel.body) if isinstance(s, ir.Assign) and s.op.name in arithmetic]
    types += [s.type for s in ir.walk(kernel.body) if isinstance(s, ir.Atomic)]
    types += [f.type for s in ir.walk(kernel.body) if isinstance(s, ir.Product) for f in s.fragments[2:]]
    # A factor of f32 is read as tf32, which is as precise as f16.
    types += [F16 for s in ir.walk(kernel.body) if isinstance(s, ir.Product) and s.fragments[0].type == F32]
    made, factors = set[Type](), set[Type]()
    for s in ir.walk(kernel.body):
        if isinstance(s, ir.Assign) and s.op.name == "convert" and s.op.source in (F32, F64):
            made.add(s.op.type.half or s.op.type)
        elif isinstance(s, ir.Product | ir.GroupProduct):
            factors |= made & {s.fragments[0].type if isinstance(s, ir.Product) else s.a.type}
    return Coarsest(_least_precise(types), _least_precise(factors))


def _least_precise(types: Iterable[Type]) -> Type | None:
    return max((t.half or t for t in types if t.is_float), key=rounding.epsilon, default=None)
