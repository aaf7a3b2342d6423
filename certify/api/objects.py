"""Turns what a Python caller has, such as a Triton kernel and a contract in a dict, into sources."""

from __future__ import annotations

import json
import numbers
import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from certify.api.checks.sources import Source, find_all
from certify.diagnostics.errors import InputError
from certify.front import deadline
from certify.front.loader import LoadOptions
from certify.front.toolchain.build import Build
from certify.spec.evaluate import evaluate
from certify.spec.expr import Call, Expr, Name, Number
from certify.spec.span import Span
from certify.spec.targets import WARP

if TYPE_CHECKING:
    from certify.front.contracts.reader import ContractFile

Contract = str | os.PathLike[str] | Mapping[str, object]
Subject = tuple[Source, LoadOptions]
_CONTRACT = "<contract>"


def subjects(given: Any, contract: Contract | None, options: LoadOptions) -> tuple[list[Subject], list[InputError]]:
    if isinstance(given, str | os.PathLike):
        sources, errors = find_all([os.fspath(given)])
        return [_under(contract, source, options) for source in sources], errors
    try:
        if isinstance(getattr(given, "asm", None), Mapping):
            return [_triton(given, contract, options)], []
        if all(hasattr(given, name) for name in ("code", "name", "options", "backend")):
            return [_raw_kernel(given, contract, options)], []
    except InputError as error:
        return [], [error]
    if hasattr(given, "warmup"):
        hint = "give what `kernel[grid](...)` or `kernel.warmup(..., grid=(1,))` returns"
        return [], [InputError("this Triton function is not compiled", hint=hint)]
    if hasattr(given, "get_function"):
        return [], [InputError("this is a module of kernels", hint="give what its `get_function(name)` returns")]
    hint = "give a path, a cupy.RawKernel, a compiled Triton kernel, or a list of them"
    return [], [InputError(f"certify cannot check a {type(given).__name__}", hint=hint)]


def _under(contract: Contract | None, source: Source, options: LoadOptions) -> Subject:
    if contract is None:
        return source, options
    if isinstance(contract, Mapping):
        contract = "".join(f"{_key(key)} = {_toml(value)}\n" for key, value in contract.items())
    if not isinstance(contract, str | os.PathLike):
        raise InputError(f"a contract is a path, TOML text or a dict, not a {type(contract).__name__}")
    if not isinstance(contract, str) or (contract and "\n" not in contract):
        return source, replace(options, contract=Path(contract))
    unsaved = (*source.unsaved, (_CONTRACT, contract.encode()))
    return replace(source, unsaved=unsaved), replace(options, contract=Path(_CONTRACT))


def _triton(compiled: Any, contract: Contract | None, options: LoadOptions) -> Subject:
    if "ptx" not in compiled.asm:
        raise InputError("this Triton kernel was not compiled for an NVIDIA GPU")
    metadata = SimpleNamespace(**compiled.metadata) if isinstance(compiled.metadata, Mapping) else compiled.metadata
    if isinstance(contract, Mapping):
        large = metadata.shared > 48 << 10
        launch = {"block": metadata.num_warps * WARP, "shared": metadata.shared, "large_shared": large}
        launch |= {"cluster": list(_cluster(metadata))} if _cluster(metadata) != (1, 1, 1) else {}
        launch |= {"cooperative": True} if getattr(metadata, "launch_cooperative_grid", False) else {}
        contract = {**launch, **contract}
    name = f"<triton>/{metadata.name}.ptx"
    source = Source(Path(name), unsaved=((str(Path(name)), compiled.asm["ptx"].encode()),))
    source, options = _under(_required(contract), source, options)
    _check_launch(source, options, metadata)
    return source, options


def _cluster(metadata: Any) -> tuple[int, ...]:
    return tuple(getattr(metadata, "cluster_dims", None) or (getattr(metadata, "num_ctas", 1), 1, 1))


def _check_launch(source: Source, options: LoadOptions, metadata: Any) -> None:
    """Triton chooses the block and the dynamic shared memory, so a proof for any others is not about its launches."""
    threads, allotted = metadata.num_warps * WARP, metadata.shared
    for contract in (file.contract for file in _contracts(source, options, metadata.name)):
        sizes = {**_pinned(contract.requires), **options.numbers}
        for extent, wanted in zip(contract.block, (threads, 1, 1), strict=True):
            if _value(extent, sizes) != wanted:
                message = f"Triton launches this kernel in blocks of {threads} threads along x"
                raise InputError(f"{message} (num_warps={metadata.num_warps})", extent.span, f"write block = {threads}")
        if (shared := _value(contract.shared, sizes)) is None or shared > allotted:
            message = f"Triton launches this kernel with {allotted} bytes of shared memory"
            raise InputError(message, contract.shared.span, f"write shared = {allotted}")
        if contract.cluster != (cluster := _cluster(metadata)):
            hint = f"write cluster = {list(cluster)}, and count blocks in `grid`, not clusters"
            raise InputError(f"Triton launches this kernel in clusters of {list(cluster)} blocks", contract.span, hint)
        if contract.cooperative and not getattr(metadata, "launch_cooperative_grid", False):
            hint = "launch it with launch_cooperative_grid=True"
            raise InputError("Triton's launch of this kernel is not cooperative", contract.span, hint)


def _contracts(source: Source, options: LoadOptions, kernel: str) -> list[ContractFile]:
    """Those that may be this kernel's."""
    from certify.front.contracts.reader import read_contracts
    from certify.front.inputs import watching
    from certify.front.toolchain.names import demangle

    assert options.contract
    with watching(dict(source.unsaved)):
        files = read_contracts(options.contract)
    return [file for file in files if not file.kernel or demangle(kernel).fit(file.kernel)] or files


def _pinned(requires: Iterable[Expr]) -> dict[str, int]:
    """The sizes that a condition such as `bs == 128` leaves one value."""
    sizes = {}
    for condition in requires:
        match condition:
            case Call(op="==" | "in", args=(Name(name=name), Number(value=int(value)))):
                sizes[name] = value
    return sizes


def _value(expr: Expr, sizes: Mapping[str, int]) -> int | None:
    try:
        return evaluate(expr, sizes)
    except (KeyError, ZeroDivisionError):
        return None


def _raw_kernel(raw: Any, contract: Contract | None, options: LoadOptions) -> Subject:
    from certify.front.cuda.rawkernel import compile_raw
    from certify.runtime.device import gpu_arch, gpu_problem

    contract = _required(contract)
    if raw.code is None:
        raise InputError(f"{raw.name} was loaded from a file", hint="check that file")
    stem = re.sub(r"\W", "_", raw.name)[:100]
    code, ptx = (str(Path(f"<cupy>/{stem}{suffix}")) for suffix in (".cu", ".ptx"))
    kernel = options.kernel or raw.name
    source, options = _under(contract, Source(Path(ptx)), options)
    # CuPy compiles for the card at hand, and `__CUDA_ARCH__` may choose other code for another.
    own = _contracts(source, options, kernel)[0].arch or (None if gpu_problem() else gpu_arch())
    start, target = time.monotonic(), options.wish.choose(own)
    compiled = deadline.within(options.timeout, Span(code), lambda: compile_raw(raw, code, options.build, target))
    if options.timeout is not None:
        options = replace(options, timeout=options.timeout - (time.monotonic() - start))
    unsaved = ((ptx, compiled.ptx.text.encode()), (code, raw.code.encode()), *source.unsaved)
    options = replace(options, kernel=compiled.symbols.get(kernel, kernel), build=Build(flags=tuple(raw.options)))
    return Source(Path(ptx), False, unsaved, compiled.assumptions), options


def _required(contract: Contract | None) -> Contract:
    if contract is None:
        raise InputError("a kernel in memory needs a contract", hint="give contract= a path, TOML text or a dict")
    return contract


def _key(key: object) -> str:
    return key if isinstance(key, str) and re.fullmatch(r"\w+", key, re.ASCII) else _toml(str(key))


def _toml(value: object) -> str:
    match value:
        case str() | bool():
            return json.dumps(value, ensure_ascii=False)
        case numbers.Real():
            return str(value)
        case os.PathLike():
            return _toml(os.fspath(value))
        case Mapping():
            return f"{{{', '.join(f'{_key(key)} = {_toml(item)}' for key, item in value.items())}}}"
        case list() | tuple():
            return f"[{', '.join(map(_toml, value))}]"
    raise InputError(f"a contract cannot hold {value!r}", Span(_CONTRACT))
