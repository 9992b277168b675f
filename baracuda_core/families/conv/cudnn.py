"""Convolutions through cuDNN."""

from math import prod

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.catalog.schema import SkuEntry
from baracuda_core.families.conv.problem import Problem, laid_out
from baracuda_core.families.conv.windows import Windows
from baracuda_core.families.cudnn import backend
from baracuda_core.families.cudnn.backend import (
    CONVOLUTION_MODE,
    DATA_TYPE,
    DATA_TYPES,
    DESCRIPTOR,
    DOUBLE,
    FLOAT,
    INT64,
    Attribute,
    Descriptor,
    Kind,
    Note,
)

# For each result, the operation and its first attribute. Beta, the convolution, the weight, the
# image and the features follow alpha, in that order.
_OPERATIONS = {
    "features": (Kind.FORWARD, Attribute.FORWARD_ALPHA),
    "image": (Kind.BACKWARD_DATA, Attribute.BACKWARD_DATA_ALPHA),
    "weight": (Kind.BACKWARD_FILTER, Attribute.BACKWARD_FILTER_ALPHA),
}
_CROSS_CORRELATION = 1
_SMALL_COLUMNS = 1 << 19  # elements, which take no longer to write than a launch does


def _is_launch_bound(problem: Problem) -> bool:
    """For channels-first halves, cuDNN transposes all three tensors, each in a launch."""
    taps, (batch, _, *counts) = prod(problem.windows.kernel), problem.features.shape
    transposes = problem.output.dtype.itemsize == 2 and taps > 1 and not problem.channels_last
    return transposes and batch * problem.image.shape[1] * taps * prod(counts) <= _SMALL_COLUMNS


def plan(p: Builder, problem: Problem, sku: SkuEntry) -> None:
    if _is_launch_bound(problem) and not p.forced:
        raise Refused("a product with the image's columns takes fewer launches")
    after, dtype = _padding_after(problem), problem.output.dtype
    operands = problem.weight, problem.image, problem.features
    refs = dict(enumerate((laid_out(p, ref, problem.channels_last) for ref in operands), 1))
    (kind, alpha), real = _OPERATIONS[problem.result], DOUBLE if dtype.itemsize == 8 else FLOAT
    with backend.planning(p) as handle:
        parts = _convolution(problem.windows, after, dtype), *map(_tensor, refs, refs.values())
        described = ((name, DESCRIPTOR, part) for name, part in enumerate(parts, alpha + 2))
        operation = Descriptor(kind, (alpha, real, 1), (alpha + 1, real, 0), *described)
        chosen = backend.best_plan(p, handle, operation, _barred_notes(dtype, sku))
        backend.execute(p, chosen, refs)


def _tensor(uid: int, ref: Ref) -> Descriptor:
    return Descriptor(
        Kind.TENSOR,
        (Attribute.TENSOR_TYPE, DATA_TYPE, DATA_TYPES[ref.dtype.ctype]),
        (Attribute.DIMENSIONS, INT64, ref.shape),
        (Attribute.STRIDES, INT64, ref.strides),
        (Attribute.UID, INT64, uid),
        (Attribute.ALIGNMENT, INT64, VECTOR_BYTES),
    )


def _convolution(windows: Windows, after: list[int], dtype: DType) -> Descriptor:
    return Descriptor(
        Kind.CONVOLUTION,
        (Attribute.COMPUTE_TYPE, DATA_TYPE, DATA_TYPES[dtype.wide.ctype]),
        (Attribute.MODE, CONVOLUTION_MODE, _CROSS_CORRELATION),
        (Attribute.SPATIAL_DIMS, INT64, len(after)),
        (Attribute.PRE_PADDINGS, INT64, windows.padding),
        (Attribute.POST_PADDINGS, INT64, after),
        (Attribute.DILATIONS, INT64, windows.dilation),
        (Attribute.FILTER_STRIDES, INT64, windows.stride),
    )


def _padding_after(problem: Problem) -> list[int]:
    """cuDNN derives the number of windows from it, and has most engines where it is even."""
    windows, after = problem.windows, []
    reach = windows.reach(problem.features.shape[2:])
    for size, end, before, stride in zip(
        problem.image.shape[2:], reach, windows.padding, windows.stride
    ):
        fitting = [n for n in (before, max(end - size, 0)) if 0 <= size + n - end < stride]
        if not fitting:
            raise Refused("cuDNN would count more windows than there are")
        after.append(fitting[0])
    return after


def _barred_notes(dtype: DType, sku: SkuEntry) -> list[Note]:
    """Those of the engines that would break the SKU's promises."""
    barred = [Note.DOWN_CONVERT_INPUTS, Note.REDUCED_PRECISION_REDUCTION]
    if dtype is dtypes.float32 and sku.math != "tf32":
        barred.append(Note.TENSOR_CORE)
    if dtype.wide is not dtype:  # these keep their transforms in 16 bits
        barred += Note.FFT, Note.WINOGRAD, Note.WINOGRAD_4X4, Note.WINOGRAD_6X6, Note.WINOGRAD_13X13
    if sku.deterministic:
        barred.append(Note.NONDETERMINISTIC)
    return barred
