"""cuBLASLt's handles and descriptors. Plans share those that are equal."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from baracuda_core import _native
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.layout import aligned_width
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import VECTOR_BYTES

# cudaDataType_t
DATA_TYPES = {
    "f32": 0,
    "f64": 1,
    "f16": 2,
    "i8": 3,
    "c64": 4,
    "c128": 5,
    "i32": 10,
    "bf16": 14,
    "e4m3": 28,
    "e5m2": 29,
}
# cublasComputeType_t, by the sums' real type and the SKU's math
_COMPUTE_TYPES = {
    ("f32", "ieee"): 68,
    ("f64", "ieee"): 70,
    ("i32", "ieee"): 72,
    ("f32", "tf32"): 77,
    ("f64", "emulated"): 79,
}
REMEMBERED = 4096  # layouts, and choices of an algorithm
_ADDRESSES = "A_SCALE_POINTER", "B_SCALE_POINTER", "BIAS_POINTER"
# The library's own GELU is the tanh approximation.
FUSED_ACTIVATIONS = {None: None, "relu": "RELU", "gelu_tanh": "GELU"}


@cache
def bindings() -> Any:
    libraries.load("cublasLt")
    return libraries.bindings("nvmath.bindings.cublasLt")


@cache
def handles(backend: Backend) -> tuple[int, _native.PerStream]:
    """One for planning, and one for each stream that plans run on."""

    def create(stream: int = 0) -> int:
        with backend.current():
            return int(bindings().create())

    return create(), _native.PerStream(create)


class Descriptor:
    handle = 0

    def __init__(self, kind: str, *arguments: Any, **attributes: int) -> None:
        lt = bindings()
        self._destroy = getattr(lt, f"{kind}_destroy")
        self.handle = getattr(lt, f"{kind}_create")(*arguments)
        for name, value in attributes.items():
            attribute = _attribute(kind, name)
            buffer = np.array([value]).astype(getattr(lt, f"get_{kind}_attribute_dtype")(attribute))
            setter = getattr(lt, f"{kind}_set_attribute")
            setter(self.handle, attribute, buffer.ctypes.data, buffer.nbytes)

    def __del__(self) -> None:
        if self.handle:
            self._destroy(self.handle)


def _attribute(kind: str, name: str) -> int:
    return int(getattr(bindings(), kind.title().replace("_", "") + "Attribute")[name])


def leading_dimension(ref: Ref, transposed: bool = False) -> int | None:
    """Of [batch, rows, columns] or its transpose, if that is row-major with or without padding."""
    (_, rows, columns), (batch_step, row_step, column_step) = ref.shape, ref.strides
    if transposed:
        rows, columns, row_step, column_step = columns, rows, column_step, row_step
    if batch_step < 0 or (column_step != 1 and columns > 1) or (row_step < columns and rows > 1):
        return None
    return row_step if rows > 1 else columns


class Stored(NamedTuple):
    """A row-major batch, which is an operand or else its transpose."""

    transposed: bool
    dtype: DType
    batch: int
    rows: int
    columns: int
    batch_step: int
    leading: int
    alignment: int

    @staticmethod
    def of(ref: Ref, transposed: bool = False) -> "Stored":
        """Where either order describes it, `transposed` decides."""
        for flip in (transposed, not transposed):
            if leading := leading_dimension(ref, flip):
                (batch, *sizes), size = ref.shape, ref.dtype.itemsize
                step = ref.strides[0] if batch > 1 else 0
                alignment = aligned_width(VECTOR_BYTES, ref.align, leading * size, step * size)
                rows, columns = sizes[::-1] if flip else sizes
                return Stored(flip, ref.dtype, batch, rows, columns, step, leading, alignment)
        raise AssertionError("the planner hands over only what cuBLASLt can describe")


Problem = tuple[Stored, ...]  # the library's A, B, C and D: our b, a, addend and output


@lru_cache(maxsize=REMEMBERED)
def layout_of(x: Stored) -> Descriptor:
    batched = {"BATCH_COUNT": x.batch, "STRIDED_BATCH_OFFSET": x.batch_step} if x.batch > 1 else {}
    kind = DATA_TYPES[x.dtype.ctype]
    return Descriptor("matrix_layout", kind, x.columns, x.rows, x.leading, **batched)


class Operation:
    """Addresses in a descriptor are set anew for each run, so threads must take turns with it. The
    heuristic reads their alignment, and has a descriptor of its own."""

    def __init__(self, compute: int, sums: int, addresses: Sequence[str], **settings: int) -> None:
        settings |= dict.fromkeys(addresses, VECTOR_BYTES)
        self.planned, self.run = (
            Descriptor("matmul_desc", compute, sums, **settings) for _ in "pr"
        )
        self.addresses = [_attribute("matmul_desc", name) for name in addresses]
        self.mutex = _native.Mutex() if addresses else None


@cache
def operation_of(
    sums: DType,
    math: str,
    transposed: tuple[bool, bool],
    fast_sums: bool,
    activation: str | None,
    ranks: tuple[int | None, ...],
) -> Operation | None:
    """`ranks` are those of the tensors of `_ADDRESSES`. None if the library is too old for it."""
    lt, (*scales, bias) = bindings(), ranks
    settings: dict[str, int] = {"TRANSA": transposed[0], "TRANSB": transposed[1]}
    if fast_sums:
        settings["FAST_ACCUM"] = 1
    if name := "_".join(
        filter(None, (FUSED_ACTIVATIONS[activation], None if bias is None else "BIAS"))
    ):
        settings["EPILOGUE"] = lt.Epilogue[name]
    if any(scales):
        modes = "A_SCALE_MODE", "B_SCALE_MODE"
        settings |= dict.fromkeys(modes, lt.MatmulMatrixScale.OUTER_VEC_32F)
    addresses = [name for name, rank in zip(_ADDRESSES, ranks) if rank is not None]
    compute = _COMPUTE_TYPES[sums.real.ctype, math]
    try:
        return Operation(compute, DATA_TYPES[sums.ctype], addresses, **settings)
    except lt.cuBLASLtError:
        return None
