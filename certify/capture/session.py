"""Starts a capture in this process. Each library is hooked when the program imports it."""

from __future__ import annotations

import atexit
import ctypes
import json
import math
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from certify.capture import inductor, unseen
from certify.capture.patches import Patches, fronted, keep_from_dynamo
from certify.capture.recorder import Recorder, is_users, span_at
from certify.capture.spool import Spool
from certify.spec.captures import Record
from certify.spec.span import NOWHERE, Span
from certify.spec.targets import DEFAULT_TARGET

if TYPE_CHECKING:
    from certify.capture.flow import Flow

VARIABLE = "CERTIFY_CAPTURE"
STARTUP = Path(__file__).with_name("startup")
SUFFIX = ".launches"


@dataclass(frozen=True)
class Settings:
    folder: str
    """Each process writes its records there."""
    builds: str
    arch: str | None = None
    """The target to pretend. With none, a real GPU is used if there is one."""
    dynamic: bool = False

    def encoded(self) -> str:
        return json.dumps(asdict(self))


def has_gpu() -> bool:
    """Asks NVIDIA's management library, which unlike the driver leaves a process free to fork."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    with suppress(OSError):
        library, count = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1"), ctypes.c_uint()
        return bool(
            not library.nvmlInit_v2() and not library.nvmlDeviceGetCount_v2(ctypes.byref(count)) and count.value
        )
    return False


class Session(Patches):
    def __init__(self, write: Callable[[Record], None], settings: Settings, pretends: bool = False) -> None:
        super().__init__()
        pretends = pretends or settings.dynamic or settings.arch is not None or not has_gpu()
        self.recorder = Recorder(write, (settings.arch or DEFAULT_TARGET) if pretends else None)
        self.recorder.guesses_sizes = settings.dynamic
        self.flow: Flow | None = None
        self._settings = settings
        _active.append(self)
        self.callback(_active.remove, self)
        self.callback(self.recorder.close)
        self.on_import("torch", self._torch)
        self._hook("triton", "triton_launches", lambda _: ())
        self._hook("torch.utils.cpp_extension", "extensions.loading", lambda module: (Path(settings.builds), module))
        if not pretends:
            inductor.capture(self.recorder, self)
            unseen.watch(self.recorder, self)
            self._hook("cupy", "cupy_launches", lambda module: (module,))
        elif "cupy" not in sys.modules:
            self.provide("cupy", lambda: import_module("certify.capture.cupy_launches").StandIn(self.recorder))

    def _hook(self, library: str, own: str, more: Callable[[Any], tuple[object, ...]]) -> None:
        self.on_import(
            library, lambda module: import_module(f"certify.capture.{own}").capture(self.recorder, self, *more(module))
        )

    def _torch(self, _module: object) -> None:
        keep_from_dynamo(fronted(print, print))
        if not self.recorder.arch:
            import_module("certify.capture.freshness").watch(self)
            return
        from certify.capture import compiling, device

        if self._settings.dynamic:
            from certify.capture.sizes import Sizes

            self.recorder.sizes = Sizes()
            self.wrap(math, "sqrt", lambda sqrt, x: x.__sym_sqrt__() if hasattr(x, "__sym_sqrt__") else sqrt(x))
        compiling.capture(self.recorder, self)
        self.flow = device.pretend(self.recorder, self)


_active: list[Session] = []


def current() -> Session | None:
    return _active[-1] if _active else None


def users_line(traceback: TracebackType | None) -> Span:
    span = NOWHERE
    while traceback:
        if is_users(traceback.tb_frame):
            span = span_at(traceback.tb_frame.f_code.co_filename, traceback.tb_lineno)
        traceback = traceback.tb_next
    return span


def spooled(settings: Settings) -> Callable[[Record], None]:
    """Writes to a file of this process's own, which is made for the first record."""
    spools: dict[int, Spool] = {}

    def write(record: Record) -> None:
        if os.getpid() not in spools:
            handle, _ = tempfile.mkstemp(SUFFIX, f"{os.getpid():010}-", settings.folder)
            spools[os.getpid()] = Spool(os.fdopen(handle, "wb"))
        spools[os.getpid()].write(record)

    return write


def start_from_environment() -> None:
    """For the whole life of a traced process."""
    settings = Settings(**json.loads(os.environ[VARIABLE]))
    session = Session(spooled(settings), settings)
    atexit.register(session.recorder.close)
    os.register_at_fork(after_in_child=session.recorder.restart)
