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
from certify.reference.readings import READINGS
from certify.spec.captures import Node, View

_PLACEMENT = frozenset({"device", "layout", "pin_memory", "memory_format", "non_blocking", "generator"})
_FRESH = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})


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
        return View(own.node, type_, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def start(self, tensor: Any, kind: Any, *details: object) -> int:
        """Gives the allocation of a tensor a new node, with the tensor's own axes if it fills that."""
        shape = layout(tensor)[0] if is_whole(tensor) else (tensor.untyped_storage().nbytes() // tensor.element_size(),)
        node = allocation_of(tensor).node = self._add(Node(kind, type_name(tensor.dtype), shape, details))
        return node

    def note(self, operation: Any, args: Any, kwargs: Any, result: Any, made: list[Any], changed: list[Any]) -> None:
        """After it has run."""
        name = _name(operation)
        if changed:
            self._change(operation, args, kwargs, changed, made)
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
        is_random = torch.Tag.nondeterministic_seeded in operation.tags
        rule = own_rule(operation) or (None if _name(operation) in READINGS or is_random else pytorchs_rule(operation))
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

    def _change(self, operation: Any, args: Any, kwargs: Any, changed: list[Any], made: list[Any]) -> None:
        name = _name(operation)
        if name == "copy_":
            self._copy(args[0], args[1])
            return
        outputs = [own.name for own in operation._schema.arguments if own.is_out]
        plain = getattr(torch.ops.aten, name if outputs else name.removesuffix("_"), None)
        if plain is not None and (outputs or name.endswith("_")) and len(changed) == 1:
            with suppress(Exception), self._flow:
                options = {key: value for key, value in kwargs.items() if key not in outputs}
                if isinstance(value := plain(*args, **options), torch.Tensor) and value is not changed[0]:
                    self._copy(changed[0], value)
                    return
        arguments = self._arguments(operation, args, kwargs)
        for place, tensor in enumerate([*changed_by(operation, args, kwargs), *made]):
            self._define(tensor, f"{name} in place", arguments, place)

    def _arguments(self, operation: Any, args: Any, kwargs: Any) -> tuple[Any, ...]:
        """In the order of its schema, without those that only say where the result goes."""
        formals = operation._schema.arguments
        given = dict(zip((own.name for own in formals), args, strict=False)) | kwargs
        values = (given.get(own.name, own.default_value) for own in formals if own.name not in _PLACEMENT)
        arguments = tuple(map(self._argument, values))
        if torch.Tag.nondeterministic_seeded in operation.tags:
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
        if isinstance(value, float):  # A NaN may be any value that was read from a tensor.
            return float(value) if float(value) == float(value) else f"the value {len(self.nodes)} of a tensor"
        is_plain = isinstance(value, int | str | torch.SymInt | torch.SymFloat | torch.SymBool | None)
        return value if is_plain else f"{type(value).__name__} {id(value)}"


def _name(operation: Any) -> str:
    name = str(operation.overloadpacket.__name__)
    return name if operation.namespace == "aten" else f"{operation.namespace}.{name}"


def layout(tensor: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """Its extents from the outermost in memory inwards, and which axis each is. An extent of 1 stays in its place."""
    long = [axis for axis, extent in enumerate(tensor.shape) if example(extent) != 1]
    ordered = iter(sorted(long, key=lambda axis: -example(tensor.stride(axis))))
    order = tuple(next(ordered) if axis in long else axis for axis in range(tensor.dim()))
    return tuple(tensor.shape[axis] for axis in order), order


def _dense_strides(shape: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    strides, step = [1] * len(shape), 1
    for extent, axis in reversed([*zip(shape, order, strict=True)]):
        strides[axis], step = step, step * extent
    return tuple(strides)
