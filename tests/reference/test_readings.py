"""Each formula that is read from a PyTorch function gives what PyTorch itself computes, cell by cell.

A row of a table has the shapes of the arguments x, y, z, w and v (see `tensors`), and then Python.
"""

import math
from functools import partial

import pytest

torch = pytest.importorskip("torch")

from support import readings  # noqa: E402
from support.readings import assert_agrees, captured, tensors  # noqa: E402

from certify.capture import decompositions  # noqa: E402
from certify.reference import products  # noqa: E402
from certify.reference.readings import READINGS  # noqa: E402

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::UserWarning")]
NAMES = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "aten": torch.ops.aten, "math": math}
NAMES |= {"inf": math.inf, "BOTH": (False, True)}


def function(shapes, code):
    """Of statements with `;` between them, of which the last gives the result."""
    *statements, result = code.split("; ")
    lines = [f"def own({', '.join('xyzwv'[: len(shapes.split())])}):", *statements, f"return {result}"]
    exec("\n    ".join(lines), names := dict(NAMES))
    return names["own"]


def rows(table):
    return [tuple(part.strip() for part in line.split(" | ")) for line in table.strip().splitlines()]


def each(names, table):
    return pytest.mark.parametrize(names, rows(table), ids=[" ".join(row) for row in rows(table)])


def check(shapes, code, layouts=False):
    own, args = function(shapes, code), tensors(shapes)
    assert_agrees(assembly := captured(own, args), own, args, layouts)
    return assembly


PLAINEST = """
    neg abs | 3x4 u:5 c:300 | -x, x.abs(), -y, z.abs()
    exp tanh erf sin cos tan | 3x4 l:5 | x.exp(), x.tanh(), x.erf(), x.sin(), x.cos(), (x / 9).tan(), y.tanh()
    log sqrt rsqrt reciprocal | +3x4 i:+5 | x.log(), x.sqrt(), x.rsqrt(), x.reciprocal(), y.sqrt(), y.reciprocal()
    log1p log2 log10 | +3x4 | x.log1p(), x.log2(), x.log10()
    sigmoid exp2 expm1 erfc | 3x4 b:5 | x.sigmoid(), x.exp2(), x.expm1(), x.erfc(), y.sigmoid()
    sinh cosh asinh | 3x4 | x.sinh(), x.cosh(), x.asinh()
    acosh atanh hypot | +3x4 4 | (x + 1).acosh(), (1 / (x + 1)).atanh(), x.hypot(y)
    add sub | 3x4 4 | x + y, x - 2, x.add(y, alpha=-3), x.sub(y, alpha=0.5), x + True
    rsub | 3x4 4 | 2 - x, torch.rsub(x, y, alpha=3)
    mul | 3x4 3x1 b:3x4 b:4 | x * y, x * 1, x * 0, x * z, z * w, z * 1, z * 2.5
    div | 3x4 +4 | x / y, x / 3, x.div(y, rounding_mode="floor"), x.div(y, rounding_mode="trunc")
    div | l:40 l:+40 | x / y, x.div(-y, rounding_mode="trunc"), x.div(y, rounding_mode="trunc")
    floor_divide | l:40 l:+40 9 | x // y, x // -y, x // 3, z // 0.75
    remainder | l:40 l:+40 9 | x % y, x % -y, 7 % y, z % 0.75, z % -0.75
    fmod | l:40 l:+40 9 | x.fmod(y), x.fmod(-3), z.fmod(0.75), z.fmod(-0.75)
    pow | +3x4 | x**0, x**1, x**0.5, x**-0.5, x**2.5, x**-3, x**0.3, x**-0.75, 2**x, 0.5**x
    pow | 3x4 i:9 | x**2, x**3.0, x**-1, y**3, y**8, y**2.0
    softplus | 40 | F.softplus(x), F.softplus(x, 2, 1), F.softplus(x, -1, 3), F.softplus(x * 9)
    sign | 9 l:40 u:9 | x.sign(), y.sign(), z.sign()
    floor ceil trunc | 20 l:5 | x.floor(), x.ceil(), x.trunc(), y.floor()
    round | 20 l:20 | x.round(), y.round()
    relu clamp | 3x4 4 3x1 | x.relu(), x.clamp(-1, 1), x.clamp(1, -1), x.clamp(max=0), x.clamp(y, z), x.clamp(-inf, inf)
    clamp_min clamp_max | 3x4 l:9 | x.clamp_min(0.5), x.clamp_max(0.5), y.clamp_min(2), y.clamp(0.5)
    maximum minimum | 3x4 l:4 | x.maximum(y), x.minimum(y), torch.max(x, y), torch.min(x, y)
    where | b:3x4 4 l:3x1 | torch.where(x, y, z), torch.where(x, 1.5, y), torch.where(x, 1, 0), torch.where(x, x, ~x)
    masked_fill | 3x4 b:4 f: | x.masked_fill(y, -inf), x.masked_fill(y, z), x.int().masked_fill(y, 2.7)
    lt le gt ge eq ne | 3<20 3<20 | x < y, x <= y, x > y, x >= y, x == y, x != y, x < 1.5, x == True
    lt le gt ge eq ne | 20 l:20 | x < y, x <= 0.5, x > 1, x >= y, x == x, x != 0
    logical_and logical_or | 2<20 b:20 | x.logical_and(y), x.logical_or(y), x.float().logical_and(y)
    logical_xor logical_not | 3<20 b:20 | x.logical_xor(y), x.logical_not(), y.logical_not()
    bitwise_and bitwise_or bitwise_xor bitwise_not | c:20 u:20 | x & y, x.bitwise_or(y), x ^ 5, ~x, ~y
    bitwise_and bitwise_or bitwise_xor bitwise_not | b:20 b:20 | x & y, x.bitwise_or(y), x ^ y, ~x, x & True
    clone _to_copy | 3x4 l:9 | x.t().contiguous(), x.int(), x.long(), x.bool(), x.double(), y.byte(), y.float()
    prims.convert_element_type | 3x4 | torch.ops.prims.convert_element_type(x, torch.int32)
    lift_fresh_copy copy | 3x4 l:4 | aten.lift_fresh_copy(x.t()), aten.copy(x, y)
    zeros_like | l:3 | torch.zeros_like(x)
    zeros new_zeros zero | 3 | torch.zeros(2, device=x.device), x.new_zeros(2), x.zero_()
    ones ones_like new_ones | 3 | torch.ones(2, device=x.device), torch.ones_like(x, dtype=bool), x.new_ones(2, 2)
    full full_like new_full | l:3 | torch.full([2], 0.5, device=x.device), torch.full_like(x, 2.7), x.new_full([2], -3)
    fill scalar_tensor | 3 f: | x.clone().fill_(2), x.clone().fill_(y), torch.scalar_tensor(3, device=x.device)
    arange | 3 | [torch.arange(*own, device=x.device) for own in ([5], [2, 7], [9, 1, -3], [0.5, 2, 0.25])]
    sum | 2x3x4 | x.sum(), x.sum(1), x.sum((0, -1)), x.sum(-1, True), x.sum([]), x.sum(None, True), x[0, 0, 0].sum(0)
    sum | b:3x4 c:3x40 3x4 | x.sum(1), y.sum(1), y.sum(1, dtype=torch.int8), z.sum(dtype=torch.int32), z[:0].sum(0)
    mean | 2x3x4 l:5 | x.mean(), x.mean(1), x.mean((2, 0), True), x.mean(dtype=torch.double), y.mean(dtype=torch.float)
    amax amin | 2x3x4 l:3x4 | x.amax(), x.amax((0, 2)), x.amin(1, True), y.amax(0), y.amin(-1)
    max min | 2x3x4 3<4x9 | x.max(), x.min(), x.max(1), x.min(-1, True), y.max(1), y.min(1), aten.max.other(x, x[0])
    argmax argmin | 2x3x4 3<4x9 | x.argmax(), x.argmin(1), x.argmax(0, True), y.argmax(1)
    argmax argmin | 3<4x9 | x.t().argmin(), x[:1].argmax(0)
    any all | b:9x2 3<9x2 u:2x2 | x.any(), x.any(1), x.all(1, True), y.all(1), y.any((0, 1)), z.all(0), x[:0].all()
    cumsum | 3x4 b:9 f: | x.cumsum(0), x.cumsum(-1), y.cumsum(0), z.cumsum(0), x.cumsum(1, dtype=torch.int32)
    mm mv dot | 3x4 4x5 4 | x @ y, x @ z, z @ z, y.t() @ x.t(), x[:, :1] @ y[:1]
    bmm | 2x3x4 2x4x5 c:1x2x9 | x.bmm(y), z.bmm(z.mT)
    convolution | 2x3x5x6 4x3x2x3 | F.conv2d(x, y)
    max_pool2d_with_indices | 2x2x5x6 | F.max_pool2d(x, 2)
    max_pool3d_with_indices | 1x2x4x5x6 | F.max_pool3d(x, 2)
    avg_pool2d avg_pool3d | 1x2x4x5x6 | F.avg_pool2d(x[0], 2), F.avg_pool3d(x, 2)
    _adaptive_avg_pool2d | 2x5x6 | F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_avg_pool2d(x, (7, 4))
    _adaptive_avg_pool3d | 1x2x4x5x6 | F.adaptive_avg_pool3d(x, (2, 3, 4))
    adaptive_max_pool2d adaptive_max_pool3d | 2x4x5x6 | F.adaptive_max_pool2d(x, (3, 4)), F.adaptive_max_pool3d(x, 2)
    cat | 2x3 2x1 l:2x2 0 | torch.cat([x, y, z], -1), torch.cat([w, x, x[:0], x]), torch.cat([x > 0, z > 0], 1)
    constant_pad_nd | 3x4 | F.pad(x, (1, 2)), F.pad(x, (0, 1, 2, 0), value=-3)
    constant_pad_nd | 3x4 | F.pad(x, (-1, 2, 1, -2)), F.pad(x, (0, -1))
    flip roll | 2x3x4 | x.flip(0), x.flip(-1, 1), x.roll(1, -1), x.roll((-5, 1, 1), (1, 2, 2))
    tril triu | 2x3x4 | x.tril(), x.tril(-1), x.triu(), x.triu(2), (x > 0).tril(1)
    gather | 3x4 3<2x3 | x.gather(0, y), x.gather(-1, y), x.t().gather(1, y.t())
    index_select | 3x4 3<5 3< | x.index_select(0, y), x.index_select(-1, y), x.index_select(1, z)
    embedding | 5x3 5<2x4 | F.embedding(y, x), F.embedding(y[0], x, padding_idx=1)
    index | 3x4x5 3<2 3<4x1 | x[y], x[:, y], x[y - 3], x[y, z], x[:, y, z], x[y, :, z], x[..., y], x[1, y]
    _unsafe_index | 3x4 3<5 | aten._unsafe_index(x, [None, y])
"""


@each("names, shapes, code", PLAINEST)
def test_a_reading_gives_what_pytorch_computes(names, shapes, code):
    assert set(names.split()) <= readings.operations(check(shapes, code))


def test_no_reading_is_left_untested():
    assert {name for names, _, _ in rows(PLAINEST) for name in names.split()} == READINGS.keys()


RULES = """
    _softmax.default | 2x3x4 f: | x.softmax(1), x.softmax(-1, torch.double), y.softmax(0)
    _softmax.default | 3x4 | x.masked_fill(torch.ones_like(x).triu(1).bool(), -inf).softmax(-1)
    _log_softmax.default | 2x3x4 | x.log_softmax(0), x.log_softmax(-1)
    logsumexp.default | 2x3x4 3<4 | x.logsumexp(1), x.logsumexp((0, 2), True), y.logsumexp(0)
    logcumsumexp.default | 3x4 | x.logcumsumexp(0), x.logcumsumexp(-1)
    var.correction | 2x3x4 | x.var(), x.var(1), x.var((0, 2), False, True), x.var(-1, correction=1.5), x.std(1)
    var.correction | 2x3 | x.var(0, correction=2), x.var(0, correction=3), x[:1].var(0)
    var_mean.correction | 2x3x4 | torch.var_mean(x), torch.var_mean(x, (1, 2), keepdim=True), torch.std_mean(x, 0)
    convolution.default | 2x3x5 4x3x2 8 | F.conv1d(x, y, z[::2])
    xlogy.Tensor | 3<20 +20 | x.xlogy(y), x.xlogy(y * x)
    addbmm.default | 5 2x3x4 2x4x5 | x.addbmm(y, z), x.addbmm(y, z, beta=0, alpha=2), x.addbmm(y, z, beta=3)
"""


@each("name, shapes, code", RULES)
def test_a_rule_of_our_own_gives_what_pytorch_computes(name, shapes, code, monkeypatch):
    (operation,) = (own for own in decompositions._OWN if str(own) == f"aten.{name}")
    rule, results = decompositions.own_rule(operation), []
    monkeypatch.setitem(decompositions._OWN, operation, lambda *a, **k: results.append(rule(*a, **k)) or results[-1])
    check(shapes, code)
    assert any(own is not NotImplemented for own in results)


def test_no_rule_is_left_untested():
    assert {f"aten.{name}" for name, _, _ in rows(RULES)} == set(map(str, decompositions._OWN))


VIEWS = """
    2x3x4 | x.view(6, 4) + 1, x.view(4, 6).t() + 1, x.permute(2, 0, 1).reshape(8, 3), x.flatten(1).sum(1)
    2x3x4 | x[1], x[:, 1:], x[..., ::3] * 2, x[:, -1, 1::2].exp(), x[1, 2, 3] + 1, x[:, None, :2].squeeze(1) + 1
    3x1 1x4 f: | x + y, x * z, x.expand(2, 3, 4).sum(0), y.expand(3, 4).reshape(2, 6), x.repeat(2, 3), y.tile(2)
    4x6 | x.diagonal(1) + 1, x.unfold(1, 3, 2).sum(-1), x.as_strided((3, 3), (2, 5), 1) + 1, x.narrow(1, 2, 3) + 1
    4x6 | [a * b for a, b in [x.chunk(2, 1)]], x.split([1, 3])[1] + 1, torch.stack(x.unbind(), 1), x.roll(2, 0)
    2x8x2x3 | F.pixel_shuffle(x, 2), x.repeat_interleave(2, 1), x.movedim(1, -1).flatten(), x.mT.rot90(1, (2, 3))
    1x2x4x5 | [F.pad(x, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate", "circular")]
    3 | x * torch.tensor([1.0, 2, 3], device=x.device), x + torch.tensor(0.5), torch.eye(3, device=x.device) @ x
    3x2 | x + torch.arange(6.0).view(2, 3).t().to(x.device), x.new_tensor([[2, 2]]) * x
"""
CHANGES = """
    3x4 4 | x.add_(y).mul_(2).relu_().clamp_(max=3).sub_(1).div_(y).neg_()
    3x4 4 | a = x + 1; b = a * 2; a += y; a, b
    3x4 4 | a = x.clone(); b = a.t(); a[1] = y; a[:, ::2] *= 3; a[2, 3] = 7; a, b
    3x4 | x[1:, 1:3].sigmoid_(); x.sum(0)
    4x6 | a = x.view(6, 4).clone(); a[1] = 0; a
    4x6 | a = x.view(-1).clone(); a[3:9] = 0; a
    4x4 | a = x.clone(); a.diagonal().zero_(); a[0:0] = 5; a, x.diagonal_scatter(x[0, :3], 1)
    4x6 | x[:, :3] += x[:, 3:]; x[::2] = x[1::2]; x.mul_(x)
    3x4 l:4 | a = torch.empty_like(x); a[:1] = y; a[1:] = x[:2]; a
    3x4 l:3x4 | x.t().copy_(y.t()), y.copy_(x + 0.5)
    3x4 b:4 | x.masked_fill_(y, 2).tril_().cumsum_(1).pow_(2).addcmul_(x + 1, x + 2, value=0.5).lerp_(x + 1, 0.3)
    3x4 3x4 | x.gt_(y), F.leaky_relu(y, 0.2, inplace=True)
    3x4 | a = x.clone(); a.t_(); a.unsqueeze_(0); a + 1
    3x4 4 | a = x.new_empty(0); torch.add(x, y, out=a); a
    3x4 4x5 | a = x.new_zeros(5, 3); torch.mm(x, y, out=a.t()); a
    3x4 | a = x.new_zeros(2, 3); torch.sum(x, 1, out=a[1]); torch.exp(x, out=x); a
    c:20 c:20 | torch.add(x, y, out=x.new_empty(20, dtype=torch.int32))
    3x4 | torch.max(x, 1, out=(x.new_empty(3), x.new_empty(3, dtype=torch.long)))
"""
INTEGERS = """
    u:40 c:40 | x + x, x - 200, x * x, y * 3, x + y, x < y, x.maximum(y), x // 7, y.sum(), x / 2
    u:400 | x == -1, x < 300, x > -3, x // 259, x % 259, torch.full_like(x, -1)
    c:40 l:+ | a = y + 256; x < a, x // a, x % a, x.maximum(a), torch.where(x > 0, x, a), x + a
    i:9 | x * 2**30, (x * 2**30) // 3, x.long() * 2**30, (x * 50).to(torch.int8), x.bool(), x.to(torch.int16) ** 4
    b:20 b:20 | x.float() - y.int(), x == y, x < y, x + 1, x.sum(), torch.where(x, y, 2), x.long().cumsum(0)
    3 | torch.arange(250, 255, dtype=torch.uint8, device=x.device) + 3, torch.arange(3, device=x.device) * x
    h:3x4 d:4 | x + y, x * 0.1, x.float().sum(1).half(), x.softmax(1), x.bfloat16().relu(), y.float()
    5<6 | F.one_hot(x, 5)
"""
ACTIVATIONS = """
    40 | F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.logsigmoid(x), F.glu(x), F.softsign(x)
    40 | F.hardswish(x), F.hardsigmoid(x), F.hardtanh(x, -0.5, 2), F.relu6(x * 3), F.threshold(x, 0.5, -2)
    40 | F.elu(x), F.elu(x, 0.3), F.selu(x), F.celu(x, 2), F.leaky_relu(x, 0.1), F.leaky_relu(x, 3)
    40 | F.hardshrink(x), F.softshrink(x), F.tanhshrink(x), F.softmin(x, 0), F.dropout(x, 0.5, False), x.frac()
    2x3x4 3 | F.prelu(x, y), x.square(), x.sigmoid().logit(), x.logaddexp(x[0]), x.addcdiv(x, x[0], value=2)
"""
NORMS = """
    2x3x4 3x4 3x4 | F.layer_norm(x, (3, 4), y, z), F.layer_norm(x, (4,), eps=0.5), F.layer_norm(x, (4,), None, z[0])
    2x3x4 4 | F.rms_norm(x, (4,), y, 0.5), F.rms_norm(x, (3, 4))
    2x6x2x3 6 6 | F.group_norm(x, 2, y, z), F.group_norm(x, 6, eps=0.5), F.group_norm(x[..., 0, 0], 2, y)
    2x3x4 3 3 | F.instance_norm(x), F.instance_norm(x, weight=y, bias=z, eps=0.5)
    2x3x4 3 +3 | F.instance_norm(x, y, z, use_input_stats=False), F.instance_norm(x, y, z, momentum=0.3)
    4x3x2 3 +3 3 3 | F.batch_norm(x, y, z, w, v), F.batch_norm(x[..., 0], y, z, eps=0.5)
    4x3x2 3 3 | F.batch_norm(x, None, None, y, z, True), F.batch_norm(x[..., 0], None, None, training=True)
    2x3x4 | x.norm(), x.norm(1, 1), x.norm(3, (0, 2), True), x.norm(inf, 0), F.normalize(x), F.normalize(x, 1, -1)
    2x6x3 | F.local_response_norm(x, 3, 0.5), F.cosine_similarity(x, x.flip(0)), F.pairwise_distance(x[0], x[1])
"""
LOSSES = """
    3x4 3x4 | [F.mse_loss(x, y, reduction=own) for own in ("mean", "sum", "none")], F.l1_loss(x, y)
    3x4 3x4 | F.smooth_l1_loss(x, y, beta=2), F.huber_loss(x, y, delta=2), F.soft_margin_loss(x, y.sign())
    6x4 4<6 +4 | F.cross_entropy(x, y), F.cross_entropy(x, y, z, ignore_index=1), F.nll_loss(x, y, reduction="none")
    6x4 4<6 6x4 | F.cross_entropy(x, y, label_smoothing=0.2), F.cross_entropy(x, z.softmax(1), reduction="sum")
    2x4x3 4<2x3 | F.cross_entropy(x, y), F.cross_entropy(x, y.masked_fill(y == 0, -100))
    3x4 3x4 +4 | F.binary_cross_entropy_with_logits(x, y.sigmoid(), pos_weight=z)
    3x4 3x4 | F.binary_cross_entropy(x.sigmoid(), y.sigmoid()), F.kl_div(x, y.softmax(1), reduction="batchmean")
    3x4 3x4 3x4 | F.triplet_margin_loss(x, y, z), F.margin_ranking_loss(x, y, z.sign()), F.kl_div(x, y, log_target=True)
"""
PRODUCTS = """
    2x3x4 5x4 5 | F.linear(x, y, z), F.linear(x, y), F.linear(x[0, 0], y, z), F.linear(x.transpose(0, 1), y, z)
    2x1x3x4 3x4x2 4 | x @ y, x @ z, z @ y, x[0, 0] @ y, z.outer(z)
    3x5 3x4 4x5 | x.addmm(y, z, beta=2, alpha=-1), x[0].addmm(y, z, beta=0), x[:, 0].addmv(y, z[:, 0], alpha=2)
    2x3x4 2x4x5 5 | z.baddbmm(x, y, beta=0.5), torch.tensordot(x, y, ([0, 2], [0, 1]))
    2x3x4 4x5 | torch.einsum("bij,jk->kbi", x, y), torch.einsum("bij,bkj->bik", x, x), torch.einsum("ii", y[:, :4])
"""
CONVOLUTIONS = """
    2x4x9 6x2x3 6 | F.conv1d(x, y, z, 2, 2, 2, 2), F.conv1d(x[0], y, None, 1, "same", 1, 2)
    2x3x6x7 2x3x3x2 2 | F.conv2d(x, y, z, (2, 1), (1, 2), (1, 3)), F.conv2d(x, y, padding="same")
    1x4x5x5 8x1x3x3 | F.conv2d(x, y, padding=1, groups=4), F.conv2d(x[:, :1], y[..., :1, :1], stride=2)
    1x2x4x5x4 2x2x2x3x1 2 | F.conv3d(x, y, z, (1, 2, 3), (1, 1, 0))
    2x4x5 4x3x3 6 | F.conv_transpose1d(x, y, z, 3, 2, 1, 2, 2), F.conv_transpose1d(x, y)
    1x2x3x4 2x3x3x2 3 | F.conv_transpose2d(x, y, z, (2, 3), (1, 0), (1, 2)), F.conv_transpose2d(x, y, dilation=2)
    1x4x2x3x2 4x1x3x2x2 | F.conv_transpose3d(x, y, None, 2, 1, 1, 2)
"""
POOLS = """
    2x2x9 | F.max_pool1d(x, 3, 2, 1, 2), F.avg_pool1d(x, 4, 3, 1, True)
    2x2x9 | F.adaptive_avg_pool1d(x, 4), F.lp_pool1d(x, 2, 3), F.max_pool2d(x, 2, 1)
    1x2x6x7 | F.max_pool2d(x, 3, 2, 1, 1, True), F.max_pool2d(x, (2, 3), (3, 2), 0, (2, 1), True)
    1x2x6x7 | [F.avg_pool2d(x, 3, 2, pad, ceil, all_) for pad in (0, 1) for ceil in BOTH for all_ in BOTH]
    1x2x5x5 | F.avg_pool2d(x, 2, 2, 1, True), F.avg_pool2d(x, (2, 3), divisor_override=5), F.adaptive_avg_pool2d(x, 1)
    1x1x5x4x6 | F.max_pool3d(x, 3, 2, 1, ceil_mode=True), F.avg_pool3d(x, 3, 2, 1, True, False)
"""


@each("shapes, code", "\n".join(map(str.strip, (VIEWS, CHANGES, INTEGERS, ACTIVATIONS, NORMS, LOSSES, PRODUCTS))))
def test_a_composite_gives_what_pytorch_computes(shapes, code):
    check(shapes, code)


@each("shapes, code", CONVOLUTIONS + POOLS.lstrip())
def test_a_sliding_window_gives_what_pytorch_computes(shapes, code):
    check(shapes, code)


@each("shapes, code", CONVOLUTIONS + PRODUCTS.lstrip())
def test_the_shortcut_for_large_products_gives_what_pytorch_computes(shapes, code, monkeypatch):
    cells, taken = products.Products.cells, []
    monkeypatch.setattr(products, "_FEW_TERMS", 0)
    monkeypatch.setattr(products.Products, "cells", lambda *args: taken.append(cells(*args)) or taken[-1])
    check(shapes, code)
    assert taken and all(taken)


ATTENTION = """
    2x2x3x4 2x2x5x4 2x2x5x3 | x, y, z
    2x3x4 2x5x4 2x5x4 | x, y, z, is_causal=True, scale=0.3
    1x2x5x4 1x2x3x4 1x2x3x4 | x, y, z, is_causal=True
    1x4x3x4 1x2x3x4 1x2x3x4 | x, y, z, enable_gqa=True
    1x2x3x4 1x2x5x4 1x2x5x4 3x5 | x, y, z, w
    1x2x3x4 1x2x5x4 1x2x5x4 b:3x5 | x, y, z, w.tril(-1)
    1x2x3x4 1x2x5x4 1x2x5x4 b:3x5 | x, y, z, x.new_zeros(3, 5).masked_fill(~w.tril(-1), -inf)
"""


@each("shapes, arguments", ATTENTION)
def test_attention_gives_what_pytorch_computes(shapes, arguments):
    check(shapes, f"F.scaled_dot_product_attention({arguments})")


LAYERS = """
    4x3x2x2 | nn.BatchNorm2d(3)
    4x3 | nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, affine=False), nn.Mish())
    2x2x3x2x2 | nn.Sequential(nn.ConvTranspose3d(2, 4, 2, 2, 1), nn.BatchNorm3d(4), nn.MaxPool3d(2))
    2x2x4x4 | nn.Sequential(nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.Hardswish())
    2x3x4 | nn.InstanceNorm1d(3, affine=True, track_running_stats=True)
    2x3x4 | nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu")
"""


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@each("shapes, code", LAYERS)
def test_a_module_gives_what_pytorch_computes(shapes, code, training):
    module, args = eval(code, NAMES).train(training), tensors(shapes)
    random = torch.Generator().manual_seed(0)
    for tensor in (own for own in module.state_dict().values() if own.is_floating_point()):
        tensor.uniform_(0.2, 0.9, generator=random)
    assert_agrees(captured(module, args), module, args)


def test_batch_norm_moves_its_running_statistics_as_pytorch_does():
    check("4x3x2 3 +3", "a, b = y.clone(), z.clone(); F.batch_norm(x, a, b, training=True, momentum=0.3), a, b")


@each(
    "shapes, code",
    """
    2x4x5x3 | a = x.permute(0, 3, 1, 2); a + 1, a.clone(), a.double(), torch.cat([a, a]), F.max_pool2d(a, 2), a.sum(0)
    2x4x5x3 4x3x2x2 | F.conv2d(x.permute(0, 3, 1, 2), y), F.conv2d(x.permute(0, 3, 1, 2).contiguous(), y)
    2x3x4x5 4x2x2x3 | F.conv2d(x, y.permute(0, 3, 1, 2))
    2x5x3 3 +3 3 | F.batch_norm(x.mT, y, z, w, w), F.conv1d(x.mT, y.view(1, 3, 1)), x.mT.softmax(1)
    2x4x5x3 3 +3 3 | F.batch_norm(x.permute(0, 3, 1, 2), y, z, w, w)
    """,
)
def test_a_result_is_laid_out_as_pytorchs_is(shapes, code):
    check(shapes, code, layouts=True)


def test_attention_in_f32_is_laid_out_as_on_a_gpu():
    own = function("2x3x5x4", "F.scaled_dot_product_attention(x, x, x)")
    (result,) = captured(own, tensors("2x3x5x4")).expected
    assert result.strides == torch.empty(2, 5, 3, 4).transpose(1, 2).stride()


DYNAMIC = """
    3x4 4 | 5x7 7 | (x + y).t().reshape(-1), x[1:, ::2] * x.shape[1], x.flip(1), x / math.sqrt(2), x.argmax(1)
    3x4 3x5 | 6x2 6x3 | torch.cat([x, y], 1).softmax(1), F.pad(x, (1, y.shape[1])), x.roll(1, 1), x.var(1), x.mean()
    4x6 6 | 5x9 9 | a = x.clone(); a[1] = y; a[:, 2:] *= 2; a, a.cumsum(1).tril()
    2x3x4 5x4 5 | 3x2x6 4x6 4 | F.layer_norm(F.linear(x, y, z), z.shape, z, z)
    2x3x8x9 4x3x3x2 | 3x2x11x12 2x2x2x4 | F.max_pool2d(F.conv2d(x, y, None, 2, 1), 2)
    2x3x4 3x2x3 | 3x2x6 2x4x2 | F.conv_transpose1d(x, y, None, 2, 1)
    2x2x7x9 | 3x2x10x12 | F.avg_pool2d(x, 3, 2, 1, True, False), F.adaptive_avg_pool2d(x, (3, 2))
    2x3x4 2x5x4 | 3x4x6 3x2x6 | F.scaled_dot_product_attention(x, y, y)
    5x3 5<4 | 7x2 7<6 | x[y], x * torch.arange(x.shape[1], device=x.device), x.sum(0) * x.shape[0] ** -0.5
    3x4 3x5 | 6x7 6x2 | x[:, : x.shape[1] // 4] + y
"""


@each("seen, other, code", DYNAMIC)
def test_a_formula_with_dynamic_sizes_holds_at_other_sizes(seen, other, code):
    own = function(seen, code)
    assembly = captured(own, tensors(seen), dynamic=True)
    for shapes in (seen, other):
        assert_agrees(assembly, own, tensors(shapes))


@each(
    "shapes, code",
    """
    3x4 | x.sort(1).values
    3x4 | x.isnan()
    3x4 3x4 | x**y
    3x4 | x.round(decimals=1)
    3x4 | x.view(torch.int32) + 1
    3x4 | x.to(torch.float8_e4m3fn)
    b:4 b:4 | x + y
    3x4 | x * x.sum().item()
    3x4 | x[:, 1:] += x[:, :-1]; x
    3x4 | x[:, 1:] = x[:, :-1]; x
    4x4 4x4 | torch.mm(x, y, out=x)
    3x4 | torch.sum(x, 1, out=x.new_empty(3, dtype=torch.long))
    3x4 | torch.rand(3, 4, out=x)
    3 | torch.arange(0, 9, 1.5, dtype=torch.long, device=x.device)
    1x4x4 | F.max_pool2d(x, 2, return_indices=True)[1]
    """,
)
def test_what_a_formula_would_get_wrong_has_none(shapes, code):
    assert readings.unread(captured(function(shapes, code), tensors(shapes)))


def are_one_node(shapes, first, second, dynamic=False):
    return readings.are_one_node(*map(partial(function, shapes), (first, second)), tensors(shapes), dynamic)


@each(
    "shapes, first, same, other",
    """
    3x4 | x.sort(1).values | x.clone().sort(1).values | x.sort(1, True).values
    3x4 | x.half().frexp()[0] | x.half().frexp()[0] | x.half().frexp()[1].half()
    4x4 | x.exp() | x.clone().exp_() | x.t().exp()
    l:4 | (x * 2**62).float() | (x * 2**62).float() | x * 2.0**62
    3x4 | F.dropout(x) | F.dropout(x) | F.dropout(x); F.dropout(x)
    3x4 | torch.normal(x, 1.0) | torch.normal(x, 1.0) | x.clone().normal_()
    3x4 | torch.rand_like(x) | torch.rand_like(x) | torch.rand_like(x, generator=torch.Generator())
    3x4 | x + torch.tensor(1.0) | x + torch.ones(()) | x + torch.tensor(2.0)
    """,
)
def test_only_equal_operations_on_equal_nodes_are_one_node(shapes, first, same, other):
    assert are_one_node(shapes, first, same)
    assert not are_one_node(shapes, first, other)


@each(
    "first, second",
    """
    x * x.sum().item() | x * x.max().item()
    x * torch.tensor(x.sum().item()) | x * torch.tensor(x.max().item())
    x.sum().item() | x.max().item()
    (x * complex(x.dim(), 1)).abs() | (x * complex(x.dim(), 2)).abs()
    """,
)
def test_values_that_are_not_known_are_not_taken_for_equal(first, second):
    assert not are_one_node("3x4", first, second)


def test_floats_of_sizes_that_no_contract_can_state_are_told_apart():
    assert are_one_node("3x4", "x * x.shape[0] ** 0.3", "x * x.shape[0] ** 0.3", dynamic=True)
    assert not are_one_node("3x4", "x * x.shape[0] ** 0.3", "x * x.shape[0] ** 0.4", dynamic=True)


class Biased(torch.nn.Module):
    def __init__(self, is_own):
        super().__init__()
        self.bias, self.is_own = torch.nn.Parameter(torch.zeros(4)), is_own

    def forward(self, bias):
        return (self.bias if self.is_own else bias).exp()


def test_an_argument_is_not_the_parameter_of_the_same_name():
    assert readings.are_one_node(Biased(True), Biased(True), tensors("4"))
    assert not readings.are_one_node(Biased(True), Biased(False), tensors("4"))


def test_arguments_that_share_memory_see_each_others_changes():
    own, (whole,) = function("2x4 2x4", "x += 1; y * 2"), tensors("3x4")
    assembly = captured(own, args := [whole[:2], whole[1:]])
    assert_agrees(assembly, own, args)
