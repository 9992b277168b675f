"""The general path through autograd: one function that serves any op, under any transform."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from baracuda_core import Preference
from baracuda_core.api.front import Front
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning.flat import Flat, flatten
from baracuda_core.planning.gradients import Backward
from baracuda_torch import batching, missing_gradients

Tensors = tuple[torch.Tensor | None, ...]


class _Call:
    """What is not a tensor, handed past autograd."""

    results: Flat

    def __init__(
        self, front: Front, op: Op, arguments: Flat, prefer: Preference | None, saved: Saved
    ) -> None:
        self.front, self.op, self.arguments = front, op, arguments
        self.prefer, self.saved = prefer, saved


def _forward(call: _Call, *tensors: torch.Tensor) -> Tensors:
    values = call.arguments.filled(tensors)
    made = call.front.results(call.op, values, call.prefer, call.saved)
    results = flatten(call.op.results, made)
    call.results = results.emptied()
    return tuple(results.tensors)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    (call, *tensors), outputs = inputs, output
    op, ctx.call = call.op, call
    ctx.set_materialize_grads(False)
    if not op.differentiable:
        ctx.mark_non_differentiable(*outputs)
        ctx.outputs = len(outputs)
        return
    if op.entry.constants:
        owners = call.results.owners
        ctx.mark_non_differentiable(
            *(t for t, o in zip(outputs, owners) if o in op.entry.constants)
        )
    every = [*tensors, *outputs]
    specs = [call.front.spec(tensor) for tensor in every]
    ctx.rule = Backward(op, call.arguments, call.results, specs, ctx.needs_input_grad[1:])
    ctx.save_for_backward(*(every[i] for i in ctx.rule.keeps))
    if forward_ad._current_level >= 0:
        ctx.save_for_forward(*every)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _backward(ctx: Any, *grads: torch.Tensor | None) -> Tensors:
    call = ctx.call
    ops = call.front.namespace(call.prefer)
    found = ctx.rule(ops, ctx.saved_tensors, [None if g is None else ops.wrap(g) for g in grads])
    return None, *(grad and grad.data for grad in found)


def _tangents(ctx: Any, _: None, *tangents: torch.Tensor | None) -> Tensors:
    call = ctx.call
    if not call.op.differentiable:
        return (None,) * int(ctx.outputs)
    asked, ops = [t is not None for t in tangents], call.front.namespace(call.prefer)
    rule = Backward(call.op, call.arguments, call.results, ctx.rule.specs, asked)
    # PyTorch turns forward mode off here, which would hide these calls from an outer jvp.
    with forward_ad._set_fwd_grad_enabled(True):
        kept = [forward_ad.unpack_dual(ctx.saved_tensors[i]).primal for i in rule.keeps]
        wrapped = [None if t is None else ops.wrap(t) for t in tangents]
        found = rule.tangents(ops, kept, wrapped, rule.varying)
    outputs = ctx.saved_tensors[len(tangents) :]
    return tuple(
        tangent.data if tangent else torch.zeros_like(output) if varies else None
        for tangent, output, varies in zip(found, outputs, rule.varying)
    )


class BaracudaOp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensors:
        outputs = _forward(*inputs)
        _remember(ctx, inputs, outputs)
        return outputs

    backward = staticmethod(_backward)
    jvp = staticmethod(_tangents)


class TransformedOp(torch.autograd.Function):
    """The form that torch.func needs. Its `apply` binds a signature on each call, which is slow."""

    forward = staticmethod(_forward)
    setup_context = staticmethod(_remember)
    backward = staticmethod(_backward)
    jvp = staticmethod(_tangents)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], *inputs: Any) -> tuple[Tensors, int]:
        call, *tensors = inputs
        arguments = call.arguments._replace(tensors=tensors)
        results = batching.mapped_call(
            call.front, call.op, arguments, axes[1:], info.batch_size, call.prefer, call.saved
        )
        call.results = results.emptied()
        return tuple(results.tensors), 0


def apply(
    front: Front, op: Op, arguments: Flat, prefer: Preference | None, saved: Saved
) -> list[Any]:
    missing_gradients.refuse_recomputation(op, arguments)
    transformed = torch._C._are_functorch_transforms_active()
    if op.differentiable or transformed:
        call = _Call(front, op, arguments.emptied(), prefer, saved)
        function: Any = TransformedOp if transformed else BaracudaOp
        tensors = function.apply(call, *arguments.tensors)
        results = call.results.filled(tensors)
    else:
        with torch.no_grad(), forward_ad._set_fwd_grad_enabled(False):
            results = front.results(op, arguments.filled(arguments.tensors), prefer, saved)
    return missing_gradients.guarded(op, arguments, results)
