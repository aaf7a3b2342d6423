"""Finds the extremes of the integer arrays that launches are given on a GPU, and seldom waits for it to."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from certify.capture.arrays import allocation_of
from certify.spec.captures import Contents, Extremes, Record

_MOST_COPIES, _MOST_BYTES = 1024, 16 << 20


class Watcher:
    """It keeps copies, which cost one operation each, and looks at many together."""

    def __init__(self, write: Callable[[Record], None]) -> None:
        self._write = write
        self._known: dict[tuple[int, str], Extremes] = {}
        self._pending: dict[tuple[int, str, object], list[Any]] = {}
        self._count = self._bytes = 0

    def watch(self, launch: int, name: str, array: Any, is_new: bool) -> None:
        is_tensor = hasattr(array, "is_cuda")
        if 0 in array.shape or (is_tensor and self._is_skipped(array, (self, launch, name))):
            return
        is_large = array.nbytes > _MOST_BYTES
        copy = array if is_large or is_new else array.clone() if is_tensor else array.copy()
        self._pending.setdefault((launch, name, array.device if is_tensor else array.device.id), []).append(copy)
        self._count, self._bytes = self._count + 1, self._bytes + array.nbytes
        if is_new or self._count >= _MOST_COPIES or self._bytes > _MOST_BYTES:
            self.flush()

    def _is_skipped(self, tensor: Any, use: object) -> bool:
        """While a CUDA graph is made nothing may run. Weights go unchanged to the same launch again and again."""
        if sys.modules["torch"].cuda.is_current_stream_capturing():
            return True
        own, now = allocation_of(tensor), None if tensor.is_inference() else (use, tensor.data_ptr(), tensor._version)
        before, own.looked_at = own.looked_at, now
        return now is not None and before == now

    def flush(self) -> None:
        pending, self._pending, self._count, self._bytes = self._pending, {}, 0, 0
        for (launch, name, device), copies in pending.items():
            # A kernel may have ended the GPU's context, which the program will hear of, and PyTorch does not order
            # every type of integer.
            with suppress(RuntimeError):
                seen, known = _extremes(copies, device), self._known.get((launch, name))
                if (wider := seen | (known or seen)) != known:
                    self._known[launch, name] = wider
                    self._write(Contents(launch, name, wider))


def _extremes(copies: list[Any], device: Any) -> Extremes:
    """The copies may have been made on any stream."""
    is_tensor = hasattr(copies[0], "is_cuda")
    library = sys.modules["torch" if is_tensor else "cupy"]
    library.cuda.synchronize(device) if is_tensor else library.cuda.Device(device).synchronize()
    cells = library.stack(copies) if copies[1:] else copies[0]
    least, greatest = cells.min(), cells.max()
    return Extremes(int(least), int(library.where(cells == least, greatest, cells).min()), int(greatest))
