"""Scans over deep look-back trees and many chunks, on special values, and on huge tensors."""

import math

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.catalog import find
from baracuda_core.schedules import scan as planner
from conformance.check import check
from conformance.samples import call

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize("backend", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_look_back_over_three_levels(device, monkeypatch):
    monkeypatch.setattr(planner, "_MAX_UNROLL", 1)
    x = torch.randint(-9, 9, (256 * 1060 + 1,), dtype=torch.int32)
    assert torch.equal(bt.cumsum(x.to(device), 0, dtype=torch.int32).cpu(), x.cumsum(0).int())


@pytest.mark.parametrize("name", ["cummax", "cummin"])
@pytest.mark.parametrize(("shape", "dim"), [((1, 9001), 1), ((2100, 3), 0)])
def test_records_among_ties_and_nan(device, name, shape, dim):
    torch.manual_seed(0)
    x = torch.randint(3, shape).float()
    flat = x.view(-1)
    flat[:4200] = -INF if name == "cummax" else INF
    flat[6000::200] = NAN
    found, wanted = getattr(bt, name)(x.to(device), dim), getattr(torch, name)(x, dim)
    torch.testing.assert_close(tuple(found), tuple(wanted), equal_nan=True, check_device=False)


def test_logcumsumexp_of_special_values(device):
    x = torch.tensor([[-INF, -INF, 1e4, 0], [0, INF, INF, 1], [1, NAN, INF, 0]])
    found = bt.logcumsumexp(x.to(device), 1).cpu()
    torch.testing.assert_close(found, x.logcumsumexp(1), equal_nan=True)


def test_product_gradient_through_zeros(device):
    x = torch.tensor([[2.0, 0, 3, 0, 5], [0, 1, 2, 3, 4]])
    check(find("cumprod"), call(x, 1), device=device)


def test_in_place(device):
    x = torch.ones(2, 9001, device=device)
    bt.cumsum(x, 1, out=x)
    assert torch.equal(x.cpu(), torch.arange(1.0, 9002).expand(2, -1))


@pytest.mark.gpu
@pytest.mark.parametrize(("shape", "dim"), [((2**26,), 0), ((5, 2**22 + 1), 1), ((2**20, 40), 0)])
def test_floats_repeat_bit_for_bit(shape, dim):
    x = torch.rand(shape, device="cuda")
    first = bt.cumsum(x, dim)
    exact = x.double().movedim(dim, -1).contiguous().cumsum(-1).movedim(-1, dim)
    torch.testing.assert_close(first, exact.float(), rtol=2e-6, atol=0)
    assert all(torch.equal(bt.cumsum(x, dim), first) for _ in range(10))


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    x = torch.zeros(65537, 32768, dtype=torch.int8, device="cuda")
    x[:, -2] = 1
    flat = bt.cumsum(x.view(-1), 0, dtype=torch.int32).view(x.shape)
    counts = torch.arange(1, 65538, dtype=torch.int32, device="cuda")
    assert torch.equal(flat[:, -1], counts) and torch.equal(flat[:, 0], counts - 1)
    del flat
    assert torch.equal(bt.cumsum(x, 0, dtype=torch.int32)[:, -2], counts)


@pytest.mark.parametrize("length", [1025, 8195, 70_002])
def test_a_line_that_ends_inside_a_pack(device, length):
    x = torch.randint(-9, 9, (length,)).float()
    assert torch.equal(bt.cumsum(x.to(device), 0).cpu(), x.cumsum(0))


def extreme_factors(big):
    """Lines whose neighbouring factors leave the range together, though their products do not."""
    yield [0.0] + [10.0] * 999
    yield [1 / big, big, big, 1 / big, 1 / big, big, big, 1 / big] * 125
    yield [big, 1 / big, 1 / big, big, 0, big, big, big] * 125


@pytest.mark.parametrize(
    ("dtype", "big"),
    [(torch.float32, 2.0**100), (torch.float64, 2.0**800), (torch.cfloat, 2.0**100)],
)
def test_cumprod_of_factors_that_overflow_together(device, dtype, big):
    x = torch.tensor([*extreme_factors(big)], dtype=dtype)
    assert torch.equal(bt.cumprod(x.to(device), 1).cpu(), x.cumprod(1))


@pytest.mark.parametrize("dim", [0, 1])
def test_cumprod_comes_back_into_range(device, dim):
    small, big = 2.0**-100, 2.0**100
    x = torch.tensor([[small] * 4 + [big] * 4, [big] * 4 + [small] * 4, [big] * 7 + [0]])
    x = x.movedim(1, dim).contiguous().requires_grad_()
    last = torch.zeros(3, 8).index_fill(1, torch.tensor(7), 1).movedim(1, dim)
    found, wanted = bt.cumprod(x.to(device), dim).cpu(), x.double().cumprod(dim)
    assert torch.equal(found, wanted.float())
    for grad in last, torch.ones_like(last):
        grads = (torch.autograd.grad(y, x, grad.to(y), retain_graph=True) for y in (found, wanted))
        torch.testing.assert_close(*grads, rtol=1e-6, atol=0)


def test_cumprod_gradient_after_a_zero(device):
    x = torch.tensor([0.0] + [10.0] * 999, device=device, requires_grad=True)
    assert torch.autograd.grad(bt.cumprod(x, 0).sum(), x)[0].tolist() == [INF] + [0] * 999


def test_cumprod_of_special_values(device):
    x = torch.tensor([[2, INF, -1, 0, 1], [0, 3, INF, 1, 1], [1e-45, -1e38, 1e7, NAN, 0]])
    torch.testing.assert_close(bt.cumprod(x.to(device), 1).cpu(), x.cumprod(1), equal_nan=True)


def test_differences_of_a_high_order():
    x = torch.randint(9, (3, 70))
    assert torch.equal(bt.diff(x, 50), x.diff(50))


def test_a_central_difference_skips_its_own_point(device):
    x = torch.tensor([1, float("nan"), 4], device=device)
    assert bt.gradient(x)[0][1].item() == 1.5


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda x: bt.diff(x, -1), "'n' is -1"),
        (lambda x: bt.diff(x, prepend=x[0]), "'prepend' has shape"),
        (lambda x: bt.gradient(x, edge_order=2), "at least 3 points along axis 0"),
        (lambda x: bt.gradient(x, spacing=[1.0]), "an entry for each of the 2 axes"),
        (lambda x: bt.gradient(x, dim=(0, -2)), "distinct axes"),
        (lambda x: bt.trapezoid(x, x[0, 1:]), "'x' has shape"),
        (lambda x: bt.trapezoid(x, dx=1j), "'dx' is complex"),
        (lambda x: bt.cumulative_trapezoid(x, x, dx=2), "not both"),
    ],
)
def test_bad_calculus(run, message):
    with pytest.raises(bc.BaracudaError, match=message):
        run(torch.ones(2, 3))
