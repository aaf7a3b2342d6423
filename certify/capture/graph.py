"""Follows values through PyTorch's operations, as a node for each state of each allocation."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from certify.capture.arrays import allocation_of, example, is_pretended, type_name
from certify.capture.decompositions import own_rule, pytorchs_rule
from certify.capture.flow import changed_by, flat_copy, is_whole, tensors_in
from certify.front.captured.layouts import share_cells
from certify.reference.readings import READINGS
from certify.spec.captures import Node, View

aten = torch.ops.aten
_PLACEMENT = frozenset({"device", "layout", "pin_memory", "memory_format", "non_blocking"})
_FRESH = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})
_REDRAWN = frozenset({"bernoulli_", "normal_", "uniform_", "random_", "exponential_"})
"""What the tensor held before has no part in these."""
_NORMS = frozenset({"_native_batch_norm_legit", "_batch_norm_with_update"})
"""PyTorch's rules for these change the running statistics too."""


class Graph:
    def __init__(self, nodes: list[Node], flow: TorchDispatchMode) -> None:
        self.nodes, self._flow = nodes, flow
        self.draws = 0
        """The random operations so far. Two are the same only if their numbers are."""
        self._opened: list[Any] = []

    def view(self, tensor: Any) -> View:
        """As it is now. A tensor on the host is a constant."""
        type_ = type_name(tensor.dtype)
        if not is_pretended(tensor):
            dense = tensor.detach().cpu().contiguous()
            node = self._add(Node("constant", type_, tuple(dense.shape), (dense.clone(),)))
            return View(node, type_, tuple(dense.shape), dense.stride())
        if (own := allocation_of(tensor)).node is None:
            cells = tensor.untyped_storage().nbytes() // tensor.element_size()
            own.node = self._add(
                Node("operation", type_, (cells,), ("an unseen operation", (len(self.nodes),), 0, (0,)))
            )
        return _placed(tensor, own.node)

    def start(self, tensor: Any, kind: Any, *details: object) -> int:
        """Gives the allocation of a tensor a new node, with the tensor's own axes if it fills that."""
        shape = layout(tensor)[0] if is_whole(tensor) else (tensor.untyped_storage().nbytes() // tensor.element_size(),)
        node = allocation_of(tensor).node = self._add(Node(kind, type_name(tensor.dtype), shape, details))
        return node

    def note(self, operation: Any, args: Any, kwargs: Any, result: Any, made: list[Any], changed: list[Any]) -> None:
        """After it has run."""
        name = _name(operation)
        if changed:
            self._change(operation, args, kwargs, result, made)
        elif name.rpartition(".")[2] in _FRESH:
            self.start(result, "fresh")
        elif name == "_to_copy" and not is_pretended(args[0]):
            self.start(result, "constant", flat_copy(args[0], result))
        elif name in ("resize_", "resize_as_"):
            allocation_of(args[0]).node = None
        elif made and not self._decomposed(operation, args, kwargs, result, made):
            arguments = self._arguments(operation, args, kwargs)
            for place, tensor in enumerate(tensors_in(result)):
                if any(tensor is own for own in made):
                    self._define(tensor, name, arguments, place)

    def _add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _define(self, tensor: Any, name: str, arguments: tuple[Any, ...], place: int = 0) -> None:
        shape, order = layout(tensor)
        node = self._add(Node("operation", type_name(tensor.dtype), shape, (name, arguments, place, order)))
        if is_whole(tensor):
            allocation_of(tensor).node = node
            return
        if allocation_of(tensor).node is None:
            self.start(tensor, "fresh")
        target = self.view(tensor)
        value = View(node, target.type, target.shape, _dense_strides(shape, order))
        before = self.nodes[target.node]
        allocation_of(tensor).node = self._add(Node("update", before.type, before.shape, (target, value)))

    def _decomposed(self, operation: Any, args: Any, kwargs: Any, result: Any, made: Sequence[Any]) -> bool:
        """The results keep their own layouts, which the parts need not give."""
        is_kept = _name(operation) in READINGS or _is_random(operation)
        rule = own_rule(operation) or (None if is_kept else pytorchs_rule(operation))
        if rule is None or (operation in self._opened and not own_rule(operation)):
            return False
        self._opened.append(operation)
        try:
            with self._flow:
                parts = rule(*args, **kwargs)
        except Exception:
            return False
        finally:
            self._opened.pop()
        pairs = [
            (a, b)
            for a, b in zip(tree_leaves(result), tree_leaves(parts), strict=False)
            if any(a is own for own in made)
        ]
        if len(pairs) < len(made) or not all(isinstance(b, torch.Tensor) for _, b in pairs):
            return False
        for tensor, part in pairs:
            if tensor.shape == part.shape:
                self._copy(tensor, part)
        return True

    def _copy(self, target: Any, source: Any) -> None:
        is_same = target.dtype == source.dtype and is_pretended(source) and is_whole(target) and is_whole(source)
        if is_same and target.shape == source.shape and layout(target)[1] == layout(source)[1]:
            allocation_of(target).node = self.view(source).node
        else:
            self._define(target, "clone", (self.view(source),))

    def _change(self, operation: Any, args: Any, kwargs: Any, result: Any, made: list[Any]) -> None:
        name, changed = _name(operation), changed_by(operation, args, kwargs)
        if not _reads_what_it_writes(operation, args, kwargs, changed):
            if name in ("copy_", "prims.copy_to"):
                self._copy(args[0], args[1])
                return
            if name in _NORMS and self._decomposed(operation, args, kwargs, result, made):
                return
            if values := self._out_of_place(operation, args, kwargs, changed):
                for tensor, value in zip(changed, values, strict=True):
                    self._copy(tensor, value)
                return
        arguments = self._arguments(operation, (None, *args[1:]) if name in _REDRAWN else args, kwargs)
        for place, tensor in enumerate([*changed, *made]):
            self._define(tensor, f"{name} in place", arguments, place)

    def _out_of_place(self, operation: Any, args: Any, kwargs: Any, changed: Sequence[Any]) -> list[Any]:
        """The new value of each changed tensor, by the operation's plain form. Empty if that may mean something else.

        `normal_` is not `normal` of its tensor, and a sum into integers converts each term before it adds them.
        """
        name, outputs = _name(operation), [own.name for own in operation._schema.arguments if own.is_out]
        plain = getattr(aten, name if outputs else name.removesuffix("_"), None)
        if plain is None or not (outputs or name.endswith("_")) or _is_random(operation):
            return []
        with suppress(Exception), self._flow:
            values = tree_leaves(plain(*args, **{key: own for key, own in kwargs.items() if key not in outputs}))
            converts_last = not outputs or torch.Tag.pointwise in operation.tags
            pairs = zip(changed, values, strict=True)
            if all(a is not b and a.shape == b.shape and (converts_last or a.dtype == b.dtype) for a, b in pairs):
                return list(values)
        return []

    def _arguments(self, operation: Any, args: Any, kwargs: Any) -> tuple[Any, ...]:
        """In the order of its schema, without those that only say where the result goes."""
        formals = operation._schema.arguments
        given = dict(zip((own.name for own in formals), args, strict=False)) | kwargs
        values = (given.get(own.name, own.default_value) for own in formals if own.name not in _PLACEMENT)
        arguments = tuple(map(self._argument, values))
        if _is_random(operation):
            self.draws += 1
            return *arguments, f"draw {self.draws}"
        return arguments

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.view(value)
        if isinstance(value, list | tuple):
            return tuple(map(self._argument, value))
        if isinstance(value, torch.dtype):
            return type_name(value)
        if isinstance(value, torch.SymFloat):
            from certify.capture.sizes import plain

            # One that no contract can state would be written as a NaN, like every other such.
            return value if (stated := plain(value)) == stated else f"the float {value.node.expr}"
        if isinstance(value, float) and float(value) == float(value):  # A NaN may be any value read from a tensor.
            return float(value)
        is_plain = isinstance(value, int | str | torch.SymInt | torch.SymBool | None)
        return value if is_plain else f"the {type(value).__name__} given to node {len(self.nodes)}"


def _name(operation: Any) -> str:
    name = str(operation.overloadpacket.__name__)
    return name if operation.namespace == "aten" else f"{operation.namespace}.{name}"


def _is_random(operation: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operation.tags


def _reads_what_it_writes(operation: Any, args: Any, kwargs: Any, changed: Sequence[Any]) -> bool:
    """Then its threads race, as in `x[:, 1:] += x[:, :-1]`, unless each reads only the cell that it writes."""
    is_pointwise = torch.Tag.pointwise in operation.tags or _name(operation) == "copy_"
    for target in changed:
        others = [own for own in tensors_in(args, kwargs) if allocation_of(own) is allocation_of(target)]
        others.pop(next(at for at, own in enumerate(others) if own is target))
        written = _placed(target)
        for read in map(_placed, others):
            if not (is_pointwise and repr(read) == repr(written)) and share_cells(read, written):
                return True
    return False


def _placed(tensor: Any, node: int = 0) -> View:
    return View(node, type_name(tensor.dtype), _extents(tensor), tensor.stride(), tensor.storage_offset())


def _extents(tensor: Any) -> tuple[Any, ...]:
    """A symbolic one that is 0 or 1 here is held there, since a reading broadcasts only along a plain 1."""
    return tuple(int(extent) if example(extent) in (0, 1) else extent for extent in tensor.shape)


def layout(tensor: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """Its extents from the outermost in memory inwards, and which axis each is. An extent of 1 stays in its place."""
    long = [axis for axis, extent in enumerate(tensor.shape) if example(extent) != 1]
    ordered = iter(sorted(long, key=lambda axis: -example(tensor.stride(axis))))
    order = tuple(next(ordered) if axis in long else axis for axis in range(tensor.dim()))
    return tuple(map(_extents(tensor).__getitem__, order)), order


def _dense_strides(shape: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    strides, step = [1] * len(shape), 1
    for extent, axis in reversed([*zip(shape, order, strict=True)]):
        strides[axis], step = step, step * extent
    return tuple(strides)
