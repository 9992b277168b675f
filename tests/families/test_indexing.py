"""What the harness cannot check of the indexing, segment and embedding families."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt

ORDERED = bc.Preference(deterministic=True)
either_sku = pytest.mark.parametrize("prefer", [None, ORDERED], ids=["atomic", "ordered"])
X, INDEX = torch.ones(3, 4), torch.tensor([0, 2])


def run(name, device, *args, **kwargs):
    def moved(x):
        return [*map(moved, x)] if type(x) is list else x.to(device) if torch.is_tensor(x) else x

    result = getattr(bt, name)(*map(moved, args), **{k: moved(v) for k, v in kwargs.items()})
    bc.synchronize()
    return result.cpu()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "error", "blamed"),
    [
        ("gather", (X, 0, X), {}, TypeError, "index"),
        ("gather", (X, 0, INDEX), {}, ValueError, "index"),
        ("gather", (X, 2, INDEX[None]), {}, IndexError, "dim"),
        ("scatter", (X, 0, INDEX[None]), {}, ValueError, "src"),
        ("scatter", (X, 0, INDEX[None], X.double()), {}, TypeError, "src"),
        ("scatter_add", (X, 0, INDEX[None], X[:, :1]), {}, ValueError, "src"),
        ("scatter_reduce", (X, 0, INDEX[None], X, "max"), {}, ValueError, "reduce"),
        ("index_select", (X, 0, INDEX[None]), {}, ValueError, "index"),
        ("index_add", (X, 0, INDEX, X), {}, ValueError, "source"),
        ("index_add", (X.int(), 0, INDEX, X[:2].int()), {"alpha": 0.5}, TypeError, "alpha"),
        ("index_put", (X, [INDEX], X), {}, ValueError, "values"),
        ("index_put", (X, [X[0] > 0], X[0]), {}, IndexError, "indices"),
        ("put", (X, INDEX, X), {}, ValueError, "source"),
        ("gather_nd", (X, INDEX.repeat(2)), {}, ValueError, "index"),
        ("masked_fill", (X, X, 0), {}, TypeError, "mask"),
        ("masked_fill", (X, X > 0, X), {}, ValueError, "value"),
        ("index_put", (X, [INDEX.byte()], X[0]), {}, TypeError, "indices"),
        ("index_copy", (X, 0, INDEX, X), {}, ValueError, "source"),
        ("index_fill", (X, 0, INDEX[None], 1), {}, ValueError, "index"),
        ("index_fill", (X, 0, INDEX, 1j), {}, TypeError, "value"),
        ("index_reduce", (X, 0, INDEX, X[:2], "sum"), {}, ValueError, "reduce"),
        ("take_along_dim", (X, INDEX, 0), {}, ValueError, "indices"),
        ("masked_scatter", (X, X > 0, X.int()), {}, TypeError, "source"),
        ("masked_select", (X, X), {}, TypeError, "mask"),
        ("one_hot", (INDEX[:0],), {}, ValueError, "num_classes"),
        ("segment_sum", (X, INDEX, 3), {}, ValueError, "segment_ids"),
        ("segment_sum", (X[:2], INDEX, 3), {"mode": "wrap"}, ValueError, "mode"),
        ("embedding", (INDEX, X), {"sparse": True}, ValueError, "sparse"),
        ("embedding_bag", (INDEX, X), {}, ValueError, "offsets"),
        ("embedding_bag", (INDEX[None], X), {"mode": "min"}, ValueError, "mode"),
    ],
)
def test_bad_arguments_are_named(name, args, kwargs, error, blamed):
    with pytest.raises(error, match=f"{name}: .*'{blamed}'"):
        getattr(bc.ops, name)(*args, **kwargs)


@either_sku
@pytest.mark.parametrize("bad", [12, -13, 2**40])
def test_index_out_of_range(device, bad, prefer):
    index = torch.tensor([0, bad])
    for name, *args in (
        ("gather", X, 0, index[None]),
        ("scatter", X, 0, index[None], X),
        ("scatter_add", X, 0, index[None], X),
        ("index_add", X, 0, index, X[:2]),
        ("index_put", X, [INDEX, index], X[0, :2]),
        ("gather_nd", X, index),
        ("take", X, index),
        ("take_along_dim", X, index[None], 1),
        ("index_copy", X, 0, index, X[:2]),
        ("index_fill", X, 0, index, 1),
        ("put", X, index, X[0, :2], True),
        ("one_hot", index, 3),
        ("embedding_bag", index[None], X),
    ):
        with pytest.raises(IndexError, match=f"{name}: .*out of range"):
            run(name, device, *args, prefer=prefer)


@pytest.mark.parametrize("count", [0, 11])
def test_masked_scatter_from_too_few(device, count):
    with pytest.raises(ValueError, match=r"masked_scatter: .*too few"):
        run("masked_scatter", device, X, X > 0, torch.ones(count))


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 3], [0, -1]])
def test_bad_offsets(device, offsets):
    with pytest.raises(ValueError, match="'offsets' holds"):
        run("embedding_bag", device, INDEX, X, torch.tensor(offsets))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_deterministic_sums(device, dtype):
    x, src = torch.randn(2, 9, 8).to(dtype), torch.randn(2, 50, 8).to(dtype)
    rows, each = torch.randint(8, (50,)), torch.randint(9, (2, 40, 7))
    exact = x.double(), src.double()
    added = run("index_add", device, x, 1, rows, src, alpha=2, prefer=ORDERED)
    assert_close(added, exact[0].index_add(1, rows, exact[1], alpha=2).to(dtype))
    added = run("scatter_add", device, x, 1, each, src, prefer=ORDERED)
    assert_close(added, exact[0].scatter_add(1, each, exact[1]).to(dtype))
    placed = [t.to(device) for t in (x, rows, src)]
    plan = bc.plan("index_add", placed[0], 1, *placed[1:], prefer=ORDERED)
    assert plan.precision.deterministic


def test_deterministic_scatter_writes_the_last(device):
    x, src, index = torch.randn(5, 8), torch.randn(40, 8), torch.randint(4, (40, 6))
    assert_close(run("scatter", device, x, 0, index, src, prefer=ORDERED), x.scatter(0, index, src))
    expected = x.clone()
    for row, values in zip(index[:, 0], src):
        expected[row] = values
    assert_close(run("index_put", device, x, [index[:, 0]], src, prefer=ORDERED), expected)


@either_sku
def test_halves_are_summed_in_float32(device, prefer):
    ones, zeros = torch.ones(1000, 8, dtype=torch.bfloat16), torch.zeros(1000, dtype=torch.int64)
    # A sum kept in bfloat16 stops at 256.
    assert run("segment_sum", device, ones, zeros, 1, prefer=prefer).unique().tolist() == [1000]
    table = ones[:2].to(device).requires_grad_()
    bt.embedding(zeros.to(device), table, prefer=prefer).backward(ones.to(device))
    assert table.grad[:, 0].tolist() == [1000, 0]


@either_sku
def test_in_place(device, prefer):
    x, src, rows = torch.randn(9, 8), torch.randn(5, 8), torch.randint(9, (5,))
    table = x.to(device, copy=True)
    bt.index_add(table, 0, rows.to(device), src.to(device), out=table, prefer=prefer)
    assert_close(table.cpu(), x.index_add(0, rows, src))


@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_extremes_keep_nan_of_either_sign(device, reduce):
    special = torch.tensor([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1, -1, -2])
    x, src = special.repeat_interleave(9), special.repeat(9)
    index = torch.arange(81)
    expected = (torch.maximum if reduce == "amax" else torch.minimum)(x, src)
    assert_close(run("scatter_reduce", device, x, 0, index, src, reduce), expected, equal_nan=True)


@pytest.mark.parametrize(("rows", "columns"), [(30000, 34), (40000, 1)])
def test_runs_of_very_unequal_length(device, rows, columns):
    """The longest are reduced through chunks, and chunks of chunks."""
    ends = torch.tensor([0, 3, 64, 128, 200, 8192, rows - 70, rows - 70])
    ids = torch.bucketize(torch.arange(rows), ends, right=True)
    data = torch.randint(-99, 99, (rows, columns), dtype=torch.int32)
    expected = torch.zeros(9, columns, dtype=torch.int32).index_add(0, ids, data)
    assert_close(run("segment_sum", device, data, ids, 9, True), expected)


def test_empty_segments_of_narrow_integers(device):
    data = torch.tensor([[5], [-7]], dtype=torch.int8)
    for is_sorted in (False, True):
        assert run("segment_max", device, data, INDEX, 3, is_sorted).tolist() == [[5], [-128], [-7]]
        assert run("segment_min", device, data, INDEX, 3, is_sorted).tolist() == [[5], [127], [-7]]


def test_ids_that_are_wrongly_called_sorted_stay_in_bounds(device):
    ids = torch.randint(-5, 20, (3000,))
    assert run("segment_sum", device, torch.ones(3000, 40), ids, 9, True).shape == (9, 40)


@pytest.mark.parametrize("size", [0, 1000, 400000])
def test_a_static_size_cuts_off_or_pads(device, size):
    x = torch.randn(600, 1001).relu()  # more tiles than the simulated GPU has warps
    expected = torch.nonzero_static(x, size=size, fill_value=-1)
    assert_close(run("nonzero", device, x, size=size, fill_value=-1), expected)
    chosen = torch.cat([x[x > 0], torch.full((size,), 7.0)])[:size]
    assert_close(run("masked_select", device, x, x > 0, size=size, fill_value=7), chosen)


def test_padding_of_a_mask_is_not_written(device):
    mask = torch.tensor([False, True, False])
    assert_close(run("index_put", device, X, [mask], 2 * X[0], True, size=3), X + 2 * mask[:, None])


def test_max_norm_leaves_the_table_alone(device):
    table = (3 * X).to(device)
    rows = bt.embedding(INDEX.to(device), table, max_norm=1.0)
    assert_close(rows.cpu(), F.embedding(INDEX, 3 * X, max_norm=1.0))
    assert_close(table.cpu(), 3 * X)


@pytest.mark.gpu
def test_gradient_of_a_large_half_table():
    """It is summed by sorting. One index is very common, as padding is."""
    table = torch.randn(20000, 512, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    indices = torch.randint(-20000, 20000, (70000,), device="cuda").clamp(min=0)
    grad = torch.randint(-4, 5, (70000, 512), device="cuda").bfloat16()
    bt.embedding(indices, table).backward(grad)
    exact = torch.zeros_like(table, dtype=torch.float64).index_add(0, indices, grad.double())
    assert torch.equal(table.grad, exact.bfloat16())


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    x = torch.randint(256, (65537, 32768), dtype=torch.uint8, device="cuda")
    columns = torch.randint(32768, (1, 32768), device="cuda")
    gathered = bt.gather(x, 1, columns.expand(x.shape))
    for row in (0, 65535, 65536):
        assert torch.equal(gathered[row], x[row, columns[0]])
    del gathered
    places = torch.tensor([5, 2**31 + 7, -1], device="cuda")
    assert torch.equal(bt.take(x, places), x.view(-1)[places])
    marked = bt.put(torch.zeros_like(x), places, x.new_ones(3))
    assert bt.nonzero(marked).tolist() == [[0, 5], [65536, 7], [65536, 32767]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_scatter_into_rows_that_a_block_keeps(device, dtype):
    table, source = (torch.randint(-2, 3, (270, n)).to(dtype) for n in (300, 1100))
    index = torch.randint(300, source.shape)
    found = run("scatter_add", device, table, 1, index, source)
    assert torch.equal(found, table.scatter_add(1, index, source))
