"""Proves the properties of a kernel, and says what the verdicts rest on."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import PROPERTIES, Finding, KernelResult, Note, PropertyResult
from certify.prove.analysis import Analysis, analyse
from certify.prove.assumptions import assumptions
from certify.prove.decide import decide
from certify.prove.dependencies import withdraw
from certify.prove.events import Accumulation
from certify.prove.fast_paths import by_path
from certify.prove.limits import safe_limit
from certify.prove.model.setting import Setting
from certify.prove.model.sizes import cases, symbolic_sizes
from certify.prove.obligations import Obligation
from certify.prove.properties import (
    alignment,
    assertion,
    barrier,
    bijection,
    bounds,
    ensures,
    hazard,
    init,
    launch,
    race,
    termination,
)
from certify.prove.search.witnesses import Witnesses
from certify.prove.session import session
from certify.smt.ledger import Ledger
from certify.smt.solver import BRIEF, NORMAL, UNSAT, OutOfTimeError, Solver
from certify.spec import ir
from certify.spec.contract import Contract
from certify.spec.tensor.expand import expand

_OBLIGATIONS: dict[str, Callable[[Analysis], Iterable[Obligation]]] = {
    "hazard": hazard.obligations,
    "bounds": bounds.obligations,
    "alignment": alignment.obligations,
    "termination": termination.obligations,
    "assertion": assertion.obligations,
    "barrier": barrier.obligations,
    "bijection": bijection.obligations,
    "race": race.obligations,
    "init": init.obligations,
    "ensures": ensures.obligations,
}
_NEED_THE_WHOLE_RUN = ("bijection", "ensures")
_MANY_SUMS = 32
_RANK = {"refuted": 0, "unknown": 1, "proved": 2}


@dataclass(slots=True)
class _Case:
    results: dict[str, PropertyResult]
    assumptions: dict[str, None] = field(default_factory=dict)
    warnings: list[Finding] = field(default_factory=list)


def prove(
    kernel: ir.Kernel, timeout: float = 60.0, z3_only: bool = False, ledger: Ledger | None = None
) -> KernelResult:
    """`z3_only` leaves every comparison and wrap-around to Z3. Raises InputError if no launch meets the contract."""
    start, kernel = time.monotonic(), expand(kernel)

    def work(solver: Solver) -> list[_Case]:
        solver.ledger = ledger
        found = _cases(kernel, cases(kernel.contract), solver, timeout, split=True)
        if ledger:
            ledger.close()
        return found

    if not (found := session(work, timeout, not z3_only)):
        span = kernel.contract.requires[0].span if kernel.contract.requires else kernel.contract.span
        raise InputError(
            "no sizes satisfy the contract", span, "anything could be proved from it; look for a slip in `requires`"
        )
    real = any(formula.real for formula in kernel.contract.ensures)
    results = []
    for name in _names(kernel):
        result = min((case.results[name] for case in found), key=lambda result: _RANK[result.verdict])
        results.append(replace(result, qualifier="over the reals") if real and name == "ensures" else result)
    used = dict.fromkeys([*assumptions(kernel), *(text for case in found for text in case.assumptions)])
    warnings = dict.fromkeys(warning for case in found for warning in case.warnings)
    return KernelResult(
        kernel.name, kernel.span.file, tuple(results), tuple(used), tuple(warnings), time.monotonic() - start
    )


def _names(kernel: ir.Kernel) -> list[str]:
    traps = any(isinstance(statement, ir.Trap) for statement in ir.walk(kernel.body))
    optional = {"ensures": bool(kernel.contract.ensures), "hazard": kernel.manual, "assertion": traps}
    return [name for name in PROPERTIES if optional.get(name, True)]


def _cases(kernel: ir.Kernel, contracts: list[Contract], solver: Solver, timeout: float, split: bool) -> list[_Case]:
    found: list[_Case] = []
    for contract in contracts:
        if solver.ledger:
            solver.ledger.case = contract.requires
        case = _case(kernel, contract, solver, timeout, split)
        found += [case] if isinstance(case, _Case) else _cases(kernel, case, solver, timeout, split=False)
    return found


def _case(whole: ir.Kernel, contract: Contract, solver: Solver, timeout: float, split: bool) -> _Case | list[Contract]:
    """Or the cases to prove in its place: none if no launch meets the contract, and some only if it may be `split`."""
    kernel = replace(whole, contract=contract)
    late = Finding(f"the time ran out after {timeout:g} s", hint="allow more with --timeout, or fix a size with --set")
    results = {name: PropertyResult(name, "unknown", "", (late,)) for name in _names(kernel)}
    analysis, witnesses = None, None
    solver.most_effort = NORMAL
    try:
        if (sizes := symbolic_sizes(kernel.contract, solver)) is None:
            return []
        setting = Setting(kernel, sizes, solver)
        if (answer := setting.launches.example()) is UNSAT:
            return []
        if answer.model is None:
            doubt = Finding("could not find any sizes that satisfy the contract", kernel.contract.span)
            return _Case({name: replace(result, findings=(doubt,)) for name, result in results.items()})
        results["launch"] = launch.check(setting)
        if results["launch"].verdict == "refuted":
            solver.most_effort = BRIEF
        analysis = analyse(setting)
        if split and (paths := by_path(analysis)):
            return paths
        witnesses = Witnesses(analysis)
        # Past an instruction that may do anything, nothing can be proved, and only an earlier fault can be shown.
        hopeless = any(not statement.pure for statement in analysis.trace.unmodelled)
        if hopeless:
            solver.most_effort = BRIEF
            results |= {name: replace(results[name], findings=()) for name in _OBLIGATIONS if name in results}
        for name, obligations in _OBLIGATIONS.items():
            if name == "ensures" and name in results and _has_many_sums(analysis):
                witnesses.glance()  # To fail to match them takes far longer than to run the kernel.
                if name in witnesses.faults:
                    continue
            if name in results and not (hopeless and name in _NEED_THE_WHOLE_RUN):
                results[name] = decide(name, obligations(analysis), witnesses, "dataflow" if name == "hazard" else "")
                if analysis.trace.issues and "hazard" in witnesses.faults:
                    moot = Finding("it is not decided for machine code that has a hazard")
                    results |= {n: PropertyResult(n, "unknown", "", (moot,)) for n in _OBLIGATIONS if n in results}
                    break
                if witnesses.faults:
                    solver.most_effort = BRIEF  # The verdict is settled, and what follows a fault is often hard.
    except OutOfTimeError:
        if analysis is None or witnesses is None:
            return _Case(results)
    assert analysis and witnesses
    solver.most_effort = NORMAL
    _allow_for_unmodelled(analysis, results)
    for name, (fault, _) in witnesses.faults.items():
        finding = fault.finding
        if fault.wrapped and name == "bounds" and (limit := safe_limit(whole, solver, finding)):
            finding = replace(finding, notes=(*finding.notes, Note(limit)))
        if name in results:
            results[name] = PropertyResult(name, "refuted", "simulator", (finding,))
    rejected = [Finding(doubt.claim, doubt.point.span) for doubt in analysis.trace.rejected]
    return _Case(withdraw(analysis, results), analysis.assumptions, [*analysis.warnings, *rejected])


def _has_many_sums(analysis: Analysis) -> bool:
    return sum(isinstance(source, Accumulation) for source in analysis.trace.sources.values()) >= _MANY_SUMS


def _allow_for_unmodelled(analysis: Analysis, results: dict[str, PropertyResult]) -> None:
    """A pure instruction's results were arbitrary to the proofs. Any other may do anything."""
    for statement in reversed(dict.fromkeys(analysis.trace.unmodelled)):
        finding = Finding(f"{statement.what} is not modelled", statement.span)
        for name, result in results.items():
            if name != "launch" and (result.verdict == "unknown" or not statement.pure):
                results[name] = PropertyResult(name, "unknown", "", (finding, *result.findings)[:4])
