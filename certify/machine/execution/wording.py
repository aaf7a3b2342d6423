"""The phrases that the simulator's findings share."""

from __future__ import annotations

import math

import numpy as np

from certify.diagnostics.verdicts import Thread, Triple
from certify.machine.arithmetic.arrays import UNSIGNED
from certify.machine.arithmetic.floats import decode, encode
from certify.spec.ir import ActiveMask, Assign, Atomic, Fence, Issue, Load, Loop, Product, Statement, Unmodelled
from certify.spec.types import Type


def _point(triple: Triple) -> str:
    return str(triple[0]) if triple[1:] == (0, 0) else str(triple if triple[2] else triple[:2])


def who(thread: Thread, beside: Thread | None = None) -> str:
    """Leaves out the block where it is that of a thread already named."""
    name = f"thread {_point(thread.thread)}"
    return name if beside and beside.block == thread.block else f"{name} of {block_name(thread)}"


def block_name(thread: Thread) -> str:
    return f"block {_point(thread.block)}"


def verb(access: Statement) -> str:
    return "reads" if isinstance(access, Load) else "atomically updates" if isinstance(access, Atomic) else "writes"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def show_bits(bits: int, type_: Type) -> str:
    """The shortest decimal that stands for this pattern."""
    if not type_.is_float:
        return str((bits - type_.least) % (1 << type_.bits) + type_.least)
    with np.errstate(all="ignore"):
        x = float(decode(np.array([bits], UNSIGNED[type_.bits]), type_)[0])
        if math.isfinite(x):
            candidates = (float(f"{x:.{digits}g}") for digits in range(1, 18))
            x = x if type_.bits == 8 else next(s for s in candidates if encode(np.array([s]), type_)[0] == bits)
    return repr(x)


def why_doubtful(cause: Statement) -> str:
    match cause:
        case Fence():
            return "a fence such as this one may prevent it, though the PTX manual does not promise that"
        case ActiveMask():
            return "it rests on which lanes are active here, which the hardware chooses"
        case Unmodelled():
            return f"it rests on `{cause.what}`, which is not modelled"
        case Assign() if cause.op.type.is_integer and cause.op.name in ("div", "rem"):
            return "it rests on this division by zero, whose result is unspecified"
        case Assign() | Product():
            return "it rests on this result, which IEEE 754 does not fix"
        case Issue():
            return "ptxas never does this, but it has not been seen to go wrong"
        case Loop():
            return "other threads may yet change what this loop waits for"
        case _:
            return "it rests on what other threads do here"
