"""Reads a .sm86 file, in either spelling, into kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

from certify.diagnostics.errors import InputError
from certify.front.contracts.inference import constant
from certify.front.sm86 import nested
from certify.front.sm86.builder import Builder
from certify.front.sm86.clauses import Clauses, read_contract, read_shared
from certify.front.sm86.expand import DIRECTIVES, Expander
from certify.front.sm86.parse import parse
from certify.front.sm86.program import lower
from certify.front.sm86.syntax import Form, identifier, quote
from certify.front.source import Source, suggest
from certify.spec.contract import Contract
from certify.spec.ir import Kernel, Registers, walk
from certify.spec.span import Span
from certify.spec.targets import WARPGROUP, Target


def read_kernels(
    source: Source, contract_path: Path | None, constants: Mapping[str, int | str]
) -> tuple[list[Kernel], set[str]]:
    """The kernels of a file, and the names of the constants that `constants` overrode."""
    nodes, expander = parse(source), Expander(constants)
    if nested.is_nested(nodes):
        programs = nested.definitions(nodes)
        kernels = [_nested(p, _contract_for(p.name, p.span, source, contract_path)) for p in programs]
    else:
        kernels = [_flat(form, source, contract_path) for form in expander.file(nodes)]
    _check_distinct(kernels)
    return kernels, expander.overridden


def _check_distinct(kernels: Sequence[Kernel]) -> None:
    seen = set()
    for kernel in kernels:
        if kernel.name in seen:
            raise InputError(f"the file has two kernels named `{kernel.name}`", kernel.span)
        seen.add(kernel.name)


def _nested(program: nested.NestedProgram, contract: Contract) -> Kernel:
    builder = Builder(contract, {}, manual=True)
    body = lower(builder, nested.flatten(program, contract))
    return Kernel(program.name, contract, body, manual=True, assumptions=tuple(builder.assumptions), span=program.span)


def _flat(form: Form, source: Source, contract_path: Path | None) -> Kernel:
    if form.head != "kernel":
        hint = suggest(form.head, ["kernel", *DIRECTIVES]) or "a `)` too many may have closed the kernel early"
        raise InputError(f"expected `(kernel ...)`, not {quote(form)}", form.span, hint)
    name, clauses = identifier(form.args[0], "a kernel"), Clauses(form)
    program = clauses.required("program", "(program instruction ...)")
    if not clauses.has_contract:
        contract = _contract_for(name, form.span, source, contract_path)
    elif contract_path is None:
        contract = read_contract(clauses)
    else:
        hint = "leave out --contract, or remove the kernel's contract clauses"
        raise InputError(f"`{name}` has a contract of its own, so {contract_path} would be ignored", form.span, hint)
    contract, arrays, shared = read_shared(clauses, contract)
    builder = Builder(contract, shared, clauses.manual)
    body, assumptions = lower(builder, program.args), tuple(builder.assumptions)
    kernel = Kernel(name, contract, body, arrays, clauses.target, clauses.manual, span=form.span)
    return replace(kernel, assumptions=assumptions, registers=_starting_registers(kernel))


def _starting_registers(kernel: Kernel) -> int | None:
    """Where warpgroups trade registers, each thread starts with the most that any asks for, or else that fit."""
    trades = [s for s in walk(kernel.body) if isinstance(s, Registers)]
    if not trades:
        return None
    threads, hopper = prod(constant(extent) or 0 for extent in kernel.contract.block), Target(90)
    if threads % WARPGROUP or not 0 < threads <= hopper.threads:
        hint = f"give `block` a constant multiple of {WARPGROUP} threads"
        raise InputError("`SetRegisters` needs a block of whole warpgroups", trades[0].span, hint)
    fitting = hopper.card.block_registers // threads // 8 * 8
    return min(max(s.count for s in trades), fitting, hopper.thread_registers)


def _contract_for(name: str, span: Span, source: Source, given: Path | None) -> Contract:
    from certify.front.contracts.reader import read_contracts

    path = given or Path(source.name).with_suffix(".toml")
    if given is None and not path.exists():
        hint = f"write it in {path.name} beside this file, or name it with --contract"
        raise InputError(f"`{name}` has no contract", span, hint)
    files = read_contracts(path)
    for wanted in (name, None):
        for file in files:
            if file.kernel == wanted:
                return file.contract
    hint = f"it is for {', '.join(str(file.kernel) for file in files)}"
    raise InputError(f"{path} has no contract for `{name}`", span, hint)
