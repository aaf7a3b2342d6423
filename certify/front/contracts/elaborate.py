"""Checks a contract as it was written, in any syntax, and gives back the typed contract."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from certify.diagnostics.errors import InputError
from certify.front.contracts import floats
from certify.front.contracts.aliasing import check_shared_cells, with_aliases_checked
from certify.front.contracts.conditions import conditions, is_about_cells
from certify.front.contracts.inference import (
    FUNCTIONS,
    MAX_NODES,
    RESERVED,
    Inference,
    Term,
    buffer_named,
    check_new,
    check_product,
    check_rank,
    constant,
    is_storable,
)
from certify.front.contracts.maps import check_map
from certify.front.contracts.structs import with_structs_laid_out
from certify.front.source import find_type, suggest
from certify.spec.contract import Buffer, Cells, Contract, Formula, Parameter, Place, Pointer
from certify.spec.evaluate import evaluate
from certify.spec.expr import Call, Element, Expr, Name, Number, Reduce, walk
from certify.spec.span import Span
from certify.spec.types import PRED

__all__ = ["Term", "check_condition", "check_contract", "fix_sizes"]

_DIRECTIONS = {
    "values": ("in", "inout"),
    "distinct": ("in", "inout"),
    "sorted": ("in", "inout"),
    "zeroed": ("inout",),
    "rewrite": ("out",),
    "written": ("out",),
}


def check_contract(raw: Contract, terms: Sequence[Term] = (), functions: Sequence[Term] = ()) -> Contract:
    """Types every expression, with the terms inlined. Raises InputError at the first thing that is wrong."""
    _check_declarations(raw, terms)
    raw = with_aliases_checked(with_structs_laid_out(raw))
    blank = Inference("", raw.size_names, {**raw.scalars, **raw.views, **raw.pointers}, {t.name: t for t in terms})

    def triple(place: str, axes: tuple[Expr, Expr, Expr]) -> tuple[Expr, Expr, Expr]:
        x, y, z = map(_clause(blank, place).integer, axes)
        return x, y, z

    on_cells = [clause for clause in raw.requires if is_about_cells(clause, blank)]
    rest = [clause for clause in raw.requires if clause not in on_cells]
    rest = [x for own in rest for x in (floats.conjuncts(own) if floats.is_about_floats(own, blank) else [own])]
    on_floats = [clause for clause in rest if floats.is_about_floats(clause, blank)]
    raw = replace(raw, requires=tuple(clause for clause in rest if clause not in on_floats))
    checked = replace(
        raw,
        conditions=tuple(condition for clause in on_cells for condition in conditions(clause, blank)),
        on_floats=tuple(floats.condition(clause, blank) for clause in on_floats),
        functions=tuple(floats.externals(functions, terms)),
        params=tuple(_check_parameter(param, blank) for param in raw.params),
        variables=tuple(_check_buffer(variable, blank) for variable in raw.variables),
        grid=triple("`grid`", raw.grid),
        block=triple("`block`", raw.block),
        shared=_amount(raw.shared, _clause(blank, "`shared`")),
        requires=tuple(map(_clause(blank, "`requires`").condition, raw.requires)),
        ensures=tuple(_check_formula(formula, blank) for formula in raw.ensures),
    )
    for term in terms:
        _check_names(term, blank)
    check_shared_cells(checked)
    floats.check_satisfiable(checked)
    return checked


def check_condition(raw: Expr, integer_names: Iterable[str]) -> Expr:
    """Types a condition over integers, such as a loop's invariant."""
    return Inference("the condition", tuple(integer_names)).condition(raw)


def fix_sizes(contract: Contract, values: Mapping[str, int]) -> Contract:
    """The contract narrowed to these values of its sizes, which it must allow."""
    for name, value in values.items():
        if name not in contract.size_names:
            raise InputError(f"`{name}` is not a size", contract.span, suggest(name, contract.size_names))
        scalar = contract.scalars.get(name)
        if scalar and not scalar.type.least <= value <= scalar.type.greatest:
            raise InputError(f"{name}={value} does not fit the parameter's type, {scalar.type}", scalar.span)
    for condition in contract.requires:
        names = dict.fromkeys(node.name for node in walk(condition) if isinstance(node, Name))
        given = ", ".join(f"{name}={values[name]}" for name in names if name in values)
        if given and _fails(condition, values):
            raise InputError(f"the contract does not allow {given}", condition.span)
    fixed = (Call("==", (Name(n), Number(v)), type=PRED, span=contract.span) for n, v in values.items())
    return replace(contract, requires=(*contract.requires, *fixed))


def _fails(condition: Expr, values: Mapping[str, int]) -> bool:
    try:
        return not evaluate(condition, values)
    except (KeyError, ZeroDivisionError):
        return False  # The other sizes decide, and that takes the prover.


def _clause(blank: Inference, place: str, indices: tuple[str, ...] = (), formula: bool = False) -> Inference:
    return replace(blank, place=place, indices=indices, formula=formula, inexact=[])


def _check_declarations(raw: Contract, terms: Sequence[Term]) -> None:
    seen: set[str] = set()
    declared: tuple[Parameter | Term, ...] = (*raw.params, *raw.variables, *terms)
    for name, span in [*((size, raw.span) for size in raw.sizes), *((d.name, d.span) for d in declared)]:
        if name in seen:
            hint = "an integer parameter is a size already: leave it out of `sizes`" if name in raw.sizes else ""
            raise InputError(f"`{name}` is declared twice", span, hint if name in raw.scalars else "")
        seen.add(name)
    for param in (*raw.params, *raw.variables):
        if not is_storable(param.type):
            hint = f"declare it as {param.type.half or 'u8'}"
            raise InputError(f"a parameter cannot have the type {param.type}", param.span, hint)
    for term in terms:
        if term.name in RESERVED or str(find_type(term.name)) in RESERVED:
            raise InputError(f"`{term.name}` is a built-in function", term.span, "choose a new name")
        check_new(term.params, seen, term.span)


def _check_names(term: Term, blank: Inference) -> None:
    """A term gets its types where it is used. This catches the misspellings in one that is not."""
    nodes = list(islice(walk(term.body), MAX_NODES + 1))
    if len(nodes) > MAX_NODES:
        raise InputError(f"this term is past the limit of {MAX_NODES:,} parts", term.span)
    indices = [node.name for node in nodes if isinstance(node, Reduce)]
    known = {*term.params, *indices, *blank.sizes, *blank.params, *blank.terms, "inf"}
    for node in nodes:
        match node:
            case Name(name=name) if name not in known:
                raise InputError(f"`{name}` is not defined", node.span, suggest(name, known))
            case Call(op=op) if not (op in FUNCTIONS or op in blank.terms or find_type(op)):
                raise InputError(f"`{op}` is not a function", node.span, suggest(op, [*FUNCTIONS, *blank.terms]))
            case Element():
                buffer_named(node.buffer, len(node.index), blank.params, node.span)


def _amount(raw: Expr, clause: Inference) -> Expr:
    amount = clause.integer(raw)
    if (constant(amount) or 0) < 0:
        raise InputError(f"{clause.place} cannot be negative", raw.span)
    return amount


def _check_parameter(raw: Parameter, blank: Inference) -> Parameter:
    if isinstance(raw, Pointer):
        return replace(raw, offset=_clause(blank, "the offset of a pointer").integer(raw.offset))
    return _check_buffer(raw, blank) if isinstance(raw, Buffer) else raw


def _check_buffer(raw: Buffer, blank: Inference) -> Buffer:
    _check_attributes(raw)
    check_map(raw)
    checked = replace(raw, shape=tuple(_amount(extent, _clause(blank, "a shape")) for extent in raw.shape))
    check_product(checked.shape, raw.span)
    checked = replace(checked, fields=tuple(_check_buffer(field, blank) for field in raw.fields))
    if raw.strides is not None:
        checked = replace(checked, strides=tuple(_amount(s, _clause(blank, "a stride")) for s in raw.strides))
    if raw.values:
        low, high = map(_clause(blank, "`values`").integer, raw.values)
        least, beyond = constant(low), constant(high)
        least = raw.type.least if least is None else max(least, raw.type.least)
        if least > raw.type.greatest or (beyond is not None and beyond <= least):
            raise InputError(f"no {raw.type} lies in this range", low.span, "the range leaves out its upper end")
        sentinels = tuple(map(_clause(blank, "`values`").integer, raw.sentinels))
        for value in sentinels:
            if not raw.type.least <= (constant(value) or 0) <= raw.type.greatest:
                raise InputError(f"no {raw.type} has this value", value.span)
        checked = replace(checked, values=(low, high), sentinels=sentinels)
    if raw.present:
        checked = replace(checked, present=_clause(blank, "the condition of a pointer").condition(raw.present))
    if raw.written:
        names, condition = raw.written.names, raw.written.condition
        check_rank(raw, len(names), condition.span)
        check_new(names, [*blank.sizes, *blank.params, *blank.terms], condition.span)
        checked = replace(checked, written=Cells(names, _clause(blank, "`written`", names).condition(condition)))
    return checked


def _check_attributes(raw: Buffer) -> None:
    for attribute, directions in _DIRECTIONS.items():
        if getattr(raw, attribute) and raw.direction not in directions:
            fitting = " and ".join(f"`{direction}`" for direction in directions)
            raise InputError(f"`{attribute}` is for {fitting} buffers, and `{raw.name}` is `{raw.direction}`", raw.span)
    for attribute in ("values", "distinct", "sorted"):
        if getattr(raw, attribute) and not raw.type.is_integer:
            raise InputError(f"`{attribute}` is for buffers of integers, and `{raw.name}` holds {raw.type}", raw.span)
        if getattr(raw, attribute) and raw.zeroed:
            raise InputError(f"`{attribute}` cannot go with `zeroed`, which fixes every cell", raw.span)
    if raw.sentinels and not raw.values:
        raise InputError("`or` adds a value to a range", raw.span, "write it as in `values 0..n or -1`")
    if raw.sorted and raw.strides and len(raw.shape) > 1:
        raise InputError("`sorted` is for a dense buffer, or a view with one axis", raw.span, "use `all` in `requires`")
    if not raw.shape:
        raise InputError(f"`{raw.name}` needs a shape", raw.span, "a buffer of one cell has the single extent 1")
    if raw.strides is not None and len(raw.strides) != len(raw.shape):
        raise InputError(f"`{raw.name}` needs a stride for each of its {len(raw.shape)} dimensions", raw.span)
    if not 0 < raw.align <= 1 << 30 or raw.align.bit_count() != 1:
        raise InputError(f"`align` needs a power of two up to 2^30, not {raw.align}", raw.span)


def _check_formula(raw: Formula, blank: Inference) -> Formula:
    assert raw.place
    buffer = buffer_named(raw.buffer, len(raw.place.index), blank.params, raw.span)
    if buffer.direction == "in":
        hint = "a formula gives the cells of an `out` or `inout` buffer"
        raise InputError(f"`{buffer.name}` is an `in` buffer, which the kernel does not write", raw.span, hint)
    taken = [*blank.sizes, *blank.params, *blank.terms]
    bare = tuple(dict.fromkeys(index.name for index in raw.place.index if isinstance(index, Name)))
    if size := next((name for name in bare if name in blank.sizes), None):  # It may be meant for one cell, or for all.
        hint = f"choose a new name for every cell of the axis, or add 0 to `{size}` for that one cell"
        raise InputError(f"the name `{size}` is already in use", raw.span, hint)
    check_new(bare, taken, raw.span)
    own = [name for index in raw.place.index for name in _free(index) if name not in taken]
    looked_up = (at.name for cell, axis in _tested_axes(raw.where) if isinstance(at := cell.index[axis], Name))
    used = {*_free(raw.value), *looked_up} - {*taken, *own, "inf"}
    further = [name for name in _free(raw.where) if name in used] if raw.where else []
    names = tuple(dict.fromkeys([*own, *further]))
    clause = _clause(blank, "the formula", names, formula=True)
    index = tuple(map(clause.integer, raw.place.index))
    value = clause.cell(raw.value, buffer)
    where = clause.condition(raw.where) if raw.where else None
    nodes = [node for part in (*index, value, where) if part for node in walk(part)]
    real = raw.real or any(isinstance(node, Reduce) and node.type is not None for node in nodes)
    if clause.inexact and not real:
        raise clause.inexact[0]
    place = None
    if len(bare) < max(len(index), len(names)):
        axes = [*_sure_axes(Element(buffer.name, index)), *_sure_axes(value)]
        unplaced = set(map(Name, further)) - {cell.index[axis] for cell, axis in axes}
        axes += [(cell, axis) for cell, axis in _sure_axes(value, reductions=True) if cell.index[axis] in unplaced]
        place = Place(index, tuple(_extent(name, axes, [*_tested_axes(where)], blank, raw.span) for name in names))
    return replace(raw, buffer=buffer.name, names=names, value=value, where=where, real=real, place=place)


def _free(expr: Expr) -> Iterator[str]:
    bound = {node.name for node in walk(expr) if isinstance(node, Reduce)}
    return (node.name for node in walk(expr) if isinstance(node, Name) and node.name not in bound)


def _sure_axes(expr: Expr, reductions: bool = False) -> Iterator[tuple[Element, int]]:
    """The axes that an expression indexes whatever it chooses. Those in a reduction may be left out."""
    match expr:
        case Element():
            for axis, index in enumerate(expr.index):
                yield expr, axis
                yield from _sure_axes(index, reductions)
        case Reduce() if reductions:
            yield from (found for part in (expr.count, expr.term) for found in _sure_axes(part, reductions))
        case Call():
            args = expr.args[:1] if expr.op in ("if", "and", "or") else expr.args
            yield from (found for arg in args for found in _sure_axes(arg, reductions))


def _tested_axes(where: Expr | None) -> Iterator[tuple[Element, int]]:
    """The axes that a condition has indexed whenever it holds."""
    if isinstance(where, Call) and where.op == "and":
        yield from (found for part in where.args for found in _tested_axes(part))
    elif where:
        yield from _sure_axes(where)


def _extent(
    name: str, axes: Sequence[tuple[Element, int]], tested: Sequence[tuple[Element, int]], blank: Inference, span: Span
) -> Expr:
    """The longest of the axes that the name indexes by itself, so that a short one never narrows the claim.

    Failing those it is the shortest that `where` tests, past the end of which that cannot hold.
    """
    for op, own in (("max", axes), ("min", tested)):
        cells = [(cell, axis) for cell, axis in own if cell.index[axis] == Name(name)]
        sides = (buffer_named(cell.buffer, len(cell.index), blank.params, span).shape[axis] for cell, axis in cells)
        if extents := list(dict.fromkeys(map(_clause(blank, "a shape").integer, sides))):
            extent = extents[0]
            for other in extents[1:]:
                extent = Call(op, (extent, other))
            return extent
    hint = "a new name ranges over the axes that it indexes by itself, as `t` does in `y[ids[t]] = x[t]`"
    raise InputError(f"nothing gives `{name}` a range", span, hint)
