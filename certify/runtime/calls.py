"""Calls a kernel on the caller's own arrays. Their form is admitted once, and their addresses at every call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from itertools import combinations
from typing import Any

import numpy as np

from certify.diagnostics.errors import InputError
from certify.runtime.admission import (
    Launch,
    admit,
    check_cells,
    check_conditions,
    check_floats,
    float_bits,
    footprint,
    is_present,
)
from certify.runtime.arguments import infer_sizes
from certify.runtime.device import gpu_problem
from certify.runtime.launch import KernelFault, execute
from certify.runtime.overlap import displacements
from certify.runtime.tensors import Library, library_of
from certify.spec.contract import Buffer
from certify.spec.evaluate import layout
from certify.spec.ir import Argument, Kernel
from certify.spec.records import record
from certify.spec.targets import MAP_BYTES

_MOST_PLANS, _MOST_MAPS = 1024, 256
_WORDS: dict[int, Any] = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}


@record
class _Plan:
    """A launch for arguments of one form: the same types, shapes, strides and integers."""

    launch: Launch
    library: Library
    device: int
    function: Any
    allocated: tuple[tuple[str, Callable[[], Any]], ...]
    aligned: tuple[tuple[str, int], ...]
    apart: tuple[tuple[str, str, int, int], ...]
    """Two buffers of which one is written, and the bytes from the start to the end of each."""
    nearness: set[tuple[tuple[str, str, int], ...]]
    """The ways that were admitted for those to lie within each other's ends: each such pair, with its distance."""
    pointers: tuple[tuple[str, str, int], ...]
    inspected: tuple[Buffer, ...]
    """Those whose cells the contract speaks of."""
    params: tuple[Any, ...]
    varying: tuple[tuple[int, Callable[[Mapping[str, int]], Any]], ...]
    """The positions among `params` of pointers and floats, and how to make each from the call's values."""


class Caller:
    def __init__(self, kernel: Kernel, trust_cells: bool, early: bool = False) -> None:
        contract = kernel.contract
        if contract.variables:
            message = f"a call from Python cannot set `{contract.variables[0].name}`, a variable of the module"
            raise InputError(message, contract.variables[0].span, "pass it to the kernel as an argument")
        self.kernel, self.order = kernel, tuple(param.name for param in contract.params)
        buffers, self._early = contract.buffers.values(), early
        self._outputs = tuple(buffer.name for buffer in buffers if buffer.direction != "in")
        self._floats = {name: scalar for name, scalar in contract.scalars.items() if scalar.type.is_float}
        self._inspected = () if trust_cells else tuple(b for b in buffers if contract.restricts(b))
        plain = {
            b.name: replace(b, values=None, distinct=False, zeroed=False, sorted=False, fields=()) for b in buffers
        }
        params = tuple(plain.get(param.name, param) for param in contract.params)
        self._formal = replace(kernel, contract=replace(contract, params=params, conditions=()))
        self._forms: dict[type, Callable[[Any], Any]] = {}
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._functions: dict[int, tuple[Any, tuple[Argument, ...]]] = {}
        self._allowed: list[int] = []
        """The last float arguments that met the contract."""
        self._last_floats: dict[str, tuple[float, int]] = {}
        self._current_device: Callable[[], int] = int

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        given = dict(zip(self.order, args, strict=False), **kwargs)
        if len(given) != len(args) + len(kwargs):
            raise self._miscounted(args, kwargs)
        if plan := self._plan(given):
            self._start(plan, given)
        else:
            self._simulate(given)
        outputs = self._outputs
        return given.get(outputs[0]) if len(outputs) == 1 else tuple(map(given.get, outputs))

    def starter(self, given: Mapping[str, Any]) -> Callable[[dict[str, Any]], None]:
        """Launches as for these arguments, at the addresses of other arrays. The caller vouches for their form."""
        plan = self._plan(given)
        assert plan
        return partial(self._start, plan)

    def _plan(self, given: Mapping[str, Any]) -> _Plan | None:
        key: list[Any] = [*given]
        for name, value in given.items():
            if name not in self._floats:
                kind = type(value)
                key.append((kind, (self._forms.get(kind) or self._form_of(kind))(value)))
        return self._plans.get(tuple(key)) or self._make_plan(tuple(key), given)

    def _start(self, plan: _Plan, given: dict[str, Any]) -> None:
        if plan.device != self._current_device():
            self._start_elsewhere(plan, given)
            return
        for name, allocate in plan.allocated:
            given[name] = allocate()
        values, address_of = {}, plan.library.address
        for name, align in plan.aligned:
            values[name] = address = address_of(given[name])
            if address % align:
                self._admit(given, plan.library)
        near: tuple[tuple[str, str, int], ...] = ()
        for first, second, first_bytes, second_bytes in plan.apart:
            if -second_bytes < (distance := values[second] - values[first]) < first_bytes:
                near += ((first, second, distance),)
        if near and near not in plan.nearness:
            self._admit(given, plan.library)
            plan.nearness.add(near)
        for name, buffer, distance in plan.pointers:
            values[name] = (values.get(buffer, 0) + distance) % (1 << 64)
            if given.get(name) is not None and address_of(given[name]) != values[name]:
                self._admit(given, plan.library)
        for name in self._floats:
            values[name] = self._bits(name, given[name])
        if self.kernel.contract.on_floats and (floats := [values[name] for name in self._floats]) != self._allowed:
            check_floats(self.kernel.contract, values)
            self._allowed = floats
        stream = plan.library.stream(plan.device)
        if plan.inspected:
            self._inspect(plan, given, stream)
        params = list(plan.params)
        for position, make in plan.varying:
            params[position] = make(values)
        launch = plan.launch
        plan.function(launch.grid, launch.block, tuple(params), shared_mem=launch.shared, stream=stream)

    def _start_elsewhere(self, plan: _Plan, given: dict[str, Any]) -> None:
        import cupy

        with cupy.cuda.Device(plan.device):
            self._start(plan, given)

    def _bits(self, name: str, value: Any) -> int:
        """Exact rounding is slow, and most calls repeat the last value. 0.0 equals -0.0, so identity decides."""
        last = self._last_floats.get(name)
        if last and last[0] is value:
            return last[1]
        scalar = self._floats[name]
        if type(value) is float and scalar.type.bits >= 32 and abs(value) < 1e38:
            bits = int(np.array(value, f"f{scalar.type.size}").view(_WORDS[scalar.type.size]))
        else:
            bits = float_bits(scalar, value)
        self._last_floats[name] = value, bits
        return bits

    def _inspect(self, plan: _Plan, given: Mapping[str, Any], stream: Any) -> None:
        import cupy

        arrays = {}
        for buffer in plan.inspected:
            if cupy.cuda.runtime.streamIsCapturing((stream or cupy.cuda.get_current_stream()).ptr):
                message = f"the cells of `{buffer.name}` cannot be checked while a CUDA graph is being captured"
                raise InputError(message, buffer.span, "load the kernel with trust_cells=True to vouch for them")
            arrays[buffer.name] = plan.library.view(buffer, given[buffer.name]).get()
            check_cells(buffer, arrays[buffer.name], plan.launch.sizes)
        check_conditions(self.kernel.contract, arrays, plan.launch.sizes)

    def _form_of(self, kind: type) -> Callable[[Any], Any]:
        library = library_of(kind)
        # Only integers and arrays are ever admitted, so nothing need be known of any other value.
        self._forms[kind] = library.form if library else int if issubclass(kind, int | np.integer) else type
        return self._forms[kind]

    def _admit(self, given: Mapping[str, Any], library: Library) -> Launch:
        arguments = dict(given)
        buffers = self._formal.contract.buffers
        pointers = {name: replace(buffers[p.buffer], name=name) for name, p in self._formal.contract.pointers.items()}
        for name, buffer in (buffers | pointers).items():
            if (array := given.get(name)) is None:
                continue
            if library_of(type(array)) is not library:
                message = f"`{name}` must come from {library.name} like the other arrays, but is a {_named(array)}"
                raise InputError(message, buffer.span, "from_dlpack shares an array between CuPy and PyTorch")
            arguments[name] = library.view(buffer, array)
        return admit(self._formal, arguments | infer_sizes(self._formal.contract, arguments))

    def _make_plan(self, key: tuple[Any, ...], given: Mapping[str, Any]) -> _Plan | None:
        """None if no argument is an array on a GPU."""
        library = next(filter(None, (library_of(type(value)) for value in given.values())), None)
        if library is None:
            return None
        launch = self._admit(given, library)
        devices = {view.device for view in launch.buffers.values()}
        if len(devices) > 1:
            raise InputError(f"the arrays are on several GPUs: {', '.join(map(str, sorted(devices)))}")
        (device,), sizes = devices, launch.sizes
        function, arguments = self._function(device, launch.shared)
        present = [buffer for buffer in self.kernel.contract.buffers.values() if is_present(buffer, sizes)]
        missing = [buffer for buffer in present if buffer.name not in launch.buffers]
        filled = {buffer.name: size for buffer in present if (size := footprint(buffer, sizes))}
        pairs = combinations([buffer for buffer in present if buffer.name in filled and buffer not in missing], 2)
        changing = {buffer.name for buffer in present} | self._floats.keys() | self.kernel.contract.pointers.keys()
        makers = [self._maker(argument, sizes, changing) for argument in arguments]
        plan = _Plan(
            replace(launch, buffers={}),
            library,
            device,
            function,
            tuple((b.name, library.allocator(b, *layout(b, sizes), device)) for b in missing),
            tuple((buffer.name, buffer.align) for buffer in present),
            tuple((a.name, b.name, filled[a.name], filled[b.name]) for a, b in pairs if _may_clash(a, b)),
            set(),
            tuple(displacements(self.kernel.contract, sizes)),
            tuple(buffer for buffer in self._inspected if buffer.name in launch.buffers),
            tuple(make(dict.fromkeys(changing, 0)) for make in makers),
            tuple((i, makers[i]) for i, a in enumerate(arguments) if any(name in changing for name, _ in a.fields)),
        )
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[key] = plan
        return plan

    def _maker(
        self, argument: Argument, sizes: Mapping[str, int], changing: set[str]
    ) -> Callable[[Mapping[str, int]], Any]:
        from certify.runtime.gpu import packed

        contract = self.kernel.contract
        maps = {name for name, buffer in contract.buffers.items() if buffer.box}
        match argument.fields:
            case [(name, 0)] if name in changing - maps and argument.size in _WORDS:
                word = _WORDS[argument.size]
                return lambda values: word(values[name])
            case [(name, 0)] if name in maps and argument.size == MAP_BYTES:
                at = lru_cache(_MOST_MAPS)(lambda address: packed(contract, [argument], {**sizes, name: address})[0])
                return lambda values: at(values[name])
        return lambda values: packed(contract, [argument], {**sizes, **values})[0]

    def _function(self, device: int, shared: int) -> tuple[Any, tuple[Argument, ...]]:
        if problem := gpu_problem():
            raise InputError(problem)
        import cupy

        from certify.runtime.gpu import allow_shared, load_function

        with cupy.cuda.Device(device):
            if device not in self._functions:
                self._functions[device] = load_function(self.kernel, self._early)
            allow_shared(self.kernel, self._functions[device][0], shared)
        self._current_device = cupy.cuda.runtime.getDevice
        return self._functions[device]

    def _simulate(self, given: dict[str, Any]) -> None:
        """NumPy arrays go to the simulator. Its outputs are copied to where the caller wants them."""
        arguments = given | infer_sizes(self.kernel.contract, given)
        arrays = {name: array for name, array in given.items() if isinstance(array, np.ndarray)}
        if not arrays:
            raise InputError(f"{self.kernel.name} needs an array, to tell where to run", self.kernel.span)
        for name in arrays.keys() & self._outputs:
            if not arrays[name].flags.writeable:
                raise InputError(f"the array for `{name}` is read-only")
        try:
            outputs = execute(self.kernel, arguments, "cpu")
        except KernelFault as fault:
            raise RuntimeError(f"{self.kernel.name} went wrong on the simulator: {fault}") from None
        for name, cells in outputs.items():
            if name in arrays:
                arrays[name][...] = cells if arrays[name].dtype.kind in "fiu" else cells.view(arrays[name].dtype)
            else:
                given[name] = cells

    def _miscounted(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> InputError:
        twice = [name for name in self.order[: len(args)] if name in kwargs]
        message = f"`{twice[0]}` is given twice" if twice else f"{len(args)} arguments are too many"
        return InputError(message, hint=f"{self.kernel.name} takes {', '.join(self.order)}")


def _may_clash(a: Buffer, b: Buffer) -> bool:
    return not a.direction == b.direction == "in"


def _named(value: object) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
