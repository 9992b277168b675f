"""rms_norm and its backward pass."""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.families.map import elementwise
from baracuda_core.families.reduce import SUM, reduce
from baracuda_core.families.rows import as_rows, matrix, row_layout
from baracuda_core.geometry import Shape, ceil_div
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value

_SOURCE = "norm/rms_norm.cu"
_RESIDENT_THREADS = 1024  # on an SM, at the backward kernel's 64 registers


def infer(input: Spec, normalized_shape: Shape, weight: Spec | None) -> tuple[Spec, Spec]:
    lead = input.ndim - len(normalized_shape)
    if not normalized_shape or lead < 0 or input.shape[lead:] != normalized_shape:
        raise ArgumentValueError(
            f"'normalized_shape' is {normalized_shape}; it must be the last axes of {input.shape}"
        )
    if weight and weight.shape != normalized_shape:
        raise ArgumentValueError(f"'weight' has shape {weight.shape}, not {normalized_shape}")
    if weight and weight.dtype.kind != input.dtype.kind:
        raise ArgumentTypeError(f"'weight' is {weight.dtype}; convert it to {input.dtype}")
    return Spec(input.shape, input.dtype), Spec(input.shape[:lead], input.dtype.wide)


def plan_in_passes(
    p: Builder,
    input: Ref,
    normalized_shape: Shape,
    weight: Ref | None,
    eps: Any,
    outputs: list[Any],
) -> None:
    wide, lead = input.dtype.wide, input.ndim - len(normalized_shape)
    rstd = _per_row(outputs[1] or p.empty(input.shape[:lead], wide), input)
    squares, eps = p.empty(rstd.shape, wide), wide.eps if eps is None else eps
    reduce(p, SUM, "x * x", range(lead, input.ndim), squares, x=input)
    elementwise(p, "rsqrt(s / n + eps)", rstd, wide, s=squares, n=prod(normalized_shape), eps=eps)
    elementwise(p, "x * r * (1 if w is None else w)", outputs[0], wide, x=input, r=rstd, w=weight)


def _per_row(statistic: Ref, input: Ref) -> Ref:
    return statistic.reshape(*statistic.shape, *(1,) * (input.ndim - statistic.ndim))


def plan(
    p: Builder,
    input: Ref,
    normalized_shape: Shape,
    weight: Ref | None,
    eps: Any,
    output: Ref,
    rstd: Ref | None,
) -> None:
    if not input.size:
        p.clear(rstd or output)
        return
    x, y = as_rows(p, input, len(normalized_shape)), as_rows(p, output, len(normalized_shape))
    rows, wide = row_layout(p, x), x.dtype.wide
    kernel = Kernel(
        _SOURCE, f"rms_norm<{rows.ctype}, {x.dtype.ctype}, {(weight or x).dtype.ctype}>"
    )
    weight, eps = weight and p.dense(weight), p.scalar(wide.eps if eps is None else eps, wide)
    rows.launch(p, kernel, x.shape[0], *x.shape, matrix(x), matrix(y), weight, eps, rstd)


def gradient(
    ops: Ops, needs: set[str], grad: Value, input: Value, weight: Value | None, rstd: Value
) -> dict[str, Value]:
    if "weight" not in needs:
        return {"input": ops.rms_norm_backward(grad, input, weight, rstd, False)}
    return dict(zip(("input", "weight"), ops.rms_norm_backward(grad, input, weight, rstd, True)))


def infer_backward(input: Spec, weight: Spec, for_weight: bool) -> tuple[Spec, Spec | None]:
    return Spec(input.shape, input.dtype), Spec(weight.shape, weight.dtype) if for_weight else None


def plan_backward_in_passes(
    p: Builder, grad: Ref, input: Ref, weight: Ref | None, rstd: Ref, outputs: list[Any]
) -> None:
    values = {"dy": grad, "x": input, "r": _per_row(rstd, input), "w": weight}
    mean, n = p.empty_like(_per_row(rstd, input)), prod(input.shape[rstd.ndim :])
    shared = "h = conj(x * r); g = dy if w is None else dy * conj(w)"
    inner = range(rstd.ndim, input.ndim)
    reduce(p, SUM, f"{shared}; g * h", inner, mean, finish="total / n", n=n, **values)
    elementwise(p, f"{shared}; conj(r) * (g - h * mean)", outputs[0], mean=mean, **values)
    reduce(p, SUM, f"{shared}; dy * h", range(rstd.ndim), [outputs[1]], **values)


def plan_backward(
    p: Builder,
    grad: Ref,
    input: Ref,
    weight: Ref | None,
    rstd: Ref,
    grad_input: Ref,
    grad_weight: Ref | None,
) -> None:
    if not input.size:
        p.clear(grad_weight or grad_input)
        return
    dy, x, dx = (as_rows(p, ref, input.ndim - rstd.ndim) for ref in (grad, input, grad_input))
    (count, columns), rstd = x.shape, p.dense(rstd).reshape(x.shape[0], 1)
    rows = row_layout(p, x, kept=2)
    fused = grad_weight is not None and rows.packs > 0 and not rows.ragged
    groups, partials = count, None
    if fused:
        resident = max(p.gpu.processors * _RESIDENT_THREADS // (rows.threads * rows.blocks), 1)
        groups = ceil_div(min(count, resident), rows.rows_per_block) * rows.rows_per_block
        partials = p.empty((groups, columns), rstd.dtype)
    types = f"{rows.ctype}, {x.dtype.ctype}, {(weight or x).dtype.ctype}, {str(fused).lower()}"
    rows.launch(
        p,
        Kernel(_SOURCE, f"rms_norm_backward<{types}>"),
        groups,
        *(count, columns, matrix(dy), matrix(x), matrix(dx)),
        *(weight and p.dense(weight), rstd, partials),
    )
    if grad_weight and partials:
        reduce(p, SUM, "x", [0], grad_weight, x=partials)
    elif grad_weight:
        reduce(p, SUM, "dy * x * rstd", [0], grad_weight, dy=dy, x=x, rstd=rstd)
