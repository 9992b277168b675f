"""Every path of the sort family on awkward data, held bit for bit to PyTorch's stable sort."""

import math

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.families.sort import items


def awkward(shape, dtype):
    """Ties, both zeros, both infinities and NaNs of both signs; for integers, the whole range."""
    torch.manual_seed(0)
    if not dtype.is_floating_point:
        info = torch.iinfo(dtype)
        x = torch.randint(info.min, info.max, shape, dtype=dtype)
        special = torch.tensor([info.min, info.max, 0, 1], dtype=dtype)
    else:
        x = torch.randn(shape).to(dtype)
        special = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 1]).to(dtype)
    return torch.where(torch.rand(shape) < 0.3, special[torch.randint(len(special), shape)], x)


def assert_ranks(found, x, descending=False, first=0):
    values, indices = (t.cpu() for t in found)
    wanted = torch.sort(x, descending=descending, stable=True).indices
    assert torch.equal(indices, wanted.narrow(-1, first, indices.shape[-1]))
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[x.element_size()]
    assert torch.equal(values.view(bits), x.view(bits).gather(-1, indices))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((70, 2), torch.float32),
        ((5, 256), torch.int64),
        ((2, 257), torch.float16),
        ((1, 9000), torch.bfloat16),
        ((1, 9000), torch.float64),
        ((2, 17000), torch.int8),
        ((1, 50000), torch.bfloat16),
    ],
)
@pytest.mark.parametrize("descending", [False, True])
def test_sort_is_stable_and_keeps_bits(device, shape, dtype, descending):
    x = awkward(shape, dtype)
    assert_ranks(bt.sort(x.to(device), -1, descending), x, descending)


PATTERNS = {
    "awkward": lambda shape: awkward(shape, torch.float32),
    "rising": lambda shape: torch.arange(math.prod(shape)).view(shape).float(),
    "equal": torch.ones,
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    ("shape", "k"), [((3, 5001), 1), ((1, 16390), 300), ((2, 20001), 2048), ((1, 35000), 2049)]
)
def test_topk_gives_ties_to_the_lower_index(device, pattern, shape, k):
    x = PATTERNS[pattern](shape)
    assert_ranks(bt.topk(x.to(device), k), x, descending=True)


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_wide_positions(device, monkeypatch):
    monkeypatch.setattr(items, "_U32_LENGTHS", 1)
    x = awkward((1, 33003), torch.int16)
    assert_ranks(bt.sort(x.to(device)), x)
    for k in (9, 1025):
        assert_ranks(bt.topk(x.to(device), k), x, descending=True)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 2**24 + 5), (70000, 300), (37, 100003), (300, 16384)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_large(shape, dtype):
    x = awkward(shape, dtype).cuda()
    wanted = torch.sort(
        torch.where(x != x, math.nan, x) if x.is_floating_point() else x, stable=True
    )
    assert torch.equal(bt.argsort(x), wanted.indices)
    for k in (20, shape[1] // 20):
        assert torch.equal(bt.topk(x, k, largest=False)[1], wanted.indices[:, :k])


def test_bad_arguments():
    x = torch.ones(4)
    with pytest.raises(bc.BaracudaError, match=r"topk: 'k' is 5"):
        bt.topk(x, 5)
    with pytest.raises(IndexError, match=r"sort: 'dim' is 1"):
        bt.sort(x, 1)
