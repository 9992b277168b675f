"""The four kernels that scaled_dot_product_attention chooses among. They differ in what they save.

Dropout stays PyTorch's, in both passes.
"""

from math import inf
from typing import Any

from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    decline_if,
    filled,
    gradients,
    in_order,
    results,
    translates,
)

_OP, _ATEN = "scaled_dot_product_attention", "_scaled_dot_product"
_LSE_ROWS = 32  # to a multiple of which the efficient kernel pads its log-sum-exp


def _arguments(given: dict[str, Any]) -> dict[str, Any]:
    query, key = given["query"], given["key"]
    decline_if(given["dropout_p"] or given.get("return_debug_mask") or query.ndim != 4)
    # Where the lengths differ, the GPU kernels do not agree on the corner that the diagonal meets.
    decline_if(given["is_causal"] and query.device != "cpu" and query.shape[2] != key.shape[2])
    arguments = {name: given[name] for name in ("query", "key", "value", "is_causal", "scale")}
    mask = given.get("attn_mask", given.get("attn_bias"))
    return {**arguments, "attn_mask": mask, "enable_gqa": True}


def _attend(ops: Ops, given: dict[str, Any], by_token: bool = False) -> tuple[Value, Value]:
    """The output lies as the query does, or token by token: callers take views of it."""
    output, lse = results(ops, _OP, **_arguments(given))
    strides = given["query"].strides
    return in_order(output, (0, 2, 1, 3)) if by_token or strides[1] < strides[2] else output, lse


def _unused(like: Value, *shape: int, dtype: str = "int64") -> Value:
    return filled(like, shape, 0, dtype)


@translates(f"{_ATEN}_flash_attention_for_cpu")
def _on_cpu(ops: Ops, **given: Any) -> Any:
    return _attend(ops, given)


@translates(f"{_ATEN}_efficient_attention")
def _efficient(ops: Ops, **given: Any) -> Any:
    output, lse = _attend(ops, given, by_token=True)
    padded = ops.pad(lse, (0, -lse.shape[2] % _LSE_ROWS), value=inf)
    return output, padded, _unused(lse), _unused(lse)


def _sizes(given: dict[str, Any]) -> tuple[Any, ...]:
    return None, None, given["query"].shape[2], given["key"].shape[2]


@translates(f"{_ATEN}_flash_attention")
def _flash(ops: Ops, **given: Any) -> Any:
    output, lse = _attend(ops, given)
    state = _unused(lse, 2, dtype="uint64"), _unused(lse, dtype="uint64")
    return output, lse, *_sizes(given), *state, filled(output, [0])


@translates(f"{_ATEN}_cudnn_attention")
def _cudnn(ops: Ops, **given: Any) -> Any:
    output, lse = _attend(ops, given)
    return output, lse.unsqueeze(-1), *_sizes(given), _unused(lse), _unused(lse), None


@translates(
    f"{_ATEN}_flash_attention_for_cpu_backward",
    f"{_ATEN}_efficient_attention_backward",
    f"{_ATEN}_flash_attention_backward",
    f"{_ATEN}_cudnn_attention_backward",
)
def _backward(ops: Ops, out: Value, logsumexp: Value, **given: Any) -> Any:
    arguments, grad = _arguments(given), given["grad_out" if "grad_out" in given else "grad_out_"]
    wanted = dict(
        zip(("query", "key", "value", "attn_mask"), given.get("grad_input_mask", [1] * 3))
    )
    known = {"output": out, "lse": logsumexp.narrow(2, 0, out.shape[2])}
    return gradients(_OP, grad, wanted, known, **arguments)
