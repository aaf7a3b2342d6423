"""Sees each of PyTorch's operations on the pretended GPU, and notes what it does to the allocations."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NoReturn

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from certify.capture.arrays import allocation_of, is_pretended
from certify.capture.recorder import Recorder
from certify.capture.strides import as_on_a_gpu
from certify.spec.captures import Extremes, State

aten = torch.ops.aten
STATES: dict[str, State] = {
    **dict.fromkeys(
        ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"), "fresh"
    ),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero_"), "zeroed"),
}
_FILLS = {"full": 1, "full_like": 1, "new_full": 2, "fill_": 1}
"""The place of the value among the arguments."""
_OVERWRITES = ("copy_", "fill_", "zero_", "masked_fill_", "index_put_", "index_fill_", "index_copy_", "scatter_")
_DRAWS = ("rand", "randn", "randint")


class NeedsValuesError(RuntimeError):
    def __init__(self, *_args: object) -> None:
        super().__init__("the program needs the values of a tensor, and without a GPU certify has none")


def _needs_values(*_args: object) -> NoReturn:
    raise NeedsValuesError


class Unknown(float):
    """A float from a tensor. It can be printed, added up and handed on, but nothing can be decided by it."""

    def __new__(cls, *_args: object) -> Unknown:
        return super().__new__(cls, "nan")

    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __bool__ = __int__ = _needs_values
    __hash__ = float.__hash__


for _name in ("add", "sub", "mul", "truediv", "pow", "radd", "rsub", "rmul", "rtruediv", "rpow", "neg", "abs"):
    setattr(Unknown, f"__{_name}__", lambda self, other=0: self if isinstance(other, int | float) else NotImplemented)


def tensors_in(*values: object) -> Iterator[Any]:
    return (leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor))


def changed_by(operation: Any, args: Any, kwargs: Any) -> list[Any]:
    """The tensors whose cells it writes."""
    if torch.Tag.inplace_view in operation.tags:
        return []
    given = dict(zip((own.name for own in operation._schema.arguments), args, strict=False)) | kwargs
    written = (own.name for own in operation._schema.arguments if own.alias_info and own.alias_info.is_write)
    return list(tensors_in([given.get(name) for name in written]))


def is_whole(tensor: Any) -> bool:
    """Whether a tensor is each cell of its allocation, once."""
    size = tensor.untyped_storage().nbytes() == tensor.numel() * tensor.element_size()
    return bool(size and torch._prims_common.is_non_overlapping_and_dense_or_false(tensor))


class Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or the first operation would import Dynamo, which takes seconds."""
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or torch.compile would compile nothing."""
        return True


class Flow(Mode):
    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder, device: AbstractContextManager[object]) -> None:
        super().__init__()
        self._recorder, self._device = recorder, device
        self.note: Callable[..., None] | None = None
        """Is told of each operation, where values are followed."""

    def __torch_dispatch__(self, operation: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            if isinstance(operation, torch._ops.HigherOrderOperator):
                with self._as_for_the_program(self):
                    return operation.py_kernels[torch._C.DispatchKey.CompositeExplicitAutograd](*args, **kwargs)
            if operation.namespace == "prim" or not torch._C._dispatch_has_kernel(operation.name()):
                return operation(*args, **kwargs)
            given = [own for own in tensors_in(args, kwargs) if own.layout == torch.strided]
            if kwargs.get("device") != torch.device("meta") and not any(map(is_pretended, given)):
                return operation(*args, **kwargs)
            if operation.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
                with self:
                    return operation.decompose(*args, **kwargs)
            if key := _own_kernel(operation):
                is_python = f"{operation.name().replace('::', '/')}/{key.name}" in torch.library._impls
                with self._as_for_the_program(_Inside(self) if is_python else self):
                    return operation.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)
            if operation is aten._local_scalar_dense.default:
                return _item(args[0])
            if torch.Tag.data_dependent_output in operation.tags:
                raise NeedsValuesError
            if operation is aten._to_copy.default:
                kwargs = {**kwargs, "device": torch.device("meta")}  # A copy for the host has no cells either.
            if operation is aten.copy_.default and not is_pretended(args[0]):
                raise NeedsValuesError
            result = self._run(operation, args, kwargs)
            known = {allocation_of(own) for own in given}
            made = [own for own in tensors_in(result) if is_pretended(own) and allocation_of(own) not in known]
            changed = changed_by(operation, args, kwargs)
            for tensor in made if self._recorder.sizes else ():
                self._recorder.sizes.note(tensor.shape)  # type: ignore[union-attr]
            if self.note:
                self.note(operation, args, kwargs, result, made, changed)
            self._note(operation.overloadpacket.__name__, args, made, changed)
            return result

    @contextmanager
    def _as_for_the_program(self, mode: AbstractContextManager[object]) -> Iterator[None]:
        is_on = self._device in torch.overrides._get_current_function_mode_stack()
        with torch._C._EnableTorchFunction(), mode, nullcontext() if is_on else self._device:
            yield

    def _run(self, operation: Any, args: Any, kwargs: Any) -> Any:
        sizes, name = self._recorder.sizes, operation.overloadpacket.__name__
        try:
            # Some of the rules for shapes in C++, such as that for padding, take no symbolic size.
            with sizes.mode if sizes else nullcontext(), enable_python_dispatcher() if sizes else nullcontext():
                result = as_on_a_gpu(operation, args, operation(*args, **kwargs))
                is_data = name in _DRAWS or (name == "_to_copy" and _is_loaded(args[0]))
                if sizes and self._recorder.guesses_sizes and is_data and result.is_contiguous():
                    shape = [sizes.new(f"size_{n}", n) if isinstance(n, int) else n for n in result.shape]
                    return aten.empty(shape, dtype=result.dtype, device="meta")
                return result
        except (NotImplementedError, RuntimeError) as error:
            if torch.Tag.dynamic_output_shape in operation.tags and "size" not in str(error):
                raise NeedsValuesError from error
            if isinstance(error, NotImplementedError) and self._recorder.nodes is None:  # The program may catch it.
                self._recorder.gap(f"PyTorch cannot run `{name}` with no GPU", "run it on a machine with a GPU")
            raise

    def _note(self, name: str, args: Any, made: list[Any], changed: list[Any]) -> None:
        for tensor in made:
            torch._C._set_throw_on_mutable_data_ptr(tensor)  # Or compiled code would launch on a null pointer.
        for tensor in changed:
            self._recorder.changed(allocation_of(tensor), name.endswith("_") and name not in _OVERWRITES)
        is_zero = (
            name in _FILLS and type(args[_FILLS[name]]) in (int, float) and str(args[_FILLS[name]]) in ("0", "0.0")
        )
        for tensor in made or changed:
            own = allocation_of(tensor)
            if (state := "zeroed" if is_zero else STATES.get(name)) and (made or is_whole(tensor)):
                own.state = state
            elif name == "randint" and all(type(end) is int for end in args[:-1]):
                low, high = (0, *args[:-1])[-2:]
                own.extremes = Extremes(low, min(low + 1, high - 1), high - 1)
            elif name in ("_to_copy", "clone"):
                _copied(args[0], tensor, keeps_cells=not self._recorder.guesses_sizes)


class _Inside(TorchFunctionMode):
    """Puts a mode on for each operation inside a kernel in Python. Were it on already, it would get that kernel too."""

    def __init__(self, mode: Flow) -> None:
        super().__init__()
        self._mode = mode

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self._mode:
            return function(*args, **(kwargs or {}))


def _own_kernel(operation: Any) -> Any:
    """The key of what a GPU would run for an operator of the user's. Its rule for shapes would launch nothing."""
    keys = torch._C.DispatchKey.CUDA, torch._C.DispatchKey.CompositeExplicitAutograd
    is_users = operation.namespace not in ("aten", "prims", "profiler", "inductor")
    return next(filter(operation.has_kernel_for_dispatch_key, keys), None) if is_users else None


def _is_loaded(tensor: Any) -> bool:
    return not (is_pretended(tensor) or isinstance(tensor, torch.nn.Parameter) or tensor.requires_grad)


def _copied(source: Any, copy: Any, keeps_cells: bool) -> None:
    own = allocation_of(copy)
    if is_pretended(source):
        own.extremes = allocation_of(source).extremes if copy.dtype in (torch.int32, torch.int64) else None
    elif not isinstance(source, torch.nn.Parameter):
        own.cells = flat_copy(source, copy) if keeps_cells else None
        own.extremes = None if copy.is_floating_point() else extremes_of(source.to(copy.dtype))


def flat_copy(source: Any, like: Any) -> Any:
    """The cells on the host, as they lie in a dense tensor."""
    cells = torch.empty(source.numel(), dtype=like.dtype)
    cells.as_strided(like.shape, like.stride()).copy_(source.detach())
    return cells


def extremes_of(cells: Any) -> Extremes | None:
    if cells.dtype not in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64) or not cells.numel():
        return None
    values = cells.unique().tolist()
    return Extremes(values[0], values[min(1, len(values) - 1)], values[-1])


def _item(tensor: Any) -> Any:
    if (cells := allocation_of(tensor).cells) is not None:
        return cells[tensor.storage_offset()].item()
    if not tensor.is_floating_point():
        raise NeedsValuesError
    return float("nan")
