"""Replays a launch to see which threads touch which cells, in a window of each buffer that is small enough to draw."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from certify.diagnostics.verdicts import Thread, Witness
from certify.machine.arithmetic.arrays import Array
from certify.machine.execution.engine import execute
from certify.machine.execution.launch import Launch
from certify.machine.replay import prepare
from certify.machine.scenario import Scenario
from certify.machine.storage import seeds
from certify.machine.storage.memory import Region
from certify.spec.aliases import placed
from certify.spec.contract import Contract
from certify.spec.evaluate import layout
from certify.spec.ir import Kernel
from certify.spec.records import record

_ROWS, _COLUMNS, _FOLD = 16, 64, 32
"""The window, and the length of the rows that a buffer of one axis is folded into."""
_THREADS, _FEW_BLOCKS, _STEPS, _SECONDS = 1 << 18, 16, 100_000, 5.0
_NAMED = 2
Index = tuple[int, ...]


@record
class Cell:
    index: Index
    inside: bool
    threads: tuple[Thread, ...] = ()
    """The first few that touch it."""
    crowded: bool = False
    """There are more."""
    rank: int = 0
    """The first thread's number in its block."""
    block: int = 0
    """That block's number in the grid."""


@record
class Footprint:
    buffer: str
    declared: str
    """Such as `shared f32[32, 32]`."""
    written: bool
    """It shows stores and atomics, and otherwise loads."""
    rows: tuple[tuple[Cell, ...], ...]
    whole: bool
    witness: Index | None
    """The cell at which a fault shows. One that is far outside the buffer is in no row."""


@record
class Trial:
    sizes: Mapping[str, int]
    blocks: int
    """How many were run, of `grid`."""
    grid: int
    finished: bool
    footprints: tuple[Footprint, ...]
    topic: str = ""
    """The properties whose witness this is."""


def trace(kernel: Kernel, witness: Witness) -> Trial | None:
    """None if no GPU launches it. Shared memory is that of the witness's block, else of the first."""
    in_place = [name for name, value in witness.inputs.items() if value.startswith("same as ")]
    kernel = replace(kernel, contract=placed(kernel.contract, in_place))
    scenario = Scenario(witness.sizes, cells=_given(kernel.contract, witness), steps=_STEPS)
    with np.errstate(all="ignore"):
        try:
            launch = prepare(kernel, scenario)
            if launch.count * launch.width > _THREADS:
                blocks = [t.block for t in witness.threads] + list(map(launch.block_at, range(_FEW_BLOCKS)))
                launch = prepare(kernel, replace(scenario, blocks=tuple(blocks)))
        except (seeds.Disallowed, ZeroDivisionError):
            return None
        recorder = _Recorder(launch, witness)
        launch.observer, launch.deadline = recorder.note, time.monotonic() + _SECONDS
        launch.clocked |= launch.traits.orders and launch.traits.flags
        execute(launch)
    finished = launch.finished and not launch.skipped
    return Trial(witness.sizes, launch.count, math.prod(launch.grid), finished, recorder.footprints())


def _given(contract: Contract, witness: Witness) -> dict[str, dict[int, int]]:
    """The integer cells that the witness fixes, since they may steer addresses."""
    cells: dict[str, dict[int, int]] = defaultdict(dict)
    for cell, value in witness.inputs.items():
        name, _, index = cell.rstrip("]").partition("[")
        if (buffer := contract.views.get(name)) and buffer.type.is_integer and value.lstrip("-").isdigit():
            cells[name][_offset(tuple(map(int, index.split(","))), layout(buffer, witness.sizes)[1])] = int(value)
    return cells


class _Recorder:
    def __init__(self, launch: Launch, witness: Witness) -> None:
        self.launch = launch
        regions = [r for r in launch.regions if (r.buffer or r.space == "shared") and r.view.cells]
        self.marks = {r: witness.index if r.name == witness.buffer else None for r in regions}
        self.windows = {r: _window(r.view.shape, self.marks[r]) for r in regions}
        self.wanted = {
            r: np.array([_offset(i, r.view.strides) for row in rows for i in row if _inside(i, r.view.shape)], np.int64)
            for r, rows in self.windows.items()
        }
        own = witness.threads[0].block if witness.threads else launch.block_at(0)
        self.block = next((n for n in range(launch.count) if launch.block_at(n) == own), 0)
        self.seen: dict[tuple[Region, bool], dict[int, dict[int, None]]] = {}

    def note(self, region: Region, written: bool, threads: Array, starts: Array, size: int) -> None:
        if region not in self.wanted:
            return
        cells = self.seen.setdefault((region, written), defaultdict(dict))
        mine = (threads // self.launch.width == self.block) | (region.space != "shared")
        for byte in range(0, size, region.type.size):
            offsets = (starts + byte) // region.type.size
            shown = np.isin(offsets, self.wanted[region]) & mine
            for offset, thread in zip(offsets[shown].tolist(), threads[shown].tolist(), strict=True):
                if len(cells[offset]) <= _NAMED:
                    cells[offset][thread] = None

    def footprints(self) -> tuple[Footprint, ...]:
        found = []
        for region, rows in self.windows.items():
            view = region.view
            declared = f"{region.direction or region.space} {region.type}{list(view.shape)}"
            for written in [w for w in (True, False) if (region, w) in self.seen] or [region.direction != "in"]:
                cells = tuple(tuple(self._cell(region, written, index) for index in row) for row in rows)
                whole = self.wanted[region].size == view.cells
                found.append(Footprint(region.name, declared, written, cells, whole, self.marks[region]))
        return tuple(found)

    def _cell(self, region: Region, written: bool, index: Index) -> Cell:
        launch, inside = self.launch, _inside(index, region.view.shape)
        numbers = list(self.seen.get((region, written), {}).get(_offset(index, region.view.strides), ()))
        if not (inside and numbers):
            return Cell(index, inside)
        threads = tuple(map(launch.thread, numbers[:_NAMED]))
        block = _offset(threads[0].block, (1, launch.grid[0], launch.grid[0] * launch.grid[1]))
        return Cell(index, True, threads, len(numbers) > _NAMED, numbers[0] % launch.width, block)


def _window(shape: Index, mark: Index | None) -> list[list[Index]]:
    """Rows of indices, around the mark. The last axis runs across, and the others down."""
    centre = mark or (0,) * len(shape)
    if len(shape) == 1:
        fold = _FOLD if shape[0] <= _ROWS * _FOLD else _COLUMNS
        rows = _stretch(centre[0] // fold, -(-shape[0] // fold), _ROWS)
        near = centre[0] // fold in rows
        first, end = (min(centre[0], 0), max(centre[0] + 1, shape[0])) if near else (0, shape[0])
        return [
            [(i,) for i in range(row * fold, (row + 1) * fold) if i < end] for row in rows if first < (row + 1) * fold
        ]
    steps = [math.prod(shape[axis + 1 : -1]) for axis in range(len(shape) - 1)]
    columns = _stretch(centre[-1], shape[-1], _COLUMNS)
    return [
        [(row // steps[0], *(row // s % n for s, n in zip(steps[1:], shape[1:-1], strict=True)), c) for c in columns]
        for row in _stretch(_offset(centre[:-1], steps), math.prod(shape[:-1]), _ROWS)
    ]


def _stretch(centre: int, extent: int, most: int) -> range:
    """At most so many places of an axis, which reach past its ends for a centre that lies just outside."""
    first, end = (min(centre, 0), max(centre + 1, extent)) if -most // 2 < centre < extent + most // 2 else (0, extent)
    start = max(min(centre - most // 2, end - most), first)
    return range(start, min(start + most, end))


def _offset(index: Sequence[int], strides: Sequence[int]) -> int:
    return sum(i * stride for i, stride in zip(index, strides, strict=True))


def _inside(index: Index, shape: Index) -> bool:
    return all(0 <= i < n for i, n in zip(index, shape, strict=True))
