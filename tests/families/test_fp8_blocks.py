"""Block-scaled FP8: the casts' special values and the products' recipes."""

import math

import jax
import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_jax as bj
import baracuda_torch as bt
from baracuda_core.families.gemm import block_scaled
from conformance.runners import _numpy
from references import fp8 as reference

LINE, SQUARE = (1, 128), (128, 128)


@pytest.mark.parametrize("block", [LINE, SQUARE])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_special_value_stays_in_its_block(device, block, transposed):
    x = torch.randn(136, 264)
    x[:128, :128], x[128:, 256:] = 0, x[128:, 256:] * 1e-30
    x[3, 130], x[130, 5] = -math.inf, math.nan
    given = (x.T.contiguous().T if transposed else x).to(device)
    codes, scales = bt.fp8_quantize_blockwise(given, block)
    assert codes.is_contiguous() and scales.stride(0 if block == LINE else 1) == 1
    found = bt.fp8_dequantize_blockwise(codes, scales, block).cpu()
    spoilt = torch.zeros(scales.shape, dtype=torch.bool)
    spoilt[3 // block[0], 1] = spoilt[130 // block[0], 0] = True
    spoilt = reference.spread(spoilt, x.shape, block)
    assert torch.equal(found.isnan(), spoilt)
    assert not found[:128, :128].any()
    torch.testing.assert_close(found[~spoilt], x[~spoilt], rtol=1 / 16, atol=1e-5)
    torch.testing.assert_close(found[128:, 256:], x[128:, 256:], rtol=1 / 16, atol=1e-35)


def test_bad_casts():
    x = torch.ones(130, 256)
    with pytest.raises(ValueError, match=r"'block' is \(1, 32\); it must be \(1, 128\) or"):
        bt.fp8_quantize_blockwise(x, (1, 32))
    with pytest.raises(ValueError, match=r"'x' has shape \(256,\); it must have at least 2 axes"):
        bt.fp8_quantize_blockwise(x[0], SQUARE)
    codes, scales = bt.fp8_quantize_blockwise(x)
    with pytest.raises(ValueError, match=r"'scales' has shape \(130, 2\); it must be \(2, 2\)"):
        bt.fp8_dequantize_blockwise(codes, scales)
    with pytest.raises(ValueError, match=r"'block' is \(0, 128\)"):
        bt.fp8_dequantize_blockwise(codes, scales, (0, 128))


def close(found, exact, tolerance=2**-11):
    """FP8 tensor cores keep about 13 bits of each partial sum."""
    limit = tolerance * exact.abs().max().item()
    torch.testing.assert_close(found.cpu().double(), exact.double(), rtol=0, atol=limit)


def layer(rows=20, depth=136, features=130):
    """Magnitudes that differ from block to block, so that a misplaced scale shows."""
    torch.manual_seed(0)
    x, weight = torch.randn(rows, depth), torch.randn(features, depth)
    x[:, 128:], weight[128:], weight[:, 128:] = (
        x[:, 128:] * 7,
        weight[128:] * 3,
        weight[:, 128:] / 2,
    )
    return x, *reference.quantize_blockwise(weight, SQUARE), torch.randn(rows, features)


def test_a_weight_of_codes_trains_its_input_and_its_scales(device):
    x, codes, scales, grad = layer()
    exact = x.double().requires_grad_(), scales.double().requires_grad_()
    wanted = reference.linear(exact[0], codes, None, exact[1])
    ours = x.to(device).requires_grad_(), scales.to(device).requires_grad_()
    found = bt.fp8_linear(ours[0], codes.to(device), None, ours[1])
    close(found, wanted)
    grads = torch.autograd.grad(found, ours, grad.to(device))
    for pair in zip(grads, torch.autograd.grad(wanted, exact, grad.double())):
        close(*pair)


def test_a_weight_of_codes_in_jax():
    x, codes, scales, grad = layer()
    wanted = reference.linear(exact := x.double().requires_grad_(), codes, None, scales)
    x, codes, scales, cotangent = (jax.numpy.asarray(_numpy(t)) for t in (x, codes, scales, grad))
    found, back = jax.vjp(jax.jit(lambda x: bj.fp8_linear(x, codes, None, scales)), x)
    close(torch.from_dlpack(found), wanted)
    close(torch.from_dlpack(back(cotangent)[0]), *torch.autograd.grad(wanted, exact, grad.double()))


def test_codes_refuse_a_gradient():
    x, codes, scales, _ = layer()
    y = bt.fp8_linear(x, codes.requires_grad_(), None, scales)
    with pytest.raises(bc.UnsupportedError, match="fp8_linear: it has no gradient for 'weight'"):
        y.sum().backward()


@pytest.mark.parametrize("size", [1.0, 1e-24])
def test_gradients_are_near_those_of_linear(size):
    """An e4m3 code is off by under 3% in the mean square, so a product of two by under 4%."""
    x, weight, grad = (torch.randn(shape) for shape in ((200, 256), (130, 256), (200, 130)))
    sources = x.requires_grad_(), weight.requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        y = bt.fp8_linear(*sources)
    assert y.dtype == torch.bfloat16
    found = y, *(g / size for g in torch.autograd.grad(y, sources, (grad * size).bfloat16()))
    for ours, exact in zip(found, (x @ weight.T, grad @ weight, grad.T @ x)):
        assert (ours - exact).norm() < 0.04 * exact.norm()


def test_bad_products():
    x, codes, scales, _ = layer()
    with pytest.raises(TypeError, match="'weight' is e4m3, so it needs 'weight_scales'"):
        bt.fp8_linear(x, codes)
    with pytest.raises(TypeError, match="'weight' is float32; it must be e4m3"):
        bt.fp8_linear(x, codes.float(), None, scales)
    with pytest.raises(
        ValueError, match=r"'weight_scales' has shape \(1, 2\); it must be \(2, 2\)"
    ):
        bt.fp8_linear(x, codes, None, scales[:1])
    a, scale_a = bt.fp8_quantize_blockwise(x)
    with pytest.raises(ValueError, match=r"be \(2, 2\) or \(4, 2\) for BlockWise128x128"):
        bt.scaled_mm(a, codes.T, scale_a, "BlockWise1x128", scales[:1], "BlockWise128x128")
    for recipes in ("BlockWise1x128", "TensorWise"), ("BlockWise128x128",) * 2:
        with pytest.raises(ValueError, match="block scales go together"):
            bt.scaled_mm(a, codes.T, scale_a, recipes[0], scales, recipes[1])


# (M, N, K), the blocks of a and b, the variant, whether it is transposed, and the splits of K.
KERNELS = [
    ((260, 136, 144), LINE, SQUARE, 0, False, 1),
    ((130, 197, 256), SQUARE, LINE, 1, True, 1),
    ((72, 132, 656), LINE, LINE, 2, False, 1),
    ((200, 24, 512), SQUARE, LINE, 3, False, 1),
    ((9, 264, 130), LINE, SQUARE, 4, False, 1),
    ((3, 72, 1152), LINE, SQUARE, 5, True, 2),
]


def exact_operands(sizes, blocks, device):
    """Small whole codes and scales, whose sums are exact, so that any error is a wrong element."""
    *lines, depth = sizes
    arguments, dense = [], []
    for count, block in zip(lines, blocks):
        codes = torch.randint(-2, 3, (count, depth), device=device).to(torch.float8_e4m3fn)
        shape = -(-depth // 128), -(-count // block[0])
        scales = torch.randint(1, 8, shape, device=device).float()
        dense.append(codes.double() * reference.spread(scales.T, codes.shape, block))
        recipe = f"BlockWise{block[0]}x128"
        arguments.append((codes, scales.T if block == LINE else scales, recipe))
    (a, *of_a), (b, *of_b) = arguments
    return (a, b.T, *of_a, *of_b), dense[0] @ dense[1].T


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("sizes", "a", "b", "variant", "transposed", "splits"), KERNELS)
def test_each_tiling(device, monkeypatch, sizes, a, b, variant, transposed, splits):
    choice = block_scaled._Choice(block_scaled._VARIANTS[variant], transposed, splits)
    monkeypatch.setattr(block_scaled, "_choose", lambda *_: choice)
    arguments, exact = exact_operands(sizes, (a, b), device)
    bias = torch.randint(-9, 9, sizes[1:2], device=device).bfloat16()
    dtype = torch.float32 if variant % 3 == 2 and splits == 1 else torch.bfloat16
    found = bt.scaled_mm(*arguments, bias=bias, output_dtype=dtype, activation="relu")
    if device == "cpu" or torch.cuda.get_device_capability() == (9, 0):
        assert torch.equal(found, (exact + bias).relu().to(dtype))
    else:
        close(found, (exact + bias).relu().cpu(), 2**-7)


@pytest.mark.parametrize("backend", ["simulator80"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_other_gpus_dequantise(device, dtype):
    arguments, exact = exact_operands((20, 136, 144), (LINE, SQUARE), device)
    assert torch.equal(bt.scaled_mm(*arguments, output_dtype=dtype), exact.to(dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("blocks", [(LINE, SQUARE), (LINE, LINE), (SQUARE, LINE)])
def test_scaled_mm_takes_pytorchs_scales(blocks):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("PyTorch has these recipes on Hopper alone")
    (a, b, *rest), exact = exact_operands((2048, 2304, 1280), blocks, "cuda")
    ours, theirs = [], []
    for scales, recipe in rest[:2], rest[2:]:
        if recipe == "BlockWise128x128":  # what pads the 10 steps to 12 is not read
            scales = F.pad(scales.T, (0, 2), value=math.nan).contiguous().T
        ours += scales, recipe
        theirs += scales, getattr(F.ScalingType, recipe)
    found = bt.scaled_mm(a, b, *ours)
    assert torch.equal(found, exact.bfloat16())
    torch.testing.assert_close(found, F.scaled_mm(a, b, *theirs))
