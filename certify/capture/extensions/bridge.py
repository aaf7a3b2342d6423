"""Serves the calls of host code that was built against the stand-ins, and calls its functions."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from certify.capture.arrays import (
    ADDRESS_SPACING,
    Allocation,
    Array,
    address_of,
    allocation_of,
    example,
    is_pretended,
    of_tensor,
)
from certify.capture.extensions.lifetimes import Lifetimes
from certify.capture.extensions.operations import aten_call, options
from certify.capture.flow import NeedsValuesError, Unknown, tensors_in
from certify.capture.kernels import Addresses, Kernel, Module, reach_of
from certify.capture.recorder import Call, Recorder
from certify.capture.session import current

_ABSENT, _NONE, _BOOL, _WHOLE, _REAL, _TEXT, _HANDLE = range(7)
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "min": torch.sym_min,
    "max": torch.sym_max, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq,
    "!=": operator.ne, "sqrt": lambda a, _: torch.sym_sqrt(a),
}  # fmt: skip
_PLAIN_SHARED = 48 << 10
_NO_BRANCH = "C++ host code does not branch on a float that Python read from a tensor and gave it"
_FIXED = "C++ host code uses a size in a way that certify does not follow, so the claim is only for its value here"


class _Object(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_long),
        ("whole", ctypes.c_longlong),
        ("real", ctypes.c_double),
        ("handle", ctypes.c_long),
    )


_Objects = ctypes.POINTER(_Object)
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_long, _Objects, _Objects)
_Function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, _Objects, _Objects)


class Bridge:
    """Each method that starts with `on_` answers the call of that name."""

    def __init__(self, name: str, library: str, modules: Sequence[Module]) -> None:
        self.module = ModuleType(name)
        self._modules = modules
        self._kept: list[Any] = [None]
        self._error: BaseException | None = None
        self._kernels: dict[str, Kernel | None] = {}
        self._addresses, self._tensors = Addresses(), dict[int, Any]()
        self._expected: Sequence[Any] = ()
        self._opted_in: set[str] = set()
        self._lifetimes, self._given = Lifetimes(), set[Allocation]()
        self._callback = _Callback(self._serve)
        vars(self.module)["_certify"] = self
        if ctypes.CDLL(library).certify_start(self._callback):
            raise self._error or RuntimeError("the extension cannot be loaded")

    @property
    def _recorder(self) -> Recorder:
        """The module may outlive the capture in which it was built."""
        if (session := current()) is None:
            raise RuntimeError("this extension was built by certify with no GPU, and runs only in a capture")
        return session.recorder

    def _serve(self, name: bytes, count: int, args: Any, result: Any) -> int:
        try:
            given = [self._value(args[at]) for at in range(count)]
            result[0] = self._object(getattr(self, f"on_{name.decode()}")(*given))
        except BaseException as error:
            self._error = error
            return 1
        return 0

    def _value(self, own: _Object) -> Any:
        if own.handle:
            return self._kept[own.handle]
        if own.kind == _TEXT:
            return ctypes.string_at(own.whole).decode(errors="replace")
        return {_ABSENT: ..., _NONE: None, _BOOL: bool(own.whole), _WHOLE: own.whole, _REAL: own.real}[own.kind]

    def _object(self, value: Any) -> _Object:
        if value is None or isinstance(value, bool | int | float):
            kind = _NONE if value is None else _BOOL if isinstance(value, bool) else _WHOLE
            return _Object(_REAL, 0, value) if isinstance(value, float) else _Object(kind, value or 0)
        if isinstance(value, str):
            self._kept.append(text := ctypes.create_string_buffer(value.encode()))
            return _Object(_TEXT, ctypes.addressof(text))
        self._kept.append(value)
        number = example(value) if isinstance(value, torch.SymInt | torch.SymFloat) else None
        own = _Object(_HANDLE) if number is None else self._object(number)
        own.handle = len(self._kept) - 1
        return own

    def on_define(self, library: str, name: str, code: int, closure: int, count: int, notes: list[Any]) -> None:
        named = [note for note in notes if isinstance(note, list)]

        def function(*args: Any, **kwargs: Any) -> Any:
            rest = [
                kwargs.pop(own[0]) if own[0] in kwargs else own[1]
                for own in named[len(args) :]
                if own[0] in kwargs or own[1:]
            ]
            if kwargs or len(given := [*args, *rest]) != count:
                raise TypeError(f"{name}(): incompatible function arguments")
            result, self._error, self._given = _Object(), None, set(map(allocation_of, tensors_in(given)))
            self._lifetimes.call()
            if any(isinstance(own, Unknown) for own in tree_leaves(given)):
                self._recorder.assume(_NO_BRANCH)
            if _Function(code)(closure, (_Object * count)(*map(self._object, given)), result):
                raise self._error or RuntimeError(self._value(result))
            return self._value(result)

        vars(function)["default"] = function
        setattr(getattr(torch.ops, library) if library else self.module, name.partition("(")[0], function)

    # Python's values

    def on_keep(self, value: Any) -> Any:
        return value

    def on_list(self, *items: Any) -> list[Any]:
        return list(items)

    def on_tuple(self, *items: Any) -> tuple[Any, ...]:
        return items

    def on_part(self, items: Any, at: int) -> Any:
        return items[at]

    def on_length(self, items: Any) -> int:
        return len(items)

    def on_same(self, a: Any, b: Any) -> bool:
        return a is b

    # Symbolic numbers

    def on_fix(self, *numbers: Any) -> None:
        for number in numbers:
            if isinstance(number, torch.SymInt | torch.SymFloat) and number.node.expr.free_symbols:
                self._recorder.gap(_FIXED, "keep the size in `int`, `int64_t` or `auto` variables of host functions")
                (int if isinstance(number, torch.SymInt) else float)(number)

    def on_compare(self, op: str, a: Any, b: Any) -> None:
        bool(_OPERATORS[op](a, b))

    def on_arithmetic(self, op: str, a: Any, b: Any, value: int | float, signed: bool, most: int) -> Any:
        """The sizes are held to those at which nothing wraps. `value` is what C++ computed."""
        if isinstance(value, float):
            return torch.sym_float(_OPERATORS[op](a, b))
        result = None if isinstance(a, torch.SymFloat) else _in_c(op, a, b)
        if result is not None and example(result) == value and result <= most and result >= -signed * (most + 1):
            return result
        self.on_fix(a, b)
        return value

    # Tensors

    def on_tensor(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"incompatible function arguments: a tensor is needed, not {type(value).__name__}")
        return value

    def on_hold(self, tensor: Any, ended: list[Any]) -> None:
        own = allocation_of(self.on_tensor(tensor))
        self._lifetimes.hold(own, own in self._given, map(allocation_of, ended))

    def on_attribute(self, name: str) -> Any:
        return getattr(torch, name)

    def on_device(self, is_gpu: bool) -> Any:
        return torch.device("cuda" if is_gpu else "cpu")

    def on_options(self, *parts: Any) -> dict[str, Any]:
        return options(parts)

    def on_aten(self, name: str, *args: Any) -> Any:
        return aten_call(name, args)

    def on_operator(self, op: str, a: Any, b: Any) -> Any:
        return _OPERATORS[op](a, b)

    def on_ask(self, name: str, tensor: Any, argument: Any) -> Any:
        answer = getattr(tensor, name)
        return answer(*[argument] * (argument is not ...)) if callable(answer) else answer

    def on_is_contiguous(self, tensor: Any, format_: Any) -> bool:
        return bool(tensor.is_contiguous(memory_format=format_))

    def on_item(self, tensor: Any) -> Any:
        value = tensor.item()
        if isinstance(value, float) and float(value) != float(value):
            self._recorder.gap("C++ host code reads a value from a tensor, which it could branch on", "run it on a GPU")
        return float(value) if isinstance(value, float) else value

    def on_address(self, tensor: Any, wanted: Any) -> int:
        if wanted not in (..., tensor.dtype):
            raise RuntimeError(f"expected scalar type {wanted} but found {tensor.dtype}")
        if not is_pretended(tensor):
            return int(tensor.data_ptr())
        self._addresses.add(address := address_of(tensor), reach_of(tensor), partial(of_tensor, tensor))
        self._tensors[address] = tensor
        return address

    # The CUDA runtime

    def on_card(self, name: str) -> int:
        card = torch.cuda.get_device_properties(0)
        self._recorder.assume(f"the GPU has {card.multi_processor_count} multiprocessors")
        return int(getattr(card, name))

    def on_allocate(self, size: int) -> int:
        tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
        self._addresses.add(address := address_of(tensor), size, lambda: of_tensor(tensor)._replace(type="bytes"))
        self._tensors[address] = tensor
        return address

    def on_free(self, address: int) -> None:
        self._lifetimes.gone |= {allocation_of(self._tensors[address])} if address else set()

    def _cells(self, address: int, size: int) -> Any:
        """So many bytes of a dense tensor, as a flat one."""
        start = max((own for own in self._tensors if 0 <= address - own < ADDRESS_SPACING // 2), default=None)
        if start is None:
            raise NeedsValuesError
        tensor = self._tensors[start]
        first, width = address - allocation_of(tensor).address, tensor.element_size()
        if first % width or size % width or first + size > tensor.untyped_storage().nbytes():
            raise RuntimeError("a copy or a fill goes past the end of a tensor, or ends inside a cell")
        return tensor.detach().as_strided((size // width,), (1,), first // width)

    def on_set(self, address: int, value: int, size: int) -> None:
        if value:
            raise NeedsValuesError
        self._cells(address, size).zero_()

    def on_copy(self, target: int, source: int, size: int) -> None:
        cells = self._cells(target, size)
        cells.copy_(self._cells(source, size).view(cells.dtype))

    def on_opt_in(self, entry: str, size: int) -> None:
        self._opted_in |= {entry} if size > _PLAIN_SHARED else set()

    def on_expect(self, *numbers: Any) -> None:
        self._expected = numbers

    def on_launch(self, entry: str, *given: Any) -> None:
        *plain, pointers, cooperative = given
        expected, self._expected = self._expected, ()
        shape = expected[: len(plain)] or plain
        with self._recorder.guarded(f"`{entry}`"):
            if entry not in self._kernels:
                self._kernels[entry] = next(filter(None, (module.kernel(entry) for module in self._modules)))
            kernel = self._kernels[entry]
            assert kernel
            arguments = kernel.arguments(argument_bytes(kernel, pointers), self._addresses, expected[len(plain) :])
            for name, own in arguments:
                if isinstance(own, Array) and own.allocation in self._lifetimes.gone:
                    raise ValueError(f"`{name}` points at memory that has been freed")
            call = Call(kernel.code, tuple(shape[:3]), tuple(shape[3:6]), shape[6], arguments, cooperative=cooperative)
            self._recorder.launch(call._replace(large_shared=entry in self._opted_in))


def argument_bytes(kernel: Kernel, pointers: int) -> list[bytes]:
    places = (ctypes.c_void_p * len(kernel.names)).from_address(pointers)
    return [ctypes.string_at(at, param.size) for at, param in zip(places, kernel.signature.params, strict=True)]


def _in_c(op: str, a: Any, b: Any) -> Any:
    """None where it is no plain function of the two. A test of a sign holds the sizes to that side."""
    with suppress(ValueError, ZeroDivisionError):
        match op:
            case "/" | "%":
                return (a // b if op == "/" else a % b) if a >= 0 and b > 0 else None
            case "<<" | ">>" if isinstance(b, int):
                return a * (1 << b) if op == "<<" else a // (1 << b)
            case "&" if isinstance(b, int) and (low := b if b >= 0 else ~b) & (low + 1) == 0:
                return a % (low + 1) if b >= 0 else a - a % (low + 1)
            case "+" | "-" | "*" | "min" | "max":
                return _OPERATORS[op](a, b)
    return None
