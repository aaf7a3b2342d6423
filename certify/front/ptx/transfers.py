"""Rules for mbarriers, bulk copies and the instructions that build tensor maps."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

from certify.front.ptx.arithmetic import Rule, Terms
from certify.front.ptx.builder import Builder, Mnemonic, NotModelled
from certify.front.ptx.maps import FIELDS, MapStep
from certify.front.ptx.memory import place
from certify.front.ptx.syntax import Group, Term
from certify.spec import ir
from certify.spec.types import U8, U16, U32, U64

_SPACES = {"shared": "shared", "shared::cta": "shared", "shared::cluster": "cluster", "global": "global"}
_REDUCTIONS = ("add", "min", "max", "and", "or", "xor", "inc", "dec")
_BRINGS, _MULTICAST, _POLICY = "mbarrier::complete_tx::bytes", "multicast::cluster", "L2::cache_hint"


def _place(b: Builder, m: Mnemonic, term: Term) -> ir.Place:
    return ir.Place(*place(b, _SPACES.get(m.choice(_SPACES, ""), "generic"), term))


def _mbarrier(b: Builder, m: Mnemonic, terms: Terms) -> None:
    kind = m.choice(("init", "inval", "arrive", "test_wait", "try_wait"), "expect_tx")
    own = {"arrive": ("expect_tx", "release"), "test_wait": ("parity", "acquire"), "try_wait": ("parity", "acquire")}
    m.allow(kind, *_SPACES, "relaxed", "cta", "cluster", *own.get(kind, ()))
    scope: Any = "" if "relaxed" in m.modifiers else "cluster" if "cluster" in m.modifiers else "block"
    if kind in ("init", "inval"):
        barrier = _place(b, m, b.expect(terms, 1 + (kind == "init"))[0])
        b.emit(ir.Setup(barrier, b.value(terms[1], U32) if terms[1:] else None, span=b.span))
    elif kind == "expect_tx":
        b.emit(ir.Signal(_place(b, m, b.expect(terms, 2)[0]), None, b.value(terms[1], U32), scope="", span=b.span))
    elif kind == "arrive":
        expects = "expect_tx" in m.modifiers
        b.expect(terms, 2 if len(terms) == 2 and not expects else 3)
        one, last = ir.Const(1, 32), b.value(terms[2], U32) if terms[2:] else None
        token = None if terms[0] == "_" else b.register(terms[0], 64)
        count, size = (one, last) if expects else (last or one, None)
        b.emit(ir.Signal(_place(b, m, terms[1]), count, size, token, scope, span=b.span))
    else:
        b.expect(terms, 4 if len(terms) == 4 and kind == "try_wait" else 3)
        phase = b.value(terms[2], U32 if "parity" in m.modifiers else U64)
        b.emit(ir.Await(_place(b, m, terms[1]), phase, b.register(terms[0], 1), scope, span=b.span))


def copy(b: Builder, m: Mnemonic, terms: Terms) -> None:
    """The forms of `cp` that are `bulk`, or that arrive at an mbarrier."""
    if "bulk" not in m.modifiers:
        m.allow("async", "mbarrier", "arrive", "noinc", "shared", "shared::cta")
        count = ir.Const(1, 32) if "noinc" in m.modifiers else None
        b.emit(ir.Signal(_place(b, m, b.expect(terms, 1)[0]), count, after_copies=True, span=b.span))
    elif "commit_group" in m.modifiers:
        m.allow("async", "bulk", "commit_group")
        b.expect(terms, 0)
        b.emit(ir.Commit("bulk", span=b.span))
    elif "wait_group" in m.modifiers:
        m.allow("async", "bulk", "wait_group", "read")
        b.emit(ir.Wait(b.constant(b.expect(terms, 1)[0]), "bulk", "read" in m.modifiers, span=b.span))
    elif "prefetch" in m.modifiers:
        b.assumptions["`cp.async.bulk.prefetch` affects speed alone."] = None
    else:
        _bulk(b, m, terms)


def _bulk(b: Builder, m: Mnemonic, terms: Terms) -> None:
    spaces, is_box = [_SPACES[word] for word in m.suffixes if word in _SPACES], "tensor" in m.modifiers
    if len(spaces) != 2 or spaces[0] == spaces[1] == "global" or spaces[1] == "cluster":
        raise NotModelled
    brings, reduces = spaces[0] != "global", "reduce" in m.modifiers
    axes = m.choice(f"{n}d" for n in range(1, 6)) if is_box else ""
    reduce = cast(ir.Reduction, m.choice(_REDUCTIONS) if reduces else "")
    extras = (*["tensor", "tile", axes] * is_box, *["reduce", reduce, "noftz"] * reduces, *[_MULTICAST] * brings)
    m.allow("async", "bulk", *_SPACES, _POLICY, m.choice([_BRINGS if brings else "bulk_group"]), *extras)
    rest = list(b.expect(terms, 3 - is_box + brings + (_MULTICAST in m.modifiers) + (_POLICY in m.modifiers))[2:])
    size = None if is_box else b.value(rest.pop(0), U32)
    barrier = ir.Place(*place(b, spaces[0], rest.pop(0))) if brings else None
    ranks = b.value(rest.pop(0), U16) if _MULTICAST in m.modifiers else None
    local = ir.Place(*place(b, spaces[not brings], terms[not brings]))
    whole = ir.BulkCopy(
        local, local, size, barrier, ranks, reduce, m.type if reduces and not is_box else U8, span=b.span
    )
    if not is_box:
        other = ir.Place(*place(b, spaces[brings], terms[brings]))
        return b.emit(replace(whole, source=other) if brings else replace(whole, target=other))
    term = terms[brings]
    if not (isinstance(term, Group) and term.bracket == "[" and len(term.items) == 2) or spaces[brings] != "global":
        raise b.error("a tensor map and a corner were expected, as in `[map, {x, y}]`")
    if len(corner := tuple(b.value(item, U32) for item in b.vector(term.items[1]))) != int(axes[0]):
        raise b.error(f"this copy needs {axes[0]} coordinates, not {len(corner)}")
    where = ir.Place(*place(b, "generic", f"[{b.text(term.items[0])}]"))
    what = "a copy through a tensor map that is no argument, and is not built here as Triton builds them"
    return b.emit(MapStep(what, args=(*ir.reads(whole), *corner), kind="use", place=where, copy=whole, span=b.span))


def _tensormap(b: Builder, m: Mnemonic, terms: Terms) -> None:
    what = "a change to a tensor map"
    if "cp_fenceproxy" in m.modifiers:
        m.allow(
            "cp_fenceproxy", "global", "shared::cta", "tensormap::generic", "release", "gpu", "sys", "sync", "aligned"
        )
        target, source = ir.Place(*place(b, "global", b.expect(terms, 3)[0])), ir.Place(*place(b, "shared", terms[1]))
        return b.emit(MapStep(what, kind="publish", place=target, source=source, span=b.span))
    m.allow("replace", "tile", "shared::cta", "b1024", name := m.choice(FIELDS))
    start, size, count = FIELDS[name]
    b.expect(terms, 2 + (count > 1))
    axis = b.constant(terms[1]) if count > 1 else 0
    if m.type.size != size or axis >= count:
        raise NotModelled
    where = ir.Place(*place(b, _SPACES[m.choice(("shared::cta",))], terms[0]))
    step = MapStep(
        what, args=(b.value(terms[-1], m.type),), kind="set", place=where, at=start + axis * size, span=b.span
    )
    return b.emit(step)


RULES: dict[str, Rule] = {"mbarrier": _mbarrier, "tensormap": _tensormap}
