"""Finds the registers whose values can matter to addresses and branches."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from certify.spec import ir


def steering(body: Sequence[ir.Statement]) -> set[ir.Operand]:
    """The operands from which an address or a branch may be computed, other than through memory or a float."""
    feeds: dict[ir.Operand, list[ir.Operand]] = {}
    pending: list[ir.Operand] = []
    for statement, constants in _with_constants(body):
        if statement.guard:
            pending.append(statement.guard.reg)
        if isinstance(statement, ir.Access):
            pending.append(statement.address)
        elif isinstance(statement, ir.Setup | ir.Signal | ir.Await | ir.BulkCopy):
            pending += ir.reads(statement)
        elif not (isinstance(statement, ir.Assign) and (statement.op.source or statement.op.type).is_float):
            for reg in ir.writes(statement):
                is_valid = isinstance(statement, ir.Shuffle) and reg is statement.valid  # It is not about the value.
                feeds.setdefault(reg, []).extend(x for x in ir.reads(statement)[is_valid:] if x not in constants)
    found: set[ir.Operand] = set()
    while pending:
        if (operand := pending.pop()) not in found:
            found.add(operand)
            pending += feeds.get(operand, ())
    return found


def _with_constants(body: Sequence[ir.Statement]) -> Iterator[tuple[ir.Statement, Container[ir.Operand]]]:
    """Each statement, with the registers that were just set to constants: nvcc copies a zero from any that has one."""
    constants = set[ir.Operand]()
    for statement in body:
        yield statement, constants
        if isinstance(statement, ir.Block | ir.Loop):
            constants.clear()
            yield from _with_constants(statement.body)
        elif isinstance(statement, ir.Assign) and not statement.guard and _is_copy(statement, constants):
            constants.add(statement.dst)
        else:
            constants.difference_update(ir.writes(statement))


def _is_copy(assign: ir.Assign, constants: Container[ir.Operand]) -> bool:
    return assign.op.name == "mov" and (isinstance(assign.args[0], ir.Const) or assign.args[0] in constants)
