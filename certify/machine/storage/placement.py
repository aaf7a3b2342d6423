"""Gives each buffer and array an address that has the alignment promised for it, and no more."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import gcd

from certify.machine.storage.memory import Region
from certify.machine.storage.views import View
from certify.spec import ir
from certify.spec.evaluate import evaluate
from certify.spec.ir import Access, Assign, Kernel, Operand, Param, Space, walk
from certify.spec.tensor.warpgroups import ADDRESSES
from certify.spec.types import U8, U64, Type

WINDOWS: dict[Space, int] = {"global": 0, "shared": 0x7D << 56, "local": 0x7E << 56, "const": 0x7F << 56}
RANK_SHIFT = 24
"""In a cluster, a shared address has the rank of its block from this bit up."""
_RESERVED = 1024


def place(kernel: Kernel, sizes: Mapping[str, int], distributed: bool = False) -> list[Region]:
    """Regions lie far apart. A buffer starts just short of a multiple of 2 ** 32, so that a lost carry shows."""
    statements = list(walk(kernel.body))
    accesses = {(place.space, type_.size) for s in statements for place, type_ in _accessed(s) if type_}

    def unit(space: Space, *limits: int) -> int:
        spaces = (space, "generic", "cluster") if space == "shared" else (space, "generic")
        return min(*limits, *(size for own, size in accesses if own in spaces))

    regions: list[Region] = []
    buffers = list(kernel.contract.buffers.values())
    for number, buffer in enumerate(buffers, 1):
        view, type_ = View.of(buffer, sizes), buffer.type
        group = [other for other in buffers if (other.shares or other.name) == (buffer.shares or buffer.name)]
        align = max(other.align for other in group)
        base = 0 if view.null else (buffers.index(group[0]) + 1 << 52) - align
        size, grain = view.extent * type_.size, unit("global", type_.size, align)
        region = Region(number, buffer.name, "global", type_, view, size, base, align, grain, buffer, buffer.span)
        regions.append(replace(region, shared=len(group) > 1))
    used = _element_types(kernel)
    for array in kernel.arrays:
        number = len(regions) + 1
        size = max(evaluate(kernel.contract.shared, sizes), 0) if array.size is None else array.size
        type_ = array.type if array.type and array.type.size > 1 else used.get(array.name, array.type or U8)
        align, past = array.likely or (array.align, array.past)
        base = (number << (52 if array.space == "global" else 20)) + align + past
        view, grain = (
            View((size // type_.size,), (1,)),
            unit(array.space, (type_.half or type_).size, gcd(align, past)),
        )
        regions.append(Region(number, array.name, array.space, type_, view, size, base, align, grain, None, array.span))
    if any(isinstance(s, ir.Issued) for s in statements):
        return _packed(regions, ADDRESSES)
    return _packed(regions, 1 << RANK_SHIFT - 2) if distributed else regions


def _packed(regions: list[Region], limit: int) -> list[Region]:
    """With the shared arrays below a limit, if they fit, and as far apart as that allows."""
    shared = [region for region in regions if region.space == "shared"]
    gap = max(limit - _RESERVED - sum(own.size + 2 * own.align for own in shared), 0) // max(len(shared), 1)
    end, bases = _RESERVED, {}
    for own in shared:
        bases[own] = end + (own.base - end) % (2 * own.align)
        end = bases[own] + own.size + gap
    return [replace(own, base=bases[own]) if own in bases else own for own in regions]


def _accessed(s: ir.Statement) -> Iterator[tuple[ir.Place, Type | None]]:
    """Where a statement goes in memory, and the type of the pieces that it takes apart there, if it has one."""
    if isinstance(s, Access):
        yield ir.Place(s.space, s.address), s.type
    elif isinstance(s, ir.Setup | ir.Signal | ir.Await):
        yield s.barrier, U64
    elif isinstance(s, ir.BulkCopy):
        sides = s.source, s.target
        type_ = next((side.map.type for side in sides if isinstance(side, ir.Box)), s.type if s.reduce else None)
        yield from ((ir.Place("global", own.map.address) if isinstance(own, ir.Box) else own, type_) for own in sides)


def allocations(regions: Sequence[Region]) -> Iterator[tuple[Region, list[Region]]]:
    """Each buffer that has memory of its own, made as long as any of the buffers that lie there, and all of those."""
    for owner in regions:
        if owner.buffer and not owner.buffer.shares:
            views = [owner, *(region for region in regions if region.buffer and region.buffer.shares == owner.name)]
            yield replace(owner, size=max(view.size for view in views)), views


def fields(region: Region, sizes: Mapping[str, int]) -> Iterator[Region]:
    for own in region.buffer.fields if region.buffer else ():
        yield replace(region, name=own.name, type=own.type, view=View.of(own, sizes), buffer=own, whole=region)


def _element_types(kernel: Kernel) -> dict[str, Type]:
    """PTX declares arrays as bytes. Findings count in the narrowest type with which the code goes to each."""
    names = {array.name for array in kernel.arrays}
    points: dict[Operand, str] = {Param(name, bits): name for name in names for bits in (32, 64)}
    types: dict[str, Type] = {}
    for statement in walk(kernel.body) if names else ():
        if isinstance(statement, Assign):
            found = [points[arg] for arg in statement.args if points.get(arg)]
            points[statement.dst] = found[0] if found else ""
        for place, whole in _accessed(statement):
            if whole and (name := points.get(place.address)):
                type_ = whole.half or whole
                types[name] = min(types.get(name, type_), type_, key=lambda t: (t.size, not t.is_float))
    return types
