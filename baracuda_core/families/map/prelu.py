"""prelu, whose weight lies along axis 1 instead of broadcasting from the last."""

from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.map.traits import Rows


def rows(input: Spec, weight: Spec) -> Rows:
    checks.dtype(input.dtype, weight=weight)
    checks.shape((), (1,), input.shape[1:2], weight=weight)
    return Rows(shapes={"weight": (weight.size, *[1] * (input.ndim - 2)) if input.ndim > 1 else ()})
