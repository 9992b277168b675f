"""Attention on [batch, length, heads, size], which the kernels read and write in place."""

from math import inf
from typing import Any

from baracuda_core.api.traced import Traced
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.families import checks
from baracuda_jax.fusing import fuse
from baracuda_jax.nn.arguments import array, flags, floats, ops

_Band = tuple[int | None, int | None]  # how far before and after itself a query sees


def _in_four_axes(name: str, x: Any) -> Any:
    if (x := array(x)).ndim > 4:
        raise checks.bad_shape(name, x.value, "have at most 4 axes")
    return x.reshape(*[1] * (4 - x.ndim), *x.shape) if x.ndim < 4 else x


def _within(name: str, lengths: Any, batch: int, length: int) -> Any:
    """[batch, length]: the positions before each of `lengths`."""
    checks.indices(**{name: (lengths := array(lengths)).value})
    checks.shape((batch,), **{name: lengths.value})
    return ops.arange(length, dtype="int32") < lengths[:, None]


def _band(window: Any, is_causal: bool) -> _Band:
    sizes = window if isinstance(window, list | tuple) else (window, window)
    if len(sizes) != 2:
        raise ArgumentValueError(
            f"'local_window_size' is {window}; pass one size, or (left, right)"
        )
    left, right = sizes
    return left, min(right or 0, 0) if is_causal else right


def _by_rule(q: Any, k: Any, v: Any, scale: Any, band: _Band, bias: Any, masks: list[Any]) -> Any:
    """Each mask is read as it is, so that none is broadcast against another in memory."""

    def element(x: Any, *pair: Any) -> Any:
        return x[(*(0 if size == 1 else at for size, at in zip(x.shape, pair)),)]

    def biased(score: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        return score + element(bias, b, h, i, j)

    def sees(b: Any, h: Any, i: Any, j: Any) -> Any:
        seen = True
        for distance, most in zip((i - j, j - i), band):
            seen = seen if most is None else seen & (distance <= most)
        for mask in masks:
            seen = seen & element(mask, b, h, i, j)
        return seen

    return ops.flex_attention(q, k, v, None if bias is None else biased, sees, scale=scale)


@fuse
def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    scale: Any = None,
    is_causal: bool = False,
    query_seq_lengths: Any = None,
    key_value_seq_lengths: Any = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """softmax(query @ key.T * scale + bias) @ value, with no scores in memory.

    Keys and values may have fewer heads. `bias` and `mask` broadcast to [batch, heads, queries,
    keys], and query i stands at key i. A query that sees no key gives zeros. The residual is the
    log-sum-exp of the scores, and has no gradient. `implementation` has no effect.
    """
    if implementation not in (None, "xla", "cudnn"):
        raise ArgumentValueError(f"'implementation' is {implementation!r}; use 'xla' or 'cudnn'")
    leading, named = array(query).shape[:-1], {"query": query, "key": key, "value": value}
    q, k, v = (_in_four_axes(*pair) for pair in named.items())
    (batch, queries, heads, size), keys = q.shape, k.shape[1]
    checks.shape((batch, "keys", "heads", size), key=k.value)
    checks.shape((*k.shape[:3], "size"), value=v.value)
    checks.dtype(q.value.dtype, key=k.value, value=v.value)
    bias = None if bias is None else _in_four_axes("bias", floats(bias))
    masks = [] if mask is None else [_in_four_axes("mask", flags("mask", mask))]
    pairs = batch, heads, queries, keys
    checks.broadcasts(pairs, bias=None if bias is None else bias.value)
    checks.broadcasts(pairs, mask=masks[0].value if masks else None)
    if key_value_seq_lengths is not None:
        seen = _within("key_value_seq_lengths", key_value_seq_lengths, batch, keys)
        masks.append(seen[:, None, None])
    if isinstance(scale, Traced):
        q, scale = (q * scale).to(q), 1.0

    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    band, terms = _band(local_window_size, is_causal), masks if bias is None else [bias, *masks]
    # flash_attention has batch axes, but takes one mask and stands the last query at the last key.
    bounds = [most for most in band if most is not None]
    if len(terms) <= 1 and (not bounds or (queries == keys and min(bounds) >= 0)):
        window = [-1 if most is None else most for most in band]
        term = next(iter(terms), None)
        output, lse = ops.flash_attention(q, k, v, scale=scale, window=window, mask=term)
    else:
        output, lse = _by_rule(q, k, v, scale, band, bias, masks)
    output, lse = output.swapaxes(1, 2), lse.detach().swapaxes(1, 2)

    if query_seq_lengths is not None:
        kept = _within("query_seq_lengths", query_seq_lengths, batch, queries)[..., None]
        output, lse = ops.where(kept[..., None], output, 0), ops.where(kept, lse, -inf)
    if len(leading) < 3:
        output, lse = output.reshape(*leading, v.shape[-1]), lse.reshape(leading)
    return (output, lse.to(q)) if return_residual else output
