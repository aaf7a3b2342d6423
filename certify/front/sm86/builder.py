"""Typed values, and the state in which the statements of one program are collected."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count

from certify.diagnostics.errors import InputError
from certify.front.sm86.registers import Registers, is_numbered
from certify.front.sm86.syntax import Kind, Named, Node, Number, Pointer, Rows, Symbol, quote, word
from certify.front.source import suggest
from certify.spec.contract import Contract
from certify.spec.floats import infinity, to_bits
from certify.spec.ir import Assign, Const, Operand, Reg, Statement
from certify.spec.ops import Op
from certify.spec.records import record
from certify.spec.types import F32, I32, I64, PRED, U32, Type


@record
class Shared:
    element: Type
    shape: tuple[int | None, ...]
    """None for an extent that depends on sizes."""
    swizzle: int = 0

    @property
    def pointer(self) -> Pointer:
        *_, height, length = 1, *self.shape
        width = length and length * self.element.size
        return Pointer("shared", self.element, Rows(width, width and height and width * height, self.swizzle))


@record
class TypedValue:
    operand: Operand
    kind: Kind
    node: Node
    either_sign: bool = False
    """It is known to be neither negative nor above the greatest i32."""


@record
class Literal:
    """A number, `inf`, `-inf`, `nan` or `RZ`, which takes the type of its place."""

    node: Number | Symbol

    @property
    def usual(self) -> Type:
        """The type where nothing else decides."""
        if isinstance(self.node, Symbol):
            return I32 if word(self.node) == "rz" else F32
        value = self.node.value
        return F32 if isinstance(value, Fraction) else I32 if I32.least <= value < 1 << 32 else I64


Input = TypedValue | Literal


@record
class Result:
    """An operation whose destination is yet to be chosen."""

    op: Op
    args: tuple[Operand, ...]
    kind: Kind


@dataclass
class Builder:
    contract: Contract
    shared: Mapping[str, Shared]
    manual: bool
    registers: Registers = field(default_factory=Registers)
    statements: list[Statement] = field(default_factory=list)
    assumptions: set[str] = field(default_factory=set)
    _serial: Iterator[int] = field(default_factory=lambda: count(1))

    def emit(self, statement: Statement) -> None:
        self.statements.append(statement)

    def emit_unscheduled(self, statement: Statement) -> None:
        """One that `hazard` knows nothing of."""
        if self.manual:
            hint = "leave out `(schedule manual)`"
            raise InputError("this instruction cannot be part of a manual schedule", statement.span, hint)
        self.emit(statement)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Collects what is emitted inside into a list of its own."""
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    def fresh(self, stem: str) -> str:
        """A name that is no other register's or label's."""
        return f"{stem}.{next(self._serial)}"

    def signal(self, scoreboard: str) -> str:
        return scoreboard if self.manual else ""

    def temporary(self, result: Result, node: Node) -> TypedValue:
        reg = Reg(self.fresh("t"), result.kind.bits)
        self.emit(Assign(reg, result.op, result.args, span=node.span))
        return TypedValue(reg, result.kind, node)

    def number(self, op: str, *args: Operand | int, node: Node, type_: Type = U32) -> Operand:
        """A step of the arithmetic that an operand stands for."""
        operands = tuple(Const(arg, 32) if isinstance(arg, int) else arg for arg in args)
        return self.temporary(Result(Op(op, type_), operands, type_), node).operand

    def assign(self, target: Node, result: Result, node: Node) -> None:
        self.emit(Assign(self.destination(target, result.kind), result.op, result.args, span=node.span))

    def destination(self, node: Node, kind: Kind) -> Reg:
        """The register that a value of this kind is written to. Call it after the operands have been read."""
        if isinstance(node, Named):
            reg = single(node)
            if not agrees(node.kind, kind):
                hint = "`CVT` converts a value, and `Cast` keeps its bits"
                raise InputError(f"`{node.name}` is declared as {node.kind}, and this gives {kind}", node.span, hint)
            self.registers.write_named(node)
            return reg
        if self.is_numbered(node) and isinstance(node, Symbol):
            return self.registers.write(node, kind)
        known = not isinstance(node, Symbol) or node.text in self.names
        hint = "" if known else f"declare it with `(reg {kind} {quote(node).strip('`')})`"
        raise InputError(f"{quote(node)} is not a register that can be written", node.span, hint)

    def is_numbered(self, node: Node) -> bool:
        return isinstance(node, Symbol) and is_numbered(node.text) and node.text not in self.names

    @property
    def names(self) -> tuple[str, ...]:
        return (*(param.name for param in self.contract.params), *self.contract.sizes, *self.shared)

    def unknown(self, node: Symbol, others: Mapping[str, object]) -> InputError:
        if node.text in self.contract.sizes:
            hint = f"declare it as `(scalar i32 {node.text})`, and the launch passes it"
            return InputError(f"the size `{node.text}` is no argument, so the program cannot read it", node.span, hint)
        hint = suggest(node.text, [*self.names, *others, *self.registers.named]) or "`reg` declares a register"
        if set(node.text) & set(",[]"):
            hint = "only spaces separate operands, and an element of an array is written `(a i)`"
        return InputError(f"{quote(node)} is not defined", node.span, hint)


def single(node: Named) -> Reg:
    if node.shape:
        raise InputError(f"`{node.name}` is an array, and one register is needed", node.span, "index it, as in `(a 0)`")
    return node.regs[0]


def declared(node: Node) -> Kind | None:
    return node.kind if isinstance(node, Named) else None


def is_integer(kind: Kind | None) -> bool:
    return isinstance(kind, Type) and kind.is_integer


def agrees(a: Kind, b: Kind) -> bool:
    """Integers of one width mix freely, since each operation says whether it is signed."""
    return a == b or (is_integer(a) and is_integer(b) and a.bits == b.bits)


def bits_type(kind: Kind) -> Type:
    return kind.integer if isinstance(kind, Pointer) else kind


def describe(kind: Kind) -> str:
    if isinstance(kind, Pointer):
        return f"an address {kind}"
    return "a predicate" if kind == PRED else f"{'an integer' if kind.is_integer else 'a float'} ({kind})"


def mismatch(value: Input, wanted: str, hint: str = "") -> InputError:
    found = f"{quote(value.node)} holds {describe(value.kind)}" if isinstance(value, TypedValue) else ""
    return InputError(f"{found or f'this is {quote(value.node)}'}, and {wanted} is needed here", value.node.span, hint)


def coerce(value: Input, kind: Kind, exact: bool = False) -> Operand:
    """A value as an operand of this kind. An `exact` literal must lie in the type's range, not just fit its bits."""
    if isinstance(value, Literal):
        if isinstance(kind, Pointer):
            raise mismatch(value, describe(kind))
        return Const(_float_bits(value, kind) if kind.is_float else _integer_bits(value, kind, exact), kind.bits)
    if not agrees(value.kind, kind):
        numbers = all(isinstance(k, Type) and k != PRED for k in (value.kind, kind))
        hint = "`CVT` converts a value" if numbers else "compare it, as in `(!= n 0)`" if kind == PRED else ""
        raise mismatch(value, describe(kind), hint)
    return value.operand


def _integer_bits(literal: Literal, type_: Type, exact: bool) -> int:
    value = literal.node.value if isinstance(literal.node, Number) else 0
    if not (literal.usual.is_integer and isinstance(value, int)):
        raise mismatch(literal, describe(type_))
    least, greatest = type_.least, type_.greatest
    if type_.is_integer and not exact:
        least, greatest = -(1 << type_.bits - 1), (1 << type_.bits) - 1
    if not least <= value <= greatest:
        raise InputError(f"{value} does not fit {type_}", literal.node.span, f"the range is {least} to {greatest}")
    return value % (1 << type_.bits)


def _float_bits(literal: Literal, type_: Type) -> int:
    if type_.half:
        return _float_bits(literal, type_.half) * 0x10001
    node, sign = literal.node, 1 << type_.bits - 1
    if isinstance(node, Symbol):
        return {"rz": 0, "inf": infinity(type_), "-inf": sign | infinity(type_), "nan": sign - 1}[word(node)]
    if node.rounded:
        raise InputError("this division of integers rounds down, and a float is needed", node.span, "write `(/ 1.0 2)`")
    bits = to_bits(Fraction(node.value), type_)
    if bits & ~sign == infinity(type_):
        raise InputError(f"this number is too large for {type_}", node.span, "infinity is written `inf`")
    return bits | sign if node.minus_zero else bits
