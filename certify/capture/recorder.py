"""Turns launches into records, each distinct one once, whichever library makes them."""

from __future__ import annotations

import linecache
import math
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from certify.capture.arrays import Allocation, Array, example
from certify.capture.contents import Watcher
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
        self._write, self._lock, self._watcher = write, threading.RLock(), Watcher(write)
        self._numbers: dict[object, int] = {}
        self._said: set[Record] = set()
        self._open: list[tuple[int, list[Allocation]]] | None = None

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
            self._open = made = list[tuple[int, list[Allocation]]]()
            try:
                yield
            finally:
                self._open = None
                self._finish(made)

    def launch(self, call: Call) -> None:
        with self.alternatives():
            arrays = [own for _, own in call.arguments if isinstance(own, Array)]
            allocations = list(dict.fromkeys(own.allocation for own in arrays))
            if self.guesses_sizes and self.sizes:
                self.sizes.fix(_constants(call))
            arguments = tuple(self._argument(name, own, arrays, allocations) for name, own in call.arguments)
            launch = call.grid, call.block, call.shared, arguments, call.cluster, call.cooperative
            # Symbolic sizes have no hash, and where values are followed no launch repeats another.
            key = (call.code, repr(launch) if self.sizes else launch) if self.nodes is None else object()
            if is_new := (number := self._numbers.get(key)) is None:
                number = self._numbers[key] = len(self._numbers)
                self._write(self._record(call, arguments, allocations))
            assert number is not None and self._open is not None
            self._open.append((number, allocations))
            for name, own in call.arguments:
                if isinstance(own, Array) and not own.state:
                    self._look_into(number, name, own, is_new)

    def changed(self, allocation: Allocation) -> None:
        """By PyTorch."""
        if allocation.filler and allocation.filler[0] is self:
            self._once(Reuse(*allocation.filler[1:], None))
        allocation.state, allocation.cells, allocation.extremes = "", None, None

    def finished(self, records: Sequence[Record]) -> list[Record]:
        """Where values are followed, every launch is for the sizes that take the whole of the host code's path."""
        path = self.sizes.path() if self.sizes and self.nodes is not None else None
        return [replace(own, path=path) if path and isinstance(own, Launch) else own for own in records]

    def restart(self) -> None:
        """In a forked process, whose records go to a file of their own."""
        self._lock, self._watcher = threading.RLock(), Watcher(self._write)
        self._numbers, self._said = {}, set()

    def close(self) -> None:
        self._watcher.flush()

    def _once(self, record: Record) -> None:
        with self._lock:
            if record not in self._said:
                self._said.add(record)
                self._write(record)

    def _argument(self, name: str, own: Any, arrays: Sequence[Array], allocations: list[Allocation]) -> Memory | Value:
        if not isinstance(own, Array):
            return Value(name, own[0], _NAN if isinstance(own[1], float) and math.isnan(own[1]) else own[1])
        offset = own.offset
        if self.nodes is None:  # Only the distances within an allocation matter.
            alike = [x for x in arrays if x.allocation is own.allocation]
            offset = (
                offset - min((x.offset for x in alike), key=example) if len({x.type for x in alike}) == 1 else offset
            )
        view = View(allocations.index(own.allocation), own.type, own.shape, own.strides, offset)
        return Memory(name, view, own.align, own.state, own.box, own.swizzle)

    def _record(self, call: Call, arguments: tuple[Memory | Value, ...], allocations: list[Allocation]) -> Launch:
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

    def _finish(self, made: Sequence[tuple[int, list[Allocation]]]) -> None:
        for number, allocations in made:
            for place, own in enumerate(allocations):
                if own.filler and own.filler[0] is self:
                    self._once(Reuse(*own.filler[1:], (number, place)))
        for place, own in enumerate(made[-1][1] if made else ()):
            if own.state == "fresh":
                own.filler = self, made[-1][0], place
            own.state, own.cells = "", None
            if self.nodes is not None and own.node is not None and own.node >= 0:
                before = self.nodes[own.node]
                own.node, numbers = len(self.nodes), tuple(number for number, _ in made)
                self.nodes.append(Node("written", before.type, before.shape, (numbers, place)))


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
