"""What statements compute with."""

from __future__ import annotations

from typing import Literal

from certify.spec.expr import Expr
from certify.spec.records import record

Space = Literal["global", "shared", "local", "const", "generic", "cluster"]
"""`cluster` is the shared memory of any block of the cluster. An address in the thread's own is the same in both."""
Scope = Literal["block", "cluster", "device"]
Order = Literal["", "relaxed", "acquire", "release", "acq_rel"]
"""What an access orders, as in the PTX memory model. A plain one has none."""
Group = Literal["copies", "bulk", "products"]
"""The kinds of asynchronous work that a thread commits in groups, and waits for."""


@record
class Reg:
    """A register. Two that differ in any field hold separate values."""

    name: str
    bits: int
    slots: tuple[int, ...] = ()
    """The machine registers that the author placed it in, if any. Only `hazard` cares that they overlap."""


@record
class Const:
    value: int
    """Taken modulo 2 ** bits."""
    bits: int


@record
class Special:
    """`tid`, `ntid`, `ctaid` or `nctaid` with `.x`, `.y` or `.z`, or `laneid`."""

    name: str
    bits: int = 32


@record
class Param:
    """A scalar parameter's value, a buffer's address, or an array's address within its space."""

    name: str
    bits: int


@record
class Window:
    """The generic address at which a space other than the global one starts.

    For `cluster`, it is where the block's own shared memory starts in that space. A matrix descriptor counts from
    there.
    """

    space: Space
    bits: int = 64


@record
class Size:
    """An expression of the contract. It stands only in a `TensorMap` that the host makes."""

    expr: Expr
    bits: int = 64


Operand = Reg | Const | Special | Param | Window | Size


@record
class Guard:
    reg: Reg
    negated: bool = False
