"""What lasts for a whole launch: its arguments, its global memory, and the faults seen so far."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from certify.diagnostics.verdicts import Finding, Note, Thread, Triple, Witness
from certify.machine.arithmetic.arrays import UNSIGNED, Array
from certify.machine.arithmetic.values import POISON, Place
from certify.machine.contracts.expressions import Arguments
from certify.machine.execution.program import flatten, floors
from certify.machine.execution.traits import Traits
from certify.machine.execution.wording import show_bits, why_doubtful
from certify.machine.ordering.clocks import Stamps
from certify.machine.ordering.order import STAMP_BITS, STAMP_MASK
from certify.machine.ordering.releases import GRID, History
from certify.machine.scenario import Fault, Outcome
from certify.machine.storage import seeds
from certify.machine.storage.memory import Region, Storage
from certify.machine.storage.placement import place
from certify.spec import ir
from certify.spec.evaluate import evaluate
from certify.spec.expr import Expr
from certify.spec.ir import Assign, Fence, Kernel, Product, Statement
from certify.spec.ops import INEXACT
from certify.spec.targets import WARP, target
from certify.spec.tensor.expand import expand
from certify.spec.types import Type

_SMALL = 1 << 14
"""The lanes of a grid that is run whole if its blocks may wait for each other."""


def _triple(axes: Sequence[Expr], sizes: Mapping[str, int]) -> Triple:
    x, y, z = (evaluate(axis, sizes) for axis in axes)
    return x, y, z


def _coordinates(number: int, shape: Triple) -> Triple:
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])


def _divided(a: Triple, b: Triple) -> Triple:
    return a[0] // b[0], a[1] // b[1], a[2] // b[2]


class Launch:
    def __init__(
        self,
        kernel: Kernel,
        sizes: Mapping[str, int],
        scalars: Mapping[str, int],
        blocks: Sequence[Triple] | None,
        *,
        steps: int,
        explain: bool,
    ) -> None:
        kernel = expand(kernel)
        self.kernel, self.sizes, self.scalars = kernel, sizes, scalars
        self.grid, self.block = _triple(kernel.contract.grid, sizes), _triple(kernel.contract.block, sizes)
        self.threads = math.prod(self.block)
        self.width = -(-self.threads // WARP) * WARP
        """The lanes of a block, counting those that only fill its last warp."""
        self.traits, self.cluster = Traits(kernel), math.prod(kernel.contract.cluster)
        self.chosen = None
        if blocks is not None and not (math.prod(self.grid) * self.width <= _SMALL and self.traits.waits):
            shape = kernel.contract.cluster
            clusters = dict.fromkeys(_divided(block, shape) for block in blocks if self._in_grid(block))
            self.chosen = [self._member(cluster, rank) for cluster in clusters for rank in range(self.cluster)]
        self.count = math.prod(self.grid) if self.chosen is None else len(self.chosen)
        self.program = flatten(kernel.body)
        self.floors = floors(kernel.body)
        self.regions = place(kernel, sizes, self.traits.distributed)
        self.storage: dict[Region, Storage] = {}
        self.inputs: dict[str, seeds.Contents] = {}
        """The contents of the `in` and `inout` buffers before the launch."""
        self.arguments = Arguments(kernel.contract, sizes, scalars, self.inputs)
        self.given: dict[str, str] = {}
        """The inputs that every witness names."""
        statements = {number: step.statement for number, step in self.program.items()}
        self.fence = next((number for number, s in statements.items() if isinstance(s, Fence)), 0)
        self._statements = statements
        self._parts: dict[tuple[int, type, ir.Place], int] = {}
        self.wholes: dict[Statement, Statement] = {}
        """The statement that each `part` is of."""
        inexact = any(isinstance(s, Assign) and s.op.flags & INEXACT for s in statements.values())
        inexact = inexact or any(isinstance(s, Product) and s.fragments[3].type.is_float for s in statements.values())
        self.explain = explain
        """Whether to keep the tags that only explain a fault or settle a doubt."""
        self.errors = explain and (inexact or any(formula.real for formula in kernel.contract.ensures))
        self.steps, self.deadline = steps, math.inf
        self.accesses = [0]
        """The step that made each stamp."""
        self.stamps, self.history = Stamps(self.accesses), History()
        self.clocked = self.traits.clocked
        """Whether to keep vector clocks. Without them only the barriers of a block order anything."""
        self.unsettled = False
        """There were no clocks, and a flag may have ordered what looked like a fault."""
        self.lucky = False
        """Some thread found a flag raised or a phase complete, which under another schedule it might not."""
        self.slow = 0
        """Unless it is 0, threads get their news as late as can be. Low numbers go first if it is 1, and high if -1."""
        self.starved: Fault | None = None
        """A wait that ended only because a further cluster was started."""
        self.changes = 0
        """How many accesses have changed memory."""
        self.apart = False
        """As in a scenario."""
        self.updated: set[Region] = set()
        """The regions that atomic operations have changed."""
        self.finished = True
        self.skipped = False
        """Passes of a loop were skipped, so what is in writable memory or in flight is no longer known."""
        self.suspicion = 0
        """A doubt on which the path of some thread rested."""
        self.fuzzy = False
        """Rounding may have decided the path of some thread, or an address."""
        self.unmodelled = 0
        """The first step executed whose meaning is not known."""
        self.observer: Callable[[Region, bool, Array, Array, int], None] | None = None
        """Is told of each sound access: its region, whether it writes, its threads, their byte offsets, its width."""
        self.raced: list[tuple[int, bool]] = []
        """The mark of the load in each race that was reported, and whether the write is by a lane of its warp."""
        self.surveying = False
        """No load is held to race, and the run is only to find those that are `unused`."""
        self.unused: dict[int, Array] | None = None
        """By the stamp of a load, the lanes in which its value reaches nothing. None until a survey has been made."""
        self.faults: dict[str, Fault] = {}
        self.doubts: dict[str, Fault] = {}

    @property
    def possible(self) -> bool:
        limits = target(self.kernel.target)
        extents = zip((*self.grid, *self.block), (*limits.grid, *limits.block), strict=True)
        tiled = all(extent % own == 0 for extent, own in zip(self.grid, self.kernel.contract.cluster, strict=True))
        return all(1 <= extent <= most for extent, most in extents) and self.threads <= limits.threads and tiled

    @property
    def late(self) -> bool:
        return time.monotonic() > self.deadline

    @property
    def whole(self) -> bool:
        return self.count == math.prod(self.grid)

    def is_final(self, region: Region) -> bool:
        """Whether the cells that were written keep their values, whatever the blocks that were not run do."""
        once = region.buffer is not None and region.direction == "out" and not region.buffer.rewrite
        apart = self.apart and not (self.traits.grid or (self.traits.orders and self.traits.flags))
        return once or (apart and self.finished and all(own.base != region.base for own in self.updated))

    def _in_grid(self, block: Triple) -> bool:
        return all(0 <= i < n for i, n in zip(block, self.grid, strict=True))

    def add_variables(self, seed: int) -> None:
        """Gives the module's global and constant arrays their contents."""
        declared = {array.name: array for array in self.kernel.arrays}
        for region in self.regions:
            if region.buffer is None and region.space in ("global", "const"):
                self.storage[region] = _variable(region, declared[region.name].data, seed)

    def block_at(self, number: int) -> Triple:
        """The blocks of a cluster have numbers in a row, by their ranks."""
        if self.chosen is not None:
            return self.chosen[number]
        if self.cluster == 1:
            return _coordinates(number, self.grid)
        clusters = _divided(self.grid, self.kernel.contract.cluster)
        return self._member(_coordinates(number // self.cluster, clusters), number % self.cluster)

    def _member(self, cluster: Triple, rank: int) -> Triple:
        shape = self.kernel.contract.cluster
        x, y, z = (i * n + own for i, n, own in zip(cluster, shape, _coordinates(rank, shape), strict=True))
        return x, y, z

    def span(self, scope: str) -> int:
        """How many blocks in a row a scope takes in."""
        return {"": 0, "block": 1, "cluster": self.cluster}.get(scope, GRID)

    def thread(self, number: int) -> Thread:
        return Thread(self.block_at(number // self.width), _coordinates(number % self.width, self.block))

    def statement(self, step: int) -> Statement:
        return self._statements[step]

    def part(self, step: int, kind: type, type_: Type, place: ir.Place) -> int:
        """The number of a load, a store or an atomic that stands for some of what a step does to memory."""
        whole, key = self.statement(step), (step, kind, place)
        if key not in self._parts:
            pending: ir.Group | None = "bulk" if isinstance(whole, ir.BulkCopy) and place != whole.barrier else None
            part: ir.Access
            if kind is ir.Load:
                part = ir.Load((ir.Reg("", type_.bits),), type_, *place, pending=pending, span=whole.span)
            elif isinstance(whole, ir.BulkCopy) and whole.reduce:
                part = ir.Atomic(None, whole.reduce, (ir.Const(0, type_.bits),), type_, *place, span=whole.span)
            else:
                part = ir.Store((ir.Const(0, type_.bits),), type_, *place, pending=pending, span=whole.span)
            self._parts[key] = len(self._statements) + 2  # The number after the last step is the exit.
            self._statements[self._parts[key]], self.wholes[part] = part, whole
        return self._parts[key]

    def access(self, mark: int) -> tuple[Thread, Statement]:
        return self.thread(mark >> STAMP_BITS), self.statement(self.accesses[mark & STAMP_MASK])

    def witness(
        self, threads: Sequence[Thread], region: Region | None = None, byte: int = 0, source: int = 0
    ) -> Witness:
        """`source` is the tag of a value that led to the fault."""
        inputs = self.given | self.input_at(source)
        name, index = (region.name, region.index(byte)) if region else (None, None)
        return Witness(dict(self.sizes), tuple(dict.fromkeys(threads)), name, index, inputs)

    def input_at(self, source: int) -> dict[str, str]:
        where = Place.unpack(source)
        if not where.region or (region := self.regions[where.region - 1]).name not in self.inputs:
            return {}
        bits = self.inputs[region.name](np.array([where.offset // region.type.size]))
        return {region.cell(where.offset): show_bits(int(bits[0]), region.type)}

    def wants(self, name: str, doubt: int = 0) -> bool:
        if self.skipped and name in ("race", "hazard"):
            return False
        return doubt != POISON and name not in self.faults and not (doubt and name in self.doubts)

    def report(self, name: str, doubt: int, describe: Callable[[], Fault | Finding]) -> None:
        """Keeps the first fault of each property, or failing that the first doubt."""
        if not self.wants(name, doubt):
            return
        fault = describe()
        fault = fault if isinstance(fault, Fault) else Fault(name, fault)
        if doubt:
            cause = self.statement(doubt)
            notes = (*fault.finding.notes, Note(why_doubtful(cause), cause.span))
            self.doubts[name] = replace(fault, finding=replace(fault.finding, notes=notes))
        else:
            self.faults[name] = fault

    def outcome(self) -> Outcome:
        doubts = (doubt for name, doubt in self.doubts.items() if name not in self.faults)
        return Outcome(tuple(self.faults.values()), tuple(doubts), self.finished)


def _variable(region: Region, data: bytes | None, seed: int) -> Storage:
    size = -(-region.size // 8) * 8
    if data is not None:
        return Storage(region, initial=np.frombuffer(data[:size].ljust(size, b"\0"), np.uint8).copy())
    type_ = region.type.half or region.type

    def arbitrary(offsets: Array) -> Array:
        random = seeds.noise(seed, region.name, offsets)
        return seeds.floats(random, type_, False) if type_.is_float else random.astype(UNSIGNED[type_.bits])

    return Storage(replace(region, type=type_), initial=arbitrary)
