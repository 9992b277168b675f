"""Nodes with a shape and memory: what one kernel does."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.ir import nodes
from baracuda_core.ir.nodes import Nodes
from baracuda_core.ir.operands import Operand


class Loop(NamedTuple):
    """targets = results(operands), at every position of `shape`.

    Reductions run along `row`, some axes in rising order. Every target has the loop's rank. One
    that has length 1 on all of the row's axes takes a result that is the same along the row. Along
    any other axis on which a target has length 1, its result is summed.
    """

    shape: Shape
    row: Shape
    operands: Sequence[Operand]
    targets: Sequence[Ref]
    results: Nodes
    label: str = ""  # names its kernel

    @staticmethod
    def of(
        shape: Shape,
        row: Shape,
        operands: Sequence[Operand],
        targets: Sequence[Ref | None],
        results: Nodes,
    ) -> "Loop":
        """Without the targets that are None, and the operands that the others do not need."""
        results, read = nodes.compacted(tuple(x for x, ref in zip(results, targets) if ref))
        return Loop(shape, row, [operands[k] for k in read], [*filter(None, targets)], results)

    def strides(self, operand: Operand | Ref) -> Shape:
        return geometry.broadcast_strides(operand.shape, operand.strides, self.shape)

    def is_per_row(self, operand: Operand | Ref) -> bool:
        shape, missing = operand.shape, len(self.shape) - len(operand.shape)
        return bool(self.row) and all(d < missing or shape[d - missing] == 1 for d in self.row)

    def summed(self, target: Ref) -> Shape:
        if target.shape == self.shape:
            return ()
        done = self.row if self.is_per_row(target) else ()
        return tuple(d for d, n in enumerate(self.shape) if n != target.shape[d] and d not in done)

    def converting_stores(self) -> "Loop":
        """Without the casts to narrow targets: a store converts anyway, and two at a time."""
        results = (
            x.args[0] if x.op == "cast" and x.dtype is ref.dtype is not x.dtype.wide else x
            for x, ref in zip(self.results, self.targets)
        )
        return self._replace(results=(*results,))

    def placed(self, place: Callable[[Ref], Ref]) -> "Loop":
        operands = [operand.placed(place) for operand in self.operands]
        return self._replace(operands=operands, targets=[*map(place, self.targets)])


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    """The axes may count from either end."""
    return tuple(1 if d in axes or d - len(shape) in axes else n for d, n in enumerate(shape))
