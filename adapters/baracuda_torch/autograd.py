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


class BaracudaOp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        op, front = call.op, call.front
        results = flatten(
            op.results, front.results(op, call.arguments.filled(tensors), call.prefer, True)
        )
        call.results, ctx.call = results.emptied(), call
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(t for t, owner in zip(results.tensors, results.owners) if owner in op.entry.saved)
        )
        if op.differentiable:
            every = [*tensors, *results.tensors]
            specs = [front.spec(tensor) for tensor in every]
            ctx.rule = Backward(op, call.arguments, results, specs, ctx.needs_input_grad[1:])
            ctx.save_for_backward(*(every[i] for i in ctx.rule.keeps))
        return tuple(results.tensors)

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


def apply(front: Front, op: Op, arguments: Flat, prefer: Preference | None) -> list[Any]:
    if not op.differentiable and not op.entry.serves:
        with torch.no_grad():
            return front.results(op, arguments.filled(arguments.tensors), prefer, True)
    call = _Call(front, op, arguments.emptied(), prefer)
    tensors = BaracudaOp.apply(call, *arguments.tensors)  # type: ignore[no-untyped-call]
    return call.results.filled(tensors)
