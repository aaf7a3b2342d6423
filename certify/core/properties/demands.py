"""The rules that the executor noted for single instructions."""

from __future__ import annotations

from collections.abc import Iterator

from certify.core.analysis import Analysis
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance
from certify.smt.terms import TRUE


def demanded(analysis: Analysis, name: str) -> Iterator[Obligation]:
    own = (demand for demand in analysis.trace.demands if demand.name == name and demand.holds is not TRUE)
    for _, point, holds, claim in {(d.point.guard, d.point.known, d.holds): d for d in own}.values():
        instance = Instance(analysis.context, point)
        yield Obligation(claim, point.span, analysis.memory.scope(instance), holds, (instance,))
