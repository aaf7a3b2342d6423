"""What `wgmma` does: each warp loads its factors, as the descriptors say, and takes 16 rows in steps of `mma.sync`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from certify.spec import ir
from certify.spec.fragments import Fragment, multipliable
from certify.spec.ops import Op
from certify.spec.tensor.steps import LANE, Steps
from certify.spec.types import U16, U32, Type

ADDRESSES = 1 << 18
"""A descriptor has room for the addresses below this."""
_UNDOCUMENTED = "a matrix descriptor with a base offset"


def depth(factor: Type) -> int:
    return 32 // factor.size


def _fragments(s: ir.GroupProduct) -> tuple[Fragment, Fragment, Fragment, Fragment]:
    shape = 16, 8, depth(s.a.type)
    sums = Fragment("accumulator", shape, s.type)
    return Fragment("a", shape, s.a.type, "row"), Fragment("b", shape, s.b.type, "col"), sums, sums


def exists(s: ir.GroupProduct) -> bool:
    """Whether there is such an instruction."""
    sides, is_float = (s.a, s.b), s.type.is_float
    shaped = s.columns in range(8, 257, 8) and (is_float or s.columns <= 32 or s.columns % 16 == 0)
    fitting = all((own.type.bits == 16 or not own.transposed) and (is_float or not own.negated) for own in sides)
    held = len(s.b.values) == 1 and (len(s.a.values) == 1 or (len(s.a.values) == 4 and not s.a.transposed))
    sized = len({*s.sums}) == len(s.sums) == s.columns * s.type.size // 8 and not (s.saturates and is_float)
    return shaped and fitting and held and sized and s.a.type.size <= 4 and multipliable(*_fragments(s))


def multiply(steps: Steps, s: ir.GroupProduct) -> None:
    descriptors = [side.values[0] for side in (s.a, s.b) if len(side.values) == 1]
    steps.code.append(ir.Converge("`wgmma`", (*descriptors, s.keep), warps=4, span=s.span))
    row, fragments = steps.number("shr", LANE, 2), _fragments(s)
    left = s.a.values
    if len(left) == 1:
        matrix, first = _Matrix(steps, s.a, "a"), steps.number("mul", steps.number("and", _warp(steps), 3), 2)
        left = tuple(matrix.word(steps.number("add", first, down), row, half) for half in (0, 1) for down in (0, 1))
    left, matrix, each = tuple(_signed(steps, s, own) for own in left), _Matrix(steps, s.b, "b"), fragments[2].registers
    for band in range(s.columns // 8):
        sums, right = s.sums[band * each : (band + 1) * each], [matrix.word(band, row, half) for half in (0, 1)]
        kept = tuple(steps.apply(Op("select", U32), reg, ir.Const(0, 32), s.keep) for reg in sums)
        steps.code.append(ir.Product(sums, left, tuple(right), kept, fragments, True, s.saturates, span=s.span))


def _warp(steps: Steps) -> ir.Reg:
    place: ir.Operand = ir.Special("tid.z")
    for axis in "yx":
        place = steps.number("mad", place, ir.Special(f"ntid.{axis}"), ir.Special(f"tid.{axis}"))
    return steps.number("shr", place, 5)


def _signed(steps: Steps, s: ir.GroupProduct, word: ir.Operand) -> ir.Operand:
    """The left factor takes the sign of the product."""
    signs = sum(1 << top - 1 for top in range(s.a.type.bits, 33, s.a.type.bits))
    return steps.number("xor", word, signs) if s.a.negated != s.b.negated else word


class _Matrix:
    """A factor in shared memory, as bands of 8 lines. A line is a row of the left factor, or a column of the right."""

    def __init__(self, steps: Steps, factor: ir.Factor, side: Literal["a", "b"]) -> None:
        self._side = side
        self._steps, self._transposed, number = steps, factor.transposed, steps.number
        low, high = (steps.half(factor.values[0], which) for which in (0, 1))
        start, leading, stride = (
            number("mul", number("and", word, ADDRESSES // 16 - 1), 16) for word in (low, number("shr", low, 16), high)
        )
        mode = number("shr", high, 30)
        self._plain = number("cmp", mode, 0, mode="eq")
        self._width = self._unless_plain(number("shr", 256, mode), ir.Const(16, 32))
        self._start = number("add", start, ir.Window("cluster", 32))
        self._leading, self._stride, self._mask = leading, stride, number("sub", self._width, 16)
        offset = ir.Guard(number("cmp", number("and", high, 7 << 17), 0, mode="ne"))
        steps.code.append(ir.Unmodelled(_UNDOCUMENTED, guard=offset, span=steps.span))

    def _unless_plain(self, swizzled: ir.Operand, plain: ir.Operand) -> ir.Reg:
        return self._steps.apply(Op("select", U32), plain, swizzled, self._plain)

    def word(self, band: ir.Operand | int, line: ir.Operand, half: int) -> ir.Reg:
        """Lane 4 g + t takes the t-th word of the first or the second 16 bytes of a line."""
        steps, type_, parts = self._steps, U16 if self._transposed else U32, []
        for outer, inner in self._across(band, line, half) if self._transposed else self._along(band, line, half):
            parts.append(steps.fresh(type_.bits))
            address = self._swizzled(steps.number("add", steps.number("add", self._start, inner), outer))
            steps.code.append(
                ir.Load((parts[-1],), type_, "shared", address, pending="products", factor=self._side, span=steps.span)
            )
        return steps.apply(Op("pack", U32), *parts) if self._transposed else parts[0]

    def _along(self, band: ir.Operand | int, line: ir.Operand, half: int) -> Iterator[tuple[ir.Reg, ir.Reg]]:
        number = self._steps.number
        deep = number("mul", self._unless_plain(ir.Const(16, 32), self._leading), half)
        inner = number("mad", line, self._width, number("mul", number("and", LANE, 3), 4))
        yield number("mad", band, self._stride, deep), inner

    def _across(self, band: ir.Operand | int, line: ir.Operand, half: int) -> Iterator[tuple[ir.Reg, ir.Reg]]:
        number, lead, stride = self._steps.number, self._leading, self._stride
        across, deep = self._unless_plain(lead, stride), number("mul", self._unless_plain(stride, lead), half)
        start = number("mul", band, 16)
        outer = number(
            "mad", number("div", start, self._width), across, number("add", number("and", start, self._mask), deep)
        )
        for k in (0, 1):
            yield outer, number("mad", number("mad", number("and", LANE, 3), 2, k), self._width, number("mul", line, 2))

    def _swizzled(self, address: ir.Reg) -> ir.Reg:
        number = self._steps.number
        piece, row = number("and", address, self._mask), number("and", number("shr", address, 3), self._mask)
        return number("add", number("sub", address, piece), number("xor", piece, row))
