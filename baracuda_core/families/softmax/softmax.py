"""softmax and log_softmax."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec
from baracuda_core.ir.reducers import SUM_EXP
from baracuda_core.schedules.formulas import elementwise, reduce
from baracuda_core.schedules.rows import as_rows, matrix, row_kernel, row_layout, trailing_from

SOURCE = "softmax/softmax.cu"


def axis_of(input: Spec, dim: int | None) -> int:
    """With no `dim`, PyTorch's old rule applies."""
    return int(input.ndim not in (0, 1, 3)) if dim is None else geometry.axis(dim, input.ndim)


def statistic(p: Builder, like: Ref, axis: int, dtype: DType) -> Ref:
    """Workspace for one number a row."""
    return p.empty(geometry.replaced(like.shape, axis, 1)[: like.ndim], dtype)


def infer(input: Spec, dim: int | None, dtype: DType | None = None) -> Spec:
    axis_of(input, dim)
    return Spec(input.shape, dtype or input.dtype)


def _converted(input: Ref, output: Ref) -> Ref:
    """Widening a half is exact, and the kernels do it as they load."""
    widens = input.dtype.itemsize == 2 and input.dtype.wide is output.dtype
    return input if widens else input.to(output.dtype)


def plan_rows(p: Builder, op: Any, input: Ref, dim: int | None, output: Ref) -> None:
    trailing = trailing_from(input, axis_of(input, dim))
    x, y = as_rows(p, _converted(input, output), trailing), as_rows(p, output, trailing)
    rows = row_layout(p, x)
    kernel = row_kernel(SOURCE, "softmax", rows.ctype, x.dtype, y.dtype, op.traits["log"])
    rows.launch(p, kernel, x.shape[0], *x.shape, matrix(x), matrix(y))


def plan_any_axis(p: Builder, op: Any, input: Ref, dim: int | None, output: Ref) -> None:
    x, axis = _converted(input, output), axis_of(input, dim)
    peak, scale = (statistic(p, x, axis, x.dtype.wide) for _ in range(2))
    if op.traits["log"]:
        finish, formula = "peak, log(total)", "x - peak - scale"
    else:
        finish, formula = "peak, 1 / total", "exp_approx(x - peak) * scale"
    reduce(p, SUM_EXP, "x", [axis], [peak, scale], finish=finish, x=x)
    elementwise(p, formula, output, x=x, peak=peak, scale=scale)
