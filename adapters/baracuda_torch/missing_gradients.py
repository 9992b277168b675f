"""Arguments that have no gradient: a backward pass raises, but only if it needs one.

Each such argument gives a token, to which the results are tied. Autograd runs a token's node only
for an argument that was asked for, and a compiled backward pass raises when it runs.
"""

from collections.abc import Callable
from itertools import compress
from typing import Any

import torch
from torch.autograd import forward_ad

from baracuda_core.base.errors import UnsupportedError
from baracuda_core.catalog.op import Op
from baracuda_core.planning.flat import Flat, flatten
from baracuda_core.planning.gradients import advanced, missing_gradients, missing_in_written
from baracuda_torch.tensors import needs_gradient


@torch.library.custom_op("baracuda::refuse", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _refuse(reached: torch.Tensor, message: str) -> torch.Tensor:
    """A compiled backward pass hands an unused result zeros, whose gradient is known."""
    if reached.any():
        raise UnsupportedError(message)
    return torch.zeros_like(reached)


_refuse.register_fake(lambda reached, _: torch.empty_like(reached))
_refuse.register_vmap(lambda _, axes, *given: (_refuse(*given), axes[0]))


class _Token(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(argument: torch.Tensor, message: str) -> torch.Tensor:
        return argument.new_empty((), dtype=torch.float32)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        argument, ctx.message = inputs
        ctx.shape, ctx.dtype = argument.shape, argument.dtype

    @staticmethod
    def backward(ctx: Any, reached: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _refuse(reached, ctx.message).to(ctx.dtype).expand(ctx.shape), None

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> None:
        raise UnsupportedError(ctx.message)


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(tensor: torch.Tensor, mutated: bool, *tokens: torch.Tensor) -> torch.Tensor:
        return tensor if mutated else tensor.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        tensor, mutated, *tokens = inputs
        ctx.tokens = [(token.device, token.shape) for token in tokens]
        ctx.set_materialize_grads(False)
        if mutated:
            ctx.mark_dirty(tensor)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if grad is None:
            return (None,) * (2 + len(ctx.tokens))
        reached = grad.bool().any().float()
        return grad, None, *(reached.to(device).expand(shape) for device, shape in ctx.tokens)

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: Any) -> torch.Tensor:
        return tangent

    @staticmethod
    def vmap(_: Any, axes: Any, *inputs: Any) -> tuple[torch.Tensor, int | None]:
        """A generated rule would return a view of the tensor that is marked dirty."""
        return _tie(*inputs), axes[0]


_token: Callable[..., torch.Tensor] = _Token.apply
_tie: Callable[..., torch.Tensor] = _Tie.apply


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _is_parameter(tensor: torch.Tensor) -> bool:
    base = tensor if tensor._base is None else tensor._base
    return base.is_leaf and base.requires_grad


def _tied(tensors: list[Any], mutated: bool, arguments: Flat, missing: dict[int, str]) -> list[Any]:
    tokens = [_token(arguments.tensors[i], message) for i, message in missing.items() if tensors]
    return [_tie(tensor, mutated, *tokens) for tensor in tensors]


def refuse_recomputation(op: Op, arguments: Flat) -> None:
    """A call within a backward pass is activation checkpointing's second run of it."""
    if (names := advanced(op, arguments)) and torch._C._current_graph_task_id() != -1:
        raise UnsupportedError(
            f"{op.name}: the forward pass has overwritten '{min(names)}', so activation "
            "checkpointing cannot repeat the call; pass 'initial_state' instead"
        )


def guarded(op: Op, arguments: Flat, results: list[Any]) -> list[Any]:
    """`results`, and in place what the op wrote, tied to its arguments that have no gradient."""
    tensors, forward_mode = arguments.tensors, forward_ad._current_level >= 0
    stepped = {*op.entry.mutates} - {*op.entry.no_gradient}

    def moving(i: int) -> bool:
        # A step on a parameter starts a new history, as that of torch.optim does.
        if arguments.owners[i] in stepped and _is_parameter(tensors[i]):
            return False
        return needs_gradient(tensors[i]) or (forward_mode and _is_inexact(tensors[i]))

    if missing := missing_gradients(op, arguments, moving):
        made, outputs = flatten(op.results, results), {*op.entry.outputs} - {*op.entry.constants}
        varying = [o in outputs and _is_inexact(t) for o, t in zip(made.owners, made.tensors)]
        tied = iter(_tied([*compress(made.tensors, varying)], False, arguments, missing))
        results = made.filled([next(tied) if on else t for t, on in zip(made.tensors, varying)])
    if missing := missing_in_written(op, arguments, moving):
        mutated = op.mutated(dict(zip(op.names, arguments.template)))
        written = [
            t
            for owner, t in zip(arguments.owners, tensors)
            if owner in mutated and _is_inexact(t) and not (_is_parameter(t) or t.is_inference())
        ]
        for view in filter(torch.Tensor._is_view, written):
            # Autograd would refuse a write to a piece of `unbind`, and so fail the forward pass.
            torch._C._autograd._set_creation_meta(view, torch._C._autograd.CreationMeta.DEFAULT)
        _tied(written, True, arguments, missing)
    return results
