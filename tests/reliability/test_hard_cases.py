"""Known ways for a GPU library to fail that no family's tests hold."""

import importlib.util
import subprocess
import sys
from itertools import permutations

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_core import catalog
from baracuda_core.api.precompile import rehearsal
from baracuda_core.backends.cuda import compiler, libraries
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.backends.steps import Kernel, Launch
from baracuda_core.base import dtypes
from conformance.rehearsed import rehearsed
from conformance.samples import is_skipped, own_samples

MANY = 70_000
# Sizes of first samples that give a plan a step for each chunk, piece or tap, and take seconds.
SLOW = {("linear_cross_entropy", 11), ("split", 7), ("causal_conv1d", 4)}


def test_no_grid_outgrows_cuda_with_over_65535_of_anything(monkeypatch):
    """Each size of each op's first sample in turn. Only a grid's x may exceed 65535."""
    launches, add = [], rehearsal.Blueprint

    def recorded(*args, **kwargs):
        blueprint = add(*args, **kwargs)
        launches.extend(step for step in blueprint.builder.steps if isinstance(step, Launch))
        return blueprint

    monkeypatch.setattr(rehearsal, "Blueprint", recorded)
    backend, too_large, planned = AbsentGpu(TYPICAL["sm_90a"]), set(), 0
    for op in catalog.all_ops():
        dtype = dtypes.float32 if dtypes.float32 in op.dtypes else op.dtypes[0]
        found = [] if op.formula else own_samples(op, dtype)
        for sample in [sample for sample in found if not is_skipped(op, sample, dtype)][:1]:
            sizes = {size for tensor in sample.tensors for size in tensor.shape[:2]}
            for size in sizes - {size for name, size in SLOW if name == op.name}:

                def grown(tensor, size=size):
                    shape = [MANY if n == size else n for n in tensor.shape[:2]]
                    return torch.empty(
                        [*shape, *tensor.shape[2:]], dtype=tensor.dtype, device="meta"
                    )

                launches.clear()
                try:
                    rehearsed(op, sample.map(grown), backend)
                except bc.UnsupportedError:
                    too_large.add((op.name, size, "refused"))
                except bc.BaracudaError:
                    continue
                planned += 1
                too_large |= {
                    (op.name, s.kernel.template) for s in launches if max(s.grid[1:]) > 65535
                }
    assert planned > 300
    assert not too_large


def test_long_f16_sums_do_not_stall(device):
    """In f16, 2048 + 1 is 2048."""
    ones = torch.ones(2, 5000, dtype=torch.float16, device=device)
    assert bt.cumsum(ones, 1)[:, -1].tolist() == [5000] * 2
    assert bt.mean(ones, 1).tolist() == [1] * 2
    assert bt.matmul(ones, ones.T).tolist() == [[5000] * 2] * 2


def test_a_grouped_heads_gradient_sums_over_its_queries(device):
    """With one key, each of 4 heads' 3 queries passes its whole gradient to v."""
    q = torch.randn(1, 4, 3, 8, device=device)
    k, v = (torch.randn(1, 1, 1, 8, device=device, requires_grad=True) for _ in range(2))
    bt.scaled_dot_product_attention(q, k, v, enable_gqa=True).sum().backward()
    torch.testing.assert_close(v.grad, torch.full_like(v, 12))
    torch.testing.assert_close(k.grad, torch.zeros_like(k))


def test_machine_code_is_loaded_so_nvrtc_may_be_newer_than_the_driver(tmp_path, monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PATH", "")
    image = compiler.compile_kernel(Kernel("linalg/pivots.cu", "row_order"), "sm_80").image
    assert image.startswith(b"\x7fELF")
    assert b".text." in image


@pytest.mark.parametrize(("loaded", "driver", "major"), [({12: "a"}, 13000, 12), ({}, 12080, 12)])
def test_the_loaded_major_version_wins_over_the_drivers(monkeypatch, loaded, driver, major):
    monkeypatch.setattr(libraries, "loaded_libraries", lambda: loaded)
    monkeypatch.setattr(libraries, "driver_version", lambda: driver)
    assert libraries.cuda_major() == major


@pytest.mark.gpu
def test_any_order_of_imports(request):
    if not importlib.util.find_spec("jax") or not request.config.getoption("--full"):
        pytest.skip("with JAX and --full")
    steps = (
        "import torch; assert (torch.ones(8, 8).cuda() @ torch.ones(8, 8).cuda()).sum() == 512",
        "import jax.numpy as j; assert (j.ones((8, 8)) @ j.ones((8, 8))).sum() == 512",
        "import baracuda_core as bc; x = bc.ops.full((8, 8), 1.0, device='cuda')\n"
        "assert bc.ops.sum(bc.ops.matmul(x, x)).item() == 512",
    )
    running = {
        order: subprocess.Popen(
            [sys.executable, "-c", "\n".join(steps[i] for i in order)],
            stderr=subprocess.PIPE,
            text=True,
        )
        for order in permutations(range(3))
    }
    errors = {order: process.communicate()[1][-500:] for order, process in running.items()}
    assert not {order: errors[order] for order, process in running.items() if process.returncode}
