"""Gradients by the arguments that the conformance samples give as numbers, or PyTorch refuses."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import baracuda_torch as bt
from references.random import quantile_slope

T = torch.tensor
TWICE, MASK = T([[0, 0, 2], [1, 2, 1]]), T([[True, False, True], [False, False, True]])
CLASSES, KEY = T([2, 0, -100, 2]), torch.arange(4, dtype=torch.int32)


def to(x, like):
    return x.to(like.device)


def statistics(x):
    return x.new_tensor([0.5, -1, 0]), x.new_tensor([1, 2, 0.5])


# A function, then the shape of each of its arguments. All are drawn from (0.5, 1.5).
CASES = {
    "scatter": (lambda x, v: bt.scatter(x, 1, to(TWICE, x), value=v), (2, 3), ()),
    "scatter add": (lambda x, v: bt.scatter(x, 1, to(TWICE, x), value=v, reduce="add"), (2, 3), ()),
    "scatter multiply": (
        lambda x, v: bt.scatter(x, 1, to(TWICE, x), value=v, reduce="multiply"),
        *((2, 3), ()),
    ),
    "scatter nothing": (lambda x, s: bt.scatter(x, 1, to(TWICE[:0], x), s), (2, 3), (2, 3)),
    "index_add": (
        lambda x, s, a: bt.index_add(x, 1, to(TWICE[0], x), s, alpha=a),
        *((2, 3), (2, 3), ()),
    ),
    "masked_select": (
        lambda x, v: bt.masked_select(x, to(MASK, x), size=5, fill_value=v),
        (2, 3),
        (),
    ),
    "unique padded": (lambda x, v: bt.unique(x, size=8, fill_value=v), (2, 3), ()),
    "unique cut": (lambda x: bt.unique(x, dim=1, size=2), (2, 3)),
    "unique": (bt.unique, (2, 3)),
    "rms_norm": (lambda x, w, e: bt.rms_norm(x, (3,), w, e), (2, 3), (3,), ()),
    "layer_norm": (lambda x, w, e: bt.layer_norm(x, (3,), w, w, e), (2, 3), (3,), ()),
    "add_rms_norm": (lambda x, w, e: bt.add_rms_norm(x, x, w, e), (2, 3), (3,), ()),
    "add_layer_norm": (lambda x, e: bt.add_layer_norm(x, x, eps=e), (2, 3), ()),
    "group_norm": (lambda x, w, e: bt.group_norm(x, 2, w, eps=e), (2, 4, 2), (4,), ()),
    "instance_norm": (lambda x, e: bt.instance_norm(x, eps=e), (2, 2, 3), ()),
    "batch_norm": (
        lambda x, w, e: bt.batch_norm(x, None, None, w, training=True, eps=e),
        *((3, 3), (3,), ()),
    ),
    "batch_norm evaluating": (lambda x, e: bt.batch_norm(x, *statistics(x), eps=e), (2, 3), ()),
    "batch_norm running": (bt.batch_norm, (2, 3), (3,), (3,), (3,)),
    "instance_norm running": (
        lambda x, m, v: bt.instance_norm(x, m, v, use_input_stats=False),
        *((2, 3, 2), (3,), (3,)),
    ),
    "normalize": (lambda x, e: bt.normalize(x * to(T([[0.1], [2]]), x), eps=e), (2, 3), ()),
    "nll_loss": (lambda x, w: bt.nll_loss(x, to(CLASSES, x), w), (4, 3), (3,)),
    "cross_entropy": (
        lambda x, w: bt.cross_entropy(x, to(CLASSES, x), w, label_smoothing=0.1),
        *((4, 3), (3,)),
    ),
    "normal": (lambda m, s: bt.normal(m, s, generator=to(KEY, m)), (2, 1), (3,)),
    "histogram": (
        lambda x, w: bt.histogram(x, 3, weight=w, density=True),
        *((6,), (6,)),
    ),
}


def drawn(shapes, device):
    torch.manual_seed(0)
    values = (torch.rand(shape, dtype=torch.float64) + 0.5 for shape in shapes)
    return [value.to(device).requires_grad_() for value in values]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_match_differences(device, name):
    function, *shapes = CASES[name]
    assert gradcheck(function, drawn(shapes, device), nondet_tol=1e-12)
    assert gradgradcheck(function, drawn(shapes, device), nondet_tol=1e-12)


@pytest.mark.parametrize("name", ["nll_loss", "cross_entropy"])
def test_a_means_divisor_moves_with_the_class_weights_in_jax(name):
    """The inner derivative does not know that the outer one is by the weights."""
    import jax

    import baracuda_jax as bj

    x, w = (t.detach().float().requires_grad_() for t in drawn([(4, 3), (3,)], "cpu"))
    kept = CLASSES >= 0
    own = w[CLASSES[kept]]
    loss = (getattr(F, name)(x[kept], CLASSES[kept], reduction="none") * own).sum() / own.sum()
    (dx,) = torch.autograd.grad(loss, x, create_graph=True)
    (expected,) = torch.autograd.grad(dx[0, 2], w)

    def slope(w):
        return jax.grad(getattr(bj, name))(scores, target, w)[0, 2]

    scores, target, weight = (jax.numpy.asarray(t.detach().numpy()) for t in (x, CLASSES, w))
    assert_close(T(jax.grad(slope)(weight).tolist()), expected)


def test_a_class_of_no_sample_may_be_masked(device):
    x, target = T([[0.0, 1, -torch.inf], [2, 0, -torch.inf]]), T([0, 1])
    w = torch.ones(3, device=device, requires_grad=True)
    bt.cross_entropy(x.to(device), target.to(device), w, reduction="sum").backward()
    assert_close(w.grad.cpu(), F.pad(F.cross_entropy(x, target, reduction="none"), (0, 1)))


@pytest.mark.parametrize("a", [0.05, 0.9, 30, 1e5])
def test_gamma_draws_keep_their_quantiles(device, a):
    a = torch.full((200,), a, dtype=torch.float64, device=device, requires_grad=True)
    z = bt.gamma(a, generator=KEY.to(device))
    z.sum().backward()
    expected = quantile_slope(a.detach().cpu(), z.detach().cpu())
    assert_close(a.grad.cpu(), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("trains_tables", [False, True])
def test_rope_keeps_its_input_only_for_the_tables(trains_tables):
    x, table = (
        torch.ones(1, 3, 2, 8).requires_grad_(),
        torch.ones(3, 4, requires_grad=trains_tables),
    )
    kept = bt.rope(x, table, table).grad_fn.saved_tensors
    assert any(tensor.shape == x.shape for tensor in kept) == trains_tables
