"""Proves the properties of a kernel. It chooses what to try, and the core says what holds."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

from certify.core.proposals import Tactics
from certify.core.theorems import Case, claims
from certify.diagnostics.assumptions import assumptions
from certify.diagnostics.deadlines import OutOfTimeError, interrupted_at
from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import Finding, KernelResult, Note, PropertyResult
from certify.prove.confirm import confirm
from certify.prove.fallbacks import Fallbacks, safe_limit
from certify.prove.guard import contradiction
from certify.prove.launch import check_contract
from certify.prove.results import conclude, conventions, late, warnings
from certify.prove.schedule import Schedule
from certify.prove.search import tables
from certify.prove.session import session
from certify.smt.ledger import Ledger
from certify.smt.solver import Solver
from certify.smt.terms import shortcuts
from certify.spec import ir
from certify.tactics.standard import TACTICS

_TURN_A_SECOND, _USUAL_SECONDS = 400, 60
"""The work of a job's first turn, for each second of the time-out. It comes to about an eighth of that."""


_PIPELINE_PATIENCE = 3
"""The order of a ring takes thousands of scopes, and each would try anew to simplify the place of a tile."""


def prove(
    kernel: ir.Kernel,
    timeout: float = 60.0,
    z3_only: bool = False,
    ledger: Ledger | None = None,
    tactics: Tactics = TACTICS,
) -> KernelResult:
    """`z3_only` leaves every comparison and wrap-around to Z3. Raises InputError if no launch meets the contract."""
    start = time.monotonic()

    def work(solver: Solver) -> KernelResult:
        solver.ledger, proof = ledger, _Proof(kernel, timeout)
        if any(isinstance(s, ir.Setup) for s in ir.walk(kernel.body)):
            solver.patience = _PIPELINE_PATIENCE
        # A certificate is derived again with another time-out, and must come out the same.
        turn = _TURN_A_SECOND * (_USUAL_SECONDS if ledger else timeout)
        with suppress(OutOfTimeError):
            interrupted_at(solver.deadline, lambda: proof.run(Schedule(Case(kernel, solver, tactics), turn), turn))
        if ledger:
            ledger.close()
        return proof.result()

    return replace(session(work, timeout, not z3_only), seconds=time.monotonic() - start)


class _Proof:
    """`result` says what is known, wherever `run` was stopped."""

    def __init__(self, kernel: ir.Kernel, timeout: float) -> None:
        self._kernel, self._timeout = kernel, timeout
        self._fallbacks: Fallbacks | None = None
        self._objections: dict[str, Finding] = {}
        """Why a property is unknown although it has a theorem."""
        self._notes: dict[str, Note] = {}
        self._emptiness: Finding | None = None
        """Why the contract may allow no launch, so that nothing is to be reported as proved."""

    def run(self, schedule: Schedule, turn: float) -> None:
        root, solver = schedule.root, schedule.root.solver
        if self._kernel.contract.conditions and root.context:
            check_contract(root.context)
            self._emptiness = tables.doubt(root.context)
        self._fallbacks = fallbacks = Fallbacks(schedule, turn)
        self._objections = {} if solver.ledger else {"ensures": late(self._timeout, "`ensures` was being checked")}
        schedule.on_delay = fallbacks.meanwhile
        schedule.work()
        if not schedule.leaves:
            contract = self._kernel.contract
            span = contract.requires[0].span if contract.requires else contract.span
            hint = "anything could be proved from it; look for a slip in `requires`"
            raise InputError("no sizes satisfy the contract", span, hint)
        fallbacks.widen()
        if solver.ledger:
            return  # A certificate has its own steps for a solver.
        # It comes after the proofs, so that it changes none.
        for leaf in fallbacks.leaves if shortcuts() and not schedule.refuted else ():
            confirm(leaf)
        contexts = [leaf.case.context for leaf in schedule.leaves] if "ensures" in root.theorems() else []
        doubt = next(filter(None, (contradiction(context) for context in contexts if context)), None)
        # If a run contradicts one proof, none of the others is to be believed.
        self._objections = {name: doubt for name in root.claims if doubt and name != "launch"}
        if limit := safe_limit(schedule):
            self._notes["bounds"] = limit
        fallbacks.narrow()

    def result(self) -> KernelResult:
        kernel, fallbacks = self._kernel, self._fallbacks
        if fallbacks is None:
            finding = late(self._timeout, "the kernel was being read", kernel.span)
            results = tuple(PropertyResult(name, "unknown", "", (finding,)) for name in claims(kernel))
            return KernelResult(kernel.name, kernel.span.file, results, tuple(assumptions(kernel)))
        found = conclude(fallbacks.asked, fallbacks.leaves, self._timeout)
        objections = dict.fromkeys(found, self._emptiness) if self._emptiness else self._objections
        for name, objection in objections.items():
            if name in found and found[name].verdict == "proved":
                found[name] = PropertyResult(name, "unknown", "", (objection,))
        for name, note in (fallbacks.notes(found) | self._notes).items():
            first, *rest = found[name].findings
            found[name] = replace(found[name], findings=(replace(first, notes=(*first.notes, note)), *rest))
        if any(formula.real for formula in kernel.contract.ensures):
            found["ensures"] = replace(found["ensures"], qualifier="over the reals")
        root = fallbacks.asked.root
        used = dict.fromkeys([*assumptions(root.expanded), *conventions(root, fallbacks.leaves)])
        return KernelResult(
            kernel.name, kernel.span.file, tuple(found.values()), tuple(used), warnings(fallbacks.leaves)
        )
