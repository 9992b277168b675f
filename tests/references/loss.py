"""References and samples for the losses."""

import math

import torch
import torch.nn.functional as F

from conformance.samples import call, index


def _learns(*weights):
    """PyTorch's losses refuse such a weight, so it then multiplies their unweighted terms."""
    return any(weight is not None and weight.requires_grad for weight in weights)


def _reduced(losses, size_average, reduce, reduction, divisor=None):
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    if reduction == "mean":
        return losses.sum() / (losses.numel() if divisor is None else divisor)
    return losses.sum() if reduction == "sum" else losses


def soft_margin_loss(input, target, *options, **named):
    """PyTorch's has no gradient for the target, which enters only through the product."""
    if not target.requires_grad:
        return F.soft_margin_loss(input, target, *options, **named)
    return F.soft_margin_loss(input * target, torch.ones_like(input), *options, **named)


def _of_samples(weight, target, ignored):
    kept = target != ignored
    return weight.flatten()[target.long() * kept] * kept


def nll_loss(
    input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction="mean"
):
    if not _learns(weight):
        return F.nll_loss(input, target, weight, size_average, ignore_index, reduce, reduction)
    own = _of_samples(weight, target, ignore_index)
    losses = F.nll_loss(input, target, ignore_index=ignore_index, reduction="none")
    return _reduced(losses * own.view_as(losses), size_average, reduce, reduction, own.sum())


def cross_entropy(
    input,
    target,
    weight=None,
    size_average=None,
    ignore_index=-100,
    reduce=None,
    reduction="mean",
    label_smoothing=0.0,
):
    if not _learns(weight) or target.is_floating_point():
        options = size_average, ignore_index, reduce, reduction, label_smoothing
        return F.cross_entropy(input, target, weight, *options)
    kept = target != ignore_index
    soft = F.one_hot(target.long() * kept, weight.numel()).movedim(-1, int(input.ndim > 1))
    options = {"reduction": "none", "label_smoothing": label_smoothing}
    losses = F.cross_entropy(input, soft.to(input.dtype), weight, **options) * kept
    divisor = _of_samples(weight, target, ignore_index).sum()
    return _reduced(losses, size_average, reduce, reduction, divisor)


def multi_margin_loss(
    input, target, p=1, margin=1.0, weight=None, size_average=None, reduce=None, reduction="mean"
):
    if not _learns(weight):
        return F.multi_margin_loss(
            input, target, p, margin, weight, size_average, reduce, reduction
        )
    losses = F.multi_margin_loss(input, target, p, margin, reduction="none")
    return _reduced(losses * _of_samples(weight, target, -1), size_average, reduce, reduction)


def binary_cross_entropy(
    input, target, weight=None, size_average=None, reduce=None, reduction="mean"
):
    if not _learns(weight):
        return F.binary_cross_entropy(input, target, weight, size_average, reduce, reduction)
    losses = F.binary_cross_entropy(input, target, reduction="none") * weight
    return _reduced(losses, size_average, reduce, reduction)


def binary_cross_entropy_with_logits(
    input, target, weight=None, size_average=None, reduce=None, reduction="mean", pos_weight=None
):
    options = size_average, reduce, reduction
    if not _learns(weight, pos_weight):
        return F.binary_cross_entropy_with_logits(input, target, weight, *options, pos_weight)
    positive = target * F.logsigmoid(input) * (1 if pos_weight is None else pos_weight)
    losses = -positive - (1 - target) * F.logsigmoid(-input)
    return _reduced(losses if weight is None else losses * weight, *options)


def _logits(x, weight, bias, scale, cap, temperature=1.0, widen=True):
    z = F.linear(x, weight, bias)
    z = (z.float() if widen and z.itemsize == 2 else z) * scale
    return (cap * torch.tanh(z / cap) if cap else z) / temperature


def linear_cross_entropy(
    input,
    linear_weight,
    target,
    linear_bias=None,
    chunk_size=None,
    widen=False,
    logit_scale=1.0,
    softcap=None,
    z_loss=0.0,
    return_accuracy=False,
    **options,
):
    bias = None if linear_bias is None else linear_bias.flatten()
    z = _logits(input, linear_weight.flatten(0, -2), bias, logit_scale, softcap, widen=widen)
    z, axis = z.unflatten(-1, linear_weight.shape[:-1]), input.ndim - 1
    ignored = options.pop("ignore_index", None)
    ignored, reduction = -100 if ignored is None else ignored, options.get("reduction", "mean")
    loss = cross_entropy(z, target, ignore_index=ignored, **options)
    if z_loss:
        squares, weight = z_loss * z.logsumexp(axis).square(), options.get("weight")
        shares = torch.ones_like(squares) if target.is_floating_point() else target != ignored
        if weight is not None and not target.is_floating_point():
            shares = _of_samples(weight, target, ignored)
        loss = loss + _reduced(squares * shares, None, None, reduction, shares.sum())
    if not return_accuracy:
        return loss
    kept = target != ignored
    hits = ((z.argmax(axis) == target) & kept).to(torch.promote_types(z.dtype, torch.float32))
    return loss, hits if reduction == "none" else hits.sum() / kept.sum().clamp_min(1)


def linear_log_probs(
    input,
    linear_weight,
    target,
    linear_bias=None,
    temperature=1.0,
    logit_scale=1.0,
    softcap=None,
    ignore_index=-100,
    chunk_size=None,
):
    z = _logits(input, linear_weight, linear_bias, logit_scale, softcap, temperature)
    log_p, kept = z.log_softmax(-1), target.long() != ignore_index
    picked = log_p.gather(-1, (target.long() * kept)[..., None])[..., 0]
    entropy = -(log_p.exp() * log_p.masked_fill(log_p.isneginf(), 0)).sum(-1)
    return picked.where(kept, 0), entropy.where(kept, 0)


def linear_kl_div(
    input,
    linear_weight,
    teacher_input,
    teacher_weight,
    linear_bias=None,
    teacher_bias=None,
    mask=None,
    labels=None,
    beta=0.0,
    temperature=1.0,
    reduction="mean",
    logit_scale=1.0,
    softcap=None,
    teacher_logit_scale=1.0,
    teacher_softcap=None,
    ignore_index=-100,
    chunk_size=None,
    widen=False,
):
    student = input, linear_weight, linear_bias, logit_scale, softcap
    teacher = teacher_input, teacher_weight, teacher_bias, teacher_logit_scale, teacher_softcap
    log_q, log_p = (
        _logits(*head, temperature, widen).log_softmax(-1) for head in (student, teacher)
    )

    def kl(a, b):
        return F.kl_div(b, a, reduction="none", log_target=True).sum(-1)

    if beta in (0, 1):
        losses = kl(log_q, log_p) if beta else kl(log_p, log_q)
    else:
        log_m = torch.logaddexp(log_p + math.log(beta), log_q + math.log1p(-beta))
        losses = beta * kl(log_p, log_m) + (1 - beta) * kl(log_q, log_m)
    kept = torch.ones_like(losses, dtype=torch.bool) if mask is None else mask != 0
    kept = kept if labels is None else kept & (labels != ignore_index)
    return _reduced(losses.where(kept, 0), None, None, reduction, kept.sum().clamp_min(1))


def ctc_samples(t, dtype):
    def log_probs(*shape):
        return t(*shape, dtype=torch.float64).log_softmax(-1).to(dtype)

    def labels(classes, *shape):
        return index(classes - 1, *shape) + 1

    steps, lengths = torch.tensor([12, 9, 12, 5]), torch.tensor([5, 3, 0, 2])
    yield call(log_probs(12, 4, 6), labels(6, 4, 5), steps, lengths)
    yield call(log_probs(12, 4, 6), labels(6, 10), steps.int(), lengths.int(), reduction="none")
    yield call(log_probs(12, 2, 40), index(39, 2, 6), (12, 7), (4, 3), 39, "sum")
    yield call(log_probs(9, 4), labels(4, 3), torch.tensor(9), torch.tensor(3), reduction="none")
    yield call(log_probs(45, 1, 9), labels(9, 1, 34), [45], [34], reduction="sum")
    # No path spells the first target: too long, or too many repeats.
    for zero_infinity in (False, True):
        for first in (5, 3):
            ones = torch.ones(2, 5, dtype=torch.int64)
            yield call(log_probs(4, 2, 3), ones, [4, 4], [first, 2], 0, "none", zero_infinity)
