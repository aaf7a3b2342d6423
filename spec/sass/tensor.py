"""The encodings of matrix products, matrix loads and asynchronous copies."""

from __future__ import annotations

from collections.abc import Iterator

from certify.spec.sass.forms import Form, Slot, choice, predicate, spelt
from certify.spec.sass.model import ARCHES, Immediate

COPY_SCOREBOARD = 0
"""It counts the groups of copies in flight."""


def _products() -> Iterator[Form]:
    sums = {"F32": 4, "F16": 2}
    slots = (
        Slot("d", "R", 16, words=sums),
        Slot("a", "R", 24, words={"16816": 4, "1688": 2}),
        Slot("b", "R", 32, words={"16816": 2}),
        Slot("c", "R", 64, words=sums),
    )
    shape = choice(75, "1688 16816")
    yield Form("HMMA", 0x23C, "tensor", slots, (shape, choice(76, "F16")))
    yield Form("HMMA", 0x23C, "tensor", slots, (shape, choice(76, "? F32"), choice(82, "- BF16")))


def _copy(arch: str) -> Form:
    """b plus `start` is the shared address. Where x fails, nothing is read and zeros are written."""
    descriptor = Slot("desc", "UR", 64, 6, words=2)
    slots = (Slot("b", "R", 16), Slot("a", "R", 24, words=2), descriptor, predicate("x", 87, hidden=True))
    offsets = ("offset", 32, 12), ("start", 44, 20)
    places = (Slot(role, "offset", bit, bits, default=Immediate(0)) for role, bit, bits in offsets)
    choices = (spelt("E"), choice(81, "BYPASS -"), choice(73, "? ? ? ? - 64 128"))
    syntax = "[{b}{start}], " + "desc[{desc}]" * (arch == "sm_90") + "[{a}.64{offset}], {x}"
    return Form(
        "LDGSTS", 0xFAE | 1 << 70 | 1 << 76 | 1 << 84 | 1 << 91, "memory", (*slots, *places), choices, (arch,), syntax
    )


_MATRICES = (
    Slot("d", "R", 16, words={"2": 2, "4": 4}),
    Slot("a", "R", 24),
    Slot("offset", "offset", 40, 24, default=Immediate(0)),
)
_KINDS = (spelt("16"), choice(78, "M88 MT88"), choice(72, "- 2 4"))

FORMS = (
    *_products(),
    *map(_copy, ARCHES),
    Form("LDSM", 0x83B, "memory", _MATRICES, _KINDS, syntax="{d}, [{a}{offset}]"),
    Form("LDGDEPBAR", 0x9AF, "memory"),
    Form(
        "DEPBAR",
        0x91A | 1 << 47,
        "control",
        (Slot("pending", "unsigned", 38, 6),),
        (spelt("LE"),),
        syntax="SB0, {pending}",
    ),
)
