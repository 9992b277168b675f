"""Logits as the head's operands: their loss needs no values, and those come at their first use."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import baracuda_torch as bt
from baracuda_core.base.errors import BaracudaError
from baracuda_torch.patching.classes import lowered, uncast
from baracuda_torch.patching.lazy import LazyTensor

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size
_STALE = (
    "the logits of a patched model are computed at their first use, but the parameters or the "
    "input of its head have changed since the forward pass. Use them, or call "
    "output.logits.detach(), before the optimizer steps"
)


class StaleLogitsError(BaracudaError, RuntimeError):
    """What the logits were to be computed from has changed."""


def _checksums(operands: Sequence[Tensor | None]) -> list[Tensor]:
    """The sums of the bits of each row and column. Fused optimizers, graph replays and edits of
    `.data` move no version counter."""
    matrices = [x.detach().reshape(-1, x.shape[-1]) for x in operands if x is not None]
    return [bt.sum(x.view(_INTEGERS[x.element_size()]), axis) for x in matrices for axis in (0, 1)]


def _cast_alike(hidden: Tensor, *parameters: Any) -> list[Any]:
    """To the dtype of `hidden`, which autocast chose in the forward pass."""
    return [hidden, *(x if x is None else x.to(hidden.dtype) for x in parameters)]


def _linear(*operands: Any) -> Any:
    with uncast(operands[0]):
        return bt.linear(*_cast_alike(*operands))


def _verify(operands: Sequence[Any], checksums: list[Tensor]) -> None:
    pairs = zip(_checksums(operands), checksums)
    same = torch.stack([(now == then).all() for now, then in pairs]).all()
    compiling = torch.compiler.is_dynamo_compiling()
    if compiling or (same.is_cuda and torch.cuda.is_current_stream_capturing()):
        torch._assert_async(same, _STALE)  # a graph cannot read it back
    elif not same:
        raise StaleLogitsError(_STALE)


class Projection(NamedTuple):
    """z = scale * linear(hidden, weight, bias), or with a cap, cap * tanh(z), in `dtype`."""

    hidden: Tensor
    weight: Tensor
    bias: Any
    dtype: torch.dtype
    scale: float = 1.0
    cap: float | None = None

    @staticmethod
    def of(hidden: Tensor, weight: Tensor, bias: Any) -> "Projection":
        hidden = lowered(hidden)
        return Projection(hidden, weight, bias, hidden.dtype)

    def replace(self, **changes: Any) -> "Projection":
        """PyTorch 2.11 cannot compile `_replace`."""
        return Projection(**{**dict(zip(self._fields, self)), **changes})

    def product(self) -> Any:
        return _linear(self.hidden, self.weight, self.bias)

    def logits(self) -> Any:
        z = self.product().to(self.dtype)
        z = z if self.scale == 1 else z * self.scale
        return z if self.cap is None else torch.tanh(z) * self.cap

    def cross_entropy(self, target: Tensor, **options: Any) -> Any:
        return self._reduced(bt.linear_cross_entropy, target, widen=True, **options)

    def log_probs(self, target: Tensor, temperature: float) -> Any:
        return self._reduced(bt.linear_log_probs, target, temperature=temperature)

    def _reduced(self, op: Any, target: Tensor, **options: Any) -> Any:
        hidden, weight, bias = _cast_alike(self.hidden, self.weight, self.bias)
        scaling = {"logit_scale": self.scale * (self.cap or 1.0), "softcap": self.cap}
        with uncast(hidden):
            return op(hidden, weight, target, linear_bias=bias, **scaling, **options)


def _verified_logits(projection: Projection, checksums: list[Tensor]) -> Any:
    operands = projection[:3]
    if any(x is not None and x.numel() and not x.untyped_storage().nbytes() for x in operands):
        raise StaleLogitsError(_STALE)
    _verify(operands, checksums)
    return projection.logits()


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kept: Projection, checksums: list[Tensor], *operands: Any) -> Tensor:
        ctx.set_materialize_grads(False)  # DDP passes through here when the logits go unused
        ctx.save_for_backward(*operands)
        ctx.scaling = kept.dtype, kept.scale, kept.cap
        shape = (*kept.hidden.shape[:-1], len(kept.weight))
        compute = partial(_verified_logits, kept, checksums)
        return LazyTensor.of(shape, kept.dtype, kept.hidden.device, compute)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        if grad is None:
            return (None,) * 5
        (hidden, weight, bias), (dtype, scale, cap) = ctx.saved_tensors, ctx.scaling
        if cap is not None:  # tanh' = 1 - tanh^2
            tanh = Projection(hidden, weight, bias, dtype, scale, cap=1.0).logits()
            grad = grad * cap * (1 - tanh**2)
        grad = (grad if scale == 1 else grad * scale).to(hidden.dtype)
        rows, needs = grad.reshape(-1, len(weight)), ctx.needs_input_grad[2:]
        return (
            None,
            None,
            _linear(grad, weight.T) if needs[0] else None,
            _linear(rows.T, hidden.reshape(-1, weight.shape[1]).T) if needs[1] else None,
            bt.sum(rows, 0) if needs[2] else None,
        )


class Promise:
    """The logits in a model's output, which have not been computed. torch.compile can trace it."""

    def __init__(self, projection: Projection, is_sharded: bool, awaits_float: bool) -> None:
        """`awaits_float` says that accelerate's mixed precision is about to walk the output and
        call `float`."""
        hidden, weight, bias, self.dtype, self.scale, self.cap = projection
        self.operands, self.records = (hidden, weight, bias), torch.is_grad_enabled()
        self.kept: list[Any] = list(self.operands)
        if is_sharded:  # FSDP frees the gathered parameters
            self.kept[1:] = [x if x is None else x.detach().clone() for x in (weight, bias)]
        self.checksums, self.awaits_float = _checksums(self.kept), awaits_float

    def float(self) -> "Promise":
        self.dtype, self.awaits_float = torch.float32, False
        return self

    def logits(self) -> Any:
        scaling = self.dtype, self.scale, self.cap
        if torch.compiler.is_dynamo_compiling():
            _verify(self.kept, self.checksums)
            with torch.set_grad_enabled(self.records):
                return Projection(*self.operands, *scaling).logits()
        kept = Projection._make([*(x if x is None else x.detach() for x in self.kept), *scaling])
        with torch.inference_mode(False), torch.set_grad_enabled(self.records):
            return _Project.apply(kept, self.checksums, *self.operands)  # type: ignore[no-untyped-call]
