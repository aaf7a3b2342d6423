"""A thread's registers on one path through the program, and their merging where paths meet."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from operator import attrgetter

from certify.core.events import Phases, Value
from certify.core.execution.words import Word, Words, chosen
from certify.core.marks import FLOAT
from certify.smt.logic import both, choose, ite, negate, some, without
from certify.smt.rewrite import Rewriter
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE
from certify.smt.terms import FALSE, OPAQUE, Bool, Poly
from certify.spec import meanings
from certify.spec.ir import Assign, Reg


@dataclass(slots=True)
class State:
    guard: Bool
    """The thread takes this path. Elsewhere the values mean nothing."""
    values: dict[Reg, Value]
    phases: Phases

    def fork(self, guard: Bool) -> State:
        return State(guard, dict(self.values), self.phases)

    def rewritten(self, put: Rewriter, guard: Bool, live: Container[Reg]) -> State:
        values = {reg: Value(put(v.term), put(v.undefined)) for reg, v in self.values.items() if reg in live}
        return State(guard, values, {key: put(count) for key, count in self.phases.items()})


def assigned(words: Words, statement: Assign, values: Sequence[Value]) -> Value:
    """The result for these values of the operands. A select passes on only what it chose."""
    words.site = statement
    operands = [Word(value.term, operand.bits) for value, operand in zip(values, statement.args, strict=True)]
    flaws = [(value.low_half() if statement.op.name == "low" else value).undefined for value in values]
    if statement.op.name == "select":
        # In a maximum, the condition already has the flaws of both sides.
        yes, no = (some(p for p in _options(flaw) if p not in _options(flaws[2])) for flaw in flaws[:2])
        flaws = [flaws[2], choose(operands[2].truth, yes, no)]
    elif statement.op.name in ("and", "or") and statement.dst.bits == 1 and flaws.count(FALSE) == 1:
        # It is what a compiler makes of `a && b`, in which a defined side may settle the matter.
        sure = operands[flaws.index(FALSE)].truth
        flaws = [both(some(flaws), sure if statement.op.name == "and" else negate(sure))]
    low = flaws[0] if statement.op.name == "pack" else None
    return Value(meanings.apply(words, statement.op, operands).term, some(flaws), low)


def _options(b: Bool) -> Sequence[Bool]:
    return b.parts if b.kind == "any" else (b,)


def either_value(condition: Bool, yes: Value, no: Value, bits: int) -> Value:
    if yes is no:
        return yes
    return Value(chosen(condition, yes.term, no.term, bits), choose(condition, yes.undefined, no.undefined))


def _is_idle(scope: Scope, skipped: Bool, masked: Poly, plain: Poly) -> bool:
    """Whether a mask would have left a float as it is wherever a branch skips it, as in all tiles but the last."""
    choice = masked.atom if plain.marks & FLOAT and not skipped.marks & OPAQUE else None
    if choice is None or choice.kind != "ite" or plain not in choice.args or choice.data.marks & OPAQUE:
        return False
    return scope.assuming(skipped).proves(choice.data if choice.args[0] is plain else negate(choice.data), GLANCE)


def merge(
    states: Sequence[State],
    live: Container[Reg],
    unwritten: Callable[[Reg], Value],
    guard: Bool | None = None,
    scope: Scope | None = None,
) -> State | None:
    """One state for paths that exclude each other. `guard` is a plainer way to say that one of them is taken.

    The scope holds on all of them.
    """
    if not states:
        return None
    *earlier, merged = states
    for state in reversed(earlier):
        condition = without(state.guard, merged.guard.conjuncts)
        values, changed = dict(merged.values), {reg for reg, _ in state.values.items() ^ merged.values.items()}
        for reg in sorted(changed, key=attrgetter("name", "bits", "slots")):
            values.pop(reg, None)
            if reg in live:
                yes, no = (side.values.get(reg) or unwritten(reg) for side in (state, merged))
                values[reg] = value = either_value(condition, yes, no, reg.bits)
                for skipped, masked, plain in ((negate(condition), yes, no), (condition, no, yes)):
                    if scope and _is_idle(scope, skipped, masked.term, plain.term):
                        values[reg] = value._replace(term=masked.term)
        phases = {key: ite(condition, count, merged.phases[key]) for key, count in state.phases.items()}
        merged = State(some([state.guard, merged.guard]), values, phases)
    return merged if guard is None else State(guard, merged.values, merged.phases)
