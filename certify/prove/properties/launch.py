"""`launch`: the grid, the block, the shared memory and the registers fit the target and the kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from certify.diagnostics.verdicts import Finding, PropertyResult, Witness
from certify.prove.model.setting import Setting
from certify.prove.model.sizes import smallest
from certify.smt.digits import div
from certify.smt.logic import both, negate, within
from certify.smt.solver import UNSAT
from certify.smt.terms import Poly, const
from certify.spec.targets import TARGETS, WARP


@dataclass(frozen=True, slots=True)
class _Limit:
    what: str
    amount: Poly
    least: int
    most: int
    whose: str
    hint: str = ""


def check(setting: Setting) -> PropertyResult:
    calls, span, open_ = setting.solver.calls, setting.contract.span, []
    for limit in _limits(setting):
        goal = within(limit.amount, limit.least, limit.most)
        answer = setting.launches.refute(goal)
        if answer.model:
            failure = both(setting.launches.hypothesis, negate(goal))
            model = smallest(setting.solver, failure, answer.model, setting.sizes.variables)
            amount = model[limit.amount]
            if limit.least == limit.most:
                message = f"{limit.what} is {amount}, but {limit.whose} requires {limit.most}"
            elif amount > limit.most:
                message = f"{limit.what} is {amount}, but {limit.whose} allows at most {limit.most}"
            else:
                message = f"{limit.what} is {amount}, but must be at least {limit.least}"
            hint = (
                limit.hint if amount > limit.most else "rule these sizes out in `requires`, and do not launch for them"
            )
            finding = Finding(
                message, span, Witness(setting.sizes.values(model)), hint=hint if limit.least < limit.most else ""
            )
            if not limit.least <= amount <= limit.most:
                return PropertyResult("launch", "refuted", "z3", (finding,))
        if answer is UNSAT and (ledger := setting.solver.ledger):
            ledger.obligation("launch", f"{limit.what} is within its limits", span, setting.launches.hypothesis, goal)
        if answer is not UNSAT:
            open_.append(Finding(f"could not show that {limit.what} is between {limit.least} and {limit.most}", span))
    if open_:
        return PropertyResult("launch", "unknown", "", tuple(open_))
    if ledger := setting.solver.ledger:
        ledger.proved("launch")
    return PropertyResult("launch", "proved", "z3" if setting.solver.calls > calls else "intervals")


def _limits(setting: Setting) -> Iterator[_Limit]:
    kernel = setting.kernel
    target = TARGETS[kernel.target]
    for axis, extent, most in zip("xyz", setting.grid, target.grid, strict=True):
        hint = "" if axis == "x" else "the grid's x axis reaches 2^31 - 1; use that, or split this axis over two"
        yield _Limit(f"the grid's {axis} dimension", extent, 1, most, target.name, hint)
    for axis, extent, most in zip("xyz", setting.block_shape, target.block, strict=True):
        yield _Limit(f"the block's {axis} dimension", extent, 1, most, target.name)
    threads = setting.block_shape[0] * setting.block_shape[1] * setting.block_shape[2]
    yield _Limit("the number of threads in a block", threads, 1, target.threads, target.name)
    if kernel.max_threads:
        yield _Limit("the number of threads in a block", threads, 1, kernel.max_threads, "the kernel's `.maxntid`")
    for axis, extent, needed in zip("xyz", setting.block_shape, kernel.required_block or (), strict=False):
        yield _Limit(f"the block's {axis} dimension", extent, needed, needed, "the kernel's `.reqntid`")

    static = 0
    shared = [array for array in kernel.arrays if array.space == "shared"]
    for array in sorted(shared, key=lambda array: array.size is None):
        static = -(-static // array.align) * array.align + (array.size or 0)
    large = setting.contract.large_shared
    hint = "" if large else f"it is {target.large_shared} if the host opts in: say `large_shared` or `(large-shared)`"
    yield _Limit("the static shared memory in bytes", const(static), 0, target.shared, target.name)
    yield _Limit("the dynamic shared memory in bytes", setting.shared, 0, target.large_shared, target.name)
    most = target.large_shared if large else target.shared
    yield _Limit("the shared memory in bytes", setting.shared + static, 0, most, target.name, hint)

    if kernel.registers:
        yield _Limit("the number of registers", const(kernel.registers), 0, target.thread_registers, target.name)
        # Registers are given out eight to a thread at a time, and a quarter of them to each fourth warp.
        warps = div(div(threads + (WARP - 1), WARP) + 3, 4) * 4
        registers = warps * (WARP * -(-kernel.registers // 8) * 8)
        yield _Limit("the number of registers in a block", registers, 0, target.block_registers, target.name)
