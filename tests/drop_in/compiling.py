"""Calls under `torch.compile(backend="baracuda")`, beside the same calls run eagerly."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from baracuda_torch.compiler import report

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
on_devices = pytest.mark.parametrize("backend", ["cpu", CUDA])
only_cuda = pytest.mark.parametrize("backend", [CUDA])


def compiled(function, **options):
    return torch.compile(function, backend="baracuda", **{"fullgraph": True, **options})


def outcome(function, inputs):
    """Results, gradients, and the inputs afterwards."""
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    results = tree_leaves(function(*inputs))
    ends = [y for y in results if torch.is_tensor(y) and y.requires_grad]
    draw = torch.Generator().manual_seed(0)
    cotangents = [torch.randn(y.shape, generator=draw).to(y) for y in ends]
    leaves = [x for x in inputs if x.requires_grad]
    grads = torch.autograd.grad(ends, leaves, cotangents, allow_unused=True) if ends else ()
    return results, grads, inputs


def assert_alike(function, *inputs, tolerance=1e-4, **options):
    found, expected = outcome(compiled(function, **options), inputs), outcome(function, inputs)
    assert_close(found, expected, rtol=tolerance, atol=tolerance)
    assert_close(found[0], expected[0], rtol=tolerance, atol=tolerance, check_stride=True)


def tensors(device, *shapes, dtype=torch.float32):
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def served(name):
    return report.served[f"baracuda.{name}.default"]
