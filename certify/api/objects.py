"""Turns what a Python caller has, such as a Triton kernel and a contract in a dict, into sources."""

from __future__ import annotations

import json
import numbers
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from certify.api.sources import Source, find_all
from certify.diagnostics.errors import InputError
from certify.front.build import Build, checked_define, checked_flag
from certify.front.loader import LoadOptions
from certify.spec.span import NOWHERE, Span
from certify.spec.targets import WARP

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
    metadata = compiled.metadata
    if getattr(metadata, "num_ctas", 1) != 1:
        raise InputError(f"{metadata.name} is launched in clusters of blocks, which a contract cannot describe")
    if isinstance(contract, Mapping):
        large = metadata.shared > 48 << 10
        contract = {"block": metadata.num_warps * WARP, "shared": metadata.shared, "large_shared": large, **contract}
    name = f"<triton>/{metadata.name}.ptx"
    source = Source(Path(name), unsaved=((str(Path(name)), compiled.asm["ptx"].encode()),))
    source, options = _under(_required(contract), source, options)
    _check_shared(source, options, metadata.shared)
    return source, options


def _check_shared(source: Source, options: LoadOptions, allotted: int) -> None:
    """Triton chooses the dynamic shared memory, so a proof for any other amount is not about its launches."""
    from certify.front.contract import read_contracts
    from certify.front.inputs import watching
    from certify.spec.expr import Number

    assert options.contract
    with watching(dict(source.unsaved)):
        for file in read_contracts(options.contract):
            shared = file.contract.shared
            if not isinstance(shared, Number) or shared.value > allotted:
                message = f"Triton launches this kernel with {allotted} bytes of shared memory"
                raise InputError(message, shared.span, f"write shared = {allotted}")


def _raw_kernel(raw: Any, contract: Contract | None, options: LoadOptions) -> Subject:
    """CuPy keeps no PTX, so the code is compiled again with the options that CuPy gives it."""
    from tempfile import TemporaryDirectory

    from certify.front.cuda import compile_cuda

    contract = _required(contract)
    if raw.code is None:
        raise InputError(f"{raw.name} was loaded from a file", hint="check that file")
    if getattr(raw, "name_expressions", None):
        raise InputError(f"{raw.name} is an instance of a template", hint="save the module's code, and check that file")
    stem = re.sub(r"\W", "_", raw.name)[:100]
    code, ptx = (str(Path(f"<cupy>/{stem}{suffix}")) for suffix in (".cu", ".ptx"))
    with TemporaryDirectory(prefix="certify-") as scratch:
        path = Path(scratch, f"{stem}.cu")
        path.write_text(raw.code, encoding="utf-8")
        try:
            compiled = compile_cuda(path, _build(raw.options) + options.build, options.wish.choose(None), {})
        except InputError as error:
            span = replace(error.span, file=code) if Path(error.span.file) == path else error.span
            raise InputError(error.message, span, error.hint) from None
    text = compiled.ptx.text.replace(path.as_posix(), path.name)
    source = Source(Path(ptx), False, ((ptx, text.encode()), (code, raw.code.encode())), compiled.assumptions)
    return _under(contract, source, replace(options, kernel=options.kernel or raw.name))


def _build(options: Sequence[str]) -> Build:
    from importlib.util import find_spec

    includes, defines, flags = [], [], []
    for option in options:
        if match := re.fullmatch(r"(?:-I|--include-path=)\s*(.+)", option):
            includes.append(Path(match[1]))
        elif match := re.fullmatch(r"(?:-D|--define-macro=)\s*(.+)", option):
            defines.append(checked_define(match[1]))
        elif option not in ("-lineinfo", "--generate-line-info"):
            flags.append(checked_flag(re.sub(r"^--std=", "-std=", option), NOWHERE))
    if (cupy := find_spec("cupy")) and cupy.origin:
        includes.append(Path(cupy.origin).parent / "_core" / "include")
    return Build(tuple(includes), tuple(defines), (*flags, "-ftz=true"))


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
