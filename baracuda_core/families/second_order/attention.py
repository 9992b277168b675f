"""The backward pass of dense attention, in plain ops. It holds every score in memory."""

from typing import Any

from baracuda_core.base.errors import UnsupportedError
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.attention.backward import unpacked
from baracuda_core.families.attention.problem import UNBOUNDED

_SCORES = """
ahead = j - i - (keys - queries if from_end else 0)
t = tanh(product * scale / cap) if capped else 0.0
score = cap * t if capped else product * scale
score = score if slopes is None else score - slopes * abs(ahead)
score = score if added is None else score + added
seen = j < keys and -left <= ahead <= right and score > -inf and (True if kept is None else kept)
score if seen else -inf, scale * (1 - t * t), cast(abs(ahead))"""
_WEIGHTS = """
p = 0 if mass == 0 else weight / mass
ds = p * (dp - delta)
p, ds, ds * slope"""


def backward(
    ops: Ops,
    grad: Value,
    grad_lse: Value | None,
    output: Value,
    lse: Value,
    query: Value,
    key: Value,
    value: Value,
    mass: Value | None,
    arguments: dict[str, Any],
) -> list[Value | None]:
    (problem, _), wide = unpacked(arguments), query.dtype.wide
    options = problem.options
    if options.drop_rate or arguments["query_offsets"]:
        raise UnsupportedError("with dropout or packed sequences it has no second derivative")
    mask, slopes, lengths = (arguments[name] for name in ("mask", "slopes", "key_lengths"))
    (batch, heads, queries, size), (key_heads, keys) = query.shape, key.shape[1:3]
    group = heads // max(key_heads, 1)
    k, v = (ops.repeat_interleave(x.to(wide), group, 1) for x in (key, value))
    q, g = query.to(wide), grad.to(wide)
    delta = ops.sum(g * output, -1)
    is_flags = mask and mask.dtype.kind == "bool"
    if options.tile:
        mask = mask.broadcast_to(problem.mask_shape())
        for axis, tile, length in zip((2, 3), options.tile, (queries, keys)):
            mask = ops.repeat_interleave(mask, tile, axis).narrow(axis, 0, length)
    scores, slope, distances = ops.map(
        _SCORES,
        [wide] * 3,
        product=q @ k.mT,
        i=ops.arange(queries, device=query.device).unsqueeze(-1),
        j=ops.arange(keys, device=query.device),
        queries=queries,
        keys=lengths.reshape(batch, 1, 1, 1) if lengths else keys,
        left=queries + keys if options.left == UNBOUNDED else options.left,
        right=queries + keys if options.right == UNBOUNDED else options.right,
        from_end=options.from_end,
        scale=max(size, 1) ** -0.5 if options.scale is None else options.scale,
        cap=options.softcap,
        capped=options.softcap > 0,
        slopes=slopes and slopes.reshape(*slopes.shape, 1, 1),
        added=None if is_flags else mask,
        kept=mask if is_flags else None,
    )
    # These scores may be rounded otherwise than the forward pass's, so they bring their own peak.
    offset = lse if mass or not keys else ops.amax(scores, -1)
    formula = "0 if score == -inf else exp(score - offset)"
    if sinks := problem.sinks:
        offset = ops.maximum(offset, sinks := sinks.to(wide).unsqueeze(-1))
    weights = ops.map(formula, wide, score=scores, offset=offset.unsqueeze(-1))
    total = ops.sum(weights, -1)
    total = total + ops.map(formula, wide, score=sinks, offset=offset) if sinks else total
    p, ds, raw = ops.map(
        _WEIGHTS,
        [wide] * 3,
        weight=weights,
        mass=(mass or total).unsqueeze(-1),
        dp=g @ v.mT,
        delta=(delta - grad_lse if grad_lse else delta).unsqueeze(-1),
        slope=slope,
    )

    def of_key_heads(x: Value) -> Any:
        return ops.sum(x.reshape(batch, key_heads, group, *x.shape[2:]), 2).to(query.dtype)

    found = [
        (raw @ k).to(query.dtype),
        of_key_heads(raw.mT @ q),
        of_key_heads(p.mT @ g),
        None,
        None,
    ]
    if arguments["for_mask"]:
        found[3] = ds.sum_to(mask.shape).to(mask.dtype)
    if arguments["for_slopes"]:
        found[4] = (-ops.sum(ds * distances, (2, 3))).sum_to(slopes.shape).to(slopes.dtype)
    return found
