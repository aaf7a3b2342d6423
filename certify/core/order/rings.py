"""Counts the turns of mbarriers.

A *ring* is some mbarriers that are used one after the other, and its *turns* are their phases in that order: turn `n`
of a ring of `S` is phase `n / S` of barrier `n % S`. Each thread has a *share* of the arrivals and bytes of a turn, the
same in all. So what it has done so far says which turn it is at, and which turns it has waited for. A tactic proposes
the rings and the shares. That the hardware counts in the same way is what `barrier` shows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from certify.core.events import Demand, Point, Signal, Sync, Tally, Trace
from certify.core.model.context import Context
from certify.core.order.instances import Instance
from certify.core.order.proposals import RingPlan
from certify.core.order.roles import FEW_ROLES, Role, cast, has_one
from certify.core.order.tallies import Count, Step
from certify.smt.choices import decided
from certify.smt.digits import div, mod
from certify.smt.logic import both, eq, every, flag, implies, ite, le, lt, negate, some
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE
from certify.smt.terms import FALSE, ONE, OPAQUE, TRUE, ZERO, Bool, Poly, const, mask, total
from certify.spec import ir

GIVEN: tuple[Tally, ...] = ("arrivals", "expected", "bytes", "copies")


class Use(NamedTuple):
    """A signal, where it goes to a ring."""

    signal: Signal
    hits: Bool
    turn: Poly
    ends: Bool
    """With it the thread has given all its share of that turn."""


@dataclass(eq=False)
class Ring:
    sync: Sync
    setups: Sequence[tuple[Signal, Instance]]
    offsets: Sequence[int]
    rank: int | None
    """Of the block that holds it, if threads signal other blocks. Otherwise each block has one to itself."""
    shares: Mapping[tuple[Role, Tally], int]
    uses: list[Use] = field(default_factory=list)
    tests: list[Use] = field(default_factory=list)
    """They are for no turn, and order nothing."""
    counts: dict[tuple[Role, Tally], Count] = field(default_factory=dict)
    holds_open: bool = False
    """The signals that follow `cp.async` only hold a turn open. Otherwise they are arrivals."""
    leads: dict[Role, int] = field(default_factory=dict)
    """How many of a role's first waits are for the turns before the first, and pass at once."""

    @property
    def stages(self) -> int:
        return len(self.offsets)

    def key(self, kind: Tally) -> Sync:
        return self.sync._replace(counts=kind)

    def givers(self, kind: Tally) -> list[Role]:
        return [role for role, own in self.shares if own == kind]

    def gives(self, kind: Tally) -> Bool:
        """That the arbitrary thread has a share."""
        return has_one(tuple(self.givers(kind)))

    def turn(self, role: Role, kind: Tally, point: Point) -> Poly:
        """How many turns a role has waited for, or given all its share of."""
        if (role, kind) not in self.counts:
            return ZERO
        count = self.counts[role, kind].before(point)
        return count - self.leads[role] if kind == "waits" else div(count, self.shares[role, kind])

    @property
    def scope(self) -> str:
        """That for which every arrival is a release and every wait an acquire, if any."""
        signals = (use.signal for use in self.uses if use.signal.kind in ("arrivals", "waits"))
        scopes = {getattr(own.statement, "scope", "") for signal in signals for own in (signal, signal.test or signal)}
        return "" if "" in scopes else "block" if "block" in scopes else "cluster"


def count_turns(context: Context, trace: Trace) -> None:
    """Enters the rings in the trace, the turns of each in the phases of every point, and what is left to show."""
    signals = [signal for signal in trace.signals if signal.kind != "setup"]
    loops = dict.fromkeys(counter for signal in signals for counter in signal.point.loops)
    terms: list[Poly | Bool] = [t for s in signals for t in (s.point.guard, s.offset, _rank(context, s.point))]
    terms += [signal.amount for signal in signals if signal.kind != "waits"]
    terms += [t for c in loops for t in (trace.heads[c].point.guard, trace.heads[c].repeats, trace.last[c])]
    roles = cast(context, terms, by_rank=any(signal.point.rank for signal in signals)) if signals else []
    taken: set[tuple[Signal, int, int | None]] = set()
    for plan in context.tactics.pipelines.rings(context, trace, roles) if roles else ():
        if ring := _ring(context, plan, roles, Sync("ring", len(trace.rings)), trace):
            own = {(setup, offset, ring.rank) for (setup, _), offset in zip(ring.setups, ring.offsets, strict=True)}
            if own.isdisjoint(taken):
                taken |= own
                trace.rings[ring.sync] = ring
                _Turns(context, trace, ring, roles).count(plan, [s for s in signals if s in plan.signals])
    claim = "this is one of the mbarriers that the kernel sets up" if roles else FEW_ROLES
    uses = [use for ring in trace.rings.values() for use in (*ring.uses, *ring.tests)]
    for signal in dict.fromkeys([*signals, *trace.tokens.values()]):
        hits = some(use.hits for use in uses if use.signal is signal)
        trace.demands.append(Demand("barrier", signal.point, hits, claim))


def _rank(context: Context, point: Point) -> Poly:
    """Of the block that is signalled. It does not matter for the threads that their index keeps from the point."""
    tests = (c for c in point.guard.conjuncts if not (c.free & mask(point.loops) or c.marks & OPAQUE))
    return ite(every(c for c in tests if c.free & mask(context.thread)), point.rank or ZERO, ZERO)


def _ring(context: Context, plan: RingPlan, roles: Sequence[Role], sync: Sync, trace: Trace) -> Ring | None:
    """None unless the plan is of the right form."""
    setups = []
    for signal, values in plan.setups:
        own = {v: values.get(v, ZERO) for v in (*context.thread_variables, *signal.point.counters)}
        if signal not in trace.signals or signal.kind != "setup" or any(p.free & ~context.fixed for p in own.values()):
            return None
        block = {} if plan.rank is None else context.block_at(context.sibling(context.block, const(plan.rank)))
        setups.append((signal, Instance(context, signal.point, own | block)))
    offsets = [at for signal, own in setups if (at := own.put(signal.offset).value) is not None]
    regions = {signal.region for signal, _ in setups}
    if (
        len({*offsets}) != len(setups)
        or len(regions) != 1
        or None in regions
        or plan.rank not in {r.rank for r in roles}
    ):
        return None
    shares = {(role, kind): n for role in roles for kind in GIVEN if (n := plan.shares.get((role, kind), 0)) > 0}
    return Ring(sync, setups, offsets, plan.rank, shares)


class _Turns:
    def __init__(self, context: Context, trace: Trace, ring: Ring, roles: Sequence[Role]) -> None:
        self._context, self._trace, self._ring, self._roles = context, trace, ring, roles
        self._stale: dict[Signal, tuple[Bool, Poly | None]] = {}

    def count(self, plan: RingPlan, signals: Sequence[Signal]) -> None:
        ring, trace = self._ring, self._trace
        hits = {signal: own for signal in signals if (own := self._hits(signal)) is not FALSE}
        amounts = self._by_copies(hits) if plan.by_copies else {signal: signal.amount for signal in hits}
        stale = {s: plan.stale.get(s, (FALSE, None)) for s in hits if s.kind == "waits"}
        steady = self._context.fixed | mask(self._context.block)
        if any(
            mask(filter(None, [flag(when), turn])) & ~(steady | mask(s.point.loops))
            for s, (when, turn) in stale.items()
        ):
            return
        amounts |= {signal: flag(negate(when)) for signal, (when, _) in stale.items()}
        self._stale = stale
        manners = {not s.statement.count for s in hits if s.kind == "copies" and isinstance(s.statement, ir.Signal)}
        hits, ring.holds_open = hits if len(manners) < 2 else {}, True in manners
        for role in self._roles:
            ring.leads[role] = ring.stages * (role in plan.early)
            for kind in (*GIVEN, "waits"):
                steps: list[Step] = [
                    (s.point, both(s.point.guard, hits[s]), amounts[s]) for s in hits if s.kind == kind
                ]
                count = Count(self._context, trace, role.put, steps)
                if count and (kind == "waits" or (role, kind) in ring.shares):
                    ring.counts[role, kind] = count
        kinds = dict.fromkeys(["arrivals", "waits", *(kind for _, kind in ring.shares)])
        for point in trace.points:
            point.phases = point.phases | {
                ring.key(kind): self._at(point, kind) for kind in kinds if kind != "expected"
            }
        tests = (own for own in trace.tokens.values() if own.kind == "waits")
        ring.tests += [Use(test, self._hits(test), ZERO, FALSE) for test in tests]
        for signal, when in hits.items():
            ring.uses.append(use := self._use(signal, when, amounts[signal]))
            for access in signal.accesses:
                access.point.phases = access.point.phases | {ring.key("bytes"): use.turn}
                access.landings += ((ring.sync, when),)

    def _hits(self, signal: Signal) -> Bool:
        ring, context = self._ring, self._context
        if signal.region is not ring.setups[0][0].region:
            return FALSE
        scope, rank = self._scope(signal.point), signal.point.rank or context.rank(context.block)
        hits = scope(some(eq(signal.offset, offset) for offset in ring.offsets))
        return both(TRUE if scope.proves(hits, GLANCE) else hits, TRUE if ring.rank is None else eq(rank, ring.rank))

    def _scope(self, point: Point) -> Scope:
        return self._context.threads.assuming(point.guard, point.known)

    def _by_role(self, terms: Mapping[Role, Poly]) -> Poly:
        """For a thread that has one of these roles."""
        *others, last = dict.fromkeys(terms.values()) or [ZERO]
        choices = (
            (has_one(tuple(role for role in terms if terms[role] is term), tuple(terms)), term) for term in others
        )
        return reduce(lambda rest, choice: ite(choice[0], choice[1], rest), choices, last)

    def _at(self, point: Point, kind: Tally) -> Poly:
        """What is given counts only for a thread with a share."""
        ring = self._ring
        roles = [role for role in (self._roles if kind == "waits" else ring.givers(kind)) if role.may_meet(point.guard)]
        return self._by_role({role: ring.turn(role, kind, point) for role in roles})

    def _use(self, signal: Signal, hits: Bool, amount: Poly) -> Use:
        ring, point, kind, turns, ends = self._ring, signal.point, signal.kind, {}, dict[Bool, list[Role]]()
        assert kind != "setup"
        for role in (role for role in self._roles if role.put(both(point.guard, hits)) is not FALSE):
            scope = self._context.threads.assuming(role.put(both(point.guard, point.known, hits)))
            if (role, kind) not in ring.counts:
                self._demand(signal, role, hits, FALSE, "each thread gives an mbarrier the same in every phase")
                continue
            before, own = decided(scope, ring.counts[role, kind].before(point)), role.put(amount)
            if kind == "waits":
                (when, old), count = self._stale[signal], before - ring.leads[role]
                turns[role] = decided(scope, ite(role.put(when), role.put(old) if old else count - 1, count))
                recent = both(le(count - ring.stages, turns[role]), lt(turns[role], count + own))
                self._demand(signal, role, hits, scope(recent), "this waits for the next phase, or for the last")
                continue
            share = ring.shares[role, kind]
            turns[role], given = scope(div(before, share)), scope(mod(before, share)) + own
            ends.setdefault(le(share, given), []).append(role)
            fits = both(le(given, share), lt(0, own) if kind == "bytes" else TRUE)
            self._demand(signal, role, hits, fits, "each thread gives an mbarrier the same in every phase")
            for early in self._early() if kind == "arrivals" else ():
                ahead = (
                    le(div(before + own, share), ring.turn(role, early, point))
                    if (role, early) in ring.shares
                    else TRUE
                )
                self._demand(signal, role, hits, ahead, "a thread says what a phase expects before its last arrival")
        return Use(signal, hits, self._by_role(turns), some(both(has_one(tuple(ends[own])), own) for own in ends))

    def _early(self) -> list[Tally]:
        """What holds a phase open only if it comes before the last arrival."""
        return ["expected", "copies"] if self._ring.holds_open else ["expected"]

    def _demand(self, signal: Signal, role: Role, hits: Bool, holds: Bool, claim: str) -> None:
        if holds is not TRUE:
            self._trace.demands.append(Demand("barrier", signal.point, implies(both(role.holds, hits), holds), claim))

    def _by_copies(self, hits: Mapping[Signal, Bool]) -> dict[Signal, Poly]:
        """Where each thread copies just what it has said to expect, copies can be counted in the place of bytes."""
        amounts, groups = {signal: signal.amount for signal in hits}, list[list[Signal]]()
        for signal in (signal for signal in hits if signal.kind in ("expected", "bytes")):
            if signal.kind == "expected" or not groups:
                groups.append([])
            groups[-1].append(signal)
        for first, *copies in groups:
            alike = all(
                (s.point.guard, s.point.loops, hits[s]) == (first.point.guard, first.point.loops, hits[first])
                for s in copies
            )
            sizes = both(eq(first.amount, total(s.amount for s in copies)), *(lt(0, s.amount) for s in copies))
            holds = (
                both(sizes, *(eq(s.offset, first.offset) for s in copies))
                if alike and first.kind == "expected"
                else FALSE
            )
            self._trace.demands.append(
                Demand("barrier", first.point, holds, "the copies bring the bytes that this expects")
            )
            amounts |= {first: const(len(copies))} | dict.fromkeys(copies, ONE)
        even = all(self._ring.shares.get((r, "expected")) == self._ring.shares.get((r, "bytes")) for r in self._roles)
        claim = "each thread copies what it expects"
        self._trace.demands += [Demand("barrier", group[0].point, FALSE, claim) for group in groups if not even]
        return amounts
