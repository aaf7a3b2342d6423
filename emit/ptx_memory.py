"""Writes loads, stores and atomics in PTX."""

from __future__ import annotations

import re
from collections.abc import Sequence

from certify.emit.ptx_ops import Operations
from certify.emit.ptx_text import PtxValue, bit_type, constant, type_name
from certify.spec import meanings
from certify.spec.ir import Access, Atomic, Load, Store
from certify.spec.ops import Op
from certify.spec.types import F32, F64, Type, integer

_ATOMIC = re.compile(
    r"add\.(u32|u64|f32|f64|noftz\.f16(x2)?)|(min|max)\.[su](32|64)|(and|or|xor|exch)\.b(32|64)|(inc|dec)\.u32"
    r"|cas\.b(16|32|64)"
)
SCOPES = {"block": "cta", "cluster": "cluster", "device": "gpu"}
SPACES = {name: name for name in ("global", "shared", "local", "const")} | {"generic": "", "cluster": "shared::cluster"}


def load(ops: Operations, access: Load, base: PtxValue, dsts: Sequence[PtxValue], guard: str) -> None:
    type_, where = access.type, _address(ops, access, base)
    readonly = access.readonly and access.space == "global"
    cache = _cache(access, ("ca", "cg", "cs") if readonly else ("ca", "cg", "cs", "lu", "cv"))
    start = dotted("ld", _strength(access), SPACES[access.space], cache, "nc" if readonly else "")
    if _is_vector(ops, type_, dsts) and len(set(dsts)) == len(dsts):
        ops.text.write(dotted(start, _shape(type_, dsts)), ops.text.vector(dsts), where, guard=guard)
        return
    word = _word(type_, len(dsts))
    words = [ops.text.temporary(word.bits) for _ in range(len(dsts) * type_.bits // word.bits)]
    ops.text.write(dotted(start, _shape(word, words)), ops.text.vector(words), where, guard=guard)
    for position, dst in enumerate(dsts):
        index, bit = divmod(position * type_.bits, word.bits)
        value = ops.resize(meanings.field(ops, words[index], bit, type_.bits), dst.bits, type_.signed)
        ops.text.write(f"mov.{bit_type(dst.bits)}", dst, value, guard=guard)


def store(ops: Operations, access: Store, base: PtxValue, values: Sequence[PtxValue], guard: str) -> None:
    type_, where = access.type, _address(ops, access, base)
    if not _is_vector(ops, type_, values):
        values = [ops.resize(value, type_.bits, False) for value in values]
        type_ = _word(type_, len(values))
        while values[0].bits < type_.bits:
            values = [ops.join(low, high) for low, high in zip(values[::2], values[1::2], strict=True)]
    cache = _cache(access, ("wb", "cg", "cs", "wt"))
    opcode = dotted("st", _strength(access), SPACES[access.space], cache, _shape(type_, values))
    ops.text.write(opcode, where, ops.text.vector(values), guard=guard)


def atomic(
    ops: Operations, access: Atomic, base: PtxValue, dst: PtxValue | None, args: Sequence[PtxValue], guard: str
) -> None:
    type_, kind, text = access.type, access.kind, ops.text
    if type_.bits < 16 or access.space in ("local", "const"):
        raise text.refusal(f"PTX has no atomic operation on {type_} in {access.space} memory")
    where, scope = _address(ops, access, base), dotted(_strength(access), SPACES[access.space])
    operation = f"{kind}.{atomic_type(kind, type_)}"
    # In shared memory ptxas 13.0 makes its own loop for an f16x2, and can take the high half from the wrong register.
    if not _ATOMIC.fullmatch(operation) or (type_.half and access.space != "global"):
        _retry(ops, access, where, dst, args, guard)
    elif dst is None and kind not in ("exch", "cas") and access.order in ("relaxed", "release"):
        text.write(f"red.{scope}.{operation}", where, *map(text.register, args), guard=guard)
    else:
        old = dst or text.temporary(type_.bits)
        text.write(f"atom.{scope}.{operation}", old, where, *map(text.register, args), guard=guard)


def opposite(guard: str) -> str:
    return "@" + guard[2:] if guard.startswith("@!") else "@!" + guard[1:]


def _retry(
    ops: Operations, access: Atomic, where: str, dst: PtxValue | None, args: Sequence[PtxValue], guard: str
) -> None:
    """An atomic operation that PTX lacks, as a loop around compare-and-swap."""
    text, bits = ops.text, access.type.bits
    again, done, move = text.new_label("retry"), text.new_label("swapped"), f"mov.b{bits}"
    if guard:
        text.write("bra", done, guard=opposite(guard))
    guess = text.register(constant(0, bits))
    text.label(again)
    new = meanings.atomic(ops, access.kind, access.type, guess, args, access.space == "global")
    seen = text.compute(
        dotted("atom", _strength(access), SPACES[access.space], f"cas.b{bits}"), bits, where, guess, new
    )
    missed = ops.apply(Op("cmp", integer(bits, False), mode="ne"), seen, guess)
    text.write(move, guess, seen)
    text.write("bra", again, guard=f"@{missed.text}")
    if dst:
        text.write(move, dst, seen)
    text.label(done)


def atomic_type(kind: str, type_: Type) -> str:
    if kind in ("and", "or", "xor", "exch", "cas"):
        return f"b{type_.bits}"
    if type_.is_float:
        return type_.name if type_ in (F32, F64) else f"noftz.{type_}"
    return type_name(type_) if kind in ("min", "max") else f"u{type_.bits}"


def _address(ops: Operations, access: Access, base: PtxValue) -> str:
    offset = access.offset
    if not -(1 << 31) <= offset < 1 << 31:
        base, offset = ops.add(base, constant(offset, base.bits)), 0
    if access.space in ("global", "generic") or base.bits < 32:
        base = ops.resize(base, 64, False)
    return ops.text.address(base, offset)


def _is_vector(ops: Operations, type_: Type, values: Sequence[PtxValue]) -> bool:
    """Whether PTX takes these as they are. Otherwise they travel as whole words."""
    if len(values) * type_.size not in (1, 2, 4, 8, 16):
        raise ops.text.refusal(f"PTX has no access of {len(values) * type_.size} bytes", "the most is 16")
    return len(values) <= 4 and len({value.bits for value in values}) == 1 and values[0].bits >= type_.bits


def _word(type_: Type, count: int) -> Type:
    return integer(max(type_.bits, min(count * type_.bits, 32)), False)


def _shape(type_: Type, values: Sequence[PtxValue]) -> str:
    plain = type_.is_integer or (type_ in (F32, F64) and values[0].bits == type_.bits)
    return dotted(f"v{len(values)}" if len(values) > 1 else "", type_name(type_) if plain else f"b{type_.bits}")


def _strength(access: Access) -> str:
    if isinstance(access, Atomic):
        return dotted(access.order.replace("relaxed", ""), SCOPES[access.scope])
    return dotted(access.order, SCOPES[access.scope]) if access.order else "volatile" * access.volatile


def _cache(access: Load | Store, allowed: Sequence[str]) -> str:
    return access.cache if access.cache in allowed and access.space in ("global", "generic") else ""


def dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))
