"""Hopper's instructions and the memory orders: emitted PTX reads back as it was meant, and ptxas takes it."""

import subprocess
from dataclasses import fields, replace

import pytest
from support import DATA, hopper
from support.ptx import read

from certify.diagnostics.errors import InputError
from certify.emit.ptx import emit_ptx
from certify.emit.sass.compiler import compile_kernel
from certify.front.loader import load
from certify.spec import ir

CLAUSES = """(grid 2) (block 128) (cluster 2) (cooperative) (inout g (u32 64))
    (inout m (f16 64 64) (tensormap 8 64) (swizzle 128)) (shared s (u32 64)) (shared t (f16 64 64) (swizzle 128))
    (shared q (e4m3 64 32) (swizzle 32)) (shared i (i8 64 32) (swizzle 32)) (shared u (u8 64 32) (swizzle 32))
    (shared b (mbarrier 2))"""
CONTRACT = """grid = 2\nblock = 128\ncooperative = true
params = { g = "inout u32[64]", m = "inout f16[64, 64] tensormap [8, 64] swizzle 128" }"""
REGISTERS = """(reg u32 v) (reg u64 token) (reg pred p) (reg f32 (sums 8)) (reg i32 (whole 4)) (reg f16x2 (held 4))
    (MOV v tid.x) (Fill sums 0) (Fill whole 0) (Fill held 1)"""
PROGRAMS = [
    "(Setup b 3) (Fence.SETUP) (Invalidate (at b 1))",
    "(Arrive b) (Arrive b v) (Arrive.CLUSTER b (expect v)) (Arrive.RELAXED b 2) (Expect b 16)",
    "(Arrive (peer b v)) (Arrive.CLUSTER (peer b 1) (expect 32)) (Expect (peer b 0) v)",
    "(Arrive b (token token)) (Await b token) (Await.TEST p b token)",
    "(Await b 0) (Await.CLUSTER b v) (If (> v 3) (Await.RELAXED b 1)) (Await.TEST.CLUSTER p b 1)",
    "(CopyAsync.ARRIVE b) (CopyAsync.ARRIVE.NOINC b)",
    "(CopyBulk s g 32 (barrier b)) (CopyBulk s g v (barrier b) (multicast 3)) (CopyBulk g s 16)",
    "(CopyBulk (peer s 1) s 16 (barrier (peer b 1))) (CopyBulk.INC (peer s 1) s 16 (barrier (peer b 1)))",
    "(CopyBulk t (box m v 8) (barrier b) (multicast 2)) (CopyBulk (box m 0 0) t) (CopyBulk.MAX (box m 1 0) t)",
    "(CopyBulk.XOR g s 16) (CommitGroup.BULK) (WaitGroups.BULK.READ 1) (WaitGroups.BULK 0)",
    "(Fence.PROXY) (Fence.PROXY.SHARED) (Fence.PROXY.GLOBAL)",
    "(Fence.WGMMA) (WGMMA sums (- (matrix t)) (matrix t transposed) (keep (> v 1))) (CommitGroup.WGMMA)",
    "(WGMMA sums held (- (matrix t))) (WGMMA held (matrix q) (matrix q)) (WaitGroups.WGMMA 1)",
    "(WGMMA.SAT whole (matrix i) (matrix u))",
    "(SetRegisters.DEC 40) (SetRegisters.INC 48)",
    "(ClusterBarrier) (ClusterBarrier.ARRIVE.RELAXED) (ClusterBarrier.WAIT.UNALIGNED)",
    "(Store (peer s 1) v) (Load v (peer s 0)) (Atomic.ADD.CLUSTER v (peer s 1) 1)",
    "(Load.ACQUIRE v g) (Load.RELAXED.BLOCK v s) (Load.VOLATILE v g) (Store.RELEASE.CLUSTER g v) (Store.VOLATILE s v)",
    "(Atomic.ADD.ACQUIRE v g 1) (Atomic.OR.RELEASE _ g 1) (Atomic.CAS.ACQ_REL.BLOCK v s 0 1)",
    "(Fence) (Fence.ACQ_REL.BLOCK) (Fence.CLUSTER) (Fence.ACQUIRE) (Fence.RELEASE.CLUSTER)",
    "(Store g v) (GridBarrier) (For (k 0 3) (GridBarrier))",
]


def kernel(program):
    return hopper.kernel_of(f"(kernel k (target sm_90a) {CLAUSES} (program {REGISTERS} {program}))")


def gist(part):
    """Without registers, whose names change. PTX has a block's own shared memory as part of its cluster's."""
    match part:
        case ir.Reg() | ir.Const() | ir.Param() | ir.Special():
            return part.bits
        case ir.Place():
            return part.space.replace("cluster", "shared")
        case ir.Box():
            return part.map.box, part.map.swizzle, part.map.type
        case ir.Factor():
            return replace(part, values=gist(part.values))
    return [gist(item) for item in part] if isinstance(part, tuple) else part


def effects(kernel):
    found = (s for s in ir.walk(kernel.body) if not isinstance(s, ir.Assign | ir.Block | ir.Loop | ir.Jump))
    kept = (s for s in found if not isinstance(s, ir.Require | ir.Exit) and getattr(s, "space", "") != "local")
    return [(type(s), {f.name: gist(getattr(s, f.name)) for f in fields(s) if not f.kw_only}) for s in kept]


@pytest.mark.parametrize("program", PROGRAMS)
def test_what_is_emitted_reads_back(program, monkeypatch):
    monkeypatch.setattr("certify.front.toolchain.toolkit.ptxas_path", lambda: None)
    written = kernel(program)
    (back,) = read(emit_ptx(written), CONTRACT)
    assert effects(back) == effects(written)
    assert back.contract.cluster == (2, 1, 1)


def assembled(kernel, folder):
    (folder / "k.ptx").write_text(emit_ptx(kernel))
    done = subprocess.run(["ptxas", "-v", "-arch", kernel.target, "k.ptx"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.nvcc
@pytest.mark.parametrize("program", PROGRAMS)
def test_ptxas_takes_it(program, tmp_path):
    assert "Compiling entry function 'k'" in assembled(kernel(program), tmp_path)


@pytest.mark.nvcc
def test_ptxas_keeps_products_in_flight_and_starts_with_the_registers_of_the_proof(tmp_path):
    for own in load(DATA / "hopper.sm86"):
        said = assembled(own, tmp_path)
        assert "Performance Loss" not in said
        assert own.registers is None or f"Used {own.registers} registers" in said


def test_ptx_for_an_older_target_is_refused():
    with pytest.raises(InputError, match="`wgmma` is not available on sm_90"):
        emit_ptx(replace(kernel("(Fence.WGMMA)"), target="sm_90"))


@pytest.mark.parametrize(
    ("program", "name"),
    [
        ("(Setup b 1)", "an mbarrier"),
        ("(CopyBulk g s 16)", "a bulk copy"),
        ("(CommitGroup.WGMMA)", "`wgmma`"),
        ("(Load.ACQUIRE v g)", "the order `acquire`"),
        ("(Atomic.ADD.RELEASE _ g 1)", "the order `release`"),
        ("(Fence.CLUSTER)", "a fence for the cluster"),
        ("(GridBarrier)", "a barrier of the grid"),
        ("", "a tensor map"),
    ],
)
def test_machine_code_is_refused_by_name(program, name):
    with pytest.raises(InputError, match=f"no machine code for .*{name}"):
        compile_kernel(kernel(program))
