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
from certify.spec.fragments import ROW_BYTES, TILE_ALIGN
from certify.spec.targets import WARP, target
from certify.spec.tensor.boxes import BOX_ALIGN, GRAIN, SWIZZLES

_MEMORY = "any cell of memory"
_OTHER_ORDER = re.compile(r"--?(dc|device-c|(rdc|relocatable-device-code)=true|G|device-debug)")
"""The linker and a build for the debugger each have an order of their own."""


def with_placement(
    kernel: ir.Kernel, module: Module, entry: Function, names: Mapping[Variable, str], flags: Sequence[str]
) -> ir.Kernel:
    """ptxas packs shared arrays at their declared alignment, but the sizes of the others often give one more.

    `names` has the array of each variable that the kernel uses.
    """
    needs = _needs(kernel)
    short = {a.name: a for a in kernel.arrays if a.space == "shared" and a.align < needs.get(a.name, 1)}
    used, static = [variable for variable in names if variable.space == "shared"], _static_arrays(module, entry)
    starts = {}
    for variable in (variable for variable in used if names[variable] in short):
        sizes = (other.size for other in static if other is not variable)
        starts[names[variable]] = gcd(needs[names[variable]], *sizes), 0
    assumed, unsure = [], {name for name, (align, _) in starts.items() if align < needs[name]}
    dynamic = [variable for variable in used if variable not in static]
    placed = [variable for variable in (*static, *dynamic[:1]) if variable in used]  # The dynamic ones are one array.
    usual = "debug" not in module.settings.get("target", "") and not any(map(_OTHER_ORDER.fullmatch, flags))
    offsets = None
    if unsure and usual and kernel.native:
        offsets = assembler.shared_offsets(str(kernel.native.text), entry, placed, [*module.variables.values()])
        assumed += ["the shared arrays lie in the order that this machine's ptxas gives them"] * bool(offsets)
    for variable, offset in zip(placed, offsets or _packed(placed), strict=True):
        if (name := names[variable]) in unsure and offsets:
            starts[name] = needs[name], offset % needs[name]
        elif name in unsure:
            short[name] = replace(short[name], likely=(needs[name], offset % needs[name]))
    for name, (align, past) in starts.items():
        if align > short[name].align:
            short[name] = replace(short[name], align=align, past=past, declared=short[name].align)
            where = f"{past} bytes past a multiple of {align}" if past else f"on {align} bytes"
            assumed.append(f"the shared array `{name}` starts {where}")
    arrays = tuple(short.get(array.name, array) for array in kernel.arrays)
    return replace(kernel, arrays=arrays, assumptions=(*kernel.assumptions, *assumed))


def _packed(variables: Sequence[Variable]) -> Iterator[int]:
    end = 0
    for variable in variables:
        yield (start := end + -end % (variable.alignment if variable.size else max(variable.alignment, ROW_BYTES)))
        end = start + variable.size


def with_usage(kernel: ir.Kernel, module: Module, entry: Function, flags: Sequence[str]) -> ir.Kernel:
    """`.maxntid` and `.reqntid` keep the registers within a block's, but ptxas drops them if they ask too much."""
    limits, blocks = target(kernel.target), max(entry.tuning.get("minnctapersm", ()), default=1)
    bound = kernel.max_threads or prod(kernel.required_block or [0])
    heeded = limits.is_known and bound <= limits.threads and -(-bound // WARP) * blocks <= limits.card.warps
    fitted = bound > 0 and heeded and "maxnreg" not in entry.tuning
    kernel = replace(kernel, fitted=fitted)
    if limits.is_known and any(isinstance(s, ir.Registers) for s in ir.walk(kernel.body)):
        # ptxas then gives a thread all that the directives allow.
        shared = [limits.card.block_registers // (bound * blocks) // 8 * 8] if bound and heeded else []
        if allowed := [*entry.tuning.get("maxnreg", ()), *shared]:
            return replace(kernel, registers=min(*allowed, limits.thread_registers))
    if not (kernel.native and limits.is_known and _may_not_fit(kernel, module, entry)):
        return kernel
    found = assembler.usage(str(kernel.native.text), entry.name, limits, flags)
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
    variables = (*(variable for body in bodies for variable in body.variables()), *module.variables.values())
    return (variable for variable in variables if variable.space == "shared")


def _static_arrays(module: Module, entry: Function) -> list[Variable]:
    return [v for v in _variables(module, entry) if v.count is not None and "extern" not in v.qualifiers]


def _needs(kernel: ir.Kernel) -> dict[str, int]:
    """For each shared array, the most that an access whose address may come from it asks of that address."""
    names = {array.name for array in kernel.arrays if array.space == "shared"}
    users: dict[object, list[ir.Statement]] = {}
    for statement in ir.walk(kernel.body) if names else ():
        for operand in (*ir.reads(statement), *[_MEMORY] * isinstance(statement, ir.Load)):
            users.setdefault(operand.name if isinstance(operand, ir.Param) else operand, []).append(statement)
    needs = {}
    for name in names:
        reached: set[object] = {name, ir.Param(name, 32), ir.Param(name, 64)}
        pending, needs[name] = list[object]([name]), 1
        while pending:
            for statement in users.get(source := pending.pop(), ()):
                demands = _demands(statement)
                needs[name] = max([needs[name], *(alignment for address, alignment in demands if address in reached)])
                if isinstance(statement, ir.Store):
                    carried: Sequence[object] = [_MEMORY] * (not reached.isdisjoint(statement.values))
                else:
                    carried = ir.writes(statement) if not demands or source == _MEMORY else ()
                pending += (operand for operand in carried if operand not in reached)
                reached.update(carried)
    return needs


def _demands(s: ir.Statement) -> list[tuple[ir.Operand, int]]:
    """The addresses of an access that may be to shared memory, each with the alignment that matters to it."""
    match s:
        case ir.Load() | ir.Store():
            return [(s.address, s.type.size * len(s.dsts if isinstance(s, ir.Load) else s.values))]
        case ir.Atomic():
            return [(s.address, s.type.size)]
        case ir.FragmentLoad() | ir.FragmentStore():
            return [(s.address, TILE_ALIGN)]
        case ir.MatrixLoad() | ir.MatrixStore():
            return [(s.address, ROW_BYTES)]
        case ir.Copy():
            return [(s.target, s.size)]
        case ir.Setup():
            return [(s.barrier.address, 8)]
        case ir.GroupProduct():
            return [(side.values[0], 8 * max(SWIZZLES)) for side in (s.a, s.b) if len(side.values) == 1]
        case ir.BulkCopy():
            boxes = [max(BOX_ALIGN, 8 * side.map.swizzle) for side in (s.target, s.source) if isinstance(side, ir.Box)]
            return [
                (own.address, max(boxes, default=GRAIN)) for own in (s.target, s.source) if isinstance(own, ir.Place)
            ]
    return []
