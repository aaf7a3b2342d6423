"""Asks Z3 whether a condition can hold, within a limit on its resources so that the answer repeats."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import TYPE_CHECKING, Any, Literal

from certify.smt.budget import Budget
from certify.smt.models import Model, from_z3, linearisations
from certify.smt.smtlib import Script
from certify.smt.terms import FALSE, Bool, restart
from certify.spec.records import record

if TYPE_CHECKING:
    from certify.smt.ledger import Ledger

GLANCE, BRIEF, FAIR, NORMAL = 150_000, 400_000, 1_000_000, 4_000_000
"""Z3's resource limits: for what would only be nice to know, for a guess or a first try, for a step that has another
way round it, and for an obligation. Nonlinear search starts from `FAIR`."""
_LONGEST_SCRIPT = 1_000_000
"""Z3 looks at no limit while it reads a script, and can take minutes over one with large tables."""
_lock = threading.Lock()


@contextmanager
def fresh_terms(shortcuts: bool) -> Iterator[None]:
    """A term means something only in its own table, of which there is one. So proofs take turns."""
    with _lock:
        restart(shortcuts)
        try:
            yield
        finally:
            restart()


@record
class Answer:
    status: Literal["sat", "unsat", "unknown"]
    model: Model | None = None


UNSAT, UNKNOWN = Answer("unsat"), Answer("unknown")


class Solver(Budget):
    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.calls = 0
        self.ledger: Ledger | None = None
        """Set while a certificate is being made."""
        self.failures = Counter[object]()
        """How often scopes have tried each simplification in vain."""
        self.patience = inf
        """After so many failures they try it no more."""
        self._context: Any = None
        self._answers: dict[Bool, tuple[tuple[int, bool], Answer]] = {}

    def check(self, condition: Bool, effort: int = NORMAL, wanted: bool = True) -> Answer:
        """Where a model is not `wanted`, a small effort is spent on the proof alone."""
        if condition is FALSE:
            return UNSAT
        self.calls, effort = self.calls + 1, int(min(effort, self.most_effort))
        tried, answer = self._answers.get(condition, ((0, False), UNKNOWN))
        if answer is UNKNOWN and tried < (effort, wanted):
            script, search = Script(condition, sparing=True), wanted or effort >= FAIR
            answer = self._solve(script, effort, search)
            if script.has_gaps and answer is not UNSAT:
                answer = self._solve(Script(condition), effort, search) if search else UNKNOWN
            self._answers[condition] = (effort, wanted), answer
        if self.ledger and answer is UNSAT:
            self.ledger.lemma(condition)
        return answer

    def _solve(self, script: Script, effort: int, search: bool) -> Answer:
        """Linear arithmetic is quick and steady, and nonlinear search erratic, so that comes last."""
        answers = (self._run(script.linear, script, part) for part in self.efforts(FAIR, effort))
        answer = next((answer for answer in answers if answer is not UNKNOWN), UNKNOWN)
        if script.is_exact or answer.model is None:
            return answer
        # A guess asserts more than the condition does, so it proves nothing if it has no model.
        for guess in linearisations(script, answer.model) if search else ():
            if (answer := self._run(f"{script.linear}\n{guess}", script, effort // 4)).model:
                return answer
        # Short tries with several seeds decide more than one long try.
        for seed, share in enumerate((16, 8, 4) if effort >= FAIR else ()):
            if (answer := self._run(f"{script.linear}\n{script.rest()}", script, effort // share, seed)) is not UNKNOWN:
                return answer
        return UNKNOWN

    def _run(self, text: str, script: Script, effort: int, seed: int = 0) -> Answer:
        import z3

        self.tick()
        if len(text) > _LONGEST_SCRIPT:
            return UNKNOWN
        self._context = self._context or z3.Context()
        solver = z3.SimpleSolver(ctx=self._context)
        milliseconds = int(min(max(self.deadline - time.monotonic(), 0), 1e6) * 1000) + 50
        solver.set(rlimit=effort, timeout=milliseconds, random_seed=seed, ctrl_c=False)
        solver.set("arith.nl.nra", False)  # It can run for minutes on a few units of the resource limit.
        solver.from_string(text)
        status = solver.check()
        self.charge(solver.statistics().get_key_value("rlimit count"), text)
        if status == z3.sat:
            return Answer("sat", from_z3(solver.model(), script.atoms))
        self.check_time()
        return UNSAT if status == z3.unsat else UNKNOWN
