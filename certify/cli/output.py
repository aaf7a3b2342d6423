"""Writes to the terminal, to pipes and to files."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import click

from certify.api.files import write_whole
from certify.diagnostics.errors import InputError
from certify.spec.span import Span

STANDARD_OUTPUT = Path("-")


def say(text: str) -> None:
    """A line on standard error."""
    with suppress(OSError):
        _echo(text + "\n", sys.stderr)


def show(text: str, path: Path | None = None) -> None:
    """A command's result, in a file or on standard output. A reader that has gone away is no error."""
    if path is not None and path != STANDARD_OUTPUT:
        write_whole(path, click.unstyle(text).encode(errors="backslashreplace"))
        return
    _to_standard_output(text)


def show_bytes(data: bytes, path: Path | None) -> None:
    if path is None or path == STANDARD_OUTPUT:
        _to_standard_output(data)
    else:
        write_whole(path, data)


def _to_standard_output(result: str | bytes) -> None:
    try:
        _echo(result, sys.stdout)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise InputError(f"cannot write to standard output: {error.strerror}") from None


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
    try:
        click.echo(text, stream, nl=False, color=colour)
    except OSError:
        # Python would try again to flush the stream as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
