"""Rewrites the nested `SM86Program` spelling as flat instructions."""

from __future__ import annotations

import re
from collections.abc import Sequence

from certify.diagnostics.errors import InputError
from certify.front.sm86.syntax import Form, Node, Number, Symbol, arguments, identifier, integer_of, quote, word
from certify.front.source import suggest
from certify.spec.contract import Contract
from certify.spec.records import record
from certify.spec.span import Span

_HEADER = "def NAME : (family SM86Program) = (xPrologue ...)"
_INSTRUCTIONS = ("IMAD", "Wide", "Load", "Pack", "Store", "Exit")
_POINTERS = {"InputPointer": ("in", 0), "FirstOutputPointer": ("out", 0), "SecondOutputPointer": ("out", 1)}
_NO_WAIT = "sm86SafeControl"


@record
class NestedProgram:
    name: str
    body: Node
    span: Span


def is_nested(nodes: Sequence[Node]) -> bool:
    return bool(nodes) and word(nodes[0]) == "def"


def definitions(nodes: Sequence[Node]) -> list[NestedProgram]:
    programs, rest = [], list(nodes)
    while rest:
        if len(rest) > 1 and (joined := _text(rest[1])).endswith(":"):
            rest[1:2] = Symbol(joined[:-1], rest[1].span), Symbol(":", rest[1].span)
        match rest[:6]:
            case [first, name, Symbol(text=":"), Form() as family, Symbol(text="="), body] if word(first) == "def":
                if list(map(word, family.items)) != ["family", "sm86program"]:
                    raise InputError("this definition is not an SM86Program", family.span, f"write {_HEADER}")
                programs.append(NestedProgram(identifier(name, "a kernel"), body, name.span))
            case _:
                raise InputError(f"expected a definition at {quote(rest[0])}", rest[0].span, f"write {_HEADER}")
        del rest[:6]
    return programs


def flatten(program: NestedProgram, contract: Contract) -> list[Form]:
    node, forms = program.body, []
    first = node.items[0] if isinstance(node, Form) and node.items else node
    found = re.fullmatch("(.*)(?:Prologue|Next|End)", _text(first), re.IGNORECASE)
    if not found:
        raise InputError(f"expected a program, not {quote(node)}", node.span, f"write {_HEADER}")
    names = _Names(found[1], contract)
    while isinstance(node, Form) and node.items:
        if names.one_of(node.items[0], ("Prologue", "Next")) == "Prologue":
            shift, mask, rest = arguments(node, f"({names.prefix}Prologue (byte shift) mask rest)", 3, 3)
            forms.append(Form((Symbol("Prologue", node.span), names.number(shift), names.number(mask)), node.span))
        else:
            instruction, rest = arguments(node, f"({names.prefix}Next instruction rest)", 2, 2)
            forms.append(names.instruction(instruction))
        node = rest
    names.one_of(node, ("End",))
    return forms


def _text(node: Node) -> str:
    return node.text if isinstance(node, Symbol) else ""


def _byte(node: Node) -> int | None:
    if isinstance(node, Form) and node.head == "byte":
        return integer_of(arguments(node, "(byte n)", 1, 1)[0], "a byte", 0, 255)
    return None


@record
class _Names:
    """Reads the helpers of a listing, which share a prefix."""

    prefix: str
    contract: Contract

    def one_of(self, node: Node, helpers: Sequence[str], others: str = "") -> str:
        for helper in helpers:
            if word(node) == f"{self.prefix}{helper}".lower():
                return helper
        close = suggest(_text(node).removeprefix(self.prefix), helpers).replace("`", f"`{self.prefix}", 1)
        hint = close or f"write {others}`{self.prefix}` followed by {' or '.join(helpers)}"
        raise InputError(f"{quote(node)} is not expected here", node.span, hint)

    def immediate(self, node: Node) -> Number | None:
        found = re.fullmatch(f"{re.escape(self.prefix)}U([0-9]{{1,20}})", _text(node), re.IGNORECASE)
        return Number(int(found[1]), node.span) if found else node if isinstance(node, Number) else None

    def number(self, node: Node) -> Node:
        byte = _byte(node)
        return Number(byte, node.span) if byte is not None else self.immediate(node) or node

    def instruction(self, node: Node) -> Form:
        if not (isinstance(node, Form) and node.items):
            raise InputError(f"expected an instruction, not {quote(node)}", node.span)
        if node.head == "constructor":
            if list(map(word, node.args[:2])) != ["sm86instructionbody", "sm86exit"]:
                hint = f"the one that is known is (constructor SM86InstructionBody SM86Exit {_NO_WAIT})"
                raise InputError("this constructor is not known", node.span, hint)
            name, operands = "Exit", node.args[2:]
        else:
            name, operands = self.one_of(node.items[0], _INSTRUCTIONS), node.args
        if operands and word(operands[-1]) == _NO_WAIT.lower():
            operands = operands[:-1]
        return Form((Symbol(name, node.items[0].span), *map(self.operand, operands)), node.span)

    def operand(self, node: Node) -> Node:
        if (byte := _byte(node)) is not None:
            return Symbol("RZ" if byte == 255 else f"R{byte}", node.span)
        if number := self.immediate(node):
            return number
        helper = self.one_of(node, (*_POINTERS, "WaitLoads"), f"`(byte n)`, `{self.prefix}U4`, or ")
        if helper == "WaitLoads":
            return Form((Symbol("wait", node.span), Symbol("loads", node.span)), node.span)
        direction, position = _POINTERS[helper]
        buffers = [buffer for buffer in self.contract.buffers.values() if buffer.direction == direction]
        if position >= len(buffers):
            message = f"the contract has no {'second ' * position}`{direction}` buffer for {quote(node)}"
            raise InputError(message, node.span, "add one to its [params]")
        return Symbol(buffers[position].name, node.span)
