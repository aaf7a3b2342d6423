"""Puts a script to cvc5, which shares no code with Z3."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import Literal

from certify.diagnostics.errors import InputError
from certify.smt.ledger import EXACT

Status = Literal["sat", "unsat", "unknown"]
_SETTINGS: tuple[Mapping[str, str], ...] = (
    {},
    {"decision": "justification"},
    {"decision": "internal", "use-soi": "true"},
)


def version() -> str:
    """Raises InputError if cvc5 is not installed."""
    try:
        import cvc5
    except ImportError:
        raise InputError("the second solver, cvc5, is not installed", hint="it is certify's `cvc5` extra") from None
    return str(cvc5.__version__)


def solve(script: str, seconds: float) -> Status:
    """cvc5 decides a script at once or hardly ever, and which depends on its settings, so it gets several tries."""
    linear, nonlinear, _ = script.removesuffix("(check-sat)\n").partition(EXACT)
    texts = [linear.replace("QF_UFNIA", "QF_UFLIA")] + [script.removesuffix("(check-sat)\n")] * bool(nonlinear)
    for share in (0.04, 0.96):
        for text, settings in product(list(texts), _SETTINGS):
            if text not in texts:
                continue
            status = _run(text, settings, seconds * share / len(_SETTINGS) / len(texts))
            if status == "unsat" or (status == "sat" and text is texts[-1]):
                return status
            if status == "sat":
                texts.remove(text)
    return "unknown"


def _run(assertions: str, settings: Mapping[str, str], seconds: float) -> Status:
    import cvc5

    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("tlimit-per", str(max(int(min(seconds, 1e6) * 1000), 1)))
    for option, value in settings.items():
        solver.setOption(option, value)
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, assertions, "step")
    while not (command := parser.nextCommand()).isNull():
        command.invoke(solver, parser.getSymbolManager())
    answer = solver.checkSat()
    return "unsat" if answer.isUnsat() else "sat" if answer.isSat() else "unknown"
