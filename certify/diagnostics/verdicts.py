"""What the prover concludes about a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import Literal

from certify.spec.records import record
from certify.spec.span import NOWHERE, Span

Verdict = Literal["proved", "refuted", "unknown"]
Triple = tuple[int, int, int]

PROPERTIES = (
    "launch", "bounds", "alignment", "bijection", "ensures", "race", "barrier", "init", "termination", "hazard",
    "assertion",
)  # fmt: skip
"""In the order of a report. `hazard` is only for cubins and manual schedules, `assertion` for kernels that trap."""


@record
class Thread:
    block: Triple
    thread: Triple


@record
class Witness:
    """A launch that shows a fault, and where the fault shows."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    threads: tuple[Thread, ...] = ()
    buffer: str | None = None
    index: tuple[int, ...] | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The cells and float scalars that matter, such as `{"ids[0]": "131072"}`."""
    computed: str | None = None
    expected: str | None = None
    python: str | None = None
    """Lines that show it with PyTorch."""


@record
class Note:
    """A second place that a finding involves, such as the other access of a race or the instruction that wrapped."""

    message: str
    span: Span = NOWHERE


@record
class Finding:
    """A fault (it has a witness), what stands in the way of a proof, or a warning."""

    message: str
    span: Span = NOWHERE
    witness: Witness | None = None
    notes: tuple[Note, ...] = ()
    hint: str = ""


@record
class PropertyResult:
    name: str
    verdict: Verdict
    method: str
    """What decided: `intervals`, `z3`, `dataflow` or `simulator`. Empty where nothing did."""
    findings: tuple[Finding, ...] = ()
    qualifier: str = ""
    """Words that stand beside the verdict, such as `over the reals`."""
    theorem: object = field(default=None, compare=False, repr=False)
    """What the core made of a proved property. It is checked and dropped before the result enters a report."""


@record
class KernelResult:
    name: str
    file: str
    properties: tuple[PropertyResult, ...]
    assumptions: tuple[str, ...] = ()
    warnings: tuple[Finding, ...] = ()
    seconds: float = 0.0
    suggestions: tuple[str, ...] = ()
    """Conditions on the sizes, under each of which a refuted kernel is proved."""

    @property
    def verdict(self) -> Verdict:
        return worst(p.verdict for p in self.properties)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    seen = set(verdicts)
    return "refuted" if "refuted" in seen else "unknown" if "unknown" in seen else "proved"
