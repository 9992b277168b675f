"""The collectives of a mesh axis, inside shard_map. XLA overlaps a transfer with whatever work does
not depend on it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax

from baracuda_core.api.front import FrontOps
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.value import Value
from baracuda_core.families.parallel.collectives import Collectives, Step, Values
from baracuda_jax.arrays import varying_axes, varying_over


class MeshAxis(Collectives):
    def __init__(self, group: Any, ops: FrontOps) -> None:
        if not isinstance(group, str):
            raise ArgumentTypeError(f"'group' must be the name of a mesh axis, not {group!r}")
        try:
            self.size = lax.axis_size(group)
        except NameError:
            raise ArgumentValueError(
                f"'group' is {group!r}; call it inside a shard_map over that axis"
            ) from None
        self.axis, self.ops = group, ops

    def _varying(self, *values: Value) -> list[Any]:
        arrays = [jnp.asarray(value.data) for value in values]
        axes = varying_axes(arrays) | {self.axis}
        return [varying_over(axes, array) for array in arrays]

    def _on_arrays(self, step: Step) -> Callable[..., list[Any]]:
        return lambda *arrays: [value.data for value in step(*map(self.ops.wrap, arrays))]

    def shared(self, x: Value) -> Value:
        return self.ops.wrap(*self._varying(x))

    def summed(self, x: Value) -> Value:
        return self.ops.wrap(lax.psum(self._varying(x)[0], self.axis))

    def gathered(self, x: Value) -> Value:
        (array,) = self._varying(x)
        # With check_vma=False nothing is known to be replicated, and each rank has a share of the
        # gradient, which the varying form sums.
        checked = self.axis in varying_axes([array])
        to: Literal["invarying", "varying"] = "invarying" if checked else "varying"
        return self.ops.wrap(lax.all_gather(array, self.axis, axis=x.ndim - 1, tiled=True, to=to))

    def send(self, values: Values, destinations: Sequence[int]) -> Callable[[], Values]:
        arrays = lax.ppermute(
            [value.data for value in values], self.axis, [*enumerate(destinations)]
        )
        return lambda: [self.ops.wrap(array) for array in arrays]

    def branch(
        self, ranks: Collection[int], there: Step, elsewhere: Step, *values: Value
    ) -> Values:
        chosen = jnp.array([rank in ranks for rank in range(self.size)])[lax.axis_index(self.axis)]
        steps = self._on_arrays(there), self._on_arrays(elsewhere)
        return [self.ops.wrap(x) for x in lax.cond(chosen, *steps, *self._varying(*values))]

    def with_gradient(self, forward: Step, backward: Step, *inputs: Value) -> Value:
        def keeping(*arrays: Any) -> tuple[Any, list[Any]]:
            result, *kept = self._on_arrays(forward)(*arrays)
            return result, kept

        function = jax.custom_vjp(lambda *arrays: keeping(*arrays)[0])
        function.defvjp(keeping, lambda kept, grad: tuple(self._on_arrays(backward)(grad, *kept)))
        return self.ops.wrap(function(*self._varying(*inputs)))
