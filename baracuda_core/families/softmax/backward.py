"""The backward pass of softmax, log_softmax and sparsemax: one sum along the axis, then a map."""

from functools import cache
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.softmax.softmax import SOURCE, axis_of, statistic
from baracuda_core.ir import to_cuda
from baracuda_core.ir.operands import Exact
from baracuda_core.ir.parse import parse
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce
from baracuda_core.schedules.rows import as_rows, matrix, row_kernel, row_layout, trailing_from

# The term that is summed, and dx. A complex term carries two sums.
_RULES = {
    "softmax": ("dy * y", "y * (dy - total)"),
    "log_softmax": ("dy", "dy - exp_approx(y) * total"),
    "sparsemax": (
        "complex(dy if y > 0 else 0.0, 1.0 if y > 0 else 0.0)",
        "dy - real(total) / imag(total) if y > 0 else y",
    ),
}


def gradient(
    ops: Ops, op: Any, grad: Value, output: Value, dim: int | None, input_spec: Spec
) -> Any:
    dtype = input_spec.dtype if input_spec.dtype.wide is output.dtype else output.dtype
    return ops.softmax_backward(grad, output, dim, op.name, dtype)


def infer(result: Spec, dtype: DType) -> Spec:
    return Spec(result.shape, dtype)


@cache
def _functor(of: str, compute: DType) -> str:
    formulas = [parse(text) for text in _RULES[of]]
    parameters = [f"auto {to_cuda.variable(name)}" for name in ("dy", "y", "total")]
    term = to_cuda.function("term", formulas[0], parameters[:2], compute)
    apply = to_cuda.function("apply", formulas[1], parameters, compute)
    return f"{to_cuda.includes(*formulas)}struct Rule {{\n{term}{apply}}};"


def plan_rows(p: Builder, grad: Ref, result: Ref, dim: int | None, of: str, output: Ref) -> None:
    trailing = trailing_from(result, axis_of(result, dim))
    dy, y, dx = (as_rows(p, ref, trailing) for ref in (grad.to(result.dtype), result, output))
    rows = row_layout(p, y, kept=2)
    kernel = row_kernel(SOURCE, "softmax_backward", "Rule", rows.ctype, y.dtype, dx.dtype)
    kernel = kernel._replace(prelude=_functor(of, y.dtype.wide))
    rows.launch(p, kernel, y.shape[0], *y.shape, matrix(dy), matrix(y), matrix(dx))


def plan_any_axis(
    p: Builder, grad: Ref, result: Ref, dim: int | None, of: str, output: Ref
) -> None:
    (term, formula), axis, wide = _RULES[of], axis_of(result, dim), result.dtype.wide
    total = statistic(p, result, axis, wide.complex if "complex" in term else wide)
    values: dict[str, Any] = {"dy": Exact(grad), "y": Exact(result)}
    reduce(p, SUM, term, [axis], total, compute=total.dtype, **values)
    elementwise(p, formula, output, wide, total=Exact(total), **values)
