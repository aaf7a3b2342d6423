"""A whole kernel, with its arrays and its arguments."""

from __future__ import annotations

from dataclasses import replace

from certify.spec.contract import Contract
from certify.spec.ir.operands import Space
from certify.spec.ir.uses import Statement
from certify.spec.records import record
from certify.spec.span import NOWHERE, Span
from certify.spec.targets import DEFAULT_TARGET
from certify.spec.types import Type


@record
class Array:
    """Memory that the kernel declares: shared by a block, local to a thread, or a variable of its module."""

    name: str
    space: Space
    size: int | None
    """In bytes. None is the launch's dynamic shared memory, which one array at most stands for."""
    align: int = 16
    type: Type | None = None
    """The element type, where it is known, so that findings can count in elements."""
    data: bytes | None = None
    """The contents of a global or constant array. Without it they are arbitrary, but defined."""
    span: Span = NOWHERE
    declared: int | None = None
    """The alignment that its author gave it, where `align` is more than that and follows from how arrays are packed."""
    past: int = 0
    """It starts so many bytes past a multiple of `align`."""
    likely: tuple[int, int] | None = None
    """The `align` and `past` that it probably has, where ptxas did not say. No proof uses them, but a replay does."""


@record
class Argument:
    """One argument of a PTX entry: `size` bytes, with each named parameter of the contract at its byte offset.

    A struct holds several, and an argument that the contract leaves out holds none. Other bytes may be anything.
    """

    size: int
    fields: tuple[tuple[str, int], ...] = ()


@record
class Native:
    """The PTX, or the bytes of the cubin, that a kernel stands for, so that what is launched is what was proved."""

    text: str | bytes
    entry: str
    arguments: tuple[Argument, ...]
    variables: tuple[tuple[str, str], ...] = ()
    """The parameters of the contract that are no argument but a variable of the module, each with its symbol."""
    target: str | None = None
    """That of the PTX's `.target`, which may be older than the kernel's."""


@record(eq=False)
class Kernel:
    name: str
    contract: Contract
    body: tuple[Statement, ...]
    arrays: tuple[Array, ...] = ()
    target: str = DEFAULT_TARGET
    manual: bool = False
    """The author's waits are all there are."""
    max_threads: int | None = None
    required_block: tuple[int, int, int] | None = None
    required_cluster: tuple[int, int, int] | None = None
    max_cluster: int | None = None
    registers: int | None = None
    """Machine registers a thread, where that is known."""
    fitted: bool = True
    """Its compiler is told the size of a block, and so takes no more registers than let one launch."""
    static_shared: int | None = None
    local: int | None = None
    """The bytes of a block's shared arrays and of a thread's local memory, where the compiler has said."""
    assumptions: tuple[str, ...] = ()
    """The conventions that the front end relied on."""
    span: Span = NOWHERE
    native: Native | None = None
    unnamed: tuple[str, ...] = ()
    """The other kernels of its file that no contract names. Empty where one kernel was asked for."""
    inlined: tuple[Statement, ...] = ()
    """The body with every step of the library's routines, if `body` has any of them as one operation."""


def as_inlined(kernel: Kernel) -> Kernel:
    """With nothing but instructions in its body."""
    return replace(kernel, body=kernel.inlined, inlined=()) if kernel.inlined else kernel
