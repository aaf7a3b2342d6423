"""Fits the parameters of a contract to the arguments of an entry, laying structs out by the rules of C."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from certify.diagnostics.errors import InputError
from certify.front.ptx.builder import Slot
from certify.front.ptx.names import Name, demangle
from certify.front.ptx.syntax import Function, Variable
from certify.front.source import Source, find_type
from certify.spec.contract import Buffer, Contract, Scalar
from certify.spec.ir import Param
from certify.spec.span import Span
from certify.spec.types import U8, Type, integer

_C_FLOATS = ("float", "double", "__half", "__nv_bfloat16")
_C_TYPES = {"bool": U8, "unsigned char": U8, "char": integer(8, True), "signed char": integer(8, True)} | {
    f"{'' if signed else 'unsigned '}{word}": integer(bits, signed)
    for word, bits in (("short", 16), ("int", 32), ("long", 64), ("long long", 64))
    for signed in (True, False)
}


@dataclass(frozen=True, slots=True)
class Parameter:
    """What is known of one argument of an entry."""

    name: str
    """In the PTX. Compilers do not keep the author's."""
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


@dataclass(frozen=True, slots=True)
class Signature:
    name: Name
    params: tuple[Parameter, ...]
    max_threads: int | None
    required_block: tuple[int, int, int] | None
    dynamic_shared: bool
    """The entry names an `extern __shared__` array."""
    span: Span


def signature(source: Source, entry: Function, dynamic: Sequence[str] = ()) -> Signature:
    assert entry.body
    name = demangle(entry.name)
    declared = name.params if name.params and len(name.params) == len(entry.params) else [None] * len(entry.params)
    plain = [term for i in entry.body.instructions() for term in i.operands if isinstance(term, str)]
    words = set(re.findall(r"[%$\w]+", " ".join(plain)))
    params = tuple(_parameter(v, c_type, v.name in words) for v, c_type in zip(entry.params, declared, strict=True))
    limit, required = (
        (*entry.tuning[key], 1, 1, 1)[:3] if key in entry.tuning else None for key in ("maxntid", "reqntid")
    )
    return Signature(
        name,
        params,
        limit[0] * limit[1] * limit[2] if limit else None,
        (required[0], required[1], required[2]) if required else None,
        not words.isdisjoint(dynamic),
        source.span(entry.line),
    )


def _c_type(spelling: str) -> Type | None:
    word = " ".join(word for word in spelling.split() if word not in ("const", "volatile", "restrict"))
    return _C_TYPES.get(word) or (find_type(word) if word in _C_FLOATS else None)


def _parameter(variable: Variable, c_type: str | None, used: bool) -> Parameter:
    name, size = variable.name, variable.size
    if c_type and not variable.array and size == 8 and re.search(r"[*&]", c_type):
        target = re.split(r"[*&][^*&]*$", c_type)[0]
        return Parameter(name, size, c_type, _c_type(target), True, target.endswith("const"), used=used)
    declared = c_type or f".{variable.type}" + f"[{variable.count}]" * variable.array
    known = _c_type(c_type) if c_type else None
    if variable.array and known is None:
        return Parameter(name, size, declared, None, False, struct=True, used=used)
    if "ptr" in variable.qualifiers:
        return Parameter(name, size, declared, None, True, used=used)
    type_ = known or find_type(variable.type)
    undecided = size == 8 and known is None and not (type_ and type_.is_float)
    return Parameter(name, size, declared, type_, None if undecided else False, used=used)


_Field = Buffer | Scalar
Layout = tuple[tuple[tuple[_Field, int], ...], ...]
"""For each argument that the contract covers, its parameters with their offsets."""


def _width(field: _Field) -> int:
    return 8 if isinstance(field, Buffer) else field.type.size


def _fits(field: _Field, param: Parameter) -> bool:
    if isinstance(field, Buffer):
        return param.size == 8 and param.pointer is not False
    same_kind = param.type in (None, field.type) or bool(param.type and param.type.is_integer and field.type.is_integer)
    return not param.pointer and param.size == field.type.size and same_kind


def _choices(fields: Sequence[_Field], param: Parameter, align: int) -> list[tuple[tuple[_Field, int], ...]]:
    """Each way in which the first of the fields make up an argument."""
    if not param.struct:
        return [((fields[0], 0),)] if _fits(fields[0], param) else []
    choices, placed, end = [], [], 0
    for field in fields:
        offset = end + -end % _width(field)
        end = offset + _width(field)
        if end > param.size:
            break
        placed.append((field, offset))
        if end + -end % align == param.size:
            choices.append(tuple(placed))
    return choices


def lay_out(contract: Contract, entry: Function, signature: Signature) -> Layout:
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
        choices = _choices(fields[field:], params[argument], entry.params[argument].alignment)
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
        given = "a buffer" if isinstance(field, Buffer) else f"of type {field.type}"
        taken = "a pointer" if param.pointer else f"of type `{param.declared}`"
        message = f"`{field.name}` is {given}, but {where} is {taken}"
    return InputError(message, field.span, hint)


def slots(entry: Function, layout: Layout) -> list[Slot]:
    padded = (*layout, *[()] * (len(entry.params) - len(layout)))
    return [
        Slot(variable, {offset: Param(field.name, 8 * _width(field)) for field, offset in placed}, fixed=True)
        for variable, placed in zip(entry.params, padded, strict=True)
    ]
