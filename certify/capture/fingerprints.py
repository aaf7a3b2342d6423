"""Tells in a few microseconds whether a launch on a real GPU is given what an earlier one was.

A fingerprint has all that `of_tensor` reads, so two launches of a kernel with one fingerprint have one contract.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from certify.capture.arrays import BASE_ALIGNMENT, Allocation

_NUMBERS = (int, float, bool, type(None))


def fingerprint(args: Iterable[Any]) -> tuple[tuple[object, ...], list[Any], list[tuple[int, Allocation]]] | None:
    """With the tensors, and the allocations that have a state, by their numbers. None if only a closer look tells."""
    torch = sys.modules.get("torch")
    plain = (torch.Tensor, torch.nn.Parameter) if torch else ()
    parts: list[object] = []
    tensors, marked, places = [], [], dict[object, int]()
    for arg in args:
        if (kind := type(arg)) in plain and arg.is_cuda:
            place = places.setdefault(storage := arg.untyped_storage(), len(places))
            parts += place, arg.dtype, arg.shape, arg.stride(), arg.storage_offset(), arg.data_ptr() % BASE_ALIGNMENT
            tensors.append(arg)
            if own := storage.__dict__.get("_certify"):
                if own.state and (own.confirm or arg.is_inference()):
                    return None
                if own.state and own.version != arg._version:
                    own.state = ""
                if own.state:
                    marked.append((place, own))
                if own.state or own.fillers:
                    parts.append((own.state, own.fillers))
        elif kind in _NUMBERS and arg == arg:
            parts.append(arg)
        else:
            return None
    return tuple(parts), tensors, marked
