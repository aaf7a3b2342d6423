"""The operators give what PyTorch gives: on the simulator, and on a GPU with its own kernels or the older ones."""

import math
from functools import partial

import numpy as np
import pytest
from support.operators import AMPERE, HOPPER, simulate, use

import certify
from certify import InputError, ops
from certify.ops import _operators
from certify.ops._variants import Gpu

torch = pytest.importorskip("torch")
F = torch.nn.functional
f16, bf16, f32 = torch.float16, torch.bfloat16, torch.float32
PEERS = {"softmax": F.softmax, "rms_norm": F.rms_norm, "linear": F.linear, "attention": F.scaled_dot_product_attention}
TOLERANCES = {f16: 3e-3, bf16: 2e-2, f32: 2e-5}
ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("gpu", "gpu as sm_80")]


def maker(where, patch):
    """Gives a function that makes random tensors there."""
    torch.manual_seed(0)
    if where in ("hopper", "ampere"):
        simulate(patch, HOPPER if where == "hopper" else AMPERE)
    elif where == "gpu as sm_80":
        use(patch, Gpu(80, 108))
    return lambda *shape, dtype=bf16: torch.randn(shape, dtype=dtype, device="cuda" if "gpu" in where else "cpu")


@pytest.fixture(params=["hopper", "ampere", *ON_GPU])
def anywhere(request, monkeypatch):
    return maker(request.param, monkeypatch)


@pytest.fixture(params=["hopper", ON_GPU[0]])
def randn(request, monkeypatch):
    return maker(request.param, monkeypatch)


@pytest.fixture(params=ON_GPU)
def on_gpu(request, monkeypatch):
    return maker(request.param, monkeypatch)


def assert_close(got, wanted, dtype):
    assert got.shape == wanted.shape
    typical = torch.maximum(wanted.square().mean(), wanted.square().mean(-1, keepdim=True)).sqrt()
    slack = TOLERANCES[dtype] * (wanted.abs() + typical) + torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    assert ((got - wanted).abs() <= slack).all()


def widened(args):
    return [arg.detach().double().requires_grad_(arg.requires_grad) if torch.is_tensor(arg) else arg for arg in args]


def assert_matches(name, *args, **kwargs):
    got = getattr(ops, name)(*args, **kwargs)
    assert got.dtype == args[0].dtype
    assert got.is_contiguous()
    assert_close(got, PEERS[name](*widened(args), **kwargs), got.dtype)


def assert_rows_match(x):
    assert_matches("softmax", x, -1)
    assert_matches("rms_norm", x, x.shape[-1:], torch.randn(x.shape[-1] + 1).to(x)[1:], 1e-5)


VIEWS = {
    "dense": lambda x: x,
    "rows": lambda x: x[1:, 1:],
    "aligned columns": lambda x: x[..., 8:32],
    "odd columns": lambda x: x[..., 3:],
    "shifted columns": lambda x: x[..., 1:33],
    "every other column": lambda x: x[..., ::2],
    "transposed": lambda x: x.transpose(0, 2),
    "repeated rows": lambda x: x[0, :1].expand(4, -1),
    "repeated columns": lambda x: x[..., :1].expand(-1, -1, 16),
    "one row": lambda x: x[1, 2],
    "one column": lambda x: x[..., 5:6],
    "no rows": lambda x: x[:, :0],
    "no columns": lambda x: x[..., :0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_view_is_taken(view, randn):
    x = VIEWS[view](randn(3, 4, 40))
    assert_rows_match(x)
    assert_matches("linear", x, randn(16, x.shape[-1]), randn(16))
    w = VIEWS[view](randn(3, 4, 40))
    w = w[0] if w.ndim == 3 else w
    assert_matches("linear", randn(2, w.shape[-1]), w)


def test_an_aligned_slice_is_read_where_it_lies(monkeypatch):
    launches, x = simulate(monkeypatch, HOPPER), torch.randn(9, 40).bfloat16()[1:, 8:32]
    ops.softmax(x), ops.linear(x, x)
    qkv = torch.randn(1, 5, 3, 2, 64).bfloat16()
    ops.attention(*[qkv[:, :, part].transpose(1, 2) for part in range(3)])
    assert [arguments["x"].data_ptr() for _, arguments in launches[:2]] == [x.data_ptr()] * 2
    assert launches[2][1]["k"].data_ptr() == qkv[:, :, 1].data_ptr()


@pytest.mark.parametrize("dtype", [f16, f32])
@pytest.mark.parametrize("cols", [1, 33, 72, 514, 1027, 1032, 2049, 16392])
def test_rows_of_each_kind(cols, dtype, anywhere):
    assert_rows_match(anywhere(9 if cols < 2000 else 2, cols, dtype=dtype))


@pytest.mark.parametrize("dim", [0, 1, -2, 2])
def test_softmax_along_any_axis(dim, randn):
    assert_matches("softmax", randn(3, 5, 8), dim)


def test_softmax_of_a_number_and_into_another_type(randn):
    assert_matches("softmax", randn(), 0)
    x = randn(2, 8)
    for got in (ops.softmax(x, -1, dtype=f32), ops.softmax(x, -1, f32)):
        assert_close(got, x.double().softmax(-1), f32)


def test_softmax_of_masked_and_huge_scores(randn):
    x = randn(3, 40, dtype=f32) * 1e30
    x[0, 1:], x[1, :39] = -math.inf, -math.inf
    assert_matches("softmax", x, -1)


def test_rms_norm_over_several_axes_and_with_weights_of_any_type(randn):
    x = randn(3, 4, 6)
    assert_matches("rms_norm", x, (4, 6), randn(6, 4).T, 1e-5)
    assert_matches("rms_norm", x, (6,), randn(6, dtype=f32), 1e-5)
    assert_close(ops.rms_norm(x * 1e-3, 6), F.rms_norm(x * 1e-3, (6,)).double(), bf16)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 13, 5), (17, 72, 200), (130, 264, 72)])
def test_ragged_products(m, n, k, anywhere):
    assert_matches("linear", anywhere(m, k), anywhere(n, k), anywhere(n))


def test_a_product_with_one_bias_for_all(randn):
    assert_matches("linear", randn(3, 8, dtype=f16), randn(5, 8, dtype=f16), randn(1, dtype=f16))
    assert_matches("linear", randn(3, 8), randn(5, 8), randn(1, 5))


ATTENTION = {
    "ragged": ((1, 2, 70, 64), (1, 2, 131, 64), {}),
    "causal": ((1, 1, 133, 128), (1, 1, 133, 128), {"is_causal": True}),
    "causal with fewer keys": ((1, 1, 20, 64), (1, 1, 9, 64), {"is_causal": True}),
    "grouped": ((1, 4, 5, 64), (1, 2, 7, 64), {"enable_gqa": True, "scale": 0.3}),
    "small heads, no batch": ((3, 20), (9, 20), {}),
    "broadcast": ((2, 1, 1, 3, 64), (2, 4, 64), {"scale": -0.1}),
    "no scale": ((1, 3, 72), (1, 4, 72), {"scale": 0.0}),
    "scale that f32 lacks": ((1, 3, 64), (1, 4, 64), {"scale": 1e-50}),
    "no queries": ((2, 2, 0, 64), (2, 2, 4, 64), {}),
    "no keys": ((2, 2, 3, 64), (2, 2, 0, 64), {}),
}


@pytest.mark.parametrize("case", ATTENTION)
def test_attention(case, anywhere):
    queries, keys, options = ATTENTION[case]
    assert_matches("attention", anywhere(*queries), anywhere(*keys), anywhere(*keys), **options)


def test_attention_to_huge_scores(anywhere):
    q, v = anywhere(1, 64, dtype=f16).fill_(20000), anywhere(1, 64, dtype=f16)
    assert_matches("attention", q, q, v)
    assert_matches("attention", *anywhere(3, 5, 64), scale=1e8)


def test_values_may_have_their_own_heads_and_size(randn):
    assert_matches("attention", randn(1, 4, 3, 64), randn(1, 2, 5, 64), randn(1, 1, 5, 24), enable_gqa=True)


def test_what_one_launch_cannot_hold_is_cut_up(randn, monkeypatch):
    for limit in ("_MOST_ROWS", "_MOST_HEADS", "_MOST_BATCH"):
        monkeypatch.setattr(_operators, limit, 2)
    assert_rows_match(randn(5, 8))
    assert_matches("linear", randn(5, 8), randn(8, 8))
    assert_matches("attention", randn(1, 6, 2, 64), randn(1, 3, 2, 64), randn(1, 3, 2, 64), enable_gqa=True)
    assert_matches("attention", randn(3, 1, 64), randn(1, 2, 64), randn(1, 2, 64))


CALLS = {
    "softmax": lambda r: ((r(2, 3, 24), 1), {}),
    "rms_norm": lambda r: ((r(2, 3, 24), [24], r(24), 1e-5), {}),
    "linear": lambda r: ((r(2, 3, 24), r(16, 24), r(16)), {}),
    "attention": lambda r: (
        (r(1, 2, 5, 64), r(1, 1, 5, 64), r(1, 1, 5, 64), None, 0.0, True),
        {"scale": 0.2, "enable_gqa": True},
    ),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("view", ["dense", "odd columns", "transposed"])
def test_a_second_call_of_the_same_form_takes_its_own_arrays(name, view, randn):
    def viewed(*shape):
        """The same shape each time, laid out in another way."""
        if view == "transposed":
            return randn(*shape[::-1]).permute(*range(len(shape))[::-1])
        return randn(*shape[:-1], shape[-1] + 3)[..., 3:] if view == "odd columns" else randn(*shape)

    for make in (randn, viewed, viewed, randn):
        args, kwargs = CALLS[name](make)
        assert_matches(name, *args, **kwargs)


def test_arrays_that_were_one_at_first_may_differ_later(randn):
    q, k, v = randn(3, 2, 64)
    for scale in (0.1, 0.1, -0.1, -0.1):
        assert_matches("attention", q, q, q, scale=scale)
        assert_matches("attention", q, k, v, scale=scale)


def needing_gradients(name, randn):
    return CALLS[name](lambda *shape: randn(*shape, dtype=f16).requires_grad_())


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_gradients(name, compiled, randn):
    args, kwargs = needing_gradients(name, randn)
    function = getattr(ops, name)
    if compiled:
        function = torch.compile(function, fullgraph=True, backend="inductor" if args[0].is_cuda else "aot_eager")
    got, wanted = function(*args, **kwargs), PEERS[name](*(wide := widened(args)), **kwargs)
    got.backward(grad := torch.randn_like(got))
    wanted.backward(grad.double())
    for own, other in zip(
        [got, *(a.grad for a in args if torch.is_tensor(a))],
        [wanted, *(a.grad for a in wide if torch.is_tensor(a))],
        strict=True,
    ):
        assert_close(own, other, f16)


def test_gradients_where_arguments_are_left_out(randn):
    x = randn(2, 5, 64, dtype=f16).requires_grad_()
    w = randn(64, 64, dtype=f16) / 8
    h = ops.linear(ops.rms_norm(x, (64,)), w)
    with torch.autograd.graph.save_on_cpu():
        ops.softmax(ops.attention(h, h, h))[..., 0].sum().backward()
    wide, w = widened([x, w])
    h = F.linear(F.rms_norm(wide, (64,)), w)
    F.scaled_dot_product_attention(h, h, h).softmax(-1)[..., 0].sum().backward()
    assert_close(x.grad, wide.grad, bf16)


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name, randn):
    results = torch.library.opcheck(getattr(torch.ops.certify, name).default, *needing_gradients(name, randn))
    assert set(results.values()) == {"SUCCESS"}


def test_a_tangent_is_not_dropped(randn):
    x = randn(2, 8)
    with pytest.raises(InputError, match="forward mode"):
        torch.func.jvp(ops.softmax, (x,), (x,))


def zeros(*shape, dtype=f16):
    return torch.zeros(shape, dtype=dtype)


REFUSED = {
    "run on the GPU": lambda: ops.softmax(zeros(2)),
    "but was given numpy.ndarray": lambda: ops.softmax(np.zeros(2)),
    "torch.Tensor and builtins.list": lambda: ops.linear(zeros(2), [1, 2]),
    "holds float64": lambda: ops.softmax(zeros(2, dtype=torch.float64)),
    "dim=2 is no axis": lambda: ops.softmax(zeros(2, 2), 2),
    "must be an integer": lambda: ops.softmax(zeros(2), None),
    "may have 1048576 rows": lambda: ops.linear(zeros(1), zeros(1 + 2**20, 1)),
    "must end in": lambda: ops.rms_norm(zeros(2, 3), (2,)),
    "`weight` must have the shape": lambda: ops.rms_norm(zeros(2, 3), (3,), zeros(2)),
    "holds f32, and must hold one of f16, bf16": lambda: ops.linear(zeros(2, dtype=f32), zeros(2, 2, dtype=f32)),
    "but `weight` holds bf16": lambda: ops.linear(zeros(2), zeros(2, 2, dtype=bf16)),
    "they are .2. and .2, 3.": lambda: ops.linear(zeros(2), zeros(2, 3)),
    "`bias` must have": lambda: ops.linear(zeros(2), zeros(3, 2), zeros(2)),
    "no kernel for `attn_mask`": lambda: ops.attention(*[zeros(2, 2)] * 4),
    "or `dropout_p`": lambda: ops.attention(*[zeros(2, 2)] * 3, dropout_p=0.1),
    "largest head size is 128": lambda: ops.attention(*[zeros(2, 256)] * 3),
    "need `enable_gqa`": lambda: ops.attention(zeros(4, 2, 8), *[zeros(2, 2, 8)] * 2),
    "must divide": lambda: ops.attention(zeros(4, 2, 8), *[zeros(3, 2, 8)] * 2, enable_gqa=True),
    "length of the values": lambda: ops.attention(zeros(2, 8), zeros(2, 8), zeros(3, 8)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_arguments_are_refused(message):
    with pytest.raises(InputError, match=message):
        REFUSED[message]()


@pytest.mark.parametrize("dtype", [f16, bf16, f32])
def test_rows_of_every_length_on_a_gpu(dtype, on_gpu):
    for bits in range(5, 20):
        for cols in ((1 << bits) - 8, (1 << bits) - 6, (1 << bits) - 3):
            assert_rows_match(on_gpu(9, cols, dtype=dtype))
            assert_rows_match(on_gpu(9, cols * 3 // 32 * 8, dtype=dtype)[1:])
            assert_rows_match(on_gpu(9, cols, dtype=dtype)[:, 1:])


@pytest.mark.parametrize("dtype", [f16, bf16])
def test_large_ragged_products_on_a_gpu(dtype, on_gpu):
    random, randn = np.random.default_rng(0), partial(on_gpu, dtype=dtype)
    for m in (1, 7, 19, 33, 77, 101, 128, 333, 1023, 2500):
        for _ in range(3):
            n, k = (int(2 ** random.uniform(8, 14.5)) for _ in range(2))
            assert_matches("linear", randn(m, k), randn(n, k) / 8, randn(n))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("head", [64, 128])
@pytest.mark.parametrize("dtype", [f16, bf16])
def test_long_ragged_attention_on_a_gpu(dtype, head, causal, on_gpu):
    for queries, keys in ((1, 3001), (1000, 777), (4099, 4099)):
        q, k, v = (on_gpu(2, *own, head, dtype=dtype).transpose(1, 2) for own in ((queries, 4), (keys, 2), (keys, 2)))
        assert_matches("attention", q, k, v, is_causal=causal, enable_gqa=True)
        assert_matches("attention", q, k[:1, :1], v[:1, :1], is_causal=causal)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_a_cuda_graph_replays_on_new_cells(name, monkeypatch):
    args, kwargs = CALLS[name](maker("gpu", monkeypatch))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = getattr(ops, name)(*args, **kwargs)
    args[0].normal_()
    graph.replay()
    assert_close(got, PEERS[name](*widened(args), **kwargs), bf16)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_cupy_arrays_give_the_same(name, monkeypatch):
    import cupy

    args, kwargs = CALLS[name](partial(maker("gpu", monkeypatch), dtype=f16))
    arrays = [cupy.asarray(arg) if torch.is_tensor(arg) else arg for arg in args]
    got = getattr(ops, name)(arrays[0][::-1, :, ::-1], *arrays[1:], **kwargs)
    assert np.array_equal(got.get(), getattr(ops, name)(args[0].flip(0, 2), *args[1:], **kwargs).cpu().numpy())


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [f16, f32])
@pytest.mark.parametrize("name", CALLS)
def test_autocast_converts_as_for_pytorch(name, dtype, monkeypatch):
    args, kwargs = CALLS[name](partial(maker("gpu", monkeypatch), dtype=dtype))
    with torch.autocast("cuda", bf16):
        assert getattr(ops, name)(*args, **kwargs).dtype == PEERS[name](*args, **kwargs).dtype
        assert ops.softmax(args[0], -1, dtype=f16).dtype == f16
        with pytest.raises(InputError, match="float64"):
            getattr(ops, name)(*widened(args), **kwargs)


@pytest.mark.gpu
def test_a_loaded_kernel_takes_a_slice_and_drops_no_gradient():
    kernel, x = certify.load("softmax.sm86"), torch.randn(5, 33, device="cuda", requires_grad=True)
    with torch.no_grad():
        assert_close(kernel(x[1:]), x[1:].double().softmax(-1), f32)
    with pytest.raises(InputError, match="`x` needs a gradient"):
        kernel(x[1:])
