"""Rules for the tensor cores and for asynchronous copies: `wmma`, `mma`, `wgmma`, `ldmatrix`, `stmatrix` and
`cp.async`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from certify.front.ptx import transfers
from certify.front.ptx.arithmetic import Rule, Terms
from certify.front.ptx.builder import PTX_TYPES, Builder, Mnemonic, NotModelled
from certify.front.ptx.memory import HINTS, place, vector_of
from certify.front.ptx.syntax import Term
from certify.spec import ir
from certify.spec.fragments import MMA_SHAPES, WMMA_SHAPES, Fragment, Shape, multipliable
from certify.spec.tensor.warpgroups import depth, exists
from certify.spec.types import F16, F32, I32, PRED, U16, U32, U64, Type

_SHARED = ("shared", "shared::cta")
_LAYOUTS = ("row", "col")
_FACTORS = {**PTX_TYPES, "tf32": F32}
_ROLES: dict[str, Any] = {"a": "a", "b": "b", "c": "accumulator", "d": "accumulator"}


def _shape(m: Mnemonic, shapes: Sequence[Shape], *others: str) -> Shape:
    names = {"m{}n{}k{}".format(*shape): shape for shape in shapes}
    m.allow("sync", "aligned", *names, *_LAYOUTS, *others)
    return names[m.choice(names)]


def _space(m: Mnemonic) -> str:
    return m.choice(("global", *_SHARED), "generic").partition(":")[0]


def _values(b: Builder, term: Term, fragment: Fragment) -> tuple[ir.Operand, ...]:
    return tuple(b.value(item, fragment.register_type) for item in vector_of(b, term, fragment.registers))


def _results(b: Builder, term: Term, count: int) -> tuple[ir.Reg, ...]:
    return tuple(b.register(item, 32) for item in vector_of(b, term, count))


def _wmma(b: Builder, m: Mnemonic, terms: Terms) -> None:
    kind = m.choice(("load", "store", "mma"))
    if kind == "mma":
        if len(m.types) not in (2, 4):
            raise NotModelled
        types = m.types if len(m.types) == 4 else (m.types[0], F16, F16, m.types[1])
        _product(b, m, terms, _shape(m, WMMA_SHAPES, kind), types)
        return
    role, layout = _ROLES[m.choice("abc" if kind == "load" else "d")], m.choice(_LAYOUTS)
    shape = _shape(m, WMMA_SHAPES, kind, *_ROLES, "global", *_SHARED)
    fragment = Fragment(role, shape, m.type, "" if role == "accumulator" else layout)
    if not fragment.exists:
        raise NotModelled
    b.expect(terms, 2 if len(terms) == 2 else 3)
    stride = b.value(terms[2], U32) if terms[2:] else ir.Const(fragment.extent[layout == "row"], 32)
    where = place(b, _space(m), terms[kind == "load"])
    if kind == "load":
        dsts = _results(b, terms[0], fragment.registers)
        b.emit(ir.FragmentLoad(dsts, fragment, layout, stride, *where, span=b.span))
    else:
        b.emit(ir.FragmentStore(_values(b, terms[1], fragment), fragment, layout, stride, *where, span=b.span))


def _mma(b: Builder, m: Mnemonic, terms: Terms) -> None:
    types = [_FACTORS[suffix] for suffix in m.suffixes if suffix in _FACTORS]
    if F32 in m.types[1:-1] or ("satfinite" in m.modifiers and I32 not in types):
        raise NotModelled
    _product(b, m, terms, _shape(m, MMA_SHAPES, "tf32", "satfinite"), types)


def _product(b: Builder, m: Mnemonic, terms: Terms, shape: Shape, types: Sequence[Type]) -> None:
    """`types` are those of d, a, b and c."""
    layouts = [suffix for suffix in m.suffixes if suffix in _LAYOUTS]
    if len(layouts) != 2 or len(types) != 4:
        raise NotModelled
    left, right = Fragment("a", shape, types[1], layouts[0]), Fragment("b", shape, types[2], layouts[1])
    fragments = left, right, Fragment("accumulator", shape, types[3]), Fragment("accumulator", shape, types[0])
    if not multipliable(*fragments):
        raise NotModelled
    dsts = _results(b, b.expect(terms, 4)[0], fragments[3].registers)
    first, second, addend = (_values(b, term, fragment) for term, fragment in zip(terms[1:], fragments, strict=False))
    b.emit(ir.Product(dsts, first, second, addend, fragments, saturates="satfinite" in m.modifiers, span=b.span))


def _group(b: Builder, m: Mnemonic, terms: Terms) -> None:
    kind = m.choice(("mma_async", "fence", "commit_group", "wait_group"))
    if kind == "mma_async":
        return _group_product(b, m, terms)
    m.allow(kind, "sync", "aligned")
    if kind == "wait_group":
        return b.emit(ir.Wait(b.constant(b.expect(terms, 1)[0]), "products", span=b.span))
    b.expect(terms, 0)
    return b.emit(ir.GroupFence(span=b.span) if kind == "fence" else ir.Commit("products", span=b.span))


def _group_product(b: Builder, m: Mnemonic, terms: Terms) -> None:
    types = [_FACTORS[suffix] for suffix in m.suffixes if suffix in _FACTORS]
    if len(types) != 3 or F32 in m.types[1:] or len(terms) < 4:
        raise NotModelled
    shapes = {f"m64n{n}k{depth(types[1])}": n for n in range(8, 257, 8)}
    m.allow("mma_async", "sync", "aligned", "tf32", *shapes, *["satfinite"] * (types[0] == I32))
    columns, in_registers = shapes[m.choice(shapes)], len(b.vector(terms[1])) > 1
    scales, turns = 2 * types[1].is_float, (2 - in_registers) * (types[1].bits == 16)
    settings = [b.constant(term) for term in b.expect(terms, 4 + scales + turns)[4:]]
    negated, transposed = [*settings[:scales], 1, 1], [0, 0, *settings[scales:]][-2:]
    if not {*negated} <= {1, 2**32 - 1} or not {*transposed} <= {0, 1}:
        raise b.error("a factor of `wgmma` is scaled by 1 or -1, and is transposed by 1 or not by 0")
    left = [b.value(term, U32) for term in vector_of(b, terms[1], 4)] if in_registers else [b.value(terms[1], U64)]
    first, second = (
        ir.Factor(tuple(values), types[1 + side], negated[side] != 1, bool(transposed[side]))
        for side, values in enumerate((left, [b.value(terms[2], U64)]))
    )
    sums, keep = _results(b, terms[0], columns * types[0].size // 8), b.value(terms[3], PRED)
    product = ir.GroupProduct(sums, types[0], columns, first, second, keep, "satfinite" in m.modifiers, span=b.span)
    if not exists(product):
        raise NotModelled
    b.emit(product)


def _registers(b: Builder, m: Mnemonic, terms: Terms) -> None:
    m.allow("sync", "aligned", kind := m.choice(("inc", "dec")))
    if (count := b.constant(b.expect(terms, 1)[0])) not in range(24, 257, 8):
        raise b.error(f"`setmaxnreg` takes a multiple of 8 from 24 to 256, not {count}")
    b.emit(ir.Registers(count, kind == "inc", span=b.span))


def _move_matrices(b: Builder, m: Mnemonic, terms: Terms) -> None:
    counts = ("x1", "x2", "x4")
    m.allow("sync", "aligned", "m8n8", "trans", *counts, *_SHARED)
    if m.type != U16:
        raise NotModelled
    loads, count, transposed = m.name == "ldmatrix", int(m.choice(counts)[1]), "trans" in m.modifiers
    space, address, offset = place(b, _space(m), b.expect(terms, 2)[loads])
    if space == "generic":
        address = b.compute("sub", U64, address, ir.Window("shared"))
    if loads:
        b.emit(ir.MatrixLoad(_results(b, terms[0], count), transposed, address, offset, span=b.span))
    else:
        values = tuple(b.value(item, U32) for item in vector_of(b, terms[1], count))
        b.emit(ir.MatrixStore(values, transposed, address, offset, span=b.span))


def _copy(b: Builder, m: Mnemonic, terms: Terms) -> None:
    if not m.modifiers.isdisjoint(("bulk", "mbarrier")):
        return transfers.copy(b, m, terms)
    kind = m.choice(("ca", "cg", "commit_group", "wait_group", "wait_all"))
    m.allow("async", kind, *(("global", *_SHARED, *HINTS) if kind in ("ca", "cg") else ()))
    if kind == "wait_group":
        b.emit(ir.Wait(b.constant(b.expect(terms, 1)[0]), span=b.span))
    elif kind in ("commit_group", "wait_all"):
        b.expect(terms, 0)
        b.emit(ir.Commit(span=b.span))
        if kind == "wait_all":
            b.emit(ir.Wait(0, span=b.span))
    else:
        terms = terms[:-1] if "L2::cache_hint" in m.modifiers else terms
        size = b.constant(b.expect(terms, 3 if len(terms) == 3 else 4)[2])
        if size not in ((16,) if kind == "cg" else (4, 8, 16)):
            raise b.error(f"`cp.async.{kind}` cannot copy {size} bytes")
        target, source = place(b, "shared", terms[0])[1:], place(b, "global", terms[1])[1:]
        taken = _taken(b, terms[3], size) if terms[3:] else ir.Const(size, 32)
        b.emit(ir.Copy(size, taken, *target, *source, kind, span=b.span))
    return None


def _taken(b: Builder, term: Term, size: int) -> ir.Operand:
    """The last operand is the number of bytes to read, or a predicate that says to read none."""
    found = b.find(b.text(term).lstrip("!"))
    if isinstance(found, ir.Reg) and found.bits == 1:
        return b.compute("select", U32, ir.Const(0, 32), ir.Const(size, 32), b.value(term, PRED))
    return b.value(term, U32)


RULES: dict[str, Rule] = {
    "wmma": _wmma,
    "mma": _mma,
    "wgmma": _group,
    "setmaxnreg": _registers,
    "ldmatrix": _move_matrices,
    "stmatrix": _move_matrices,
    "cp": _copy,
}
