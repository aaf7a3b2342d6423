"""Parses text into the syntax tree, with spec/grammar.lark."""

from __future__ import annotations

import re
from fractions import Fraction
from functools import cache
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from certify import spec
from certify.diagnostics.errors import InputError
from certify.front.sm86.syntax import Form, Node, Number, Symbol, Text
from certify.front.source import Source, check_length, check_nesting
from certify.spec.span import Span

MAX_CHARACTERS = 4 << 20
MAX_BRACKETS = 10_000
MAX_WORDS = 500_000

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?(?:0x[0-9a-f]+(?:_[0-9a-f]+)*|0b[01]+(?:_[01]+)*|({_DIGITS}))", re.IGNORECASE)
_DECIMAL = re.compile(rf"([-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]{{1,3}})?)f?", re.IGNORECASE)
_NUMERIC = re.compile(r"[-+]?\.?[0-9]")
_MAX_NUMBER = 200
_IGNORED = r';.*|"[^"\n]*"'


@cache
def _parser() -> Lark:
    return Lark(Path(spec.__file__).with_name("grammar.lark").read_text("utf-8"), parser="lalr", lexer="basic")


def parse(source: Source) -> tuple[Node, ...]:
    check_length(source, MAX_CHARACTERS)
    check_nesting(source, "()", _IGNORED, MAX_BRACKETS)
    if len(source.text) > MAX_WORDS and _words(source.text) > MAX_WORDS:
        raise InputError(f"the file is past the limit of {MAX_WORDS:,} words and forms", Span(source.name))
    try:
        tree = _parser().parse(source.text)
    except UnexpectedCharacters as error:
        raise InputError("this string is not closed on its line", source.span(error.line, error.column, 1)) from None
    except UnexpectedToken as error:
        if error.token.type == "CLOSE":
            raise InputError("this `)` closes nothing", _span(source, error.token), "remove it") from None
        raise _unclosed(source) from None
    return _nodes(tree, source)


def _words(text: str) -> int:
    return len(re.sub(_IGNORED, " ", text).replace("(", " ( ").replace(")", " ").split())


def _nodes(root: Tree[Token], source: Source) -> tuple[Node, ...]:
    """Children before parents, without recursion: the nested spelling is as deep as its program is long."""
    made: dict[int, Node] = {}

    def node(child: Token | Tree[Token]) -> Node:
        return _atom(child, _span(source, child)) if isinstance(child, Token) else made[id(child)]

    trees = [root]
    for tree in trees:
        trees += [child for child in tree.children if isinstance(child, Tree)]
    for tree in reversed(trees[1:]):
        first, *children, last = tree.children
        assert isinstance(first, Token) and isinstance(last, Token)
        made[id(tree)] = Form(tuple(map(node, children)), _stretch(_span(source, first), _span(source, last)))
    return tuple(map(node, root.children))


def _span(source: Source, token: Token) -> Span:
    return source.span(token.line or 0, token.column or 0, len(token))


def _stretch(first: Span, last: Span) -> Span:
    end = last.column if last.line == first.line else len(first.text.partition(";")[0].rstrip())
    return Span(first.file, first.line, first.column, max(end - first.column + 1, 1), first.text)


def _atom(token: Token, span: Span) -> Node:
    text = str(token)
    if token.type == "STRING":
        return Text(text[1:-1], span)
    if not text.isprintable():
        hidden = next(character for character in text if not character.isprintable())
        hint = "remove it; text copied from a terminal or a web page often has them"
        raise InputError(f"there is an invisible character here, U+{ord(hidden):04X}", span, hint)
    if text.startswith(("//", "#", "/*")):
        raise InputError(f"`{text[:2]}` does not start a comment here", span, "a comment starts with `;`")
    if not _NUMERIC.match(text):
        return Symbol(text, span)
    if len(text) > _MAX_NUMBER:
        raise InputError(f"this number is longer than the limit of {_MAX_NUMBER} characters", span)
    if found := _INTEGER.fullmatch(text):
        return Number(int(text, 10 if found[1] else 0), span)
    if found := _DECIMAL.fullmatch(text):
        value = Fraction(found[1].replace("_", ""))
        return Number(value, span, minus_zero=not value and text.startswith("-"))
    hint = "numbers look like 1024, 1_024, 0x400, 1.5 or 1e-5, and only spaces separate operands"
    raise InputError(f"`{text}` is not a number", span, hint)


def _unclosed(source: Source) -> InputError:
    """Blames the first form that the indentation shows to have ended, or else the last one left open."""
    opened: list[Span] = []
    tokens = list(_parser().lex(source.text))
    indented = tokens[0].type == "OPEN"
    for token in tokens:
        span = _span(source, token)
        if token.type == "CLOSE":
            opened.pop()
        elif token.type == "OPEN":
            if indented and opened and span.line > opened[-1].line and span.column <= opened[-1].column:
                return InputError("this `(` is not closed", opened[-1], f"a `)` seems missing before line {span.line}")
            opened.append(span)
    return InputError("this `(` is not closed", opened[-1], f"the file ends with {len(opened)} `)` missing")
