"""The four kernels that scaled_dot_product_attention chooses among. They differ in what they save.

Dropout stays PyTorch's, in both passes.
"""

from typing import Any

import torch
from torch import Tensor

from baracuda_torch.routing.calls import copied, decline_if, filled, gradients, results, translates

_OP, _ATEN = "scaled_dot_product_attention", "_scaled_dot_product"
_LSE_ROWS = 32  # to a multiple of which the efficient kernel pads its log-sum-exp


def _arguments(given: dict[str, Any]) -> dict[str, Any]:
    query, key = given["query"], given["key"]
    decline_if(given["dropout_p"] or given.get("return_debug_mask") or query.ndim != 4)
    # Where the lengths differ, the GPU kernels do not agree on the corner that the diagonal meets.
    decline_if(given["is_causal"] and query.is_cuda and query.shape[2] != key.shape[2])
    arguments = {name: given[name] for name in ("query", "key", "value", "is_causal", "scale")}
    mask = given.get("attn_mask", given.get("attn_bias"))
    return {**arguments, "attn_mask": mask, "enable_gqa": True}


def _attend(given: dict[str, Any], by_token: bool = False) -> tuple[Tensor, Tensor]:
    """The output lies as the query does, or token by token: callers take views of it."""
    output, lse = results(_OP, **_arguments(given))
    query = given["query"]
    if by_token or query.stride(1) < query.stride(2):
        batch, heads, tokens, size = output.shape
        output = copied(output.new_empty((batch, tokens, heads, size)).transpose(1, 2), output)
    return output, lse


def _unused(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.int64)


@translates(f"{_ATEN}_flash_attention_for_cpu")
def _on_cpu(**given: Any) -> Any:
    return _attend(given)


@translates(f"{_ATEN}_efficient_attention")
def _efficient(**given: Any) -> Any:
    output, lse = _attend(given, by_token=True)
    tokens = lse.shape[2]
    padded = filled(lse.new_empty((*lse.shape[:2], tokens + -tokens % _LSE_ROWS)), torch.inf)
    copied(padded[..., :tokens], lse)
    return output, padded, _unused(lse), _unused(lse)


def _sizes(given: dict[str, Any]) -> tuple[Any, ...]:
    return None, None, given["query"].shape[2], given["key"].shape[2]


@translates(f"{_ATEN}_flash_attention")
def _flash(**given: Any) -> Any:
    output, lse = _attend(given)
    state = _unused(lse, 2).view(torch.uint64), _unused(lse).view(torch.uint64)
    return output, lse, *_sizes(given), *state, output.new_empty(0)


@translates(f"{_ATEN}_cudnn_attention")
def _cudnn(**given: Any) -> Any:
    output, lse = _attend(given)
    return output, lse.unsqueeze(-1), *_sizes(given), _unused(lse), _unused(lse), None


@translates(
    f"{_ATEN}_flash_attention_for_cpu_backward",
    f"{_ATEN}_efficient_attention_backward",
    f"{_ATEN}_flash_attention_backward",
    f"{_ATEN}_cudnn_attention_backward",
)
def _backward(out: Tensor, logsumexp: Tensor, **given: Any) -> Any:
    arguments, grad = _arguments(given), given["grad_out" if "grad_out" in given else "grad_out_"]
    wanted = dict(
        zip(("query", "key", "value", "attn_mask"), given.get("grad_input_mask", [1] * 3))
    )
    known = {"output": out, "lse": logsumexp[:, :, : out.shape[2]]}
    return gradients(_OP, grad, wanted, known, **arguments)
