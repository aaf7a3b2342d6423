"""What the search for a proof and the search for a difference both need."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial

from certify.front.captured.drafts import Draft
from certify.reference.assembly import Assembly
from certify.reference.evaluation import Evaluation
from certify.reference.samples import Sample
from certify.reference.simulation import Simulations
from certify.spec.ir import Kernel
from certify.spec.records import record


@record
class Workbench:
    load: Callable[[Draft], Kernel | None]
    """Gives None for a kernel that cannot be read."""
    timeout: float

    def evaluation(
        self,
        assembly: Assembly,
        sizes: Mapping[str, int],
        sample: Sample,
        choice: int = 0,
        free: Collection[int] = (),
        shared: Collection[int] = (),
    ) -> Evaluation:
        parameters = {assembly.moved(source.view).node for source in assembly.program.sources if any(source.paths)}
        return Evaluation(
            assembly.graph, sizes, sample, partial(Simulations, self.load, choice), parameters, free, shared
        )
