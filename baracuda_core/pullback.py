"""The second half of `vjp`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from baracuda_core.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.planning.gradients import Backward
from baracuda_core.planning.namespace import leaves

if TYPE_CHECKING:
    from baracuda_core.front import FrontOps


class Pullback:
    """Takes a cotangent for each floating-point output, and gives a gradient for each
    floating-point tensor that the op is differentiable in, in the order of its parameters."""

    def __init__(self, backward: Backward, kept: Sequence[Any], ops: "FrontOps") -> None:
        self._backward, self._kept, self._ops = backward, kept, ops

    def __call__(self, *cotangents: Any) -> tuple[Any, ...]:
        backward, ops, op = self._backward, self._ops, self._backward.op
        specs = backward.specs[len(backward.wanted) :]
        places = [
            i
            for i, (owner, spec) in enumerate(zip(backward.results.owners, specs))
            if owner in op.entry.outputs and spec.dtype.inexact
        ]
        given = list(leaves(cotangents))
        if len(given) != len(places):
            raise ArgumentTypeError(f"{op.name}: the pullback takes {len(places)} cotangent(s)")
        grads: list[Any] = [None] * len(specs)
        for i, cotangent in zip(places, map(ops.wrap, given)):
            if cotangent.shape != specs[i].shape:
                raise ArgumentValueError(
                    f"{op.name}: a cotangent has shape {cotangent.shape}, not {specs[i].shape}"
                )
            grads[i] = cotangent.to(specs[i].dtype)
        found = backward(ops, self._kept, grads)
        return tuple(
            (grad or ops.full(spec.shape, 0, dtype=spec.dtype, device=spec.device)).data
            for grad, spec, wanted in zip(found, backward.specs, backward.wanted)
            if wanted
        )
