"""sparsemax: the Euclidean projection of each row onto the simplex."""

from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.ir.functions import Array
from baracuda_core.schedules.rows import as_rows, matrix, row_kernel, row_layout


def infer(input: Spec, dim: int) -> Spec:
    geometry.axis(dim, input.ndim)
    return Spec(input.shape, input.dtype)


def gradient(ops: Ops, grad: Value, output: Value, dim: int) -> Any:
    formula = "dy - sum(dy if y > 0 else 0) / sum(cast(y > 0)) if y > 0 else 0 * y"
    return ops.along(formula, [dim], output.dtype, dy=grad, y=output)


def on_host(input: Array, dim: int) -> Any:
    """tau is the greatest of (the sum of the k largest - 1) / k."""
    x = np.moveaxis(np.atleast_1d(input), dim, -1)
    z = x - x.max(-1, keepdims=True)
    sums = np.cumsum(-np.sort(-z), -1, dtype=np.float64)
    tau = ((sums - 1) / np.arange(1, z.shape[-1] + 1)).max(-1, keepdims=True)
    return np.moveaxis(np.maximum(z - tau, 0), -1, dim)


def plan(p: Builder, input: Ref, dim: int, output: Ref) -> None:
    axis = geometry.axis(dim, input.ndim)
    source, target = input.movedim(axis, -1), output.movedim(axis, -1)
    written = target if target.is_contiguous else p.empty(target.shape, target.dtype)
    x, y = as_rows(p, source), as_rows(p, written)
    rows = row_layout(p, x)
    kernel = row_kernel("softmax/sparsemax.cu", "sparsemax", rows.ctype, x.dtype)
    rows.launch(p, kernel, x.shape[0], *x.shape, matrix(x), matrix(y))
    if written is not target:
        p.copy(target, written)
