"""Carries out what happens before a kernel runs: includes, constants, macros, repetition and declarations.

Names are scoped lexically. A macro's argument is expanded where it is used, in the scope of the call, so a macro's
own registers and constants never capture it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, product
from pathlib import Path

from certify import programs
from certify.diagnostics.errors import InputError
from certify.front.contracts.inference import FUNCTIONS
from certify.front.inputs import is_file
from certify.front.sm86.constants import OF_TYPES, OPERATORS, fold, is_type, of_type, overridden
from certify.front.sm86.forecast import least_steps
from certify.front.sm86.fragments import read_fragment
from certify.front.sm86.instruction import OPTIONS
from certify.front.sm86.parse import MAX_WORDS, parse
from certify.front.sm86.registers import is_numbered
from certify.front.sm86.scopes import Argument, Environment, Macro, Names
from certify.front.sm86.syntax import (
    MBARRIER,
    Form,
    Kind,
    Named,
    Node,
    Number,
    Pointer,
    Symbol,
    Text,
    arguments,
    head,
    integer_of,
    name_of,
    quote,
    word,
)
from certify.front.source import read_source, suggest, type_named
from certify.spec.fragments import Fragment
from certify.spec.ir import Reg, Space
from certify.spec.span import Span
from certify.spec.types import I32, PRED

MAX_DEPTH = 100
MAX_STEPS = MAX_WORDS
MAX_ARRAY = 1024

DIRECTIVES = ("include", "const", "macro", "repeat", "when", "static-assert", "reg")
PARAMETERS = ("in", "out", "inout")
_SPACES: dict[tuple[str, ...], Space] = {(): "global", ("shared",): "shared", ("cluster",): "cluster"}


@dataclass
class Expander:
    """Expands the forms of one file. No directive, macro call or constant's name is left in what it gives."""

    overrides: Mapping[str, int | str]
    overridden: set[str] = field(default_factory=set)
    _including: list[Path] = field(default_factory=list)
    _registers: set[str] = field(default_factory=set)
    _serial: Iterator[int] = field(default_factory=lambda: count(2))
    _in_program: bool = False
    _depth: int = 0
    _steps: int = 0

    def file(self, nodes: Sequence[Node]) -> list[Form]:
        return self._sequence(nodes, Environment(Names()))

    def _descend(self, node: Node, scope: Environment) -> None:
        """The caller takes 1 from the depth when it is done with the node."""
        self._step(node, scope)
        if self._depth >= MAX_DEPTH:
            span = _short(scope.place(node))
            hint = "a macro that calls itself must stop, under `when`"
            raise InputError(f"forms and macro calls nest deeper than the limit of {MAX_DEPTH}", span, hint)
        self._depth += 1

    def _step(self, node: Node, scope: Environment, steps: int = 1, to_come: int = 0) -> None:
        self._steps += steps
        if self._steps + to_come > MAX_STEPS:
            span = _short(scope.place(node))
            hint = "repeat less, or use `For`, which loops while the kernel runs"
            raise InputError(f"the file expands past the limit of {MAX_STEPS:,} words and forms", span, hint)

    def _sequence(self, nodes: Sequence[Node], scope: Environment) -> list[Form]:
        forms: list[Form] = []
        for node in nodes:
            self._descend(node, scope)
            forms += self._statement(node, scope)
            self._depth -= 1
        return forms

    def _statement(self, node: Node, scope: Environment) -> list[Form]:
        if isinstance(node, Symbol) and isinstance(bound := scope.names.get(node.text), Argument):
            return self._sequence(bound.nodes, bound.scope.inner())
        if not (isinstance(node, Form) and node.items and isinstance(node.items[0], Symbol)):
            message = f"expected a form that starts with a word, not {quote(node)}"
            raise InputError(message, scope.place(node), "a comment starts with `;`")
        first, macro = self._callee(node.items[0], scope)
        form = Form((first, *node.args), scope.place(node))
        if macro:
            return self._sequence(macro.body, self._call(macro, form, scope))
        if form.head in DIRECTIVES:
            return self._directive(form, scope)
        if self._in_program:
            return self._instruction(form, scope)
        if form.head == "kernel":
            name, *clauses = arguments(form, "(kernel NAME clause ...)", 1)
            items = (self._expression(name, scope), *self._sequence(clauses, scope.inner()))
        elif form.head == "program":
            self._in_program, self._registers = True, set()
            items = tuple(self._sequence(form.args, scope))
            self._in_program = False
        else:
            items = self._expressions(form.args, scope)
            self._reserve(form.head, items, scope)
        return [Form((first, *items), form.span)]

    def _reserve(self, clause: str, items: Sequence[Node], scope: Environment) -> None:
        """Keeps the program's registers and constants from hiding what a clause declares."""
        declared = {"scalar": items[1:], "size": items, **dict.fromkeys((*PARAMETERS, "same-as", "shared"), items[:1])}
        for item in declared.get(clause, ()):
            if isinstance(item, Symbol):
                scope.names[item.text] = item

    def _callee(self, first: Symbol, scope: Environment) -> tuple[Symbol, Macro | None]:
        """The head of a form, which a macro may have been given as an argument."""
        match scope.names.get(first.text):
            case Argument(nodes=(Symbol() as given,), scope=outer):
                return self._callee(given, outer)
            case Macro() as macro:
                return Symbol(first.text, scope.place(first)), macro
        return Symbol(first.text, scope.place(first)), None

    def _call(self, macro: Macro, call: Form, scope: Environment) -> Environment:
        fixed = len(macro.params)
        words = (quote(call.items[0]).strip("`"), *macro.params, *([macro.rest] if macro.rest else []))
        args = arguments(call, f"({' '.join(words)})", fixed, None if macro.rest else fixed)
        if scope.via is None:
            self._step(call, scope, 0, least_steps([call], scope))
        inner = macro.scope.inner(call.span)
        for name, arg in zip(macro.params, args, strict=False):
            inner.names[name] = Argument((arg,), scope)
        if macro.rest:
            inner.names[macro.rest] = Argument(args[fixed:], scope)
        return inner

    def _directive(self, form: Form, scope: Environment) -> list[Form]:
        match form.head:
            case "include":
                self._include(form, scope)
            case "const":
                name, written = arguments(form, "(const NAME value)", 2, 2)
                value = self._folded(written, scope)
                value = value if is_type(value) else self._number(value, scope)
                if isinstance(name, Symbol) and name.text in self.overrides and scope.via is None:
                    self.overridden.add(name.text)
                    value = overridden(name.text, value, self.overrides[name.text])
                scope.define(name, "a constant", value)
            case "macro":
                self._define_macro(form, scope)
            case "reg":
                self._declare(form, scope)
            case "static-assert":
                condition, *reason = arguments(form, '(static-assert condition "reason")', 1, 2)
                if not self._constant(condition, scope).value:
                    hint = reason[0].text if reason and isinstance(reason[0], Text) else ""
                    raise InputError("this assertion about constants fails", scope.place(condition), hint)
            case "when":
                condition, *body = arguments(form, "(when condition form ... (else form ...))", 1)
                return self._sequence(split_else(body)[not self._constant(condition, scope).value], scope)
            case _:
                return self._repeat(form, scope)
        return []

    def _include(self, form: Form, scope: Environment) -> None:
        (name,) = arguments(form, '(include "common.inc")', 1, 1)
        if not isinstance(name, Text | Symbol):
            raise InputError(f"expected a file's name, not {quote(name)}", scope.place(name))
        path = _find(name.text, scope.place(name))
        real = path.resolve()
        if real in self._including:
            raise InputError(f"`{name.text}` includes itself", form.span)
        # No name holds a space, so this one can mark the file as read, in the scopes that see what it defined.
        mark = f"file {real}"
        if mark not in scope.names:
            self._including.append(real)
            for stray in self._sequence(parse(read_source(path)), scope):
                hint = "it may define constants and macros; put instructions in a macro"
                raise InputError(f"{quote(stray)} cannot stand in an included file", stray.span, hint)
            self._including.pop()
            scope.names[mark] = Symbol(mark, form.span)

    def _define_macro(self, form: Form, scope: Environment) -> None:
        usage = "(macro (NAME parameter ...) form ...)"
        signature, *body = arguments(form, usage, 2)
        if not (isinstance(signature, Form) and signature.items):
            raise InputError("expected the macro's name and parameters", scope.place(signature), f"write {usage}")
        params = list(signature.args)
        rest = params.pop() if params and word(params[-1]).endswith("...") else None
        names = tuple(name_of(param, "a parameter") for param in params)
        if len(set(names)) < len(names):
            raise InputError("two parameters have the same name", scope.place(signature))
        if signature.head in (*DIRECTIVES, *OPERATORS):
            raise InputError(f"`{signature.head}` is built in", scope.place(signature), "choose a new name")
        macro = Macro(names, rest.text if isinstance(rest, Symbol) else None, tuple(body), scope)
        scope.define(signature.items[0], "a macro", macro)

    def _repeat(self, form: Form, scope: Environment) -> list[Form]:
        usage = "(repeat (i count) form ...) or (repeat (i start end step) form ...)"
        header, *body = arguments(form, usage, 1)
        if not (isinstance(header, Form) and 2 <= len(header.items) <= 4):
            raise InputError("expected a counter and its range", scope.place(header), f"write {usage}")
        bounds = [integer_of(self._constant(bound, scope), "a bound of `repeat`") for bound in header.args]
        if bounds[2:] == [0]:
            raise InputError("the step is 0", scope.place(header))
        values = range(*bounds)
        rounds = len(values[: MAX_STEPS + 1])
        worth_a_forecast = rounds > (8 if scope.via else 0)
        self._step(form, scope, rounds, rounds * least_steps(body, scope, header.items[:1]) if worth_a_forecast else 0)
        forms: list[Form] = []
        for value in values:
            inner = scope.inner(form.span)
            inner.define(header.items[0], "a counter", Number(value, header.span))
            forms += self._sequence(body, inner)
        return forms

    def _declare(self, form: Form, scope: Environment) -> None:
        if not self._in_program:
            raise InputError("registers are declared inside `program`", form.span)
        written, *names = arguments(form, "(reg TYPE name (array extent ...) ...)", 2)
        type_ = self._expression(written, scope)
        fragment = read_fragment(type_) if isinstance(type_, Form) and type_.head == "fragment" else None
        kind = fragment.register_type if fragment else _kind(type_)
        for entry in names:
            name, *extents = entry.items if isinstance(entry, Form) and entry.items else (entry,)
            shape = tuple(integer_of(self._constant(extent, scope), "an extent", 1) for extent in extents)
            shape += (fragment.registers,) if fragment else ()
            if math.prod(shape) > MAX_ARRAY:
                raise InputError(f"an array has at most {MAX_ARRAY} registers", scope.place(entry))
            self._allocate(name, kind, shape, scope, fragment)

    def _allocate(
        self, name: Node, kind: Kind, shape: tuple[int, ...], scope: Environment, fragment: Fragment | None = None
    ) -> None:
        text, regs = name_of(replace(name, span=scope.place(name)), "a register"), []
        self._step(name, scope, math.prod(shape))
        for index in product(*map(range, shape)):
            unique = wanted = "_".join([re.sub(r"\W", "_", text, flags=re.ASCII), *map(str, index)])
            while unique in self._registers or is_numbered(unique):
                unique = f"{wanted}__{next(self._serial)}"
            self._registers.add(unique)
            regs.append(Reg(unique, kind.bits))
        scope.define(name, "a register", Named(text, kind, tuple(regs), shape, name.span, fragment))

    def _instruction(self, form: Form, scope: Environment) -> list[Form]:
        first = form.items[0]
        if isinstance(first, Symbol) and first.text.startswith("@"):
            return self._instruction(_predicated(form, first), scope)
        if form.head in ("loop", "else"):
            return [Form((first, *self._sequence(form.args, scope.inner())), form.span)]
        if form.head not in ("if", "while", "for") or not form.args:
            return [Form((first, *self._expressions(form.args, scope)), form.span)]
        header, *body = form.args
        inner = scope.inner()
        if form.head == "for" and isinstance(header, Form) and header.items:
            counter = header.items[0]
            if isinstance(counter, Symbol) and counter.text not in scope.names and not is_numbered(counter.text):
                self._allocate(counter, I32, (), inner)
            header = Form(self._expressions(header.items, inner), scope.place(header))
        else:
            header = self._expression(header, scope)
        if form.head == "if" and body and head(body[-1]) == "else":
            items = [*self._sequence(body[:-1], inner), *self._sequence(body[-1:], scope)]
        else:
            items = self._sequence(body, inner)
        return [Form((first, header, *items), form.span)]

    def _constant(self, node: Node, scope: Environment) -> Number:
        return self._number(self._folded(node, scope), scope)

    def _folded(self, node: Node, scope: Environment) -> Node:
        in_program, self._in_program = self._in_program, True
        value = self._expression(node, scope)
        self._in_program = in_program
        return value

    def _number(self, value: Node, scope: Environment) -> Number:
        if isinstance(value, Number):
            return value
        while isinstance(value, Form) and value.head in OPERATORS and value.args:
            value = next(arg for arg in value.args if not isinstance(arg, Number))
        known = [name for name, bound in scope.names.items() if isinstance(bound, Number)]
        hint = suggest(value.text, known) if isinstance(value, Symbol) else ""
        raise InputError(f"a constant is needed here, and {quote(value)} is not one", value.span, hint)

    def _expressions(self, nodes: Sequence[Node], scope: Environment) -> tuple[Node, ...]:
        expanded: list[Node] = []
        for node in nodes:
            if isinstance(node, Symbol) and isinstance(bound := scope.names.get(node.text), Argument):
                self._descend(node, scope)
                expanded += self._expressions(bound.nodes, bound.scope)
                self._depth -= 1
            elif isinstance(node, Form):
                self._descend(node, scope)
                expanded.append(self._application(node, scope))
                self._depth -= 1
            else:
                expanded.append(self._atom(node, scope))
        return tuple(expanded)

    def _expression(self, node: Node, scope: Environment) -> Node:
        expanded = self._expressions([node], scope)
        if len(expanded) != 1:
            raise InputError(f"{quote(node)} stands for {len(expanded)} values, and one is needed", scope.place(node))
        return expanded[0]

    def _atom(self, node: Node, scope: Environment) -> Node:
        span = scope.place(node)
        self._step(node, scope)
        bound = (scope.names.get(node.text) if isinstance(node, Symbol) else None) or node
        if isinstance(bound, Macro | Argument):
            raise InputError(f"{quote(node)} is a macro", span, "call it in parentheses")
        if isinstance(bound, Symbol):
            return Symbol(bound.text, span)
        return bound if bound.span is span else replace(bound, span=span)

    def _operator(self, written: Sequence[Node], scope: Environment) -> tuple[Node, ...]:
        """A value cannot be applied, so in `(mask mask)` or `(max max x)` the first word keeps its own meaning."""
        expanded = self._expressions(written, scope)
        match written, expanded:
            case [Symbol() as first], [meant] if not (isinstance(meant, Named) and meant.shape):
                if word(first) in OPTIONS or not isinstance(meant, Symbol):
                    return (Symbol(first.text, scope.place(first)),)
        return expanded

    def _application(self, node: Form, scope: Environment) -> Node:
        span = scope.place(node)
        if node.items and isinstance(node.items[0], Symbol):
            first, macro = self._callee(node.items[0], scope)
            if macro:
                if len(macro.body) != 1:
                    raise InputError(f"{quote(first)} expands to several forms, and one value is needed", span)
                return self._expression(macro.body[0], self._call(macro, Form((first, *node.args), span), scope))
        form = Form((*self._operator(node.items[:1], scope), *self._expressions(node.args, scope)), span)
        if form.items and isinstance(form.items[0], Named):
            return _element(form.items[0], form)
        if form.head == "slice" and self._in_program:
            return _slice(form)
        if form.head in OF_TYPES and len(form.args) == 1 and is_type(form.args[0]):
            return of_type(form.head, form.args[0])
        match form.head, form.args:
            case "if", (Number(value=condition), yes, no) if not self._in_program or (is_type(yes) and is_type(no)):
                return yes if condition else no
        numbers = [arg for arg in form.args if isinstance(arg, Number)]
        # A contract types its own arithmetic, so only the operators that it lacks are folded there.
        foldable = form.head in OPERATORS and (self._in_program or form.head not in FUNCTIONS)
        return fold(form, numbers) if foldable and len(numbers) == len(form.args) else form


def split_else(body: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
    """The forms before a final `(else ...)`, and those inside it."""
    if body and isinstance(body[-1], Form) and body[-1].head == "else":
        return body[:-1], body[-1].args
    return body, ()


def _short(span: Span) -> Span:
    """A span with only the outermost call of a chain that may be as long as the limit."""
    outermost = span
    while outermost.via:
        outermost = outermost.via
    return span if outermost is span else replace(span, via=outermost)


def _find(name: str, span: Span) -> Path:
    folders = (Path(span.file).parent, Path(programs.__file__).parent)
    for path in (folder / name.replace("\\", "/") for folder in folders):
        try:
            if is_file(path):
                return path
        except OSError as error:
            raise InputError(f"cannot read `{name[:60]}`: {error.strerror}", span) from None
    hint = suggest(name, (path.name for folder in folders for path in folder.glob("*.inc")))
    raise InputError(f"there is no `{name}` beside this file or in the bundled library", span, hint)


def _predicated(form: Form, guard: Symbol) -> Form:
    """`(@p ...)` and `(@!p ...)` are `If` around one instruction."""
    arguments(form, "(@p INSTRUCTION operand ...)", 1)
    name = guard.text[1:]
    condition: Node = Symbol(name.removeprefix("!"), guard.span)
    if name.startswith("!"):
        condition = Form((Symbol("not", guard.span), condition), guard.span)
    return Form((Symbol("If", guard.span), condition, Form(form.args, form.span)), form.span)


def _kind(node: Node) -> Kind:
    match node:
        case Symbol() if word(node) != "ptr":
            return type_named(node.text, node.span)
        case Form(items=(_, *space, Symbol() as last)) if node.head == "ptr":
            element = MBARRIER if space and word(last) == MBARRIER.name else type_named(last.text, last.span)
            if element != PRED and (found := _SPACES.get(tuple(map(word, space)))):
                return Pointer(found, element.half or element)
    hint = "a pointer is `(ptr f32)`, `(ptr shared f32)` or `(ptr cluster f32)`"
    raise InputError(f"expected the type of a register, not {quote(node)}", node.span, hint)


def _element(array: Named, form: Form) -> Named:
    """One register of an array, or with fewer indices a row of them."""
    if not 0 < len(form.args) <= len(array.shape):
        message = f"`{array.name}` has {len(array.shape)} dimensions, and is indexed by {len(form.args)}"
        raise InputError(message, form.span)
    regs, index = array.regs, []
    for node, extent in zip(form.args, array.shape, strict=False):
        index.append(integer_of(node, f"an index of `{array.name}`", 0, extent - 1))
        width = len(regs) // extent
        regs = regs[index[-1] * width :][:width]
    name = f"({' '.join(map(str, [array.name, *index]))})"
    return replace(array, name=name, regs=regs, shape=array.shape[len(index) :], span=form.span)


def _slice(form: Form) -> Named:
    array, first, length = arguments(form, "(slice array start count)", 3, 3)
    if not (isinstance(array, Named) and array.shape):
        raise InputError(f"{quote(array)} is not an array of registers", array.span)
    start = integer_of(first, "the start of a slice", 0, len(array.regs) - 1)
    size = integer_of(length, "the length of this slice", 1, len(array.regs) - start)
    return Named(f"(slice {array.name} {start} {size})", array.kind, array.regs[start:][:size], (size,), form.span)
