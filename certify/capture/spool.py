"""Writes records to a file one at a time, so that a crash loses none, and reads them back."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import IO, Any

from certify.spec.captures import Record


class Spool(pickle.Pickler):
    """A symbolic size is written as an expression, in its plainest form at that time."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, protocol=4)
        self._file = file

    def write(self, record: Record) -> None:
        self.dump(record)
        self._file.flush()

    def reducer_override(self, value: Any) -> Any:
        if type(value).__name__ not in ("SymInt", "SymFloat", "SymBool"):
            return NotImplemented
        from certify.capture.sizes import plain

        return _itself, (plain(value),)


def _itself(value: object) -> object:
    return value


def read(file: IO[bytes]) -> Iterator[Record]:
    """Up to the last whole record."""
    reader = pickle.Unpickler(file)
    try:
        while True:
            yield reader.load()
    except (EOFError, pickle.UnpicklingError):
        return
