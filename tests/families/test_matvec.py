"""One row times a large weight, and the chain of early launches that it is part of."""

import pytest
import torch
import torch.nn.functional as F

import baracuda_core as bc
from baracuda_core.catalog import find
from conformance.check import check
from conformance.samples import call

KERNELS = ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize(
    ("dtype", "features", "length"), [(torch.bfloat16, 266, 8200), (torch.float32, 2002, 132)]
)
def test_linear_of_one_row(device, dtype, features, length):
    x, bias, residual = (torch.randn(n).to(dtype) for n in (length, features, features))
    weight = (torch.randn(features, length + 8) / length**0.5).to(dtype)[:, :length]
    moved = [tensor.to(device) for tensor in (x, weight, bias, residual)]
    assert bc.plan("linear_residual", *moved).sku.backend == "kernel"
    check(find("linear_residual"), call(x, weight, bias, residual), device=device)


@pytest.mark.gpu
def test_early_launches_see_what_the_last_kernel_wrote():
    """Each product's input, and its weight too, is written by the kernel just before it."""
    x, weight = torch.randn(1, 2048, device="cuda"), torch.randn(2048, 2048, device="cuda")
    ours, expected = (bc.asarray(x.clone()), bc.asarray(weight.clone())), x
    with bc.Graph() as graph:
        y, w = ours
        for _ in range(4):
            w = bc.ops.rms_norm(w, (2048,), None, 1e-6)
            y = bc.ops.rms_norm(
                bc.ops.linear_swiglu(bc.ops.linear(y, w), w, w), (2048,), None, 1e-6
            )
    graph.replay()
    w, expected = weight.double(), x.double()
    for _ in range(4):
        w = F.rms_norm(w, (2048,), eps=1e-6)
        inner = expected @ w.T @ w.T
        expected = F.rms_norm(F.silu(inner) * inner, (2048,), eps=1e-6)
    torch.testing.assert_close(torch.from_dlpack(y).double(), expected, rtol=1e-3, atol=1e-3)
