"""`alignment`: every address is a multiple of its access's width."""

from __future__ import annotations

from collections.abc import Iterator

from certify.core.analysis import Analysis
from certify.core.memory.resolve import Resolver
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance
from certify.core.properties.demands import demanded
from certify.smt.digits import congruent, mod
from certify.smt.logic import eq
from certify.smt.terms import FALSE, TRUE, ZERO, Bool, Poly
from certify.spec import ir


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    for rule, own, goal in rules(analysis):
        if not rule.advice:
            yield Obligation(rule.claim, own.point.span, analysis.memory.scope(own), goal, (own,))
    yield from demanded(analysis, "alignment")
    for access in analysis.trace.accesses:
        region = access.region
        goal = _is_multiple(region.address + access.offset, access.width) if region else FALSE
        if goal is not TRUE:
            own, claim = Instance(analysis.context, access.point), f"this address is a multiple of {access.width}"
            scope = analysis.memory.scope(own)
            yield Obligation(claim, own.point.span, scope, scope(goal) if scope.multiples else goal, (own,))


def _is_multiple(address: Poly, width: int) -> Bool:
    """The second try is for an offset that was worked out to cancel the remainder of a product."""
    rest = mod(address, width)
    return TRUE if rest is ZERO or mod(congruent(rest, width), width) is ZERO else eq(rest, 0)


def rules(analysis: Analysis) -> Iterator[tuple[ir.Require, Instance, Bool]]:
    """What the matrix instructions ask of addresses and strides."""
    resolver = Resolver(analysis.flow, floats=False)
    for rule, point, holds in analysis.trace.rules:
        yield rule, Instance(analysis.context, point), resolver.refill()(holds)
