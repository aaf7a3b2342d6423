"""`bounds`: every access lies inside the buffer that its address came from, and none writes an `in` buffer."""

from __future__ import annotations

from collections.abc import Iterator

from certify.core.analysis import Analysis
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance
from certify.core.properties.demands import demanded
from certify.smt.digits import div
from certify.smt.logic import below, both
from certify.smt.terms import FALSE
from certify.spec import ir


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    yield from demanded(analysis, "bounds")
    memory = analysis.memory
    for region, families in memory.families.items():
        for family in families:
            own = memory.own(family)
            scope, span, offset = memory.scope(own), family.point.span, family.cell * family.unit
            if family.kind != "load" and not region.writable:
                yield Obligation(
                    f"this write to `{region.name}`, which is read-only, never happens", span, scope, FALSE, (own,)
                )
            if ir.is_communal(family.statement) and region.space in ("local", "const"):
                claim = f"this {family.kind}, which needs global or shared memory, never goes to `{region.name}`"
                yield Obligation(claim, span, scope, FALSE, (own,))
            if region.view:
                goal = region.holds(div(offset, region.element.size), scope)
            else:
                goal = both(region.present, below(offset, region.count * region.element.size - family.unit + 1))
            yield Obligation(f"this {family.noun} stays inside `{region.name}`", span, scope, goal, (own,))
    for access in analysis.trace.accesses:
        if access.region is None:
            own = Instance(analysis.context, access.point)
            hint = "an address must be one buffer's plus an offset; a pointer read from a buffer cannot be followed"
            yield Obligation(
                "this address comes from a buffer", access.point.span, memory.scope(own), FALSE, (own,), hint=hint
            )
