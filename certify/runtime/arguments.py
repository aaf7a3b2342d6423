"""Completes the arguments of a launch: sizes from the shapes of arrays, seeded random inputs, and their bytes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from certify.diagnostics.errors import InputError
from certify.machine.arithmetic.floats import encode
from certify.runtime.admission import (
    Array,
    check_rank,
    check_sizes,
    dtype_of,
    float_bits,
    footprint,
    is_present,
    sentinels,
    shape_at,
    strided,
    value_range,
)
from certify.spec.contract import Buffer, Contract, Parameter, Scalar
from certify.spec.evaluate import evaluate
from certify.spec.expr import Expr, Name, walk
from certify.spec.float_arguments import TooManyError, example, names_in, number
from certify.spec.ir import Argument
from certify.spec.targets import MAP_BYTES
from certify.spec.types import BF16, EIGHT_BIT_FLOATS


def infer_sizes(contract: Contract, given: Mapping[str, Any]) -> dict[str, int]:
    """The sizes that are given, and those that the shapes of the given arrays settle."""
    sizes = {name: given[name] for name in contract.size_names if name in given}
    check_sizes(contract, sizes)
    sizes = {name: int(value) for name, value in sizes.items()}
    extents: list[tuple[Expr, int]] = []
    for name, buffer in contract.buffers.items():
        if given.get(name) is not None:
            check_rank(buffer, given[name])
            extents += zip(buffer.shape, given[name].shape, strict=True)
    while found := next(filter(None, (_solve(extent, actual, sizes) for extent, actual in extents)), None):
        sizes |= found
    check_sizes(contract, sizes)
    return sizes


def random_arguments(
    contract: Contract, sizes: Mapping[str, int], given: Mapping[str, Any], seed: int
) -> dict[str, Any]:
    """`given` and `sizes`, with something that the contract allows for every other input."""
    check_sizes(contract, sizes)
    arguments = {**given, **sizes}
    for position, (name, param) in enumerate((contract.scalars | contract.buffers).items()):
        random = np.random.default_rng([seed, position])
        if name in arguments:
            continue
        if not isinstance(param, Buffer):
            arguments[name] = int(random.integers(64, 192)) / 128  # Exact in every float type.
        elif param.direction != "out" and is_present(param, sizes):
            shape = shape_at(param, sizes)
            try:
                arguments[name] = random_cells(param, math.prod(shape), sizes, random).reshape(shape)
                if param.strides and math.prod(shape):  # Cells at one address get one value.
                    view = strided(param, np.empty(footprint(param, sizes), np.uint8), sizes)
                    view[...] = arguments[name]
                    arguments[name] = view.copy()
            except (MemoryError, OverflowError, ValueError):
                message = f"`{name}`, a {param.type}{list(shape)}, does not fit in this machine's memory"
                raise InputError(message, param.span, "choose smaller sizes") from None
    types, asked = contract.floats, names_in(*contract.on_floats)
    wishes = {name: float_bits(contract.scalars[name], arguments[name]) for name in asked}
    with suppress(TooManyError):  # `admit` refuses what then stays wrong.
        allowed = example(contract.on_floats, types, wishes, fixed=given.keys()) or {}
        arguments |= {name: number(bits, types[name]) for name, bits in allowed.items() if name not in given}
    return arguments


def param_size(param: Parameter) -> int:
    return param.type.size if isinstance(param, Scalar) else MAP_BYTES if isinstance(param, Buffer) and param.box else 8


def pack(contract: Contract, arguments: Iterable[Argument], values: Mapping[str, int]) -> list[bytes]:
    """The bytes of each argument of an entry, from integers, bit patterns, addresses and maps. The rest are zero."""
    widths = {param.name: param_size(param) for param in contract.params}
    packed = []
    for argument in arguments:
        whole = sum(values.get(name, 0) % (1 << 8 * widths[name]) << 8 * offset for name, offset in argument.fields)
        packed.append((whole % (1 << 8 * argument.size)).to_bytes(argument.size, "little"))
    return packed


def _solve(extent: Expr, actual: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """The value of the one unknown size of an extent, where the extent grows evenly with it."""
    unknown = {node.name for node in walk(extent) if isinstance(node, Name)} - set(sizes)
    if len(unknown) != 1:
        return {}
    (name,) = unknown

    def at(value: int) -> int:
        return evaluate(extent, {**sizes, name: value})

    try:
        value = (actual - at(0)) // (at(1) - at(0))
        return {name: value} if at(value - 1) != at(value) == actual != at(value + 1) else {}
    except ZeroDivisionError:
        return {}


def _random_structs(buffer: Buffer, count: int, sizes: Mapping[str, int], random: np.random.Generator) -> Array:
    *outer, size = shape_at(buffer, sizes)
    rows = np.zeros((count // size, size), np.uint8)
    for field in buffer.fields:
        length = math.prod(shape_at(field, sizes)[len(outer) :])
        cells = random_cells(field, len(rows) * length, sizes, random).view(np.uint8)
        rows[:, field.start : field.start + length * field.type.size] = cells.reshape(len(rows), -1)
    return rows.reshape(-1)


def random_cells(buffer: Buffer, count: int, sizes: Mapping[str, int], random: np.random.Generator) -> Array:
    dtype = dtype_of(buffer.type)
    if buffer.zeroed or not count:
        return np.zeros(count, dtype)
    if buffer.fields:
        return _random_structs(buffer, count, sizes, random)
    if buffer.type == BF16:
        return (random.standard_normal(count, np.float32).view(np.uint32) >> 16).astype(dtype)
    if buffer.type in EIGHT_BIT_FLOATS:
        return encode(random.standard_normal(count), buffer.type)
    if buffer.type.is_float:
        return random.standard_normal(count, np.float64 if buffer.type.bits == 64 else np.float32).astype(dtype)
    (least, beyond), others = value_range(buffer, sizes), np.array(sentinels(buffer, sizes), dtype)
    room = max(beyond - least, 0) if buffer.distinct or beyond <= least else count
    ranged = min(count - count // 8, room) if others.size else count
    if ranged > room:
        wanted = f"{count} distinct values" if buffer.distinct else "values"
        raise InputError(f"`{buffer.name}` cannot hold {wanted} in {least}..{beyond}", buffer.span)
    if buffer.distinct or not ranged:
        offsets = random.choice(min(room, 1 << 62), ranged, replace=False)
        cells: Array = (offsets.astype(np.uint64) + np.uint64(least % (1 << 64))).astype(dtype)
    else:
        cells = random.integers(least, beyond, ranged, dtype)
    if others.size:
        cells = random.permutation(np.concatenate([cells, random.choice(others, count - ranged)]))
    return np.sort(cells) if buffer.sorted else cells
