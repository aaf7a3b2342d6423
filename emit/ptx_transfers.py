"""Writes mbarriers, bulk copies, and what else reaches across a cluster or a grid, in PTX."""

from __future__ import annotations

from collections.abc import Callable

from certify.emit.ptx_memory import SCOPES, SPACES, atomic_type, dotted, opposite
from certify.emit.ptx_text import PtxValue, Text
from certify.spec import ir

Statement = ir.Setup | ir.SetupFence | ir.Signal | ir.Await | ir.ProxyFence | ir.Peer | ir.BulkCopy | ir.WideBarrier
Values = Callable[[ir.Operand], PtxValue]


def write(text: Text, s: Statement, value: Values, guard: str) -> None:
    match s:
        case ir.Setup():
            opcode = dotted("mbarrier", "init" if s.count else "inval", SPACES[s.barrier.space], "b64")
            text.write(opcode, _at(text, s.barrier, value), *map(value, filter(None, [s.count])), guard=guard)
        case ir.SetupFence():
            text.write("fence.mbarrier_init.release.cluster", guard=guard)
        case ir.Signal():
            _signal(text, s, value, guard)
        case ir.Await():
            _await(text, s, value, guard)
        case ir.ProxyFence():
            only = "" if len(s.spaces) > 1 else s.spaces[0].replace("shared", "shared::cta")
            text.write(dotted("fence.proxy.async", only), guard=guard)
        case ir.Peer():
            opcode = dotted("mapa", "shared::cluster" * (s.dst.bits == 32), f"u{s.dst.bits}")
            text.write(opcode, value(s.dst), text.register(value(s.address)), value(s.rank), guard=guard)
        case ir.BulkCopy():
            _copy(text, s, value, guard)
        case ir.WideBarrier(scope="cluster"):
            text.write(dotted("barrier.cluster", s.half, "relaxed" * s.relaxed, "aligned" * s.aligned), guard=guard)
        case ir.WideBarrier(half="wait"):
            _across_the_grid(text, guard)


def _at(text: Text, place: ir.Place, value: Values) -> str:
    return text.address(value(place.address), place.offset)


def _ordering(order: str, scope: str) -> str:
    """That of the block is the default, and older targets have no way to say it."""
    return {"": "relaxed.cluster", "block": ""}.get(scope, f"{order}.cluster")


def _signal(text: Text, s: ir.Signal, value: Values, guard: str) -> None:
    space, where = SPACES[s.barrier.space], _at(text, s.barrier, value)
    if s.after_copies:
        text.write(dotted("cp.async.mbarrier.arrive", "noinc" * bool(s.count), space, "b64"), where, guard=guard)
        return
    counted = s.count not in (None, ir.Const(1, 32))
    if s.size and (counted or not s.count):
        text.write(dotted("mbarrier.expect_tx.relaxed.cluster", space, "b64"), where, value(s.size), guard=guard)
    if s.count:
        last, expects = s.count if counted else s.size, "expect_tx" * bool(s.size and not counted)
        token = value(s.token) if s.token else "_"
        opcode = dotted("mbarrier.arrive", expects, _ordering("release", s.scope), space, "b64")
        text.write(opcode, token, where, *map(value, filter(None, [last])), guard=guard)


def _await(text: Text, s: ir.Await, value: Values, guard: str) -> None:
    kind, parity = "test_wait" if s.dst or text.capability < 90 else "try_wait", "parity" * (s.phase.bits == 32)
    opcode = dotted("mbarrier", kind, parity, _ordering("acquire", s.scope), SPACES[s.barrier.space], "b64")
    operands = _at(text, s.barrier, value), value(s.phase)
    if s.dst:
        text.write(opcode, value(s.dst), *operands, guard=guard)
        return
    again, done = text.new_label("await"), text.new_label("passed")
    if guard:
        text.write("bra", done, guard=opposite(guard))
    text.label(again)
    text.write("bra", again, guard=f"@!{text.compute(opcode, 1, *operands).text}")
    if guard:
        text.label(done)


def _side(text: Text, side: ir.Place | ir.Box, value: Values) -> str:
    if isinstance(side, ir.Place):
        return _at(text, side, value)
    if not isinstance(side.map.address, ir.Param) or not isinstance(side.map.extents[0], ir.Size):
        raise text.refusal("a tensor map that the kernel builds cannot be emitted", "pass it as an argument")
    corner = ", ".join(text.register(value(index)).text for index in side.corner)
    return f"[{value(side.map.address).text}, {{{corner}}}]"


def _copy(text: Text, s: ir.BulkCopy, value: Values, guard: str) -> None:
    axes = [f"tensor.{len(side.corner)}d" for side in (s.target, s.source) if isinstance(side, ir.Box)]
    leaves = isinstance(s.source, ir.Place) and s.source.space != "global"
    spaces = "shared::cluster" if s.barrier else "global", "shared::cta" if leaves else "global"
    reduce = dotted(s.reduce, "" if axes else atomic_type(s.reduce, s.type)) if s.reduce else ""
    opcode = dotted(
        "cp.reduce.async.bulk" if reduce else "cp.async.bulk",
        *axes,
        *spaces,
        "mbarrier::complete_tx::bytes" if s.barrier else "bulk_group",
        "multicast::cluster" * bool(s.ranks),
        "L2::cache_hint" * s.streams,
        reduce if s.reduce == "add" else reduce.replace(".noftz", ""),
    )
    operands: list[PtxValue | str] = [_side(text, side, value) for side in (s.target, s.source)]
    operands += [value(s.size)] if s.size else []
    operands += [_at(text, s.barrier, value)] if s.barrier else []
    operands += [text.register(value(s.ranks))] if s.ranks else []
    operands += [text.compute("createpolicy.fractional.L2::evict_first.b64", 64, "1.0")] if s.streams else []
    text.write(opcode, *operands, guard=guard)


def _across_the_grid(text: Text, guard: str) -> None:
    """Between two barriers of the block, its first thread counts it in the driver's workspace, as `grid.sync()` does.

    The first block adds what makes the sum 2 ** 31, so the top bit flips just when all have been counted.
    """

    def folded(opcode: str, special: str) -> PtxValue:
        x, y, z = (text.compute("mov.u32", 32, f"%{special}.{axis}") for axis in "xyz")
        return text.compute(opcode, 32, text.compute(opcode, 32, x, y), z)

    again, done, scope = text.new_label("count"), text.new_label("counted"), SCOPES["device"]
    if guard:
        text.write("bra", done, guard=opposite(guard))
    text.write("bra", done, guard=f"@{text.compute('setp.ne.u32', 1, folded('add.u32', 'tid'), '0').text}")
    low, high = (text.compute("mov.u32", 32, f"%envreg{number}") for number in (2, 1))
    counter = text.address(text.compute("mov.b64", 64, text.vector([low, high])), 4)
    rest = text.compute("sub.u32", 32, "0x80000001", folded("mul.lo.u32", "nctaid"))
    step = text.compute("selp.u32", 32, rest, "1", text.compute("setp.eq.u32", 1, folded("or.b32", "ctaid"), "0"))
    before = text.compute(f"atom.release.{scope}.add.u32", 32, counter, step)
    text.label(again)
    changed = text.compute("xor.b32", 32, text.compute(f"ld.acquire.{scope}.u32", 32, counter), before)
    text.write("bra", again, guard=f"@{text.compute('setp.ge.s32', 1, changed, '0').text}")
    text.label(done)
