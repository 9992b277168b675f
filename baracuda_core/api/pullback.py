"""The second half of `vjp`."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op
from baracuda_core.planning.flat import Flat
from baracuda_core.planning.gradients import Backward, differentiable_inputs, missing_gradients
from baracuda_core.planning.namespace import leaves

if TYPE_CHECKING:
    from baracuda_core.api.front import FrontOps


def _snapshot(value: Value) -> Any:
    """A copy that is no larger than the memory under a broadcast."""
    distinct = value
    for dim, (size, stride) in enumerate(zip(value.shape, value.strides)):
        if size > 1 and stride == 0:
            distinct = distinct.narrow(dim, 0, 1)
    copy = value.ops.snapshot(distinct)
    return (copy if distinct is value else copy.broadcast_to(value.shape)).data


class Pullback:
    """Takes a cotangent for each floating-point output, and gives a gradient for each
    floating-point tensor of the parameters `wrt`, in the order of the op's signature.

    It holds copies, since any library may overwrite the arguments and outputs without a trace.
    """

    def __init__(
        self, op: Op, arguments: Flat, results: Flat, wrt: Collection[str] | None, ops: "FrontOps"
    ) -> None:
        every = [*map(ops.wrap, arguments.tensors + results.tensors)]
        self._asked = [
            owner in (differentiable_inputs(op) if wrt is None else wrt) and value.dtype.inexact
            for owner, value in zip(arguments.owners, every)
        ]
        self._missing = missing_gradients(op, arguments, self._asked.__getitem__)
        self._backward = Backward(op, arguments, results, [*map(Spec.copied, every)], self._asked)
        self._ops, owners = ops, arguments.owners + results.owners
        self._kept = [
            every[i].data if owners[i] in op.entry.saved else _snapshot(every[i])
            for i in self._backward.keeps
        ]

    def __call__(self, *cotangents: Any) -> tuple[Any, ...]:
        backward, ops, op = self._backward, self._ops, self._backward.op
        if self._missing:
            raise UnsupportedError(next(iter(self._missing.values())))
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
            for grad, spec, asked in zip(found, backward.specs, self._asked)
            if asked
        )
