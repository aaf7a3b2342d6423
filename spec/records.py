"""Frozen dataclasses that are quick to define, since defining a class is much of a short check's time.

`dataclass` compiles six methods for each frozen class. Here it compiles only `__init__`, and the others are shared.
That nothing assigns to a field is left to mypy, which also makes a record quicker to build.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def record(cls: type[T], /) -> type[T]: ...
@overload
def record(*, eq: bool = True, kw_only: bool = False) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """As `dataclass(frozen=True, slots=True)`, but frozen only to mypy."""
    if cls is None:
        return partial(record, eq=eq, kw_only=kw_only)
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would work one out from the signature.
    cls = dataclass(cls, repr=False, eq=False, slots=True, kw_only=kw_only)
    if "__repr__" not in vars(cls):
        cls.__repr__ = _repr
    if eq:
        key = attrgetter(*(own.name for own in fields(cls) if own.compare))
        cls.__eq__ = lambda a, b: a is b or (key(a) == key(b) if b.__class__ is a.__class__ else NotImplemented)
        cls.__hash__ = lambda a: hash(key(a))
    return cls


def _repr(self: Any) -> str:
    shown = (f"{own.name}={getattr(self, own.name)!r}" for own in fields(self) if own.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
