"""Says which lanes a warp operation's mask names."""

from __future__ import annotations

from certify.core.events import Ballot, Trace
from certify.core.marks import VOTED
from certify.core.model.context import Context
from certify.core.order.instances import instance_of
from certify.smt.bits import runs
from certify.smt.digits import div, mod
from certify.smt.logic import both, le, lt, some, within
from certify.smt.rewrite import Substitution, table
from certify.smt.scope import Scope
from certify.smt.solver import FAIR
from certify.smt.terms import FALSE, Bool, Function, Poly, apply, variable
from certify.spec.targets import FULL_MASK, WARP


def in_mask(mask: int, lane: Poly) -> Bool:
    return some(within(lane, start, start + width - 1) for start, width in runs(mask & FULL_MASK))


def are_present(context: Context, scope: Scope, guard: Bool, members: int) -> bool:
    """Whether each of these lanes of a thread's warp exists, and meets the guard as the thread does."""
    lane = variable("lane", 0, WARP - 1).poly
    other = Substitution(context.thread_at(place := context.warp(context.thread) * WARP + lane))
    x, y, z = context.block_shape
    return scope.assuming(in_mask(members, lane)).proves(both(lt(place, x * y * z), other(guard)), FAIR)


def leader(context: Context, scope: Scope, guard: Bool, mask: Poly) -> Poly | None:
    """If all the lanes of a mask take part in an election, one of them wins it, and the same every time."""
    if not (members := mask.value) or not are_present(context, scope, guard, members):
        return None
    if members == FULL_MASK:
        return context.elected.poly
    elected = Function("elected", 0, WARP - 1, VOTED, fact=lambda atom: in_mask(members, atom.poly))
    return context.leaders.setdefault(members, apply(elected, mask))


def named(context: Context, trace: Trace, mask: Poly, linear: Poly, surely: bool) -> Bool:
    """That the mask names the thread at `linear`, which is of the same warp. If not `surely`, that it may."""
    lane = mod(linear, WARP)
    if mask.value is not None:
        return in_mask(mask.value, lane)
    source = trace.sources.get(mask.atom.data) if mask.atom and mask.atom.kind == "apply" else None
    if mask.atom and isinstance(source, Ballot):
        voter = instance_of(context, source.point, mask.atom.args, context.thread_at(linear))
        if source.holds is None:
            return FALSE if surely else voter.runs
        return both(voter.runs, voter.put(source.holds))
    return le(1, mod(div(mask, table([1 << k for k in range(WARP)], lane)), 2))
