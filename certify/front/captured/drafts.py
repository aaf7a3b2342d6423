"""Works out from a captured launch what each of its arguments is to the kernel."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cache
from typing import Literal

from certify.diagnostics.errors import InputError
from certify.front.captured.extents import Extents
from certify.front.captured.layouts import reach, share_cells
from certify.front.cuda.prototypes import Use, uses
from certify.front.ptx.syntax import parse
from certify.front.source import Source
from certify.spec.captures import Code, Launch, Memory, Size, Value, View, as_expr
from certify.spec.evaluate import evaluate
from certify.spec.expr import Call, Expr
from certify.spec.records import record
from certify.spec.targets import MAP_BYTES
from certify.spec.types import TYPES, Type

_TAKEN = re.compile(r"in|not|and|or|if|else|where|inf|null|(i|k|extent)\d+")


@record
class Range:
    """What the cells of an integer buffer hold."""

    least: Expr
    beyond: Expr
    sentinel: int | None = None


@record
class Region:
    """A buffer of a contract."""

    memory: Memory
    direction: Literal["in", "out", "inout"]
    is_read: bool
    is_written: bool
    rewrite: bool = False
    values: Range | None = None
    has_room: bool = False
    """It is a workspace, and the cells that the launch leaves alone are taken never to be read."""

    @property
    def type(self) -> Type:
        return stored(self.memory.view.type)


@record
class Alias:
    """A pointer into an earlier buffer."""

    buffer: str
    offset: Size


@record
class Draft:
    launch: Launch
    params: Mapping[str, Region | Alias | Value]
    ensures: Mapping[str, Expr] = field(default_factory=dict)
    """By buffer, over `placeholders` and over the reals."""
    spans: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The least and the greatest value of each number that varies between launches which this stands for."""
    assumptions: tuple[str, ...] = ()

    @property
    def regions(self) -> dict[str, Region]:
        return {name: own for name, own in self.params.items() if isinstance(own, Region)}

    @property
    def unwritten(self) -> list[tuple[str, int]]:
        """The buffers that start undefined and are only read, each with its number of axes."""
        left = ((name, own) for name, own in self.regions.items() if own.direction == "out" and not own.is_written)
        return [(name, len(own.memory.view.shape) or 1) for name, own in left]

    @property
    def example(self) -> Mapping[str, int]:
        return self.launch.path.example if self.launch.path else {}

    @property
    def extents(self) -> Extents:
        return Extents((extent for own in self.regions.values() for extent in own.memory.view.shape), self.example)

    def with_region(self, name: str, region: Region) -> Draft:
        return replace(self, params={**self.params, name: region})


def stored(type_: str) -> Type:
    """Raises InputError."""
    if type_ not in (*TYPES, "bool", "bytes"):
        raise InputError(f"contracts have no type {type_}")
    return TYPES.get(type_, TYPES["u8"])


def draft(launch: Launch) -> Draft:
    """Raises InputError."""
    example = launch.path.example if launch.path else {}
    names = _names([own.name for own in launch.arguments], example)
    params: dict[str, Region | Alias | Value] = {}
    pointers: list[tuple[str, Memory, Use]] = []
    for name, argument, use in zip(names, launch.arguments, _uses(launch), strict=True):
        params[name] = _region(argument, [use]) if isinstance(argument, Memory) else argument
        pointers += [(name, argument, use)] if isinstance(argument, Memory) else []
    for group in _overlapping(pointers, example):
        params |= _joined(group)
    return Draft(launch, params)


def written(launch: Launch) -> set[int]:
    """The allocations that it may write."""
    memory = [own.view.node for own in launch.arguments if isinstance(own, Memory)]
    try:
        pairs = zip(launch.arguments, _uses(launch), strict=True)
        return {own.view.node for own, use in pairs if isinstance(own, Memory) and use.written}
    except InputError:
        return set(memory)


def _names(given: Sequence[str], sizes: Mapping[str, int]) -> list[str]:
    names: list[str] = []
    for name in (re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) for name in given):
        while name in names or name in sizes or _TAKEN.fullmatch(name):
            name += "_"
        names.append(name)
    return names


@cache
def _entry_uses(code: Code) -> tuple[list[tuple[int, Use]], Use]:
    entry = parse(Source(code.name, code.ptx)).functions[code.entry]
    found = uses(entry)
    return [(param.size, found[param.name]) for param in entry.params], found[""]


def _uses(launch: Launch) -> Iterator[Use]:
    """A guess, which the proof of `bounds` checks. The fields of a struct all get the struct's."""
    params, lost = _entry_uses(launch.code)
    at = filled = 0
    for argument in launch.arguments:
        if at == len(params):
            raise InputError(f"`{launch.code.name}` takes fewer arguments than it is given")
        size, use = params[at]
        is_traced = use.read or use.written
        yield Use(use.read or lost.read, use.written or (lost.written and not is_traced))
        is_pointer = isinstance(argument, Memory) or argument.type == "null"
        filled += MAP_BYTES if getattr(argument, "box", ()) else 8 if is_pointer else TYPES[argument.type].size  # type: ignore[union-attr]
        at, filled = (at + 1, 0) if filled >= size else (at, filled)


def _region(memory: Memory, uses: Sequence[Use]) -> Region:
    is_read, is_written = any(use.read for use in uses), any(use.written for use in uses)
    if memory.state == "fresh" and (is_read or is_written):
        return Region(memory, "out", is_read, is_written)
    return Region(memory, "inout" if is_written else "in", is_read, is_written)


def _overlapping(
    pointers: Sequence[tuple[str, Memory, Use]], example: Mapping[str, int]
) -> Iterator[list[tuple[str, Memory, Use]]]:
    """Those of one allocation, where one that is written may meet another."""
    for allocation in dict.fromkeys(memory.view.node for _, memory, _ in pointers):
        group = [own for own in pointers if own[1].view.node == allocation]
        pairs = ((a, b) for a in group for b in group if a is not b and a[2].written)
        if any(share_cells(a[1].view, b[1].view) for a, b in pairs):
            yield sorted(group, key=lambda own: evaluate(as_expr(own[1].view.offset), example))


def _joined(group: Sequence[tuple[str, Memory, Use]]) -> dict[str, Region | Alias]:
    """One buffer: their common view, or else all the cells from the first of any to the last."""
    (name, first, _), views = group[0], [memory.view for _, memory, _ in group]
    if len({view.type for view in views}) > 1 or any(memory.box for _, memory, _ in group):
        raise InputError(f"`{name}` and `{group[1][0]}` overlap, and do not hold cells of one type")
    offsets = [_minus(view.offset, first.view.offset) for view in views]
    if len(set(views)) > 1:
        ends = [_plus(offset, reach(view)) for offset, view in zip(offsets, views, strict=True)]
        end = max(ends) if all(isinstance(own, int) for own in ends) else Call("max", tuple(map(as_expr, ends)))  # type: ignore[type-var]
        first = replace(first, view=View(first.view.node, first.view.type, (end,), (1,), first.view.offset))
        first = replace(first, state="" if first.state == "fresh" else first.state)
    aliases = {own: Alias(name, offset) for (own, _, _), offset in zip(group[1:], offsets[1:], strict=True)}
    return {name: _region(first, [use for _, _, use in group]), **aliases}


def _plus(a: Size, b: Size) -> Size:
    return a + b if isinstance(a, int) and isinstance(b, int) else Call("+", (as_expr(a), as_expr(b)))


def _minus(a: Size, b: Size) -> Size:
    return 0 if a == b else a - b if isinstance(a, int) and isinstance(b, int) else Call("-", (as_expr(a), as_expr(b)))


def definitions(draft: Draft) -> dict[str, Expr]:
    """Each size of its contract that is no size of an input, in terms of those."""
    values = {name: own for name, own in draft.params.items() if isinstance(own, Value) and own.type in TYPES}
    integers = {name: as_expr(own.value) for name, own in values.items() if TYPES[own.type].is_integer}  # type: ignore[arg-type]
    return integers | {name.name: extent for extent, name in draft.extents.names.items()}


def example_of(draft: Draft, sizes: Mapping[str, int] | None = None) -> dict[str, int]:
    """The value of each size of its contract, at these sizes of the inputs or else at those that were seen."""
    given = draft.example if sizes is None else sizes
    return {**given, **{name: evaluate(size, given) for name, size in definitions(draft).items()}}
