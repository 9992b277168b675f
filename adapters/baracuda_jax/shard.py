"""What one device does with its pieces, while XLA partitions a call."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import jax
import jax.numpy as jnp

from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Saved
from baracuda_core.planning import call_text
from baracuda_core.planning.sharding import MeshAxes, Total
from baracuda_jax import custom_call
from baracuda_jax.arrays import spec_of
from baracuda_jax.call import Call


class Shard:
    def __init__(self, call: Call, device: str, mesh: Any, axes: MeshAxes) -> None:
        self.call, self.device, self.axes = call, device, axes
        self.peers = tuple(n for n in mesh.axis_names if any(n in x for x in axes.values())) or None
        self.pieces: dict[str, int] = {
            label: prod(mesh.shape[n] for n in names) for label, names in axes.items()
        }

    def run(
        self, text: str, saved: Saved, arrays: Sequence[Any], likes: Sequence[Spec]
    ) -> list[Any]:
        """Partitioning forgets which arrays are weak, and `likes` tell."""
        specs = [*map(spec_of, arrays)]
        for spec, like in zip(specs, likes):
            spec.weak = like.weak
        call = replace(self.call, text=text, saved=saved)
        return custom_call.run(call, self.device, arrays, specs, self.peers)

    def fused(self, values: list[Any]) -> list[Any]:
        template, tensors, _ = call_text.abstracted(self.call.op, values)
        return self.run(call_text.write(template), False, [x.data for x in tensors], tensors)

    def gathered(self, axis: int, label: str, array: Any) -> Any:
        return jax.lax.all_gather(array, self.axes[label], axis=axis, tiled=True)

    def sliced(self, axis: int, label: str, array: Any) -> Any:
        length = array.shape[axis] // self.pieces[label]
        start = jax.lax.axis_index(self.axes[label]) * length
        return jax.lax.dynamic_slice_in_dim(array, start, length, axis)

    def totalled(self, total: Total, array: Any, weight: Any = 1) -> Any:
        over = tuple(name for label in total.over for name in self.axes[label])
        terms = array.astype(spec_of(array).dtype.wide.numpy)
        if total.kind != "sum":  # a piece's mean of no samples is NaN, and counts for nothing
            terms = jnp.where(weight == 0, 0, terms * weight) / jax.lax.psum(weight, over)
        return (terms if total.kind == "share" else jax.lax.psum(terms, over)).astype(array.dtype)
