"""Lowers loads, stores and atomics, whose types come from the buffer behind the address."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

from certify.diagnostics.errors import InputError
from certify.front.sm86.builder import Builder, Input, TypedValue, agrees, coerce, declared
from certify.front.sm86.instruction import Definition, Instruction
from certify.front.sm86.operands import address, read
from certify.front.sm86.operations import LONG, one_of
from certify.front.sm86.registers import number_of
from certify.front.sm86.syntax import Form, Kind, Named, Node, Pointer, Symbol, integer_of, quote, word
from certify.spec.ir import Atomic, Const, Fence, Load, Operand, ProxyFence, SetupFence, Store
from certify.spec.types import BF16, BF16X2, F16, F16X2, F32, F64, I32, PRED, U32, Type, integer

_WIDTHS = ("8", "16", "32", "64", "128")
_LOAD_CACHES = ("ca", "cg", "cs", "lu", "cv")
_STORE_CACHES = ("wb", "cg", "cs", "wt")
_SCOPES = ("block", "cluster", "device")
_ORDERS = ("relaxed", "acquire", "release", "acq_rel")
_FENCES = ("sc", *_ORDERS[1:])
_PAIRS = {F16: F16X2, BF16: BF16X2}
_ATOMICS = {
    "add": (*LONG, F32, F64, F16, F16X2),
    **dict.fromkeys(("min", "max", "and", "or", "xor"), LONG),
    **dict.fromkeys(("inc", "dec"), (U32,)),
    **dict.fromkeys(("exch", "cas"), (*LONG, F32, F64)),
}


def _place(builder: Builder, ins: Instruction, node: Node, offset: tuple[Node, ...]) -> tuple[Operand, Pointer, int]:
    value = address(builder, node)
    assert isinstance(value.kind, Pointer)
    hints = [modifier for modifier in ins.modifiers if modifier in ("nc", *_LOAD_CACHES, *_STORE_CACHES)]
    if hints and value.kind.space != "global":
        raise InputError(f".{hints[0].upper()} is for global memory, and {quote(node)} is shared", ins.form.span)
    bytes_ = integer_of(offset[0], "the byte offset", I32.least, I32.greatest) if offset else 0
    return value.operand, value.kind, bytes_


def _stated_width(ins: Instruction) -> int | None:
    width = one_of(ins.modifiers, _WIDTHS, ins.form)
    return int(width) if width else None


def split(node: Node) -> list[Node]:
    """The registers of an array or of a `(vec ...)`, one by one."""
    if isinstance(node, Form) and node.head == "vec" and node.args:
        return [part for arg in node.args for part in split(arg)]
    if isinstance(node, Named):
        return [Named(node.name, node.kind, (reg,), (), node.span) for reg in node.regs]
    return [node]


def _run(first: Symbol, width: int, bits: int) -> list[Node]:
    """The numbered registers from `first` on that an access of this width fills with values of `bits` bits."""
    bank, number = number_of(first)
    words = max(width // 32, 1)
    if number % words:
        message = f"an access of {width} bits needs registers that start at a multiple of {words}"
        raise InputError(message, first.span, f"use R{number - number % words}")
    return [Symbol(f"{bank}{number + k}", first.span) for k in range(0, words, max(bits // 32, 1))]


def _natural(element: Type, width: int) -> Type:
    """What a numbered register holds after a load of this width from these elements."""
    if width < 32:
        return element if element.is_float and element.bits == width else I32
    return element if 32 <= element.bits <= width else _PAIRS.get(element, U32)


def _access_type(ins: Instruction, kind: Kind, count: int, element: Type, node: Node, width: int | None) -> Type:
    """The type in memory of each of `count` registers."""
    if isinstance(kind, Pointer) or kind == PRED:
        raise InputError(f"{quote(node)} is {kind}, which cannot be kept in memory", node.span)
    raw, total = "raw" in ins.modifiers, kind.bits * count
    if width and count == 1 and kind.is_integer and width < total and (element.is_integer or raw):
        return integer(width, element.signed)
    if total != (width or total) or total not in map(int, _WIDTHS) or count not in (1, 2, 4):
        hint = "an access moves 1, 2 or 4 registers, and 8 to 128 bits; keep halves as f16x2"
        wanted = f"an access of {width} bits" if width else "one access"
        raise InputError(f"{wanted} cannot move {count} of {kind}", node.span, hint)
    packed = kind.is_integer and (element.is_integer or element.bits > kind.bits) and width is not None
    if not (raw or packed or agrees(kind, element) or kind.half == element):
        hint = "`CVT` converts a value, and the suffix .RAW moves its bits as they are"
        if kind.is_integer and element.is_integer:
            hint = f"say how many bits move, as in `{ins.name}.{element.bits}`"
        raise InputError(f"{quote(node)} holds {kind}, and the memory holds {element}", node.span, hint)
    return kind


def _load(builder: Builder, ins: Instruction) -> None:
    target, source = ins.operands[:2]
    at, pointer, offset = _place(builder, ins, source, ins.operands[2:])
    width, targets = _stated_width(ins), split(target)
    kind = declared(targets[0])
    if kind is None:
        width = width or 32 * len(targets)
        kind = _natural(pointer.element, width)
        if isinstance(target, Symbol) and builder.is_numbered(target):
            targets = _run(target, width, kind.bits)
    type_ = _access_type(ins, kind, len(targets), pointer.element, target, width)
    regs = tuple(builder.destination(node, kind) for node in targets)
    if len(set(regs)) < len(regs):
        raise InputError("a register appears twice in this load", target.span)
    cache, readonly = one_of(ins.modifiers, _LOAD_CACHES, ins.form), "nc" in ins.modifiers
    if readonly:
        one_of(ins.modifiers, ("nc", "lu", "cv"), ins.form)
    signal = builder.signal("loads")
    load = Load(regs, type_, pointer.space, at, offset, readonly, cache, span=ins.form.span, signal=signal)
    builder.emit(_ordered(ins, load))


def _store(builder: Builder, ins: Instruction) -> None:
    target, source = ins.operands[:2]
    at, pointer, offset = _place(builder, ins, target, ins.operands[2:])
    if isinstance(source, Named):
        builder.registers.read_named(source)
    width, values = _stated_width(ins), [read(builder, node) for node in split(source)]
    kind = next((value.kind for value in values if isinstance(value, TypedValue)), None)
    if kind is None:
        kind, values = _filling(values, pointer.element, width, source)
    elif isinstance(source, Symbol) and builder.is_numbered(source):
        width = width or kind.bits
        values += [read(builder, node) for node in _run(source, width, kind.bits)[1:]]
    type_ = _access_type(ins, kind, len(values), pointer.element, source, width)
    operands = tuple(coerce(value, kind) for value in values)
    cache, signal = one_of(ins.modifiers, _STORE_CACHES, ins.form), builder.signal("stores")
    store = Store(operands, type_, pointer.space, at, offset, cache, span=ins.form.span, signal=signal)
    builder.emit(_ordered(ins, store))


def _ordered(ins: Instruction, access: Load | Store) -> Load | Store:
    order: Any = one_of(ins.modifiers, (*_ORDERS, "volatile"), ins.form)
    if order:
        one_of(ins.modifiers, (order, "nc", *_LOAD_CACHES, *_STORE_CACHES), ins.form)
    if order in _ORDERS:
        return replace(access, order=order, scope=_scope(ins))
    if scope := one_of(ins.modifiers, _SCOPES, ins.form):
        raise InputError(f".{scope.upper()} is the scope of an order", ins.form.span, "add one, such as .RELAXED")
    return replace(access, volatile=bool(order))


def _filling(values: list[Input], element: Type, width: int | None, node: Node) -> tuple[Type, list[Input]]:
    """A lone literal is one element, or as many as fill a stated width. RZ is 32 bits, like any register."""
    width = width or (32 if word(node) == "rz" else None)
    if len(values) > 1 or width is None or width == element.bits:
        return element, values
    type_ = _natural(element, width)
    if element not in (type_, type_.half) and coerce(values[0], element) != Const(0, element.bits):
        raise InputError(f"only 0 can fill {width} bits of {element}", node.span)
    return type_, values * max(width // type_.bits, 1)


def _atomic(builder: Builder, ins: Instruction) -> None:
    kind = one_of(ins.modifiers, tuple(_ATOMICS), ins.form)
    if not kind:
        raise InputError("`Atomic` needs an operation", ins.form.span, "add a suffix such as .ADD")
    target, place, *rest = ins.operands
    count = 2 if kind == "cas" else 1
    if not count <= len(rest) <= count + 1:
        usage = (
            "(Atomic.CAS d address expected value [offset])" if count == 2 else "(Atomic.ADD d address value [offset])"
        )
        raise InputError(
            f"`Atomic.{kind.upper()}` cannot take {len(ins.operands)} operands", ins.form.span, f"write {usage}"
        )
    at, pointer, offset = _place(builder, ins, place, tuple(rest[count:]))
    values = [read(builder, node) for node in rest[:count]]
    type_ = pointer.element
    if isinstance(values[0], TypedValue) and values[0].kind == _PAIRS.get(type_):
        type_ = _PAIRS[type_]
    if type_ not in _ATOMICS[kind]:
        hint = f"it is for {', '.join(map(str, _ATOMICS[kind]))}"
        raise InputError(f"there is no `Atomic.{kind.upper()}` on {type_}", ins.form.span, hint)
    args = tuple(coerce(value, type_, kind in ("min", "max")) for value in values)
    dst = None if word(target) in ("_", "rz") else builder.destination(target, type_)
    signal = builder.signal("loads" if dst else "stores")
    order: Any = one_of(ins.modifiers, _ORDERS, ins.form) or "relaxed"
    atomic = Atomic(dst, cast(Any, kind), args, type_, pointer.space, at, offset, span=ins.form.span, signal=signal)
    builder.emit(replace(atomic, scope=_scope(ins), order=order))


def _scope(ins: Instruction) -> Any:
    return one_of(ins.modifiers, _SCOPES, ins.form) or "device"


def _fence(builder: Builder, ins: Instruction) -> None:
    builder.emit(Fence(_scope(ins), cast(Any, one_of(ins.modifiers, _FENCES, ins.form) or "sc"), span=ins.form.span))


def _proxy_fence(builder: Builder, ins: Instruction) -> None:
    spaces = tuple(space for space in ("shared", "global") if space in ins.modifiers or not ins.modifiers)
    builder.emit_unscheduled(ProxyFence(cast(Any, spaces), span=ins.form.span))


def _setup_fence(builder: Builder, ins: Instruction) -> None:
    builder.emit_unscheduled(SetupFence(span=ins.form.span))


_PLAIN = (*_WIDTHS, *_SCOPES, "raw", "volatile", "relaxed")
DEFINITIONS = {
    "Load": Definition(_load, "d address [offset]", " ".join((*_PLAIN, *_LOAD_CACHES, "nc", "acquire"))),
    "Store": Definition(_store, "address value [offset]", " ".join((*_PLAIN, *_STORE_CACHES, "release"))),
    "Atomic": Definition(_atomic, "d address value [value] [offset]", " ".join((*_ATOMICS, *_SCOPES, *_ORDERS))),
    "Fence": Definition(_fence, "", " ".join((*_SCOPES, *_FENCES))),
    "Fence.PROXY": Definition(_proxy_fence, "", "shared global"),
    "Fence.SETUP": Definition(_setup_fence),
}
