"""What the harness cannot check of decode attention."""

import math

import pytest
import torch
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt
from references import attention_decode as reference

Q, CACHE, PAGES = torch.ones(2, 4, 8), torch.ones(2, 2, 5, 8), torch.ones(6, 4, 2, 8)
TABLE, LENGTHS = torch.arange(6).view(2, 3), torch.tensor([5, 1])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_within_an_ulp(actual, expected):
    """Of the largest element, as in the registry."""
    ulp = torch.finfo(expected.dtype).eps * expected.abs().max().item()
    assert_close(
        actual.to(expected.device), expected, atol=ulp, rtol=torch.finfo(expected.dtype).eps
    )


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "error", "blamed"),
    [
        ("decode_attention", (CACHE[None], CACHE, CACHE), {}, ValueError, "q"),
        ("decode_attention", (Q, CACHE, CACHE), {"sinks": torch.ones(2)}, ValueError, "sinks"),
        ("decode_attention", (Q, CACHE, CACHE), {"sinks": torch.arange(4)}, TypeError, "sinks"),
        ("decode_attention", (Q, CACHE.half(), CACHE), {}, TypeError, "k"),
        ("decode_attention", (Q, CACHE, CACHE[:, :, :3]), {}, ValueError, "v"),
        ("decode_attention", (Q[:, :3], CACHE, CACHE), {}, ValueError, "q"),
        ("decode_attention", (Q, CACHE, CACHE, LENGTHS[:1]), {}, ValueError, "lengths"),
        ("decode_attention", (Q, CACHE, CACHE), {"window": -2}, ValueError, "window"),
        (
            "paged_decode_attention",
            (Q, PAGES, PAGES, TABLE / 1, LENGTHS),
            {},
            TypeError,
            "page_table",
        ),
        (
            "mla_decode_attention",
            (Q, PAGES[:, :, 0], TABLE, LENGTHS),
            {},
            ValueError,
            "latent_size",
        ),
    ],
)
def test_bad_arguments_are_named(name, args, kwargs, error, blamed):
    with pytest.raises(error, match=f"{name}: .*'{blamed}'"):
        getattr(bc.ops, name)(*args, **kwargs)


@pytest.mark.parametrize(
    ("table", "lengths", "message"),
    [
        (TABLE + 3, LENGTHS, "page table holds 6"),
        (TABLE + 2**32, LENGTHS, "page table holds"),
        (TABLE, LENGTHS + 8, "'lengths' holds 13"),
        (TABLE, LENGTHS - 2, "'lengths' holds -1"),
    ],
)
def test_bad_data_is_reported(device, table, lengths, message):
    with pytest.raises(IndexError, match=message):
        bt.paged_decode_attention(*(x.to(device) for x in (Q, PAGES, PAGES, table, lengths)))
        bc.synchronize()


def test_what_lies_past_a_length_is_never_read(device):
    pages = torch.full((6, 4, 2, 8), math.nan)
    pages[0], pages[1, 0], pages[3, 0] = 0.75, 0.75, 0.75
    table = torch.tensor([[0, 1, -1], [3, 99, 99]])
    output = bt.paged_decode_attention(*(x.to(device) for x in (Q, pages, pages, table, LENGTHS)))
    assert_close(output.cpu(), 0.75 * Q)


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [(torch.float16, torch.float8_e4m3fn), (torch.bfloat16, torch.float8_e5m2)],
)
@pytest.mark.parametrize(
    "backend", ["cpu", "simulator", "simulator80", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_fp8_latents_on_tensor_cores(device, dtype, stored):
    args = (
        *(torch.randn(1, 20, 576).to(dtype), torch.randn(6, 16, 576).to(stored)),
        *(torch.randperm(6)[None], torch.tensor([83])),
    )
    output = bt.mla_decode_attention(*(x.to(device) for x in args), kv_scale=0.5)
    assert_within_an_ulp(output, reference.mla_decode_attention(*args, kv_scale=0.5))


@pytest.mark.parametrize(
    "backend", ["simulator", "simulator80", pytest.param("cuda", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize(
    ("size", "stored"), [(128, torch.bfloat16), (80, torch.bfloat16), (128, torch.float8_e4m3fn)]
)
def test_split_sequences_on_tensor_cores(device, size, stored):
    args = (
        *(4 * torch.randn(2, 8, size).bfloat16(), *torch.randn(2, 24, 16, 2, size).to(stored)),
        *(torch.randperm(24).view(2, 12), torch.tensor([181, 70])),
    )
    output = bt.paged_decode_attention(*(x.to(device) for x in args))
    assert_within_an_ulp(output, reference.paged_decode_attention(*args))


def _ragged(lengths, heads, key_heads, size):
    """Scores are spread widely, so that a few keys matter and a lost one shows."""
    width = -(-max(lengths) // 16)
    q = 4 * torch.randn(len(lengths), heads, size, device="cuda").bfloat16()
    k, v = torch.randn(2, 4096, 16, key_heads, size, device="cuda").bfloat16()
    table = torch.randint(4096, (len(lengths), width), device="cuda", dtype=torch.int32)
    return q, k, v, table, torch.tensor(lengths, device="cuda", dtype=torch.int32)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(32, 8, 128), (12, 12, 64), (48, 1, 256), (14, 2, 96)])
def test_one_graph_serves_a_growing_ragged_batch(shape):
    *args, lengths = _ragged([20000, 0, 17, 3000, *range(1, 900, 20)], *shape)
    current = lengths // 7
    bt.paged_decode_attention(*args, current)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = bt.paged_decode_attention(*args, current)
    for divisor in (7, 2, 1):
        current.copy_(lengths // divisor)
        graph.replay()
        assert_within_an_ulp(output, reference.paged_decode_attention(*args, current))


@pytest.mark.gpu
@pytest.mark.parametrize("heads", [16, 128])
def test_long_latent_sequences(heads):
    q, k, _, table, lengths = _ragged([2500, 33, 700], heads, 1, 576)
    args = q, k[:, :, 0], table, lengths
    assert_within_an_ulp(bt.mla_decode_attention(*args), reference.mla_decode_attention(*args))


@pytest.mark.gpu
def test_a_page_beyond_2_to_the_31_bytes():
    pages = torch.zeros(65537, 16, 8, 128, dtype=torch.float16, device="cuda")
    pages[65536] = 0.75
    table, lengths = (torch.tensor(x, device="cuda", dtype=torch.int32) for x in ([[65536]], [1]))
    output = bt.paged_decode_attention(pages.new_ones(1, 32, 128), pages, pages, table, lengths)
    assert output.unique().tolist() == [0.75]
