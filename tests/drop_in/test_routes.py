"""PyTorch's OpInfo samples under `enable()`, against the same calls outside it.

By default a few samples of the functions that reach each kind of route; with `--full`, more samples
of every function, on the CPU.
"""

import random
from itertools import islice

import pytest
import torch
from torch.testing import assert_close
from torch.testing._internal import common_methods_invocations as databases
from torch.utils._pytree import tree_leaves, tree_map_only

import baracuda_torch as bt
from conformance.samples import inputs_of, seed

LAYERS = """
    conv1d conv2d conv3d conv_transpose2d batch_norm layer_norm group_norm instance_norm rms_norm
    max_pool2d max_pool3d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d embedding nll_loss
    cross_entropy mse_loss huber_loss gelu silu relu leaky_relu hardtanh softplus glu linear pad
"""
FUNCTIONS = """
    add div mul pow clamp clamp_min where eq sum mean var max argmax any cumsum sort topk mm mv
    dot addmm bmm cat stack gather scatter_add index_select index_put masked_fill __getitem__
    repeat select narrow softmax log_softmax _softmax_backward_data sigmoid tanh clone to fill
    zero_ full arange ones_like new_full scalar_tensor
    nonzero searchsorted tril roll linalg.vector_norm
"""
ROUTED = {*FUNCTIONS.split(), *(f"nn.functional.{name}" for name in LAYERS.split())}
# Their results are unwritten memory, or unique only up to signs, order or a choice among ties.
NOT_UNIQUE = ("empty", "resize", "linalg.eig", "mode", "as_strided", "jiterator", "_lowrank")
TIES = ("topk", "sort", "argsort", "kthvalue", "median")  # which integer samples have


def pytest_generate_tests(metafunc):
    if "info" not in metafunc.fixturenames:
        return
    full = metafunc.config.getoption("--full")
    infos = [i for i in databases.op_db if (full or i.name in ROUTED)]
    infos = [i for i in infos if not any(part in i.name for part in NOT_UNIQUE)]
    metafunc.parametrize("info", infos, ids=lambda info: info.full_name)


def outcome(function, sample, differentiates):
    seed(0)
    given = sample.input, sample.args, sample.kwargs
    first, args, kwargs = given = tree_map_only(
        torch.Tensor,
        lambda x: x.detach().clone().requires_grad_(differentiates and x.requires_grad),
        given,
    )
    made = [y for y in tree_leaves(function(first, *args, **kwargs)) if isinstance(y, torch.Tensor)]
    inputs = [x for x in tree_leaves(given) if isinstance(x, torch.Tensor)]
    ends = [y for y in made if y.requires_grad and y.layout is torch.strided]
    leaves = [x for x in inputs if x.requires_grad]
    cotangents = [torch.randn(y.shape, dtype=y.dtype, device=y.device) for y in ends]
    grads = torch.autograd.grad(ends, leaves, cotangents, allow_unused=True) if ends else ()
    return made, inputs, grads


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_same_as_pytorch(info, device, request):
    if device != "cpu" and info.name not in ROUTED:
        pytest.skip("its route is the same on the CPU")
    kind, served = torch.device(device).type, 0
    dtypes = [d for d in (torch.float64, torch.int64) if info.supports_dtype(d, kind)]
    dtypes = dtypes[:1] if info.name in TIES else dtypes
    if not dtypes:
        pytest.skip("it has neither float64 nor int64")
    for dtype in dtypes:
        differentiates = info.supports_autograd and dtype in info.supported_backward_dtypes(kind)
        differentiates &= dtype.is_floating_point
        samples = list(islice(inputs_of(info, dtype, device, differentiates), 60))
        count = 8 if request.config.getoption("--full") else 4
        for sample in random.Random(info.name).sample(samples, min(len(samples), count)):
            for function in filter(None, (info.op, info.inplace_variant)):
                call = function, sample, differentiates and function is info.op
                try:
                    expected = outcome(*call)
                except (RuntimeError, TypeError, ValueError, IndexError):
                    continue
                with bt.enable() as report:
                    found = outcome(*call)
                served += report.served.total() - report.served["aten.clone.default"]
                assert_close(
                    found, expected, equal_nan=True, msg=lambda m, s=sample: f"{m}\n{s.summary()}"
                )
                for ours, theirs in zip(found[0], expected[0]):
                    if theirs.layout is torch.strided and theirs.is_contiguous():
                        assert ours.is_contiguous(), f"a view of it would fail: {sample.summary()}"
    assert served or info.name not in ROUTED - {"clone"}


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("in_place", [False, True])
def test_foreach(in_place, device):
    torch.manual_seed(0)
    a, b = ([torch.rand(n, device=device) + 1 for n in (3, 5)] for _ in range(2))
    number, numbers = torch.tensor(0.5, device=device), [0.5, 3]
    served = [
        *[(name,) for name in ("sqrt", "neg", "exp")],
        *[(name, x) for name in ("add", "mul", "div") for x in (b, 2, numbers, number)],
        *[(name, a, b, x) for name in ("addcmul", "addcdiv") for x in (2, numbers)],
        *[("lerp", b, x) for x in (a, 0.25)],
    ]
    left = [("add", [b[0], b[1].double()]), ("mul", [b[0], b[1][:1]]), ("maximum", 1.5)]

    def result(name, *rest):
        first = [x.clone() for x in a]
        return getattr(torch, f"_foreach_{name}" + "_" * in_place)(first, *rest), first

    for calls in (served, left):
        for call in calls:
            with bt.enable() as report:
                found = result(*call)
            assert_close(found, result(*call))
            assert report.left.total() == (calls is left), call
