"""Adds to a report the sources and the simulated launches that its HTML page shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from certify.api.checks.checking import internal_error
from certify.api.checks.sources import library
from certify.api.checks.tasks import Kernels
from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import KernelResult, Witness
from certify.front.source import read_source
from certify.machine.footprints import Trial, trace
from certify.prove.search.examples import example_sizes
from certify.report.model import Entry, Report
from certify.report.pictures import Illustration
from certify.spec.ir import Kernel

_KERNELS, _WITNESSES = 24, 3
_CODE = (".cu", ".cuh", ".h", ".hpp", ".inc", ".sm86", ".py")


def illustrated(report: Report, kernels: Kernels) -> Report:
    """Pictures are large, so only so many kernels get them: the refuted first, then the unknown."""
    entries = list(report.entries)
    order = sorted(range(len(entries)), key=lambda n: ("refuted", "unknown", "proved").index(entries[n].result.verdict))
    for place, number in enumerate(order):
        entry = entries[number]
        illustration = Illustration(remark=f"A page illustrates {_KERNELS} kernels. Check this one alone to see it.")
        if place < _KERNELS and entry.contract:
            try:
                illustration = _illustration(entry, kernels(number, entry))
            except Exception as error:
                reason = error.message if isinstance(error, InputError) else internal_error(error).message
                illustration = Illustration(remark=f"There is no picture: {reason}.")
        entries[number] = replace(entry, illustration=illustration if entry.contract else None)
    return replace(report, entries=tuple(entries))


def _illustration(entry: Entry, kernels: Sequence[Kernel]) -> Illustration:
    kernel = next((k for k in kernels if (k.name, k.contract) == (entry.result.name, entry.contract)), None)
    if kernel is None:
        raise InputError("the file has changed since it was checked")
    trials = tuple(_trials(kernel, entry.result))
    remark = "" if trials else "There is no picture: no GPU makes this launch."
    return Illustration(_sources(kernel, entry), trials, remark)


def _trials(kernel: Kernel, result: KernelResult) -> Iterator[Trial]:
    """A launch for each witness, or if none can be launched, one at small sizes. The first shows every buffer."""
    witnesses: dict[str, tuple[Witness, list[str]]] = {}
    for prop in result.properties:
        for witness in (finding.witness for finding in prop.findings if finding.witness and not finding.witness.python):
            picture = repr((witness.sizes, witness.buffer, witness.index, witness.inputs))
            witnesses.setdefault(picture, (witness, []))[1].append(prop.name)
    traced = [(trace(kernel, witness), names) for witness, names in list(witnesses.values())[:_WITNESSES]]
    trials = [replace(trial, topic=", ".join(dict.fromkeys(names))) for trial, names in traced if trial]
    yield from trials[:1] or filter(None, [trace(kernel, Witness(example_sizes(kernel.contract, {})))])
    for trial in trials[1:]:
        marked = tuple(footprint for footprint in trial.footprints if footprint.witness)
        yield replace(trial, footprints=marked or trial.footprints)


def _sources(kernel: Kernel, entry: Entry) -> dict[str, str]:
    """PTX can name any file as its source, and a page gets passed around, so other kinds of file stay out of it."""
    result = entry.result
    path = library()[result.file] if entry.bundled else result.file
    findings = [*(finding for prop in result.properties for finding in prop.findings), *result.warnings]
    spans = [*(finding.span for finding in findings), *(note.span for f in findings for note in f.notes)]
    others = [span.file for span in spans if span.text and span.file.lower().endswith(_CODE)]
    sources = {}
    for file in dict.fromkeys([str(path), *others, kernel.contract.span.file]):
        with suppress(InputError):
            sources[file] = read_source(Path(file)).text
    return sources
