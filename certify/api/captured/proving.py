"""Proves drafts of contracts as `check` proves files, and each only once."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from certify.api.checks.checking import undecided
from certify.api.checks.dispatch import check_all
from certify.api.checks.sources import Source
from certify.api.checks.tasks import Finished, Task, make_task, read_task
from certify.diagnostics.verdicts import Finding
from certify.front.captured.drafts import Draft
from certify.front.captured.writing import contract
from certify.front.loader import LoadOptions
from certify.report.model import Entry, Report
from certify.spec.ir import Kernel
from certify.spec.records import record

Progress = Callable[[Finished, int], Iterable[tuple[int, Report]]]


@record
class Options:
    timeout: float = 60.0
    cache: bool = True
    jobs: int | None = None
    scheduler: str | None = None
    z3_only: bool = False
    suggest: bool = False
    kernel: str | None = None
    progress: Progress = lambda finished, _: finished


class Prover:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.interrupted = False
        self._entries: dict[Source, Entry] = {}
        self._kernels: dict[Source, Kernel | None] = {}
        self._sources: dict[int, tuple[Draft, Source]] = {}

    def source(self, draft: Draft) -> Source:
        """Its files are in memory."""
        if id(draft) not in self._sources:
            path = Path("<launch>", f"{stem(draft)}.ptx")
            files = (
                (str(path), draft.launch.code.ptx.encode()),
                (str(path.with_suffix(".toml")), contract(draft).encode()),
            )
            self._sources[id(draft)] = draft, Source(path, unsaved=files)
        return self._sources[id(draft)][1]

    def task(self, draft: Draft, cache: bool = False, suggest: bool = False) -> Task:
        own, source = self.options, self.source(draft)
        return make_task(
            source,
            LoadOptions(source.path.with_suffix(".toml")),
            own.timeout,
            cache,
            z3_only=own.z3_only,
            suggest=suggest,
        )

    def load(self, draft: Draft) -> Kernel | None:
        if (source := self.source(draft)) not in self._kernels:
            read = read_task(self.task(draft))
            self._kernels[source] = None if isinstance(read, Report) else read[0][0]
        return self._kernels[source]

    def entries(self, drafts: Sequence[Draft], suggest: bool = False) -> list[Entry]:
        """After Ctrl-C, those that are left are unknown. To suggest, each is checked again."""
        new = {self.source(own): own for own in drafts if suggest or self.source(own) not in self._entries}
        tasks = [self.task(own, self.options.cache, suggest) for own in new.values()]
        try:
            with closing(check_all(tasks, self.options.jobs, self.options.scheduler)) as finished:
                for position, report in self.options.progress(finished, len(tasks)) if not self.interrupted else ():
                    self._entries[tasks[position].source] = _entry(tasks[position].source, report)
        except KeyboardInterrupt:
            self.interrupted = True
        late = Finding("the check was interrupted")
        return [self._entries.get(own) or undecided(own, None, late).entries[0] for own in map(self.source, drafts)]


def _entry(source: Source, report: Report) -> Entry:
    """The contract is certify's own, so a kernel that cannot be read with it is no fault of the user's."""
    if report.entries:
        return report.entries[0]
    error = report.errors[0]
    finding = Finding(f"certify cannot read this launch: {error.message}", error.span, hint=error.hint)
    entry = undecided(source, None, finding).entries[0]
    properties = tuple(replace(own, findings=(finding,)) for own in entry.result.properties)
    return replace(entry, result=replace(entry.result, properties=properties))


def stem(draft: Draft) -> str:
    return re.sub(r"\W+", "_", draft.launch.code.name, flags=re.ASCII).strip("_")[:100] or "kernel"
