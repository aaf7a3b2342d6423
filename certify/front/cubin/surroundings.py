"""What a kernel's code finds around it: its arguments and launch in the constant banks, and its shared memory."""

from __future__ import annotations

from dataclasses import dataclass, field

from certify.front.contracts.binding import Layout
from certify.front.contracts.maps import width
from certify.front.cubin.elf import WORD, Entry
from certify.front.cubin.values import SsaValue, Values
from certify.spec.contract import Contract
from certify.spec.ir import Param, Special
from certify.spec.sass.layout import LAUNCH_CONSTANTS, LAYOUTS
from certify.spec.span import Span

_COMPILERS_BANK = 2
_LAUNCH = {offset: name for name, offset in LAUNCH_CONSTANTS.items()}


class NotModelled(Exception):
    """Its argument names what is not."""


def place(span: Span) -> str:
    """An instruction's address. Its span counts instructions as lines."""
    return f"{(span.line - 1) * WORD:#06x}"


@dataclass(eq=False)
class Surroundings:
    v: Values
    entry: Entry
    target: str
    from_ptxas: bool
    contract: Contract
    layout: Layout
    shared_name: str
    assumptions: dict[str, None] = field(default_factory=dict)

    def constant(self, bank: int, offset: int) -> SsaValue:
        name, contents = f"c[{bank:#x}][{offset:#x}]", self.entry.banks.get(bank)
        if contents is None or offset + 4 > len(contents.data):
            raise NotModelled(f"a read of {name}, which the cubin does not declare")
        if bank == 0 and offset in _LAUNCH:
            return self.v.leaf(Special(_LAUNCH[offset]))
        if bank == 0 and (argument := self._argument(offset - LAYOUTS[self.target].parameters)):
            return argument
        if bank == _COMPILERS_BANK and contents.relocated.isdisjoint(range(offset - 7, offset + 4)):
            return self.v.const(int.from_bytes(contents.data[offset : offset + 4], "little"))
        return self.v.node("opaque", 32, (), f"the constant {name}")

    def _argument(self, offset: int) -> SsaValue | None:
        """The word at an offset, if a parameter has a part in it."""
        v, parts = self.v, {}
        for (start, _), fields in zip(self.entry.params, self.layout, strict=False):
            for parameter, within in fields:
                at, value = start + within - offset, v.leaf(Param(parameter.name, 8 * width(parameter)))
                if value.bits == 64 and at in (0, -4):
                    return v.high(value) if at else v.low(value)
                if 0 <= at < 4 and value.bits <= 32:
                    parts[at] = value

        def piece(at: int, size: int) -> SsaValue:
            if at in parts and parts[at].bits == 8 * size:
                return parts[at]
            if size == 1 or not any(at <= other < at + size for other in parts):
                return v.node("opaque", 8 * size, (), f"the padding at byte {offset + at} of the arguments")
            return v.pack(piece(at, size // 2), piece(at + size // 2, size // 2))

        return piece(0, 4) if parts else None

    def special(self, name: str) -> SsaValue:
        if name == "SR_CgaCtaId":
            self.assumptions["The kernel is not launched in clusters."] = None
            return self.v.const(0)
        if not name.startswith(("SR_TID.", "SR_CTAID.", "SR_LANEID")):
            raise NotModelled(name)
        return self.v.leaf(Special(name.removeprefix("SR_").lower()))

    def is_descriptor(self, words: list[SsaValue]) -> bool:
        start = LAYOUTS[self.target].descriptor
        return words == [self.constant(0, start), self.constant(0, start + 4)]

    def shared_address(self, address: SsaValue) -> SsaValue:
        """Machine code counts shared addresses from a fixed start, and the core from that of an array."""
        start = self.v.leaf(Param(self.shared_name, 32))
        return self.v.add(start, self.v.sub(address, self.v.const(LAYOUTS[self.target].shared)))
