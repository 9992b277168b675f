"""Functions under `torch.compile(backend="baracuda")`, against their eager selves."""

import copy
import logging
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import _native
from baracuda_torch.compiler import executable, report, segments
from baracuda_torch.routing.calls import Declined
from references.networks import decoder, distance, loss_and_gradients, text

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
on_devices = pytest.mark.parametrize("backend", ["cpu", CUDA])
only_cuda = pytest.mark.parametrize("backend", [CUDA])


@pytest.fixture(autouse=True)
def graphs(monkeypatch, tmp_path):
    """The work of each graph that is lowered."""
    torch.compiler.reset()
    for counts in counters, report.served, report.left:
        counts.clear()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    made = []
    monkeypatch.setattr(
        executable, "scheduled", lambda x: made.append(segments.scheduled(x)) or made[-1]
    )
    return made


def compiled(function, **options):
    return torch.compile(function, backend="baracuda", **{"fullgraph": True, **options})


def outcome(function, inputs):
    """Results, gradients, and the inputs afterwards."""
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    results = tree_leaves(function(*inputs))
    ends = [y for y in results if torch.is_tensor(y) and y.requires_grad]
    draw = torch.Generator().manual_seed(0)
    cotangents = [torch.randn(y.shape, generator=draw).to(y) for y in ends]
    leaves = [x for x in inputs if x.requires_grad]
    grads = torch.autograd.grad(ends, leaves, cotangents, allow_unused=True) if ends else ()
    return results, grads, inputs


def assert_alike(function, *inputs, tolerance=1e-4, **options):
    found, expected = outcome(compiled(function, **options), inputs), outcome(function, inputs)
    assert_close(found, expected, rtol=tolerance, atol=tolerance)
    assert_close(found[0], expected[0], rtol=tolerance, atol=tolerance, check_stride=True)


def tensors(device, *shapes, dtype=torch.float32):
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def served(name):
    return report.served[f"baracuda.{name}.default"]


def block(x, w1, w2, b):
    h = F.layer_norm(x, x.shape[-1:], b, b)
    return x + (F.gelu(h @ w1).softmax(-1) @ w2).tanh()


def test_each_pass_is_one_plan(device, graphs):
    inputs = tensors(device, (2, 5, 8), (8, 16), (16, 8), (8,))
    assert_alike(block, *inputs)
    assert [[type(x) for x in work] for work in graphs] == [[segments.Segment]] * 2
    function = compiled(block)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        y = function(*inputs)
        torch.autograd.grad(y, inputs, y)
    called = {event.name for event in profile.events() if event.name.startswith("aten::")}
    assert called <= {"aten::as_strided", "aten::detach", "aten::empty_strided"}


@on_devices
def test_an_op_that_we_lack_runs_between_plans_and_is_reported(device, graphs, caplog):
    x = torch.randn(3, 4, device=device)
    with caplog.at_level(logging.WARNING, "baracuda"):
        assert_alike(lambda x: torch.special.i0e(x.T * 2).flatten() + 1, x)
    assert report.left["aten.special_i0e.default"] == 1
    assert "aten.special_i0e.default" in caplog.text
    assert [type(x) is segments.Segment for x in graphs[0]] == [True, False, True]


def assigned(x):
    y = x * 2
    y[1:, ::2] = x[:1, 1::2].exp()
    y[0, 1] = 3
    y[:, torch.tensor([5, -6], device=x.device)] += 1
    y.mT[2].mul_(0.5)
    return y


FUNCTIONS = {
    "slices": lambda x: (
        x[1:3, ::2] * x[-2:, 1::2],
        x[..., 7:] + 1,
        x[:, ::4].sin(),
        x[:, 5:2] * 2,
    ),
    "selections": lambda x: (x[-1] * x[0], *(y + 1 for y in x.unbind(2)), x.diagonal(1).exp()),
    "splits": lambda x: [y.cos() for y in (*x.split([2, 4], 1), *x.chunk(3, 0))],
    "views of a result": lambda x: ((y := x.exp()).mT, y[1], y.view(-1), y, y[:1].expand(3, 6, 4)),
    "views of the input": lambda x: (x.permute(2, 0, 1)[1:, :, ::2], x, x.detach(), x.sum()),
    "copies": lambda x: (x.clone(), x.mT.contiguous(), x.mT.clone(), x.mT.reshape(-1), x.double()),
    "strides": lambda x: x.mT.exp().as_strided((3, 5), (7, 2), 4) * 2,
    "bits": lambda x: x.detach().mT.floor().view(torch.int32) >> 23,
    "assignments": assigned,
    "indices": lambda x: (x[:, (i := x[0, 0].argsort()) - 4], x[i, :, i], x[:, i[:, None], i]),
    "extrema": lambda x: ((y := x * x.flip(0) + 1).amax(1), y.max(), y.min(0).values, y.topk(2)),
    "statistics": lambda x: (*torch.var_mean(x, (0, 2)), x.std(1), x.logsumexp(0), x.cumsum(1)),
    "factories": lambda x: (x.new_ones(3), torch.zeros_like(x.mT), x + torch.arange(4).to(x)),
    "broadcasts": lambda x: ((y := x[:, :1].expand(4, 6, 4)).exp(), (y / 3 * x).mean((1, 2))),
    "nothing": lambda x: (x[:0].sum(0), x[:, :0] @ x[0, :4], 3, None),
    "complex": lambda x: torch.fft.irfft(torch.fft.rfft(x).conj() * 2j),
    "our ops": lambda x: bt.fuse(lambda y: bt.silu_mul(y, y.sum(0)).softmax(1))(bt.cumsum(x, 0)),
    "a branch": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x * 2]) + 1,
}


@on_devices
@pytest.mark.parametrize("name", FUNCTIONS)
def test_same_as_eager(name, device):
    assert_alike(FUNCTIONS[name], *tensors(device, (4, 6, 4)))


@on_devices
def test_a_graph_can_be_retained(device):
    inputs = tensors(device, (2, 5, 8), (8, 16), (16, 8), (8,))
    expected, function = torch.autograd.grad(block(*inputs).sum(), inputs), compiled(block)
    function(*inputs).sum().backward()
    total = function(*inputs).sum()
    for _ in range(2):
        found = torch.autograd.grad(total, inputs, retain_graph=True)
        assert_close(found, expected, rtol=1e-4, atol=1e-4)


@on_devices
def test_a_plan_that_refuses_its_sizes_runs_op_by_op(device, monkeypatch):
    def refuse(*_):
        raise Declined

    monkeypatch.setattr(executable, "_recorded", refuse)
    with pytest.warns(UserWarning, match="one by one"):
        assert_alike(
            lambda x: (x.mT.exp().flatten(1) @ x.flatten(1).T).T, *tensors(device, (2, 3, 4))
        )


@on_devices
def test_results_share_memory_as_in_eager(device):
    def function(x):
        y = x + 1
        return x.clone(), x[1:], y, y[1:], x.to(x.dtype, copy=True), y.clone()

    x = torch.randn(3, 2, device=device)
    made = [y.untyped_storage().data_ptr() for y in (x, *compiled(function)(x))]
    assert [*map(made.index, made)] == [0, 1, 0, 3, 3, 5, 6]


@on_devices
def test_a_comparison_sees_rounded_values(device):
    def function(x):
        y = x * 1.37 + 0.1
        return (y >= y.topk(3).values[:, -1:]).sum(1), (y == y.amax(1, True)).sum(1), y.amax(1)

    (x,) = tensors(device, (64, 8), dtype=torch.bfloat16)
    (kept, peaks, _), (grad,), _ = outcome(compiled(function), [x])
    assert kept.min() == 3 and peaks.min() == 1
    assert grad.isfinite().all() and grad.any(1).all()


@on_devices
def test_new_sizes_compile_no_graph(device, graphs):
    def function(x, w):
        rows = x.flatten(0, 1)[1:] @ w
        return rows.view(len(rows), 2, -1).mean(0) / x.shape[1], torch.arange(x.shape[1]), len(rows)

    dynamic = compiled(function, dynamic=True)
    for batch, tokens in (2, 5), (3, 7), (6, 2):
        inputs = tensors(device, (batch, tokens, 8), (8, 4))
        assert_close(outcome(dynamic, inputs), outcome(function, inputs))
    assert len(graphs) == 2


@on_devices
def test_sizes_and_numbers_from_the_data(device):
    def function(x):
        return (x[x > 0].exp() * 2).sum() + x * x[0, 0].item(), x.nonzero() + 1

    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        assert_alike(function, torch.randn(4, 5, device=device))


@on_devices
def test_changing_floats(device):
    function, x = compiled(lambda x, rate: (x * rate).exp() + rate), torch.rand(3, device=device)
    for rate in 0.5, 0.25, 2.0, 3.0:
        assert_close(function(x, rate), (x * rate).exp() + rate)


@on_devices
def test_inputs_and_buffers_are_mutated(device):
    def function(x, state, other):
        before = state.exp() * x
        state.mul_(0.5).add_(x.detach())
        other[1:].copy_(state[:-1])
        return before + state

    assert_alike(function, *tensors(device, (4, 3)), *torch.randn(2, 4, 3, device=device))
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    plain, x = plain.to(device), tensors(device, (2, 3, 8, 8))
    ours = copy.deepcopy(plain)
    for training in True, True, False:
        found = outcome(compiled(ours.train(training)), x)
        assert_close(found, outcome(plain.train(training), x), rtol=1e-4, atol=1e-4)
        assert_close(ours.state_dict(), plain.state_dict())
    assert not report.left


@on_devices
def test_inputs_are_swapped(device):
    def function(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)

    assert_alike(function, *torch.randn(2, 3, device=device).unbind())


@on_devices
def test_a_cache_is_updated_in_place(device, graphs):
    def function(cache, position, row):
        old = cache.sum(1)
        cache.index_copy_(1, position, row * 2)
        return cache.sum(1) - 2 * old

    cache, row = torch.randn(2, 9, 4, device=device), torch.randn(2, 1, 4, device=device)
    assert_alike(function, cache, torch.tensor([5], device=device), row)
    alone = [str(x.step.target) for x in graphs[0] if type(x) is not segments.Segment]
    assert len(alone) == 1 and alone[0].startswith(("aten.index_put_", "aten.index_copy_"))


@on_devices
@pytest.mark.parametrize("way", ["plain", "autocast", "checkpoint", "dynamic"])
# The layers of `kernels` set a variable and restore it.
@torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True)
def test_llama(way, device):
    plain = decoder(device=device, use_cache=False)
    if way == "checkpoint":
        plain.gradient_checkpointing_enable()
    ours, exact = copy.deepcopy(plain), copy.deepcopy(plain).double()
    ours.compile(backend="baracuda", fullgraph=True, dynamic=way == "dynamic")
    for shape in [(2, 12), (3, 7)][: 1 + (way == "dynamic")]:
        ids = text(device, shape=shape)
        expected = loss_and_gradients(exact, ids, labels=ids)
        with torch.autocast(torch.device(device).type, torch.bfloat16, way == "autocast"):
            theirs, found = (loss_and_gradients(x, ids, labels=ids) for x in (plain, ours))
        assert distance(found, expected) < max(1.5 * distance(theirs, expected), 1e-5)
    assert served("rms_norm") >= 5 and served("gated_mlp") >= 2 and not report.left
    assert counters["stats"]["unique_graphs"] == 1


@on_devices
@pytest.mark.parametrize("checkpointed", [False, True])
def test_dropout(checkpointed, device):
    def dropped(x):
        return F.dropout(x * 2, 0.25), F.dropout(x * 2, 0.25)

    function = compiled(
        lambda x: checkpoint(dropped, x, use_reentrant=False) if checkpointed else dropped(x)
    )
    x = torch.ones(100, 100, device=device, requires_grad=True)
    torch.manual_seed(1)
    first, second = function(x)
    later, _ = function(x)
    assert_close(first.unique(), x.new_tensor([0, 2 / 0.75]))
    for other in second, later:
        assert (first * other).count_nonzero().item() == pytest.approx(5625, abs=250)
    assert_close(torch.autograd.grad((first + 3 * second).sum(), x)[0], first + 3 * second)
    torch.manual_seed(1)
    assert_close(function(x)[0], first)


@on_devices
def test_pytorchs_random_ops_draw_as_in_eager(device):
    def function(x):
        return torch.rand_like(x.exp()) - torch.randn(3, device=device) * x

    x, results = torch.rand(3, device=device), []
    for each in function, compiled(function):
        torch.manual_seed(0)
        results.append(each(x))
    assert_close(*results)


@on_devices
def test_equal_layers_share_a_plan(device, graphs):
    def deep(x, *weights):
        for w1, w2, b in zip(weights[::3], weights[1::3], weights[2::3]):
            x = block(x, w1, w2, b)
        return x

    inputs = tensors(device, (2, 5, 8), *[(8, 16), (16, 8), (8,)] * 30, dtype=torch.float64)
    plans = _native.cached_plans()
    assert_alike(deep, *inputs, tolerance=1e-8)
    assert min(map(len, graphs)) >= 30
    assert _native.cached_plans() - plans <= 16


def scale(x, dim=-1, keepdim=True):
    return x.pow(2).mean(dim, keepdim=keepdim) + 0.1


def changed_meanwhile(x, w):
    y = x.detach() * 2
    factor = ((y * y).mean(-1, keepdim=True) + 0.1).rsqrt()
    y += 1
    return y * factor * w


NORMS = {
    "Llama's": (1, lambda x, w: w * (x * torch.rsqrt(scale(x))).to(w.dtype)),
    "Gemma's": (
        1,
        lambda x, w: ((y := x.double()) * scale(y).rsqrt() * (1 + w.double())).type_as(x),
    ),
    "by a root": (1, lambda x, w: x / (0.1 + (x * x).mean(dim=[2], keepdim=True)).sqrt() * w),
    "by a power": (1, lambda x, w: x * scale(x) ** -0.5 * w[:, None]),
    "of another axis": (0, lambda x, w: x * scale(x, 1).rsqrt() * w),
    "with no kept axis": (0, lambda x, w: x * scale(x, -1, False).rsqrt() * w),
    "of another tensor": (0, lambda x, w: x * scale(x + 1).rsqrt() * w),
    "changed meanwhile": (0, changed_meanwhile),
}


@on_devices
@pytest.mark.parametrize("name", NORMS)
def test_rms_norm_is_recognised(name, device):
    count, function = NORMS[name]
    assert_alike(function, *tensors(device, (4, 4, 4), (4,)))
    assert served("rms_norm") == count


ROTATIONS = {
    "slices": (True, lambda x: torch.cat((-x[..., 3:], x[..., :3]), dim=-1)),
    "chunks": (True, lambda x: torch.cat([-(h := x.chunk(2, -1))[1], h[0]], -1)),
    "the other way": (False, lambda x: torch.cat((-x[..., :3], x[..., 3:]), -1)),
    "uneven": (False, lambda x: torch.cat((-x[..., 4:], x[..., :4]), -1)),
    "overlapping": (False, lambda x: torch.cat((-x[..., 3:], x[..., 1:4]), -1)),
}


@on_devices
@pytest.mark.parametrize("name", ROTATIONS)
def test_rope_is_recognised(name, device):
    flips, rotate = ROTATIONS[name]
    inputs = tensors(device, (2, 5, 3, 6), (5, 6), (5, 6))
    assert_alike(lambda x, c, s: (q := x.transpose(1, 2)) * c + rotate(q) * s, *inputs)
    assert bool(report.served["aten.flip.default"]) == flips


@on_devices
@pytest.mark.parametrize("activation", [F.silu, F.relu, nn.GELU(), nn.GELU("tanh"), F.mish])
def test_a_gated_mlp_is_recognised(activation, device):
    def function(x, gate, up, down):
        return F.linear(F.linear(x, up) * activation(F.linear(x, gate)), down)

    assert_alike(function, *tensors(device, (2, 3, 8), (16, 8), (16, 8), (8, 16)))
    assert served("gated_mlp") == (activation is not F.mish)


LOGITS = {
    "plain": (1, lambda z: z.float().view(-1, 11)),
    "shifted": (1, lambda z: z[..., :-1, :].contiguous().view(-1, 11)),
    "capped": (1, lambda z: ((z * 0.7 / 3).tanh() * 3).flatten(0, 1)),
    "of fewer classes": (0, lambda z: z[..., :10].reshape(-1, 10)),
    "offset": (0, lambda z: (z + z.new_ones(11).cumsum(0)).view(-1, 11)),
}


@on_devices
@pytest.mark.parametrize("name", LOGITS)
def test_a_head_and_its_loss_are_recognised(name, device):
    count, between = LOGITS[name]

    def function(x, w, b, labels):
        logits = between(F.linear(x, w, b))
        return F.cross_entropy(logits, labels[: len(logits)], ignore_index=3, label_smoothing=0.1)

    labels = torch.arange(10, device=device)
    assert_alike(function, *tensors(device, (2, 5, 8), (11, 8), (11,)), labels)
    assert served("linear_cross_entropy") == count


@on_devices
@pytest.mark.parametrize("uses_logits", [False, True])
def test_a_models_logits_are_made_only_if_they_are_used(uses_logits, device):
    model, ids = decoder(device=device, use_cache=False), text(device)

    def step():
        output = model(ids, labels=ids)
        return output.loss, output.logits if uses_logits else None

    assert_close(compiled(step)(), step(), rtol=1e-4, atol=1e-4)
    assert served("linear_cross_entropy") == (not uses_logits)


def edited(mask):
    mask[1:][0].fill_(True)
    return mask


MASKS = {
    "causal": (False, lambda i: (i[:, None] >= i).expand(2, 1, 5, 5) & (i >= 0)),
    "all": (False, lambda i: (i >= 0)[None]),
    "a window": (True, lambda i: (i[:, None] >= i) & (i[:, None] - 2 < i)),
    "edited": (True, lambda i: edited(i[:, None] >= i)),
}


@on_devices
@pytest.mark.parametrize("name", MASKS)
def test_a_constant_mask_becomes_a_rule(name, device):
    stays, mask = MASKS[name]

    def function(q, k, v):
        kept = mask(torch.arange(5, device=device))
        k, v = (x[:, :, None].expand(2, 2, 2, 5, 8).reshape(q.shape) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, kept)

    assert_alike(function, *tensors(device, (2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 8)))
    assert any("arange" in name for name in report.served) == stays
    assert not report.served["aten.clone.default"]


@on_devices
def test_a_bad_index_raises(device):
    function = compiled(lambda x, i: x[i] * 2)
    with pytest.raises(IndexError):
        function(torch.ones(3, 2, device=device), torch.tensor([3], device=device))
        bc.synchronize()


def test_bad_options_are_refused():
    with pytest.raises(Exception, match="takes no options"):
        compiled(torch.exp, options={"triton.cudagraphs": True})(torch.ones(1))


@on_devices
@pytest.mark.parametrize("patched", [False, True])
def test_replayed_training(patched, device):
    plain = decoder(device=device, use_cache=False)
    ours = copy.deepcopy(plain)
    if patched:
        bt.patch(ours)
    ours.compile(backend="baracuda", mode="reduce-overhead")
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in (plain, ours)]
    for seed in range(5):
        ids = text(device, seed)
        expected, found = (loss_and_gradients(x, ids, labels=ids) for x in (plain, ours))
        assert distance(found, expected) < 1e-3
        for optimizer in optimizers:
            optimizer.step()
    assert device == "cpu" or not counters["inductor"]["cudagraph_skips"]


@only_cuda
def test_a_warm_replay_runs_no_plan(device, monkeypatch):
    def function(x, total):
        total.add_(x.sum())
        return F.dropout(x.exp(), 0.5)

    x, total = torch.ones(999, device=device), torch.zeros((), device=device)
    torch._dynamo.mark_static_address(total)
    replayed = compiled(function, mode="reduce-overhead")
    draws = [replayed(x, total).clone() for _ in range(3)]
    monkeypatch.delattr(executable.Executable, "__call__")
    draws += [replayed(x, total).clone() for _ in range(2)]
    assert total.item() == 5 * 999
    assert len(torch.stack(draws).unique(dim=0)) == 5


PROGRAM = """
import torch
torch.manual_seed(0)
from torch._dynamo.utils import counters
def f(x, w):
    return (x * (x.square().mean(-1, True) + 1e-6).rsqrt() * w).i0() @ torch.tensor([1.0, 2, 3])
inputs = torch.randn(2, 3, requires_grad=True), torch.randn(3, requires_grad=True)
for g in torch.compile(f, backend="baracuda"), f:
    print([round(x.sum().item(), 3) for x in torch.autograd.grad(g(*inputs).sum(), inputs)])
print(counters["aot_autograd"]["autograd_cache_hit"])
"""


def test_it_is_found_with_no_import_and_cached_on_disk(tmp_path):
    environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "CXX": "false"}
    for hits in "01":
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
        )
        assert not done.returncode, done.stderr
        ours, theirs, count = done.stdout.splitlines()
        assert (ours, count) == (theirs, hits)
