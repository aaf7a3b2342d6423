"""Follows the registers of `wgmma`: which are in flight, and which have been written since the last fence."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.arithmetic.arrays import Array, some
from certify.machine.execution.batch import Batch
from certify.machine.execution.wording import who
from certify.machine.ordering.clocks import PRODUCTS, Clocks
from certify.spec import ir

_WAIT = "commit the `wgmma` and wait for its group first"
_FENCE = "put a `wgmma.fence` before the `wgmma`, and after whatever else writes its registers"


def _is_move(s: ir.Statement) -> bool:
    return isinstance(s, ir.Assign) and s.op.name == "mov"


def _shape(s: ir.GroupProduct) -> tuple[object, ...]:
    return s.columns, s.type, s.a.type.size


def _factors(s: ir.GroupProduct) -> list[ir.Reg]:
    return [reg for reg in s.a.values if isinstance(reg, ir.Reg) and len(s.a.values) > 1]


class Accumulators:
    """The tables have a row for each register that moves connect with a product's, and a stamp for each lane."""

    def __init__(self, batch: Batch, clocks: Clocks) -> None:
        self.batch, self.clocks = batch, clocks
        statements = [step.statement for step in batch.launch.program.values()]
        products = [s.product for s in statements if isinstance(s, ir.Issued)]
        self._rows = _connected({reg for s in products for reg in (*s.sums, *_factors(s))}, statements)
        self._written, self._summed = np.zeros((2, len(self._rows), batch.size), np.int32)
        """What made the value, and the product that did if one did."""
        self._held, self._lent = np.zeros((2, len(self._rows), batch.size), np.int32)
        """The last product that took the register itself, and the last that took it as a factor."""
        self._fenced = np.zeros(batch.size, np.int32)

    def _of(self, operands: Iterable[ir.Operand]) -> list[ir.Operand]:
        return [operand for operand in operands if operand in self._rows]

    def _cells(self, regs: Sequence[ir.Operand], lanes: Array) -> tuple[Array, Array]:
        return np.array([self._rows[reg] for reg in regs], np.int64)[:, None], lanes

    def _flying(self, table: Array, regs: Sequence[ir.Operand], lanes: Array) -> Array:
        stamps = table[self._cells(regs, lanes)]
        result: Array = stamps * (stamps > self.clocks.done[PRODUCTS][lanes])
        return result

    def fence(self, step: int, lanes: Array) -> None:
        self._fenced[lanes] = self.clocks.stamps.tick(step)

    def execute(self, step: int, s: ir.Statement, lanes: Array) -> None:
        """Any statement but a product and its steps, before it takes effect."""
        used, made = self._of(ir.reads(s)), self._of(ir.writes(s))
        if used and not _is_move(s):
            self._in_flight(s, lanes, "uses", used, self._flying(self._summed, used, lanes))
        if not made:
            return
        held, cells = self._flying(self._held, made, lanes), self._cells(made, lanes)
        if isinstance(s, ir.Assign) and _is_move(s):
            if some(held):  # A copy that comes back, or changes nothing, is one that ptxas removes.
                held = held * (self.batch.read(s.dst, lanes).bits != self.batch.read(s.args[0], lanes).bits)
                held = held * (self._flying(self._summed, used, lanes) == 0) if used else held
            for table in (self._written, self._summed):
                table[cells] = table[self._cells(used, lanes)] if used else 0
        else:
            self._written[cells], self._summed[cells] = self.clocks.stamps.tick(step), 0
        self._in_flight(s, lanes, "overwrites", made, held)

    def issue(self, step: int, s: ir.GroupProduct, lanes: Array) -> None:
        factors, stamp = _factors(s), self.clocks.stamps.tick(step)
        self._in_flight(s, lanes, "uses", factors, self._flying(self._summed, factors, lanes))
        self._in_flight(s, lanes, "uses", s.sums, self._unlike(s, self._flying(self._summed, s.sums, lanes)))
        self._in_flight(s, lanes, "overwrites", s.sums, self._flying(self._lent, s.sums, lanes))
        sums, taken = self._cells(s.sums, lanes), self._cells([*s.sums, *factors], lanes)
        fresh = self._written[taken] * (self._written[taken] > self._fenced[lanes])
        fresh[: len(s.sums)] = self._unlike(s, fresh[: len(s.sums)])

        def unfenced(position: int) -> Finding:
            thread = self.batch.thread(lanes[position])
            message = f"{who(thread)} issues this `wgmma` with no `wgmma.fence` before it"
            return Finding(message, s.span, self.batch.launch.witness([thread]), hint=_FENCE)

        self.batch.blame("race", lanes, self._fenced[lanes] == 0, unfenced)
        story = "gives {} to this `wgmma` with no `wgmma.fence` since it was written"
        self._report(s, lanes, story, [*s.sums, *factors], fresh, "it is written here", _FENCE)
        self._written[sums] = self._summed[sums] = self._held[taken] = self._lent[self._cells(factors, lanes)] = stamp

    def _unlike(self, s: ir.GroupProduct, stamps: Array) -> Array:
        """Without those of products of the same shape, which follow each other by themselves."""
        launch = self.batch.launch
        for stamp in set(np.unique(stamps).tolist()) - {0} if some(stamps) else ():
            other = launch.statement(launch.accesses[stamp])
            if isinstance(other, ir.Issued) and _shape(other.product) == _shape(s):
                stamps = stamps * (stamps != stamp)
        return stamps

    def _in_flight(self, s: ir.Statement, lanes: Array, does: str, regs: Sequence[ir.Operand], stamps: Array) -> None:
        story = f"{does} {{}} while a `wgmma` that has it may still be in flight"
        self._report(s, lanes, story, regs, stamps, "that `wgmma` is issued here", _WAIT)

    def _report(
        self, s: ir.Statement, lanes: Array, story: str, regs: Sequence[ir.Operand], stamps: Array, note: str, hint: str
    ) -> None:
        def describe(position: int) -> Finding:
            launch, thread, row = (
                self.batch.launch,
                self.batch.thread(lanes[position]),
                int(stamps[:, position].argmax()),
            )
            other, reg = launch.statement(launch.accesses[stamps[row, position]]), regs[row]
            assert isinstance(reg, ir.Reg)
            message = f"{who(thread)} {story.format(reg.name)}"
            return Finding(message, s.span, launch.witness([thread]), (Note(note, other.span),), hint)

        if some(stamps):
            self.batch.blame("race", lanes, stamps.max(axis=0) != 0, describe)


def _connected(regs: Iterable[ir.Operand], statements: Iterable[ir.Statement]) -> dict[ir.Operand, int]:
    neighbours: dict[ir.Operand, list[ir.Operand]] = defaultdict(list)
    for s in statements:
        if isinstance(s, ir.Assign) and _is_move(s) and isinstance(s.args[0], ir.Reg):
            neighbours[s.dst].append(s.args[0])
            neighbours[s.args[0]].append(s.dst)
    rows, left = dict[ir.Operand, int](), list(regs)
    while left:
        if (reg := left.pop()) not in rows:
            rows[reg] = len(rows)
            left += neighbours[reg]
    return rows
