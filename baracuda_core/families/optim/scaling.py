"""Loss scaling and gradient clipping, with every decision on the device."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.optim.foreach import foreach, widest
from baracuda_core.families.optim.steps import check_dtypes
from baracuda_core.ir.operands import Exact
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce


def infer_unscaled(grads: list[Spec]) -> tuple[list[Spec], Spec, Spec]:
    check_dtypes("grads", grads)
    return [grad.like() for grad in grads], Spec((), widest(grads)), Spec((), dtypes.float32)


def plan_unscaled(
    p: Builder,
    grads: list[Ref],
    scale: Any,
    max_norm: Any,
    gradients: list[Ref],
    norm: Ref,
    found_inf: Ref,
) -> None:
    places = {(grad.slot, grad.offset) for grad in grads}
    for grad, result in zip(grads, gradients):
        in_order = result.coincides(grad) or (result.slot, result.offset) not in places
        require(in_order, "'out' holds the gradients in another order than 'grads'")
    length, factor = p.empty((), norm.dtype), p.empty((), norm.dtype)
    squares = foreach(p, "g = grads * (1 / scale)", {}, sums=["g * g"], grads=grads, scale=scale)
    reduce(p, SUM, "x", (0, 1), length, finish="sqrt(total)", compute=dtypes.float64, x=squares)
    elementwise(
        p,
        "clip = 1.0 if limit is None or not isfinite(n) else minimum(limit / (n + 1e-6), 1.0)\n"
        "n, not isfinite(n), clip / scale",
        [norm, found_inf, factor],
        norm.dtype,
        n=length,
        limit=max_norm,
        scale=scale,
    )
    foreach(p, "", {"output": "grads * factor"}, grads=grads, output=gradients, factor=factor)


def infer_scale(scale: Spec, growth_tracker: Spec, found_inf: Spec, growth_interval: int) -> None:
    given = {"scale": scale, "growth_tracker": growth_tracker, "found_inf": found_inf}
    for name, tensor in given.items():
        if tensor.size != 1:
            raise checks.bad_shape(name, tensor, "hold one number")
    checks.dtype(dtypes.int32, growth_tracker=growth_tracker)
    checks.positive(growth_interval=growth_interval)


def plan_scale(
    p: Builder,
    scale: Ref,
    growth_tracker: Ref,
    found_inf: Ref,
    growth_factor: Any,
    backoff_factor: Any,
    growth_interval: int,
) -> None:
    scale, tracker = scale.view(()), growth_tracker.view(())
    elementwise(
        p,
        "due = tracker + 1 == interval\n"
        "grown = scale * growth\n"
        "kept = grown if due and abs(grown) <= 3.4028234663852886e38 else scale\n"
        "scale * backoff if found != 0 else kept, 0 if found != 0 or due else tracker + 1",
        [scale, tracker],
        dtypes.float64,
        scale=scale,
        tracker=Exact(tracker),
        found=found_inf.view(()),
        growth=growth_factor,
        backoff=backoff_factor,
        interval=Exact(growth_interval),
    )
