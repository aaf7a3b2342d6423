"""An arbitrary launch of a kernel, and an arbitrary thread of it, as variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import prod

from certify.core.marks import CELL
from certify.core.model.binders import Binders
from certify.core.model.contents import contents
from certify.core.model.expressions import Translator
from certify.core.model.floats import Floats
from certify.core.model.regions import Allocation, Region
from certify.core.model.sizes import Sizes
from certify.core.proposals import Tactics
from certify.smt.digits import div, mod
from certify.smt.logic import both, choose, eq, every, le, lt
from certify.smt.scope import Scope
from certify.smt.solver import FAIR, GLANCE, Solver
from certify.smt.terms import TRUE, ZERO, Atom, Bool, Function, Poly, const, mask, variable, variables
from certify.spec import ir
from certify.spec.contract import Buffer
from certify.spec.expr import Expr
from certify.spec.ir import Array, Kernel
from certify.spec.targets import ADDRESS_BITS, WARP
from certify.spec.tensor.warpgroups import ADDRESSES
from certify.spec.types import U8
from certify.spec.views import disjoint

_WINDOW_BYTES = 1 << 24
Triple = tuple[Poly, ...]


class Context:
    def __init__(self, kernel: Kernel, sizes: Sizes, solver: Solver, tactics: Tactics) -> None:
        self.tactics = tactics
        self.kernel, self.contract, self.sizes, self.solver = kernel, kernel.contract, sizes, solver
        self.floats, self.binders = Floats(), Binders()
        self.names = dict(sizes.terms)
        for scalar in self.contract.scalars.values():
            if scalar.type.is_float:
                self.names[scalar.name] = variable(scalar.name, 0, scalar.type.greatest).poly
        translator = Translator(self.names)
        self.on_floats = every(map(Translator(self.names, self.floats).condition, self.contract.on_floats))
        self._allowed = [sizes.allowed, self.on_floats]
        plain = Scope(solver, sizes.allowed, thorough=False)
        self._term: Callable[[Expr], Poly] = lambda expr: plain(translator.term(expr))
        self.grid: Triple = tuple(map(self._term, self.contract.grid))
        self.block_shape: Triple = tuple(map(self._term, self.contract.block))
        self.shared = self._term(self.contract.shared)
        self.cluster = self.contract.cluster
        # A block's shared memory lies somewhere in its cluster's, and matrix descriptors count from there.
        self.own_window = variable("window", 0, 15).poly * _WINDOW_BYTES if prod(self.cluster) > 1 else ZERO
        self._described = any(isinstance(s, ir.Issued) for s in ir.walk(kernel.body))
        described = {b.name: b for b in self.contract.variables}
        self.regions = {buffer.name: self._buffer(buffer, translator) for buffer in self.contract.buffers.values()}
        self.regions |= {a.name: self._array(a, described.get(a.name), translator) for a in kernel.arrays}
        self.regions |= {field.name: field for region in self.regions.values() for field in region.fields}
        self._alias()
        self.windows = {
            space: variable(f"{space} window", 1, (1 << ADDRESS_BITS) // _WINDOW_BYTES).poly * _WINDOW_BYTES
            for space in ("shared", "local", "const")
        } | {"cluster": self.own_window}
        self.elected = variable("elected", 0, WARP - 1)
        """The lane that wins whenever a whole warp holds an election."""
        self.launches = Scope(solver, every(self._allowed))
        """Every launch that the contract allows."""
        for condition in self.contract.requires:
            translator.condition(condition)
        self.needs = translator.needs
        """What must hold for the contract to mean anything, such as that it divides by no zero."""
        if self.contract.conditions:
            from certify.core.model.conditions import Conditions

            self.needs += Conditions(self).needs
        anchors = [region.anchor for region in self.regions.values()]
        self.fixed = mask([*self.names.values(), *anchors, *self.windows.values(), self.elected])
        """The variables that are the same throughout a launch."""
        self.block: Triple = tuple(map(self._index, ("block.x", "block.y", "block.z"), self.grid))
        self.thread: Triple = tuple(map(self._index, ("thread.x", "thread.y", "thread.z"), self.block_shape))
        self.block_variables, self.thread_variables = variables(mask(self.block)), variables(mask(self.thread))
        self.exists = both(*map(lt, self.block, self.grid), *map(lt, self.thread, self.block_shape))
        """That the thread is one of the launch."""
        self.threads = self.launches.assuming(self.exists)
        self.small = mask(self.thread) if prod(own.hi + 1 for own in self.thread) <= 1024 else 0
        """The variables that tables are made over: the thread, and each `index`."""
        self.leaders: dict[int, Poly] = {}
        """The lane that is elected from all those of a mask."""
        self._twins: dict[Atom, Atom] = {}

    def index(self, name: str, count: int) -> Poly:
        """A new small variable that counts so many things."""
        own = variable(name, 0, count - 1).poly if count > 1 else ZERO
        self.small |= own.free
        return own

    def solution(
        self, equations: Iterable[tuple[Poly, Poly]], unknowns: Sequence[Atom], guard: Bool, scope: Scope
    ) -> dict[Atom, Poly]:
        """A tactic's guess, still to be checked. It has a value for each unknown and for nothing else."""
        guess = self.tactics.indices.invert(list(equations), unknowns, guard, scope)
        return {v: guess.get(v, ZERO) for v in unknowns}

    def twin(self, original: Atom) -> Poly:
        """The same variable of a second thread."""
        if original not in self._twins:
            self._twins[original] = variable(f"{original.data}'", original.lo, original.hi)
        return self._twins[original].poly

    def linear(self, thread: Sequence[Poly]) -> Poly:
        return thread[0] + self.block_shape[0] * (thread[1] + self.block_shape[1] * thread[2])

    def lane(self, thread: Sequence[Poly]) -> Poly:
        return mod(self.linear(thread), WARP)

    def warp(self, thread: Sequence[Poly]) -> Poly:
        return div(self.linear(thread), WARP)

    def size(self, expr: Expr) -> Poly:
        return self._term(expr)

    def rank(self, block: Sequence[Poly]) -> Poly:
        """In its cluster."""
        x, y, z = map(mod, block, self.cluster)
        return x + (y + z * self.cluster[1]) * self.cluster[0]

    def sibling(self, block: Sequence[Poly], rank: Poly) -> Triple:
        """The block with this rank in the cluster of another."""
        x, y, _ = self.cluster
        places = mod(rank, x), mod(div(rank, x), y), mod(div(rank, x * y), self.cluster[2])
        return tuple(div(own, n) * n + place for own, n, place in zip(block, self.cluster, places, strict=True))

    def block_at(self, block: Sequence[Poly]) -> dict[Atom, Poly]:
        return {own.atom: value for own, value in zip(self.block, block, strict=True) if own.atom}

    def thread_at(self, linear: Poly) -> dict[Atom, Poly]:
        """The thread variables of the thread with this place in its block. If there is none, one is out of range."""
        values = {}
        for own, extent in zip(self.thread, self.block_shape, strict=True):
            if own.atom:
                last = own.atom is self.thread_variables[-1]
                values[own.atom], linear = linear if last else mod(linear, extent), div(linear, extent)
        return values

    def _index(self, name: str, extent: Poly) -> Poly:
        most = self.launches.ranges.interval(extent)[1]
        return variable(name, 0, most - 1).poly if most > 1 else ZERO

    def _buffer(self, buffer: Buffer, translator: Translator) -> Region:
        present = translator.condition(buffer.present) if buffer.present else TRUE
        anchor = variable(f"&{buffer.name}", int(present is TRUE), (1 << ADDRESS_BITS) // buffer.align)
        shape = tuple(map(self._term, buffer.shape))
        region = Region(buffer.name, "global", anchor, buffer.align, buffer.type, shape, buffer.span, Allocation())
        region.buffer, region.present = buffer, present
        region.writable = region.allocation.writable = buffer.direction != "in"
        self._allowed.append(choose(present, both(lt(0, anchor.poly), *(le(0, e) for e in shape)), eq(anchor.poly, 0)))
        if buffer.strides and (view := tuple(map(self._term, buffer.strides))) != region.strides:
            region.view, filled = view, Scope(self.solver, both(self.sizes.allowed, *(lt(0, e) for e in shape)))
            region.unordered = not filled.proves(region.nested, GLANCE)
            if region.unordered and region.writable:
                region.disjoint = filled.proves(Translator(self.names).condition(disjoint(buffer)), FAIR)
        if buffer.direction != "out":
            region.cells, possible = contents(region, buffer, self._term, Scope(self.solver, self.sizes.allowed))
            self._allowed.append(possible)
        region.fields = tuple(self._buffer(field, translator) for field in buffer.fields)
        for field in region.fields:
            field.whole = region
        return region

    def _alias(self) -> None:
        """Each view keeps its own anchor, which tells where an address came from, and its own cells at launch.

        That those of two views are the same is never used.
        """
        for name, buffer in self.contract.buffers.items():
            if buffer.shares:
                view, owner = self.regions[name], self.regions[buffer.shares]
                assert view.element.size == owner.element.size and not self.contract.buffers[buffer.shares].shares
                view.allocation, owner.allocation.writable = owner.allocation, True
                self._allowed.append(eq(view.address, owner.address))
        for name, pointer in self.contract.pointers.items():
            region = self.regions[pointer.buffer]
            self.names[name] = region.address + self._term(pointer.offset) * region.element.size

    def _array(self, array: Array, described: Buffer | None, translator: Translator) -> Region:
        align = array.align
        least, most = (1, 1 << ADDRESS_BITS) if array.space == "global" else (0, _WINDOW_BYTES)
        size = self.shared if array.size is None else const(array.size)
        if array.space == "shared" and self._described and size.hi + array.past < ADDRESSES:
            most = ADDRESSES - int(size.hi) - array.past - 1
        anchor = variable(f"&{array.name}", least, most // align)
        element = array.type if array.type and size.content() % array.type.size == 0 else U8
        shape, allocation = (size.exactly(element.size),), Allocation(array.space != "const")
        region = Region(array.name, array.space, anchor, align, element, shape, array.span, allocation)
        region.writable, region.past = array.space != "const", array.past
        region.window = self.own_window if array.space == "shared" else ZERO
        if described:
            region = self._buffer(described, translator)
            region.space, region.anchor, region.align = array.space, anchor, align
            for field in region.fields:
                field.align = align
            region.writable = region.allocation.writable = region.writable and array.space != "const"
        elif array.space in ("global", "const"):
            region.cells, region.data = Function(array.name, element.least, element.greatest, CELL, region), array.data
        return region
