"""A warm call runs no Python of ours but a few thin frames, recorded or not, and nor does its
backward pass. It computes and holds only what the wanted gradients need."""

import gc
import weakref
from contextlib import nullcontext
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
import test_conformance
from baracuda_core import _native
from baracuda_core.api.backward_pass import BackwardPass
from baracuda_core.backends.cpu import CpuBackend
from baracuda_core.backends.ref import Ref
from baracuda_core.families.gemm import planner
from conformance import runners, samples
from conformance.check import with_key
from test_conformance import typical, usual_dtype
from warm import codes_run

OURS = tuple(str(Path(package.__file__).parent) for package in (bc, bt))


def pytest_generate_tests(metafunc):
    if "op" in metafunc.fixturenames:
        test_conformance.pytest_generate_tests(metafunc)


@pytest.fixture
def no_steps(monkeypatch):
    """The CPU's steps are Python, and a GPU's are not."""
    monkeypatch.setattr(CpuBackend, "program", lambda *_: _native.Program(None, [], True))
    _native.clear_plans()
    yield
    _native.clear_plans()


def frames(function):
    ours = *OURS, "<baracuda"
    return [code.co_qualname for code in codes_run(function) if code.co_filename.startswith(ours)]


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


X, W, M, Q, IMAGE, FILTER = (
    leaf(*shape) for shape in [(2, 8), (8,), (4, 8), (1, 2, 3, 8), (2, 8, 3, 3), (4, 8, 1, 1)]
)
MEAN, VARIANCE, CLASSES = torch.zeros(8), torch.ones(8), torch.tensor([0, 3])
BLOCK = bt.fuse(lambda x, w: bt.rms_norm(x * bt.silu(x), (8,), 1 + w, 1e-6).sum(-1) * 0.5)
# A call, and the most frames of the forward pass.
CALLS = {
    "add": (lambda: bt.add(X, W), 2),
    "rms_norm": (lambda: bt.rms_norm(X, (8,), W, 1e-6), 2),
    "linear": (lambda: bt.linear(X, M), 2),
    "attention": (lambda: bt.scaled_dot_product_attention(Q, Q, Q, is_causal=True), 2),
    "conv2d": (lambda: bt.conv2d(IMAGE, FILTER), 2),
    "batch_norm": (lambda: bt.batch_norm(IMAGE, MEAN, VARIANCE, W, W, True), 2),
    "cat": (lambda: bt.cat([X, M]), 2),
    "cross_entropy": (lambda: bt.cross_entropy(X, CLASSES), 2),
    "transpose": (lambda: bt.transpose(X, 0, 1), 2),
    "dropout": (lambda: bt.dropout(X, 0.1), 7),
    "fused": (lambda: BLOCK(X, W), 16),
}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_frames_of_a_recorded_call(name, autocast, no_steps):
    call, most = CALLS[name]
    with torch.autocast("cpu") if autocast else nullcontext():
        forward, y = frames(call), call()
    backward = frames(lambda: y.backward(y.detach(), retain_graph=True))
    assert len(forward) <= most + autocast and len(backward) <= 4, (forward, backward)


def test_frames_of_vjp(no_steps):
    x, w = np.ones((2, 8), "float32"), np.ones(8, "float32")
    assert len(found := frames(lambda: bc.vjp("rms_norm", x, (8,), w)[1](x))) <= 14, found


def test_a_new_number_plans_nothing():
    def gradient(alpha):
        return torch.autograd.grad(bt.add(X, W, alpha=alpha).sum(), W)[0]

    gradient(2), gradient(1)
    plans = _native.cached_plans()
    assert [gradient(alpha)[0] for alpha in (1, 3, -1, 1, 0)] == [2, 6, -2, 2, 0]
    assert _native.cached_plans() == plans


def test_every_backward_pass_is_one_plan(op, monkeypatch):
    """And gives the bits of its calls made one by one."""
    if not op.differentiable or op.entry.collective:
        pytest.skip("it has no gradient of its own")
    for sample in typical(op, usual_dtype(op)):
        flat = runners.flat_arguments(op, with_key(op, sample))
        tensors = [t.detach().clone() for t in flat.tensors]
        sources = [tensors[i].requires_grad_() for i in runners.differentiated(op, flat)]
        keywords = runners._keywords(op, flat, tensors, "cpu")
        keywords |= {"inplace": False} if "inplace" in keywords else {}
        made = tree_leaves(getattr(bt, op.name)(**keywords))
        if outputs := [y for y in made if y is not None and y.requires_grad]:
            grads = [samples.random_tensor(y.dtype, y.shape) for y in outputs]
            options = {"retain_graph": True, "allow_unused": True}
            general = torch.autograd.grad(outputs, sources, grads, create_graph=True, **options)
            monkeypatch.setattr(BackwardPass, "call_by_call", None)
            planned = torch.autograd.grad(outputs, sources, grads, **options)
            assert_close(planned, general, rtol=0, atol=0, equal_nan=True)


def second_order(function, *tensors):
    grads = torch.autograd.grad(
        function(*tensors).float().square().sum(), tensors, create_graph=True
    )
    return grads, torch.autograd.grad(sum(g.square().sum() for g in grads), tensors)


def test_autocast_is_one_node_with_a_second_derivative():
    x, m, b = leaf(2, 8), leaf(4, 8), leaf(4)
    with torch.autocast("cpu"):
        y = bt.linear(x, m, b)
        ours, theirs = (second_order(f, x, m, b) for f in (bt.linear, F.linear))
    assert [edge.variable for edge, _ in y.grad_fn.next_functions] == [x, m, b]
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs)):
        assert_close(a, b, rtol=0, atol=0.02 * b.abs().max().item())


def test_the_backward_pass_reads_what_hooks_give_it():
    def run(linear):
        hooks = (lambda t: t.detach().mT.contiguous()), (lambda t: t.mT)
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            return torch.autograd.grad(linear(X, M).square().sum(), [X, M])

    torch.autograd.grad(bt.linear(X, M).square().sum(), [X, M])
    assert_close(run(bt.linear), run(F.linear))


@pytest.mark.parametrize("compiled_autograd", [False, True])
def test_a_backward_pass_that_the_compiler_meets(compiled_autograd):
    def gradients(ops):
        x, w = X.detach().requires_grad_(), W.detach().requires_grad_()
        loss = ops.rms_norm(x, (8,), w).square().sum()
        with torch._dynamo.config.patch(compiled_autograd=compiled_autograd):
            torch.compile(lambda: loss.backward(), backend="eager")()
        return x.grad, w.grad

    torch.compiler.reset()
    assert_close(gradients(bt), gradients(F))


def test_a_view_of_a_lazy_conjugate():
    x, grad = leaf(3, 2, dtype=torch.complex64), torch.randn(6, 4, dtype=torch.complex64)
    grad = grad[:, ::2].conj()
    assert_close(
        *(torch.autograd.grad(cat([x, x.detach()]), x, grad) for cat in (bt.cat, torch.cat))
    )


def test_complex_factors():
    a, b, c = (leaf(3, 3, dtype=torch.complex64) for _ in range(3))
    found = (f(a, b, c, alpha=1 + 2j, beta=-3j) for f in (bt.addmm, torch.addmm))
    assert_close(*(torch.autograd.grad(y, [a, b, c], torch.ones_like(y)) for y in found))


def held(function):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        function()
    return saved


FROZEN = {
    "linear": lambda x, w: bt.linear(x, w),
    "matmul": lambda x, w: bt.matmul(x, w),
    "einsum": lambda x, w: bt.einsum("bti,oi->bto", x, w),
    "conv1d": lambda x, w: bt.conv1d(x, w[:, :3, None]),
    "gated_mlp": lambda x, w: bt.gated_mlp(x, w, w, w),
    "qkv_projection": lambda x, w: bt.qkv_projection(x, [w, w, w], 2),
}


@pytest.mark.parametrize("name", FROZEN)
def test_a_frozen_weight_keeps_no_input(name):
    x, w = leaf(2, 3, 8), torch.randn(8, 8)
    assert not any(t is x for t in held(lambda: FROZEN[name](x, w)))


@pytest.mark.parametrize("alpha", [1, 3])
def test_a_cotangent_passes_through_only_where_it_is_the_gradient(alpha):
    x, y, row = leaf(3, 8), leaf(3, 8), leaf(8)
    broadcast = torch.ones(()).expand(3, 8)
    for factor, other, cotangent in product(
        (1, alpha, 1), (y, row), (torch.randn(3, 8), broadcast)
    ):
        found, expected = (
            torch.autograd.grad(add(x, other, alpha=factor), (x, other), cotangent)
            for add in (bt.add, torch.add)
        )
        assert_close(found, expected)
    assert bt.add(x, y, alpha=alpha).grad_fn.state[0].identities == {(True,)}


def test_rms_norm_keeps_only_its_arguments():
    x, w = leaf(3, 8), leaf(8)
    assert {*map(id, held(lambda: bt.rms_norm(x, (8,), w)))} == {id(x), id(w)}


def test_projections_keep_no_copy_of_their_weights():
    x, weights = leaf(2, 3, 8), [leaf(8, 8), leaf(4, 8), leaf(4, 8)]
    assert {*map(id, held(lambda: bt.qkv_projection(x, weights, 2, 1)))} == {
        *map(id, [x, *weights])
    }


def _in_torch(x, w, compiled=False):
    def loss(x):
        return bt.linear_cross_entropy(x, w, CLASSES)

    loss = torch.compile(loss, backend="aot_eager", fullgraph=True) if compiled else loss
    return torch.autograd.grad(loss(x.requires_grad_()), x)[0]


def _in_jax(x, w):
    loss = jax.grad(lambda x: bj.linear_cross_entropy(x, w.numpy(), CLASSES.numpy()))
    return jax.jit(loss)(x.numpy())


@pytest.mark.parametrize(
    "gradient",
    [
        _in_torch,
        lambda x, w: _in_torch(x, w, compiled=True),
        _in_jax,
        lambda x, w: bc.vjp("linear_cross_entropy", x, w, CLASSES, wrt="input")[1](torch.ones(()))[
            0
        ],
    ],
    ids=["torch", "compiled", "jax", "core"],
)
def test_a_frozen_head_has_no_product_for_its_gradient(gradient, monkeypatch):
    shapes, multiply = [], planner._multiply_on_host

    def noting(output, *rest):
        shapes.append(output.shape[1:])
        multiply(output, *rest)

    monkeypatch.setattr(planner, "_multiply_on_host", noting)
    _native.clear_plans()
    x, w = torch.randn(2, 8), torch.randn(5, 8)
    found = torch.from_dlpack(gradient(x.clone(), w))
    _native.clear_plans()
    assert shapes == [(2, 5), (2, 8)]
    assert_close(
        found, torch.autograd.grad(F.cross_entropy(x.requires_grad_() @ w.T, CLASSES), x)[0]
    )


def test_a_plan_holds_no_tensor_and_no_planner():
    gc.collect()
    x = leaf(3, 11)
    y = bt.rms_norm(x, (11,))
    y.sum().backward()
    alive, rule = [weakref.ref(x), weakref.ref(y)], y.grad_fn.state[0].rule
    del x, y
    assert [tensor() for tensor in alive] == [None, None]
    assert not any(isinstance(x, Ref) for x in tree_leaves([rule.specs, rule.arguments]))
