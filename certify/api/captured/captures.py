"""Runs the user's Python in a process of its own, and gathers what was captured there."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from certify.api.checks import cache
from certify.api.checks.process import OWN_VARIABLES
from certify.capture import spool
from certify.capture.session import STARTUP, SUFFIX, VARIABLE, Settings
from certify.diagnostics.errors import InputError
from certify.front.source import read_bytes
from certify.spec.captures import Assumption, Contents, Extremes, Gap, Launch, Program, Record, Reuse
from certify.spec.span import Span

INSTALL = 'install them with `pip install ".[torch]"` in certify\'s checkout'


@dataclass
class Capture:
    launches: list[Launch] = field(default_factory=list)
    contents: dict[tuple[int, str], Extremes] = field(default_factory=dict)
    reuses: list[Reuse] = field(default_factory=list)
    assumptions: dict[str, None] = field(default_factory=dict)
    gaps: dict[Gap, None] = field(default_factory=dict)
    program: Program | None = None

    def add(self, records: Iterable[Record]) -> Capture:
        """Those of one process, which counts its launches from 0."""
        first = len(self.launches)
        for record in records:
            match record:
                case Launch():
                    self.launches.append(record)
                case Contents(number, name, seen):
                    self.contents[first + number, name] = seen | self.contents.get((first + number, name), seen)
                case Reuse(number, _, later):
                    self.reuses.append(
                        replace(record, launch=first + number, later=later and (first + later[0], later[1]))
                    )
                case Assumption():
                    self.assumptions[record.text] = None
                case Gap():
                    self.gaps[record] = None
                case Program():
                    self.program = record
        return self


@contextmanager
def scratch_settings(arch: str | None, dynamic: bool, keeps_builds: bool) -> Iterator[Settings]:
    with TemporaryDirectory(prefix="certify-") as folder:
        yield Settings(
            folder, os.path.abspath(cache.folder() / "extensions" if keeps_builds else folder), arch, dynamic
        )


def gathered(settings: Settings) -> Capture:
    capture = Capture()
    for path in sorted(Path(settings.folder).glob(f"*{SUFFIX}")):
        with path.open("rb") as file:
            capture.add(spool.read(file))
    for path in sorted(Path(settings.folder).glob("*.unseen")):
        message = f"{path.read_text(encoding='utf-8')} cannot import certify, so its launches were not captured"
        capture.add([Gap(message, hint="install certify in the program's environment")])
    return capture


def variables_for(settings: Settings) -> dict[str, str]:
    """With these in its environment, a Python captures its launches from its start."""
    folders = os.pathsep.join(filter(None, (str(STARTUP), os.environ.get("PYTHONPATH"))))
    return {VARIABLE: settings.encoded(), "PYTHONPATH": folders}


def traced(command: Sequence[str], settings: Settings, to_stderr: bool) -> tuple[Capture, int]:
    """With the command's exit status, or minus the signal that ended it. Ctrl-C is the command's to answer."""
    variables = _users_environment() | variables_for(settings)
    previous = (
        signal.signal(signal.SIGINT, lambda *_: None)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN
        else signal.SIG_IGN
    )
    try:
        status = subprocess.run(command, env=variables, stdout=2 if to_stderr else None).returncode
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    finally:
        signal.signal(signal.SIGINT, previous)
    return gathered(settings), status


def solved(solution: str, problem: str, settings: Settings) -> Capture:
    """What the two files print goes to standard error. Raises InputError."""
    for file in (solution, problem):
        read_bytes(Path(file))
    if not find_spec("torch"):
        raise InputError("--reference needs PyTorch and Triton, which are not here", hint=INSTALL)
    command = [sys.executable, "-P", "-m", "certify.capture", settings.encoded(), problem, solution]
    status = subprocess.run(command, env=_users_environment(), stdin=subprocess.DEVNULL, stdout=2).returncode
    capture = gathered(settings)
    if not (capture.program or capture.gaps):
        hint = "C++ host code may have read through a pointer to the GPU's memory" * (status == -signal.SIGSEGV)
        capture.gaps[Gap(f"the code ended its process ({ending(status)})", Span(solution), hint)] = None
    return capture


def ending(status: int) -> str:
    return f"exit status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"


def _users_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in (*OWN_VARIABLES, VARIABLE)}
