"""Rules for the instructions that threads execute together: barriers, shuffles, votes and warp reductions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from certify.front.ptx.arithmetic import Rule, Terms
from certify.front.ptx.builder import Builder, Mnemonic, NotModelled
from certify.spec.ir import ActiveMask, Barrier, Const, Operand, Reg, Shuffle, Special, Vote, WarpBarrier, WideBarrier
from certify.spec.targets import BARRIERS, FULL_MASK, WARP
from certify.spec.types import I32, PRED, U32, U64


def _barrier(b: Builder, m: Mnemonic, terms: Terms) -> None:
    if m.modifiers == {"warp", "sync"}:
        b.emit(WarpBarrier(b.value(b.expect(terms, 1)[0], U32), span=b.span))
        return
    if "cluster" in m.modifiers:
        half = cast(Any, m.choice(("arrive", "wait")))
        m.allow("cluster", half, "aligned", *(("release", "relaxed") if half == "arrive" else ("acquire",)))
        b.expect(terms, 0)
        b.emit(WideBarrier("cluster", half, "relaxed" in m.modifiers, "aligned" in m.modifiers, span=b.span))
        return
    form = m.choice(("sync", "arrive", "red"))
    m.allow("cta", "aligned", form, *(("and", "or", "popc") if form == "red" else ()))
    least = {"sync": 1, "arrive": 2, "red": 3}[form]
    b.expect(terms, least + (form != "arrive" and len(terms) > least))
    number, *counts = (b.value(term, U32) for term in (terms[1:-1] if form == "red" else terms))
    count = counts[0] if counts else None
    if isinstance(number, Const) and not 0 <= number.value < BARRIERS:
        raise b.error(f"there is no barrier {number.value}", f"they are numbered from 0 to {BARRIERS - 1}")
    if isinstance(count, Const) and count.value == 0 and form != "arrive":
        raise NotModelled("a barrier with a thread count of 0")
    aligned = m.name == "bar" or "aligned" in m.modifiers
    barrier = Barrier(number=number, count=count, arrive=form == "arrive", aligned=aligned, span=b.span)
    if form == "red":
        kind = cast(Any, m.choice(("and", "or", "popc")))
        dst = b.register(terms[0], 32 if kind == "popc" else 1)
        barrier = replace(barrier, reduce=kind, dst=dst, predicate=b.value(terms[-1], PRED))
    b.emit(barrier)


def _mode(m: Mnemonic, *modes: str) -> Any:
    m.allow("sync", *modes)
    m.choice(("sync",))
    return m.choice(modes)


def _shuffle(b: Builder, m: Mnemonic, terms: Terms) -> None:
    mode = _mode(m, "up", "down", "bfly", "idx")
    name, _, flag = b.text(b.expect(terms, 5)[0]).partition("|")
    value, lane, clamp, mask = (b.value(term, U32) for term in terms[1:])
    valid = b.register(flag, 1) if flag else None
    b.emit(Shuffle(b.register(name, 32), mode, value, lane, clamp, mask, valid, span=b.span))


def _vote(b: Builder, m: Mnemonic, terms: Terms) -> None:
    mode = _mode(m, "all", "any", "uni", "ballot")
    dst = b.register(b.expect(terms, 3)[0], 32 if mode == "ballot" else 1)
    b.emit(Vote(dst, mode, b.value(terms[1], PRED), b.value(terms[2], U32), span=b.span))


def _elect(b: Builder, m: Mnemonic, terms: Terms) -> None:
    m.allow(m.choice(("sync",)))
    name, _, flag = b.text(b.expect(terms, 2)[0]).partition("|")
    leader = b.temporary(32)
    b.emit(Vote(leader, "elect", Const(1, 1), b.value(terms[1], U32), span=b.span))
    b.move(b.register(flag or "_", 1), b.compute("cmp", U32, leader, Special("laneid"), mode="eq"))
    b.move(b.register(name, 32), leader)


def _active_mask(b: Builder, m: Mnemonic, terms: Terms) -> None:
    m.allow()
    b.emit(ActiveMask(b.register(b.expect(terms, 1)[0], 32), span=b.span))
    b.assumptions[
        "`activemask` gives some set of the lanes that execute it, which holds the thread's own lane and is the same"
        " in each of them; it need not be all of them."
    ] = None


def _present(b: Builder, mask: Operand) -> Reg:
    """The lanes of a mask that have not exited."""
    present = b.temporary(32)
    b.emit(Vote(present, "ballot", Const(1, 1), mask, span=b.span))
    return present


def _each_lane(b: Builder, value: Operand, mask: Operand, present: Reg) -> Iterator[tuple[Reg, Reg]]:
    """Each lane's value, and whether that lane takes part."""
    words = [value] if value.bits == 32 else [b.compute(half, U64, value) for half in ("low", "high")]
    for lane in range(WARP):
        theirs = [b.temporary(32) for _ in words]
        for dst, word in zip(theirs, words, strict=True):
            b.emit(Shuffle(dst, "idx", word, Const(lane, 32), Const(WARP - 1, 32), mask, span=b.span))
        there = b.compute("cmp", U32, b.compute("and", U32, present, Const(1 << lane, 32)), Const(0, 32), mode="ne")
        yield theirs[0] if value.bits == 32 else b.compute("pack", U64, *theirs), there


def _reduce(b: Builder, m: Mnemonic, terms: Terms) -> None:
    type_ = m.type
    neutral = {"add": 0, "or": 0, "xor": 0, "and": FULL_MASK, "min": type_.greatest, "max": type_.least % 2**32}
    kind = _mode(m, *neutral)
    if type_ not in (I32, U32):
        raise NotModelled
    dst, value, mask = b.register(b.expect(terms, 3)[0], 32), b.value(terms[1], type_), b.value(terms[2], U32)
    total: Operand = Const(neutral[kind], 32)
    for theirs, there in _each_lane(b, value, mask, _present(b, mask)):
        total = b.compute(kind, type_, total, b.compute("select", type_, theirs, Const(neutral[kind], 32), there))
    b.move(dst, total)


def _match(b: Builder, m: Mnemonic, terms: Terms) -> None:
    kind, type_ = _mode(m, "any", "all"), m.type
    if type_ not in (U32, U64):
        raise NotModelled
    name, _, flag = b.text(b.expect(terms, 3)[0]).partition("|")
    value, mask = b.value(terms[1], type_), b.value(terms[2], U32)
    present = _present(b, mask)
    equal: Operand = Const(0, 32)
    for lane, (theirs, there) in enumerate(_each_lane(b, value, mask, present)):
        same = b.compute("cmp", type_, theirs, value, mode="eq")
        bit = b.compute("select", U32, Const(1 << lane, 32), Const(0, 32), same)
        equal = b.compute("or", U32, equal, b.compute("select", U32, bit, Const(0, 32), there))
    if kind == "all":
        agreed = b.compute("cmp", U32, equal, present, mode="eq")
        equal = b.compute("select", U32, present, Const(0, 32), agreed)
        b.move(b.register(flag or "_", 1), agreed)
    b.move(b.register(name, 32), equal)


RULES: dict[str, Rule] = {
    "bar": _barrier,
    "barrier": _barrier,
    "shfl": _shuffle,
    "vote": _vote,
    "elect": _elect,
    "activemask": _active_mask,
    "redux": _reduce,
    "match": _match,
}
