"""FP8 casts bit for bit against ml_dtypes, and the delayed-scaling recipe."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch

import baracuda_torch as bt

FORMATS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}


@pytest.mark.parametrize("name", FORMATS)
def test_every_code_and_every_tie(device, name):
    exact = np.arange(128, dtype=np.uint8).view(FORMATS[name]).astype(np.float32)
    exact = exact[np.isfinite(exact)]
    ties = (exact[1:] + exact[:-1]) / 2
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.stack([x, -x])
    wanted, given = x.astype(FORMATS[name]).view(np.uint8), torch.from_numpy(x).to(device)
    codes, transposed = bt.fp8_cast_transpose(given, dtype=name)
    for found in bt.fp8_quantize(given, dtype=name), codes, transposed.T:
        np.testing.assert_array_equal(found.view(torch.uint8).cpu().numpy(), wanted)


@pytest.mark.parametrize(("name", "limit"), [("e4m3", 448), ("e5m2", 57344)])
def test_overflow_saturates_and_nan_is_recorded(device, name, limit):
    x = torch.tensor([1e9, -math.inf, math.nan], device=device)
    history = torch.zeros(2, device=device)
    found = bt.fp8_quantize(x, 1.0, history, dtype=name).cpu().float()
    assert found[:2].tolist() == [limit, -limit] and found[2].isnan()
    assert history[0].isnan() and history[1] == 0


def test_a_peak_is_remembered_for_the_length_of_the_history(device):
    history, scale, inverse = (torch.zeros(shape, device=device) for shape in (2, (), ()))
    scales = []
    for peak in 1.0, 8.0, 2.0, 4.0:
        x = torch.tensor([0.5, -peak], device=device)
        bt.fp8_quantize(x, scale, history)
        bt.fp8_update_scale(history, scale, inverse)
        scales.append(scale.item())
    assert scales == [448, 56, 56, 112]
    torch.testing.assert_close(bt.fp8_dequantize(bt.fp8_quantize(x, scale), inverse), x)


def test_bad_arguments():
    x = torch.ones(2, 3)
    with pytest.raises(TypeError, match="'dtype' is float16"):
        bt.fp8_quantize(x, dtype="float16")
    with pytest.raises(TypeError, match="'amax_history' is float64"):
        bt.fp8_quantize(x, 1.0, torch.zeros(4, dtype=torch.float64))
    with pytest.raises(ValueError, match=r"'scale_inv' has shape \(3,\)"):
        bt.fp8_dequantize(bt.fp8_quantize(x), torch.ones(3))
