"""Whole models under PyTorch's transforms, against the same models in PyTorch's own ops."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import baracuda_core as bc
import baracuda_torch as bt
from conformance.transformed import Recording

DEVICES = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def loss_in(ops):
    def loss(weights, x, labels):
        scale, first, second = weights
        h = ops.gelu(ops.linear(ops.layer_norm(x, (8,), scale), first))
        return ops.cross_entropy(ops.linear(h, second), labels)

    return loss


def problem(device, *rows, dtype=torch.float32):
    torch.manual_seed(0)
    weights = [torch.randn(s, device=device, dtype=dtype) * 0.5 for s in ((8,), (16, 8), (4, 16))]
    x = torch.randn(*rows, 8, device=device, dtype=dtype)
    return weights, x, torch.randint(4, rows, device=device)


def with_gradients(loss, weights, *data):
    weights = [w.detach().requires_grad_() for w in weights]
    value = loss(weights, *data)
    return value.detach().clone(), [g.clone() for g in torch.autograd.grad(value, weights)]


@DEVICES
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_model_compiles_whole_with_inductor(device, dynamic):
    def loss(ops, gate, x, w, m, labels):
        h = ops.linear(ops.rms_norm(x, (8,), w, 1e-6), m)
        return ops.cross_entropy(gate(h, h + 1), labels)

    compiled = torch.compile(lambda *a: loss(bt, bt.silu_mul, *a), fullgraph=True, dynamic=dynamic)
    for rows in (5, 6):
        inputs = [
            torch.randn(s, device=device, requires_grad=True) for s in ((rows, 8), (8,), (4, 8))
        ]
        labels = torch.randint(4, (rows,), device=device)
        results = compiled(*inputs, labels), loss(F, lambda a, b: F.silu(a) * b, *inputs, labels)
        torch.testing.assert_close(*((y, torch.autograd.grad(y, inputs)) for y in results))


def test_torch_func_transforms():
    x, w = torch.randn(3, 4, 8), torch.randn(8)

    def transformed(ops):
        def loss(x, w):
            return ops.rms_norm(x, (8,), w).sin().sum()

        each = torch.vmap(torch.func.grad(loss, (0, 1)), (0, None))(x, w)
        summed = torch.func.grad(lambda w: torch.vmap(loss, (1, None))(x, w).sum())(w)
        return each, summed

    torch.testing.assert_close(transformed(bt), transformed(F))


@DEVICES
def test_one_dynamic_graph_serves_every_batch(device):
    torch.compiler.reset()
    compiled = torch.compile(loss_in(bt), fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (5, 6, 33):
        with torch.compiler.set_stance("default" if rows == 5 else "fail_on_recompile"):
            found = with_gradients(compiled, *problem(device, rows))
        torch.testing.assert_close(found, with_gradients(loss_in(F), *problem(device, rows)))


@pytest.mark.gpu
def test_cuda_graphs_replay_with_new_data_and_new_draws():
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    compiled = torch.compile(loss_in(bt), fullgraph=True, mode="reduce-overhead")
    weights, x, labels = problem("cuda", 32)
    for step in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        found = with_gradients(compiled, weights, x + step, labels)
        torch.testing.assert_close(found, with_gradients(loss_in(F), weights, x + step, labels))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    drop = torch.compile(lambda x: bt.dropout(x), fullgraph=True, mode="reduce-overhead")
    assert len({tuple(drop(x).flatten().tolist()) for _ in range(5)}) == 5


@pytest.mark.gpu
def test_an_op_that_waits_stays_out_of_cuda_graphs():
    torch.compiler.reset()
    compiled = torch.compile(lambda a: bt.linalg_inv(a + 1) * 2, mode="reduce-overhead")
    for step in range(4):
        a = torch.eye(4, device="cuda") * (step + 2)
        torch.testing.assert_close(compiled(a), torch.linalg.inv(a + 1) * 2)


def test_a_saved_program_runs_and_trains_in_another_process(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, weights, x, labels):
            return loss_in(bt)(weights, x, labels)

    rows = {0: torch.export.Dim("rows")}
    program = torch.export.export(
        Model(), problem("cpu", 5), dynamic_shapes=([None] * 3, rows, rows)
    )
    torch.export.save(program, tmp_path / "model.pt2")
    data = problem("cpu", 9)
    torch.save((data, with_gradients(loss_in(F), *data)), tmp_path / "data.pt")
    script = """
import torch, baracuda_torch
(weights, *data), expected = torch.load("data.pt")
loss = torch.export.load("model.pt2").module()([w.requires_grad_() for w in weights], *data)
torch.testing.assert_close((loss, torch.autograd.grad(loss, weights)), expected)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@DEVICES
@pytest.mark.parametrize("axes", [(None, 0, 0), (0, None, None), (0, 0, 0)], ids=str)
def test_gradients_for_each_example_or_model_take_no_loop(device, axes):
    def each(ops, count):
        weights, x, labels = problem(device, count if axes[1] == 0 else 5)
        if axes[0] == 0:
            weights = [torch.stack([w * (1 + i / 8) for i in range(count)]) for w in weights]
        return torch.vmap(torch.func.grad(loss_in(ops)), axes)(weights, x, labels)

    torch.testing.assert_close(each(bt, 6), each(F, 6))
    counts = []
    for count in (3, 7):
        with Recording() as recording:
            each(bt, count)
        counts.append(recording.count)
    assert counts[0] == counts[1] > 0


def test_vmap_is_one_call():
    with Recording() as recording:
        torch.vmap(torch.vmap(lambda x: bt.softmax(x, 0), 2), 1)(torch.randn(2, 3, 4, 5))
    assert recording.count == 1


def test_vmap_compiles():
    weights, x, labels = problem("cpu", 6)
    ours, theirs = (torch.vmap(torch.func.grad(loss_in(ops)), (None, 0, 0)) for ops in (bt, F))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(weights, x, labels), theirs(weights, x, labels))


def test_vmap_keeps_the_promotion_of_a_scalar():
    x, scales = torch.randn(4).bfloat16(), torch.randn(3)
    found = torch.vmap(lambda scale: bt.mul(x, scale))(scales)
    torch.testing.assert_close(found, torch.stack([x * scale for scale in scales]))


@pytest.mark.parametrize("count", [0, 1])
def test_vmap_of_few_examples(count):
    x = torch.rand(count, 4, 3)
    torch.testing.assert_close(torch.vmap(lambda x: bt.sum(x, 0))(x), x.sum(1))
    assert torch.vmap(bt.pdist)(x).shape == (count, 6)


def test_vmap_follows_randomness():
    def drawn(randomness):
        return torch.vmap(bt.dropout, randomness=randomness)(torch.ones(2, 100))

    assert torch.equal(*drawn("same"))
    assert not torch.equal(*drawn("different"))
    with pytest.raises(RuntimeError, match="randomness"):
        drawn("error")


def test_what_vmap_cannot_do_is_an_error():
    x, running = torch.randn(3, 4, 2), torch.zeros(2)
    with pytest.raises(ValueError, match=r"batch_norm: .*'running_mean'; map over it too"):
        torch.vmap(lambda x: bt.batch_norm(x, running, running + 1, training=True))(x)
    assert not running.any()
    with pytest.raises(ValueError, match=r"nonzero: .*under vmap, pass size="):
        torch.vmap(bt.nonzero)(x)


@DEVICES
@pytest.mark.parametrize("outer", ["jacfwd", "jacrev"])
@pytest.mark.parametrize("inner", ["jacfwd", "jacrev"])
def test_hessians(device, outer, inner):
    weights, x, labels = problem(device, 2, dtype=torch.float64)
    outer, inner = getattr(torch.func, outer), getattr(torch.func, inner)
    found = outer(inner(lambda x: loss_in(bt)(weights, x, labels)))(x)
    exact = torch.autograd.functional.hessian(lambda x: loss_in(F)(weights, x, labels), x)
    torch.testing.assert_close(found, exact)


def test_a_third_derivative():
    def third(ops):
        function = lambda t: ops.log_softmax(ops.silu(t * torch.arange(4.0)), 0)[1]  # noqa: E731
        return torch.func.grad(torch.func.grad(torch.func.grad(function)))(torch.tensor(0.3))

    torch.testing.assert_close(third(bt), third(F))


def test_dual_tensors():
    x, tangent = torch.randn(2, 3, 4)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, tangent)
        assert torch.equal(bt.argmax(dual), x.argmax())
        found = [forward_ad.unpack_dual(ops.softmax(dual, 1)).tangent for ops in (bt, F)]
    torch.testing.assert_close(*found)


def test_a_missing_derivative_is_an_error_and_not_zero():
    x, grid = torch.randn(1, 1, 4, 4, requires_grad=True), torch.rand(1, 2, 2, 2)
    (grad,) = torch.autograd.grad(bt.grid_sample(x, grid).square().sum(), x, create_graph=True)
    with pytest.raises(bc.UnsupportedError, match="grid_sample: it has no second derivative"):
        grad.sum().backward()
    with pytest.raises(bc.UnsupportedError, match=r"grid_sample: .*forward-mode"):
        torch.func.jvp(lambda x: bt.grid_sample(x, grid), (x,), (x,))


@DEVICES
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_trains_float32_weights(device, compiled):
    def mixed(ops):
        def loss(*arguments):
            with torch.autocast(device.partition(":")[0], torch.bfloat16):
                assert ops.linear(arguments[1], arguments[0][1]).dtype == torch.bfloat16
                return loss_in(ops)(*arguments)

        return loss

    ours = torch.compile(mixed(bt), fullgraph=True, backend="aot_eager") if compiled else mixed(bt)
    found, expected = (with_gradients(f, *problem(device, 64)) for f in (ours, mixed(F)))
    torch.testing.assert_close(found, expected, rtol=1.6e-2, atol=2**-8)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_mask_again(reentrant):
    x = torch.ones(200, requires_grad=True)
    y = checkpoint(lambda x: bt.mul(bt.dropout(x), x), x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y) and 0 < y.count_nonzero() < 200


@pytest.mark.gpu
def test_a_gradient_with_no_deterministic_sku_raises_or_warns():
    x = torch.randn(1, 1, 4, 4, device="cuda", requires_grad=True)
    grid = torch.rand(1, 2, 2, 2, device="cuda")
    try:
        torch.use_deterministic_algorithms(True)
        with pytest.raises(bc.UnsupportedError, match="not deterministic"):
            bt.grid_sample(x, grid).sum().backward()
        torch.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="no deterministic SKU"):
            bt.grid_sample(x, grid).sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
