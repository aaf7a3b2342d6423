"""The state of some blocks that run side by side. A group of lanes is a sorted array of their numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from certify.diagnostics.verdicts import Finding, Note, Thread
from certify.machine.arithmetic.arrays import Array, item, pick, some, spread
from certify.machine.arithmetic.lanes import constant
from certify.machine.arithmetic.values import NONE, POISON, Place, Registers, Value
from certify.machine.execution.launch import Launch
from certify.machine.execution.wording import who
from certify.machine.ordering.clocks import Clocks
from certify.machine.ordering.order import Order
from certify.machine.ordering.releases import Releases
from certify.machine.ordering.trail import Trail
from certify.machine.scenario import Fault
from certify.machine.storage.memory import Region, Storage
from certify.machine.storage.placement import RANK_SHIFT, WINDOWS
from certify.spec.evaluate import evaluate
from certify.spec.ir import Const, Operand, Param, Reg, Shuffle, Size, Special, Statement, Window
from certify.spec.targets import WARP

_WRAP_HINT = "compute it in 64 bits, or bound the sizes in `requires`"


class Batch:
    def __init__(self, launch: Launch, start: int, count: int) -> None:
        self.launch, self.count, self.width = launch, count, launch.width
        self.first, self.size = start * self.width, count * self.width
        self.blocks = np.array([launch.block_at(start + i) for i in range(count)], np.uint32)
        self.exists = np.arange(self.size) % self.width < launch.threads
        self.everyone = np.flatnonzero(self.exists)
        self.live = self.exists.copy()
        """Not exited. A lane that was given up stays live, so that nothing passes a barrier without it."""
        self.lost = np.zeros(self.size, bool)
        self.strayed = np.zeros(self.size, bool)
        """It made an access that would have aborted the launch."""
        self.suspect = np.zeros(count, np.uint64)
        """For each block, a doubt on which the path of one of its threads rested."""
        self.fuzzy = np.zeros(count, bool)
        """For each block, whether rounding may have decided the path of one of its threads."""
        self.misled = np.zeros(self.size, np.uint64)
        """For each lane, the `wrapped` tag of a guard that it went by."""
        self.changeable: set[Statement] = set()
        """The accesses that have gone to memory which the kernel can write."""
        self.registers = Registers(self.size)
        self.order = Order(self.first, self.size, self.width)
        self.releases: Releases | None = None
        if launch.clocked:
            self.order = clocks = Clocks(self.first, self.size, self.width, launch.stamps)
            spans = {launch.span(scope) for scope in launch.traits.scopes} | {launch.cluster}
            self.releases = Releases(clocks, launch.history, spans, fenced=bool(launch.fence))
        self.trail = None if launch.unused is None else Trail(self.size)
        self.ready: dict[int, Array] = {1: self.everyone}
        """The lanes that can run, by their next step."""
        self.storage = dict(launch.storage)
        for region in launch.regions:
            if region.space in ("shared", "local"):
                self.storage[region] = Storage(
                    region, count if region.space == "shared" else self.size, busy=64 * self.size
                )
        self._fixed: dict[Operand, Value] = {}

    def read(self, operand: Operand, lanes: Array) -> Value:
        if isinstance(operand, Reg):
            return self.registers[operand].read(lanes)
        value = self._fixed.get(operand)
        if value is None:
            value = self._fixed[operand] = self._evaluate(operand)
        return value if value.bits.size == 1 or lanes.size == self.size else value.take(lanes)

    def write(self, reg: Reg, lanes: Array, value: Value) -> None:
        self.registers[reg].write(lanes, value)

    def operands(
        self, step: int, lanes: Array, operands: Sequence[Operand | None], role: str
    ) -> tuple[Array, list[Value]]:
        """The lanes that can go on with operands that steer them, and the values in those. None is 0."""
        for operand in filter(None, operands):
            able = self.steer(step, lanes, self.read(operand, lanes), role) if lanes.size else None
            lanes = lanes if able is None else lanes[able]
        return lanes, [self.read(operand or Const(0, 32), lanes) for operand in operands]

    def unharmed(self, lanes: Array) -> Array:
        return lanes[~self.lost[lanes]] if some(self.lost[lanes]) else lanes

    def parties(self, lanes: Array, span: int) -> Array:
        """A number for each lane, the same for each run of so many in a block."""
        result: Array = lanes // self.width * -(-self.width // span) + lanes % self.width // span
        return result

    def ranks(self, lanes: Array) -> Array:
        result: Array = lanes // self.width % self.launch.cluster
        return result

    def _window(self, bits: int) -> Array:
        """Where the shared memory of each lane's block starts in that of its cluster."""
        ranks = self.ranks(np.arange(self.size if self.launch.cluster > 1 else 1))
        return (ranks << RANK_SHIFT).astype(constant(0, bits).dtype)

    def _evaluate(self, operand: Const | Special | Param | Window | Size) -> Value:
        launch = self.launch
        match operand:
            case Const():
                return Value(constant(operand.value, operand.bits))
            case Size():
                return Value(constant(evaluate(operand.expr, launch.sizes), operand.bits))
            case Window(space="cluster"):
                return Value(self._window(operand.bits))
            case Window():
                return Value(constant(WINDOWS[operand.space], operand.bits))
            case Special():
                return Value(self._special(operand.name).astype(constant(0, operand.bits).dtype))
        pointer = launch.kernel.contract.pointers.get(operand.name)
        for region in launch.regions:
            if region.name == (pointer.buffer if pointer else operand.name):
                address = region.base + (evaluate(pointer.offset, launch.sizes) * region.type.size if pointer else 0)
                bits = constant(address, operand.bits)
                bits = bits + self._window(operand.bits) if region.space == "shared" else bits
                return Value(bits, {"origin": constant(region.weight, 64)})
        known = launch.sizes if operand.name in launch.sizes else launch.scalars
        return Value(constant(known[operand.name], operand.bits))

    def _special(self, name: str) -> Array:
        if name == "laneid":
            return np.arange(self.size) % WARP
        kind, axis, block = name[:-2], "xyz".index(name[-1]), self.launch.block
        if kind == "ctaid":
            return self.blocks[:, axis].repeat(self.width if self.count > 1 else 1)
        if kind == "tid":
            return np.arange(self.size) % self.width // (1, block[0], block[0] * block[1])[axis] % block[axis]
        return np.array([(block if kind == "ntid" else self.launch.grid)[axis]])

    def join(self, a: Array | None, b: Array) -> Array:
        if a is None or not a.size:
            return b
        return self.everyone if a.size + b.size == self.everyone.size else np.sort(np.append(a, b), kind="stable")

    def schedule(self, step: int, lanes: Array) -> None:
        if lanes.size:
            self.ready[step] = self.join(self.ready.get(step), lanes)

    def lose(self, lanes: Array) -> None:
        """Gives up on lanes whose further course would only be the work of an earlier fault."""
        if lanes.size:
            self.lost[lanes] = True
            self.launch.finished = False

    def distrust(self, lanes: Array, doubt: Array) -> None:
        np.maximum.at(self.suspect, lanes // self.width, spread(doubt, lanes.size))
        if self.launch.cluster > 1:
            self.suspect = self.suspect.reshape(-1, self.launch.cluster).max(axis=1).repeat(self.launch.cluster)
        self.launch.suspicion = self.launch.suspicion or int(doubt.max())

    def context(self, lanes: Array, value: Value) -> Value:
        """A value as it is stored: no more certain than the path that led here."""
        if some(self.suspect):
            value = value.tagged("doubt", self.suspect[lanes // self.width])
        return (
            value.tagged("error", np.where(self.fuzzy[lanes // self.width], np.inf, 0)) if some(self.fuzzy) else value
        )

    def thread(self, lane: int) -> Thread:
        return self.launch.thread(self.first + int(lane))

    def blame(
        self, name: str, lanes: Array, bad: Array, describe: Callable[[int], Fault | Finding], doubt: Array = NONE
    ) -> None:
        """Reports the first bad lane that is least in doubt. `describe` is given its position in `lanes`."""
        if not (self.launch.wants(name) and some(bad)):
            return
        positions = np.flatnonzero(spread(bad, lanes.size))
        doubts = np.maximum(pick(doubt, positions), self.suspect[lanes[positions] // self.width])
        best = int(doubts.argmin())
        self.launch.report(name, int(doubts[best]), lambda: describe(int(positions[best])))

    def overflowed(self, name: str, finding: Finding, lane: int, wrapped: int = 0) -> Fault:
        """Adds the instruction whose result wrapped, if the faulty value or the lane's path rests on one."""
        wrapped = wrapped or int(self.misled[lane])
        if not wrapped:
            return Fault(name, finding)
        note = Note("the 32-bit result of this instruction wrapped around", self.launch.statement(wrapped).span)
        return Fault(name, replace(finding, notes=(note, *finding.notes), hint=_WRAP_HINT), wrapped=True)

    def steer(self, step: int, lanes: Array, value: Value, role: str) -> Array | None:
        """Checks a value that decides what lanes do. Where some cannot go on, it tells which can."""
        tags = value.tags
        if "error" in tags:
            self.fuzzy[lanes[spread(tags["error"] != 0, lanes.size)] // self.width] = True
            self.launch.fuzzy = self.launch.fuzzy or some(self.fuzzy)
        if not ("undefined" in tags or "doubt" in tags or "inexact" in tags):
            return None
        self.require_defined(step, lanes, value, role)
        doubt = value.doubt
        stuck = spread((doubt == POISON) | (tags.get("undefined", NONE) != 0), lanes.size)
        self.distrust(lanes, np.where(stuck, NONE, doubt))
        self.lose(lanes[stuck])
        return ~stuck if some(stuck) else None

    def require_defined(
        self, step: int, lanes: Array, value: Value, role: str, target: tuple[Region, Array] | None = None
    ) -> None:
        """`role` completes "an undefined value ...". `target` is the memory that the value goes to."""
        if "undefined" not in value.tags:
            return

        def describe(position: int) -> Finding:
            thread, statement = self.thread(lanes[position]), self.launch.statement(step)
            region, byte = (target[0], item(target[1], position)) if target else (None, 0)
            message = f"in {who(thread)}, an undefined value {role}" + (f" {region.cell(byte)}" if region else "")
            hole, notes = Place.unpack(value.tag("hole", position)), []
            hint = "write the register on every path that leads here"
            if hole.region:
                region, byte = self.launch.regions[hole.region - 1], hole.offset
                notes = [Note(f"it comes from {region.cell(byte)}, which is read here before anything writes it")]
                hint = f"write that part of `{region.name}` first, or select the value away"
                hint += "; if the caller fills it, declare it `inout`" if region.buffer else ""
            elif hole.step and isinstance(self.launch.statement(hole.step), Shuffle):
                notes = [Note("it comes from this shuffle, which reads a lane that has exited or is not in the mask")]
                hint = "keep that lane in the shuffle, or select the value away"
            else:
                message += ": it comes from a register that this thread has not written"
            notes = [replace(note, span=self.launch.statement(hole.step).span) for note in notes]
            return Finding(message, statement.span, self.launch.witness([thread], region, byte), tuple(notes), hint)

        self.blame("init", lanes, value.tags["undefined"] != 0, describe, value.tags.get("doubt", NONE))
