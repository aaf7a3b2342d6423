"""Lowers an entry to structured statements: scopes, branches and inlined calls here, the rest by the rules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from lark import Token

from certify.front.ptx import arithmetic, collectives, memory, tensor, transfers
from certify.front.ptx.arithmetic import CARRY, PURE, Rule, Terms
from certify.front.ptx.builder import PTX_TYPES, Builder, Mnemonic, Names, NotModelled, Slot, decode
from certify.front.ptx.externals import call_external
from certify.front.ptx.frames import Frame, renew
from certify.front.ptx.fusion import flag_fusable
from certify.front.ptx.grids import with_grid_barriers
from certify.front.ptx.locations import Locations
from certify.front.ptx.maps import resolve_maps
from certify.front.ptx.slots import copy_to_local, fold_addresses
from certify.front.ptx.storage import Storage
from certify.front.ptx.syntax import Braces, Function, Group, Instruction, Term, Variable
from certify.front.source import Source
from certify.front.spins import with_waits
from certify.front.structuring import END, Label, Node, graph, structure
from certify.front.toolchain.names import demangle
from certify.spec.ir import Assign, Const, Guard, Jump, Operand, Param, Reg, Statement, Trap, Unmodelled, reads, writes
from certify.spec.span import Span
from certify.spec.types import U32

MAX_INLINED = 500_000
"""The instructions that inlined calls may add to one kernel."""
MAX_CALL_DEPTH = 64


class Lowering:
    def __init__(self, source: Source, storage: Storage) -> None:
        self.builder = Builder(storage)
        self._source, self._module = source, storage.module
        self._locations = Locations(source, storage.module.files)
        self._origin: Span | None = None
        self._calls: list[tuple[Function, str]] = []
        """The functions being lowered, each with the label that it returns to."""
        self._frames: dict[Statement, Frame] = {}
        self._locals: list[Variable] = []
        """Of the function being lowered."""
        self._sizes: dict[Function, int] = {}
        self._inlined = 0
        self._rules: dict[str, Rule] = {
            **arithmetic.RULES, **memory.RULES, **collectives.RULES, **tensor.RULES, **transfers.RULES,
            "bra": self._branch, "brx": self._indexed_branch, "call": self._call,
            "ret": self._leave, "exit": self._leave, "trap": self._trap,
        }  # fmt: skip

    def lower(self, entry: Function, arguments: Sequence[Slot]) -> tuple[Statement, ...]:
        b = self.builder
        b.span = self._source.span(entry.line)
        if "blocksareclusters" in entry.tuning:
            b.emit(Unmodelled("a grid that counts clusters (.blocksareclusters)", span=b.span))
        self._function(entry, Names("", {slot.variable.name: slot for slot in arguments}), END)
        resolve_maps(b, arguments)
        nodes = graph(b.code)
        renew(b, nodes, self._frames)
        _drop_unused(nodes, b.placeholders)
        flag_fusable(nodes, b.unrounded)
        return with_grid_barriers(b, with_waits(structure(nodes[0])))

    def _function(self, function: Function, formals: Names, after: str) -> None:
        b = self.builder
        body, addressed = fold_addresses(function)
        for name in sorted(addressed):
            if isinstance(slot := formals.declared[name], Slot) and slot.variable.size:
                copy_to_local(b, slot)
        saved = b.scopes, b.span, self._origin
        b.scopes = [formals]
        self._calls.append((function, after))
        self._scope(body, b.unique() if len(self._calls) > 1 else "")
        self._calls.pop()
        b.scopes, b.span, self._origin = saved

    def _scope(self, scope: Braces, suffix: str) -> None:
        b, names = self.builder, Names(suffix)
        b.scopes.append(names)
        for item in scope.items:
            if isinstance(item, Token) and item.type == "LABEL":
                label = item[:-1].rstrip()
                if label in names.declared:
                    b.span = self._source.span(item.line or 0, item.column or 0, len(label))
                    raise b.error(f"the label `{label}` stands twice")
                names.declared[label] = Label(f"{label}{suffix}:")
        label = ""
        for item in scope.items:
            if isinstance(item, Instruction):
                self._instruction(item)
            elif isinstance(item, Braces):
                self._scope(item, b.unique())
            elif isinstance(item, Variable):
                self._declare(names, item)
            elif item.type == "LOC":
                self._origin = self._locations.locate(item)
            elif item.type == "LABEL":
                label = item[:-1].rstrip()
                b.code.append(Label(f"{label}{suffix}:"))
            elif item.type == "TARGETS":
                names.declared[label] = Group("(", tuple(re.findall(r"[%$\w]+", item)[1:]))
        b.scopes.pop()

    def _declare(self, names: Names, variable: Variable) -> None:
        if variable.space == "param":
            names.declared[variable.name] = Slot(variable)
        elif variable.space == "local":
            self._locals.append(replace(variable))  # Each inlined call has its own.
            names.declared[variable.name] = self._locals[-1]
        elif variable.space != "reg":
            names.declared[variable.name] = variable
        elif variable.numbered is None:
            names.declare_register(variable.name, variable)
        else:
            names.numbered[variable.name] = variable

    def _instruction(self, instruction: Instruction) -> None:
        b, (condition, opcode, terms, line, column) = self.builder, instruction
        span, origin = self._source.span(line, column, len(opcode)), self._origin
        b.span = Span(origin.file, origin.line, origin.column, 0, origin.text, span) if origin else span
        guard = Guard(b.register(condition.lstrip("!"), 1), condition[0] == "!") if condition else None
        m, start = decode(opcode), len(b.code)
        b.guard = guard
        try:
            if m.name not in self._rules:
                raise NotModelled
            self._rules[m.name](b, m, terms)
        except NotModelled as gap:
            del b.code[start:]
            b.emit(self._unmodelled(gap.args[0] if gap.args else opcode, m, terms))
        b.put_under(start, guard)

    def _registers(self, term: Term) -> list[Reg]:
        if isinstance(term, Group):
            return [reg for item in term.items for reg in self._registers(item)]
        found = (self.builder.find(name) for name in re.findall(r"[%$\w.]+", term))
        groups = (self._registers(f) if isinstance(f, Group) else [f] if isinstance(f, Reg) else [] for f in found)
        return [reg for group in groups for reg in group]

    def _unmodelled(self, what: str, m: Mnemonic, terms: Terms) -> Unmodelled:
        addressed = not terms or terms[0][0] == "[" or terms[0][-1] == "]"
        stores = addressed or (m.name in ("bar", "barrier") and "red" not in m.modifiers)
        dsts = [] if stores else self._registers(terms[0])
        args = [reg for term in terms[not stores :] for reg in self._registers(term)]
        dsts += [CARRY] * ("cc" in m.modifiers)
        args += [CARRY] * (m.name in ("addc", "subc", "madc"))
        pure = m.name in PURE and all(reg.bits <= 64 for reg in (*dsts, *args))
        narrow_dsts, narrow_args = (tuple(reg for reg in regs if reg.bits <= 64) for regs in (dsts, args))
        return Unmodelled(what, narrow_dsts, narrow_args, pure, span=self.builder.span)

    def _label(self, term: Term) -> str:
        b = self.builder
        label = b.find(b.text(term))
        if not isinstance(label, Label):
            raise b.error(f"there is no label `{term}` here")
        return label.name

    def _promise(self, m: Mnemonic) -> None:
        if "uni" in m.modifiers and self.builder.guard:
            self.builder.assumptions["A branch marked `.uni` goes one way for a whole warp, as it promises."] = None

    def _branch(self, b: Builder, m: Mnemonic, terms: Terms) -> None:
        m.allow("uni")
        self._promise(m)
        b.emit(Jump(self._label(b.expect(terms, 1)[0]), span=b.span))

    def _indexed_branch(self, b: Builder, m: Mnemonic, terms: Terms) -> None:
        m.allow("idx", "uni")
        index, targets = b.value(b.expect(terms, 2)[0], U32), b.find(b.text(terms[1]))
        if not isinstance(targets, Group):
            raise b.error(f"`{terms[1]}` is not a list of `.branchtargets`")
        for i, target in enumerate(targets.items):
            chosen = b.compute("cmp", U32, index, Const(i, 32), mode="eq")
            b.emit(Jump(self._label(target), span=b.span, guard=Guard(chosen)))
        b.emit(Trap("the index of `brx.idx` is past its list of targets", span=b.span))

    def _leave(self, b: Builder, m: Mnemonic, terms: Terms) -> None:
        m.allow("uni")
        self._promise(m)
        b.expect(terms, 0)
        b.emit(Jump(self._calls[-1][1] if m.name == "ret" else END, span=b.span))

    def _trap(self, b: Builder, m: Mnemonic, terms: Terms) -> None:
        m.allow()
        b.expect(terms, 0)
        b.emit(Trap(span=b.span))

    def _call(self, b: Builder, m: Mnemonic, terms: Terms) -> None:
        m.allow("uni")
        rest = list(terms)
        results = rest.pop(0).items if rest and isinstance(rest[0], Group) else ()  # type: ignore[union-attr]
        name = b.text(b.expect(tuple(rest[:1]), 1)[0])
        args = rest[1].items if len(rest) > 1 and isinstance(rest[1], Group) else ()
        if isinstance(b.find(name), Reg):
            raise NotModelled("an indirect call")
        callee = self._module.functions.get(name)
        if callee is None:
            raise b.error(f"`{name}` is not a declared function")
        if (len(results), len(args)) != (len(callee.results), len(callee.params)):
            raise b.error(f"`{name}` takes {len(callee.params)} arguments and gives {len(callee.results)} results")
        described = [f for f in b.storage.contract.functions if callee.body is None and demangle(name).fit(f.name)]
        if described:
            call_external(b, described[0], callee, results, args)
        elif callee.body is None:
            self._call_runtime(name, results, args)
        elif any(callee is active for active, _ in self._calls):
            raise NotModelled(f"a recursive call of `{demangle(name)}`")
        elif callee.is_entry or len(self._calls) > MAX_CALL_DEPTH or self._inlined + self._size(callee) > MAX_INLINED:
            reason = "a kernel" if callee.is_entry else "too much to inline"
            raise NotModelled(f"a call of `{demangle(name)}`, which is {reason}")
        else:
            self._promise(m)
            self._inline(callee, results, args)

    def _size(self, function: Function, depth: int = 0) -> int:
        """Its instructions once its calls are inlined, which is known without inlining them."""
        if function not in self._sizes and function.body and depth <= MAX_CALL_DEPTH:
            self._sizes[function] = 0  # A recursive call is not inlined.
            code = list(function.body.instructions())
            names = (term for i in code if decode(i.opcode).name == "call" for term in i.operands[:2])
            callees = (self._module.functions.get(name) for name in names if isinstance(name, str))
            self._sizes[function] = len(code) + sum(self._size(callee, depth + 1) for callee in callees if callee)
        return self._sizes.get(function, 0)

    def _inline(self, callee: Function, results: Terms, args: Terms) -> None:
        b = self.builder
        assert callee.body
        self._inlined += sum(1 for _ in callee.body.instructions())
        start, first = Unmodelled("the start of a call", span=b.span), b.serial + 1
        b.emit(start)
        formals, after = Names(b.unique()), f"$return{b.unique()}"
        returned = []
        for formal, actual in zip((*callee.params, *callee.results), (*args, *results), strict=True):
            slot = b.find(b.text(actual))
            if formal.space == "param" and isinstance(slot, Slot):
                formals.declared[formal.name] = Slot(slot.variable, slot.pieces, slot.fixed)
                continue
            if formal.lanes > 1 or formal.array or formal.type not in PTX_TYPES or isinstance(slot, Slot):
                raise NotModelled(f"this way of passing arguments to `{demangle(callee.name)}`")
            reg = Reg(formal.name + formals.suffix, formal.bits)
            formals.declared[formal.name] = reg if formal.space == "reg" else Slot(formal, {0: reg})
            if formal in callee.params:
                b.move(reg, b.value(actual, PTX_TYPES[formal.type]))
            else:
                returned.append((b.register(actual, formal.bits), reg))
        callers, self._locals = self._locals, []
        self._function(callee, formals, after)
        self._frames[start] = Frame(range(first, b.serial + 1), tuple(self._locals))
        self._locals = callers
        b.code.append(Label(after))
        for dst, reg in returned:
            b.move(dst, reg)

    def _call_runtime(self, name: str, results: Terms, args: Terms) -> None:
        b = self.builder
        if name in ("__assertfail", "__assert_fail") and args:
            b.emit(Trap(self._string(args[0]), span=b.span))
        elif name == "vprintf" and results and isinstance(slot := b.find(b.text(results[0])), Slot):
            b.assumptions["`printf` changes no memory and orders nothing; what it reads is not checked."] = None
            slot.pieces[0] = b.placeholder("the result of `printf`", 32)
        else:
            raise NotModelled(f"a call of `{demangle(name)}`, which is defined elsewhere")

    def _string(self, argument: Term) -> str:
        """The string literal that was last moved into an argument, or "" if that is not plain to see."""
        b = self.builder
        slot = b.find(b.text(argument))
        value: Operand | None = slot.pieces.get(0) if isinstance(slot, Slot) else None
        for statement in reversed(b.code):
            if isinstance(value, Reg) and isinstance(statement, Assign) and statement.dst == value:
                value = statement.args[0]
            elif not isinstance(value, Reg):
                break
        array = b.storage.arrays.get(value.name) if isinstance(value, Param) else None
        return (array.data or b"").partition(b"\0")[0].decode(errors="replace") if array else ""


def _drop_unused(nodes: list[Node], placeholders: set[Statement]) -> None:
    """Removes the placeholders that only feed registers which nothing uses, with the assignments that they feed."""
    if not placeholders:
        return
    code = [statement for node in nodes for statement in node.body]
    removable = {s for s in code if s in placeholders or (isinstance(s, Assign) and not s.guard)}
    writers: dict[Operand, list[Statement]] = {}
    for statement in removable:
        writers.setdefault(writes(statement)[0], []).append(statement)
    needed = [operand for s in code if s not in removable for operand in reads(s)]
    needed += [item.guard.reg for item in (*code, *nodes) if item.guard]
    while needed:
        for statement in writers.pop(needed.pop(), ()):
            removable.discard(statement)
            needed += reads(statement)
    for node in nodes:
        node.body = [statement for statement in node.body if statement not in removable]
