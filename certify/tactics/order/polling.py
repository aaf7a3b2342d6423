"""Guesses which volatile and relaxed loads meet an atomic, or poll a flag.

The value of any other can still be followed.
"""

from __future__ import annotations

from certify.core.events import Trace
from certify.core.model.context import Context
from certify.core.order.instances import Instance, second
from certify.core.order.order import Order
from certify.smt.logic import either, le
from certify.smt.solver import GLANCE
from certify.spec import ir


def unsteady(context: Context, trace: Trace) -> set[ir.Statement]:
    atomics = [access for access in trace.accesses if access.kind != "load" and ir.is_strong(access.statement)]
    loads = [a for a in trace.accesses if isinstance(s := a.statement, ir.Load) and ir.is_strong(s)]
    pairs = [
        (a, b) for a in loads for b in atomics if a.region and b.region and a.region.allocation is b.region.allocation
    ]
    if not pairs:
        return set()
    order, found = Order(context, trace), set[ir.Statement]()
    for load, atomic in pairs:
        assert load.region
        if atomic.kind == "store" and not (load.statement.order or load.point.loops):
            continue
        own, other = Instance(context, load.point), second(context, atomic.point, (), load.region.space == "global")
        gap = other.put(atomic.offset) - load.offset
        safe = either(le(load.width, gap), le(gap, -atomic.width), order.before(own, other), order.before(other, own))
        if load.statement not in found and not context.threads.assuming(own.facts, other.facts).proves(safe, GLANCE):
            found.add(load.statement)
    return found
