"""Turns launches into records, each distinct one once, whichever library makes them."""

from __future__ import annotations

import linecache
import math
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from certify.capture.arrays import Allocation, Array, example
from certify.capture.contents import Watcher
from certify.capture.fingerprints import fingerprint
from certify.spec.captures import Assumption, Code, Contents, Gap, Launch, Memory, Node, Record, Reuse, Value, View
from certify.spec.span import NOWHERE, Span

if TYPE_CHECKING:
    from types import FrameType

    from certify.capture.sizes import Sizes

_OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = sysconfig.get_path("stdlib")
_LIBRARIES = ("torch", "triton", "cupy", "_pytest", "pluggy")


class Call(NamedTuple):
    """A launch as a library sees it. An argument is a name with an array, or with a type and a value."""

    code: Code
    grid: tuple[Any, ...]
    block: tuple[Any, ...]
    shared: Any
    arguments: tuple[tuple[str, Array | tuple[str, Any]], ...]
    cluster: tuple[int, ...] = ()
    cooperative: bool = False
    hinted: tuple[Any, ...] = ()
    large_shared: bool = True


class Recorder:
    def __init__(self, write: Callable[[Record], None], arch: str | None, sizes: Sizes | None = None) -> None:
        self.arch = arch
        """The target that is pretended. None on a real GPU."""
        self.sizes = sizes
        self.nodes: list[Node] | None = None
        """The flow of values, if that is followed."""
        self.guesses_sizes = False
        """No function's arguments say which sizes are dynamic."""
        self.caveat = ""
        """The hint for whatever goes wrong."""
        self._write = write
        self._open: dict[int, list[Allocation]] | None
        self.heard = 0
        """How often `launch_on_a_gpu` was called."""
        self.restart()

    def assume(self, text: str) -> None:
        self._once(Assumption(text))

    def gap(self, message: str, hint: str = "", span: Span | None = None, invalid: bool = False) -> None:
        self._once(Gap(message, span or site(), hint, invalid))

    @contextmanager
    def guarded(self, what: str) -> Iterator[None]:
        """A launch that cannot be described must not stop the program, and must not be forgotten."""
        try:
            yield
        except Exception as error:
            if sys.flags.dev_mode:
                sys.excepthook(type(error), error, error.__traceback__)
            self.gap(f"a launch of {what} was not captured: {error}", self.caveat)

    @contextmanager
    def alternatives(self) -> Iterator[None]:
        """Of the launches made inside, any one may be the one that runs."""
        with self._lock:
            if self._open is not None:
                yield
                return
            self._open = made = dict[int, list[Allocation]]()
            try:
                yield
            finally:
                self._open = None
                self._finish(made)

    @contextmanager
    def rehearsal(self) -> Iterator[Sequence[Launch]]:
        """Of what happens inside, only the gaps are recorded. It must come last. Gives all the launches."""
        write = self._write
        self._write = lambda record: write(record) if isinstance(record, Gap) else None
        try:
            yield self._launches
        finally:
            self._write = write

    def tuned(self, restored: Collection[str], zeroed: Collection[str]) -> None:
        """A tuner times the launches that are open by running each many times. That must change no result."""
        from certify.front.captured.drafts import draft

        for launch in (self._launches[number] for number in self._open or () if self.nodes is not None):
            for own in draft(launch).regions.values():
                name, hint = own.memory.name, "name it in `restore_value`"
                if own.is_read and name in zeroed and own.memory.state != "zeroed":
                    self.gap(
                        f"the tuner of `{launch.code.name}` zeroes `{name}`, but only in a call in which it tunes", hint
                    )
                elif own.is_read and own.is_written and own.direction != "out" and name not in (*restored, *zeroed):
                    self.gap(
                        f"the tuner runs `{launch.code.name}` many times, and each run changes `{name}` again", hint
                    )

    def launch_on_a_gpu(self, kernel: object, args: Iterable[Any], record: Callable[[], int | None]) -> None:
        """`kernel` and `args` settle all that `record` passes to `launch`, so it is called only for new ones."""
        with self._lock:
            self.heard += 1
            if self.arch or self._open is not None or (seen := fingerprint(args)) is None:
                record()
            elif (known := self._repeats.get((kernel, seen[0]))) is not None:
                number, tables = known
                for place, own in seen[2]:
                    own.state, own.fillers = "", ((self._token, number, place),)
                for at, name in tables:
                    self._watcher.watch(number, name, seen[1][at], False)
            elif (made := record()) is not None:
                pointers = enumerate(own for own in self._launches[made].arguments if isinstance(own, Memory))
                tables = [(at, own.name) for at, own in pointers if own.view.type[0] in "iu" and not own.state]
                self._repeats[kernel, seen[0]] = made, [own for own in tables if own[0] < len(seen[1])]

    def launch(self, call: Call) -> int:
        """Returns its number."""
        with self._lock:
            if self.guesses_sizes and self.sizes:
                self.sizes.fix(_constants(call))
            allocations, arguments = self._arguments(call)
            launch = call.grid, call.block, call.shared, arguments, call.cluster, call.cooperative, call.large_shared
            # Symbolic sizes have no hash, and where values are followed no launch repeats another.
            key = (call.code, repr(launch) if self.sizes else launch) if self.nodes is None else object()
            if is_new := (number := self._numbers.get(key)) is None:
                self._write(record := self._record(call, arguments, allocations))
                self._numbers[key] = number = len(self._launches)
                self._launches.append(record)
            assert number is not None
            for name, own in call.arguments:
                if isinstance(own, Array) and not own.state:
                    self._look_into(number, name, own, is_new)
            if self._open is None:
                self._finish({number: allocations})
            else:
                self._open[number] = allocations
            return number

    def changed(self, allocation: Allocation, is_read: bool) -> None:
        """By PyTorch. An operation that reads the cells which it writes does not fill what a launch left out."""
        for token, *filler in () if is_read else allocation.fillers:
            if token is self._token:
                self._once(Reuse(filler[0], filler[1], None))
        allocation.state, allocation.cells, allocation.extremes = "", None, None

    def finished(self, records: Sequence[Record]) -> list[Record]:
        """Where values are followed, every launch is for the sizes that take the whole of the host code's path."""
        path = self.sizes.path() if self.sizes and self.nodes is not None else None
        return [replace(own, path=path) if path and isinstance(own, Launch) else own for own in records]

    def restart(self) -> None:
        """A forked process does, since its records go to a file of their own."""
        self._lock, self._watcher, self._token = threading.RLock(), Watcher(self._write), object()
        self._numbers: dict[object, int] = {}
        self._repeats: dict[object, tuple[int, list[tuple[int, str]]]] = {}
        self._launches: list[Launch] = []
        self._said: set[Record] = set()
        self._reuses: set[tuple[int, ...]] = set()
        self._open = None

    def close(self) -> None:
        with self._lock:
            self._watcher.flush()

    def _once(self, record: Record) -> None:
        with self._lock:
            if record not in self._said:
                self._said.add(record)
                self._write(record)

    def _arguments(self, call: Call) -> tuple[list[Allocation], tuple[tuple[Any, ...], ...]]:
        """Plain tuples, since this is done for every launch. Only the distances within an allocation matter."""
        places: dict[Allocation, int] = {}
        first: dict[Allocation, Array | None] = {}
        for _, own in call.arguments:
            if isinstance(own, Array):
                if (lowest := first.setdefault(own.allocation, own)) is own:
                    places[own.allocation] = len(places)
                elif lowest is None or lowest.type != own.type:
                    first[own.allocation] = None
                elif example(own.offset) < example(lowest.offset):
                    first[own.allocation] = own
        rows: list[tuple[Any, ...]] = []
        for name, own in call.arguments:
            if isinstance(own, Array):
                start = lowest.offset if self.nodes is None and (lowest := first[own.allocation]) else 0
                view = places[own.allocation], own.type, own.shape, own.strides, own.offset - start
                rows.append((name, view, own.align, own.state, own.box, own.swizzle))
            else:
                rows.append((name, own[0], _NAN if isinstance(own[1], float) and math.isnan(own[1]) else own[1]))
        return list(places), tuple(rows)

    def _record(self, call: Call, rows: Sequence[tuple[Any, ...]], allocations: list[Allocation]) -> Launch:
        arguments = tuple(
            Memory(row[0], View(*row[1]), *row[2:]) if isinstance(row[1], tuple) else Value(*row) for row in rows
        )
        launch = Launch(*call[:4], arguments, site(), call.cluster, call.cooperative, call.hinted, call.large_shared)
        if self.nodes is not None:
            return replace(launch, before=tuple(self._node(own) for own in allocations))
        return replace(launch, path=self.sizes.path()) if self.sizes else launch

    def _node(self, allocation: Allocation) -> int:
        if allocation.node is None:
            raise ValueError("it is given memory whose contents are not known")
        return allocation.node

    def _look_into(self, number: int, name: str, array: Array, is_new: bool) -> None:
        if array.allocation.extremes:
            self._once(Contents(number, name, array.allocation.extremes))
        elif array.data is not None:
            self._watcher.watch(number, name, array.data, is_new)

    def _finish(self, made: Mapping[int, list[Allocation]]) -> None:
        fillers: dict[Allocation, list[tuple[object, int, int]]] = {}
        for number, allocations in made.items():
            for place, own in enumerate(allocations):
                for token, launch, allocation in own.fillers:
                    if token is self._token and (launch, allocation, number, place) not in self._reuses:
                        self._reuses.add((launch, allocation, number, place))
                        self._write(Reuse(launch, allocation, (number, place)))
                fillers.setdefault(own, []).append((self._token, number, place))
                if own.extremes and self._may_write(number, place):
                    own.extremes = None
        for own, launches in fillers.items():
            if own.state == "fresh":
                own.fillers = tuple(launches)
            own.state, own.cells = "", None
            if self.nodes is not None and own.node is not None and own.node >= 0:
                before, numbers = self.nodes[own.node], tuple(number for _, number, _ in launches)
                own.node = len(self.nodes)
                self.nodes.append(Node("written", before.type, before.shape, (numbers, launches[-1][2])))

    def _may_write(self, number: int, place: int) -> bool:
        from certify.front.captured.drafts import written

        return place in written(self._launches[number])


_NAN = float("nan")
"""One object, so that two launches with it are equal."""


def _constants(call: Call) -> set[int]:
    """A size that also stands in a launch as a plain number is one that the program does not vary."""
    numbers = [size for _, own in call.arguments for size in (own.shape if isinstance(own, Array) else own[1:])]
    return {size for size in (*numbers, *call.grid) if type(size) is int}


def site() -> Span:
    """The innermost line of the program itself."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if is_users(frame):
            return span_at(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return NOWHERE


def is_users(frame: FrameType) -> bool:
    file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
    is_standard = file.startswith(_STANDARD) and "site-packages" not in file
    return not (package in _LIBRARIES or file.startswith((_OWN, "<")) or is_standard)


def span_at(file: str, line: int) -> Span:
    return Span(os.path.abspath(file), line, text=linecache.getline(file, line).rstrip("\r\n"))
