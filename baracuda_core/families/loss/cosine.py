"""cosine_similarity and cosine_embedding_loss, from the inner products aa, ab and bb.

With lengths la and lb, and the divisors na and nb that stand for them, cos = ab / (na * nb) and
d cos / da = b / (na * nb) - a * cos / (na * la).
"""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.loss.reduction import divisor_of, loss_spec, reduction_of, write_loss
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_PRODUCTS = ("aa", "ab", "bb")
_CLAMPED = """
la = sqrt(aa); lb = sqrt(bb); na = maximum(la, eps); nb = maximum(lb, eps)
cos = ab / na / nb
"""
_PADDED = """
la = sqrt(aa + 1e-12); lb = sqrt(bb + 1e-12); na = la; nb = lb
cos = ab / na / nb
"""


def _products(
    p: Builder, a: Ref, b: Ref, dim: int, saved: list[Ref | None], wide: dtypes.DType
) -> dict[str, Any]:
    shape = geometry.broadcast_shapes(a=a.shape, b=b.shape)
    axis = geometry.axis(dim, len(shape))
    aa, ab, bb = (ref or p.empty(_kept(shape, axis), wide) for ref in saved)
    reduce(p, SUM, "a * a, a * b, b * b", [axis], [aa, ab, bb], compute=wide, a=a, b=b)
    return dict(zip(_PRODUCTS, (aa, ab, bb)))


def _kept(shape: Shape, axis: int) -> Shape:
    return geometry.replaced(shape, axis, 1)[: len(shape)]


def _pull_back(ops: Ops, formula: str, a: Value, b: Value, **values: Any) -> Any:
    """`formula` sets g, the gradient of cos."""
    formula += "\ng / na / nb, g * cos / na / la if la else 0, g * cos / nb / lb if lb else 0"
    k, ka, kb = ops.map(formula, [values["ab"].dtype] * 3, **values)
    shape = geometry.broadcast_shapes(a=a.shape, b=b.shape, k=k.shape)
    stored = [x.dtype if x.shape == shape and x.dtype.inexact else k.dtype for x in (a, b)]
    return ops.map("k * b - ka * a, k * a - kb * b", stored, a=a, b=b, k=k, ka=ka, kb=kb)


def infer_similarity(x1: Spec, x2: Spec, dim: int, eps: float) -> list[Spec]:
    require(eps >= 0, "'eps' must not be negative")
    shape, dtype = geometry.broadcast_shapes(x1=x1.shape, x2=x2.shape), dtypes.result_type((x1, x2))
    axis = geometry.axis(dim, len(shape))
    products = [Spec(_kept(shape, axis), dtype.wide) for _ in _PRODUCTS]
    return [Spec(geometry.replaced(shape, axis), dtype), *products]


def plan_similarity(p: Builder, x1: Ref, x2: Ref, dim: int, eps: float, outputs: list[Any]) -> None:
    products = _products(p, x1, x2, dim, outputs[1:], outputs[0].dtype.wide)
    elementwise(p, f"{_CLAMPED}cos", outputs[0].reshape(*products["ab"].shape), eps=eps, **products)


def similarity_gradient(
    ops: Ops, grad: Value, x1: Value, x2: Value, eps: float, aa: Value, ab: Value, bb: Value
) -> dict[str, Value]:
    grads = _pull_back(
        ops, _CLAMPED, x1, x2, g=grad.reshape(*ab.shape), eps=eps, aa=aa, ab=ab, bb=bb
    )
    return dict(zip(("x1", "x2"), grads))


def infer_loss(input1: Spec, input2: Spec, target: Spec, arguments: dict[str, Any]) -> list[Spec]:
    if target.ndim > 1 or {input1.ndim, input2.ndim} != {target.ndim + 1}:
        raise ArgumentValueError(
            f"'input1' {input1.shape} and 'input2' {input2.shape} must be (N, D) with a 'target' "
            f"of (N,), or (D,) with one of (); it is {target.shape}"
        )
    require(input1.shape[-1] == input2.shape[-1], "'input2' needs as many features as 'input1'")
    pairs = geometry.broadcast_shapes(input1=input1.shape[:-1], input2=input2.shape[:-1])
    shape = geometry.broadcast_shapes(input1=pairs, target=target.shape)
    loss = loss_spec(reduction_of(arguments), shape, dtypes.result_type((input1, input2)))
    return [loss, *(Spec((*pairs, 1), loss.dtype.wide) for _ in _PRODUCTS)]


def plan_loss(
    p: Builder, input1: Ref, input2: Ref, target: Ref, arguments: dict[str, Any], outputs: list[Any]
) -> None:
    values = _products(p, input1, input2, -1, outputs[1:], outputs[0].dtype.wide)
    values.update(t=target.unsqueeze(-1), margin=arguments["margin"])
    shape = geometry.broadcast_shapes(ab=values["ab"].shape, t=values["t"].shape)
    formula = f"{_PADDED}1 - cos if t == 1 else maximum(cos - margin, 0.0) if t == -1 else 0"
    write_loss(p, formula, shape, reduction_of(arguments), outputs[0], **values)


def loss_gradient(
    ops: Ops, grad: Value, arguments: dict[str, Any], aa: Value, ab: Value, bb: Value
) -> dict[str, Value]:
    t = arguments["target"].unsqueeze(-1)
    n = divisor_of(reduction_of(arguments), geometry.broadcast_shapes(ab=ab.shape, t=t.shape))
    formula = f"{_PADDED}g = grad / n * (-1 if t == 1 else 1 if t == -1 and cos >= margin else 0)"
    values = {"grad": grad.unsqueeze(-1), "n": n, "t": t, "margin": arguments["margin"]}
    names = "input1", "input2"
    a, b = (arguments[name] for name in names)
    return dict(zip(names, _pull_back(ops, formula, a, b, aa=aa, ab=ab, bb=bb, **values)))
