"""Captures the launches of CuPy's `RawKernel` and `RawModule`. With no GPU, NumPy stands in for CuPy."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from certify.capture.arrays import PATTERN, Allocation, Array, alignment, of_tensor, type_name
from certify.capture.kernels import Kernel, Module
from certify.capture.patches import Patches
from certify.capture.recorder import Call, Recorder
from certify.front.cuda.rawkernel import compile_raw
from certify.front.toolchain.build import Build
from certify.spec.captures import Extremes, State

_MAKERS: dict[str, State] = {"empty": "fresh", "empty_like": "fresh", "zeros": "zeroed", "zeros_like": "zeroed"}
_NO_RESULTS = "no kernel ran, so the program took the same path as with their results"


class _Launcher:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._kernels: dict[object, Kernel] = {}
        self._allocations: dict[int, Allocation] = {}

    def marked(self, state: State, make: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        array = make(*args, **kwargs)
        if array.size and array.base is None:
            self._allocation(array).state = state
            if state == "fresh":
                array.ravel("A").view("u1")[...] = PATTERN
        return array

    def _allocation(self, array: Any) -> Allocation:
        owner = _owner(array)
        if id(owner) not in self._allocations:
            self._allocations[id(owner)] = Allocation()
            weakref.finalize(owner, self._allocations.pop, id(owner))
        return self._allocations[id(owner)]

    def _array(self, array: Any) -> Array:
        own, owner, width = self._allocation(array), _owner(array), array.itemsize
        if own.state and not (owner.ravel("A").view("u1") == (PATTERN if own.state == "fresh" else 0)).all():
            own.state = ""  # CuPy counts no changes.
        offset, is_integer = _address(array) - _address(owner), array.dtype.kind in "iu" and array.size
        if is_integer and isinstance(array, np.ndarray):
            values = np.unique(array).tolist()
            own.extremes = Extremes(values[0], values[min(1, len(values) - 1)], values[-1])
        strides, data = (
            tuple(step // width for step in array.strides),
            array if is_integer and not isinstance(array, np.ndarray) else None,
        )
        return Array(
            own, type_name(array.dtype), array.shape, strides, offset // width, alignment(offset), own.state, data
        )

    def _kernel(self, raw: Any, arch: str) -> Kernel:
        if (key := (raw.code, raw.name, tuple(raw.options), raw.backend)) not in self._kernels:
            if raw.code is None:
                raise ValueError("it was loaded from a file")
            compiled = compile_raw(raw, f"<cupy>/{raw.name.partition('<')[0]}.cu", Build(), arch)
            module = Module(compiled.ptx.text, [raw.code], compiled.assumptions)
            if (kernel := module.kernel(compiled.symbols.get(raw.name, raw.name))) is None:
                raise ValueError("its code has no such kernel")
            self._kernels[key] = kernel
        return self._kernels[key]

    def record(
        self, raw: Any, arch: str, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], shared: int
    ) -> None:
        with self._recorder.guarded(f"`{raw.name}`"):
            kernel, arrays, values = self._kernel(raw, arch), dict[int, Array](), []
            for arg in args:
                if hasattr(arg, "untyped_storage") or (hasattr(arg, "strides") and not isinstance(arg, np.generic)):
                    arrays[address := (len(arrays) + 1) << 56] = (
                        of_tensor(arg) if hasattr(arg, "is_cuda") else self._array(arg)
                    )
                    arg = np.uint64(address)
                values.append(np.asarray(0 if arg is None else arg).tobytes())
            arguments = kernel.arguments(values, arrays.get)
            call = Call(kernel.code, tuple(map(int, grid)), tuple(map(int, block)), int(shared or 0), arguments)
            self._recorder.launch(call._replace(cooperative=bool(getattr(raw, "enable_cooperative_groups", False))))


def _owner(array: Any) -> Any:
    while hasattr(array.base, "strides"):
        array = array.base
    return array


def _address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def capture(recorder: Recorder, patches: Patches, cupy: Any) -> None:
    launcher = _Launcher(recorder)

    class Watched:
        """CuPy's own classes cannot be changed, so this stands in front of a kernel."""

        def __init__(self, kernel: Any, described: Any = None) -> None:
            vars(self).update(_kernel=kernel, _described=described or kernel)

        def __getattr__(self, name: str) -> Any:
            return getattr(self._kernel, name)

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(self._kernel, name, value)

        def __call__(self, grid: Any, block: Any, args: Any, **options: Any) -> None:
            arch = f"sm_{cupy.cuda.Device().compute_capability}"
            launcher.record(self._described, arch, grid, block, args, options.get("shared_mem", 0))
            self._kernel(grid, block, args, **options)

    class RawModule(cupy.RawModule):
        def get_function(self, name: str) -> Watched:
            described = _Raw(self.code, name, self.options, self.backend, name_expressions=self.name_expressions)
            return Watched(super().get_function(name), described)

    patches.wrap(cupy, "RawKernel", lambda make, *args, **kwargs: Watched(make(*args, **kwargs)))
    patches.set(cupy, "RawModule", RawModule)
    for name, state in _MAKERS.items():
        patches.wrap(cupy, name, partial(launcher.marked, state))


class _Raw:
    """What `compile_raw` reads of a kernel."""

    def __init__(self, code: str, name: str, options: Sequence[str] = (), backend: str = "nvrtc", **state: Any) -> None:
        self.code, self.name, self.options, self.backend, self._state = code, name, tuple(options), backend, state
        self.enable_cooperative_groups = state.get("enable_cooperative_groups", False)

    def __getstate__(self) -> dict[str, Any]:
        return self._state


class _HostArray(np.ndarray[Any, Any]):
    def get(self, *_args: object, **_options: object) -> Any:
        return np.array(self)


class StandIn(ModuleType):
    """CuPy with no GPU: its arrays are NumPy's, and its kernels are recorded and do nothing."""

    def __init__(self, recorder: Recorder, inner: Any = np, launcher: _Launcher | None = None) -> None:
        super().__init__("cupy")
        self._recorder, self._inner, self._launcher = recorder, inner, launcher or _Launcher(recorder)
        idle = SimpleNamespace(synchronize=lambda: None, use=lambda: None)
        streams = SimpleNamespace(null=idle)
        runtime = SimpleNamespace(deviceSynchronize=lambda: None, getDeviceCount=lambda: 1)
        self.cuda = SimpleNamespace(
            Device=lambda *_: _Device(), Stream=streams, runtime=runtime, get_current_stream=lambda: idle
        )
        self.asnumpy, self.ndarray, self.is_stand_in = np.array, _HostArray, True

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._inner, name) if not name.startswith("__") else super().__getattribute__(name)
        if isinstance(found, ModuleType):
            return StandIn(self._recorder, found, self._launcher)
        if isinstance(found, type) or not callable(found):
            return found

        def on_host(*args: Any, **kwargs: Any) -> Any:
            is_draw = self._inner is np.random and name not in ("randint", "default_rng")
            dtype = kwargs.pop("dtype", None) if is_draw else None
            result = (
                self._launcher.marked(_MAKERS[name], found, *args, **kwargs)
                if name in _MAKERS
                else found(*args, **kwargs)
            )
            return (
                result.astype(dtype or result.dtype, copy=False).view(_HostArray)
                if isinstance(result, np.ndarray)
                else result
            )

        return on_host

    def RawKernel(self, *args: Any, **kwargs: Any) -> Callable[..., None]:
        raw = _Raw(*args, **kwargs)

        def launch(grid: Any, block: Any, args: Any, shared_mem: int = 0, **_options: object) -> None:
            self._recorder.assume(_NO_RESULTS)
            self._launcher.record(raw, self._recorder.arch or "", grid, block, args, shared_mem)

        return launch

    def RawModule(self, *, code: str, **options: Any) -> SimpleNamespace:
        return SimpleNamespace(get_function=lambda name: self.RawKernel(code, name, **options))


class _Device(nullcontext[None]):
    def synchronize(self) -> None:
        pass

    use = synchronize
