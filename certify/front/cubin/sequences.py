"""Lifts the fixed sequences of instructions that stand for one core operation back to that operation."""

from __future__ import annotations

from certify.front.cubin import quotients
from certify.front.cubin.surroundings import Surroundings
from certify.front.cubin.thread import Thread
from certify.front.cubin.values import Value
from certify.spec.sass.model import Cell


class Sequences:
    def __init__(self, world: Surroundings) -> None:
        self.world = world
        self._quotients = quotients.Quotients(world.v)

    def recognise(self, t: Thread, cell: Cell, value: Value) -> Value:
        if found := self._quotients.recognise(value):
            self.world.assumptions[quotients.ASSUMPTION] = None
        return found or value
