"""What the losses over classes share: their targets, class weights and weighted mean."""

from typing import Any, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

# `own` is a sample's share of the mean's divisor.
OWN_WEIGHT = """
kept = t != ignored
own = 1.0 if soft else ((1.0 if 0 <= t < end else nan) if w is None else w[t]) if kept else 0.0
"""


def class_axis(shape: Shape) -> int:
    return int(len(shape) > 1)


def check_indices(target: Spec, name: str = "target") -> None:
    if target.dtype not in (dtypes.int64, dtypes.int32, dtypes.uint8):
        raise ArgumentTypeError(f"'{name}' is {target.dtype}; convert it to int64")


def check_weight(weight: Spec | None, classes: int) -> None:
    if weight and (weight.ndim > 1 or weight.size != classes):
        raise ArgumentValueError(f"'weight' has shape {weight.shape}, not ({classes},)")


def check_targets(shape: Shape, target: Spec, weight: Spec | None, soft: bool) -> Shape:
    """For scores of `shape`. Returns that of the samples."""
    require(shape, "'input' needs an axis of classes")
    axis = class_axis(shape)
    samples = geometry.replaced(shape, axis)
    if not soft:
        check_indices(target)
    expected = shape if soft else samples
    if target.shape != expected and (expected or target.shape != (1,)):
        raise ArgumentValueError(f"'target' has shape {target.shape}, not {expected}")
    check_weight(weight, shape[axis])
    return samples


class Targets(NamedTuple):
    """Class indices or probabilities for scores of `shape`, and the options that go with them."""

    shape: Shape
    target: Ref
    weight: Ref | None
    ignored: int
    smoothing: float = 0.0

    @property
    def soft(self) -> bool:
        return self.target.dtype.kind == "float"

    @property
    def axis(self) -> int:
        return class_axis(self.shape)

    @property
    def samples(self) -> Shape:
        """With the class axis kept."""
        return geometry.replaced(self.shape, self.axis, 1)

    def by_class(self) -> dict[str, Any]:
        """Operands of a formula that runs over every class of every sample."""
        classes, tail = self.shape[self.axis], (1,) * (len(self.shape) - self.axis - 1)
        return {
            "w": self.weight and self.weight.reshape(classes, *tail),
            "t": self.target if self.soft else Exact(self.target.reshape(*self.samples)),
            "ignored": Exact(self.ignored),
            "s": self.smoothing,
            "classes": classes,
            "end": Exact(classes),
            "smoothed": self.smoothing > 0,
            "soft": self.soft,
        }

    def by_sample(self, p: Builder, wide: DType) -> dict[str, Any]:
        """Operands of OWN_WEIGHT, and of other formulas that look up the target's class."""
        weight = self.weight and self.weight.reshape(self.weight.size)
        table = weight and Table(weight, 0, p.bad_index("target"), wide)
        return {**self.by_class(), "w": table, **({"t": None} if self.soft else {})}

    def reduce(
        self,
        p: Builder,
        loss: str,
        reduction: str,
        output: Ref,
        divisor: Ref | None,
        /,
        **values: Any,
    ) -> None:
        """`loss` is a sample's, and may read what OWN_WEIGHT sets."""
        wide = output.dtype.wide
        values.update(self.by_sample(p, wide))
        if reduction == "none":
            elementwise(p, OWN_WEIGHT + loss, output.reshape(*self.samples), wide, **values)
        else:
            finish = "total[0] / total[1], total[1]" if reduction == "mean" else None
            term, axes = f"{OWN_WEIGHT}({loss}), own", range(len(self.shape))
            reduce(p, SUM, term, axes, [output, divisor], finish, wide, **values)


def divisor_spec(reduction: str, dtype: DType) -> Spec | None:
    return Spec((), dtype.wide) if reduction == "mean" else None


def sample_gradient(ops: Ops, grad: Value, divisor: Value | None, shape: Shape) -> Any:
    """The gradient of each sample's loss, with as many axes as the scores."""
    if divisor:
        grad = ops.map("grad / n", divisor.dtype, grad=grad, n=divisor)
    return grad.unsqueeze(class_axis(shape)) if grad.ndim else grad.reshape(*(1,) * len(shape))
