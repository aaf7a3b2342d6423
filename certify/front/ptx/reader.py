"""Reads the kernels of a PTX module, each with the contract that names it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from certify.diagnostics.errors import InputError
from certify.front.ptx.arguments import Layout, Signature, lay_out, signature, slots
from certify.front.ptx.lowering import Lowering
from certify.front.ptx.names import Name, demangle
from certify.front.ptx.storage import Storage
from certify.front.ptx.syntax import Function, Module, parse
from certify.front.source import Source, suggest
from certify.spec.contract import Contract
from certify.spec.ir import Argument, Kernel, Native
from certify.spec.span import Span
from certify.spec.targets import DEFAULT_TARGET, TARGETS

if TYPE_CHECKING:
    from certify.front.contract import ContractFile


def signatures(source: Source) -> list[Signature]:
    """The name and arguments of each entry, in the file's order."""
    module = _module(source)
    dynamic = [v.name for v in module.variables.values() if v.space == "shared" and v.count is None]
    return [signature(source, entry, dynamic) for entry in module.entries]


def read_kernels(source: Source, contracts: list[ContractFile], kernel: str | None) -> list[Kernel]:
    """The entries that the contracts name, or of those the ones that `kernel` names. Raises InputError.

    A name without template arguments stands for every instance, apart from those that a contract names more exactly.
    """
    try:
        module = _module(source)
        return [_kernel(source, module, *pair) for pair in _pairs(source, module.entries, contracts, kernel)]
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


def _listing(names: Sequence[Name]) -> str:
    return ", ".join(map(str, names[:12])) + f" and {len(names) - 12} more" * (len(names) > 12)


def _missing(wanted: str, names: Sequence[Name], span: Span, source: Source) -> InputError:
    hint = suggest(wanted, {str(name) for name in names}) or f"it has {_listing(names)}"
    return InputError(f"{source.name} has no kernel `{wanted}`", span, hint)


def _pairs(
    source: Source, entries: list[Function], contracts: list[ContractFile], kernel: str | None
) -> list[tuple[Function, Contract]]:
    names = [demangle(entry.name) for entry in entries]
    best = max(name.fit(kernel) for name in names) if kernel else 0
    if kernel and not best:
        raise _missing(kernel, names, Span(source.name), source)
    chosen = [
        (entry, name) for entry, name in zip(entries, names, strict=True) if not kernel or name.fit(kernel) == best
    ]
    for file in contracts:
        if file.kernel is None and len({name.qualified for _, name in chosen}) > 1:
            hint = f'add kernel = "NAME", or pass --kernel; it has {_listing(names)}'
            raise InputError(f"{source.name} has several kernels, and the contract names none", file.span, hint)
        if file.kernel is not None and not kernel and not any(name.fit(file.kernel) for name in names):
            raise _missing(file.kernel, names, file.span, source)
    pairs = []
    for entry, name in chosen:
        fits = [1 if file.kernel is None else name.fit(file.kernel) for file in contracts]
        pairs += [(entry, file.contract) for file, fit in zip(contracts, fits, strict=True) if fit == max(fits) > 0]
    if not pairs:
        named = ", ".join(str(file.kernel) for file in contracts)
        raise InputError(f"no contract names `{kernel or names[0]}`", Span(source.name), named and f"they name {named}")
    return pairs


def _kernel(source: Source, module: Module, entry: Function, contract: Contract) -> Kernel:
    own = signature(source, entry)
    layout = lay_out(contract, entry, own)
    storage = Storage(source, module, contract)
    lowering = Lowering(source, storage)
    body = lowering.lower(entry, slots(entry, layout))

    assumptions = [*lowering.builder.assumptions, *_struct_layouts(own, layout)]
    if storage.arbitrary:
        assumptions.append(f"The module's {', '.join(f'`{name}`' for name in storage.arbitrary)} may hold anything.")
    written = module.settings.get("target", "").split(",")[0].strip()
    target = written.rstrip("af")
    if target not in TARGETS:
        target = DEFAULT_TARGET
        assumptions.append(f"The limits of {written or 'its target'} are not known; --arch chooses whose apply.")

    placed = (*layout, *[()] * (len(entry.params) - len(layout)))
    arguments = tuple(
        Argument(param.size, tuple((field.name, offset) for field, offset in fields))
        for param, fields in zip(own.params, placed, strict=True)
    )
    alike = [other for other in module.entries if str(demangle(other.name)) == str(own.name)]
    return Kernel(
        name=f"{own.name}({', '.join(own.name.params or ())})" if len(alike) > 1 else str(own.name),
        contract=storage.contract,
        body=body,
        arrays=tuple(storage.arrays.values()),
        target=target,
        max_threads=own.max_threads,
        required_block=own.required_block,
        assumptions=tuple(assumptions),
        span=own.span,
        native=Native(source.text, entry.name, arguments, storage.symbols),
    )


def _struct_layouts(own: Signature, layout: Layout) -> list[str]:
    return [
        f"Argument {number} is a struct with {', '.join(f'`{field.name}` at byte {at}' for field, at in fields)}."
        for number, (param, fields) in enumerate(zip(own.params, layout, strict=False), 1)
        if param.struct and len(fields) > 1
    ]
