"""Checks many files, in worker processes where that is faster."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from certify.api.checking import check_source, undecided
from certify.api.sources import Source
from certify.diagnostics.verdicts import Finding
from certify.front.loader import LoadOptions
from certify.report.model import Report

_DIED = Finding(
    "the process that was checking this file died",
    hint="it may have run out of memory: use fewer --jobs, or fix some sizes with --set",
)


def check_sources(
    sources: Sequence[Source], options: LoadOptions, timeout: float, jobs: int | None = None
) -> Iterator[Report]:
    """A report for each source, in their order. By default there is a job for each core."""
    check = partial(check_source, options=options, timeout=timeout)
    jobs = min(jobs or _cores(), len(sources))
    if jobs <= 1:
        yield from map(check, sources)
        return
    done = 0
    while done < len(sources):
        for report in _until_a_worker_dies(check, sources[done:], jobs):
            done += 1
            yield report
        if done < len(sources):
            # A death stops the whole pool. Only by running a file alone can we tell that it was the cause.
            suspect = sources[done]
            yield from list(_until_a_worker_dies(check, [suspect], 1)) or [undecided(suspect, None, _DIED)]
            done += 1


def _until_a_worker_dies(check: Callable[[Source], Report], sources: Sequence[Source], jobs: int) -> Iterator[Report]:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import active_children

    others = set(active_children())
    with ProcessPoolExecutor(jobs, initializer=_leave_interrupts_to_the_parent) as pool:
        try:
            for future in [pool.submit(check, source) for source in sources]:
                yield future.result()
        except BrokenProcessPool:
            return
        except BaseException:
            for worker in set(active_children()) - others:
                worker.terminate()
            raise


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
