"""The PTX emitter: what its text says, what it refuses, and that ptxas takes it."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, probes
from support.ptx import contract, read

from certify.diagnostics.errors import InputError
from certify.emit.ptx import emit_ptx
from certify.front.loader import LoadOptions, load
from certify.runtime.launch import execute
from certify.spec import ir
from certify.spec.contract import Buffer, Contract, Scalar
from certify.spec.expr import Name, Number
from certify.spec.ops import Op
from certify.spec.span import Span
from certify.spec.types import BF16, F32, F64, I8, I32, U8, U32

PROGRAMS = ROOT / "programs"
ONES = (Number(1),) * 3
CONTRACT = Contract(ONES, ONES, (Buffer("x", "inout", F32, (Number(8),)), Scalar("n", I32)))
A, B, P = ir.Reg("a", 32), ir.Reg("b", 32), ir.Reg("p", 1)
HERE = Span("kernel.sm86", 7, text="  (Something)")


def emit(*body, name="k", contract=CONTRACT, **fields):
    return emit_ptx(ir.Kernel(name, contract, body, **fields))


def instructions(ptx):
    lines = (line.split("//")[0].strip() for line in ptx[ptx.rindex("\n{") :].splitlines())
    return [line for line in lines if re.match(r"[@$a-z]", line)]


def assemble(ptx, target, folder):
    (folder / "kernel.ptx").write_text(ptx)
    done = subprocess.run(["ptxas", "-arch", target, "kernel.ptx"], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stderr


def awkward():
    """Names that PTX forbids or that collide once they are cleaned, and text that is not ASCII."""
    names = ["tid", "%r1", "a-b", "a_b", "größe", "0"]
    moves = [ir.Assign(ir.Reg(name, 32), Op("mov", U32), (ir.Param("n", 32),)) for name in names]
    slotted = ir.Assign(ir.Reg("a_b", 32, (4,)), Op("mov", U32), (A,), span=Span("é.sm86", 1, text="; π\f*/"))
    return emit(*moves, slotted, name="2-d copy")


def test_every_instruction_names_its_source_line():
    path = PROGRAMS / "head_to_token.sm86"
    ptx, source = emit_ptx(*load(path)), path.read_text().splitlines()
    code = [line for line in ptx[ptx.rindex("\n{") :].splitlines() if re.match(r" +[@a-z]", line)]
    places = {line.split()[0]: re.search(r"// head_to_token\.sm86:(\d+)", line)[1] for line in code}
    assert "(Pack " in source[int(places["cvt.rn.f16x2.f32"]) - 1]
    assert "(Store " in source[int(places[next(p for p in places if p.startswith("st."))]) - 1]


def test_a_line_from_a_macro_names_its_call_too():
    assert "// kernel.sm86:7 via main.sm86:30 (Something)" in emit(
        ir.Fence(span=replace(HERE, via=Span("main.sm86", 30)))
    )


def test_float_arithmetic_names_its_rounding_so_that_nothing_is_fused():
    ptx = emit(ir.Assign(A, Op("mul", F32), (A, B)), ir.Assign(A, Op("add", F32), (A, ir.Const(0x3F800000, 32))))
    assert instructions(ptx)[:2] == ["mul.rn.f32 %r_a, %r_a, %r_b;", "add.rn.f32 %r_a, %r_a, 0f3F800000;"]


def test_a_guarded_statement_is_predicated():
    ptx = emit(ir.Assign(A, Op("add", U32), (A, B), guard=ir.Guard(P, negated=True)))
    assert instructions(ptx) == ["@!%p_p add.u32 %r_a, %r_a, %r_b;", "ret;"]


def test_an_expansion_sets_its_destination_last_and_under_the_guard():
    byte = ir.Reg("c", 8)
    *steps, last, _ = instructions(emit(ir.Assign(byte, Op("max", I8), (byte, ir.Const(3, 8)), guard=ir.Guard(P))))
    assert last.startswith("@%p_p mov.b16 %rs_c,")
    assert steps and not any(step.split()[1] == "%rs_c," for step in steps)


def test_a_jump_repeats_a_loop_and_leaves_a_block_of_the_same_name():
    inner = ir.Block("l", (ir.Jump("l", guard=ir.Guard(P)), ir.Fence()))
    assert instructions(emit(ir.Loop("l", (inner, ir.Jump("l"))))) == [
        "$L_l:", "@%p_p bra $L_l_end_2;", "fence.sc.gpu;", "$L_l_end_2:", "bra $L_l;", "ret;",
    ]  # fmt: skip


def test_registers_with_awkward_names_stay_apart():
    ptx = awkward()
    assert ptx.isascii()
    assert len({line.split()[1] for line in instructions(ptx) if line.startswith("mov")}) == 7


def test_ptxas_is_told_the_block_so_that_the_registers_fit():
    assert ".reqntid 1, 1, 1" in emit()
    assert ".maxntid 1024, 1, 1" in emit(contract=replace(CONTRACT, block=(Name("n"), *ONES[1:])))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (ir.Unmodelled("wgmma"), "`wgmma` is not modelled"),
        (ir.Assign(ir.Reg("d", 64), Op("sin", F64), (ir.Const(0, 64),)), "no instruction for `sin.f64`"),
        (ir.Atomic(None, "add", (ir.Const(1, 8),), U8, "global", ir.Param("x", 64)), "no atomic operation on u8"),
        (ir.Load((A, B, A), F32, "global", ir.Param("x", 64)), "no access of 12 bytes"),
        (ir.Assign(A, Op("mov", U32), (ir.Param("vocab", 32),)), "`vocab` is no argument"),
    ],
)
def test_what_ptx_cannot_say_is_refused_at_its_line(statement, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        emit(replace(statement, span=HERE))
    assert error.value.span == HERE


def test_an_old_target_refuses_bf16():
    half = ir.Reg("h", 16)
    with pytest.raises(InputError, match="sm_75 has no"):
        emit(ir.Assign(half, Op("add", BF16), (half, half)), target="sm_75")


def test_static_shared_memory_past_48_kib_is_refused():
    with pytest.raises(InputError, match="limited to 49152 bytes"):
        emit(arrays=(ir.Array("a", "shared", 40_000), ir.Array("b", "shared", 10_000)))


@pytest.mark.nvcc
def test_ptxas_takes_awkward_names(tmp_path):
    assert assemble(awkward(), "sm_86", tmp_path) == (0, "")


@pytest.mark.nvcc
@pytest.mark.parametrize("target", ["sm_86", "sm_90"])
@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.sm86")), ids=lambda path: path.stem)
def test_ptxas_takes_the_library(path, target, tmp_path):
    for kernel in load(path, LoadOptions(arch=target)):
        assert assemble(emit_ptx(kernel), target, tmp_path) == (0, "")


@pytest.mark.nvcc
@pytest.mark.parametrize("target", ["sm_86", "sm_90"])
def test_ptxas_takes_every_operation(target, tmp_path):
    kernels = [replace(group.kernel(target), name=f"k{n}") for n, group in enumerate(probes.suite().values())]
    header = ".address_size 64\n"
    first, *others = map(emit_ptx, kernels)
    assert assemble(first + "".join(ptx.split(header)[1] for ptx in others), target, tmp_path) == (0, "")


@pytest.mark.parametrize("divisor", [2, 3, 7, 12, 64, 641, 1 << 31, (1 << 31) + 1, (1 << 32) - 1])
def test_division_by_a_constant_is_exact_and_does_not_divide(divisor, tmp_path):
    (tmp_path / "k.sm86").write_text(
        "(kernel k (grid 1) (block 8) (in x (u32 8)) (out y (u32 16)) (program (reg u32 a b) (Load a (at x tid.x))"
        f"(IDIV.U32 b a {divisor}) (Store (at y tid.x) b) (IREM.U32 b a {divisor}) (Store (at y (+ tid.x 8)) b)))"
    )
    ptx, top = emit_ptx(load(tmp_path / "k.sm86")[0]), (1 << 32) // divisor * divisor
    assert not re.search(r"\b(div|rem)\.", "\n".join(instructions(ptx)))
    x = np.array([0, 1, divisor - 1, divisor, 1 << 31, top - 1, top % (1 << 32), (1 << 32) - 1], np.uint32)
    (kernel,) = read(ptx, contract({"x": "in u32[8]", "y": "out u32[2, 8]"}, block=8))
    assert execute(kernel, {"x": x}, "cpu")["y"].tolist() == [(x // divisor).tolist(), (x % divisor).tolist()]


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("operators/*.sm86")), ids=lambda path: path.stem)
def test_an_early_kernel_waits_before_it_touches_global_memory_or_ends(path):
    (kernel,) = load(path)
    before, wait, _ = "\n".join(instructions(emit_ptx(kernel, early=True))).partition("griddepcontrol.wait;")
    assert wait
    assert not re.search(r"\b(ld\.(?!param)|st\.|cp\.|atom|red\.|ret|exit)", before)
    assert set(re.findall(r"bra\S* (\S+);", before)) <= set(re.findall(r"^(\S+):", before, re.M))
    assert "griddepcontrol" not in emit_ptx(kernel)
