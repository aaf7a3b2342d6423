"""Follows the values of a kernel's registers, and notes where one is the result of a routine of the library."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial, reduce
from itertools import takewhile

from certify.front.library.graph import AND, NOT, SELECT, Graph, Node
from certify.front.library.matching import APPROXIMATE, NEGATE, Call, Matcher
from certify.front.library.routines import PICK, ROUTINES, SIGN, Steps, is_large
from certify.spec import ir
from certify.spec.floats import to_bits
from certify.spec.meanings import result_bits
from certify.spec.ops import Op
from certify.spec.types import F32, U32, U64

MARKS = frozenset(routine.mark for routine in ROUTINES)
_MOST_TRIPS = 8

_Suspects = frozenset[tuple[Node, int]]
"""Values that a routine may have been applied to, each with the mark that suggests so."""


@dataclass(slots=True)
class _State:
    path: tuple[Node, ...] = ()
    """Conditions that hold here, which are enough to tell this way from every other that it will meet."""
    values: dict[ir.Operand, Node] = field(default_factory=dict)
    cells: Mapping[tuple[str, int], Node] = field(default_factory=dict)
    """The words of local memory that were stored last."""


class Follower:
    def __init__(self, arrays: Mapping[str, ir.Array]) -> None:
        self._arrays, self._graph = arrays, Graph()
        self._matcher = Matcher(self._graph)
        self._suspects: dict[Node, _Suspects] = {}
        self._holders: dict[Node, list[ir.Operand]] = {}
        self._arrivals: dict[str, list[_State]] = {}
        self._inside: set[Node] = set()
        """The values that routines make on their way."""
        self._needs: dict[ir.Statement, list[tuple[Node | None, tuple[Node, ...]]]] = {}
        """For each run of a statement, the value by which it may be part of a routine, and its path."""
        self._large: dict[Node, Node] = {}
        self._windows: dict[ir.Window, Node] = {}
        self._temporaries = 0
        self._repeated: set[ir.Statement] = set()
        """What is run more than once here. It may end a routine one time and not the next."""
        self.instead: dict[ir.Statement, list[ir.Statement]] = {}
        self.after: dict[ir.Statement, list[ir.Statement]] = {}
        """Both give a register its value by one operation for the whole routine."""

    def follow(self, body: Sequence[ir.Statement]) -> None:
        self._run(body, _State())

    def harmless(self) -> set[ir.Statement]:
        """The branches, loops and accesses of routines, which cannot fault and which end."""

        def fits(node: Node | None, path: tuple[Node, ...]) -> bool:
            if node is None or (node.value is None and node not in self._inside):
                return False
            return node.op != PICK or self._large[node] in path

        return {statement for statement, runs in self._needs.items() if all(fits(*run) for run in runs)}

    def _note(self, s: ir.Statement, node: Node | None, state: _State) -> None:
        self._needs.setdefault(s, []).append((node and _unnegated(node), state.path))

    def _read(self, operand: ir.Operand, state: _State) -> Node:
        if isinstance(operand, ir.Const):
            return self._graph.const(operand.value, operand.bits)
        if isinstance(operand, ir.Param) and operand.name in self._arrays:
            return self._graph.address(operand.name, operand.bits)
        if isinstance(operand, ir.Window):
            return self._windows.setdefault(operand, self._graph.leaf(operand.bits))
        return state.values.get(operand) or self._write(operand, self._graph.leaf(operand.bits), state)

    def _write(self, operand: ir.Operand, node: Node, state: _State) -> Node:
        state.values[operand] = node
        self._holders.setdefault(node, []).append(operand)
        return node

    def _branch(self, state: _State, condition: Node) -> _State | None:
        if condition is self._graph.false:
            return None
        return _State(state.path + (condition,) * (condition.value is None), dict(state.values), state.cells)

    def _run(self, body: Iterable[ir.Statement], start: _State | None) -> _State | None:
        state = start
        for s in body:
            if state is None:
                break
            guard = self._read(s.guard.reg, state) if s.guard else self._graph.true
            guard = self._graph.make(NOT, guard) if s.guard and s.guard.negated else guard
            match s:
                case ir.Jump():
                    self._note(s, guard, state)
                    self._arrivals[s.label] += filter(None, [self._branch(state, guard)])
                    state = self._branch(state, self._graph.make(NOT, guard))
                case ir.Block() | ir.Loop():
                    self._note(s, guard, state)
                    state = self._nested(s, guard, state)
                case ir.Exit():
                    state = state if s.guard else None
                case ir.Assign():
                    self._assign(s, guard, state)
                case _:
                    self._other(s, state)
        return state

    def _nested(self, s: ir.Block | ir.Loop, guard: Node, state: _State) -> _State | None:
        written = {reg: None for inner in ir.walk(s.body) for reg in ir.writes(inner)}
        inside, skipped = self._branch(state, guard), self._branch(state, self._graph.make(NOT, guard))
        outer, self._arrivals[s.label] = self._arrivals.get(s.label, []), []
        pending = sum(map(len, self._arrivals.values()))
        ends = self._loop(s, inside, written) if isinstance(s, ir.Loop) else [self._run(s.body, inside)]
        jumps, self._arrivals[s.label] = self._arrivals[s.label], []
        is_left, self._arrivals[s.label] = sum(map(len, self._arrivals.values())) > pending, outer
        ways = [way for way in (skipped, *(jumps if isinstance(s, ir.Block) else ()), *ends) if way]
        if len(ways) < 2:
            return ways[0] if ways else None
        merged: _State = reduce(partial(self._merged, written), reversed(ways))
        if not is_left:
            merged.path = state.path
        for reg in written:
            if call := self._found(merged.values[reg], merged):
                self.after.setdefault(s, []).extend(self._calling(call, reg, s, merged))
                self._write(reg, self._graph.leaf(reg.bits), merged)
        return merged

    def _merged(self, written: Iterable[ir.Reg], later: _State, first: _State) -> _State:
        pairs = zip(first.path, later.path, strict=False)
        graph, shared = self._graph, len(list(takewhile(lambda pair: pair[0] is pair[1], pairs)))
        own, other = (reduce(partial(self._made, AND), way.path[shared:], graph.true) for way in (first, later))
        for reg in written:
            self._write(reg, self._made(SELECT, self._read(reg, first), self._read(reg, later), own), later)
        either = graph.select(own, graph.true, other)
        return _State((*first.path[:shared], either), later.values, later.cells if first.cells is later.cells else {})

    def _loop(self, s: ir.Loop, state: _State | None, written: Iterable[ir.Reg]) -> list[_State | None]:
        """A short loop that fills local memory with integers is written out. Any other runs just its last trip."""
        ends: list[_State | None] = []
        if state and _fills(s):
            state.cells = {}
            self._repeated.update(s.body)
            for _ in range(_MOST_TRIPS):
                ends.append(self._run(s.body, state))
                again, self._arrivals[s.label] = self._arrivals[s.label], []
                if (state := again[0] if again else None) is None:
                    return ends
        if state:
            self._note(s, None, state)
            state.cells = {}
            for reg in written:
                self._write(reg, self._graph.leaf(reg.bits), state)
        return [*ends, self._run(s.body, state)]

    def _made(self, op: Op, *args: Node) -> Node:
        node = self._graph.make(op, *args)
        if _unnegated(node) not in self._suspects:
            suspects = {suspect for arg in args for suspect in self._suspects.get(_unnegated(arg), ())}
            pair = (_unnegated(node).args if op.name == "cmp" else args)[:2]
            for mark in MARKS.intersection(arg.value % SIGN for arg in pair if arg.value and arg.bits == 32):
                x = pair[pair[0].value is not None and len(pair) > 1]
                x = x.args[0] if x.op == NEGATE else x
                suspects |= {(x, mark), (x.args[0] if x.name == "abs" else x, mark)}
            self._suspects[_unnegated(node)] = frozenset(x for x in suspects if self._matcher.general(node, x[0]))
        return node

    def _assign(self, s: ir.Assign, guard: Node, state: _State) -> None:
        args = [self._read(arg, state) for arg in s.args]
        node = self._made(s.op, *args)
        if "ftz" in s.op.flags:
            self._matcher.flushing.add(_unnegated(node))
        if s.guard:
            node = self._made(SELECT, node, self._read(s.dst, state), guard)
        fused = s.op.name == "fma" and s.op.type == F32 and not (s.op.mode or s.guard)
        if s not in self._repeated and (
            call := self._found(self._made(Op("mul", F32), *args[:2]) if fused else node, state)
        ):
            result = self._temporary(32) if fused else s.dst
            self.instead[s] = self._calling(call, result, s, state)
            if fused:  # The last product of `expf` has become part of a sum.
                add = Op("add", F32, flags=s.op.flags | APPROXIMATE)
                self.instead[s].append(ir.Assign(s.dst, add, (result, s.args[2]), span=s.span))
            node = self._graph.leaf(s.dst.bits)
        self._write(s.dst, node, state)

    def _found(self, node: Node, state: _State) -> Call | None:
        for x, mark in sorted(self._suspects.get(node, ()), key=lambda suspect: (suspect[0].serial, suspect[1])):
            held = next((own for own in (x, self._graph.make(NEGATE, x)) if self._holder(own, state)), None)
            if held and (call := self._matcher.call(node, x, mark)):
                self._inside |= (inside := node.below(x) - {x})
                self._large |= {n: is_large(Steps(self._graph), x) for n in inside if n.op == PICK}
                return call._replace(argument=held, negated=call.negated == (held is x))
        return None

    def _holder(self, node: Node, state: _State) -> ir.Operand | None:
        return next((reg for reg in self._holders.get(node, ()) if state.values.get(reg) is node), None)

    def _temporary(self, bits: int) -> ir.Reg:
        self._temporaries += 1
        return ir.Reg(f"%library#{self._temporaries}", bits)

    def _calling(self, call: Call, dst: ir.Reg, s: ir.Statement, state: _State) -> list[ir.Statement]:
        power = [ir.Const(to_bits(Fraction(call.exponent), F32), 32)] if call.exponent else []
        steps: list[tuple[Op, list[ir.Const]]] = [*[(NEGATE, [])] * call.negated, (call.op, power)]
        for node in call.after:
            assert node.op
            op = replace(node.op, name=node.name.replace("fma", "add"), flags=APPROXIMATE)
            steps.append((op, [ir.Const(arg.value or 0, arg.bits) for arg in node.args[1:]]))
        value, code = self._holder(call.argument, state), list[ir.Statement]()
        for op, constants in steps:
            assert value
            result = dst if len(code) == len(steps) - 1 else self._temporary(result_bits(op))
            code.append(ir.Assign(result, op, (value, *constants), span=s.span))
            value = result
        return code

    def _other(self, s: ir.Statement, state: _State) -> None:
        loaded = self._access(s, state) if isinstance(s, ir.Load | ir.Store) else None
        self._note(s, loaded, state)
        if loaded is None and not isinstance(s, ir.Load):
            state.cells = {}
        for reg in ir.writes(s):
            self._write(reg, loaded or self._graph.leaf(reg.bits), state)

    def _access(self, s: ir.Load | ir.Store, state: _State) -> Node | None:
        """The word that it loads from a table or from local memory, or a constant for a store that is inside that."""
        moved = s.dsts if isinstance(s, ir.Load) else s.values
        names, offset, rest = _parts(self._read(s.address, state))
        if s.guard or s.type.bits != 32 or len(moved) != 1 or len(names) != 1 or s.order or s.volatile:
            return None
        array, at, graph = self._arrays[names[0]], offset + s.offset, self._graph
        if array.space != s.space or at % 4 or array.align % 4 or (isinstance(s, ir.Load) and moved[0].bits != 32):
            return None
        inside = not rest and 0 <= at <= (array.size or 0) - 4
        if isinstance(s, ir.Store):
            if inside and array.space == "local":
                word = self._read(moved[0], state)
                word = word if word.bits == 32 else self._made(Op("convert", U32, U64), word)
                state.cells = {**state.cells, (array.name, at): word}
            return graph.true if inside and array.space == "local" else None
        if inside and array.data:
            return graph.const(int.from_bytes(array.data[at : at + 4], "little"))
        first = min((place for _, place in state.cells), default=0)
        if len(rest) == 1 and [*state.cells] == [(array.name, first + 4 * k) for k in range(len(state.cells) or 1)]:
            return self._made(PICK, rest[0], graph.const(at - first), *state.cells.values())
        return None


def _unnegated(node: Node) -> Node:
    return node.args[0] if node.op == NOT else node


def _parts(address: Node) -> tuple[list[str], int, list[Node]]:
    """The arrays, the constant and the other values of which an address is the sum."""
    if address.value is not None:
        return [], address.value - (address.value >> address.bits - 1 << address.bits), []
    if address.array:
        return [address.array], 0, []
    if address.op in (Op("add", U32), Op("add", U64)):
        (a, b, c), (d, e, f) = map(_parts, address.args)
        cancelled = {part for x in c + f if x.name == "neg" and x.args[0] in c + f for part in (x, x.args[0])}
        return a + d, b + e, [] if len(c + f) == len(cancelled) == 2 else c + f
    if address.op == Op("convert", U32, U64) and (inner := _parts(address.args[0]))[0] and not inner[2]:
        return inner
    return [], 0, [address]


def _fills(loop: ir.Loop) -> bool:
    inner = list(ir.walk(loop.body))
    plain = all(isinstance(s, ir.Load | ir.Store | ir.Jump) or _is_integer(s) for s in inner)
    return plain and any(isinstance(s, ir.Store) and s.space == "local" for s in inner)


def _is_integer(s: ir.Statement) -> bool:
    return isinstance(s, ir.Assign) and not s.op.type.is_float
