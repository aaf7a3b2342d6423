"""Turns a failed obligation into the smallest launch that shows it, and has the simulator replay that.

This only searches. A property is refuted by what the simulator sees, never by a model.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from math import prod

from certify.core.analysis import Analysis
from certify.core.execution.execute import execute
from certify.core.marks import CELL, READ, SHUFFLED
from certify.core.memory.memory import Memory
from certify.core.model.context import Context
from certify.core.model.regions import Region
from certify.core.obligations import Obligation
from certify.core.order.instances import Instance, second
from certify.diagnostics.verdicts import Triple
from certify.machine.scenario import Fault, Scenario
from certify.prove.search.examples import smallest
from certify.prove.search.tables import fitted
from certify.prove.search.trials import corner_trials, length, long_trials, threads, trials, wide_trials
from certify.smt.digits import div
from certify.smt.logic import both, eq, every, le, lt, ne, negate, some
from certify.smt.models import Model
from certify.smt.solver import GLANCE, UNSAT
from certify.smt.terms import FALSE, Bool, Poly
from certify.spec.evaluate import evaluate

_WHOLE_GRID_THREADS = 1 << 15
_MOST_WRITERS = 24
_FIRST_TRIALS = 3
_STEPS, _MOST_STEPS, _STEPS_A_TICK = 50_000, 1_000_000, 4
AFTER_A_FAULT = 6_000
"""The work for all that remains once a kernel is refuted. What follows a fault is often hard, and matters little."""


class Witnesses:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.analysis: Analysis | None = None
        """Launches can be tried before there is one."""
        self.faults: dict[str, tuple[Fault, Model]] = {}
        """For each property, the fault at the smallest sizes so far."""
        self.doubts: dict[str, Fault] = {}
        self._replayed: set[str] = set()
        self._unshrunk: list[tuple[str, Obligation, Model]] = []
        """The solver's own cases, where the smallest showed nothing. They may be vast, so they are tried last."""
        self._long_run: tuple[Scenario, Model] | None = None
        """The first case that needs more steps than a replay gets, with enough of them. It is tried last of all."""
        self._tried = 0
        self._trials = self._trial_runs()
        self._background_trials = self._plain_trials()

    def smaller(self, name: str) -> Bool:
        """That the sizes come before those of the property's fault."""
        model, result = self.faults[name][1], FALSE
        for size in reversed(self.context.sizes.variables):
            value = model[size.poly]
            nearer = both(lt(-abs(value), size.poly), lt(size.poly, abs(value)))
            result = some([nearer, both(eq(size.poly, value), result)])
        return result

    def is_least(self, name: str) -> bool:
        """Whether the property has a fault than which there is plainly no smaller."""
        return name in self.faults and self.smaller(name) is FALSE

    def pursue(self, name: str, obligation: Obligation, failure: Bool, model: Model) -> None:
        """Replays the smallest case of the failure."""
        solver = self.context.solver
        least = smallest(solver, failure, model, self.context.sizes.variables)
        counters = [c.atom for instance in obligation.instances for c in instance.counters if c.atom]
        if self._steps(obligation, least) > _STEPS and all(counter.kind == "var" for counter in counters):
            # The smallest sizes may take a thread too long, as when one block does all the rows.
            least = smallest(solver, failure, least, [*counters, *self.context.sizes.variables])
            failure = both(failure, *(eq(counter.poly, least[counter.poly]) for counter in counters))
        pinned = both(failure, self._sizes(least))
        origin = every(eq(axis, 0) for instance in obligation.instances[:1] for axis in instance.block)
        if not self._shows(name, obligation, solver.check(both(pinned, origin), GLANCE).model or least):
            self._unshrunk.append((name, obligation, model))

    def _steps(self, obligation: Obligation, model: Model) -> int:
        """Enough to come to the iterations that the obligation is about."""
        rounds = (prod(model[counter] + 2 for counter in instance.loops) for instance in obligation.instances)
        return max(rounds, default=1) * length(self.context)

    def _all_steps(self, model: Model) -> int:
        """A generous guess at what a block takes to come to its end."""
        if not (self.analysis and (trace := self.analysis.trace).points):
            return 0
        visits = sum(prod(model[trace.last[counter]] + 1 for counter in point.loops) for point in trace.points)
        return 8 * visits * length(self.context) // len(trace.points)

    def _shows(self, name: str, obligation: Obligation, model: Model) -> bool:
        before = self.faults.get(name)
        for scenario in self._scenarios(obligation, model):
            is_cut_short = self._replay(scenario, model)
            if self.faults.get(name) is not before:
                return True
            if (
                is_cut_short
                and not self._long_run
                and scenario.steps < (steps := self._all_steps(model)) <= _MOST_STEPS
            ):
                self._long_run = replace(scenario, steps=steps), model
        return False

    def glance(self, name: str) -> None:
        """The first few steps of `search`."""
        with self._uninterrupted():
            while self._tried < _FIRST_TRIALS and name not in self.faults and self._step() and not self.faults:
                pass

    def search(self, name: str, work: float) -> bool:
        """Without a model that replays: where an induction failed, and then at small sizes. Says if it is over.

        No further launch is begun after so much work.
        """
        solver = self.context.solver
        end = solver.work + work
        with self._uninterrupted():
            while name not in self.faults and self._step() and not self.faults:
                if solver.work > end:
                    return False
            while self._unshrunk and not self.faults:
                self._shows(*self._unshrunk.pop(0))
            if self._long_run and not self.faults:
                if self._long_run[0].steps // _STEPS_A_TICK > work:
                    return False
                self._replay(*self._long_run)
        return True

    def try_a_launch(self) -> bool:
        """For the pauses of a long proof. Says if there was one left to try."""
        with self._uninterrupted():
            if self.faults or not (trial := next(self._background_trials, None)):
                return False
            self._try(*trial)
            found = dict(self.faults)
            for smaller in islice(trials(self.context, _WHOLE_GRID_THREADS), _FIRST_TRIALS + 1) if found else ():
                self._replay(*smaller)
                if self.faults != found:
                    break
        return True

    @contextmanager
    def _uninterrupted(self) -> Iterator[None]:
        """The end of a property's turn must not end the generators of launches, which the other properties share."""
        solver = self.context.solver
        with nullcontext() if self.faults else solver.apart():
            yield
        if self.faults:
            solver.allow(AFTER_A_FAULT)

    def _step(self) -> bool:
        self._tried += 1
        return next(self._trials, False)

    def _plain_trials(self) -> Iterator[tuple[Scenario, Model]]:
        """After the smallest launch come long loops, as soon as the analysis has found them."""
        small = trials(self.context, _WHOLE_GRID_THREADS)
        yield from islice(small, 1)
        while not self.analysis and (trial := next(small, None)):
            yield trial
        if self.analysis:
            yield from chain(long_trials(self.context, self.analysis.trace, _WHOLE_GRID_THREADS), small)

    def _trial_runs(self) -> Iterator[bool]:
        context = self.context
        assert self.analysis
        for doubt in self.analysis.trace.suspects:
            own = Instance(context, doubt.point)
            if model := context.solver.check(doubt.failure).model:
                self.pursue(
                    "", Obligation(doubt.claim, doubt.point.span, context.threads, FALSE, (own,)), doubt.failure, model
                )
                yield True
        small = trials(context, _WHOLE_GRID_THREADS * (1 if self.faults or context.sizes.variables else 16))
        long = long_trials(context, self.analysis.trace, _WHOLE_GRID_THREADS)
        last = chain(wide_trials(context, _WHOLE_GRID_THREADS), corner_trials(context, _WHOLE_GRID_THREADS))
        for scenario, model in chain(islice(small, _FIRST_TRIALS + 1), long, small, last):
            self._try(scenario, model)
            yield True

    def _try(self, scenario: Scenario, model: Model) -> None:
        """Formulas are compared only at the end, which one block may reach where several ran out of steps."""
        is_cut_short = self._replay(scenario, model)
        if (
            is_cut_short
            and scenario.blocks
            and scenario.blocks[1:]
            and self.context.contract.ensures
            and not self.faults
        ):
            self._replay(replace(scenario, blocks=scenario.blocks[:1]), model)

    def _sizes(self, model: Model) -> Bool:
        return every(eq(size.poly, model[size.poly]) for size in self.context.sizes.variables)

    def _scenarios(self, obligation: Obligation, model: Model) -> Iterator[Scenario]:
        blocks = [_triple(model, instance.block) for instance in obligation.instances]
        steps = needed if _STEPS < (needed := self._steps(obligation, model)) <= _MOST_STEPS else _STEPS
        scenario = Scenario(self.context.sizes.values(model), tuple(dict.fromkeys(blocks)) or ((0, 0, 0),), steps=steps)
        if obligation.cell:
            region, offset = obligation.cell[0], model[obligation.cell[1]]
            if (writers := self._writers(region, offset, model)) is not None:
                chosen = tuple(dict.fromkeys([*blocks, *writers])) or scenario.blocks
                scenario = replace(scenario, blocks=chosen, settled=((region.name, offset),))
            elif threads(self.context, model) <= _WHOLE_GRID_THREADS * 32:
                scenario = replace(scenario, blocks=None)
        yield replace(scenario, cells=self._cells(model, floats=False))
        floats = {n: model[self.context.names[n]] for n, s in self.context.contract.scalars.items() if s.type.is_float}
        yield replace(scenario, cells=self._cells(model, floats=True), scalars=floats)

    @cached_property
    def _unfollowed(self) -> Memory:
        """The accesses, with any value at all for what a thread loads or is sent.

        The analysis follows those values, which is right only if its proofs of `race` and `barrier` go through.
        """
        assert self.analysis
        if not self.analysis.steered & (READ | SHUFFLED):
            return self.analysis.memory
        return Memory(self.context, execute(self.context, broadcasts=False))

    def _writers(self, region: Region, offset: int, model: Model) -> list[Triple] | None:
        """Every block that could write an element, if they are few."""
        memory = self._unfollowed
        if region.whole or memory.trace.unmodelled or any(access.region is None for access in memory.trace.accesses):
            return None
        found: list[Triple] = []
        for family in memory.writes(region):
            writer = second(self.context, family.point, family.digits)
            hits = eq(div(writer.put(family.cell) * family.unit, region.element.size), offset)
            condition = both(self.context.launches.hypothesis, self._sizes(model), writer.facts, hits)
            while True:
                others = every(some(map(ne, writer.block, block)) for block in found)
                if (answer := self.context.solver.check(both(condition, others))) is UNSAT:
                    break
                if answer.model is None or len(found) >= _MOST_WRITERS:
                    return None
                found.append(_triple(answer.model, writer.block))
        return found

    def _cells(self, model: Model, floats: bool) -> dict[str, dict[int, int]]:
        cells: dict[str, dict[int, int]] = {}
        for atom, value in model.values.items():
            if atom.kind == "apply" and atom.data.marks & CELL:
                region: Region = atom.data.meaning
                exists = negate(region.holds(atom.args[0]))
                if region.buffer and (floats or region.element.is_integer) and model(exists) is FALSE:
                    cells.setdefault(region.name, {})[model[atom.args[0]]] = value
        return cells

    def _replay(self, scenario: Scenario, model: Model) -> bool:
        """Says whether the launch was begun and did not come to its end."""
        from certify.machine.replay import replay

        context = self.context
        limits = zip((*context.grid, *context.block_shape), (2**31, 2**31, 2**31, 1024, 1024, 1024), strict=True)
        launchable = all(1 <= model[extent] <= most for extent, most in limits)
        launchable = (
            launchable and model(le(prod(context.block_shape[1:], start=context.block_shape[0]), 1024)) is not FALSE
        )
        if repr(scenario) in self._replayed or not launchable or not _allows(context, scenario):
            return False
        self._replayed.add(repr(scenario))
        if (allowed := fitted(context.contract, scenario, context.solver)) is None:
            return False
        outcome = replay(context.kernel, replace(allowed, deadline=context.solver.deadline))
        context.solver.check_time()
        context.solver.work += outcome.steps // _STEPS_A_TICK
        for fault in outcome.faults:
            context.solver.allow(AFTER_A_FAULT)
            if fault.property not in self.faults or model(self.smaller(fault.property)) is not FALSE:
                self.faults[fault.property] = fault, model
        for doubt in outcome.doubts:
            self.doubts.setdefault(doubt.property, doubt)
        return not outcome.finished


def _triple(model: Model, block: Sequence[Poly]) -> Triple:
    return model[block[0]], model[block[1]], model[block[2]]


def _allows(context: Context, scenario: Scenario) -> bool:
    try:
        return all(evaluate(condition, scenario.sizes) for condition in context.contract.requires)
    except ZeroDivisionError:
        return False
