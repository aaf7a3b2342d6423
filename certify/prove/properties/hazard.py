"""`hazard`: in a manual schedule, a load's result is waited for before it is used or overwritten, on every path."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from certify.prove.analysis import Analysis
from certify.prove.obligations import Obligation
from certify.smt.terms import FALSE
from certify.spec import ir

InFlight = frozenset[tuple[str, ir.Reg]]
"""Registers that a load may still write, each with the scoreboard that says when it has."""


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    early: dict[ir.Statement, ir.Reg] = {}
    _flow(analysis.setting.kernel.body, frozenset(), {}, early)
    for statement, reg in early.items():
        yield Obligation(f"the load into {reg.name} is waited for", statement.span, analysis.setting.threads, FALSE)


def _flow(
    body: Sequence[ir.Statement], flight: InFlight, jumps: dict[str, InFlight], early: dict[ir.Statement, ir.Reg]
) -> InFlight:
    for statement in body:
        flight = frozenset(entry for entry in flight if entry[0] not in statement.waits)
        touched = (*ir.reads(statement), *ir.writes(statement), statement.guard and statement.guard.reg)
        for reg in touched:
            if isinstance(reg, ir.Reg) and any(
                reg == other or set(reg.slots) & set(other.slots) for _, other in flight
            ):
                early.setdefault(statement, reg)
        skipped = flight if statement.guard else frozenset()
        match statement:
            case ir.Block():
                flight = _flow(statement.body, flight, jumps, early) | jumps.pop(statement.label, frozenset())
            case ir.Loop():
                while True:
                    end = _flow(statement.body, flight, jumps, early)
                    if (again := jumps.pop(statement.label, frozenset())) <= flight:
                        break
                    flight |= again
                flight = end
            case ir.Jump():
                jumps[statement.label], flight = jumps.get(statement.label, frozenset()) | flight, frozenset()
            case ir.Exit():
                flight = frozenset()
            case _ if statement.signal:
                flight |= {(statement.signal, reg) for reg in ir.writes(statement)}
        flight |= skipped
    return flight
