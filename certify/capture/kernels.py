"""Reads the arguments of a CUDA kernel from the bytes that it is launched with."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from certify.capture.arrays import Array, example
from certify.capture.recorder import span_at
from certify.front.contracts.binding import Parameter, Signature
from certify.front.cuda.outline import outline
from certify.front.cuda.prototypes import declarator
from certify.front.ptx.reader import signatures
from certify.front.source import Source
from certify.spec.captures import Code
from certify.spec.span import NOWHERE, Span
from certify.spec.types import TYPES

_FORMATS = {"f16": "e", "f32": "f", "f64": "d"}
_POINTER = 8
_FIRST_LINE = r"\.entry\s+{}\b[\s\S]*?\.loc\s+(\d+)\s+(\d+)"

Resolve = Callable[[int], Array | None]
"""Gives the array that starts at an address."""


@dataclass
class Module:
    """The PTX of one file."""

    ptx: str
    sources: Sequence[str]
    assumptions: tuple[str, ...]

    @cached_property
    def _signatures(self) -> Mapping[str, Signature]:
        return {own.name.symbol: own for own in signatures(Source("", self.ptx))} if ".entry" in self.ptx else {}

    def kernel(self, entry: str) -> Kernel | None:
        if entry not in self.ptx or (signature := self._signatures.get(entry)) is None:
            return None
        found = (d.function for text in self.sources for d in outline(text) if "__global__" in d.head)
        lists = [params for name, params in filter(None, found) if name == signature.name.plain]
        unnamed: Sequence[Any] = [[]] * len(signature.params)
        written = next((own for own in lists if len(own) == len(signature.params)), unnamed)
        names = [(words and declarator(words).name) or f"arg{at}" for at, words in enumerate(written)]
        return Kernel(Code(str(signature.name), entry, self.ptx, self._span(entry), self.assumptions), signature, names)

    def _span(self, entry: str) -> Span:
        first = re.search(_FIRST_LINE.format(re.escape(entry)), self.ptx)
        file = first and re.search(rf'\.file\s+{first[1]}\s+"([^"]*)"', self.ptx)
        return span_at(file[1], int(first[2])) if first and file else NOWHERE


@dataclass
class Kernel:
    code: Code
    signature: Signature
    names: Sequence[str]

    def arguments(
        self, values: Sequence[bytes], resolve: Resolve, symbolic: Sequence[Any] = ()
    ) -> tuple[tuple[str, Any], ...]:
        """`symbolic` has what the first few stand for, or None. Raises ValueError."""
        if len(values) != len(self.names):
            raise ValueError(f"it takes {len(self.names)} arguments, and is given {len(values)}")
        meanings = [*symbolic, *[None] * len(values)]
        rows = zip(self.names, self.signature.params, values, meanings, strict=False)
        return tuple(
            argument for name, param, data, meant in rows for argument in _read(name, param, data, resolve, meant)
        )


def _read(name: str, param: Parameter, data: bytes, resolve: Resolve, meant: Any) -> Iterator[tuple[str, Any]]:
    if len(data) < param.size:
        raise ValueError(f"`{name}` takes {param.size} bytes, and is given {len(data)}")
    data = data[: param.size]
    if param.struct:
        yield from _fields(name, data if param.used else bytes(len(data)), param.align or 1, resolve)
        return
    number = int.from_bytes(data, "little", signed=bool(param.type and param.type.signed))
    array = resolve(number) if param.pointer is not False and number else None
    if array:
        yield name, _as_pointed_at(array, param)
    elif param.pointer and number and param.used:
        raise ValueError(f"`{name}` points into no tensor on the GPU; it may be on the CPU")
    elif param.pointer:
        yield name, ("null", 0)
    elif param.type and param.type.name in _FORMATS:
        value = struct.unpack(_FORMATS[param.type.name], data)[0]
        yield name, (param.type.name, value if meant is None or isinstance(meant, int | float) else meant * 1.0)
    else:
        type_ = param.type if param.type and param.type.is_integer else TYPES[f"u{8 * param.size}"]
        if hasattr(meant, "node") and not (example(meant) == number and type_.least <= meant <= type_.greatest):
            raise ValueError(f"`{name}` does not hold the size that it is given")
        yield name, (type_.name, meant if hasattr(meant, "node") else number)


def _as_pointed_at(array: Array, param: Parameter) -> Array:
    """Memory from `cudaMalloc` has no type of its own."""
    if array.type != "bytes":
        return array
    type_ = param.type or TYPES["u8"]
    return array._replace(type=type_.name, shape=(array.shape[0] // type_.size,), offset=array.offset // type_.size)


def _fields(name: str, data: bytes, align: int, resolve: Resolve) -> Iterator[tuple[str, Any]]:
    """Of a struct, whose own are not known: each pointer to an array, and between them plain words."""
    at, step = 0, min(align, 4)
    while at < len(data):
        is_wide = align >= _POINTER and at % _POINTER == 0
        if is_wide and (array := resolve(int.from_bytes(data[at : at + _POINTER], "little"))):
            yield f"{name}_{at}", array._replace(type="u8") if array.type == "bytes" else array
        else:
            size = _POINTER if is_wide else step
            yield f"{name}_{at}", (f"i{8 * size}", int.from_bytes(data[at : at + size], "little", signed=True))
        at += _POINTER if is_wide else step


class Addresses:
    """Finds the array that a pointer was taken from."""

    def __init__(self) -> None:
        self._arrays: list[tuple[int, int, Callable[[], Array]]] = []

    def add(self, address: int, size: int, describe: Callable[[], Array]) -> None:
        self._arrays.append((address, size, describe))

    def __call__(self, address: int) -> Array | None:
        inside = [own for own in reversed(self._arrays) if own[0] <= address < own[0] + max(own[1], 1)]
        exact = [own for own in inside if own[0] == address]
        if not inside:
            return None
        # Of two views with one start, either may be meant.
        start, _, describe = max(exact or inside, key=lambda own: own[1])
        array: Array = describe()
        if not (skipped := address - start):
            return array
        width = TYPES[array.type].size if array.type in TYPES else 1
        reach = 1 + sum((extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True))
        if skipped % width:
            raise ValueError("a pointer is to the middle of a cell")
        align = min(array.align, skipped & -skipped)
        return array._replace(
            shape=(reach - skipped // width,),
            strides=(1,),
            offset=array.offset + skipped // width,
            align=align,
            state="" if array.state == "fresh" else array.state,
            data=None,
        )


def reach_of(tensor: Any) -> int:
    """The bytes from its first cell to the end of its last."""
    steps = (((example(n) - 1) * example(stride)) for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int((1 + sum(steps)) * tensor.element_size()) if example(tensor.numel()) else 0
