"""Which keys a query sees, with every edge on, before and after a boundary between tiles.

Queries are zero, so a row weighs its keys equally, and value j marks column j: one key too many or
too few shows as a weight that should be zero, or is.
"""

import pytest
import torch

import baracuda_torch as bt

SIZE = 64
EDGES = [0, 1, 14, 15, 16, 30, 31, 32, 33, 62, 63, 64, 65]
KERNELS = pytest.mark.parametrize(
    "backend", ["cpu", "simulator", "simulator80", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def marks(count, dtype):
    return torch.eye(SIZE, dtype=dtype)[torch.arange(count) % SIZE]


def weights(queries, keys, lengths, left, right):
    """[batch, queries, keys]"""
    lengths, j = lengths.view(-1, 1, 1), torch.arange(keys)
    ahead = j - (torch.arange(queries)[:, None] + lengths - queries)
    seen = (j < lengths) & ((-ahead <= left) | (left < 0)) & ((ahead <= right) | (right < 0))
    return seen.double() / seen.sum(-1, True).clamp(min=1)


def assert_same(found, wanted, what):
    torch.testing.assert_close(
        found.cpu().double(), wanted, rtol=0.03, atol=0, msg=lambda text: f"{what}: {text}"
    )


def check_prefill(device, queries, lengths, window):
    batch, keys, dtype = len(lengths), max(lengths), torch.bfloat16
    q = torch.zeros(batch, 1, queries, SIZE, dtype=dtype, device=device, requires_grad=True)
    k, v = (marks(keys, dtype).repeat(batch, 1, 1, 1).to(device).requires_grad_() for _ in "kv")
    lengths, dy = torch.tensor(lengths), marks(queries, dtype).expand(q.shape).to(device)
    y, lse = bt.flash_attention(q, k, v, scale=1.0, window=window, lengths=lengths.to(device))
    p = weights(queries, keys, lengths, *window)[:, None]
    assert_same(y, p @ marks(keys, p.dtype), window)
    # The gradient of lse by q is the mean of the keys, which the kernel for dq must find again.
    (dq,) = torch.autograd.grad(lse, q, torch.ones_like(lse), retain_graph=True)
    assert_same(dq, p @ marks(keys, p.dtype), window)
    assert_same(torch.autograd.grad(y, v, dy)[0], p.mT @ marks(queries, p.dtype), window)


@KERNELS
@pytest.mark.parametrize("window", [(0, 0), (1, 1), (-1, 0), (78, -1), (94, 0), (126, 63)])
def test_prefill_as_the_diagonal_moves(device, window):
    """Each length shifts the window by one more key."""
    check_prefill(device, 65, [3, 126, 127, 128, 129, 130], window)


@KERNELS
def test_prefill_of_several_blocks(device):
    check_prefill(device, 200, [198, 199, 200, 201, 202], (63, 0))


@pytest.mark.gpu
@pytest.mark.parametrize("queries", [1, 63, 64, 129, 256])
def test_prefill_of_every_window(queries):
    for left in [-1, *EDGES, 94, 126, 127, 128]:
        for right in [-1, *EDGES]:
            check_prefill("cuda", queries, [*range(120, 137), 191, 192, 193], (left, right))


@pytest.mark.parametrize("paged", [False, True])
def test_decode(device, paged):
    lengths, dtype = torch.tensor([0, 1, 31, 32, 33, 64, 65, 97]), torch.bfloat16
    q, v = torch.zeros(8, 1, SIZE, dtype=dtype, device=device), marks(112, dtype).to(device)
    cache = v.view(7, 16, 1, SIZE) if paged else v.expand(8, 1, 112, SIZE)
    table = [torch.arange(7, device=device).expand(8, 7)] if paged else []
    attend = bt.paged_decode_attention if paged else bt.decode_attention
    for window in -1, 0, 15, 30, 31, 32, 63, 64:
        y = attend(q, cache, cache, *table, lengths.to(device), window=window)
        assert_same(y, weights(1, 112, lengths, window, 0) @ marks(112, torch.float64), window)


@KERNELS
@pytest.mark.parametrize("edge", [64, 128, 256])
def test_prefill_across_each_boundary(device, edge):
    """Of the queries, of the keys, and of the window's two sides."""
    for step in -1, 0, 1:
        at = edge + step
        check_prefill(device, at, [edge - 1, edge, edge + 1], (-1, 0))
        check_prefill(device, 130, [edge + 130], (at, 0))
        check_prefill(device, edge + 3, [edge + 3], (0, at))
