"""Reads bits as a real number. Every argument over the reals sees a float operation through `read`, and only so.

A term is only bits, and one pattern is different numbers as f16, as bf16 and as an integer. So a `Real` pairs the bits
with the type that their user reads them in, and an operation is seen only by a user that reads its own type.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from certify.core.marks import FLOAT, INDEXED
from certify.core.model.floats import UNROUNDED, Floats, as_choice, operation
from certify.core.model.patterns import evenly_spaced, sign_change
from certify.smt.logic import le, negate
from certify.smt.rewrite import atoms
from certify.smt.terms import ZERO, Atom, Bool, Poly, apply, const, remembered
from certify.spec.floats import from_bits, infinity
from certify.spec.ops import Op
from certify.spec.types import BF16, E4M3, EIGHT_BIT_FLOATS, F32, Type

_ONLY_ROUNDING = frozenset({"ftz", "approx", "fusable", "nan", "tf32", *UNROUNDED})
"""The flags that change a result by rounding alone, where the operands are finite. Any other hides the operation."""
_FUNCTIONS = {
    **{name: name for name in ("convert", "add", "sub", "mul", "fma", "div", "rcp", "neg", "abs", "min", "max")},
    **{name: name for name in ("sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh", "round")},
    **{name: name for name in ("exp", "log", "log1p", "expm1", "erf", "pow")},
    **{f"exact {name}": name for name in ("exp", "log", "rsqrt", "tanh", "erf", "sin", "cos")},
}


class Real(NamedTuple):
    """The unsigned bits of a float of `type`. Without a type, the term is an integer's own value."""

    bits: Poly
    type: Type | None


class Step(NamedTuple):
    """A function of reals. `convert` is its operand, which may have another type. A rounding may have two limits.

    A `fraction` is an integer over a positive constant.
    """

    name: str
    operands: tuple[Real, ...]


class Choice(NamedTuple):
    condition: Bool
    yes: Real
    no: Real


class Test(NamedTuple):
    """That `low` is below `high`, or unless it is `strict`, not above."""

    strict: bool
    low: Real
    high: Real


@remembered
def read(x: Real) -> Fraction | Step | Choice | None:
    """How a number is made. None is for an input, an infinity, a NaN, and anything that is not understood."""
    bits, type_ = x
    if bits.value is not None:
        return from_bits(bits.value, type_) if type_ else Fraction(bits.value)
    if choice := as_choice(bits):
        return Choice(choice[0], Real(choice[1], type_), Real(choice[2], type_))
    if type_ and len(varying := [(m, c) for m, c in bits.terms.items() if m]) == 1:
        (((test, *others), gap),) = varying
        if not others and (test.lo, test.hi) == (0, 1):  # A choice between two constants is a multiple of its test.
            return Choice(le(1, test.poly), Real(const(bits.const + gap), type_), Real(const(bits.const), type_))
    if type_ == F32 and bits.content() % (1 << 16) == 0 and bits.lo >= 0 and bits.hi <= F32.greatest:
        return Step("convert", (Real(bits.exactly(1 << 16), BF16),))  # A bf16 is the high half of an f32.
    if type_ and (change := sign_change(bits, type_)):
        return Step(change[0], (Real(change[1], type_),))
    if type_ and (line := evenly_spaced(bits, type_)):
        scale = max(line.start.denominator, line.step.denominator)
        whole = line.steps * int(line.step * scale) + int(line.start * scale)
        return Step("fraction", (Real(whole, None), Real(const(scale), None)))
    if type_ is None and bits.atom and bits.atom.kind == "min" and bits.marks & FLOAT:
        return Step("min", tuple(Real(arg, None) for arg in bits.atom.args))
    if bits.atom is None or (found := operation(bits)) is None:
        return None
    op = found[0]
    if type_ is None and op.type.is_integer and op.flags <= _ONLY_ROUNDING:
        limits = (Real(const(end), None) for end in (op.type.least, op.type.greatest))
        return Step(f"round {op.mode}", (*operands(bits.atom), *limits))
    if op.type != type_ or op.name not in _FUNCTIONS or not op.flags <= _ONLY_ROUNDING:
        return None
    if type_ and type_ in EIGHT_BIT_FLOATS and op.name == "convert":
        return Step("saturate", (*operands(bits.atom), Real(const(infinity(type_) - 1), type_)))
    return Step(f"round {op.mode}" if op.name == "round" else _FUNCTIONS[op.name], operands(bits.atom))


def step(x: Real, name: str) -> tuple[Real, ...] | None:
    """The operands, if a number is this function of them."""
    found = read(x)
    return found.operands if isinstance(found, Step) and found.name == name else None


def unconverted(x: Real) -> Real:
    """The same number, as it was before any conversions between floats."""
    while (inner := step(x, "convert")) and inner[0].type:
        x = inner[0]
    return x


def minus_infinity(type_: Type) -> int:
    """No pattern of e4m3 is."""
    return -1 if type_ == E4M3 else infinity(type_) | 1 << type_.bits - 1


def is_operation(atom: Atom) -> bool:
    return atom.kind == "apply" and bool(atom.data.marks & FLOAT)


def operands(atom: Atom) -> tuple[Real, ...]:
    """Of any float operation, each in the type that the operation reads."""
    op: Op = atom.data.meaning
    source, args = op.source or op.type, atom.args[:-1] if atom.data.marks & INDEXED else atom.args
    return tuple(Real(arg, source if source.is_float else None) for arg in args)


def with_operands(atom: Atom, new: Iterable[Poly]) -> Poly:
    return apply(atom.data, *new, *atom.args[len(operands(atom)) :])


def results(*terms: Poly) -> Iterator[Real]:
    """The floats that operations make anywhere in these terms, each in the type that it is made in."""
    for atom in filter(is_operation, atoms(terms)):
        if (op := atom.data.meaning).type.is_float and op.name != "cmp":
            yield Real(atom.poly, op.type)


def as_test(atom: Atom) -> Test | None:
    """The comparison of two floats for which an atom is 1, and otherwise 0."""
    if not is_operation(atom) or (op := atom.data.meaning).name != "cmp" or not op.flags <= _ONLY_ROUNDING:
        return None
    return Test({"lt": True, "le": False}[op.mode], *operands(atom))


def order(condition: Bool) -> Test | None:
    """What a condition says of two floats that are no NaN, if it is one comparison or the failure of one."""
    for stated in (condition, negate(condition)):
        if (atom := (stated.poly + 1).atom) and stated is le(1, atom.poly) and (test := as_test(atom)):
            return test if stated is condition else Test(not test.strict, test.high, test.low)
    return None


def zero_tests(floats: Floats, bits: Poly, type_: Type) -> Iterator[list[Bool]]:
    """Pairs of comparisons, each of which holds only of a zero."""
    wider = [(F32, floats.apply(Op("convert", F32, type_), [bits]))] if type_.bits == 16 else []
    for own, term in [(type_, bits), *wider]:
        yield [le(1, floats.apply(Op("cmp", own, mode="le"), pair)) for pair in ((term, ZERO), (ZERO, term))]


def make(floats: Floats, name: str, type_: Type, *args: Poly, source: Type | None = None) -> Poly:
    """A step that the argument itself takes, when it rearranges a sum. No instruction does it, so nothing rounds it."""
    return floats.apply(Op(name, type_, source, flags=UNROUNDED), args)


def is_activation(test: Bool, yes: Poly, no: Poly) -> bool:
    """Whether a choice compares one of its sides with a number, as a leaky ReLU does."""
    found = order(test)
    pairs = ((found.low, found.high), (found.high, found.low)) if found else ()
    return any(
        own.bits in (yes, no) and own.bits.value is None and limit.bits.value is not None for own, limit in pairs
    )
