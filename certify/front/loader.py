"""Turns a file of any kind that certify reads into kernels, as the command line's options ask."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from certify.diagnostics.errors import InputError
from certify.front.elaborate import fix_sizes
from certify.front.source import read_source, suggest
from certify.spec.ir import Kernel
from certify.spec.span import Span
from certify.spec.targets import TARGETS


@dataclass(frozen=True)
class LoadOptions:
    contract: Path | None = None
    kernel: str | None = None
    values: Mapping[str, int] = field(default_factory=dict)
    """Values for sizes and for compile-time constants."""
    arch: str | None = None


def _read_sm86(path: Path, options: LoadOptions) -> tuple[list[Kernel], set[str]]:
    from certify.front.sm86.reader import read_kernels

    return read_kernels(read_source(path), options.contract, options.values)


# A reader imports its front end when it is called, and gives the kernels and the constants that `values` overrode.
_READERS: dict[str, Callable[[Path, LoadOptions], tuple[list[Kernel], set[str]]]] = {".sm86": _read_sm86}
SUFFIXES = tuple(_READERS)


def load(path: Path, options: LoadOptions = LoadOptions()) -> list[Kernel]:  # noqa: B008
    """The kernels of a file, of which there is at least one. Raises InputError."""
    whole = Span(str(path))
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError("this is not a kind of file that certify reads", whole, f"it reads {', '.join(SUFFIXES)}")
    if options.arch is not None and options.arch not in TARGETS:
        raise InputError(f"`{options.arch}` is not a known target", hint=f"the targets are {', '.join(TARGETS)}")
    kernels, constants = reader(path, options)
    if not kernels:
        raise InputError("the file has no kernel", whole)
    if options.kernel is not None:
        names = [kernel.name for kernel in kernels]
        if options.kernel not in names:
            hint = suggest(options.kernel, names) or f"it has {', '.join(names)}"
            raise InputError(f"the file has no kernel `{options.kernel}`", whole, hint)
        kernels = [kernel for kernel in kernels if kernel.name == options.kernel]
    sizes = dict.fromkeys(name for kernel in kernels for name in kernel.contract.size_names)
    for name in options.values:
        if name not in sizes and name not in constants:
            hint = suggest(name, [*sizes, *constants]) or (f"the sizes are {', '.join(sizes)}" if sizes else "")
            raise InputError(f"cannot set `{name}`: it is neither a size nor a constant of a kernel here", whole, hint)
    return [_configure(kernel, options) for kernel in kernels]


def _configure(kernel: Kernel, options: LoadOptions) -> Kernel:
    values = {name: value for name, value in options.values.items() if name in kernel.contract.size_names}
    return replace(kernel, contract=fix_sizes(kernel.contract, values), target=options.arch or kernel.target)
