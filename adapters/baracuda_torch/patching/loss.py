"""The head and the loss of a causal language model in training, with no logits in memory."""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad
from transformers.loss import loss_utils

import baracuda_torch as bt
from baracuda_torch.patching.classes import StandIn, uncast
from baracuda_torch.patching.logits import Projection, cast_alike
from baracuda_torch.patching.outputs import deferring_class
from baracuda_torch.patching.plain import Original, are_plain, is_plain_linear

_LOSS = Original(loss_utils, "ForCausalLMLoss")
_CALLED = Original(loss_utils, "fixed_cross_entropy"), Original(F, "cross_entropy")


class _Head:
    """In the place of a model's `lm_head` and `loss_function`, for one call."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def project(self, hidden: Tensor) -> Any:
        head, kind = self.model.lm_head, hidden.device.type
        if not (is_plain_linear(head) and are_plain(hidden)):
            return head(hidden)
        if torch.is_autocast_enabled(kind) and hidden.dtype != torch.float64:
            hidden = hidden.to(torch.get_autocast_dtype(kind))
        elif hidden.dtype != head.weight.dtype:
            return head(hidden)  # which raises
        return Projection(hidden, head)

    def loss(self, logits: Any, labels: Tensor, vocab_size: int, **options: Any) -> Any:
        if isinstance(logits, Projection):
            return _loss(logits, labels, **options)
        return self.model.loss_function(logits, labels, vocab_size, **options)


def _loss(
    projection: Projection,
    labels: Tensor,
    /,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Any:
    hidden, weight, bias = cast_alike(*projection.operands)
    if shift_labels is None:  # each token predicts the next
        shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
    with uncast(hidden):
        loss = bt.linear_cross_entropy(
            hidden.flatten(0, -2),
            weight,
            shift_labels.flatten().to(hidden.device),
            linear_bias=bias,
            reduction="mean" if num_items_in_batch is None else "sum",
            ignore_index=ignore_index,
            widen=True,
        ).float()
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


def _fuses(model: Any, given: dict[str, Any]) -> bool:
    kept, as_dict = given.get("logits_to_keep", 0), given.get("return_dict")
    router = "output_router_logits"
    return (
        model.training
        and given.get("labels") is not None
        and are_plain(given["labels"], given.get("shift_labels"))
        and isinstance(kept, int)
        and kept == 0
        and (model.config.return_dict if as_dict is None else as_dict)
        and not (given.get(router) or getattr(model.config, router, False))
        and _LOSS.is_same(model.loss_function)
        and all(original.is_in_place() for original in _CALLED)
        # Lazy logits could not cross the boundary of a transform.
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def methods(cls: Any) -> dict[str, Any]:
    signature = inspect.signature(cls.forward)
    names, deferring = list(signature.parameters)[1:], deferring_class(signature.return_annotation)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not _fuses(self, {**dict(zip(names, args)), **kwargs}):
            return None
        head = _Head(self)
        model = StandIn(self, lm_head=head.project, loss_function=head.loss)
        output = cls.forward(model, *args, **kwargs)
        if not isinstance(projection := output.logits, Projection):
            return output
        projection.freeze(awaits_float=hasattr(self, "_original_forward"))
        if torch.compiler.is_dynamo_compiling():
            return deferring(**output)
        output.logits = projection.logits()
        return output

    return {"forward": forward}
