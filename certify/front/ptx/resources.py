"""Adds to a kernel what its PTX leaves to ptxas: where its shared arrays start, and the registers and memory it takes.

ptxas is slow, so it is asked only where its answer could change a verdict.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import gcd, prod

from certify.front.ptx import assembler
from certify.front.ptx.syntax import Function, Module, Variable
from certify.spec import ir
from certify.spec.evaluate import evaluate
from certify.spec.expr import Expr
from certify.spec.targets import WARP, target
from certify.spec.tensor.fragments import ROW_BYTES, TILE_ALIGN

_OTHER_ORDER = re.compile(r"--?(dc|device-c|(rdc|relocatable-device-code)=true|G|device-debug)")
"""The linker and a build for the debugger each have an order of their own."""


def with_placement(
    kernel: ir.Kernel, module: Module, entry: Function, names: Mapping[Variable, str], flags: Sequence[str]
) -> ir.Kernel:
    """ptxas packs shared arrays at their declared alignment, but the sizes of the others often give one more.

    `names` has the array of each variable that the kernel uses.
    """
    needed = max(_alignments(kernel), default=1)
    short = {array.name: array for array in kernel.arrays if array.space == "shared" and array.align < needed}
    if not short:
        return kernel
    used = [variable for variable in names if variable.space == "shared"]
    declared, starts = _static_arrays(module, entry), {}
    for variable in (variable for variable in used if names[variable] in short):
        sizes = (other.size for other in declared if other is not variable)
        starts[names[variable]] = gcd(needed, *sizes), "whatever the order of the shared arrays"
    usual = "debug" not in module.settings.get("target", "") and not any(map(_OTHER_ORDER.fullmatch, flags))
    if usual and any(align < needed for align, _ in starts.values()) and kernel.native:
        dynamic = [variable for variable in used if variable not in declared]
        placed = [variable for variable in used if variable not in dynamic[1:]]  # Those are all one array.
        offsets = assembler.shared_offsets(str(kernel.native.text), entry, placed, list(module.variables.values()))
        for variable, offset in zip(placed, offsets or (), strict=False):
            if names[variable] in short and gcd(needed, offset) > starts[names[variable]][0]:
                starts[names[variable]] = gcd(needed, offset), "in the order that ptxas gives the shared arrays"
    more = {name: start for name, start in starts.items() if start[0] > short[name].align}
    arrays = (replace(a, align=more[a.name][0], declared=a.align) if a.name in more else a for a in kernel.arrays)
    assumed = (
        f"the shared array `{name}` starts on {align} bytes, as it does {why}" for name, (align, why) in more.items()
    )
    return replace(kernel, arrays=tuple(arrays), assumptions=(*kernel.assumptions, *assumed))


def with_usage(kernel: ir.Kernel, module: Module, entry: Function, flags: Sequence[str]) -> ir.Kernel:
    """`.maxntid` and `.reqntid` keep the registers within a block's, unless `.maxnreg` overrides them."""
    fitted = bool(kernel.max_threads or kernel.required_block) and "maxnreg" not in entry.tuning
    kernel = replace(kernel, fitted=fitted)
    if not (kernel.native and target(kernel.target).is_known and _may_not_fit(kernel, module, entry)):
        return kernel
    found = assembler.usage(str(kernel.native.text), entry.name, target(kernel.target), flags)
    return (
        replace(kernel, registers=found.registers, static_shared=found.shared, local=found.local) if found else kernel
    )


def _may_not_fit(kernel: ir.Kernel, module: Module, entry: Function) -> bool:
    limits, contract = target(kernel.target), kernel.contract
    threads = prod(_constant(extent, limits.threads) for extent in contract.block)
    if (
        not kernel.fitted
        and -(-threads // WARP) * limits.warp_registers(limits.thread_registers) > limits.card.block_registers
    ):
        return True
    if 2 * sum(array.size or 0 for array in kernel.arrays if array.space == "local") > limits.local:
        return True
    # Padding, and arrays that are declared but not used, make the total uncertain.
    least = sum(array.size or 0 for array in kernel.arrays if array.space == "shared")
    declared = _static_arrays(module, entry)
    grain = max((variable.alignment for variable in _variables(module, entry)), default=1)
    most = sum(variable.size + -variable.size % max(grain, ROW_BYTES) for variable in declared)
    return least != most and most + _constant(contract.shared, limits.shared) > limits.shared


def _constant(expr: Expr, otherwise: int) -> int:
    with suppress(KeyError, ZeroDivisionError):
        return evaluate(expr, {})
    return otherwise


def _variables(module: Module, entry: Function) -> Iterator[Variable]:
    """The shared ones that ptxas may place for an entry: its own, those of any other function, and the module's."""
    bodies = (f.body for f in module.functions.values() if f.body and (f is entry or not f.is_entry))
    variables = (*module.variables.values(), *(variable for body in bodies for variable in body.variables()))
    return (variable for variable in variables if variable.space == "shared")


def _static_arrays(module: Module, entry: Function) -> list[Variable]:
    return [v for v in _variables(module, entry) if v.count is not None and "extern" not in v.qualifiers]


def _alignments(kernel: ir.Kernel) -> Iterator[int]:
    """What each access that may go to shared memory asks of its address."""
    for s in ir.walk(kernel.body):
        match s:
            case ir.Load(space="shared" | "generic"):
                yield s.type.size * len(s.dsts)
            case ir.Store(space="shared" | "generic"):
                yield s.type.size * len(s.values)
            case ir.Atomic(space="shared" | "generic"):
                yield s.type.size
            case ir.FragmentLoad(space="shared" | "generic") | ir.FragmentStore(space="shared" | "generic"):
                yield TILE_ALIGN
            case ir.MatrixLoad():
                yield ROW_BYTES
            case ir.Copy():
                yield s.size
