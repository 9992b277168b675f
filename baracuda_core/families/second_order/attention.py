"""The backward pass of dense attention, in plain ops. It holds every score in memory."""

from typing import Any

from baracuda_core.errors import UnsupportedError
from baracuda_core.families.attention.problem import UNBOUNDED, Options
from baracuda_core.value import Ops, Value

_WEIGHTS = """
ahead = j - i - (keys - queries if from_end else 0)
t = tanh(product * scale / cap) if capped else 0.0
score = cap * t if capped else product * scale
score = score if slopes is None else score - slopes * abs(ahead)
score = score if added is None else score + added
seen = j < keys and -left <= ahead <= right and score > -inf and (True if kept is None else kept)
p = exp(score - lse) if seen else 0
ds = p * (dp - delta)
p, ds, ds * scale * (1 - t * t)"""


def backward(
    ops: Ops,
    grad: Value,
    grad_lse: Value | None,
    output: Value,
    lse: Value,
    query: Value,
    key: Value,
    value: Value,
    arguments: dict[str, Any],
) -> list[Value | None]:
    options, wide = Options(*arguments["options"]), query.dtype.wide
    if options.drop_rate or options.tile or arguments["query_offsets"]:
        raise UnsupportedError("with dropout or packed sequences it has no second derivative")
    mask, slopes, lengths = (arguments[name] for name in ("mask", "slopes", "key_lengths"))
    (batch, heads, queries, size), (key_heads, keys) = query.shape, key.shape[1:3]
    group = heads // max(key_heads, 1)
    k, v = (ops.repeat_interleave(x.to(wide), group, 1) for x in (key, value))
    q, g = query.to(wide), grad.to(wide)
    delta = ops.sum(g * output, -1)
    is_flags = mask and mask.dtype.kind == "bool"
    p, ds, raw = ops.map(
        _WEIGHTS,
        [wide] * 3,
        product=q @ k.mT,
        dp=g @ v.mT,
        lse=lse.unsqueeze(-1),
        delta=(delta - grad_lse if grad_lse else delta).unsqueeze(-1),
        i=ops.arange(queries, device=query.device).unsqueeze(-1),
        j=ops.arange(keys, device=query.device),
        queries=queries,
        keys=ops.clamp(lengths, 0, keys).reshape(batch, 1, 1, 1) if lengths else keys,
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

    def of_key_heads(x: Value) -> Any:
        return ops.sum(x.reshape(batch, key_heads, group, *x.shape[2:]), 2).to(query.dtype)

    for_mask = ds.sum_to(mask.shape).to(mask.dtype) if arguments["for_mask"] else None
    return [(raw @ k).to(query.dtype), of_key_heads(raw.mT @ q), of_key_heads(p.mT @ g), for_mask]
