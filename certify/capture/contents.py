"""Finds the extremes of the integer arrays that launches are given on a GPU, and seldom waits for it to."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from certify.spec.captures import Contents, Extremes, Record

_BATCH = 512


class Watcher:
    def __init__(self, write: Callable[[Record], None]) -> None:
        self._write = write
        self._known: dict[tuple[int, str], Extremes] = {}
        self._pending: dict[tuple[int, str], list[tuple[Any, Any, Any]]] = {}
        self._count = 0

    def watch(self, launch: int, name: str, array: Any, is_new: bool) -> None:
        is_tensor = hasattr(array, "is_cuda")
        if 0 in array.shape or (is_tensor and sys.modules["torch"].cuda.is_current_stream_capturing()):
            return
        with suppress(RuntimeError, NotImplementedError):  # PyTorch does not order every type of integer.
            least, greatest = array.aminmax() if is_tensor else (array.min(), array.max())
            second = sys.modules["torch" if is_tensor else "cupy"].where(array == least, greatest, array).min()
            self._pending.setdefault((launch, name), []).append((least, second, greatest))
            self._count += 1
        if is_new or self._count >= _BATCH:
            self.flush()

    def flush(self) -> None:
        pending, self._pending, self._count = self._pending, {}, 0
        for key, rows in pending.items():
            library = sys.modules["torch" if hasattr(rows[0][0], "is_cuda") else "cupy"]
            with suppress(RuntimeError):  # A kernel may have ended the GPU's context, which the program will hear of.
                for row in set(
                    zip(*(library.stack(column).tolist() for column in zip(*rows, strict=True)), strict=True)
                ):
                    known = self._known.get(key)
                    if (wider := Extremes(*row) | (known or Extremes(*row))) != known:
                        self._known[key] = wider
                        self._write(Contents(*key, wider))
