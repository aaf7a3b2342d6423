"""Takes accesses that are alike as one family, so that an unrolled kernel costs no more than its loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd

from certify.core.events import Access, Point
from certify.core.memory.rolling import Pick, roll
from certify.core.model.context import Context
from certify.core.model.regions import Region
from certify.smt.digits import div, mod
from certify.smt.rewrite import table
from certify.smt.scope import Scope
from certify.smt.terms import Atom, Poly, const, mask
from certify.spec import ir

_MANNER = ("readonly", "scope", "pending", "order", "idle", "factor")


@dataclass(eq=False)
class Family:
    """With its digits at any values, this is one unit of one member, and each such unit is this just once."""

    region: Region
    members: Sequence[Access]
    point: Point
    digits: tuple[Atom, ...]
    slot: Poly
    """Which member."""
    part: Poly
    """Which unit of it."""
    unit: int
    """In bytes. It is the same for all of an allocation, so two accesses meet just when their cells agree."""
    cell: Poly

    @property
    def kind(self) -> str:
        return self.members[0].kind

    @property
    def noun(self) -> str:
        """For messages."""
        return f"bulk copy's {self.kind}" if self.point.elements else self.kind

    @property
    def statement(self) -> ir.Access:
        return self.members[0].statement

    @cached_property
    def element(self) -> Poly:
        """For the accesses of WMMA tiles, which of its lane's elements a member is."""
        return table([member.tile.element for member in self.members if member.tile], self.slot)

    @property
    def steps(self) -> tuple[Atom, ...]:
        """The digits that say which member."""
        return tuple(digit for digit in self.digits if digit is not self.part.atom)

    @property
    def leaves(self) -> int:
        """The small variables that tell its executions in one block and iteration apart, but for the thread."""
        return mask([*self.digits, *self.point.sweep])

    def digits_of(self, member: Access, unit: int) -> dict[Atom, Poly]:
        slot = self.members.index(member)
        values = {m[0]: const(slot // weight % (int(m[0].hi) + 1)) for m, weight in self.slot.terms.items()}
        return values | ({self.part.atom: const(unit)} if self.part.atom else {})

    def axes(self, cell: Poly, scope: Scope) -> tuple[Poly, ...]:
        """A cell by the axes of a buffer, and then by its place in the element."""
        if self.region.buffer is None:
            return (cell,)
        units = self.region.element.size // self.unit
        return (*self.region.index(div(cell, units), scope), mod(cell, units))


def unit_of(region: Region, accesses: Sequence[Access]) -> int:
    sizes = [size for access in accesses for size in (access.statement.type.size, access.offset.content())]
    return gcd(region.element.size if region.cells or region.buffer else 0, *sizes) or 1


def families(region: Region, accesses: Sequence[Access], unit: int, context: Context, pick: Pick) -> Iterator[Family]:
    """The members of one differ in nothing but their offsets, guards, places in the program and values."""
    groups: dict[object, list[Access]] = {}
    for access in accesses:
        point, statement = access.point, access.statement
        manner = (
            access.completion,
            access.kind,
            access.width,
            statement.type.size,
            *(getattr(statement, name, None) for name in _MANNER),
        )
        key = (
            manner,
            access.tile and access.tile.kind,
            point.known,
            point.counters,
            point.rank,
            access.landings,
            *point.phases.values(),
        )
        groups.setdefault(key, []).append(access)
    for alike in groups.values():
        entries = [(access.offset, access.point.guard) for access in alike]
        for run in roll(context, entries, context.tactics.indices.families(context, alike), pick):
            members = [alike[number] for number in run.members]
            position = table([member.point.position.const for member in members], run.slot)
            point = replace(members[0].point, guard=run.guard, position=position)
            part = context.index("part", members[0].width // unit)
            digits = (*run.digits, part.atom) if part.atom else run.digits
            yield Family(region, members, point, digits, run.slot, part, unit, div(run.index, unit) + part)
