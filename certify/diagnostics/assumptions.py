"""Lists what every verdict on a kernel takes for granted."""

from __future__ import annotations

from collections.abc import Iterator

from certify.diagnostics.spelling import listed, ranges, show, spelt, stated, values
from certify.spec.contract import Buffer
from certify.spec.expr import Number
from certify.spec.ir import Await, Kernel, Signal, walk
from certify.spec.targets import ADDRESS_BITS


def assumptions(kernel: Kernel) -> Iterator[str]:
    contract = kernel.contract
    shared = "" if contract.shared == Number(0) else f", with {show(contract.shared)} bytes of dynamic shared memory"
    yield f"the launch is a grid of {listed(contract.grid)} blocks of {listed(contract.block)} threads{shared}"
    if contract.cluster != (1, 1, 1):
        yield f"the blocks are launched in clusters of {list(contract.cluster)}"
    if contract.cooperative:
        yield "the launch is cooperative, so all its blocks run at once"
    if contract.in_order:
        yield "no block starts before those with lower numbers, which CUDA does not promise"
    if contract.large_shared:
        yield "the host opts in to more than 48 KiB of shared memory"
    if contract.requires:
        yield f"the sizes meet {'; '.join(map(show, contract.requires))}"
    for buffer in contract.buffers.values():
        yield _buffer(buffer)
        yield from map(_field, buffer.fields)
    if contract.on_floats:
        yield f"the float arguments meet {'; '.join(map(show, contract.on_floats))}"
    if contract.conditions:
        yield f"at launch, the cells meet {'; '.join(map(stated, contract.conditions))}"
    yield from (f"`{name}` is the {spelt(pointer)}" for name, pointer in contract.pointers.items())
    otherwise = "otherwise " * any(buffer.may_alias for buffer in contract.buffers.values())
    yield f"the buffers do not {otherwise}overlap, have no negative extent, and start below address 2^{ADDRESS_BITS}"
    yield f"the target is {kernel.target}"
    if any(formula.real for formula in contract.ensures):
        yield "over the reals, inputs are finite, rounding is ignored, and the formula is defined"
    for formula in contract.ensures:
        if formula.place and formula.names:
            yield f"the formula for `{formula.buffer}{listed(formula.place.index)}` is for {ranges(formula)}"
    yield from kernel.assumptions
    signals = [s for s in walk(kernel.body) if isinstance(s, Signal | Await)]
    if any(s.barrier.space == "cluster" for s in signals) and any(s.scope == "block" for s in signals):
        yield "a thread's reads are over once it arrives at another block's mbarrier, even with the scope of one block"


def _field(field: Buffer) -> str:
    cells = f", with {values(field)}" if field.values else ""
    place = f"from byte {field.start} of each struct"
    return f"`{field.name}` is {field.type}{listed(field.shape)}, {place}{cells}{', distinct' * field.distinct}"


def _buffer(buffer: Buffer) -> str:
    parts = [
        f"`{buffer.name}` is {buffer.direction} {buffer.type}{listed(buffer.shape)}",
        f"aligned to {buffer.align} bytes",
    ]
    if buffer.strides:
        parts.append(f"with strides {listed(buffer.strides)}")
    if buffer.box:
        swizzle = f" and a swizzle of {buffer.swizzle} bytes" * bool(buffer.swizzle)
        parts.append(f"passed as a tensor map with boxes of {list(buffer.box)}{swizzle}")
    if buffer.values:
        parts.append(f"with {values(buffer)}")
    parts += [word for word in ("distinct", "sorted", "zeroed") if getattr(buffer, word)]
    if buffer.written:
        parts.append(f"written at [{', '.join(buffer.written.names)}] where {show(buffer.written.condition)}")
    if buffer.present:
        parts.append(f"null unless {show(buffer.present)}")
    if buffer.may_alias:
        parts.append(f"and either a buffer of its own or exactly `{buffer.may_alias}`")
    return ", ".join(parts)
