"""Flags the sums that ptxas may fuse with a product: those without a rounding mode, fed by a `mul` without one."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from certify.front.flow import Node
from certify.spec.ir import Assign, Load, Statement, Store, writes
from certify.spec.ops import Op

_MOVES = frozenset({"mov", "neg", "abs", "copysign", "select"})


def flag_fusable(nodes: list[Node], unrounded: set[Statement]) -> None:
    """Changes the nodes, which are in reverse postorder. `unrounded` holds the float operations that name no mode."""
    if len({s.op.name == "mul" for s in unrounded if isinstance(s, Assign)}) < 2:
        return
    before: dict[Node, set[Hashable]] = {node: set() for node in nodes}
    fusable: set[Statement] = set()
    pending = set(nodes)
    while pending:
        for node in nodes:
            if node not in pending:
                continue
            pending.remove(node)
            products = set(before[node])
            for statement in node.body:
                _step(statement, products, unrounded, fusable)
            for successor in node.successors:
                if not products <= before[successor]:
                    before[successor] |= products
                    pending.add(successor)
    for node in nodes:
        node.body = [_flagged(s) if s in fusable and isinstance(s, Assign) else s for s in node.body]


def _flagged(statement: Assign) -> Assign:
    return replace(statement, op=replace(statement.op, flags=statement.op.flags | {"fusable"}))


def _cell(access: Load | Store) -> Hashable:
    """Where ptxas could forward a stored value to a load: anywhere in local memory, or through the same pointer."""
    return "local" if access.space == "local" else (access.address, access.offset)


def _is_move(op: Op) -> bool:
    """Whether a product could come through unrounded. Integer operations can pack, unpack and negate floats."""
    if op.name == "convert":
        return op.type == op.source or not (op.type.is_float or (op.source and op.source.is_float))
    return op.name in _MOVES if op.type.is_float else op.name != "cmp"


def _step(statement: Statement, products: set[Hashable], unrounded: set[Statement], fusable: set[Statement]) -> None:
    """Updates the registers and cells that may hold an unrounded product."""
    gives_product = False
    if isinstance(statement, Assign):
        fed = not products.isdisjoint(statement.args)
        if statement not in unrounded:
            gives_product = fed and _is_move(statement.op)
        elif statement.op.name == "mul":
            gives_product = True
        elif fed:
            fusable.add(statement)
    elif isinstance(statement, Load):
        gives_product = _cell(statement) in products
    elif isinstance(statement, Store) and not products.isdisjoint(statement.values):
        products.add(_cell(statement))
    if gives_product:
        products.update(writes(statement))
    elif not statement.guard:
        products.difference_update(writes(statement))
