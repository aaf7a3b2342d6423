"""Runs tasks in worker processes, one each at a time, so that a death is laid at the door of one task."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")
_SECONDS_TO_TIDY_UP = 0.5


@dataclass(frozen=True, slots=True)
class Died:
    how: str


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def as_finished(
    work: Callable[[Task], Result], tasks: Mapping[int, Task], jobs: int
) -> Generator[tuple[int, Result | Died]]:
    """Closing the generator, or an exception in it, stops every worker."""
    pending = deque(tasks)
    processes: dict[Any, Any] = {}
    busy: dict[Any, int] = {}
    try:
        while pending or busy:
            while pending and len(busy) < jobs:
                line = next((line for line in processes if line not in busy), None) or _start(work, processes)
                busy[line] = pending.popleft()
                with suppress(OSError):  # A worker that is gone shows below.
                    line.send(tasks[busy[line]])
            for line in wait(list(busy)):
                yield busy.pop(line), _receive(line, processes)
    finally:
        _stop(processes)


def _start(work: Callable[[Any], Any], processes: dict[Any, Any]) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    if can_fork():
        process: Any = multiprocessing.get_context("fork").Process(target=_serve, args=(theirs, [ours, *processes]))
        process.start()
    elif os.name == "posix":
        process = _Interpreter(theirs)
    else:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, []))
        process.start()
    theirs.close()
    processes[ours] = process
    with suppress(OSError):
        ours.send(work)
    return ours


def can_fork() -> bool:
    """Another thread, such as PyTorch's or Dask's, may hold a lock that a fork would keep locked for ever."""
    return os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1


class _Interpreter(subprocess.Popen[bytes]):
    """Unlike a spawned process, it does not run the caller's main script again."""

    def __init__(self, line: Connection) -> None:
        code = (
            "import signal, sys; signal.signal(signal.SIGINT, lambda *_: None)\n"
            f"sys.path[:] = {[*map(str, sys.path)]!a}\n"
            f"from {__name__} import Connection, _serve; _serve(Connection({line.fileno()}), [])"
        )
        super().__init__([sys.executable, "-P", "-c", code], stdin=subprocess.DEVNULL, pass_fds=[line.fileno()])

    @property
    def exitcode(self) -> int | None:
        return self.poll()

    def join(self, timeout: float | None = None) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(timeout)


def _receive(line: Any, processes: dict[Any, Any]) -> Any:
    try:
        return line.recv()
    except (EOFError, OSError):
        process = processes.pop(line)
        process.join(_SECONDS_TO_TIDY_UP)
        _stop({line: process})
        code = process.exitcode
        return Died(signal.strsignal(-code) or f"signal {-code}" if code < 0 else f"exit status {code}")


def _stop(processes: Mapping[Any, Any]) -> None:
    for line, process in processes.items():
        line.close()
        process.terminate()
    deadline = time.monotonic() + _SECONDS_TO_TIDY_UP
    for process in processes.values():
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()


def _serve(line: Connection, inherited: Iterable[Connection]) -> None:
    for other in inherited:
        other.close()  # Otherwise no worker would notice that the parent is gone.
    signal.signal(signal.SIGINT, lambda *_: None)  # The parent answers Ctrl-C. SIG_IGN would pass on to nvcc.
    signal.signal(signal.SIGTERM, _unwind)
    try:
        with suppress(EOFError, OSError):
            work = line.recv()
            while True:
                line.send(work(line.recv()))
                gc.collect()
                gc.freeze()  # What is left is modules and tables, which the next collection need not visit.
        os._exit(0)
    except BaseException:
        os._exit(1)


def _unwind(*_: object) -> None:
    """Unwinding stops nvcc and removes its files. If a finaliser swallows this, the parent kills the worker."""
    sys.unraisablehook = lambda _: None
    raise SystemExit
