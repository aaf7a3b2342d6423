"""The instructions of the tensor cores."""

from __future__ import annotations

from typing import TYPE_CHECKING

from certify.spec.ir.operands import Operand, Reg, Space
from certify.spec.ir.statements import Block, _Statement
from certify.spec.records import record
from certify.spec.types import Type

if TYPE_CHECKING:
    from certify.spec.fragments import Fragment


@record(eq=False)
class FragmentLoad(_Statement):
    """WMMA's load of a tile, whose rows or columns, as `layout` says, lie `stride` elements apart."""

    dsts: tuple[Reg, ...]
    fragment: Fragment
    layout: str
    stride: Operand
    space: Space
    address: Operand
    offset: int = 0


@record(eq=False)
class FragmentStore(_Statement):
    values: tuple[Operand, ...]
    fragment: Fragment
    layout: str
    stride: Operand
    space: Space
    address: Operand
    offset: int = 0


@record(eq=False)
class Product(_Statement):
    """The matrix a * b + c, by WMMA or by `mma.sync` as the shape says. `fragments` are of a, b, c and the result."""

    dsts: tuple[Reg, ...]
    a: tuple[Operand, ...]
    b: tuple[Operand, ...]
    c: tuple[Operand, ...]
    fragments: tuple[Fragment, Fragment, Fragment, Fragment]
    converged: bool = False
    """A `Converge` has just required all 32 lanes to be here."""
    saturates: bool = False
    """An integer result is clamped, and does not wrap."""


@record(eq=False)
class MatrixLoad(_Statement):
    """`ldmatrix`: an 8 x 8 matrix of 16-bit elements from shared memory for each register."""

    dsts: tuple[Reg, ...]
    transposed: bool
    address: Operand
    offset: int = 0


@record(eq=False)
class MatrixStore(_Statement):
    """`stmatrix`: each register goes to where a `MatrixLoad` would take it from."""

    values: tuple[Operand, ...]
    transposed: bool
    address: Operand
    offset: int = 0


@record
class Factor:
    """One side of a `GroupProduct`: a 64-bit descriptor of a matrix in shared memory, or four registers of the left."""

    values: tuple[Operand, ...]
    type: Type
    """f32 stands for tf32."""
    negated: bool = False
    transposed: bool = False
    """In memory, the neighbours of an element lie along m or n, not along k."""


@record(eq=False)
class GroupProduct(_Statement):
    """`wgmma`: four warps add a product of 64 rows and `columns` columns to their `sums`, or with `keep` false put it
    there.

    It is in flight until a `Wait` for its group of `products` has passed in a thread of the warpgroup. Until then its
    factors may be read at any time, and only a further such product may use the sums.
    """

    sums: tuple[Reg, ...]
    type: Type
    columns: int
    a: Factor
    b: Factor
    keep: Operand
    saturates: bool = False


@record(eq=False)
class Issued(Block):
    """What a `GroupProduct` was expanded into. The body does it at once."""

    product: GroupProduct


@record(eq=False)
class GroupFence(_Statement):
    """`wgmma.fence`, which must lie between any other use of a register and a `GroupProduct` that takes it."""


@record(eq=False)
class Registers(_Statement):
    """`setmaxnreg`: a warpgroup gives up registers, or waits until others have given up enough for it."""

    count: int
    more: bool
