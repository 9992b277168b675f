"""The rows of the losses whose operands broadcast against each other."""

from collections.abc import Sequence
from math import prod
from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.loss.reduction import losses, reduction_of
from baracuda_core.families.map.traits import Rows


def rows(
    arguments: dict[str, Any],
    *,
    within: Sequence[str] = (),  # operands that must broadcast to the first one's shape
    per_sample: str = "",  # an operand that may lack the last axis
    averages_last: bool = False,
    mean_by_weight: bool = False,
    reductions: Sequence[str] = (),  # more values of `reduction`
) -> Rows:
    reduction = reduction_of(arguments, *reductions)
    shapes = {name: x.shape for name, x in arguments.items() if isinstance(x, Spec)}
    first, widened = next(iter(shapes.values())), {}
    if first and shapes.get(per_sample) == first[:-1]:
        widened = {per_sample: (*first[:-1], 1)}
    checks.broadcasts(
        first, **{n: arguments[n] for n in within if n in shapes and n not in widened}
    )
    shape = geometry.broadcast_shapes(**shapes | widened)
    if averages_last:
        return losses(reduction, shape[:-1], [-1])
    found = losses(reduction, shape, (), shapes=widened)
    if mean_by_weight and reduction == "mean" and "weight" in shapes:
        # The divisor counts a weight once, however often the broadcast repeats it.
        return found._replace(weighted=True, over=prod(first) / (prod(shape) or 1))
    return found._replace(over=prod(first[:1])) if reduction == "batchmean" else found
