"""Checks the arguments of a launch against the contract, since a proof says nothing of any others."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import Triple
from certify.runtime.maps import check_map
from certify.runtime.overlap import check_disjoint, check_pointers, in_place, on_device
from certify.spec.aliases import placed
from certify.spec.contract import Buffer, Contract, Scalar
from certify.spec.evaluate import evaluate, layout
from certify.spec.expr import Expr, Name, walk
from certify.spec.float_arguments import names_in, number
from certify.spec.float_arguments import value as value_of
from certify.spec.floats import infinity, to_bits
from certify.spec.ir import Kernel
from certify.spec.records import record
from certify.spec.targets import target as named_target
from certify.spec.types import BF16, E4M3, E5M2, Type

Array = NDArray[Any]
AS_PATTERNS = {BF16: "bfloat16", E4M3: "float8_e4m3fn", E5M2: "float8_e5m2"}
"""NumPy lacks these types, so their cells are bit patterns. PyTorch and ml_dtypes have them by these names."""


@record
class Launch:
    """A launch that the contract allows and the target can make."""

    sizes: dict[str, int]
    scalars: dict[str, int]
    """The bit patterns of the float arguments."""
    buffers: dict[str, Any]
    """The NumPy or CuPy arrays that were given. `out` buffers may be missing, and null ones are."""
    grid: Triple
    block: Triple
    shared: int
    in_place: tuple[str, ...] = ()
    """The buffers that are the one that they may alias."""


def admit(kernel: Kernel, arguments: Mapping[str, Any]) -> Launch:
    """Raises InputError at the first argument that the contract does not allow."""
    contract = kernel.contract
    names = dict.fromkeys([*contract.size_names, *contract.scalars, *contract.buffers, *contract.pointers])
    for name in arguments:
        if name not in names:
            raise InputError(f"{kernel.name} has no argument `{name}`", hint=f"it takes {', '.join(names)}")
    for name in names:
        if name not in arguments and name not in contract.buffers and name not in contract.pointers:
            raise InputError(f"{kernel.name} needs a value for `{name}`", contract.span)
    check_sizes(contract, {name: arguments[name] for name in contract.size_names})
    sizes = {name: int(arguments[name]) for name in contract.size_names}
    scalars = {name: float_bits(s, arguments[name]) for name, s in contract.scalars.items() if s.type.is_float}
    check_floats(contract, scalars)
    buffers = {}
    for name, buffer in contract.buffers.items():
        array = arguments.get(name)
        if not is_present(buffer, sizes):
            if array is not None:
                raise InputError(f"`{name}` is a null pointer at {_listed(sizes)}", buffer.span, "leave it out")
        elif array is not None:
            buffers[name] = check_buffer(buffer, array, sizes)
        elif buffer.direction == "out":
            shape_at(buffer, sizes)
        else:
            raise InputError(f"{kernel.name} needs an array for `{name}`", buffer.span)
        if buffer.box:
            check_map(buffer, sizes)
    check_conditions(contract, buffers, sizes)
    for pointer in contract.pointers.values():
        _evaluate(pointer.offset, sizes)
    check_pointers(contract, arguments, sizes)
    given = {name: arguments[name] for name in buffers}
    aliased = in_place(contract, given)
    check_disjoint(contract, given, aliased)
    for tie in placed(contract, aliased).requires[len(contract.requires) :]:
        if not _evaluate(tie, sizes):
            raise InputError(f"in place, both buffers need the same strides, and they differ{_at(sizes)}", tie.span)
    return Launch(sizes, scalars, buffers, *_configuration(kernel, sizes), aliased)


def dtype_of(type_: Type) -> np.dtype[Any]:
    return np.dtype(f"{'u' if type_ in AS_PATTERNS else type_.name[0]}{type_.size}")


def blank_byte(buffer: Buffer) -> int:
    """What fills an `out` buffer that was not given: zeros if it is partly written, else NaNs that show a gap."""
    return 0 if buffer.written else 0xFF


def on_host(array: Any) -> Array:
    result: Array = array.get() if on_device(array) else array
    return result


def is_present(buffer: Buffer, sizes: Mapping[str, int]) -> bool:
    return buffer.present is None or bool(_evaluate(buffer.present, sizes))


def shape_at(buffer: Buffer, sizes: Mapping[str, int]) -> tuple[int, ...]:
    for expr in (*buffer.shape, *(buffer.strides or ())):
        if (value := _evaluate(expr, sizes)) < 0:
            raise InputError(f"an extent or stride of `{buffer.name}` is {value} at {_listed(sizes)}", buffer.span)
    return layout(buffer, sizes)[0]


def footprint(buffer: Buffer, sizes: Mapping[str, int]) -> int:
    """The bytes from a buffer's first cell to the end of its last."""
    shape, strides = layout(buffer, sizes)
    last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    return (last + 1) * buffer.type.size if all(shape) else 0


def value_range(buffer: Buffer, sizes: Mapping[str, int]) -> tuple[int, int]:
    """The half-open range of an integer buffer's cells."""
    least, beyond = buffer.type.least, buffer.type.greatest + 1
    if buffer.values is None:
        return least, beyond
    return max(least, _evaluate(buffer.values[0], sizes)), min(beyond, _evaluate(buffer.values[1], sizes))


def sentinels(buffer: Buffer, sizes: Mapping[str, int]) -> list[int]:
    """The values that its cells may hold outside that range."""
    (least, beyond), values = value_range(buffer, sizes), (_evaluate(value, sizes) for value in buffer.sentinels)
    return [v for v in values if buffer.type.least <= v <= buffer.type.greatest and not least <= v < beyond]


def check_sizes(contract: Contract, sizes: Mapping[str, Any]) -> None:
    """Some sizes may still be missing, and the conditions on those are left for later."""
    for name, value in sizes.items():
        scalar = contract.scalars.get(name)
        if not isinstance(value, numbers.Integral):
            raise InputError(f"`{name}` must be an integer, not {value!r}", scalar.span if scalar else contract.span)
        if scalar and not scalar.type.least <= int(value) <= scalar.type.greatest:
            raise InputError(f"{name}={value} does not fit the parameter's type, {scalar.type}", scalar.span)
    for condition in contract.requires:
        names = [node.name for node in walk(condition) if isinstance(node, Name)]
        if set(names) <= set(sizes):
            involved = {name: int(sizes[name]) for name in names}
            if not _evaluate(condition, involved):
                raise InputError(f"the contract does not allow {_listed(involved)}", condition.span)


def check_floats(contract: Contract, bits: Mapping[str, int]) -> None:
    """They are tested as the kernel gets them, rounded to their types."""
    for condition in contract.on_floats:
        given = {name: number(bits[name], contract.floats[name]) for name in names_in(condition)}
        if not value_of(condition, given):
            shown = ", ".join(f"{name}={own:.9g}" for name, own in given.items())
            raise InputError(f"the contract does not allow {shown}", condition.span)


def check_rank(buffer: Buffer, array: Any) -> None:
    if not isinstance(array, np.ndarray) and not (on_device(array) and hasattr(array, "get")):
        raise InputError(f"`{buffer.name}` must be a NumPy or CuPy array, not {type(array).__name__}", buffer.span)
    if array.ndim != len(buffer.shape):
        message = f"`{buffer.name}` has {len(buffer.shape)} dimension(s), but the array's shape is {list(array.shape)}"
        raise InputError(message, buffer.span)


def _evaluate(expr: Expr, sizes: Mapping[str, int]) -> int:
    try:
        return evaluate(expr, sizes)
    except ZeroDivisionError:
        raise InputError(f"this divides by zero at {_listed(sizes)}", expr.span) from None


def _listed(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items()) or "any launch"


def _at(sizes: Mapping[str, int]) -> str:
    return f" at {_listed(sizes)}" if sizes else ""


def float_bits(scalar: Scalar, value: Any) -> int:
    if not isinstance(value, numbers.Real):
        raise InputError(f"`{scalar.name}` must be a number, not {value!r}", scalar.span)
    number, type_ = float(value), scalar.type
    sign = 1 << type_.bits - 1
    if math.isnan(number):
        return sign - 1
    magnitude = infinity(type_) if math.isinf(number) else to_bits(Fraction(abs(number)), type_)
    return magnitude | (sign if math.copysign(1, number) < 0 else 0)


def check_buffer(buffer: Buffer, array: Any, sizes: Mapping[str, int]) -> Any:
    check_rank(buffer, array)
    name, dtype, shape = buffer.name, dtype_of(buffer.type), shape_at(buffer, sizes)
    if buffer.type in AS_PATTERNS and array.dtype.name in (AS_PATTERNS[buffer.type], f"void{buffer.type.bits}"):
        array = array.view(dtype)
    if array.dtype.newbyteorder("=") != dtype:
        hint = (
            f"give its bit patterns as {dtype}" if buffer.type in AS_PATTERNS else f"convert it with .astype('{dtype}')"
        )
        raise InputError(f"`{name}` holds {buffer.type}, but the array holds {array.dtype}", buffer.span, hint)
    if array.shape != shape:
        message = f"`{name}` has the shape {list(shape)}{_at(sizes)}, but the array's is {list(array.shape)}"
        raise InputError(message, buffer.span)
    if on_device(array):
        _check_placement(buffer, array, sizes)
    else:
        array = array.astype(dtype, copy=False)
        _check_repeats(buffer, array, sizes)
    if array.size and any(b.values or b.distinct or b.zeroed or b.sorted for b in (buffer, *buffer.fields)):
        check_cells(buffer, on_host(array), sizes)
    return array


def _check_placement(buffer: Buffer, array: Any, sizes: Mapping[str, int]) -> None:
    """An array on the GPU is used where it lies. One on the host is copied to where the contract wants it."""
    shape, strides = layout(buffer, sizes)
    actual = [stride / array.itemsize for stride in array.strides]
    if array.size and any(n > 1 and a != s for n, a, s in zip(shape, actual, strides, strict=True)):
        shown = ", ".join(f"{stride:.15g}" for stride in actual)
        message = f"`{buffer.name}` has the strides {list(strides)}, in elements, but the array's are [{shown}]"
        raise InputError(message, buffer.span, "" if buffer.strides else "copy it with cupy.ascontiguousarray")
    address = array.data.ptr
    if address % buffer.align:
        message = f"`{buffer.name}` must be aligned to {buffer.align} bytes, but the array is to {address & -address}"
        raise InputError(message, buffer.span, "copy it, or prove the kernel with a smaller `align`")


def _check_repeats(buffer: Buffer, array: Array, sizes: Mapping[str, int]) -> None:
    """Where a view's strides put two cells at one address, they cannot differ."""
    if buffer.strides is None or buffer.direction == "out" or not array.size:
        return
    memory = np.empty(footprint(buffer, sizes), np.uint8)
    view = strided(buffer, memory, sizes)
    view[...] = array
    if view.tobytes() != array.tobytes():
        message = f"the strides of `{buffer.name}` put cells at one address{_at(sizes)}, but the array's differ"
        raise InputError(message, buffer.span)


def strided(buffer: Buffer, memory: Array, sizes: Mapping[str, int]) -> Array:
    """The cells of a buffer within its `footprint` of bytes."""
    shape, strides = layout(buffer, sizes)
    return np.ndarray(shape, dtype_of(buffer.type), memory, strides=[s * buffer.type.size for s in strides])


def check_cells(buffer: Buffer, array: Array, sizes: Mapping[str, int]) -> None:
    def cell(position: Any) -> str:
        return f"{buffer.name}{[int(i) for i in np.unravel_index(position, array.shape)]}"

    for field in (field for field in buffer.fields if field.values or field.distinct):
        shape = layout(field, sizes)[0]
        end = field.start + math.prod(shape[array.ndim - 1 :]) * field.type.size
        own = np.ascontiguousarray(array[..., field.start : end]).view(dtype_of(field.type))
        check_cells(field, own.reshape(shape), sizes)
    cells = array.reshape(-1)
    if buffer.zeroed and (wrong := np.flatnonzero(cells.view(f"u{cells.itemsize}"))).size:
        raise InputError(f"`{buffer.name}` must be zeroed, but {cell(wrong[0])} is {cells[wrong[0]]}", buffer.span)
    ranged = np.arange(0)
    if buffer.values or buffer.distinct:
        (least, beyond), others = value_range(buffer, sizes), sentinels(buffer, sizes)
        inside = (cells >= least) & (cells < beyond)
        if (wrong := np.flatnonzero(~inside & ~np.isin(cells, np.array(others, cells.dtype)))).size:
            allowed = " or ".join([f"{least}..{beyond}", *map(str, others)])
            message = f"{cell(wrong[0])} is {cells[wrong[0]]}, outside the contract's {allowed}"
            raise InputError(message, buffer.span, "the range leaves out its upper end")
        ranged = np.flatnonzero(inside) if buffer.distinct else ranged
    order = ranged[np.argsort(cells[ranged], kind="stable")]
    if (wrong := np.flatnonzero(cells[order[1:]] == cells[order[:-1]])).size:
        first, second = order[wrong[0]], order[wrong[0] + 1]
        message = f"`{buffer.name}` must be distinct, but {cell(first)} and {cell(second)} are both {cells[first]}"
        raise InputError(message, buffer.span)
    if buffer.sorted and (wrong := np.flatnonzero(cells[1:] < cells[:-1])).size:
        at = wrong[0]
        message = f"`{buffer.name}` must be sorted, but {cell(at)} is {cells[at]} and {cell(at + 1)} is {cells[at + 1]}"
        raise InputError(message, buffer.span)


def check_conditions(contract: Contract, arrays: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
    """`arrays` has every buffer that they read, apart from any that is null."""
    if not contract.conditions:
        return
    from certify.machine.contracts.conditions import unmet
    from certify.machine.contracts.expressions import Arguments, TooLarge
    from certify.machine.storage.host import flat_bits
    from certify.machine.storage.views import View

    given = (buffer for buffer in contract.tables if buffer.name in arrays)
    inputs = {b.name: flat_bits(b, View.of(b, sizes), on_host(arrays[b.name])).__getitem__ for b in given}
    try:
        finding = unmet(Arguments(contract, sizes, {}, inputs, budget=1 << 32))
    except TooLarge:
        raise InputError(f"the conditions on cells are too many to check{_at(sizes)}", contract.span) from None
    if finding:
        raise InputError(finding.message, finding.span)


def _configuration(kernel: Kernel, sizes: Mapping[str, int]) -> tuple[Triple, Triple, int]:
    contract, target = kernel.contract, named_target(kernel.target)

    def within(what: str, value: int, least: int, most: int, expr: Expr) -> int:
        if not least <= value <= most:
            message = f"{what} is {value}{_at(sizes)}, but it must be from {least} to {most} on {target.name}"
            raise InputError(message, expr.span if expr.span.file else contract.span)
        return value

    def triple(what: str, extents: tuple[Expr, Expr, Expr], limits: Triple) -> Triple:
        axes = zip("xyz", extents, limits, strict=True)
        x, y, z = (within(f"{what}.{axis}", _evaluate(e, sizes), 1, most, e) for axis, e, most in axes)
        return x, y, z

    grid, block = triple("grid", contract.grid, target.grid), triple("block", contract.block, target.block)
    within("the number of threads", math.prod(block), 1, kernel.max_threads or target.threads, contract.block[0])
    if kernel.required_block not in (None, block):
        raise InputError(f"the kernel wants a block of {kernel.required_block}, not {block}", contract.block[0].span)
    for axis, extent, blocks, expr in zip("xyz", grid, contract.cluster, contract.grid, strict=True):
        if extent % blocks:
            message = f"grid.{axis} is {extent}{_at(sizes)}, but it must be a multiple of the cluster's {blocks}"
            raise InputError(message, expr.span if expr.span.file else contract.span)
    static = sum(array.size or 0 for array in kernel.arrays if array.space == "shared")
    is_large = contract.large_shared or (target.suffix == "a" and static > target.shared)
    most = target.shared if not is_large else target.large_shared if target.is_known else 2**31 - 1
    room = max(most - static, 0)
    return grid, block, within("dynamic shared memory", _evaluate(contract.shared, sizes), 0, room, contract.shared)
