"""Everything that the properties of one kernel share."""

from __future__ import annotations

from dataclasses import dataclass, field

from certify.core.events import Point, Trace
from certify.core.execution.execute import execute
from certify.core.execution.ranges import are_kept, are_possible
from certify.core.marks import READ, SHUFFLED
from certify.core.memory.memory import Memory
from certify.core.memory.resolve import resolve_steering
from certify.core.memory.routes import Flow
from certify.core.memory.zones import separate
from certify.core.model.context import Context


@dataclass(slots=True)
class Analysis:
    context: Context
    trace: Trace
    memory: Memory
    steered: int
    """The marks of the opaque values that decide addresses and paths."""
    unused: list[Point] = field(default_factory=list)
    """The loads from shared memory that are no race only because their values go nowhere."""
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


def analyse(context: Context) -> Analysis:
    trace = execute(context)
    separate(trace.accesses)
    if (claims := dict(context.tactics.indices.ranges(context, trace))) and are_possible(context, claims):
        separate((bounded := execute(context, ranges=claims)).accesses)
        trace = bounded if are_kept(context, bounded) else trace
    steered = trace.exit_marks | (READ | SHUFFLED if trace.received else 0)
    for access in trace.accesses:
        steered |= access.offset.marks | access.point.guard.marks
    for meeting in trace.meetings:
        steered |= meeting.mask.marks if meeting.mask else 0
    memory = resolve_steering(context, trace)
    if trace.results:
        from certify.core.flags.entry import enter

        enter(memory)
    return Analysis(context, trace, memory, steered)
