"""PyTorch's OpInfo samples under `enable()`, against the same calls outside it.

By default a few samples of the functions that reach each kind of route; with `--full`, more samples
of every function, on the CPU.
"""

import random
from contextlib import nullcontext
from functools import reduce
from itertools import islice

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.testing._internal import common_methods_invocations as databases
from torch.utils._pytree import tree_leaves, tree_map_only

import baracuda_torch as bt
from baracuda_core import catalog
from baracuda_torch.routing.table import translation_of
from conformance.samples import inputs_of, opinfos, seed

LAYERS = """
    conv1d conv2d conv3d conv_transpose2d batch_norm layer_norm group_norm instance_norm rms_norm
    max_pool2d max_pool3d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d embedding nll_loss
    cross_entropy mse_loss huber_loss gelu silu relu leaky_relu hardtanh softplus glu linear pad
    elu prelu logsigmoid interpolate grid_sample affine_grid unfold embedding_bag ctc_loss
    multilabel_margin_loss fractional_max_pool2d max_unpool2d pdist rrelu
"""
FUNCTIONS = """
    add div mul pow clamp clamp_min where eq sum mean var max argmax any cumsum sort topk mm mv
    dot addmm bmm cat stack gather scatter_add index_select index_put masked_fill __getitem__
    repeat select narrow softmax log_softmax _softmax_backward_data sigmoid tanh clone to fill
    zero_ full arange ones_like new_full scalar_tensor
    nonzero searchsorted tril roll linalg.vector_norm fft.rfft2 fft.irfft fft.ifftn var_mean cdist
    histc unique bucketize index_copy index_fill masked_scatter diag_embed unfold addbmm addmv
    linalg.cholesky_ex linalg.solve linalg.inv linalg.slogdet linalg.lu_factor_ex
"""
ROUTED = {*FUNCTIONS.split(), *(f"nn.functional.{name}" for name in LAYERS.split())}
# Their results are unwritten memory, or unique only up to signs, order or a choice among ties.
NOT_UNIQUE = ("empty", "resize", "linalg.eig", "mode", "as_strided", "jiterator", "_lowrank", "svd")
UNROUTED = ("_linalg_check_errors", "equal", "allclose", "_assert_async")  # PyTorch's own checks
TIES = ("topk", "sort", "argsort", "kthvalue", "median")  # which integer samples have
# PyTorch's float64 is this far from the function, as the entries of these ops say.
ROUGH = {f"special.{name}": 3e-6 for name in ("airy_ai", "bessel_j0", "bessel_y0", "bessel_y1")}
OURS = {info.name for name in catalog.names() for info in opinfos(catalog.find(name))}
BACKENDS = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def without_a_route(report):
    left = (reduce(getattr, name.split("."), torch.ops) for name in report.left)
    kept = [op for op in left if torch.Tag.nondeterministic_seeded not in op.tags]
    return [
        op for op in kept if not translation_of(op) and op.overloadpacket.__name__ not in UNROUTED
    ]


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


@BACKENDS
def test_same_as_pytorch(info, device, request):
    if device != "cpu" and info.name not in ROUTED:
        pytest.skip("its route is the same on the CPU")
    kind, served, full = torch.device(device).type, 0, request.config.getoption("--full")
    dtypes = [torch.float64, torch.int64, *[torch.bool, torch.uint8, torch.complex128] * full]
    dtypes = [d for d in dtypes if info.supports_dtype(d, kind)]
    dtypes = dtypes[:1] if info.name in TIES else dtypes
    if not dtypes:
        pytest.skip("it has none of these dtypes")
    rough = {"rtol": 1.3e-6, "atol": ROUGH[info.name]} if info.name in ROUGH else {}
    for dtype in dtypes:
        differentiates = info.supports_autograd and dtype in info.supported_backward_dtypes(kind)
        differentiates &= dtype.is_floating_point or dtype.is_complex
        samples = list(islice(inputs_of(info, dtype, device, differentiates), 60))
        count = 8 if full else 4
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
                if info.name in OURS and dtype is torch.float64:
                    assert not without_a_route(report)
                assert_close(
                    found,
                    expected,
                    equal_nan=True,
                    **rough,
                    msg=lambda m, s=sample: f"{m}\n{s.summary()}",
                )
                for ours, theirs in zip(found[0], expected[0]):
                    if theirs.layout is torch.strided and theirs.is_contiguous():
                        assert ours.is_contiguous(), f"a view of it would fail: {sample.summary()}"
    assert served or info.name not in ROUTED - {"clone"}


@BACKENDS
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


@pytest.mark.parametrize("backend", ["cpu"])
def test_each_op_that_follows_pytorch_has_its_routes(device):
    """One call of each in both passes. With `--full`, test_same_as_pytorch asks it of more."""
    lacking = {}
    for info in databases.op_db:
        if info.name in OURS and info.supports_dtype(torch.float32, "cpu"):
            samples = islice(inputs_of(info, torch.float32, device, info.supports_autograd), 3)
            with bt.enable() as report:
                outcome(info.op, [*samples][-1], info.supports_autograd)
            if ops := without_a_route(report):
                lacking[info.name] = ops
    assert not lacking


def _bag(mode, **options):
    def function(x):
        indices = torch.tensor([3, 0, 1, 1, 2, 3, 1], device=x.device)
        offsets = torch.tensor([0, 3, 3, 4, 7], device=x.device)
        weights = x.flatten()[:7] if mode == "sum" else None
        return F.embedding_bag(
            indices, x[0], offsets, mode=mode, per_sample_weights=weights, **options
        )

    return function


def _ctc(x):
    labels = torch.tensor([[1, 1, 2], [3, 2, 0]], device=x.device)
    return F.ctc_loss(x.view(8, 2, 4).log_softmax(-1), labels, (8, 6), (3, 2))


def _svd(x):
    U, S, Vh = torch.linalg.svd(x[:, :3], full_matrices=False)
    return U * S.exp()[:, None] @ Vh + torch.linalg.svdvals(x).sum()


def _eigh(x):
    w, V = torch.linalg.eigh(x + x.mT)
    return V * w.sin()[:, None] @ V.mT


# Each saves something for its backward op.
SAVING = {
    **{f"bag {mode}": _bag(mode) for mode in ("sum", "mean", "max")},
    **{
        f"padded bag {mode}": _bag(mode, padding_idx=1, include_last_offset=True)
        for mode in ("sum", "mean", "max")
    },
    "ctc": _ctc,
    "log sigmoid": F.logsigmoid,
    "elu in place": lambda x: F.elu_(x * 1, 0.5),
    "max pool": lambda x: F.max_pool2d(x.view(1, 1, 2, 32).repeat(1, 2, 9, 1).cumsum(2), 3, 2, 1),
    "multilabel": lambda x: F.multilabel_margin_loss(
        x[0, :2], torch.tensor([[3, 0, -1, 1], [-1, 2, 2, 2]], device=x.device)
    ),
    "determinants": lambda x: x.det() + x.mT.slogdet()[1],
    "solve": lambda x: (
        torch.linalg.solve(x, x[0, :, :2]) + torch.linalg.solve(x.mT, x[..., :2] ** 2)
    ),
    "weight norm": lambda x: (
        torch._weight_norm(x, x[:, :1, :1] + 3) + torch._weight_norm(x, x[:1, :1] + 3, 2)
    ),
    "svd": _svd,
    "eigh": _eigh,
    "masks": lambda x: torch.cat([x[x > 0], x[:, x[0] > 0].flatten()]),
}


@BACKENDS
@pytest.mark.parametrize("inside", ["both", "forward", "backward"])
@pytest.mark.parametrize("name", SAVING)
def test_either_pass_may_be_pytorchs(name, inside, device):
    x = torch.randn(4, 4, 4, generator=torch.Generator().manual_seed(0)).double()
    x = x.to(device).requires_grad_()

    def passes(inside):
        with bt.enable() if inside in ("both", "forward") else nullcontext() as first:
            y = SAVING[name](x)
        with bt.enable() if inside in ("both", "backward") else nullcontext() as second:
            (grad,) = torch.autograd.grad(y.sin().sum(), x)
        left = {op for report in (first, second) if report for op in report.left}
        assert not left - {f"aten.{op}.default" for op in UNROUTED}
        return y, grad

    assert_close(passes(inside), passes(None))


def _grouped(x):
    offs = torch.tensor([16, 16, 32], dtype=torch.int32, device=x.device)
    y = torch._grouped_mm(x.bfloat16(), x.bfloat16().expand(3, 32, 32).contiguous(), offs)
    return y, lambda: (x @ x).bfloat16()


def _scaled(x):
    a, half = x.to(torch.float8_e4m3fn), torch.tensor(0.5, device=x.device)
    return torch._scaled_mm(a, a.T, half, half, out_dtype=torch.float32), lambda: x @ x.T / 4


def _by_recipe(x):
    a, rows = x.to(torch.float8_e4m3fn), torch.full((32, 1), 0.5, device=x.device)
    scales = rows, F.ScalingType.RowWise, rows.T, F.ScalingType.RowWise
    return F.scaled_mm(a, a.T, *scales), lambda: (x @ x.T / 4).bfloat16()


def _depthwise(x):
    arguments = x.view(1, 4, 16, 16), x[:2, :18].reshape(4, 1, 3, 3)
    found = torch.ops.aten._conv_depthwise2d(*arguments, [3, 3], None, [2, 1], [1, 1], [1, 1])
    return found, lambda: F.conv2d(*arguments, None, (2, 1), 1, groups=4)


def _sampled(x):
    arguments = x.view(1, 4, 16, 16), x.view(1, 16, 32, 2) / 4
    return torch.cudnn_grid_sampler(*arguments), lambda: F.grid_sample(
        *arguments, align_corners=True
    )


# What OpInfo lacks on the CPU, and the same by other ops. Small integers keep them exact.
OTHERS = {
    "_grouped_mm.default": _grouped,
    "_scaled_mm.default": _scaled,
    "_scaled_mm_v2.default": _by_recipe,
    "_int_mm.default": lambda x: (torch._int_mm(x.char(), x.char()), lambda: (x @ x).int()),
    "mm.dtype": lambda x: (torch.mm(x.half(), x.half(), torch.float32), lambda: x @ x),
    "_addmm_activation.default": lambda x: (
        torch._addmm_activation(x[0], x, x),
        lambda: (x[0] + x @ x).relu(),
    ),
    "_conv_depthwise2d.default": _depthwise,
    "cudnn_grid_sampler.default": _sampled,
    "col2im.default": lambda x: (F.fold(x[None], (4, 8), 1), lambda: x.view(1, 32, 4, 8)),
    "__ilshift__.Scalar": lambda x: (x.long().__ilshift__(2), lambda: x.long() * 4),
    "elu.out": lambda x: (torch.ops.aten.elu.out(x, out=x * 0), lambda: x.where(x > 0, x.expm1())),
}


@BACKENDS
@pytest.mark.parametrize("name", OTHERS)
def test_ops_that_have_no_samples(name, device):
    x = torch.randint(-2, 3, (32, 32), generator=torch.Generator().manual_seed(0)).float()
    with bt.enable() as report:
        found, expected = OTHERS[name](x.to(device))
    assert report.served[f"aten.{name}"] == 1
    assert_close(found, expected())


def test_comparisons_of_whole_tensors_stay_bools():
    x = torch.ones(3)
    with bt.enable():
        assert torch.equal(x, x) is True and torch.allclose(x, x + 1) is False
