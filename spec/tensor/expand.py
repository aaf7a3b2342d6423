"""Replaces the matrix instructions, asynchronous copies and packed atomics of a kernel by what they mean.

The emitters print those statements as they are. The simulator and the prover see only what this makes of them,
in which a matrix product stays whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from certify.spec import ir
from certify.spec.fragments import TILE_ALIGN
from certify.spec.ops import Op
from certify.spec.targets import target
from certify.spec.tensor import matrices, warpgroups
from certify.spec.tensor.opacity import Opacity, checked
from certify.spec.tensor.steps import Steps
from certify.spec.types import PRED, U8, U16, U32

_PRODUCTS = "a tensor core adds up the exact products, in some order and with some rounding"
_ROWS = "where one matrix store names a row twice, that of its last matrix stays, and within a matrix the first"
_GROUPS = "a `wgmma` is one operation of its warpgroup, which is over for all once one of its threads has waited for it"
_SWIZZLES = "the swizzle of a matrix descriptor follows the bits of each address, as that of a tensor map does"
_FEEDER = "operation on a WMMA fragment"


def expand(kernel: ir.Kernel) -> ir.Kernel:
    """A kernel with nothing to replace is given back itself."""
    found = [s for s in ir.walk(kernel.body) if _is_compound(s) and not _is_converged(s)]
    if not found:
        return kernel
    arrays = kernel.arrays if kernel.native else tile_aligned(kernel)
    products, groups = (
        [s for s in found if isinstance(s, ir.Product)],
        [s for s in found if isinstance(s, ir.GroupProduct)],
    )
    types = [*(s.fragments[0].type for s in products), *(s.type for s in groups)]
    assumptions = [
        *kernel.assumptions,
        *[_PRODUCTS] * any(own.is_float for own in types),
        *[_GROUPS, _SWIZZLES] * bool(groups),
    ]
    assumptions += [_ROWS] * any(isinstance(s, ir.MatrixStore) for s in found)
    assumptions += [
        f"the shared array `{array.name}` starts on {TILE_ALIGN} bytes, if it holds WMMA tiles"
        for array in arrays
        if array not in kernel.arrays
    ]
    opaque = any(isinstance(s, ir.FragmentLoad | ir.FragmentStore) for s in found)
    opaque = opaque or any(s.fragments[0].opaque for s in products)
    written = (kernel.native and kernel.native.target) or kernel.target
    body = _body(
        Steps(spare_lanes=target(written).capability < 80), kernel.body, checked(kernel) if opaque else Opacity(())
    )
    return replace(kernel, body=body, arrays=arrays, assumptions=tuple(assumptions))


def _is_compound(s: ir.Statement) -> bool:
    return isinstance(s, ir.Compound) or (isinstance(s, ir.Atomic) and bool(s.type.half or s.needs > 1))


def _is_converged(s: ir.Statement) -> bool:
    return isinstance(s, ir.Product) and s.converged


def tile_aligned(kernel: ir.Kernel) -> tuple[ir.Array, ...]:
    """The kernel's arrays, with those that may hold WMMA tiles aligned for them, as the emitters declare them."""
    tiles = (s for s in ir.walk(kernel.body) if isinstance(s, ir.FragmentLoad | ir.FragmentStore))
    if all(s.space == "global" for s in tiles):
        return kernel.arrays
    return tuple(replace(a, align=max(a.align, TILE_ALIGN)) if a.space == "shared" else a for a in kernel.arrays)


def _body(steps: Steps, body: Sequence[ir.Statement], opacity: Opacity) -> tuple[ir.Statement, ...]:
    outer, steps.code = steps.code, []
    steps.forget()
    for s in body:
        steps.span = s.span
        if s in opacity.faults:
            steps.code.append(ir.Unmodelled(opacity.faults[s], span=s.span))
        if isinstance(s, ir.Load | ir.Store) and s in opacity.spills:
            steps.converge(_FEEDER, s.address)
        if isinstance(s, ir.Block | ir.Loop):
            steps.code.append(replace(s, body=_body(steps, s.body, opacity)))
        elif not _is_compound(s):
            steps.code.append(s)
        elif s.guard:
            inner = _body(steps, [replace(s, guard=None)], opacity)
            steps.code.append(ir.Block(steps.name(), inner, guard=s.guard, span=s.span))
        else:
            for dst, value in zip(ir.writes(s), _results(steps, s), strict=False):
                steps.move(dst, value)
        if s in opacity.feeders and not isinstance(s, ir.FragmentLoad | ir.Product):
            same = () if s in opacity.elementwise else ir.writes(s)
            steps.code.append(ir.Converge(_FEEDER, same, guard=s.guard, span=s.span))
        elif s in opacity.feeders and isinstance(s, ir.Product) and not s.fragments[0].opaque:
            steps.code.append(ir.Converge(_FEEDER, s.dsts, guard=s.guard, span=s.span))
        if steps.uses(ir.writes(s)):
            steps.forget()
    steps.forget()
    inner, steps.code = tuple(steps.code), outer
    return inner


def _results(steps: Steps, s: ir.Statement) -> Sequence[ir.Operand]:
    match s:
        case ir.Product():
            steps.converge("matrix product")
            steps.code.append(replace(s, converged=True))
        case ir.GroupProduct():
            outer, steps.code = steps.code, []
            warpgroups.multiply(steps, s)
            steps.code = [*outer, ir.Issued(steps.name(), tuple(steps.code), s, span=s.span)]
            steps.forget()
        case ir.FragmentLoad():
            return matrices.load_fragment(steps, s)
        case ir.MatrixLoad():
            return matrices.load_matrices(steps, s)
        case ir.FragmentStore():
            matrices.store_fragment(steps, s)
        case ir.MatrixStore():
            matrices.store_matrices(steps, s)
        case ir.Copy():
            _copy(steps, s)
        case ir.Atomic():
            return _atomic(steps, s)
    return ()


def _atomic(steps: Steps, s: ir.Atomic) -> list[ir.Operand]:
    """Each element of a vector or of a pair is atomic by itself, but the address is aligned for the whole."""
    type_, width, olds = s.type.half or s.type, max(s.needs, s.type.size), []
    claim = f"the address of this atomic operation is a multiple of {width} bytes"
    steps.require(steps.is_multiple(s.address, width, s.offset), claim, "align it, or use a narrower operation")
    for which in range(s.type.size // type_.size):
        args, old = tuple(steps.element(arg, which, type_.bits) for arg in s.args), steps.fresh(type_.bits)
        offset, dst = s.offset + which * type_.size, old if s.dst else None
        steps.code.append(replace(s, dst=dst, args=args, type=type_, offset=offset, needs=1))
        olds.append(old)
    return [steps.apply(Op("pack", U32), *olds)] if s.dst and s.type.half else [*olds]


def _copy(steps: Steps, s: ir.Copy) -> None:
    """Both accesses happen here, and stay pending. In a kernel without races no one can tell when they happen."""
    words = tuple(steps.fresh(32) for _ in range(s.size // 4))
    whole = ir.Load(words, U32, "global", s.source, s.source_offset, pending="copies", span=s.span)
    if s.taken == ir.Const(s.size, 32):
        steps.code.append(whole)
    else:
        for word in words:
            steps.move(word, ir.Const(0, 32))
        full = steps.number("cmp", s.taken, s.size, mode="eq")
        partial = steps.apply(Op("xor", PRED), full, steps.number("cmp", s.taken, 0, mode="ne"))
        steps.code.append(replace(whole, guard=ir.Guard(full)))
        outer, steps.code = steps.code, []
        _read_part(steps, s, words)
        steps.code = [*outer, ir.Block(steps.name(), tuple(steps.code), guard=ir.Guard(partial), span=s.span)]
        steps.forget()
    steps.code.append(ir.Store(words, U32, "shared", s.target, s.target_offset, pending="copies", span=s.span))


def _read_part(steps: Steps, s: ir.Copy, words: Sequence[ir.Reg]) -> None:
    """By halves, and by a byte only for an odd count, since the narrowest access sets the grain of a proof."""
    claim = f"this copy reads at most {s.size} bytes, from a multiple of {s.size}"
    fits = steps.number("cmp", s.taken, s.size, mode="le")
    holds = steps.apply(Op("and", PRED), fits, steps.is_multiple(s.source, s.size, s.source_offset))
    steps.require(holds, claim, "limit the bytes that it reads, or use a narrower copy")
    odd = steps.apply(Op("not", PRED), steps.is_multiple(s.taken, 2))
    halves = [steps.fresh(16) for _ in range(s.size // 2)]
    for i, half in enumerate(halves):
        steps.move(half, ir.Const(0, 16))
        last = steps.apply(Op("and", PRED), odd, steps.number("cmp", s.taken, 2 * i + 1, mode="eq"))
        for type_, wanted in ((U16, steps.number("cmp", s.taken, 2 * i + 2, mode="ge")), (U8, last)):
            load = ir.Load((half,), type_, "global", s.source, s.source_offset + 2 * i, pending="copies", span=s.span)
            steps.code.append(replace(load, guard=ir.Guard(wanted)))
    for i, word in enumerate(words):
        steps.move(word, steps.apply(Op("pack", U32), *halves[2 * i : 2 * i + 2]))
