"""Pooling on special values, its layouts and random draws, and bad arguments."""

import math

import pytest
import torch
import torch.nn.functional as F
from jax import lax

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call
from references.jax_bridge import via_jax


@pytest.mark.parametrize("return_indices", [False, True])
@pytest.mark.parametrize("planes", [2, 16])
def test_ties_nan_and_minus_infinity(device, planes, return_indices):
    torch.manual_seed(0)
    x = torch.tensor([0, 1, math.nan, *[-math.inf] * 12])[torch.randint(15, (1, planes, 16, 16))]
    check(find("max_pool2d"), call(x, 3, 2, 1, return_indices=return_indices), device=device)


@pytest.mark.parametrize("width", [122, 123, 127, 128])
def test_gradient_where_saved_positions_change_width(device, width):
    check(find("max_pool2d"), call(torch.randn(2, 17, width), 3, 2, 1), device=device)


def test_channels_last_is_kept(device):
    x = torch.randn(2, 8, 6, 6, device=device).contiguous(memory_format=torch.channels_last)
    assert bt.avg_pool2d(x, 2).stride() == F.avg_pool2d(x, 2).stride()


def test_an_empty_output_gives_a_zero_gradient(device):
    x = torch.ones(2, 3, 5, device=device, requires_grad=True)
    bt.adaptive_avg_pool1d(x, 0).sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x))


def test_fractional_windows_follow_the_seed(device):
    x = torch.randn(2, 3, 11, 13, device=device)

    def draw(seed):
        torch.manual_seed(seed)
        return bt.fractional_max_pool2d(x, 2, (7, 5))

    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(1), draw(2))


def test_wild_samples_stay_inside_the_input(device):
    x = torch.randn(2, 3, 11, 13, device=device)
    samples = torch.tensor([math.nan, math.inf, -1e30], device=device).view(1, 3, 1).expand(2, 3, 2)
    values, indices = bt.fractional_max_pool2d(x, 2, (7, 5), None, True, samples)
    assert torch.equal(x.flatten(2).gather(2, indices.flatten(2)), values.flatten(2))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("side", "window"), [(112, (3, 2, 1)), (111, (3, 2)), (28, (5, 1, 2))])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_compiled_in_windows(name, layout, side, window, dtype):
    x = torch.randn(6, 32, side, side).to(dtype).contiguous(memory_format=layout)
    check(find(name), call(x, *window), device="cuda:0")


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    x = torch.zeros(32769, 1, 256, 256, dtype=torch.bfloat16, device="cuda")
    x[-1] = torch.randn(256, 256)
    assert torch.equal(bt.max_pool2d(x, 3, 2, 1)[-2:], F.max_pool2d(x[-2:], 3, 2, 1))


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda x: bt.max_pool2d(x[0, 0], 2), "'input' has shape"),
        (lambda x: bt.max_pool2d(x, (2, 2, 2)), "'kernel_size' is"),
        (lambda x: bt.max_pool2d(x, 9), "no window fits"),
        (lambda x: bt.max_pool2d(x, 2, 0), "'stride' is"),
        (lambda x: bt.max_pool2d(x, 2, 1, 2), "'padding' can be at most"),
        (lambda x: bt.avg_pool2d(x, 2, divisor_override=0), "'divisor_override'"),
        (lambda x: bt.adaptive_avg_pool2d(x, 1.5), "'output_size' must be"),
        (lambda x: bt.lp_pool2d(x, 0, 2), "'norm_type'"),
        (lambda x: bt.fractional_max_pool2d(x, 2), "'output_size' or 'output_ratio'"),
        (lambda x: bt.fractional_max_pool2d(x, 3, 3), "do not fit"),
        (lambda x: bt.fractional_max_pool2d(x, 2, 2, _random_samples=x), "'_random_samples'"),
        (lambda x: bt.max_unpool2d(x, x.long(), 2, output_size=(8, 10)), "'output_size' is"),
        (lambda x: bt.max_unpool2d(x, x[0].long(), 2), "'indices' has shape"),
        (lambda x: bt.reduce_window(x, 0, "sum", (1, 1, 2, 2)), "'computation' is"),
        (lambda x: bt.reduce_window(x, 0, "add", (2, 2)), "'window_dimensions' is"),
        (lambda x: bt.reduce_window(x, 0, "add", (1, 1, 2, 2), None, [(1, 1)]), "'padding' is"),
        (lambda x: bt.reduce_window(x.int(), -math.inf, "max", (1, 1, 2, 2)), "'init_value' is"),
    ],
)
def test_bad_arguments(run, message):
    with pytest.raises(bc.BaracudaError, match=message):
        run(torch.ones(2, 3, 4, 4))


@pytest.mark.parametrize(("computation", "start"), [("max", -math.inf), ("min", math.inf)])
def test_reduce_window_breaks_ties_as_jax_does(computation, start):
    options = (2, 1, 3, 2), (1, 1, 2, 1), "SAME"
    x = torch.randint(2, (3, 2, 6, 5)).double().requires_grad_()
    ours = bt.reduce_window(x, start, computation, *options)
    theirs = via_jax(lambda x: lax.reduce_window(x, start, getattr(lax, computation), *options), x)
    weights = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, weights) for y in (ours, theirs)))


def test_unpooling_reports_a_position_outside_its_plane(device):
    x, positions = torch.ones(2, 2, device=device), torch.tensor([[0, 4], [1, 2]], device=device)
    with pytest.raises(IndexError, match="indices"):
        bt.max_unpool1d(x, positions, 2)
        bc.synchronize()
