"""Writes a file whole or not at all. Every file that certify leaves behind is written here."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from certify.diagnostics.errors import InputError
from certify.spec.span import Span


def write_whole(path: Path, data: bytes) -> None:
    """Afterwards a file holds all of the data or is as it was. Raises InputError."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A device or a pipe must not be replaced.
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise InputError(f"cannot write this file: {error.strerror}", Span(str(path))) from None


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".certify-{os.urandom(6).hex()}")
    try:
        draft.write_bytes(data)
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make this folder: {error.strerror}", Span(str(folder))) from None
