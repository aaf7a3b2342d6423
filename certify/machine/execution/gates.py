"""Holds lanes at a step until something is so, and tells where lanes wait once nothing can run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.arithmetic.arrays import Array, some
from certify.machine.execution.batch import Batch
from certify.machine.execution.wording import who
from certify.spec import ir

_MOST_NOTES = 3


class Gate(NamedTuple):
    step: int
    able: Callable[[Array], Array]
    """Which of all the lanes that are held here may go on."""
    then: Callable[[Array], None]


class Gates:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.held: dict[int, tuple[Gate, Array]] = {}

    def hold(self, gate: Gate, lanes: Array) -> None:
        if gate.step in self.held:
            lanes = self.batch.join(self.held.pop(gate.step)[1], lanes)
        able = gate.able(lanes) if lanes.size else np.zeros(0, bool)
        if not able.all():
            self.held[gate.step] = gate, lanes[~able]
        if some(able):
            gate.then(lanes if able.all() else lanes[able])

    def retry(self) -> None:
        for step in list(self.held):
            if step in self.held:
                self.hold(*self.held.pop(step))

    def together(self, lanes: Array, span: int) -> Array:
        """Whether all of each lane's warp or warpgroup that have not exited are among these."""
        parties, live = self.batch.parties(lanes, span), self.batch.parties(np.flatnonzero(self.batch.live), span)
        result: Array = np.bincount(parties)[parties] == np.bincount(live)[parties]
        return result


class Standstill:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.at = np.zeros(batch.size, np.int64)
        """The step at which each lane waits."""
        self.objects: dict[int, str] = {}
        """What some of them wait for."""

    def story(self, lane: int, message: str, absent: Iterable[int], hint: str) -> Finding:
        """The message, and what has become of a few of the threads that could end the wait."""
        batch, launch = self.batch, self.batch.launch
        thread, places, fates, notes = batch.thread(lane), dict[object, int](), [], []
        for other in absent:
            places.setdefault((self.at[other], self.objects.get(other)), other)
        rivals = list(places.values())[:_MOST_NOTES]
        for other in rivals:
            name = who(batch.thread(other), thread) if other != lane else "it"
            if self.at[other]:
                statement = launch.statement(int(self.at[other]))
                fates.append(f"{name} waits {self.objects.get(other) or _where(statement)}")
                notes += [Note(f"{name} waits here", statement.span)] * (other != lane)
            else:
                fates.append(f"{name} has exited")
        message = f"{who(thread)} {message}" + (f": {', and '.join(fates)}" if fates else "")
        witness = launch.witness([thread, *map(batch.thread, rivals[:1])])
        return Finding(message, launch.statement(int(self.at[lane])).span, witness, tuple(notes), hint)

    def blame(self, lanes: Array, span: int, describe: Callable[[int], Finding]) -> None:
        """Unless a lane that was given up, among so many blocks, might have ended the wait."""
        batch = self.batch
        spoiled = np.isin(lanes // batch.width // span, np.flatnonzero(batch.lost) // batch.width // span)
        batch.blame("barrier", lanes, ~spoiled, lambda position: describe(int(lanes[position])))


def _where(statement: ir.Statement) -> str:
    match statement:
        case ir.Barrier():
            return "at a barrier of its block"
        case ir.WideBarrier():
            return f"at the barrier of the {statement.scope}"
        case ir.Registers():
            return "for registers"
        case _:
            return "at a warp operation"
