"""Pairs a module's kernels with their contracts, and fits parameters to arguments, laying structs out as C does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Protocol, TypeVar

from certify.diagnostics.errors import InputError
from certify.front.contracts.maps import width
from certify.front.source import find_type, suggest
from certify.front.toolchain.names import Name, demangle
from certify.spec.contract import Buffer, Contract, Pointer, Scalar
from certify.spec.ir import Argument
from certify.spec.records import record
from certify.spec.span import Span
from certify.spec.targets import MAP_BYTES
from certify.spec.types import U8, Type, integer

if TYPE_CHECKING:
    from certify.front.contracts.reader import ContractFile

_C_FLOATS = ("float", "double", "__half", "__nv_bfloat16")
_C_TYPES = {"bool": U8, "unsigned char": U8, "char": integer(8, True), "signed char": integer(8, True)} | {
    f"{'' if signed else 'unsigned '}{word}": integer(bits, signed)
    for word, bits in (("short", 16), ("int", 32), ("long", 64), ("long long", 64))
    for signed in (True, False)
}


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Entry = TypeVar("Entry", bound=_Named)


@record
class Parameter:
    """What is known of one argument of an entry."""

    name: str
    """In the PTX, if any. Compilers do not keep the author's."""
    size: int
    declared: str
    """The C++ type where the mangled name gives it, else the PTX type."""
    type: Type | None
    """Of a number, or of what a pointer points at. None for a struct, or where it is not known."""
    pointer: bool | None
    """None where the PTX cannot tell a pointer from a 64-bit integer."""
    constant: bool = False
    """It points at const."""
    struct: bool = False
    used: bool = True
    align: int | None = None
    """Of a struct, where it is known."""


@record
class Signature:
    name: Name
    params: tuple[Parameter, ...]
    max_threads: int | None
    required_block: tuple[int, int, int] | None
    dynamic_shared: bool
    """The entry names an `extern __shared__` array."""
    span: Span


def _listing(names: Sequence[Name]) -> str:
    return ", ".join(map(str, names[:12])) + f" and {len(names) - 12} more" * (len(names) > 12)


def _missing(wanted: str, names: Sequence[Name], span: Span, file: str) -> InputError:
    hint = suggest(wanted, {str(name) for name in names}) or f"it has {_listing(names)}"
    return InputError(f"{file} has no kernel `{wanted}`", span, hint)


def pair_up(
    path: str, entries: Sequence[Entry], contracts: list[ContractFile], kernel: str | None
) -> list[tuple[Entry, ContractFile]]:
    """The entries that the contracts name, or of those the ones that `kernel` names. Raises InputError.

    A name without template arguments stands for every instance, apart from those that a contract names more exactly.
    """
    names = [demangle(entry.name) for entry in entries]
    best = max(name.fit(kernel) for name in names) if kernel else 0
    if kernel and not best:
        raise _missing(kernel, names, Span(path), path)
    chosen = [
        (entry, name) for entry, name in zip(entries, names, strict=True) if not kernel or name.fit(kernel) == best
    ]
    for file in contracts:
        if file.kernel is None and len({name.qualified for _, name in chosen}) > 1:
            hint = f'add kernel = "NAME", or pass --kernel; it has {_listing(names)}'
            raise InputError(f"{path} has several kernels, and the contract names none", file.span, hint)
        if file.kernel is not None and not kernel and not any(name.fit(file.kernel) for name in names):
            raise _missing(file.kernel, names, file.span, path)
    pairs = []
    for entry, name in chosen:
        fits = [1 if file.kernel is None else name.fit(file.kernel) for file in contracts]
        pairs += [(entry, file) for file, fit in zip(contracts, fits, strict=True) if fit == max(fits) > 0]
    if not pairs:
        named = ", ".join(str(file.kernel) for file in contracts)
        raise InputError(f"no contract names `{kernel or names[0]}`", Span(path), named and f"they name {named}")
    return pairs


def unnamed(entries: Sequence[Entry], pairs: Sequence[tuple[Entry, ContractFile]]) -> tuple[str, ...]:
    paired = {entry.name for entry, _ in pairs}
    return tuple(kernel_name(demangle(entry.name), entries) for entry in entries if entry.name not in paired)


def kernel_name(name: Name, entries: Sequence[_Named]) -> str:
    """With its parameter types only where it is overloaded."""
    overloaded = sum(str(demangle(entry.name)) == str(name) for entry in entries) > 1
    return f"{name}({', '.join(name.params or ())})" if overloaded else str(name)


def number_type(spelling: str) -> Type | None:
    word = " ".join(word for word in spelling.split() if word not in ("const", "volatile", "restrict"))
    return _C_TYPES.get(word) or (find_type(word) if word in _C_FLOATS else None)


def pointer_parameter(name: str, c_type: str, used: bool) -> Parameter | None:
    """None if the C++ type is no pointer or reference."""
    if not re.search(r"[*&]", c_type):
        return None
    target = re.split(r"[*&][^*&]*$", c_type)[0]
    return Parameter(name, 8, c_type, number_type(target), True, target.endswith("const"), used=used)


Field = Buffer | Pointer | Scalar
Layout = tuple[tuple[tuple[Field, int], ...], ...]
"""For each argument that the contract covers, its parameters with their offsets."""


def _fits(field: Field, param: Parameter) -> bool:
    if not isinstance(field, Scalar):
        return param.size == 8 and param.pointer is not False
    same_kind = param.type in (None, field.type) or bool(param.type and param.type.is_integer and field.type.is_integer)
    return not param.pointer and param.size == field.type.size and same_kind


def _choices(fields: Sequence[Field], param: Parameter) -> list[tuple[tuple[Field, int], ...]]:
    """Each way in which the first of the fields make up an argument."""
    if not param.struct:
        return [((fields[0], 0),)] if _fits(fields[0], param) else []
    choices, placed, end = [], [], 0
    for field in fields:
        # CUDA 13 aligns a map to 128 bytes, which shows in the struct that holds it.
        offset = end + -end % min(width(field), max(param.align or 0, MAP_BYTES // 2))
        end = offset + width(field)
        if end > param.size:
            break
        placed.append((field, offset))
        if end + -end % (param.align or max(width(member) for member, _ in placed)) == param.size:
            choices.append(tuple(placed))
    return choices


def lay_out(contract: Contract, signature: Signature) -> Layout:
    """The one way in which the contract's parameters fit. A struct's tail padding could also hold the next ones."""
    fields, params = contract.params, signature.params
    furthest = (0, 0)

    @cache
    def layouts(argument: int, field: int) -> list[Layout]:
        nonlocal furthest
        furthest = max(furthest, (argument, field))
        if field == len(fields):
            return [] if any(param.used for param in params[argument:]) else [()]
        if argument == len(params):
            return []
        choices = _choices(fields[field:], params[argument])
        if params[argument].struct and not params[argument].used and params[argument].size == 1:
            choices = choices if choices and layouts(argument + 1, field + 1) else [()]  # An empty struct.
        found = [(choice, *rest) for choice in choices for rest in layouts(argument + 1, field + len(choice))]
        return sorted(found, key=len, reverse=True)[:2]

    found = layouts(0, 0)
    if not found:
        raise _misfit(contract, signature, *furthest)
    if len(found) > 1 and len(found[0]) == len(found[1]):
        index = next(i for i, (a, b) in enumerate(zip(*found, strict=True)) if a != b)
        doubtful = max(found[0][index], found[1][index], key=len)[-1][0]
        message = f"`{doubtful.name}` may or may not be part of argument {index + 1} of `{signature.name}`"
        raise InputError(message, doubtful.span, "fill the padding at the end of each struct with fields of its size")
    return found[0]


def _misfit(contract: Contract, signature: Signature, argument: int, index: int) -> InputError:
    name, params = signature.name, signature.params
    listed = (f"{param.declared} of {param.size} bytes" if param.struct else param.declared for param in params)
    hint = f"the kernel takes ({', '.join(listed)})"
    if index == len(contract.params):
        missing = next(i for i in range(argument, len(params)) if params[i].used)
        message = f"`{name}` reads its argument {missing + 1} (`{params[missing].declared}`), which [params] lacks"
        return InputError(message, contract.params[-1].span if contract.params else contract.span, hint)
    field = contract.params[index]
    if argument == len(params):
        count = f"{len(params)} argument{'s' * (len(params) != 1)}"
        return InputError(f"`{name}` has {count}, and `{field.name}` is one too many", field.span, hint)
    param = params[argument]
    where = f"argument {argument + 1} of `{name}`"
    if param.struct:
        message = f"{where} is a struct of {param.size} bytes, and the fields from `{field.name}` on do not make that"
    else:
        given = f"of type {field.type}" if isinstance(field, Scalar) else "a buffer"
        taken = "a pointer" if param.pointer else f"of type `{param.declared}`"
        message = f"`{field.name}` is {given}, but {where} is {taken}"
    return InputError(message, field.span, hint)


def arguments(own: Signature, layout: Layout) -> tuple[Argument, ...]:
    placed = (*layout, *[()] * (len(own.params) - len(layout)))
    return tuple(
        Argument(param.size, tuple((field.name, offset) for field, offset in fields))
        for param, fields in zip(own.params, placed, strict=True)
    )


def struct_layouts(own: Signature, layout: Layout) -> list[str]:
    return [
        f"Argument {number} is a struct with {', '.join(f'`{field.name}` at byte {at}' for field, at in fields)}."
        for number, (param, fields) in enumerate(zip(own.params, layout, strict=False), 1)
        if param.struct and len(fields) > 1
    ]
