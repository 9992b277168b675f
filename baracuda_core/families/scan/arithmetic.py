"""cumsum and cumprod."""

from baracuda_core import geometry
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.dtypes import DType
from baracuda_core.families.reduce.sums import accumulated, elements
from baracuda_core.families.scan import scan
from baracuda_core.families.scan.scanners import AFFINE, RUNNING_PRODUCT, RUNNING_SUM, Scanner
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value


def infer(input: Spec, dim: int, dtype: DType | None) -> Spec:
    geometry.axis(dim, input.ndim)
    return input.like(accumulated(input, dtype))


def _plan(p: Builder, scanner: Scanner, input: Ref, dim: int, reverse: bool, output: Ref) -> None:
    x = elements(input, output.dtype)
    scan(p, scanner, "x", dim, output, compute=output.dtype.wide, reverse=reverse, x=x)


def plan_sum(p: Builder, input: Ref, dim: int, reverse: bool, output: Ref) -> None:
    _plan(p, RUNNING_SUM, input, dim, reverse, output)


def plan_product(p: Builder, input: Ref, dim: int, reverse: bool, output: Ref) -> None:
    _plan(p, RUNNING_PRODUCT, input, dim, reverse, output)


def sum_gradient(ops: Ops, grad: Value, dim: int, reverse: bool) -> Value:
    result: Value = ops.cumsum(grad, dim, reverse=not reverse)
    return result


def product_gradient(ops: Ops, grad: Value, input: Value, dim: int, reverse: bool) -> Value:
    result: Value = ops.cumprod_backward(grad, input.to(grad.dtype), dim, reverse)
    return result


def infer_backward(input: Spec) -> Spec:
    return input.like()


def plan_product_backward(
    p: Builder, grad: Ref, input: Ref, dim: int, reverse: bool, output: Ref
) -> None:
    """dx[i] = prod(x[:i]) * (g[i] + s[i + 1]), where s[i] = x[i] * (g[i] + s[i + 1]).

    Nothing is divided, so zeros need no care.
    """
    earlier = p.empty_like(input.like(input.dtype.wide))
    scan(p, RUNNING_PRODUCT, "x", dim, earlier, reverse=reverse, exclusive=True, x=input)
    values = {"x": input, "g": grad, "earlier": earlier}
    term, finish = "conj(x), conj(x) * g", "conj(earlier) * (g + term)"
    scan(p, AFFINE, term, dim, output, finish, reverse=not reverse, exclusive=True, **values)
