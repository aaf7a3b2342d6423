"""The encodings of branches, barriers, votes and reads of special registers."""

from __future__ import annotations

from certify.spec.sass.forms import Form, Slot, always, choice, flag, predicate, spelt
from certify.spec.sass.model import RZ, Immediate

SPECIALS = {
    "SR_LANEID": 0x00,
    **{f"SR_TID.{axis}": 0x21 + k for k, axis in enumerate("XYZ")},
    **{f"SR_CTAID.{axis}": 0x25 + k for k, axis in enumerate("XYZ")},
    "SR_CgaCtaId": 0x88,
}

_TRUE = 7 << 87
_D = Slot("d", "R", 16)
_CONVERGENCE = Slot("barrier", "B", 16, 4)
_BARRIER = Slot("barrier", "unsigned", 54, 4, default=Immediate(0))
_DEFER = flag(80, "DEFER_BLOCKING")
_RESULT = (spelt("RESULT"),)

FORMS = (
    Form("S2R", 0x919, "slow", (_D, Slot("b", "special", 72))),
    Form("NOP", 0x918, "control"),
    Form("EXIT", 0x94D | _TRUE, "control"),
    Form("BPT", 0x95C | 1 << 34 | 3 << 84, "control", choices=(spelt("TRAP"),), syntax="0x1"),
    Form("BRA", 0x947 | _TRUE, "control", (Slot("target", "target", 34, 48),), arches=("sm_86",)),
    Form("BRA", 0x947 | _TRUE, "control", (Slot("target", "target", 16, 8, rest=(34, 48)),), arches=("sm_90",)),
    Form("BSSY", 0x945 | _TRUE, "control", (_CONVERGENCE, Slot("target", "target", 34, 30))),
    Form("BSYNC", 0x941 | _TRUE, "control", (_CONVERGENCE,)),
    Form("WARPSYNC", 0x348 | _TRUE, "control", (Slot("b", "R", 32),), arches=("sm_86",)),
    Form("WARPSYNC", 0x348 | _TRUE, "control", (Slot("b", "R", 24),), arches=("sm_90",)),
    Form("WARPSYNC", 0x948 | _TRUE, "control", (Slot("b", "unsigned", 32, 32),), arches=("sm_86",)),
    Form("WARPSYNC", 0x948 | _TRUE, "control", choices=(always("ALL"),), arches=("sm_90",)),
    Form("BAR", 0xB1D, "control", (_BARRIER,), (always("SYNC"), _DEFER)),
    Form(
        "BAR",
        0xB1D,
        "control",
        (_BARRIER, predicate("x", 87, None)),
        (always("RED", 1 << 78), choice(74, "POPC AND OR"), _DEFER),
    ),
    Form("B2R", 0x31C | 1 << 78, "slow", (Slot("d", "R", 16, default=RZ), predicate("p", 81, hidden=True)), _RESULT),
    Form(
        "VOTE",
        0x806,
        "alu",
        (Slot("d", "R", 16, default=RZ, hidden=True), predicate("p", 81), predicate("x", 87, None)),
        (choice(72, "ALL ANY EQ"),),
    ),
)
