"""Reads the clauses of a kernel: its contract, its shared arrays and its settings."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, cast

from certify.diagnostics.errors import InputError
from certify.front.contracts.elaborate import Term, check_contract
from certify.front.contracts.inference import FUNCTIONS, RESERVED, Inference, check_product, constant, is_storable
from certify.front.sm86.builder import Shared
from certify.front.sm86.constants import OPERATORS
from certify.front.sm86.expand import DIRECTIVES, PARAMETERS
from certify.front.sm86.syntax import (
    MBARRIER,
    Form,
    Node,
    Number,
    Symbol,
    arguments,
    head,
    identifier,
    integer_of,
    name_of,
    quote,
    word,
)
from certify.front.source import suggest, type_named
from certify.spec import expr
from certify.spec.contract import Buffer, Cells, Contract, Formula, Parameter, Place, Pointer, Scalar, owner
from certify.spec.ir import Array
from certify.spec.targets import DEFAULT_TARGET, TARGETS
from certify.spec.tensor.boxes import SWIZZLES
from certify.spec.types import U64, Type

_LAUNCH = ("grid", "block", "cluster", "large-shared", "cooperative", "in-order")
_CONTRACT = (*_LAUNCH, *PARAMETERS, "same-as", "scalar", "size", "requires", "ensures", "term")
_ONCE = (*_LAUNCH, "program", "schedule", "target")
_CLAUSES = (*_CONTRACT, "shared", "schedule", "target", "program")
_STRUCT = "(struct (scale f16) (codes (u8 16)))"
_FLAGS = ("distinct", "sorted", "zeroed", "rewrite")
_ATTRIBUTES = (*_FLAGS, "strides", "align", "values", "written", "present", "may-alias", "tensormap", "swizzle")


@dataclass
class Clauses:
    """The clauses of one kernel, by their heads."""

    kernel: Form
    forms: list[Form] = field(default_factory=list)

    def __post_init__(self) -> None:
        for form in self.kernel.args[1:]:
            assert isinstance(form, Form)
            if form.head not in _CLAUSES:
                hint = suggest(form.head, [*_CLAUSES, *DIRECTIVES]) or "instructions go inside `(program ...)`"
                raise InputError(f"{quote(form.items[0])} is not a clause of a kernel", form.span, hint)
            if form.head in _ONCE and self.all(form.head):
                raise InputError(f"the kernel has a second `{form.head}`", form.span)
            self.forms.append(form)

    def all(self, *heads: str) -> list[Form]:
        return [form for form in self.forms if form.head in heads]

    def required(self, clause: str, usage: str) -> Form:
        if not self.all(clause):
            raise InputError(f"the kernel has no `{clause}`", self.kernel.span, f"add {usage}")
        return self.all(clause)[0]

    def choice(self, clause: str, choices: Collection[str], usual: str) -> str:
        for form in self.all(clause):
            (node,) = arguments(form, f"({clause} {usual})", 1, 1)
            if word(node) not in choices:
                hint = f"{suggest(word(node), choices)} write one of {', '.join(choices)}".strip()
                raise InputError(f"{quote(node)} is not a {clause}", node.span, hint)
            return word(node)
        return usual

    def flag(self, clause: str) -> bool:
        return any(not arguments(form, f"({clause})", 0, 0) for form in self.all(clause))

    @property
    def has_contract(self) -> bool:
        return bool(self.all(*_CONTRACT))

    @property
    def manual(self) -> bool:
        return self.choice("schedule", ("auto", "manual"), "auto") == "manual"

    @property
    def target(self) -> str:
        return self.choice("target", TARGETS, DEFAULT_TARGET)


def read_contract(clauses: Clauses) -> Contract:
    declared = (form.args[0] for form in clauses.all(*PARAMETERS, "same-as") if form.args)
    buffers = [name.text for name in declared if isinstance(name, Symbol)]
    params = [param for form in clauses.all(*PARAMETERS, "same-as", "scalar") for param in _parameters(form, buffers)]
    raw = Contract(
        grid=_launch(clauses.required("grid", "(grid x [y] [z])"), buffers),
        block=_launch(clauses.required("block", "(block x [y] [z])"), buffers),
        params=tuple(params),
        sizes=tuple(identifier(n, "a size") for f in clauses.all("size") for n in arguments(f, "(size name ...)", 1)),
        requires=tuple(
            expression(node, buffers)
            for form in clauses.all("requires")
            for node in arguments(form, "(requires condition ...)", 1)
        ),
        ensures=tuple(_formula(form, buffers) for form in clauses.all("ensures")),
        large_shared=clauses.flag("large-shared"),
        cluster=_cluster(clauses),
        cooperative=clauses.flag("cooperative"),
        in_order=clauses.flag("in-order"),
        span=clauses.kernel.span,
    )
    return check_contract(raw, [_term(form, buffers) for form in clauses.all("term")])


def expression(node: Node, buffers: Collection[str]) -> expr.Expr:
    """An expression of a contract, yet to be typed."""
    span = node.span
    match node:
        case Number(minus_zero=True):
            return expr.Call("neg", (expr.Number(node.value, span=span),), span=span)
        case Number():
            return expr.Number(node.value, span=span)
        case Symbol():
            return expr.Name(node.text, span=span)
        case Form(items=(Symbol(text=name), *rest)):
            op = node.head if node.head in RESERVED else name
            reduces = op in ("sum", "maximum") or (op == "minimum" and len(rest) == 3 and isinstance(rest[0], Symbol))
            if reduces and name not in buffers:
                index, extent, term = arguments(node, f"({op} k count term)", 3, 3)
                parts = expression(extent, buffers), expression(term, buffers)
                return expr.Reduce(cast(Any, op), identifier(index, "an index"), *parts, span=span)
            args = tuple(expression(arg, buffers) for arg in rest)
            if owner(name) in buffers:
                return expr.Element(name, args, span=span)
            if op in OPERATORS and op not in FUNCTIONS:
                raise InputError(
                    f"`{op}` is for constants here", span, "a contract has `*`, `/`, `%` and shifts for sizes"
                )
            if op == "-" and len(args) > 2:
                return reduce(lambda a, b: expr.Call("-", (a, b), span=span), args)
            return expr.Call("neg" if op == "-" and len(args) == 1 else op, args, span=span)
    hint = "an operator comes first, as in `(* 2 n)`"
    raise InputError(f"expected an expression, not {quote(node)}", span, hint)


def _launch(form: Form, buffers: Collection[str]) -> tuple[expr.Expr, expr.Expr, expr.Expr]:
    axes = [expression(node, buffers) for node in arguments(form, f"({form.head} x [y] [z])", 1, 3)]
    x, y, z, *_ = *axes, expr.Number(1, span=form.span), expr.Number(1, span=form.span)
    return x, y, z


def _cluster(clauses: Clauses) -> tuple[int, int, int]:
    nodes = (node for form in clauses.all("cluster") for node in arguments(form, "(cluster x [y] [z])", 1, 3))
    x, y, z, *_ = *(_whole(node, "an extent of a cluster") for node in nodes), 1, 1, 1
    return x, y, z


def _whole(node: Node, what: str, least: int = 1) -> int:
    """A constant. The expansion leaves the arithmetic of clauses to the contract."""
    if isinstance(node, Form) and (value := constant(Inference(what, ()).integer(expression(node, ())))) is not None:
        node = Number(value, node.span)
    return integer_of(node, what, least)


def read_swizzle(form: Form) -> int:
    if (value := _whole(arguments(form, "(swizzle bytes)", 1, 1)[0], "a swizzle", 0)) not in SWIZZLES:
        raise InputError(f"a swizzle is of 32, 64 or 128 bytes, not {value}", form.span)
    return value


def _type(node: Node) -> Type:
    return type_named(name_of(node, "a type"), node.span)


def _parameters(form: Form, buffers: Collection[str]) -> Sequence[Parameter]:
    if form.head != "same-as":
        return _scalars(form) if form.head == "scalar" else [_buffer(form, buffers)]
    name, buffer, *rest = arguments(form, "(same-as name buffer [offset])", 2, 3)
    offset = expression(rest[0], buffers) if rest else expr.Number(0, span=form.span)
    return [Pointer(identifier(name, "a pointer"), identifier(buffer, "a buffer"), offset, form.span)]


def _scalars(form: Form) -> list[Scalar]:
    type_, *names = arguments(form, "(scalar TYPE name ...)", 2)
    return [Scalar(identifier(name, "a parameter"), _type(type_), name.span) for name in names]


def _layout(node: Node, buffers: Collection[str], shared: bool = False) -> tuple[Type, tuple[expr.Expr, ...]]:
    if not (isinstance(node, Form) and len(node.items) > 1):
        raise InputError("expected a type and a shape", node.span, "write them as in `(f32 rows 64)`")
    type_ = MBARRIER if shared and node.head == MBARRIER.name else _type(node.items[0])
    return type_, tuple(expression(extent, buffers) for extent in node.args)


def read_attributes(nodes: Sequence[Node], allowed: Collection[str]) -> dict[str, Form]:
    """Each attribute as a form; one without operands needs no parentheses."""
    found: dict[str, Form] = {}
    for node in nodes:
        form = node if isinstance(node, Form) else Form((node,), node.span)
        if form.head not in allowed:
            hint = suggest(form.head, allowed) or f"the attributes are {', '.join(allowed)}"
            raise InputError(f"{quote(node)} is not an attribute here", node.span, hint)
        if form.head in found:
            raise InputError(f"`{form.head}` is given twice", node.span)
        if form.head in (*_FLAGS, "dynamic", "transposed"):
            arguments(form, form.head, 0, 0)
        found[form.head] = form
    return found


def _alignment(form: Form) -> int:
    value = integer_of(arguments(form, "(align bytes)", 1, 1)[0], "an alignment", 1, 1 << 30)
    if value.bit_count() != 1:
        raise InputError(f"`align` needs a power of two, not {value}", form.span)
    return value


def _buffer(form: Form, buffers: Collection[str]) -> Buffer:
    name, layout, *rest = arguments(form, f"({form.head} name (TYPE extent ...) attribute ...)", 2)
    changes, direction = _settings(rest, buffers), cast(Any, form.head)
    if isinstance(layout, Form) and layout.items and isinstance(struct := layout.items[0], Form):
        if struct.head != "struct":
            raise InputError("expected a type or a struct", struct.span, f"write {_STRUCT}")
        changes["fields"] = tuple(_field(node, buffers) for node in arguments(struct, _STRUCT, 1))
        layout = Form((Symbol("u8", struct.span), *layout.args), layout.span)
    return Buffer(identifier(name, "a buffer"), direction, *_layout(layout, buffers), span=form.span, **changes)


def _field(node: Node, buffers: Collection[str]) -> Buffer:
    if not (isinstance(node, Form) and len(node.items) > 1):
        raise InputError(f"expected a field, not {quote(node)}", node.span, f"write {_STRUCT}")
    name, layout, *rest = node.items
    type_, shape = _layout(layout, buffers) if isinstance(layout, Form) else (_type(layout), ())
    return Buffer(identifier(name, "a field"), "in", type_, shape, span=node.span, **_settings(rest, buffers))


def _settings(nodes: Sequence[Node], buffers: Collection[str]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for key, attribute in read_attributes(nodes, _ATTRIBUTES).items():
        match key:
            case "align":
                changes[key] = _alignment(attribute)
            case "tensormap":
                extents = arguments(attribute, "(tensormap extent ...)", 1)
                changes["box"] = tuple(_whole(node, "an extent of a box") for node in extents)
            case "swizzle":
                changes[key] = read_swizzle(attribute)
            case "strides":
                changes[key] = tuple(expression(node, buffers) for node in attribute.args)
            case "values":
                low, high, *others = arguments(attribute, "(values low high [(or value ...)])", 2, 3)
                changes[key] = expression(low, buffers), expression(high, buffers)
                changes["sentinels"] = tuple(expression(n, buffers) for other in others for n in _sentinels(other))
            case "present":
                changes[key] = expression(arguments(attribute, "(present condition)", 1, 1)[0], buffers)
            case "may-alias":
                changes["may_alias"] = identifier(arguments(attribute, "(may-alias buffer)", 1, 1)[0], "a buffer")
            case "written":
                indices, condition = arguments(attribute, "(written (i ...) condition)", 2, 2)
                names = indices.items if isinstance(indices, Form) else (indices,)
                changes[key] = Cells(_indices(names), expression(condition, buffers))
            case _:
                changes[key] = True
    return changes


def _sentinels(node: Node) -> Sequence[Node]:
    if not (isinstance(node, Form) and node.head == "or"):
        raise InputError(f"expected further values, not {quote(node)}", node.span, "write `(values 0 n (or -1))`")
    return arguments(node, "(or value ...)", 1)


def _indices(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(identifier(node, "an index") for node in nodes)


def _formula(form: Form, buffers: Collection[str]) -> Formula:
    usage = "(ensures (buffer i ...) [~=] value [(where condition)])"
    cell, *rest = arguments(form, usage, 2, 4)
    relation = word(rest.pop(0)) if word(rest[0]) in ("=", "~=") else "="
    last = rest.pop() if rest and head(rest[-1]) == "where" else None
    if not (isinstance(cell, Form) and cell.items and len(rest) == 1):
        hint = (rest[1:] and suggest(head(rest[-1]), ["where"])) or f"write {usage}"
        raise InputError("expected a cell of a buffer, and its value", form.span, hint)
    where = expression(arguments(last, "(where condition)", 1, 1)[0], buffers) if isinstance(last, Form) else None
    first, value = cell.items[0], expression(rest[0], buffers)
    name = first.text if isinstance(first, Symbol) and owner(first.text) in buffers else identifier(first, "a buffer")
    place = Place(tuple(expression(index, buffers) for index in cell.args))
    return Formula(name, (), value, relation == "~=", where, form.span, place)


def _term(form: Form, buffers: Collection[str]) -> Term:
    signature, body = arguments(form, "(term name value) or (term (name i ...) value)", 2, 2)
    name, *params = signature.items if isinstance(signature, Form) and signature.items else (signature,)
    return Term(name_of(name, "a term"), _indices(params), expression(body, buffers), form.span)


def read_shared(clauses: Clauses, contract: Contract) -> tuple[Contract, tuple[Array, ...], dict[str, Shared]]:
    """The shared arrays, and the contract with the bytes of the dynamic one."""
    arrays: list[Array] = []
    shapes: dict[str, Shared] = {}
    for form in clauses.all("shared"):
        node, layout, *rest = arguments(form, "(shared name (TYPE extent ...) attribute ...)", 2)
        name, attributes = identifier(node, "a shared array"), read_attributes(rest, ("dynamic", "align", "swizzle"))
        if name in (*shapes, *contract.sizes, *contract.buffers, *contract.pointers, *contract.scalars):
            raise InputError(f"`{name}` is declared twice", node.span)
        type_, raw = _layout(layout, (), shared=True)
        if not is_storable(type_):
            raise InputError(
                f"an array cannot have the type {type_}", layout.span, f"declare it as {type_.half or 'u8'}"
            )
        extents = [Inference("a shape", contract.size_names).integer(extent) for extent in raw]
        check_product(extents, layout.span)
        shape = tuple(map(constant, extents))
        if any(extent is not None and extent < 1 for extent in shape):
            raise InputError("an extent must be at least 1", layout.span)
        size = None
        if "dynamic" in attributes:
            if any(array.size is None for array in arrays):
                raise InputError("a kernel has one dynamic shared array at most", form.span, "split one with `at`")
            bytes_: expr.Expr = expr.Number(type_.size, span=form.span)
            contract = replace(
                contract, shared=reduce(lambda a, b: expr.Call("*", (a, b), span=form.span), extents, bytes_)
            )
        elif None in shape:
            raise InputError("the shape of a static shared array must be constant", layout.span, "add `dynamic`")
        else:
            size = type_.size * math.prod(extent or 0 for extent in shape)
        swizzle = read_swizzle(attributes["swizzle"]) if "swizzle" in attributes else 0
        if swizzle and shape[-1] != swizzle // type_.size:
            message = f"under this swizzle, a row of `{name}` must have {swizzle // type_.size} elements"
            raise InputError(message, layout.span, "split longer rows into panels, as in `(f16 2 rows 64)`")
        align = max(_alignment(attributes["align"]) if "align" in attributes else 8 * swizzle, 16)
        arrays.append(Array(name, "shared", size, align, U64 if type_ == MBARRIER else type_, span=form.span))
        shapes[name] = Shared(type_, shape, swizzle)
    return contract, tuple(arrays), shapes
