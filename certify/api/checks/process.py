"""How a process of certify ends early: by Ctrl-C, for lack of memory, or because its parent is gone."""

from __future__ import annotations

import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from certify.diagnostics.memory import memory_limit

INTERRUPTED = 130
SECONDS_TO_TIDY_UP = 1.0
OWN_VARIABLES = {name: value for name, value in [("OPENBLAS_NUM_THREADS", "1")] if name not in os.environ}
"""Nothing here needs BLAS. Each of its threads takes tens of megabytes, and they double the time to import NumPy."""
_UNKNOWN = 3
_SECONDS_OF_ONE_PRESS = 1.0
"""`timeout` and wrappers pass on a signal that the whole group got, so it often comes twice."""
_pressed = -math.inf
_follower: int | None = None


def run(command: Callable[[], None]) -> None:
    """Runs a command that has the process to itself and ends in SystemExit."""
    # A shell's background job is meant to ignore Ctrl-C.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    sys.unraisablehook = _unraisable
    os.environ.update(OWN_VARIABLES)
    parent = os.getpid()
    receipt = _fork_under_watch() if memory_limit() < math.inf else None
    try:
        if receipt is not None:
            follow(parent)
        command()
    except SystemExit as end:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if receipt is not None:
            os.write(receipt, b"%d" % end.code if isinstance(end.code, int) else b"0")
        if end.code == INTERRUPTED:
            os._exit(INTERRUPTED)  # A proof's thread may still be inside Z3, which an orderly exit would unload.
        raise
    except Exception:
        raise_if_interrupted()
        if receipt is not None:
            os._exit(_UNKNOWN)
        raise


def raise_if_interrupted() -> None:
    """Libraries turn a KeyboardInterrupt into errors of their own, such as an ImportError, which may be caught."""
    if _pressed > -math.inf:
        raise KeyboardInterrupt


def _interrupt(*_: object) -> None:
    global _pressed
    if time.monotonic() - _pressed > _SECONDS_OF_ONE_PRESS:
        _pressed = time.monotonic()
        raise KeyboardInterrupt


def _unraisable(event: sys.UnraisableHookArgs) -> None:
    if event.exc_type is KeyboardInterrupt and os.name == "posix":
        # A finaliser swallowed it, so it is raised again in a moment.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
    elif _pressed == -math.inf and memory_limit() == math.inf:
        sys.__unraisablehook__(event)


def memory_hint() -> str:
    if (limit := memory_limit()) < math.inf:
        return f"`ulimit` allows it {limit / 2**20:.0f} MiB: raise that limit"
    return "fix some sizes with --set, or use fewer --jobs"


def _fork_under_watch() -> int:
    """Returns in a child, with a pipe for its exit status. The parent waits, and speaks if none comes.

    Native code that is refused memory ends the process. OpenBLAS does so with status 1, which would mean refuted.
    """
    ours, theirs = _pipe()
    if not (child := os.fork()):
        return theirs
    signal.signal(signal.SIGINT, lambda *_: os.kill(child, signal.SIGINT))
    ended = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.set_blocking(ours, False)
    with suppress(BlockingIOError):
        os._exit(int(os.read(ours, 16)))
    if ended == INTERRUPTED:
        os._exit(INTERRUPTED)
    with suppress(OSError):
        os.write(2, f"error: certify stopped, most likely out of memory\n  = hint: {memory_hint()}\n".encode())
    os._exit(_UNKNOWN)


def _pipe() -> tuple[int, int]:
    """Neither end takes the number of a standard stream that is closed."""
    import fcntl

    ends = os.pipe()
    read, write = (fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3) for end in ends)
    for end in ends:
        os.close(end)
    return read, write


def follow(parent: int) -> None:
    """From now on, SIGTERM or any death of the parent ends this process, and the compilers that it started."""
    import threading

    global _follower
    _follower = os.getpid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(SECONDS_TO_TIDY_UP)
        os._exit(1)

    signal.signal(signal.SIGTERM, _unwind)
    threading.Thread(target=watch, daemon=True).start()


def is_following() -> bool:
    """Then there is one more thread, which holds no lock."""
    return _follower == os.getpid()


def _unwind(*_: object) -> None:
    """Unwinding stops a compiler and removes its files. Whoever sent the signal kills a process that swallows it."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.unraisablehook = lambda _: None
    raise SystemExit(128 + signal.SIGTERM)
