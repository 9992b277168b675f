"""The norms: hard numbers, hard layouts and bad input."""

import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call

KERNELS = ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)]


def host(tensor):
    return torch.from_dlpack(tensor).cpu()


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


LARGE_MEAN = {
    "layer_norm": lambda ops, x: ops.layer_norm(x, x.shape[1:]),
    "layer_norm, ragged": lambda ops, x: ops.layer_norm(x.flatten(1)[:, :1001], (1001,)),
    "group_norm": lambda ops, x: ops.group_norm(x, 2),
    "group_norm, channels last": lambda ops, x: ops.group_norm(channels_last(x), 2),
    "instance_norm": lambda ops, x: ops.instance_norm(x),
    "batch_norm": lambda ops, x: ops.batch_norm(x, None, None, training=True),
    "batch_norm, channels last": lambda ops, x: ops.batch_norm(
        channels_last(x), None, None, training=True
    ),
}


@pytest.mark.parametrize("case", LARGE_MEAN)
def test_variance_survives_a_large_mean(device, case):
    """In f32, mean(x^2) - mean(x)^2 is off by 8 or more here, where the variance is 1."""
    torch.manual_seed(0)
    x = torch.randn(3, 8, 16, 16) + 1e4
    actual, exact = host(LARGE_MEAN[case](bc.ops, x.to(device))), LARGE_MEAN[case](F, x.double())
    torch.testing.assert_close(actual.double(), exact, rtol=0, atol=2e-3)  # 2 ulp of the mean
    assert abs(actual.std() - exact.std()) < 1e-5


def test_running_variance_survives_a_large_mean(device):
    x = torch.randn(50, 4, 40) + 1e4
    mean, variance = torch.zeros(4, device=device), torch.zeros(4, device=device)
    bc.ops.batch_norm(x.to(device), mean, variance, training=True, momentum=1.0)
    torch.testing.assert_close(variance.cpu(), x.double().var((0, 2)).float())


@pytest.mark.parametrize("width", [100, 768, 4096])
@pytest.mark.parametrize("outlier", [3e4, -3e4])
def test_an_outlier_in_the_first_column(device, width, outlier):
    x = torch.randn(2, width)
    x[:, 0] = outlier
    check(find("layer_norm"), call(x, (width,)), device=device)


def test_a_constant_row_gives_the_bias(device):
    x, bias = torch.full((2, 1001), 0.1 * 2**20, device=device), torch.randn(1001, device=device)
    assert torch.equal(host(bc.ops.layer_norm(x, (1001,), None, bias))[1], bias.cpu())


def test_squares_of_halves_are_summed_in_f32(device):
    x = torch.full((2, 4096), 6e4, dtype=torch.float16, device=device)
    assert (host(bc.ops.rms_norm(x, (4096,))) == 1).all()
    assert (host(bc.ops.normalize(x)) == 1 / 64).all()


def test_gradient_of_a_sum_has_no_strides(device):
    _, pullback = bc.vjp("rms_norm", torch.tensor([[3.0, 4.0]], device=device), (2,), None, 0.0)
    dx = host(pullback(torch.ones((), device=device).expand(1, 2))[0])
    torch.testing.assert_close(dx, torch.tensor([[0.045255, -0.033941]]))


@pytest.mark.parametrize("name", ["layer_norm", "group_norm"])
def test_f32_parameters_beside_bf16_input(device, name):
    x, w, b = torch.randn(3, 64).bfloat16(), torch.randn(64), torch.randn(64)
    over = (64,) if name == "layer_norm" else 4
    actual = getattr(bc.ops, name)(x.to(device), over, w.to(device), b.to(device))
    torch.testing.assert_close(host(actual), getattr(F, name)(x.float(), over, w, b).bfloat16())


def test_residual_norm_in_place(device):
    x, residual, w = torch.randn(5, 1001), torch.randn(5, 1001), torch.randn(1001)
    a, b = x.to(device, copy=True), residual.to(device, copy=True)
    bc.ops.add_rms_norm(a, b, w.to(device), 1e-6, out=(a, b))
    assert torch.equal(b.cpu(), x + residual)
    torch.testing.assert_close(a.cpu(), F.rms_norm(x + residual, (1001,), w, 1e-6))


@pytest.mark.parametrize("backend", ["simulator80", *KERNELS])
@pytest.mark.parametrize("shape", [(150, 257), (2, 70_001)])
def test_rows_that_outnumber_the_threads_or_outgrow_them(device, shape):
    x, residual, w, b = (
        torch.randn(s, dtype=torch.float64) for s in (shape, shape, *[shape[1]] * 2)
    )
    check(find("add_layer_norm"), call(x, residual, w, b), device=device)


@pytest.mark.gpu
@pytest.mark.parametrize("columns", [64, 768, 4096, 4097, 8192, 16384, 50257])
def test_weight_gradients_at_full_size_are_right_and_repeat(columns):
    x, dy = torch.randn(2, 3000, columns, device="cuda").bfloat16()
    w, b = torch.randn(2, columns, device="cuda").bfloat16()
    _, pullback = bc.vjp("layer_norm", x, (columns,), w, b)
    first, second = ([torch.from_dlpack(g) for g in pullback(dy)] for _ in range(2))
    precise = [t.double().requires_grad_() for t in (x, w, b)]
    y = F.layer_norm(precise[0], (columns,), *precise[1:])
    for a, again, exact in zip(first, second, torch.autograd.grad(y, precise, dy.double())):
        assert torch.equal(a, again)
        assert (a - exact).norm() <= 2**-8 * exact.norm()


@pytest.mark.gpu
def test_rows_past_two_billion_elements():
    x = torch.ones(65537, 32768, dtype=torch.bfloat16, device="cuda")
    x[-1, ::2] = -1
    assert torch.equal(torch.from_dlpack(bc.ops.layer_norm(x, (32768,)))[-1], x[-1])


@pytest.mark.parametrize(
    ("named", "run"),
    [
        ("normalized_shape", lambda x: bc.ops.layer_norm(x, (4,))),
        ("bias", lambda x: bc.ops.layer_norm(x, (3,), None, x[0])),
        ("residual", lambda x: bc.ops.add_rms_norm(x, x[0])),
        ("num_groups", lambda x: bc.ops.group_norm(x, 3)),
        ("num_groups", lambda x: bc.ops.group_norm(x, 0)),
        ("weight", lambda x: bc.ops.group_norm(x, 2, x[0, 0])),
        ("running_mean", lambda x: bc.ops.batch_norm(x, None, None)),
        ("input", lambda x: bc.ops.instance_norm(x[:, :, :1])),
    ],
)
def test_bad_arguments_are_named(named, run):
    with pytest.raises(ValueError, match=f"'{named}'"):
        run(torch.ones(2, 4, 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_row_of_one_has_a_gradient_of_zero(device, dtype):
    """Any rounding error in g - mean(g) would come out multiplied by 1 / sqrt(eps)."""
    x, grad = torch.randn(2, 500, 1, dtype=dtype, device=device)
    weight = torch.full((1,), 0.7, dtype=dtype, device=device)
    y = bt.layer_norm(x.requires_grad_(), (1,), weight)
    assert not torch.autograd.grad(y, x, grad)[0].any()
