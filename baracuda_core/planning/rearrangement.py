"""A view that keeps every element, as a reshape, then a permutation, then a broadcast."""

from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from baracuda_core.base import geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op
from baracuda_core.planning.flat import Flat
from baracuda_core.planning.inference import Inferred


class Rearrangement(NamedTuple):
    base: int  # among the call's tensors
    stored: Shape
    dims: Shape
    shape: Shape

    def applied(self, value: Value, leading: Shape = ()) -> Value:
        """`leading` axes are left as they are."""
        dims = *range(len(leading)), *(d + len(leading) for d in self.dims)
        value = value.reshape(*leading, *self.stored).permute(*dims)
        shape = *leading, *self.shape
        return value if value.shape == shape else value.broadcast_to(shape)

    def links(self, shape: Shape) -> Iterator[tuple[int, int, int]]:
        """An axis of the base and one of the view that start together, and into how many equal
        runs both can be cut."""
        for source, size in enumerate(shape):
            for target, d in enumerate(self.dims):
                runs = gcd(size, self.stored[d])
                if runs > 1 and prod(shape[:source]) == prod(self.stored[:d]):
                    yield source, target, runs


def rearrangement(base: Spec, view: Spec) -> Rearrangement | None:
    """The base is contiguous."""
    if not isinstance(view, View) or view.dtype is not base.dtype:
        return None
    distinct = tuple(1 if stride == 0 and n else n for n, stride in zip(view.shape, view.strides))
    order = geometry.memory_order(distinct, view.strides)
    dense = Spec(distinct, view.dtype, geometry.strides_in_order(distinct, order))
    if dense.size != base.size or not dense.has_strides(view.strides):
        return None
    stored, dims = (distinct[d] for d in order), map(order.index, range(view.ndim))
    return Rearrangement(view.base, (*stored,), (*dims,), view.shape)


def rearrangements(op: Op, arguments: Flat) -> list[Rearrangement] | None:
    """One for each result, if the call is no more than that."""
    if not op.entry.view:
        return None
    bases = [Spec(x.shape, x.dtype, None, x.device) for x in arguments.tensors]
    views = [*leaves(Inferred(op, arguments.filled(bases)).results)]
    found = [rearrangement(bases[getattr(view, "base", 0)], view) for view in views]
    return [*filter(None, found)] if all(found) else None
