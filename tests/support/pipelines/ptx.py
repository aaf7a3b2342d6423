"""Prints a program as PTX for sm_90a, with its contract."""

import ast
import json
from math import prod

from support.pipelines import program as p

_OPERATIONS = {
    ast.Add: "add.s32", ast.Sub: "sub.s32", ast.Mult: "mul.lo.s32", ast.FloorDiv: "div.u32", ast.Mod: "rem.u32",
    ast.BitAnd: "and.b32", ast.BitXor: "xor.b32",
}  # fmt: skip
_TESTS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_TYPES = {"f32": "f32", "i32": "b32", "mbarrier": "b64"}
_GUARDABLE = (p.Setup, p.Invalidate, p.Expect, p.Arrive, p.BulkLoad, p.BulkStore, p.Commit, p.Drain, p.Publish)


def contract(program):
    keys = {
        "arch": "sm_90a",
        "grid": "blocks" if program.size == "blocks" else 1,
        "block": 32 * program.warps,
        "requires": [f"1 <= {program.size} <= {program.limit}"],
    }
    keys |= {program.launch: True} if program.launch else {}
    keys |= {"ensures": [formula.text for formula in program.formulas]} if program.formulas else {}
    lines = [*(f"{key} = {json.dumps(value)}" for key, value in keys.items()), "", "[params]"]
    for name, array in _arguments(program).items():
        cells = f"{array.type}[{', '.join(map(str, array.shape))}]"
        lines.append(
            f'{name} = "inout {cells} zeroed"' if array.kind == "zeroed" else f'{name} = "{array.kind} {cells}"'
        )
    return "\n".join([*lines, f'{program.size} = "i32"', ""])


def ptx(program):
    printer, arguments = _Printer(program), _arguments(program)
    for name in arguments:
        pointer = printer.compute("b64", "ld.param.u64", f"[{name}_param]")
        printer.emit("cvta.to.global.u64", printer.named(name, "b64"), pointer)
    printer.emit("ld.param.u32", printer.named(program.size), f"[{program.size}_param]")
    printer.emit("mov.u32", printer.named("tid"), "%tid.x")
    printer.emit("mov.u32", printer.named("block"), "%ctaid.x")
    printer.body([p.Let("lane", "tid % 32"), p.Let("warp", "tid // 32"), *program.body])
    params = [*(f".param .u64 {name}_param" for name in arguments), f".param .u32 {program.size}_param"]
    lines = [f"// {program.family}, with {'; '.join(program.slips) or 'no slip'}"]
    lines += [
        ".version 8.4",
        ".target sm_90a",
        ".address_size 64",
        f".visible .entry pipeline({', '.join(params)})",
        "{",
    ]
    for name, array in program.arrays.items():
        if array.kind == "shared":
            align = 8 if array.type == "mbarrier" else 128
            lines.append(f"  .shared .align {align} .{_TYPES[array.type]} {name}[{prod(array.shape)}];")
    for kind in ("pred", "b32", "b64", "f32"):
        if names := [name for name, its in printer.registers.items() if its == kind]:
            lines.append(f"  .reg .{kind} {', '.join(names)};")
    return "\n".join([*lines, *printer.lines, "  ret;", "}", ""])


def _arguments(program):
    return {name: array for name, array in program.arrays.items() if array.kind != "shared"}


def _ordered(statement):
    return "volatile" if statement.order == "volatile" else f"{statement.order}.{statement.scope}"


class _Printer:
    def __init__(self, program):
        self.program, self.lines, self.registers, self.labels = program, [], {}, 0

    def emit(self, opcode, *operands, guard=""):
        self.lines.append(f"  {guard and f'@{guard} '}{opcode} {', '.join(map(str, operands))}".rstrip() + ";")

    def named(self, name, kind="b32"):
        self.registers.setdefault(f"%_{name}", kind)
        return f"%_{name}"

    def fresh(self, kind):
        name = f"%{'p' if kind == 'pred' else 'r'}{len(self.registers)}"
        self.registers[name] = kind
        return name

    def compute(self, kind, opcode, *operands):
        self.emit(opcode, result := self.fresh(kind), *operands)
        return result

    def label(self):
        self.labels += 1
        return f"$L{self.labels}"

    def mark(self, label):
        self.lines.append(f"{label}:")
        return label

    def value(self, node):
        match ast.parse(node, mode="eval").body if isinstance(node, str) else node:
            case ast.Constant(number):
                return number
            case ast.Name(name):
                return self.named(name)
            case ast.Compare(left, [test], [right]):
                return self.compute("pred", f"setp.{_TESTS[type(test)]}.s32", self.value(left), self.value(right))
            case ast.BinOp(left, ast.Mod(), ast.Constant(n)) if n.bit_count() == 1:
                return self.compute("b32", "and.b32", self.value(left), n - 1)
            case ast.BinOp(left, ast.FloorDiv(), ast.Constant(n)) if n.bit_count() == 1:
                return self.compute("b32", "shr.u32", self.value(left), n.bit_length() - 1)
            case ast.BinOp(left, operation, right):
                return self.compute("b32", _OPERATIONS[type(operation)], self.value(left), self.value(right))
        raise ValueError(node)

    def address(self, cell):
        array, index = self.program.arrays[cell.array], self.value(cell.index)
        if array.kind == "shared":
            width, base = 8 if array.type == "mbarrier" else 4, self.compute("b32", "mov.u32", cell.array)
            return f"[{self.compute('b32', 'mad.lo.s32', index, width, base)}]"
        offset = self.compute("b64", "mul.wide.s32", index, 4)
        return f"[{self.compute('b64', 'add.s64', self.named(cell.array), offset)}]"

    def body(self, statements):
        for statement in statements:
            self.statement(statement)

    def branch(self, test, body, otherwise=()):
        if self.program.predicated and not otherwise and all(isinstance(s, _GUARDABLE) for s in body):
            for statement in body:
                self.emit(*self.instruction(statement), guard=test)
            return
        skip = end = self.label()
        self.emit("bra", skip, guard=f"!{test}")
        self.body(body)
        if otherwise:
            self.emit("bra", end := self.label())
            self.mark(skip)
            self.body(otherwise)
        self.mark(end)

    def loop(self, name, start, stop, body):
        head, end, rotated = self.label(), self.label(), self.program.rotated
        self.statement(p.Let(name, start))
        if not rotated:
            self.mark(head)
        self.emit("bra", end, guard=self.value(f"{name} >= {stop}"))
        if rotated:
            self.mark(head)
        self.body([*body, p.Let(name, f"{name} + 1")])
        self.emit("bra", head, guard=self.value(f"{name} < {stop}") if rotated else "")
        self.mark(end)

    def spin(self, opcode, operands, wanted=None):
        head = self.mark(self.label())
        got = self.compute("pred" if wanted is None else "b32", opcode, *operands)
        self.emit("bra", head, guard=f"!{got}" if wanted is None else self.compute("pred", "setp.ne.s32", got, wanted))

    def statement(self, s):
        match s:
            case p.If(test, body, otherwise):
                self.branch(self.value(test), body, otherwise)
            case p.Elected(body):
                self.emit("elect.sync", f"_|{(chosen := self.fresh('pred'))}", "0xffffffff")
                self.branch(chosen, body)
            case p.For(name, start, stop, body):
                self.loop(name, start, stop, body)
            case p.Wait(barrier, parity):
                self.spin("mbarrier.try_wait.parity.shared::cta.b64", (self.address(barrier), self.value(parity)))
            case p.Poll(cell, value):
                self.spin(f"ld.{_ordered(s)}.global.b32", (self.address(cell),), self.value(value))
            case p.Lock(cell):
                self.spin(f"atom.{_ordered(s)}.global.cas.b32", (self.address(cell), 0, 1), 0)
            case _:
                self.emit(*self.instruction(s))

    def access(self, cell):
        array = self.program.arrays[cell.array]
        return "shared" if array.kind == "shared" else "global", _TYPES[array.type]

    def instruction(self, s):
        """The opcode and operands of a statement that is one instruction. It prints what computes the operands."""
        at, value = self.address, self.value
        match s:
            case p.Let(name, expression):
                return "mov.b32", self.named(name), value(expression)
            case p.Sum(name, terms):
                operands = [self.named(term, "f32") for term in terms] or ["0f00000000"]
                return "add.rn.f32" if terms[1:] else "mov.f32", self.named(name, "f32"), *operands
            case p.Load(name, cell):
                space, kind = self.access(cell)
                return f"ld.{space}.{kind}", self.named(name, kind), at(cell)
            case p.Store(cell, expression):
                return "st.{}.{}".format(*self.access(cell)), at(cell), value(expression)
            case p.Sync(number, warps):
                return ("bar.sync", number, 32 * len(warps)) if number else ("bar.sync", 0)
            case p.SyncWarp():
                return "bar.warp.sync", "0xffffffff"
            case p.Setup(barrier, count):
                return "mbarrier.init.shared::cta.b64", at(barrier), count
            case p.Invalidate(barrier):
                return "mbarrier.inval.shared::cta.b64", at(barrier)
            case p.Expect(barrier, size):
                return "mbarrier.expect_tx.relaxed.cta.shared::cta.b64", at(barrier), size
            case p.Arrive(barrier, 0):
                return "mbarrier.arrive.shared::cta.b64", "_", at(barrier)
            case p.Arrive(barrier, size):
                return "mbarrier.arrive.expect_tx.shared::cta.b64", "_", at(barrier), size
            case p.BulkLoad(cell, source, length, barrier):
                opcode = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                return opcode, at(cell), at(source), 4 * length, at(barrier)
            case p.BulkStore(cell, source, length):
                return "cp.async.bulk.global.shared::cta.bulk_group", at(cell), at(source), 4 * length
            case p.Commit():
                return ("cp.async.bulk.commit_group",)
            case p.Drain(pending, reads):
                return "cp.async.bulk.wait_group" + ".read" * reads, pending
            case p.ProxyFence(space):
                return (f"fence.proxy.async.{space}".rstrip("."),)
            case p.Fence():
                return (f"fence.{_ordered(s)}",)
            case p.Atomic(name, kind, cell, expression):
                opcode = f"atom.{_ordered(s)}.global.{kind}.{'b32' if kind == 'exch' else 'u32'}"
                return opcode, self.named(name), at(cell), value(expression)
            case p.Publish(cell, expression):
                return f"st.{_ordered(s)}.global.b32", at(cell), value(expression)
        raise ValueError(s)
