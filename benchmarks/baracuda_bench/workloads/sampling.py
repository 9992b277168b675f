"""Workloads of the sampling family."""

import importlib
from functools import partial
from typing import Any

import torch

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn, workload


def _passing(probs: torch.Tensor, k: int, p: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights of the tokens that pass, in descending order, and those tokens."""
    weights, tokens = probs.topk(k) if k else probs.sort(descending=True)
    return weights * (weights.cumsum(-1) - weights < p), tokens


def _by_sorting(probs: torch.Tensor, k: int, p: float) -> torch.Tensor:
    weights, tokens = _passing(probs, k, p)
    race = weights / torch.empty_like(weights).exponential_()
    return tokens.gather(-1, race.argmax(-1, keepdim=True))[:, 0]


def _case(rows: int, k: int, p: float) -> Case:
    probs = randn(rows, 131072, dtype=torch.float32).softmax(-1)

    def check(ours: torch.Tensor, _: Any) -> None:
        weights, _ = _passing(probs, k, p + 1e-5)
        least = weights.where(weights > 0, 1).amin(-1)
        if not (probs.gather(-1, ours[:, None])[:, 0] >= least).all():
            raise AssertionError("a token does not pass the filter")

    def with_flashinfer() -> Function:
        sampling = importlib.import_module("flashinfer.sampling")
        draw = sampling.top_k_sampling_from_probs if k else sampling.top_p_sampling_from_probs
        return lambda x: draw(x, k or p, seed=1, offset=0)

    return Case(
        (probs,),
        partial(bt.top_k_sampling, k=k) if k else partial(bt.top_p_sampling, p=p),
        {"torch eager": partial(_by_sorting, k=k, p=p)},
        compiles=False,
        check=check,
        optional={"flashinfer": with_flashinfer},
    )


workload("top-p 0.9 sampling f32 64x131072", "sampling", 1.3)(partial(_case, 64, 0, 0.9))
workload("top-p 0.9 sampling f32 1x131072", "sampling")(partial(_case, 1, 0, 0.9))
workload("top-p 0.9 sampling f32 512x131072", "sampling")(partial(_case, 512, 0, 0.9))
workload("top-k 50 sampling f32 64x131072", "sampling")(partial(_case, 64, 50, 2.0))
