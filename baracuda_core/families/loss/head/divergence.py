"""linear_kl_div, a chunk of tokens at a time.

Where the loss is one number, the forward pass finds the student's slopes, as linear_cross_entropy's
does. A teacher's gradients are seldom wanted, and come from a second sweep.
"""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import bool_
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.loss.head import logits, statistics
from baracuda_core.families.loss.head.chunks import TOKENS, Chunk, Head, sweep, tokens_in_chunk
from baracuda_core.families.loss.head.logits import LINEAR, Scaling
from baracuda_core.families.loss.head.statistics import Kept, Statistics
from baracuda_core.families.loss.reduction import reduction_of
from baracuda_core.ir.operands import Exact
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import along, elementwise, reduce

_TEACHER = ("teacher_input", "teacher_weight", "teacher_bias")
_DIFFERENTIABLE = (*LINEAR, *_TEACHER)
_OPTIONS = (
    *("mask", "labels", "beta", "temperature", "logit_scale", "softcap"),
    *("teacher_logit_scale", "teacher_softcap", "ignore_index", "chunk_size"),
)
_KEPT = "(mask is None or mask != 0) and (labels is None or labels != ignored)"
# The student has q and the teacher p. Each is compared with the other, or with their mixture, whose
# last term keeps its logarithm finite. A class that has no probability adds nothing. The terms
# q - p add up to 0, and cancel the first order of the logits' rounding.
_DIVERGENCE = """
log_q, log_p = s - s_peak - log(s_total), t - t_peak - log(t_total)
q, p = exp_approx(log_q), exp_approx(log_p)
m = beta * p + ((1 - beta) * q + 1e-37)
log_m = log_q if form == 'forward' else log_p if form == 'reverse' else (
    log_unit_approx(m) if narrow else log(m))
of_q, of_p = 0 if q == 0 else q * (log_q - log_m), 0 if p == 0 else p * (log_p - log_m)
kl_q = sum(of_q + (p - q) if form == 'reverse' else of_q) if kl_q is None else kl_q
kl_p = sum(of_p + (q - p) if form == 'forward' else of_p) if kl_p is None else kl_p
loss = kl_p if form == 'forward' else kl_q if form == 'reverse' else beta * kl_p + (1 - beta) * kl_q
ds = q - p if form == 'forward' else (1 if form == 'reverse' else 1 - beta) * (of_q - q * kl_q)
dt = p - q if form == 'reverse' else (1 if form == 'forward' else beta) * (of_p - p * kl_p)
(loss if kept else 0, kl_q, kl_p,
 scaled_logit_gradient(s, s_inner, s_outer, g * ds) if kept else 0,
 scaled_logit_gradient(t, t_inner, t_outer, g * dt) if kept else 0)"""


def infer(
    input: Spec,
    linear_weight: Spec,
    mask: Spec | None,
    labels: Spec | None,
    arguments: dict[str, Any],
) -> list[Spec | None]:
    for names, prefix in (LINEAR, ""), (_TEACHER, "teacher_"):
        logits.check_linear(arguments, names)
        Scaling.of(arguments, prefix)
    tokens, reduction = input.shape[:-1], reduction_of(arguments)
    checks.shape((*tokens, "features"), teacher_input=arguments["teacher_input"])
    checks.shape((linear_weight.shape[0], "features"), teacher_weight=arguments["teacher_weight"])
    checks.shape(tokens, mask=mask, labels=labels)
    checks.kind("bool", "int", "uint", mask=mask)
    checks.kind("int", "uint", labels=labels)
    checks.within(0, 1, beta=arguments["beta"])
    dtype = input.dtype.wide if arguments["widen"] else input.dtype
    early = reduction != "none" and logits.has_slopes(input)
    return [
        Spec(tokens if reduction == "none" else (), dtype),
        Spec((), input.dtype.wide) if reduction == "mean" else None,
        *logits.gradient_specs(arguments, LINEAR, LINEAR if early else ()),
    ]


def _kept(p: Builder, input: Ref, arguments: dict[str, Any]) -> Ref:
    """Whether each token counts."""
    kept = p.empty(input.shape[:-1], bool_)
    given = {name: arguments[name] and Exact(arguments[name]) for name in ("mask", "labels")}
    elementwise(p, _KEPT, kept, ignored=Exact(arguments["ignore_index"]), **given)
    return kept.reshape(kept.size, 1)


def _sweep(
    p: Builder, arguments: dict[str, Any], kept: Ref, losses: Any, grad: Any, gradients: list[Any]
) -> None:
    """Writes each token's loss and, from `grad`, the `gradients` that are not None."""
    operands, beta = [arguments[name] for name in _DIFFERENTIABLE], arguments["beta"]
    heads = Head.of(operands[:3], gradients[:3]), Head.of(operands[3:], gradients[3:])
    scalings = Scaling.of(arguments), Scaling.of(arguments, "teacher_")
    wide, form = operands[0].dtype.wide, {0: "forward", 1: "reverse"}.get(beta, "mixed")

    def step(chunk: Chunk, *parts: Head) -> list[Ref | None]:
        formula = _DIVERGENCE
        both: list[Kept] = []
        values: dict[str, Any] = {"form": form, "beta": float(beta), "kl_q": None, "kl_p": None}
        for name, part, scaling in zip("st", parts, scalings):
            found = Statistics(*(p.empty((chunk.length,), wide) for _ in range(2)))
            z = statistics.find(p, part, scaling, None, found, keeps=True)
            assert z
            line, own = z.read_as(name)
            values |= own | {f"{name}_{k}": z.by_token(x) for k, x in found._asdict().items()}
            formula, both = line + formula, [*both, z]
        by_token, dims = both[0].by_token, range(1, both[0].stored.ndim)
        values |= {"kept": Exact(by_token(chunk.of(kept))), "g": by_token(chunk.of(grad)) or 1.0}
        loss, rooms = (
            by_token(chunk.of(losses)),
            [z.room(p) if z.head.learns else None for z in both],
        )
        # Two rows of logits are too long to stay on chip, so a gradient that reads a sum of
        # them takes a second pass.
        if (rooms[0] and form != "forward") or (rooms[1] and form != "reverse"):
            kl_q, kl_p = (by_token(p.empty((chunk.length,), wide)) for _ in range(2))
            along(p, formula, dims, [loss, kl_q, kl_p, None, None], wide, **values)
            loss, values = None, values | {"kl_q": kl_q, "kl_p": kl_p}
        along(p, formula, dims, [loss, None, None, *rooms], wide, **values)
        return [room and z.matrix(room) for z, room in zip(both, rooms)]

    row_bytes = sum(statistics.bytes_for_token(p, head, keeps=True) for head in heads)
    sweep(p, heads, TOKENS, arguments["chunk_size"] or tokens_in_chunk(heads, row_bytes), step)


def plan(
    p: Builder, input: Ref, reduction: str, arguments: dict[str, Any], outputs: list[Any]
) -> None:
    (output, divisor, *slopes), kept, grad = outputs, _kept(p, input, arguments), None
    wide = output.dtype.wide
    losses = output.reshape(*kept.shape) if reduction == "none" else p.empty(kept.shape, wide)
    if reduction == "mean":
        # Shards' means are weighed by their divisors, so these must not all be 0.
        grad, finish = p.empty((), wide), "maximum(total, 1e-30), 1 / maximum(total, 1)"
        reduce(p, SUM, "kept", [0, 1], [divisor, grad], finish, wide, kept=kept)
    _sweep(p, arguments, kept, losses, grad, [*slopes, None, None, None])
    if reduction != "none":
        reduce(p, SUM, "x", [0, 1], output, "total * g", wide, x=losses, g=grad or 1)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    arguments: dict[str, Any],
    divisor: Value | None,
    input_slope: Value | None,
    weight_slope: Value | None,
    bias_slope: Value | None,
) -> dict[str, Value]:
    def backward(wanted: tuple[str, ...]) -> Any:
        formula, tokens = "grad / maximum(n, 1)", arguments["input"].shape[:-1]
        each = ops.map(formula, divisor.dtype, grad=grad, n=divisor) if divisor else grad
        given = [arguments[name] for name in (*_DIFFERENTIABLE, *_OPTIONS)]
        return ops.linear_kl_div_backward(each.broadcast_to(tokens), *given, wanted)

    slopes = input_slope, weight_slope, bias_slope
    return logits.loss_gradients(ops, needs, grad, slopes, _DIFFERENTIABLE, backward)


def infer_backward(arguments: dict[str, Any], wanted: tuple[str, ...]) -> list[Spec | None]:
    return logits.gradient_specs(arguments, _DIFFERENTIABLE, wanted)


def plan_backward(
    p: Builder, grad: Ref, input: Ref, arguments: dict[str, Any], outputs: list[Any]
) -> None:
    kept = _kept(p, input, arguments)
    _sweep(p, arguments, kept, None, grad.reshape(*kept.shape), outputs)
