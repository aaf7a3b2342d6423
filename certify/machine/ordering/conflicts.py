"""The kinds of access that shadow memory tells apart, and the story of two that race."""

from __future__ import annotations

import numpy as np

from certify.diagnostics.verdicts import Finding, Note
from certify.machine.execution.addressing import Target, access_size
from certify.machine.execution.batch import Batch
from certify.machine.execution.wording import block_name, verb, who
from certify.machine.ordering.order import STAMP_BITS
from certify.spec.ir import Access, Atomic, BulkCopy, Load, Statement, Store, Tile
from certify.spec.targets import WARP

_ARRIVE = "one thread must arrive at a barrier after its access, and the other wait there before its own"


def kind_of(access: Access) -> str:
    """One more kind, `stale`, is for stores whose value has since been replaced."""
    if isinstance(access, Atomic):
        return f"atomic {access_size(access)} {access.scope}"
    if isinstance(access, Load):
        return "cached" if access.readonly else "factor" if access.pending == "products" else "read"
    return "copy" if access.pending else "write"


def tile_of(statement: Statement) -> Tile | None:
    return statement.tile if isinstance(statement, Load | Store) else None


def is_pending(access: Access) -> bool:
    return not isinstance(access, Atomic) and bool(access.pending)


def story(batch: Batch, access: Access, target: Target, row: int, byte: int, mark: int) -> Finding:
    """The access of one of the target's lanes races with the one that has this mark."""
    launch, lane = batch.launch, int(target.lanes[row])
    thread, (rival, other), home = batch.thread(lane), launch.access(mark), batch.thread(target.homes[row])
    assert isinstance(other, Access)
    cell = target.region.cell(byte) + (f" of {block_name(home)}" if home.block != thread.block else "")
    mine = f"{_agent(batch, access)}{who(thread)} {verb(access)} {cell}"
    theirs = f"{_agent(batch, other)}{who(rival, thread)} {verb(other)} it"
    near = (batch.first + lane) // WARP == (mark >> STAMP_BITS) // WARP
    why, hint = _by_clocks(batch, access, other, mark, lane) or _by_barriers(
        access, other, thread.block == rival.block, near, batch.order.heard is not None
    )
    witness = launch.witness([thread, rival], target.region, byte)
    return Finding(f"{mine} and {theirs}, {why}", access.span, witness, (Note(f"{theirs} here", other.span),), hint)


def _agent(batch: Batch, access: Access) -> str:
    if isinstance(batch.launch.wholes.get(access), BulkCopy):
        return "a bulk copy by "
    return "a `wgmma` by " if kind_of(access) == "factor" else ""


def _by_clocks(batch: Batch, access: Access, other: Access, mark: int, lane: int) -> tuple[str, str] | None:
    """Why they race, and a hint, where more than a block's barriers could have ordered them."""
    if not batch.releases or "cached" in (kind_of(access), kind_of(other)):
        return None
    launch, marks, lanes = batch.launch, np.array([mark]), np.array([lane])
    if batch.releases.clocks.before(marks, lanes)[0]:
        hint = "put `fence.proxy.async` after the write, and before the barrier that leads to this instruction"
        return "with no proxy fence between them", hint
    if isinstance(copy := launch.wholes.get(other), BulkCopy):
        hint = "wait for the phase of its mbarrier" if copy.barrier else "commit it and wait for its group"
        return "and that copy may still be in flight", f"{hint}, or follow a thread that has"
    if kind_of(other) == "factor":
        return "and that product may still be in flight", "wait for its group before the memory is handed back"
    if is_pending(other) or (isinstance(access, Atomic) and isinstance(other, Atomic)):
        return None
    apart = not batch.order.same_block(marks, lanes)[0]
    if apart and launch.traits.flags:
        hint = "one side must release after its access and the other acquire before its own, in scopes that hold both"
        return "in no order", hint
    return ("in no order", _ARRIVE) if (launch.cluster > 1 if apart else launch.traits.mbarriers) else None


def _by_barriers(access: Access, other: Access, same_block: bool, same_warp: bool, counted: bool) -> tuple[str, str]:
    kinds = {kind_of(access), kind_of(other)}
    if "cached" in kinds:
        return "but the read is non-coherent", "use an ordinary load for memory that the kernel writes"
    if isinstance(access, Atomic) and isinstance(other, Atomic):
        if access_size(access) != access_size(other):
            return "with atomics of different widths", "use one width for each cell"
        return "but an atomic's scope is only its own block", "use atomics of device scope"
    if same_block and kinds == {"copy"}:
        return "both by asynchronous copies, in no order", "copy to each cell once, or wait for the first copy"
    if same_block and is_pending(other):
        hint = "the copy's thread must commit it and wait for its group; other threads need a barrier after that wait"
        return "with an asynchronous copy that may still be in flight", hint
    why = "with different values and in no order" if kinds == {"write"} else "in no order"
    if not same_block:
        return why, "nothing orders two blocks: give each its own cells, or use atomics"
    if kinds == {"write"} and access is other:
        return why, "give each thread its own cell, or use atomics"
    if same_warp and (tile_of(access) or tile_of(other)):
        return f"{why}, since any lane may hold that cell of a WMMA tile", "put a warp barrier between the accesses"
    if same_warp:
        return why, "the lanes of a warp are not in lock step: put a barrier that both execute between the accesses"
    if counted:
        return why, _ARRIVE
    return why, "put a block barrier that both threads execute between the accesses"
