"""The encodings of the instructions that compute on registers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from certify.spec.sass.forms import Choice, Form, Slot, Source, always, arithmetic, choice, flag, predicate, spelt
from certify.spec.sass.model import PT, Immediate

D, A = Slot("d", "R", 16), Slot("a", "R", 24)
D2 = replace(D, words=2)
P, Q, X = predicate("p", 81, None), predicate("q", 84), predicate("x", 87, None)
_CARRY = predicate("p", 81, hidden=True)
_COMBINED = replace(X, default=PT)
_NO_X = 0xF << 87
_SIGNED = choice(73, "U32 -")
_COMBINE = choice(74, "AND OR XOR")
_ROUNDING, _FTZ, _SAT = choice(78, "- RM RP RZ"), flag(80, "FTZ"), flag(77, "SAT")
_TO_WHOLE = choice(78, "- FLOOR CEIL TRUNC")
_ORDER = "LT EQ LE GT NE GE"
_FLOAT_ORDER = f"{_ORDER} NUM NAN LTU EQU LEU GTU NEU GEU"
_FLOAT_A = replace(A, negate=72, absolute=73)
_FLOAT_B, _FLOAT_C = (Source(role, "f32", True, True) for role in "bc")


def _integers() -> Iterator[Form]:
    b, c = Source("b"), Source("c")
    signed_b, signed_c = Source("b", "signed"), Source("c", "signed", negate=True)
    yield from arithmetic(Form("MOV", 0x002 | 0xF << 72, "alu"), [D, b])
    yield from arithmetic(Form("SEL", 0x007, "alu"), [D, A, b, X])
    yield from arithmetic(Form("PRMT", 0x016, "alu"), [D, A, b, c], "bc")
    yield from arithmetic(Form("IABS", 0x013, "alu"), [D, signed_b])

    terms: list[Slot | Source] = [
        D,
        _CARRY,
        replace(Q, hidden=True),
        replace(A, negate=72),
        replace(signed_b, negate=True),
        signed_c,
    ]
    yield from arithmetic(Form("IADD3", 0x010 | _NO_X | 0xF << 77, "alu"), terms)
    extended = Form("IADD3", 0x010, "alu", choices=(always("X", 1 << 74),))
    yield from arithmetic(extended, [*terms, X, predicate("y", 77, -PT)])

    product = Form("IMAD", 0x024 | 7 << 81 | _NO_X, "fma", choices=(_SIGNED,))
    yield from arithmetic(product, [D, A, signed_b, signed_c], "bc")
    extended = Form("IMAD", 0x024 | 7 << 81, "fma", choices=(_SIGNED, always("X", 1 << 74)))
    yield from arithmetic(extended, [D, A, signed_b, signed_c, X], "bc")
    for name, opcode, d in (("IMAD.WIDE", 0x025, D2), ("IMAD.HI", 0x027, D)):
        operands: list[Slot | Source] = [d, _CARRY, A, signed_b, Source("c", None, negate=True, words=2)]
        yield from arithmetic(Form(name, opcode | _NO_X, "fma", choices=(_SIGNED,)), operands, "bc")

    logic: list[Slot | Source] = [_CARRY, D, A, b, c, Slot("table", "unsigned", 72), replace(X, default=-PT)]
    yield from arithmetic(Form("LOP3", 0x012, "alu", choices=(spelt("LUT"),)), logic)
    shift = (choice(76, "L R"), flag(75, "W"), choice(73, "S64 U64 S32 U32"), flag(80, "HI"))
    yield from arithmetic(Form("SHF", 0x019, "alu", choices=shift), [D, A, b, c], "bc")

    older = Form("IMNMX", 0x017, "alu", choices=(_SIGNED,), arches=("sm_86",))
    newer = Form("IMNMX", 0x048 | 0x3F << 81, "alu", (), (choice(72, "U32 -"),), ("sm_90",), spelling="VIMNMX")
    for form in (older, newer):
        yield from arithmetic(form, [D, A, signed_b, X])

    compare = (choice(76, f"? {_ORDER}"), _SIGNED, _COMBINE)
    yield from arithmetic(Form("ISETP", 0x00C | 7 << 68, "alu", choices=compare), [P, Q, A, signed_b, _COMBINED])
    extended = Form("ISETP", 0x00C, "alu", choices=(*compare, always("EX", 1 << 72)))
    yield from arithmetic(extended, [P, Q, A, signed_b, _COMBINED, predicate("y", 68, None)])

    inputs = (predicate("a", 87), predicate("b", 77), predicate("c", 68))
    tables = (Slot("table", "unsigned", 64, 3, rest=(72, 5)), Slot("second", "unsigned", 16, default=Immediate(0)))
    yield Form("PLOP3", 0x81C, "alu", (P, Q, *inputs, *tables), (spelt("LUT"),))

    yield Form("POPC", 0x309, "slow", (D, b.slot("R", 32)))
    yield Form("BREV", 0x301, "slow", (D, b.slot("R", 32)))
    yield Form("FLO", 0x300 | 7 << 81, "slow", (D, b.slot("R", 32)), (_SIGNED,))


def _floats() -> Iterator[Form]:
    a, b, c, rounded = _FLOAT_A, _FLOAT_B, _FLOAT_C, (_FTZ, _ROUNDING, _SAT)
    yield from arithmetic(Form("FADD", 0x021, "fma", choices=rounded), [D, a, b], "c")
    yield from arithmetic(Form("FMUL", 0x020 | 1 << 86, "fma", choices=rounded), [D, a, b])
    yield from arithmetic(Form("FFMA", 0x023, "fma", choices=rounded), [D, a, b, c], "bc")
    yield from arithmetic(Form("FSEL", 0x008, "alu"), [D, A, Source("b", "f32"), X])
    yield from arithmetic(Form("FMNMX", 0x009, "alu", choices=(_FTZ, flag(81, "NAN"))), [D, a, b, X])
    compare = choice(76, f"? {_FLOAT_ORDER}")
    yield from arithmetic(Form("FSETP", 0x00B, "alu", choices=(compare, _FTZ, _COMBINE)), [P, Q, a, b, _COMBINED])

    source = (D, b.slot("R", 32))
    yield Form("MUFU", 0x308, "slow", source, (choice(74, "COS SIN EX2 LG2 RCP RSQ RCP64H RSQ64H SQRT TANH"),))
    for arch, bit in (("sm_86", 73), ("sm_90", 72)):
        functions = Choice({"EX2": 2 << 74, "TANH": 9 << 74})
        yield Form("MUFU", 0x308, "slow", source, (functions, always("F16", 1 << bit)), (arch,))

    a, b, c = replace(a, words=2), *(replace(source, immediate="f64", words=2) for source in (b, c))
    yield from arithmetic(Form("DADD", 0x029, "double", choices=(_ROUNDING,)), [D2, a, b], "C")
    yield from arithmetic(Form("DMUL", 0x028, "double", choices=(_ROUNDING,)), [D2, a, b])
    yield from arithmetic(Form("DFMA", 0x02B, "double", choices=(_ROUNDING,)), [D2, a, b, c], "bc")
    yield from arithmetic(Form("DSETP", 0x02A, "double", choices=(compare, _COMBINE)), [P, Q, a, b, _COMBINED], "c")


def _halves() -> Iterator[Form]:
    a = replace(_FLOAT_A, halves=74)
    b, c = Slot("b", "R", 32, 8, 63, 62, 60), Slot("c", "R", 64, 8, 84, 83, 81)
    yield Form("HADD2", 0x230, "half", (D, a, b), (_FTZ, _SAT))
    yield Form("HADD2", 0x230, "half", (D, replace(a, absolute=None, halves=None), b), (always("F32", 1 << 78),))
    yield Form("HMUL2", 0x232, "half", (D, a, b), (_FTZ, _SAT))
    relu = {"RELU": 1 << 79 | 7 << 87}
    yield Form("HFMA2", 0x231, "half", (D, a, b, c), (_FTZ, Choice({"": 0, "SAT": 1 << 77, **relu})))
    yield Form("HFMA2", 0x231, "half", (D, a, b, c), (always("BF16_V2", 1 << 85), Choice({"": 0, **relu})))
    kind = Choice({"": 0, "FTZ": 1 << 80, "BF16_V2": 1 << 85})
    yield Form("HMNMX2", 0x240, "half", (D, a, b, X), (kind, flag(81, "NAN")))
    compare = (choice(76, f"? {_FLOAT_ORDER}"), _FTZ, spelt("AND"))
    yield Form("HSETP2", 0x234, "half", (P, Q, a, b, _COMBINED), compare)


_SIZES = {"8": 0, "16": 1, "32": 2, "64": 3}


def _types(names: str, prefix: str, size: int, sign: int = 0, usual: str = "") -> Choice:
    """A conversion's result or operand type, as the modifier `to.F16` or `from.F16`."""
    patterns = {f"{prefix}.{name}": _SIZES[name[1:]] << size | (name[0] == "S") << sign for name in names.split()}
    return Choice(patterns, {f"{prefix}.{name}": name * (name != usual) for name in names.split()})


def _conversions() -> Iterator[Form]:
    """Those with a 64-bit side have an opcode of their own."""

    def wide(prefix: str) -> Mapping[str, int]:
        return {f"{prefix}.{name}": 2 for name in ("F64", "S64", "U64")}

    slots = (replace(D, words=wide("to")), Slot("b", "R", 32, words=wide("from")))
    short, long = "U8 S8 U16 S16 U32 S32", "U64 S64"
    for opcode, to, source in ((0x304, "F16", "F32"), (0x310, "F64", "F16 F32"), (0x310, "F16 F32", "F64")):
        yield Form("F2F", opcode, "slow", slots, (_types(to, "to", 75), _types(source, "from", 84), _ROUNDING))
    for opcode, to, source in ((0x306, "F16 F32", "U32 S32"), (0x312, "F64", "U32 S32"), (0x312, "F16 F32 F64", long)):
        types = _types(to, "to", 75, usual="F32"), _types(source, "from", 84, 74, "S32")
        yield Form("I2F", opcode, "slow", slots, (*types, _ROUNDING))
    for opcode, to, source in ((0x305, short, "F16 F32"), (0x311, long, "F16 F32 F64"), (0x311, "U32 S32", "F64")):
        types = _types(to, "to", 75, 72, "S32"), _types(source, "from", 84, usual="F32")
        extra = ((_FTZ,), (flag(77, "NTZ"),)) if opcode == 0x305 else ((), ())
        yield Form("F2I", opcode, "slow", slots, (*extra[0], *types, _TO_WHOLE, *extra[1]))


def _short_conversions() -> Iterator[Form]:
    source = Slot("b", "R", 32)
    sizes = Choice({"": 2 << 75 | 2 << 84, "F16": 1 << 75 | 1 << 84})
    yield Form("FRND", 0x307, "slow", (D, source), (_FTZ, sizes, _TO_WHOLE))
    yield Form("FRND", 0x313, "slow", (D2, replace(source, words=2)), (always("F64", 3 << 75 | 3 << 84), _TO_WHOLE))
    types = spelt("F32"), choice(74, "U32 S32"), choice(78, "- ? ? RZ")
    yield Form("I2FP", 0x245 | 2 << 75 | 2 << 84, "alu", (D, source), types)
    for arch, kinds in (("sm_86", "- BF16"), ("sm_90", "-=F16.F32 BF16=BF16.F32")):
        choices = flag(75, "RELU"), choice(76, kinds), spelt("PACK_AB"), choice(79, "- ? ? RZ")
        yield Form("F2FP", 0x23E | 0xFF << 64, "alu", (D, A, source), choices, (arch,))


FORMS = (*_integers(), *_floats(), *_halves(), *_conversions(), *_short_conversions())
