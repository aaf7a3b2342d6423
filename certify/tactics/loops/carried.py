"""A register that a loop carries, as a first look at the body finds it."""

from __future__ import annotations

from certify.smt.terms import FIRST_FREE_MARK, Atom, Poly
from certify.spec import ir
from certify.spec.records import record

GUESSED = FIRST_FREE_MARK << 32
"""Marks what the first look at a loop could not follow."""


@record
class Recurrence:
    """A register holds `first` on entry. If it holds `now` at the head of the loop, it next holds `following`."""

    reg: ir.Reg
    now: Atom
    first: Poly
    following: Poly
