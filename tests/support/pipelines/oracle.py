"""Judges a program by exploring its interleavings at small sizes.

`every_state` visits all that can be reached. That is how programs of several blocks are judged, and pipelines for as
many steps as a budget allows. Beyond that, `laggards` runs only these interleavings of a pipeline: for each move, one
in which it is put off until nothing else can happen.

They suffice because, while every event keeps its phase, moves commute and disable none. All interleavings then have
the same happens-before, and so the same races, values and deadlocks. The first event to leave its phase is an arrival,
a landing or a wait that comes before some move of the phase before, or a wait that comes after the next phase. Either
way some move has been overtaken, and putting that move off lets everything overtake it that can.

The one other way to leave a phase is that it completes early, when only some of its bytes have been expected and as
many have landed. That can take several late copies, so one more run puts them all off.
"""

from dataclasses import dataclass

from support.pipelines.machine import Machine
from support.pipelines.program import Elected, places
from support.pipelines.threads import TWO_LANES, Fault, Launch

_STATES = {"steps": 600, "blocks": 20_000}


@dataclass(frozen=True)
class Truth:
    fault: str = ""
    """The kind of the first that was met, if any was. The program may have others too."""
    message: str = ""
    size: int = 0
    """That of the fault, or else the largest at which every state was visited."""
    complete: bool = True
    """At each size, the interleavings that were explored stand for all."""


def examine(program, sizes=None, lanes=TWO_LANES, states=None):
    """`states` is the budget of `every_state`, for all sizes together."""
    states = _STATES[program.size] if states is None else states
    is_pipeline, visited = program.size == "steps", 0
    elects = any(isinstance(body[at], Elected) for body, at in places(program.body))
    for size in sizes or program.sizes:
        try:
            for elected in (0, 31) if elects else (0,):
                launch = Launch(program, size, lanes, elected)
                if is_pipeline:
                    laggards(launch)
                states = every_state(launch, states) if states > 0 else -1
        except Fault as fault:
            return Truth(*fault.args, size)
        visited = size if states >= 0 else visited
    return Truth(size=visited, complete=is_pipeline or states >= 0)


def every_state(launch, budget):
    """Raises Fault. It returns what is left of the budget, which is negative if that ran out."""
    pending, seen = [Machine(launch)], set()
    while pending and len(seen) <= budget:
        machine = pending.pop()
        if not (moves := machine.moves()):
            machine.finish()
        for move, argument in moves:
            move(following := machine.fork(), argument)
            if (key := following.key()) not in seen:
                seen.add(key)
                pending.append(following)
    return budget - len(seen)


def laggards(launch):
    """Raises Fault."""
    start, loads = Machine(launch), set()
    machine = start.fork()
    while _hurry(machine, holds=lambda load: True).flying:
        loads.update(machine.flying)
        machine.land(next(iter(machine.flying)))
    _end(machine)
    for slow in start.running:
        machine = start.fork()
        while _hurry(machine, slow).is_ready(slow):
            machine.step(slow)
        _end(machine)
    while loads:
        _late_loads(start.fork(), loads)


def _late_loads(machine, loads):
    """Puts off as many of the loads as it can, one at a time, and takes those from the set."""
    late = []

    def holds(load):
        if not late and load in loads:
            late.append(load)
            loads.remove(load)
        return load in late

    while _hurry(machine, holds=holds).flying:
        machine.land(late.pop())
    _end(machine)


def _hurry(machine, slow=None, holds=lambda load: False):
    """Makes moves until none is left but those of the slow thread and of the loads that are held."""
    moved = True
    while moved:
        moved = False
        for thread in machine.running:
            while thread != slow and machine.is_ready(thread):
                machine.step(thread)
                moved = True
        for load in list(machine.flying):
            if not holds(load):
                machine.land(load)
                moved = True
    return machine


def _end(machine):
    assert not machine.moves()
    machine.finish()
