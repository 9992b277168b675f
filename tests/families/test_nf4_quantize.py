"""nf4_quantize, against bitsandbytes."""

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from references import packed
from references.quant_encode import nf4_quantize as theirs


def assert_same(x, device, *options):
    found = bt.nf4_quantize(x.to(device), *options)
    for ours, expected in zip(found, theirs(x, *options), strict=True):
        torch.testing.assert_close(ours.cpu(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("blocksize", [32, 64, 512, 1024, 4096])
@pytest.mark.parametrize("count", [1, 63, 4096, 9001])
def test_block_sizes_and_odd_lengths(blocksize, count, device):
    assert_same(torch.randn(count), device, blocksize)


@pytest.mark.parametrize("short", [0, 1])
def test_ties_and_their_neighbours(short, device):
    levels = packed.normal_float()
    middle = (levels[1:] + levels[:-1]) / 2
    near = torch.cat([middle, middle.nextafter(levels[1:]), middle.nextafter(levels[:-1]), levels])
    for peak in 1, 3, 0.7, 1e-3:
        assert_same(torch.nn.functional.pad(near * peak, (0, 3 - short)), device)


def test_zeros_and_extremes(device):
    x = torch.randn(9, 64) * torch.tensor([0, 1e-44, 1e-39, 1e-30, 1e30, 5e37, 1, 1, 0])[:, None]
    x[6, 5], x[7, 9] = torch.inf, torch.nan
    assert_same(x.flatten()[:-3], device)


@pytest.mark.parametrize("count", [64, 40_001])
def test_compressed_statistics(count, device):
    """The peaks of bfloat16 weights have an exact sum, in any order."""
    assert_same((torch.randn(count) / 50).bfloat16(), device, 64, True)


def test_more_weights_than_the_host_takes_at_once():
    assert_same(torch.randn(2**20 + 77).bfloat16(), "cpu", 128, True)


@pytest.mark.parametrize("nested", [False, True])
def test_its_results_make_a_quant_tensor(nested, device):
    weight, x = torch.randn(24, 128) / 8, torch.randn(3, 128)
    codes, *parts = bt.nf4_quantize(weight.to(device), compress_statistics=nested)
    names = "absmax", "nested_absmax", "nested_quant_map", "nested_offset"
    made = bc.QuantTensor(codes, "NF4", weight.shape, **dict(zip(names, parts)))
    codes, absmax, *rest = theirs(weight, 64, nested)
    expected = packed.nf4_dequantize(codes, absmax, weight.shape, 64, *rest)
    torch.testing.assert_close(made.dequantize(ops=bt).cpu(), expected)
    torch.testing.assert_close(made.matmul(x.to(device), ops=bt).cpu(), x @ expected.T)


def test_a_bad_block_size():
    with pytest.raises(bc.ArgumentValueError, match="'blocksize' is 48"):
        bt.nf4_quantize(torch.ones(96), 48)
