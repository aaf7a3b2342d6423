"""Reads operands: registers, parameters, special registers, literals, and expressions over them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from certify.diagnostics.errors import InputError
from certify.front.sm86.builder import Builder, Input, Literal, Result, TypedValue, coerce, declared, mismatch, single
from certify.front.sm86.constants import OPERATORS, check_operands
from certify.front.sm86.operations import convert, operate, scale
from certify.front.sm86.syntax import (
    MBARRIER,
    Form,
    Kind,
    Named,
    Node,
    Number,
    Pointer,
    Symbol,
    arguments,
    head,
    integer_of,
    quote,
    word,
)
from certify.front.source import find_type, suggest
from certify.spec.contract import Buffer, Scalar
from certify.spec.ir import Const, Guard, Operand, Param, Peer, Reg, Special, Vote
from certify.spec.ops import Op
from certify.spec.targets import FULL_MASK
from certify.spec.tensor.boxes import GRAIN, SWIZZLES
from certify.spec.types import I32, PRED, U32, Type

_VECTORS = {"tid": "threadidx", "ntid": "blockdim", "ctaid": "blockidx", "nctaid": "griddim"}
_SPECIALS = {"laneid": "laneid"} | {
    f"{spelling}.{axis}": f"{name}.{axis}"
    for name, cuda in _VECTORS.items()
    for spelling in (name, cuda)
    for axis in "xyz"
}
_OF_CLUSTER = {
    f"{name}.{axis}": (op, f"{of}.{axis}")
    for name, op, of in (
        ("cluster_ctaid", "rem", "ctaid"),
        ("clusterid", "div", "ctaid"),
        ("nclusterid", "div", "nctaid"),
    )
    for axis in "xyz"
}

# The rule of each operator for integers, and for floats.
_BINARY = {
    "+": ("IADD", "FADD"), "-": ("ISUB", "FSUB"), "*": ("IMUL", "FMUL"), "min": ("IMIN", "FMIN"),
    "max": ("IMAX", "FMAX"), "<<": ("SHL", "SHL"), ">>": ("SHR", "SHR"), "&": ("AND", "AND"), "|": ("OR", "OR"),
    "^": ("XOR", "XOR"), "and": ("AND", "AND"), "or": ("OR", "OR"),
}  # fmt: skip
_UNARY = {"-": ("INEG", "FNEG"), "abs": ("IABS", "FABS"), "~": ("NOT", "NOT"), "not": ("NOT", "NOT")}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


def read(builder: Builder, node: Node) -> Input:
    match node:
        case Number():
            return Literal(node)
        case Named():
            reg = single(node)
            builder.registers.read_named(node)
            return TypedValue(reg, node.kind, node)
        case Symbol():
            return _symbol(builder, node)
        case Form() if node.head:
            return builder.temporary(_expression(builder, node), node)
    raise InputError(f"expected an operand, not {quote(node)}", node.span)


def read_as(builder: Builder, node: Node, kind: Kind) -> Operand:
    return coerce(read(builder, node), kind)


def compute(builder: Builder, node: Node, target: Node) -> Result:
    """The last operation of an operand, so that it can write its target directly."""
    if isinstance(node, Form) and node.head:
        return _expression(builder, node)
    return operate(builder, "MOV", [read(builder, node)], node, target=declared(target))


def guard(builder: Builder, node: Node, negated: bool = False) -> Guard:
    if isinstance(node, Form) and head(node) == "not" and len(node.args) == 1:
        return guard(builder, node.args[0], not negated)
    operand = read_as(builder, node, PRED)
    if not isinstance(operand, Reg):
        operand = builder.temporary(Result(Op("mov", PRED), (operand,), PRED), node).operand
    assert isinstance(operand, Reg)
    return Guard(operand, negated)


def _symbol(builder: Builder, node: Symbol) -> Input:
    name, lower = node.text, word(node)
    for param in builder.contract.params:
        if param.name == name:
            if isinstance(param, Buffer) and param.box:
                hint = f"`CopyBulk` reaches its cells, as in `(box {name}{' 0' * len(param.box)})`"
                raise InputError(f"`{name}` is a tensor map, and has no address", node.span, hint)
            kind: Kind = param.type if isinstance(param, Scalar) else Pointer("global", param.type)
            return TypedValue(Param(name, kind.bits), kind, node)
    if name in builder.shared:
        return TypedValue(Param(name, 32), builder.shared[name].pointer, node)
    if builder.is_numbered(node):
        return TypedValue(*builder.registers.read(node), node)
    if special := _SPECIALS.get(lower.removeprefix("%").removeprefix("sr_")):
        return TypedValue(Special(special), I32, node, either_sign=True)
    if lower in ("ctarank", *_OF_CLUSTER):
        return TypedValue(_in_cluster(builder, node), I32, node, either_sign=True)
    if lower in ("rz", "inf", "-inf", "nan"):
        return Literal(node)
    if lower == "pt":
        return TypedValue(Const(1, 1), PRED, node)
    raise builder.unknown(node, {**_SPECIALS, **_OF_CLUSTER, "ctarank": None})


def _in_cluster(builder: Builder, node: Symbol) -> Operand:
    extents = dict(zip("xyz", builder.contract.cluster, strict=True))
    if found := _OF_CLUSTER.get(word(node)):
        return builder.number(found[0], Special(found[1]), extents[found[1][-1]], node=node)
    rank: Operand | None = None
    for axis in (axis for axis in "zyx" if extents[axis] > 1):
        place = builder.number("rem", Special(f"ctaid.{axis}"), extents[axis], node=node)
        rank = builder.number("mad", rank, extents[axis], place, node=node) if rank else place
    return rank or Const(0, 32)


def _expression(builder: Builder, form: Form) -> Result:
    op = form.head
    if op in _FORMS:
        return _FORMS[op](builder, form)
    if type_ := find_type(op):
        (value,) = arguments(form, f"({op} a)", 1, 1)
        return convert(read(builder, value), type_)
    if op not in OPERATORS:
        hint = suggest(op, [*OPERATORS, *_FORMS, "slice", *builder.registers.named])
        if quote(form.items[0]).strip("`") in builder.names:
            hint = "`(Load d (at buffer index))` reads an element"
        raise InputError(
            f"{quote(form.items[0])} is not an operator, a macro or an array of registers", form.span, hint
        )
    check_operands(form)
    inputs = [read(builder, arg) for arg in form.args]
    floats = any(isinstance(v, TypedValue) and isinstance(v.kind, Type) and v.kind.is_float for v in inputs)
    stated = PRED if op in ("and", "or", "not") else None
    if op == "if":
        return operate(builder, "SEL", [*inputs[1:], inputs[0]], form)
    if op in _COMPARISONS:
        mode = "neu" if floats and op == "!=" else _COMPARISONS[op]
        links = [operate(builder, "FSETP" if floats else "ISETP", pair, form, [mode]) for pair in pairwise(inputs)]
        if len(links) == 1:
            return links[0]
        return _chain(builder, "AND", [builder.temporary(link, form) for link in links], form, PRED)
    if len(inputs) == 1 and op in _UNARY:
        return operate(builder, _UNARY[op][floats], inputs, form, stated=stated)
    if op in _BINARY:
        return _chain(builder, _BINARY[op][floats], inputs, form, stated)
    hint = "`IDIV`, `IREM` and `FDIV` divide while the kernel runs" if op in ("/", "%", "cdiv") else ""
    raise InputError(f"`{op}` is for constants here", form.span, hint)


def _chain(builder: Builder, rule: str, inputs: Sequence[Input], form: Form, stated: Type | None) -> Result:
    """Combines from the left. Literals that come first take the type of the first input that has one."""
    target = next((value.kind for value in inputs if isinstance(value, TypedValue)), None)
    result = operate(builder, rule, inputs[:2], form, stated=stated, target=target)
    for value in inputs[2:]:
        result = operate(builder, rule, [builder.temporary(result, form), value], form, stated=stated)
    return result


def _at(builder: Builder, form: Form) -> Result:
    """The address of an element, by one index, or in a shared array by one for each dimension."""
    first, *indices = arguments(form, "(at buffer index)", 2)
    base = address(builder, first, mbarriers=True)
    assert isinstance(base.kind, Pointer)
    array = builder.shared.get(first.text) if isinstance(first, Symbol) else None
    if len(indices) > 1 and not (array and len(array.shape) == len(indices)):
        hint = "give one index that counts elements, or for a shared array one for each dimension"
        raise InputError(f"{quote(first)} cannot take {len(indices)} indices", form.span, hint)
    index = read(builder, indices[0])
    for node, extent in zip(indices[1:], array.shape[1:] if array else (), strict=False):
        if extent is None:
            raise InputError(f"the rows of {quote(first)} have no constant length", form.span, "give one index")
        inputs = [index, Literal(Number(extent, form.span)), read(builder, node)]
        index = builder.temporary(operate(builder, "IMAD", inputs, form), form)
    signed = not (isinstance(index, TypedValue) and isinstance(index.kind, Type) and index.kind.kind == "unsigned")
    return scale(index, Literal(Number(base.kind.element.size, form.span)), base, signed)


def _in_shared(builder: Builder, node: Node) -> tuple[Operand, Pointer]:
    value = address(builder, node, mbarriers=True)
    if not (isinstance(value.kind, Pointer) and value.kind.space == "shared"):
        raise mismatch(value, "an address in the block's shared memory")
    return value.operand, value.kind


def _peer(builder: Builder, form: Form) -> Result:
    place, rank = arguments(form, "(peer address rank)", 2, 2)
    (own, pointer), dst = _in_shared(builder, place), Reg(builder.fresh("t"), 32)
    builder.emit_unscheduled(Peer(dst, own, read_as(builder, rank, U32), span=form.span))
    return Result(Op("mov", U32), (dst,), replace(pointer, space="cluster"))


def _swizzled(builder: Builder, form: Form) -> Result:
    place, *given = arguments(form, "(swizzled address [bytes])", 1, 2)
    plain, pointer = _in_shared(builder, place)
    swizzle = integer_of(given[0], "a swizzle") if given else pointer.rows and pointer.rows.swizzle
    if not (isinstance(swizzle, int) and swizzle in SWIZZLES[1:]):
        hint = "declare the array with `(swizzle bytes)`, or give the bytes after the address"
        raise InputError("this needs a swizzle of 32, 64 or 128 bytes", form.span, hint)
    row, piece = (
        builder.number("and", own, swizzle - GRAIN, node=form)
        for own in (builder.number("shr", plain, 3, node=form), plain)
    )
    parts = builder.number("sub", plain, piece, node=form), builder.number("xor", piece, row, node=form)
    return Result(Op("add", U32), parts, pointer)


def _elected(builder: Builder, form: Form) -> Result:
    masks = [read_as(builder, node, U32) for node in arguments(form, "(elect [mask])", 0, 1)]
    leader = Reg(builder.fresh("t"), 32)
    builder.emit(Vote(leader, "elect", Const(1, 1), masks[0] if masks else Const(FULL_MASK, 32), span=form.span))
    return Result(Op("cmp", U32, mode="eq"), (leader, Special("laneid")), PRED)


_FORMS = {"at": _at, "peer": _peer, "swizzled": _swizzled, "elect": _elected}


def address(builder: Builder, node: Node, mbarriers: bool = False) -> TypedValue:
    value = read(builder, node)
    if not (isinstance(value, TypedValue) and isinstance(value.kind, Pointer)):
        raise mismatch(value, "an address", "`Wide` makes an address from a buffer")
    if value.kind.element == MBARRIER and not mbarriers:
        raise InputError(f"{quote(node)} is an mbarrier, whose bytes are opaque", node.span)
    return value
