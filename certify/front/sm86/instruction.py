"""Splits an instruction into its mnemonic, suffixes, operands and options."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from certify.diagnostics.errors import InputError
from certify.front.sm86.builder import Builder
from certify.front.sm86.syntax import Form, Node, arguments, check_count, quote
from certify.front.source import find_type, suggest
from certify.spec.records import record
from certify.spec.types import Type

TIMING = ("wait", "signal", "stall")
OPTIONS = (*TIMING, "mask", "width", "valid", "barrier", "multicast", "expect", "token", "keep")


@record
class Instruction:
    name: str
    modifiers: tuple[str, ...]
    types: tuple[Type, ...]
    operands: tuple[Node, ...]
    options: Mapping[str, Form]
    form: Form

    @property
    def type(self) -> Type | None:
        return self.types[0] if self.types else None

    def option(self, name: str) -> Node | None:
        return arguments(self.options[name], f"({name} value)", 1, 1)[0] if name in self.options else None


@record
class Definition:
    lower: Callable[[Builder, Instruction], None]
    operands: str = ""
    """Their names; one in brackets may be left out."""
    modifiers: str = ""
    types: int = 0
    """How many suffixes may name a type."""
    options: Collection[str] = ()


def decode(form: Form, name: str, suffixes: list[str], definition: Definition) -> Instruction:
    mnemonic, allowed = form.items[0], definition.modifiers.split()
    modifiers: list[str] = []
    types: list[Type] = []
    for suffix in suffixes:
        if suffix in allowed and suffix not in modifiers:
            modifiers.append(suffix)
        elif (type_ := find_type(suffix)) and len(types) < definition.types:
            types.append(type_)
        else:
            choices = [f".{modifier.upper()}" for modifier in allowed] + ["a type"] * bool(definition.types)
            hint = suggest(f".{suffix.upper()}", choices) or f"it takes {', '.join(choices) or 'none'}"
            raise InputError(f"`{name}` cannot take the suffix .{suffix.upper()} here", mnemonic.span, hint)
    operands, options = list(form.args), {}
    while operands and isinstance(last := operands[-1], Form) and last.head in OPTIONS:
        if last.head in options or last.head not in (*TIMING, *definition.options):
            raise InputError(f"`{name}` cannot take {quote(last)} here", last.span)
        options[last.head] = last
        operands.pop()
    names = definition.operands.split()
    least = sum(not operand.startswith("[") for operand in names)
    check_count(form, operands, f"({' '.join([name, *names])})", least, len(names))
    return Instruction(name, tuple(modifiers), tuple(types), tuple(operands), options, form)
