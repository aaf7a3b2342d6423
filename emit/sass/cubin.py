"""Writes one kernel's code as a cubin: the ELF file that the CUDA driver loads."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence

from certify.emit.sass.placement import Placement
from certify.spec.records import record
from certify.spec.sass.codec import assemble
from certify.spec.sass.layout import LAYOUTS
from certify.spec.sass.model import INSTRUCTION_BYTES, Instruction

_CUDA_VERSION = 130
_PROGBITS, _SYMTAB, _STRTAB, _NOTE, _NOBITS, _INFO, _COMPAT = 1, 2, 3, 7, 8, 0x70000000, 0x70000086
_WRITE, _ALLOC, _EXECUTE, _INFO_LINK = 1, 2, 4, 0x40
_BANK_SYMBOL, _KERNEL_SYMBOL = 1, 2
_ATTRIBUTES = {
    "PARAM_CBANK": 0x0A, "FRAME_SIZE": 0x11, "MIN_STACK_SIZE": 0x12, "KPARAM_INFO": 0x17, "CBANK_PARAM_SIZE": 0x19,
    "MAXREG_COUNT": 0x1B, "EXIT_INSTR_OFFSETS": 0x1C, "REGCOUNT": 0x2F, "CUDA_API_VERSION": 0x37, "NUM_BARRIERS": 0x4C,
}  # fmt: skip
_HEADER, _SECTION, _SYMBOL = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")


@record
class _Section:
    name: str
    type: int
    data: bytes = b""
    flags: int = 0
    link: str = ""
    info: str | int = 0
    """The name of a section, or a number."""
    align: int = 4


def write_cubin(name: str, arch: str, code: Sequence[Instruction], registers: int, placement: Placement) -> bytes:
    text, bank, number = f".text.{name}", f".nv.constant0.{name}", int(arch.removeprefix("sm_"))
    tools, compat = ".note.nv.tkinfo", ".nv.compat" if arch == "sm_90" else ""
    sizes = (("REGCOUNT", registers), ("FRAME_SIZE", 0), ("MIN_STACK_SIZE", 0))
    module_info = b"".join(_attribute(key, struct.pack("<II", _KERNEL_SYMBOL, value)) for key, value in sizes)
    producer = _note(2000, struct.pack("<6I", 2, 0, 1, 0, 0, 0) + b"\0certify\0")
    version = _note(1000, struct.pack("<HHI", 2, number, _CUDA_VERSION))
    constants, machine_code = bytes(LAYOUTS[arch].parameters + placement.argument_bytes), assemble(code, arch)
    sections = [
        _Section(tools, _NOTE, producer, 0x2000000),
        _Section(".note.nv.cuinfo", _NOTE, version, 0x1000000 | _INFO_LINK * bool(compat), tools, compat),
        _Section(".nv.info", _INFO, module_info, link=".symtab"),
        *([_Section(compat, _COMPAT, bytes([2, 9, 0, 0, 2, 2, 1, 0]))] if compat else []),
        _Section(f".nv.info.{name}", _INFO, b"".join(_describe(arch, code, placement)), _INFO_LINK, ".symtab", text),
        _Section(bank, _PROGBITS, constants, _ALLOC | _INFO_LINK, info=text),
        _Section(text, _PROGBITS, machine_code, _ALLOC | _EXECUTE, ".symtab", _KERNEL_SYMBOL | registers << 24, 128),
    ]
    if placement.arrays:
        flags, size = _WRITE | _ALLOC | _INFO_LINK, bytes(placement.shared_end)
        sections.append(_Section(f".nv.shared.{name}", _NOBITS, size, flags, "", text, placement.shared_alignment))

    names = ["", ".shstrtab", ".strtab", ".symtab", *(section.name for section in sections)]
    symbol_names, (_, bank_name, kernel_name) = _strings(["", bank, name])
    symbols = bytes(_SYMBOL.size) + _SYMBOL.pack(bank_name, 0x03, 0, names.index(bank), 0, 0)
    symbols += _SYMBOL.pack(kernel_name, 0x12, 0x10, names.index(text), 0, len(machine_code))
    tables = [
        _Section(".shstrtab", _STRTAB, _strings(names)[0], align=1),
        _Section(".strtab", _STRTAB, symbol_names, align=1),
        _Section(".symtab", _SYMTAB, symbols, link=".strtab", info=_KERNEL_SYMBOL, align=8),
    ]
    return _elf([*tables, *sections], 0x06000004 | number << 8)


def _describe(arch: str, code: Sequence[Instruction], placement: Placement) -> Iterable[bytes]:
    yield _attribute("CUDA_API_VERSION", struct.pack("<I", _CUDA_VERSION))
    for ordinal, (offset, size) in reversed(list(enumerate(placement.arguments.values()))):
        yield _attribute("KPARAM_INFO", struct.pack("<IHHI", 0, ordinal, offset, 0x1F000 | size << 18))
    yield struct.pack("<BBH", 3, _ATTRIBUTES["MAXREG_COUNT"], 255)
    if any(instruction.name == "BAR" for instruction in code):
        yield struct.pack("<BBH", 2, _ATTRIBUTES["NUM_BARRIERS"], 1)
    exits = [index * INSTRUCTION_BYTES for index, instruction in enumerate(code) if instruction.name == "EXIT"]
    yield _attribute("EXIT_INSTR_OFFSETS", struct.pack(f"<{len(exits)}I", *exits))
    yield struct.pack("<BBH", 3, _ATTRIBUTES["CBANK_PARAM_SIZE"], placement.argument_bytes)
    yield _attribute(
        "PARAM_CBANK", struct.pack("<IHH", _BANK_SYMBOL, LAYOUTS[arch].parameters, placement.argument_bytes)
    )


def _attribute(name: str, payload: bytes) -> bytes:
    return struct.pack("<BBH", 4, _ATTRIBUTES[name], len(payload)) + payload


def _note(kind: int, description: bytes) -> bytes:
    owner, description = b"NVIDIA Corp\0", description + bytes(-len(description) % 4)
    return struct.pack("<III", len(owner), len(description), kind) + owner + description


def _strings(names: Iterable[str]) -> tuple[bytes, list[int]]:
    table, offsets = b"", []
    for name in names:
        offsets.append(len(table))
        table += name.encode() + b"\0"
    return table, offsets


def _elf(sections: Sequence[_Section], flags: int) -> bytes:
    """The first section holds the names of all."""
    names = ["", *(section.name for section in sections)]
    body, headers = bytearray(_HEADER.size), bytes(_SECTION.size)
    for s, name in zip(sections, _strings(names)[1][1:], strict=True):
        body += bytes(-len(body) % s.align)
        info = s.info if isinstance(s.info, int) else names.index(s.info)
        entry = _SYMBOL.size * (s.type == _SYMTAB)
        headers += _SECTION.pack(
            name, s.type, s.flags, 0, len(body), len(s.data), names.index(s.link), info, s.align, entry
        )
        body += s.data * (s.type != _NOBITS)
    body += bytes(-len(body) % 8)
    identity, executable, cuda = b"\x7fELF\x02\x01\x01\x41\x08", 2, 190
    sizes = (_HEADER.size, 0, 0, _SECTION.size, len(names), 1)
    _HEADER.pack_into(body, 0, identity, executable, cuda, 1, 0, 0, len(body), flags, *sizes)
    return bytes(body) + headers
