"""The fixed, straight-line sequences that stand for the operations that no one instruction does.

The emitter copies a sequence and the cubin reader finds it again by data flow. That it computes its operation is
tested on hardware, not proved.

In the texts, a and b are the operands and d is the result. A name in capitals is a pair with halves `.lo` and `.hi`,
and one that starts with p is a predicate. Each is written once. Operands come in nvdisasm's order, less those that
have a default, and `role=` names one of those.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

from certify.spec.ops import Op
from certify.spec.records import record
from certify.spec.sass.model import ARCHES, FIRST_VIRTUAL, PT, RZ, Immediate, Instruction, Operand, Register
from certify.spec.sass.table import forms_named, make, split_mnemonic
from certify.spec.types import F32, F64, I32, I64, U32, U64

ROUNDINGS = ("", "rz", "rm", "rp")


@record
class Sequence:
    op: Op
    inputs: tuple[Register, ...]
    output: Register
    steps: tuple[Instruction, ...]


_DIVIDE_32 = """
    I2F.to_F32.from_U32.RP real {b}; MUFU.RCP inverse real; IADD3 scaled inverse 0x0ffffffe RZ
    F2I.FTZ.to_U32.from_F32.TRUNC.NTZ rough scaled; IADD3 minus RZ -{b} RZ
    IMAD error minus rough RZ; IMAD.HI.U32 more rough error RZ; IADD3 y rough more RZ
    IMAD.HI.U32 q0 y {a} RZ; IMAD r0 minus q0 {a}
    ISETP.GE.U32.AND p0 r0 {b}; IADD3 less0 r0 minus RZ; IADD3 next0 q0 1 RZ; SEL r1 less0 r0 p0; SEL q1 next0 q0 p0
    ISETP.GE.U32.AND p1 r1 {b}
"""
_LAST_32 = {"div": "IADD3 next1 q1 1 RZ; SEL {d} next1 q1 p1", "rem": "IADD3 less1 r1 minus RZ; SEL {d} less1 r1 p1"}
_SIGN = {"div": "LOP3 sign {a} {b} RZ 0x3c; ISETP.LT.AND pminus sign RZ", "rem": "ISETP.LT.AND pminus {a} RZ"}

# Y0 is a first guess at 1 / {B}, and Y is good to the last bit or two.
_RECIPROCAL = """
    MUFU.RCP64H Y0.hi {B}.hi; MOV Y0.lo RZ
    DFMA E -{B} Y0 1.0; DFMA E2 E E E; DFMA Y Y0 E2 Y0
"""


def _subtract(d: str, a: str, b: str) -> str:
    low, high = ("RZ", "RZ") if a == "RZ" else (f"{a}.lo", f"{a}.hi")
    return f"IADD3 {d}.lo {low} -{b}.lo RZ p=p{d}; IADD3.X {d}.hi {high} -{b}.hi RZ p{d}\n"


def _select(d: str, a: str, b: str, predicate: str) -> str:
    return f"SEL {d}.lo {a}.lo {b}.lo {predicate}; SEL {d}.hi {a}.hi {b}.hi {predicate}\n"


def _divide_64(name: str, d: str, a: str, b: str) -> str:
    """Two rounds with a reciprocal that is a little too small leave less than twice the divisor."""
    text = f"I2F.to_F64.from_U64.RP REAL {b}" + _RECIPROCAL.format(B="REAL") + f"DFMA LOW Y {-(2.0**-49)!r} Y\n"
    for k, rest in enumerate((a, "R0")):
        text += f"""
            I2F.to_F64.from_U64.RZ X{k} {rest}; DMUL.RZ Z{k} X{k} LOW; F2I.to_U64.from_F64.TRUNC Q{k} Z{k}
            IMAD.WIDE.U32 W{k} Q{k}.lo {b}.lo RZ; IMAD cross{k} Q{k}.hi {b}.lo W{k}.hi
            IMAD M{k}.hi Q{k}.lo {b}.hi cross{k}; MOV M{k}.lo W{k}.lo
        """ + _subtract(f"R{k}", rest, f"M{k}")
    text += f"ISETP.GE.U32.AND plow R1.lo {b}.lo; ISETP.GE.U32.AND.EX pmore R1.hi {b}.hi plow\n"
    if name == "rem":
        return text + _subtract("R2", "R1", b) + _select(d, "R2", "R1", "pmore")
    return f"""{text} SEL one RZ 1 -pmore; IADD3 low Q1.lo one RZ
        IADD3 {d}.lo Q0.lo low RZ p=psum; IADD3.X {d}.hi Q0.hi Q1.hi RZ psum
    """


def _integer_divisions() -> Iterator[tuple[Op, str]]:
    for name, last in _LAST_32.items():
        yield Op(name, U32), (_DIVIDE_32 + last).format(a="a", b="b", d="d")
        unsigned = (_DIVIDE_32 + last).format(a="n", b="m", d="u")
        sign = _SIGN[name].format(a="a", b="b")
        yield Op(name, I32), f"IABS n a; IABS m b; {unsigned}; {sign}; IADD3 v RZ -u RZ; SEL d v u pminus"

        yield Op(name, U64), _divide_64(name, "D", "A", "B")
        sizes = "".join(
            f"ISETP.LT.AND p{x} {x}.hi RZ; {_subtract(f'NOT{x}', 'RZ', x)} {_select(f'ABS{x}', f'NOT{x}', x, f'p{x}')}"
            for x in "AB"
        )
        sign = _SIGN[name].format(a="A.hi", b="B.hi") + "\n" + _subtract("V", "RZ", "U")
        yield Op(name, I64), sizes + _divide_64(name, "U", "ABSA", "ABSB") + sign + _select("D", "V", "U", "pminus")


# An f32 quotient or root is computed in f64 as Q, which is exact or far enough from every boundary to round again.
# The high word of such an f64, read as an f32, is zero or NaN just when the f64 is.
_QUOTIENT = (
    "F2F.to_F64.from_F32 M {b}"
    + _RECIPROCAL.format(B="M")
    + "FSETP.NUM.AND pfinite Y.hi Y.hi\n"
    + _select("Z", "Y", "Y0", "pfinite")
    + "F2F.to_F64.from_F32 N {a}; DMUL Q0 N Z; DFMA R -M Q0 N; DFMA Q1 R Z Q0; FSETP.NE.AND pusual Q1.hi RZ\n"
    + _select("Q", "Q1", "Q0", "pusual")
)
# G is within an ulp of the root of N, and H is about half its reciprocal.
_REFINED_ROOT = """
    MUFU.RSQ64H Y.hi N.hi; MOV Y.lo RZ; DMUL G0 N Y; DMUL H0 Y 0.5
    DFMA E0 -G0 H0 0.5; DFMA G1 G0 E0 G0; DFMA H H0 E0 H0; DFMA R -G1 G1 N; DFMA G R H G1
"""
_ROOT = (
    "F2F.to_F64.from_F32 N {a}"
    + _REFINED_ROOT
    + "FSETP.EQ.AND pzero {a} RZ; FSETP.EQ.OR pitself {a} inf x=pzero\n"
    + _select("Q", "N", "G", "pitself")
)
# The sum turns any NaN into the one that f32 arithmetic gives.
_NARROW = "F2F.to_F32.from_F64{mode} z {Q}; FADD d z -RZ"
# A result is flushed if it is too small once rounded to 24 bits.
_NARROW_AND_FLUSH = f"""
    F2F.to_F32.from_F64{{mode}} z {{Q}}; DMUL TWICE {{Q}} 2.0; F2F.to_F32.from_F64{{mode}} twice TWICE
    FSETP.LT.AND ptiny |twice| {2.0**-125!r}; FMUL zero z RZ; FSEL kept zero z ptiny; FADD d kept -RZ
"""


def _suffix(mode: str) -> str:
    return f".{mode.upper()}" if mode else ""


def _singles() -> Iterator[tuple[Op, str]]:
    texts = {"div": _QUOTIENT, "rcp": "MOV one 0x3f800000\n" + _QUOTIENT.replace("{a}", "one").replace("{b}", "{a}")}
    ftz = frozenset({"ftz"})
    for (name, text), mode in product((texts | {"sqrt": _ROOT}).items(), ROUNDINGS):
        yield Op(name, F32, mode=mode), (text + _NARROW).format(a="a", b="b", Q="Q", mode=_suffix(mode))
        flushed = "FADD.FTZ x a -RZ\n" + "FADD.FTZ y b -RZ\n" * (name == "div") + text + _NARROW_AND_FLUSH
        yield Op(name, F32, mode=mode, flags=ftz), flushed.format(a="x", b="y", Q="Q", mode=_suffix(mode))
    for mode in ROUNDINGS:
        yield Op("convert", F32, F64, mode, ftz), _NARROW_AND_FLUSH.format(Q="A", mode=_suffix(mode))


# Splits an f64 into its exponent e{X} and a significand M{X} from 1 up to 2. S{X} is it with subnormals scaled up.
_SPLIT = f"""
    DSETP.LT.AND ptiny{{X}} |{{X}}| {2.0**-1022!r}; SEL F{{X}}.hi unit 0x43f00000 -ptiny{{X}}; MOV F{{X}}.lo RZ
    DMUL S{{X}} {{X}} F{{X}}; LOP3 field{{X}} S{{X}}.hi 0x7ff00000 RZ 0xc0
    IADD3 real{{X}} field{{X}} -F{{X}}.hi RZ; SHF.R.S32.HI e{{X}} RZ 20 real{{X}}
    LOP3 M{{X}}.hi S{{X}}.hi 0xfffff unit 0xea; MOV M{{X}}.lo S{{X}}.lo
    IADD3 above{{X}} field{{X}} 0xfff00000 RZ; ISETP.LT.U32.AND pusual{{X}} above{{X}} 0x7fe00000
"""
# X is the 53 leading bits of the quotient, then the next, then whether any other is set. Its last k bits must go.
_LONG_QUOTIENT = f"""
    DSETP.LT.AND pless M{{A}} M{{B}}; IADD3 doubled M{{A}}.hi 0x100000 RZ; SEL N.hi doubled M{{A}}.hi pless
    MOV N.lo M{{A}}.lo; MOV usual 1023; SEL bias usual 1022 -pless; IADD3 e e{{A}} -e{{B}} bias
    {_RECIPROCAL.format(B="M{B}")}
    DMUL Q0 N Y; DFMA R0 -M{{B}} Q0 N; DFMA Q1 R0 Y Q0; DFMA R1 -M{{B}} Q1 N; DFMA.RM Q R1 Y Q1; DFMA R -M{{B}} Q N
    DMUL HALF M{{B}} {2.0**-53!r}; DSETP.GT.AND phalf R HALF; DSETP.NE.AND prest R RZ
    SEL next RZ 2 -phalf; SEL sticky RZ 1 -prest; IADD3 top Q.hi 0xc0200000 RZ
    SHF.L.U64.HI high Q.lo 2 top; SHF.L.U32 shifted Q.lo 2 RZ; IADD3 low shifted next sticky
    ISETP.LE.AND pfits e 2046; SEL X.lo low 0xffffffff pfits; SEL X.hi high 0x7fffff pfits
    IMNMX capped e 2046 PT; IMNMX field capped 1 -PT; IADD3 lost -capped 2 field; IMNMX k lost 60 PT
    LOP3 sign {{A}}.hi {{B}}.hi RZ 0x3c; MOV ones 0xffffffff
"""
_MASK = "IADD3 back -k {width} RZ; SHF.R.U64 I.lo ones back ones; SHF.R.U32.HI I.hi RZ back ones\n"
_AWAY = _MASK.format(width=64) + "SEL J.lo I.lo RZ paway; SEL J.hi I.hi RZ paway\n"
_AWAY += "IADD3 T.lo X.lo J.lo RZ p=pcarry; IADD3.X T.hi X.hi J.hi RZ pcarry\n"
_ROUND_LONG = {
    "": _MASK.format(width=65) + "SHF.R.U64 last X.lo k X.hi; LOP3 odd last 1 X.lo 0xea\n"
    "IADD3 T.lo odd I.lo RZ p=pcarry; IADD3.X T.hi X.hi I.hi RZ pcarry\n",
    "rz": "MOV T.lo X.lo; MOV T.hi X.hi\n",
    "rm": "ISETP.LT.AND paway sign RZ\n" + _AWAY,
    "rp": "ISETP.GE.AND paway sign RZ\n" + _AWAY,
}
# With a zero, an infinity or a NaN, the result is a product with 1 / B, or else with B.
_LONG_RESULT = """
    SHF.R.U64 U.lo T.lo k T.hi; SHF.R.U32.HI upper RZ k T.hi; IADD3 below field 0xffffffff RZ
    IMAD size below 0x100000 upper; LOP3 U.hi sign 0x80000000 size 0xea
    MUFU.RCP64H inverse S{B}.hi; SEL W.hi S{B}.hi inverse pusual{B}; MOV W.lo RZ; DMUL V {A} W
    PLOP3 pboth 0xc0 a=pusual{A} b=pusual{B}
""" + _select("D", "U", "V", "pboth")

# A small operand is scaled so that no residual is subnormal. Two neighbours enclose the root, and it is nearer the
# upper one just when their product is below the operand.
_LONG_ROOT = f"""
    DSETP.LT.AND psmall A {2.0**-800!r}; MOV unit 0x3ff00000; SEL UP.hi unit 0x4ff00000 -psmall; MOV UP.lo RZ
    DMUL N A UP; {_REFINED_ROOT}
    DSETP.EQ.AND pzero A RZ; DSETP.EQ.OR pitself A inf x=pzero
"""
_ROUND_ROOT = {
    "": "DFMA.RM LOW R1 H G; DFMA.RP HIGH R1 H G; DFMA T -LOW HIGH N; DSETP.GT.AND pupper T RZ\n"
    + _select("Q", "HIGH", "LOW", "pupper"),
    **{mode: f"DFMA{_suffix(mode)} Q R1 H G\n" for mode in ROUNDINGS[1:]},
}


def _doubles() -> Iterator[tuple[Op, str]]:
    for mode in ROUNDINGS:
        quotient = _LONG_QUOTIENT + _ROUND_LONG[mode] + _LONG_RESULT
        for name, a, b in (("div", "A", "B"), ("rcp", "ONE", "A")):
            start = "MOV unit 0x3ff00000\n" + "MOV ONE.hi unit; MOV ONE.lo RZ\n" * (name == "rcp")
            yield Op(name, F64, mode=mode), start + _SPLIT.format(X=a) + _SPLIT.format(X=b) + quotient.format(A=a, B=b)
        root = _LONG_ROOT + "DFMA R1 -G G N\n" + _ROUND_ROOT[mode]
        down = "SEL DOWN.hi unit 0x37f00000 -psmall; MOV DOWN.lo RZ; DMUL U Q DOWN\n"
        yield Op("sqrt", F64, mode=mode), root + down + _select("D", "A", "U", "pitself")
    inverse = "DFMA E1 -G H 0.5; DFMA H1 H E1 H; DADD Z H1 H1; SEL BACK.hi unit 0x47f00000 -psmall; MOV BACK.lo RZ\n"
    inverse += "DMUL U Z BACK\n" + _select("D", "Y", "U", "pitself")
    yield Op("rsqrt", F64, flags=frozenset({"approx"})), _LONG_ROOT + inverse


# MUFU flushes subnormals, so these scale what is too small or too large for it.
_TINY = f"FSETP.LT.AND ptiny |a| {2.0**-126!r}; FMUL up a 16777216.0; FSEL x up a ptiny\n"
_SCALE = f"""
    FSETP.GEU.AND pnormal |{{b}}| {2.0**-126!r}; FSETP.LEU.AND psmall |{{b}}| {2.0**126!r}
    MOV one 0x3f800000; FSEL up one 16777216.0 pnormal; FSEL scale up 0.25 psmall; FMUL x {{b}} scale; MUFU.RCP y x
"""
_APPROXIMATE = {
    "sqrt": _TINY + f"MUFU.SQRT y x; FMUL z y {2.0**-12!r}; FSEL d z y ptiny",
    "rsqrt": _TINY + "MUFU.RSQ y x; FMUL z y 4096.0; FSEL d z y ptiny",
    "lg2": _TINY + "MUFU.LG2 y x; FADD z y -24.0; FSEL d z y ptiny",
    "ex2": "FSETP.LT.AND plow a -126.0; FMUL half a 0.5; FSEL x half a plow; MUFU.EX2 y x; FMUL z y y; FSEL d z y plow",
    "rcp": _SCALE.format(b="a") + "FMUL d y scale",
    "div": _SCALE.format(b="b") + "FMUL n a scale; FMUL d y n",
    "sin": "FMUL.RZ turns a 0x3e22f983; MUFU.SIN d turns",
    "cos": "FMUL.RZ turns a 0x3e22f983; MUFU.COS d turns",
}


def _approximate() -> Iterator[tuple[Op, str]]:
    approx, flushing = frozenset({"approx"}), frozenset({"approx", "ftz"})
    yield from ((Op(name, F32, flags=approx), text) for name, text in _APPROXIMATE.items())
    for name in ("div", "sin", "cos"):
        yield Op(name, F32, flags=flushing), _APPROXIMATE[name].replace("FMUL", "FMUL.FTZ")


TEXTS = dict((*_integer_divisions(), *_singles(), *_doubles(), *_approximate()))


@cache
def sequence(op: Op) -> Sequence:
    """Of an operation in `TEXTS`. It is the same on every target."""
    names: dict[str, Register] = {"RZ": RZ, "PT": PT}
    steps = tuple(_step(line.split(), names) for line in re.split(r"[;\n]", TEXTS[op]) if line.strip())
    inputs = tuple(names[name] for name in "aAbB" if name in names)
    return Sequence(op, inputs, names["D" if op.type.bits == 64 else "d"], steps)


def _step(words: list[str], names: dict[str, Register]) -> Instruction:
    name, modifiers = split_mnemonic(words[0])
    form = forms_named(name, modifiers, ARCHES[0])[0]
    roles = [slot.role for slot in form.slots if slot.default is None]
    given = dict(zip(roles, (word for word in words[1:] if "=" not in word), strict=True))
    given |= dict(word.split("=") for word in words[1:] if "=" in word)
    operands = {role: _operand(word, form.unit == "double", names) for role, word in given.items()}
    return make(name, modifiers, ARCHES[0], **operands)


def _operand(word: str, double: bool, names: dict[str, Register]) -> Operand:
    if re.fullmatch(r"\d+|0x\w+", word):
        return Immediate(int(word, 0))
    if re.match(r"-?(\d|inf$)", word):
        return Immediate(int.from_bytes(struct.pack(">d" if double else ">f", float(word))[:4]))
    name, _, half = word.strip("-|").partition(".")
    number = FIRST_VIRTUAL + 4 * len(names)
    fresh = Register(number, "P") if name[0] == "p" else Register(number, words=2 if name[0].isupper() else 1)
    register = names.setdefault(name, fresh)
    register = register.word(half == "hi") if half else register
    return replace(register, negated=word[0] == "-", absolute="|" in word)
