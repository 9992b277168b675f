"""Ties, the ends of each range, and bad arguments of affine and dynamic quantisation."""

import pytest
import torch
from torch.ao.quantization.fx import _decomposed as decomposed

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call


def run(name, device, *args, **kwargs):
    moved = [x.to(device) if torch.is_tensor(x) else x for x in args]
    result = getattr(bc.ops, name)(*moved, **kwargs)
    if isinstance(result, tuple):
        return [torch.from_dlpack(x).cpu() for x in result]
    return torch.from_dlpack(result).cpu()


@pytest.mark.parametrize("per", ["tensor", "channel", "token", "group"])
def test_ties_and_their_neighbours_round_as_in_pytorch(per, device):
    """An odd zero point tells when it is added, and the neighbours tell a fused product."""
    ties = (torch.arange(-128, 128) + 0.5) * 0.7
    x = torch.stack([ties, ties.nextafter(ties * 2), ties.nextafter(ties * 0)])
    scales, zeros = torch.full((3, 1), 0.7), torch.full((3, 1), 101)
    before = {"tensor": (0.7, 101), "channel": (scales[:, 0], zeros[:, 0], 0)}
    arguments = *before.get(per, (scales, zeros)), 0, 255, torch.uint8, *[256] * (per == "group")
    check(find(f"quantize_per_{per}"), call(x, *arguments), device=device)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint16, torch.int32])
def test_codes_saturate_and_nan_is_zero(dtype, device):
    x = torch.tensor([torch.inf, 3e9, -torch.inf, -3e9, torch.nan])
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    codes = run("quantize_per_tensor", device, x, 1.0, dtype=dtype)
    assert codes.tolist() == [high, high, low, low, 0]


def test_a_narrow_zero_point_does_not_wrap(device):
    codes, zeros = torch.tensor([[127], [-128]]).char(), torch.tensor([-128, 127]).char()
    assert run("dequantize_per_token", device, codes, torch.ones(2), zeros).tolist() == [
        [255],
        [-255],
    ]


def test_dynamic_parameters_are_pytorchs(device):
    x = torch.randn(6, 50) + 1
    _, scales, _ = run("dynamic_quantize", device, x)
    torch.testing.assert_close(scales, decomposed.choose_qparams_per_token(x, torch.int8)[0])
    _, scale, zero = run("dynamic_quantize", device, x, "tensor", symmetric=False, dtype="uint8")
    expected = decomposed.choose_qparams_tensor(x, 0, 255, 1e-9, torch.uint8)
    torch.testing.assert_close((scale.item(), zero.item()), tuple(e.item() for e in expected))


@pytest.mark.parametrize("per", ["token", "channel"])
def test_dynamic_scales_keep_extremes_and_show_bad_values(per, device):
    x = torch.tensor([[3e38, -3e38], [1e-30, 2e-30], [1, torch.nan], [1, torch.inf]])
    given = x if per == "token" else x.T
    codes, scales, zeros = run("dynamic_quantize", device, given, per, axis=1, symmetric=False)
    codes = codes if per == "token" else codes.T
    restored = (codes.double() - zeros.view(4, 1)) * scales.view(4, 1)
    torch.testing.assert_close(restored[:2], x[:2].double(), rtol=0.01, atol=0)
    assert restored[2].isnan().all() and not restored[3].isfinite().any()


def test_a_long_tensor_has_one_scale(device):
    check(find("dynamic_quantize"), call(torch.randn(2**17 + 8), "tensor"), device=device)


@pytest.mark.gpu
@pytest.mark.parametrize("columns", [4099, 30000, 2**17])
def test_long_rows(columns):
    x = torch.randn(5, columns).bfloat16()
    check(find("dynamic_quantize"), call(x, symmetric=False), device="cuda:0")


def test_kv_codes_are_in_order_and_within_half_a_step(device):
    ramp = torch.arange(32.0) % 16 * 0.5 - 3
    codes, scales, offsets = run("quantize_kv_int4", device, ramp)
    assert codes.tolist() == [0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE] * 2
    assert (scales.item(), offsets.item()) == (0.5, -3)
    x = torch.randn(9, 128)
    restored = run("dequantize_kv_int4", device, *run("quantize_kv_int4", device, x, 128))
    assert ((restored - x).abs().amax(1) <= (x.amax(1) - x.amin(1)) / 29.99).all()


def test_a_zero_point_outside_the_range_is_reported(device):
    with pytest.raises(ValueError, match=r"'zero_point' holds 9; it must lie in \[-8, 7\]"):
        run("fake_quantize_per_tensor_affine", device, torch.ones(4), 0.1, 9, -8, 7)
        bc.synchronize()


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_zero_point_outside_the_range_gives_nan(device):
    x, y = (torch.ones(2, 3, device=device) for _ in range(2))
    scales, zeros = torch.ones(2, device=device), torch.tensor([0, 9], device=device).int()
    with pytest.raises(ValueError, match="'zero_point' holds 9"):
        bc.ops.fake_quantize_per_channel_affine(x, scales, zeros, 0, -8, 7, out=y)
        bc.synchronize()
    assert y[0].eq(1).all() and y[1].isnan().all()


@pytest.mark.parametrize("per", ["tensor", "token"])
def test_a_float_zero_point_has_a_gradient(per, device):
    codes = torch.randint(-8, 8, (3, 5), dtype=torch.int8, device=device)
    shape, grad = () if per == "tensor" else (3, 1), torch.randn(3, 5, device=device)
    scale, zero = (torch.rand(shape, device=device, requires_grad=True) for _ in range(2))
    ours = getattr(bt, f"dequantize_per_{per}")(codes, scale, zero)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, (scale, zero), grad) for y in (ours, (codes - zero) * scale))
    )


X, CODES = torch.ones(4, 64), torch.ones(4, 64, dtype=torch.int8)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("quantize_per_tensor", (X, torch.ones(4)), "'scale' has shape"),
        ("quantize_per_tensor", (X, 1j), "'scale' is complex"),
        ("quantize_per_tensor", (X, 1.0, 0, 0, 255), "within int8's"),
        ("quantize_per_tensor", (X, 1.0, 0, 0, 1, "float32"), "'dtype' is float32"),
        ("quantize_per_channel", (X, torch.ones(4), None, 2), "'axis' is 2"),
        ("quantize_per_token", (X, torch.ones(4), torch.ones(3)), "'zero_points' has shape"),
        ("quantize_per_group", (X, torch.ones(2, 4), None, 0, 7, "int8", 32), r"be \(4, 2\)"),
        ("quantize_per_group", (X, torch.ones(4), None, 0, 7, "int8", 48), "must divide"),
        ("dequantize_per_tensor", (CODES, 1.0, 0, 0, 7, "uint8"), "'input' is int8"),
        ("dynamic_quantize", (X, "row"), "'per' is 'row'"),
        ("quantize_kv_int4", (X, 128), "whole groups of 128"),
        ("dequantize_kv_int4", (CODES.byte(), torch.ones(4, 3), torch.ones(4, 3)), "'scales'"),
        ("quantized_linear", (X, CODES.T, torch.ones(64)), "'weight' has shape"),
        ("smoothquant_linear", (CODES, CODES, torch.ones(4), torch.ones(4)), "'input_scale'"),
    ],
)
def test_bad_arguments_are_named(name, args, message):
    with pytest.raises(bc.BaracudaError, match=message):
        getattr(bt, name)(*args)
