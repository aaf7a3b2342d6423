"""States a contract as plain data, for the JSON report and baselines, and as lines for people."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from certify.diagnostics.assumptions import assumptions
from certify.diagnostics.spelling import defined, listed, ranges, show, spelt, stated, values
from certify.report.excerpts import printable
from certify.report.model import Entry
from certify.report.tables import aligned
from certify.spec.contract import Buffer, Contract, Formula, Parameter, Pointer, Scalar
from certify.spec.expr import Call, Expr, Name, Number
from certify.spec.float_arguments import value
from certify.spec.ir import Kernel

Fields = dict[str, Any]
Tree = float | str | list[Any]
"""An expression over sizes or float arguments: a number, a name, or an operator followed by its operands."""


def fields(contract: Contract) -> Fields:
    return {
        "grid": [show(axis) for axis in contract.grid],
        "block": [show(axis) for axis in contract.block],
        "shared": show(contract.shared),
        "large_shared": contract.large_shared,
        **({"cluster": list(map(str, contract.cluster))} if contract.cluster != (1, 1, 1) else {}),
        **{flag: True for flag in ("cooperative", "in_order") if getattr(contract, flag)},
        "sizes": list(contract.size_names),
        "params": [_param(param) for param in (*contract.params, *contract.variables)],
        "requires": [{"text": show(condition), "tree": tree(condition)} for condition in contract.requires],
        **({"floats": [{"text": show(c), "tree": tree(c)} for c in contract.on_floats]} if contract.on_floats else {}),
        **({"functions": list(map(defined, contract.functions))} if contract.functions else {}),
        "implicit": list(_implicit(contract)),
        "ensures": [_formula(formula) for formula in contract.ensures],
        **({"conditions": list(map(stated, contract.conditions))} if contract.conditions else {}),
    }


def tree(expr: Expr) -> Tree:
    match expr:
        case Number():
            return _real(value(expr, {})) if expr.type else int(expr.value)
        case Name():
            return expr.name
        case Call():
            return [expr.op, *map(tree, expr.args)]
    raise TypeError(f"not an expression over sizes: {expr}")


def _real(number: float) -> Tree:
    return number if math.isfinite(number) else ["inf"] if number > 0 else ["neg", ["inf"]]


def _implicit(contract: Contract) -> Iterator[Tree]:
    """What types and shapes demand of the sizes."""
    for scalar in contract.scalars.values():
        if scalar.type.is_integer:
            yield ["<=", scalar.type.least, scalar.name]
            yield ["<=", scalar.name, scalar.type.greatest]
    extents = dict.fromkeys(e for buffer in contract.buffers.values() if not buffer.present for e in buffer.shape)
    yield from (["<=", 0, tree(extent)] for extent in extents if not isinstance(extent, Number))


def _param(param: Parameter) -> Fields:
    if isinstance(param, Scalar):
        return {"name": param.name, "text": str(param.type), "type": str(param.type)}
    if isinstance(param, Pointer):
        return {"name": param.name, "text": spelt(param), "same_as": param.buffer, "offset": show(param.offset)}
    written = param.written and f"{param.name}[{', '.join(param.written.names)}] where {show(param.written.condition)}"
    optional = {
        "strides": param.strides and [show(stride) for stride in param.strides],
        "values": param.values and [tree(end) for end in param.values],
        "sentinels": [show(value) for value in param.sentinels],
        "distinct": param.distinct,
        "sorted": param.sorted,
        "zeroed": param.zeroed,
        "rewrite": param.rewrite,
        "written": written,
        "present": param.present and show(param.present),
        "may_alias": param.may_alias,
        "tensormap": list(param.box),
        "swizzle": param.swizzle,
        "fields": [_param(field) for field in param.fields],
        "start": param.start,
    }
    shape = [show(extent) for extent in param.shape]
    words = [f"{param.direction} {param.type}[{', '.join(shape)}]"]
    words += [f"strides [{', '.join(map(show, param.strides))}]"] if param.strides else []
    words += [f"align {param.align}"] if param.align != 256 else []
    words += [f"{key} {optional[key]}" for key in ("tensormap", "swizzle") if optional[key]]
    words += [values(param)] if param.values else []
    words += [word for word in ("distinct", "sorted", "zeroed", "rewrite") if optional[word]]
    words += [f"may alias {param.may_alias}"] if param.may_alias else []
    words += [f"of {{{', '.join(_member(field, len(shape) - 1) for field in param.fields)}}}"] if param.fields else []
    words += [f"if {show(param.present)}"] if param.present else []
    return {
        "name": param.name,
        "text": " ".join(words) + (f", written at {written}" if written else ""),
        "type": str(param.type),
        "direction": param.direction,
        "shape": shape,
        "align": param.align,
        **{key: value for key, value in optional.items() if value},
    }


def _member(field: Buffer, outer: int) -> str:
    shape = listed(field.shape[outer:]) if field.shape[outer:] else ""
    words = [f"{field.name.partition('.')[2]}: {field.type}{shape}", field.values and values(field)]
    return " ".join(filter(None, [*words, "distinct" * field.distinct]))


def _formula(formula: Formula) -> Fields:
    index = map(show, formula.place.index) if formula.place else formula.names
    cell, value = f"{formula.buffer}[{', '.join(index)}]", show(formula.value)
    where = show(formula.where) if formula.where else ""
    text = f"{cell} {'~=' if formula.real else '='} {value}{where and f' where {where}'}"
    data = {"text": text, "buffer": formula.buffer, "cell": cell, "value": value, "real": formula.real, "where": where}
    if limits := ranges(formula):
        data |= {"text": f"{text}, for {limits}", "ranges": limits}
    return data


def lines(contract: Contract) -> list[str]:
    data = fields(contract)
    launch = f"grid [{_axes(data['grid'])}], block [{_axes(data['block'])}]"
    launch += f", cluster [{_axes(data['cluster'])}]" if "cluster" in data else ""
    launch += f", shared {data['shared']}" * (data["shared"] != "0")
    launch += "".join(f", {flag}" for flag in ("large_shared", "cooperative", "in_order") if data.get(flag))
    rows = [("launch", launch), *((param["name"], param["text"]) for param in data["params"])]
    rows += [("requires", text) for text in _requires(contract)]
    rows += [("ensures", formula["text"]) for formula in data["ensures"]]
    return aligned((printable(label), printable(text)) for label, text in rows)


def requires(entry: Entry) -> list[str]:
    return _requires(entry.contract) if entry.contract else []


def _requires(contract: Contract) -> list[str]:
    return [*map(show, (*contract.requires, *contract.on_floats)), *map(stated, contract.conditions)]


def _axes(axes: list[str]) -> str:
    return ", ".join(axes[: max((n + 1 for n, axis in enumerate(axes) if axis != "1"), default=1)])


def conventions(entry: Entry) -> list[str]:
    """The assumptions that follow neither from the contract nor from the target."""
    implied = set(assumptions(Kernel("", entry.contract, (), target=entry.target))) if entry.contract else set()
    return [assumption for assumption in entry.result.assumptions if assumption not in implied]
