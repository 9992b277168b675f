"""The rows of nll_loss and cross_entropy: scores along an axis of classes."""

from typing import Any

from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.loss.reduction import losses, reduction_of
from baracuda_core.families.map.traits import Rows

CLASS_DTYPES = dtypes.int64, dtypes.int32, *dtypes.UINT_OF_SIZE.values()


def check_weight(weight: Spec | None, classes: int) -> None:
    checks.shape((classes,), *[()] * bool(classes == 1), weight=weight)


def rows(
    input: Spec, target: Spec, weight: Spec | None, arguments: dict[str, Any], *, soft: bool = False
) -> Rows:
    """A `soft` target holds probabilities."""
    require(input.shape, "'input' needs an axis of classes")
    axis, reduction = int(input.ndim > 1), reduction_of(arguments)
    samples, classes = geometry.replaced(input.shape, axis), input.shape[axis]
    shapes = {"weight": (classes, *(1,) * (input.ndim - axis - 1))}
    if soft:
        checks.shape(input.shape, target=target)
    else:
        checks.dtype(*CLASS_DTYPES, target=target)
        checks.shape(samples, *[(1,)] * (not samples), target=target)
        shapes["target"] = geometry.replaced(input.shape, axis, 1)
    check_weight(weight, classes)
    shapes = {name: shape for name, shape in shapes.items() if arguments[name]}
    return losses(reduction, samples, [axis], shapes=shapes, weighted=reduction == "mean")


def cross_entropy(
    input: Spec,
    target: Spec,
    weight: Spec | None,
    ignore_index: int,
    label_smoothing: float,
    arguments: dict[str, Any],
) -> Rows:
    """The formula sees None for no smoothing, and for the ignored index of probabilities."""
    soft = target.dtype.kind == "float"
    checks.within(0, 1, label_smoothing=label_smoothing)
    require(not soft or ignore_index < 0, "'ignore_index' needs class indices as 'target'")
    seen = {"ignore_index": None if soft else ignore_index}
    found = rows(input, target, weight, arguments, soft=soft)
    return found._replace(arguments={**seen, "label_smoothing": label_smoothing or None})
