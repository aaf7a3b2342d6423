"""The encodings of loads, stores, atomics and fences."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from certify.spec.sass.forms import Choice, Form, Slot, always, choice, predicate, spelt
from certify.spec.sass.model import ARCHES, RZ, Immediate

_WORDS = {"64": 2, "S64": 2, "F64": 2, "128": 4}
_D, _B, _C = (Slot(role, "R", bit, words=_WORDS) for role, bit in (("d", 16), ("b", 32), ("c", 64)))
_SHARED, _GLOBAL = Slot("a", "R", 24), Slot("a", "R", 24, words=2)
_OFFSET = Slot("offset", "offset", 40, 24, default=Immediate(0))
_SIZE = choice(73, "U8 S8 U16 S16 - 64 128")
_EVICTION = choice(84, "EF - EL LU")
_SCOPES = {"STRONG.SM": 5 << 77, "STRONG.GPU": 7 << 77, "STRONG.SYS": 10 << 77}
_OPERATIONS = "ADD MIN MAX INC DEC AND OR XOR"
_FLOATS = "F32=F32.FTZ.RN", "F16x2=F16x2.RN", "F64=F64.RN"
_E = spelt("E")


def _global(arch: str) -> Iterator[Form]:
    """`desc` is the pair of uniform registers that holds the descriptor of global memory."""
    newer, only = arch == "sm_90", (arch,)
    where = "desc[{desc}]" * newer + "[{a}.64{offset}]"
    extended = 1 << 72 | 1 << 91
    load = (_E, _EVICTION, _SIZE, Choice({"": 0, "CONSTANT": 4 << 77, **_SCOPES}))
    slots = (_D, _GLOBAL, _OFFSET, Slot("desc", "UR", 32, 6, words=2))
    yield Form("LDG", 0x981 | extended | 1 << 76 | 7 << 81 | 1 << 90, "memory", slots, load, only, "{d}, " + where)
    slots = (_GLOBAL, _OFFSET, _B, Slot("desc", "UR", 64, 6, words=2))
    store = (_E, _EVICTION, _SIZE, Choice({"": 0, **_SCOPES}))
    yield Form("STG", 0x986 | extended | 1 << 76 | 1 << 90, "memory", slots, store, only, where + ", {b}")

    single, pair, double = _FLOATS
    integers = choice(73, "- S32 64 S64" if newer else "- S32 64 ? ? S64")
    floats = choice(
        73, f"{pair} {'? ' * 8} {single} {'? ' * 5} {double}" if newer else f"? ? ? {single} {pair} ? {double}"
    )
    common = extended | 1 << 71 | 1 << 84
    for types, operations, atomic, reduction in (
        (integers, _OPERATIONS, 0x9A8, 0x98E),
        (floats, "ADD", *((0x9A3, 0x9A6) if newer else (0x9A8, 0x98E))),
    ):
        choices = (_E, choice(87, operations), types, Choice(_SCOPES))
        spelling = "REDG" if newer else ""
        yield Form("RED", reduction | common | 1 << 90, "memory", slots, choices, only, where + ", {b}", spelling)
        choices = (_E, choice(87, operations + " EXCH" * (types is integers)), *choices[2:])
        fixed = atomic | common | 1 << 70 | 7 << 81
        yield Form("ATOMG", fixed, "memory", (_D, *slots), choices, only, "PT, {d}, " + where + ", {b}")


def _others() -> Iterator[Form]:
    swap = (_E, always("CAS"), choice(73, "- ? 64"), Choice(_SCOPES))
    operands = "{d}, [{a}{offset}], {b}, {c}"
    fixed = 0x3A9 | 1 << 72 | 7 << 81 | 1 << 84
    yield Form("ATOMG", fixed, "memory", (_D, _GLOBAL, _OFFSET, _B, _C), swap, syntax="PT, " + operands)

    yield Form("LDS", 0x984, "memory", (_D, _SHARED, _OFFSET), (_SIZE,), syntax="{d}, [{a}{offset}]")
    yield Form("STS", 0x388, "memory", (_SHARED, _OFFSET, _B), (_SIZE,), syntax="[{a}{offset}], {b}")
    slots = (_D, _SHARED, _OFFSET, _B)
    for choices in (
        (choice(87, f"{_OPERATIONS} EXCH"), choice(73, "- S32")),
        (always("EXCH", 8 << 87), always("64", 2 << 73)),
    ):
        yield Form("ATOMS", 0x38C, "memory", slots, choices, syntax="{d}, [{a}{offset}], {b}")
    yield Form("ATOMS", 0x38D, "memory", (*slots, _C), swap[1:3], syntax=operands)

    sizes = (choice(73, "? ? ? ? - 64"),)
    constant = Slot("b", "constant", 40, 19, words=_WORDS)
    yield Form("ULDC", 0xAB9, "uniform", (Slot("d", "UR", 16, 6, words=_WORDS), constant), sizes)
    yield Form("LDC", 0xB82 | RZ.number << 24, "memory", (_D, constant), sizes)

    yield Form("MEMBAR", 0x992, "control", (), (spelt("SC"), choice(76, "CTA ? GPU SYS")))
    yield Form("ERRBAR", 0x9AB, "control")
    yield Form("CGAERRBAR", 0x5AB, "control", arches=("sm_90",))
    yield Form("CCTL", 0x98F | RZ.number << 24 | 1 << 89, "control", choices=(spelt("IVALL"),))


def _shuffles() -> Iterator[Form]:
    """b is the lane operand, and c the clamp."""
    lane, clamp = replace(_B, words=1), replace(_C, words=1)
    fixed_lane, fixed_clamp = Slot("b", "unsigned", 53, 5), Slot("c", "unsigned", 40, 13)
    shapes = {0x389: (lane, clamp), 0x589: (lane, fixed_clamp), 0x989: (fixed_lane, clamp)}
    for opcode, sources in (shapes | {0xF89: (fixed_lane, fixed_clamp)}).items():
        slots = (predicate("p", 81), replace(_D, words=1), _SHARED, *sources)
        yield Form("SHFL", opcode, "memory", slots, (choice(58, "IDX UP DOWN BFLY"),))


FORMS = (*(form for arch in ARCHES for form in _global(arch)), *_others(), *_shuffles())
