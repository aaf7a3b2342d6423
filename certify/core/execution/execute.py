"""Executes one arbitrary thread symbolically, and records its events."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import count
from math import prod
from typing import Any

from certify.core.events import (
    BLOCK,
    Access,
    Ballot,
    Demand,
    Exchange,
    Meeting,
    Point,
    Range,
    Read,
    Source,
    Sync,
    Trace,
    Use,
    Value,
)
from certify.core.execution import ballots, collectives
from certify.core.execution.addresses import locate, of_peer, without_peer
from certify.core.execution.branches import join_branches
from certify.core.execution.loops import execute_loop
from certify.core.execution.phases import counted_in
from certify.core.execution.products import multiplied
from certify.core.execution.proposals import Live
from certify.core.execution.state import State, assigned, either_value, merge
from certify.core.execution.steering import steering
from certify.core.execution.words import Word, Words, reduced, same_word
from certify.core.marks import READ, RESULT, SHUFFLED, UNSET, VOTED
from certify.core.model.context import Context
from certify.core.model.regions import Region
from certify.core.order.order import is_uniform
from certify.smt.hints import cells
from certify.smt.logic import both, choose, every, implies, ite, le, lt, negate, some, without
from certify.smt.rewrite import Substitution, atoms
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE
from certify.smt.terms import FALSE, OPAQUE, TRUE, ZERO, Atom, Bool, Bound, Function, Poly, apply, const, mask
from certify.spec import ir
from certify.spec.span import Span
from certify.spec.targets import FULL_MASK

EXIT = "the kernel's end"
Jumps = dict[str, list[State]]


def execute(
    context: Context,
    broadcasts: bool = True,
    unsteady: frozenset[ir.Statement] = frozenset(),
    ranges: Mapping[ir.Statement, Range] | None = None,
) -> Trace:
    """`broadcasts` takes threads that read one shared cell together to agree, as they do if they keep in phase."""
    body = context.kernel.body
    executor = Executor(context, broadcasts, trace=Trace(unsteady=unsteady, ranges=ranges or {}))
    start = State(TRUE, {}, dict.fromkeys([BLOCK, *counted_in(body)], ZERO))
    end, jumps = executor.run(body, start.fork(TRUE), {EXIT: ()})
    trace = executor.trace
    last = merge([*jumps.get(EXIT, ()), *([end] if end else ())], (), executor.unwritten) or start
    trace.end = executor.point(last, TRUE, context.kernel.span)
    trace.end.known = TRUE
    if trace.broadcast and not all(is_uniform(context, trace, sync) for sync in trace.arrivals):
        return execute(context, False, unsteady, ranges)
    if trace.signals or trace.tokens:
        from certify.core.order.rings import count_turns

        count_turns(context, trace)
    join_branches(context, trace)
    proposed = () if unsteady else context.tactics.order.unsteady(context, trace)
    if loose := frozenset(s for s in proposed if isinstance(s, ir.Load) and ir.is_strong(s)):
        return execute(context, broadcasts, loose, ranges)
    return trace


@dataclass(eq=False)
class Executor:
    context: Context
    broadcasts: bool
    trace: Trace = field(default_factory=Trace)
    known: Bool = TRUE
    counters: tuple[Atom, ...] = ()
    elements: int = 0
    """As for a point."""
    unrolled: tuple[int, ...] = ()
    """The iteration of each loop around here that is being written out."""
    labels: dict[str, Container[ir.Reg]] = field(default_factory=dict)
    """What is live at the target of each label in reach."""
    implied: dict[Bool, Bool] = field(default_factory=dict)
    """Conjuncts of guards, each with a condition that makes it needless."""
    plainer: dict[ir.Statement, Poly] = field(default_factory=dict)
    """What an assignment may come to, in a plainer term than it gives. It is used where that is shown."""
    _functions: dict[object, Function] = field(default_factory=dict)
    made: dict[object, Any] = field(default_factory=dict)
    """What bulk copies are executed with, and what is known of the words that are made from ballots."""
    _lanes: dict[Poly, Substitution] = field(default_factory=dict)
    _positions: Iterator[int] = field(default_factory=count)

    @cached_property
    def words(self) -> Words:
        return Words(self.context.floats)

    @cached_property
    def liveness(self) -> Live:
        return self.context.tactics.loops.liveness(self.context.kernel.body)

    @cached_property
    def steering(self) -> set[ir.Operand]:
        return steering(self.context.kernel.body)

    def fork(self) -> Executor:
        """A copy that can be thrown away. Both give the same function to the same opaque value."""
        other = copy(self)
        other.words, other.steering = self.words, self.steering
        other.trace = Trace(**{own.name: copy(getattr(self.trace, own.name)) for own in fields(Trace)})
        other.trace.arrivals = {sync: list(arrivals) for sync, arrivals in self.trace.arrivals.items()}
        other.implied, other.plainer = dict(self.implied), dict(self.plainer)
        return other

    def loop(self, statement: ir.Loop, state: State) -> tuple[list[State], Jumps]:
        return execute_loop(self, statement, state)

    def scope(self, guard: Bool) -> Scope:
        return self.context.threads.assuming(self.known, guard)

    def point(self, state: State, guard: Bool, span: Span) -> Point:
        point = Point(guard, self.known, self.counters, const(next(self._positions)), state.phases, span, self.elements)
        self.trace.points.append(point)
        return point

    def opaque(self, key: object, hi: Bound, marks: int = 0, source: Source | None = None, *thread: Poly) -> Poly:
        """A value of its own for each thread and iteration. `thread` says which threads agree on it."""
        key = key, hi, marks, self.unrolled
        function = self._functions.setdefault(key, Function("opaque", 0, hi, marks))
        if source:
            self.trace.sources[function] = source
        return apply(function, *(thread or self.context.thread), *self.context.block, *(t.poly for t in self.counters))

    def received(self, statement: ir.Statement, key: object, bits: int, source: Read | Exchange, *thread: Poly) -> Poly:
        """A loaded or shuffled value. One that is claimed to be in a range has no source, so it is not followed."""
        marks = READ if isinstance(source, Read) else SHUFFLED
        if (claim := self.trace.ranges.get(statement)) is None:
            return self.opaque(key, (1 << bits) - 1, marks, source, *thread)
        self.trace.received.append((source, bits, claim))
        most = min(limit.hi for limit in claim.limits) - 1
        index = Function("index", claim.lo, most, marks, fact=lambda at: every(lt(at.poly, n) for n in claim.limits))
        self._functions.setdefault((key, most, marks, self.unrolled), index)
        return self.opaque(key, most, marks, None, *thread)

    def run(
        self, body: Sequence[ir.Statement], state: State, labels: dict[str, Container[ir.Reg]]
    ) -> tuple[State | None, Jumps]:
        """The state that reaches the end of a body, and those that jump out of it."""
        outer, self.labels = self.labels, self.labels | labels
        jumps: Jumps = {}
        current: State | None = state
        for statement in body:
            if current is None:
                break
            self.context.solver.place = statement.span
            self.context.solver.tick()
            if isinstance(statement, ir.Block | ir.Loop | ir.Jump | ir.Exit | ir.Trap):
                current = self._control(statement, current, jumps)
            else:
                self._plain(statement, current)
        self.labels = outer
        return current, jumps

    def unwritten(self, reg: ir.Reg) -> Value:
        """It is a new value each time, since the register may only have been dropped as dead."""
        return Value(self.opaque(object(), (1 << reg.bits) - 1), TRUE)

    def value(self, state: State, operand: ir.Operand) -> Value:
        context = self.context
        match operand:
            case ir.Reg():
                return state.values.get(operand) or self.unwritten(operand)
            case ir.Const():
                return Value(self.words.const(operand.value, operand.bits).term)
            case ir.Param():
                region = context.regions.get(operand.name)
                return Value(region.address if region else context.names[operand.name])
            case ir.Window():
                return Value(context.windows[operand.space])
            case ir.Size():
                return Value(context.size(operand.expr))
            case ir.Special(name="laneid"):
                return Value(context.lane(context.thread))
        name, axis = operand.name.split(".")
        triples = {"tid": context.thread, "ntid": context.block_shape, "ctaid": context.block, "nctaid": context.grid}
        return Value(triples[name]["xyz".index(axis)])

    def _condition(self, state: State, statement: ir.Statement) -> Bool:
        if statement.guard is None:
            return TRUE
        value = self.value(state, statement.guard.reg)
        self.use(state, state.guard, value.undefined, statement.span, "a branch or guard")
        truth = Word(value.term, 1).truth
        if not isinstance(statement, ir.Assign):
            truth = self.scope(state.guard)(truth)
            self.trace.exit_marks |= truth.marks
        return negate(truth) if statement.guard.negated else truth

    def _narrowed(self, guard: Bool, condition: Bool) -> Bool:
        if condition is TRUE:
            return guard
        guard = both(guard, condition)
        weak = [c for c in guard.conjuncts if c in self.implied and self.implied[c] in guard.conjuncts]
        return without(guard, weak) if weak else guard

    def use(self, state: State, guard: Bool, undefined: Bool, span: Span, place: str) -> None:
        if undefined is not FALSE:
            self.trace.uses.append(Use(self.point(state, guard, span), undefined, place))

    def _control(
        self, statement: ir.Block | ir.Loop | ir.Jump | ir.Exit | ir.Trap, state: State, jumps: Jumps
    ) -> State | None:
        condition, entry = self._condition(state, statement), state.guard
        taken, skipped = (self._narrowed(entry, c) for c in (condition, negate(condition)))
        if taken is FALSE:
            return state
        rest = [] if skipped is FALSE else [state.fork(skipped)]
        state.guard = taken
        escapes: Jumps = {}
        live = self.liveness.after.get(statement, ())
        match statement:
            case ir.Jump() | ir.Exit():
                jumps.setdefault(statement.label if isinstance(statement, ir.Jump) else EXIT, []).append(state)
                return rest[0] if rest else None
            case ir.Trap():
                self.trace.traps.append(self.point(state, taken, statement.span))
                self.known = both(self.known, negate(taken))
                ends = []
            case ir.Block():
                end, escapes = self.run(statement.body, state, {statement.label: live})
                ends = [*escapes.pop(statement.label, ()), *([end] if end else ())]
            case ir.Loop():
                ends, escapes = self.loop(statement, state)
        for label, states in escapes.items():
            jumps.setdefault(label, []).extend(states)
        scope = self.scope(entry)
        return merge(
            [*rest, *ends], live, self.unwritten, None if escapes else entry, scope if scope.thorough else None
        )

    def _plain(self, statement: ir.Statement, state: State) -> None:
        condition = self._condition(state, statement)
        if condition is FALSE:
            return
        values = [self.value(state, operand) for operand in ir.reads(statement)]
        words = [Word(v.term, operand.bits) for v, operand in zip(values, ir.reads(statement), strict=True)]
        results: Sequence[Value] = ()
        if isinstance(statement, ir.Assign):
            results = [assigned(self.words, statement, values)]
            plain, (term, flaw, _) = self.plainer.get(statement), results[0]
            if statement.op.name in ("select", "xor") and self.trace.signals and not plain:
                plain = self.context.tactics.loops.respelt(term)
            if plain and same_word(self.scope(state.guard), plain, term, statement.dst.bits):
                results = [Value(plain, flaw)]
            elif term.marks & VOTED and statement.op.name in ("and", "popc", "clz"):
                results = [Value(ballots.counted(self, self.scope(state.guard), statement, words, term), flaw)]
            elif statement.op.name in ("div", "rem") and statement.op.type.is_integer and words[1].term.value is None:
                results = [Value(self.scope(state.guard)(term), flaw)]  # Most of its cases of signs never arise.
                self._learn_divisors(results[0].term, state.guard)
        elif isinstance(statement, ir.Shuffle) and statement.converged:
            results = [self.of_lane(statement, values[0], words[1].read())]
        else:
            point = self.point(state, self._narrowed(state.guard, condition), statement.span)
            if isinstance(statement, ir.Access):
                results = self.access(statement, state, point, values)
            elif isinstance(statement, ir.Converge):
                self.trace.meetings.append(Meeting(point, statement, const(FULL_MASK), tuple(words[:-1])))
            elif isinstance(statement, ir.Product):
                results = multiplied(self.context, statement, point, values, self.opaque)
            elif isinstance(statement, ir.Require):
                self.trace.rules.append((statement, point, words[0].truth))
            elif isinstance(
                statement, ir.Commit | ir.Wait | ir.ProxyFence | ir.WideBarrier | ir.GroupFence | ir.Registers
            ):
                collectives.mark(self, statement, state, point, condition)
            elif isinstance(statement, ir.Fence | ir.SetupFence):
                self.trace.fences.append((point, statement))
            elif isinstance(statement, ir.Peer):
                results = [self._peer(statement, point, values, words)]
            elif isinstance(statement, ir.Setup | ir.Signal | ir.Await | ir.BulkCopy):
                from certify.core.execution.transfers import Transfer

                self.use(state, point.guard, some(v.undefined for v in values), point.span, "a copy or an mbarrier")
                results = Transfer(self, state, point).execute(statement)
            elif isinstance(statement, ir.Collective):
                results = collectives.meet(self, statement, state, point, values, words, condition)
            elif isinstance(statement, ir.ActiveMask):
                results = [Value(self.opaque(statement, FULL_MASK, VOTED, Ballot(point, None)))]
            elif isinstance(statement, ir.Issue):
                guards = {reg: word.truth for reg, word in zip(ir.reads(statement), words, strict=True)}
                self.trace.issues.append((statement, point, guards))
            else:
                assert isinstance(statement, ir.Unmodelled)
                self.trace.unmodelled.append(statement)
                flaw = some(value.undefined for value in values)
                results = [Value(self.opaque((statement, r), (1 << r.bits) - 1), flaw) for r in statement.dsts]
        for reg, result in zip(ir.writes(statement), results, strict=True):
            if condition is not TRUE:
                result = either_value(condition, result, self.value(state, reg), reg.bits)
            state.values[reg] = result

    def _peer(self, statement: ir.Peer, point: Point, values: list[Value], words: list[Word]) -> Value:
        scope = self.scope(point.guard)
        term = of_peer(Word(scope(words[0].term), words[0].bits), scope(words[1].read()))
        return Value(term or self.opaque(statement, (1 << statement.dst.bits) - 1), some(v.undefined for v in values))

    def placed(self, point: Point, address: Word, space: ir.Space) -> list[tuple[Bool, Region | None, Poly]]:
        """As `locate`. If the address is in another block's shared memory, the point is told which."""
        scope = self.scope(point.guard)
        if prod(self.context.cluster) == 1 and not address.term.marks & OPAQUE:
            return locate(self.context, scope, address, space)
        term, rank = without_peer(reduced(scope(address.term), address.bits))
        if rank is None or space not in ("cluster", "generic"):
            return locate(self.context, scope, address, space)
        claim = "this address is of a block of the cluster"
        self.trace.demands.append(Demand("bounds", point, lt(rank, prod(self.context.cluster)), claim))
        self.trace.exit_marks |= rank.marks
        point.rank, cases = rank, locate(self.context, scope, Word(term, address.bits), space)
        return [(c, r, o) if r and r.space == "shared" else (c, None, address.term) for c, r, o in cases]

    def access(
        self, statement: ir.Access, state: State, point: Point, values: list[Value], completion: Sync | None = None
    ) -> list[Value]:
        """`values` are the address and the operands."""
        if not isinstance(statement, ir.Atomic) and statement.pending:
            completion = completion or Sync(statement.pending)
        address, *operands = values
        type_, regs = statement.type, ir.writes(statement)
        self.use(state, point.guard, address.undefined, point.span, "an address")
        pieces = 1 if isinstance(statement, ir.Atomic) else len(regs) + len(operands)
        if isinstance(statement, ir.Store):
            pairs = zip(operands, statement.values, strict=True)
            operands = [value.low_half() if 2 * type_.bits <= own.bits else value for value, own in pairs]
        stored = tuple(operands) if isinstance(statement, ir.Store) else ()
        word = Word(address.term + statement.offset, statement.address.bits)
        cases: list[tuple[Bool, Access]] = []
        for case, region, offset in self.placed(point, word, statement.space):
            at = point if case is TRUE else replace(point, guard=self._in_case(point.guard, case))
            self.trace.points += [at] * (at is not point)
            cases.append(
                (
                    case,
                    Access(
                        at,
                        statement,
                        region,
                        offset,
                        pieces * type_.size,
                        stored,
                        tuple(v.term for v in operands if not stored),
                        completion,
                    ),
                )
            )
            if not stored or region is None or region.space == "global":
                place = "an atomic operation" if isinstance(statement, ir.Atomic) else "global memory"
                self.use(state, at.guard, some(value.undefined for value in operands), point.span, place)
        accesses = tuple(access for _, access in cases)
        self.trace.accesses += accesses
        if isinstance(statement, ir.Atomic):
            old = le(1, self.opaque((statement, UNSET), 1, UNSET, Read(point, accesses, 0, type_.size)))
            self.use(state, point.guard, old, point.span, "an atomic operation")
            return [Value(self._result(statement, (1 << reg.bits) - 1, accesses)) for reg in regs]
        results = []
        for k, reg in enumerate(regs):
            source = Read(point, accesses, k * type_.size, type_.size)
            term, flaw = ZERO, FALSE
            for n, (case, access) in enumerate(cases):
                value = self._loaded(statement, access, source)
                case = case if n else TRUE
                term, flaw = ite(case, value.term, term), choose(case, value.undefined, flaw)
            word = Word(term, type_.bits)
            results.append(Value(word.read(type_.signed) if reg.bits > type_.bits else term, flaw))
        return results

    def _result(self, key: object, most: int, accesses: Sequence[Access]) -> Poly:
        """A value that other threads decide."""
        term = self.opaque(key, most, RESULT)
        if len(accesses) == 1 and term.atom:
            self.trace.results[term.atom.data] = accesses[0]
        return term

    def _in_case(self, guard: Bool, case: Bool) -> Bool:
        """Both hold. What chooses a buffer often chooses its extent too, and the guard then needs only that one."""
        scope = self.context.threads.assuming(case, thorough=False)
        return both(*(scope(c) if any(a.kind == "ite" for a in atoms([c])) else c for c in guard.conjuncts), case)

    def _loaded(self, statement: ir.Access, access: Access, source: Read) -> Value:
        region, key, most = access.region, (statement, source.start), (1 << 8 * source.size) - 1
        if region and not region.allocation.writable:
            term = region.initial(access.offset + source.start, source.size)
            self._learn(term, access.point.guard)
            return Value(term)
        # What is never undefined still gets a flaw, which shows `race` where the value goes.
        flaw = le(1, self.opaque((statement if region and region.cells else key, UNSET), 1, UNSET, source))
        if statement in self.trace.unsteady:
            return Value(self._result(key, most, source.accesses if source.size == access.width else ()), flaw)
        inputs = access.offset.free | source.point.guard.free | (access.point.rank or ZERO).free
        shared = self.broadcasts and region and region.space == "shared" and len(source.accesses) == 1
        if shared and not inputs & ~(self.context.fixed | mask([*self.context.block, *self.counters])):
            self.trace.broadcast.add(statement)
            return Value(self.received(statement, (key, BLOCK), 8 * source.size, source, ZERO, ZERO, ZERO), flaw)
        return Value(self.received(statement, key, 8 * source.size, source), flaw)

    def _learn(self, term: Poly, guard: Bool) -> None:
        """Keeps the limits that the contract puts on a cell, where it takes Z3 to see that they apply to this one."""
        if (cell := term.atom) and cell.kind == "apply" and cell.data.instances and self.scope(guard).thorough:
            scope = self.scope(guard)
            limits = (own for own in cells.limits(cell) if not scope.holds(own) and scope.proves(own, GLANCE))
            self.known = both(self.known, *(implies(guard, own) for own in limits))

    def _learn_divisors(self, term: Poly, guard: Bool) -> None:
        """Keeps it that a divisor is positive where that takes a search, as for the height of a last band of tiles."""
        scope = self.scope(guard)
        for divisor in (m[0].args[1] for m in term.terms if len(m) == 1 and m[0].kind in ("div", "mod")):
            is_clamped = divisor.atom and divisor.atom.kind == "min" and divisor.lo <= 0
            if is_clamped and le(1, divisor) not in scope.known and scope.holds(le(1, divisor)):
                self.known = both(self.known, implies(guard, le(1, divisor)))

    def of_lane(self, statement: ir.Shuffle, value: Value, lane: Poly) -> Value:
        """The other lane is known to be here, so its value is the same term with its own thread index."""
        context = self.context
        if lane not in self._lanes:
            self._lanes[lane] = Substitution(context.thread_at(context.warp(context.thread) * 32 + lane))
        return Value(self._lanes[lane](value.term), self._lanes[lane](value.undefined))
