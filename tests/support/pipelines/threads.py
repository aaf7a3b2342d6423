"""Runs one thread's own code, from each statement that others can notice to the next."""

import ast
from functools import cache
from math import prod

from support.pipelines import program as p

TWO_LANES = {0: 1, 31: 31}
"""The lanes that are run in each warp, and how many each stands for when arrivals are counted.

Programs single out lane 0 or an elected lane, and treat the others alike. An elected lane stands for itself alone, and
each of the two is elected in turn. A thread uses the column of its own lane or of the mirrored one, so these two lanes
share their cells with no others.
"""
ALL_LANES = dict.fromkeys(range(32), 1)
_SCHEDULED = (p.Expect, p.Arrive, p.Wait, p.Atomic, p.Publish, p.Poll, p.Lock)


class Fault(Exception):
    """Its arguments are a kind and a message."""


class _Unsigned(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.FloorDiv | ast.Mod):
            node.left = ast.BinOp(node.left, ast.BitAnd(), ast.Constant(2**32 - 1))
        return node


@cache
def _compiled(text):
    return compile(ast.fix_missing_locations(_Unsigned().visit(ast.parse(text, mode="eval"))), text, "eval")


class Event:
    """A statement with its operands worked out, after one history of its thread. All interleavings share it.

    A cell is an array, a block or None, and a number. A float is the sorted cells of inputs that it is the sum of, or
    None if it is undefined.
    """

    __slots__ = (
        "barrier", "before", "bit", "cell", "following", "kind", "meeting", "pauses", "phase", "rest", "source",
        "statement", "thread", "value", "weight",
    )  # fmt: skip

    def __init__(self, thread, rest, before):
        self.thread, self.rest, self.before, self.following = thread, rest, before, {}
        self.statement, operands = rest.send(before and before[1])
        self.kind, self.bit = type(self.statement), thread.launch.new_bit()
        self.pauses = self.statement is None or self.kind in _SCHEDULED
        self.meeting = self.phase = None
        for name, operand in operands.items():
            setattr(self, name, operand)

    def after(self, result=None):
        if result not in self.following:
            rest, self.rest = self.rest or self._replayed(), None
            self.following[result] = Event(self.thread, rest, (self, result))
        return self.following[result]

    def _replayed(self):
        results, event, rest = [], self, self.thread.events()
        while event.before:
            event, result = event.before
            results.append(result)
        for result in (None, *reversed(results)):
            rest.send(result)
        return rest

    def __str__(self):
        return f"{self.statement} in thread {self.thread.tid} of block {self.thread.block}"


class Thread:
    def __init__(self, launch, block, tid):
        self.launch, self.block, self.tid = launch, block, tid

    def events(self):
        program, tid = self.launch.program, self.tid
        names = {"tid": tid, "lane": tid % 32, "warp": tid // 32, "block": self.block, program.size: self.launch.size}
        yield from self._run(program.body, names, self.launch.lanes[tid % 32])
        yield None, {}

    def _run(self, body, names, weight):
        for s in body:
            match s:
                case p.Let():
                    names[s.name] = eval(_compiled(s.value), names)
                case p.Sum():
                    terms = [names[term] for term in s.terms]
                    names[s.name] = None if None in terms else tuple(sorted(sum(terms, ())))
                case p.If():
                    yield from self._run(s.body if eval(_compiled(s.test), names) else s.otherwise, names, weight)
                case p.For():
                    for trip in range(eval(_compiled(s.start), names), eval(_compiled(s.stop), names)):
                        names[s.name] = trip
                        yield from self._run(s.body, names, weight)
                case p.Sync() | p.SyncWarp() | p.Elected():
                    warps = getattr(s, "warps", range(names["warp"], names["warp"] + 1))
                    yield s, {"meeting": (type(s), self.launch.members(self.block, warps))}
                    if isinstance(s, p.Elected) and names["lane"] == self.launch.elected:
                        yield from self._run(s.body, names, 1)
                case _:
                    result = yield s, self._operands(s, names) | {"weight": weight}
                    if isinstance(s, p.Load | p.Atomic):
                        names[s.name] = result

    def _operands(self, s, names):
        operands = {}
        for field, given in vars(s).items():
            if field in ("value", "parity"):
                operands["value"] = eval(_compiled(given), names)
            elif isinstance(given, p.Cell):
                index, length = eval(_compiled(given.index), names), getattr(s, "length", 1)
                if not 0 <= index <= self.launch.lengths[given.array] - (1 if field == "barrier" else length):
                    raise Fault("bounds", f"{s} reaches {given.array}[{index}]")
                is_shared = self.launch.program.arrays[given.array].kind == "shared"
                operands[field] = (given.array, self.block if is_shared else None, index)
        return operands


class Launch:
    """A program at one size."""

    def __init__(self, program, size, lanes=TWO_LANES, elected=0):
        self.program, self.size, self.lanes, self.elected = program, size, lanes, elected
        self.blocks = size if program.size == "blocks" else 1
        self.lengths = {
            name: prod(size if extent == program.size else extent for extent in array.shape)
            for name, array in program.arrays.items()
        }
        self.bits = 0
        """Those of all events so far. Each has three spare bits above it."""
        tids = [32 * warp + lane for warp in range(program.warps) for lane in lanes]
        self.threads = [Thread(self, block, tid) for block in range(self.blocks) for tid in tids]
        self.starts = [Event(thread, thread.events(), None) for thread in self.threads]

    def new_bit(self):
        bit = 1 << self.bits.bit_length() + 3 if self.bits else 1
        self.bits |= bit
        return bit

    def members(self, block, warps):
        first, each = block * self.program.warps, len(self.lanes)
        return range((first + warps.start) * each, (first + warps.stop) * each)

    def columns(self, length):
        """The cells of a run of floats that the lanes use."""
        return [index for index in range(length) if index % 32 in self.lanes]
