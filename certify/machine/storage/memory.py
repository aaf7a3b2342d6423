"""The storage behind one buffer or array, in which only the pages that are touched take up room."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from certify.machine.arithmetic.arrays import UNSIGNED, Array, distinct, some, spread
from certify.machine.arithmetic.values import NONE, Tag, Value, present, tag_type
from certify.machine.storage.seeds import Contents
from certify.machine.storage.views import View
from certify.spec.contract import Buffer
from certify.spec.ir import Space
from certify.spec.records import record
from certify.spec.span import Span
from certify.spec.types import Type

_PAGE = 64
_DENSE_SEEDED = 1 << 14
_DENSE_BLANK = 1 << 20
_DENSE_BUSY = 1 << 22


@record(eq=False)
class Region:
    """A buffer or an array, and where it lies."""

    number: int
    """Counts from 1."""
    name: str
    space: Space
    type: Type
    view: View
    size: int
    """In bytes."""
    base: int
    align: int
    unit: int
    """The bytes that the kernel never takes apart, which share one entry of storage."""
    buffer: Buffer | None
    span: Span
    shared: bool = False
    """Another buffer starts at the same address, and one of the two is written."""
    whole: Region | None = None
    """For the field of a struct, the buffer that holds it. Only formulas are about such a region."""

    @property
    def start(self) -> int:
        return self.buffer.start if self.buffer else 0

    @property
    def changeable(self) -> bool:
        return self.direction != "in" or self.shared

    @property
    def weight(self) -> int:
        """Its `origin` tag. No small sum of weights is another weight."""
        return pow(0x9E3779B97F4A7C15, self.number, 1 << 64)

    @property
    def direction(self) -> str:
        return self.buffer.direction if self.buffer else "in" if self.space == "const" else ""

    @property
    def blank(self) -> bool:
        """It starts undefined."""
        return self.direction == "out" or self.space in ("shared", "local")

    def index(self, byte: int) -> tuple[int, ...]:
        return self.view.index(byte // self.type.size)

    def cell(self, byte: int) -> str:
        return cell_name(self.name, self.index(byte))


def cell_name(buffer: str, index: Sequence[int]) -> str:
    return f"{buffer}[{', '.join(map(str, index))}]"


class Storage:
    """Columns of data, tags and shadow memory, all indexed by the slot of a unit."""

    def __init__(
        self,
        region: Region,
        copies: int = 1,
        initial: Contents | Array | None = None,
        busy: int = 0,
        errors: Contents | None = None,
    ) -> None:
        """`busy` is a guess at how many units will be touched. `errors` are those of the initial elements."""
        self.region, self._errors = region, errors
        self.units = -(-region.size // region.unit)
        """In each copy. Shared memory has a copy for each block, and local memory one for each lane."""
        self.columns: dict[str, Array] = {}
        self.tags: set[Tag] = set()
        self._dtype = UNSIGNED[8 * region.unit]
        self._contents = None if isinstance(initial, np.ndarray) else initial
        self._pages: dict[int, int] | None = None
        self.capacity = copies * self.units
        if isinstance(initial, np.ndarray):
            self.columns["data"] = initial.view(self._dtype)
        elif errors or self.capacity > max(_DENSE_SEEDED if initial else _DENSE_BLANK, min(busy, _DENSE_BUSY)):
            self._pages, self.capacity = {}, 16 * _PAGE
        elif initial and self.capacity:
            elements = -(-self.units * region.unit // region.type.size)
            self.columns["data"] = initial(np.arange(elements)).view(self._dtype)

    @property
    def data(self) -> Array:
        return self.column("data", self._dtype)

    def column(self, name: str, dtype: Any = np.int64) -> Array:
        """Zeros at first. It is valid until the next call of `slots`."""
        if name not in self.columns:
            self.columns[name] = np.zeros(self.capacity, dtype)
        return self.columns[name]

    def slots(self, first: Array, size: int) -> Array:
        """A row of slots for each run of `size` bytes that starts at one of the units `first`."""
        count = size // self.region.unit
        units = first[:, None] if count == 1 else first[:, None] + np.arange(count)
        if self._pages is None:
            return units
        wanted = units // _PAGE
        pages = distinct(wanted.ravel())
        known = len(self._pages)
        frames = np.array([self._pages.setdefault(page, len(self._pages)) for page in pages.tolist()], np.int64)
        if len(self._pages) > known:
            self._fill(known, pages[frames >= known])
        result: Array = frames[np.searchsorted(pages, wanted)] * _PAGE + units % _PAGE
        return result

    def cell_slots(self, offsets: Array, view: Region | None = None) -> Array:
        view = view or self.region
        return self.slots((view.start + offsets * view.type.size) // self.region.unit, view.type.size)

    def written(self, view: Region | None = None) -> Array:
        """The offsets of the elements of which some part was written, in order. For a field, some lie in its gaps."""
        view = view or self.region
        units = np.flatnonzero(self.column("writer"))
        if self._pages is not None:
            units = np.array(list(self._pages), np.int64)[units // _PAGE] * _PAGE + units % _PAGE
        return distinct((units * self.region.unit - view.start) // view.type.size)

    def _fill(self, frame: int, pages: Array) -> None:
        end = (frame + pages.size) * _PAGE
        if end > self.capacity:
            self.capacity = 2 * end
            for name, old in self.columns.items():
                self.columns[name] = np.zeros(self.capacity, old.dtype)
                self.columns[name][: old.size] = old
        if self._contents:
            elements = _PAGE * self.region.unit // self.region.type.size
            offsets = (pages[:, None] * elements + np.arange(elements)).ravel()
            self.data[frame * _PAGE : end] = self._contents(offsets).view(self._dtype)
            if self._errors and some(errors := self._errors(offsets)):
                self.tags.add("error")
                by_byte = errors.repeat(self.region.type.size).reshape(-1, self.region.unit)
                self.column("error", tag_type("error"))[frame * _PAGE : end] = by_byte.max(axis=1)

    def read(self, slots: Array) -> Value:
        """The value that each row of slots holds."""
        dtype = UNSIGNED[8 * self.region.unit * slots.shape[1]]
        tags = {name: self.columns[name][slots].max(axis=1) for name in self.tags}
        if self.region.blank:
            missing = ~self.column("defined", self._dtype)[slots]
            if some(missing):
                tags["undefined"] = missing.view(dtype).ravel().astype(np.uint64)
        return Value(self.data[slots].view(dtype).ravel(), present(tags))

    def split(self, bits: Array, rows: int) -> Array:
        """A row of units for each value."""
        units: Array = np.ascontiguousarray(spread(bits, rows)).view(self._dtype)
        return units.reshape(rows, -1)

    def write(self, slots: Array, value: Value) -> None:
        rows = len(slots)
        self.data[slots] = self.split(value.bits, rows)
        if self.region.blank:
            missing = value.tags.get("undefined", NONE).astype(value.bits.dtype)
            self.column("defined", self._dtype)[slots] = self.split(~missing, rows)
        self.tags |= value.tags.keys() - {"undefined"}
        for name in self.tags:
            self.column(name, tag_type(name))[slots] = value.tags.get(name, NONE)[:, None]

    def taint(self, slots: Array, doubt: Array | int) -> None:
        """Makes the contents doubtful, which they are whether or not they were defined."""
        self.tags.add("doubt")
        column = self.column("doubt", np.uint64)
        column[slots] = np.maximum(column[slots], doubt)
        if self.region.blank:
            self.column("defined", self._dtype)[slots] = np.iinfo(self._dtype).max
