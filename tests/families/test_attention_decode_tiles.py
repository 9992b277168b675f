"""Decode attention at the edges of its tiles and splits, with tokens, sinks and a fixed order."""

import pytest
import torch
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt
from references import attention_decode as reference

GPUS = ["simulator", "simulator80", pytest.param("cuda", marks=pytest.mark.gpu)]
everywhere = pytest.mark.parametrize("backend", ["cpu", *GPUS])
on_gpus = pytest.mark.parametrize("backend", GPUS)
BF16, F16, F32, E4M3 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn
INVARIANT = bc.Preference(batch_invariant=True)
EDGES = [0, 1, 2, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129, 193]
LATENT, PAGED = "mla_decode_attention", "paged_decode_attention"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def paged(rows, page, spare=1):
    """Shuffled pages that hold each sequence's `rows` and NaN elsewhere, a table and lengths."""
    counts = [-(-len(x) // page) for x in rows]
    pages = torch.full((sum(counts) + spare, page, *rows[0].shape[1:]), torch.nan)
    table = torch.full((len(rows), max(counts) + spare), -7, dtype=torch.int32)
    for b, (x, own) in enumerate(zip(rows, torch.randperm(len(pages)).split([*counts, spare]))):
        keys = torch.arange(len(x))
        table[b, : len(own)], pages[own[keys // page], keys % page] = own, x
    return pages, table, torch.tensor([len(x) for x in rows], dtype=torch.int32)


def arguments(name, q, rows, page, stored=None, spare=1):
    """Rows are latents, or a key and a value for each key head."""
    pages, *indices = paged(rows, page, spare)
    pages = pages.to(stored or q.dtype)
    return q, *([pages] if name == LATENT else pages.unbind(2)), *indices


def spread(*shape, dtype):
    """Queries whose scores are so spread that a few keys matter, and a lost one shows."""
    return (3 * torch.randn(shape)).to(dtype)


def run(device, name, args, **options):
    moved = {key: x.to(device) if torch.is_tensor(x) else x for key, x in options.items()}
    return getattr(bt, name)(*(x.to(device) for x in args), **moved).cpu()


def check(device, name, args, prefer=None, **options):
    """Each sequence is within an ulp of its own largest element."""
    actual = run(device, name, args, prefer=prefer, **options)
    exact = getattr(reference, name)(args[0].double(), *args[1:], **options)
    assert actual.dtype == args[0].dtype
    ulp = max(torch.finfo(actual.dtype).eps, 1e-5)
    for ours, theirs in zip(actual.double(), exact, strict=True):
        assert_close(ours, theirs, atol=ulp * theirs.abs().max().item(), rtol=0)
    return actual


@everywhere
@pytest.mark.parametrize(
    ("page", "window", "stored"),
    [(16, -1, BF16), (64, 70, BF16), (24, -1, BF16), (1, 15, BF16), (16, 100, E4M3)],
)
def test_latents_of_every_length(device, page, window, stored):
    q, rows = spread(len(EDGES), 2, 33, 72, dtype=BF16), [torch.randn(n, 72) for n in EDGES]
    check(device, LATENT, arguments(LATENT, q, rows, page, stored), latent_size=64, window=window)


@everywhere
@pytest.mark.parametrize(
    ("queries", "size", "latent", "dtype"),
    [
        ((128,), 576, 512, BF16),
        ((3, 16), 576, 512, F16),
        ((40,), 320, 256, F16),
        ((20,), 390, 382, BF16),
        ((16,), 576, 512, BF16),
    ],
)
def test_latents_of_every_size(device, queries, size, latent, dtype):
    q, rows = spread(3, *queries, size, dtype=dtype), [torch.randn(n, size) for n in (200, 0, 21)]
    options = {"latent_size": latent, "sinks": 6 + torch.randn(queries[-1]), "kv_scale": 0.75}
    check(device, LATENT, arguments(LATENT, q, rows, 16), **options)


@everywhere
@pytest.mark.parametrize(
    "options", [{"scale": -0.1}, {"scale": 0.0}, {"kv_scale": -1.5}, {"softcap": 2.0}]
)
def test_scales_of_any_sign_and_a_cap(device, options):
    q, rows = spread(2, 24, 64, dtype=F16), [torch.randn(n, 64) for n in (150, 7)]
    sinks = 4 * torch.randn(24)
    check(device, LATENT, arguments(LATENT, q, rows, 16), latent_size=32, sinks=sinks, **options)


@everywhere
@pytest.mark.parametrize(
    ("tokens", "heads", "window", "dtype", "stored"),
    [
        (2, 6, -1, BF16, BF16),
        (5, 8, 30, F16, F16),
        (3, 2, 0, F32, F32),
        (4, 8, 63, BF16, E4M3),
        (35, 10, 2, BF16, BF16),
    ],
)
def test_tokens_of_every_length(device, tokens, heads, window, dtype, stored):
    q = spread(len(EDGES), tokens, heads, 32, dtype=dtype)
    rows = [torch.randn(n, 2, 2, 32) for n in EDGES]
    check(device, PAGED, arguments(PAGED, q, rows, 16, stored), window=window)


@everywhere
def test_tokens_with_strides_in_a_dense_cache(device):
    q, (k, v) = spread(2, 4, 3, 64, dtype=BF16), torch.randn(2, 2, 2, 140, 64).bfloat16()
    check(device, "decode_attention", (q.transpose(1, 2), k, v))
    k[1, :, 66:], v[1, :, 66:] = torch.nan, torch.nan
    check(device, "decode_attention", (q.transpose(1, 2), k, v, torch.tensor([140, 66])))


@everywhere
@pytest.mark.parametrize("dtype", [BF16, F16, F32, torch.float64])
def test_a_sink_counts_once_however_a_sequence_is_split(device, dtype):
    q, rows = spread(3, 2, 4, 16, dtype=BF16), [torch.randn(n, 2, 2, 16) for n in (600, 1, 40)]
    sinks = torch.tensor([9, 0, -torch.inf, 0, 3000, 0, -2, 0], dtype=dtype)[::2]
    check(device, PAGED, arguments(PAGED, q, rows, 16), sinks=sinks, softcap=8.0)


@everywhere
def test_gradients_of_tokens_and_sinks(device):
    rows = [torch.randn(n, 2, 2, 8) for n in (21, 0, 2)]
    *floats, table, lengths = arguments(PAGED, torch.randn(3, 3, 4, 8), rows, 4)
    floats, cotangent = [*floats, torch.randn(4)], torch.randn(3, 3, 4, 8)

    def gradients(function, device, dtype):
        *given, sinks = leaves = [x.to(device, dtype).requires_grad_() for x in floats]
        y = function(*given, table.to(device), lengths.to(device), window=6, sinks=sinks)
        return [x.float().cpu() for x in torch.autograd.grad(y, leaves, cotangent.to(y))]

    exact = gradients(reference.paged_decode_attention, "cpu", torch.float64)
    assert_close(gradients(bt.paged_decode_attention, device, F32), exact)


@on_gpus
@pytest.mark.parametrize("prefer", [None, INVARIANT])
@pytest.mark.parametrize(
    ("entry", "length", "message"),
    [
        (0, 330, "page table holds"),
        (7, 330, "page table holds"),
        (20, 330, "page table holds"),
        (None, -1, "'lengths' holds -1"),
        (None, 353, "'lengths' holds 353"),
    ],
)
def test_bad_data_spoils_only_its_sequence(device, prefer, entry, length, message):
    q, rows = spread(3, 2, 20, 64, dtype=BF16), [torch.randn(n, 64) for n in (70, 330, 5)]
    args = *_, table, lengths = arguments(LATENT, q, rows, 16)
    exact = reference.mla_decode_attention(*args, latent_size=64)
    lengths[1], out = length, torch.zeros_like(q, device=device)
    if entry is not None:
        table[1, entry] = len(args[1])
    with pytest.raises(IndexError, match=message):
        moved = (x.to(device) for x in args)
        bt.mla_decode_attention(*moved, latent_size=64, prefer=prefer, out=out)
        bc.synchronize()
    assert out[1].isnan().all()
    assert_close(out[::2].cpu(), exact[::2], atol=0.03, rtol=0)


@on_gpus
@pytest.mark.parametrize(
    ("name", "queries", "row", "dtype", "options"),
    [
        (PAGED, (4, 128), (2, 1, 128), F16, {}),
        (PAGED, (2, 4, 16), (2, 2, 16), F32, {"window": 600, "sinks": torch.arange(4.0)}),
        (LATENT, (2, 20, 72), (72,), F16, {"latent_size": 64}),
    ],
)
def test_a_sequence_does_not_depend_on_its_batch(device, name, queries, row, dtype, options):
    lengths = [2400, 256, 0, 257, 40]
    q, rows = torch.randn(5, *queries).to(dtype), [torch.randn(n, *row) for n in lengths]
    together = check(device, name, arguments(name, q, rows, 16), INVARIANT, **options)
    for members, page, spare in ([0], 16, 1), ([1], 16, 0), ([4, 3, 0], 32, 900), ([3] * 9, 5, 0):
        args = arguments(name, q[members], [rows[b] for b in members], page, spare=spare)
        apart = run(device, name, args, prefer=INVARIANT, **options)
        assert torch.equal(apart, together[members])


@on_gpus
def test_a_long_sequence_does_not_depend_on_the_capacity(device):
    """It has more keys than the most parts of the least size hold."""
    q, (k, v) = torch.randn(2, 2, 8), torch.randn(2, 2, 1, 40000, 8)
    lengths = torch.tensor([900, 17000])
    together = check(device, "decode_attention", (q, k, v, lengths), INVARIANT)
    for b, n in enumerate(lengths):
        args = q[b, None], k[b, None, :, :n], v[b, None, :, :n]
        assert torch.equal(run(device, "decode_attention", args, prefer=INVARIANT)[0], together[b])
