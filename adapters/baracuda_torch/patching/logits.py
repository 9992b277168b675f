"""Logits as the head's operands: their loss needs no values, and those come at their first use."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import baracuda_torch as bt
from baracuda_core.base.errors import BaracudaError
from baracuda_torch.patching.classes import uncast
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


def _verify(operands: list[Any], checksums: list[Tensor]) -> None:
    pairs = zip(_checksums(operands), checksums)
    same = torch.stack([(now == then).all() for now, then in pairs]).all()
    compiling = torch.compiler.is_dynamo_compiling()
    if compiling or (same.is_cuda and torch.cuda.is_current_stream_capturing()):
        torch._assert_async(same, _STALE)  # a graph cannot read it back
    elif not same:
        raise StaleLogitsError(_STALE)


def _verified_linear(operands: list[Any], checksums: list[Tensor]) -> Any:
    if any(x is not None and x.numel() and not x.untyped_storage().nbytes() for x in operands):
        raise StaleLogitsError(_STALE)
    _verify(operands, checksums)
    return _linear(*operands)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, compute: Any, hidden: Tensor, weight: Tensor, bias: Any) -> Tensor:
        ctx.set_materialize_grads(False)  # DDP passes through here when the logits go unused
        ctx.save_for_backward(hidden, weight)
        shape = (*hidden.shape[:-1], len(weight))
        return LazyTensor.of(shape, hidden.dtype, hidden.device, compute)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None, None, None
        (hidden, weight), (_, *needs) = ctx.saved_tensors, ctx.needs_input_grad
        rows = grad.flatten(0, -2)
        return (
            None,
            _linear(grad, weight.T) if needs[0] else None,
            _linear(rows.T, hidden.flatten(0, -2).T) if needs[1] else None,
            bt.sum(rows, 0) if needs[2] else None,
        )


def _scaled(logits: Tensor, scale: float, cap: float | None) -> Tensor:
    return logits * scale if cap is None else torch.tanh(logits * scale) * cap


class Projection(NamedTuple):
    """z = scale * linear(hidden, weight, bias), or with a cap, cap * tanh(z), in `dtype`."""

    hidden: Tensor
    weight: Tensor
    bias: Any
    dtype: torch.dtype
    scale: float = 1.0
    cap: float | None = None

    def product(self) -> Any:
        return _linear(self.hidden, self.weight, self.bias)

    def cross_entropy(self, target: Tensor, **options: Any) -> Any:
        """Float32 for 16-bit floats."""
        hidden, weight, bias = _cast_alike(self.hidden, self.weight, self.bias)
        scaling = {"logit_scale": self.scale * (self.cap or 1.0), "softcap": self.cap}
        with uncast(hidden):
            return bt.linear_cross_entropy(
                hidden, weight, target, linear_bias=bias, widen=True, **scaling, **options
            )


class Promise:
    """The logits in a model's output, which have not been computed. torch.compile can trace it."""

    def __init__(self, projection: Projection, is_sharded: bool, awaits_float: bool) -> None:
        """`awaits_float` says that accelerate's mixed precision is about to walk the output and
        call `float`."""
        hidden, weight, bias, self.dtype, self.scale, self.cap = projection
        self.operands, self.records = [hidden, weight, bias], torch.is_grad_enabled()
        self.kept = list(self.operands)
        if is_sharded:  # FSDP frees the gathered parameters
            self.kept[1:] = [x if x is None else x.detach().clone() for x in (weight, bias)]
        self.checksums, self.awaits_float = _checksums(self.kept), awaits_float

    def float(self) -> "Promise":
        self.dtype, self.awaits_float = torch.float32, False
        return self

    def logits(self) -> Any:
        is_scaled = self.scale != 1 or self.cap is not None
        if torch.compiler.is_dynamo_compiling():
            _verify(self.kept, self.checksums)
            with torch.set_grad_enabled(self.records):
                logits = _linear(*self.operands).to(self.dtype)
                return _scaled(logits, self.scale, self.cap) if is_scaled else logits
        values = [x if x is None else x.detach() for x in self.kept]
        compute = partial(_verified_linear, values, self.checksums)
        with torch.inference_mode(False), torch.set_grad_enabled(self.records):
            lazy = _Project.apply(compute, *self.operands).to(self.dtype)  # type: ignore[no-untyped-call]
            return (
                lazy.later(partial(_scaled, scale=self.scale, cap=self.cap)) if is_scaled else lazy
            )
