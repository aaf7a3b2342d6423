"""Checks what machine code takes for granted about a warp: that its lanes are together where they have to be.

The core lets each lane go its own way. Hardware does not: a barrier, a shuffle or a vote takes in the lanes that happen
to be together, and all the lanes of a warp share its uniform registers.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from certify.front.cubin.lifting import unmodelled
from certify.front.cubin.runs import Gap, Run
from certify.front.cubin.surroundings import Surroundings, place
from certify.front.cubin.thread import Effect
from certify.front.cubin.values import SsaValue
from certify.spec import ir
from certify.spec.evaluate import evaluate
from certify.spec.sass.model import PT, Cell, Immediate, Instruction
from certify.spec.targets import FULL_MASK, WARP

_Sides = frozenset[tuple[Run, bool]]
"""The sides of branches that lanes here may have taken, where other lanes may have taken the other."""
_State = dict[Cell | None, _Sides]
"""Under None the sides now, and under each convergence barrier that is set those that BSYNC goes back to."""

_FULL = Immediate(FULL_MASK)
_TOGETHER = "Lanes that are together stay so until a branch parts them, and BSYNC does nothing but rejoin them."
_IMPLIED = "A NOP of ptxas's where the whole warp is together is a warp barrier."


def check_convergence(runs: list[Run], world: Surroundings) -> None:
    """Puts what is not modelled in place of whatever may find the warp apart."""
    uniform = any(cell[0] in ("UR", "UP") for run in runs[2:] for i in run.instructions for cell in i.writes)
    names = {instruction.name for run in runs for instruction in run.instructions}
    if not (uniform or names & {"BSYNC", "R2UR"} or any(effect.warp for run in runs for effect in run.effects)):
        return
    world.assumptions[_TOGETHER] = None
    sides, unset = _sides(runs, _lane_indices(world))
    for run in runs:
        run.effects = [new for effect in run.effects for new in _checked(effect, sides, world)]
    for run, instruction, what in (*unset, *_clashes(runs, sides)):
        gap = Gap(f"{instruction.name} at {place(instruction.span)}, {what},", instruction.span)
        run.effects.insert(0, unmodelled(gap))


def _lane_indices(world: Surroundings) -> tuple[str, ...]:
    """The special registers that differ within a warp. Where rows are whole warps, only x does."""
    with suppress(KeyError, ZeroDivisionError):
        if evaluate(world.contract.block[0], {}) % WARP == 0:
            return "tid.x", "laneid"
    return "tid", "laneid"


def _is_split(sides: _Sides) -> bool:
    return any((branch, not side) in sides for branch, side in sides)


def _checked(effect: Effect, sides: dict[int, _Sides], world: Surroundings) -> Iterator[Effect]:
    own = sides[effect.span.line] if effect.warp else frozenset()
    if effect.warp == "implied" and own:
        # It takes in the lanes that happen to be together, so it gives a proof no order, and a witness no race.
        lanes = replace(effect, build=lambda dsts, _: ir.ActiveMask(dsts[0]), before=(world.v.undefined(32),))
        lanes.results = (world.v.fresh("result", 32, lanes),)
        yield lanes
        effect = replace(effect, build=lambda _, args: ir.WarpBarrier(args[0]), args=lanes.results)
    elif effect.warp == "implied":
        world.assumptions[_IMPLIED] = None
    elif _is_split(own):
        yield unmodelled(
            Gap(f"the instruction at {place(effect.span)}, before which lanes may have parted,", effect.span)
        )
    yield effect


def _sides(runs: list[Run], indices: tuple[str, ...]) -> tuple[dict[int, _Sides], list[tuple[Run, Instruction, str]]]:
    """The sides at each instruction, by its line, and the instructions whose needs may not be met."""
    parting: set[Run] = set()
    while True:
        at: dict[int, _Sides] = {}
        edges: dict[tuple[Run, Run], _State] = {}
        unset: dict[int, tuple[Run, Instruction, str]] = {}
        pending = set(runs)
        while pending:
            pending.remove(run := min(pending, key=lambda run: run.rank))
            state = _meet([edges[source, run] for source in run.sources if (source, run) in edges])
            for instruction in run.instructions:
                at[instruction.span.line] = state[None]
                if not _pass(instruction, state):
                    unset[instruction.span.line] = run, instruction, "whose barrier may not be set"
            for successor in run.successors:
                own = {(run, successor is run.taken)} if run in parting else set()
                new, old = state | {None: state[None] | own}, edges.get((run, successor))
                edges[run, successor] = _meet([new, old or new])
                pending |= {successor} if edges[run, successor] != old else set()
        mixed = {run for run in runs if _mixes(run, edges)}
        varying = _varying(runs, mixed, indices)
        found = {run for run in runs if len(run.successors) > 1 and run.condition in varying}
        if found <= parting:
            unlike = [(run, step) for run in runs for step, value in run.agreed if value in varying]
            return at, [*unset.values(), *((*where, "whose operand may differ between lanes") for where in unlike)]
        parting |= found


def _meet(states: list[_State]) -> _State:
    first, *others = states or [{None: frozenset()}]
    return {
        key: sides.union(*(o[key] for o in others)) for key, sides in first.items() if all(key in o for o in others)
    }


def _pass(instruction: Instruction, state: _State) -> bool:
    if instruction.name == "BSSY":
        state[instruction.register("barrier").cells[0]] = state[None]
    elif instruction.name == "BSYNC":
        if (before := state.pop(instruction.register("barrier").cells[0], None)) is None:
            return False
        state[None] = before
    elif instruction.name == "WARPSYNC" and instruction.guard == PT:
        state[None] = frozenset() if instruction.operands.get("b", _FULL) == _FULL else state[None]
    return True


def _mixes(run: Run, edges: dict[tuple[Run, Run], _State]) -> bool:
    """Whether lanes can come to a run by different edges, or after different numbers of iterations."""
    return len({edges[source, run][None] for source in run.sources}) > 1 or any(
        _is_split(edges[source, run][None]) for source in run.sources
    )


def _varying(runs: list[Run], mixed: set[Run], indices: tuple[str, ...]) -> set[SsaValue]:
    """The values behind branches and uniform registers that can differ between the lanes of a warp."""
    users: dict[SsaValue, list[SsaValue]] = {run.condition: [] for run in runs if run.condition}
    users |= {value: [] for run in runs for _, value in run.agreed}
    pending, seeds = list(users), []
    while pending:
        value = pending.pop()
        inputs = list(value.args)
        if value.kind == "result":
            effect: Effect = value.data
            made = effect.build(
                tuple(ir.Reg("", r.bits) for r in effect.results), (ir.Const(0, 32),) * len(effect.args)
            )
            inputs = [effect.guard, *effect.before] if effect.guard else []
            inputs += effect.args if isinstance(made, ir.Load | ir.Shuffle) else effect.args[1:]
            if isinstance(made, ir.Shuffle) and made.mode == "idx" and effect.args[2].known == 31:
                inputs.remove(effect.args[0])
            seeds += [value] * (isinstance(made, ir.Atomic) or (isinstance(made, ir.Shuffle) and value.bits == 1))
        elif isinstance(value.data, ir.Special):
            seeds += [value] * value.data.name.startswith(indices)
        elif value.kind == "phi" and value.data in mixed:
            seeds.append(value)
        for arg in inputs:
            pending += [arg] * (arg not in users)
            users.setdefault(arg, []).append(value)
    found: set[SsaValue] = set()
    while seeds:
        if (value := seeds.pop()) not in found:
            found.add(value)
            seeds += users[value]
    return found


def _clashes(runs: list[Run], sides: dict[int, _Sides]) -> Iterator[tuple[Run, Instruction, str]]:
    """Writes of a uniform register on one side of a branch, while the lanes on the other side still need it."""
    live = _live_uniforms(runs)
    used: dict[tuple[Run, bool], set[Cell]] = {}
    writes = []
    for run in runs:
        for instruction in run.instructions:
            for side in sides[instruction.span.line]:
                used.setdefault(side, set()).update(_uniform(instruction.reads))
            writes += [(run, instruction, cell) for cell in _uniform(instruction.writes)]
    for run, instruction, cell in writes:
        others = [(branch, not side) for branch, side in sides[instruction.span.line]]
        starts = (branch.taken if side else branch.next for branch, side in others)
        if any(cell in used.get(other, ()) for other in others) or any(cell in live[s] for s in starts if s):
            rivals = [other for _, other, written in writes if written == cell]
            if instruction.reads or any(other.operands != instruction.operands for other in rivals):
                yield run, instruction, f"which sets {cell[0]}{cell[1]} while lanes on another path may need it"


def _uniform(cells: tuple[Cell, ...]) -> set[Cell]:
    return {cell for cell in cells if cell[0] in ("UR", "UP")}


def _live_uniforms(runs: list[Run]) -> dict[Run, set[Cell]]:
    live: dict[Run, set[Cell]] = {run: set() for run in runs}
    changed = True
    while changed:
        changed = False
        for run in reversed(runs):
            cells = set().union(*(live[successor] for successor in run.successors))
            for instruction in reversed(list(run.instructions)):
                cells = cells - _uniform(instruction.writes * (instruction.guard == PT)) | _uniform(instruction.reads)
            changed, live[run] = changed or cells != live[run], cells
    return live
