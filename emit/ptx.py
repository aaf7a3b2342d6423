"""Writes a kernel as a PTX module, each instruction with the source line that it came from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from textwrap import fill
from typing import assert_never

from certify.diagnostics.errors import InputError
from certify.emit import ptx_memory, ptx_tensor, ptx_transfers
from certify.emit.ptx_ops import Operations
from certify.emit.ptx_predicates import in_words
from certify.emit.ptx_text import PtxValue, Text, comment, constant, identifier, place, type_name
from certify.spec import ir
from certify.spec.contract import Buffer, Parameter, Scalar
from certify.spec.evaluate import evaluate
from certify.spec.features import features
from certify.spec.targets import MAP_BYTES, TARGETS, target
from certify.spec.tensor.expand import tile_aligned
from certify.spec.types import EIGHT_BIT_FLOATS, F32, F64

_OLDEST = 70


def entry_name(kernel: ir.Kernel) -> str:
    return identifier(kernel.name)


def emit_ptx(kernel: ir.Kernel, early: bool = False) -> str:
    """The parameters are the contract's, in order. Raises InputError for what PTX cannot say.

    An `early` kernel may be started while the one before it in its stream still runs, and waits for that one's end.
    """
    kernel, own = ir.as_inlined(kernel), target(kernel.target)
    if own.capability < _OLDEST or not own.is_known:
        hint = f"use --arch with a known target from sm_{_OLDEST} on"
        raise InputError(f"certify emits no PTX for {own.name}", kernel.span, hint)
    for feature in features(kernel):
        if not feature.is_in(own):
            raise InputError(f"{feature.name} is not available on {own.name}", feature.span, feature.needs)
    function = _Function(kernel)
    function.prologue()
    body = in_words(kernel.body)
    start = next((at for at, s in enumerate(body) if not all(map(_is_local, ir.walk([s])))), len(body))
    if early:
        function.fetch_maps()
    function.body(body[:start], {})
    if early:
        function.wait_for_earlier_kernels()
    function.body(body[start:], {})
    if not (kernel.body and isinstance(kernel.body[-1], ir.Exit) and kernel.body[-1].guard is None):
        function.text.start(kernel.span)
        function.text.write("ret")
    _check_static_shared(kernel)
    params = ",\n".join(f"    .param {_declare_param(p, function.symbols[p.name])}" for p in kernel.contract.params)
    arrays = [(array.space == "local", _declare(array, function.symbols[array.name])) for array in tile_aligned(kernel)]
    origin = f" from {place(kernel.span)}" if kernel.span.file else ""
    lines = [
        comment(f"{kernel.name}, emitted by certify{origin}"),
        f".version {max(function.text.version, '8.1') if _converts_bytes(kernel) else function.text.version}",
        f".target {kernel.target}",
        ".address_size 64",
        "",
        *(line for local, line in arrays if not local),
        f".visible .entry {entry_name(kernel)}(\n{params}\n)",
        _block_directive(kernel),
        *_hopper_directives(kernel),
        "{",
        *(f"    {line}" for local, line in arrays if local),
        *function.text.declarations(),
        "",
        *function.text.lines,
        "}",
    ]
    return "\n".join(lines) + "\n"


def _is_local(s: ir.Statement) -> bool:
    """Whether it is sure to leave global memory alone, and not to end the thread."""
    sets_up = ir.Setup | ir.SetupFence | ir.Barrier | ir.WideBarrier
    return isinstance(s, ir.Assign | ir.Block | ir.Jump | ir.Shuffle | sets_up) and getattr(s, "scope", "") != "grid"


def _converts_bytes(kernel: ir.Kernel) -> bool:
    ops = (s.op for s in ir.walk(kernel.body) if isinstance(s, ir.Assign) and s.op.name == "convert")
    return any(op.type in EIGHT_BIT_FLOATS or op.source in EIGHT_BIT_FLOATS for op in ops)


def _is_map(param: Parameter) -> bool:
    return isinstance(param, Buffer) and bool(param.box)


def _declare_param(param: Parameter, symbol: str) -> str:
    return f".align 64 .b8 {symbol}[{MAP_BYTES}]" if _is_map(param) else f".{_param_type(param)} {symbol}"


def _param_type(param: Parameter) -> str:
    if not isinstance(param, Scalar):
        return "u64"
    return type_name(param.type) if param.type.is_integer or param.type in (F32, F64) else f"b{param.type.bits}"


def _block_directive(kernel: ir.Kernel) -> str:
    """With it ptxas uses no more registers than let the block launch."""
    try:
        block = kernel.required_block or [evaluate(extent, {}) for extent in kernel.contract.block]
    except (KeyError, ZeroDivisionError):
        return f".maxntid {kernel.max_threads or TARGETS[kernel.target].threads}, 1, 1"
    return f".reqntid {', '.join(map(str, block))}" + "\n.minnctapersm 1" * _runs_alone(kernel)


def _hopper_directives(kernel: ir.Kernel) -> Iterator[str]:
    if kernel.contract.cluster != (1, 1, 1):
        yield f".reqnctapercluster {', '.join(map(str, kernel.contract.cluster))}"
    if kernel.registers and any(isinstance(s, ir.Registers) for s in ir.walk(kernel.body)):
        yield f".maxnreg {kernel.registers}"


def _runs_alone(kernel: ir.Kernel) -> bool:
    """Whether shared memory leaves no room for a second block. Unaware of that, ptxas spills to make room for one."""
    try:
        dynamic = evaluate(kernel.contract.shared, {})
    except (KeyError, ZeroDivisionError):
        return False
    static = sum(array.size or 0 for array in kernel.arrays if array.space == "shared")
    return 2 * (static + dynamic) > TARGETS[kernel.target].large_shared


def _check_static_shared(kernel: ir.Kernel) -> None:
    own = TARGETS[kernel.target]
    total, limit = 0, own.large_shared if own.suffix == "a" else own.shared
    for array in kernel.arrays:
        total += (array.size or 0) if array.space == "shared" else 0
        if total > limit:
            hint = "" if own.suffix == "a" else "only dynamic shared memory may be larger, or the arrays of sm_90a"
            raise InputError(f"static shared memory is limited to {limit} bytes, not {total}", array.span, hint)


def _declare(array: ir.Array, symbol: str) -> str:
    start = f".{array.space} .align {max(array.align, 16)} .b8 {symbol}"
    if array.size is None:
        return f".extern {start}[];"
    data = f" = {{{', '.join(map(str, array.data))}}}" if array.data else ""
    return fill(f"{start}[{max(array.size, 1)}]{data};", 116, subsequent_indent="    ", break_long_words=False)


class _Function:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self.text = Text(kernel.target)
        self.ops = Operations(self.text)
        names = [*(param.name for param in kernel.contract.params), *(array.name for array in kernel.arrays)]
        self.symbols = {name: self.text.unique(identifier(f"{kernel.name}_{name}")) for name in names}
        self._registers: dict[ir.Reg, PtxValue] = {}
        self._params: dict[str, PtxValue] = {}
        self._jumped: set[str] = set()

    def prologue(self) -> None:
        operands = (operand for statement in ir.walk(self.kernel.body) for operand in ir.reads(statement))
        used = {operand.name for operand in operands if isinstance(operand, ir.Param)}
        for param in self.kernel.contract.params:
            if param.name in used:
                bits = param.type.bits if isinstance(param, Scalar) else 64
                self._params[param.name] = value = self.text.named(param.name, bits)
                self.text.start(param.span)
                symbol = self.symbols[param.name]
                if _is_map(param):
                    self.text.write("cvta.param.u64", value, self.text.compute("mov.u64", 64, symbol))
                else:
                    self.text.write(f"ld.param.{_param_type(param)}", value, f"[{symbol}]")
        for array in self.kernel.arrays:
            if array.name in used:
                self._params[array.name] = value = self.text.named(array.name, 32 if array.space == "shared" else 64)
                self.text.start(array.span)
                self.text.write(f"mov.u{value.bits}", value, self.symbols[array.name])

    def wait_for_earlier_kernels(self) -> None:
        """Nothing before this touches global memory, so the kernel runs as it would in a plain launch."""
        # ptxas may move such a load above the wait.
        if any(isinstance(s, ir.Load) and s.readonly for s in ir.walk(self.kernel.body)):
            raise InputError("a kernel with `.NC` loads cannot start early", self.kernel.span)
        self.text.start(self.kernel.span)
        self.text.write("griddepcontrol.wait")
        self.text.write("griddepcontrol.launch_dependents")

    def fetch_maps(self) -> None:
        """Into the cache. They are arguments, which no kernel writes."""
        text, params = self.text, self.kernel.contract.params
        for map_ in (self._params[param.name] for param in params if _is_map(param) and param.name in self._params):
            first = text.compute("setp.eq.u32", 1, text.compute("mov.u32", 32, "%tid.x"), "0")
            text.write("prefetch.tensormap", f"[{map_.text}]", guard=f"@{first.text}")

    def body(self, statements: Iterable[ir.Statement], labels: Mapping[str, str]) -> None:
        for statement in statements:
            self.text.start(statement.span)
            guard = statement.guard
            prefix = f"@{'!' if guard.negated else ''}{self._value(guard.reg).text}" if guard else ""
            self._statement(statement, prefix, labels)

    def _value(self, operand: ir.Operand) -> PtxValue:
        match operand:
            case ir.Reg():
                if operand not in self._registers:
                    self._registers[operand] = self.text.named(operand.name, operand.bits)
                return self._registers[operand]
            case ir.Const():
                return constant(operand.value, operand.bits)
            case ir.Special():
                value = self.text.compute("mov.u32", 32, f"%{operand.name}")
            case ir.Window():
                value = self.text.compute(f"cvta.{operand.space}.u64", 64, self.text.register(constant(0, 64)))
            case ir.Param() if operand.name in self._params:
                value = self._params[operand.name]
            case _:
                name = f"`{operand.name}`" if isinstance(operand, ir.Param) else "a size"
                raise self.text.refusal(f"{name} is no argument of the kernel", "make it a parameter")
        return self.ops.resize(value, operand.bits, False)

    def _statement(self, s: ir.Statement, guard: str, labels: Mapping[str, str]) -> None:
        text, dsts = self.text, [self._value(reg) for reg in ir.writes(s)]
        match s:
            case ir.Assign(args=(ir.Special(bits=32, name=name),)) if s.op.name == "mov":
                return text.write("mov.u32", dsts[0], f"%{name}", guard=guard)
        if isinstance(s, ptx_transfers.Statement):
            return ptx_transfers.write(text, s, self._value, guard)
        args = [self._value(operand) for operand in ir.reads(s)]
        match s:
            case ir.Assign():
                self.ops.assign(dsts[0], s.op, args, guard)
            case ir.Load():
                ptx_memory.load(self.ops, s, args[0], dsts, guard)
            case ir.Store():
                ptx_memory.store(self.ops, s, args[0], args[1:], guard)
            case ir.Atomic():
                ptx_memory.atomic(self.ops, s, args[0], dsts[0] if dsts else None, args[1:], guard)
            case ir.Barrier():
                # Not `bar`, which promises that the lanes of a warp arrive together.
                if s.reduce:
                    result = dsts[0] if dsts else text.temporary(32 if s.reduce == "popc" else 1)
                    opcode = f"barrier.red.{s.reduce}.{'u32' if s.reduce == 'popc' else 'pred'}"
                    text.write(opcode, result, *args[1:], text.register(args[0]), guard=guard)
                else:
                    text.write("barrier.arrive" if s.arrive else "barrier.sync", *args, guard=guard)
            case ir.WarpBarrier():
                text.write("bar.warp.sync", *args, guard=guard)
            case ir.Shuffle():
                results = "|".join(dst.text for dst in dsts)
                text.write(f"shfl.sync.{s.mode}.b32", results, text.register(args[0]), *args[1:], guard=guard)
            case ir.Vote(mode="elect"):
                text.write("elect.sync", f"{dsts[0].text}|{text.temporary(1).text}", args[1], guard=guard)
            case ir.Vote():
                opcode = f"vote.sync.{s.mode}.{'b32' if s.mode == 'ballot' else 'pred'}"
                text.write(opcode, dsts[0], text.register(args[0]), args[1], guard=guard)
            case ir.ActiveMask():
                text.write("activemask.b32", dsts[0], guard=guard)
            case ir.Fence():
                text.write(f"fence.{s.order}.{ptx_memory.SCOPES[s.scope]}", guard=guard)
            case ir.Block() | ir.Loop():
                self._nested(s, guard, labels)
            case ir.Jump():
                self._jump(labels[s.label], guard)
            case ir.Exit():
                text.write("ret", guard=guard)
            case ir.Trap():
                text.write("trap", guard=guard)
            case ir.Unmodelled():
                raise text.refusal(f"`{s.what}` is not modelled, so it cannot be emitted")
            case ir.FragmentLoad() | ir.FragmentStore() | ir.Product() | ir.MatrixLoad() | ir.MatrixStore():
                ptx_tensor.write(self.ops, s, dsts, args, guard)
            case ir.Copy() | ir.Commit() | ir.Wait() | ir.GroupProduct() | ir.GroupFence() | ir.Registers():
                ptx_tensor.write(self.ops, s, dsts, args, guard)
            case ir.Converge() | ir.Require():
                raise text.refusal("a kernel that was expanded for a proof cannot be emitted")
            case ir.Issue():
                raise text.refusal("a cubin is machine code already, and cannot be turned into PTX")
            case _:
                assert_never(s)

    def _nested(self, s: ir.Block | ir.Loop, guard: str, labels: Mapping[str, str]) -> None:
        end = self.text.new_label(f"{s.label or 'block'}_end")
        if guard:
            self._jump(end, ptx_memory.opposite(guard))
        target = end
        if isinstance(s, ir.Loop):
            target = self.text.new_label(s.label or "loop")
            self.text.label(target)
        self.body(s.body, {**labels, s.label: target})
        if end in self._jumped:
            self.text.label(end)

    def _jump(self, label: str, guard: str) -> None:
        self._jumped.add(label)
        self.text.write("bra", label, guard=guard)
