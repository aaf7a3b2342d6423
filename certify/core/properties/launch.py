"""`launch`: the grid, the block, the shared memory and the registers fit the target and the kernel."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, prod

from certify.core.model.context import Context
from certify.core.obligations import Obligation
from certify.diagnostics.verdicts import Finding
from certify.smt.digits import div, mod
from certify.smt.logic import le, within
from certify.smt.terms import FALSE, Bound, Poly, const
from certify.spec.contract import Buffer
from certify.spec.ir import Kernel, Size
from certify.spec.records import record
from certify.spec.targets import WARP, Target, target
from certify.spec.tensor.boxes import GRAIN, MOST_EXTENT, MOST_STRIDE, map_of

_MOST_CLUSTER = 8
"""More blocks need the host to opt in, and not every card has room for them."""
_KEPT_LOCAL = 1024
"""No manual says how much. An H200 launches a thread with 523,712 bytes, and refuses one with 524,000."""


@record
class Limit:
    what: str
    amount: Poly
    least: int
    most: Bound
    whose: str


def obligations(context: Context) -> Iterator[Obligation]:
    """One for each of the `limits`, and then for each of the `doubts`."""
    for limit in limits(context):
        goal = within(limit.amount, limit.least, limit.most)
        yield Obligation(f"{limit.what} is within its limits", context.contract.span, context.launches, goal)
    for doubt in doubts(context.kernel):
        yield Obligation(doubt.message, doubt.span, context.launches, FALSE)


def conventions(context: Context) -> Iterator[str]:
    kernel, gpu = context.kernel, target(context.kernel.target)
    if kernel.registers is None and not kernel.fitted and gpu.is_known:
        most = _block_registers(context, gpu.thread_registers)
        if not context.launches.proves(le(most, gpu.card.block_registers)):
            yield f"a block's registers fit {gpu.name}; no ptxas that takes this kernel was there to count them"


def doubts(kernel: Kernel) -> Iterator[Finding]:
    gpu = target(kernel.target)
    if not gpu.is_known:
        yield Finding(f"the limits of {gpu.name} are not known", kernel.span, hint="name a known target with --arch")
    elif (local := sum(_local_arrays(kernel)) if kernel.local is None else kernel.local) > gpu.local - _KEPT_LOCAL:
        message = f"a thread may take {local} bytes of local memory, and the driver keeps a part of the {gpu.local}"
        yield Finding(message, kernel.span, hint="keep large arrays in global memory")


def _local_arrays(kernel: Kernel) -> list[int]:
    return [array.size or 0 for array in kernel.arrays if array.space == "local"]


def _threads(context: Context) -> Poly:
    return context.block_shape[0] * context.block_shape[1] * context.block_shape[2]


def _block_registers(context: Context, registers: int) -> Poly:
    """The hardware counts as if every partition of the multiprocessor got as many warps as the fullest."""
    gpu = target(context.kernel.target)
    grain = WARP * gpu.card.partitions
    return div(_threads(context) + (grain - 1), grain) * (gpu.card.partitions * gpu.warp_registers(registers))


def limits(context: Context) -> Iterator[Limit]:
    kernel, threads = context.kernel, _threads(context)
    gpu = target(kernel.target)
    # Of a target that is not known, only that no dimension is 0.
    grid, block = (most if gpu.is_known else (inf,) * 3 for most in (gpu.grid, gpu.block))
    for axis, extent, most in zip("xyz", context.grid, grid, strict=True):
        yield Limit(f"the grid's {axis} dimension", extent, 1, most, gpu.name)
    for axis, extent, most in zip("xyz", context.block_shape, block, strict=True):
        yield Limit(f"the block's {axis} dimension", extent, 1, most, gpu.name)
    if gpu.is_known:
        yield Limit("the number of threads in a block", threads, 1, gpu.threads, gpu.name)
    if kernel.max_threads:
        yield Limit("the number of threads in a block", threads, 1, kernel.max_threads, "the kernel's `.maxntid`")
    for axis, extent, needed in zip("xyz", context.block_shape, kernel.required_block or (), strict=False):
        yield Limit(f"the block's {axis} dimension", extent, needed, needed, "the kernel's `.reqntid`")
    yield from _together(context, gpu)
    for buffer in (buffer for buffer in kernel.contract.buffers.values() if buffer.box):
        yield from _map(context, buffer)
    if gpu.is_known:
        yield from _storage(context, gpu)


def _together(context: Context, gpu: Target) -> Iterator[Limit]:
    kernel, size = context.kernel, const(prod(context.cluster))
    for axis, own, needed in zip("xyz", context.cluster, kernel.required_cluster or (), strict=False):
        yield Limit(f"the cluster's {axis} dimension", const(own), needed, needed, "the kernel's `.reqnctapercluster`")
    if size.const > 1:
        yield Limit(
            "the number of blocks in a cluster", size, 1, _MOST_CLUSTER if gpu.capability >= 90 else 1, gpu.name
        )
        yield Limit(
            "the number of blocks in a cluster", size, 1, kernel.max_cluster or inf, "the kernel's `.maxclusterrank`"
        )
        for axis, extent, own in zip("xyz", context.grid, context.cluster, strict=True):
            yield Limit(f"what whole clusters leave of the grid's {axis} dimension", mod(extent, own), 0, 0, "a launch")


def _map(context: Context, buffer: Buffer) -> Iterator[Limit]:
    own, whose = map_of(buffer), "a tensor map"
    extents, strides = (
        [context.size(size.expr) for size in sizes if isinstance(size, Size)] for sizes in (own.extents, own.strides)
    )
    for extent in extents:
        yield Limit(f"an extent of `{buffer.name}`", extent, 1, MOST_EXTENT, whose)
    for stride in strides:
        yield Limit(f"a stride of `{buffer.name}` in bytes", stride, 0, MOST_STRIDE, whose)
        yield Limit(f"a stride of `{buffer.name}` in bytes, modulo {GRAIN},", mod(stride, GRAIN), 0, 0, whose)


def _storage(context: Context, gpu: Target) -> Iterator[Limit]:
    kernel, static = context.kernel, 0
    shared = [array for array in kernel.arrays if array.space == "shared"]
    for array in sorted(shared, key=lambda array: array.size is None):
        static += -static % (array.declared or array.align) + (array.size or 0)
    static = static if kernel.static_shared is None else kernel.static_shared
    # Code for an `a` form may declare all that a block can have, and needs no opting in then. A cubin has no form.
    is_cubin = kernel.native is not None and isinstance(kernel.native.text, bytes)
    written = target((kernel.native and kernel.native.target) or kernel.target)
    most_static = gpu.large_shared if written.suffix == "a" or (is_cubin and gpu.capability >= 90) else gpu.shared
    yield Limit("the static shared memory in bytes", const(static), 0, most_static, gpu.name)
    yield Limit("the dynamic shared memory in bytes", context.shared, 0, gpu.large_shared, gpu.name)
    most = gpu.large_shared if context.contract.large_shared or gpu.shared < static <= most_static else gpu.shared
    yield Limit("the shared memory in bytes", context.shared + static, 0, most, gpu.name)

    if local := max(_local_arrays(kernel), default=0) if kernel.local is None else kernel.local:
        yield Limit("the local memory of a thread in bytes", const(local), 0, gpu.local, gpu.name)
    if kernel.registers:
        yield Limit("the number of registers", const(kernel.registers), 0, gpu.thread_registers, gpu.name)
        registers, most = _block_registers(context, kernel.registers), gpu.card.block_registers
        yield Limit("the number of registers in a block", registers, 0, most, gpu.name)
