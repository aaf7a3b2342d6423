"""Finds out which tensor map each copy goes through.

One that is an argument is known by its address. One that the kernel builds is kept in memory, in a layout of our own,
and the text only suggests what it holds. So the copy also loads the map, and a rule holds that to the suggestion.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from certify.front.ptx.builder import Builder, Slot
from certify.front.structuring import Label
from certify.spec import ir
from certify.spec.records import record
from certify.spec.targets import FULL_MASK, MAP_BYTES
from certify.spec.tensor.boxes import GRAIN, MOST_STRIDE, SWIZZLES, map_of, why_no_box
from certify.spec.types import BF16, F16, F32, F64, I32, I64, PRED, U8, U16, U32, U64, integer

FIELDS = {
    "global_address": (0, 8, 1), "global_stride": (8, 8, 4), "global_dim": (40, 4, 5), "box_dim": (60, 4, 5),
    "element_stride": (80, 4, 5), "rank": (100, 4, 1), "elemtype": (104, 4, 1), "interleave_layout": (108, 4, 1),
    "swizzle_mode": (112, 4, 1), "fill_mode": (116, 4, 1),
}  # fmt: skip
"""The first byte of each, its width, and how many there are."""
_ACQUIRED = 124
_TYPES = {0: U8, 1: U16, 2: U32, 3: I32, 4: U64, 5: I64, 6: F16, 7: F32, 9: F64, 10: BF16}
_OPAQUE = "The bytes of a tensor map that the kernel builds are read only by copies through it."
_CLAIM = "this tensor map has been built, copied to global memory and acquired, and then left alone"


@record(eq=False)
class MapStep(ir.Unmodelled):
    """An instruction that deals with a tensor map, until all of them have been seen.

    `args` end with a copy's corner.
    """

    kind: Literal["set", "publish", "acquire", "use"] = "use"
    place: ir.Place = ir.Place("global", ir.Const(0, 64))
    source: ir.Place | None = None
    at: int = 0
    copy: ir.BulkCopy | None = None


def resolve_maps(b: Builder, arguments: Sequence[Slot]) -> None:
    """In place. A step that cannot be followed stays as an instruction that is not modelled."""
    if any(isinstance(s, MapStep) for s in b.code):
        code, b.code = b.code, []
        maps = _Maps(b, code, arguments)
        for s in code:
            maps.lower(s)


class _Maps:
    def __init__(self, b: Builder, code: Sequence[ir.Statement | Label], arguments: Sequence[Slot]) -> None:
        self._b, statements = b, [s for s in code if not isinstance(s, Label)]
        writes = Counter(reg for s in statements for reg in ir.writes(s))
        self._once = {reg for reg, count in writes.items() if count == 1}
        self._definitions = {s.dst: s for s in statements if isinstance(s, ir.Assign) and s.dst in self._once}
        self._constants: dict[ir.Operand, ir.Const] = {}
        self._built: dict[tuple[ir.Operand, int], dict[int, ir.Operand]] = {}
        self._given: dict[tuple[ir.Operand, int], ir.TensorMap] = {
            (ir.Param(b.storage.name(slot.copy), 64), at): map_of(b.storage.contract.buffers[piece.name])
            for slot in arguments
            for at, piece in slot.pieces.items()
            if slot.copy and isinstance(piece, ir.Param) and piece.bits > 64
        }
        self._given |= {(reg, 0): map_of(b.storage.contract.buffers[name]) for reg, name in b.maps.items()}

    def lower(self, s: ir.Statement | Label) -> None:
        b = self._b
        if isinstance(s, MapStep):
            b.span, start = s.span, len(b.code)
            if getattr(self, f"_{s.kind}")(s):
                return b.put_under(start, s.guard)
            del b.code[start:]
        elif isinstance(s, Label):
            self._constants = {reg: value for reg, value in self._constants.items() if reg in self._once}
        else:
            for reg in ir.writes(s):
                self._constants.pop(reg, None)
            if isinstance(s, ir.Assign) and s.op.name == "mov" and isinstance(s.args[0], ir.Const) and not s.guard:
                self._constants[s.dst] = s.args[0]
        return b.code.append(s)

    def _root(self, place: ir.Place) -> tuple[ir.Operand, int]:
        """What an address is computed from, and how far past that it is."""
        address, offset, seen = place.address, place.offset, set()
        while isinstance(address, ir.Reg) and (s := self._definitions.get(address)) and s not in seen and not s.guard:
            seen.add(s)
            if s.op.name == "add" and isinstance(step := s.args[1], ir.Const | ir.Window):
                offset += step.value if isinstance(step, ir.Const) else 0
            elif s.op.name != "mov":
                break
            address = s.args[0]
        return address, offset

    def _set(self, s: MapStep) -> bool:
        (value,), (space, address, offset) = s.args, s.place
        known = self._constants.get(value, value)
        if isinstance(known, ir.Reg) and known not in self._once:
            return False
        self._built.setdefault(self._root(s.place), {})[s.at] = known
        self._b.emit(ir.Store((value,), integer(value.bits, False), space, address, offset + s.at, span=s.span))
        return True

    def _publish(self, s: MapStep) -> bool:
        """The lanes of a warp do it together. The first of them stands for them all."""
        b, everyone = self._b, ir.Const(FULL_MASK, 32)
        assert s.source
        self._built[self._root(s.place)] = fields = dict(self._built.get(self._root(s.source), {}))
        first = ir.Guard(b.compute("cmp", U32, ir.Special("laneid"), ir.Const(0, 32), mode="eq"))
        b.emit(ir.WarpBarrier(everyone, span=s.span))
        for at, value in fields.items():
            word, type_ = b.temporary(value.bits), integer(value.bits, False)
            b.emit(ir.Load((word,), type_, *s.source[:2], s.source.offset + at, guard=first, span=s.span))
            b.emit(ir.Store((word,), type_, *s.place[:2], s.place.offset + at, guard=first, span=s.span))
        b.emit(ir.Store((ir.Const(0, 32),), U32, *s.place[:2], s.place.offset + _ACQUIRED, guard=first, span=s.span))
        b.emit(ir.WarpBarrier(everyone, span=s.span))
        b.assumptions[_OPAQUE] = None
        return True

    def _acquire(self, s: MapStep) -> bool:
        if (root := self._root(s.place)) in self._built:
            self._b.emit(ir.Store((ir.Const(1, 32),), U32, *s.place[:2], s.place.offset + _ACQUIRED, span=s.span))
        return root in self._built or root in self._given

    def _use(self, s: MapStep) -> bool:
        assert s.copy
        root, corner = self._root(s.place), s.args[len(ir.reads(s.copy)) :]
        found = self._given.get(root) or self._checked(s, self._built.get(root, {}))
        if found and len(found.box) != len(corner):
            raise self._b.error(f"this copy has {len(corner)} coordinates, and its map has {len(found.box)} axes")
        if found:
            box, copy = ir.Box(found, corner), replace(s.copy, type=found.type)
            self._b.emit(replace(copy, source=box) if copy.barrier else replace(copy, target=box))
        return found is not None

    def _checked(self, s: MapStep, fields: dict[int, ir.Operand]) -> ir.TensorMap | None:
        b, found = self._b, _described(fields)
        if found is None:
            return None
        space, address, offset = s.place
        holds = b.compute("cmp", U64, self._remainder(address, offset, MAP_BYTES // 2), ir.Const(0, 64), mode="eq")
        for at, value in (fields | {_ACQUIRED: ir.Const(1, 32)}).items():
            word, type_ = b.temporary(value.bits), integer(value.bits, False)
            b.emit(ir.Load((word,), type_, space, address, offset + at, span=s.span))
            holds = b.compute("and", PRED, holds, b.compute("cmp", type_, word, value, mode="eq"))
        b.emit(ir.Require(holds, _CLAIM, "acquire it after the copy, and put a barrier after that", span=s.span))
        tests = [(U32, extent, ir.Const(0, 32), "ne") for extent in found.extents]
        tests += [(U64, stride, ir.Const(MOST_STRIDE, 64), "le") for stride in found.strides]
        tests += [
            (U64, self._remainder(own, 0, GRAIN), ir.Const(0, 64), "eq") for own in (found.address, *found.strides)
        ]
        for type_, left, right, mode in tests:
            claim = f"a tensor map has no empty axis, and its address and strides are multiples of {GRAIN} bytes"
            b.emit(
                ir.Require(b.compute("cmp", type_, left, right, mode=mode), claim, "say so in `requires`", span=s.span)
            )
        return found

    def _remainder(self, value: ir.Operand, offset: int, divisor: int) -> ir.Reg:
        b = self._b
        return b.compute("and", U64, b.compute("add", U64, value, ir.Const(offset, 64)), ir.Const(divisor - 1, 64))


def _described(fields: dict[int, ir.Operand]) -> ir.TensorMap | None:
    """None unless all its fields were set, and those that say how a box is laid out to constants that are modelled."""

    def given(name: str, count: int = 1) -> list[ir.Operand]:
        start, size, most = FIELDS[name]
        return [fields[start + k * size] for k in range(count if count <= most else MAP_BYTES)]

    def numbers(name: str, count: int = 1) -> list[int]:
        return [value.value if isinstance(value, ir.Const) else -1 for value in given(name, count)]

    try:
        axes = numbers("rank")[0] + 1
        type_, box = _TYPES[numbers("elemtype")[0]], tuple(numbers("box_dim", axes))
        swizzle = dict(enumerate(SWIZZLES))[numbers("swizzle_mode")[0]]
        plain = {*numbers("element_stride", axes)} == {1} and numbers("interleave_layout") == numbers("fill_mode") == [
            0
        ]
        extents, strides = tuple(given("global_dim", axes)), tuple(given("global_stride", axes - 1))
        found = ir.TensorMap(given("global_address")[0], type_, extents, strides, box, swizzle)
    except KeyError:
        return None
    return found if plain and not why_no_box(box, type_, swizzle) else None
