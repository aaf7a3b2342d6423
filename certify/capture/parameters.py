"""Pairs the parameters of a module with those of its reference, and puts tensors with no values in their place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from certify.capture.arrays import allocation_of

_STATISTICS = ("running_mean", "running_var")


class Pair(NamedTuple):
    theirs: str | None
    own: str | None
    is_sure: bool = True


def held(module: Any) -> dict[str, Any]:
    if not isinstance(module, torch.nn.Module):
        return {}
    return dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])


def free(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Those that may hold anything. Any other buffer, such as a mask, is a constant."""
    return {name: own for name, own in _distinct(tensors).items() if _is_free(name, own)}


def constants(module: Any) -> dict[str, Any]:
    """The other tensors of a module and its parts, as buffers or as plain attributes."""
    parts = ((prefix, {**vars(part), **part._buffers}) for prefix, part in module.named_modules())
    named = ((f"{prefix}.{name}".lstrip("."), own) for prefix, values in parts for name, own in values.items())
    return {name: own for name, own in named if isinstance(own, torch.Tensor) and not _is_free(name, own)}


def pairs(theirs: Mapping[str, Any], own: Mapping[str, Any]) -> Iterator[Pair]:
    """Parameters whose names differ are paired by their shapes, then by the ends of their names, then in order."""
    same = [name for name in theirs if name in own and _kind(theirs[name]) == _kind(own[name])]
    yield from (Pair(name, name) for name in same)
    left = [name for name in theirs if name not in same]
    for name in (name for name in own if name not in same):
        alike = [other for other in left if _kind(theirs[other]) == _kind(own[name])]
        named = [other for other in alike if name.endswith(other.rpartition(".")[2])] or alike
        left = [other for other in left if other not in named[:1]]
        yield Pair(next(iter(named), None), name, len(named) == 1)
    yield from (Pair(name, None) for name in left)


def _kind(tensor: Any) -> object:
    return tensor.dtype, [(n, step) for n, step in zip(tensor.shape, tensor.stride(), strict=True) if n != 1]


def _distinct(tensors: Mapping[str, Any]) -> dict[str, Any]:
    first = {id(own): name for name, own in reversed([*tensors.items()])}
    return {name: own for name, own in tensors.items() if first[id(own)] == name}


def _is_free(name: str, tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or name.endswith(_STATISTICS)


def on_device(tensors: Mapping[str, Any]) -> dict[str, Any]:
    moved = {}
    for name, own in _distinct(tensors).items():
        if _is_free(name, own):
            moved[id(own)] = torch.empty_like(own, device="cuda").requires_grad_(own.requires_grad)
            allocation_of(moved[id(own)]).state = ""
        else:
            moved[id(own)] = own.cuda()
    return {name: moved[id(own)] for name, own in tensors.items()}


def with_parameters(function: Any, tensors: dict[str, Any]) -> Callable[..., Any]:
    """A call that puts another tensor in the place of one of them changes `tensors`, so the next call finds it."""
    if not tensors:
        return function  # type: ignore[no-any-return]
    return lambda *args: torch.func.functional_call(function, tensors, args, tie_weights=False)
