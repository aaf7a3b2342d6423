"""Writes to the terminal, to pipes and to files."""

from __future__ import annotations

import errno
import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import click

from certify.api.files import write_whole
from certify.diagnostics.errors import InputError
from certify.spec.span import Span

STANDARD_OUTPUT = Path("-")


class _Stream(io.FileIO):
    """Standard output or error. Once a write has failed it drops the rest, so that Python's last flush succeeds."""

    failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.failed else super().write(data)
        except OSError as error:
            self.failed = True
            if self.fileno() == 2 or isinstance(error, BrokenPipeError):
                return len(data)
            reason = "it is closed" if error.errno == errno.EBADF else error.strerror
            raise InputError(f"cannot write to standard output: {reason}") from None


def guard_streams() -> None:
    """Whoever writes to them, a lost result is an InputError, and a lost message or a reader that has left is none."""
    # A closed stream gets a stand-in that refuses writes. Otherwise the next file opened would take its number.
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    for number, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        if stream is None or (stream is getattr(sys, f"__{name}__") and os.name == "posix"):
            buffer = io.BufferedWriter(_Stream(number, "w", closefd=False))
            encoding = stream.encoding if stream else "utf-8"
            setattr(sys, name, io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True))


def say(text: str) -> None:
    """A line on standard error."""
    _echo(text + "\n", sys.stderr)


def show(text: str, path: Path | None = None) -> None:
    """A command's result, in a file or on standard output. A reader that has gone away is no error."""
    if path is not None and path != STANDARD_OUTPUT:
        write_whole(path, click.unstyle(text).encode(errors="backslashreplace"))
        return
    _echo(text, sys.stdout)


def show_bytes(data: bytes, path: Path | None) -> None:
    if path is None or path == STANDARD_OUTPUT:
        _echo(data, sys.stdout)
    else:
        write_whole(path, data)


def require_writable(path: Path | None, inputs: Iterable[Path]) -> None:
    """Refuses, before any work is done, an output that cannot be written or that would destroy an input."""
    if path is None or path == STANDARD_OUTPUT:
        return
    place = Span(str(path))
    if os.path.isdir(path):
        raise InputError("the output is a folder", place, "give the name of a file")
    if not os.path.isdir(path.parent):
        raise InputError(f"cannot write here: there is no folder {path.parent}", place)
    if os.path.exists(path) and any(os.path.exists(other) and path.samefile(other) for other in inputs):
        raise InputError("the output would overwrite an input", place, "give it another name")


def _echo(text: str | bytes, stream: TextIO) -> None:
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    encoding = stream.encoding or "utf-8"
    if isinstance(text, str):
        text = text.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(text, stream, nl=False, color=colour)
