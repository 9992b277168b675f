"""In f16 and bf16, the training ops' error against float64 is at most twice PyTorch's own."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from baracuda_core.catalog import find
from conformance import runners
from conformance.check import reference_of
from conformance.samples import SCOPE, call, index, random_tensor

X, W = "t(24, 520)", "t(520)"
IMAGES, BY_CHANNEL = "t(4, 48, 4, 4) + 2", "t(48), t(48)"
EACH = "reduction='none'"
CASES = {
    "softmax": f"{X} * 3, 1",
    "log_softmax": f"{X} * 3, 1",
    "sparsemax": f"{X} / 4",
    "rms_norm": f"{X}, (520,), {W}, 1e-6",
    "layer_norm": f"{X} + 2, (520,), {W}, {W}",
    "add_rms_norm": f"{X}, {X}, {W}, 1e-6",
    "add_layer_norm": f"{X}, {X}, {W}, {W}",
    "group_norm": f"{IMAGES}, 4, {BY_CHANNEL}",
    "instance_norm": f"{IMAGES}, None, None, {BY_CHANNEL}",
    "batch_norm": f"{IMAGES}, None, None, {BY_CHANNEL}, True",
    "normalize": X,
    "cosine_similarity": f"{X}, {X}",
    "cross_entropy": f"{X} * 3, index(520, 24), label_smoothing=0.1, {EACH}",
    "linear_cross_entropy": "t(64, 32), t(200, 32) / 4, index(200, 64), chunk_size=16",
    "nll_loss": f"{X}, index(520, 24), {W}.abs(), {EACH}",
    "binary_cross_entropy": f"({X} / 2).sigmoid(), {X}.sigmoid(), {EACH}",
    "binary_cross_entropy_with_logits": f"{X} * 3, {X}.sigmoid(), {EACH}",
    "kl_div": f"{X}.log_softmax(0), {X}.softmax(0), {EACH}",
    "poisson_nll_loss": f"{X}, {X}.abs(), {EACH}",
    "gaussian_nll_loss": f"{X}, {X}, {X}.abs() + 1, {EACH}",
    "cosine_embedding_loss": f"{X}, {X}, index(2, 24) * 2 - 1, {EACH}",
    "hinge_embedding_loss": f"{X}, index(2, 24, 520) * 2 - 1, {EACH}",
    "margin_ranking_loss": f"{X}, {X}, {X}.sign(), 0.5, {EACH}",
    "triplet_margin_loss": f"{X}, {X}, {X}, {EACH}",
    **{
        f"{name}_loss": f"{X}, {X}, {EACH}"
        for name in ("mse", "l1", "smooth_l1", "huber", "multilabel_soft_margin")
    },
}
# PyTorch has these in f16 and bf16 on CUDA alone.
ON_CUDA = {
    "multi_margin_loss": f"{X}, index(520, 24), {EACH}",
    "multilabel_margin_loss": f"{X}, index(30, 24, 520) - 1, {EACH}",
}


def by_pytorch(op, sample, cotangents):
    flat = runners.flat_arguments(op, sample)
    sources = [flat.tensors[i].requires_grad_() for i in runners.differentiated(op, flat)]
    with torch.device(sources[0].device):
        outputs = tree_leaves(reference_of(op)(*sample.args, **sample.kwargs))
    grads = torch.autograd.grad(outputs, sources, [c.to(y) for c, y in zip(cotangents, outputs)])
    return [x.detach().cpu().double() for x in (*outputs, *grads)]


def check_error(name, text, dtype, device):
    torch.manual_seed(0)
    scope = {**SCOPE, "call": call, "index": index, "t": lambda *shape: random_tensor(dtype, shape)}
    op, sample = find(name), eval(f"call({text})", scope)
    outcome = runners.core(op, sample, device)
    cotangents = [random_tensor(dtype, y.shape) for y in outcome.outputs]
    ours = [*outcome.outputs, *outcome.pullback(cotangents)]
    theirs = by_pytorch(op, sample.map(lambda x: x.to(device, copy=True)), cotangents)
    precise = sample.map(lambda x: x.double() if x.is_floating_point() else x)
    for k, (a, b, exact) in enumerate(zip(ours, theirs, by_pytorch(op, precise, cotangents))):
        assert (a.double() - exact).norm() <= 2 * (b - exact).norm(), f"result {k}"


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_error_is_at_most_twice_pytorchs(name, dtype, device):
    check_error(name, CASES[name], dtype, device)


@pytest.mark.parametrize("backend", ["simulator"])
@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith("_loss")])
def test_error_of_the_simulated_kernels(name, device):
    check_error(name, CASES[name], torch.bfloat16, device)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ON_CUDA)
def test_error_where_pytorch_needs_cuda(name, dtype):
    check_error(name, ON_CUDA[name], dtype, "cuda:0")
