"""Runs one proof at a time, with a fresh table of terms and a stack deep enough for long chains of instructions."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from certify.smt.solver import Solver
from certify.smt.terms import restart

T = TypeVar("T")
_STACK_BYTES, _FRAMES = 512 << 20, 200_000
_lock = threading.Lock()


def session(work: Callable[[Solver], T], seconds: float, shortcuts: bool = True) -> T:
    result: Future[T] = Future()
    solver = Solver(seconds)

    def run() -> None:
        with _lock:
            frames, thresholds = sys.getrecursionlimit(), gc.get_threshold()
            sys.setrecursionlimit(_FRAMES)
            gc.set_threshold(200_000)  # Terms live until the proof ends, so collecting frees nothing.
            restart(shortcuts)
            try:
                result.set_result(work(solver))
            except BaseException as error:
                result.set_exception(error)
            finally:
                restart()
                gc.set_threshold(*thresholds)
                sys.setrecursionlimit(frames)

    previous = threading.stack_size(_STACK_BYTES)
    try:
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
    finally:
        threading.stack_size(previous)
    try:
        thread.join()
    finally:
        solver.deadline = 0  # An interrupted caller leaves no proof running.
    return result.result()
