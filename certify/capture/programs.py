"""Runs a function and its reference on the same inputs, with no GPU, and records the flow of their values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map

from certify.capture import parameters
from certify.capture.arrays import allocation_of, example, is_pretended
from certify.capture.flow import extremes_of, is_whole
from certify.capture.graph import Graph
from certify.capture.session import Session
from certify.capture.signatures import Signatures, are_covered
from certify.spec.captures import UNLIKE_SHAPES, Extremes, Node, Path, Program, Source, View

_SAME_NAMES = "parameters of one name are equal, and may hold any values"
_NO_GRADIENTS = "the results are compared with gradients off"
Afresh = Callable[[], list[Any]]


class _Call(NamedTuple):
    """The tensors among its arguments and in its result, by their labels."""

    before: dict[str, View]
    after: dict[str, View]
    results: dict[str, View]


class Run:
    """The inputs of both sides. Each side has allocations of its own, which start with the same nodes."""

    def __init__(self, session: Session, follows: bool) -> None:
        assert session.flow
        self._recorder, self._sources = session.recorder, list[Source]()
        self.doubt = ""
        """Why a difference would not show a fault."""
        self._inputs: dict[int, int] = {}
        """The node for each allocation of the arguments."""
        self._recorder.guesses_sizes = False
        self._graph: Graph | None = None
        if follows:
            self._recorder.nodes = []
            self._graph = Graph(self._recorder.nodes, session.flow)
            session.flow.note = self._graph.note

    def arguments(self, given: Sequence[Any], names: Sequence[str]) -> Afresh:
        """Gives a way to make them afresh. Tensors that share memory go on sharing it, and then keep their shapes."""
        leaves = [
            (f"{name}{keystr(path)}", own, at if not path else None)
            for at, (name, value) in enumerate(zip(names, given, strict=True))
            for path, own in tree_flatten_with_path(value)[0]
            if isinstance(own, torch.Tensor)
        ]
        owners = [own.untyped_storage()._cdata for _, own, _ in leaves]
        makers, nodes = dict[int, Callable[[dict[int, Any]], Any]](), self._inputs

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
            seen = [_extremes(other) for (_, other, _), at in zip(leaves, owners, strict=True) if at == owner]
            allocation.state, allocation.extremes = "", reduce(or_, seen) if all(seen) else None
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

    def parameters(self, reference: Any, solution: Any) -> list[Callable[..., Any]]:
        """The two, with tensors that stand for their parameters."""
        sides = list(map(parameters.held, (reference, solution)))
        moved = list(map(parameters.on_device, sides))
        for *paths, is_sure in parameters.pairs(*map(parameters.free, sides)) if self._graph else ():
            self._pair((paths[0], paths[1]), [side[path] for side, path in zip(moved, paths, strict=True) if path])
            if not is_sure:
                self.doubt = f"the reference has no parameter `{paths[1]}` of this shape"
        return list(map(parameters.with_parameters, (reference, solution), moved))

    def _pair(self, paths: tuple[str | None, str | None], tensors: Sequence[Any]) -> None:
        assert self._graph
        name = paths[0] or f"the solution's {paths[1]}"
        node = self._graph.start(tensors[0], "input", name, None)
        for tensor in tensors:
            allocation_of(tensor).node, allocation_of(tensor).cells = node, None
        self._sources.append(Source(name, self._graph.view(tensors[0]), None, paths))
        self._recorder.assume(_SAME_NAMES)
        if all(paths) and paths[0] != paths[1]:
            self._recorder.assume(f"the solution's `{paths[1]}` is the reference's `{paths[0]}`")

    def compare(self, reference: Callable[..., Any], solution: Callable[..., Any], afresh: Afresh) -> Program:
        assert self._graph
        self._recorder.assume(_NO_GRADIENTS)
        theirs, own = self._call(reference, afresh()), self._call(solution, given := afresh())
        changed = [label for label, view in theirs.after.items() if view.node != theirs.before[label].node]
        sides = [side.results | {f"argument{label}": side.after[label] for label in changed} for side in (theirs, own)]
        if all(list(side) in ([""], ["[0]"]) for side in sides):
            sides = [dict(zip([""], side.values(), strict=True)) for side in sides]
        if not sides[0]:
            self._recorder.gap("the reference returns no tensor, and changes none of its arguments")
        mismatch, nodes = _mismatch(*sides), tuple(map(_with_cells, self._graph.nodes))
        repeats = self._repeats(solution, afresh, own, changed)
        expected, results = (tuple(side[label] for label in sides[0] if not mismatch) for side in sides)
        path = self._recorder.sizes.path() if self._recorder.sizes else Path()
        arguments = tuple(repr(x) if isinstance(x, int | float | str | None) else "..." for x in given)
        spared = tuple((own.before[label], view) for label, view in own.after.items() if label not in changed)
        compared = nodes, expected, results, tuple(sides[0]), tuple(self._sources)
        return Program(*compared, path, mismatch, self.doubt, arguments, spared, repeats)

    def _call(self, function: Callable[..., Any], args: Sequence[Any]) -> _Call:
        assert self._graph
        self._graph.draws, before = 0, dict(_tensors(list(args), self._graph))
        with torch.no_grad():
            results = dict(_tensors(function(*args), self._graph))
        return _Call(before, dict(_tensors(list(args), self._graph)), results)

    def _repeats(self, solution: Callable[..., Any], afresh: Afresh, first: _Call, changed: Sequence[str]) -> bool:
        """On other inputs. If it does just the same to those, then the first call left nothing behind that matters."""
        assert self._graph
        self._inputs.clear()
        with self._recorder.rehearsal() as launches:
            known = len(launches)
            second = self._call(solution, afresh())
        signatures, found = Signatures(list(map(_with_cells, self._graph.nodes)), launches), set[str]()
        for call in (first, second):
            inputs = {view.node: at for at, view in enumerate(call.before.values())}
            found.add(signatures.of([*call.results.values(), *map(call.after.get, changed)], inputs))  # type: ignore[list-item]
        if not are_covered(launches[known:], launches[:known], len(found) == 1):
            self._recorder.gap("a second call launches its kernels in another way, so the proof would not cover it")
        return len(found) == 1


def _tensors(value: Any, graph: Graph) -> Iterator[tuple[str, View]]:
    for path, own in tree_flatten_with_path(list(value) if isinstance(value, tuple) else value)[0]:
        if isinstance(own, torch.Tensor | int | float):
            yield keystr(path), graph.view(torch.as_tensor(own))


def _mismatch(wanted: Mapping[str, View], given: Mapping[str, View]) -> str:
    """At the sizes of the example. To compare symbolic ones would make their being equal a part of the path."""
    if wanted.keys() != given.keys():
        return f"the reference gives {len(wanted)} tensors, and the solution gives {len(given)}"
    for label, own in given.items():
        shapes = [list(map(example, view.shape)) for view in (own, wanted[label])]
        if shapes[0] != shapes[1]:
            return UNLIKE_SHAPES.format(label, *shapes)
        if own.type != wanted[label].type:
            return f"the result{label} holds {own.type}, but the reference's holds {wanted[label].type}"
    return ""


def _with_cells(node: Node) -> Node:
    if node.kind != "constant":
        return node
    (cells,) = node.details
    return replace(node, details=((cells.double() if cells.is_floating_point() else cells).numpy().ravel(),))


def _extremes(tensor: Any) -> Extremes | None:
    return allocation_of(tensor).extremes if is_pretended(tensor) else extremes_of(tensor)


def names_of(function: Any, count: int) -> list[str]:
    code = getattr(function.forward if isinstance(function, torch.nn.Module) else function, "__code__", None)
    names = [name for name in code.co_varnames[: code.co_argcount] if name != "self"] if code else []
    return [*names, *(f"arg{at}" for at in range(len(names), count))][:count]
