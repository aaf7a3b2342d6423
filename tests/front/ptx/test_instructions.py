"""Each PTX instruction computes what the ISA says, and one without a rule is never dropped."""

import itertools
import re

import numpy as np
import pytest
from support.ptx import contract, lower, module, read, simulate, statements

from certify.spec.ir import Assign, Atomic, Barrier, Load, Store, Trap, Unmodelled

M = 2**32
EDGES = [0, 1, 5, 33, 0x800000, 0x7FFFFFFF, 0x80000000, 0x89ABCDEF, 0xFFFFFFFF]
FLOATS = [0.0, -0.0, 1e-40, 0.5, -1.5, 2.5, 300.25, float("inf"), float("nan")]


def s(value, bits=32):
    value %= 1 << bits
    return value - (value >> bits - 1 << bits)


def f(pattern):
    return float(np.uint32(pattern).view(np.float32))


def bits_of(value):
    return int(np.float32(value).view(np.uint32))


def execute(code, rows):
    """Thread i starts with rows[i] in %r1, %r2 and %r3, and gives %r0."""
    body = f"""
        ld.param.u64 %d7, [y]; mov.u32 %r8, %tid.x; mad.wide.u32 %d8, %r8, 16, %d7;
        ld.global.v4.u32 {{%r0, %r1, %r2, %r3}}, [%d8];
        {code}
        st.global.u32 [%d8], %r0;"""
    (kernel,) = read(module(body), contract({"y": f"inout u32[{len(rows)}, 4]"}, len(rows)))
    assert not statements(kernel, Unmodelled)
    y = np.array([(0, *row) for row in rows], np.uint32)
    assert not simulate(kernel, y=y).faults
    return y[:, 0].tolist()


def flags(code):
    return f"{code} selp.u32 %r4, 1, 0, %p1; selp.u32 %r5, 2, 0, %p2; or.b32 %r0, %r4, %r5;"


INTEGERS = {
    "mad.hi.s32 %r0, %r1, %r2, %r3;": lambda a, b, c: (s(a) * s(b) >> 32) + c,
    "add.sat.s32 %r0, %r1, %r2;": lambda a, b, c: min(max(s(a) + s(b), -M // 2), M // 2 - 1),
    "sub.sat.s32 %r0, %r1, %r2;": lambda a, b, c: min(max(s(a) - s(b), -M // 2), M // 2 - 1),
    "add.cc.u32 %r1, %r1, %r2; addc.u32 %r0, %r3, 0;": lambda a, b, c: c + (a + b >> 32),
    "add.cc.u32 _, %r1, %r1; addc.cc.s32 %r2, %r2, %r3; addc.u32 %r0, 0, 0;": lambda a, b, c: b + c + (a >> 31) >> 32,
    "sub.cc.u32 %r1, 1, %r1; subc.cc.u32 %r2, %r2, %r3; subc.u32 %r0, 0, 0;": lambda a, b, c: b - c - (a > 1) >> 32,
    "mad.lo.cc.u32 %r4, %r1, %r2, %r3; madc.hi.u32 %r0, %r1, %r2, 0;": lambda a, b, c: a * b + c >> 32,
    "mul24.lo.s32 %r0, %r1, %r2;": lambda a, b, c: s(a, 24) * s(b, 24),
    "mad24.hi.u32 %r0, %r1, %r2, %r3;": lambda a, b, c: (a % 2**24 * (b % 2**24) >> 16) + c,
    "sad.s32 %r0, %r1, %r2, %r3;": lambda a, b, c: abs(s(a) - s(b)) + c,
    "dp4a.s32.u32 %r0, %r1, %r2, %r3;": lambda a, b, c: c + sum(s(a >> i, 8) * (b >> i & 255) for i in (0, 8, 16, 24)),
    "dp2a.hi.u32.s32 %r0, %r1, %r2, 0;": lambda a, b, c: (a & 65535) * s(b >> 16, 8) + (a >> 16) * s(b >> 24, 8),
    "bfind.s32 %r0, %r1;": lambda a, b, c: (~s(a) if s(a) < 0 else a).bit_length() - 1,
    "bfind.shiftamt.u32 %r0, %r1;": lambda a, b, c: 32 - a.bit_length() if a else -1,
    "szext.wrap.s32 %r0, %r1, %r2;": lambda a, b, c: s(a, b % 32) if b % 32 else 0,
    "szext.clamp.u32 %r0, %r1, %r2;": lambda a, b, c: a % (1 << min(b, 32)),
    "bmsk.clamp.b32 %r0, %r1, %r2;": lambda a, b, c: (1 << min(b, 32)) - 1 << min(a, 32),
    "cnot.b32 %r0, %r1;": lambda a, b, c: a == 0,
    "shr.b32 %r0, %r1, %r2;": lambda a, b, c: a >> min(b, 32),
    "shf.l.wrap.b32 %r0, %r1, %r2, %r3;": lambda a, b, c: (b * M + a) << c % 32 >> 32,
    "lop3.b32 %r0, %r1, %r2, %r3, 0x1A;": lambda a, b, c: (a & b | c) ^ a,
    "slct.u32.s32 %r0, %r1, %r2, %r3;": lambda a, b, c: a if s(c) >= 0 else b,
    "set.lo.u32.u32 %r0, %r1, %r2;": lambda a, b, c: -(a < b),
    "set.gt.f32.s32 %r0, %r1, %r2;": lambda a, b, c: bits_of(s(a) > s(b)),
    flags("setp.ne.u32 %p1, %r3, 0; setp.lt.and.s32 %p1|%p2, %r1, %r2, !%p1;"): (
        lambda a, b, c: 0 if c else 1 if s(a) < s(b) else 2
    ),
    flags("setp.ne.u32 %p1, %r3, 0; mov.pred %p2, 0; @%p1 setp.eq.u32 %p1|%p2, %r1, %r2;"): (
        lambda a, b, c: 0 if not c else 1 if a == b else 2
    ),
    "cvt.s32.s8 %r0, %r1;": lambda a, b, c: s(a, 8),
    "cvt.s8.u32 %r0, %r1;": lambda a, b, c: s(a, 8),
    "cvt.sat.u8.s32 %r0, %r1;": lambda a, b, c: min(max(s(a), 0), 255),
    "mov.b32 {%b1, %b2, _, %b4}, %r1; mov.b32 %r0, {%b4, %b1, %b1, %b2};": (
        lambda a, b, c: a >> 24 | (a & 255) * 0x10100 | a << 16 & 0xFF000000
    ),
    "mov.b64 %d1, {%r1, %r2}; shr.s64 %d1, %d1, 4; mov.b64 {%r0, _}, %d1;": lambda a, b, c: b * M + a >> 4,
    "ld.global.s8 %r0, [%d8 + 2*2];": lambda a, b, c: s(a, 8),
    "{ .reg .v2 .u32 v; mov.v2.u32 v, {%r1, %r2}; sub.u32 %r0, v.y, v.r; }": lambda a, b, c: b - a,
    "mov.u32 %r0, %r1; { .reg .u32 %r1; mov.u32 %r1, 010; add.u32 %r0, %r0, %r1; }": lambda a, b, c: a + 8,
}

REALS = {
    "cvt.rmi.s8.f32 %r0, %r1;": lambda a, b: 0 if a != a else int(np.floor(min(max(a, -128), 127))),
    "cvt.rni.f32.f32 %r1, %r1; cvt.rzi.u32.f32 %r0, %r1;": lambda a, b: 0 if a != a else round(min(max(a, 0), M - 1)),
    "cvt.sat.f32.f32 %r1, %r1; abs.f32 %r0, %r1;": lambda a, b: bits_of(min(a, 1) if a > 0 else 0),
    "min.xorsign.abs.f32 %r0, %r1, -2.0;": lambda a, b: bits_of(-np.copysign(np.fmin(abs(a), 2), a)),
    "slct.b32.f32 %r0, 1, 2, %r1;": lambda a, b: 1 if a >= 0 else 2,
    "selp.f32 %r0, -1.5e-1, 0d3FE0000000000000, 1;": lambda a, b: bits_of(-0.15),
    flags("setp.ltu.f32 %p1|%p2, %r1, %r2;"): lambda a, b: 2 if a >= b else 1,
    flags("testp.finite.f32 %p1, %r1; testp.notanumber.f32 %p2, %r2;"): lambda a, b: np.isfinite(a) + 2 * (b != b),
    flags("testp.subnormal.f32 %p1, %r1; testp.normal.f32 %p2, %r1;"): (
        lambda a, b: 1 if 0 < a < 1e-38 else 2 * np.isfinite(a)
    ),
    flags("cvt.rn.f16x2.f32 %r4, %r2, %r1; setp.lt.f16x2 %p1|%p2, %r4, %r0;"): lambda a, b: (a < 0) + 2 * (b < 0),
    "cvt.rn.f16x2.f32 %r4, %r2, %r1; set.lt.f16x2.f16x2 %r0, %r4, %r0;": (
        lambda a, b: 0x3C00 * (a < 0) + 0x3C000000 * (b < 0)
    ),
}


@pytest.mark.parametrize("code", INTEGERS)
def test_integer_instructions(code):
    rows = list(itertools.product(EDGES, repeat=3))
    assert execute(code, rows) == [int(INTEGERS[code](*row)) % M for row in rows]


@pytest.mark.parametrize("code", REALS)
def test_float_instructions(code):
    rows = [(bits_of(a), bits_of(b), 0) for a, b in itertools.product(FLOATS, repeat=2)]
    assert execute(code, rows) == [int(REALS[code](f(a), f(b))) % M for a, b, _ in rows]


VALUES = [s(7919 * lane % 5 - 2) for lane in range(20)]
WARPS = {
    "redux.sync.add.s32 %r0, %r1, -1;": lambda lane: sum(VALUES),
    "redux.sync.min.s32 %r0, %r1, -1;": lambda lane: min(VALUES),
    "redux.sync.max.u32 %r0, %r1, -1;": lambda lane: -1,
    "match.any.sync.b32 %r0, %r1, -1;": lambda lane: sum(1 << i for i, v in enumerate(VALUES) if v == VALUES[lane]),
    "cvt.u64.u32 %d1, %r2; match.all.sync.b64 %r0|%p1, %d1, -1;": lambda lane: 2**20 - 1,
    "setp.lt.s32 %p1, %r1, 0; vote.sync.ballot.b32 %r0, !%p1, -1;": (
        lambda lane: sum(1 << i for i, v in enumerate(VALUES) if v >= 0)
    ),
    "shfl.sync.up.b32 %r0|%p1, %r1, 3, 0, -1; @!%p1 mov.u32 %r0, 9;": lambda lane: VALUES[lane - 3] if lane > 2 else 9,
    "setp.lt.s32 %p1, %r1, 0; bar.red.popc.u32 %r0, 0, %p1;": lambda lane: sum(v < 0 for v in VALUES),
    "mov.u32 %r0, %lanemask_le;": lambda lane: (2 << lane) - 1,
    "mov.u32 %r0, %lanemask_gt;": lambda lane: -2 << lane,
}


@pytest.mark.parametrize("code", WARPS)
def test_warp_instructions_in_a_partial_warp(code):
    assert execute(code, [(v % M, 0, 0) for v in VALUES]) == [WARPS[code](lane) % M for lane in range(len(VALUES))]


@pytest.mark.parametrize(
    ("code", "pure"),
    [
        ("add.rn.odd.f32 %r0, %r1, %r2;", True),
        ("min.f32 %r0, %r1, %r2, %r3;", True),
        ("cvt.rn.satfinite.f16.f32 %h0, %r1;", True),
        ("cvt.rna.satfinite.tf32.f32 %r0, %r1;", True),
        ("add.relu.s16x2 %r0, %r1, %r2;", True),
        ("red.shared.add.v2.f32 [%r0], {%r1, %r2};", False),
        ("stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%r0], {%r1};", False),
        ("prmt.b32.f4e %r0, %r1, %r2, %r3;", True),
        ("mov.u32 %r0, %clock;", True),
        ("ld.mmio.relaxed.sys.u32 %r0, [%d1];", False),
        ("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r1], %r0, [%r2];", False),
        ("bar.sync 1, 0;", False),
        ("tcgen05.fence::before_thread_sync;", False),
        ("shfl.down.b32 %r0, %r1, 1, 31;", False),
        ("mbarrier.arrive_drop.shared.b64 _, [%r1];", False),
        ("tex.2d.v4.f32.s32 {%r0, %r1, %r2, %r3}|%p1, [%d1, {%r4, %r5}];", False),
        ("mma.sync.aligned.m8n8k32.row.col.s32.s4.s4.s32 {%r0, %r1}, {%r2}, {%r3}, {%r4, %r5};", False),
        ("frobnicate;", False),
    ],
)
def test_what_has_no_rule_is_unmodelled_at_its_line(code, pure):
    (gap,) = statements(lower(f"@!%p0 {code}"), Unmodelled)
    assert (gap.pure, gap.span.line, gap.guard.negated) == (pure, 6, True)
    assert {reg.name for reg in (*gap.dsts, *gap.args)} == set(re.findall(r"%[prhd]\d", code))


@pytest.mark.parametrize(
    ("code", "fusable"),
    [
        ("mul.f32 %r1, %r2, %r3; add.f32 %r0, %r1, %r4;", True),
        ("mul.f16x2 %r1, %r2, %r3; sub.f16x2 %r0, %r4, %r1;", True),
        ("@%p1 mul.ftz.f32 %r1, %r2, %r3; neg.f32 %r5, %r1; mov.b32 %r6, %r5; @%p2 add.f32 %r0, %r6, %r4;", True),
        ("again: add.f32 %r0, %r1, %r4; mul.f32 %r1, %r2, %r3; @%p1 bra again;", True),
        ("mul.f32 %r1, %r2, %r3; @%p1 mov.f32 %r1, %r2; add.f32 %r0, %r1, %r4;", True),
        ("mul.f32 %r1, %r2, %r3; st.local.f32 [%d1], %r1; ld.local.f32 %r5, [%d2]; add.f32 %r0, %r5, %r4;", True),
        ("mul.f32 %r1, %r2, %r3; shfl.sync.idx.b32 %r5, %r1, 0, 31, -1; add.f32 %r0, %r5, %r4;", True),
        ("mul.f32 %r1, %r2, %r3; mov.f32 %r6, 0f3F800000; mul.rn.f32 %r5, %r1, %r6; add.f32 %r0, %r5, %r4;", True),
        ("mul.f32 %r1, %r2, %r3; max.f32 %r5, %r1, %r1; add.f32 %r0, %r5, %r4;", True),
        ("mul.f32 %r1, %r2, %r3; max.f32 %r5, %r1, 0f00000000; add.f32 %r0, %r5, %r4;", False),
        ("mul.f32 %r1, %r2, %r3; mul.rn.f32 %r5, %r1, %r2; add.f32 %r0, %r5, %r4;", False),
        ("mul.f32 %r1, %r2, %r3; mov.f32 %r1, %r2; add.f32 %r0, %r1, %r4;", False),
        ("mul.rn.f32 %r1, %r2, %r3; add.f32 %r0, %r1, %r4;", False),
        ("mul.f32 %r1, %r2, %r3; add.rn.f32 %r0, %r1, %r4;", False),
        ("add.f32 %r1, %r2, %r3; mul.f32 %r0, %r1, %r4;", False),
    ],
)
def test_a_sum_is_fusable_where_an_unrounded_product_may_feed_it(code, fusable):
    (total,) = [a for a in statements(lower(code), Assign) if a.op.name in ("add", "sub")]
    assert ("fusable" in total.op.flags) == fusable


@pytest.mark.parametrize(
    ("first", "second", "factor", "fusable"),
    [
        ("mul", "mul", "0f3F000000", True),
        ("mul", "mul.rn", "0f40800000", True),
        ("mul.rn", "mul", "0f3F000000", False),
        ("mul", "mul", "0f41800000", False),
        ("mul", "mul", "0f40400000", False),
    ],
)
def test_a_small_power_of_two_may_be_fused_into_a_product(first, second, factor, fusable):
    """On an H100 just these differ from two roundings, where the product overflows or underflows."""
    scaled = statements(lower(f"{first}.f32 %r1, %r2, %r3; {second}.f32 %r0, %r1, {factor};"), Assign)[-1]
    assert ("fusable" in scaled.op.flags) == fusable


def test_approximations_are_flagged():
    kernel = lower("div.full.f32 %r0, %r1, %r2; ex2.approx.ftz.f32 %r0, %r1; div.rz.f32 %r0, %r1, %r2;")
    assert [str(a.op) for a in statements(kernel, Assign)] == ["div.approx.f32", "ex2.approx.ftz.f32", "div.rz.f32"]


def test_cache_hints_and_volatile_leave_an_access_plain():
    kernel = lower(
        "createpolicy.fractional.L2::evict_last.b64 %d2, 1.0;"
        "ld.global.nc.L2::cache_hint.v2.b32 {%r0, %r1}, [%d1], %d2;"
        "st.volatile.shared::cta.u8 [%r2+-1], %h1; barrier.cta.sync.aligned 1;"
    )
    load, store, barrier, _ = kernel.body
    assert isinstance(load, Load) and (load.readonly, len(load.dsts)) == (True, 2)
    assert isinstance(store, Store) and (store.space, store.offset, store.type.size) == ("shared", -1, 1)
    assert isinstance(barrier, Barrier)


def test_an_atomic_keeps_its_order_and_its_scope():
    kernel = lower("atom.global.cta.acq_rel.cas.b32 %r0, [%d1], %r1, %r2; red.add.f32 [%d1], %r1; trap;")
    assert [type(statement) for statement in kernel.body] == [Atomic, Atomic, Trap]
    assert statements(kernel, Atomic)[0].order == "acq_rel"
    assert [atomic.scope for atomic in statements(kernel, Atomic)] == ["block", "device"]


def test_activemask_states_its_convention():
    assert any("activemask" in line for line in lower("activemask.b32 %r0;").assumptions)
