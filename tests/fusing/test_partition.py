"""What the partitioner makes of a function: its launches, precision, memory and planning work."""

import sys
from functools import partial
from math import inf

import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_bench.workloads import chains
from baracuda_core.api.precompile import rehearsal
from baracuda_core.ir import indexing
from fusing.random_graphs import Torch

ops = bc.ops
close = torch.testing.assert_close


def half(*shape):
    return bc.Spec(shape, "bfloat16")


def explained(function, *specs):
    return bc.fuse(function).explain(*specs, arch="sm_90a")


def kernels(launches):
    """A split reduction counts once."""
    return [name for name in launches if not name.startswith("reduce_partials")]


@pytest.fixture
def plans(monkeypatch):
    """The builder of each plan that `explain` makes."""
    made, blueprint = [], rehearsal.Blueprint

    def noted(*args, **kwargs):
        made.append((found := blueprint(*args, **kwargs)).builder)
        return found

    monkeypatch.setattr(rehearsal, "Blueprint", noted)
    return made


X, W, BATCH, PER_SAMPLE = half(4096, 1024), half(1024), half(8, 512, 1024), half(8, 1, 1024)
HEADS, ANGLES = [half(2, 512, 32, 128), half(2, 512, 8, 128), half(128), half(128)], (512, 64)
LOGITS, TOKENS = half(1024, 151936), partial(bc.Spec, dtype="int64")
# The inputs, those that are constants, and the kernels of each pass.
CHAINS = {
    chains.bias_gelu: ([X, W], [], 1, 1),
    chains.bias_dropout_add: ([X, X, W], [], 1, 1),
    chains.bert_output: ([X, X, W, W, W], [], 1, 2),
    chains.modulate: ([BATCH, PER_SAMPLE, PER_SAMPLE], [], 1, 2),
    chains.gate_residual: ([BATCH, BATCH, PER_SAMPLE], [], 1, 1),
    chains.gated_norm: ([X, X, W], [], 1, 2),
    chains.offset_norm: ([X, X, W], [], 1, 2),
    chains.sandwich_norm: ([X, X, W, W], [], 1, 2),
    chains.qk_norm_rope: (HEADS, [bc.Spec(ANGLES) for _ in range(2)], 2, 4),
    chains.qk_norm_cat: (HEADS, [bc.Spec((512, 1, 64)) for _ in range(2)], 2, 4),
    chains.norm_to_fp8: ([X, X, W], [], 1, 2),
    chains.token_log_probabilities: ([LOGITS], [TOKENS((1024, 1))], 1, 1),
    chains.capped_cross_entropy: ([LOGITS], [TOKENS((1024,))], 2, 1),
    chains.diffusion_loss: ([BATCH], [half(8, 512, 1024), half(8, 1, 1)], 1, 1),
    chains.masked_softmax: ([BATCH], [bc.Spec((8, 1, 1024), "bool")], 1, 1),
    chains.clamped_swiglu: ([X], [], 1, 1),
}


@pytest.mark.parametrize("chain", CHAINS, ids=lambda chain: chain.__name__)
def test_launches_of_a_chain(chain):
    inputs, constants, *counts = CHAINS[chain]
    report = explained(lambda *xs: chain(ops, *xs, *constants), *map(bc.Spec.copied, inputs))
    assert [len(kernels(report.launches)), len(kernels(report.backward_launches))] == counts


def test_reductions_of_unrelated_tensors_meet_where_they_are_read():
    report = explained(lambda x, y: x.sum(-1) / y.sum(-1), X, half(*X.shape))
    assert len(report.launches) == 1


def test_what_an_opaque_op_read_is_not_computed_again():
    report = explained(lambda x: ops.cumprod(ops.gelu(x), -1), X)
    assert not any("gelu" in n.replace("gelu_backward", "") for n in report.backward_launches)


def _codes(x):
    return (x * 4).round().clamp(-128, 127).to(torch.int8)


# Ours and the reference.
LOOPS = {
    "flip": (lambda x: bt.flip(x, [0, 1]), lambda x: x.flip(0, 1)),
    "tril": (bt.tril, torch.tril),
    "tile": (lambda x: bt.tile(x, (2, 3)), lambda x: x.tile(2, 3)),
    "repeat": (
        lambda x: bt.repeat_interleave(x, 2, 1, output_size=32),
        lambda x: x.repeat_interleave(2, 1),
    ),
    "one_hot": (lambda x: bt.one_hot((x > 0).long(), 3), lambda x: F.one_hot((x > 0).long(), 3)),
    "linspace": (
        lambda x: x * bt.linspace(0, 2, 16, device=x.device),
        lambda x: x * torch.linspace(0, 2, 16, device=x.device),
    ),
    "quantize": (lambda x: bt.quantize_per_tensor(x, 0.25), _codes),
    "dequantize": (
        lambda x: bt.dequantize_per_tensor(bt.quantize_per_tensor(x, 0.25), 0.25),
        lambda x: _codes(x) / 4,
    ),
    "fake_quantize": (
        lambda x: bt.fake_quantize_per_tensor_affine(x, 0.25, 0, -4, 3),
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.25, 0, -4, 3),
    ),
    "fp8_dequantize": (
        lambda x: bt.fp8_dequantize(x.to(torch.float8_e4m3fn), 0.5, dtype=torch.float32),
        lambda x: x.to(torch.float8_e4m3fn).float() / 2,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_an_op_made_of_loops_joins_its_neighbours(name, device):
    ours, reference = LOOPS[name]
    f, x = bt.fuse(lambda x: ours(x * 2) + 1), torch.randn(6, 16, device=device)
    close(f(x), reference(x * 2) + 1)
    assert len(f.explain(x, arch="sm_90a").launches) == 1


@pytest.mark.parametrize(
    "draw",
    [bt.uniform, partial(bt.normal, 1.0, 2.0), bt.exponential, partial(bt.randint, 100)],
    ids=["uniform", "normal", "exponential", "randint"],
)
def test_a_fused_draw_is_the_plain_one(draw, device):
    def f(x, key):
        return (x * draw((6, 16), device=x.device, generator=key)).T + 1

    x, key = torch.randn(6, 16, device=device), torch.arange(4, dtype=torch.int32, device=device)
    close(bt.fuse(f)(x, key), f(x, key))
    assert len(bt.fuse(f).explain(x, key, arch="sm_90a").launches) == 1


def _small(device):
    """What bfloat16 loses when it is added to 256."""
    return torch.rand(40, 64, device=device).bfloat16()


def test_intermediates_keep_float32(device):
    x = _small(device).clamp(min=2**-7)
    assert torch.equal(bt.fuse(lambda x: x + 256 - 256)(x), x)


def test_a_conversion_rounds(device):
    x = _small(device)
    found = bt.fuse(lambda x: (x.float() + 256).bfloat16() - 256)(x)
    assert torch.equal(found, x + 256 - 256)


@pytest.mark.parametrize("also", [lambda h: h, lambda h: bt.cumsum(h, 0)], ids=["output", "opaque"])
def test_a_stored_value_keeps_float32_for_later_kernels(device, also):
    """The statistics of a column take a kernel of their own."""

    def f(x):
        h = x + 8192
        return bt.softmax(h, 0) * bt.sum(h - 8192), also(h)

    x = _small(device)
    close(bt.fuse(f)(x)[0], (x.double().softmax(0) * x.double().sum()).bfloat16())


@pytest.mark.parametrize(
    "exponential",
    [
        lambda ops, x: ops.softmax(x, -1),
        lambda ops, x: ops.logsumexp(x, -1),
        lambda ops, x: ops.cross_entropy(x, torch.arange(40), reduction="none"),
    ],
    ids=["softmax", "logsumexp", "cross_entropy"],
)
def test_an_exponential_is_not_derived_from_a_rounded_output(exponential):
    x = _small("cpu").requires_grad_()
    f = bt.fuse(lambda x, mask: (exponential(bt, h := x + mask), h))
    y = f(x, torch.full_like(x, -9984))[0]
    grad = torch.randn_like(y)
    expected = torch.autograd.grad(exponential(Torch(True), x.double()), x, grad.double())
    close(torch.autograd.grad(y, x, grad), expected, atol=2e-4, rtol=2e-2)


@pytest.mark.parametrize(
    "extreme", [bt.amax, partial(bt.linalg_vector_norm, ord=inf)], ids=["amax", "norm"]
)
def test_an_extreme_is_looked_for_among_the_bits_that_it_came_from(extreme):
    """Another kernel might contract x * w + b otherwise, and so find no element that is equal."""
    x, w, b = (torch.randn(4, 8, requires_grad=True) for _ in range(3))
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        bt.fuse(lambda x, w, b: extreme(x * w + b, dim=1))(x, w, b)
    assert any(t.shape == x.shape and torch.equal(t, x * w + b) for t in kept)


@pytest.mark.parametrize("index", [-1, 5])
@pytest.mark.parametrize(
    "table",
    [
        lambda x: x,
        lambda x: bt.sin(x) + 1,
        lambda x: bt.softmax(x, 0),
        lambda x: x[:1].tile((5, 1)),
    ],
    ids=["given", "pointwise", "reduced", "broadcast"],
)
def test_a_bad_index_is_reported(table, index):
    f = bt.fuse(lambda x, i: bt.index_select(table(x), 0, i) * 2)
    with pytest.raises(IndexError, match=f"index {index}"):
        f(torch.randn(5, 8), torch.tensor([0, index]))


def test_an_empty_slice_with_a_step():
    assert bt.fuse(lambda x: (x * 2)[:, 1::2])(torch.ones(3, 1)).shape == (3, 0)


def test_only_wanted_gradients_are_computed():
    w = half(1024)
    report = explained(lambda x: ops.rms_norm(x, (1024,), ops.add(w, 1), 1e-6), X)
    assert len(report.backward_launches) == 1


def test_what_no_gradient_needs_may_be_changed():
    x, bias, gate = (torch.randn(4, 8) for _ in range(3))
    y = bt.fuse(lambda x, bias, gate: x * gate + bias)(h := x.requires_grad_() * 1, bias, gate)
    for tensor in h, bias, y:
        tensor += 1
    close(torch.autograd.grad(y.sum(), x)[0], gate)


def test_what_a_gradient_needs_is_guarded():
    x, gate = torch.randn(4, 8, requires_grad=True), torch.randn(4, 8)
    y = bt.fuse(lambda x, gate: x * gate + 1)(x, gate)
    gate += 1
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_workspace_is_shared_by_lifetime(plans):
    def f(x):
        for _ in range(20):
            x = ops.cumsum(ops.sin(x), -1)
        return x

    explained(f, X)
    assert 0 < plans[0].workspace_bytes < 2.1 * X.nbytes


def test_new_lengths_and_numbers_take_the_same_kernels(plans):
    def f(x, w, scale, eps):
        return ops.silu(ops.rms_norm(x * scale, (1024,), w, eps))

    def compiled(rows, *numbers):
        plans.clear()
        explained(f, half(rows, 1024), W, *numbers)
        return [step.kernel for plan in plans for step in plan.steps]

    assert compiled(4096, 0.5, 1e-6) == compiled(5003, 3.25, 1e-5) != []


def pointwise(xs, _):
    x = xs[0]
    for _ in xs:
        x = ops.tanh(x) * 1.5
    return x


def residual_norms(xs, weights):
    x = xs[0]
    for w in weights:
        x = x + ops.rms_norm(x, w.shape, w, 1e-6)
    return x


def wide_sum(xs, _):
    return sum(map(ops.sin, xs))


def wide_cat(xs, _):
    return ops.cat([ops.sin(x) + 1 for x in xs], 0) * 2


def calls_made(function, count):
    """Python calls, to trace and plan both passes of about `count` ops."""
    specs = [[half(*shape) for _ in range(count // 2)] for shape in ((64, 256), (256,))]
    indexing.locate.cache_clear()
    calls = 0

    def note(*_):
        nonlocal calls
        calls += 1

    previous = sys.gettrace()
    sys.settrace(note)
    try:
        explained(function, *specs)
    finally:
        sys.settrace(previous)
    return calls


@pytest.mark.parametrize("function", [pointwise, residual_norms, wide_sum, wide_cat])
def test_planning_is_linear(function):
    calls_made(function, 4)  # reads the registry
    assert calls_made(function, 1000) < 13 * calls_made(function, 100)
