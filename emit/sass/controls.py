"""Sets the control codes of the final instructions: scoreboards and waits, and then stalls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Literal, NamedTuple

from certify.emit.sass.code import copied
from certify.emit.sass.liveness import uses
from certify.spec.sass import timing
from certify.spec.sass.model import INSTRUCTION_BYTES, PT, SCOREBOARDS, Cell, Control, Instruction

_LONGEST_WITHOUT_YIELD = 3


class _Flight(NamedTuple):
    """The operands that the instruction at an index may not have read yet, or the results it may not have written."""

    at: int
    kind: Literal["read", "write"]


def with_controls(code: Sequence[Instruction], arch: str, named: frozenset[Cell]) -> list[Instruction]:
    """What the author set is kept: a stall other than 0, a scoreboard and a wait. None of theirs is made up for."""
    following = [_following(instruction, index, len(code)) for index, instruction in enumerate(code)]
    return _with_stalls(_Scoreboards(code, following, arch, named).solve(), following, arch)


def _following(instruction: Instruction, index: int, count: int) -> list[int]:
    ends = instruction.name in ("BRA", "EXIT") and instruction.guard == PT
    jump = [instruction.number("target") // INSTRUCTION_BYTES] if instruction.name == "BRA" else []
    return [k for k in ([] if ends else [index + 1]) + jump if k < count]


class _Scoreboards:
    def __init__(
        self, code: Sequence[Instruction], following: list[list[int]], arch: str, named: frozenset[Cell]
    ) -> None:
        self.code, self.following, self.named = code, following, named
        self.cells: dict[_Flight, frozenset[Cell]] = {}
        self.boards: dict[_Flight, int] = {}
        for index, instruction in enumerate(code):
            if timing.is_variable(instruction, arch):
                read, write = _Flight(index, "read"), _Flight(index, "write")
                self.cells[read] = frozenset(cell for cell in instruction.reads if cell[0] == "R")
                self.cells[write] = frozenset(instruction.writes)
                given = ((read, instruction.control.read), (write, instruction.control.write))
                self.boards.update((flight, board) for flight, board in given if board is not None)
        self.authored = frozenset(self.boards)
        self.stretches = list(accumulate(timing.unit(instruction, arch) == "control" for instruction in code))

    def solve(self) -> list[Instruction]:
        """Each flight starts with a scoreboard of its own, and gets a real one once something has to wait for it."""
        while True:
            needs = self._needs()
            waiter = {
                flight: len(self.code) for flight, cells in self.cells.items() if flight.kind == "write" and cells
            }
            for index in reversed(range(len(self.code))):
                waiter.update(
                    (flight, index if index > flight.at else len(self.code) + index) for flight in needs[index]
                )
            if waiter.keys() <= self.boards.keys():
                return [self._finished(index, needed) for index, needed in enumerate(needs)]
            self._share(waiter)

    def _finished(self, index: int, needed: set[_Flight]) -> Instruction:
        instruction = self.code[index]
        waits = instruction.control.waits | {self.boards[flight] for flight in needed}
        read, write = self.boards.get(_Flight(index, "read")), self.boards.get(_Flight(index, "write"))
        return replace(instruction, control=replace(instruction.control, read=read, write=write, waits=waits))

    def _share(self, waiter: Mapping[_Flight, int]) -> None:
        """A scoreboard that is free, or else one whose users are most alike and are waited for at about that time."""
        reserved = {self.boards[flight] for flight in self.authored}
        choices = [board for board in range(SCOREBOARDS) if board not in reserved] or sorted(reserved)
        users: dict[int, list[_Flight]] = {board: [] for board in range(SCOREBOARDS)}

        def cost(flight: _Flight, board: int) -> tuple[int, int]:
            unlike = any(
                (self.code[u.at].name, u.kind) != (self.code[flight.at].name, flight.kind) for u in users[board]
            )
            slow = any(u.kind == "write" and self.code[u.at].name in ("LDG", "ATOMG") for u in (flight, *users[board]))
            return unlike + (unlike and slow), max(
                (1 + abs(waiter[u] - waiter[flight]) for u in users[board]), default=0
            )

        for flight in sorted(waiter):
            for board, held in users.items():
                users[board] = [user for user in held if waiter[user] > flight.at]
            if flight not in self.boards:
                self.boards[flight] = min(choices, key=lambda board: cost(flight, board))
            users[self.boards[flight]].append(flight)

    def _needs(self) -> list[set[_Flight]]:
        """For each instruction, the flights that it must wait for, on any path."""
        before: list[frozenset[_Flight] | None] = [frozenset(), *[None] * (len(self.code) - 1)]
        needs: list[set[_Flight]] = [set() for _ in self.code]
        pending = {0}
        while pending:
            pending.remove(index := min(pending))
            flights = self._after_waits(before[index] or frozenset(), set(), self.code[index].control.waits)
            needs[index] = set(self._in_the_way(self.code[index], flights))
            needs[index] |= self._old_matrices(index, flights, needs[index])
            flights = self._after_waits(
                flights, needs[index], {self.boards[f] for f in needs[index] if f in self.boards}
            )
            flights |= {
                flight for flight in (_Flight(index, "read"), _Flight(index, "write")) if self.cells.get(flight)
            }
            for successor in self.following[index]:
                known = before[successor]
                if known is None or not flights <= known:
                    before[successor] = flights | (known or frozenset())
                    pending.add(successor)
        return needs

    def _old_matrices(self, index: int, flights: frozenset[_Flight], needed: set[_Flight]) -> set[_Flight]:
        """Matrix loads from before the last branch or barrier are waited for together.

        By then they have about landed, and a later wait would also take in the new loads on their scoreboards.
        """
        old = {
            flight
            for flight in (flights - self.authored if needed else ())
            if (self.code[flight.at].name, flight.kind) == ("LDSM", "write")
            and (flight.at > index or self.stretches[flight.at] != self.stretches[index])
        }
        return old if old & needed else set()

    def _after_waits(
        self, flights: frozenset[_Flight], needed: set[_Flight], boards: frozenset[int] | set[int]
    ) -> frozenset[_Flight]:
        if not (needed or boards):
            return flights
        landed = needed | {flight for flight in flights if self.boards.get(flight) in boards}
        return flights - landed - {_Flight(flight.at, "read") for flight in landed}

    def _in_the_way(self, instruction: Instruction, flights: frozenset[_Flight]) -> Iterator[_Flight]:
        read, written = set(uses(instruction)), set(instruction.writes)
        found = set()
        for flight in flights:
            cells, ours = self.cells[flight], flight not in self.authored or copied(instruction) is not None
            if flight.kind == "write" and not cells.isdisjoint(read):
                if ours:
                    found.add(flight)
            elif not cells.isdisjoint(written if ours else written - self.named):
                found.add(flight)
        return (flight for flight in found if flight.kind == "write" or _Flight(flight.at, "write") not in found)


def _with_stalls(code: Sequence[Instruction], following: list[list[int]], arch: str) -> list[Instruction]:
    """Looks back from each instruction along every path, and lengthens the last stall before it as far as needed."""
    stalls = [instruction.control.stall or timing.least_stall(instruction, arch) for instruction in code]
    preceding: list[list[int]] = [[] for _ in code]
    for index, successors in enumerate(following):
        for successor in successors:
            preceding[successor].append(index)

    def shortfall(consumer: Instruction, index: int, elapsed: int) -> int:
        elapsed += stalls[index]
        if elapsed >= timing.LONGEST_LATENCY:
            return 0
        earlier = (shortfall(consumer, k, elapsed) for k in preceding[index])
        return max(0, _distance(code[index], consumer, arch) - elapsed, *earlier)

    for index, consumer in enumerate(code):
        for last in preceding[index]:
            if not code[last].control.stall:
                stalls[last] += shortfall(consumer, last, 0)
    return [
        replace(instruction, control=replace(instruction.control, stall=stall, yields=stall > _LONGEST_WITHOUT_YIELD))
        for instruction, stall in zip(code, stalls, strict=True)
    ]


def _distance(first: Instruction, second: Instruction, arch: str) -> int:
    """The cycles that must lie between the two."""
    control: Control = first.control
    if timing.is_variable(first, arch):
        return timing.SCOREBOARD_DELAY * (control.read in second.control.waits or control.write in second.control.waits)
    written = {cell for cell in first.writes if cell[0] != "B"}
    cycles = [timing.latency(first, second, cell, arch) for cell in written.intersection(uses(second))]
    if not written.isdisjoint(second.writes):
        cycles.append(timing.overwrite_latency(first, second, arch))
    return max(cycles, default=0)
