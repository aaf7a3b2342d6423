"""Writes the tensor-core instructions and asynchronous copies in PTX."""

from __future__ import annotations

from collections.abc import Sequence

from certify.emit.ptx_ops import Operations
from certify.emit.ptx_text import PtxValue, Text
from certify.spec import ir
from certify.spec.fragments import Fragment
from certify.spec.tensor.warpgroups import depth
from certify.spec.types import F16, F32, Type

_GROUPS = {"copies": "cp.async.{}_group", "bulk": "cp.async.bulk.{}_group", "products": "wgmma.{}_group.sync.aligned"}


def write(
    ops: Operations,
    s: ir.Compound | ir.Commit | ir.Wait | ir.GroupFence | ir.Registers,
    dsts: Sequence[PtxValue],
    args: Sequence[PtxValue],
    guard: str,
) -> None:
    """`args` are in the order of `ir.reads`."""
    text = ops.text
    if text.is_before_ampere:
        raise text.refusal(f"this instruction cannot be emitted for {text.target}", "it needs sm_80 or later")
    match s:
        case ir.FragmentLoad():
            opcode = f"wmma.load.{s.fragment.role if s.fragment.layout else 'c'}.{_tile(s)}"
            text.write(opcode, _braces(text, dsts), text.address(args[0], s.offset), args[1], guard=guard)
        case ir.FragmentStore():
            where, values = text.address(args[0], s.offset), _braces(text, args[2:])
            text.write(f"wmma.store.d.{_tile(s)}", where, values, args[1], guard=guard)
        case ir.Product():
            cuts = len(s.a), len(s.a) + len(s.b)
            groups = dsts, args[: cuts[0]], args[cuts[0] : cuts[1]], args[cuts[1] :]
            text.write(_product(*s.fragments, s.saturates), *(_braces(text, group) for group in groups), guard=guard)
        case ir.MatrixLoad():
            opcode = f"ldmatrix.sync.aligned.m8n8.x{len(dsts)}{'.trans' * s.transposed}.shared.b16"
            text.write(opcode, _braces(text, dsts), text.address(args[0], s.offset), guard=guard)
        case ir.MatrixStore():
            opcode = f"stmatrix.sync.aligned.m8n8.x{len(s.values)}{'.trans' * s.transposed}.shared.b16"
            text.write(opcode, text.address(args[0], s.offset), _braces(text, args[1:]), guard=guard)
        case ir.Copy():
            places = text.address(args[0], s.target_offset), text.address(args[1], s.source_offset)
            taken = [] if args[2].known == s.size else [args[2]]
            text.write(f"cp.async.{s.cache}.shared.global", *places, str(s.size), *taken, guard=guard)
        case ir.Commit():
            text.write(_GROUPS[s.group].format("commit"), guard=guard)
        case ir.Wait():
            text.write(_GROUPS[s.group].format("wait") + ".read" * s.reads, str(s.pending), guard=guard)
        case ir.GroupProduct():
            _group_product(text, s, dsts, args, guard)
        case ir.GroupFence():
            text.write("wgmma.fence.sync.aligned", guard=guard)
        case ir.Registers():
            text.write(f"setmaxnreg.{'inc' if s.more else 'dec'}.sync.aligned.u32", str(s.count), guard=guard)


def _group_product(
    text: Text, s: ir.GroupProduct, sums: Sequence[PtxValue], args: Sequence[PtxValue], guard: str
) -> None:
    sides, count = (s.a, s.b), len(s.a.values)
    types = ".".join([_element(s.type, False), *(_element(side.type, True) for side in sides)])
    opcode = f"wgmma.mma_async.sync.aligned.m64n{s.columns}k{depth(s.a.type)}{'.satfinite' * s.saturates}.{types}"
    scales = ["-1" if side.negated else "1" for side in sides if side.type.is_float]
    turns = [str(int(side.transposed)) for side in sides if side.type.bits == 16 and len(side.values) == 1]
    factors = text.vector(args[:count]), text.register(args[count])
    text.write(opcode, _braces(text, sums), *factors, text.register(args[count + 1]), *scales, *turns, guard=guard)


def _element(type_: Type, is_factor: bool) -> str:
    return "tf32" if is_factor and type_ == F32 else type_.name.replace("i", "s")


def _shape(fragment: Fragment) -> str:
    return "m{}n{}k{}".format(*fragment.shape)


def _tile(s: ir.FragmentLoad | ir.FragmentStore) -> str:
    space = "" if s.space == "generic" else f".{s.space}"
    return f"sync.aligned.{s.layout}.{_shape(s.fragment)}{space}.{s.fragment.type}"


def _product(a: Fragment, b: Fragment, c: Fragment, d: Fragment, saturates: bool) -> str:
    if a.opaque:
        factors = "" if a.type == F16 else f".{a.type}.{b.type}"
        return f"wmma.mma.sync.aligned.{a.layout}.{b.layout}.{_shape(a)}.{d.type}{factors}.{c.type}"
    types = (_element(f.type, bool(f.layout)) for f in (d, a, b, c))
    return f"mma.sync.aligned.{_shape(a)}.row.col{'.satfinite' * saturates}.{'.'.join(types)}"


def _braces(text: Text, values: Sequence[PtxValue]) -> str:
    return f"{{{', '.join(text.register(value).text for value in values)}}}"
