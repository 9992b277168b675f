"""The ways in which the schedules spread a loop over threads."""

import pytest
import torch
import torch.nn.functional as F

import baracuda_torch as bt


def randn(*shape, device, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device, dtype)


def assert_agree(function, reference, *inputs):
    ours = [x.requires_grad_() for x in inputs]
    exact = [x.detach().double().requires_grad_() for x in inputs]
    y, expected = function(*ours), reference(*exact)
    g = randn(*y.shape, device=y.device, dtype=y.dtype)
    found = y, *torch.autograd.grad(y, ours, g)
    for a, b in zip(found, (expected, *torch.autograd.grad(expected, exact, g.double()))):
        assert (a - b).abs().max() <= torch.finfo(a.dtype).eps * b.abs().max()


@pytest.mark.parametrize(
    "shape",
    [(3, 5, 100), (3, 7, 101), (2, 20, 1001), (2, 3, 1152), (1, 3, 5120), (2, 2, 12288)],
    ids=[
        "half packs",
        "short and ragged",
        "ragged",
        "three warps",
        "ten warps",
        "a cluster's length",
    ],
)
def test_a_row_program_sums_for_each_sample_and_for_all(shape, device):
    def modulated(norm):
        return lambda x, w, scale: norm(x / 0.7, shape[-1:], w) * (1 + scale)

    inputs = (randn(*s, device=device) for s in (shape, shape[-1:], (shape[0], 1, shape[-1])))
    assert_agree(bt.fuse(modulated(bt.layer_norm)), modulated(F.layer_norm), *inputs)


def test_a_launch_serves_other_row_counts_and_no_other_call(device):
    x, w = randn(300, 96, device=device), randn(2, 48, device=device)
    calls = [(x[:rows, :48].contiguous(), w[0], 1e-6) for rows in (2, 17, 70, 133, 300)]
    calls += [(x[:17, :48], w[0], 1e-6), (x[:8].view(4, 4, 48), w[1], 0.5)]
    calls += [(x[:8].view(16, 48), w.T.contiguous()[:, 0], None), (x[:8].view(16, 48), None, None)]
    for rows, weight, eps in calls:
        exact = None if weight is None else weight.double()
        expected = F.rms_norm(rows.double(), (48,), exact, eps or 2.0**-23)
        torch.testing.assert_close(bt.rms_norm(rows, (48,), weight, eps), expected.bfloat16())


@pytest.mark.parametrize("divisor", [49.0, 0.7, -3.0, 0.0, torch.inf])
def test_a_division_by_a_number_is_exact(divisor, device):
    x = torch.cat([torch.arange(-500, 500) * 7.0, torch.tensor([torch.inf, torch.nan, -0.0])])
    expected = x / torch.full_like(x, divisor)
    found = bt.div(x.to(device), divisor).cpu()
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(found.signbit() & ~found.isnan(), expected.signbit() & ~expected.isnan())


def test_a_widened_weight_takes_no_kernel_of_its_own(device):
    def norm(rms_norm):
        return lambda x, w: rms_norm(x.float(), (4096,), 1 + w.float()).to(x.dtype)

    fused, x, w = (
        bt.fuse(norm(bt.rms_norm)),
        randn(5, 4096, device=device),
        randn(4096, device=device),
    )
    report = fused.explain(x, w, arch="sm_90a")
    assert (len(report.launches), len(report.backward_launches)) == (1, 2)
    assert_agree(fused, norm(F.rms_norm), x, w)


def test_a_wide_row_with_sums(device):
    def norm(rms_norm):
        return lambda x, residual, w: rms_norm(x + residual, (12288,), 1 + w) + x

    inputs = [randn(*shape, device=device) for shape in ((3, 12288), (1, 12288), (12288,))]
    assert_agree(bt.fuse(norm(bt.rms_norm)), norm(F.rms_norm), *inputs)


def test_a_repeat_by_an_int_stays_in_the_kernel():
    def repeated(k):
        return (2 * k).repeat_interleave(4, 1) + 1

    k = torch.randn(3, 2, 8)
    assert len(bt.fuse(repeated).explain(k, arch="sm_90a").launches) == 1
    torch.testing.assert_close(bt.fuse(repeated)(k), repeated(k))
