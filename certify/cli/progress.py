"""Gathers the reports of a batch, with a progress bar on a terminal."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import click

from certify.diagnostics.errors import InputError
from certify.report.model import Report, joined
from certify.report.plurals import counted

if TYPE_CHECKING:
    from click._termui_impl import ProgressBar

    from certify.api.checks.tasks import Finished, Task


def with_bar(finished: Finished, count: int) -> Finished:
    verdicts = Counter[str]()
    bar: ProgressBar[object] = click.progressbar(
        length=count,
        label="checking",
        hidden=count < 2 or not sys.stderr.isatty(),
        show_pos=True,
        item_show_func=lambda _: ", ".join(f"{n} {verdict}" for verdict, n in sorted(verdicts.items())),
        width=24,
        file=sys.stderr,
    )
    with bar:
        for position, report in finished:
            yield position, report
            verdicts.update(entry.result.verdict for entry in report.entries)
            bar.update(1, report)


def gather(tasks: Sequence[Task], jobs: int | None, scheduler: str | None) -> tuple[list[Report], bool]:
    """The reports in the order of their sources, and whether Ctrl-C cut them short.

    The finished kernels of every file are then kept, and an error ends the list, so that no reader takes a part for
    the whole.
    """
    from certify.api.checks.dispatch import check_all

    count, begun = len(tasks), defaultdict[int, list[Report]](list)
    finished = check_all(tasks, jobs, scheduler, lambda position, kernel: begun[position].append(kernel))
    reports: dict[int, Report] = {}
    try:
        with closing(finished), closing(with_bar(finished, count)) as shown:
            reports.update(shown)
    except KeyboardInterrupt:
        error = InputError(f"interrupted with {counted(count - len(reports), 'file')} still to check")
        reports = {position: joined(kernels) for position, kernels in begun.items()} | reports
        return [*(reports[position] for position in sorted(reports)), Report(errors=(error,))], True
    return [reports[position] for position in sorted(reports)], False
