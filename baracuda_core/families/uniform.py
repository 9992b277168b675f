"""The kernel argument of kernels_cu/include/uniform.cuh."""

from baracuda_core.backends.arguments import Packed, number, struct
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Number

Uniform = Ref | Number | float


def uniform(value: Uniform, seen_as: DType) -> tuple[str, Packed]:
    """The type and the argument, for a number, a 0-d tensor or a vector. A number takes the type of
    the usual tensor, so that both forms share a kernel."""
    whole = seen_as is dtypes.int64
    form = dtypes.int64 if whole else dtypes.float64
    if isinstance(value, Ref):
        stored, argument = value.dtype, struct(value, sum(value.strides), number(0, form))
    else:
        stored, argument = form if whole else dtypes.float32, struct(None, 0, number(value, form))
    return f"Uniform<{stored.ctype}, {seen_as.ctype}>", argument
