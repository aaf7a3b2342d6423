"""Counts a kernel's registers, and the blocks that then fit on a multiprocessor of its target."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from certify.diagnostics.costs import Occupancy
from certify.diagnostics.errors import InputError
from certify.emit.ptx import emit_ptx, entry_name
from certify.emit.sass.compiler import compile_kernel
from certify.front.compilers import nvcc_path
from certify.spec.ir import Kernel
from certify.spec.targets import TARGETS, WARP


class _Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int
    reserved: int
    """The shared bytes that the system takes in each block."""
    grain: int


_MULTIPROCESSORS = {
    "sm_70": _Multiprocessor(64, 32, 96, 0, 256),
    "sm_75": _Multiprocessor(32, 16, 64, 0, 256),
    "sm_80": _Multiprocessor(64, 32, 164, 1024, 128),
    "sm_86": _Multiprocessor(48, 16, 100, 1024, 128),
    "sm_89": _Multiprocessor(48, 24, 100, 1024, 128),
    "sm_90": _Multiprocessor(64, 32, 228, 1024, 128),
}
_PARTITIONS, _REGISTER_GRAIN, _PTXAS_SECONDS = 4, 8, 60


def occupancy(target: str, threads: int, shared: int, registers: int | None, origin: str) -> Occupancy:
    unit, warps = _MULTIPROCESSORS[target], -(-threads // WARP)
    limits = {"warps": unit.warps // warps, "blocks": unit.blocks}
    if registers:
        partition = TARGETS[target].block_registers // _PARTITIONS
        limits["registers"] = partition // (_rounded(registers, _REGISTER_GRAIN) * WARP) * _PARTITIONS // warps
    if shared:
        limits["shared memory"] = unit.shared_kib * 1024 // _rounded(shared + unit.reserved, unit.grain)
    return Occupancy(threads, shared, registers, origin, limits, min(limits.values()) * warps, unit.warps)


def shared_bytes(kernel: Kernel, dynamic: int) -> int:
    total = 0
    for array in kernel.arrays:
        if array.space == "shared" and array.size:
            total = _rounded(total, array.align) + array.size
    return total + dynamic


def count_registers(kernel: Kernel) -> tuple[int | None, str]:
    """With who counted them."""
    if kernel.registers is not None:
        return kernel.registers, "from the cubin"
    if kernel.native is None:
        with suppress(InputError):
            return compile_kernel(kernel).registers, "in certify's machine code"
    beside = nvcc_path()
    if not (ptxas := shutil.which("ptxas") or (beside and shutil.which("ptxas", path=os.path.dirname(beside)))):
        return None, "ptxas is not on PATH"
    try:
        return _by_ptxas(ptxas, kernel)
    except (InputError, OSError, subprocess.TimeoutExpired):
        return None, "ptxas could not be run on this kernel"


def _by_ptxas(ptxas: str, kernel: Kernel) -> tuple[int | None, str]:
    text, entry = (kernel.native.text, kernel.native.entry) if kernel.native else (emit_ptx(kernel), entry_name(kernel))
    with TemporaryDirectory(prefix="certify-") as folder:
        Path(folder, "kernel.ptx").write_text(str(text), encoding="ascii", errors="replace")
        target = kernel.target + "a" * bool(re.search(rf"\.target\s+{kernel.target}a\b", str(text)))
        command = [ptxas, "-v", f"-arch={target}", f"--entry={entry}", "kernel.ptx", "-o", "kernel.cubin"]
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PTXAS_SECONDS
        )
    log = (done.stderr + done.stdout).decode(errors="replace")
    if done.returncode or not (used := re.search(r"Used (\d+) registers", log)):
        return None, f"ptxas does not take this kernel for {target}"
    spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))
    return int(used[1]), f"by ptxas, which spills {spilled} bytes" if spilled else "by ptxas"


def _rounded(value: int, grain: int) -> int:
    return value + -value % grain
