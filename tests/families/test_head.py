"""The fused heads: their kernel's edges, masked classes, frozen weights and memory."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt
from references import loss as plain

BF16 = torch.bfloat16


def head(tokens, features, classes, dtype=BF16, device="cpu"):
    x, w = (torch.randn(n, features, device=device) for n in (tokens, classes))
    return x.to(dtype), (3 * w / features**0.5).to(dtype)


def exactly(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x


def compare(name, tensors, device, reached=(0,), limit=0.01, **options):
    """Gives the results and their reference's, once the gradients of those `reached` agree."""
    given = {k: x.detach().to(device).requires_grad_(x.requires_grad) for k, x in tensors.items()}
    exact = {k: exactly(x) for k, x in given.items()}
    ours, theirs = (
        y if isinstance(y, tuple) else (y,)
        for y in (getattr(bt, name)(**given, **options), getattr(plain, name)(**exact, **options))
    )
    cotangents = [torch.randn_like(ours[k]) for k in reached]
    found, expected = (
        torch.autograd.grad(
            [ys[k] for k in reached],
            [x for x in xs.values() if x.requires_grad],
            [g.to(ys[0].dtype) for g in cotangents],
        )
        for xs, ys in ((given, ours), (exact, theirs))
    )
    for a, b in zip(found, expected, strict=True):
        assert (a - b).norm() <= limit * b.norm()
    return ours, theirs


@pytest.mark.parametrize("reached", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("frozen", [False, True])
def test_log_probs_across_tiles(device, frozen, reached):
    """Targets lie at each edge of a tile, and the last tile has one class."""
    x, w = head(140, 72, 385)
    target = torch.randint(385, (140,))
    target[:8] = torch.tensor([0, 1, 190, 191, 192, 383, 384, -100])
    tensors = {"input": x.requires_grad_(), "linear_weight": w.requires_grad_(not frozen)}
    results = compare("linear_log_probs", {**tensors, "target": target}, device, reached)
    assert_close(*results, rtol=0, atol=2e-5, check_dtype=False)


@pytest.mark.parametrize("backend", ["simulator80"])
def test_log_probs_without_wgmma(device):
    x, w = (t.requires_grad_() for t in head(9, 16, 200))
    tensors = {"input": x, "linear_weight": w, "target": torch.randint(200, (9,))}
    results = compare("linear_log_probs", tensors, device, (0, 1), chunk_size=5)
    assert_close(*results, rtol=0, atol=2e-5, check_dtype=False)


def test_log_probs_have_the_same_bits_with_any_gradient(device):
    """So a policy's first ratio to its own copy is exactly 1."""
    x, w = head(140, 72, 385, device=device)
    target = torch.randint(385, (140,), device=device)
    alone = bt.linear_log_probs(x, w, target)
    for learner in x, w:
        learner.requires_grad_()
        assert_close(bt.linear_log_probs(x, w, target), alone, rtol=0, atol=0)


@pytest.mark.parametrize("frozen", [False, True])
def test_classes_that_a_bias_rules_out(device, frozen):
    x, w = head(6, 16, 400)
    bias, target = torch.zeros(400, dtype=BF16), torch.tensor([0, 1, 2, 3, 399, -100])
    bias[100:390] = -torch.inf  # a whole tile, and parts of two
    tensors = {"input": x.requires_grad_(), "linear_weight": w.requires_grad_(not frozen)}
    tensors |= {"target": target, "linear_bias": bias}
    results = compare("linear_log_probs", tensors, device, (0,) if frozen else (0, 1))
    assert_close(*results, rtol=0, atol=2e-5, check_dtype=False)
    x, w, target, bias = (t.detach().to(device) for t in tensors.values())
    assert bt.linear_log_probs(x, w, target * 0 + 200, linear_bias=bias)[0].isneginf().all()


@pytest.mark.parametrize("level", [-1e9, 1e5])
def test_equal_logits_are_uniform_at_any_level(device, level):
    x = torch.ones(1, 1, dtype=BF16, device=device)
    w = torch.full((8, 1), level, dtype=BF16, device=device, requires_grad=True)
    log_prob, entropy = bt.linear_log_probs(x, w, torch.tensor([0], device=device), temperature=0.7)
    assert (log_prob.item(), entropy.item()) == pytest.approx((-math.log(8), math.log(8)))
    expected = (torch.eye(8)[:, :1] - 1 / 8) / 0.7
    assert_close(torch.autograd.grad(log_prob + entropy, w)[0].cpu(), expected.to(BF16))


@pytest.mark.parametrize("name", ["linear_log_probs", "linear_kl_div"])
def test_nan_in_an_ignored_token_stays_there(device, name):
    x, w = head(3, 16, 24, device=device)
    x[1], target = torch.nan, torch.tensor([5, -100, 7], device=device)
    if name == "linear_kl_div":
        results = [bt.linear_kl_div(x.requires_grad_(), w, x.detach(), -w, labels=target)]
    else:
        results = bt.linear_log_probs(x.requires_grad_(), w, target)
    (grad,) = torch.autograd.grad(sum(y.sum() for y in results), x)
    assert all(y.isfinite().all() for y in results)
    assert grad.isfinite().all() and grad.any(1).tolist() == [True, False, True]


def test_only_a_frozen_head_takes_its_gradient_early():
    x, w = head(4, 8, 16)
    for learns, slopes in (False, 1), (True, 0):
        y, _ = bt.linear_log_probs(x.requires_grad_(), w.requires_grad_(learns), torch.arange(4))
        assert sum(t.shape == x.shape for t in y.grad_fn.saved_tensors) == 1 + slopes


@pytest.mark.parametrize("beta", [0.0, 0.4, 1.0])
def test_a_divergence_passes_over_classes_that_both_rule_out(device, beta):
    tensors = [t.to(device) for h in (8, 16) for t in head(5, h, 24, torch.float32)]
    x, w, teacher_x, teacher_w = tensors
    bias = torch.tensor([0.0] * 16 + [-torch.inf] * 8, device=device)
    ours = bt.linear_kl_div(
        x.requires_grad_(), *tensors[1:], linear_bias=bias, teacher_bias=bias, beta=beta
    )
    theirs = plain.linear_kl_div(x, w[:16], teacher_x, teacher_w[:16], beta=beta)
    assert_close(*((y, *torch.autograd.grad(y, x)) for y in (ours, theirs)))


@pytest.mark.parametrize("beta", [0.0, 0.4, 1.0])
def test_a_divergence_of_like_heads_keeps_its_digits(device, beta):
    """It could not with logits in bfloat16. The classes take three tiles."""
    x, w = (t.requires_grad_() for t in head(40, 72, 385))
    near = (x.detach() + 0.01 * torch.randn(x.shape)).to(BF16)
    tensors = {"input": x, "linear_weight": w, "teacher_input": near, "teacher_weight": w.detach()}
    results = compare("linear_kl_div", tensors, device, limit=0.02, beta=beta, widen=True)
    assert_close(*results, rtol=0.005, atol=0, check_dtype=False)


def test_a_divergence_of_no_tokens_is_zero(device):
    x, w = (t.requires_grad_() for t in head(3, 16, 24, device=device))
    loss = bt.linear_kl_div(x, w, -x, w, mask=torch.zeros(3, dtype=torch.int64, device=device))
    assert loss == 0 and not any(grad.any() for grad in torch.autograd.grad(loss, (x, w)))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_accuracy_takes_the_first_of_equal_logits(device, reduction):
    x = torch.tensor([[1.0, 1, 0], [1, 1, 0], [0, 0, 1], [0, 0, 1], [2, 0, 1]], device=device)
    target, w = torch.tensor([0, 1, 2, -100, 0], device=device), torch.eye(3, device=device)
    loss, accuracy = bt.linear_cross_entropy(
        x.requires_grad_(), w, target, reduction=reduction, return_accuracy=True
    )
    assert_close(loss, F.cross_entropy(x, target, reduction=reduction))
    assert accuracy == 0.75 and not accuracy.requires_grad


def test_autocast_takes_float32_weights():
    (x, w), target = head(4, 8, 16), torch.arange(4)
    with torch.autocast("cpu", BF16):
        found = bt.linear_log_probs(x, w.float(), target)
    assert_close(found, plain.linear_log_probs(x.float(), w.float(), target))


X, W, T = torch.ones(2, 4, 8), torch.ones(5, 8), torch.zeros(2, 4, dtype=torch.int64)


@pytest.mark.parametrize(
    ("named", "run"),
    [
        ("target", lambda: bt.linear_log_probs(X, W, T[:, 1:])),
        ("target", lambda: bt.linear_log_probs(X, W, T.float())),
        ("target", lambda: bt.linear_log_probs(X, W, T + 5)),
        ("linear_weight", lambda: bt.linear_log_probs(X, W.T, T)),
        ("linear_weight", lambda: bt.linear_log_probs(X, W[:0], T)),
        ("linear_bias", lambda: bt.linear_log_probs(X, W, T, linear_bias=W[0])),
        ("temperature", lambda: bt.linear_log_probs(X, W, T, temperature=0.0)),
        ("temperature", lambda: bt.linear_log_probs(X, W, T, temperature=W[0, 0])),
        ("softcap", lambda: bt.linear_cross_entropy(X[0], W, T[0], softcap=-1.0)),
        ("z_loss", lambda: bt.linear_cross_entropy(X[0], W, T[0], z_loss=math.nan)),
        ("return_accuracy", lambda: bt.linear_cross_entropy(W, W, W[:, :5], return_accuracy=True)),
        ("teacher_input", lambda: bt.linear_kl_div(X, W, X[0], W)),
        ("teacher_weight", lambda: bt.linear_kl_div(X, W, X, W[:4])),
        ("teacher_softcap", lambda: bt.linear_kl_div(X, W, X, W, teacher_softcap=math.inf)),
        ("mask", lambda: bt.linear_kl_div(X, W, X, W, mask=T.float())),
        ("labels", lambda: bt.linear_kl_div(X, W, X, W, labels=T > 0)),
        ("beta", lambda: bt.linear_kl_div(X, W, X, W, beta=1.5)),
        ("reduction", lambda: bt.linear_kl_div(X, W, X, W, reduction="batchmean")),
    ],
)
def test_bad_arguments_are_named(named, run):
    with pytest.raises(bc.BaracudaError, match=f"'{named}'"):
        run()


@pytest.mark.gpu
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(("classes", "softcap"), [(151936, None), (50257, 30.0)])
def test_log_probs_at_a_models_size(classes, softcap, frozen):
    x, w = head(2500, 896, classes, device="cuda")
    tensors = {"input": x.requires_grad_(), "linear_weight": w.requires_grad_(not frozen)}
    tensors["target"] = torch.randint(classes, (2500,))
    results = compare("linear_log_probs", tensors, "cuda", softcap=softcap, temperature=0.9)
    assert_close(*results, rtol=0, atol=1e-3, check_dtype=False)


@pytest.mark.gpu
@pytest.mark.parametrize("beta", [0.0, 0.5, 1.0])
def test_a_divergence_at_a_models_size(beta):
    x, w = (t.requires_grad_() for t in head(1100, 896, 151936, device="cuda"))
    teacher_x, teacher_w = head(1100, 1536, 151936, device="cuda")
    tensors = {
        "input": x,
        "linear_weight": w,
        "teacher_input": teacher_x,
        "teacher_weight": teacher_w,
    }
    results = compare("linear_kl_div", tensors, "cuda", limit=0.03, beta=beta, chunk_size=512)
    assert_close(*results, rtol=0.01, atol=0, check_dtype=False)


@pytest.mark.skipif(not hasattr(F, "linear_cross_entropy"), reason="this PyTorch is too old")
def test_linear_cross_entropy_follows_pytorchs():
    x, w, target = torch.randn(7, 8), torch.randn(5, 3, 8), torch.randint(5, (7, 3))
    options = {"linear_bias": torch.randn(5, 3), "weight": torch.rand(5), "ignore_index": 1}
    torch.testing.assert_close(
        bt.linear_cross_entropy(x, w, target, **options),
        F.linear_cross_entropy(x, w, target, **options),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy_needs_under_one_and_a_half_gb(reduction):
    x = torch.randn(16384, 4096, dtype=torch.bfloat16, device="cuda").requires_grad_()
    w = (torch.randn(128256, 4096, dtype=torch.bfloat16, device="cuda") / 64).requires_grad_()
    target = torch.randint(128256, (16384,), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ours = torch.autograd.grad(
        bt.linear_cross_entropy(x, w, target, reduction=reduction).sum(), (x, w)
    )
    extra = torch.cuda.max_memory_allocated() - before - x.nbytes - w.nbytes
    assert 0 < extra < 1.5e9
    loss = F.cross_entropy(F.linear(x, w).float(), target, reduction=reduction).sum()
    for actual, expected in zip(ours, torch.autograd.grad(loss, (x, w))):
        assert (actual - expected).float().norm() < 0.01 * expected.float().norm()
