"""Finds what PTX has lost of a kernel's arguments: their names and types in the source, and how each is used."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from certify.front.cuda.outline import Declaration, outline, split_commas
from certify.front.ptx.syntax import Function
from certify.front.source import Source, find_type
from certify.front.toolchain.names import Name
from certify.spec.records import record
from certify.spec.types import TYPES, Type

_QUALIFIERS = (
    "const",
    "volatile",
    "restrict",
    "__restrict",
    "__restrict__",
    "__grid_constant__",
    "struct",
    "std",
    "c10",
    "cutlass",
    "::",
)
_INTEGER_BITS = {"char": 8, "bool": 8, "short": 16, "long": 64, "int": 32, "signed": 32, "unsigned": 32}
_VECTOR = re.compile(r"(u?)(char|short|int|long|longlong|float|double|(?:__)?half|(?:__)?nv_bfloat16)([1-4])")
_OF_LIBRARIES = {
    "half_t": "f16", "bfloat16_t": "bf16", "tfloat32_t": "f32", "float_e4m3_t": "e4m3", "float_e5m2_t": "e5m2",
    "Float8_e4m3fn": "e4m3", "Float8_e5m2": "e5m2",
}  # fmt: skip
_SPACES = ("global", "shared", "local", "const")
_KEEPS_AN_ADDRESS = ("mov", "add", "sub", "mad", "cvta", "selp")


@record
class Declarator:
    """A parameter or a field, as C++ declares it."""

    name: str
    base: str
    """The type's name, without qualifiers."""
    pointer: bool
    constant: bool
    count: int = 1
    """The length of an array."""

    @property
    def element(self) -> tuple[Type | None, int]:
        """The type of its numbers, and how many of them a vector such as `float4` has."""
        vector = _VECTOR.fullmatch(self.base)
        words = [*["unsigned"] * len(vector[1]), vector[2].replace("longlong", "long")] if vector else self.base.split()
        lanes = int(vector[3]) if vector else 1
        if words and all(word in _INTEGER_BITS for word in words):
            bits = next(bits for word, bits in _INTEGER_BITS.items() if word in words)
            return TYPES[f"{'u' if {'unsigned', 'bool'} & {*words} else 'i'}{bits}"], lanes
        spelling = " ".join(words)
        return find_type(_OF_LIBRARIES.get(spelling) or re.sub("^nv_", "__nv_", spelling)), lanes


def declarator(words: Sequence[str], named: bool = True) -> Declarator:
    words = list(words[: words.index("=")] if "=" in words else words)
    extent = words[words.index("[") + 1 :] if "[" in words else None
    words = words[: words.index("[")] if "[" in words else words
    names = [word for word in words if word not in (*_QUALIFIERS, "*", "&")]
    name = (
        names.pop() if named and len(names) > 1 and names[-1].isidentifier() and names[-1] not in _INTEGER_BITS else ""
    )
    stars = [i for i, word in enumerate(words) if word in ("*", "&")]
    base = " ".join(names) if len(stars) < 2 else "size_t"
    count = int(extent[0]) if extent and extent[0].isdigit() else 0 if extent else 1
    return Declarator(name, base, bool(stars), "const" in words[: stars[-1] if stars else None], count)


class Prototypes:
    """The kernels and structs of the source files behind a module."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._python = [source for source in sources if source.name.endswith(".py")]
        self._declarations = [d for source in sources if source not in self._python for d in outline(source.text)]

    def templates(self) -> list[str]:
        return [d.function[0] for d in self._kernels() if d.function and d.head[0] == "template"]

    def parameters(self, name: Name, count: int) -> list[Declarator] | None:
        """None unless the source clearly has these `count` arguments."""
        functions = (d.function for d in self._kernels() if name.qualified == "::".join([*d.scope, name.plain]))
        found = {
            tuple(map(declarator, f[1])): None for f in functions if f and f[0] == name.plain and len(f[1]) == count
        }
        if len({tuple(d.name for d in params) for params in found if all(d.name for d in params)}) == 1:
            return list(next(params for params in found if all(d.name for d in params)))
        return None

    def triton_names(self, name: str) -> list[str] | None:
        for source in self._python:
            try:
                nodes = ast.walk(ast.parse(source.text))
            except (SyntaxError, ValueError, RecursionError):
                continue
            for node in nodes:
                if isinstance(node, ast.FunctionDef) and node.name == name:
                    args = node.args.args
                    return [a.arg for a in args if not (a.annotation and "constexpr" in ast.unparse(a.annotation))]
        return None

    def fields(self, struct: str) -> list[Declarator]:
        for declaration in self._declarations:
            if struct in (declaration.head[-1:] + declaration.words[-2:-1]) and declaration.members:
                return [field for member in declaration.members for field in _fields(member)]
        return []

    def _kernels(self) -> Iterator[Declaration]:
        return (declaration for declaration in self._declarations if "__global__" in declaration.head)


def _fields(member: Declaration) -> Iterator[Declarator]:
    if member.function or {"static", "typedef", "using"} & {*member.words}:
        return
    for first, *others in filter(None, [split_commas(member.words[:-1])]):
        yield (one := declarator(first))
        yield from (declarator([*["const"] * one.constant, *one.base.split(), *other]) for other in others)


@dataclass(slots=True)
class Use:
    """How the memory behind an argument is accessed. It guides a draft, and no proof rests on it."""

    read: bool = False
    written: bool = False
    address: bool = False
    """It is certainly a pointer."""
    types: set[str] = field(default_factory=set)


def uses(entry: Function) -> dict[str, Use]:
    """Under the empty name are the accesses to global memory whose argument is not known."""
    found = {param.name: Use() for param in entry.params}
    origins: dict[str, set[str]] = defaultdict(set, {name: {name} for name in found})
    found[""] = Use()
    instructions = list(entry.body.instructions()) if entry.body else []
    for at, instruction in enumerate(instructions * 2):  # The second pass follows pointers round loops.
        opcode, *modifiers = instruction.opcode.split(".")
        opcode = {"load": "ld", "store": "st"}.get(modifiers[0], opcode) if opcode == "wmma" and modifiers else opcode
        terms = [term if isinstance(term, str) else "" for term in instruction.operands]

        def sources(terms: list[str]) -> set[str]:
            return {origin for word in re.findall(r"[%$\w]+", " ".join(terms)) for origin in origins[word]}

        if terms and (opcode in _KEEPS_AN_ADDRESS or (opcode == "ld" and "param" in modifiers)):
            carried = sources(terms[3:] if opcode == "mad" else terms[1:])
            origins[terms[0]] |= carried
            if opcode == "cvta" and len(carried) == 1:
                found[min(carried)].address = True
        elif opcode in ("ld", "st", "atom", "red", "cp") and "param" not in modifiers:
            bases = sources([term for term in terms if term.startswith("[")])
            space = next((word.partition("::")[0] for word in modifiers if word.startswith(_SPACES)), "global")
            writes = opcode != "ld" and (opcode != "cp" or ("global" in modifiers and space == "global"))
            is_lost = not bases and space == "global" and at >= len(instructions)
            for use in map(found.__getitem__, {""} if is_lost and (writes or opcode == "ld") else bases):
                use.read |= opcode != "st"
                use.written |= writes
                use.address |= len(bases) == 1
                use.types.update(modifiers[-1:])
    return found
