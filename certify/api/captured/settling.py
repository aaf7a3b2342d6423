"""Settles the parts of a contract that a call does not show: the ranges of indices, and how far an output is filled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace

from certify.api.captured.captures import Capture
from certify.api.captured.proving import Prover
from certify.api.checks.tasks import Task, read_task
from certify.api.checks.workers import Died, as_finished, cores
from certify.diagnostics.spelling import show
from certify.front.captured.drafts import Draft, Range, example_of
from certify.prove import surveys
from certify.report.model import Entry, Report
from certify.spec.captures import Extremes, Launch, Memory
from certify.spec.evaluate import evaluate
from certify.spec.expr import Number

_ROUNDS = 6
_BY_RANGES = ("bounds", "assertion", "termination")
_Ranges = dict[str, surveys.Range]


def as_seen(extremes: Extremes) -> Range:
    least, beyond = extremes.range
    return Range(Number(least), Number(beyond), extremes.sentinel)


def _tables(draft: Draft) -> list[str]:
    regions = draft.regions.items()
    return [
        name
        for name, own in regions
        if own.is_read
        and own.type.is_integer
        and own.memory.view.type != "bool"
        and not (own.values or own.memory.state)
    ]


def _survey(work: tuple[Task, Mapping[str, int]]) -> _Ranges:
    task, example = work
    read = read_task(task)
    return {} if isinstance(read, Report) else surveys.needed_ranges(read[0][0], example, task.timeout / 2)


def with_ranges(drafts: Mapping[int, Draft], capture: Capture, prover: Prover) -> dict[int, Draft]:
    """Each buffer of indices gets the range that its kernel needs, unless it was seen to hold others."""
    work = {prover.source(own): (prover.task(own), example_of(own)) for own in drafts.values() if _tables(own)}
    sources, jobs = list(work), prover.options.jobs
    if jobs == 0 or len(work) < 2:
        found = {source: _survey(own) for source, own in work.items()}
    else:
        with closing(as_finished(_survey, dict(enumerate(work.values())), jobs or cores())) as finished:
            found = {sources[at]: own for at, own in finished if not isinstance(own, Died)}
    settled = dict(drafts)
    for number, draft in drafts.items():
        for name, needed in found.get(prover.source(draft), {}).items():
            seen = capture.contents.get((number, draft.regions[name].memory.name))
            settled[number] = _ranged(settled[number], name, Range(*needed), seen)
    return settled


def _ranged(draft: Draft, name: str, needed: Range, seen: Extremes | None) -> Draft:
    least, beyond = (evaluate(end, example_of(draft)) for end in (needed.least, needed.beyond))
    allowed = f"from {show(needed.least)} to below {show(needed.beyond)}"
    allowed += f", or {needed.sentinel}" * (needed.sentinel is not None)
    words = f"the kernel needs the cells of `{name}` to be {allowed}"
    if seen is None and beyond - least < 2:
        return draft  # A proof for zeros alone would say next to nothing.
    if seen is None:
        values, words = needed, f"{words}; there were no values to check that against"
    elif all(least <= own < beyond or own == needed.sentinel for own in (seen.least, seen.next_least, seen.greatest)):
        values, words = needed, f"{words}, and those that were seen are"
    else:
        values = as_seen(seen)
        words = f"the cells of `{name}` go from {seen.least} to {seen.greatest}, as seen, and not only {allowed}"
    own = draft.with_region(name, replace(draft.regions[name], values=values))
    return replace(own, assumptions=(*own.assumptions, words))


def proved(drafts: Mapping[int, Draft], capture: Capture, prover: Prover) -> dict[int, tuple[Draft, Entry]]:
    """A fresh buffer is first held to be written just once and whole. A program need not do either."""
    settled = dict(drafts)
    for rounds_left in reversed(range(_ROUNDS)):
        entries = dict(zip(settled, prover.entries(list(settled.values())), strict=True))
        again = {
            n: own
            for n, draft in settled.items()
            if (
                own := _narrowed(n, draft, entries[n], capture)
                or _relaxed(draft, entries[n], set(_completed(n, drafts, capture)))
            )
        }
        if not (again and rounds_left) or prover.interrupted:
            break
        settled |= again
    return {number: (settled[number], entry) for number, entry in entries.items()}


def _narrowed(number: int, draft: Draft, entry: Entry, capture: Capture) -> Draft | None:
    """Where no range was found for a table, as for indices that count from 1, it gets the one it was seen in."""
    if all(own.verdict == "proved" for own in entry.result.properties if own.name in _BY_RANGES):
        return None
    narrowed = draft
    for name in _tables(draft):
        if seen := capture.contents.get((number, draft.regions[name].memory.name)):
            words = f"the cells of `{name}` stay in the range that they were seen in"
            narrowed = narrowed.with_region(name, replace(draft.regions[name], values=as_seen(seen)))
            narrowed = replace(narrowed, assumptions=(*narrowed.assumptions, words))
    return None if narrowed is draft else narrowed


def _completed(number: int, drafts: Mapping[int, Draft], capture: Capture) -> Iterator[int]:
    """The allocations of a launch that something else writes to later, and does not read."""
    for reuse in (own for own in capture.reuses if own.launch == number):
        if reuse.later is None:
            yield reuse.allocation
            continue
        later, place = drafts.get(reuse.later[0]), reuse.later[1]
        if later and _stateless(later.launch) != _stateless(drafts[number].launch):
            regions = [own for own in later.regions.values() if own.memory.view.node == place]
            if any(own.is_written for own in regions) and not any(own.is_read for own in regions):
                yield reuse.allocation


def _stateless(launch: Launch) -> object:
    """A launch that repeats another fills no more cells than that did."""
    arguments = [replace(own, state="") if isinstance(own, Memory) else own for own in launch.arguments]
    return launch.code.span, launch.code.name, arguments


def _relaxed(draft: Draft, entry: Entry, completed: set[int]) -> Draft | None:
    outputs = {name: own for name, own in draft.regions.items() if own.direction == "out" and own.is_written}
    for finding in (f for own in entry.result.properties if own.name == "bijection" for f in own.findings):
        witness = finding.witness
        named = [name for name in outputs if (name == witness.buffer if witness else f"`{name}`" in finding.message)]
        for name, own in ((name, outputs[name]) for name in named):
            is_unwritten = not witness.threads if witness else "every element" in finding.message
            if not is_unwritten and not own.rewrite:
                return draft.with_region(name, replace(own, rewrite=True))
            if is_unwritten and own.memory.view.node in completed and not own.is_read:
                words = f"the cells of `{name}` that this launch leaves alone are written later, before they are read"
                return replace(
                    draft.with_region(name, replace(own, direction="inout")), assumptions=(*draft.assumptions, words)
                )
    return None
