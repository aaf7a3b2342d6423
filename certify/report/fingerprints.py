"""The hash by which GitHub's code scanning follows a line from commit to commit: SARIF's `primaryLocationLineHash`.

GitHub's upload action computes it too, and warns of every result that has another value.
"""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from functools import reduce
from pathlib import Path

_WINDOW = 100
_END = "\uffff"


class LineHashes:
    """A line's hash is a polynomial in the next 100 UTF-16 code units, blanks apart, and a count of equal ones."""

    def __init__(self, file: str) -> None:
        self._windows: list[bytes] = []
        with suppress(OSError):
            if os.path.isfile(file):
                text = Path(file).read_text(encoding="utf-8", errors="replace").replace(" ", "").replace("\t", "")
                units, start = (text + _END + "\0" * _WINDOW).encode("utf-16-le"), 0
                for line in text.split("\n"):
                    self._windows.append(units[start : start + 2 * _WINDOW])
                    start += len(f"{line}\n".encode("utf-16-le"))

    def at(self, line: int) -> str | None:
        """None if there is no such line, or no such file."""
        if line > len(self._windows):
            return None
        window = self._windows[line - 1]
        value = reduce(lambda total, unit: (37 * total + unit) % 2**64, struct.unpack(f"<{_WINDOW}H", window))
        return f"{value:x}:{self._windows[:line].count(window)}"
