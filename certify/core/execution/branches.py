"""Takes the warp operations by which the lanes of one mask meet from several branches as one.

A shuffle or a warp barrier waits for one of the same kind and mask in each lane, wherever that stands. So where
branches that exclude each other have the same such operations and no others between, the k-th of each go together.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from certify.core.events import BLOCK, Exchange, Meeting, Trace
from certify.core.execution.state import either_value
from certify.core.model.context import Context
from certify.core.order import lanes
from certify.smt.logic import choose, either, ite, negate
from certify.smt.solver import GLANCE
from certify.smt.terms import mask
from certify.spec import ir


def join_branches(context: Context, trace: Trace) -> None:
    """Not where a thread may wait for anything else on its way from one to the next."""
    if trace.signals or trace.endless or any(sync.kind in ("cluster", "grid") for sync in trace.arrivals):
        return
    runs: list[list[Meeting]] = []
    for _, meetings in groupby(trace.meetings, lambda meeting: (meeting.point.guard, meeting.point.counters)):
        run = list(meetings)
        if runs and _go_together(context, runs[-1], run):
            run = [_joined(trace, *pair) for pair in zip(runs.pop(), run, strict=True)]
        runs.append(run)
    trace.meetings = [meeting for run in runs for meeting in run]


def _kind(meeting: Meeting) -> object:
    s, point = meeting.statement, meeting.point
    if isinstance(s, ir.Shuffle | ir.WarpBarrier) and meeting.mask and meeting.mask.value:
        return getattr(s, "mode", ""), meeting.mask, point.counters, point.phases[BLOCK]
    return meeting


def _go_together(context: Context, first: Sequence[Meeting], second: Sequence[Meeting]) -> bool:
    a, b, members = first[0].point, second[0].point, first[0].mask
    if not a.guard.free & mask(context.thread) or [*map(_kind, first)] != [*map(_kind, second)]:
        return False
    scope = context.threads.assuming(a.guard, a.known)
    assert members
    return scope.proves(negate(b.guard), GLANCE) and not lanes.are_present(context, scope, a.guard, members.const)


def _joined(trace: Trace, a: Meeting, b: Meeting) -> Meeting:
    """Each exchange then reads whichever of the values its source sends."""
    test = a.point.guard
    trace.points.append(point := replace(a.point, guard=either(test, b.point.guard)))
    exchanges = [source for source in trace.sources.values() if isinstance(source, Exchange)]
    ours, theirs = ([own for own in exchanges if own.point is meeting.point] for meeting in (a, b))
    if ours and theirs:
        x, y = ours[0], theirs[0]
        parts = either_value(test, x.value, y.value, 32), ite(test, x.source, y.source), choose(test, x.named, y.named)
        for own in (*ours, *theirs):
            own.point, (own.value, own.source, own.named) = point, parts
    return replace(a, point=point)
