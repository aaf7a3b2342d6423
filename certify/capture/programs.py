"""Runs a function and its reference on the same inputs, with no GPU, and records the flow of their values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map

from certify.capture.arrays import allocation_of, example, is_pretended
from certify.capture.flow import extremes_of, is_whole
from certify.capture.graph import Graph
from certify.capture.session import Session
from certify.spec.captures import Extremes, Node, Path, Program, Source, View

_SAME_NAMES = "parameters of one name are equal, and may hold any values"
_STATISTICS = ("running_mean", "running_var")


class Run:
    """The inputs of both sides. Each side has allocations of its own, which start with the same nodes."""

    def __init__(self, session: Session, follows: bool) -> None:
        assert session.flow
        self._recorder, self._sources, self._doubt = session.recorder, list[Source](), ""
        self._recorder.guesses_sizes = False
        self._graph: Graph | None = None
        if follows:
            self._recorder.nodes = []
            self._graph = Graph(self._recorder.nodes, session.flow)
            session.flow.note = self._graph.note

    def arguments(self, given: Sequence[Any], names: Sequence[str]) -> Callable[[], list[Any]]:
        """Gives a way to make them afresh. Tensors that share memory go on sharing it, and then keep their shapes."""
        leaves = [
            (f"{name}{keystr(path)}", own, at if not path else None)
            for at, (name, value) in enumerate(zip(names, given, strict=True))
            for path, own in tree_flatten_with_path(value)[0]
            if isinstance(own, torch.Tensor)
        ]
        owners = [own.untyped_storage()._cdata for _, own, _ in leaves]
        makers, nodes = dict[int, Callable[[dict[int, Any]], Any]](), dict[int, int]()

        def make(name: str, tensor: Any, position: int | None, made: dict[int, Any]) -> Any:
            owner, sizes = tensor.untyped_storage()._cdata, self._recorder.sizes
            if owners.count(owner) == 1 and is_whole(tensor):
                word = "".join(c if c.isalnum() else "_" for c in name).strip("_")
                shape = [sizes.new(f"{word}_dim{axis}", n) if sizes else n for axis, n in enumerate(tensor.shape)]
                order = (
                    sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
                    if not tensor.is_contiguous()
                    else range(tensor.dim())
                )
                own = whole = torch.empty_permuted(shape, list(order), dtype=tensor.dtype, device="cuda")
            else:
                if sizes:
                    self._recorder.gap(
                        f"`{name}` is a view of a larger tensor, so its shape is not dynamic", "give a copy"
                    )
                cells = tensor.untyped_storage().nbytes() // tensor.element_size()
                whole = made[owner] = (
                    made[owner] if owner in made else torch.empty(cells, dtype=tensor.dtype, device="cuda")
                )
                own = whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            allocation = allocation_of(whole)
            allocation.state, allocation.extremes = "", _extremes(tensor)
            if self._graph:
                if owner not in nodes:
                    nodes[owner] = self._graph.start(whole, "input", name, allocation.extremes)
                allocation.node = nodes[owner]
                if all(source.name != name for source in self._sources):
                    self._sources.append(Source(name, self._graph.view(own), position))
            return own.detach().requires_grad_(tensor.requires_grad and not self._graph)

        for name, own, position in leaves:
            makers.setdefault(id(own), partial(make, name, own, position))

        def afresh() -> list[Any]:
            made: dict[int, Any] = {}
            return [tree_map(lambda own: makers[id(own)](made) if id(own) in makers else own, value) for value in given]

        return afresh

    def parameters(self, reference: Any, solution: Any) -> list[dict[str, Any]]:
        """The tensors that stand for those of each module, by their names."""
        sides = [dict(_held(module)) for module in (reference, solution)]
        moved = [_on_device(side) for side in sides]
        if not self._graph:
            return moved
        free = [{name: own for name, own in _distinct(side).items() if _is_free(name, own)} for side in sides]
        if free[0] or free[1]:
            self._recorder.assume(_SAME_NAMES)
        for paths in self._pairs(*free):
            tensors = [side[path] for side, path in zip(moved, paths, strict=True) if path]
            name = paths[0] or f"the solution's {paths[1]}"
            node = self._graph.start(tensors[0], "input", name, None)
            for tensor in tensors:
                allocation_of(tensor).node, allocation_of(tensor).cells = node, None
            self._sources.append(Source(name, self._graph.view(tensors[0]), None, paths))
        return moved

    def _pairs(self, theirs: Mapping[str, Any], own: Mapping[str, Any]) -> Iterator[tuple[str | None, str | None]]:
        """Parameters whose names differ are paired by their shapes, then by the ends of their names, then in order."""

        def kind(tensor: Any) -> object:
            return tensor.dtype, [(n, step) for n, step in zip(tensor.shape, tensor.stride(), strict=True) if n != 1]

        same = [name for name in theirs if name in own and kind(theirs[name]) == kind(own[name])]
        yield from ((name, name) for name in same)
        left = [name for name in theirs if name not in same]
        for name in (name for name in own if name not in same):
            alike = [other for other in left if kind(theirs[other]) == kind(own[name])]
            named = [other for other in alike if name.endswith(other.rpartition(".")[2])] or alike
            if named:
                left.remove(named[0])
                self._recorder.assume(f"the solution's `{name}` is the reference's `{named[0]}`")
            if len(named) != 1:
                self._doubt = f"the reference has no parameter `{name}` of this shape"
            yield named[0] if named else None, name
        yield from ((name, None) for name in left)

    def compare(
        self, reference: Callable[..., Any], solution: Callable[..., Any], afresh: Callable[[], list[Any]]
    ) -> Program:
        graph = self._graph
        assert graph
        with torch.no_grad():
            graph.draws, theirs = 0, afresh()
            before = dict(_tensors(theirs, graph))
            wanted = reference(*theirs)
            changed = [label for label, view in _tensors(theirs, graph) if view.node != before[label].node]
            graph.draws, own = 0, afresh()
            sides = [
                dict(_tensors(result, graph))
                | {f"argument{label}": view for label, view in _tensors(args, graph) if label in changed}
                for result, args in ((wanted, theirs), (solution(*own), own))
            ]
        sides = [
            {
                label.replace("[0]", "", 1) if len(side) == 1 and label == "[0]" else label: view
                for label, view in side.items()
            }
            for side in sides
        ]
        mismatch = _mismatch(*sides)
        expected, results = (tuple(side[label] for label in sides[0] if not mismatch) for side in sides)
        if not sides[0]:
            self._recorder.gap("the reference returns no tensor, and changes none of its arguments")
        live = tuple(map(_with_cells, graph.nodes))
        path = self._recorder.sizes.path() if self._recorder.sizes else Path()
        return Program(
            live,
            expected,
            results,
            tuple(sides[0]),
            tuple(self._sources),
            path,
            mismatch,
            self._doubt,
            tuple(repr(x) if isinstance(x, int | float | str | None) else "..." for x in own),
        )


def _tensors(value: Any, graph: Graph) -> Iterator[tuple[str, View]]:
    for path, own in tree_flatten_with_path(list(value) if isinstance(value, tuple) else value)[0]:
        if isinstance(own, torch.Tensor | int | float):
            yield keystr(path), graph.view(torch.as_tensor(own))


def _mismatch(wanted: Mapping[str, View], given: Mapping[str, View]) -> str:
    if wanted.keys() != given.keys():
        return f"the reference gives {len(wanted)} tensors, and the solution gives {len(given)}"
    for label, own in given.items():
        theirs = wanted[label]
        if len(own.shape) != len(theirs.shape) or not all(a == b for a, b in zip(own.shape, theirs.shape, strict=True)):
            shapes = (list(map(example, view.shape)) for view in (own, theirs))
            return "the result{} has the shape {}, but the reference's has {}".format(label, *shapes)
        if own.type != theirs.type:
            return f"the result{label} holds {own.type}, but the reference's holds {theirs.type}"
    return ""


def _with_cells(node: Node) -> Node:
    if node.kind != "constant":
        return node
    (cells,) = node.details
    return replace(node, details=((cells.double() if cells.is_floating_point() else cells).numpy().ravel(),))


def _held(module: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(module, torch.nn.Module):
        yield from module.named_parameters(remove_duplicate=False)
        yield from module.named_buffers(remove_duplicate=False)


def _distinct(tensors: Mapping[str, Any]) -> dict[str, Any]:
    first = {id(own): name for name, own in reversed([*tensors.items()])}
    return {name: own for name, own in tensors.items() if first[id(own)] == name}


def _is_free(name: str, tensor: Any) -> bool:
    """Any other buffer, such as a mask, is a constant."""
    return isinstance(tensor, torch.nn.Parameter) or name.endswith(_STATISTICS)


def _on_device(tensors: Mapping[str, Any]) -> dict[str, Any]:
    moved = {}
    for name, own in _distinct(tensors).items():
        if _is_free(name, own):
            moved[id(own)] = torch.empty_like(own, device="cuda").requires_grad_(own.requires_grad)
            allocation_of(moved[id(own)]).state = ""
        else:
            moved[id(own)] = own.cuda()
    return {name: moved[id(own)] for name, own in tensors.items()}


def _extremes(tensor: Any) -> Extremes | None:
    return allocation_of(tensor).extremes if is_pretended(tensor) else extremes_of(tensor)


def with_parameters(function: Any, tensors: Mapping[str, Any]) -> Callable[..., Any]:
    if not tensors:
        return function  # type: ignore[no-any-return]
    return lambda *args: torch.func.functional_call(function, dict(tensors), args, tie_weights=False)


def names_of(function: Any, count: int) -> list[str]:
    code = getattr(function.forward if isinstance(function, torch.nn.Module) else function, "__code__", None)
    names = [name for name in code.co_varnames[: code.co_argcount] if name != "self"] if code else []
    return [*names, *(f"arg{at}" for at in range(len(names), count))][:count]
