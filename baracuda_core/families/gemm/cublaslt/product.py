"""One batched matrix product as a call to cuBLASLt."""

from functools import cache

from baracuda_core.backends.arguments import i32, number, packed
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import CURRENT_STREAM, ByAddress, Call, per_stream
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Number
from baracuda_core.families.gemm.cublaslt.algorithms import algorithm_for
from baracuda_core.families.gemm.cublaslt.descriptors import (
    FUSED_ACTIVATIONS,
    Problem,
    Stored,
    handles,
    layout_of,
    operation_of,
)
from baracuda_core.families.gemm.epilogue import Epilogue, Scalar

_SET_ATTRIBUTE = "cublasLtMatmulDescSetAttribute"


def can_fuse(epilogue: Epilogue, dtype: DType) -> bool:
    """Whether the library has such an epilogue, for results of `dtype`."""
    # Its tanh is good to about 2^-11.
    accurate = epilogue.activation != "gelu_tanh" or dtype.itemsize == 2
    return (
        accurate
        and epilogue.activation in FUSED_ACTIVATIONS
        and Ref not in (type(epilogue.alpha), type(epilogue.beta))
        and (not epilogue.addend or epilogue.addend.dtype is dtype)
        and (not epilogue.bias or epilogue.bias.dtype is dtype)
    )


def add_product(
    p: Builder, output: Ref, a: Ref, b: Ref, epilogue: Epilogue, math: str, fast_sums: bool
) -> bool:
    """False if the library has no algorithm. `output` and the addend have a leading dimension, and
    `a` and `b` have one in either order.

    cuBLAS is column-major, so it is asked for output^T = b^T @ a^T.
    """
    addend, result = epilogue.addend, Stored.of(output)
    stored: Problem = Stored.of(b, b.dtype.itemsize == 1), Stored.of(a)
    stored += Stored.of(addend) if addend else result, result
    sums = a.dtype.wide if a.dtype.inexact else dtypes.int32
    pointed = epilogue.scale_b, epilogue.scale_a, epilogue.bias
    ranks = tuple([ref and len(ref.shape) for ref in pointed])
    transposed = stored[0].transposed, stored[1].transposed
    operation = operation_of(sums, math, transposed, fast_sums, epilogue.activation, ranks)
    if not operation or not (chosen := algorithm_for(p, operation, stored, math)):
        return False

    layouts = [*map(layout_of, stored)]
    workspace = p.empty((chosen.workspace_bytes,), dtypes.uint8) if chosen.workspace_bytes else None
    p.resources += layouts, chosen
    arguments = (
        *(per_stream(handles(p.backend)[1]), operation.run.handle),
        _factor(epilogue.alpha, 1, sums),
        *(b, layouts[0].handle, a, layouts[1].handle),
        _factor(epilogue.beta, 1, sums) if addend else _factor(None, 0, sums),
        *(addend or output, layouts[2].handle, output, layouts[3].handle),
        *(chosen.address, workspace, chosen.workspace_bytes, CURRENT_STREAM),
    )
    settings = [
        Call("cublasLt", _SET_ATTRIBUTE, (operation.run.handle, name, ByAddress(packed(ref)), 8))
        for name, ref in zip(operation.addresses, filter(None, pointed))
    ]
    p.call(*settings, Call("cublasLt", "cublasLtMatmul", arguments), mutex=operation.mutex)
    return True


@cache
def _constant(value: int, sums: DType) -> ByAddress:
    return ByAddress(number(value, sums) if sums.inexact else i32(value))


def _factor(value: Scalar | None, default: int, sums: DType) -> ByAddress:
    is_given = isinstance(value, Number) and sums.inexact
    return ByAddress(number(value, sums)) if is_given else _constant(default, sums)  # type: ignore[arg-type]
