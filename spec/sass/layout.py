"""Where a kernel finds its arguments, its launch and its shared memory, and what a cubin says about it."""

from __future__ import annotations

from collections.abc import Iterable

from certify.spec.records import record


@record
class Layout:
    parameters: int
    """The offset in constant bank 0 of the first argument."""
    descriptor: int
    """The offset in bank 0 of the 64-bit descriptor that accesses of global memory name."""
    shared: int
    """The first shared address. The shared section's size counts what lies below it."""


LAYOUTS = {"sm_86": Layout(0x160, 0x118, 0), "sm_90": Layout(0x210, 0x208, 0x400)}
LAUNCH_CONSTANTS = {
    f"{name}.{axis}": start + 4 * k for name, start in (("ntid", 0), ("nctaid", 12)) for k, axis in enumerate("xyz")
}
"""Offsets in bank 0."""
SPARE_REGISTERS = 2
"""A kernel must declare this many registers beyond those it names, or an H100 reports an illegal instruction."""


def argument_offsets(sizes: Iterable[int]) -> list[int]:
    """Each argument's offset from the first, every one aligned to its size, and then the end of the last."""
    offsets, end = [], 0
    for size in sizes:
        offsets.append(end + -end % size)
        end = offsets[-1] + size
    return [*offsets, end]
