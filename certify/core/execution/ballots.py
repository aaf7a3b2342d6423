"""Says what the result of a vote tells of those who voted. The counts of a ballot's bits are counts of lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING

from certify.core.events import Ballot, Point, Trace
from certify.core.execution.words import Word, same_word
from certify.core.marks import VOTED
from certify.core.model.context import Context
from certify.core.order.instances import instance_of
from certify.smt.logic import both, choose, eq, every, flag, implies, le, lt, negate, within
from certify.smt.rewrite import atoms, table
from certify.smt.scope import Scope
from certify.smt.terms import ZERO, Atom, Bool, Function, Poly, apply, const
from certify.spec import ir, meanings
from certify.spec.ops import Op
from certify.spec.targets import WARP
from certify.spec.types import U32

if TYPE_CHECKING:
    from certify.core.execution.execute import Executor

_BELOW = [(1 << lanes) - 1 for lanes in range(WARP + 1)]


def counted(executor: Executor, scope: Scope, statement: ir.Assign, args: Sequence[Word], term: Poly) -> Poly:
    """What an `and`, a `popc` or a `clz` gives, which is `term`."""
    trace, name = executor.trace, statement.op.name
    for atom in (atom for atom in atoms(word.term for word in args) if atom.kind == "apply" and args[0].bits == WARP):
        if isinstance(source := trace.sources.get(atom.data), Ballot) and source.holds is not None:
            if name == "and":
                pairs = (args, args[::-1])
                executor.made[atom, term] = next((b.term for a, b in pairs if a.term is atom.poly), None)
            elif (found := next(_readings(executor, scope, atom, name, args[0].term), None)) is not None:
                return found
    return term


def _readings(executor: Executor, scope: Scope, ballot: Atom, name: str, term: Poly) -> Iterator[Poly]:
    ends = (("tally", 0, WARP), ("lowest", 0, WARP), ("highest", -1, WARP - 1))
    own = executor.made.setdefault(ballot.data, tuple(Function(*each, VOTED) for each in ends))
    tally, lowest, highest = executor.trace.tallies[ballot.data] = own
    words, whole, lane = executor.words, Word(ballot.poly, WARP), executor.context.lane(executor.context.thread)
    if term is ballot.poly:
        yield apply(tally, *ballot.args, const(WARP)) if name == "popc" else WARP - 1 - apply(highest, *ballot.args)
    if name == "clz" and term is meanings.apply(words, Op("brev", U32), [whole]).term:
        yield apply(lowest, *ballot.args)
    for count in (lane, lane + 1) if name == "popc" else ():
        below, kept = apply(tally, *ballot.args, count), executor.made.get((ballot, term))
        if term is words.shl(whole, Word(WARP - count, WARP)).term:
            yield below
        if kept and same_word(scope, kept, table(_BELOW, count), WARP):
            yield below
        above = words.shr(words.shr(whole, Word(lane, WARP), False), Word(count - lane, WARP), False).term
        if term is above or (kept and same_word(scope, kept, -1 - table(_BELOW, count), WARP)):
            yield apply(tally, *ballot.args, const(WARP)) - below


def tell(context: Context, trace: Trace) -> None:
    for function in trace.tallies:
        _Tally(context, trace, function)
    for function, veto in trace.vetoes.items():
        settler = Function("settler", 0, prod(extent.hi for extent in context.block_shape) - 1, VOTED)
        function.fact = partial(_is_settled, context, settler, *veto)


def _is_settled(context: Context, settler: Function, point: Point, settles: Bool, result: int, atom: Atom) -> Bool:
    """Some thread has settled a barrier's result just if it is so. Of the converse, only the first thread is told."""
    first, anyone = (
        instance_of(context, point, atom.args, context.thread_at(place)) for place in (ZERO, apply(settler, *atom.args))
    )
    by_anyone, by_first = (both(own.runs, own.put(settles)) for own in (anyone, first))
    return choose(eq(atom.poly, int(result)), by_anyone, negate(by_first))


class _Tally:
    def __init__(self, context: Context, trace: Trace, ballot: Function) -> None:
        source = trace.sources[ballot]
        assert isinstance(source, Ballot)
        self._context, self._ballot, self._source = context, ballot, source
        self._tally, self._lowest, self._highest = trace.tallies[ballot]
        self._tally.fact, self._tally.relation = self._of_lane, self._of_two
        self._lowest.fact = self._highest.fact = lambda atom: self._of_warp(atom.args)

    def _votes(self, args: Sequence[Poly], lane: Poly) -> Bool:
        context, place = self._context, args[0] * WARP + lane
        voter = instance_of(context, self._source.point, args, context.thread_at(place))
        exists = both(within(lane, 0, WARP - 1), lt(place, prod(context.block_shape, start=const(1))))
        assert self._source.holds is not None
        return both(exists, voter.runs, voter.put(self._source.holds))

    def _of_warp(self, args: Sequence[Poly]) -> Bool:
        count, bits = apply(self._tally, *args, const(WARP)), apply(self._ballot, *args)
        low, high = apply(self._lowest, *args), apply(self._highest, *args)
        some = both(le(1, bits), self._votes(args, low), self._votes(args, high), le(count, high - low + 1))
        return choose(le(1, count), some, both(eq(bits, ZERO), eq(low, WARP), eq(high, -1)))

    def _of_lane(self, atom: Atom) -> Bool:
        (*args, lane), below = atom.args, atom.poly
        votes, low, is_first = self._votes(args, lane), apply(self._lowest, *args), le(below, 0)
        return both(
            le(flag(self._votes(args, lane - 1)), below),
            le(below, lane),
            le(below + flag(votes), apply(self._tally, *args, const(WARP))),
            implies(votes, both(le(low, lane), le(lane, apply(self._highest, *args)))),
            choose(is_first, le(lane, low), lt(low, lane)),
        )

    def _of_two(self, a: Atom, b: Atom) -> Bool:
        (*args, lane), (*others, later) = a.args, b.args
        follows = every(le(a.poly + flag(self._votes(args, own)), b.poly) for own in (lane, later - 1))
        return implies(both(every(map(eq, args, others)), lt(lane, later)), follows)
