"""Selects instructions for loads, stores and atomics."""

from __future__ import annotations

from collections.abc import Sequence

from certify.emit.sass.code import UNSCHEDULED, words_of
from certify.emit.sass.integers import Operations, SassValue, constant, held
from certify.spec import meanings
from certify.spec.ir import Access, Atomic, Load, Store
from certify.spec.records import record
from certify.spec.sass.model import PT, RZ, Control, Immediate, Operand, Register
from certify.spec.types import F16X2, F32, F64

DESCRIPTOR = Register(4, "UR", 2)
_OFFSETS = range(-(1 << 23), 1 << 23)
_CACHES = {
    "": "", "ca": "STRONG_SM", "cg": "STRONG_GPU", "cs": "EF", "lu": "LU", "cv": "STRONG_SYS",
    "wb": "STRONG_SM", "wt": "STRONG_SYS",
}  # fmt: skip
_SCOPES = {"block": "STRONG_SM", "device": "STRONG_GPU"}
_FLOAT_SUMS = {F32: "F32", F64: "F64", F16X2: "F16x2"}


@record
class Site:
    """What the instruction that makes an access is given besides its data."""

    base: SassValue
    guard: Register = PT
    control: Control = UNSCHEDULED


def _hint(access: Load | Store) -> str:
    return "STRONG_SYS" if access.volatile else _CACHES[access.cache]


def load(ops: Operations, access: Load, site: Site, old: Sequence[SassValue] | None) -> list[SassValue]:
    """Where the guard fails the results are `old`, if that is given."""
    type_, count = access.type, len(access.dsts)
    size, bits = type_.size * count, access.dsts[0].bits
    direct = (type_.bits >= 32 and bits == type_.bits) or (count == 1 and bits <= 32)
    direct = direct and all(dst.bits == bits for dst in access.dsts)
    data = _results(ops, max(size // 4, 1), old if direct else None)
    name = "LDS"
    if access.space == "global":
        hint = _hint(access)
        name = f"LDG.CONSTANT.{hint * (access.cache == 'cs')}" if access.readonly else f"LDG.{hint}"
    mnemonic = f"{name}.{_size(ops, size, type_.signed and count == 1)}"
    ops.code.emit(mnemonic, site.guard, site.control, d=data, **_address(ops, access, site.base))
    words, each = words_of(data), max(type_.bits // 32, 1)
    if direct:
        return [SassValue(words[k * each : (k + 1) * each], bits) for k in range(count)]
    values = []
    for k, dst in enumerate(access.dsts):
        index, bit = divmod(k * type_.bits, 32)
        value = meanings.field(ops, SassValue(words[index : index + each], 32 * each), bit, type_.bits)
        value = ops.resize(value, dst.bits, type_.signed)
        values.append(ops.select(SassValue((site.guard,), 1), value, old[k]) if old else value)
    return values


def store(ops: Operations, access: Store, site: Site, values: Sequence[SassValue]) -> None:
    size = _size(ops, access.type.size * len(values), False)
    values = [ops.resize(value, access.type.bits, False) for value in values]
    while values[0].bits < 32 and len(values) > 1:
        values = [ops.join(low, high) for low, high in zip(values[::2], values[1::2], strict=True)]
    data = ops.code.vector([word for value in values for word in value.words])
    name = f"STG.{_hint(access)}" if access.space == "global" else "STS"
    ops.code.emit(f"{name}.{size}", site.guard, site.control, **_address(ops, access, site.base), b=data)


def is_one_instruction(access: Atomic) -> bool:
    type_, kind = access.type, access.kind
    if kind in ("exch", "cas"):
        return type_.bits >= 32
    if type_.is_float:
        return access.space == "global" and kind == "add" and type_ in _FLOAT_SUMS
    return type_.bits == 32 or (type_.bits == 64 and access.space == "global" and kind not in ("inc", "dec"))


def atomic(
    ops: Operations, access: Atomic, site: Site, args: Sequence[SassValue], old: Sequence[SassValue] | None
) -> SassValue:
    """Of one that `is_one_instruction`."""
    type_, kind, code = access.type, access.kind, ops.code
    if kind == "cas":
        data = _results(ops, type_.bits // 32, old)
        _swap(ops, access, site, _address(ops, access, site.base), data, *args)
        return held(data, type_.bits)
    suffix = "64" * (type_.bits == 64)
    if kind in ("min", "max") and type_.signed:
        suffix = f"S{type_.bits}"
    elif kind == "add" and type_.is_float:
        suffix = _FLOAT_SUMS[type_]
    operands = {**_address(ops, access, site.base), "b": code.vector(args[0].words)}
    data = _results(ops, type_.bits // 32, old) if access.dst else RZ
    name = "ATOMS" if access.space == "shared" else "ATOMG" if access.dst or kind == "exch" else "RED"
    mnemonic = f"{name}.{kind.upper()}.{suffix}.{_SCOPES[access.scope] * (access.space == 'global')}"
    code.emit(mnemonic, site.guard, site.control, **operands, **{} if name == "RED" else {"d": data})
    return held(data, type_.bits)


def atomic_loop(ops: Operations, access: Atomic, base: SassValue, args: Sequence[SassValue]) -> SassValue:
    """Any other, as compare-and-swap until it succeeds. A narrow cell is swapped with the rest of its word."""
    code, type_ = ops.code, access.type
    bits, shift = max(type_.bits, 32), constant(0, 32)
    where = _address(ops, access, base)
    if type_.bits < 32:
        base = ops.add(base, constant(access.offset, base.bits))
        shift = ops.shl(ops.bitwise("and", ops.resize(base, 32, False), constant(3, 32)), constant(3, 32))
        where = _address(ops, access, ops.bitwise("and", base, constant(-4, base.bits)), 0)
    guess, before, again = _results(ops, bits // 32, [constant(0, bits)]), code.blocks[-1], code.new_block()
    code.start(again)
    with code.scope(before):
        expected = held(_results(ops, bits // 32, [held(guess, bits)]), bits)
        old = ops.resize(ops.shr(expected, shift, False), type_.bits, False)
        new = meanings.atomic(ops, access.kind, type_, old, args, access.space == "global")
        if type_.bits < 32:
            change = ops.resize(ops.bitwise("xor", old, new), 32, False)
            new = ops.bitwise("xor", expected, ops.shl(change, shift))
        seen = code.fresh(bits // 32)
        _swap(ops, access, Site(base), where, seen, expected, new)
        missed = -ops.equal(held(seen, bits), expected).predicate
        for to, source in zip(words_of(guess), words_of(seen), strict=True):
            code.move(to, source)
        code.branch(again, missed)
    found = held(_results(ops, bits // 32, [held(guess, bits)]), bits)
    return ops.resize(ops.shr(found, shift, False), type_.bits, False)


def _swap(
    ops: Operations,
    access: Atomic,
    site: Site,
    where: dict[str, Operand],
    data: Register,
    expected: SassValue,
    new: SassValue,
) -> None:
    """As in ptxas's code, the two values lie side by side."""
    both, words = ops.code.vector([*expected.words, *new.words]), data.words
    b, c = (Register(both.number + k, words=words) for k in (0, words))
    name = f"ATOMG.{_SCOPES[access.scope]}" if access.space == "global" else "ATOMS"
    mnemonic = f"{name}.CAS.{'64' * (words == 2)}"
    ops.code.emit(mnemonic, site.guard, site.control, d=data, a=where["a"], offset=where["offset"], b=b, c=c)


def _results(ops: Operations, words: int, old: Sequence[SassValue] | None) -> Register:
    group = ops.code.fresh(words)
    for k, word in enumerate(word for value in old or () for word in value.words):
        ops.code.move(group.word(k), word)
    return group


def _size(ops: Operations, size: int, signed: bool) -> str:
    if size not in (1, 2, 4, 8, 16):
        raise ops.code.refusal(f"an access of {size} bytes", "the most is 16")
    return f"{'S' if signed else 'U'}{8 * size}" if size < 4 else str(8 * size) * (size > 4)


def _address(ops: Operations, access: Access, base: SassValue, offset: int | None = None) -> dict[str, Operand]:
    if access.space not in ("global", "shared"):
        raise ops.code.refusal(f"an access of {access.space} memory")
    base = ops.resize(base, 64 if access.space == "global" else 32, False)
    offset = access.offset if offset is None else offset
    if access.space == "shared" and (start := base.known) is not None and 0 <= start + offset < _OFFSETS.stop:
        base, offset = constant(0, 32), start + offset
    if offset not in _OFFSETS:
        base, offset = ops.add(base, constant(offset, base.bits)), 0
    where: dict[str, Operand] = {"a": ops.code.vector(base.words), "offset": Immediate(offset)}
    return where | {"desc": DESCRIPTOR} if access.space == "global" else where
