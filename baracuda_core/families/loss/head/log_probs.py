"""linear_log_probs.

The forward pass saves the softmax's statistics. The backward pass takes the logits again, a chunk
of classes at a time, with their gradient as the product's epilogue. Under a frozen head a token's
log-probability has one gradient, whatever its cotangent, so the forward pass finds that as a slope.
"""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import float32, int32
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.loss.classes import CLASS_DTYPES
from baracuda_core.families.loss.head import logits, statistics
from baracuda_core.families.loss.head.chunks import CLASSES, TOKENS, Chunk, Head, even_size, sweep
from baracuda_core.families.loss.head.logits import LINEAR, Scaling
from baracuda_core.families.loss.head.statistics import GAP, Kept, Statistics
from baracuda_core.ir.operands import Alarm, Exact, Position
from baracuda_core.schedules.formulas import elementwise
from baracuda_core.schedules.product.dense import Product, dense_product
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop
from baracuda_core.schedules.product.launch import require_small

_OPTIONS = ("temperature", "logit_scale", "softcap", "ignore_index", "chunk_size")
_TOKEN_CHUNK_BYTES, _CLASS_CHUNK_BYTES = 448 << 20, 256 << 20
_LEAST_CLASSES = 4096  # of a chunk, so that its products outlast the traffic of dx's sums

# A class is -1 if its token is ignored, and -2 if it is out of range.
_CLASS = "int32(-1 if t == ignored else t if 0 <= t < end else int64(alarm[t]) - 2)"
_RESULTS = """spoilt = 0 if t == -1 else nan
(picked - peak - log(total) if t >= 0 else spoilt), (log(total) - mean if t >= 0 else spoilt)"""
# With cotangents g and h, the gradient of z is g * [z is the class] - p * (g + h * (gap - mean)).
_FACTORS = """spoilt = 0 if t == -1 else nan
level = (g if h is None else g - h * mean) / total if t >= 0 else spoilt
level, (h / total if h is not None and t >= 0 else spoilt)"""
_GRADIENT = f"""gap = {GAP.format("z")}
spread = exp_approx(gap) * (level if tilt is None else level + tilt * gap)
scaled_logit_gradient(z, z_inner, z_outer, (g if int32(position) == t else 0) - spread)"""


def infer(input: Spec, target: Spec, arguments: dict[str, Any]) -> list[Spec | None]:
    logits.check_linear(arguments)
    Scaling.of(arguments)
    checks.dtype(*CLASS_DTYPES, target=target)
    checks.shape(input.shape[:-1], target=target)
    slope = Spec(input.shape, input.dtype) if logits.has_slopes(input) else None
    return [*[Spec(target.shape, input.dtype.wide)] * 5, slope]


def _classes(p: Builder, head: Head, arguments: dict[str, Any]) -> Ref:
    tokens, end = head.shape
    require_small(end)
    classes, alarm = p.empty((tokens,), int32), Alarm(p.bad_index("target"))
    numbers = {"ignored": Exact(arguments["ignore_index"]), "end": Exact(end)}
    target = Exact(arguments["target"].reshape(tokens))
    elementwise(p, _CLASS, classes, t=target, alarm=alarm, **numbers)
    return classes


def _factors(
    p: Builder, classes: Ref, found: Statistics, g: Ref | float, h: Ref | None
) -> dict[str, Any]:
    """What `_GRADIENT` reads of each token, besides its class."""
    level, tilt = p.empty_like(found.peak), h and p.empty_like(found.peak)
    elementwise(p, _FACTORS, [level, tilt], t=Exact(classes), g=g, h=h, **found._asdict())
    return {"peak": found.peak, "level": level, "tilt": tilt, "g": g}


def _gradient(kept: Kept, classes: Ref, factors: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The formula of the logits' gradient, and its values."""
    line, values = kept.read_as("z")
    values |= {name: kept.by_token(x) for name, x in factors.items()}
    values |= {"t": Exact(kept.by_token(classes)), "position": Position(kept.stored.shape[1:])}
    return line + _GRADIENT, values


def plan(p: Builder, input: Ref, arguments: dict[str, Any], outputs: list[Any]) -> None:
    head = Head.of([arguments[name] for name in LINEAR], (outputs[-1], None, None))
    scaling, wide, tokens = Scaling.of(arguments), input.dtype.wide, head.shape[TOKENS]
    log_probs, entropy, peak, total, mean = (
        ref.reshape(tokens) if ref else p.empty((tokens,), wide) for ref in outputs[:-1]
    )
    found = Statistics(peak, total, mean, p.empty((tokens,), wide))
    classes = _classes(p, head, arguments)

    def step(chunk: Chunk, part: Head) -> list[Ref]:
        own, own_classes = Statistics(*map(chunk.of, found)), chunk.of(classes)
        if not (kept := statistics.find(p, part, scaling, own_classes, own, part.learns)):
            return []
        formula, values = _gradient(kept, own_classes, _factors(p, own_classes, own, 1.0, None))
        elementwise(p, formula, grad := kept.room(p), wide, **values)
        return [kept.matrix(grad)]

    most = _TOKEN_CHUNK_BYTES // statistics.bytes_for_token(p, head, head.learns)
    sweep(p, [head], TOKENS, arguments["chunk_size"] or even_size(tokens, most), step)
    elementwise(p, _RESULTS, [log_probs, entropy], wide, t=Exact(classes), **found._asdict())


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    arguments: dict[str, Any],
    peak: Value,
    total: Value,
    mean: Value,
    input_slope: Value | None,
    grad_entropy: Value | None = None,
) -> dict[str, Value]:
    if input_slope and needs == {"input"} and not grad_entropy:
        return logits.scaled_slopes(ops, needs, grad.unsqueeze(-1), input_slope)
    wanted = tuple(name for name in LINEAR if name in needs)
    given = [arguments[name] for name in (*LINEAR, "target", *_OPTIONS)]
    made = ops.linear_log_probs_backward(grad, grad_entropy, peak, total, mean, *given, wanted)
    return logits.by_name(wanted, made)


def infer_backward(arguments: dict[str, Any], wanted: tuple[str, ...]) -> list[Spec | None]:
    return logits.gradient_specs(arguments, LINEAR, wanted)


def _classes_in_chunk(p: Builder, head: Head, chunk_size: int | None) -> int:
    tokens, classes, dtype = max(head.shape[TOKENS], 1), head.shape[CLASSES], head.x.dtype
    if p.prefer.batch_invariant:  # the chunks are the terms of dx
        return even_size(classes, _LEAST_CLASSES)
    if chunk_size:
        return even_size(classes, max(chunk_size * classes // tokens, 1))
    widened = dtype is not dtype.wide and not statistics.reduces_in_epilogue(p, head)
    held = tokens * (dtype.itemsize + widened * dtype.wide.itemsize)
    return even_size(classes, max(_CLASS_CHUNK_BYTES // held, _LEAST_CLASSES))


def plan_backward(p: Builder, input: Ref, arguments: dict[str, Any], outputs: list[Any]) -> None:
    head, scaling = Head.of([arguments[name] for name in LINEAR], outputs), Scaling.of(arguments)
    tokens, dtype, classes = head.shape[TOKENS], input.dtype, _classes(p, head, arguments)
    given = (arguments[name] for name in ("peak", "total", "mean", "grad", "grad_entropy"))
    peak, total, mean, g, h = (x and p.dense(x.reshape(tokens)) for x in given)
    factors = _factors(p, classes, Statistics(peak, total, mean), g, h)

    def step(chunk: Chunk, part: Head) -> list[Ref]:
        own = p.empty_like(classes)  # counted from the chunk's first
        elementwise(p, "t - start", own, int32, t=classes, start=chunk.start)
        if statistics.reduces_in_epilogue(p, part):
            padded = p.empty((tokens, ceil_div(chunk.length, 8) * 8), dtype)  # as TMA needs
            grad = padded.narrow(1, 0, chunk.length)
            formula, values = _gradient(Kept(part, scaling, grad), own, factors)
            loop = epilogue_loop(formula, [grad], float32, **values | {"z_stored": Sums(float32)})
            dense_product(p, Product(part.x, [part.w], loop))
        else:
            kept = Kept(part, scaling, statistics.wide_sums(p, part))
            formula, values = _gradient(kept, own, factors)
            elementwise(p, formula, grad := kept.room(p), dtype.wide, **values)
        return [grad]

    sweep(p, [head], CLASSES, _classes_in_chunk(p, head, arguments["chunk_size"]), step)
