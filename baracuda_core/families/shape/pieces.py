"""Equal pieces side by side, as one pointwise loop. It is how cat and pad fuse.

Each piece is broadcast over all the places, and a position picks its own, so no read needs a mask.
"""

from collections.abc import Mapping

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.ir.operands import Position
from baracuda_core.schedules.formulas import elementwise

MOST_PIECES = 4  # every piece is read at every place


def join(p: Builder, output: Ref, axis: int, pieces: Mapping[int, Ref], fill: float = 0) -> None:
    """`pieces` are by place, and `fill` takes the places that are left."""
    length = next(iter(pieces.values())).shape[axis]
    places = output.shape[axis] // length
    whole = output.reshape(*geometry.replaced(output.shape, axis, places, length))
    texts = [f"x{k} if at == {k} else " for k in pieces]
    texts[-1] = texts[-1] + "fill" if len(pieces) < places else texts[-1].partition(" ")[0]
    values = {f"x{k}": piece.unsqueeze(axis) for k, piece in pieces.items()}
    at = Position(whole.shape, axis)
    elementwise(p, "".join(texts), whole, output.dtype.wide, at=at, fill=fill, **values)
