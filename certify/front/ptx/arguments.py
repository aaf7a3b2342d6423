"""Reads what a PTX entry says of its arguments."""

from __future__ import annotations

import re
from collections.abc import Sequence

from certify.front.binding import Layout, Parameter, Signature, number_type, pointer_parameter, width
from certify.front.names import demangle
from certify.front.ptx.builder import Slot
from certify.front.ptx.syntax import Function, Variable
from certify.front.source import Source, find_type
from certify.spec.ir import Param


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


def _parameter(variable: Variable, c_type: str | None, used: bool) -> Parameter:
    name, size = variable.name, variable.size
    if c_type and not variable.array and size == 8 and (pointer := pointer_parameter(name, c_type, used)):
        return pointer
    declared = c_type or f".{variable.type}" + f"[{variable.count}]" * variable.array
    known = number_type(c_type) if c_type else None
    if variable.array and known is None:
        return Parameter(name, size, declared, None, False, struct=True, used=used, align=variable.alignment)
    if "ptr" in variable.qualifiers:
        return Parameter(name, size, declared, None, True, used=used)
    type_ = known or find_type(variable.type)
    undecided = size == 8 and known is None and not (type_ and type_.is_float)
    return Parameter(name, size, declared, type_, None if undecided else False, used=used)


def slots(entry: Function, layout: Layout) -> list[Slot]:
    padded = (*layout, *[()] * (len(entry.params) - len(layout)))
    return [
        Slot(variable, {offset: Param(field.name, 8 * width(field)) for field, offset in placed}, fixed=True)
        for variable, placed in zip(entry.params, padded, strict=True)
    ]
