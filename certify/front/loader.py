"""Turns a file of any kind that certify reads into kernels, as the command line's options ask."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from certify import programs
from certify.diagnostics.errors import InputError
from certify.front import deadline
from certify.front.contracts.elaborate import fix_sizes
from certify.front.source import read_bytes, read_source, suggest
from certify.front.targets import Wish, checked_target, with_target
from certify.front.toolchain.build import Build
from certify.spec.ir import Kernel
from certify.spec.span import Span
from certify.spec.targets import target

if TYPE_CHECKING:
    from certify.front.contracts.reader import ContractFile
    from certify.front.cuda.reader import Keeper


@dataclass(frozen=True)
class LoadOptions:
    contract: Path | None = None
    kernel: str | None = None
    values: Mapping[str, int | str] = field(default_factory=dict)
    """Values for sizes and for compile-time constants. A string is the name of a type."""
    arch: str | None = None
    build: Build = field(default_factory=Build)
    """Added to the contract's settings for a CUDA file."""
    card: str | None = None
    """The target of the GPU that the kernels are to run on. `arch` comes before it."""
    timeout: float | None = field(default=None, repr=False)
    """The user's own limit, in seconds. Without one, reading takes as long as its compilers are allowed."""
    keeper: Keeper | None = field(default=None, repr=False)
    """The cache of PTX, if one is to be used."""

    @property
    def numbers(self) -> dict[str, int]:
        return {name: value for name, value in self.values.items() if isinstance(value, int)}

    @property
    def wish(self) -> Wish:
        return Wish(self.arch, self.card)


def _read_sm86(path: Path, options: LoadOptions) -> tuple[list[Kernel], set[str]]:
    from certify.front.sm86.reader import read_kernels

    kernels, constants = read_kernels(read_source(path), options.contract, options.values)
    names = [kernel.name for kernel in kernels]
    if names and options.kernel not in (None, *names):
        hint = suggest(options.kernel or "", names) or f"it has {', '.join(names)}"
        raise InputError(f"the file has no kernel `{options.kernel}`", Span(str(path)), hint)
    chosen = (kernel for kernel in kernels if options.kernel in (None, kernel.name))
    return [with_target(kernel, options.wish) for kernel in chosen], constants


def _read_ptx(path: Path, options: LoadOptions) -> tuple[list[Kernel], set[str]]:
    from certify.front.ptx.reader import read_kernels

    source = read_source(path)
    contracts = [replace(file, build=file.build + options.build) for file in _contracts(path, options)]
    return read_kernels(source, contracts, options.kernel, options.wish), set()


def _read_cuda(path: Path, options: LoadOptions) -> tuple[list[Kernel], set[str]]:
    from certify.front.cuda.reader import read_kernels

    read_source(path)
    contracts = _contracts(path, options)
    return read_kernels(path, contracts, options.kernel, options.build, options.wish, options.keeper), set()


def _read_cubin(path: Path, options: LoadOptions) -> tuple[list[Kernel], set[str]]:
    from certify.front.contracts.reader import ContractFile
    from certify.front.cubin.reader import read_kernels

    data, constants, notes = read_bytes(path), set[str](), []
    source = options.contract
    if source is None and not os.path.lexists(path.with_suffix(".toml")) and path.with_suffix(".sm86").exists():
        source = path.with_suffix(".sm86")
    if source and source.suffix.lower() == ".sm86":
        bundled = Path(programs.__file__).with_name(source.name)
        if not os.path.lexists(source) and source.name == str(source) and bundled.exists():
            source, notes = bundled, [f"The contract is that of the bundled {source.name}."]
        models, constants = _read_sm86(source, replace(options, contract=None, kernel=None))
        if not models:
            raise InputError("the file has no kernel", Span(str(source)))
        contracts = [ContractFile(k.name if models[1:] else None, k.contract, span=k.span) for k in models]
        options = replace(options, kernel=options.kernel or _sole_kernel(path, data, models))
    else:
        contracts = _contracts(path, options)
    kernels = read_kernels(str(path), data, contracts, options.kernel)
    own, chosen = kernels[0].target, options.wish.choose(kernels[0].target)
    if options.arch and target(chosen).capability != target(own).capability:
        raise InputError(f"this cubin is for {own}, not {chosen}", Span(str(path)), "drop --arch")
    return [replace(kernel, assumptions=(*kernel.assumptions, *notes)) for kernel in kernels], constants


def _sole_kernel(path: Path, data: bytes, models: list[Kernel]) -> str | None:
    """The one kernel of a source file that a cubin also has, if there is just one."""
    from certify.front.cubin.elf import parse

    names = {entry.name for entry in parse(str(path), data).entries} & {model.name for model in models}
    return names.pop() if len(names) == 1 else None


def _contracts(path: Path, options: LoadOptions) -> list[ContractFile]:
    from certify.front.contracts.reader import read_contracts

    beside = path.with_suffix(".toml")
    if options.contract is None and not os.path.lexists(beside):
        hint = f"`certify init {path}` drafts {beside.name}, and --contract names another"
        raise InputError("this file has no contract", Span(str(path)), hint)
    return read_contracts(options.contract or beside)


# A reader imports its front end when it is called, and gives the kernels and the constants that `values` overrode.
_READERS: dict[str, Callable[[Path, LoadOptions], tuple[list[Kernel], set[str]]]] = {
    ".sm86": _read_sm86,
    ".ptx": _read_ptx,
    ".cu": _read_cuda,
    ".cuh": _read_cuda,
    ".cubin": _read_cubin,
}
SUFFIXES = tuple(_READERS)
_INSTEAD = {
    ".toml": "name the kernel's file, and its contract with --contract",
    ".py": "`certify trace -- python FILE` proves the kernels that it launches, and --reference compares a module",
}


def load(path: Path, options: LoadOptions = LoadOptions()) -> list[Kernel]:
    """The kernels of a file, of which there is at least one. Raises InputError."""
    whole = Span(str(path))
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        hint = _INSTEAD.get(path.suffix.lower(), f"it reads {', '.join(SUFFIXES)}")
        raise InputError("this is not a kind of file that certify reads", whole, hint)
    if options.arch is not None:
        checked_target(options.arch)
    kernels, constants = deadline.within(options.timeout, whole, lambda: reader(path, options))
    if not kernels:
        raise InputError("the file has no kernel", whole)
    sizes = dict.fromkeys(name for kernel in kernels for name in kernel.contract.size_names)
    for name, value in options.values.items():
        if name in sizes and isinstance(value, str):
            raise InputError(f"cannot set `{name}` to {value}: a size is an integer", whole)
        if name not in sizes and name not in constants:
            hint = suggest(name, [*sizes, *constants]) or (f"the sizes are {', '.join(sizes)}" if sizes else "")
            raise InputError(f"cannot set `{name}`: it is neither a size nor a constant of a kernel here", whole, hint)
    return [_configure(kernel, options) for kernel in kernels]


def _configure(kernel: Kernel, options: LoadOptions) -> Kernel:
    values = {name: value for name, value in options.numbers.items() if name in kernel.contract.size_names}
    return replace(kernel, contract=fix_sizes(kernel.contract, values))
