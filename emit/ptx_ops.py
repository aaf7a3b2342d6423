"""Writes the core's pure operations in PTX.

An operation that is one instruction becomes that instruction. Any other is its definition in `meanings`, run over
a domain that writes instructions. Only those of sm_80 are used, so every target gets the same code.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Literal

from certify.emit.halves import by_way_of_f32
from certify.emit.ptx_text import PtxValue, Text, bit_type, constant, type_name
from certify.spec import meanings
from certify.spec.floats import to_bits
from certify.spec.ops import Op
from certify.spec.records import record
from certify.spec.targets import target
from certify.spec.types import BF16, EIGHT_BIT_FLOATS, F16, F32, F64, U32, Type, integer

# Each has the widths at which PTX has it. {t} is the type with its sign, and {b} the type as bare bits.
_INTEGER = {
    **{name: (name + ".{t}", (16, 32, 64)) for name in ("add", "sub", "min", "max", "div", "rem", "shr")},
    **{name: (name + ".{b}", (1, 8, 16, 32, 64)) for name in ("and", "or", "xor", "not")},
    **{name: (name + ".{b}", (32, 64)) for name in ("bfi", "popc", "clz", "brev")},
    "mul": ("mul.lo.{t}", (16, 32, 64)),
    "mad": ("mad.lo.{t}", (16, 32, 64)),
    "mulhi": ("mul.hi.{t}", (16, 32, 64)),
    "mulwide": ("mul.wide.{t}", (16, 32)),
    "madwide": ("mad.wide.{t}", (16, 32)),
    "cmp": ("setp.{mode}.{t}", (16, 32, 64)),
    "shl": ("shl.{b}", (16, 32, 64)),
    "funnel": ("shf.{mode}.b32", (32,)),
    "lop3": ("lop3.b32", (32,)),
    "prmt": ("prmt.b32", (32,)),
    "bfe": ("bfe.{t}", (32, 64)),
}
_ANY_TYPE = {"mov": ("mov.{b}", (1, 8, 16, 32, 64)), "select": ("selp.{b}", (8, 16, 32, 64))}

_FLOAT = re.compile(
    r"""
      (add|sub|mul|fma) \.r[nzmp] ((\.ftz)?(\.sat)?\.f32 | \.f64)
    | (add|sub|mul|fma) \.rn (\.ftz)? (\.sat)? \.f16(x2)?
    | fma \.rn (\.ftz\.relu\.f16 | (\.relu)?\.b?f16) (x2)?
    | (div|sqrt|rcp) \.r[nzmp] ((\.ftz)?\.f32 | \.f64)
    | (div\.full | (sqrt|rcp|rsqrt|ex2|lg2|sin|cos)\.approx) (\.ftz)? \.f32
    | rsqrt\.approx(\.ftz)?\.f64 | rcp\.approx\.ftz\.f64
    | tanh\.approx\.f32 | (ex2|tanh)\.approx\.f16(x2)?
    | (neg|abs) ((\.ftz)?\.(f32|f16|f16x2) | \.(f64|bf16|bf16x2))
    | (min|max) ((\.ftz)?(\.NaN)?\.(f32|f16|f16x2) | (\.NaN)?\.bf16(x2)? | \.f64)
    | copysign \.f(32|64)
    | setp \.[a-z]+ ((\.ftz)?\.f(16|32) | \.f64)
    | cvt (\.r[nzmp]i?)? (\.sat)? (\.[suf]\d+){2}
    | cvt (\.r[nzmp]i?)? \.ftz (\.sat)? (\.f32\.[suf]\d+ | \.[suf]\d+\.f32)
    | cvt \.r[nz] (\.relu)? \.b?f16(x2)? \.f32
    """,
    re.VERBOSE,
)
_ROUNDED = frozenset({"add", "sub", "mul", "fma", "div", "sqrt", "rcp"})
_NEVER_EXACT = frozenset({"rsqrt", "ex2", "lg2", "sin", "cos", "tanh"})
_FLAGS = {"ftz": "ftz", "sat": "sat", "relu": "relu", "nan": "NaN"}
_BITS_ONLY = frozenset({"mov", "select", "pack", "low", "high"})


def _float_opcode(op: Op) -> str | None:
    """Rounding is always spelt out, since ptxas may fuse a product and a sum that leave it open."""
    name, source, rounding = op.name, op.source or op.type, op.mode or "rn"
    types = [op.type]
    if "tf32" in op.flags:
        return f"cvt.{'rna' if op.mode == 'ra' else rounding}{'.relu' * ('relu' in op.flags)}.tf32.f32"
    if name in ("convert", "round"):
        whole = name == "round" or not op.type.is_float
        exact = source.is_float and (source == op.type or source.bits < op.type.bits) and not op.type.half
        name, mode, types = "cvt", rounding + "i" if whole else "" if exact else rounding, [op.type, source]
    elif name == "cmp":
        name, mode = "setp", op.mode
    elif name in _NEVER_EXACT or ("approx" in op.flags and name in ("div", "sqrt", "rcp") and op.type == F32):
        mode = "full" if name == "div" else "approx"
    elif name == "rcp" and op.type == F64 and "ftz" in op.flags:
        mode = "approx"
    else:
        mode = rounding if name in _ROUNDED else ""
    flags = [spelling for flag, spelling in _FLAGS.items() if flag in op.flags]
    opcode = ".".join(filter(None, [name, mode, *flags, *map(type_name, types)]))
    return opcode if _FLOAT.fullmatch(opcode) else None


def _integer_opcode(op: Op) -> str | None:
    type_ = op.type
    if op.name == "convert":
        source = op.source or type_
        plain = "sat" not in op.flags and source.is_integer and type_.is_integer
        return f"cvt.{type_name(type_)}.{type_name(source)}" if plain else None
    if (op.name == "neg" or (op.name == "abs" and type_.signed)) and type_.bits >= 32:
        return f"{op.name}.s{type_.bits}"
    pattern, widths = (_INTEGER | _ANY_TYPE).get(op.name, ("", ()))
    return pattern.format(t=type_name(type_), b=bit_type(type_.bits), mode=op.mode) if type_.bits in widths else None


def _is_float(op: Op) -> bool:
    return op.name not in _BITS_ONLY and (op.type.is_float or (op.source or op.type).is_float)


def _float_constant(value: int, type_: Type) -> PtxValue:
    pattern = to_bits(Fraction(value), type_.half or type_)
    return constant(pattern * 0x10001 if type_.half else pattern, type_.bits)


@record
class Operations:
    """A `meanings.Domain` whose values are registers."""

    text: Text

    def assign(self, dst: PtxValue, op: Op, args: Sequence[PtxValue], guard: str = "") -> None:
        """Only the last instruction has the guard: the others set temporaries."""
        instruction = self._instruction(op, args)
        if instruction is None:
            instruction = f"mov.{bit_type(dst.bits)}", [meanings.apply(self, op, args)]
        self.text.write(instruction[0], dst, *instruction[1], guard=guard)

    def apply(self, op: Op, *args: PtxValue) -> PtxValue:
        instruction = self._instruction(op, args)
        if instruction is None:
            return meanings.apply(self, op, args)
        return self.text.compute(instruction[0], meanings.result_bits(op), *instruction[1])

    def operand(self, value: PtxValue, type_: Type) -> PtxValue | str:
        """`value` as an instruction of this type takes it."""
        if value.known is None:
            return value
        if type_ in (F32, F64):
            return f"0f{value.known:08X}" if type_ == F32 else f"0d{value.known:016X}"
        if type_.is_float or value.bits == 1:
            return self.text.register(value)
        negative = type_.signed and value.bits >= type_.bits and value.known >> value.bits - 1
        return str(value.known - (1 << value.bits)) if negative else value

    def _converted_byte(self, op: Op, value: PtxValue) -> PtxValue:
        """PTX converts 8-bit floats only in pairs, and widens them only to f16."""
        if target(self.text.target).capability < 89:
            raise self.text.refusal(f"{self.text.target} converts no 8-bit floats", "it needs sm_89 or later")
        relu = ".relu" * ("relu" in op.flags)
        if op.type in EIGHT_BIT_FLOATS:
            wide = self.text.register(value if op.source == F32 else self.apply(Op("convert", F32, op.source), value))
            return self.resize(self.text.compute(f"cvt.rn.satfinite{relu}.{op.type}x2.f32", 16, wide, wide), 8, False)
        pair = self.text.register(self.resize(value, 16, False))
        half = self.resize(self.text.compute(f"cvt.rn{relu}.f16x2.{op.source}x2", 32, pair), 16, False)
        return half if op.type == F16 else self.apply(Op("convert", op.type, F16), half)

    def _instruction(self, op: Op, args: Sequence[PtxValue]) -> tuple[str, list[PtxValue | str]] | None:
        if op.name == "pack" and op.type.bits >= 32:
            return f"mov.b{op.type.bits}", [self.text.vector(args)]
        if op.name in ("add", "sub", "mul") and BF16 in (op.type, op.type.half):
            return self._as_fma(op, *args)
        if op.name in ("div", "rem") and op.type == U32 and (args[1].known or 0) > 1:
            return self._by_constant(op.name, args[0], args[1].known or 0)
        opcode = _float_opcode(op) if _is_float(op) else _integer_opcode(op)
        if opcode is None:
            return None
        if op.name == "convert":
            return opcode, [self.text.register(a) for a in args]
        if op.name in ("bfe", "bfi"):
            args = [*args[:-2], *(meanings.field_operand(self, a, op.type.bits) for a in args[-2:])]
        if op.name in ("shl", "shr") and op.type.bits == 16:
            # ptxas cuts a constant count to 16 bits.
            limit = constant(16, 32)
            args = [args[0], self.select(self.less(args[1], limit, False), args[1], limit)]
        bare = op.name in _BITS_ONLY or op.name in ("shl", "shr", "bfe", "bfi", "funnel", "lop3", "prmt")
        return opcode, [self.operand(a, integer(64, False) if bare else op.type) for a in args]

    def _by_constant(self, name: str, a: PtxValue, divisor: int) -> tuple[str, list[PtxValue | str]]:
        """ptxas would divide in full. The inverse is less than 2 ** -64 too large, which no 32-bit factor brings to
        `1 / divisor`, so the quotient is exact.
        """
        if divisor.bit_count() == 1:
            opcode, operand = ("shr.u32", divisor.bit_length() - 1) if name == "div" else ("and.b32", divisor - 1)
            return opcode, [a, constant(operand, 32)]
        inverse = constant(-(-(1 << 64) // divisor), 64)
        quotient = self.text.compute("mul.hi.u64", 64, self.resize(a, 64, False), inverse)
        if name == "div":
            return "cvt.u32.u64", [quotient]
        return "mad.lo.u32", [self.resize(quotient, 32, False), constant(-divisor, 32), a]

    def _as_fma(self, op: Op, a: PtxValue, b: PtxValue) -> tuple[str, list[PtxValue | str]] | None:
        """Before sm_90, this is the only arithmetic on bf16."""
        fma = replace(op, name="fma")
        if op.name == "mul":
            return self._instruction(fma, [a, b, constant(0x80008000, op.type.bits)])
        return self._instruction(fma, [b, _float_constant(1 if op.name == "add" else -1, op.type), a])

    def _primitive(self, name: str, signed: bool, a: PtxValue, b: PtxValue, mode: str = "") -> PtxValue:
        """A value of fewer than 16 bits is extended for the operation, and cut after it."""
        bits = max(a.bits, 16)
        b = b if name in ("shl", "shr") else self.resize(b, bits, signed)
        result = self.apply(Op(name, integer(bits, signed), mode=mode), self.resize(a, bits, signed), b)
        return result if name == "cmp" else self.resize(result, a.bits, False)

    def const(self, value: int, bits: int) -> PtxValue:
        return constant(value, bits)

    def known(self, a: PtxValue) -> int | None:
        return a.known

    def add(self, a: PtxValue, b: PtxValue) -> PtxValue:
        return self._primitive("add", False, a, b)

    def sub(self, a: PtxValue, b: PtxValue) -> PtxValue:
        return self._primitive("sub", False, a, b)

    def mul(self, a: PtxValue, b: PtxValue) -> PtxValue:
        return self._primitive("mul", False, a, b)

    def mulhi(self, a: PtxValue, b: PtxValue, signed: bool) -> PtxValue:
        if a.bits >= 16:
            return self._primitive("mulhi", signed, a, b)
        return meanings.field(self, self.mul(self.resize(a, 16, signed), self.resize(b, 16, signed)), a.bits, a.bits)

    def div(self, a: PtxValue, b: PtxValue, signed: bool) -> PtxValue:
        return self._primitive("div", signed, a, b)

    def rem(self, a: PtxValue, b: PtxValue, signed: bool) -> PtxValue:
        return self._primitive("rem", signed, a, b)

    def bitwise(self, kind: Literal["and", "or", "xor"], a: PtxValue, b: PtxValue) -> PtxValue:
        if a.known is not None and b.known is not None and kind == "and":
            return constant(a.known & b.known, a.bits)
        operands = [self.text.register(v) if v.bits == 1 else v for v in (a, b)]
        return self.text.compute(f"{kind}.{bit_type(a.bits)}", a.bits, *operands)

    def shl(self, a: PtxValue, count: PtxValue) -> PtxValue:
        return self._primitive("shl", False, a, count)

    def shr(self, a: PtxValue, count: PtxValue, signed: bool) -> PtxValue:
        return a if count.known == 0 else self._primitive("shr", signed, a, count)

    def less(self, a: PtxValue, b: PtxValue, signed: bool) -> PtxValue:
        if a.known is not None and b.known is not None and not signed:
            return constant(a.known < b.known, 1)
        return self._primitive("cmp", signed, a, b, "lt")

    def equal(self, a: PtxValue, b: PtxValue) -> PtxValue:
        return self._primitive("cmp", False, a, b, "eq")

    def select(self, condition: PtxValue, a: PtxValue, b: PtxValue) -> PtxValue:
        if condition.known is not None:
            return a if condition.known else b
        if a.bits == 1:
            return self.resize(self.select(condition, self.resize(a, 16, False), self.resize(b, 16, False)), 1, False)
        return self.text.compute(f"selp.{bit_type(a.bits)}", a.bits, a, b, condition)

    def resize(self, a: PtxValue, bits: int, signed: bool) -> PtxValue:
        if a.known is not None:
            return constant(a.known - (a.known >> a.bits - 1 << a.bits if signed else 0), bits)
        if a.bits == bits or (a.bits, bits) == (16, 8):
            return replace(a, bits=bits)
        if a.bits == 1:
            return self.select(a, constant(-1 if signed else 1, bits), constant(0, bits))
        if bits == 1:
            odd = self.bitwise("and", a, constant(1, a.bits))
            return self.text.compute(f"setp.ne.{bit_type(a.bits)}", 1, odd, "0")
        return self.apply(Op("convert", integer(bits, signed), integer(a.bits, signed)), a)

    def join(self, low: PtxValue, high: PtxValue) -> PtxValue:
        if low.bits >= 16:
            return self.apply(Op("pack", integer(2 * low.bits, False)), low, high)
        upper = self.shl(self.resize(high, 16, False), constant(8, 32))
        return self.bitwise("or", self.resize(low, 16, False), upper)

    def count(self, kind: Literal["popc", "clz"], a: PtxValue) -> PtxValue:
        bits = max(a.bits, 32)
        counted = self.apply(Op(kind, integer(bits, False)), self.resize(a, bits, False))
        return self.sub(counted, constant(bits - a.bits, 32)) if kind == "clz" and a.bits < bits else counted

    def floating(self, op: Op, args: Sequence[PtxValue]) -> PtxValue:
        if instruction := self._instruction(op, args):
            return self.text.compute(instruction[0], meanings.result_bits(op), *instruction[1])
        if op.type in EIGHT_BIT_FLOATS or op.source in EIGHT_BIT_FLOATS:
            return self._converted_byte(op, *args)
        if op.name == "copysign":
            sign, rest = constant(0x8000, 16), constant(0x7FFF, 16)
            return self.bitwise("or", self.bitwise("and", args[0], sign), self.bitwise("and", args[1], rest))
        if result := by_way_of_f32(self, op, args):
            return result
        raise self.text.refusal(f"PTX has no instruction for `{op}`", "convert the operands to f32")
