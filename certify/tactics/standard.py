"""The tactics that every proof is given."""

from __future__ import annotations

from typing import TYPE_CHECKING

from certify.tactics import cases, indices, loops, order

if TYPE_CHECKING:
    from certify.core.execution.proposals import LoopTactics
    from certify.core.flags.proposals import FlagTactics
    from certify.core.memory.proposals import IndexTactics, TableTactics
    from certify.core.order.proposals import OrderTactics, PipelineTactics
    from certify.core.proposals import CaseTactics, Tactics
    from certify.core.reals.proposals import SumTactics


class _Standard:
    cases: CaseTactics = cases
    loops: LoopTactics = loops
    indices: IndexTactics = indices
    order: OrderTactics = order

    @property
    def tables(self) -> TableTactics:
        from certify.tactics import tables  # It needs NumPy, which many proofs do not.

        return tables

    @property
    def pipelines(self) -> PipelineTactics:
        from certify.tactics import pipelines

        return pipelines

    @property
    def flags(self) -> FlagTactics:
        from certify.tactics import flags

        return flags

    @property
    def sums(self) -> SumTactics:
        from certify.tactics import sums

        return sums


TACTICS: Tactics = _Standard()
