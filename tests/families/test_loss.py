"""The losses: hard numbers and bad data."""

import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call


def host(tensor):
    return torch.from_dlpack(tensor).cpu()


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("name", ["nll_loss", "cross_entropy", "linear_cross_entropy"])
def test_every_target_ignored(device, name, smoothing):
    scores = [torch.randn(3, 8, device=device) for _ in range(1 + name.startswith("linear"))]
    target = torch.full((3,), -100, device=device)
    options = {} if name == "nll_loss" else {"label_smoothing": smoothing}
    for reduction, expected in (("mean", torch.nan), ("sum", 0.0)):
        loss, pullback = bc.vjp(name, *scores, target, reduction=reduction, **options)
        torch.testing.assert_close(host(loss), torch.tensor(expected), equal_nan=True)
        for grad in pullback(torch.ones((), device=device))[: len(scores)]:
            assert not host(grad).any()


def test_nan_in_an_ignored_row_stays_there(device):
    x, target = torch.randn(3, 64), torch.tensor([5, -100, 7])
    x[1] = torch.nan
    loss, pullback = bc.vjp("cross_entropy", x.to(device), target.to(device))
    torch.testing.assert_close(host(loss), F.cross_entropy(x[::2], target[::2]))
    assert host(pullback(torch.ones((), device=device))[0]).isfinite().all()


def test_a_similarity_may_be_scaled_in_place():
    x, y = torch.randn(2, 5, 16).requires_grad_()
    ours, theirs = (
        torch.autograd.grad(ops.cosine_similarity(x, y).mul_(20).sum(), (x, y)) for ops in (bt, F)
    )
    torch.testing.assert_close(ours, theirs)


def test_long_half_losses_are_summed_in_f32(device):
    x = torch.full((20_000,), 300, dtype=torch.float16, device=device)
    assert bc.ops.l1_loss(x, torch.zeros_like(x)).item() == 300
    assert bc.ops.nll_loss(-x[:, None], torch.zeros_like(x, dtype=torch.int64)).item() == 300


def test_a_loss_scale_reaches_f16_gradients(device):
    """Unscaled, most of these gradients would lie below f16's least number."""
    torch.manual_seed(0)
    x, w = (torch.randn(64, 16) / 2000).half(), torch.randn(4000, 16).half()
    target, scale = torch.zeros(64, dtype=torch.int64), torch.tensor(1024.0).half()
    _, pullback = bc.vjp("linear_cross_entropy", x.to(device), w.to(device), target.to(device))
    w = w.double().requires_grad_()
    (exact,) = torch.autograd.grad(1024 * F.cross_entropy(x.double() @ w.T, target), w)
    assert (host(pullback(scale.to(device))[1]) - exact)[1:].norm() < 0.01 * exact[1:].norm()


def ctc(x, targets=(1, 2), steps=4, length=2):
    tensors = (torch.tensor([v], device=x.device) for v in (targets, steps, length))
    return bc.ops.ctc_loss(x[:, None], *tensors)


def classes(x, value, *shape):
    return torch.full((4, *shape), value, device=x.device)


@pytest.mark.parametrize(
    ("error", "named", "run"),
    [
        (IndexError, "target", lambda x: bc.ops.nll_loss(x, classes(x, 8))),
        (IndexError, "target", lambda x: bc.ops.cross_entropy(x, classes(x, -1))),
        (IndexError, "target", lambda x: bc.ops.linear_cross_entropy(x, x, classes(x, 2**40))),
        (IndexError, "target", lambda x: bc.ops.multi_margin_loss(x, classes(x, 8))),
        (IndexError, "target", lambda x: bc.ops.multilabel_margin_loss(x, classes(x, 8, 8))),
        (IndexError, "targets", lambda x: ctc(x, targets=(1, 2**33))),
        (IndexError, "input_lengths", lambda x: ctc(x, steps=5)),
        (IndexError, "target_lengths", lambda x: ctc(x, length=3)),
        (IndexError, "target_lengths", lambda x: ctc(x, length=-1)),
        (ValueError, "input", lambda x: bc.ops.binary_cross_entropy(x + 1, x)),
        (ValueError, "var", lambda x: bc.ops.gaussian_nll_loss(x, x, -x)),
    ],
)
def test_bad_data_raises_and_the_device_lives_on(device, error, named, run):
    x = torch.full((4, 8), 0.5, device=device)
    with pytest.raises(error, match=f"'{named}'"):
        run(x)
        bc.synchronize()
    assert bc.ops.mse_loss(x, x + 2).item() == 4


@pytest.mark.parametrize(
    ("named", "run"),
    [
        ("reduction", lambda x: bc.ops.mse_loss(x, x, reduction="batchmean")),
        ("weight", lambda x: bc.ops.l1_loss(x, x, weight=x[0])),
        ("delta", lambda x: bc.ops.huber_loss(x, x, delta=0)),
        ("beta", lambda x: bc.ops.smooth_l1_loss(x, x, beta=-1)),
        ("target", lambda x: bc.ops.binary_cross_entropy(x, x[0])),
        ("var", lambda x: bc.ops.gaussian_nll_loss(x, x, x[None])),
        ("input2", lambda x: bc.ops.margin_ranking_loss(x, x[0], x)),
        ("target", lambda x: bc.ops.nll_loss(x, classes(x, 0, 2))),
        ("linear_weight", lambda x: bc.ops.linear_cross_entropy(x, x.T, classes(x, 0))),
        ("p", lambda x: bc.ops.multi_margin_loss(x, classes(x, 0), 3)),
        ("input_lengths", lambda x: bc.ops.ctc_loss(x, classes(x, 1), [4, 4], [2])),
    ],
)
def test_bad_arguments_are_named(named, run):
    with pytest.raises(ValueError, match=f"'{named}'"):
        run(torch.ones(4, 8))


def test_ctc_never_reads_padding(device):
    torch.manual_seed(0)
    x, targets = torch.randn(9, 2, 5).log_softmax(2), torch.tensor([[1, 2, 2], [3, 1, 1]])
    expected = F.ctc_loss(x, targets, [9, 4], [3, 1])
    x[4:, 1], targets[1, 1:] = torch.nan, -7
    loss, pullback = bc.vjp("ctc_loss", x.to(device), targets.to(device), [9, 4], [3, 1])
    torch.testing.assert_close(host(loss), expected)
    grad = host(pullback(torch.ones((), device=device))[0])
    assert grad.isfinite().all() and not grad[4:, 1].any()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("steps", "batch", "length"), [(1500, 2, 600), (8, 300, 3), (8200, 1, 7400)]
)
def test_ctc_beyond_a_block_a_launch_and_shared_memory(steps, batch, length):
    x = torch.randn(steps, batch, 30, dtype=torch.float64).log_softmax(2)
    sample = call(x, torch.randint(1, 30, (batch, length)), [steps] * batch, [length] * batch)
    check(find("ctc_loss"), sample, device="cuda:0")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.uint32, torch.uint64], ids=str)
@pytest.mark.parametrize(
    "name", ["cross_entropy", "nll_loss", "linear_cross_entropy", "linear_log_probs"]
)
def test_unsigned_classes(name, dtype, device):
    """156 is -100, the ignored index, as a uint8."""
    target = torch.tensor([156, 0, 199, 7]).to(dtype)
    scores = [torch.randn(4, 8), torch.randn(200, 8)] if "linear" in name else [torch.randn(4, 200)]
    check(find(name), call(*scores, target), device=device)
    if dtype == torch.uint32 and name != "linear_log_probs":
        options = {"weight": torch.rand(200), "ignore_index": 7}
        check(find(name), call(*scores, target, **options), device=device)


@pytest.mark.parametrize("dtype", [torch.uint32, torch.uint64], ids=str)
def test_unsigned_labels_of_the_other_losses(dtype, device):
    x, labels = torch.randn(6, 2, 4), torch.tensor([[1, 3, 2, 1], [2, 2, 1, 3]]).to(dtype)
    lengths = [torch.tensor(pair).to(dtype) for pair in ((6, 5), (3, 2))]
    check(find("multi_margin_loss"), call(x[0], labels[:, 0]), device=device)
    check(find("multilabel_margin_loss"), call(x[0], labels), device=device)
    check(find("ctc_loss"), call(x.log_softmax(-1), labels, *lengths), device=device)


@pytest.mark.parametrize(("dtype", "bad"), [(torch.uint32, 2**32 - 100), (torch.uint64, 2**32 + 1)])
def test_a_large_unsigned_class_does_not_wrap(dtype, bad, device):
    x, target = torch.ones(1, 4, device=device), torch.tensor([bad]).to(dtype).to(device)
    for loss, scores in (bt.cross_entropy, [x]), (bt.linear_log_probs, [x, x.expand(4, 4)]):
        with pytest.raises(IndexError, match="target"):
            loss(*scores, target)
            bc.synchronize()
