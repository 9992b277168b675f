"""With `batch_invariant`, a row has the same bits alone and in any batch."""

from functools import partial

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.backends.cuda.compiler import cubin_for
from baracuda_core.catalog import find
from conformance.rehearsed import rehearsed
from conformance.samples import call
from references.batches import BF16, F16, INVARIANT, PRODUCTS, ROW_KERNELS, ROW_PROGRAMS, t

GPU = pytest.param("cuda", marks=pytest.mark.gpu)
# Each count crosses a threshold of some planner. The simulator has four processors.
COUNTS = {"cpu": (1, 3, 70), "cuda:0": (1, 2, 17, 100, 300, 1100, 4200)}
# Of the norm: two ulps of a 16-bit result, and 16 of a wider one, whose own sums round too.
ERRORS = {BF16: 2**-6, F16: 2**-9, torch.float32: 2**-19, torch.float64: 2**-48}


def widened(x):
    return x.double() if x.is_floating_point() and x.element_size() > 1 else x


def check(case, device, counts, error=0):
    """Parts of each size against the whole batch, and its last rows against float64."""
    ours, last = partial(case.ours, prefer=INVARIANT), slice(-3, None)
    shape = case.part(last).mapped(widened).results(case.exact)[0].shape
    cotangent = t(counts[-1], *shape[1:]).bfloat16().to(device)
    placed = case.mapped(partial(on_device, device=device))
    whole = placed.results(ours, cotangent)
    for rows in (slice(0, 1), slice(1, None), *(slice(-count, None) for count in counts[:-1])):
        found = placed.part(rows).results(ours, cotangent[rows])
        for alone, together in zip(found, whole, strict=True):
            assert torch.equal(alone, together[rows]), rows

    expected = case.part(last).mapped(widened).results(case.exact, cotangent[last].cpu())
    limit = error or max(ERRORS[x.dtype] for x in whole)
    for found, exact in zip(whole, expected, strict=True):
        assert (found[last].cpu().double() - exact).norm() <= limit * exact.norm()


def on_device(x, device):
    """With the same strides."""
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device).copy_(x)


@pytest.mark.parametrize("name", ROW_PROGRAMS)
def test_row_programs(name, device):
    counts = COUNTS[device] if device != "cpu" else (1, 3, 9)
    check(ROW_PROGRAMS[name](counts[-1], 2048 if device == "cpu" else 4096), device, counts)


@pytest.mark.parametrize("backend", ["simulator", GPU])
@pytest.mark.parametrize("name", ROW_KERNELS)
def test_row_kernels(name, device):
    check(ROW_KERNELS[name](COUNTS[device][-1], 512), device, COUNTS[device])


@pytest.mark.parametrize("backend", ["simulator", GPU])
@pytest.mark.parametrize("length", [1, 6, 300_000])
def test_shortest_and_longest_rows(length, device):
    counts = (1, 3) if device == "cpu" else (1, 3, 70)
    check(ROW_PROGRAMS["softmax, padded rows"](counts[-1], length), device, counts)


def check_product(name, device):
    counts, sizes = COUNTS[device], (64, 512) if device == "cpu" else (1024, 2048)
    # A GPU's FP8 tensor cores keep about 13 bits of each block's sum.
    error = 2**-11 if name == "scaled_mm by blocks" and device != "cpu" else 0
    check(PRODUCTS[name](counts[-1], *sizes), device, counts, error)


@pytest.mark.parametrize("backend", ["simulator", GPU])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name, device):
    check_product(name, device)


@pytest.mark.parametrize("backend", ["simulator80"])
@pytest.mark.parametrize("name", ["linear", "bmm", "gated_mlp", "moe_gemm Q8_0", "awq_matmul"])
def test_products_without_wgmma(name, device):
    check_product(name, device)


@pytest.mark.parametrize("backend", ["simulator", GPU])
@pytest.mark.parametrize("dtype", [F16, torch.float32])
def test_a_product_of_no_depth_gives_the_bias(dtype, device):
    x, weight, bias = (t(*shape, dtype=dtype).to(device) for shape in ((3, 0), (8, 0), (8,)))
    assert torch.equal(bt.linear(x, weight, bias, prefer=INVARIANT), bias.expand(3, 8))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, **k: bt.matmul(x.double(), x.double(), **k), "library orders its sums"),
        (lambda x, **k: bt.einsum("ij,jk", x, x, **k), "library orders its sums"),
        (lambda x, **k: bt.cumsum(x, 1, **k), "not batch-invariant"),
    ],
)
def test_what_cannot_promise_it_is_refused(function, reason, device):
    with pytest.raises(bc.UnsupportedError, match=reason):
        function(t(8, 8).to(device), prefer=INVARIANT)


def test_products_on_the_cpu_are_refused():
    with pytest.raises(bc.UnsupportedError, match="numpy: it is not batch-invariant"):
        bt.linear(t(8, 8), t(8, 8), prefer=INVARIANT)


def test_its_kernels_are_compiled_without_contraction():
    gpu, sample = AbsentGpu(TYPICAL["sm_90a"]), call(t(8), t(8), t(8))
    (usual,), (invariant,) = (
        rehearsed(find("addcmul"), sample, gpu, prefer, False).kernels
        for prefer in (None, INVARIANT)
    )
    assert invariant == usual._replace(contracts=False) != usual
    assert cubin_for(usual, "sm_90a").image != cubin_for(invariant, "sm_90a").image
