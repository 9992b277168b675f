"""hyper_connection. hyper_connection.cu says how a sample's coefficients lie."""

from typing import Any

import numpy as np

from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.ir.functions import Array
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce
from baracuda_core.schedules.rows import matrix, row_kernel, row_layout

_SOURCE = "attention/hyper_connection.cu"
_THREADS = 128
_MOST_STREAMS = 32  # a lane each
_MOST_KEPT_STREAMS = 8


def infer(x: Spec, pre: Spec, post: Spec, res: Spec, weight: Spec | None, iterations: int) -> Spec:
    checks.axes("batch, streams, features", x=x)
    batch, n, features = x.shape
    if n > _MOST_STREAMS:
        raise checks.bad_shape("x", x, f"have at most {_MOST_STREAMS} streams")
    checks.at_least(0, iterations=iterations)
    checks.broadcasts((batch, n), pre=pre, post=post)
    checks.broadcasts((batch, n, n), res=res)
    checks.shape((features,), weight=weight)
    checks.kind(x.dtype.kind, weight=weight)
    return Spec(x.shape, x.dtype)


def _sinkhorn_on_host(res: Array, iterations: int, mixing: Array) -> None:
    for _ in range(iterations):
        for axis in (1, 2):
            res = res - res.max(axis, keepdims=True)
            res -= np.log(np.exp(res).sum(axis, keepdims=True))
    mixing[...] = np.exp(res)


def _coefficients(p: Builder, x: Ref, a: dict[str, Any]) -> Ref:
    """For each sample, or once for all if they share their parameters."""
    n, wide = x.shape[1], x.dtype.wide
    (count,) = geometry.broadcast_shapes(
        one=(1,), pre=a["pre"].shape[:-1], post=a["post"].shape[:-1], res=a["res"].shape[:-2]
    )
    found, res = (
        p.empty((count, n, n + 2), wide),
        p.dense(a["res"].broadcast_to((count, n, n)), wide),
    )
    gates = [found.select(2, n), found.select(2, n + 1)]
    elementwise(p, "sigmoid(pre), 2 * sigmoid(post)", gates, wide, pre=a["pre"], post=a["post"])
    if p.on_host:
        p.host(_sinkhorn_on_host, res, a["iterations"], found.narrow(2, 0, n))
    else:
        lanes, kernel = geometry.next_power_of_two(n), row_kernel(_SOURCE, "sinkhorn", wide)
        sizes = count, i32(n), i32(lanes), i32(a["iterations"])
        p.launch(kernel, geometry.ceil_div(count * lanes, _THREADS), _THREADS, *sizes, res, found)
    return found.broadcast_to((x.shape[0], n, n + 2))


def plan_rows(
    p: Builder, x: Ref, weight: Ref | None, eps: Any, arguments: dict[str, Any], output: Ref
) -> None:
    batch, n, features = x.shape
    if n > _MOST_KEPT_STREAMS or features * x.dtype.itemsize % VECTOR_BYTES:
        raise Refused(f"it keeps up to {_MOST_KEPT_STREAMS} streams of whole 16-byte packs")
    rows = row_layout(p, x.select(1, 0), kept=n)
    kernel = row_kernel(_SOURCE, "mix_streams", rows.ctype, x.dtype, (weight or x).dtype, *range(n))
    tensors = p.dense(x), output, weight and p.dense(weight)
    coefficients, eps = matrix(_coefficients(p, x, arguments)), p.scalar(eps, x.dtype.wide)
    rows.launch(p, kernel, batch, batch, features, *tensors, coefficients, eps)


def plan_in_passes(
    p: Builder, x: Ref, weight: Ref | None, eps: Any, arguments: dict[str, Any], output: Ref
) -> None:
    (batch, n, features), wide, k = x.shape, x.dtype.wide, _coefficients(p, x, arguments)
    gathered, mixed = p.empty((batch, 1, features), wide), p.empty(x.shape, wide)
    reduce(p, SUM, "k * x", [1], gathered, k=k.narrow(2, n, 1), x=x)
    reduce(p, SUM, "k * x", [2], mixed, k=k.narrow(2, 0, n).unsqueeze(3), x=x.unsqueeze(1))
    layer = p.ops.rms_norm(gathered, (features,), weight, eps)
    elementwise(p, "x + k * layer", output, x=mixed, k=k.narrow(2, n + 1, 1), layer=layer)


def composite(
    ops: Ops,
    x: Value,
    pre: Value,
    post: Value,
    res: Value,
    weight: Value | None,
    eps: Any,
    iterations: int,
) -> Any:
    (_, n, _), wide = x.shape, x.dtype.wide
    streams, logits = x.to(wide), res.to(wide).broadcast_to((*res.shape[:-2], n, n))
    for _ in range(iterations):
        logits = ops.log_softmax(ops.log_softmax(logits, -2), -1)
    gated = ops.map("sigmoid(pre) * x", wide, pre=pre.unsqueeze(-1), x=streams)
    gathered = ops.sum(gated, 1, True)
    mixed = ops.sum(ops.exp(logits).unsqueeze(-1) * streams.unsqueeze(1), 2)
    return ops.map(
        "mixed + 2 * sigmoid(post) * g * rsqrt(square + eps) * (1 if w is None else w)",
        wide,
        mixed=mixed,
        post=post.unsqueeze(-1),
        g=gathered,
        square=ops.mean(gathered * gathered, 2, True),
        eps=eps,
        w=weight,
    ).to(x.dtype)
