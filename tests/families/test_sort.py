"""Every path of the sort family on awkward data, held bit for bit to PyTorch's stable sort."""

import math

import numpy as np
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


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("shape", [(3, 2100), (2, 33001)])
def test_kthvalue_among_ties(device, pattern, shape):
    x = PATTERNS[pattern](shape)
    for k in (shape[1] // 2, shape[1]):
        assert_ranks(bt.kthvalue(x.to(device), k, keepdim=True), x, first=k - 1)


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
        assert torch.equal(bt.kthvalue(x, k)[1], wanted.indices[:, k - 1])


def test_nan_and_zero_in_runs(device):
    x = torch.tensor([math.nan, 0.0, 2, math.nan, -0.0, math.nan], device=device)
    values, counts = bt.unique(x, return_counts=True)
    assert str(values.tolist()) == "[0.0, 2.0, nan, nan, nan]"
    assert counts.tolist() == [2, 1, 1, 1, 1]
    assert [t.item() for t in bt.mode(x)] == [0, 4]


def test_a_static_size_pads_and_cuts(device):
    x = torch.tensor([5, 1, 5, 3], device=device)
    padded = bt.unique(x, True, True, True, size=4, fill_value=-1)
    assert [t.tolist() for t in padded] == [[1, 3, 5, -1], [2, 0, 2, 1], [1, 1, 2, 0]]
    assert [t.tolist() for t in bt.unique(x, return_counts=True, size=2)] == [[1, 3], [1, 1]]
    assert bt.bincount(x, size=4).tolist() == [0, 1, 0, 1]


def test_deterministic_weighted_bins(device):
    x, weights = torch.randint(7, (500,)), torch.randn(500, dtype=torch.float64)
    prefer = bc.Preference(deterministic=True)
    found = bt.bincount(x.to(device), weights.to(device), size=5, prefer=prefer)
    torch.testing.assert_close(found.cpu(), torch.bincount(x, weights)[:5])


def test_points_on_edges(device):
    edges = torch.histogram(torch.tensor([-0.3, 1.1]), 37).bin_edges
    x = torch.cat([edges, edges.nextafter(edges - 1), edges.nextafter(edges + 1)])
    found = bt.histogram(x.to(device), edges.to(device)).hist
    assert torch.equal(found.cpu(), torch.histogram(x, edges).hist)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda x: bt.quantile(x, 1.01), "'q' must lie in"),
        (lambda x: bt.bincount(x.long()), "'input' holds -2"),
        (lambda x: bt.histogram(x / 0), "needs a 'range'"),
        (lambda x: bt.histc(x / 0), "give 'min' and 'max'"),
        (lambda x: bt.searchsorted(x, x, sorter=x.long()), "'sorter' holds the index -2"),
    ],
)
def test_bad_data(device, run, message):
    with pytest.raises(ValueError, match=message):
        run(torch.tensor([-2.0, 1.0], device=device))
        bc.synchronize()


def test_bad_arguments():
    x = torch.ones(4)
    with pytest.raises(bc.BaracudaError, match=r"topk: 'k' is 5"):
        bt.topk(x, 5)
    with pytest.raises(IndexError, match=r"sort: 'dim' is 1"):
        bt.sort(x, 1)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda x: bt.isin(1, 2), "must be a tensor"),
        (lambda x: bt.bucketize(x, x[None]), "'boundaries' has shape"),
        (lambda x: bt.histc(x, 4, 2, 1), "'max' is 1"),
        (lambda x: bt.histc(x.long(), 4, 0, 1e30), "'max' is 1e.30"),
        (lambda x: bt.interp(x, x, x[1:]), "'fp' has shape"),
        (lambda x: bt.interp(x, x[:0], x[:0]), "at least one point"),
        (lambda x: bt.interp(x, x, x, "clamp"), "'left' is 'clamp'"),
        (lambda x: bt.lexsort([]), "'keys' is empty"),
        (lambda x: bt.lexsort([x, x[1:]]), "'keys' has shape"),
        (lambda x: bt.sort_key_val(x, x[1:]), "'values' has shape"),
        (lambda x: bt.approx_max_k(x, 1, recall_target=2), "'recall_target' is 2"),
    ],
)
def test_bad_operands(run, message):
    with pytest.raises(bc.BaracudaError, match=message):
        run(torch.ones(4))


def test_even_bins_of_integers_that_no_float_holds(device):
    x = 2**62 + torch.tensor([0, 1, 2, 3, 3, 4])
    assert bt.histc(x.to(device), 4).tolist() == [1, 1, 1, 3]


@pytest.mark.parametrize("length", [31, 33, 513, 4096, 8193])
def test_runs_across_warps_and_tiles(device, length):
    x = torch.randint(2, (length,))
    found = bt.unique_consecutive(x.to(device), True, True)
    torch.testing.assert_close([*found], [*x.unique_consecutive(True, True)], check_device=False)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64])
def test_unique_rows_of_wide_unsigned_dtypes(device, dtype):
    x = torch.tensor([[60000, 1], [2, 3], [60000, 1]], dtype=dtype, device=device)
    assert bt.unique(x, dim=0).tolist() == [[2, 3], [60000, 1]]


@pytest.mark.parametrize("varying", [0, 0xFF, 0xFF00, 0xFF_0000_FFFF, 0x7F00_0000_0000_00FF])
def test_bytes_in_which_no_keys_differ(device, varying):
    x = awkward((1, 9000), torch.int64) & varying | 0x0100_0000
    assert_ranks(bt.sort(x.to(device)), x)
    assert torch.equal(bt.unique(x.to(device)).cpu(), x.unique())


@pytest.mark.parametrize("length", [1, 100, 40_000])
@pytest.mark.parametrize("right", [False, True])
def test_many_searches_in_one_row(device, length, right, monkeypatch):
    monkeypatch.setattr("baracuda_core.families.sort.search._LEAST_TREE_ROUNDS", 0)
    row = torch.randn(length).round(decimals=2).sort().values
    x = awkward((30_000,), torch.float32).round(decimals=2)
    found = bt.searchsorted(row.to(device), x.to(device), right=right)
    assert torch.equal(found.cpu(), torch.searchsorted(row, x, right=right))


@pytest.mark.parametrize("name", ["argmax", "amin", "argsort"])
def test_uint64_past_the_range_of_int64(device, name):
    x = np.array([5, 2**64 - 1, 2**63, 3], np.uint64)
    found = getattr(bt, name)(torch.from_numpy(x).to(device))
    assert found.tolist() == getattr(np, name)(x).tolist()


def test_unique_complex_numbers(device):
    x = np.array([1 + 2j, complex(math.nan, 1), 1 - 1j, -0.0, 1 + 2j, complex(math.nan, 1), 0])
    values, counts = bt.unique(torch.from_numpy(x).to(device), return_counts=True)
    wanted = np.unique(x, return_counts=True, equal_nan=False)
    np.testing.assert_equal((values.cpu().numpy(), counts.cpu().numpy()), wanted)
