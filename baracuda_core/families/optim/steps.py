"""The optimizers' update rules."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.optim.foreach import foreach, widest

# Every rule starts from these. A formula knows a list by the name of the op's parameter.
START = """
w = params if master_params is None else master_params
w = params if follow_params and master_params is not None and promoted(w) != params else w
g = grads if grad_scale is None else grads * (1 / grad_scale)
g = -g if maximize else g
"""
_L2_PENALTY = "g = g + weight_decay * w if weight_decay != 0 else g\n"
_MOMENTS = """
m = exp_avgs + cast(1 - beta1) * (g - exp_avgs)
v = cast(beta2) * exp_avg_sqs + cast(1 - beta2) * g * g
"""
_DIRECTION = "u = m * first_correction / (sqrt(v) * second_correction + eps)\n"
_CORRECTIONS = {
    "first_correction": "1 / (1 - pow(beta1, t))",
    "second_correction": "1 / sqrt(1 - pow(beta2, t))",
}
WEIGHTS = {"params": "w", "master_params": "w"}
_NEW_MOMENTS = {"exp_avgs": "m", "exp_avg_sqs": "v"}
_PRECISE = ("beta1", "beta2", "dampening")  # in float32, 1 - 0.999 is off by 1e-5 of itself
_COUNTERS = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64)


def check_dtypes(name: str, tensors: list[Spec]) -> None:
    allowed = _COUNTERS if name == "steps" else dtypes.GROUPS["floats"]
    for i, tensor in enumerate(tensors):
        if tensor.dtype not in allowed:
            checks.dtype(*allowed, **{f"{name}[{i}]": tensor})


def infer(params: list[Spec], arguments: dict[str, Any]) -> None:
    for name, tensors in arguments.items():
        if type(tensors) is not list:
            continue
        if len(tensors) != len(params):
            raise ArgumentValueError(
                f"'{name}' has {len(tensors)} tensors; it needs as many as 'params', {len(params)}"
            )
        check_dtypes(name, tensors)
        for i, (tensor, param) in enumerate(zip(tensors, params)):
            shape = () if name == "steps" else param.shape
            if tensor.shape != shape:
                raise checks.bad_shape(f"{name}[{i}]", tensor, f"be {shape}")


def infer_sgd(params: list[Spec], nesterov: bool, arguments: dict[str, Any]) -> None:
    require(not nesterov or arguments["momentum_buffers"], "'nesterov' needs 'momentum_buffers'")
    infer(params, arguments)


def _count_step(p: Builder, arguments: dict[str, Any], terms: dict[str, str]) -> dict[str, Ref]:
    """Advances the counters, and gives each tensor's `terms` of its new count t, from float64."""
    params = arguments["params"]
    dtype = widest(params, arguments["master_params"] or ())
    vectors = {name: p.empty((len(params),), dtype) for name in terms}
    entries: dict[str, Any] = {
        name: [v.select(0, i) for i in range(len(params))] for name, v in vectors.items()
    }
    foreach(
        p,
        "t = steps + one",
        {"steps": "t", **terms},
        skip=arguments["found_inf"],
        precise=("one", *arguments),
        one=1.0,
        **arguments,
        **entries,
    )
    return vectors


def _update(
    p: Builder, arguments: dict[str, Any], rule: str, writes: dict[str, str], **more: Any
) -> Ref | None:
    return foreach(
        p, rule, writes, skip=arguments["found_inf"], precise=_PRECISE, **arguments, **more
    )


def plan_adam(p: Builder, arguments: dict[str, Any], *, decoupled: bool = False) -> None:
    decay = "w = w * (1 - lr * weight_decay)\n" if decoupled else _L2_PENALTY
    amsgrad = "moment = v\nv = v if max_exp_avg_sqs is None else maximum(v, max_exp_avg_sqs)\n"
    rule = START + decay + _MOMENTS + amsgrad + _DIRECTION + "w = w - lr * u"
    writes = {**WEIGHTS, **_NEW_MOMENTS, "exp_avg_sqs": "moment", "max_exp_avg_sqs": "v"}
    _update(p, arguments, rule, writes, **_count_step(p, arguments, _CORRECTIONS))


def plan_lamb(p: Builder, arguments: dict[str, Any]) -> None:
    """The first pass only measures. The second makes u again, so it needs no workspace."""
    terms = _count_step(p, arguments, _CORRECTIONS)
    rule = START + _MOMENTS + _DIRECTION + "u = u + weight_decay * w\n"
    squares = _update(p, arguments, rule, {}, sums=["w * w", "u * u"], **terms)
    assert squares
    terms.update(ww=squares.select(1, 0), uu=squares.select(1, 1))
    rule += "w = w - lr * (sqrt(ww) / sqrt(uu) if ww > 0 and uu > 0 else 1.0) * u"
    _update(p, arguments, rule, {**WEIGHTS, **_NEW_MOMENTS}, **terms)


def plan_sgd(p: Builder, arguments: dict[str, Any]) -> None:
    rule = START + _L2_PENALTY
    if arguments["momentum_buffers"]:
        rule += (
            "b = momentum * momentum_buffers + cast(1 - dampening) * g\n"
            "b = b if count is None else g if count == 1 else b\n"
            "g = g + momentum * b if nesterov else b\n"
        )
    terms = _count_step(p, arguments, {"count": "t"}) if arguments["steps"] else {"count": None}
    _update(p, arguments, rule + "w = w - lr * g", {**WEIGHTS, "momentum_buffers": "b"}, **terms)


def plan_adagrad(p: Builder, arguments: dict[str, Any]) -> None:
    rule = START + _L2_PENALTY + "s = state_sums + g * g\nw = w - rate * g / (sqrt(s) + eps)"
    terms = _count_step(p, arguments, {"rate": "lr / (1 + (t - 1) * lr_decay)"})
    _update(p, arguments, rule, {**WEIGHTS, "state_sums": "s"}, **terms)
