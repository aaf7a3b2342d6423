"""Runs one thread from each barrier or warp operation to the next. Its path and addresses must not depend on data."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from certify.core.events import Value
from certify.core.execution.addresses import locate
from certify.core.execution.state import assigned, either_value
from certify.core.execution.words import Word, Words
from certify.core.exhaustive.cells import Cells, Stamp, StuckError, Touch
from certify.core.model.context import Context
from certify.core.model.regions import Allocation, Region
from certify.smt.digits import mod
from certify.smt.logic import negate
from certify.smt.terms import FALSE, TRUE, ZERO, Bool, const, variable
from certify.spec import ir, meanings
from certify.spec.ops import Op
from certify.spec.targets import WARP

Meeting = ir.Barrier | ir.WarpBarrier | ir.Shuffle | ir.Vote
_EXIT = "the kernel's end"


@dataclass(eq=False)
class Run:
    """What the threads of one launch share."""

    context: Context
    steps: int
    """How many more may be taken."""
    memory: dict[tuple[Allocation, tuple[int, ...]], Cells] = field(default_factory=dict)

    @cached_property
    def words(self) -> Words:
        return Words(self.context.floats)

    @cached_property
    def used(self) -> set[ir.Operand]:
        return {operand for statement in ir.walk(self.context.kernel.body) for operand in ir.reads(statement)}

    def cells(self, region: Region, *owner: int) -> Cells:
        """The views of an allocation share its bytes, and the record of who touched them."""
        if (key := (region.allocation, owner)) not in self.memory:
            self.memory[key] = Cells(region)
        return self.memory[key] if self.memory[key].region is region else replace(self.memory[key], region=region)

    def spend(self, steps: int) -> None:
        self.context.solver.check_time()
        self.steps -= steps
        if self.steps < 0:
            raise StuckError


@dataclass(eq=False, slots=True)
class Thread:
    run: Run
    block: int
    place: int
    """In its block."""
    specials: dict[str, int]
    met: dict[int, int]
    """For each thread, its epoch after the last block barrier that it executed. The block's threads share this."""
    met_in_warp: dict[int, int] = field(default_factory=dict)
    epoch: int = 0
    iterations: list[int] = field(default_factory=list)
    """Of each block and loop that it is in, how often it has been repeated."""
    registers: dict[ir.Reg, Value] = field(default_factory=dict)

    def value(self, operand: ir.Operand) -> Value:
        context = self.run.context
        match operand:
            case ir.Reg():
                return self.registers.get(operand) or undefined(operand.bits)
            case ir.Const():
                return Value(self.run.words.const(operand.value, operand.bits).term)
            case ir.Param():
                region = context.regions.get(operand.name)
                return Value(region.address if region else context.names[operand.name])
            case ir.Size():
                raise StuckError
            case ir.Window():
                return Value(context.windows[operand.space])
        return Value(const(self.place % WARP if operand.name == "laneid" else self.specials[operand.name]))

    def word(self, operand: ir.Operand) -> Word:
        """Of an operand that must be defined."""
        value = self.value(operand)
        if value.undefined is not FALSE:
            raise StuckError
        return Word(value.term, operand.bits)

    def number(self, operand: ir.Operand) -> int:
        if (value := self.word(operand).read().value) is None:
            raise StuckError
        return value

    def execute(self, body: Sequence[ir.Statement]) -> Generator[Meeting, None, str | None]:
        """Stops at each meeting, whose results its caller sets. Gives the label that it jumps out to."""
        for s in body:
            self.run.spend(1)
            condition = self._condition(s)
            if condition is FALSE:
                continue
            if isinstance(s, ir.Assign):
                result = assigned(self.run.words, s, [self.value(operand) for operand in s.args])
                if condition is not TRUE:
                    result = either_value(condition, result, self.value(s.dst), s.dst.bits)
                self.registers[s.dst] = result
            elif condition is not TRUE:
                raise StuckError
            elif isinstance(s, ir.Jump | ir.Exit):
                return s.label if isinstance(s, ir.Jump) else _EXIT
            elif isinstance(s, ir.Block | ir.Loop):
                self.iterations.append(0)
                while (label := (yield from self.execute(s.body))) == s.label and isinstance(s, ir.Loop):
                    self.iterations[-1] += 1
                self.iterations.pop()
                if label not in (None, s.label):
                    return label
            elif isinstance(s, Meeting):
                yield s
            elif isinstance(s, ir.Access):
                self._access(s)
            elif not isinstance(s, ir.Issue | ir.Fence):
                raise StuckError
        return None

    def _condition(self, s: ir.Statement) -> Bool:
        if s.guard is None:
            return TRUE
        truth = self.word(s.guard.reg).truth
        truth = truth if truth in (TRUE, FALSE) else self.run.context.launches(truth)
        return negate(truth) if s.guard.negated else truth

    def _precedes(self, then: Stamp) -> bool:
        met = max(self.met.get(then.thread, 0), self.met_in_warp.get(then.thread, 0))
        return then.block == self.block and (then.thread == self.place or then.epoch < met)

    def _access(self, s: ir.Access) -> None:
        size = s.type.size
        width = size * (len(s.dsts) if isinstance(s, ir.Load) else len(s.values) if isinstance(s, ir.Store) else 1)
        if not isinstance(s, ir.Atomic) and (s.pending or s.tile):
            raise StuckError
        region, offset = self._located(s, width)
        if ir.is_communal(s) and region.space in ("local", "const"):
            raise StuckError
        owner = {"shared": (self.block,), "local": (self.block, self.place)}.get(region.space, ())
        cells, now = self.run.cells(region, *owner), Stamp(self.block, self.place, self.epoch)
        touch = Touch(s, offset, isinstance(s, ir.Atomic) and s.dst in self.run.used)
        self.run.spend(cells.touch(touch, width, now, self._precedes) // 64)
        if isinstance(s, ir.Load):
            for k, reg in enumerate(s.dsts):
                term, flaw, _ = cells.read(offset + k * size, size)
                self.registers[reg] = Value(Word(term, s.type.bits).read(s.type.signed), flaw)
        elif isinstance(s, ir.Store):
            for k, operand in enumerate(s.values):
                value = Value(self.word(operand).term) if region.space == "global" else self.value(operand)
                cells.write(offset + k * size, size, value)
        else:
            self._atomic(s, cells, offset)

    def _located(self, s: ir.Access, width: int) -> tuple[Region, int]:
        """Where an access is, which must be aligned and inside its array."""
        context, address = self.run.context, self.word(s.address)
        (_, region, offset), *others = locate(
            context, context.launches, Word(address.term + s.offset, address.bits), s.space
        )
        if others or region is None or offset.value is None or mod(region.address + offset, width) is not ZERO:
            raise StuckError
        size = region.element.size
        if any(
            region.holds(const(k)) is not TRUE for k in range(offset.value // size, -(-(offset.value + width) // size))
        ):
            raise StuckError
        return region, offset.value

    def _atomic(self, s: ir.Atomic, cells: Cells, offset: int) -> None:
        words, (term, flaw, _) = self.run.words, cells.read(offset, s.type.size)
        old, args = Word(term, s.type.bits), [Word(self.word(arg).term, s.type.bits) for arg in s.args]
        if flaw is not FALSE or (s.type.is_float and (s.kind != "add" or s.type.half)):
            raise StuckError
        if s.type.is_float:
            words.site = object()  # Its rounding depends on the order, so it equals no other sum, bit for bit.
            new = meanings.apply(words, Op("add", s.type, flags=frozenset({"fusable"})), [old, args[0]])
        else:
            new = meanings.atomic(words, s.kind, s.type, old, args, cells.region.space == "global")
        cells.write(offset, s.type.size, Value(new.term))
        if s.dst:
            self.registers[s.dst] = Value(term) if s.dst.bits == s.type.bits else undefined(s.dst.bits)


def undefined(bits: int) -> Value:
    return Value(variable("undefined", 0, (1 << bits) - 1).poly, TRUE)
