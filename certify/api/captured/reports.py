"""Proves all that was captured, and makes one report of it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from certify.api.captured import repeats, settling
from certify.api.captured.captures import Capture
from certify.api.captured.proving import Prover, stem
from certify.api.files import make_folder, write_whole
from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import Finding, KernelResult, Note, PropertyResult
from certify.front.captured.drafts import Draft, draft
from certify.front.captured.writing import MOST_CELLS, conditions
from certify.front.toolchain.names import demangle
from certify.report.model import Entry, Report
from certify.spec.captures import Gap
from certify.spec.ir import Kernel
from certify.spec.records import record
from certify.spec.span import NOWHERE, Span

_MOST_ALONE = 32
_IN_ORDER = "launches and PyTorch's operations run one after the other, as on one stream"
_OTHERS = "the kernels of PyTorch itself, and of libraries that were built beforehand, are trusted"
_SEEN = "the claim is for the shapes and the numbers of this call"
_DYNAMIC = (
    f"the claim leaves out sizes of 0 and 1, tensors of more than {MOST_CELLS} cells, and any sizes that do not meet "
    "the conditions above, with which the host code or the compiler would take another path"
)


@record
class Checked:
    report: Report
    drafts: Sequence[Draft | None]
    """For each entry."""
    prover: Prover

    def kernels(self, position: int, entry: Entry) -> list[Kernel]:
        """Of an entry, under its name."""
        kernel = (own := self.drafts[position]) and self.prover.load(own)
        return [replace(kernel, name=entry.result.name)] if kernel else []


def checked(capture: Capture, prover: Prover, subject: str) -> Checked:
    """`subject` names the program, for what belongs to no line of it."""
    drafts, gaps = dict[int, Draft](), list(capture.gaps)
    for number, launch in enumerate(capture.launches):
        try:
            drafts[number] = draft(launch)
        except InputError as error:
            gaps.append(Gap(f"a launch of `{launch.code.name}` has no contract: {error.message}", launch.site))
    others: list[PropertyResult] = []
    if capture.program and len(drafts) == len(capture.launches):
        from certify.api.captured.comparing import Comparison

        comparison = Comparison(capture, drafts, prover, gaps)
        (rows, others), gaps = comparison.rows(), comparison.gaps
    else:
        rows = _safety(_chosen(drafts, prover.options.kernel, subject), capture, prover, gaps)
    if not (capture.launches or gaps):
        hint = "certify sees Triton, torch.compile, CuPy's RawKernel, and extensions from `load` and `load_inline`"
        gaps.append(Gap("the code launches no kernel of its own, so there is nothing to prove", hint=hint))
    # With a reference, two launches that are alike may differ in their part in the result.
    rows = list({(prover.source(own), _verdicts(entry)): (own, entry) for own, entry in rows}.values())
    if prover.options.suggest and not prover.interrupted:
        from certify.api.captured.suggesting import suggested

        rows = suggested(rows, capture, prover)
    entries = list(_named(rows, [*capture.assumptions, _IN_ORDER, *[_OTHERS] * (not capture.program)]))
    findings = tuple(Finding(gap.message, _local(gap.span), hint=gap.hint) for gap in gaps if not gap.invalid)
    others += [PropertyResult("launch", "unknown", "", findings)] * bool(findings)
    rest = [Entry(KernelResult("(the program)", subject, tuple(others)))] * bool(others)
    errors = [InputError(gap.message, _local(gap.span), gap.hint) for gap in gaps if gap.invalid]
    errors += [InputError("interrupted with launches still to check")] * prover.interrupted
    return Checked(Report((*entries, *rest), tuple(errors)), [*(own for own, _ in rows), *[None] * len(rest)], prover)


def _verdicts(entry: Entry) -> tuple[tuple[str, str], ...]:
    return tuple((own.name, own.verdict) for own in entry.result.properties)


def _chosen(drafts: Mapping[int, Draft], kernel: str | None, subject: str) -> Mapping[int, Draft]:
    chosen = {n: own for n, own in drafts.items() if not kernel or demangle(own.launch.code.entry).fit(kernel)}
    if drafts and not chosen:
        names = ", ".join(dict.fromkeys(own.launch.code.name for own in drafts.values()))
        raise InputError(f"no kernel `{kernel}` was launched", Span(subject), f"these were: {names}")
    return chosen


def _safety(
    drafts: Mapping[int, Draft], capture: Capture, prover: Prover, gaps: list[Gap]
) -> list[tuple[Draft, Entry]]:
    """A family that fails as a whole may fail only between its members, so some of those are then proved alone."""
    families = repeats.families(drafts)
    hidden = {number for family in families for number in family[1:]}
    leaders, contents = {number: family[0] for family in families for number in family}, dict(capture.contents)
    for (number, name), seen in capture.contents.items():
        key = leaders.get(number, number), name
        contents[key] = seen | contents.get(key, seen)
    first = {n: own for n, own in drafts.items() if n not in hidden}
    first |= {family[0]: repeats.hull(drafts, family) for family in families}
    joined = replace(capture, contents=contents)
    found = settling.proved(settling.with_ranges(first, joined, prover), joined, prover)
    for family in (own for own in families if found[own[0]][1].result.verdict != "proved"):
        alone = {number: drafts[number] for number in family[:_MOST_ALONE]}
        found |= settling.proved(settling.with_ranges(alone, capture, prover), capture, prover)
        if left := family[_MOST_ALONE:]:
            launch = drafts[left[0]].launch
            gaps.append(
                Gap(
                    f"{len(left)} more launches of `{launch.code.name}`, with other numbers, were not checked",
                    launch.site,
                )
            )
    return [found[number] for number in sorted(found)]


def _named(rows: Sequence[tuple[Draft, Entry]], common: Iterable[str]) -> Iterator[Entry]:
    """Under the kernel's own name and file. The launches of one kernel are numbered from the second on."""
    counts = Counter[tuple[str, str]]()
    for own, entry in rows:
        code, site = own.launch.code, _local(own.launch.site)
        file = _local(code.span).file or site.file or entry.result.file
        counts[code.name, file] += 1
        name = code.name + f" #{counts[code.name, file]}" * (counts[code.name, file] > 1)
        reach = _DYNAMIC if conditions(own)[0] else _SEEN
        assumptions = (*entry.result.assumptions, *code.assumptions, *own.assumptions, reach, *common)
        properties = tuple(
            replace(p, findings=tuple(_placed(_with_tables(f, own), site) for f in p.findings))
            for p in entry.result.properties
        )
        warnings = tuple(_placed(warning, Span("")) for warning in entry.result.warnings)
        result = replace(entry.result, name=name, file=file, properties=properties, warnings=warnings)
        yield replace(entry, result=replace(result, assumptions=tuple(dict.fromkeys(assumptions))), unnamed=())


def _with_tables(finding: Finding, own: Draft) -> Finding:
    """A call shows no more of a table than its range, so a witness may have one that the program never makes."""
    cells = {cell.partition("[")[0] for cell in finding.witness.inputs} if finding.witness else set()
    names = [f"`{name}`" for name, region in own.regions.items() if name in cells and region.type.is_integer]
    words = (
        f"the witness chooses cells of {' and '.join(names)}; if the program keeps to more than their range, such as "
        "`distinct` or `sorted`, add that to the contract that --contracts saves"
    )
    return replace(finding, notes=(*finding.notes, Note(words, NOWHERE))) if names else finding


def _placed(finding: Finding, site: Span) -> Finding:
    """A fault that only the contract shows, such as a cell that no thread writes, stands at the launch."""
    span, notes = _local(finding.span), [replace(note, span=_local(note.span)) for note in finding.notes]
    if site.file and (not span.file or span.file.startswith("<launch>")):
        span = replace(site, via=span if span.line else None)
    elif site.file and finding.witness and span != site:
        notes.append(Note("the launch is here", site))
    return replace(finding, span=span, notes=tuple(notes))


def _local(span: Span) -> Span:
    """A file under the current folder is named from there."""
    is_here = os.path.isabs(span.file) and Path(span.file).is_relative_to(Path.cwd())
    return replace(span, file=os.path.relpath(span.file)) if is_here else span


def save_contracts(found: Checked, folder: Path) -> None:
    """Each launch as PTX and TOML. A file that is there with other text is kept, since someone may have widened it."""
    make_folder(folder)
    for own in filter(None, found.drafts):
        texts = [text for _, text in found.prover.source(own).unsaved]
        for number in count(1):
            paths = [folder / f"{stem(own)}{f'-{number}' * (number > 1)}{suffix}" for suffix in (".ptx", ".toml")]
            if all(
                not os.path.lexists(path) or (path.is_file() and path.read_bytes() == text)
                for path, text in zip(paths, texts, strict=True)
            ):
                break
        for path, text in zip(paths, texts, strict=True):
            write_whole(path, text)
