"""What the instructions do that reach memory or other threads."""

from __future__ import annotations

from typing import Any

from certify.front.cubin.surroundings import NotModelled
from certify.front.cubin.thread import Meaning, Thread
from certify.front.cubin.values import SsaValue
from certify.spec import ir
from certify.spec.records import record
from certify.spec.targets import FULL_MASK
from certify.spec.types import F16X2, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Type

_NARROW = {"U8": U8, "S8": I8, "U16": U16, "S16": I16}
_ATOMIC_TYPES = {"": U32, "S32": I32, "64": U64, "S64": I64, "F32": F32, "F16x2": F16X2, "F64": F64}
_SCALES = {"": 1, "X4": 4, "X8": 8, "X16": 16}


def _address(t: Thread) -> tuple[ir.Space, SsaValue, int]:
    v, offset = t.v, t.ins.number("offset")
    if t.ins.name in ("LDS", "STS", "ATOMS"):
        address = v.mul(t.word("a"), v.const(_SCALES[t.among("X4 X8 X16")]))
        address = v.add(address, t.word("u")) if "u" in t.ins.operands else address
        return "shared", t.world.shared_address(address), offset
    if "desc" in t.ins.operands and not t.world.is_descriptor(t.words("desc")):
        raise NotModelled(f"{t.ins.name} with a descriptor other than that of global memory")
    return "global", t.bits("a"), offset


def _elements(t: Thread, role: str) -> tuple[Type, int]:
    """The same bytes either way, but pairs are kept whole where the contract has elements of 64 bits."""
    words = t.ins.register(role).words
    if words > 1 and any(buffer.type.bits == 64 for buffer in t.world.contract.buffers.values()):
        return U64, words // 2
    return _NARROW.get(t.among(" ".join(_NARROW)), U32), words


def _is_strong(t: Thread) -> bool:
    """For the whole device, which is all that a volatile access is. Any order comes from the fences around it."""
    return t.has("STRONG.GPU") or t.has("STRONG.SYS")


def _load(t: Thread) -> None:
    (space, address, offset), (type_, count), readonly = _address(t), _elements(t, "d"), t.has("CONSTANT")
    bits, volatile = [max(type_.bits, 32)] * count, _is_strong(t)

    def build(dsts: tuple[ir.Reg, ...], args: tuple[ir.Operand, ...]) -> ir.Load:
        return ir.Load(dsts, type_, space, args[0], offset, readonly, volatile=volatile)

    t.deliver(t.effect(build, [address], bits), "d")


def _store(t: Thread) -> None:
    (space, address, offset), (type_, _), words = _address(t), _elements(t, "b"), t.words("b")
    values = (
        list(map(t.v.pair, words[::2], words[1::2])) if type_ == U64 else [t.v.resize(w, type_.bits) for w in words]
    )
    volatile = _is_strong(t)
    t.effect(lambda _, args: ir.Store(args[1:], type_, space, args[0], offset, volatile=volatile), [address, *values])


def _atomic(t: Thread) -> None:
    (space, address, offset), type_ = _address(t), _ATOMIC_TYPES[t.among(" ".join(_ATOMIC_TYPES))]
    kind: Any = t.among("ADD MIN MAX INC DEC AND OR XOR EXCH CAS").lower() or "add"
    operands = [t.bits(role) for role in "bc" if role in t.ins.operands] or [t.v.const(1)]
    scope: Any = "block" if t.has("STRONG.SM") else "device"
    if kind in ("inc", "dec") and type_ != U32:
        raise NotModelled(f"{t.ins.name}.{kind.upper()} on {type_}")
    effect = t.effect(
        lambda dsts, args: ir.Atomic(dsts[0] if dsts else None, kind, args[1:], type_, space, args[0], offset, scope),
        [address, *operands],
        [type_.bits] * t.wants("d"),
    )
    t.deliver(effect, "d" * t.wants("d"))


def _fence(t: Thread) -> None:
    """That of a device takes several instructions, of which the last empties the cache. Fewer are not modelled."""
    if t.has("CTA"):
        t.effect(lambda *_: ir.Fence("block"))
        return
    name, guard = t.ins.name, None if t.guard.known else t.guard
    last = t.effects[-1] if t.effects and t.effects[-1].guard is guard else None
    if last and isinstance(last.build, _PartOfFence) and last.build.missing[0] == name:
        rest = last.build.missing[1:]
        last.build = _PartOfFence(rest) if rest else lambda *_: ir.Fence()
    elif name == "MEMBAR":
        t.effect(_PartOfFence(("ERRBAR", *["CGAERRBAR"] * (t.world.target == "sm_90"), "CCTL")))
    else:
        raise NotModelled(f"{name} outside a whole fence")


@record
class _PartOfFence:
    missing: tuple[str, ...]

    def __call__(self, *_: object) -> ir.Statement:
        return ir.Unmodelled(f"a MEMBAR without its {self.missing[0]}")


def _barrier(t: Thread) -> None:
    if t.ins.number("barrier"):
        raise NotModelled("a barrier other than 0")
    if not t.has("RED"):
        t.effect(lambda *_: ir.Barrier()).warp = "needed"
        t.reduced = None
        return
    how: Any = t.among("POPC AND OR").lower()
    bits = 32 if how == "popc" else 1
    effect = t.effect(lambda dsts, args: ir.Barrier(how, dsts[0], args[0]), [t.predicate("x")], [bits])
    effect.warp, (t.reduced,) = "needed", effect.results


def _barrier_result(t: Thread) -> None:
    if t.reduced is None:
        raise NotModelled("B2R that does not follow its barrier")
    for role, bits in (("d", 32), ("p", 1)):
        if t.wants(role):
            t.write(role, t.reduced if t.reduced.bits == bits else t.opaque(bits, t.reduced))


def _warp_barrier(t: Thread) -> None:
    mask = t.v.const(FULL_MASK) if t.has("ALL") else t.word("b")
    t.effect(lambda _, args: ir.WarpBarrier(args[0]), [mask])
    t.mask, t.mask_guard = mask, t.guard


def _lanes(t: Thread) -> tuple[SsaValue, Any]:
    """The mask of a warp operation, and what it needs of the warp."""
    if t.mask is None or not (t.mask_guard is t.guard or (t.mask_guard and t.mask_guard.known)):
        return t.v.const(FULL_MASK), "needed"
    t.world.assumptions["A warp operation takes in just the lanes of the WARPSYNC before it."] = None
    return t.mask, ""


def _shuffle(t: Thread) -> None:
    mode: Any = t.among("IDX UP DOWN BFLY").lower()
    mask, need = _lanes(t)
    effect = t.effect(
        lambda dsts, args: ir.Shuffle(dsts[0], mode, args[0], args[1], args[2], args[3], (*dsts, None)[1]),
        [*map(t.word, "abc"), mask],
        [32, 1][: 1 + t.wants("p")],
    )
    effect.warp = need
    t.deliver(effect, "dp")


def _vote(t: Thread) -> None:
    """d is the ballot, whatever the mode."""
    (mask, need), predicate = _lanes(t), t.predicate("x")
    if predicate.known and need and not t.wants("p"):
        t.deliver(t.effect(lambda dsts, _: ir.ActiveMask(dsts[0]), (), [32]), "d")
        return
    modes: dict[str, Any] = {"d": "ballot", "p": {"ALL": "all", "ANY": "any", "EQ": "uni"}[t.among("ALL ANY EQ")]}
    for role in filter(t.wants, modes):

        def build(dsts: tuple[ir.Reg, ...], args: tuple[ir.Operand, ...], role: str = role) -> ir.Vote:
            return ir.Vote(dsts[0], modes[role], args[0], args[1])

        effect = t.effect(build, [predicate, mask], [32 if role == "d" else 1])
        effect.warp = need
        t.deliver(effect, role)


def _make_uniform(t: Thread) -> None:
    t.agreed.append((t.ins, t.word("a")))
    t.write("d", t.word("a"))


def _no_operation(t: Thread) -> None:
    """ptxas leaves one for a warp barrier where it knows that the lanes are together."""
    if t.world.from_ptxas:
        t.effect(lambda *_: ir.WarpBarrier(ir.Const(FULL_MASK, 32))).warp = "implied"


def _trap(t: Thread) -> None:
    t.effect(lambda *_: ir.Trap())


MEANINGS: dict[str, Meaning] = {
    **dict.fromkeys(("LDG", "LDS"), _load),
    **dict.fromkeys(("STG", "STS"), _store),
    **dict.fromkeys(("ATOMG", "ATOMS", "RED"), _atomic),
    **dict.fromkeys(("MEMBAR", "ERRBAR", "CGAERRBAR", "CCTL"), _fence),
    "BAR": _barrier,
    "B2R": _barrier_result,
    "WARPSYNC": _warp_barrier,
    "SHFL": _shuffle,
    "VOTE": _vote,
    "R2UR": _make_uniform,
    "YIELD": lambda t: None,
    "NOP": _no_operation,
    "BPT": _trap,
}
