"""Speculative sampling (Leviathan, Kalman and Matias, 2023; Chen and others, 2023)."""

from math import prod
from typing import Any

import numpy as np

from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.sampling import sampler
from baracuda_core.families.sampling.batch import batch_of
from baracuda_core.ir.functions import cast


def infer(
    draft_probs: Spec, draft_tokens: Spec, target_probs: Spec, arguments: dict[str, Any]
) -> tuple[Spec, Spec]:
    drafts = batch_of("draft_probs", draft_probs)
    checks.shape((..., "length", "tokens"), draft_probs=draft_probs)
    batch, extended = drafts[:-1], (*drafts[:-1], drafts[-1] + 1)
    checks.shape(drafts, draft_tokens=draft_tokens)
    checks.shape((*extended, draft_probs.shape[-1]), target_probs=target_probs)
    checks.subscripts(draft_tokens=draft_tokens)
    checks.dtype(draft_probs.dtype, target_probs=target_probs)
    sampler.check_seeds(batch, arguments)
    return Spec(extended, dtypes.int64), Spec(batch, dtypes.int64)


def plan(
    p: Builder,
    draft_probs: Ref,
    draft_tokens: Ref,
    target_probs: Ref,
    arguments: dict[str, Any],
    tokens: Ref,
    accepted: Ref,
) -> None:
    *batch, length, n = draft_probs.shape
    rows, fault = prod(batch), p.bad_index("draft_tokens")

    def on_host(frame: Frame) -> None:
        given = {name: frame.value(value) for name, value in arguments.items()}
        proposed = given["draft_tokens"].reshape(rows, length).astype(np.int64)
        checks.host_indices(proposed, n, fault)
        drafts = cast(given["draft_probs"], dtypes.float64).reshape(rows, length, n)
        targets = cast(given["target_probs"], dtypes.float64).reshape(rows, length + 1, n)
        for row, (q, t, ids) in enumerate(zip(drafts, targets, proposed)):
            passes = [
                sampler.unit_uniform(given, row, i) * q[i, j] < t[i, j] for i, j in enumerate(ids)
            ]
            kept = [*passes, False].index(False)
            residual = np.maximum(t[kept] - q[kept], 0) if kept < length else t[kept]
            weights = residual if residual.any() else t[kept]
            usable = sampler.is_distribution(weights)
            token = (
                sampler.draw(weights, sampler.unit_uniform(given, row, length)) if usable else -1
            )
            made = [*ids[:kept], token, *[-1] * (length - kept)]
            frame.value(tokens).reshape(rows, length + 1)[row] = made
            frame.value(accepted).flat[row] = kept

    if p.on_host:
        p.callback(on_host)
        return
    spread = sampler.Spread.of(p, rows, target_probs)._replace(kept=0)
    spread.launch(
        p,
        f"speculate<{target_probs.dtype.ctype}, {spread.vec}, {spread.blocks}>",
        *(p.dense(draft_probs), p.dense(draft_tokens, dtypes.int64), p.dense(target_probs)),
        *map(i32, (length, n, spread.chunk)),
        *(sampler.rng(p, arguments), p.raising(fault), tokens, accepted),
    )
