"""The core IR, which every front end produces and the simulator, the prover and the emitters read.

Values are bit-vectors of 1, 8, 16, 32 or 64 bits in mutable registers, which start undefined. Control flow is
structured: a jump leaves an enclosing block or repeats an enclosing loop, which can express every reducible graph.
"""

from certify.spec.ir.kernels import Argument, Array, Kernel, Native, as_inlined
from certify.spec.ir.matrices import (
    Factor,
    FragmentLoad,
    FragmentStore,
    GroupFence,
    GroupProduct,
    Issued,
    MatrixLoad,
    MatrixStore,
    Product,
    Registers,
)
from certify.spec.ir.operands import (
    Const,
    Group,
    Guard,
    Operand,
    Order,
    Param,
    Reg,
    Scope,
    Size,
    Space,
    Special,
    Window,
)
from certify.spec.ir.statements import (
    ActiveMask,
    Assign,
    Atomic,
    Barrier,
    Block,
    Converge,
    Exit,
    Fence,
    Invariant,
    Issue,
    Jump,
    Load,
    Loop,
    Require,
    Shuffle,
    Store,
    Tile,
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
    Reduction,
    Setup,
    SetupFence,
    Signal,
    TensorMap,
    Wait,
)
from certify.spec.ir.uses import Access, Collective, Compound, Statement, is_communal, is_strong, reads, walk, writes

__all__ = [
    "Access", "ActiveMask", "Argument", "Array", "Assign", "Atomic", "Await", "Barrier", "Block", "Box", "BulkCopy",
    "Collective", "Commit", "Compound", "Const", "Converge", "Copy", "Exit", "Factor", "Fence", "FragmentLoad",
    "FragmentStore", "Group", "GroupFence", "GroupProduct", "Guard", "Invariant", "Issue", "Issued", "Jump", "Kernel",
    "Load", "Loop", "MatrixLoad", "MatrixStore", "Native", "Operand", "Order", "Param", "Peer", "Place", "Product",
    "ProxyFence", "Reduction", "Reg", "Registers", "Require", "Scope", "Setup",
    "SetupFence", "Shuffle", "Signal", "Size", "Space",
    "Special", "Statement", "Store", "TensorMap", "Tile", "Trap", "Unmodelled", "Vote", "Wait", "WarpBarrier",
    "WideBarrier", "Window", "as_inlined", "is_communal", "is_strong", "reads", "walk", "writes",
]  # fmt: skip
