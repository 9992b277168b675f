"""What the harness cannot check of FP4 and FP8 weights: every code, the schedules and bad input."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

import baracuda_torch as bt
from baracuda_core.families.quant import products
from families import test_packed
from families.test_packed import BF16, F16, F32, GPU, activations, assert_like_harness, run
from references import minifloat as reference

BYTES = torch.arange(256, dtype=torch.uint8)
FORMATS = {
    "MXFP4": ("fp4_matmul", reference.mxfp4),
    "NVFP4": ("fp4_matmul", reference.nvfp4),
    "FP8": ("fp8_matmul", reference.fp8),
    "FP8 by output": ("fp8_matmul", lambda n, k: reference.fp8(n, k, (1, k))),
    "FP8 by 3 outputs": ("fp8_matmul", lambda n, k: reference.fp8(n, k, (3, 128))),
}
check_product = partial(test_packed.check_product, formats=FORMATS)


@pytest.mark.parametrize(("kind", "group"), [(torch.uint8, 32), (reference.E4M3, 16)])
def test_every_fp4_code_under_every_scale(device, kind, group):
    codes, scales = BYTES.repeat(256, 1), BYTES[:, None].repeat(1, 512 // group).view(kind)
    actual = run("fp4_dequantize", device, codes, scales)
    assert_close(actual, reference.fp4_dequantize(codes, scales), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [F16, BF16, F32])
def test_a_product_sees_every_code_exactly(device, dtype):
    x, scales = torch.eye(32, dtype=dtype), torch.full((16, 1), 125, dtype=torch.uint8)
    expected = reference.fp4_matmul(x, BYTES.view(16, 16), scales)
    assert torch.equal(run("fp4_matmul", device, x, BYTES.view(16, 16), scales), expected)
    codes = (BYTES[:, None] * (torch.arange(16) == BYTES[:, None] % 16)).view(reference.E4M3)
    actual = run("fp8_matmul", device, x[:1, :16] * 0 + 1, codes, torch.full((2, 1), 0.25))
    assert_close(
        actual[0], BYTES.view(reference.E4M3).to(dtype) / 4, rtol=0, atol=0, equal_nan=True
    )


def test_an_fp8_scale_below_the_normal_halves(device):
    codes, scales, _ = reference.fp8(16, 128)
    x, scales = activations(2, 128, F16), scales * 0 + 1.1e-6
    assert_like_harness(
        run("fp8_matmul", device, x, codes, scales), reference.fp8_matmul(x.double(), codes, scales)
    )


@pytest.mark.parametrize("backend", ["simulator", "simulator80", GPU])
@pytest.mark.parametrize(
    ("format", "rows", "n", "k", "dtype"),
    [
        ("MXFP4", 1, 41, 2880, BF16),
        ("NVFP4", 20, 70, 1280, F16),
        ("FP8", 1, 140, 1280, BF16),
        ("FP8 by output", 70, 24, 528, F16),
    ],
)
def test_schedules(device, format, rows, n, k, dtype):
    check_product(device, format, rows, n, k, dtype)


@pytest.mark.parametrize("format", ["NVFP4", "FP8 by 3 outputs"])
def test_slabs(device, format, monkeypatch):
    for limit in "_SLAB_WEIGHTS", "_HOST_SLAB_WEIGHTS":
        monkeypatch.setattr(products, limit, 2**16)
    check_product(device, format, 33, 288, 256, F32)


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("n", "k"), [(14336, 1024), (576, 7168), (5760, 2880)])
def test_model_sizes(format, n, k):
    for rows in 1, 16, 100, 200:
        check_product("cuda", format, rows, n, k, BF16)


X, (CODES, SCALES, WHOLE), FP8 = torch.ones(2, 64), reference.nvfp4(4, 64), reference.fp8(4, 64)


@pytest.mark.parametrize(
    ("name", "args", "error", "blamed"),
    [
        ("fp4_matmul", (X[:, :32], CODES, SCALES), ValueError, "x"),
        ("fp4_matmul", (X, CODES[None], SCALES[None]), ValueError, "codes"),
        ("fp4_matmul", (X, CODES, SCALES.view(torch.uint8)), ValueError, "scales"),
        ("fp4_matmul", (X, CODES, SCALES.float()), TypeError, "scales"),
        ("fp4_matmul", (X, CODES, SCALES, WHOLE.expand(2)), ValueError, "global_scale"),
        ("fp4_dequantize", (CODES.int(), SCALES), TypeError, "codes"),
        ("fp4_dequantize", (CODES[:, :12], SCALES), ValueError, "codes"),
        ("fp8_matmul", (X, *FP8[:2], (2, 128)), ValueError, "scales"),
        ("fp8_matmul", (X, *FP8[:2], (0, 128)), ValueError, "block"),
        ("fp8_matmul", (X, FP8[0].float(), FP8[1]), TypeError, "codes"),
        ("gptq_permute", (CODES.int(), torch.arange(31)), ValueError, "order"),
        ("gptq_permute", (CODES.int(), torch.arange(32) + 1), IndexError, "order"),
    ],
)
def test_bad_arguments_are_named(name, args, error, blamed):
    with pytest.raises(error, match=f"{name}: .*'{blamed}'"):
        getattr(bt, name)(*args)
