"""The syntax tree of the language, and the checks of a form's shape that every pass shares."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import field
from fractions import Fraction

from certify.diagnostics.errors import InputError
from certify.spec.fragments import Fragment
from certify.spec.ir import Reg, Space
from certify.spec.records import record
from certify.spec.span import Span
from certify.spec.types import U32, U64, Type

MBARRIER = Type("mbarrier", 64, "unsigned")
"""The elements of an array of mbarriers."""


@record
class Rows:
    """How a shared array is laid out, in bytes."""

    width: int | None
    panel: int | None
    """Of its last two dimensions. Either is None where it depends on sizes."""
    swizzle: int = 0


@record
class Pointer:
    space: Space
    element: Type
    rows: Rows | None = field(default=None, compare=False)
    """Of the shared array that it was computed from, unless it has been through a declared register."""

    @property
    def integer(self) -> Type:
        return U64 if self.space == "global" else U32

    @property
    def bits(self) -> int:
        return self.integer.bits

    def __str__(self) -> str:
        return f"(ptr {self.element})" if self.space == "global" else f"(ptr {self.space} {self.element})"


Kind = Type | Pointer
"""What a register can hold."""


@record
class Symbol:
    text: str
    span: Span


@record
class Number:
    value: int | Fraction
    span: Span
    rounded: bool = False
    """A division of integers left a remainder on the way here."""
    minus_zero: bool = False


@record
class Text:
    text: str
    span: Span


@record(eq=False)
class Form:
    items: tuple[Node, ...]
    span: Span

    @property
    def head(self) -> str:
        """The first word in lower case, or "" if the form starts with none."""
        return word(self.items[0]) if self.items else ""

    @property
    def args(self) -> tuple[Node, ...]:
        return self.items[1:]


@record
class Named:
    """What expansion makes of a declared name: one register, or an array of them in row-major order."""

    name: str
    kind: Kind
    regs: tuple[Reg, ...]
    shape: tuple[int, ...]
    span: Span
    fragment: Fragment | None = None
    """What the registers along the last dimension make up."""


Node = Symbol | Number | Text | Form | Named


def word(node: Node) -> str:
    return node.text.lower() if isinstance(node, Symbol) else ""


def head(node: Node) -> str:
    return node.head if isinstance(node, Form) else ""


def quote(node: Node) -> str:
    """A node as a message names it."""
    match node:
        case Symbol():
            return f"`{node.text[:60]}`"
        case Named():
            return f"`{node.name}`"
        case Number():
            return f"the number {node.value}"
        case Form(items=(Symbol(text=text), *_)):
            return f"`({text[:60]} ...)`"
    return "a string" if isinstance(node, Text) else "this form"


def arguments(form: Form, usage: str, least: int, most: int | None = None) -> tuple[Node, ...]:
    """The items after the head, of which there must be `least` to `most`; by default there is no most."""
    check_count(form, form.args, usage, least, most)
    return form.args


def check_count(form: Form, args: Sequence[Node], usage: str, least: int, most: int | None) -> None:
    if least <= len(args) and (most is None or len(args) <= most):
        return
    wanted = f"at least {least}" if most is None else f"{least}" if least == most else f"{least} to {most}"
    noun = "operand" if (most or least) == 1 else "operands"
    raise InputError(f"{quote(form.items[0])} takes {wanted} {noun}, not {len(args)}", form.span, f"write {usage}")


def name_of(node: Node, what: str) -> str:
    """A name that only this language sees, which may hold hyphens."""
    if not (isinstance(node, Symbol) and re.fullmatch(r"[^\W\d][\w-]*", node.text)):
        hint = "a constant of the same name stands for its value" if isinstance(node, Number) else ""
        raise InputError(f"expected the name of {what}, not {quote(node)}", node.span, hint)
    return node.text


def identifier(node: Node, what: str) -> str:
    """A name that PTX and the host see too."""
    name = name_of(node, what)
    if not (name.isascii() and name.isidentifier()):
        raise InputError(f"`{name}` cannot be the name of {what}", node.span, "use ASCII letters, digits and `_`")
    return name


def integer_of(node: Node, what: str, least: int | None = None, most: int | None = None) -> int:
    if not (isinstance(node, Number) and isinstance(node.value, int)):
        raise InputError(f"{what} must be a constant integer, and {quote(node)} is not", node.span)
    if least is not None and node.value < least:
        raise InputError(f"{what} must be at least {least}, not {node.value}", node.span)
    if most is not None and node.value > most:
        raise InputError(f"{what} must be at most {most}, not {node.value}", node.span)
    return node.value
