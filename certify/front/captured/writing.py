"""Writes a draft as the TOML that `certify check` reads."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce

from certify.diagnostics.spelling import show
from certify.front.captured.drafts import Alias, Draft, Region
from certify.front.captured.layouts import Layouts, moduli, placeholders
from certify.spec.captures import Memory, Path, Size, Value, as_expr
from certify.spec.expr import Call, Expr, Name, Number, walk
from certify.spec.types import PRED, TYPES

MOST_CELLS = (1 << 31) - 1
"""Of a tensor with a dynamic shape."""
_PLAIN_SHARED, _HINT, _LONGEST_LIST = 48 << 10, 16, 100


def contract(draft: Draft) -> str:
    return _Writer(draft).text()


class _Writer:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._layouts = draft, Layouts(draft.launch.path or Path())
        self._sizes, self._requires = conditions(draft)
        self._extents = draft.extents

    def text(self) -> str:
        draft, launch = self._draft, self._draft.launch
        keys: dict[str, object] = {
            "kernel": launch.code.entry,
            "grid": self._axes(launch.grid),
            "block": self._axes(launch.block),
            "shared": self._size(launch.shared),
            "large_shared": launch.large_shared and self._layouts.value(launch.shared) > _PLAIN_SHARED,
            "cluster": list(launch.cluster),
            "cooperative": launch.cooperative,
            "sizes": [*self._sizes, *(own.name for own in self._extents.names.values())],
            "requires": [*map(show, self._extents.definitions), *map(self._size, self._requires), *self._numbers()],
            "ensures": [self._clause(name, value) for name, value in draft.ensures.items()],
            "written": [f"{name}{self._list(placeholders(rank))} where 0 == 1" for name, rank in draft.unwritten],
        }
        lines = [f"{key} = {_toml(value)}" for key, value in keys.items() if value]
        params = (f"{name} = {json.dumps(self._parameter(own))}" for name, own in draft.params.items())
        return "\n".join([*lines, "", "[params]", *params, ""])

    def _size(self, size: Size) -> int | str:
        return size if isinstance(size, int) else show(self._extents(size))

    def _axes(self, sizes: Iterable[Size]) -> list[int | str]:
        axes = list(map(self._size, sizes))
        while axes[1:] and axes[-1] == 1:
            axes.pop()
        return axes

    def _list(self, sizes: Iterable[Size]) -> str:
        return f"[{', '.join(str(self._size(size)) for size in sizes)}]"

    def _clause(self, name: str, value: Expr) -> str:
        index = placeholders(len(self._draft.regions[name].memory.view.shape) or 1)
        return f"{name}{self._list(index)} ~= {self._size(value)}"

    def _parameter(self, own: Region | Alias | Value) -> str:
        if isinstance(own, Value):
            return own.type
        if isinstance(own, Alias):
            return f"same as {own.buffer}" + (f" + ({self._size(own.offset)})" if own.offset != 0 else "")
        memory, view = own.memory, own.memory.view
        words = [f"{own.direction} {own.type}{self._list(view.shape or (1,))}"]
        words += [f"strides {self._list(view.strides)}"] * (
            0 not in view.shape and not self._layouts.is_row_major(view)
        )
        words += [f"align {memory.align}"] * (memory.align != 256)
        words += [f"tensormap {list(memory.box)}"] * bool(memory.box) + [f"swizzle {memory.swizzle}"] * bool(
            memory.swizzle
        )
        if memory.state == "zeroed" and own.direction == "inout":
            words.append("zeroed")
        elif own.values and own.direction != "out":
            words.append(f"values {show(own.values.least, 7)}..{show(own.values.beyond, 7)}")
            words += [f"or {own.values.sentinel}"] * (own.values.sentinel is not None)
        elif view.type == "bool" and own.direction != "out":
            words.append("values 0..2")
        return " ".join(words + ["rewrite"] * (own.rewrite and own.direction == "out"))

    def _numbers(self) -> Iterator[str]:
        """A float that is not known, or that depends on the sizes, may be any."""
        for name, own in self._draft.params.items():
            if name in self._draft.spans:
                yield "{1} <= {0} <= {2}".format(name, *self._draft.spans[name])
            elif isinstance(own, Value) and own.type != "null":
                if isinstance(own.value, float):
                    yield from [f"{name} == {own.value}"] * (not math.isnan(own.value))
                elif isinstance(own.value, int) or TYPES[own.type].is_integer:
                    yield f"{name} == {self._size(own.value)}"


def _toml(value: object) -> str:
    """A long list gets a line for each item."""
    if not isinstance(value, list) or len(json.dumps(value)) <= _LONGEST_LIST:
        return json.dumps(value)
    return "[\n" + "".join(f"  {json.dumps(own)},\n" for own in value) + "]"


def names_in(sizes: Iterable[object]) -> set[str]:
    return {node.name for size in sizes if isinstance(size, Expr) for node in walk(size) if isinstance(node, Name)}


def conditions(draft: Draft) -> tuple[list[str], list[Expr]]:
    """The sizes of the inputs that bear on a launch, and what they meet."""
    launch = draft.launch
    if not (launch.path and launch.path.example):
        return [], []
    views = [own.view for own in launch.arguments if isinstance(own, Memory)]
    numbers = [own.value for own in launch.arguments if isinstance(own, Value)]
    used = names_in([*launch.grid, *launch.block, launch.shared, *numbers])
    used |= names_in(size for view in views for size in (*view.shape, *view.strides, view.offset))
    used |= names_in(
        end for own in draft.regions.values() if own.values for end in (own.values.least, own.values.beyond)
    )
    used = (used | names_in(draft.ensures.values())) & launch.path.example.keys()
    hinted = [_multiple(as_expr(n), _HINT) for n in launch.hinted]
    return limited(launch.path, used, [view.shape for view in views], hinted)


def limited(
    path: Path, used: set[str], shapes: Iterable[tuple[Size, ...]], more: Iterable[Expr] = ()
) -> tuple[list[str], list[Expr]]:
    """Some sizes with all that are tied to them, and the conditions under which tensors of these shapes are meant."""
    while tied := {name for test in path.requires if (own := names_in([test])) & used for name in own} - used:
        used = used | tied
    counts = [Name(name) for name in path.example if name in used] + [_product(own) for own in shapes if names_in(own)]
    small = (Call("<=", (count, Number(MOST_CELLS)), type=PRED) for count in counts)
    requires = dict.fromkeys([*(test for test in path.requires if names_in([test]) & used), *more, *small])
    return [name for name in path.example if name in used], _pruned(tuple(path.example.items()), tuple(requires))


def _product(shape: Iterable[Size]) -> Expr:
    return reduce(lambda a, b: Call("*", (a, b)), (as_expr(extent) for extent in shape if extent != 1))


@lru_cache(256)
def _pruned(example: tuple[tuple[str, int], ...], requires: tuple[Expr, ...]) -> list[Expr]:
    """The limits of each size stay, since the prover starts from those."""
    multiples = [_multiple(Name(name), step) for name, step in moduli(example, requires).items() if step > 1]
    limits = [test for test in requires if len(names_in([test])) == 1 and test not in multiples]
    rest = sorted((test for test in requires if len(names_in([test])) != 1), key=lambda test: len(list(walk(test))))
    layouts = Layouts(Path(dict(example), tuple(multiples)), -math.inf)
    return layouts.needed(rest, layouts.needed(limits, multiples))


def _multiple(size: Expr, step: int) -> Expr:
    return Call("==", (Call("%", (size, Number(step))), Number(0)), type=PRED)
