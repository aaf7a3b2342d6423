"""Captures Triton's launches, on a GPU or with a driver that only compiles."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import triton
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner, JITFunction, driver

from certify.capture.arrays import Allocation, Array, address_of, allocation_of, example, of_tensor
from certify.capture.patches import Patches, fronted
from certify.capture.recorder import Call, Recorder, span_at
from certify.spec.captures import Code
from certify.spec.span import NOWHERE
from certify.spec.targets import WARP, target

TESTED = ("3.6", "3.7", "3.8", "3.9")
_NAMES = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "fp64": "f64", "fp8e4nv": "e4m3", "fp8e5": "e5m2"}
_NAMES |= {"i1": "u8", "u1": "u8"}
_HINT, _UNHINTED = 16, 3
"""Triton compiles a kernel anew for integers that are multiples of the first, or are 1."""
_GENERAL = "Triton's code for sizes that are 1 or a multiple of 16 does what this code for any size does"
_PLUMBING = 9
"""The arguments of a launcher that come before the kernel's own."""


def capture(recorder: Recorder, patches: Patches) -> None:
    if ".".join(triton.__version__.split(".")[:2]) not in TESTED:
        recorder.caveat = (
            f"Triton {triton.__version__} is not among the releases that certify supports: {', '.join(TESTED)}"
        )
    with recorder.guarded("Triton"):
        hooks = _Hooks(recorder)
        patches.set(CompiledKernel, "run", property(partial(hooks.launcher, CompiledKernel.run.fget)))
        patches.wrap(Autotuner, "run", hooks.each_configuration if recorder.arch else hooks.tuning)
        if recorder.arch:
            patches.set(driver, "_active", _Driver(recorder))
            patches.wrap(JITFunction, "run", hooks.compile_only)
            patches.wrap(triton.next_power_of_2, "fn", _next_power_of_2)
        patches.on_import("triton.runtime.interpreter", partial(_watch_interpreter, recorder, patches))


def _watch_interpreter(recorder: Recorder, patches: Patches, module: Any) -> None:
    def run(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        recorder.gap("Triton's interpreter ran this kernel, so there is no PTX to prove", "unset TRITON_INTERPRET")
        return original(*args, **options)

    patches.wrap(module.InterpretedFunction, "run", run)


def _next_power_of_2(original: Callable[[int], int], n: Any) -> int:
    """A symbolic size is held to the range that has this answer."""
    power = original(example(n))
    assert isinstance(n, int) or (power // 2 < n and n <= power)
    return power


class _Hooks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._codes = recorder, dict[tuple[str, bool], Code]()

    def launcher(self, original: Callable[[Any], Any], kernel: Any) -> Callable[..., Any]:
        def launch(run: Callable[..., Any], *args: Any) -> Any:
            grid, own = args[:3], args[_PLUMBING:]
            given = (
                arg for arg, type_ in zip(own, kernel.src.signature.values(), strict=False) if type_ != "constexpr"
            )
            self._recorder.launch_on_a_gpu((kernel.hash, grid), given, partial(self.record, kernel, grid, own))
            return run(*args)

        return fronted(original(kernel), launch)

    def record(
        self, kernel: Any, grid: Sequence[Any], args: Sequence[Any], hinted: Sequence[Any] | None = ()
    ) -> int | None:
        """`hinted` are the symbolic sizes that the compiler took for multiples of 16. None is for no hints at all."""
        with self._recorder.guarded(f"`{kernel.name}`"):
            if all(extent > 0 for extent in grid):  # Triton skips an empty grid.
                meta, maps = kernel.metadata, iter(getattr(kernel.metadata, "tensordesc_meta", None) or ())
                types = kernel.src.signature.items()
                given = [
                    x for (name, type_), arg in zip(types, args, strict=True) for x in _flat(name, type_, arg, maps)
                ]
                blocks = (grid[0] * meta.num_ctas, *grid[1:])
                given += _scratch(meta.global_scratch_size, blocks)
                code, cluster = self._code(kernel, hinted is None), (meta.num_ctas,) * (meta.num_ctas > 1)
                call = Call(code, blocks, (meta.num_warps * WARP,), meta.shared, tuple(given), cluster=cluster)
                call = call._replace(cooperative=meta.launch_cooperative_grid, hinted=tuple(hinted or ()))
                return self._recorder.launch(call)

        return None

    def _code(self, kernel: Any, is_general: bool) -> Code:
        if (key := (kernel.hash, is_general)) not in self._codes:
            function, meta = getattr(kernel.src.fn, "fn", None), kernel.metadata
            span = span_at(function.__code__.co_filename, function.__code__.co_firstlineno) if function else NOWHERE
            names = list(kernel.src.signature)
            constants = {names[path[0]]: value for path, value in kernel.src.constants.items() if len(path) == 1}
            settings = constants | {"num_warps": meta.num_warps, "num_stages": meta.num_stages}
            shown = ", ".join(f"{name}={value}" for name, value in settings.items())
            made = f"the kernel ships as the PTX of Triton {triton.__version__} with {shown}"
            ptx = _from_file(kernel.asm["ptx"], function.__code__.co_filename) if function else kernel.asm["ptx"]
            self._codes[key] = Code(kernel.name, kernel.name, ptx, span, (made, *[_GENERAL] * is_general))
        return self._codes[key]

    def tuning(self, run: Callable[..., Any], tuner: Any, /, *args: Any, **options: Any) -> Any:
        """On a GPU the tuner itself tries every configuration, unless it finds their times on disk."""
        tuner.cache_results = False
        with self._recorder.alternatives():
            return run(tuner, *args, **options)

    def each_configuration(self, _run: Callable[..., Any], tuner: Any, /, *args: Any, **options: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        given = tuner.nargs | options
        allocations = [allocation_of(arg) for arg in given.values() if hasattr(arg, "untyped_storage")]
        before, kernel, failure = [replace(own) for own in allocations], None, None
        with self._recorder.alternatives():
            for config in tuner.prune_configs(options) if tuner.configs[1:] else tuner.configs:
                for own, earlier in zip(allocations, before, strict=True):  # A hook may have zeroed one.
                    own.state, own.node = earlier.state, earlier.node
                if config.pre_hook:
                    config.pre_hook(given | config.all_kwargs())
                try:
                    kernel, tuner.best_config = tuner.fn.run(*args, **options, **config.all_kwargs()), config
                except (triton.OutOfResources, triton.compiler.errors.CompileTimeAssertionFailure) as error:
                    failure = error  # The tuner passes over these.
            if tuner.configs[1:]:
                with self._recorder.guarded("a tuned kernel"):
                    self._recorder.tuned(tuner.restore_value, tuner.reset_to_zero)
        if kernel is None and failure:
            raise failure
        return kernel

    def compile_only(
        self, run: Callable[..., Any], function: Any, /, *args: Any, grid: Any, warmup: bool, **options: Any
    ) -> Any:
        names = [param.name for param in function.params]
        bound = function.signature.bind(*args, **{name: options.pop(name) for name in names if name in options})
        bound.apply_defaults()
        options = {name: _fixed(value) for name, value in options.items()}
        values = {
            p.name: _fixed(v) if p.is_constexpr else v
            for p, v in zip(function.params, bound.arguments.values(), strict=True)
        }

        def compiled(size: Callable[[Any], int]) -> Any:
            return run(
                function, *(_stand_in(value, size) for value in values.values()), grid=None, warmup=True, **options
            )

        kernel = compiled(example)
        if warmup or kernel is None:
            return kernel
        kernel._init_handles()
        extents = (*(grid(values) if callable(grid) else grid), 1, 1)[:3]
        free = [size for p in function.params if not p.do_not_specialize for size in _symbolic(values[p.name])]
        is_special = [example(size) % _HINT == 0 or example(size) == 1 for size in free]
        with self._recorder.alternatives():
            if all(example(size) != 1 for size in free):
                hinted = [size for size, special in zip(free, is_special, strict=True) if special]
                self.record(kernel, extents, list(values.values()), hinted if hinted or not free else None)
            if any(is_special):
                general = compiled(lambda size: example(size) | _UNHINTED)
                self.record(general, extents, list(values.values()), None)
        return kernel


def _fixed(value: Any) -> Any:
    """A constant of the compilation holds a symbolic size to its value."""
    return {"SymInt": int, "SymFloat": float, "SymBool": bool}.get(type(value).__name__, lambda x: x)(value)


def _symbolic(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [size for part in value for size in _symbolic(part)]
    return [value] if type(value).__name__ == "SymInt" and value.node.expr.free_symbols else []


def _stand_in(value: Any, size: Callable[[Any], int]) -> Any:
    """What Triton's specialisation needs of an argument."""
    if isinstance(value, tuple):
        parts = [_stand_in(part, size) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if hasattr(value, "untyped_storage"):
        return _Pointer(value.dtype, address_of(value))
    if isinstance(value, float):
        return float(value)
    return size(value) if _symbolic(value) else example(value)


class _Pointer:
    def __init__(self, dtype: Any, address: int) -> None:
        self.dtype, self._address = dtype, address

    def data_ptr(self) -> int:
        return self._address


def _flat(name: str, type_: Any, arg: Any, maps: Iterator[Any]) -> Iterator[tuple[str, Any]]:
    """The arguments of the PTX that stand for one of the function's."""
    if isinstance(type_, tuple):
        for at, (own, part) in enumerate(zip(type_, arg, strict=True)):
            yield from _flat(f"{name}_{at}", own, part, maps)
    elif type_.startswith("tensordesc"):
        yield from _descriptor(name, arg, next(maps, None))
    elif type_.startswith("*"):
        tensor, element = arg if hasattr(arg, "untyped_storage") else getattr(arg, "base", None), type_.lstrip("*k")
        if tensor is None and arg:
            raise ValueError(f"`{name}` is an address, and not a tensor")
        array = tensor is not None and of_tensor(tensor)
        yield (
            name,
            array._replace(type=_NAMES.get(element, element)) if array and tensor is not arg else array or ("null", 0),
        )
    elif type_ != "constexpr":
        own = _NAMES.get(type_, type_)
        yield name, (own, arg if hasattr(arg, "node") else float(arg) if "f" in own else int(arg))


def _descriptor(name: str, given: Any, made: Any) -> Iterator[tuple[str, Any]]:
    array = of_tensor(given.base)._replace(shape=tuple(given.shape), strides=tuple(given.strides))
    if given.padding != "zero" or getattr(given, "round_f32_to_tf32", False) or not made or made["fp4_padded"]:
        raise ValueError(f"the descriptor `{name}` is not a plain tensor map, as on a Hopper GPU")
    yield name, array._replace(box=tuple(made["block_size"]), swizzle=(0, 32, 64, 128)[made["swizzle"]])
    yield from ((f"{name}_extent{axis}", ("i32", size)) for axis, size in enumerate(given.shape))
    yield from ((f"{name}_stride{axis}", ("i64", size)) for axis, size in enumerate(given.strides))


def _scratch(size: int, grid: Sequence[Any]) -> list[tuple[str, Any]]:
    shape = (grid[0] * grid[1] * grid[2] * size,)
    allocation = Allocation(node=-1)
    return [("triton_scratch", Array(allocation, "u8", shape, (1,), 0, 128))] if size else []


class _Driver:
    """Has Triton compile for a card that is not there."""

    def __init__(self, recorder: Recorder) -> None:
        assert recorder.arch
        self._recorder, self._target, self.utils = recorder, target(recorder.arch), self

    def get_current_device(self) -> int:
        return -self._target.capability  # Triton keeps compiled kernels by device.

    def get_current_stream(self, _device: object = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        return triton.backends.compiler.GPUTarget("cuda", self._target.capability, WARP)

    def get_active_torch_device(self) -> Any:
        return sys.modules["torch"].device("cuda", 0)

    def get_device_interface(self) -> Any:
        return sys.modules["torch"].cuda

    def get_device_properties(self, _device: object) -> dict[str, int]:
        card = self.get_device_interface().get_device_properties(0)
        return {
            "max_shared_mem": card.shared_memory_per_block_optin,
            "max_num_regs": card.regs_per_multiprocessor,
            "multiprocessor_count": card.multi_processor_count,
            "warpSize": WARP,
        }

    def load_binary(self, *_args: object) -> tuple[int | None, ...]:
        """No module, which would be unloaded after the capture, a function, registers, spills and the most threads."""
        return None, 0, WARP, 0, self._target.threads

    def launcher_cls(self, *_args: object) -> Callable[..., None]:
        return lambda *_args: None

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, _cache: object) -> None:
        pass


def _from_file(ptx: str, path: str) -> str:
    """Triton's cache may give PTX that names another file with the same kernel in it."""
    name = path.replace("\\", "\\\\").replace('"', "'")  # A string of PTX cannot hold a quotation mark.
    return re.sub(r'(?<=\.file\t1 )".*"', lambda _: f'"{name}"', ptx, count=1)
