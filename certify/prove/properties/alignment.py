"""`alignment`: every address is a multiple of its access's width."""

from __future__ import annotations

from collections.abc import Iterator

from certify.diagnostics.verdicts import Finding
from certify.prove.analysis import Analysis
from certify.prove.flow.instances import Instance
from certify.prove.flow.resolve import Resolver
from certify.prove.model.setting import SHARED_ALIGN
from certify.prove.obligations import Obligation
from certify.smt.digits import mod
from certify.smt.logic import eq
from certify.smt.solver import FAIR
from certify.smt.terms import FALSE, TRUE


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    declared = {array.name: array.align for array in analysis.setting.kernel.arrays if array.space == "shared"}
    yield from _rules(analysis)
    for access in analysis.trace.accesses:
        region, span = access.region, access.point.span
        goal = eq(mod(region.address + access.offset, access.width), 0) if region else FALSE
        if goal is not TRUE:
            own = Instance(analysis.setting, access.point)
            yield Obligation(
                f"this address is a multiple of {access.width}", span, analysis.memory.scope(own), goal, (own,)
            )
        if region and declared.get(region.name, SHARED_ALIGN) < access.width:
            promise = f"`{region.name}` is declared with an alignment of {declared.pop(region.name)}"
            analysis.assumptions[f"the shared array `{region.name}` starts on {SHARED_ALIGN} bytes"] = None
            hint = f"declare it with an alignment of {access.width}"
            analysis.warnings.append(Finding(f"{promise}, and this access needs {access.width}", span, hint=hint))


def _rules(analysis: Analysis) -> Iterator[Obligation]:
    """What the matrix instructions ask of addresses and strides."""
    resolver, warned = Resolver(analysis.memory, floats=False), set()
    for rule, point, holds in analysis.trace.rules:
        own, goal = Instance(analysis.setting, point), resolver.refill()(holds)
        scope = analysis.memory.scope(own)
        if not rule.advice:
            yield Obligation(rule.claim, point.span, scope, goal, (own,))
        elif (key := (rule.claim, point.span.file, point.span.line)) not in warned and not scope.proves(goal, FAIR):
            warned.add(key)
            analysis.warnings.append(Finding(f"could not show that {rule.claim}", point.span, hint=rule.hint))
