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
from torch.utils.checkpoint import checkpoint

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import _native
from baracuda_torch.compiler import executable, report, segments
from baracuda_torch.routing.calls import Declined
from drop_in.compiling import (
    assert_alike,
    compiled,
    on_devices,
    only_cuda,
    outcome,
    served,
    tensors,
)
from references.networks import decoder, distance, loss_and_gradients, text

pytestmark = pytest.mark.usefixtures("graphs")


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
        assert_alike(lambda x: torch.hash_tensor(x.T * 2, 0).flatten().double() + 1, x)
    assert report.left["aten.hash_tensor.default"] == 1
    assert "aten.hash_tensor.default" in caplog.text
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
