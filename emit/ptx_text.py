"""The text of a PTX function as it is written: its lines, registers and labels."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePath
from textwrap import fill

from certify.diagnostics.errors import InputError
from certify.spec.records import record
from certify.spec.span import NOWHERE, Span
from certify.spec.targets import target as named_target
from certify.spec.types import Type

_PREFIXES = {1: "%p", 8: "%rs", 16: "%rs", 32: "%r", 64: "%rd"}
_COMMENT_COLUMN = 56
_SINCE = {
    90: re.compile(r"^(stmatrix|elect)|^cvt\.r[nz]\..*tf32"),
    89: re.compile(r"^mma.*(e4m3|e5m2)"),
    80: re.compile(r"bf16|tf32|\.NaN|\.relu|f16x2\.f32|^(min|max).*f16"),
}
"""The opcodes that need a compute capability."""
_VERSIONS = {
    "8.0": re.compile(
        r"^elect|bulk|^fence\.(proxy|mbarrier)|^(mbarrier|barrier\.cluster).*(expect_tx|\.cluster|::cluster|relaxed)"
    ),
    "8.4": re.compile(r"^wgmma.*(s8\.u8|u8\.s8)"),
    "8.6": re.compile(r"^fence\.(acquire|release)|^mbarrier\.(arrive|t).*relaxed"),
    "8.7": _SINCE[89],
}
"""Those that need a version of PTX which is newer than their first target."""


@record
class PtxValue:
    """A register or a constant. Eight bits lie in a 16-bit register, whose upper half may hold anything."""

    text: str
    bits: int
    known: int | None = None


def constant(value: int, bits: int) -> PtxValue:
    value %= 1 << bits
    return PtxValue(str(value) if value <= 1 << 16 else f"0x{value:X}", bits, value)


def identifier(name: str) -> str:
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)
    return plain if re.match(r"[A-Za-z]|_\w", plain) else f"k_{plain}"


def comment(text: str) -> str:
    """ptxas refuses any character outside ASCII, even in a comment, and a terminal obeys control characters."""
    return "// " + re.sub(r"[^ -~]", lambda odd: ascii(odd[0])[1:-1], " ".join(text.split()))


def bit_type(bits: int) -> str:
    """The type of the register that holds this many bits."""
    return "pred" if bits == 1 else f"b{max(bits, 16)}"


def type_name(type_: Type) -> str:
    return f"s{type_.bits}" if type_.signed else type_.name


def place(span: Span) -> str:
    here = f"{PurePath(span.file).name}:{span.line}" if span.line else PurePath(span.file).name
    return f"{here} via {place(span.via)}" if span.via else here


class Text:
    def __init__(self, target: str) -> None:
        self.target = target
        self.capability = named_target(target).capability
        self.version = named_target(target).ptx_version
        self.is_before_ampere = self.capability < 80
        self.lines: list[str] = []
        self._taken: set[str] = set()
        self._declared: dict[str, list[str]] = {}
        self._temporaries: dict[str, int] = {}
        self._span, self._quoted = NOWHERE, False

    def start(self, span: Span) -> None:
        """The lines that follow come from here. The first of them quotes the source."""
        self._quoted = self._quoted and (span.file, span.line) == (self._span.file, self._span.line)
        self._span = span

    def refusal(self, message: str, hint: str = "") -> InputError:
        return InputError(message, self._span, hint)

    def unique(self, wish: str) -> str:
        name, count = wish, 1
        while name in self._taken:
            count += 1
            name = f"{wish}_{count}"
        self._taken.add(name)
        return name

    def named(self, name: str, bits: int) -> PtxValue:
        text = self.unique(f"{_PREFIXES[bits]}_{identifier('r' + name.lstrip('%'))[1:]}")
        self._declared.setdefault(bit_type(bits), []).append(text)
        return PtxValue(text, bits)

    def temporary(self, bits: int) -> PtxValue:
        declaration = f".{bit_type(bits)} {_PREFIXES[bits]}"
        number = self._temporaries.get(declaration, 0)
        self._temporaries[declaration] = number + 1
        return PtxValue(f"{_PREFIXES[bits]}{number}", bits)

    def write(self, opcode: str, *operands: PtxValue | str, guard: str = "") -> None:
        for least, opcodes in _SINCE.items():
            if self.capability < least and opcodes.search(opcode):
                raise self.refusal(f"{self.target} has no `{opcode}`", f"it needs sm_{least} or later")
        self.version = max([self.version, *(least for least, opcodes in _VERSIONS.items() if opcodes.search(opcode))])
        listed = ", ".join(o.text if isinstance(o, PtxValue) else o for o in operands)
        self._line("    " + " ".join(filter(None, (guard, opcode, listed))) + ";")

    def compute(self, opcode: str, bits: int, *operands: PtxValue | str) -> PtxValue:
        result = self.temporary(bits)
        self.write(opcode, result, *operands)
        return result

    def register(self, value: PtxValue) -> PtxValue:
        """For the places where PTX takes no constant."""
        return value if value.known is None else self.compute(f"mov.{bit_type(value.bits)}", value.bits, value)

    def address(self, base: PtxValue, offset: int = 0) -> str:
        name = self.register(base).text
        return f"[{name}+{offset}]" if offset else f"[{name}]"

    def vector(self, values: Sequence[PtxValue]) -> str:
        names = ", ".join(self.register(value).text for value in values)
        return f"{{{names}}}" if len(values) > 1 else names

    def new_label(self, name: str) -> str:
        return self.unique(f"$L_{identifier('L' + name.lstrip('$'))[1:]}")

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    def declarations(self) -> list[str]:
        named = [
            fill(", ".join(names) + ";", 116, initial_indent=f"    .reg .{type_} ", subsequent_indent=" " * 8,
                 break_long_words=False)
            for type_, names in self._declared.items()
        ]  # fmt: skip
        return [*named, *(f"    .reg {start}<{count}>;" for start, count in self._temporaries.items())]

    def _line(self, code: str) -> None:
        if self._span.file:
            note = place(self._span) + ("" if self._quoted else f" {self._span.text}")
            code = f"{code:<{_COMMENT_COLUMN - 1}} {comment(note)}"
        self._quoted = True
        self.lines.append(code)
