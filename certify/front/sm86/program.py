"""Checks and lowers an expanded program: its control flow here, and each instruction by its definition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from certify.diagnostics.errors import InputError
from certify.front.contracts.elaborate import check_condition
from certify.front.sm86 import arithmetic, collectives, memory, tensor, transfers, warpgroups
from certify.front.sm86.builder import Builder, TypedValue, is_integer, mismatch
from certify.front.sm86.clauses import expression
from certify.front.sm86.expand import DIRECTIVES, split_else
from certify.front.sm86.instruction import Definition, Instruction, decode
from certify.front.sm86.operands import compute, guard, read
from certify.front.sm86.registers import State
from certify.front.sm86.syntax import Form, Named, Node, Number, Symbol, Text, arguments, head, quote, word
from certify.front.source import suggest
from certify.spec.ir import Block, Exit, Guard, Invariant, Jump, Loop, Operand, Reg, Statement, Trap
from certify.spec.span import Span
from certify.spec.types import Type

SCOREBOARDS = ("loads", "stores", *"012345")
LONGEST_STALL = 15


def _exit(builder: Builder, ins: Instruction) -> None:
    builder.emit(Exit(span=ins.form.span))
    builder.registers.leave()


def _assert(builder: Builder, ins: Instruction) -> None:
    condition, *reason = ins.operands
    if reason and not isinstance(reason[0], Text):
        raise InputError(f"expected a string, not {quote(reason[0])}", reason[0].span)
    message = "".join(text.text for text in reason if isinstance(text, Text))
    builder.emit(Trap(message, guard=guard(builder, condition, negated=True), span=ins.form.span))


DEFINITIONS = {
    **arithmetic.DEFINITIONS,
    **memory.DEFINITIONS,
    **collectives.DEFINITIONS,
    **tensor.DEFINITIONS,
    **transfers.DEFINITIONS,
    **warpgroups.DEFINITIONS,
    "Exit": Definition(_exit),
    "Assert": Definition(_assert, "condition [message]"),
}
_MNEMONICS = {name.lower(): name for name in DEFINITIONS}
_CONTROL = ("If", "Loop", "While", "For", "Break", "Continue")

# What someone who knows SASS or PTX may try first.
_ELSEWHERE = {
    "ldg lds ld": "Load", "stg sts st": "Store", "bar syncthreads": "Barrier", "warpsync syncwarp": "WarpBarrier",
    "shfl": "Shuffle", "atom atoms atomg red": "Atomic", "i2f f2i f2f i2i": "CVT", "s2r set": "MOV",
    "add iadd3": "IADD", "mul": "IMUL", "mad xmad": "IMAD", "lea": "Wide", "setp": "ISETP", "bra": "If", "ret": "Exit",
    "hmma wmma": "MMA", "ldsm ldmatrix": "LoadMatrix", "ldgsts cp": "CopyAsync", "hgmma": "WGMMA",
    "membar": "Fence", "mbarrier": "Await", "tma utmaldg utmastg ublkcp": "CopyBulk", "setmaxnreg": "SetRegisters",
}  # fmt: skip


@dataclass
class _Loop:
    out: str
    next: str
    exits: list[State | None] = field(default_factory=list)
    continues: list[State | None] = field(default_factory=list)


def lower(builder: Builder, forms: Sequence[Node]) -> tuple[Statement, ...]:
    return _body(builder, forms, None)


def _body(builder: Builder, forms: Sequence[Node], loop: _Loop | None) -> tuple[Statement, ...]:
    with builder.nested() as statements:
        for form in forms:
            assert isinstance(form, Form)
            _statement(builder, form, loop)
    return tuple(statements)


def _statement(builder: Builder, form: Form, loop: _Loop | None) -> None:
    match form.head:
        case "if":
            _if(builder, form, loop)
        case "loop":
            _loop(builder, form, None, form.args, None)
        case "while":
            condition, *body = arguments(form, "(While condition instruction ...)", 1)
            _loop(builder, form, condition, body, None)
        case "for":
            _for(builder, form)
        case "break" | "continue":
            arguments(form, f"({form.head.title()})", 0, 0)
            if loop is None:
                raise InputError(f"{quote(form.items[0])} is outside any loop", form.span)
            builder.emit(Jump(loop.out if form.head == "break" else loop.next, span=form.span))
            (loop.exits if form.head == "break" else loop.continues).append(builder.registers.leave())
        case "else":
            raise InputError("`Else` must be the last form inside an `If`", form.span)
        case "invariant":
            raise InputError("an invariant must come first in the body of a loop", form.span)
        case _:
            _instruction(builder, form)


def _instruction(builder: Builder, form: Form) -> None:
    stem, *suffixes = form.head.split(".")
    variant = next((suffix for suffix in suffixes if f"{stem}.{suffix}" in _MNEMONICS), None)
    if variant:
        suffixes.remove(variant)
    name = _MNEMONICS.get(f"{stem}.{variant}" if variant else stem)
    if name is None:
        ours = next((ours for theirs, ours in _ELSEWHERE.items() if stem in theirs.split()), None)
        hint = f"did you mean `{ours}`?" if ours else suggest(stem, [*DEFINITIONS, *_CONTROL, *DIRECTIVES])
        raise InputError(f"{quote(form.items[0])} is not an instruction or a macro", form.items[0].span, hint)
    instruction, first = decode(form, name, suffixes, DEFINITIONS[name]), len(builder.statements)
    DEFINITIONS[name].lower(builder, instruction)
    _time(builder, instruction, first)


def _time(builder: Builder, instruction: Instruction, first: int) -> None:
    """Puts the author's waits on the first statement of an instruction, and the rest on its last."""
    options, statements = instruction.options, builder.statements
    for name in ("signal", "stall"):
        if name in options and not builder.manual:
            raise InputError(
                f"`{name}` needs `(schedule manual)`", options[name].span, "the scheduler chooses otherwise"
            )
    if "wait" in options:
        waits = frozenset(map(_scoreboard, arguments(options["wait"], "(wait loads)", 1)))
        if builder.manual:
            statements[first] = replace(statements[first], waits=waits)
    if (board := instruction.option("signal")) is not None:
        accesses = [k for k in range(first, len(statements)) if statements[k].signal]
        if not accesses:
            hint = "the scheduler waits for the results of other instructions itself"
            raise InputError("only a load, a store or an atomic operation takes `signal`", options["signal"].span, hint)
        statements[accesses[-1]] = replace(statements[accesses[-1]], signal=_scoreboard(board))
    if (stall := instruction.option("stall")) is not None:
        if not (isinstance(stall, Number) and isinstance(stall.value, int) and 1 <= stall.value <= LONGEST_STALL):
            raise InputError(f"a stall is 1 to {LONGEST_STALL} cycles, not {quote(stall)}", stall.span)
        statements[-1] = replace(statements[-1], stall=stall.value)


def _scoreboard(node: Node) -> str:
    name = str(node.value) if isinstance(node, Number) else word(node)
    if name not in SCOREBOARDS:
        raise InputError(f"{quote(node)} is no scoreboard", node.span, "they are `loads`, `stores`, and 0 to 5")
    return name


def _if(builder: Builder, form: Form, loop: _Loop | None) -> None:
    condition, *rest = arguments(form, "(If condition instruction ... (Else instruction ...))", 1)
    taken, registers = guard(builder, condition), builder.registers
    before, (yes, no) = registers.snapshot(), split_else(rest)
    then = _body(builder, yes, loop)
    after, registers.state = registers.state, before
    otherwise = _body(builder, no, loop)
    registers.join([after, registers.state])
    if otherwise:
        label = builder.fresh("endif")
        first = Block(builder.fresh("else"), (*then, Jump(label, span=form.span)), guard=taken, span=form.span)
        builder.emit(Block(label, (first, *otherwise), span=form.span))
    else:
        builder.emit(_guarded(builder, then, taken, form.span))


def _guarded(builder: Builder, body: tuple[Statement, ...], taken: Guard, span: Span) -> Statement:
    """One plain statement is predicated, and anything else is skipped as a block."""
    if len(body) == 1 and body[0].guard is None and not isinstance(body[0], Block | Loop):
        return replace(body[0], guard=taken)
    return Block(builder.fresh("endif"), body, guard=taken, span=span)


def _for(builder: Builder, form: Form) -> None:
    usage = "(For (i start end [step]) instruction ...)"
    header, *body = arguments(form, usage, 1)
    if not (isinstance(header, Form) and len(header.items) in (3, 4)):
        raise InputError("expected a counter and its range", header.span, f"write {usage}")
    span = header.span
    counter, start, end, step = (*header.items, Number(1, span))[:4]
    if isinstance(step, Number) and step.value == 0:
        raise InputError("the step is 0", step.span)
    builder.assign(counter, compute(builder, start, counter), header)
    value = read(builder, counter)
    if not (isinstance(value, TypedValue) and is_integer(value.kind)):
        raise mismatch(value, "an integer counter")
    down = isinstance(step, Number) and step.value < 0
    condition = Form((Symbol(">" if down else "<", span), counter, end), span)
    _loop(builder, form, condition, body, Form((Symbol("IADD", span), counter, counter, step), span))


def _loop(builder: Builder, form: Form, condition: Node | None, body: Sequence[Node], step: Form | None) -> None:
    """Gives Block(Loop(jump out unless the condition holds; body; step; jump back))."""
    registers, label, span = builder.registers, builder.fresh("loop"), form.span
    loop, entry = _Loop(builder.fresh("done"), builder.fresh("next") if step else label), registers.enter_loop()
    claims = next((k for k, node in enumerate(body) if head(node) != "invariant"), len(body))
    invariants = tuple(_invariant(builder, node) for node in body[:claims] if isinstance(node, Form))
    with builder.nested() as statements:
        if condition is not None:
            builder.emit(Jump(loop.out, guard=guard(builder, condition, negated=True), span=span))
            loop.exits.append(registers.snapshot())
        inner = _body(builder, body[claims:], loop)
        statements += [Block(loop.next, inner, span=span)] if step and loop.continues else inner
        registers.join([registers.state, *loop.continues])
        if step:
            _instruction(builder, step)
        builder.emit(Jump(label, span=span))
    registers.close_loop(entry, [registers.leave()], loop.exits)
    builder.emit(Block(loop.out, (Loop(label, tuple(statements), invariants, span=span),), span=span))


def _invariant(builder: Builder, form: Form) -> Invariant:
    (condition,) = arguments(form, "(invariant condition)", 1, 1)
    operands: dict[str, tuple[str, Operand, Type]] = {}
    sizes = builder.contract.size_names

    def rename(node: Node) -> Node:
        if isinstance(node, Form):
            return Form((*node.items[:1], *map(rename, node.args)), node.span)
        if not isinstance(node, Symbol | Named) or (isinstance(node, Symbol) and node.text in sizes):
            return node
        value = read(builder, node)
        if not (isinstance(value, TypedValue) and isinstance(value.kind, Type) and value.kind.is_integer):
            raise mismatch(value, "an integer")
        name = value.operand.name if isinstance(value.operand, Reg) else word(node)
        name += "'" * (name in sizes)
        operands[name] = (name, value.operand, value.kind)
        return Symbol(name, node.span)

    raw = expression(rename(condition), ())
    return Invariant(check_condition(raw, [*sizes, *operands]), tuple(operands.values()), form.span)
