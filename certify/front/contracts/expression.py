"""Parses the strings of a TOML contract into raw expressions, formulas, terms and parameters."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any, Literal, cast

from lark import Lark, Token, UnexpectedInput, UnexpectedToken

from certify import spec
from certify.diagnostics.errors import InputError
from certify.front.contracts.document import TomlValue
from certify.front.contracts.inference import MAX_DEPTH, Term
from certify.front.source import suggest, type_named
from certify.spec.contract import Buffer, Cells, Formula, Parameter, Place, Pointer, Scalar
from certify.spec.expr import Call, Element, Expr, Name, Number, Reduce
from certify.spec.span import Span
from certify.spec.types import U8

_Node = Any
"""A Lark tree or token."""

_MARK = len("$e")
_MAX_DIGITS = 400
MAX_CHARACTERS = 20_000
_DIRECTIONS: dict[str, Literal["in", "out", "inout"]] = {"in": "in", "out": "out", "inout": "inout"}
_KEYWORDS = (
    "and",
    "or",
    "else",
    "where",
    "strides",
    "align",
    "values",
    "rewrite",
    "distinct",
    "zeroed",
    "sorted",
    "tensormap",
    "swizzle",
)
_FORMS = {
    "$f": "a formula reads `y[i, j] = x[j, i]`",
    "$w": "the written cells read `y[i, j] where j <= i`",
    "$t": "a term reads `mean(r) = sum(k, n, x[r, k]) / f32(n)`",
    "$p": "a parameter reads `i32`, `null`, `in f32[rows, cols]` or `same as x`",
}
_HABITS = {
    r"&&": "write `and`",
    r"\|\|": "write `or`",
    r"!(?!=)": "write `not`",
    r"\?": "write `a if c else b`",
    r"\]\s*\.[A-Za-z_]": "a field comes before the indices, as in `x.scale[b]` and `x.codes[b, j]`",
    r"\]\s*\[": "a cell has one pair of brackets, as in `x[i, j]`",
    r"\bin\s*[\[{]": "the choices go in parentheses, as in `n in (64, 128)`",
    "[\u2264\u2265\u2260\u00d7\u2212\u2013]": "write operators in ASCII: `<=`, `>=`, `!=`, `*`, `-`",
}


@cache
def _parser() -> Lark:
    grammar = Path(spec.__file__).with_name("expression.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", keep_all_tokens=True, maybe_placeholders=False)


@dataclass(frozen=True)
class Text:
    """One string of a contract."""

    value: TomlValue
    aliases: Mapping[str, str]
    """The parameter that each field of a struct, such as `args.n`, became."""

    def expression(self) -> Expr:
        if type(self.value.expect(int, str)) is int:
            return Number(self.value.data, span=self.value.span)
        return self._expr(self._parse("$e"))

    def formula(self) -> Formula:
        tree = self._parse("$f")
        left, sign, right, *where = tree.children
        cell = self._cell(left, "$f")
        condition = self._expr(where[1]) if where else None
        return Formula(cell.buffer, (), self._expr(right), sign == "~=", condition, self._span(tree), Place(cell.index))

    def written(self) -> tuple[str, Cells]:
        left, _, condition = self._parse("$w").children
        cell = self._cell(left, "$w")
        return cell.buffer, Cells(_names(cell.index), self._expr(condition))

    def term(self) -> Term:
        """`name(i, j) = body`."""
        left, _, body = self._parse("$t").children
        match self._expr(left):
            case Name(name=name):
                return Term(name, (), self._expr(body), self._span(left))
            case Call(op=name, args=args) if left.data == "call":
                return Term(name, _names(args), self._expr(body), self._span(left))
            case Reduce(op="minimum") as head:
                params = head.name, *_names((head.count, head.term))
                return Term(head.op, params, self._expr(body), self._span(left))
        raise InputError("a term starts with its name", self._span(left), _FORMS["$t"])

    def parameter(self, name: str, span: Span) -> Parameter:
        tree = self._parse("$p")
        children = tree.children
        if tree.data == "pointer":
            return Pointer(name, *_displaced(self._expr(children[1])), span)
        words = [child for child in children if isinstance(child, Token)]
        struct = next((child for child in children if getattr(child, "data", "") == "struct"), None)
        *direction, type_word = [*words, words[0]] if struct else words
        if children == ["null"]:
            never = Call("!=", (Number(0, span=span), Number(0, span=span)), span=span)
            return Buffer(name, "in", U8, (Number(1, span=span),), present=never, span=span)
        type_ = U8 if struct else type_named(str(type_word), self._span(type_word))
        if len(children) == 1:
            return Scalar(name, type_, span)
        if not direction or direction[0] not in _DIRECTIONS:
            hint = (direction and suggest(direction[0], _DIRECTIONS)) or _FORMS["$p"]
            raise InputError("a buffer starts with `in`, `out` or `inout`", self._span(words[0]), hint)
        if len(children) == 2:
            hint = f"write `{direction[0]} {type_}[n]` for a buffer, or `{type_}` for a number"
            raise InputError(f"`{name}` needs a shape", self._span(type_word), hint)
        buffer = Buffer(name, _DIRECTIONS[direction[0]], type_, self._list(children[2]), span=span)
        members = tuple(map(self._field, struct.children[1:-1:2])) if struct else ()
        return replace(buffer, fields=members, **self._attributes(children[3:]))

    def _field(self, tree: _Node) -> Buffer:
        name, _, word, *rest = tree.children
        shape = self._list(rest.pop(0)) if rest and rest[0].data == "list" else ()
        type_ = type_named(str(word), self._span(word))
        return Buffer(str(name), "in", type_, shape, span=self._span(tree), **self._attributes(rest))

    def _attributes(self, nodes: Sequence[_Node]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for attribute in nodes:
            if attribute.children[0] == "or":
                fields["sentinels"] = (*fields.get("sentinels", ()), self._expr(attribute.children[1]))
                continue
            key, setting = self._attribute(*attribute.children)
            if key in fields:
                raise InputError(f"`{attribute.children[0]}` is given twice", self._span(attribute))
            fields[key] = setting
        return fields

    def _attribute(self, word: Token, *args: _Node) -> tuple[str, object]:
        match str(word):
            case "strides":
                return "strides", self._list(args[0])
            case "align" | "swizzle":
                if not isinstance(width := self._number(args[0]).value, int):
                    raise InputError(f"`{word}` needs a whole number of bytes", self._span(args[0]))
                return str(word), width
            case "tensormap":
                box = [own.value for own in self._list(args[0]) if isinstance(own, Number) and type(own.value) is int]
                if not box or len(box) < len(self._list(args[0])):
                    raise InputError("a box is given in whole numbers, as in `tensormap [64, 64]`", self._span(args[0]))
                return "box", tuple(box)
            case "values":
                return "values", (self._expr(args[0]), self._expr(args[2]))
            case "if":
                return "present", self._expr(args[0])
        if word.type == "MAY_ALIAS":
            return "may_alias", self._name(args[0])
        return str(word), True

    def _parse(self, mark: str) -> _Node:
        text = self.value.expect(str, hint=_FORMS.get(mark, ""))
        if len(text) > MAX_CHARACTERS:
            message = f"this string is longer than the limit of {MAX_CHARACTERS:,} characters"
            raise InputError(message, self.value.key_span, "name its parts under `terms`")
        try:
            return _parser().parse(mark + text).children[1]
        except UnexpectedInput as error:
            ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
            start = len(text) if ended else (error.pos_in_stream or _MARK) - _MARK
            word = (re.findall(r"\w+|[=<>!&|~]+|\S", text[start:]) or [""])[0]
        if word == "?" and ":" not in text:
            raise InputError("this is still to be filled in", self.value.part(start, start + 1), _FORMS.get(mark, ""))
        hint = next((hint for habit, hint in _HABITS.items() if re.search(habit, text)), "")
        if word == "=" and mark == "$e":
            hint = "a comparison is written `==`"
        elif ended and (unclosed := [pair for pair in ("()", "[]") if text.count(pair[0]) > text.count(pair[1])]):
            hint = f"a `{unclosed[0][1]}` is missing"
        message = "the text ends too soon" if ended else f"`{word}` was not expected here"
        hint = hint or suggest(word, _KEYWORDS) or _FORMS.get(mark, "")
        raise InputError(message, self.value.part(start, start + len(word)), hint)

    def _span(self, node: _Node) -> Span:
        first = last = node
        while not isinstance(first, Token):
            first = first.children[0]
        while not isinstance(last, Token):
            last = last.children[-1]
        return self.value.part((first.start_pos or 0) - _MARK, (last.end_pos or 0) - _MARK)

    def _cell(self, node: _Node, mark: str) -> Element:
        cell = self._expr(node)
        if not isinstance(cell, Element):
            raise InputError("a cell of a buffer is needed here", cell.span, _FORMS[mark])
        return cell

    def _list(self, node: _Node, depth: int = 0) -> tuple[Expr, ...]:
        """What stands between the brackets of a node."""
        items: list[_Node] = next(
            (child.children for child in node.children if getattr(child, "data", "") == "items"), []
        )
        return tuple(self._expr(item, depth) for item in items[::2])

    def _expr(self, node: _Node, depth: int = 0) -> Expr:
        span, depth = self._span(node), depth + 1
        if depth > MAX_DEPTH:
            raise InputError(f"the expression nests deeper than the limit of {MAX_DEPTH}", span)
        if isinstance(node, Token):
            return self._number(node) if node.type == "NUMBER" else Name(self._name(node), span=span)
        match node.data, node.children:
            case ("group", [_, inner, _]) | ("unary", ["+", inner]):
                return self._expr(inner, depth)
            case "unary", [op, operand]:
                return Call("neg" if op == "-" else "not", (self._expr(operand, depth),), span=span)
            case "binary", [left, op, right]:
                operands = self._expr(left, depth), self._expr(right, depth)
                if op == "^" and left == "2" and isinstance(operands[1], Number):
                    raise InputError("`^` is the exclusive or", span, "write a power of two as `2**20`")
                return Call("/" if op == "//" else str(op), operands, span=span)
            case "power", [base, _, exponent]:
                return _power(self._expr(base, depth), self._expr(exponent, depth), span)
            case "choice", [yes, _, condition, _, no]:
                return Call("if", tuple(self._expr(part, depth) for part in (condition, yes, no)), span=span)
            case "chain", parts:
                sides = [self._expr(part, depth) for part in parts[::2]]
                links = [Call(str(op), (sides[i], sides[i + 1]), span=span) for i, op in enumerate(parts[1::2])]
                return links[0] if len(links) == 1 else Call("and", tuple(links), span=span)
            case "member", [value, op, *_]:
                member = Call("in", (self._expr(value, depth), *self._list(node, depth)), span=span)
                return member if op == "in" else Call("not", (member,), span=span)
            case "element", [buffer, index]:
                return Element(self._name(buffer), self._list(index, depth), span=span)
        return _call(str(node.children[0]), self._list(node, depth), span)

    def _name(self, token: Token) -> str:
        return self.aliases.get(str(token), str(token))

    def _number(self, token: Token) -> Number:
        text, span = token.lower().replace("_", ""), self._span(token)
        exponent = "" if text.startswith("0x") else text.rstrip("f").partition("e")[2]
        if len(text) > _MAX_DIGITS or abs(int(exponent or 0)) > _MAX_DIGITS:
            raise InputError(f"the number is past the limit of {_MAX_DIGITS} digits", span)
        if text.startswith("0x"):
            return Number(int(text[2:] or "0", 16), span=span)
        return Number(int(text) if text.isdigit() else Fraction(text.rstrip("f")), span=span)


def _displaced(address: Expr) -> tuple[str, Expr]:
    """The buffer that a sum starts with, and the rest."""
    match address:
        case Name():
            return address.name, Number(0, span=address.span)
        case Call(op="+" | "-", args=(left, right)):
            buffer, offset = _displaced(left)
            return buffer, right if (address.op, offset) == ("+", Number(0)) else replace(address, args=(offset, right))
    raise InputError("the name of a buffer is needed here", address.span, "write `same as x` or `same as x + width`")


def _names(exprs: tuple[Expr, ...]) -> tuple[str, ...]:
    for expr in exprs:
        if not isinstance(expr, Name):
            hint = "for some cells alone, name the index and add a condition, as in `y[i] where i == 0`"
            raise InputError("a new name is needed here", expr.span, hint)
    return tuple(expr.name for expr in exprs if isinstance(expr, Name))


def _call(function: str, args: tuple[Expr, ...], span: Span) -> Expr:
    match function, args:
        case "sum" | "maximum" | "minimum", (Name(name=index), count, term):
            return Reduce(cast(Any, function), index, count, term, span=span)
        case "sum" | "maximum", _:
            hint = f"`{function}(k, n, x[k])` is over k from 0 to n - 1"
            raise InputError(f"`{function}` takes an index, a count and a term", span, hint)
    return Call(function, args, span=span)


def _power(base: Expr, exponent: Expr, span: Span) -> Expr:
    match base, exponent:
        case Number(value=int(number)), Number(value=int(times)) if number.bit_length() * times <= _MAX_DIGITS:
            return Number(number**times, span=span)
        case _, Number(value=1):
            return replace(base, span=span)
        case _, Number(value=int(times)) if 2 <= times <= 8:
            return Call("*", (base,) * times, span=span)
    raise InputError("this power is not supported", span, "write a constant such as `2**31`, or `x**2` to `x**8`")
