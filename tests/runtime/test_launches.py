"""Launches: the arguments are held to the contract, and the simulator and a GPU take them alike."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from certify.diagnostics.errors import InputError
from certify.front.loader import load
from certify.runtime import device as gpu
from certify.runtime.admission import admit
from certify.runtime.arguments import infer_sizes, pack, random_arguments
from certify.runtime.launch import KernelFault, compare, execute
from certify.spec.ir import Argument, Native

on_both = pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])

SCALE = """
(in x (f32 n) {x}) (out y (f32 n) {y}) (scalar i32 n) (scalar f32 factor)
(requires (<= 1 n 1000)) (ensures (y i) (* (x i) factor))
(grid 1) (block n)
"""
SCALE_PROGRAM = "(Prologue 0 0) (Wide R10 R0 {step} x) (Load R12 R10 0) (FMUL R12 R12 factor) "
SCALE_PROGRAM += "(Wide R10 R0 {step} y) (Store R10 R12 0)"
LOOKUP = """
(in ids (i32 n) (values 0 vocab) distinct) (in table (bf16 vocab (* 2 width))) (inout sums (f32 (cdiv n 4)) zeroed)
(in bias (f32 n) (present (> n 4))) (scalar i32 n width) (scalar f16 gain) (size vocab)
(requires (<= 1 n vocab)) (grid (- n 1)) (block 32)
"""
X = np.arange(5, dtype=np.float32)


@pytest.fixture
def kernel(tmp_path):
    def read(clauses, program="(Exit)"):
        path = tmp_path / "k.sm86"
        path.write_text(f"(kernel k {clauses} (program {program}))")
        return load(path)[0]

    return read


@pytest.fixture
def scale(kernel):
    return lambda x="", y="", step=4: kernel(SCALE.format(x=x, y=y), SCALE_PROGRAM.format(step=step))


@on_both
def test_a_launch_gives_the_outputs_and_leaves_the_arguments_alone(scale, device):
    arguments = {"x": X[::-1], "y": np.zeros(5, np.float32), "n": 5, "factor": -0.5}
    outputs = execute(scale(), arguments, device)
    assert {name: array.tolist() for name, array in outputs.items()} == {"y": [-2, -1.5, -1, -0.5, 0]}
    assert not arguments["y"].any()
    assert compare(scale(), arguments, outputs) == []


@on_both
def test_views_are_laid_out_by_their_strides(scale, device):
    spaced = scale("(strides 3) (align 4096)", "(strides 3)", step=12)
    assert execute(spaced, {"x": X, "n": 5, "factor": 2}, device)["y"].tolist() == [0, 2, 4, 6, 8]


@on_both
def test_an_inout_buffer_comes_back_and_a_null_one_does_not(kernel, device):
    clauses = "(inout x (f32 5)) (out y (f32 5) (present (> n 0))) (scalar i32 n) (grid 1) (block 5)"
    square = kernel(clauses, "(Prologue 0 0) (Wide R10 R0 4 x) (Load R12 R10 0) (FMUL R12 R12 R12) (Store R10 R12 0)")
    outputs = execute(square, {"x": X, "n": -1}, device)
    assert {name: array.tolist() for name, array in outputs.items()} == {"x": [0, 1, 4, 9, 16]}


def test_a_wrong_output_is_found_by_its_index(scale):
    (finding,) = compare(scale(), {"x": X, "n": 5, "factor": 1}, {"y": np.float32([0, 1, 2, 7, 4])})
    assert (finding.witness.buffer, finding.witness.index) == ("y", (3,))


def test_the_simulator_reports_a_fault(scale):
    with pytest.raises(KernelFault) as fault:
        execute(scale(step=8), {"x": X, "n": 5, "factor": 1}, "cpu")
    assert fault.value.findings[0].witness.buffer == "x"


def test_sizes_follow_from_shapes_only_where_one_value_fits(kernel):
    contract = kernel(LOOKUP).contract
    assert infer_sizes(contract, {"table": np.zeros((9, 6)), "n": 2}) == {"n": 2, "vocab": 9, "width": 3}
    assert infer_sizes(contract, {"sums": np.zeros(1)}) == {}
    with pytest.raises(InputError, match="does not allow n=10, vocab=9"):
        infer_sizes(contract, {"table": np.zeros((9, 6)), "ids": np.zeros(10)})


@pytest.mark.parametrize("n", [2, 9])
def test_random_arguments_meet_the_contract_and_repeat(kernel, n):
    lookup, sizes = kernel(LOOKUP), {"n": n, "vocab": 9, "width": 3}
    first, again, other = (random_arguments(lookup.contract, sizes, {}, seed) for seed in (0, 0, 1))
    assert set(admit(lookup, first).buffers) == {"ids", "table", "sums"} | ({"bias"} if n > 4 else set())
    assert np.array_equal(first["table"], again["table"]) and not np.array_equal(first["table"], other["table"])


def test_an_input_too_large_for_memory_is_an_input_error(kernel):
    with pytest.raises(InputError, match="does not fit in this machine's memory"):
        random_arguments(kernel(LOOKUP).contract, {"n": 2, "vocab": 1 << 40, "width": 1 << 30}, {}, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"idz": 1}, "has no argument `idz`"),
        ({"gain": None}, "needs a value for `gain`"),
        ({"gain": "1"}, "`gain` must be a number"),
        ({"ids": None}, "needs an array for `ids`"),
        ({"n": 3.0}, "`n` must be an integer"),
        ({"width": 1 << 31}, "does not fit the parameter's type, i32"),
        ({"vocab": 2}, "does not allow n=3, vocab=2"),
        ({"width": -1}, "an extent or stride of `table` is -2"),
        ({"ids": [0, 1, 2]}, "must be a NumPy or CuPy array, not list"),
        ({"ids": np.int32([[0, 1, 2]])}, "has 1 dimension(s), but the array's shape is [1, 3]"),
        ({"ids": np.int32([0, 1])}, "but the array's is [2]"),
        ({"ids": np.int64([0, 1, 2])}, "holds i32, but the array holds int64"),
        ({"table": np.zeros((9, 6), np.float16)}, "holds bf16, but the array holds float16"),
        ({"ids": np.int32([0, 9, 2])}, "ids[1] is 9, outside the contract's 0..9"),
        ({"ids": np.int32([0, 1, -1])}, "ids[2] is -1"),
        ({"ids": np.int32([4, 1, 4])}, "ids[0] and ids[2] are both 4"),
        ({"sums": np.float32([-0.0])}, "must be zeroed, but sums[0] is -0.0"),
        ({"bias": X[:3]}, "`bias` is a null pointer"),
        ({"n": 1, "ids": np.int32([0])}, "grid.x is 0"),
    ],
)
def test_arguments_outside_the_contract_are_refused(kernel, changes, message):
    lookup = kernel(LOOKUP)
    arguments = random_arguments(lookup.contract, {"n": 3, "vocab": 9, "width": 3}, {}, 0) | changes
    with pytest.raises(InputError, match=re.escape(message)):
        execute(lookup, {name: value for name, value in arguments.items() if value is not None}, "cpu")


def test_cells_that_share_an_address_must_be_equal(scale):
    broadcast = scale("(strides 0)")
    assert admit(broadcast, {"x": np.ones(5, np.float32), "n": 5, "factor": 1}).block == (5, 1, 1)
    with pytest.raises(InputError, match="put cells at one address"):
        admit(broadcast, {"x": X, "n": 5, "factor": 1})


def test_shared_memory_past_48_kib_needs_the_opt_in(kernel):
    clauses = "(scalar i32 n) (grid 1) (block 1) (shared tile (u8 n) dynamic)"
    assert admit(kernel(f"{clauses} (large-shared)"), {"n": 99 << 10}).shared == 99 << 10
    with pytest.raises(InputError, match="from 0 to 49152"):
        admit(kernel(clauses), {"n": 49153})


@pytest.mark.parametrize(("value", "bits"), [(-0.0, 0x8000), (65520, 0x7C00), (-np.inf, 0xFC00), (np.nan, 0x7FFF)])
def test_a_float_scalar_is_rounded_to_its_type(kernel, value, bits):
    assert admit(kernel("(scalar f16 gain) (grid 1) (block 1)"), {"gain": value}).scalars == {"gain": bits}


def test_a_struct_is_packed_by_its_offsets(scale):
    arguments = (Argument(16, (("n", 0), ("x", 8))), Argument(4))
    assert pack(scale().contract, arguments, {"n": -2, "x": 0x100}) == [
        bytes.fromhex("feffffff 00000000 0001000000000000"), bytes(4),
    ]  # fmt: skip


def test_without_cupy_the_gpu_says_what_is_missing(scale, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("certify.runtime.launch.gpu_problem", gpu.gpu_problem.__wrapped__)
    with pytest.raises(InputError, match="needs CuPy"):
        execute(scale(), {"x": X, "n": 5, "factor": 1}, "gpu")


def test_the_runtime_does_not_import_z3():
    code = "import sys, certify.runtime.launch, certify.runtime.arguments, certify.machine.run, certify.emit.ptx\n"
    assert subprocess.run([sys.executable, "-c", code + "sys.exit('z3' in sys.modules)"]).returncode == 0


@pytest.mark.gpu
def test_cupy_arrays_are_used_where_they_lie(scale):
    import cupy

    x, y = cupy.asarray(X), cupy.zeros(5, np.float32)
    assert execute(scale(), {"x": x, "y": y, "n": 5, "factor": 3}, "gpu")["y"] is y
    assert y.tolist() == [0, 3, 6, 9, 12]


@pytest.mark.gpu
def test_cupy_arrays_must_lie_as_the_contract_says(scale):
    import cupy

    cells = cupy.zeros(128, np.float32)
    for x, message in ((cells[1:6], "aligned to 256 bytes"), (cells[:10:2], "strides"), (cells[64:69], "overlap")):
        with pytest.raises(InputError, match=message):
            execute(scale(), {"x": x, "y": cells[64:69], "n": 5, "factor": 1}, "gpu")


NATIVE = """.version 7.8
.target sm_75
.address_size 64
.const .align 4 .b8 table[4];
.visible .entry original(.param .u32 unused, .param .align 8 .b8 pair[16]) {
    .reg .f32 %f<2>;
    .reg .b64 %y;
    ld.param.f32 %f0, [pair];
    ld.param.u64 %y, [pair+8];
    ld.const.f32 %f1, [table];
    add.f32 %f0, %f0, %f1;
    st.global.f32 [%y], %f0;
    ret;
}
"""


@pytest.mark.gpu
def test_a_gpu_runs_the_text_that_a_kernel_was_read_from(scale):
    native = Native(NATIVE, "original", (Argument(4), Argument(16, (("factor", 0), ("y", 8)))), (("x", "table"),))
    arguments = {"x": X[3:4], "n": 1, "factor": 10}
    assert execute(replace(scale("(align 4)"), native=native), arguments, "gpu")["y"].tolist() == [13]
    with pytest.raises(InputError, match="driver refused"):
        execute(replace(scale(), native=replace(native, text=NATIVE.replace("add", "sum"))), arguments, "gpu")


@pytest.mark.gpu
def test_a_trap_on_the_gpu_is_reported_as_a_fault(tmp_path):
    """In a process of its own, since CUDA is unusable after it."""
    path = tmp_path / "k.sm86"
    path.write_text("(kernel k (out y (f32 1)) (grid 1) (block 2) (program (Assert (== tid.x 0))))")
    command = [sys.executable, "-m", "certify", "run", path, "--device", "gpu", "--unchecked"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"NO_COLOR": "1"})
    assert done.returncode == 1, done.stderr
    assert "the GPU stopped the kernel" in done.stdout


@pytest.mark.parametrize(
    ("rows", "cols", "message"),
    [(2, 6, "multiples of 16 bytes below 2^40, but one is 24"), (2, 0, "one has 0"), (3, 8, "the cluster's 2")],
)
def test_a_launch_needs_a_map_that_can_be_made_and_whole_clusters(kernel, rows, cols, message):
    own = kernel("(target sm_90) (size r c) (out y (f32 r c) (tensormap 1 4)) (grid r) (block 1) (cluster 2)")
    assert admit(own, {"r": 2, "c": 8}).grid == (2, 1, 1)
    with pytest.raises(InputError, match=re.escape(message)):
        admit(own, {"r": rows, "c": cols})
