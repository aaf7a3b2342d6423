"""Drafts the contract of a kernel file. Whatever the kernel does not tell is a `?`, which no check accepts."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from certify.diagnostics.errors import InputError
from certify.front.contracts.binding import Parameter, Signature
from certify.front.cuda import cute
from certify.front.cuda.launches import Launch, launch_of
from certify.front.cuda.prototypes import Declarator, Prototypes, Use, declarator, uses
from certify.front.cuda.reader import compile_cuda
from certify.front.cuda.settings import resolved
from certify.front.ptx.reader import signatures
from certify.front.ptx.syntax import Function, Module, parse
from certify.front.source import Source, find_type, read_bytes, read_source, suggest
from certify.front.toolchain.build import Build
from certify.spec.records import record
from certify.spec.span import Span
from certify.spec.targets import MAP_BYTES

_TRITON_SCRATCH = 2
"""Triton adds up to this many pointers after the author's arguments."""
_COMMENT_COLUMN, _LONGEST_INSTANCE = 40, 80
_OF_CUB = re.compile(r"cub::.*EmptyKernel")
"""Every file that includes CUB has this kernel."""
_MAP_TYPE, _MAP = re.compile(r"\bCUtensorMap(_st)?$"), '"? ?[?] tensormap [?]"'
_OF_A_CLUSTER = re.compile(r"\bmapa\.|barrier\.cluster|multicast::cluster|%n?cluster")
_HEADING = "# Replace each ?, then prove the kernel with `certify check`."


@record
class Draft:
    text: str
    kernels: tuple[str, ...]
    templates: tuple[str, ...]
    """Those that have no instance, and so no contract."""
    launched: bool = False
    """The file told each kernel's grid and block."""


def draft(path: Path, kernel: str | None, build: Build, target: str, folder: Path) -> Draft:
    """`folder` is where the contract will be kept. Raises InputError."""
    whole = Span(str(path))
    if path.suffix.lower() == ".cubin":
        return _draft_cubin(path, kernel)
    if path.suffix.lower() not in (".ptx", ".cu", ".cuh"):
        hint = "a .sm86 kernel holds its own contract" if path.suffix == ".sm86" else ""
        raise InputError("a contract is drafted for a .ptx, .cubin, .cu or .cuh file", whole, hint)
    ptx = source = read_source(path)
    symbol = kernel
    if is_cuda := path.suffix.lower() != ".ptx":
        own, instances = resolved(build, path), {kernel: whole} if kernel and kernel.endswith(">") else {}
        # A file for PyTorch launches each template for many types, and takes a minute to compile whole.
        compiled = compile_cuda(path, own, target, instances, [kernel] if kernel else [] if own.libraries else None)
        ptx, symbol = compiled.ptx, kernel and compiled.symbols.get(kernel, kernel)
    module = parse(ptx)
    prototypes = Prototypes([*([source] if is_cuda else []), *_sources(module, path)])
    every = signatures(ptx) if module.entries or not is_cuda else []
    chosen = [signature for signature in every if not symbol or signature.name.fit(symbol)]
    chosen = [signature for signature in chosen if symbol or not _OF_CUB.fullmatch(signature.name.qualified)]
    templates = tuple(dict.fromkeys(t for t in prototypes.templates() if all(s.name.plain != t for s in every)))
    if not chosen:
        hint = _choices(kernel, every)
        if templates and (kernel in templates or not hint):
            hint = f"name an instance of the template, as in --kernel '{kernel or templates[0]}<...>'"
        raise InputError(f"the file has no kernel{f' `{kernel}`' if kernel else ''}", whole, hint)

    lines = [_HEADING, *(_settings(build, folder) * is_cuda)]
    names = [kernel if kernel and symbol != kernel else _spelling(signature, every) for signature in chosen]
    launched = True
    for name, signature in zip(names, chosen, strict=True):
        params = list(_params(signature, prototypes, uses(module.functions[signature.name.symbol])))
        integers = [row.name if re.fullmatch(r'"[iu]\d+"', row.value) else None for row in params]
        launch = launch_of(source.text, signature.name.plain, integers) if is_cuda else None
        launched &= bool(launch and "?" not in (*launch.grid, *launch.block))
        lines += _section(
            name, signature, params, len(chosen) > 1, launch, _manner(module.functions[signature.name.symbol])
        )
    return Draft("\n".join(lines) + "\n", tuple(names), () if kernel else templates, launched)


def _draft_cubin(path: Path, kernel: str | None) -> Draft:
    from certify.front.cubin.probing import described

    found = described(str(path), read_bytes(path))
    every = [signature for signature, _ in found]
    chosen = [(signature, used) for signature, used in found if not kernel or signature.name.fit(kernel)]
    if not chosen:
        raise InputError(f"the file has no kernel `{kernel}`", Span(str(path)), _choices(kernel, every))
    lines, names = [_HEADING], [_spelling(signature, every) for signature, _ in chosen]
    for name, (signature, used) in zip(names, chosen, strict=True):
        lines += _section(name, signature, list(_params(signature, Prototypes([]), used)), several=len(chosen) > 1)
    return Draft("\n".join(lines) + "\n", tuple(names), ())


def _choices(kernel: str | None, every: list[Signature]) -> str:
    names = [str(signature.name) for signature in every]
    return suggest(kernel or "", names) or (f"it has {', '.join(names)}" if names else "")


def _sources(module: Module, path: Path) -> Iterator[Source]:
    for file in module.files.values():
        for candidate in (path.parent / file, path.parent / Path(file).name):
            with suppress(InputError):
                if candidate.suffix in (".cu", ".cuh", ".h", ".hpp", ".py") and os.path.isfile(candidate):
                    source = read_source(candidate)
                    yield from [source] if re.search("__global__|triton", source.text) else []
                    break


def _spelling(signature: Signature, every: list[Signature]) -> str:
    name = signature.name
    overloaded = sum(str(other.name) == str(name) for other in every) > 1
    if len(name.template) > _LONGEST_INSTANCE and sum(other.name.qualified == name.qualified for other in every) == 1:
        return name.qualified
    return name.symbol if overloaded else str(name)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _settings(build: Build, folder: Path) -> list[str]:
    settings = {
        "include": [Path(os.path.relpath(p, folder)).as_posix() for p in build.includes],
        "define": build.defines,
    }
    lines = [f"{key} = [{', '.join(map(_quoted, values))}]" for key, values in settings.items() if values]
    if isinstance(build.database, Path):
        lines.append(f"compile_commands = {_quoted(Path(os.path.relpath(build.database, folder)).as_posix())}")
    return lines + ["torch = true"] * build.torch


def _remarked(line: str, remark: str) -> str:
    return f"{line:<{_COMMENT_COLUMN - 1}} # {remark}" if remark else line


@record
class _Row:
    name: str
    value: str
    """As TOML."""
    remark: str = ""


def _axes(key: str, axes: Sequence[str], wanted: str) -> str:
    line = f"{key} = [{', '.join(axis if axis.isdigit() else _quoted(axis) for axis in axes)}]"
    return _remarked(line, wanted if "?" in axes else "as this file launches it")


def _manner(entry: Function) -> list[str]:
    """What the code tells of clusters and of a cooperative launch."""
    code = entry.body.instructions() if entry.body else ()
    text = " ".join(term for i in code for term in (i.opcode, *i.operands) if isinstance(term, str))
    lines = [_remarked("cooperative = true", "it has a barrier for the grid")] * ("%envreg" in text)
    if required := entry.tuning.get("reqnctapercluster"):
        return [f"cluster = {list(required)}", *lines]
    return [_remarked('cluster = ["?"]', "blocks of a cluster")] * bool(_OF_A_CLUSTER.search(text)) + lines


def _section(
    name: str,
    signature: Signature,
    params: list[_Row],
    several: bool,
    launch: Launch | None = None,
    manner: Sequence[str] = (),
) -> list[str]:
    launch = launch or Launch(("?",), ("?",), "?", ())
    block = list(signature.required_block or ())
    while block[1:] and block[-1] == 1:
        block.pop()
    limit = f", at most {signature.max_threads}" if signature.max_threads else ""
    dynamic = signature.dynamic_shared or launch.shared not in ("0", "?")
    sizes = [
        f"{row.name}.{field}".rstrip(".")
        for row in params
        for field in re.findall(r'(?:^|(\w+) = )"[iu]\d+"', re.sub(r"(?<!^)\{.*?}", "", row.value))
    ]
    lines = [
        *(["", "[[kernels]]"] if several else []),
        f"kernel = {_quoted(name)}",
        _axes("grid", launch.grid, 'blocks on one to three axes, such as "cdiv(n, 256)"'),
        f"block = {block}" if block else _axes("block", launch.block, f"threads of a block{limit}"),
        *manner,
        *([_remarked(f"shared = {_quoted(launch.shared)}", "bytes of dynamic shared memory")] if dynamic else []),
        _remarked(f"sizes = [{', '.join(map(_quoted, launch.sizes))}]", "names for sizes that are no argument"),
        _remarked("requires = [", "what every launch satisfies"),
        *(f'    "? <= {size} <= ?",' for size in (*sizes, *launch.sizes)),
        "]",
        _remarked("ensures = []", 'optional formulas, such as "y[i] = 2 * x[i]"'),
        "",
        _remarked(
            "[kernels.params]" if several else "[params]", "a buffer's shape goes in its brackets: f32[rows, cols]"
        ),
    ]
    return lines + [_remarked(f"{row.name} = {row.value}", row.remark) for row in params]


def _params(signature: Signature, prototypes: Prototypes, used: dict[str, Use]) -> Iterator[_Row]:
    params = list(signature.params)
    written = prototypes.parameters(signature.name, len(params))
    names = [d.name for d in written] if written else prototypes.triton_names(signature.name.plain)
    if not written and signature.name.params is None:
        least = len(names) if names and len(params) - _TRITON_SCRATCH <= len(names) else len(params) - _TRITON_SCRATCH
        while len(params) > max(least, 0) and params[-1].pointer and not params[-1].used:
            params.pop()
    if not names or len(names) != len(params):
        names = [f"arg{i}" for i in range(len(params))]
    for i, (name, param) in enumerate(zip(names, params, strict=True)):
        # The mangled name has the types after every typedef and template argument.
        mangled = not param.declared.startswith(".")
        told = declarator(re.findall(r"\w+|\S", param.declared), named=False) if mangled else written and written[i]
        yield _row(name, param, told or None, used[param.name], prototypes)


def _row(name: str, param: Parameter, told: Declarator | None, use: Use, prototypes: Prototypes) -> _Row:
    if param.struct and (laid := cute.struct(param.declared, param.size)):
        return _Row(name, f"{{ {', '.join(f'{f.name} = {_field(f)}' for f in laid.fields)} }}", laid.picture)
    if param.struct and param.size == 1 and not param.used and param.declared.startswith("cute::"):
        return _Row(name, "{}", "it is all static")
    is_like_a_map = param.declared.startswith(".") and param.size == MAP_BYTES and (param.align or 0) >= 64
    if param.struct and (is_like_a_map or _MAP_TYPE.search(param.declared)):
        return _Row(name, _MAP, "the buffer behind a CUtensorMap, its box, and any `swizzle 128`")
    element, lanes = told.element if told else (None, 1)
    if param.pointer or (param.pointer is None and ((told and told.pointer) or (not element and use.address))):
        floats = {type_ for word in use.types if (type_ := find_type(word)) and type_.is_float}
        element = element or (floats.pop() if len(floats) == 1 else None)
        direction = "in" if told and told.constant else _direction(use)
        remark = "" if element or not told else f"points at {told.base}"
        if direction == "inout":
            remark = "`out` if every cell is written, and none is read before that"
        return _Row(name, _buffer(direction, str(element or "?"), lanes), remark)
    if not param.struct or (element and element.size == param.size):
        number = element if element and element.size == param.size else param.type
        if not element and (not number or number.is_integer):
            remark = "or a buffer" if param.pointer is None else f"u{8 * param.size} if it is unsigned"
            return _Row(name, f'"i{8 * param.size}"', remark)
        return _Row(name, f'"{number}"')
    if told and told.base == "dim3":
        told = replace(told, base="uint3")
    if told and told.element[0]:
        return _Row(name, _field(told))
    fields = ", ".join(f"{f.name} = {_field(f)}" for f in (prototypes.fields(told.base) if told else []) if f.name)
    unknown = 'field = "?"'
    return _Row(name, f"{{ {fields or unknown} }}", f"the fields of a struct of {param.size} bytes, in order")


def _direction(use: Use) -> str:
    return "?" if not (use.read or use.written) else "in" * use.read + "out" * use.written


def _buffer(direction: str, element: str, lanes: int) -> str:
    return f'"{direction} {element}[?{f", {lanes}" if lanes > 1 else ""}]"'


def _field(field: Declarator) -> str:
    element, lanes = field.element
    one = f'"{element or "?"}"'
    if field.pointer:
        one = _buffer("in" if field.constant else "?", str(element or "?"), lanes)
    elif _MAP_TYPE.search(field.base):
        one = _MAP
    elif lanes > 1:
        one = f"{{ {', '.join(f'{axis} = {one}' for axis in 'xyzw'[:lanes])} }}"
    return one if field.count == 1 else f"[{', '.join([one] * field.count) if 0 < field.count <= 64 else _quoted('?')}]"
