"""The launch limits of each GPU architecture, and which of them can run the code of which.

The figures are those of the CUDA Programming Guide's table of compute capabilities, and of the toolkit's
`cuda_occupancy.h` and `cuda::arch_traits`.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from certify.spec.records import record

WARP = 32
BARRIERS = 16
"""How many a block has."""
WARPGROUP = 4 * WARP
MAP_BYTES = 128
"""The size of a `CUtensorMap`."""
FULL_MASK = 0xFFFFFFFF
DEFAULT_TARGET = "sm_86"
ADDRESS_BITS = 57
"""No GPU's virtual addresses have more."""
_REGISTER_GRAIN = 8


class Card(NamedTuple):
    """What differs between compute capabilities."""

    block_shared_kib: int
    """What a block may have once the host has opted in."""
    shared_kib: int
    warps: int
    blocks: int
    """These three are of one multiprocessor."""
    ptx: str = "7.8"
    """The PTX version that is emitted for it."""
    block_registers: int = 65536
    partitions: int = 4
    """Of a multiprocessor. Each has its share of the registers, and the warps of a block are dealt to them in turn."""


_CARDS = {
    50: Card(48, 64, 64, 32),
    52: Card(48, 96, 64, 32),
    53: Card(48, 64, 64, 32, block_registers=32768),
    60: Card(48, 64, 64, 32, partitions=2),
    61: Card(48, 96, 64, 32),
    62: Card(48, 64, 64, 32, block_registers=32768),
    70: Card(96, 96, 64, 32),
    72: Card(96, 96, 64, 32),
    75: Card(64, 64, 32, 16),
    80: Card(163, 164, 64, 32),
    86: Card(99, 100, 48, 16),
    87: Card(163, 164, 48, 16),
    88: Card(99, 100, 48, 16),
    89: Card(99, 100, 48, 24),
    90: Card(227, 228, 64, 32),
    100: Card(227, 228, 64, 32, "8.8"),
    101: Card(227, 228, 48, 24, "8.8"),
    103: Card(227, 228, 64, 32, "8.8"),
    107: Card(227, 228, 32, 16, "9.4"),
    110: Card(227, 228, 48, 24, "9.0"),
    120: Card(99, 100, 48, 24, "8.8"),
    121: Card(99, 100, 48, 24, "8.8"),
}
_RENAMED = {101: 110}


@record
class Target:
    capability: int
    suffix: str = ""
    """`a` is for code that only this capability runs, and `f` for code that the later ones of its family run too."""
    shared: int = 48 * 1024
    local: int = 512 * 1024
    grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    block: tuple[int, int, int] = (1024, 1024, 64)
    threads: int = 1024
    thread_registers: int = 255

    @property
    def name(self) -> str:
        return f"sm_{self.capability}{self.suffix}"

    @property
    def is_known(self) -> bool:
        """If not, it has no `card`, and its other limits are only those that all known targets have in common."""
        return self.name in TARGETS

    @property
    def card(self) -> Card:
        return _CARDS[self.capability]

    @property
    def large_shared(self) -> int:
        """Shared bytes that a block may have once the host has opted in."""
        return self.card.block_shared_kib * 1024

    @property
    def ptx_version(self) -> str:
        return max(self.card.ptx, "8.0") if self.suffix else self.card.ptx

    def warp_registers(self, registers: int) -> int:
        """What a warp takes if each of its threads uses so many."""
        return WARP * (registers + -registers % _REGISTER_GRAIN)

    def runs_on(self, capability: int) -> bool:
        """Whether a card can run PTX that was written for this target."""
        own, other = (_RENAMED.get(number, number) for number in (self.capability, capability))
        if self.suffix == "a":
            return own == other
        return own // 10 == other // 10 and own <= other if self.suffix else self.capability <= capability


def find_target(name: str) -> Target | None:
    """Whether it is known or not."""
    found = re.fullmatch(r"sm_([1-9][0-9]{1,3})([af]?)", name)
    return found and Target(int(found[1]), found[2])


def target(name: str) -> Target:
    """Of a kernel."""
    found = find_target(name)
    assert found
    return found


_FORMS = (
    Target(number, suffix) for number in _CARDS for suffix in ("", "a", "f")[: 1 + (number >= 90) + (number > 90)]
)
TARGETS = {form.name: form for form in _FORMS}
