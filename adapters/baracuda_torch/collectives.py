"""The collectives of a torch.distributed process group."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.autograd.function import once_differentiable
from torch.distributed.device_mesh import DeviceMesh

from baracuda_core.api.front import FrontOps
from baracuda_core.base.errors import ArgumentTypeError, require
from baracuda_core.base.value import Value
from baracuda_core.families.parallel.collectives import Collectives, Step, Values


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ops: FrontOps, forward: Step, backward: Step, *inputs: Any) -> Any:
        result, *kept = forward(*map(ops.wrap, inputs))
        ctx.ops, ctx.rule = ops, backward
        ctx.save_for_backward(*(value.data for value in kept))
        return result.data

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        found = ctx.rule(*map(ctx.ops.wrap, (grad, *ctx.saved_tensors)))
        return None, None, None, *(value.data for value in found)


class ProcessGroup(Collectives):
    def __init__(self, group: Any, ops: FrontOps) -> None:
        if isinstance(group, DeviceMesh):
            require(group.ndim == 1, "'group' is a mesh of several axes; pass mesh[name]")
            group = group.get_group()
        if not isinstance(group, dist.ProcessGroup):
            raise ArgumentTypeError(
                f"'group' must be a process group or a mesh that this rank is in, not {group!r}"
            )
        self.group, self.ops, self.rank, self.size = group, ops, group.rank(), group.size()

    def _empty_like(self, x: Value) -> torch.Tensor:
        empty: torch.Tensor = x.data.new_empty(x.shape)
        return empty

    def _all_reduce(self, x: Value) -> Values:
        """Of a copy: autograd may hand one gradient to several nodes."""
        total = self.ops.contiguous(self.ops.astype(x, x.dtype))
        dist.all_reduce(total.data, group=self.group)
        return [total]

    def shared(self, x: Value) -> Value:
        return self.with_gradient(lambda x: [x], self._all_reduce, x)

    def summed(self, x: Value) -> Value:
        return self.with_gradient(self._all_reduce, lambda grad: [grad], x)

    def gathered(self, x: Value) -> Value:
        width = x.shape[-1]

        def forward(x: Value) -> Values:
            parts = [self._empty_like(x) for _ in range(self.size)]
            dist.all_gather(parts, self.ops.contiguous(x).data, self.group)
            return [self.ops.cat([*map(self.ops.wrap, parts)], -1)]

        return self.with_gradient(forward, lambda g: [g.narrow(-1, self.rank * width, width)], x)

    def send(self, values: Values, destinations: Sequence[int]) -> Callable[[], Values]:
        """As an all-to-all, in which a rank may send to itself and none can be left out."""
        peers = destinations.index(self.rank), destinations[self.rank]
        received, pending = [self._empty_like(x) for x in values], []
        for x, target in zip(values, received):
            taken, given = ([x.size * (r == peer) for r in range(self.size)] for peer in peers)
            flat = target.view(-1), self.ops.contiguous(x).data.view(-1)
            pending.append(dist.all_to_all_single(*flat, taken, given, self.group, async_op=True))

        def receive() -> Values:
            for work in pending:
                work.wait()  # on NCCL it is the stream that waits
            return [self.ops.wrap(tensor) for tensor in received]

        return receive

    def branch(
        self, ranks: Collection[int], there: Step, elsewhere: Step, *values: Value
    ) -> Values:
        return (there if self.rank in ranks else elsewhere)(*values)

    def with_gradient(self, forward: Step, backward: Step, *inputs: Value) -> Value:
        function: Any = _WithGradient
        return self.ops.wrap(function.apply(self.ops, forward, backward, *(x.data for x in inputs)))
