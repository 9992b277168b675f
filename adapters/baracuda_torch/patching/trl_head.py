"""The head of a model under TRL's trainers.

They give the model a `forward` of their own, which hands the last hidden states and the head to
TRL's chunked log-probabilities. That model alone gets a copy of it that calls `linear_log_probs`.
"""

import inspect
from functools import update_wrapper
from math import log
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from baracuda_torch.patching.classes import is_patched, with_globals
from baracuda_torch.patching.logits import Projection
from baracuda_torch.patching.plain import Original, are_plain, is_unobserved

_FORWARD = "trl.trainer.utils", "add_fused_lm_head.<locals>._fused_forward"
_FUNCTION = "_ChunkedLogProbFunction"
# The arguments and the results of that function, in order. Another release's is left to itself.
_PARAMETERS = (
    "ctx hidden weight bias targets temperature chunk_size final_logit_softcapping logit_scale "
    "outputs support_ids score_ids vocab_size"
)
_RESULTS = "entropy", "log_sum_sq_probs", "mean_logits", "is_top1", "score_log_probs"


def _is_top1(head: Projection, targets: Tensor, log_probs: Tensor, entropy: Tensor) -> Tensor:
    """A probability above 1/2 is the greatest, and one below exp(-entropy) is not. Only the tokens
    between those bounds have their logits taken again."""
    found = log_probs > log(0.5)
    (rows,) = torch.nonzero(~found & (log_probs > -entropy - 1e-3), as_tuple=True)
    undecided = head.replace(hidden=head.hidden[rows])
    _, right = undecided.cross_entropy(targets[rows], reduction="none", return_accuracy=True)
    found[rows] = right > 0
    return found


def _mean(head: Projection) -> Tensor:
    """Of logits with no cap, which are linear in the head."""
    mean = (head.hidden * head.weight.mean(0, dtype=torch.float32)).sum(-1)
    return head.scale * (mean if head.bias is None else mean + head.bias.float().mean())


def _scores(
    hidden: Tensor,
    weight: Tensor,
    bias: Any,
    targets: Tensor,
    temperature: float,
    chunk_size: int,
    softcap: float | None,
    logit_scale: float,
    outputs: tuple[str, ...],
    support_ids: Tensor | None,
    score_ids: Tensor | None,
    vocab_size: int | None,
) -> tuple[Tensor | None, ...] | None:
    over_all = support_ids is None and score_ids is None and vocab_size in (None, len(weight))
    # DeepSpeed's ZeRO-3 would have to gather the head again for the backward pass.
    plain = are_plain(hidden, weight, bias, targets) and not hasattr(weight, "ds_id")
    if not (over_all and plain and logit_scale > 0) or (softcap and "mean_logits" in outputs):
        return None
    head = Projection.of(hidden, weight, bias).replace(scale=logit_scale)
    if softcap:
        head = head.replace(scale=logit_scale / softcap, cap=softcap)
    log_probs, entropy = head.log_probs(targets, temperature)
    found = {"entropy": entropy.float()}
    with torch.no_grad():
        if "is_top1" in outputs:
            found["is_top1"] = _is_top1(head, targets, log_probs, entropy)
        if "mean_logits" in outputs:
            found["mean_logits"] = _mean(head).float() / temperature
        if "log_sum_sq_probs" in outputs:  # logsumexp(2z) - 2 logsumexp(z)
            halved, _ = head.log_probs(targets, temperature / 2)
            found["log_sum_sq_probs"] = (2 * log_probs - halved).float()
    return log_probs.float(), *(found[name] if name in outputs else None for name in _RESULTS)


def rerouted(method: Any) -> MethodType | None:
    """None unless `method` is the `forward` that TRL gives a model."""
    own = getattr(method, "__func__", None)
    if not isinstance(own, FunctionType):
        return None
    if (scope := own.__globals__) is globals():  # from an earlier patch
        return MethodType(own, method.__self__)
    if (scope.get("__name__"), own.__code__.co_qualname) != _FORWARD or _FUNCTION not in scope:
        return None
    theirs = scope[_FUNCTION]
    if list(inspect.signature(theirs.forward).parameters) != _PARAMETERS.split():
        return None
    original = Original(theirs, "forward")

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def apply(*args: Any) -> Any:
        fuses = scope[_FUNCTION] is theirs and original.is_in_place() and is_unobserved()
        return (fuses and _scores(*args)) or scope[_FUNCTION].apply(*args)

    ours = with_globals(own, **{_FUNCTION: SimpleNamespace(apply=apply)})

    def forward(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (ours if is_patched(model) else own)(model, *args, **kwargs)

    return MethodType(update_wrapper(forward, own), method.__self__)


def set_attribute(model: Any, name: str, value: Any) -> bool | None:
    """The fused form of `__setattr__`."""
    if name != "forward" or not (ours := rerouted(value)):
        return None
    vars(model)[name] = ours
    return True
