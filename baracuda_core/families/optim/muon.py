"""muon_step. Matrices of one shape are orthogonalised together, by batched products."""

from collections import defaultdict
from math import prod, sqrt
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import bfloat16, float32
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.optim import steps
from baracuda_core.families.optim.foreach import foreach
from baracuda_core.schedules.formulas import elementwise

_BATCH_ELEMENTS = 64 << 20  # with up to 8 bytes of workspace each
_MOST_STEPS = 99
# It rounds where PyTorch does, since the iteration turns any other rounding into about 2%.
_MOMENTUM = """
b = momentum_buffers + cast(1 - momentum) * (g - momentum_buffers)
u = cast(bfloat16(b + (1 - cast(momentum)) * (g - b) if nesterov else b))
"""
_UPDATE = "w = w * (1 - lr * weight_decay) - lr * adjustment * updates"


def check_options(options: dict[str, Any]) -> None:
    checks.within(0, _MOST_STEPS, ns_steps=options["ns_steps"])
    checks.one_of((None, "original", "match_rms_adamw"), adjust_lr_fn=options["adjust_lr_fn"])
    if len(options["ns_coefficients"]) != 3:
        raise checks.bad_value("ns_coefficients", options["ns_coefficients"], "be three numbers")


def infer(params: list[Spec], arguments: dict[str, Any]) -> None:
    check_options(arguments)
    checks.rank(2, **{f"params[{i}]": param for i, param in enumerate(params)})
    steps.infer(params, arguments)


def plan(p: Builder, params: list[Ref], arguments: dict[str, Any]) -> None:
    by_shape: dict[Shape, list[int]] = defaultdict(list)
    for i, param in enumerate(params):
        if param.size:
            by_shape[param.shape].append(i)
    for shape, members in by_shape.items():
        batches = ceil_div(len(members), max(_BATCH_ELEMENTS // prod(shape), 1))
        for k in range(batches):
            chosen = members[k::batches]
            lists = {n: [v[i] for i in chosen] for n, v in arguments.items() if type(v) is list}
            with p.scratch():
                _step(p, shape, arguments | lists)


def _step(p: Builder, shape: Shape, arguments: dict[str, Any]) -> None:
    count, (rows, columns) = len(arguments["params"]), shape

    def run(rule: str, writes: dict[str, str], stack: Ref, **more: Any) -> Any:
        more |= {"updates": [stack.select(0, i) for i in range(count)], "precise": ["momentum"]}
        return foreach(
            p, steps.START + rule, writes, skip=arguments["found_inf"], **arguments, **more
        )

    x = p.empty((count, *shape), bfloat16)
    squares = run(_MOMENTUM, {"momentum_buffers": "b", "updates": "u"}, x, sums=["u * u"])
    values = {"x": x, "squares": squares.unsqueeze(2), "eps": arguments["eps"]}
    elementwise(p, "x / maximum(cast(bfloat16(sqrt(squares))), eps)", x, float32, **values)
    x = _newton_schulz(p, x, arguments["ns_coefficients"], arguments["ns_steps"])
    like_adamw = arguments["adjust_lr_fn"] == "match_rms_adamw"
    adjustment = 0.2 * sqrt(max(shape)) if like_adamw else sqrt(max(1, rows / columns))
    run(_UPDATE, steps.WEIGHTS, x, adjustment=adjustment)


def _newton_schulz(p: Builder, x: Ref, coefficients: tuple[float, ...], count: int) -> Ref:
    """x <- a x + (b G + c G^2) x, with G = x x^T. A tall x takes x^T x, on its right."""
    (a, b, c), (batch, rows, columns) = coefficients, x.shape
    side, tall, spare = min(rows, columns), rows > columns, p.empty_like(x)
    gram, polynomial = (p.empty((batch, side, side), bfloat16) for _ in range(2))
    for _ in range(count):
        p.ops.bmm(*((x.mT, x) if tall else (x, x.mT)), out=gram)
        p.ops.baddbmm(gram, gram, gram, beta=b, alpha=c, out=polynomial)
        p.ops.baddbmm(x, *((x, polynomial) if tall else (polynomial, x)), beta=a, out=spare)
        x, spare = spare, x
    return x
