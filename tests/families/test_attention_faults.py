"""A bad position, slot, length, offset or page is an error, and on a GPU gives NaN."""

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt

NAN = torch.nan


@pytest.fixture
def ones(device):
    return lambda *shape: torch.ones(shape, device=device)


@pytest.fixture
def ints(device):
    return lambda values: torch.tensor(values, device=device)


@pytest.fixture
def spoils(backend):
    """Checks the error, and which rows of the results are NaN."""

    def check(rows, message, function, *arguments, out, **options):
        with pytest.raises(IndexError, match=message):
            function(*arguments, **options, out=out)
            bc.synchronize()
        if backend != "cpu":
            for result in [out] if torch.is_tensor(out) else out:
                assert result.flatten(1).isnan().all(1).tolist() == [*map(bool, rows)]
                assert result.flatten(1).isnan().any(1).tolist() == [*map(bool, rows)]

    return check


@pytest.mark.parametrize("bad", [-1, 4, 2**32])
def test_rope(spoils, ones, ints, bad):
    given = ones(3, 1, 3, 8), ones(4, 4), ones(4, 4), ints([[0], [bad], [3]])
    spoils([0, 1, 0], "'positions' holds", bt.rope, *given, out=ones(3, 1, 3, 8))


@pytest.mark.parametrize("pairs", [4, 2], ids=["fused", "in-passes"])
def test_rope_and_cache(spoils, ones, ints, backend, pairs):
    tokens, tables = [ones(2, 1, 8) for _ in "qkv"], (ones(4, pairs), ones(4, pairs) * 0)
    pages = [ones(1, 4, 1, 8) * 7 for _ in "kv"]
    given = *tokens, *tables, ints([0, 1]), *pages, ints([4, 2])
    spoils([1, 0], "'slots' holds the index 4", bt.rope_and_cache, *given, out=ones(2, 1, 8))
    assert all(x[0, [0, 1, 3]].eq(7).all() for x in pages)

    with pytest.raises(IndexError, match="'positions' holds the index 9"):
        bt.rope_and_cache(*tokens, *tables, ints([9, 1]), *pages, ints([0, 1]))
        bc.synchronize()
    if backend != "cpu":
        assert pages[0][0, :, 0, 0].isnan().tolist() == [True, False, False, False]
        assert not pages[1].isnan().any()


@pytest.mark.parametrize("bad", [-1, 6, 2**32 + 1])
def test_lengths(spoils, ones, ints, bad):
    q, cache, lengths = ones(3, 2, 8), ones(3, 1, 5, 8), ints([5, bad, 0])
    rows, prefix = [0, 1, 0], ones(1, 4, 8)
    spoils(rows, "lengths", bt.decode_attention, q, cache, cache, lengths, out=ones(3, 2, 8))
    given = q, prefix, prefix, cache, cache, lengths
    spoils(rows, "lengths hold", bt.cascade_attention, *given, out=ones(3, 2, 8))
    given, out = (q[:, :, None], cache, cache), (ones(3, 2, 1, 8), ones(3, 2, 1))
    spoils(rows, "lengths hold", bt.flash_attention, *given, lengths=lengths, out=out)


@pytest.mark.parametrize("entry", [0, 17, 39])
def test_pages(spoils, ones, ints, entry):
    """Long enough for decoding to split the keys. Entries past a length may hold anything."""
    q, pages, lengths = ones(2, 2, 8), ones(3, 16, 1, 8), ints([20, 640])
    table = ints([[0, 1] + [-1] * 38, [2] * 40])
    table[1, entry] = 3
    given, message = (pages, pages, table, lengths), "page table holds 3"
    spoils([0, 1], message, bt.paged_decode_attention, q, *given, out=ones(2, 2, 8))
    out = ones(2, 2, 8), ones(2, 2)
    spoils([0, 1], message, bt.paged_attention, q, ints([0, 1, 2]), *given, out=out)


def test_pages_that_hold_no_seen_key_are_not_used(ones, ints):
    q, pages = ones(1, 2, 8).requires_grad_(), ones(3, 4, 1, 8)
    pages[0], pages[2, 2:] = NAN, NAN
    given = pages.requires_grad_(), pages, ints([[-1, 1, 2, 99]]), ints([10])
    decoded = bt.paged_decode_attention(q, *given, window=5)
    filled, _ = bt.paged_attention(q, ints([0, 1]), *given, window=(5, 0))
    for y in decoded, filled:
        assert y.eq(1).all()
        grad_q, grad_pages = torch.autograd.grad(y.sum(), (q, pages))
        torch.testing.assert_close(grad_q, torch.zeros_like(q))
        wanted = torch.tensor([0] * 4 + [1 / 3] * 6 + [0] * 2)
        torch.testing.assert_close(grad_pages[:, :, 0, 0].flatten().cpu(), wanted)
    bc.synchronize()


@pytest.mark.parametrize(
    ("of_queries", "of_keys", "most", "rows", "message"),
    [
        ([0, 2, 5], [0, 2, 4], 4, [0, 0, 1, 1], "offsets hold 5"),
        ([0, 4, 3], [0, 2, 4], 4, [1, 0, 0, 0], "offsets hold 3"),
        ([0, 2, 4], [-1, 2, 4], 4, [1, 1, 0, 0], "offsets hold -1"),
        ([0, 1, 4], [0, 2, 4], 2, [0, 1, 1, 1], "a sequence has 3 tokens"),
        ([0, 2, 4], [0, 3, 4], 2, [1, 1, 0, 0], "a sequence has 3 tokens"),
    ],
)
def test_offsets(spoils, ones, ints, of_queries, of_keys, most, rows, message):
    given = *(ones(4, 2, 8) for _ in "qkv"), ints(of_queries), ints(of_keys), most, most
    spoils(rows, message, bt.varlen_attn, *given, out=ones(4, 2, 8))
