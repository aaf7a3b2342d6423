"""Replaces parts of other libraries for the length of a capture, as soon as they are imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import wraps
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_ABSENT = object()


def fronted(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Every call from the program into the capture goes through this, or through a mode of PyTorch's."""

    def front(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return front


def keep_from_dynamo(*functions: Callable[..., Any]) -> None:
    """Or torch.compile would take them, and all that they call, for the program's own, and compile them."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    for function in functions:
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


class Patches(ExitStack):
    """Closing it puts everything back."""

    def __init__(self) -> None:
        super().__init__()
        self._names: list[tuple[object, str]] = []

    def names_set_on(self, owner: object) -> frozenset[str]:
        return frozenset(name for own, name in self._names if own is owner)

    def set(self, owner: Any, name: str, value: object) -> None:
        self._names.append((owner, name))
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.callback(lambda: delattr(owner, name) if before is _ABSENT else setattr(owner, name, before))

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """The wrapper gets the original before its own arguments."""
        original = getattr(owner, name)
        self.set(owner, name, wraps(original)(fronted(original, wrapper)))

    def on_import(self, name: str, hook: Callable[[Any], None]) -> None:
        """The hook of one module must not ask for another, which may be half way through its import."""
        if name in sys.modules:
            hook(sys.modules[name])
        else:
            sys.meta_path.insert(0, finder := _Watcher(name, hook))
            self.callback(sys.meta_path.remove, finder)

    def provide(self, name: str, make: Callable[[], ModuleType]) -> None:
        """A module in the place of any that is installed."""
        sys.meta_path.insert(0, finder := _Provider(name, make))
        self.callback(sys.meta_path.remove, finder)
        self.callback(sys.modules.pop, name, None)


class _Provider(MetaPathFinder, Loader):
    def __init__(self, name: str, make: Callable[[], ModuleType]) -> None:
        self._name, self._make = name, make

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == self._name else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._make()

    def exec_module(self, module: ModuleType) -> None:
        pass


class _Watcher(MetaPathFinder):
    def __init__(self, name: str, hook: Callable[[Any], None]) -> None:
        self._name, self._hook, self._is_looking = name, hook, False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec = find_spec(name)
        finally:
            self._is_looking = False
        if spec and (loader := spec.loader):
            execute = loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                self._hook(module)

            loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec
