"""aten's losses that pass more than the loss from one pass to the other."""

from math import inf
from typing import Any

from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    INPUT,
    REDUCTIONS,
    decline_if,
    filled,
    gradients,
    results,
    translates,
)


@translates("nll_loss_forward", "nll_loss2d_forward")
def _nll_loss(ops: Ops, self: Value, reduction: int, **options: Any) -> tuple[Value, Value]:
    """The second result is the weight of all targets, of which only the mean has any use."""
    loss, divisor, *_ = results(ops, "nll_loss", self, reduction=REDUCTIONS[reduction], **options)
    return loss, filled(self, ()) if divisor is None else divisor.to(self.dtype)


@translates("nll_loss_backward", "nll_loss2d_backward")
def _nll_loss_backward(
    ops: Ops, grad_output: Value, self: Value, reduction: int, total_weight: Value, **options: Any
) -> Any:
    known, options["reduction"] = {"divisor": total_weight}, REDUCTIONS[reduction]
    return gradients("nll_loss", grad_output, INPUT, known, self, **options)[0]


@translates("multilabel_margin_loss_forward")
def _multilabel_margin(ops: Ops, self: Value, target: Value, reduction: int) -> Any:
    """The second result marks the classes that each row lists before its first negative."""
    loss = ops.multilabel_margin_loss(self, target, reduction=REDUCTIONS[reduction])
    decline_if(not target.ndim)
    listed = ops.eq(ops.cumsum(ops.lt(target, 0), -1), 0)
    counts = ops.scatter_add(
        filled(target, target.shape), -1, ops.where(listed, target, 0), listed.to(target.dtype)
    )
    return loss, ops.gt(counts, 0).to(self.dtype)


@translates("multilabel_margin_loss_backward")
def _multilabel_margin_backward(
    ops: Ops, grad_output: Value, self: Value, target: Value, reduction: int, is_target: Value
) -> Any:
    options = {"target": target, "reduction": REDUCTIONS[reduction]}
    return gradients("multilabel_margin_loss", grad_output, INPUT, {}, self, **options)[0]


@translates("_ctc_loss")
def _ctc(ops: Ops, zero_infinity: bool, **given: Any) -> Any:
    """aten's caller zeroes the infinite losses. The second result is log alpha."""
    decline_if(given["log_probs"].ndim != 3)
    losses, _, paths, *_ = results(ops, "ctc_loss", reduction="none", **given)
    states = 2 * max(given["target_lengths"], default=0) + 1
    alpha = paths.narrow(0, 0, 1).squeeze(0).to(losses.dtype)
    return losses, ops.pad(alpha, (0, states - alpha.shape[2]), value=-inf)


@translates("_ctc_loss_backward", "_ctc_loss_backward.Tensor")
def _ctc_backward(
    ops: Ops, grad: Value, neg_log_likelihood: Value, log_alpha: Value, **given: Any
) -> Any:
    return gradients("ctc_loss", grad, {"log_probs": True}, {}, reduction="none", **given)[0]
