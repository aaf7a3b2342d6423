"""Reads the kernels of a cubin, each with the contract that names it."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from certify.diagnostics.errors import InputError
from certify.front.contracts import binding
from certify.front.contracts.binding import Parameter, Signature
from certify.front.cubin import elf
from certify.front.cubin.convergence import check_convergence
from certify.front.cubin.lifting import lift, unmodelled
from certify.front.cubin.runs import Gap, cut, decode
from certify.front.cubin.statements import statements
from certify.front.cubin.surroundings import Surroundings
from certify.front.cubin.values import Values
from certify.front.toolchain.names import demangle
from certify.spec import ir
from certify.spec.contract import Contract
from certify.spec.expr import Call, Number
from certify.spec.sass.layout import LAYOUTS
from certify.spec.sass.model import Constant, Instruction
from certify.spec.span import Span
from certify.spec.targets import target

if TYPE_CHECKING:
    from certify.front.contracts.reader import ContractFile

_DYNAMIC_ALIGN = 16
_MOST_FRAMES = 100_000
_MODEL = "The instructions mean what the tables of {} say, and take no longer than they say."
_UNRUN = "The tables of sm_86 agree with nvdisasm and ptxas, but have not been checked on a GPU."
_ONE_ARRAY = "Shared memory is one array, `{}`: a cubin does not say where one variable ends and the next begins."

Code = Sequence[Instruction | Gap]


def signatures(path: str, data: bytes) -> list[Signature]:
    """The name and arguments of each kernel, in the file's order."""
    cubin = _parse(path, data)
    return [_signature(path, cubin, entry, decode(path, entry, cubin.target)) for entry in cubin.entries]


def read_kernels(
    path: str, data: bytes, contracts: list[ContractFile], kernel: str | None, origins: Mapping[int, Span] | None = None
) -> list[ir.Kernel]:
    """`origins` gives the source of the instructions at some addresses. Raises InputError."""
    cubin = _parse(path, data)
    with _deep():
        pairs = binding.pair_up(path, cubin.entries, contracts, kernel)
        rest = () if kernel else binding.unnamed(cubin.entries, pairs)
        return [replace(_kernel(path, data, cubin, *pair, origins or {}), unnamed=rest) for pair in pairs]


@contextmanager
def _deep() -> Iterator[None]:
    """A chain of carries is followed to its start, and branches can nest as deeply as there are of them."""
    frames = sys.getrecursionlimit()
    sys.setrecursionlimit(max(frames, _MOST_FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(frames)


def _parse(path: str, data: bytes) -> elf.Cubin:
    cubin = elf.parse(path, data)
    if cubin.target not in LAYOUTS:
        hint = "compile it for one of those, or check its PTX"
        raise InputError(f"this cubin is for {cubin.target}; {' and '.join(LAYOUTS)} can be read", Span(path), hint)
    if not cubin.entries:
        raise InputError("the file has no kernel", Span(path))
    for entry in cubin.entries:
        if entry.params and entry.param_base != LAYOUTS[cubin.target].parameters:
            raise InputError(f"the arguments of `{entry.name}` are not where {cubin.target} keeps them", Span(path))
    return cubin


def _signature(path: str, cubin: elf.Cubin, entry: elf.Entry, code: Code) -> Signature:
    name, base = demangle(entry.name), LAYOUTS[cubin.target].parameters
    operands = [operand for item in code if isinstance(item, Instruction) for operand in item.operands.values()]
    read = {c.offset - base + k for c in operands if isinstance(c, Constant) and not c.bank for k in range(4 * c.words)}
    declared = name.params if name.params and len(name.params) == len(entry.params) else [None] * len(entry.params)
    params = tuple(
        _parameter(f"arg{k}", size, c_type, not read.isdisjoint(range(offset, offset + size)))
        for k, ((offset, size), c_type) in enumerate(zip(entry.params, declared, strict=True))
    )
    shares = any(isinstance(item, Instruction) and item.name in ("LDS", "STS", "ATOMS") for item in code)
    dynamic = shares and entry.shared <= LAYOUTS[cubin.target].shared
    return Signature(name, params, entry.max_threads, entry.required_block, dynamic, Span(path))


def _parameter(name: str, size: int, c_type: str | None, used: bool) -> Parameter:
    """Without a mangled name, only the size is known."""
    if c_type and size == 8 and (pointer := binding.pointer_parameter(name, c_type, used)):
        return pointer
    known = binding.number_type(c_type) if c_type else None
    if known is None and (c_type or size not in (1, 2, 4, 8)):
        return Parameter(name, size, c_type or "a struct", None, False, struct=True, used=used)
    return Parameter(
        name, size, c_type or f".b{8 * size}", known, None if size == 8 and not known else False, used=used
    )


def _kernel(
    path: str, data: bytes, cubin: elf.Cubin, entry: elf.Entry, file: ContractFile, origins: Mapping[int, Span]
) -> ir.Kernel:
    contract = file.contract
    if file.arch and target(file.arch).capability != target(cubin.target).capability:
        raise InputError(f"this cubin is for {cubin.target}, but its contract says {file.arch}", file.span)
    if contract.variables:
        hint = "check the kernel's PTX or CUDA source"
        raise InputError("the variables of a cubin cannot be described yet", contract.variables[0].span, hint)
    if contract.cluster != (1, 1, 1) or any(buffer.box for buffer in contract.buffers.values()):
        hint = "check the kernel's PTX or CUDA source"
        raise InputError("clusters and tensor maps are not read in a cubin", contract.span, hint)
    code = [
        replace(item, span=replace(item.span, via=origins[at])) if (at := k * elf.WORD) in origins else item
        for k, item in enumerate(decode(path, entry, cubin.target))
    ]
    own = _signature(path, cubin, entry, code)
    layout, shared = binding.lay_out(contract, own), "shared"
    while shared in (*contract.buffers, *contract.scalars, *contract.sizes):
        shared += "_"
    world = Surroundings(Values(), entry, cubin.target, cubin.from_ptxas, contract, layout, shared)
    runs = cut(code)
    lift(runs, world)
    check_convergence(runs, world)
    runs[0].effects += [unmodelled(Gap(what, own.span)) for what in entry.unknown]
    body = statements(runs, world.v)
    accesses = any(isinstance(s, ir.Access) and s.space == "shared" for s in ir.walk(body))
    named = any(ir.Param(shared, 32) in ir.reads(s) for s in ir.walk(body))
    contract, arrays = _shared(contract, shared, max(entry.shared - LAYOUTS[cubin.target].shared, 0), accesses or named)
    assumptions = [_MODEL.format(cubin.target), *[_UNRUN] * (cubin.target == "sm_86"), *world.assumptions]
    return ir.Kernel(
        name=binding.kernel_name(own.name, cubin.entries),
        contract=contract,
        body=body,
        arrays=arrays,
        target=cubin.target,
        manual=True,
        max_threads=entry.max_threads,
        required_block=entry.required_block,
        registers=entry.registers,
        local=entry.frame,
        assumptions=(*assumptions, *[_ONE_ARRAY.format(shared)] * accesses, *binding.struct_layouts(own, layout)),
        span=own.span,
        native=ir.Native(data, entry.name, binding.arguments(own, layout)),
    )


def _shared(contract: Contract, name: str, static: int, used: bool) -> tuple[Contract, tuple[ir.Array, ...]]:
    """Dynamic shared memory follows the static, and the core's one array for both has the size of their sum."""
    if contract.shared == Number(0):
        return contract, (ir.Array(name, "shared", static),) * bool(static or used)
    if static:
        contract = replace(contract, shared=Call("+", (Number(static + -static % _DYNAMIC_ALIGN), contract.shared)))
    return contract, (ir.Array(name, "shared", None),)
