"""`attn_implementation="baracuda"`: what a model's eager attention computes, by our ops."""

import sys
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.integrations import sdpa_attention

import baracuda_torch as bt
from baracuda_core.base.errors import UnsupportedError
from baracuda_torch.patching import callers, masks
from baracuda_torch.patching.masks import Rule
from baracuda_torch.patching.plain import Original, are_plain, is_unobserved

_WIDEST_HEAD, _WIDEST_DECODED_BYTES = 512, 512
_SDPA = Original(F, "scaled_dot_product_attention")
_SDPA_FORWARD = Original(sdpa_attention, "sdpa_attention_forward")


def _seen(rule: Rule, query: Tensor, key: Tensor) -> Any:
    return rule.dense(query.shape[0], query.shape[2], key.shape[2], query.device)


def _given(options: dict[str, Any], *names: str) -> bool:
    return any(options.get(name) is not None for name in names)


def _extras(options: dict[str, Any]) -> tuple[float, float, Tensor | None, dict[str, Any]]:
    """The soft cap, the dropout, the bias, and the keywords that all of our ops take."""
    common = {"scale": options.get("scaling"), "sinks": options.get("s_aux")}
    cap, dropout = options.get("softcap") or 0.0, options.get("dropout") or 0.0
    return cap, dropout, options.get("position_bias"), common


def _packed(q: Tensor, k: Tensor, v: Tensor, rule: Rule, options: dict[str, Any]) -> Any:
    """None for a call that `varlen_attn` does not cover."""
    cap, dropout, bias, common = _extras(options)
    if cap or dropout or bias is not None or rule.padding is not None or not rule.window:
        return None
    batch, _, length, _ = q.shape
    boundaries, longest = options["cu_seq_lens_q"], options.get("max_length_q")
    if longest is None or isinstance(longest, Tensor):  # which would be read back
        longest = batch * length
    q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (q, k, v))
    given = q, k, v, boundaries, boundaries, longest, longest
    output = bt.varlen_attn(*given, window_size=rule.window, enable_gqa=True, **common)
    return output.unflatten(0, (batch, length))


def _ours(q: Tensor, k: Tensor, v: Tensor, mask: Any, options: dict[str, Any]) -> Any:
    """`mask` is a Rule or a tensor. The result is [batch, length, heads, size]."""
    cap, dropout, bias, common = _extras(options)
    window, lengths = masks.ALL, None
    if isinstance(mask, Rule):
        rule, is_plain = mask, not dropout and bias is None
        if rule.window and rule.is_window and is_plain and _is_decoding(q, k, v):
            given = q.transpose(1, 2), k, v, rule.lengths
            return bt.decode_attention(*given, window=rule.window[0], softcap=cap, **common)
        if rule.window and not rule.packed:
            window, lengths, mask = rule.window, rule.lengths, rule.padding
        elif is_plain:
            capped = (lambda score, b, h, i, j: cap * torch.tanh(score / cap)) if cap else None
            return bt.flex_attention(q, k, v, capped, rule.sees, **common)[0].transpose(1, 2)
        else:  # flex_attention has no dropout, and a bias is dense already
            mask = _seen(rule, q, k)
    if bias is not None and mask is not None:
        bias = torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else mask + bias
    common |= {"mask": mask if bias is None else bias, "lengths": lengths, "dropout_p": dropout}
    return bt.flash_attention(q, k, v, window=window, softcap=cap, **common)[0].transpose(1, 2)


def _is_decoding(q: Tensor, k: Tensor, v: Tensor) -> bool:
    fits = max(q.shape[3], v.shape[3]) * q.element_size() <= _WIDEST_DECODED_BYTES
    is_step = q.shape[2] == 1 and not torch.is_grad_enabled()
    return is_step and fits and q.dtype == k.dtype == v.dtype


def _is_for_our_ops(query: Tensor, key: Tensor, value: Tensor) -> bool:
    return (
        are_plain(query, key, value)
        and query.ndim == 4
        and query.shape[0] == key.shape[0]
        and max(query.shape[3], value.shape[3]) <= _WIDEST_HEAD
        and is_unobserved()
        and _SDPA.is_in_place()
        and _SDPA_FORWARD.is_same(_sdpa_forward())
    )


def _sdpa_forward() -> Any:
    return sys.modules["transformers.modeling_utils"].ALL_ATTENTION_FUNCTIONS["sdpa"]


def _theirs(
    function: Any, module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, options: dict[str, Any]
) -> Any:
    """By the model's eager `function` or, with None, by transformers' sdpa."""
    if isinstance(mask, Rule):
        is_triangle = mask.window == masks.CAUSAL and q.shape[-2] == k.shape[-2]
        if mask.is_window and (mask.window == masks.ALL or (is_triangle and not function)):
            mask, options = None, {**options, "is_causal": is_triangle}
        else:
            mask = _seen(mask, q, k)
    if function and mask is not None and mask.dtype == torch.bool:
        mask = masks.additive(mask, q.dtype)
    return (function or _sdpa_forward())(module, q, k, v, mask, **options)


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    **options: Any,
) -> Any:
    """For transformers' AttentionInterface. The mask has the last word on windows and causality,
    as in eager attention. With none, `is_causal` has, as in sdpa."""
    home, eager, foreign, names_kernels = callers.facts(type(module))
    if names_kernels:
        name = type(module).__name__
        raise UnsupportedError(f"{name} cannot use 'baracuda': {callers.NAMES_KERNELS}")
    if (causal := options.get("is_causal")) is None:
        causal = getattr(module, "is_causal", False)
    queries, keys = query.shape[-2], key.shape[-2]
    mask: Any
    if attention_mask is not None:
        mask = masks.rule_of(attention_mask, query, key) or attention_mask[..., :keys]
    elif causal and queries > 1:
        mask = masks.TRIANGLE if queries == keys else Rule(masks.TRIANGLE.sees, None)
    else:
        mask = masks.UNMASKED

    is_own = eager and (callers.wants_weights(options) or _given(options, *foreign))
    is_ours = not is_own and _is_for_our_ops(query, key, value)
    if _given(options, "cu_seq_lens_q") and isinstance(mask, Rule) and queries == keys:
        # The keyword is of the text, but reaches image encoders too.
        is_text = causal or hasattr(getattr(module, "config", None), "vocab_size")
        if is_text and is_ours and (y := _packed(query, key, value, mask, options)) is not None:
            return y, None
        mask = mask.within(options["cu_seq_lens_q"], query.shape[0], queries) if is_text else mask
    if is_ours:
        return _ours(query, key, value, mask, options).contiguous(), None
    function = None
    if is_own or _given(options, "softcap", "s_aux", "position_bias"):
        if not eager:
            raise UnsupportedError(f"{type(module).__name__} has no eager attention for this call")
        function = getattr(sys.modules[home], eager)
    return _theirs(function, module, query, key, value, mask, options)
