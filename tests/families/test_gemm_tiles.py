"""The integer, sparse and listed products, across the boundaries of their tiles."""

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.backends import serving_host
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.simulator import Simulator
from baracuda_core.catalog import find
from conformance.check import check
from conformance.rehearsed import rehearsed
from conformance.samples import call
from references import gemm as reference

gpu = pytest.mark.gpu
HALF, BYTE = torch.float16, torch.uint8
KERNEL = bc.Preference("kernel")


@pytest.fixture(params=["sm_90a", "sm_89", pytest.param("cuda", marks=gpu)])
def card(request):
    """With wgmma, and with neither that nor more than 99 KB of shared memory."""
    if request.param == "cuda":
        yield "cuda:0"
        return
    simulated = Gpu(90, 4, 227 << 10) if request.param == "sm_90a" else Gpu(89, 4, 99 << 10)
    with serving_host(Simulator(simulated)):
        yield "cpu"


def whole(*shape, dtype=HALF):
    """Small integers, whose products are exact in any order."""
    return torch.randint(-3, 4, shape).to(dtype)


def random_bytes(*shape, dtype=BYTE):
    return torch.randint(256, shape, dtype=BYTE).view(dtype)


def test_int8_rounds_half_to_even_and_saturates(device):
    a = torch.tensor([[1], [3], [5], [-1], [-3], [127], [-128]], dtype=torch.int8, device=device)
    b = torch.tensor([[1, 127]], dtype=torch.int8, device=device)
    assert bt.int8_gemm(a, b, alpha=0.5).T.tolist() == [
        [0, 2, 2, 0, -2, 64, -64],
        [64, 127, 127, -64, -128, 127, -128],
    ]


@pytest.mark.parametrize(("m", "n", "k"), [(270, 522, 150), (9, 330, 400), (9, 330, 0)])
def test_unsigned_by_signed_bytes(m, n, k, card):
    a, b = random_bytes(m, k), random_bytes(n, k, dtype=torch.int8).T
    found = bt.int8_gemm(a.to(card), b.to(card), out_dtype=torch.int32, prefer=KERNEL)
    assert torch.equal(found.cpu(), a.int() @ b.int())


@pytest.mark.parametrize("name", ["int4_gemm", "binary_gemm"])
@pytest.mark.parametrize("k", [0, 150])
def test_packed_integers_of_a_large_result(name, k, card, monkeypatch):
    monkeypatch.setattr("baracuda_core.families.gemm.integer._LEAST_SIDE", 130)
    monkeypatch.setattr("baracuda_core.families.gemm.integer._LEAST_WORK", 0)
    a, b = random_bytes(130, k), random_bytes(134, k).T
    given = {"out_dtype": torch.int32} if name == "int4_gemm" else {}
    check(find(name), call(a, b, **given), device=card)


def test_a_large_product_of_bits_can_do_without_workspace():
    sample = call(random_bytes(4096, 512), random_bytes(4096, 512).T)

    def launches(prefer):
        hopper = AbsentGpu(TYPICAL["sm_90a"])
        return len(rehearsed(find("binary_gemm"), sample, hopper, prefer, False).kernels)

    assert launches(bc.Preference(max_workspace_bytes=0)) == 1 < launches(None)


@gpu
@pytest.mark.parametrize("library", ["cublaslt", "kernel"])
def test_int8_sums_equal_pytorchs(library):
    a, b = (random_bytes(n, 2064, dtype=torch.int8).cuda() for n in (1200, 4000))
    found = bt.int8_gemm(a, b.T, out_dtype=torch.int32, prefer=bc.Preference(library))
    assert torch.equal(found, torch._int_mm(a, b.T))


@gpu
@pytest.mark.parametrize("columns", [130, 1030])
def test_packed_integers_over_many_tiles(columns, monkeypatch):
    monkeypatch.setattr("baracuda_core.families.gemm.integer._LEAST_WORK", 0)
    a, b = random_bytes(1100, 528), random_bytes(columns, 528)
    check(find("int4_gemm"), call(a, b.T, out_dtype=torch.int32), device="cuda:0")
    check(find("binary_gemm"), call(a[:, :48], b[:, :48].T), device="cuda:0")


def test_sparse_format(device):
    weight = torch.tensor([[0, 5, 0, -7, 1, 1, 1, 1, 0, 0, 0, 0, 2, 1, 3, 0]], device=device).half()
    values, positions = bt.sparse24_compress(weight)
    assert values.tolist() == [[5, -7, 1, 1, 0, 0, 2, 3]]
    assert positions.tolist() == [[0x4D, 0x84]]


def assert_sparse_product_is_exact(m, n, k, device, dtype=HALF):
    x, bias = whole(m, k, dtype=dtype), whole(n, dtype=dtype)
    values, positions = reference.sparse24_compress(whole(n, k, dtype=dtype))
    found = bt.sparse24_gemm(*(each.to(device) for each in (x, values, positions, bias)))
    wanted = reference.sparse24_gemm(x.float(), values.float(), positions) + bias
    assert torch.equal(found.cpu(), wanted.to(dtype))


@pytest.mark.parametrize(("m", "n", "k"), [(130, 520, 272), (5, 650, 592), (5, 650, 0)])
def test_sparse_product(m, n, k, card):
    assert_sparse_product_is_exact(m, n, k, card)


@pytest.mark.parametrize("backend", ["simulator80"])
def test_sparse_product_in_amperes_tiles(device):
    assert_sparse_product_is_exact(131, 136, 80, device)


@gpu
@pytest.mark.parametrize("dtype", [HALF, torch.bfloat16])
@pytest.mark.parametrize("features", [1150, 4104])
def test_large_sparse_product(dtype, features):
    assert_sparse_product_is_exact(2100, features, 784, "cuda", dtype)


def test_positions_out_of_order_give_nan(card):
    x, values = torch.ones(5, 272, dtype=HALF), torch.ones(650, 136, dtype=HALF)
    positions = torch.full((650, 34), 0x44, dtype=BYTE)
    spoilt = {9: (21, 0x14), 70: (0, 0x4F), 649: (33, 0x04)}
    for row, (column, byte) in spoilt.items():
        positions[row, column] = byte
    y, bias = torch.zeros(5, 650, dtype=HALF, device=card), torch.zeros(650, dtype=HALF)
    with pytest.raises(ValueError, match="'positions' are out of order"):
        bc.ops.sparse24_gemm(*(each.to(card) for each in (x, values, positions, bias)), out=y)
        bc.synchronize()
    wanted = torch.full_like(y, 136)
    wanted[:, [*spoilt]] = torch.nan
    torch.testing.assert_close(y, wanted, rtol=0, atol=0, equal_nan=True)


def test_listed_products_and_their_gradients(card):
    sizes = (136, 200, 8), (3, 0, 8), (8, 72, 264)  # the gradients bring the other layouts
    a, b = [whole(m, k) for m, k, _ in sizes], [whole(k, n) for _, k, n in sizes]
    check(find("grouped_gemm"), call(a, b), device=card)


def test_more_products_than_a_launch_lists(card):
    a, b = [whole(2 + i, 8) for i in range(41)], [whole(8, 8)] * 41
    found = bt.grouped_gemm(*([x.to(card) for x in side] for side in (a, b)))
    assert torch.equal(torch.cat(found).cpu(), torch.cat(a) @ b[0])
