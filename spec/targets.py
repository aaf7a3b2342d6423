"""The launch limits of each GPU architecture."""

from __future__ import annotations

from dataclasses import dataclass

WARP = 32
FULL_MASK = 0xFFFFFFFF


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    large_shared: int
    """Shared bytes that a block may have once the host has opted in."""
    shared: int = 48 * 1024
    grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    block: tuple[int, int, int] = (1024, 1024, 64)
    threads: int = 1024
    thread_registers: int = 255
    block_registers: int = 65536


TARGETS = {
    name: Target(name, kib * 1024)
    for name, kib in {"sm_70": 96, "sm_75": 64, "sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90": 227}.items()
}
DEFAULT_TARGET = "sm_86"
