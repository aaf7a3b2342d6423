"""What a kernel's accesses and its launch cost. It is advice, and no verdict rests on it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from certify.diagnostics.verdicts import Finding
from certify.spec.records import record
from certify.spec.span import Span

Detail = Literal["none", "remarks", "all"]


@record
class AccessCost:
    """The accesses of one source line that are of one kind, to one buffer."""

    span: Span
    space: str
    kind: str
    """`load`, `store`, `atomic`, `ldmatrix`, or the `copy from` and `copy to` of `cp.async`."""
    buffer: str
    width: int
    """The bytes of a lane."""
    requests: float = 0
    """By warps, in the whole launch, as estimated from the sample."""
    cost: float | None = None
    """In `unit`s for the mean request. Where it is None, `caveat` says why."""
    fewest: float | None = None
    caveat: str = ""

    @property
    def unit(self) -> str:
        return "wavefronts" if self.space == "shared" else "sectors"


@record
class Occupancy:
    threads: int
    shared: int
    """The bytes of a block."""
    registers: int | None
    origin: str
    """Who counted the registers, or why no one could."""
    limits: Mapping[str, int]
    """The blocks that each resource has room for on a multiprocessor."""
    warps: int
    most_warps: int

    @property
    def blocks(self) -> int:
        return min(self.limits.values())

    @property
    def limited_by(self) -> tuple[str, ...]:
        return tuple(name for name, blocks in self.limits.items() if blocks == self.blocks)


@record
class Costs:
    sizes: Mapping[str, int] = field(default_factory=dict)
    remarks: tuple[Finding, ...] = ()
    accesses: tuple[AccessCost, ...] = ()
    occupancy: Occupancy | None = None
    problem: str = ""
    """Why there are no figures."""
    late: bool = False
    """The problem is that the time ran out."""
    detail: Detail = "all"

    def __bool__(self) -> bool:
        """There is something to show."""
        return bool(self.remarks or self.accesses or self.occupancy or self.problem)


def figure(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")
