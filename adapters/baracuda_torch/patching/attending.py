"""`attn_implementation="baracuda"`: what a model's eager attention computes, by our ops."""

import sys
from functools import cache
from inspect import unwrap
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.integrations import sdpa_attention

import baracuda_torch as bt
from baracuda_core.base.errors import UnsupportedError
from baracuda_torch.patching import masks, sources
from baracuda_torch.patching.masks import Rule
from baracuda_torch.patching.plain import Original, are_plain, is_unobserved

_KEYWORDS = {"scaling", "dropout", "softcap", "s_aux", "position_bias"}
_WIDEST_HEAD, _WIDEST_DECODED_BYTES = 512, 512
_SDPA = Original(F, "scaled_dot_product_attention")
_SDPA_FORWARD = Original(sdpa_attention, "sdpa_attention_forward")
NAMES_KERNELS = "its code gives other arguments to any attention but 'eager' and 'sdpa'"


class Caller(NamedTuple):
    """A class that calls transformers' AttentionInterface."""

    home: str
    eager: str | None  # the name of its own attention function there
    foreign: tuple[str, ...]  # the keywords which that function reads, and we do not
    names_kernels: bool


@cache
def caller(cls: type) -> Caller | None:
    methods = [*sources.methods_of(cls)]
    for method in methods:
        names, scope = method.__code__.co_names, method.__globals__
        if "ALL_ATTENTION_FUNCTIONS" in names:
            eager = next((n for n in names if "eager" in n and callable(scope.get(n))), None)
            read = set()
            if eager:
                function = unwrap(scope[eager])
                strings = (x for x in sources.constants(function) if isinstance(x, str))
                read = {*sources.parameters(function)[5:], *strings}
            names_kernels = any("sdpa" in sources.constants(each) for each in methods)
            return Caller(scope["__name__"], eager, tuple(read - _KEYWORDS), names_kernels)
    return None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _facts(cls: type) -> tuple[Any, ...]:
    return tuple(caller(cls) or Caller("", None, (), False))


def _wants_weights(options: dict[str, Any]) -> bool:
    """Not every model passes the keyword down to the modules whose outputs it records."""
    if options.get("output_attentions"):
        return True
    capturing = sys.modules.get("transformers.utils.output_capturing")
    if capturing is None:
        return False
    collector = capturing._active_collector
    if torch.compiler.is_dynamo_compiling() and not collector.compiling:
        return False
    return any("attentions" in name for name in collector.get() or ())


def _seen(rule: Rule, query: Tensor, key: Tensor) -> Tensor:
    return rule.dense(query.shape[0], query.shape[2], key.shape[2], query.device)


def _given(options: dict[str, Any], *names: str) -> bool:
    return any(options.get(name) is not None for name in names)


def _boundaries(module: Any, causal: bool, options: dict[str, Any]) -> Tensor | None:
    """The keyword is of the text, but reaches image encoders too."""
    found: Tensor | None = options.get("cu_seq_lens_q")
    if found is None or causal or hasattr(getattr(module, "config", None), "vocab_size"):
        return found
    return None


def _ours(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, boundaries: Tensor | None, options: dict[str, Any]
) -> Any:
    """`mask` is a Rule or a tensor. The result is [batch, length, heads, size]."""
    cap, dropout = options.get("softcap") or 0.0, options.get("dropout") or 0.0
    common = {"scale": options.get("scaling"), "sinks": options.get("s_aux")}
    bias = options.get("position_bias")
    batch, _, length, _ = q.shape
    window, lengths = masks.ALL, None
    if isinstance(mask, Rule):
        rule, is_plain = mask, not dropout and bias is None
        if boundaries is not None and rule.window and rule.padding is None and is_plain and not cap:
            longest = options.get("max_length_q")
            longest = batch * length if longest is None or torch.is_tensor(longest) else longest
            tokens = [x.transpose(1, 2).flatten(0, 1) for x in (q, k, v)]
            given = *tokens, boundaries, boundaries, longest, longest
            output = bt.varlen_attn(*given, window_size=rule.window, enable_gqa=True, **common)
            return output.unflatten(0, (batch, length))
        if rule.window and rule.is_window and is_plain and _is_decoding(q, k, v):
            given = q.transpose(1, 2), k, v, rule.lengths
            return bt.decode_attention(*given, window=rule.window[0], softcap=cap, **common)
        if rule.window and not rule.packed:
            window, lengths, mask = rule.window, rule.lengths, rule.padding
        elif is_plain:
            capped = (lambda score, b, h, i, j: cap * torch.tanh(score / cap)) if cap else None
            return bt.flex_attention(q, k, v, capped, rule.sees, **common)[0].transpose(1, 2)
        else:
            mask = _seen(rule, q, k)
    if bias is not None and mask is not None:
        bias = torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else mask + bias
    rest = {"mask": mask if bias is None else bias, "lengths": lengths, "dropout_p": dropout}
    output, _ = bt.flash_attention(q, k, v, window=window, softcap=cap, **rest, **common)
    return output.transpose(1, 2)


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
) -> tuple[Tensor, Tensor | None]:
    """For transformers' AttentionInterface. The mask has the last word on windows and causality,
    as in eager attention. With none, `is_causal` has, as in sdpa."""
    home, eager, foreign, names_kernels = _facts(type(module))
    if names_kernels:
        raise UnsupportedError(f"{type(module).__name__} cannot use 'baracuda': {NAMES_KERNELS}")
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

    boundaries = None
    if isinstance(mask, Rule) and queries == keys:
        boundaries = _boundaries(module, causal, options)
    if boundaries is not None:
        mask = mask.within(boundaries, query.shape[0], queries)

    is_own = eager and (_wants_weights(options) or _given(options, *foreign))
    if not is_own and _is_for_our_ops(query, key, value):
        return _ours(query, key, value, mask, boundaries, options).contiguous(), None
    function = None
    if is_own or _given(options, "softcap", "s_aux", "position_bias"):
        if not eager:
            raise UnsupportedError(f"{type(module).__name__} has no eager attention for this call")
        function = getattr(sys.modules[home], eager)
    return _theirs(function, module, query, key, value, mask, options)
