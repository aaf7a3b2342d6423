"""The kinds of statement, and the operands that each reads and writes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from certify.spec.ir.matrices import (
    FragmentLoad,
    FragmentStore,
    GroupFence,
    GroupProduct,
    MatrixLoad,
    MatrixStore,
    Product,
    Registers,
)
from certify.spec.ir.operands import Operand, Reg
from certify.spec.ir.statements import (
    ActiveMask,
    Assign,
    Atomic,
    Barrier,
    Block,
    Converge,
    Exit,
    Fence,
    Issue,
    Jump,
    Load,
    Loop,
    Require,
    Shuffle,
    Store,
    Trap,
    Unmodelled,
    Vote,
    WarpBarrier,
    WideBarrier,
)
from certify.spec.ir.transfers import (
    Await,
    Box,
    BulkCopy,
    Commit,
    Copy,
    Peer,
    Place,
    ProxyFence,
    Setup,
    SetupFence,
    Signal,
    Wait,
)

Access = Load | Store | Atomic
Collective = Barrier | WarpBarrier | Shuffle | Vote | Converge
Compound = FragmentLoad | FragmentStore | Product | MatrixLoad | MatrixStore | Copy | GroupProduct
"""`tensor.expand` says what these mean. It alone makes `Converge` and `Require`."""
Statement = (
    Assign | Access | Collective | ActiveMask | Fence | Block | Loop | Jump | Exit | Trap | Unmodelled | Issue
    | Compound | Commit | Wait | Require | WideBarrier | Setup | Signal | Await | ProxyFence | Peer | BulkCopy
    | SetupFence | GroupFence | Registers
)  # fmt: skip


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement in program order, blocks and loops before their bodies."""
    for statement in body:
        yield statement
        if isinstance(statement, Block | Loop):
            yield from walk(statement.body)


def is_communal(access: Access) -> bool:
    """Whether PTX defines an access only in memory that threads share, which is global or shared memory."""
    return isinstance(access, Atomic) or bool(access.order) or access.tile is not None


def is_strong(access: Access) -> bool:
    """Whether other threads are meant to see it, or it them, with no barrier between."""
    return isinstance(access, Atomic) or bool(access.order) or access.volatile


def reads(statement: Statement) -> tuple[Operand, ...]:
    """The operands of a statement, without its guard and its body."""
    match statement:
        case Assign() | Unmodelled():
            return statement.args
        case Load() | MatrixLoad():
            return (statement.address,)
        case Store() | MatrixStore():
            return (statement.address, *statement.values)
        case Atomic():
            return (statement.address, *statement.args)
        case Barrier():
            return tuple(filter(None, (statement.predicate, statement.number, statement.count)))
        case WarpBarrier():
            return (statement.mask,)
        case Shuffle():
            return (statement.value, statement.lane, statement.clamp, statement.mask)
        case Vote():
            return (statement.predicate, statement.mask)
        case Issue():
            return tuple(dict.fromkeys(guard.reg for guard in statement.guards if guard))
        case FragmentLoad():
            return (statement.address, statement.stride)
        case FragmentStore():
            return (statement.address, statement.stride, *statement.values)
        case Product():
            return (*statement.a, *statement.b, *statement.c)
        case Copy():
            return (statement.target, statement.source, statement.taken)
        case GroupProduct():
            return (*statement.a.values, *statement.b.values, statement.keep, *statement.sums)
        case Setup():
            return tuple(filter(None, (statement.barrier.address, statement.count)))
        case Signal():
            return tuple(filter(None, (statement.barrier.address, statement.count, statement.size)))
        case Await():
            return (statement.barrier.address, statement.phase)
        case Peer():
            return (statement.address, statement.rank)
        case BulkCopy():
            sides = (*_of_side(statement.target), *_of_side(statement.source), *_of_side(statement.barrier))
            return (*sides, *filter(None, (statement.size, statement.ranks)))
        case Converge():
            return (*statement.same, statement.mask)
        case Require():
            return (statement.holds,)
        case _:
            return ()


def writes(statement: Statement) -> tuple[Reg, ...]:
    """The registers that a statement sets, without its body."""
    match statement:
        case Assign() | Vote() | ActiveMask() | Peer():
            return (statement.dst,)
        case Load() | Unmodelled() | FragmentLoad() | Product() | MatrixLoad():
            return statement.dsts
        case GroupProduct():
            return statement.sums
        case Signal():
            return (statement.token,) if statement.token else ()
        case Atomic() | Barrier() | Await():
            return (statement.dst,) if statement.dst else ()
        case Shuffle():
            return (statement.dst, statement.valid) if statement.valid else (statement.dst,)
        case _:
            return ()


def _of_side(side: Place | Box | None) -> tuple[Operand, ...]:
    if isinstance(side, Box):
        return (side.map.address, *side.map.extents, *side.map.strides, *side.corner)
    return (side.address,) if side else ()
