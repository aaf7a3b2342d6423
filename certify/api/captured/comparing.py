"""Decides whether a captured program equals its reference, and puts that verdict on the launches that compute it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, takewhile

from certify.api.captured import settling
from certify.api.captured.captures import Capture
from certify.api.captured.indices import spelt, with_indices
from certify.api.captured.proving import Prover
from certify.diagnostics.verdicts import PROPERTIES, Finding, Note, PropertyResult, Verdict, Witness
from certify.front.captured.drafts import Draft
from certify.reference import witnesses
from certify.reference.algebra import UnreadableError
from certify.reference.assembly import Assembly
from certify.reference.differences import Difference, Trial, find_difference
from certify.reference.domains import with_domains
from certify.reference.plans import Established, Output, Plan, with_formulas
from certify.reference.samples import SAMPLES
from certify.reference.trials import from_witness, small_sizes
from certify.reference.workbench import Workbench
from certify.report.model import Entry
from certify.spec.expr import Expr

Row = tuple[Draft, Entry]
_REALS = "over the reals"
_SOFTPLUS = "`softplus` is log(1 + exp(x)) also above 20, where PyTorch gives x because an f32 cannot tell them apart"
_CHEAP, _FIRST_LOOK = 0.5, 2.0
"""Seconds. Before any proof is tried, samples are for so long, and each for at most so long."""
_GLANCE = 1 / 6
"""The share of the time-out that one search for a difference gets."""


class Comparison:
    def __init__(self, capture: Capture, drafts: Mapping[int, Draft], prover: Prover, has_gaps: bool) -> None:
        assert capture.program
        self._capture, self._program, self._prover = capture, with_domains(capture.program), prover
        self._drafts, self.gaps = with_indices(self._program, drafts, capture, prover)
        self._has_gaps = has_gaps or bool(self.gaps)
        self._bench = Workbench(prover.load, prover.options.timeout)
        self._plain = Assembly(self._program, self._drafts)
        self._parts = {number for step in self._plain.steps for number in step}
        """The launches that the results depend on."""
        self._established: dict[Output, Expr] = {}
        self._assumptions: dict[str, None] = dict.fromkeys(self._trusted())

    def rows(self) -> tuple[list[Row], list[PropertyResult]]:
        """With the verdict on its own, where no launch has a part in it."""
        if self._program.mismatch:
            finding = Finding(
                self._program.mismatch, witness=Witness(dict(self._program.path.example), buffer="result")
            )
            return self._stamped(self._proved(self._drafts), "refuted", finding, len(self._drafts) - 1)
        if not self._parts:
            finding = Finding(
                "no kernel of the code's own has a part in the result, so there is nothing to prove of it"
            )
            return self._proved(self._drafts), [PropertyResult("ensures", "unknown", "", (finding,))] * bool(
                self._drafts
            )
        end, trials = time.monotonic() + _CHEAP, (Trial(self._program.path.example, own) for own in SAMPLES)
        found = (
            find_difference(self._plain, self._bench, own, min(_FIRST_LOOK, self._bench.timeout * _GLANCE))
            for own in trials
            if time.monotonic() < end
        )
        if difference := next(filter(None, found), None):
            if refuted := self._refuted(rows := self._proved(self._drafts), self._smaller(difference)):
                return refuted
            if _is_unsafe(rows):
                return self._stamped(rows, "unknown", _UNSAFE)
        return self._by_plans()

    def _by_plans(self) -> tuple[list[Row], list[PropertyResult]]:
        """An output that was not shown to be the reference's gets a second try, with its kernel's own formula."""
        unmatched, outcome, end = set[Output](), None, time.monotonic() + 2 * self._bench.timeout
        while True:
            plan = Plan(self._program, self._drafts, self._bench, unmatched)
            rows = self._proved(with_formulas(self._drafts, plan.formulas))
            if any(map(_is_relaxed, self._drafts, rows)):
                self._drafts = [replace(own, ensures={}) for own, _ in rows]
                continue
            failed = {
                key for key in plan.formulas if any(_verdict(rows[number], "ensures") != "proved" for number in key[0])
            }
            self._established |= {key: value for key, value in plan.formulas.items() if key not in failed}
            if (obstacle := self._obstacle(plan, rows, failed)) is None:
                self._assumptions |= plan.conventions
                return self._stamped(rows, "unknown", _GAPS) if self._has_gaps else self._stamped(rows, "proved", None)
            outcome = outcome or obstacle
            if _is_unsafe(rows) or self._prover.interrupted:
                return self._stamped(rows, "unknown", _UNSAFE if _is_unsafe(rows) else obstacle)
            assembly = Established(self._program, self._drafts, self._established)
            for trial in self._trials(assembly, rows):
                difference = find_difference(assembly, self._bench, trial, self._bench.timeout * _GLANCE)
                if difference and (refuted := self._refuted(self._proved(self._drafts), difference)):
                    return refuted
                if difference and self._program.doubt:
                    return self._stamped(self._proved(self._drafts), "unknown", self._doubtful(difference))
            again = (plan.matched & failed if failed else plan.matched) - unmatched
            if not again or time.monotonic() > end:
                return self._stamped(self._safe(rows), "unknown", outcome)
            unmatched |= again

    def _safe(self, rows: Sequence[Row]) -> list[Row]:
        """A formula that fails leaves no time for the other properties, so they are then proved without it."""
        bare = self._proved(self._drafts) if any(_is_open(row) for row in rows) else rows
        return [other if _is_open(row) else row for row, other in zip(rows, bare, strict=True)]

    def _obstacle(self, plan: Plan, rows: Sequence[Row], failed: set[Output]) -> Finding | None:
        for numbers, name in plan.unread:
            hint = "a kernel is easier to follow if its output is one that the reference computes too"
            return Finding(
                f"no formula was found for what `{self._drafts[numbers[0]].launch.code.name}` leaves in `{name}`",
                hint=hint,
            )
        for number in (number for numbers, _ in sorted(failed) for number in numbers):
            for finding in (
                f for own in rows[number][1].result.properties if own.verdict != "proved" for f in own.findings
            ):
                if not finding.witness:
                    return finding
                note = Note("no inputs of the whole program were found that show this in its results")
                return replace(finding, witness=None, notes=(*finding.notes, note))
        try:
            if not failed and plan.is_complete():
                return None
        except UnreadableError as error:
            return Finding(f"the results cannot be compared, since certify has no formula for {error}")
        return Finding(
            "could not show that the formulas of the launches add up to the reference's", hint=_NO_DIFFERENCE
        )

    def _trials(self, assembly: Assembly, rows: Sequence[Row]) -> Iterator[Trial]:
        """What the prover found for a launch comes first. The time for them all is about one time-out."""
        end, sizes = (
            time.monotonic() + self._bench.timeout / 2,
            [*small_sizes(self._program), self._program.path.example],
        )
        found = (
            (n, f.witness) for n, (_, entry) in enumerate(rows) for p in entry.result.properties for f in p.findings
        )
        hinted = (trial for number, witness in found if witness for trial in from_witness(assembly, number, witness))
        choices = range(max(map(len, assembly.steps)))
        plain = (Trial(own, sample, choice) for sample in SAMPLES for own in sizes for choice in choices)
        return takewhile(lambda _: time.monotonic() < end, chain(hinted, plain))

    def _smaller(self, difference: Difference) -> Difference:
        trials = (Trial(sizes, difference.evaluation.sample) for sizes in small_sizes(self._program))
        found = (find_difference(self._plain, self._bench, own, self._bench.timeout * _GLANCE) for own in trials)
        return next(filter(None, found), difference)

    def _refuted(self, rows: Sequence[Row], difference: Difference) -> tuple[list[Row], list[PropertyResult]] | None:
        verdicts = {id(own): _verdict(row, "race") for own, row in zip(self._drafts, rows, strict=True)}
        if self._program.doubt or self._has_gaps or any(verdicts[id(own)] != "proved" for own in difference.partial):
            return None
        blamed = next((n for n, own in enumerate(self._drafts) if own is difference.launch), max(self._parts))
        return self._stamped(rows, "refuted", witnesses.finding(difference), blamed)

    def _doubtful(self, difference: Difference) -> Finding:
        finding = witnesses.finding(difference)
        hint = "give the solution's parameters the names and the shapes of the reference's"
        return Finding(f"{finding.message}, but {self._program.doubt}", finding.span, hint=hint)

    def _proved(self, drafts: Sequence[Draft]) -> list[Row]:
        return list(settling.proved(dict(enumerate(drafts)), self._capture, self._prover).values())

    def _stamped(
        self, rows: Sequence[Row], verdict: Verdict, finding: Finding | None, blamed: int | None = None
    ) -> tuple[list[Row], list[PropertyResult]]:
        """A fault stands on one launch, and leaves the others that have a part in it unknown."""
        stamped = list(rows)
        for number in sorted(self._parts | ({blamed} if blamed is not None and rows else set())):
            draft, entry = rows[number]
            method = next((own.method for own in entry.result.properties if own.name == "ensures"), "")
            ensures = PropertyResult(
                "ensures",
                verdict,
                "simulator" if finding and finding.witness else method * (not finding),
                (finding,) if finding else (),
                _REALS,
            )
            if blamed not in (None, number):
                ensures = PropertyResult("ensures", "unknown", "", (_ELSEWHERE,), _REALS)
            others = (own for own in entry.result.properties if own.name != "ensures")
            properties = tuple(sorted([*others, ensures], key=lambda own: PROPERTIES.index(own.name)))
            result = replace(
                entry.result, properties=properties, assumptions=(*entry.result.assumptions, *self._assumptions)
            )
            stamped[number] = draft, replace(entry, result=result)
        return stamped, [PropertyResult("ensures", verdict, "", (finding,))] if finding and not rows else []

    def _trusted(self) -> Iterator[str]:
        graph = self._plain.graph
        used = [graph.nodes[number] for number in sorted(graph.ancestors(view.node for view in self._plain.results))]
        if names := dict.fromkeys(node.details[0] for node in used if node.kind == "operation"):
            yield f"PyTorch computes its own operations rightly, which here come to {', '.join(names)}"
        for node in (own for own in graph.nodes if own.kind == "input" and own.details[1]):
            yield f"the cells of `{node.details[0]}` are {spelt(node.details[1])}"
        if any(
            str(part).startswith("draw ") for own in used if own.kind == "operation" for part in own.details[1][-1:]
        ):
            yield "the solution and the reference draw the same random numbers"
        if not self._plain.thresholds and any(
            own.kind == "operation" and own.details[0] == "softplus" for own in graph.nodes
        ):
            yield _SOFTPLUS


_UNSAFE = Finding("the results were not compared with the reference's, since a launch is not safe")
_GAPS = Finding("the results are the reference's as far as they were captured")
_ELSEWHERE = Finding("the results differ from the reference's, and this launch has a part in them")
_NO_DIFFERENCE = "no input showed a difference, so this may be a limit of certify"


def _verdict(row: Row, name: str) -> Verdict:
    return next((own.verdict for own in row[1].result.properties if own.name == name), "unknown")


def _is_relaxed(draft: Draft, row: Row) -> bool:
    """Whether an output turned out to be filled only in part, so that its formula must say what is left alone."""
    return any(own.direction != row[0].regions[name].direction for name, own in draft.regions.items())


def _is_open(row: Row) -> bool:
    return any(own.verdict != "proved" for own in row[1].result.properties if own.name != "ensures")


def _is_unsafe(rows: Sequence[Row]) -> bool:
    return any(p.verdict == "refuted" for _, entry in rows for p in entry.result.properties if p.name != "ensures")
