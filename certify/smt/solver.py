"""Asks Z3 whether a condition can hold, within a budget of work so that the answer repeats."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from certify.smt import products
from certify.smt.rewrite import Rewriter
from certify.smt.smtlib import Script, name
from certify.smt.terms import FALSE, Atom, Bool, Poly, const, take_effort
from certify.spec.records import record

if TYPE_CHECKING:
    from certify.smt.ledger import Ledger

GLANCE, BRIEF, FAIR, NORMAL = 150_000, 400_000, 1_000_000, 4_000_000
"""Z3's resource limits: for what would only be nice to know, for a guess or a first try, for a step that has another
way round it, and for an obligation. Nonlinear search starts from `FAIR`."""
_RESOURCES_A_TICK, _CHARACTERS_A_TICK, _POLYNOMIALS_A_TICK = 300, 1000, 60


class OutOfTimeError(Exception):
    """The kernel's time is spent. Nothing catches this to try another way, or verdicts would depend on the clock."""


class OutOfWorkError(Exception):
    """`Solver.most_work` is spent. It may leave an analysis half changed, so nothing more is proved from that one."""


class Model(Rewriter):
    """Values for the atoms of a condition that make it hold. Any other variable is as near to 0 as it can be."""

    def __init__(self, read: Callable[[], Mapping[Atom, int]] = dict) -> None:
        super().__init__()
        self._read = read

    @cached_property
    def values(self) -> Mapping[Atom, int]:
        return self._read()

    def __getitem__(self, p: Poly) -> int:
        return self(p).const

    def atom(self, atom: Atom) -> Poly:
        if atom in self.values or atom.kind in ("var", "apply"):
            return const(self.values.get(atom, int(min(max(atom.lo, 0), atom.hi))))
        return super().atom(atom)


@record
class Answer:
    status: Literal["sat", "unsat", "unknown"]
    model: Model | None = None


UNSAT = Answer("unsat")


class Solver:
    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.calls = 0
        self.work = 0
        """In ticks, of a few to the millisecond. It is counted, not timed, so what depends on it repeats."""
        self.most_work = math.inf
        self.alarm: tuple[int, Callable[[], None]] | None = None
        """What to call, once, when the work has come to so much."""
        self.most_effort = NORMAL
        self.ledger: Ledger | None = None
        """Set while a certificate is being made."""
        self._context: Any = None
        self._resources = 0
        self._answers: dict[Bool, tuple[tuple[int, bool], Answer]] = {}

    def tick(self) -> None:
        self.check_time()
        self.work += 1 + take_effort(_POLYNOMIALS_A_TICK)
        if self.work > self.most_work:
            raise OutOfWorkError
        if self.alarm and self.work >= self.alarm[0]:
            self._ring()

    def _ring(self) -> None:
        assert self.alarm
        call, self.alarm = self.alarm[1], None
        call()

    def allow(self, work: int) -> None:
        """No more than this much from now on."""
        self.most_work = min(self.most_work, self.work + work)

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTimeError

    def check(self, condition: Bool, effort: int = NORMAL, wanted: bool = True) -> Answer:
        """Where a model is not `wanted`, a small effort is spent on the proof alone."""
        if condition is FALSE:
            return UNSAT
        self.calls, effort = self.calls + 1, min(effort, self.most_effort)
        tried, answer = self._answers.get(condition, ((0, False), Answer("unknown")))
        if answer.status == "unknown" and tried < (effort, wanted):
            answer = self._solve(condition, effort, wanted or effort >= FAIR)
            self._answers[condition] = (effort, wanted), answer
        if self.ledger and answer is UNSAT:
            self.ledger.lemma(condition)
        return answer

    def _solve(self, condition: Bool, effort: int, search: bool) -> Answer:
        """Linear arithmetic is quick and steady, and nonlinear search erratic, so that comes last."""
        script = Script(condition)
        answer = self._run(script.linear, script, first := min(effort, FAIR) if self.alarm else effort)
        if answer.status == "unknown" and first < effort:
            if self.alarm and self.work + effort // _RESOURCES_A_TICK >= self.alarm[0]:
                self._ring()  # Z3 cannot be interrupted at a count of work, so it rings before a long run.
            answer = self._run(script.linear, script, min(effort, self.most_effort))
        if script.is_exact or answer.model is None:
            return answer
        if not search:
            return Answer("unknown")
        pivots = products.pivots(script.essential)
        guesses = [{atom: answer.model[atom.poly] for atom in pivots}]
        ranges = script.ranges
        for end in (1, 0):
            guesses.append({a: v if isinstance(v := ranges.bounds(a)[end], int) else guesses[0][a] for a in pivots})
        for text in dict.fromkeys(map(script.rest, guesses)):
            if (answer := self._run(f"{script.linear}\n{text}", script, effort // 4)).model:
                return answer
        # Short tries with several seeds decide more than one long try.
        for seed, share in enumerate((16, 8, 4) if effort >= FAIR else ()):
            answer = self._run(f"{script.linear}\n{script.rest()}", script, effort // share, seed)
            if answer.status != "unknown":
                return answer
        return Answer("unknown")

    def _run(self, text: str, script: Script, effort: int, seed: int = 0) -> Answer:
        import z3

        self.tick()
        self._context = self._context or z3.Context()
        solver = z3.SimpleSolver(ctx=self._context)
        milliseconds = int(min(self.deadline - time.monotonic(), 1e6) * 1000) + 50
        solver.set(rlimit=effort, timeout=milliseconds, random_seed=seed, ctrl_c=False)
        solver.set("arith.nl.nra", False)  # It can run for minutes on a few units of the resource limit.
        solver.from_string(text)
        status = solver.check()
        before, self._resources = self._resources, solver.statistics().get_key_value("rlimit count")
        self.work += (self._resources - before) % 2**32 // _RESOURCES_A_TICK + len(text) // _CHARACTERS_A_TICK
        if status == z3.sat:
            return Answer("sat", Model(partial(_values, solver.model(), script.atoms)))
        self.check_time()
        return UNSAT if status == z3.unsat else Answer("unknown")


def _values(model: Any, atoms: Sequence[Atom]) -> dict[Atom, int]:
    found = {declaration.name(): declaration for declaration in model.decls()}
    leaves = (atom for atom in atoms if atom.kind in ("var", "apply") and name(atom) in found)
    return {atom: model[found[name(atom)]].as_long() for atom in leaves}
