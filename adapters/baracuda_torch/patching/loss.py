"""The head and the loss of a causal language model in training, with no logits in memory."""

import inspect
from typing import Any

from torch import Tensor, nn

import baracuda_torch as bt
from baracuda_torch.patching.classes import is_plain_linear, with_signature


def _loss(
    head: nn.Linear,
    hidden: Tensor,
    labels: Tensor,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Any:
    if shift_labels is None:  # each token predicts the next
        shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    loss = bt.linear_cross_entropy(
        hidden.flatten(0, -2),
        head.weight,
        shift_labels.flatten().to(hidden.device),
        linear_bias=head.bias,
        reduction="mean" if num_items_in_batch is None else "sum",
        ignore_index=ignore_index,
        widen=True,
    )
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


def methods(cls: Any) -> dict[str, Any]:
    from transformers.loss.loss_utils import ForCausalLMLoss

    names = list(inspect.signature(cls.forward).parameters)[1:]
    output_class = inspect.signature(cls.forward).return_annotation

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(**dict(zip(names, args)), **kwargs)
        labels, kept = given.pop("labels", None), given.pop("logits_to_keep", 0)
        as_dict = given.pop("return_dict", None)
        fuses = (
            self.training
            and labels is not None
            and isinstance(kept, int)
            and kept == 0
            and (self.config.return_dict if as_dict is None else as_dict)
            and self.loss_function is ForCausalLMLoss
            and is_plain_linear(self.lm_head)
            and not given.get("output_router_logits", _adds_router_loss(self))
        )
        if not fuses:
            return cls.forward(self, *args, **kwargs)
        outputs = dict(self.model(**given, return_dict=True))
        loss = _loss(self.lm_head, outputs.pop("last_hidden_state"), labels, **given)
        return output_class(loss=loss, **outputs)

    return {"forward": with_signature(cls.forward, forward)}


def _adds_router_loss(model: Any) -> bool:
    return bool(getattr(model.config, "output_router_logits", False))
