"""Runs the matrix products and every tensor-core form against NumPy, on the simulator and on a GPU."""

from pathlib import Path

import numpy as np
import pytest

from certify import programs
from certify.api.checks.machine_code import assembled
from certify.front.loader import LoadOptions, load
from certify.runtime.device import gpu_arch
from certify.runtime.launch import compare, execute

LIBRARY = Path(programs.__file__).parent
WMMA_SHAPES = [(16, 16, 16), (32, 8, 16), (8, 32, 16)]
ON_A_GPU = [pytest.param(way, marks=pytest.mark.gpu) for way in ("gpu", "gpu sass")]
large = pytest.mark.parametrize("run", ["cpu", *ON_A_GPU], indirect=True)


@pytest.fixture(params=["cpu", "cpu sass", *ON_A_GPU])
def run(request, tmp_path):
    """By way of `sass`, the simulator runs what the bytes of our own machine code say."""
    device, _, via = request.param.partition(" ")

    def launch(source, constants=None, **arguments):
        path = LIBRARY / f"{source}.sm86"
        if source.startswith("("):
            (path := tmp_path / "k.sm86").write_text(source)
        (kernel,) = load(path, LoadOptions(values=constants or {}, arch=gpu_arch() if device == "gpu" else None))
        outputs = execute(assembled(kernel)[1] if via else kernel, arguments, device)
        assert compare(kernel, arguments, outputs) == []
        (output,) = outputs.values()
        return output

    return launch


def halves(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(np.float16) for shape in shapes]


def wholes(*shapes):
    """Small enough for every product and sum to be exact in every type."""
    random = np.random.default_rng(0)
    return [random.integers(-3, 4, shape).astype(np.float32) for shape in shapes]


def typed(values, type_):
    if type_ == "bf16":
        return (np.ascontiguousarray(values).view(np.uint32) >> 16).astype(np.uint16)
    return np.ascontiguousarray(values, {"f16": np.float16, "f32": np.float32}[type_])


@pytest.mark.parametrize(
    ("name", "left", "right", "product"),
    [
        ("half2_2x1x1", (2,), (), "ti,t->ti"),
        ("half2_1x2x1", (), (2,), "t,tj->tj"),
        ("half2_2x2x1_row", (2,), (2,), "ti,tj->tij"),
        ("half2_2x2x1_col", (2,), (2,), "ti,tj->tji"),
    ],
)
def test_a_half2_product_is_rounded_once(run, name, left, right, product):
    a, b, c = halves((300, *left), (300, *right), (300, *left, *right))
    exact = np.einsum(product, a.astype(np.float64), b.astype(np.float64)) + c
    np.testing.assert_array_equal(run(name, a=a, b=b, c=c, n=300), exact.astype(np.float16))


@large
@pytest.mark.parametrize(
    ("m", "n", "k", "vector", "beta"),
    [(1, 1, 1, 0, 2.0), (33, 65, 31, 0, -1.0), (31, 63, 64, 0, 0.0), (5, 70, 97, 0, 0.5), (33, 68, 72, 1, 0.5),
     (1, 4, 8, 1, 0.0)],
)  # fmt: skip
def test_hgemm(run, m, n, k, vector, beta):
    pad = 8 if vector else 3
    a, b, c = (whole[:, :-pad] for whole in halves((m, k + pad), (k, n + pad), (m, n + pad)))
    sizes = {"m": m, "n": n, "k": k, "lda": k + pad, "ldb": n + pad, "ldc": n + pad}
    expected = 0.75 * (a.astype(np.float64) @ b) + beta * c.astype(np.float64)
    result = run("hgemm_32x64x32", {"VECTOR": vector}, a=a, b=b, c=c, alpha=0.75, beta=beta, **sizes)
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-4)


@large
@pytest.mark.parametrize(
    ("name", "m", "n", "k"),
    [("wmma_matmul", 1, 1, 1), ("wmma_matmul", 65, 130, 35), ("mma_matmul", 1, 8, 8), ("mma_matmul", 67, 136, 56)],
)
def test_a_product_on_tensor_cores(run, name, m, n, k):
    a, b = halves((m, k), (k, n))
    np.testing.assert_allclose(run(name, a=a, b=b, m=m, n=n, k=k), a.astype(np.float64) @ b, rtol=1e-4, atol=1e-4)


@large
@pytest.mark.parametrize(
    ("name", "constants", "m", "n", "k"),
    [
        ("matmul_thin", {}, 1, 8, 8),
        *(("matmul_thin", {"TAIL": tail}, 17, 40, 904) for tail in range(3)),
        *(("matmul_thin", {"TAIL": tail, "WARPS_K": 4, "STAGES": 3}, 5, 24, 392) for tail in range(3)),
        ("matmul_square", {}, 131, 264, 168),
    ],
    ids=str,
)
def test_a_pipelined_product(run, name, constants, m, n, k):
    """The long ones go round the ring and end within a stage. With four warps along k, a step is held over."""
    a, b = wholes((m, k), (k, n))
    c = run(name, constants, a=typed(a, "f16"), b=typed(b, "f16"), m=m, n=n, k=k)
    np.testing.assert_array_equal(c, typed(a @ b, "f16"))


@pytest.mark.parametrize("shape", WMMA_SHAPES, ids=str)
@pytest.mark.parametrize(
    ("factor", "total", "layouts"),
    [("f16", "f32", "row col row"), ("f16", "f16", "col row col"), ("bf16", "f32", "col col col")],
)
def test_wmma_in_every_shape_type_and_layout(run, shape, factor, total, layouts):
    (m, n, k), layouts, extents = shape, layouts.split(), "{} {} {}".format(*shape)
    a, b, c = wholes((m, k), (k, n), (m, n))
    stored = [x if layout == "row" else x.T for x, layout in zip((a, b, c), layouts, strict=True)]
    a_shape, b_shape, c_shape = ("{} {}".format(*x.shape) for x in stored)
    a_stride, b_stride, c_stride = (x.shape[1] for x in stored)
    source = f"""(kernel k (grid 1) (block 32)
      (in a ({factor} {a_shape})) (in b ({factor} {b_shape})) (inout c ({total} {c_shape}))
      (program
        (reg (fragment matrix_a {extents} {factor} {layouts[0]}_major) left)
        (reg (fragment matrix_b {extents} {factor} {layouts[1]}_major) right)
        (reg (fragment accumulator {extents} {total}) total)
        (LoadTile left a {a_stride}) (LoadTile right b {b_stride}) (LoadTile.{layouts[2]} total c {c_stride})
        (MMA total left right total)
        (StoreTile.{layouts[2]} c total {c_stride})))"""
    result = run(source, a=typed(stored[0], factor), b=typed(stored[1], factor), c=typed(stored[2], total))
    np.testing.assert_array_equal(result if layouts[2] == "row" else result.T, a @ b + c)


@pytest.mark.parametrize("k", [8, 16])
@pytest.mark.parametrize(("factor", "total"), [("f16", "f32"), ("f16", "f16"), ("bf16", "f32")])
def test_mma_has_the_lanes_of_the_manual(run, k, factor, total):
    a, b, c = wholes((16, k), (k, 8), (16, 8))
    pair = "(total h)" if total == "f16" else "(slice total (* h 2) 2)"
    source = f"""(kernel k (grid 1) (block 32)
      (in a ({factor} 16 {k})) (in b ({factor} 8 {k})) (inout c ({total} 16 8))
      (program
        (reg (fragment matrix_a 16 8 {k} {factor}) left)
        (reg (fragment matrix_b 16 8 {k} {factor}) right)
        (reg (fragment accumulator 16 8 {k} {total}) total)
        (macro (Pair matrix length h d)
          (at matrix (+ (* (+ (>> laneid 2) (* h 8)) length) (* (& laneid 3) 2) (* d 8))))
        (repeat (d {k // 8})
          (Load (right d) (Pair b {k} 0 d))
          (repeat (h 2) (Load (left (+ (* d 2) h)) (Pair a {k} h d))))
        (repeat (h 2) (Load {pair} (Pair c 8 h 0)))
        (MMA total left right total)
        (repeat (h 2) (Store (Pair c 8 h 0) {pair}))))"""
    result = run(source, a=typed(a, factor), b=typed(b.T, factor), c=typed(c, total))
    np.testing.assert_array_equal(result, a @ b + c)


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("suffix", ["", ".TRANS"])
def test_a_matrix_load_gathers_the_rows_that_the_lanes_name(run, count, suffix):
    (x,) = halves((32, 8))
    source = f"""(kernel k (grid 1) (block 32) (in x (f16 32 8)) (out y (f16 {count} 8 8)) (shared s (f16 32 8))
      (program
        (reg f16x2 (v {count}))
        (CopyAsync.CG (at s tid.x 0) (at x (* tid.x 8)) 16) (CommitGroup) (WaitGroups 0) (WarpBarrier)
        (LoadMatrix{suffix} v (at s (- 31 tid.x) 0))
        (repeat (j {count}) (Store (at y (* tid.x 2)) (v j) (* j 128)))))"""
    expected = x[::-1].reshape(4, 8, 8)[:count]
    np.testing.assert_array_equal(run(source, x=x), expected.transpose(0, 2, 1) if suffix else expected)


@pytest.mark.parametrize("size", [4, 8, 16])
def test_a_copy_reads_all_or_nothing(run, size):
    x = np.random.default_rng(0).integers(1, 256, (size + 1, size), np.uint8)
    result = run(copying(size, f"(if (< tid.x 3) {size} 0)"), x=x)
    np.testing.assert_array_equal(result, x * (np.arange(size + 1) < 3)[:, None])


@pytest.mark.parametrize("run", ["cpu", ON_A_GPU[0]], indirect=True)
@pytest.mark.parametrize("size", [4, 8, 16])
def test_a_copy_fills_with_zeros_what_it_does_not_read(run, size):
    x = np.random.default_rng(0).integers(1, 256, (size + 1, size), np.uint8)
    np.testing.assert_array_equal(run(copying(size, "tid.x"), x=x), np.tril(x, -1))


def copying(size, taken):
    return f"""(kernel k (grid 1) (block {size + 1})
      (in x (u8 {size + 1} {size})) (out y (u8 {size + 1} {size})) (shared s (u8 {size + 1} {size}))
      (program
        (reg u32 (v {size // 4}))
        (CopyAsync (at s tid.x 0) (at x (* tid.x {size})) {size} {taken}) (CommitGroup) (WaitGroups 0)
        (Load.RAW v (at s tid.x 0))
        (Store.RAW (at y (* tid.x {size})) v)))"""


def test_a_run_allows_for_rounded_weights_and_no_more():
    (kernel,) = load(LIBRARY / "operators/attention_mma.sm86", LoadOptions(values={"T": "f16", "HEAD": 64}))
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 40, 64)).astype(np.float16)
    strides = {f"{name}{axis}": stride for name in "qkv" for axis, stride in enumerate((0, 0, 64))}
    arguments = {"q": q, "k": k, "v": v, "scale": 0.125, **strides}
    arguments |= {"batch": 1, "heads": 1, "kv_heads": 1, "sharers": 1, "queries": 40, "keys": 40}
    (o,) = execute(kernel, arguments, "cpu").values()
    assert compare(kernel, arguments, {"o": o}) == []
    assert compare(kernel, arguments, {"o": o * np.float16(1.05)}) != []
