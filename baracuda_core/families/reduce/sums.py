"""sum and count_nonzero."""

from baracuda_core import dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.dtypes import DType
from baracuda_core.families.map import Exact
from baracuda_core.families.reduce import SUM, reduce
from baracuda_core.families.reduce.axes import Dims, reduced_axes, reduced_shape, with_kept_axes
from baracuda_core.spec import Spec
from baracuda_core.value import Value


def accumulated(input: Spec, dtype: DType | None) -> DType:
    """The dtype of a sum or a product."""
    return dtype or (input.dtype if input.dtype.inexact else dtypes.int64)


def elements(input: Ref, dtype: DType) -> Ref:
    """`dtype` applies before accumulating. A load can convert to any but a narrow float."""
    return input if dtype.wide is dtype else input.to(dtype)


def infer(input: Spec, dim: Dims, keepdim: bool, dtype: DType | None) -> Spec:
    return Spec(reduced_shape(input, dim, keepdim), accumulated(input, dtype))


def plan(p: Builder, input: Ref, dim: Dims, output: Ref) -> None:
    input = elements(input, output.dtype)
    reduce(p, SUM, "x", reduced_axes(input, dim), output, compute=output.dtype.wide, x=input)


def gradient(grad: Value, input_spec: Spec, dim: Dims) -> Value:
    return with_kept_axes(grad.to(input_spec.dtype), input_spec, dim).broadcast_to(input_spec.shape)


def infer_count(input: Spec, dim: Dims) -> Spec:
    return Spec(reduced_shape(input, dim, False), dtypes.int64)


def plan_count(p: Builder, input: Ref, dim: Dims, output: Ref) -> None:
    reduce(p, SUM, "x != 0", reduced_axes(input, dim), output, x=Exact(input))
