"""Block-scaled FP8: the casts' special values and the products' recipes."""

import math

import pytest
import torch

import baracuda_torch as bt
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
