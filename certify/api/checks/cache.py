"""Keeps each file's report on disk, with the facts about the file system that it rests on."""

from __future__ import annotations

import io
import os
import pickle
import sys
from contextlib import suppress
from dataclasses import is_dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from certify.api.checks import fingerprint
from certify.api.checks.sources import Source
from certify.api.files import write_whole
from certify.diagnostics.errors import InputError
from certify.diagnostics.memory import memory_limit
from certify.front.inputs import Facts, Inputs, observe, still_hold
from certify.report.model import Report
from certify.spec.records import record

if TYPE_CHECKING:
    from certify.front.loader import LoadOptions

_MOST_IN_A_FOLDER = 256
_CHECKSUM_BYTES = 32
_RECORDS = ("certify.diagnostics.verdicts", "certify.diagnostics.costs", "certify.report.", "certify.spec.")


@record
class Slot:
    """Where the report of one file under one set of options is kept. A cache that cannot be used is just empty."""

    path: Path
    timeout: float

    @property
    def unfinished(self) -> Slot:
        """Where an interrupted run leaves the reports of the file's first kernels."""
        return replace(self, path=self.path.with_suffix(".unfinished"))

    def get(self, known: Facts | None = None) -> Report | None:
        """`known` are the facts from which the caller has already read the kernels."""
        try:
            data = self.path.read_bytes()
            payload = data[_CHECKSUM_BYTES:]
            if data[:_CHECKSUM_BYTES] != self._checksum(payload):
                return None
            facts, report = _Reader(io.BytesIO(payload)).load()
            if not (still_hold(facts) if known is None else facts == known):
                return None
            return Report(tuple(replace(entry, cached=True) for entry in report.entries))
        except Exception:  # A damaged pickle can raise anything.
            return None

    def put(self, inputs: Inputs, report: Report) -> None:
        # A check that broke down has no time, and one that ran out of time has used all of it.
        finished = all(0 < entry.result.seconds < self.timeout for entry in report.entries)
        if report.errors or not (finished and inputs.complete and still_hold(inputs.facts)):
            return
        with suppress(OSError, InputError, RecursionError):
            payload = pickle.dumps((inputs.facts, report))
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self.path, self._checksum(payload) + payload)
            prune(self.path.parent, _MOST_IN_A_FOLDER)

    def clear(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _checksum(self, payload: bytes) -> bytes:
        return sha256(self.path.name.encode() + payload).digest()


def slot(
    source: Source, options: LoadOptions, timeout: float, z3_only: bool = False, suggest: bool = False
) -> Slot | None:
    try:
        suffix = source.path.suffix.lower()
        is_cuda = suffix in (".cu", ".cuh")
        compilers = is_cuda and fingerprint.cuda_compiler(), (is_cuda or suffix == ".ptx") and fingerprint.assembler()
        tools = fingerprint.own_code(), fingerprint.libraries(), compilers
        limit = memory_limit()  # A solver that is refused memory answers "unknown".
        # The content is among the facts too. Here it lets the versions of a file on two branches both be kept.
        subject = os.getcwd(), source, observe("content", str(source.path)), options, float(timeout), z3_only, suggest
        key = sha256(ascii((tools, limit, subject)).encode()).hexdigest()
        return Slot(folder() / "verdicts" / key[:2] / key, timeout)
    except (OSError, RuntimeError, InputError):
        return None


def folder() -> Path:
    if chosen := os.environ.get("CERTIFY_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return (Path(base) if base else Path.home() / ".cache") / "certify"


class _Reader(pickle.Unpickler):
    """Builds the records of a report and nothing else, so that a cache from elsewhere runs no code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("fractions", "Fraction"):
            return super().find_class(module, name)
        if module.startswith(_RECORDS) and name.isidentifier():
            found = super().find_class(module, name)
            if isinstance(found, type) and is_dataclass(found):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a report")


def prune(shard: Path, most: int) -> None:
    names = os.listdir(shard)
    if len(names) > most:
        for name in sorted(names, key=lambda name: os.path.getmtime(shard / name))[: len(names) // 4]:
            os.unlink(shard / name)
