"""Skips an operator's work on the host when its arguments have the form of an earlier call's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from certify.ops import _kernels
from certify.ops._arrays import Array, Library, Shape
from certify.ops._variants import GRAIN, Gpu, Variant
from certify.spec.records import record

_MOST_FORMS = 4096


@record
class _Repeat:
    start: _kernels.Start
    shape: Shape
    scalars: dict[str, Any]
    places: tuple[tuple[str, int], ...]
    """For each buffer, its position among the operator's arguments. The result comes after those."""


class Repeating:
    """Only a call that was one launch on the caller's own memory is repeated, since no other work is recorded."""

    def __init__(self, operator: Callable[..., Array], library: Library, buffers: Mapping[str, int]) -> None:
        self._operator, self._library, self._buffers = operator, library, buffers
        self._known: dict[tuple[Any, ...], _Repeat] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        key = (*map(self._form, args), *kwargs.items())
        if not (repeat := self._known.get(key)):
            return self._first(key, args, kwargs)
        arrays = (*args, self._library.empty(args[0], repeat.shape))
        repeat.start({**repeat.scalars, **{name: arrays[place] for name, place in repeat.places}})
        return arrays[-1]

    def _form(self, arg: Any) -> Any:
        library = self._library
        if isinstance(arg, library.kind):
            return arg.dtype, arg.shape, library.strides(arg), library.device(arg), library.address(arg) % GRAIN
        return tuple(arg) if isinstance(arg, list) else arg

    def _first(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
        library, launches = self._library, []

        def launch(variant: Variant, card: Gpu, **arguments: Any) -> None:
            launches.append((_kernels.launch(variant, card, arguments), arguments))

        result = self._operator(library, launch, *args, **kwargs)
        if len(launches) == 1:
            start, arguments = launches[0]
            own = dict(enumerate(args)) | {-1: result}
            places = tuple((name, place) for name, place in self._buffers.items() if name in arguments)
            if all(self._is_view(arguments[name], own.get(place)) for name, place in places):
                if len(self._known) >= _MOST_FORMS:
                    self._known.clear()
                scalars = {name: value for name, value in arguments.items() if name not in self._buffers}
                self._known[key] = _Repeat(start, tuple(result.shape), scalars, places)
        return result

    def _is_view(self, array: Array, of: Array) -> bool:
        """Both are alive, so a copy would lie elsewhere."""
        return of is not None and self._library.address(array) == self._library.address(of)
