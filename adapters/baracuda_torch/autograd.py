"""One autograd function for every op."""

from typing import Any

import torch

from baracuda_core import Preference, UnsupportedError
from baracuda_core.catalog.op import Op
from baracuda_core.front import Front
from baracuda_core.planning.flat import Flat, flatten
from baracuda_core.planning.gradients import Backward


class _Call:
    """What is not a tensor, handed past autograd."""

    results: Flat

    def __init__(self, front: Front, op: Op, arguments: Flat, prefer: Preference | None) -> None:
        self.front, self.op, self.arguments, self.prefer = front, op, arguments, prefer


def _forward(call: _Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
    values = call.arguments.filled(tensors)
    results = flatten(call.op.results, call.front.results(call.op, values, call.prefer, True))
    call.results = results.emptied()
    return tuple(results.tensors)


def _remember(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[torch.Tensor, ...]) -> None:
    call, *tensors = inputs
    op, ctx.call = call.op, call
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(
        *(t for t, owner in zip(outputs, call.results.owners) if owner in op.entry.saved)
    )
    if op.differentiable:
        every = [*tensors, *outputs]
        specs = [call.front.spec(tensor) for tensor in every]
        ctx.rule = Backward(op, call.arguments, call.results, specs, ctx.needs_input_grad[1:])
        ctx.save_for_backward(*(every[i] for i in ctx.rule.keeps))


class BaracudaOp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[torch.Tensor, ...]:
        outputs = _forward(*inputs)
        _remember(ctx, inputs, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call = ctx.call
        if not call.op.differentiable:
            raise UnsupportedError(f"{call.op.entry.serves[0]}: it has no second derivative")
        ops = call.front.namespace(call.prefer)
        found = ctx.rule(
            ops, ctx.saved_tensors, [None if g is None else ops.wrap(g) for g in grads]
        )
        return None, *(grad and grad.data for grad in found)


class TransformedOp(torch.autograd.Function):
    """The form that torch.func needs. Its `apply` binds a signature on each call, which is slow."""

    generate_vmap_rule = True
    forward = staticmethod(_forward)
    setup_context = staticmethod(_remember)
    backward = staticmethod(BaracudaOp.backward)


def apply(front: Front, op: Op, arguments: Flat, prefer: Preference | None) -> list[Any]:
    if not op.differentiable and not op.entry.serves:
        with torch.no_grad():
            return front.results(op, arguments.filled(arguments.tensors), prefer, True)
    call = _Call(front, op, arguments.emptied(), prefer)
    transformed = torch._C._are_functorch_transforms_active()
    function: Any = TransformedOp if transformed else BaracudaOp
    tensors = function.apply(call, *arguments.tensors)
    return call.results.filled(tensors)
