"""Calls an ATen operation as C++ does: with all its arguments in the order of its schema."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

_OPTIONS = {torch.dtype: "dtype", torch.device: "device", torch.memory_format: "memory_format"}


def options(parts: Sequence[Any]) -> dict[str, Any]:
    """A `TensorOptions` of some others, and of types and devices."""
    found: dict[str, Any] = {}
    for part in parts:
        found |= part if isinstance(part, dict) else {} if part is ... else {_OPTIONS[type(part)]: part}
    return found


def aten_call(name: str, args: Sequence[Any]) -> Any:
    """An argument that was left out, or written `{}`, is an ellipsis."""
    given = list(args)
    while given and given[-1] is ...:
        given.pop()
    packet = getattr(torch.ops.aten, name)
    for overload in (getattr(packet, own) for own in packet.overloads()):
        if (bound := _bound(overload._schema, given)) is not None:
            return overload(*bound[0], **bound[1])
    raise TypeError(f"certify knows no form of `at::{name}` with these arguments")


def _bound(schema: Any, given: Sequence[Any]) -> tuple[list[Any], dict[str, Any]] | None:
    args, kwargs, formals = list[Any](), dict[str, Any](), list(schema.arguments)
    if any(formal.is_out for formal in formals):
        return None
    takes_options = any(formal.name == "pin_memory" for formal in formals)
    for value in given:
        if not formals:
            return None
        if isinstance(value, dict) or (takes_options and formals[0].name == "dtype" and type(value) in _OPTIONS):
            kwargs |= options([value])
            formals = [formal for formal in formals if formal.name not in ("dtype", "layout", "device", "pin_memory")]
            continue
        formal, kind = formals[0], str(formals.pop(0).type)
        value = ([] if kind.startswith("List") else None) if value is ... else value
        value = [value] if kind.startswith("List") and isinstance(value, int | torch.SymInt) and not formal.N else value
        if isinstance(value, torch.dtype) != (formal.name == "dtype") and value is not None:
            return None
        if formal.kwarg_only:
            kwargs[formal.name] = value
        else:
            args.append(value)
    try:
        return (args, kwargs) if torch._C._check_schema_allow_fake_script_object(schema, *args, **kwargs) else None
    except (RuntimeError, TypeError):
        return None
