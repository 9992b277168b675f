"""Launches the row kernel of norm.cu, which all the norms share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import shape_argument
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.schedules.rows import matrix, row_kernel, row_layout


def check_parameters(input: Spec, shape: Shape, parameters: Mapping[str, Spec | None]) -> None:
    for name, spec in parameters.items():
        if spec and spec.shape != shape:
            raise ArgumentValueError(f"'{name}' has shape {spec.shape}, not {shape}")
        if spec and spec.dtype.kind != input.dtype.kind:
            raise ArgumentTypeError(f"'{name}' is {spec.dtype}; convert it to {input.dtype}")


class Affine(NamedTuple):
    ctype: str
    argument: Packed


def _alike(p: Builder, x: Ref, *vectors: Ref | None) -> tuple[DType, list[Ref | None]]:
    found = {ref.dtype for ref in vectors if ref} or {x.dtype}
    dtype = found.pop() if len(found) == 1 else x.dtype.wide
    return dtype, [ref and p.dense(ref, dtype) for ref in vectors]


def by_column(p: Builder, x: Ref, weight: Ref | None = None, bias: Ref | None = None) -> Affine:
    dtype, vectors = _alike(p, x, weight, bias)
    return Affine(f"ByColumn<{dtype.ctype}, {str(bias is not None).lower()}>", struct(*vectors))


def by_channel(
    p: Builder, x: Ref, weight: Ref | None, bias: Ref | None, groups: int, channels: int
) -> Affine:
    """Each row of `x` is a group of `channels`."""
    (dtype, vectors), positions = _alike(p, x, weight, bias), x.shape[1] // channels
    even = positions * x.dtype.itemsize % VECTOR_BYTES == 0
    argument = struct(*vectors, groups, shape_argument("i32", [positions, channels]))
    return Affine(f"ByChannel<{dtype.ctype}, {str(even).lower()}>", argument)


def normalize_rows(
    p: Builder,
    kind: str,
    x: Ref,
    y: Ref,
    affine: Affine,
    eps: Any,
    mean: Ref | None,
    saved: Ref | None,
    residual: Ref | None = None,
    sum: Ref | None = None,
) -> None:
    """The matrices come from `as_rows`, and `kind` is one of the kernel's statistics."""
    adds = residual is not None
    rows = row_layout(p, x, kept=1 + adds)
    kernel = row_kernel("norm/norm.cu", "norm", rows.ctype, x.dtype, kind, affine.ctype, adds)
    matrices, eps = map(matrix, (x, residual, y, sum)), p.scalar(eps, x.dtype.wide)
    arguments = *x.shape, *matrices, affine.argument, eps, mean, saved
    # With few rows, the launch takes as long as the work.
    rows.launch(p, kernel, x.shape[0], *arguments, overlaps=x.shape[0] <= p.gpu.processors)
