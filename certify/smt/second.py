"""Puts a script to cvc5, which shares no code with Z3."""

from __future__ import annotations

from typing import Literal

from certify.diagnostics.errors import InputError
from certify.smt.ledger import EXACT

Status = Literal["sat", "unsat", "unknown"]


def version() -> str:
    """Raises InputError if cvc5 is not installed."""
    try:
        import cvc5
    except ImportError:
        raise InputError("the second solver, cvc5, is not installed", hint="it is certify's `cvc5` extra") from None
    return str(cvc5.__version__)


def solve(script: str, seconds: float) -> Status:
    linear, nonlinear, _ = script.partition(EXACT)
    if nonlinear and _run(linear, seconds / 2) == "unsat":
        return "unsat"
    return _run(script.removesuffix("(check-sat)\n"), seconds / 2 if nonlinear else seconds)


def _run(assertions: str, seconds: float) -> Status:
    import cvc5

    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("tlimit-per", str(max(int(min(seconds, 1e6) * 1000), 1)))
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, assertions, "step")
    while not (command := parser.nextCommand()).isNull():
        command.invoke(solver, parser.getSymbolManager())
    answer = solver.checkSat()
    return "unsat" if answer.isUnsat() else "sat" if answer.isSat() else "unknown"
