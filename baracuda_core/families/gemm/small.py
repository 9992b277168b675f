"""Our kernel for small products. A plain launch costs the host a fraction of a cuBLASLt call."""

from math import prod

from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.gemm.epilogue import Epilogue, one_by_one
from baracuda_core.schedules.alignment import has_whole_packs

_WARPS, _MOST_ROWS_A_WARP, _LOADS_IN_FLIGHT = 4, 8, 16
_MAX_ROWS, _MAX_FEATURES, _MAX_ROW_BYTES, _MAX_WEIGHT_BYTES = 16, 4096, 8 << 10, 1 << 20


def is_small(weight: Ref) -> bool:
    return weight.nbytes <= _MAX_WEIGHT_BYTES


def has_few_rows(p: Builder, x: Ref) -> bool:
    """Whether x goes to this kernel or to matvec, whose sums have orders of their own."""
    return prod(x.shape[:-1]) <= _MAX_ROWS and not p.prefer.batch_invariant


def small_product(p: Builder, output: Ref, x: Ref, weight: Ref, epilogue: Epilogue) -> None:
    """output = epilogue(x @ weight.T), where x `has_few_rows`."""
    (rows, features), row_bytes = output.shape, x.shape[1] * x.dtype.itemsize
    if features > _MAX_FEATURES or row_bytes > _MAX_ROW_BYTES or not is_small(weight):
        raise Refused("it is for a small weight")
    if not (has_whole_packs(x) and has_whole_packs(weight)):
        raise Refused("it needs dense rows in multiples of 16 bytes")
    # The time goes to waiting for loads, so rows share a warp only once every scheduler has one.
    together = min(geometry.next_power_of_two(rows), _MOST_ROWS_A_WARP)
    while together > 1 and features * geometry.ceil_div(rows, together) < 4 * p.gpu.processors:
        together //= 2
    needed = geometry.next_power_of_two(geometry.ceil_div(row_bytes, 32 * VECTOR_BYTES))
    steps = min(_LOADS_IN_FLIGHT // max(together, 2), needed)
    prelude, types, operands = one_by_one(p, epilogue.loop(output, dtypes.float32))
    name = f"small_product<Formula, {x.dtype.ctype}, {together}, {steps}, {types}>"
    p.launch(
        Kernel("gemm/small.cu", name, prelude),
        (geometry.ceil_div(features, _WARPS), geometry.ceil_div(rows, together)),
        32 * _WARPS,
        *(x, x.strides[0], i32(rows), weight, weight.strides[0], i32(features)),
        *(i32(row_bytes // VECTOR_BYTES), *operands),
    )
