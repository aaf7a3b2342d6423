"""Has Z3 settle the choices in a term."""

from __future__ import annotations

from certify.smt.logic import le, negate
from certify.smt.rewrite import Swap, atoms
from certify.smt.scope import Scope
from certify.smt.solver import GLANCE
from certify.smt.terms import Poly


def decided(scope: Scope, term: Poly) -> Poly:
    """The same in the scope, without the choices that it settles."""
    term = scope(term)
    for atom in [atom for atom in atoms([term]) if atom.kind in ("ite", "min")]:
        test = atom.data if atom.kind == "ite" else le(*atom.args)
        for side, holds in zip(
            atom.args, (test, negate(test) if atom.kind == "ite" else le(*atom.args[::-1])), strict=True
        ):
            if scope.proves(holds, GLANCE):
                return decided(scope, Swap({atom: side})(term))
    return term
