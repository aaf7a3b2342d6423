"""What an instruction's rule works with: its decoded mnemonic, its operands by name, and the code so far."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from typing import NamedTuple

from certify.diagnostics.errors import InputError
from certify.front.ptx.constants import BadConstant, Constant, Disputed, Integer, evaluate
from certify.front.ptx.literals import pattern, signed
from certify.front.ptx.storage import Storage
from certify.front.ptx.syntax import Group, Term, Variable, spelling
from certify.front.structuring import Label
from certify.spec.ir import Assign, Const, Guard, Jump, Operand, Param, Reg, Special, Statement, Unmodelled
from certify.spec.meanings import result_bits
from certify.spec.ops import Op
from certify.spec.span import NOWHERE, Span
from certify.spec.types import PRED, TYPES, U32, U64, Type, integer

PTX_TYPES = {name: type_ for name, type_ in TYPES.items() if not type_.signed} | {
    f"{kind}{bits}": integer(bits, kind == "s") for kind in "sb" for bits in (8, 16, 32, 64)
}
_SPECIALS = {
    f"%{name}": Special(name)
    for name in ("laneid", *(f"{kind}.{axis}" for kind in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"))
}
_LANE_MASKS = {"eq": (1, 0), "lt": (1, -1), "le": (2, -1), "ge": (-1, 0), "gt": (-2, 0)}
"""Each is (a << lane) + b."""
_OF_CLUSTER = {
    "%cluster_ctaid": ("rem", "ctaid"), "%clusterid": ("div", "ctaid"), "%nclusterid": ("div", "nctaid"),
    "%cluster_nctaid": ("", ""),
}  # fmt: skip
_OTHER_SPECIALS = re.compile(
    r"%(n?warpid|n?smid|gridid|clock(_hi|64)?|globaltimer(_lo|_hi)?|pm[0-7](_64)?|envreg\d+|\w*smem\w*|\w*cluster\w*"
    r"|current_graph_exec|n?tid|n?ctaid)(\.[xyzw])?"
)
_NAME = r"(?!WARP_SZ(?![$\w]))[%$A-Za-z_][$\w.]*+"
_NAMED = re.compile(f"!?{_NAME}")
_DISPLACED = re.compile(rf"({_NAME})(?:\+(.+)|(-.+))?")
_ELEMENT = re.compile(rf"({_NAME})\[(.+)]")


class NotModelled(Exception):
    """This form of an instruction has no rule. An argument, if there is one, says what it is in the user's words."""


class Mnemonic(NamedTuple):
    name: str
    types: tuple[Type, ...]
    modifiers: frozenset[str]
    suffixes: tuple[str, ...]
    """All of them, in order."""

    @property
    def type(self) -> Type:
        if len(self.types) != 1:
            raise NotModelled
        return self.types[0]

    def allow(self, *modifiers: str) -> None:
        """Every rule calls this, so that no modifier goes unnoticed."""
        if not self.modifiers.issubset(modifiers):
            raise NotModelled

    def choice(self, choices: Iterable[str], default: str | None = None) -> str:
        found = self.modifiers.intersection(choices) or {default}
        chosen = next(iter(found))
        if len(found) > 1 or chosen is None:
            raise NotModelled
        return chosen


@cache
def decode(opcode: str) -> Mnemonic:
    name, *suffixes = opcode.split(".")
    types = tuple(PTX_TYPES[suffix] for suffix in suffixes if suffix in PTX_TYPES)
    return Mnemonic(name, types, frozenset(suffix for suffix in suffixes if suffix not in PTX_TYPES), tuple(suffixes))


@dataclass(eq=False, slots=True)
class Slot:
    """A `.param` variable, held as values at byte offsets so that pointers pass through it in plain sight."""

    variable: Variable
    pieces: dict[int, Operand] = field(default_factory=dict)
    fixed: bool = False
    """It is an argument of the kernel, whose pieces the contract gave."""
    copy: Variable | None = None
    """The local memory that stands for it where its address is taken."""


class Address(NamedTuple):
    """So many bytes past a register or a variable, or past 0 if there is no name."""

    name: str
    offset: int
    scaled: Reg | None = None
    """An array's index in bytes, where that is no constant."""


Named = Reg | Label | Slot | Variable | Group


@dataclass(slots=True)
class Names:
    """The declarations of one pair of braces."""

    suffix: str
    """Sets its registers and labels apart from others of the same name."""
    declared: dict[str, Named] = field(default_factory=dict)
    numbered: dict[str, Variable] = field(default_factory=dict)

    def declare_register(self, name: str, variable: Variable) -> Named:
        if variable.lanes == 1:
            self.declared[name] = Reg(name + self.suffix, variable.bits)
        else:
            for axis, colour in zip("xyzw"[: variable.lanes], "rgba", strict=False):
                lane = Reg(f"{name}.{axis}{self.suffix}", variable.bits)
                self.declared[f"{name}.{axis}"] = self.declared[f"{name}.{colour}"] = lane
            self.declared[name] = Group("{", tuple(f"{name}.{axis}" for axis in "xyzw"[: variable.lanes]))
        return self.declared[name]

    def find(self, name: str) -> Named | None:
        if name not in self.declared and self.numbered:
            whole = name.partition(".")[0]
            for cut in range(len(whole.rstrip("0123456789")), len(whole)):
                family, number = self.numbered.get(whole[:cut]), whole[cut:]
                if family and len(number) < 10 and int(number) < (family.numbered or 0):
                    self.declared[whole] = self.declare_register(f"{family.name}{int(number)}", family)
                    break
        return self.declared.get(name)


class Builder:
    """Collects the flat code of one kernel."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.code: list[Statement | Label] = []
        self.scopes: list[Names] = []
        self.span: Span = NOWHERE
        self.guard: Guard | None = None
        """Of the instruction being lowered."""
        self.assumptions: dict[str, None] = {}
        self.unrounded: set[Statement] = set()
        self.placeholders: set[Statement] = set()
        """Values of no known meaning that stand for no instruction, and can go if nothing depends on them."""
        self.maps: dict[Reg, str] = {}
        """The registers that an argument which points to a tensor map was read into, each with its buffer."""
        self.workspace: list[Reg] = []
        self.serial = 0

    def error(self, message: str, hint: str = "") -> InputError:
        return InputError(message, self.span.via or self.span, hint)

    def unique(self) -> str:
        self.serial += 1
        return f"#{self.serial}"

    def temporary(self, bits: int) -> Reg:
        return Reg(f"%t{self.unique()}", bits)

    def emit(self, statement: Statement) -> None:
        self.code.append(statement)

    def put_under(self, start: int, guard: Guard | None) -> None:
        """Puts the statements of one instruction under its guard, which one of them may overwrite."""
        if guard is None or len(self.code) == start:
            return
        first = self.code[start]
        if len(self.code) == start + 1 and not isinstance(first, Label):
            self.code[start] = guarded = replace(first, guard=guard)
            if first in self.unrounded:
                self.unrounded.add(guarded)
        else:
            skip = f"$skip{self.unique()}"
            self.code.insert(start, Jump(skip, span=self.span, guard=Guard(guard.reg, not guard.negated)))
            self.code.append(Label(skip))

    def assign(self, dst: Reg, op: Op, *args: Operand) -> Reg:
        self.code.append(Assign(dst, op, args, span=self.span))
        return dst

    def compute(self, name: str, type_: Type, *args: Operand, mode: str = "") -> Reg:
        op = Op(name, type_, mode=mode)
        return self.assign(self.temporary(result_bits(op)), op, *args)

    def move(self, dst: Reg, value: Operand, signed: bool = False) -> Reg:
        """Copies, cuts or extends."""
        type_ = PRED if dst.bits == 1 else integer(dst.bits, signed)
        op = Op("mov", type_) if value.bits == dst.bits else Op("convert", type_, integer(value.bits, signed))
        return self.assign(dst, op, value)

    def resized(self, value: Operand, bits: int, signed: bool = False) -> Operand:
        return value if value.bits == bits else self.move(self.temporary(bits), value, signed)

    def placeholder(self, what: str, bits: int) -> Reg:
        value = self.temporary(bits)
        statement = Unmodelled(what, (value,), pure=True, span=self.span)
        self.placeholders.add(statement)
        self.emit(statement)
        return value

    def find(self, name: str) -> Named | None:
        for scope in reversed(self.scopes):
            if found := scope.declared.get(name) or scope.find(name):
                return found
        return self.storage.module.variables.get(name)

    def expect(self, operands: tuple[Term, ...], count: int) -> tuple[Term, ...]:
        if len(operands) != count:
            raise self.error(f"this instruction takes {count} operand{'s' * (count != 1)}, not {len(operands)}")
        return operands

    def text(self, term: Term) -> str:
        if (text := spelling(term)) is None:
            raise NotModelled
        return text

    def vector(self, term: Term) -> tuple[Term, ...]:
        """The elements of a vector, or a single operand alone."""
        found = self.find(term) if isinstance(term, str) else term
        return found.items if isinstance(found, Group) and found.bracket == "{" else (term,)

    def register(self, term: Term, bits: int, wider: bool = False) -> Reg:
        """A register of this width, or with `wider` of at least this width. `_` is a fresh one."""
        name = self.text(term)
        found = self.find(name)
        if isinstance(found, Reg):
            return self._sized(found, bits, wider)
        if name == "_":
            return self.temporary(bits)
        raise self.error(f"`{name}` is not a declared register", "registers are declared with `.reg`")

    def value(self, term: Term, type_: Type, wider: bool = False) -> Operand:
        name, bits = self.text(term), type_.bits
        found = self.find(name)
        if isinstance(found, Reg):
            return self._sized(found, bits, wider)
        if not _NAMED.match(name):
            return self._immediate(self._constant(name), type_)
        if name[0] == "!" and bits == 1:
            return self.compute("not", PRED, self.value(name[1:], PRED))
        if special := _SPECIALS.get(name) or self._lane_mask(name) or self._of_cluster(name) or self._workspace(name):
            return self.resized(special, bits)
        if _OTHER_SPECIALS.fullmatch(name):
            raise NotModelled(f"the special register {name}")
        return self._address_of(name, bits)

    def constant(self, term: Term) -> int:
        value = self.value(term, U32)
        if not isinstance(value, Const):
            raise self.error(f"a constant is needed in place of `{term}`")
        return value.value

    def _constant(self, text: str) -> Constant:
        try:
            return evaluate(text)
        except BadConstant as error:
            raise self.error(*error.args) from None
        except Disputed as doubt:
            raise NotModelled(*doubt.args) from None

    def _immediate(self, constant: Constant, type_: Type) -> Const:
        bits = type_.bits
        if isinstance(constant, Integer) and not type_.is_float:
            return Const(int(constant.value != 0) if bits == 1 else constant.value % (1 << bits), bits)
        if type_.half or (value := pattern(constant, bits)) is None:
            raise NotModelled
        return Const(value, bits)

    def bracketed(self, term: Term) -> Address:
        """The operand of a memory instruction: `[name+4]` or `array[1]`."""
        text = self.text(term)
        if element := _ELEMENT.fullmatch(text):
            return self._element(*element.groups())
        if text[0] != "[" or text[-1] != "]":
            raise self.error(f"an address in brackets was expected, as in `[{text}]`")
        return self._displaced(text[1:-1])

    def _displaced(self, text: str) -> Address:
        """All that follows the first `+` is the offset, so `a+1<<4` is 16 bytes past `a`."""
        parts = _DISPLACED.fullmatch(text)
        name, added = (parts[1], parts[2] or parts[3]) if parts else ("", text)
        offset = signed(self._constant(added)) if added else 0
        if offset is None:
            raise self.error(f"`{added}` is not an integer")
        return Address(name, offset)

    def _element(self, name: str, index: str) -> Address:
        found = self.find(name)
        array = found.variable if isinstance(found, Slot) else found
        if not (isinstance(array, Variable) and array.array):
            raise self.error(f"`{name}` is not a declared array")
        if array.lanes > 1 or array.dimensions > 1:
            raise NotModelled(f"`{name}[{index}]` (ptxas counts the index in scalars, not in the array's elements)")
        size, (register, count, _) = array.bits // 8, self._displaced(index)
        if not -(2**31) <= count * size < 2**31:
            raise NotModelled(f"`{name}[{index}]` (ptxas cuts the offset to 32 bits)")
        # ptxas takes an index as unsigned, whatever the type of its register.
        if not register:
            return Address(name, count * size % 2**32)
        reg = self.register(register, 8, wider=True)
        if reg.bits < 32 or isinstance(found, Slot):
            raise NotModelled
        total = self.compute("add", integer(reg.bits, False), reg, Const(count % 2**reg.bits, reg.bits))
        return Address(name, 0, self.compute("mul", U64, self.resized(total, 64), Const(size, 64)))

    def _address_of(self, text: str, bits: int) -> Operand:
        element = _ELEMENT.fullmatch(text)
        name, offset, index = self._element(*element.groups()) if element else self._displaced(text)
        found = self.find(name)
        variable = found.copy if isinstance(found, Slot) else found
        if found is None and name not in self.storage.module.functions:
            raise self.error(f"`{name}` is not declared")
        if not isinstance(variable, Variable):
            raise NotModelled(f"the address of `{name}`")
        address = self.indexed(variable, bits, index)
        return self.compute("add", integer(bits, False), address, Const(offset % 2**bits, bits)) if offset else address

    def indexed(self, variable: Variable, bits: int, index: Reg | None) -> Operand:
        address = self.address(variable, bits)
        return self.compute("add", integer(bits, False), address, self.resized(index, bits)) if index else address

    def address(self, variable: Variable, bits: int) -> Param:
        """Of a variable, within its space."""
        if not variable.bits or bits < (64 if self.storage.space(variable.space) == "global" else 32):
            raise NotModelled
        if variable.count is None and variable.space != "shared" and variable.initialiser is None:
            raise NotModelled(f"`{variable.name}`, whose size is in another module")
        return Param(self.storage.name(variable), bits)

    def _lane_mask(self, name: str) -> Operand | None:
        if not name.startswith("%lanemask_") or name[10:] not in _LANE_MASKS:
            return None
        shifted, added = _LANE_MASKS[name[10:]]
        mask = self.compute("shl", U32, Const(shifted % 2**32, 32), Special("laneid"))
        return self.compute("sub", U32, mask, Const(1, 32)) if added else mask

    def _of_cluster(self, name: str) -> Operand | None:
        shape, (kind, _, axis) = self.storage.contract.cluster, name.partition(".")
        if name == "%cluster_nctarank":
            return Const(prod(shape), 32)
        if name == "%cluster_ctarank":
            rank: Operand = Const(0, 32)
            for axis, extent in zip("zyx", shape[::-1], strict=True):
                place = self.compute("rem", U32, Special(f"ctaid.{axis}"), Const(extent, 32))
                rank = self.compute("mad", U32, rank, Const(extent, 32), place)
            return rank
        if kind not in _OF_CLUSTER or axis not in ("x", "y", "z"):
            return None
        own, (operation, of) = Const(shape["xyz".index(axis)], 32), _OF_CLUSTER[kind]
        return self.compute(operation, U32, Special(f"{of}.{axis}"), own) if of else own

    def _workspace(self, name: str) -> Reg | None:
        """The halves of an address that is null unless the launch is cooperative.

        `grids` sees to what is done with it.
        """
        if name not in ("%envreg1", "%envreg2"):
            return None
        self.workspace.append(self.move(self.temporary(32), Const(int(self.storage.contract.cooperative), 32)))
        return self.workspace[-1]

    def _sized(self, reg: Reg, bits: int, wider: bool) -> Reg:
        if reg.bits > 64:
            raise NotModelled
        if reg.bits != bits and not (wider and reg.bits > bits > 1):
            have, need = ("a predicate" if n == 1 else f"a {n}-bit register" for n in (reg.bits, bits))
            raise self.error(f"`{reg.name.partition('#')[0]}` is {have}, where the instruction needs {need}")
        return reg
