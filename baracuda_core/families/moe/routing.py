"""moe_topk_routing: each token's experts, and their weights."""

from math import prod
from typing import Any

import numpy as np

from baracuda_core.backends.arguments import i32, number
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import WARP, Kernel
from baracuda_core.base.dtypes import float32, int32
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import filled
from baracuda_core.ir.functions import Array

_THREADS = 128
_TERMS = {"max": 1, "top2_sum": 2}  # of a group's score
_TINY = 1e-20  # kTiny of moe/routing.cu


def infer(
    logits: Spec,
    k: int,
    score: str,
    bias: Spec | None,
    groups: int,
    top_groups: int | None,
    group_score: str,
    scale: float,
) -> tuple[Spec, Spec]:
    checks.shape((..., "experts"), logits=logits)
    experts = logits.shape[-1]
    checks.one_of(("softmax", "sigmoid"), score=score)
    checks.one_of(_TERMS, group_score=group_score)
    checks.kind("float", bias=bias)
    checks.shape((experts,), bias=bias)
    checks.within(1, WARP, groups=groups)
    checks.divides(experts, "experts", groups=groups)
    require(groups == 1 or top_groups is not None, "'groups' needs 'top_groups'")
    checks.within(1, groups, top_groups=top_groups)
    checks.within(1, experts // groups * (top_groups or 1), k=k)
    if groups > 1 and experts < groups * _TERMS[group_score]:
        raise checks.bad_value("group_score", group_score, "be 'max' for groups of one expert")
    checks.positive(scale=scale)
    shape = (*logits.shape[:-1], k)
    return Spec(shape, int32), Spec(shape, float32)


def _ranked(keys: Array) -> Array:
    """Places by falling keys, with NaN first and the lower first among equals."""
    places: Array = np.lexsort((-keys, ~np.isnan(keys)))
    return places


def _softmax(logits: Array) -> Array:
    terms: Array = np.exp(logits - logits.max(-1, keepdims=True))
    terms /= terms.sum(-1, keepdims=True)
    return terms


def on_host(
    logits: Array,
    k: int,
    score: str,
    bias: Array | None,
    groups: int,
    top_groups: int | None,
    group_score: str,
    normalize: bool,
    scale: float,
) -> tuple[Array, Array]:
    scores = _softmax(logits) if score == "softmax" else 1 / (1 + np.exp(-logits))
    kept = top_groups or groups
    limited = kept < groups
    keys = logits  # which order as their scores do, and lose nothing to rounding
    if bias is not None or (limited and group_score != "max"):
        keys = scores if bias is None else scores + bias.astype(scores.dtype)
    ids = _ranked(keys)
    if limited:
        size = logits.shape[-1] // groups
        rising = np.sort(keys.reshape(*keys.shape[:-1], groups, size))
        places = _ranked(rising[..., -_TERMS[group_score] :].sum(-1)).argsort()
        barred = np.take_along_axis(places, ids // size, -1) >= kept
        ids = np.take_along_axis(ids, barred.argsort(kind="stable"), -1)
    ids = ids[..., :k]
    weights = np.take_along_axis(scores, ids, -1)
    if normalize and score == "softmax":
        weights = _softmax(np.take_along_axis(logits, ids, -1))
    elif normalize:
        weights /= weights.sum(-1, keepdims=True) + _TINY
    return ids, weights * scale


def plan(
    p: Builder,
    logits: Ref,
    k: int,
    score: str,
    bias: Ref | None,
    groups: int,
    top_groups: int | None,
    group_score: str,
    normalize: bool,
    scale: float,
    ids: Ref,
    weights: Ref,
) -> None:
    tokens, kept = prod(logits.shape[:-1]), top_groups or groups
    terms = _TERMS[group_score] if kept < groups else 0
    rule = score == "sigmoid", bool(bias), terms, normalize
    name = f"choose_experts<{logits.dtype.ctype}, {', '.join(str(int(n)) for n in rule)}>"
    p.launch(
        Kernel("moe/routing.cu", name),
        ceil_div(tokens * WARP, _THREADS),
        _THREADS,
        *(p.dense(logits), bias and p.dense(bias, float32), tokens, logits.shape[-1], k),
        *(i32(groups), i32(kept), number(scale, float32), ids, weights),
    )


def gradient(
    ops: Ops,
    grad_weights: Value,
    logits: Value,
    score: str,
    normalize: bool,
    scale: float,
    ids: Value,
    weights: Value,
) -> Any:
    """With t = grad * weights, a chosen log score gets t, less its share of sum(t) where the scores
    are divided by a sum."""
    if score == "softmax" and not normalize:  # every logit is in the divisor
        terms = grad_weights * weights
        rest = ops.softmax(logits.to(float32), -1) * -ops.sum(terms, -1, True)
        return ops.scatter_add(rest, -1, ids, terms)
    term, values = "g * w", dict[str, Any](g=grad_weights, w=weights)
    if normalize:
        term = "w * (g - total / scale)"
        values |= {"total": ops.sum(grad_weights * weights, -1, True), "scale": scale}
    if score == "sigmoid":
        term, values["x"] = term + " * sigmoid(-x)", ops.gather(logits, -1, ids)
    return ops.scatter_add(filled(ops, logits, 0), -1, ids, ops.map(term, logits.dtype, **values))
