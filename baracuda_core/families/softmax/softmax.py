"""softmax and its backward pass."""

from baracuda_core import geometry
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.dtypes import DType
from baracuda_core.families.map import elementwise
from baracuda_core.families.reduce import SUM, SUM_EXP, reduce
from baracuda_core.families.rows import as_rows, matrix, row_layout
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value

_SOURCE = "softmax/softmax.cu"


def _axis(input: Spec, dim: int | None) -> int:
    """With no `dim`, PyTorch's old rule applies."""
    return int(input.ndim not in (0, 1, 3)) if dim is None else geometry.axis(dim, input.ndim)


def _require_last(input: Spec, dim: int | None) -> None:
    if any(size != 1 for size in input.shape[_axis(input, dim) + 1 :]):
        raise Refused("the axis is not the last")


def infer(input: Spec, dim: int | None, dtype: DType | None = None) -> Spec:
    _axis(input, dim)
    return Spec(input.shape, dtype or input.dtype)


def plan_rows(p: Builder, input: Ref, dim: int | None, output: Ref) -> None:
    _require_last(input, dim)
    trailing = input.ndim - _axis(input, dim)
    x, y = as_rows(p, input.to(output.dtype), trailing), as_rows(p, output, trailing)
    rows = row_layout(p, x)
    kernel = Kernel(_SOURCE, f"softmax<{rows.ctype}, {x.dtype.ctype}>")
    rows.launch(p, kernel, x.shape[0], *x.shape, matrix(x), matrix(y))


def _statistic(p: Builder, like: Ref, axis: int) -> Ref:
    return p.empty(geometry.replaced(like.shape, axis, 1)[: like.ndim], like.dtype.wide)


def plan_any_axis(p: Builder, input: Ref, dim: int | None, output: Ref) -> None:
    x, axis = input.to(output.dtype), _axis(input, dim)
    peak, scale = _statistic(p, x, axis), _statistic(p, x, axis)
    reduce(p, SUM_EXP, "x", [axis], [peak, scale], finish="peak, 1 / total", x=x)
    elementwise(p, "exp_approx(x - peak) * scale", output, x=x, peak=peak, scale=scale)


def gradient(ops: Ops, grad: Value, output: Value, dim: int | None) -> Value:
    result: Value = ops.softmax_backward(grad, output, dim)
    return result


def infer_backward(input: Spec) -> Spec:
    return Spec(input.shape, input.dtype)


def plan_backward_rows(p: Builder, grad: Ref, input: Ref, dim: int | None, output: Ref) -> None:
    _require_last(input, dim)
    trailing = input.ndim - _axis(input, dim)
    dy, y, dx = (as_rows(p, ref, trailing) for ref in (grad, input, output))
    rows = row_layout(p, y, kept=2)
    kernel = Kernel(_SOURCE, f"softmax_backward<{rows.ctype}, {y.dtype.ctype}>")
    rows.launch(p, kernel, y.shape[0], *y.shape, matrix(dy), matrix(y), matrix(dx))


def plan_backward_any_axis(p: Builder, grad: Ref, input: Ref, dim: int | None, output: Ref) -> None:
    axis = _axis(input, dim)
    inner = _statistic(p, input, axis)
    reduce(p, SUM, "dy * y", [axis], inner, dy=grad, y=input)
    elementwise(p, "y * (dy - inner)", output, dy=grad, y=input, inner=inner)
