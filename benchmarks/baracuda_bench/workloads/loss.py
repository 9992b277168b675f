"""Workloads of the loss family."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf, log
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.peers import liger
from baracuda_bench.running import tensors_of
from baracuda_bench.workload import Case, randint, randn, workload


def _cross_entropy(rows: int, classes: int) -> Case:
    x = randn(rows, classes)
    peers = {"torch eager": F.cross_entropy}
    return Case(
        (x, randint(classes, rows)),
        bt.cross_entropy,
        peers,
        3 * x.nbytes,
        backward=True,
        check=_agrees_loosely,
    )


for _rows, _count, _target in (4096, 131072, 1.25), (8192, 50257, 1.0):
    workload(f"cross_entropy bf16 {_rows}x{_count} fwd+bwd", "loss", _target)(
        partial(_cross_entropy, _rows, _count)
    )


def _agrees_loosely(ours: Any, reference: Any) -> None:
    """PyTorch rounds log-probabilities to bf16, which moves each probability by up to 3%."""
    torch.testing.assert_close(ours, reference, rtol=0.07, atol=1e-12)


@workload("linear_cross_entropy bf16 16384x4096x128256 fwd+bwd", "loss", 1 / 1.1)
def linear_cross_entropy() -> Case:
    def with_liger() -> Any:
        function = liger("fused_linear_cross_entropy", "LigerFusedLinearCrossEntropyFunction")
        return lambda *inputs: function(*inputs)[0]

    return Case(
        (randn(16384, 4096), randn(128256, 4096) / 64, randint(128256, 16384)),
        bt.linear_cross_entropy,
        {"torch eager": lambda x, w, target: F.cross_entropy(F.linear(x, w), target)},
        compiles=False,
        backward=True,
        optional={"liger": with_liger},
    )


def _head(tokens: int, features: int, classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    return randn(tokens, features), randn(classes, features) / features**0.5


def _log_probs(features: int, learns: int) -> Case:
    """The first `learns` of x and the head take the gradient of the log-probability."""

    def plain(x: torch.Tensor, w: torch.Tensor, target: torch.Tensor) -> Any:
        # Compiled, a gather or an entropy that stays attached doubles the time outside products.
        z = F.linear(x, w).float()
        log_p = z.detach().log_softmax(-1)
        return -F.cross_entropy(z, target, reduction="none"), -(log_p.exp() * log_p).sum(-1)

    return Case(
        (*_head(8192, features, 151936), randint(151936, 8192)),
        bt.linear_log_probs,
        {"torch eager": plain},
        backward=learns > 0,
        constants=3 - learns,
        memory=0.25,
        check=_agrees_in_norm,
    )


def _agrees_in_norm(ours: Any, reference: Any) -> None:
    """PyTorch rounds the logits to bf16."""
    for a, b in zip(tensors_of(ours), tensors_of(reference), strict=True):
        if not (a.float() - b.float()).norm() <= 0.01 * b.float().norm():
            raise AssertionError("the results differ by more than 1%")


for _features in 896, 2048, 4096:
    _title = f"linear_log_probs bf16 8192x{_features}x151936"
    for _learns, _passes in enumerate(("", " fwd+bwd, frozen head", " fwd+bwd")):
        workload(_title + _passes, "loss", 1.1)(partial(_log_probs, _features, _learns))


def _distillation(beta: float) -> Case:
    def plain(x: Any, w: Any, teacher_x: Any, teacher_w: Any) -> torch.Tensor:
        heads = F.linear(x, w), F.linear(teacher_x, teacher_w)
        log_q, log_p = (z.float().log_softmax(-1) for z in heads)
        kl = partial(F.kl_div, reduction="batchmean", log_target=True)
        if not beta:
            return kl(log_q, log_p)
        log_m = torch.logaddexp(log_p + log(beta), log_q + log(1 - beta))
        return beta * kl(log_m, log_p) + (1 - beta) * kl(log_m, log_q)

    def with_liger() -> Any:
        function = liger("fused_linear_jsd", "LigerFusedLinearJSDFunction")
        return lambda *inputs: function(*inputs, None, beta)

    return Case(
        (*_head(4096, 1536, 151936), *_head(4096, 3584, 151936)),
        partial(bt.linear_kl_div, beta=beta, widen=True),
        {"torch eager": plain},
        backward=True,
        constants=2,
        memory=inf,
        check=_agrees_in_norm,
        optional={"liger": with_liger},
    )


for _beta in 0.0, 0.5:
    workload(f"linear_kl_div bf16 4096x(1536, 3584)x151936 beta {_beta} fwd+bwd", "loss")(
        partial(_distillation, _beta)
    )


@workload("ctc_loss f32 500x64x1024, 100 labels fwd+bwd", "loss")
def ctc_loss() -> Case:
    x, lengths = randn(500, 64, 1024, dtype=torch.float32).log_softmax(2), ([500] * 64, [100] * 64)

    def peer(x: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return F.ctc_loss(x, targets, *lengths)  # type: ignore[arg-type]

    def check(ours: Any, reference: Any) -> None:
        """PyTorch carries log-probabilities near -3000 in f32."""
        torch.testing.assert_close(ours, reference, rtol=0.02, atol=1e-7)

    return Case(
        (x, randint(1023, 64, 100) + 1),
        lambda x, targets: bt.ctc_loss(x, targets, *lengths),
        {"torch eager": peer},
        compiles=False,
        backward=True,
        check=check,
    )


def _pair() -> tuple[torch.Tensor, ...]:
    return randn(32768, 4096), randn(32768, 4096).sigmoid()


def _classes(count: int) -> tuple[torch.Tensor, ...]:
    return randn(2**27 // count, count), randint(count, 2**27 // count)


def _sweep(name: str, inputs: Callable[[], tuple[torch.Tensor, ...]]) -> Case:
    peers = {"torch eager": getattr(F, name)}
    return Case(inputs(), getattr(bt, name), peers, compiles=False, backward=True)


_POINTWISE = ("mse_loss", "l1_loss", "huber_loss", "binary_cross_entropy_with_logits")
for _name in (*_POINTWISE, "poisson_nll_loss", "cosine_similarity"):
    workload(f"{_name} bf16 32768x4096 fwd+bwd", "loss")(partial(_sweep, _name, _pair))
workload("soft_margin_loss bf16 32768x4096 fwd+bwd", "loss")(
    lambda: replace(_sweep("soft_margin_loss", _pair), constants=1)
)
for _name, _count in (("nll_loss", 4096), *(("cross_entropy", n) for n in (1000, 32000, 50257))):
    workload(f"{_name} bf16 {2**27 // _count}x{_count} fwd+bwd", "loss")(
        partial(_sweep, _name, partial(_classes, _count))
    )
