"""Lists what every verdict on a kernel takes for granted."""

from __future__ import annotations

from collections.abc import Iterator

from certify.prove.model.setting import ADDRESS_BITS
from certify.spec.contract import Buffer, Formula
from certify.spec.expr import Call, Element, Expr, Name, Number
from certify.spec.ir import Kernel

_LEVELS = {
    "or": 1,
    "and": 2,
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 4),
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    "%": 6,
}


def assumptions(kernel: Kernel) -> Iterator[str]:
    contract = kernel.contract
    shared = "" if contract.shared == Number(0) else f", with {show(contract.shared)} bytes of dynamic shared memory"
    yield f"the launch is a grid of {_list(contract.grid)} blocks of {_list(contract.block)} threads{shared}"
    if contract.large_shared:
        yield "the host opts in to more than 48 KiB of shared memory"
    if contract.requires:
        yield f"the sizes meet {'; '.join(map(show, contract.requires))}"
    yield from map(_buffer, contract.buffers.values())
    yield f"the buffers do not overlap, have no negative extent, and start below address 2^{ADDRESS_BITS}"
    yield f"the target is {kernel.target}"
    if any(formula.real for formula in contract.ensures):
        yield "over the reals, inputs are finite, rounding is ignored, and the formula is defined"
    for formula in contract.ensures:
        if formula.place and formula.names:
            yield f"the formula for `{formula.buffer}{_list(formula.place.index)}` is for {ranges(formula)}"
    yield from kernel.assumptions


def ranges(formula: Formula) -> str:
    """Of the names of a formula that computes its cell."""
    limits = zip(formula.names, formula.place.extents if formula.place else (), strict=False)
    return ", ".join(f"0 <= {name} < {show(extent)}" for name, extent in limits)


def _buffer(buffer: Buffer) -> str:
    parts = [
        f"`{buffer.name}` is {buffer.direction} {buffer.type}{_list(buffer.shape)}",
        f"aligned to {buffer.align} bytes",
    ]
    if buffer.strides:
        parts.append(f"with strides {_list(buffer.strides)}")
    if buffer.values:
        parts.append(f"with values {show(buffer.values[0], 7)}..{show(buffer.values[1], 7)}")
    parts += [word for word, said in (("distinct", buffer.distinct), ("zeroed", buffer.zeroed)) if said]
    if buffer.written:
        parts.append(f"written at [{', '.join(buffer.written.names)}] where {show(buffer.written.condition)}")
    if buffer.present:
        parts.append(f"null unless {show(buffer.present)}")
    return ", ".join(parts)


def _list(items: tuple[Expr, ...]) -> str:
    return f"[{', '.join(map(show, items))}]"


def show(expr: Expr, level: int = 0) -> str:
    """An expression as a contract file would spell it, in brackets if it binds less tightly than `level`."""
    match expr:
        case Number():
            return str(expr.value if isinstance(expr.value, int) else float(expr.value))
        case Name():
            return expr.name
        case Element():
            return f"{expr.buffer}{_list(expr.index)}"
        case Call(op="and", args=(Call(op="<" | "<=" as a, args=(x, y)), Call(op="<" | "<=" as b, args=(y2, z)))) if (
            y == y2
        ):
            own, text = 4, f"{show(x, 5)} {a} {show(y, 5)} {b} {show(z, 5)}"
        case Call(op=op) if op in _LEVELS:
            own = _LEVELS[op]
            text = f" {op} ".join(show(arg, own + (at > 0)) for at, arg in enumerate(expr.args))
        case Call(op="not" | "neg"):
            own, sign = (3, "not ") if expr.op == "not" else (7, "-")
            text = sign + show(expr.args[0], own)
        case Call(op="in"):
            own, text = 4, f"{show(expr.args[0], 5)} in ({', '.join(map(show, expr.args[1:]))})"
        case Call(op="if"):
            own, text = 0, f"{show(expr.args[1], 1)} if {show(expr.args[0], 1)} else {show(expr.args[2])}"
        case Call():
            return f"{expr.op}({', '.join(map(show, expr.args))})"
        case _:
            return f"{expr.op}({expr.name}, {show(expr.count)}, {show(expr.term)})"
    return f"({text})" if own < level else text
