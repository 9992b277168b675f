"""Sums and products whose partial results need more range or digits than their dtype has."""

import math
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import baracuda_core as bc
import baracuda_torch as bt

T, INF, NAN = torch.tensor, math.inf, math.nan
ORDERED = bc.Preference(deterministic=True)
PRODUCTS = [
    ([0.0] + [10.0] * 999, 0),
    ([10.0] * 999 + [0.0], 0),
    ([2.0**100] * 500 + [2.0**-100] * 499 + [-(2.0**-99)], -2),
    ([2.0**-100, 2.0**100] * 500, 1),
    ([2.0**-130] * 9 + [2.0**117] * 10 + [1.0] * 981, 1),
    ([-10.0] * 999 + [1.0], -INF),
    ([INF] + [0.1] * 999, INF),
    ([INF] + [1.0] * 998 + [0.0], NAN),
]
FACTORS, TOTALS = (T(column) for column in zip(*PRODUCTS))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.complex64])
def test_partial_products_stay_in_range(device, dtype):
    rows = slice(5 if dtype.is_complex else None)
    x, expected = FACTORS[rows].to(device, dtype), TOTALS[rows].to(dtype)
    assert_close(bt.prod(x, 1).cpu(), expected, equal_nan=True)
    assert_close(bt.prod(x.T.contiguous(), 0).cpu(), expected, equal_nan=True)


@pytest.mark.parametrize("prefer", [None, ORDERED], ids=["atomic", "ordered"])
def test_scattered_products_stay_in_range(device, prefer):
    x, ids = FACTORS.T.to(device), torch.zeros(1000, dtype=torch.int64, device=device)
    index, ones = ids[:, None].expand_as(x), torch.ones_like(x[:1])
    for found in (
        bt.scatter_reduce(ones, 0, index, x, "prod", prefer=prefer),
        bt.segment_prod(x, ids, 1, prefer=prefer),
        bt.segment_prod(x, ids, 1, indices_are_sorted=True, prefer=prefer),
    ):
        assert_close(found[0].cpu(), TOTALS, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.complex64])
def test_a_scattered_product_takes_in_its_first_factor_in_range(device, dtype):
    x, first = (FACTORS[:5, part].T.to(device, dtype) for part in (slice(1, None), slice(1)))
    found = bt.scatter(first, 0, torch.zeros_like(x, dtype=torch.int64), x, reduce="multiply")
    assert_close(found[0].cpu(), TOTALS[:5].to(dtype))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_products_of_any_sizes_equal_those_of_fractions(device, dtype):
    """Each column holds sizes and their inverses, in any order."""
    torch.manual_seed(0)
    reach = 1000 if dtype is torch.float64 else 120
    steps = torch.randint(reach, (300, 8)) * torch.tensor([0, 0.02, 0.1, 0.3, 1, 1, 1, 1])
    steps = torch.cat([steps.long(), -steps.long()]).gather(0, torch.rand(600, 8).argsort(0))
    signs = 2 * torch.randint(2, steps.shape) - 1
    x = (signs * 2 ** (steps + torch.rand(600, 8).double() - 0.5)).to(dtype)
    expected = T([float(math.prod(map(Fraction, column))) for column in x.T.tolist()], dtype=dtype)
    x, ids = x.to(device), torch.zeros(600, dtype=torch.int64, device=device)
    rtol = torch.finfo(dtype).eps * (1 if dtype.itemsize == 2 else 64)
    for found in bt.prod(x, 0), bt.prod(x.T.contiguous(), 1), bt.segment_prod(x, ids, 1)[0]:
        assert_close(found.cpu(), expected, rtol=rtol, atol=0)


@pytest.mark.parametrize("level", [-1e9, 1e5, torch.finfo(torch.bfloat16).min])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["logsumexp", "cross_entropy", "linear_cross_entropy"])
def test_equal_logits_share_the_gradient_at_any_level(device, name, dtype, level):
    logits = torch.full((1, 8), level, dtype=dtype, device=device, requires_grad=True)
    target, expected = T([0], device=device), torch.full((1, 8), 1 / 8)
    if name == "logsumexp":
        loss = bt.logsumexp(logits, 1).sum()
    elif name == "cross_entropy":
        loss = bt.cross_entropy(logits, target)
    else:
        loss = bt.linear_cross_entropy(torch.ones_like(logits[:, :1]), logits.T, target)
    if name != "logsumexp":
        expected[0, 0] -= 1
        assert_close(loss.cpu(), T(math.log(8), dtype=dtype))
    assert_close(torch.autograd.grad(loss, logits)[0].cpu(), expected.to(dtype))


@pytest.mark.parametrize(
    ("dtype", "classes", "reduction"),
    [(torch.bfloat16, 4, "sum"), (torch.bfloat16, 1024, "sum"), (torch.float16, 512, "none")],
)
def test_chunks_of_a_fused_loss_are_summed_in_float32(device, dtype, classes, reduction):
    """The first chunk's share would swallow the second's, and the third's then cancels it."""
    x = T([4096.0, 1, -4096])[:, None].repeat(1, 8)
    w, b = torch.zeros(classes, 8, requires_grad=True), torch.zeros(classes, requires_grad=True)
    target = torch.full((3,), classes - 1)
    loss = F.cross_entropy(F.linear(x.double(), w.double(), b.double()), target, reduction="sum")
    expected = [grad.to(dtype) for grad in torch.autograd.grad(loss, (w, b))]

    x, w, b = (t.detach().to(device, dtype).requires_grad_() for t in (x, w, b))
    options = {"linear_bias": b, "reduction": reduction, "chunk_size": 1}
    loss = bt.linear_cross_entropy(x, w, target.to(device), **options).sum()
    assert_close([grad.cpu() for grad in torch.autograd.grad(loss, (w, b))], expected)
