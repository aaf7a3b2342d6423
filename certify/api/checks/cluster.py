"""Proves kernels on a Dask cluster. They are read here, so its workers need neither the files nor a compiler."""

from __future__ import annotations

import logging
import pickle
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from certify.api.checks import fingerprint
from certify.api.checks.checking import failed, undecided
from certify.api.checks.tasks import Finished, Task, after_reading, check_kernels, free_last_proof, lost, read_task
from certify.api.checks.workers import Died, as_finished, cores
from certify.diagnostics.errors import InputError
from certify.diagnostics.verdicts import Finding
from certify.front.inputs import Inputs
from certify.report.model import Report
from certify.spec.records import record

_SECONDS_TO_CONNECT, _SECONDS_WITHOUT_WORKERS = 10, 60
_AHEAD = 4
"""How many files are sent for each of the cluster's threads."""
_one_proof_at_a_time = threading.Lock()


@record
class _Parcel:
    kernels: bytes
    seen: Inputs


class _OtherCodeError(Exception):
    """A worker has other code than the client, so its verdicts are not the client's to report or to cache."""


def on_cluster(tasks: Mapping[int, Task], jobs: int | None, address: str) -> Finished:
    with _connect(address) as client, closing(as_finished(_pack, tasks, jobs or cores())) as parcels:
        flight = _Flight(client, tasks)
        for position, parcel in parcels:
            if isinstance(parcel, _Parcel):
                yield from flight.send(position, parcel)
            else:
                yield position, lost(tasks[position].source, None, parcel.how) if isinstance(parcel, Died) else parcel
        yield from flight.collect(0)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask", hint="it comes with certify's `dask` extra") from None
    for log in ("distributed", "distributed.client"):
        logging.getLogger(log).setLevel(logging.CRITICAL)  # What matters of it is in the report.
    try:
        return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, TypeError, ImportError) as error:
        hint = "give the address that `dask scheduler` printed, such as tcp://127.0.0.1:8786"
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}", hint=hint) from None


class _Flight:
    """The files that are on the cluster. Dask itself repeats the work of a worker that is lost."""

    def __init__(self, client: Any, tasks: Mapping[int, Task]) -> None:
        self.client, self.tasks = client, tasks
        self.sent: dict[Any, tuple[int, Inputs]] = {}
        self.done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.threads = 0
        self.asked, self.staffed = -float("inf"), time.monotonic()
        self.trouble = ""
        """Why nothing more can be expected of the cluster."""

    def send(self, position: int, parcel: _Parcel) -> Iterator[tuple[int, Report]]:
        task = self.tasks[position]
        self._look()
        if self.trouble:
            yield position, self._abandoned(position)
            return
        future = self.client.submit(_prove, parcel.kernels, _code(), pure=False)
        self.sent[future] = position, replace(parcel.seen, unsaved={}) if task.slot else Inputs()
        future.add_done_callback(self.done.put)
        yield from self.collect(_AHEAD * max(self.threads, 1))

    def collect(self, most: int) -> Iterator[tuple[int, Report]]:
        """Whatever is finished, and enough more to leave at `most` so many."""
        while self.sent and (len(self.sent) > most or not self.done.empty()):
            try:
                future = self.done.get(timeout=1)
            except queue.Empty:
                self._look()
                while self.trouble and self.sent:
                    position, _ = self.sent.popitem()[1]
                    yield position, self._abandoned(position)
                continue
            if future in self.sent and (report := self._report(future)):
                yield self.sent.pop(future)[0], report

    def _report(self, future: Any) -> Report | None:
        """None if the result went down with its worker, and is being made again."""
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        position, seen = self.sent[future]
        task = self.tasks[position]
        try:
            report: Report = pickle.loads(future.result(timeout=_SECONDS_TO_CONNECT))
        except KilledWorker:
            return lost(task.source, None, "on each worker that Dask gave it to")
        except (_OtherCodeError, ImportError) as error:
            hint = "install the same certify, Python, z3, lark and NumPy on every worker"
            raise InputError(f"a worker of the cluster cannot be used: {error}", hint=hint) from None
        except TimeoutError:
            future.add_done_callback(self.done.put)
            return None
        except (CancelledError, OSError):
            return self._abandoned(position)
        except Exception as error:
            return failed(task.source, None, error)
        if slot := after_reading(task, seen).slot:
            slot.put(seen, report)
        return report

    def _look(self) -> None:
        now = time.monotonic()
        if self.client.status != "running":
            self.trouble = "the connection to the scheduler was lost"
        if self.trouble or now - self.asked < 1:
            return
        try:
            self.asked, self.threads = now, sum(self.client.nthreads().values())
        except Exception:  # Dask has no one exception for a scheduler that is gone.
            self.trouble = "the connection to the scheduler was lost"
        if self.threads:
            self.staffed = now
        elif now - self.staffed > _SECONDS_WITHOUT_WORKERS:
            self.trouble = f"the cluster had no workers for {_SECONDS_WITHOUT_WORKERS} s"

    def _abandoned(self, position: int) -> Report:
        message = self.trouble or "the scheduler dropped this file's proof"
        return undecided(self.tasks[position].source, None, Finding(message, hint="run the command again"))


def _code() -> str:
    return f"certify {fingerprint.own_code()[:16]}, {fingerprint.libraries()}"


def _pack(task: Task) -> _Parcel | Report:
    read = read_task(task)
    if isinstance(read, Report):
        return read
    task = after_reading(task, read[1])
    try:
        return _Parcel(
            pickle.dumps((task.source, read[0], task.timeout, task.costs, task.z3_only, task.suggest)), read[1]
        )
    except RecursionError as error:
        return failed(task.source, None, error)


def _prove(kernels: bytes, code: str) -> bytes:
    if code != _code():
        raise _OtherCodeError(f"it has {_code()}, and this machine has {code}")
    arguments = pickle.loads(kernels)
    with _one_proof_at_a_time:  # Waiting for a turn must not count against the time limit.
        free_last_proof()
        return pickle.dumps(check_kernels(*arguments))
