"""Reads and writes `.param` variables, which are kept in registers wherever their offsets are constants."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from certify.front.ptx.builder import Builder, NotModelled, Slot, decode
from certify.front.ptx.literals import integer_value
from certify.front.ptx.syntax import Braces, Function, Instruction, Term
from certify.spec.ir import Const, Operand, Param, Store
from certify.spec.types import integer


def _overlapping(slot: Slot, offset: int, size: int) -> dict[int, Operand]:
    return {at: piece for at, piece in slot.pieces.items() if at < offset + size and offset < at + piece.bits // 8}


def read_slot(b: Builder, slot: Slot, offset: int, size: int) -> Operand:
    variable, bits = slot.variable, 8 * size
    if offset < 0 or offset + size > variable.size or offset % size:
        raise NotModelled(f"a read of {size} bytes at {offset} in the {variable.size}-byte `{variable.name}`")
    pieces = _overlapping(slot, offset, size)
    if (map_ := pieces.get(0)) and isinstance(map_, Param) and map_.bits > 64 and variable.size == size == 8:
        b.maps[pointer := b.placeholder("the address of a tensor map", 64)] = map_.name
        return pointer
    if any(piece.bits > 64 for piece in pieces.values()):
        raise NotModelled("a read of the bytes of a tensor map")
    if not pieces:
        if slot.fixed:
            return b.placeholder(f"byte {offset} of `{variable.name}`, which the contract leaves as padding", bits)
        return b.temporary(bits)
    start, piece = next(iter(pieces.items()))
    if start <= offset and offset + size <= start + piece.bits // 8:
        if start < offset:
            piece = b.compute("shr", integer(piece.bits, False), piece, Const(8 * (offset - start), 32))
        return b.resized(piece, bits)
    halves = [read_slot(b, slot, offset + half, size // 2) for half in (0, size // 2)]
    return b.compute("pack", integer(bits, False), *halves)


def write_slot(b: Builder, slot: Slot, offset: int, size: int, value: Operand) -> None:
    """Every write to a byte must have one shape, because the pieces do not know which path a thread took."""
    shapes = {at: piece.bits // 8 for at, piece in _overlapping(slot, offset, size).items()}
    if slot.fixed or slot.copy or shapes not in ({}, {offset: size}) or not 0 <= offset <= slot.variable.size - size:
        raise NotModelled
    b.move(slot.pieces.setdefault(offset, b.temporary(8 * size)), value)  # type: ignore[arg-type]


def copy_to_local(b: Builder, slot: Slot) -> None:
    """Gives an argument an address, in local memory."""
    slot.copy = replace(slot.variable, space="local")
    address = b.address(slot.copy, 64)
    for offset, piece in slot.pieces.items():
        if piece.bits > 64:  # A tensor map, whose bytes are opaque.
            continue
        b.emit(Store((piece,), integer(piece.bits, False), "local", address, offset, span=b.span))


def _names(term: Term) -> Iterator[str]:
    if isinstance(term, str):
        yield from re.findall(r"[%$\w.]+", term)
    else:
        for item in term.items:
            yield from _names(item)


def fold_addresses(function: Function) -> tuple[Braces, set[str]]:
    """The body, with arguments read by name where compilers read them through a register that holds their address.

    Also gives the arguments whose address is still needed after that.
    """
    assert function.body
    body, params = function.body, {param.name for param in function.params}
    code = list(body.instructions())
    moves = (i for i in code if i.opcode.startswith(("mov.", "cvta.")) and i.operands)
    taken = [i for i in moves if not params.isdisjoint(_names(i.operands[-1]))]
    if not taken:
        return body, set()
    writes = Counter(name for i in code if i.operands and i.operands[0][0] != "[" for name in _names(i.operands[0]))
    nested = {v.name for scope in body.items if isinstance(scope, Braces) for v in scope.variables()}
    known: dict[Term, tuple[str, int]] = {name: (name, 0) for name in params - nested}
    changed: dict[Instruction, Instruction | None] = {}
    definitions = []
    for i in code:
        m, (dst, source, *rest) = decode(i.opcode), (*i.operands, "", "")
        if not isinstance(source, str) or not (isinstance(dst, str) or m.name == "ld"):
            continue
        if m.name == "ld" and any(modifier.startswith("param") for modifier in m.modifiers):
            base, _, added = source[1:-1].partition("+")
            if source[:1] == "[" and base in known and (offset := integer_value(added or "0")) is not None:
                name, start = known[base]
                changed[i] = i._replace(operands=(dst, f"[{name}+{start + offset}]", *i.operands[2:]))
        elif m.name in ("mov", "add") and source in known and i.opcode[3:] in (".b64", ".u64", ".s64"):
            step = integer_value(str(rest[0])) if m.name == "add" else 0
            if step is not None and writes[str(dst)] == 1 and not i.guard and not str(dst).startswith((*nested,)):
                known[dst] = (known[source][0], known[source][1] + step)
                definitions.append(i)
    used = Counter(name for i in code for term in (changed.get(i) or i).operands for name in _names(term))
    for i in reversed(definitions):
        if used[str(i.operands[0])] == 1:
            changed[i] = None
            used[str(i.operands[1])] -= 1
    escaping = {name for i in taken if changed.get(i, i) for name in _names(i.operands[-1])} & params
    return _rewritten(body, changed), escaping


def _rewritten(scope: Braces, changed: dict[Instruction, Instruction | None]) -> Braces:
    items = (
        _rewritten(item, changed) if isinstance(item, Braces) else changed.get(item, item)  # type: ignore[arg-type]
        for item in scope.items
    )
    return Braces(tuple(item for item in items if item is not None))
