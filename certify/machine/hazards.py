"""The scoreboards of a manual schedule: which registers each lane has in flight."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.arrays import Array, some
from certify.machine.batch import Batch
from certify.machine.wording import who
from certify.spec.ir import Load, Operand, Reg, Statement, Store, reads, writes


@dataclass(frozen=True, slots=True)
class _Flight:
    access: Statement
    lanes: Array
    """A flag for each lane of the batch."""


def _overlap(mine: Iterable[Operand], theirs: Iterable[Operand]) -> Reg | None:
    held = [reg for reg in theirs if isinstance(reg, Reg)]
    for reg in mine:
        if isinstance(reg, Reg) and any(reg == other or set(reg.slots) & set(other.slots) for other in held):
            return reg
    return None


class Scoreboards:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.flights: dict[int, _Flight] = {}

    def wait(self, statement: Statement, lanes: Array) -> None:
        """What a statement does before its guard is known."""
        for step, flight in list(self.flights.items()):
            if flight.access.signal in statement.waits:
                flight.lanes[lanes] = False
                if not some(flight.lanes):
                    del self.flights[step]
        if statement.guard:
            self._check(statement, lanes, (statement.guard.reg,), ())

    def issue(self, step: int, statement: Statement, lanes: Array) -> None:
        self._check(statement, lanes, reads(statement), writes(statement))
        if statement.signal:
            self.flights.setdefault(step, _Flight(statement, np.zeros(self.batch.size, bool))).lanes[lanes] = True

    def _check(self, statement: Statement, lanes: Array, used: tuple[Operand, ...], set_: tuple[Reg, ...]) -> None:
        for flight in self.flights.values():
            access = flight.access
            name = "load" if isinstance(access, Load) else "store" if isinstance(access, Store) else "atomic"
            if reg := _overlap(used, writes(access)):
                self._report(statement, lanes, flight, f"reads {reg.name} while the {name} that sets it", name)
            elif reg := _overlap(set_, writes(access)):
                self._report(statement, lanes, flight, f"overwrites {reg.name} while the {name} that sets it", name)
            elif not writes(access) and (reg := _overlap(set_, reads(access))):
                self._report(statement, lanes, flight, f"overwrites {reg.name} while the {name} that reads it", name)

    def _report(self, statement: Statement, lanes: Array, flight: _Flight, what: str, name: str) -> None:
        def describe(position: int) -> Finding:
            thread = self.batch.thread(lanes[position])
            notes = (Note(f"the {name} is issued here", flight.access.span),)
            hint = f"wait for `{flight.access.signal}` at this instruction or before it"
            witness = self.batch.launch.witness([thread])
            return Finding(f"{who(thread)} {what} is still in flight", statement.span, witness, notes, hint)

        self.batch.blame("hazard", lanes, flight.lanes[lanes], describe)
