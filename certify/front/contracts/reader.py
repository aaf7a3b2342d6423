"""Reads the TOML file that gives the contracts of kernels written in another language."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import field, replace
from difflib import get_close_matches
from functools import reduce
from pathlib import Path

from certify.diagnostics.errors import InputError
from certify.front.contracts.document import TomlValue, read_document
from certify.front.contracts.elaborate import Term, check_contract
from certify.front.contracts.expression import Text
from certify.front.contracts.maps import width
from certify.front.source import Source, read_source, suggest
from certify.front.targets import checked_target
from certify.front.toolchain.build import Build, checked_define, checked_flag
from certify.spec.contract import Buffer, Contract, Parameter
from certify.spec.expr import Expr, Number
from certify.spec.records import record
from certify.spec.span import NOWHERE, Span

_KEYS = (
    "kernel", "grid", "block", "shared", "large_shared", "sizes", "requires", "ensures", "written", "terms", "params",
    "variables", "functions", "arch", "include", "define", "flags", "torch", "compile_commands", "cluster",
    "cooperative", "in_order",
)  # fmt: skip
_CLAIMS = ("requires", "ensures", "written")
_OPTIONAL = tuple(key for key in _KEYS if key not in ("grid", "block", "functions"))
_NAME = r"[A-Za-z_][A-Za-z_0-9]*"

_Keys = Mapping[str, list[TomlValue]]
"""What the top of the file, and then a kernel's own table, give for each key."""


@record
class ContractFile:
    kernel: str | None
    contract: Contract
    build: Build = field(default_factory=Build)
    span: Span = NOWHERE
    """Where the kernel is named."""
    arch: str | None = None

    @property
    def variables(self) -> tuple[Buffer, ...]:
        return self.contract.variables


def read_contracts(path: Path) -> list[ContractFile]:
    """A typed contract for each kernel that the file names, and at least one. Raises InputError."""
    return parse_contracts(read_source(path))


def parse_contracts(source: Source) -> list[ContractFile]:
    root = read_document(source)
    top = root.table((*_KEYS, "kernels"))
    tables = top["kernels"].items() if "kernels" in top else [root]
    if not tables:
        raise InputError("`kernels` is empty", top["kernels"].span)
    files: list[ContractFile] = []
    for table in tables:
        own = {} if table is root else table.table(_KEYS)
        keys = {key: [level[key] for level in (top, own) if key in level] for key in _KEYS}
        names = keys["kernel"][-1].items() if keys["kernel"] else []
        span = names[0].key_span if names else table.span
        if not names and len(tables) > 1:
            raise InputError("this contract does not name its kernel", span, 'add kernel = "name"')
        contract, build = _contract(keys, span), _build(keys, Path(source.name).parent)
        arch = next((checked_target(value.expect(str).strip(), value.span) for value in keys["arch"][-1:]), None)
        named = [ContractFile(name.expect(str).strip(), contract, build, name.span, arch) for name in names]
        files += named or [ContractFile(None, contract, build, span, arch)]
    return files


def _contract(keys: _Keys, span: Span) -> Contract:
    fields = [each for table in keys["params"][-1:] for each in _fields(table)]
    aliases = _aliases([path for path, _ in fields])

    def texts(key: str) -> list[Text]:
        return [Text(item, aliases) for value in keys[key] for item in value.items()]

    def flag(key: str) -> bool:
        return any(value.expect(bool) for value in keys[key][-1:])

    def axes(key: str) -> tuple[Expr, Expr, Expr]:
        if not keys[key]:
            raise InputError(f"the contract has no `{key}`", span, f"add it above [params], as in {key} = [128]")
        given = [Text(item, aliases).expression() for item in keys[key][-1].items()]
        if not 1 <= len(given) <= 3:
            raise InputError(f"`{key}` has one to three dimensions, not {len(given)}", keys[key][-1].span)
        one = Number(1, span=keys[key][-1].key_span)
        x, y, z = [*given, one, one][:3]
        return x, y, z

    params = [_parameter(aliases[".".join(path)], value, aliases) for path, value in fields]
    _check_nesting(fields, params)
    variables = [_variable(value, aliases) for table in keys["variables"] for value in table.table().values()]
    declared = {d.name: d for d in (*params, *variables)}
    narrowed = _with_written(declared, texts("written"))
    raw = Contract(
        grid=axes("grid"),
        block=axes("block"),
        params=tuple(narrowed.get(p.name, p) for p in params),
        variables=tuple(narrowed.get(v.name, v) for v in variables),
        sizes=tuple(_name(text.value.expect(str), text.value.span) for text in texts("sizes")),
        requires=tuple(text.expression() for text in texts("requires")),
        ensures=tuple(text.formula() for text in texts("ensures")),
        shared=Text(keys["shared"][-1], aliases).expression() if keys["shared"] else Number(0),
        large_shared=flag("large_shared"),
        cluster=_cluster(keys["cluster"][-1]) if keys["cluster"] else (1, 1, 1),
        cooperative=flag("cooperative"),
        in_order=flag("in_order"),
        span=span,
    )
    terms, functions = ([t for value in keys[key] for t in _terms(value, aliases)] for key in ("terms", "functions"))
    return check_contract(raw, terms, functions)


def _cluster(value: TomlValue) -> tuple[int, int, int]:
    given = [item.expect(int) for item in value.items()]
    if not 1 <= len(given) <= 3 or min(given) < 1:
        raise InputError("`cluster` has one to three positive numbers", value.span, "write it as in cluster = [2]")
    x, y, z = [*given, 1, 1][:3]
    return x, y, z


def _name(word: str, span: Span) -> str:
    if not re.fullmatch(_NAME, word) or word == "not":
        raise InputError(f"`{word}` cannot be a name", span, "use letters, digits and `_`")
    return word


def _fields(table: TomlValue, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], TomlValue]]:
    """Each pointer and number of the arguments, in order. A struct is a table of its fields, or a list of them."""
    for key, value in table.table().items():
        yield from _members(value, (*path, _name(key, value.key_span)))


def _members(value: TomlValue, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], TomlValue]]:
    if isinstance(value.data, dict):
        yield from _fields(value, path)
    elif isinstance(value.data, list):
        for i, item in enumerate(value.items()):
            yield from _fields(item, path) if isinstance(item.data, dict) else _members(item, (*path, str(i)))
    else:
        yield path, value


def _aliases(paths: list[tuple[str, ...]]) -> dict[str, str]:
    """A field goes by its own name where nothing else has that, and otherwise by its whole path."""
    uses = Counter(path[-1] for path in paths)
    return {".".join(p): p[-1] if uses[p[-1]] == 1 and not p[-1].isdigit() else "_".join(p) for p in paths}


def _check_nesting(fields: list[tuple[tuple[str, ...], TomlValue]], params: list[Parameter]) -> None:
    """A struct within a struct is padded to its widest field. Flattening must not lose that."""
    for inner in dict.fromkeys(path[:depth] for path, _ in fields for depth in range(2, len(path))):
        members = [p for (path, _), p in zip(fields, params, strict=True) if path[: len(inner)] == inner]
        widths = [width(member) for member in members]
        end = reduce(lambda offset, size: offset + -offset % size + size, widths, 0)
        if widths[0] < max(widths) or end % widths[0]:
            hint = "list its fields in the outer struct, with a field for each gap"
            raise InputError(f"the inner struct `{'.'.join(inner)}` needs padding", members[0].span, hint)


def _parameter(name: str, value: TomlValue, aliases: Mapping[str, str]) -> Parameter:
    try:
        return Text(value, aliases).parameter(name, value.key_span)
    except InputError:
        if not str(value.data).startswith(("in ", "out ", "inout ", "same ")):
            _refuse_strayed(value, _KEYS)
        raise


def _refuse_strayed(value: TomlValue, keys: Collection[str]) -> None:
    """A table takes every line below it, so a key of the contract that comes too late would lose its meaning."""
    meant = [value.key] if value.key in keys else get_close_matches(value.key[:200], _CLAIMS, 1, 0.85)
    if meant:
        table = next(part for part in value.path if part in _KEYS)
        message = f"`{value.key}` stands below [{table}], and is read as part of it"
        raise InputError(message, value.key_span, f"{suggest(value.key, meant)} move it above the table".strip())


def _variable(value: TomlValue, aliases: Mapping[str, str]) -> Buffer:
    variable = _parameter(_name(value.key, value.key_span), value, aliases)
    if not isinstance(variable, Buffer) or variable.present:
        hint = "describe it as a buffer, as in `in f32[16]`, or `in i32[1] values 0..8` for one number"
        raise InputError(f"`{value.key}` is a variable of the module, and is always there", value.span, hint)
    return variable


def _with_written(declared: Mapping[str, Parameter], clauses: list[Text]) -> dict[str, Buffer]:
    narrowed: dict[str, Buffer] = {}
    for clause in clauses:
        name, cells = clause.written()
        buffer = declared.get(name)
        if not isinstance(buffer, Buffer):
            raise InputError(f"`{name}` is not a buffer", clause.value.span, suggest(name, declared))
        if name in narrowed:
            raise InputError(f"`{name}` stands twice in `written`", clause.value.span, "join the conditions with `or`")
        narrowed[name] = replace(buffer, written=cells)
    return narrowed


def _terms(value: TomlValue, aliases: Mapping[str, str]) -> Iterator[Term]:
    """A list of definitions, or a table with their left sides for keys."""
    if not isinstance(value.data, dict):
        yield from (Text(item, aliases).term() for item in value.items())
        return
    for key, body in value.table().items():
        _refuse_strayed(body, _OPTIONAL)
        head = re.fullmatch(r"\s*(\w+)\s*(?:\((.*)\))?\s*", key)
        if not head:
            raise InputError(f"`{key}` cannot name a term", body.key_span, 'write scale = "..." or "mean(r)" = "..."')
        name, *params = (_name(w.strip(), body.key_span) for w in (head[1], *(head[2].split(",") if head[2] else ())))
        if isinstance(body.data, float):
            body = replace(body, data=repr(body.data))
        yield Term(name, tuple(params), Text(body, aliases).expression(), body.key_span)


def _build(keys: _Keys, folder: Path) -> Build:
    def items(key: str) -> list[TomlValue]:
        return [item for value in keys[key] for item in value.items()]

    def place(item: TomlValue) -> Path:
        if "\0" in (name := str(item.expect(str))):
            raise InputError("the name of a folder cannot hold a NUL", item.span)
        return folder / name.replace("\\", "/")

    databases = [place(v) if isinstance(v.expect(str, bool), str) else bool(v.data) for v in keys["compile_commands"]]
    return Build(
        tuple(map(place, items("include"))),
        tuple(define for item in items("define") for define in _defines(item)),
        tuple(checked_flag(flag, item.span) for item in items("flags") for flag in item.expect(str).split()),
        torch=any(value.expect(bool) for value in keys["torch"][-1:]),
        database=databases[-1] if databases else False,
    )


def _defines(value: TomlValue) -> Iterator[str]:
    if not isinstance(value.data, dict):
        yield checked_define(value.expect(str), value.span)
        return
    for name, setting in value.table().items():
        _refuse_strayed(setting, _OPTIONAL)
        data = setting.expect(str, int, float, bool)
        yield checked_define(f"{name}={int(data) if isinstance(data, bool) else data}", setting.key_span)
