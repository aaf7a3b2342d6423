"""`assertion`: no thread reaches a trap or a failed `assert`."""

from __future__ import annotations

from collections.abc import Iterator

from certify.prove.analysis import Analysis
from certify.prove.flow.instances import Instance
from certify.prove.obligations import Obligation
from certify.smt.logic import negate


def obligations(analysis: Analysis) -> Iterator[Obligation]:
    for point in analysis.trace.traps:
        scope = analysis.setting.threads.assuming(point.known)
        yield Obligation(
            "this is never reached", point.span, scope, negate(point.guard), (Instance(analysis.setting, point),)
        )
