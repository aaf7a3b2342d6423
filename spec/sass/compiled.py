"""The encodings that ptxas uses and our own code generator does not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from certify.spec.sass import arithmetic as vector
from certify.spec.sass import memory
from certify.spec.sass.arithmetic import A, D, P, X
from certify.spec.sass.forms import Choice, Form, Kind, Slot, Source, always, arithmetic, choice, flag, predicate, spelt
from certify.spec.sass.model import PT, RZ

_UNIFORM = 1 << 91
_HAVE_UNIFORM = ("IADD3", "IMAD", "IMAD.WIDE", "ISETP", "LEA", "LOP3", "SEL", "SHF", "PRMT")
_WHOLE_NUMBERS: dict[str, Kind] = {"from.S32": "signed", "from.U32": "unsigned"}
_NO_C, _NO_X = RZ.number << 64, 0xF << 87


def _integers() -> Iterator[Form]:
    a, b, c = replace(A, negate=72), Source("b", negate=True), Slot("c", "R", 64)
    carry, shift = predicate("p", 81, hidden=True), Slot("shift", "unsigned", 75, 5)
    high, extended, signed = always("HI", 1 << 80), always("X", 1 << 74), always("SX32", 1 << 73)
    for fixed, choices, operands in (
        (_NO_X | _NO_C, (), [shift]),
        (_NO_X, (high,), [c, shift]),
        (_NO_X | _NO_C, (high, signed), [shift]),
        (0, (high, extended), [c, shift, X]),
        (_NO_C, (high, extended, signed), [shift, X]),
    ):
        yield from arithmetic(Form("LEA", 0x011 | fixed, "alu", choices=choices), [D, carry, a, b, *operands])
    yield from arithmetic(Form("SGXT", 0x01A, "alu", choices=(choice(73, "U32 -"),)), [D, A, Source("b")])
    yield from arithmetic(Form("VIADD", 0x036, "fma", arches=("sm_90",)), [D, A, b])
    bounded = Form("VIADDMNMX", 0x046, "alu", choices=(choice(72, "U32 -"),), arches=("sm_90",))
    yield from arithmetic(bounded, [D, A, b, Source("c"), X], "bc")
    yield Form("P2R", 0x803, "alu", (D, A, Slot("b", "unsigned", 32, 7)), syntax="{d}, PR, {a}, {b}")
    yield Form("CS2R", 0x805 | 0x1FF << 72, "alu", (replace(D, words=2),), syntax="{d}, SRZ")


def _uniform(form: Form) -> Form:
    """The same operation on the registers that a warp shares."""
    slots = tuple(
        replace(slot, kind="UR", bits=6) if slot.kind == "R" else _uniform_predicate(slot) for slot in form.slots
    )
    fixed = form.fixed ^ 0xC0 << 64 if form.fixed & _NO_C == _NO_C else form.fixed
    return replace(form, name=f"U{form.name}", fixed=fixed | 0x80 | _UNIFORM, unit="uniform", slots=slots)


def _uniform_predicate(slot: Slot) -> Slot:
    if slot.kind != "P":
        return slot
    return replace(slot, kind="UP", default=slot.default and replace(PT, file="UP", negated=slot.default != PT))


def _uniforms(integers: tuple[Form, ...]) -> Iterator[Form]:
    for form in (*vector.FORMS, *integers):
        plain = form.fixed & 0xF00 in (0x200, 0x800) or (form.fixed & 0xF00 == 0x400 and form.name == "IMAD")
        if form.name in _HAVE_UNIFORM and plain:
            yield _uniform(form)
    d = Slot("d", "UR", 16, 6)
    yield Form("UMOV", 0x882, "uniform", (d, Slot("b", "unsigned", 32, 32)))
    yield Form("UMOV", 0xC82 | _UNIFORM, "uniform", (d, Slot("b", "UR", 32, 6)))
    yield Form("S2UR", 0x9C3, "slow", (d, Slot("b", "special", 72)))
    yield Form("R2UR", 0x3C2 | 7 << 81, "slow", (d, A), arches=("sm_86",))
    yield Form("R2UR", 0x2CA | 7 << 81, "alu", (d, A), arches=("sm_90",))
    logic = next(form for form in vector.FORMS if form.name == "PLOP3")
    slots = tuple(_uniform_predicate(slot) if slot.role == "c" else slot for slot in logic.slots)
    yield replace(logic, fixed=logic.fixed | 1 << 67, slots=slots)


def _shared() -> Iterator[Form]:
    """The address is a, times a scale, plus the uniform register u and the offset."""
    for form in (form for form in memory.FORMS if form.name in ("LDS", "STS", "ATOMS")):
        for value, name in enumerate(("", "X4", "X8", "X16")):
            scale = Choice({name: value << 78}, {name: ""})
            syntax = form.syntax.replace("{a}", f"{{a}}.{name}".rstrip("."))
            scaled = replace(form, choices=(*form.choices, scale), syntax=syntax)
            scaled = replace(scaled, arches=("sm_86",)) if name else scaled
            yield from [scaled] if name else []
            if form.name != "ATOMS":
                slots = (*form.slots, Slot("u", "UR", 32 if form.name == "LDS" else 64, 6))
                fixed = form.fixed & ~0xF00 | 0x900 | _UNIFORM
                yield replace(scaled, fixed=fixed, slots=slots, syntax=syntax.replace("{offset}", "+{u}{offset}"))


def _counters() -> Iterator[Form]:
    """Adds 1 for each lane, and gives nothing back."""
    for form in _shared():
        if form.name == "STS" and form.slots[-1].role == "u":
            slots = tuple(slot for slot in form.slots if slot.role != "b")
            syntax = "RZ, " + form.syntax.removesuffix(", {b}")
            choices = spelt("POPC.INC.32"), form.choices[-1]
            for arch in form.arches:
                fixed = 0xF8C | RZ.number << 16 | (0x1A if arch == "sm_86" else 0x1B) << 87
                yield Form("ATOMS", fixed, "memory", slots, choices, (arch,), syntax)


def _one_source() -> Iterator[Form]:
    """Conversions and functions of a constant, a uniform register or an integer."""
    for form in vector.FORMS:
        if form.name not in ("I2FP", "I2F", "F2I", "F2F", "MUFU", "FRND", "POPC", "FLO", "BREV"):
            continue
        (*first, source), opcode = form.slots, form.fixed & ~0xE00
        choices = tuple(_only(options, lambda name: name not in ("F16", "from.F16")) for options in form.choices)
        for bits, slot in ((0xA00, Slot("b", "constant", 40, 19)), (0xC00 | _UNIFORM, Slot("b", "UR", 32, 6))):
            signed = replace(slot, negate=source.negate, absolute=source.absolute, words=source.words)
            if all(options.patterns for options in choices):
                yield replace(form, fixed=opcode | bits, slots=(*first, signed), choices=choices)
        for name, kind in _WHOLE_NUMBERS.items() if form.fixed & 0xFFF == 0x306 else ():
            own = (choices[0], _only(choices[1], name.__eq__), *choices[2:])
            yield replace(form, fixed=opcode | 0x800, slots=(*first, Slot("b", kind, 32, 32)), choices=own)


def _only(options: Choice, keep: Callable[[str], bool]) -> Choice:
    return replace(options, patterns={name: bits for name, bits in options.patterns.items() if keep(name)})


def _halves() -> Iterator[Form]:
    """Pairs of halves as immediates, and the product that sm_90 takes on its matrix unit."""
    whole = (replace(A, negate=72, absolute=73), Slot("b", "R", 32, 8, 63, 62), Slot("c", "R", 64, 8, 84, 83))
    matrix = Form("HFMA2.MMA", 0x235, "half", (D, *whole), (flag(80, "FTZ"), flag(77, "SAT")), ("sm_90",))
    yield matrix
    for form in (*vector.FORMS, matrix):
        modifiers = {name for options in form.choices for name in options.patterns}
        if form.name in ("HADD2", "HMUL2", "HFMA2", "HFMA2.MMA") and modifiers.isdisjoint(("BF16_V2", "F32")):
            (d, a, _, *c), pair = form.slots, Slot("b", "f16x2", 32, 32)
            yield replace(form, fixed=form.fixed ^ (0x600 if form.name == "HADD2" else 0xA00), slots=(d, a, pair, *c))
            for last in c:
                slots = (d, a, replace(last, role="b"), replace(pair, role="c"))
                yield replace(form, fixed=form.fixed ^ 0x600, slots=slots)


def _others() -> Iterator[Form]:
    yield Form("YIELD", 0x946 | 7 << 87, "control")
    yield Form("EXIT", 0x94D, "control", (replace(X, default=PT, hidden=True),))
    for arch, target in (("sm_86", Slot("target", "target", 34, 48)), ("sm_90", Slot("target", "target", 16, 8))):
        target = replace(target, rest=(34, 48)) if arch == "sm_90" else target
        yield Form("BRA", 0x947, "control", (replace(X, default=PT, hidden=True), target), arches=(arch,))
        yield Form("CALL", 0x944 | 0xF << 86, "control", (target,), (spelt("REL.NOINC"),), (arch,))
    a, b = replace(A, negate=72, absolute=73), Source("b", "f32", True, True)
    yield from arithmetic(Form("FCHK", 0x102, "slow"), [P, a, b])


_INTEGERS = tuple(_integers())
FORMS = (*_INTEGERS, *_uniforms(_INTEGERS), *_shared(), *_counters(), *_one_source(), *_halves(), *_others())
