"""Everything that the properties of one kernel share."""

from __future__ import annotations

from dataclasses import dataclass, field

from certify.core.events import BLOCK, Point, Trace
from certify.core.execution import ballots
from certify.core.execution.execute import execute
from certify.core.execution.ranges import are_kept, are_possible
from certify.core.marks import READ, SHUFFLED
from certify.core.memory.memory import Memory
from certify.core.memory.resolve import resolve_steering
from certify.core.memory.routes import Flow
from certify.core.memory.zones import separate
from certify.core.model.context import Context
from certify.smt.logic import both, ne
from certify.smt.solver import FAIR
from certify.smt.terms import FALSE, mask

ONE_LEADER = "an election among the same lanes always gives the same one, in every warp"


@dataclass(slots=True)
class Analysis:
    context: Context
    trace: Trace
    memory: Memory
    steered: int
    """The marks of the opaque values that decide addresses and paths."""
    unused: list[Point] = field(default_factory=list)
    """The loads from shared memory that are no race only because their values go nowhere."""
    unfenced: list[Point] = field(default_factory=list)
    """The plain loads whose cells an asynchronous copy overwrites with no proxy fence between."""
    _flow: Flow | None = None
    _conventions: list[str] = field(default_factory=list)

    @property
    def flow(self) -> Flow:
        if self._flow is None or self._flow.memory is not self.memory:
            self._flow = Flow(self.memory)
        return self._flow

    def assume(self, *conventions: str) -> None:
        """A proof uses these. Every theorem that is made from here on carries them, as it may use a cached step."""
        self._conventions += [text for text in conventions if text not in self._conventions]

    @property
    def conventions(self) -> tuple[str, ...]:
        return tuple(self._conventions)


def analyse(context: Context, broadcasts: bool = True) -> Analysis:
    trace = execute(context, broadcasts)
    separate(trace.accesses)
    if (claims := dict(context.tactics.indices.ranges(context, trace))) and are_possible(context, claims):
        separate((bounded := execute(context, broadcasts, ranges=claims)).accesses)
        trace = bounded if are_kept(context, bounded) else trace
    steered = trace.exit_marks | (READ | SHUFFLED if trace.received else 0)
    for access in trace.accesses:
        steered |= access.offset.marks | access.point.guard.marks
    for meeting in trace.meetings:
        steered |= meeting.mask.marks if meeting.mask else 0
    memory = resolve_steering(context, trace)
    ballots.tell(context, trace)
    if trace.results:
        from certify.core.flags.entry import enter

        enter(memory)
    if not _threads_agree(memory):
        return analyse(context, broadcasts=False)
    analysis = Analysis(context, trace, memory, steered)
    if mask(point.guard for point in trace.points) & context.elected.free:
        analysis.assume(ONE_LEADER)
    return analysis


def _threads_agree(memory: Memory) -> bool:
    """Where more than the block's barriers orders threads, no store may come between their loads of one cell."""
    trace, context = memory.trace, memory.context
    waits = (wait.point.guard for wait in trace.waits if wait.sync in memory.order.wide)
    loads = dict.fromkeys(memory.family[own] for own in trace.accesses if own.statement in trace.broadcast)
    is_loose = bool(trace.signals or mask(waits) & mask(context.thread))
    for family in loads:
        own, flagged = memory.own(family), (memory.flags or memory.locks) and memory.is_flagged(family.region)
        for stores in memory.writes(family.region) if is_loose or flagged else ():
            other = memory.other(stores)
            apart = FALSE if stores.members[0].completion else ne(own.phase(BLOCK), other.phase(BLOCK))
            scope, apart = memory.scope(own, other), both(apart, own.same_block(other))
            if not scope.proves(memory.unless_apart(apart, family, own, stores, other, scope), FAIR):
                return False
    return True
