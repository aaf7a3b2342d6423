"""Everything that the properties of one kernel share."""

from __future__ import annotations

from dataclasses import dataclass, field

from certify.diagnostics.verdicts import Finding
from certify.prove.events import Trace
from certify.prove.execution.execute import execute
from certify.prove.flow.memory import Memory
from certify.prove.flow.resolve import resolve_steering
from certify.prove.flow.zones import separate
from certify.prove.model.setting import Setting


@dataclass(slots=True)
class Analysis:
    setting: Setting
    trace: Trace
    memory: Memory
    steered: int
    """The marks of the opaque values that decide addresses and paths."""
    assumptions: dict[str, None] = field(default_factory=dict)
    """The conventions that a proof has used."""
    warnings: list[Finding] = field(default_factory=list)


def analyse(setting: Setting) -> Analysis:
    trace = execute(setting)
    separate(trace.accesses)
    steered = trace.exit_marks
    for access in trace.accesses:
        steered |= access.offset.marks | access.point.guard.marks
    for meeting in trace.meetings:
        steered |= meeting.mask.marks if meeting.mask else 0
    return Analysis(setting, trace, resolve_steering(setting, trace), steered)
