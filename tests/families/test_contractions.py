"""Products of integers, and the products that are made of `contract`."""

import numpy as np
import pytest
import torch

import baracuda_torch as bt
from baracuda_core.catalog import find
from baracuda_core.families.gemm import einsum
from conformance.check import check
from conformance.samples import call


def full_range(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
@pytest.mark.parametrize("sizes", [(2, 70, 19, 65), (3, 2, 300, 1)], ids=["tiles", "thin"])
def test_integer_products_wrap(device, dtype, sizes):
    batch, m, k, n = sizes
    a, b = full_range(dtype, batch, m, k), full_range(dtype, batch, n, k).swapaxes(1, 2)
    for x, y in ((a, b), (b.swapaxes(1, 2).copy(), a.swapaxes(1, 2).copy())):
        found = bt.matmul(*(torch.from_numpy(z).to(device) for z in (x, y)))
        np.testing.assert_array_equal(found.cpu().numpy(), x @ y, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_large_products_of_bytes_wrap(device, dtype):
    a, b = full_range(dtype, 256, 272), full_range(dtype, 272, 257)
    found = bt.mm(*(torch.from_numpy(x).to(device) for x in (a, b)))
    np.testing.assert_array_equal(found.cpu().numpy(), a @ b, strict=True)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (torch.int8, torch.int8, "int32"),
        (torch.uint8, torch.int8, "int64"),
        (torch.int8, torch.int8, "float32"),
        (torch.float16, torch.float16, "float32"),
        (torch.float32, torch.float32, "float64"),
        (torch.bool, torch.bool, None),
    ],
    ids=str,
)
@pytest.mark.parametrize("axes", [((1,), (0,)), ((), ())], ids=["summed", "outer"])
def test_dot_general_widens_before_it_multiplies(device, left, right, result, axes):
    a = torch.randint(-127, 127, (9, 12)).to(left)
    b = torch.randint(-127, 127, (12, 8)).to(right)
    found = bt.dot_general(a.to(device), b.to(device), (axes, ((), ())), None, result)
    expected = torch.tensordot(a.double(), b.double(), [*map(list, axes)])
    expected = expected.to(getattr(torch, result or "bool"))
    torch.testing.assert_close(found.cpu(), expected, rtol=0, atol=0)


def test_large_intermediates_are_made_in_slabs(device, monkeypatch):
    monkeypatch.setattr(einsum, "_MOST_INTERMEDIATE_BYTES", 0)
    tensors = torch.randn(13, 6), torch.randn(13, 5), torch.randn(7, 6, 5)
    check(find("bilinear"), call(*tensors), device=device)


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        ("tensordot", [(2, 3), (4, 2)], {"dims": 1}, "axis 1 of .* meets axis 0"),
        ("tensordot", [(2, 3), (3, 2)], {"dims": 3}, "'dims' is 3"),
        ("tensordot", [(2, 2), (2, 2)], {"dims": ([0, 0], [0, 1])}, "each axis once"),
        ("tensordot", [(2, 2), (2, 2)], {"dims": ([0], [0, 1])}, "as many axes"),
        ("dot_general", [(2, 1), (3, 2)], {"dimension_numbers": ((1, 0), ((), ()))}, "must match"),
        ("dot_general", [(2,), (2,)], {"dimension_numbers": ((0, 0), (0, 0))}, "each axis once"),
        ("inner", [(2, 3), (1,)], {}, "'other' has shape"),
        ("dot", [(3,), (1,)], {}, "'tensor' has shape"),
        ("mv", [(2, 3), (3, 1)], {}, "'vec' has shape"),
        ("outer", [(2, 3), (3,)], {}, "'input' has shape"),
        ("addr", [(3, 3), (2,), (3,)], {}, "'input' has shape"),
        ("addbmm", [(), (2, 3, 4), (4, 2, 3)], {}, "'batch2' has shape"),
        ("bilinear", [(2, 3), (1, 4), (5, 3, 4)], {}, "'input2' has shape"),
        ("linalg_cross", [(2, 3), (2, 1)], {}, "length 3 on axis -1"),
        ("cross", [(2, 2), (2, 2)], {}, "an axis of length 3"),
    ],
)
def test_bad_arguments(name, shapes, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(bt, name)(*map(torch.ones, shapes), **options)


def test_fractional_scales_of_integers_are_as_in_pytorch(device):
    x, scales = torch.arange(4).view(2, 2), {"alpha": 2.5, "beta": -1.5}
    found = bt.addmm(*[x.to(device)] * 3, **scales)
    assert torch.equal(found.cpu(), torch.addmm(x, x, x, **scales))
    with pytest.raises(TypeError, match="'alpha' is float64"):
        bt.addr(x, x[0], x[0], alpha=0.5)


@pytest.mark.parametrize("equation", ["ij,kl->i", "ij,jk->", "ij,ij->ji"])
@pytest.mark.parametrize("dtype", ["int8", "uint64"])
def test_einsum_of_integers_is_numpys(device, equation, dtype):
    a = full_range(dtype, 5, 5)
    found = bt.einsum(equation, [torch.from_numpy(a).to(device)] * 2)
    np.testing.assert_array_equal(found.cpu().numpy(), np.einsum(equation, a, a), strict=True)
