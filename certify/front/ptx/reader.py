"""Reads the kernels of a PTX module, each with the contract that names it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from certify.diagnostics.errors import InputError
from certify.front.contracts.binding import Signature, arguments, kernel_name, lay_out, pair_up, struct_layouts, unnamed
from certify.front.library.folding import with_whole_routines
from certify.front.ptx.arguments import signature, slots
from certify.front.ptx.lowering import Lowering
from certify.front.ptx.resources import with_placement, with_usage
from certify.front.ptx.storage import Storage
from certify.front.ptx.syntax import Function, Module, parse
from certify.front.source import Source
from certify.front.targets import OWN, Wish, require_runnable
from certify.spec.ir import Kernel, Native
from certify.spec.span import Span
from certify.spec.targets import find_target

if TYPE_CHECKING:
    from certify.front.contracts.reader import ContractFile


def signatures(source: Source) -> list[Signature]:
    """The name and arguments of each entry, in the file's order."""
    module = _module(source)
    dynamic = [v.name for v in module.variables.values() if v.space == "shared" and v.count is None]
    return [signature(source, entry, dynamic) for entry in module.entries]


def read_kernels(source: Source, contracts: list[ContractFile], kernel: str | None, wish: Wish = OWN) -> list[Kernel]:
    """The entries that the contracts name, or of those the ones that `kernel` names. Raises InputError."""
    try:
        module = _module(source)
        pairs = pair_up(source.name, module.entries, contracts, kernel)
        rest = () if kernel else unnamed(module.entries, pairs)
        return [replace(_kernel(source, module, *pair, wish), unnamed=rest) for pair in pairs]
    except RecursionError:
        raise InputError("the PTX is nested too deeply to be read", Span(source.name)) from None


def _module(source: Source) -> Module:
    module, whole = parse(source), Span(source.name)
    if not module.entries:
        hint = "a template needs an instance, and a `static` kernel a use, before it is compiled"
        raise InputError("the file has no kernel (`.entry`)", whole, hint if module.settings else "")
    if module.settings.get("address_size") != "64":
        raise InputError("only PTX with 64-bit addresses is read", whole, "it must say `.address_size 64`")
    return module


def _kernel(source: Source, module: Module, entry: Function, file: ContractFile, wish: Wish) -> Kernel:
    own, contract, written = signature(source, entry), file.contract, _written_target(source, module)
    target = wish.choose(file.arch or written)
    if written:
        require_runnable(written, target, Span(source.name))
    cluster = entry.tuning.get("reqnctapercluster")
    x, y, z = (*(cluster or ()), 1, 1, 1)[:3]
    required = (x, y, z) if cluster else None
    if required and contract.cluster == (1, 1, 1):
        contract = replace(contract, cluster=required)
    layout = lay_out(contract, own)
    storage = Storage(source, module, contract)
    lowering = Lowering(source, storage)
    body = lowering.lower(entry, slots(entry, layout))

    assumptions = [*lowering.builder.assumptions, *struct_layouts(own, layout)]
    if storage.arbitrary:
        assumptions.append(f"The module's {', '.join(f'`{name}`' for name in storage.arbitrary)} may hold anything.")

    kernel = Kernel(
        name=kernel_name(own.name, module.entries),
        contract=storage.contract,
        body=body,
        arrays=tuple(storage.arrays.values()),
        target=target,
        max_threads=own.max_threads,
        required_block=own.required_block,
        required_cluster=required,
        max_cluster=min(entry.tuning.get("maxclusterrank", ()), default=None),
        assumptions=tuple(assumptions),
        span=own.span,
        native=Native(source.text, entry.name, arguments(own, layout), storage.symbols, written),
    )
    kernel = with_placement(kernel, module, entry, storage.names, file.build.flags)
    return with_whole_routines(with_usage(kernel, module, entry, file.build.flags))


def _written_target(source: Source, module: Module) -> str | None:
    words = [word.strip().replace("compute_", "sm_") for word in module.settings.get("target", "").split(",")]
    if words[0] and not any(map(find_target, words)):
        raise InputError(
            f"`.target {words[0]}` names no target", Span(source.name), "write one such as `.target sm_86`"
        )
    found = filter(None, map(find_target, words))
    newest = max(found, key=lambda target: target.capability, default=None)
    return newest.name if newest else None
