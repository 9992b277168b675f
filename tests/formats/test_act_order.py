"""A GPTQ weight with activation order, whose inputs a QuantTensor sorts on the way to a GPU."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from references import packed as reference
from references import packed_samples as random

N, K, GROUP = 16, 128, 32
X = torch.randn(2, K)
QWEIGHT, QZEROS, SCALES, G_IDX = random.gptq(N, K, GROUP, torch.float32, shuffled=True)
DENSE = reference.gptq_dequantize(QWEIGHT, QZEROS, SCALES, G_IDX)

pytestmark = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def moved(device, g_idx=G_IDX):
    """With no GPU, a copy stands for the move."""
    host = bc.QuantTensor(QWEIGHT, "GPTQ", qzeros=QZEROS, scales=SCALES, g_idx=g_idx)
    if device != "cpu":
        return host.to(device)
    weight = host.map(torch.clone)
    weight._repack(host)
    return weight


class Spy:
    """The adapter, which notes whether a product was given g_idx."""

    def __getattr__(self, name):
        return getattr(bt, name)

    def gptq_matmul(self, *args, g_idx=None, **parts):
        self.looked_up = g_idx is not None
        return bt.gptq_matmul(*args, g_idx=g_idx, **parts)


def check(weight, dense, looks_up):
    ops = Spy()
    assert_close(weight.matmul(X.to(weight.device), ops=ops).cpu(), X @ dense.T)
    assert_close(weight.dequantize(ops=bt).cpu(), dense, rtol=0, atol=0)
    assert ops.looked_up == looks_up


@pytest.mark.parametrize(
    ("g_idx", "looks_up"),
    [(G_IDX, False), (G_IDX.sort().values, False), (torch.randperm(K).int() // 40, True)],
    ids=["shuffled", "in order", "uneven"],
)
def test_the_product_needs_no_g_idx(device, g_idx, looks_up):
    weight = moved(device, g_idx)
    dense = reference.gptq_dequantize(QWEIGHT, QZEROS, SCALES, g_idx)
    copies = copy.deepcopy(weight), weight.map(torch.clone), pickle.loads(pickle.dumps(weight))
    for each in weight, *copies:
        check(each, dense, looks_up)
    with pytest.raises(ValueError, match=r"'x' has shape \(2, 136\)"):
        weight.matmul(torch.ones(2, K + 8, device=device), ops=bt)


def test_data_and_parts_are_the_checkpoints(device):
    weight, x = moved(device), X.to(device)
    assert (weight.format, set(weight.parts)) == ("GPTQ", {"qzeros", "scales", "g_idx"})
    assert weight.nbytes == sum(t.nbytes for t in (QWEIGHT, QZEROS, SCALES, G_IDX))
    check(weight.to("cpu"), DENSE, looks_up=True)
    arrays = weight.map(lambda t: t.cpu().numpy())
    assert type(arrays.data) is np.ndarray and (arrays.data == QWEIGHT.numpy()).all()
    check(weight, DENSE, looks_up=False)
    assert torch.equal(weight.data.cpu(), QWEIGHT)
    assert torch.equal(weight.parts["g_idx"].cpu(), G_IDX)
    weight = moved(device)
    repacked = bt.gptq_to_marlin_repack(weight.data, **weight.parts)
    assert_close(bt.marlin_matmul(x, *repacked).cpu(), X @ DENSE.T)


@pytest.mark.parametrize("name", ["data", "g_idx", "scales", "qzeros"])
@pytest.mark.parametrize("in_place", [True, False])
def test_an_edit_is_seen(device, name, in_place):
    weight = moved(device)
    parts = {"data": QWEIGHT, "qzeros": QZEROS, "scales": SCALES, "g_idx": G_IDX}
    parts[name] = parts[name].flip(0)
    new = parts[name].to(device)
    if in_place:
        (weight.data if name == "data" else weight.parts[name]).data.copy_(new)
    elif name == "data":
        weight.data = new
    else:
        weight.parts[name] = new
    check(weight, reference.gptq_dequantize(*parts.values()), name in ("data", "g_idx"))


def test_gradients_under_torch_compile(device):
    weight, x = moved(device), X.to(device, copy=True).requires_grad_()
    scales, cotangent = weight.parts["scales"].requires_grad_(), torch.randn(2, N)
    product = torch.compile(lambda x: weight.matmul(x, ops=bt), fullgraph=True, backend="aot_eager")
    found = torch.autograd.grad(product(x), (x, scales), cotangent.to(device))
    leaves = X.clone().requires_grad_(), SCALES.clone().requires_grad_()
    exact = reference.gptq_matmul(leaves[0], QWEIGHT, QZEROS, leaves[1], G_IDX)
    assert_close(found, torch.autograd.grad(exact, leaves, cotangent), check_device=False)


def test_fused(device):
    weight, x = moved(device), X.to(device)
    assert_close(bt.fuse(lambda w, x: w.matmul(x, ops=bt))(weight, x).cpu(), X @ DENSE.T)
    by_parts = bt.fuse(lambda x: bt.gptq_matmul(x, weight.data, **weight.parts))
    assert_close(by_parts(x).cpu(), X @ DENSE.T)
    assert torch.equal(weight.data.cpu(), QWEIGHT)


def test_jit(device):
    weight = moved(device).map(jnp.from_dlpack)
    x, structure = jnp.from_dlpack(X.to(device)), jax.tree.structure(weight)

    def both(w, x):
        return w.matmul(x, ops=bj), bj.gptq_matmul(x, w.data, **w.parts)

    for product in *jax.jit(both)(weight, x), *jax.jit(lambda x: both(weight, x))(x):
        np.testing.assert_allclose(product, X @ DENSE.T, atol=1e-5)
    np.testing.assert_array_equal(weight.data, QWEIGHT)
    assert jax.tree.structure(weight) == structure


def test_a_graph_outlasts_a_look_at_the_data(device):
    weight = moved(device).map(bc.asarray)
    graph = bc.graphed(lambda x: weight.matmul(x), device)
    graph(X.numpy())
    np.testing.assert_array_equal(weight.data.numpy(), QWEIGHT)
    np.testing.assert_allclose(graph(X.numpy()).numpy(), X @ DENSE.T, atol=1e-5)
