"""Solves equations in which an unknown stands inside a ticket, by way of the execution that holds that ticket."""

from __future__ import annotations

from collections.abc import Sequence

from certify.core.marks import RESULT
from certify.core.memory.memory import Memory
from certify.core.order.instances import instance_of
from certify.smt.rewrite import Substitution, Swap, atoms
from certify.smt.scope import Scope
from certify.smt.terms import Atom, Bool, Poly, mask, variable
from certify.tactics.indices.inverse import Equation, invert


def solve(
    memory: Memory, equations: Sequence[Equation], unknowns: Sequence[Atom], guard: Bool, scope: Scope
) -> dict[Atom, Poly]:
    """As `invert`."""
    terms: list[Poly | Bool] = [*(left for left, _ in equations), guard]
    marked = atoms([term for term in terms if term.marks & RESULT]) if memory.counters else ()
    for atom in (atom for atom in marked if atom.kind == "apply" and atom.free & mask(unknowns)):
        signal = memory.trace.results.get(atom.data)
        for counter in (counter for counter in memory.counters if signal and signal in counter.signals):
            assert signal
            ticket = variable("ticket", 0, (1 << counter.bits - 1) - 1)
            put, own = Swap({atom: ticket.poly}), instance_of(memory.context, signal.point, atom.args)
            plain = scope.assuming(thorough=False)
            found = invert(
                [(plain(put(left)), right) for left, right in equations], [*unknowns, ticket], plain(put(guard)), scope
            )
            key = [Substitution(found)(part) for part in counter.key(signal, own)]
            held = counter.holder(signal, key, counter.count(found[ticket], key[0]))
            inside = {own.put(v.poly).atom: value for v, value in held.items()}
            return {v: inside.get(v) or found[v] for v in unknowns}
    return invert(equations, unknowns, guard, scope)
