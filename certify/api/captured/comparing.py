"""Decides whether a captured program equals its reference, and puts that verdict on the launches that compute it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, takewhile

from certify.api.captured import settling
from certify.api.captured.captures import Capture
from certify.api.captured.indices import with_indices
from certify.api.captured.premises import premises
from certify.api.captured.proving import Prover
from certify.api.captured.rows import Outcome, Row, is_open, is_unsafe, stamped, verdict_of
from certify.diagnostics.verdicts import Finding, PropertyResult
from certify.front.captured.drafts import Draft
from certify.reference import witnesses
from certify.reference.algebra import UnreadableError
from certify.reference.assembly import Assembly
from certify.reference.differences import Difference, Trial, find_difference
from certify.reference.domains import with_domains
from certify.reference.plans import Established, Output, Plan, with_formulas
from certify.reference.samples import SAMPLES
from certify.reference.shapes import unlike_shapes
from certify.reference.trials import from_witness, small_sizes
from certify.reference.workbench import Workbench
from certify.spec.captures import Gap
from certify.spec.expr import Expr

_CHEAP, _FIRST_LOOK = 0.5, 2.0
"""Seconds. Before any proof is tried, samples are for so long, and each for at most so long."""
_GLANCE = 1 / 6
"""The share of the time-out that one search for a difference gets."""


class Comparison:
    def __init__(self, capture: Capture, drafts: Mapping[int, Draft], prover: Prover, gaps: Sequence[Gap]) -> None:
        assert capture.program
        self._capture, self._prover = replace(capture, contents={}), prover
        self._program = with_domains(capture.program)
        self._drafts, more = with_indices(self._program, drafts, self._capture, prover)
        self.gaps = [*gaps, *more]
        self._bench = Workbench(prover.load, prover.options.timeout)
        self._glance = self._bench.timeout * _GLANCE
        self._plain = Assembly(self._program, self._drafts)
        self._parts = {number for step in self._plain.steps for number in step}
        """The launches that the results depend on."""
        self._established: dict[Output, Expr] = {}
        self._assumptions: dict[str, None] = dict.fromkeys(premises(self._plain, self._drafts))

    def rows(self) -> tuple[list[Row], list[PropertyResult]]:
        """With the verdict on its own, where no launch has a part in it."""
        outcome = self._outcome()
        if not self._drafts and outcome.finding is _NO_PART:
            return [], []
        return stamped(outcome, self._parts, self._assumptions)

    def _outcome(self) -> Outcome:
        if finding := unlike_shapes(self._program, self._glance):
            return Outcome(self._proved(self._drafts), replace(finding, witness=None) if self.gaps else finding)
        if not self._parts:
            return Outcome(self._proved(self._drafts), _NO_PART)
        outcome = self._compared()
        if roomy := self._with_room(outcome.rows):
            self._drafts, self._established = roomy, {}
            again = self._by_plans()
            return again if again.verdict == "proved" and not any(map(is_open, again.rows)) else outcome
        return outcome

    def _with_room(self, rows: Sequence[Row]) -> list[Draft] | None:
        """The drafts again, if cells that no thread writes may be spare room. No result may then depend on them."""
        drafts = [replace(own, ensures={}) for own, _ in rows]
        for number, (own, entry) in enumerate(rows):
            refuted = (f.witness for p in entry.result.properties if p.name == "bijection" for f in p.findings)
            for name in (str(witness.buffer) for witness in refuted if witness and not witness.threads):
                if not own.regions[name].is_read and not self._is_result(number, name):
                    region = replace(own.regions[name], direction="inout", has_room=True)
                    roomy = drafts[number].with_region(name, region)
                    drafts[number] = replace(roomy, assumptions=(*roomy.assumptions, _ROOM.format(name)))
        return drafts if any(map(_is_relaxed, drafts, rows)) else None

    def _is_result(self, number: int, name: str) -> bool:
        graph = self._plain.graph
        nodes = ((own, graph.nodes[own.node]) for own in self._plain.results)
        outputs = (node for own, node in nodes if node.kind == "output" and graph.layouts.covers(own, node.shape))
        return any(number in own.details[0].numbers and own.details[1] == name for own in outputs)

    def _compared(self) -> Outcome:
        end, trials = time.monotonic() + _CHEAP, (Trial(self._program.path.example, own) for own in SAMPLES)
        found = (
            find_difference(self._plain, self._bench, own, min(_FIRST_LOOK, self._glance))
            for own in trials
            if time.monotonic() < end
        )
        if difference := next(filter(None, found), None):
            if refuted := self._refuted(rows := self._proved(self._drafts), self._smaller(difference)):
                return refuted
            if is_unsafe(rows):
                return Outcome(rows, _UNSAFE)
        return self._by_plans()

    def _by_plans(self) -> Outcome:
        """An output that was not shown to be the reference's gets a second try, with its kernel's own formula."""
        unmatched, first, end = set[Output](), None, time.monotonic() + 2 * self._bench.timeout
        while True:
            plan = Plan(self._program, self._drafts, self._bench, unmatched)
            rows = self._proved(with_formulas(self._drafts, plan.formulas))
            if any(map(_is_relaxed, self._drafts, rows)):
                self._drafts = [replace(own, ensures={}) for own, _ in rows]
                continue
            open_ = {number for number, row in enumerate(rows) if verdict_of(row, "ensures") != "proved"}
            failed = {key for key in plan.formulas if open_.intersection(key[0])}
            self._established |= {key: value for key, value in plan.formulas.items() if key not in failed}
            if (obstacle := self._obstacle(plan, rows, failed)) is None:
                self._assumptions |= plan.conventions
                rest = (Finding(f"the launches add up to the reference, but {own.message}") for own in self.gaps)
                return Outcome(rows, next(rest, None) if self._program.repeats else _STATEFUL)
            first = first or obstacle
            if is_unsafe(rows) or self._prover.interrupted:
                return Outcome(rows, _UNSAFE if is_unsafe(rows) else obstacle)
            assembly = Established(self._program, self._drafts, self._established)
            for trial in self._trials(assembly, rows):
                difference = find_difference(assembly, self._bench, trial, self._glance)
                if difference and (refuted := self._refuted(self._proved(self._drafts), difference)):
                    return refuted
                if difference and self._program.doubt:
                    return Outcome(self._proved(self._drafts), self._doubtful(difference))
            again = (plan.matched & failed if failed else plan.matched) - unmatched
            if not again or time.monotonic() > end:
                return Outcome(self._safe(rows), first)
            unmatched |= again

    def _safe(self, rows: Sequence[Row]) -> list[Row]:
        """A formula that fails leaves no time for the other properties, so they are then proved without it."""
        bare = self._proved(self._drafts) if any(is_open(row) for row in rows) else rows
        return [other if is_open(row) else row for row, other in zip(rows, bare, strict=True)]

    def _obstacle(self, plan: Plan, rows: Sequence[Row], failed: set[Output]) -> Finding | None:
        for numbers, name in plan.unread:
            kernel = self._drafts[numbers[0]].launch.code.name
            return Finding(f"no formula was found for what `{kernel}` leaves in `{name}`", hint=_EASIER)
        for number in (number for numbers, _ in sorted(failed) for number in numbers):
            properties = (own for own in rows[number][1].result.properties if own.verdict != "proved")
            if finding := next((f for own in properties for f in own.findings), None):
                message = f"no formula that was tried is what `{self._drafts[number].launch.code.name}` computes"
                return Finding(message, finding.span, hint=_NO_DIFFERENCE) if finding.witness else finding
        for step, name in plan.unbounded() if not failed else ():
            launch = step.drafts[0].launch
            message = f"`{name}` of `{launch.code.name}` may hold an infinity, a NaN or what was never written"
            return Finding(message, launch.site, hint=_FINITE)
        try:
            label = "" if failed else next(plan.unmatched_results(), None)
        except UnreadableError as error:
            return Finding(f"the results cannot be compared, since certify has no formula for {error}")
        if label is None:
            return None
        message = f"could not show that the formulas of the launches add up to the reference's result{label}"
        return Finding(message, hint=f"{_NO_DIFFERENCE}; --contracts saves the formula of each launch")

    def _trials(self, assembly: Assembly, rows: Sequence[Row]) -> Iterator[Trial]:
        """What the prover found for a launch comes first. The time for them all is about one time-out."""
        end = time.monotonic() + self._bench.timeout / 2
        sizes = [*small_sizes(self._program), self._program.path.example]
        properties = ((n, own) for n, (_, entry) in enumerate(rows) for own in entry.result.properties)
        found = ((n, finding.witness) for n, own in properties for finding in own.findings)
        hinted = (trial for number, witness in found if witness for trial in from_witness(assembly, number, witness))
        choices = range(max(map(len, assembly.steps)))
        plain = (Trial(own, sample, choice) for sample in SAMPLES for own in sizes for choice in choices)
        return takewhile(lambda _: time.monotonic() < end, chain(hinted, plain))

    def _smaller(self, difference: Difference) -> Difference:
        trials = (Trial(sizes, difference.evaluation.sample) for sizes in small_sizes(self._program))
        found = (find_difference(self._plain, self._bench, own, self._glance) for own in trials)
        return next(filter(None, found), difference)

    def _refuted(self, rows: Sequence[Row], difference: Difference) -> Outcome | None:
        verdicts = {id(own): verdict_of(row, "race") for own, row in zip(self._drafts, rows, strict=True)}
        if self._program.doubt or self.gaps or any(verdicts[id(own)] != "proved" for own in difference.partial):
            return None
        blamed = next((n for n, own in enumerate(self._drafts) if own is difference.launch), max(self._parts))
        return Outcome(rows, witnesses.finding(difference), blamed)

    def _doubtful(self, difference: Difference) -> Finding:
        finding = witnesses.finding(difference)
        hint = "give the solution the reference's parameters, with their names and shapes, and use them in `forward`"
        return Finding(f"{finding.message}, but {self._program.doubt}", finding.span, hint=hint)

    def _proved(self, drafts: Sequence[Draft]) -> list[Row]:
        return list(settling.proved(dict(enumerate(drafts)), self._capture, self._prover).values())


_UNSAFE = Finding("the results were not compared with the reference's, since a launch is not safe")
_NO_PART = Finding("no kernel of the code's own has a part in the result, so there is nothing to prove of it")
_STATEFUL = Finding(
    "the first call gives the reference's results, but a second call does not do what the first did",
    hint="make what it writes to anew in each call, and leave parameters as they are",
)
_ROOM = "no later launch reads the cells of `{}` that this one leaves alone"
_EASIER = "a kernel is easier to follow if its output is one that the reference computes too"
_FINITE = "a proof over the reals is for finite values; mask inside the kernel"
_NO_DIFFERENCE = "no input showed a difference, so this may be a limit of certify"


def _is_relaxed(draft: Draft, row: Row) -> bool:
    """Whether an output turned out to be filled only in part, so that its formula must say what is left alone."""
    return any(own.direction != row[0].regions[name].direction for name, own in draft.regions.items())
