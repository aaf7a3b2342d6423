"""The one door by which a guess enters the core.

Whatever comes through it may be wrong in any way. The core checks each proposal before a proof uses it, so a wrong one
costs only time. A tactic gets terms and scopes to look at, and changes none of them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from certify.core.analysis import Analysis
    from certify.core.execution.proposals import LoopTactics
    from certify.core.flags.proposals import FlagTactics
    from certify.core.memory.proposals import IndexTactics, TableTactics
    from certify.core.order.proposals import OrderTactics, PipelineTactics
    from certify.core.reals.proposals import SumTactics
    from certify.spec.contract import Condition, Contract
    from certify.spec.expr import Expr


class CaseTactics(Protocol):
    def by_choice(self, contract: Contract) -> list[tuple[Expr, ...]]:
        """What each of some cases adds to `requires`. There are none if the contract is best left whole."""

    def by_path(self, analysis: Analysis) -> list[tuple[Expr, ...]]:
        """The same, from what the kernel does."""

    def wider(self, contract: Contract) -> list[tuple[Expr, ...]]:
        """Each may stand in the place of `requires`, and allow more."""

    def lemmas(self, contract: Contract) -> list[Condition]:
        """Conditions over cells that may follow from the contract's."""


class Tactics(Protocol):
    @property
    def cases(self) -> CaseTactics: ...

    @property
    def loops(self) -> LoopTactics: ...

    @property
    def indices(self) -> IndexTactics: ...

    @property
    def order(self) -> OrderTactics: ...

    @property
    def pipelines(self) -> PipelineTactics: ...
    @property
    def flags(self) -> FlagTactics: ...
    @property
    def tables(self) -> TableTactics: ...

    @property
    def sums(self) -> SumTactics: ...
