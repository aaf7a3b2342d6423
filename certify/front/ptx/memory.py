"""Rules for loads, stores, atomics, fences and conversions between address spaces."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, cast

from certify.front.ptx.arithmetic import Rule, Terms
from certify.front.ptx.builder import Address, Builder, Mnemonic, NotModelled, Slot
from certify.front.ptx.maps import MapStep
from certify.front.ptx.slots import read_slot, write_slot
from certify.front.ptx.syntax import Term, Variable
from certify.spec.ir import (
    Atomic,
    Const,
    Fence,
    Load,
    Operand,
    Order,
    Peer,
    Place,
    ProxyFence,
    Scope,
    SetupFence,
    Space,
    Store,
    Window,
)
from certify.spec.ops import Op
from certify.spec.types import BF16, F16, F32, PRED, U32, U64, Type

_SPACES = {name: name for name in ("global", "shared", "local", "const", "param")} | {
    "shared::cta": "shared", "shared::cluster": "cluster", "param::entry": "param", "param::func": "param",
}  # fmt: skip
_SCOPES: dict[str, Scope] = {"cta": "block", "cluster": "cluster", "gpu": "device", "gl": "device", "sys": "device"}
_ORDERS = ("relaxed", "acquire", "release", "acq_rel")
_CACHES = ("ca", "cg", "cs", "lu", "cv", "wb", "wt")
_VECTORS = ("v2", "v4", "v8")
HINTS = (
    *(f"L{level}::evict_{when}" for level in (1, 2) for when in ("normal", "unchanged", "first", "last")),
    "L1::no_allocate", "L2::cache_hint", "L2::64B", "L2::128B", "L2::256B",
)  # fmt: skip
_ATOMICS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")


class _Access(NamedTuple):
    type: Type
    space: str
    lanes: int
    order: Order
    scope: Scope
    cache: str
    policies: int
    """Trailing operands that only steer the cache."""


@cache
def _access(m: Mnemonic) -> _Access:
    own = {"ld": ("nc", "weak", "volatile", *_CACHES, *_VECTORS), "st": ("weak", "volatile", *_CACHES, *_VECTORS)}
    m.allow(*_SPACES, *_ORDERS, *_SCOPES, *HINTS, *own.get(m.name, (*_ATOMICS, "noftz", *_VECTORS)))
    if m.type is PRED:
        raise NotModelled
    return _Access(
        m.type,
        _SPACES.get(m.choice(_SPACES, ""), "generic"),
        int(m.choice(_VECTORS, "v1")[1]),
        cast(Order, m.choice(_ORDERS, "")),
        _SCOPES[m.choice(_SCOPES, "gpu")],
        m.choice(_CACHES, ""),
        "L2::cache_hint" in m.modifiers,
    )


def _address(b: Builder, space: str, at: Address) -> tuple[Space, Operand, int]:
    name, offset, index = at
    if not name:
        return b.storage.space(space), Const(offset % 2**64, 64), 0
    found = b.find(name)
    variable = found.copy if isinstance(found, Slot) else found
    if isinstance(variable, Variable):
        if space not in ("generic", variable.space) and (space, variable.space) != ("cluster", "shared"):
            raise b.error(f"`{name}` is in {variable.space} memory, and the instruction names {space} memory")
        bits = 32 if variable.space == "shared" else 64
        return b.storage.space(variable.space), b.indexed(variable, bits, index), offset
    if isinstance(found, Slot):
        raise NotModelled
    address = b.register(name, 32, wider=True)
    if address.bits < 64 and space in ("global", "generic"):
        raise NotModelled
    return b.storage.space(space), address, offset


def place(b: Builder, space: str, term: Term) -> tuple[Space, Operand, int]:
    """The space, base and offset of an address in brackets."""
    return _address(b, space, b.bracketed(term))


def vector_of(b: Builder, term: Term, lanes: int) -> Terms:
    elements = b.vector(term)
    if len(elements) != lanes:
        raise b.error(f"this instruction moves {lanes} value{'s' * (lanes != 1)}, not {len(elements)}")
    return elements


def _load(b: Builder, m: Mnemonic, terms: Terms) -> None:
    access = _access(m)
    type_, space = access.type, access.space
    b.expect(terms, 2 + access.policies)
    elements = vector_of(b, terms[0], access.lanes)
    dsts = tuple(b.register(element, type_.bits, wider=True) for element in elements)
    name, offset, _ = at = b.bracketed(terms[1])
    if space == "param":
        slot = b.find(name)
        if isinstance(slot, Slot) and (slot.fixed or not slot.copy):
            for i, dst in enumerate(dsts):
                b.move(dst, read_slot(b, slot, offset + i * type_.size, type_.size), type_.signed)
            return
        space = "local"  # The argument's copy, which a function may have changed.
    if access.lanes == 8 and "_" in elements:
        raise NotModelled
    where = _address(b, space, at)
    load = Load(dsts, type_, *where, "nc" in m.modifiers, access.cache, span=b.span)
    b.emit(replace(load, order=access.order, scope=access.scope, volatile="volatile" in m.modifiers))


def _store(b: Builder, m: Mnemonic, terms: Terms) -> None:
    access = _access(m)
    type_ = access.type
    b.expect(terms, 2 + access.policies)
    elements = vector_of(b, terms[1], access.lanes)
    if "_" in elements or access.space == "const":
        raise NotModelled
    values = tuple(b.value(element, type_, wider=True) for element in elements)
    name, offset, _ = at = b.bracketed(terms[0])
    if access.space == "param":
        slot = b.find(name)
        if not isinstance(slot, Slot):
            raise NotModelled
        for i, value in enumerate(values):
            write_slot(b, slot, offset + i * type_.size, type_.size, value)
        return
    store = Store(values, type_, *_address(b, access.space, at), cache=access.cache, span=b.span)
    b.emit(replace(store, order=access.order, scope=access.scope, volatile="volatile" in m.modifiers))


def _atomic(b: Builder, m: Mnemonic, terms: Terms) -> None:
    access, kind = _access(m), cast(Any, m.choice(_ATOMICS))
    type_, returns, count = access.type, m.name == "atom", 2 if kind == "cas" else 1
    if access.lanes > 1:
        return _vector_atomic(b, m, terms, kind)
    if access.space not in ("global", "shared", "cluster", "generic") or (type_.is_float and kind != "add"):
        raise NotModelled
    b.expect(terms, returns + 1 + count + access.policies)
    dst = b.register(b.vector(terms[0])[0], type_.bits) if returns and terms[0] != "_" else None
    args = tuple(b.value(vector_of(b, term, 1)[0], type_) for term in terms[returns + 1 :][:count])
    where = _address(b, access.space, b.bracketed(terms[returns]))
    b.emit(Atomic(dst, kind, args, type_, *where, scope=access.scope, order=access.order or "relaxed", span=b.span))
    return None


def _vector_atomic(b: Builder, m: Mnemonic, terms: Terms, kind: Any) -> None:
    """An operation for each element. Even a generic address must be in global memory."""
    access, returns = _access(m), m.name == "atom"
    type_, width = access.type, access.lanes * access.type.size
    kinds = ("add",) if type_ == F32 else ("add", "min", "max") if (type_.half or type_) in (F16, BF16) else ()
    if access.space not in ("global", "generic") or kind not in kinds or width > 16:
        raise NotModelled
    b.expect(terms, returns + 2 + access.policies)
    results = vector_of(b, terms[0], access.lanes) if returns and terms[0] != "_" else ()
    values = [b.value(term, type_) for term in vector_of(b, terms[returns + 1], access.lanes)]
    space, address, offset = place(b, "global", terms[returns])
    olds, order = [b.temporary(type_.bits) if results else None for _ in values], access.order or "relaxed"
    for k, (old, value) in enumerate(zip(olds, values, strict=True)):
        where = space, address, offset + k * type_.size
        b.emit(Atomic(old, kind, (value,), type_, *where, access.scope, 0 if k else width, order, span=b.span))
    for result, old in zip(results, filter(None, olds), strict=True):
        b.move(b.register(result, type_.bits), old)


def _fence(b: Builder, m: Mnemonic, terms: Terms) -> None:
    if "tensormap::generic" in m.modifiers:
        m.allow("proxy", "tensormap::generic", "acquire", "gpu", "sys")
        where = Place(*place(b, "generic", b.expect(terms, 2)[0]))
        return b.emit(MapStep("an acquire of a tensor map", kind="acquire", place=where, span=b.span))
    b.expect(terms, 0)
    if "async" in m.modifiers:
        m.allow("proxy", "async", "global", "shared::cta", "shared::cluster")
        spaces = ("shared", "global") if len(m.modifiers) == 2 else ("global" if "global" in m.modifiers else "shared",)
        b.emit(ProxyFence(cast(Any, spaces), span=b.span))
    elif "mbarrier_init" in m.modifiers:
        m.allow("mbarrier_init", "release", "cluster")
        b.emit(SetupFence(span=b.span))
    else:
        orders = ("sc", "acq_rel", "acquire", "release")
        m.allow(*_SCOPES, *orders)
        order = cast(Any, m.choice(orders, "sc" if m.name == "membar" else "acq_rel"))
        b.emit(Fence(_SCOPES[m.choice(_SCOPES)], order, span=b.span))
    return None


def _peer(b: Builder, m: Mnemonic, terms: Terms) -> None:
    m.allow("shared::cluster")
    dst = b.register(b.expect(terms, 3)[0], m.type.bits)
    b.emit(Peer(dst, b.value(terms[1], m.type), b.value(terms[2], U32), span=b.span))


def _convert_address(b: Builder, m: Mnemonic, terms: Terms) -> None:
    m.allow("to", *_SPACES)
    if m.type != U64:
        raise NotModelled
    word = _SPACES[m.choice(_SPACES)]
    space = b.storage.space({"param": "local", "cluster": "shared"}.get(word, word))
    b.expect(terms, 2)
    dst, address = b.register(terms[0], 64), b.value(terms[1], U64)
    if space == "global":
        b.assign(dst, Op("mov", U64), address)
    else:
        b.assign(dst, Op("sub" if "to" in m.modifiers else "add", U64), address, Window(space))


def _hint(b: Builder, m: Mnemonic, terms: Terms) -> None:
    m.allow("global", "local", "const", "param", "tensormap", "L1", "L2", *HINTS)
    b.expect(terms, 1)
    b.assumptions[f"`{m.name}` affects speed alone."] = None


def _between_grids(b: Builder, m: Mnemonic, terms: Terms) -> None:
    m.allow(m.choice(("wait", "launch_dependents")))
    b.expect(terms, 0)
    b.assumptions[
        "`griddepcontrol` is placed so that no other launch writes what this one uses, or uses what it writes,"
        " at the same time."
    ] = None


def _policy(b: Builder, m: Mnemonic, terms: Terms) -> None:
    b.move(b.register(b.expect(terms[:1], 1)[0], 64), b.placeholder("the bits of a cache policy", 64))


RULES: dict[str, Rule] = {
    "ld": _load,
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "fence": _fence,
    "membar": _fence,
    "cvta": _convert_address,
    "mapa": _peer,
    "griddepcontrol": _between_grids,
    "createpolicy": _policy,
    **dict.fromkeys(("prefetch", "prefetchu", "nanosleep"), _hint),
}
