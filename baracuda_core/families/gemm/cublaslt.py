"""Batched matrix products through cuBLASLt."""

import weakref
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from baracuda_core import _native, dtypes
from baracuda_core.backends.arguments import number, packed, pointer
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.protocol import Backend, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import CURRENT_STREAM, ByAddress, Call, per_stream
from baracuda_core.dtypes import DType
from baracuda_core.families.layout import aligned_width
from baracuda_core.spec import VECTOR_BYTES

# cudaDataType_t and cublasComputeType_t
DATA_TYPES = {"f32": 0, "f64": 1, "f16": 2, "c64": 4, "c128": 5, "bf16": 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for Hopper; a plan takes only what it uses


def _lt() -> Any:
    libraries.load("cublasLt")
    return libraries.bindings("nvmath.bindings.cublasLt")


@cache
def _handles(backend: Backend) -> tuple[int, _native.PerStream]:
    """One for planning, and one for each stream that plans run on."""

    def create(stream: int = 0) -> int:
        with backend.current():
            return int(_lt().create())

    return create(), _native.PerStream(create)


class _Descriptor:
    def __init__(self, kind: str, *arguments: Any) -> None:
        lt = _lt()
        self.handle: int = getattr(lt, f"{kind}_create")(*arguments)
        self._set = getattr(lt, f"{kind}_set_attribute")
        self._dtype = getattr(lt, f"get_{kind}_attribute_dtype")
        self._names = getattr(lt, kind.title().replace("_", "") + "Attribute")
        weakref.finalize(self, getattr(lt, f"{kind}_destroy"), self.handle).atexit = False

    def set(self, **attributes: int) -> None:
        for name, value in attributes.items():
            attribute = self._names[name]
            buffer = np.array([value]).astype(self._dtype(attribute))
            self._set(self.handle, attribute, buffer.ctypes.data, buffer.nbytes)


class _Matrices(NamedTuple):
    """[batch, rows, columns], which cuBLAS's column-major view sees transposed if `row_major`."""

    ref: Ref
    row_major: bool
    leading: int

    def layout(self) -> _Descriptor:
        batch, rows, columns = self.ref.shape
        stored = (columns, rows) if self.row_major else (rows, columns)
        layout = _Descriptor(
            "matrix_layout", DATA_TYPES[self.ref.dtype.ctype], *stored, self.leading
        )
        if batch > 1:
            layout.set(BATCH_COUNT=batch, STRIDED_BATCH_OFFSET=self.ref.strides[0])
        return layout

    @property
    def alignment(self) -> int:
        batch_stride = self.ref.strides[0] if self.ref.shape[0] > 1 else 0
        steps = (step * self.ref.dtype.itemsize for step in (self.leading, batch_stride))
        return aligned_width(VECTOR_BYTES, self.ref.align, *steps)


def _matrices(p: Builder, ref: Ref) -> _Matrices:
    """Copies only what no leading dimension can describe."""
    (_, rows, columns), (batch_step, row_step, column_step) = ref.shape, ref.strides
    if batch_step >= 0:
        if (column_step == 1 or columns == 1) and (row_step >= columns or rows == 1):
            return _Matrices(ref, True, row_step if rows > 1 else columns)
        if (row_step == 1 or rows == 1) and (column_step >= rows or columns == 1):
            return _Matrices(ref, False, column_step if columns > 1 else rows)
    return _Matrices(p.dense(ref), True, columns)


def gemm(p: Builder, output: Ref, a: Ref, b: Ref, addend: Ref | None, tf32: bool) -> None:
    """output = a @ b + addend, on [batch, rows, columns]; `output` is row-major.

    cuBLAS is column-major, so it is asked for output^T = b^T @ a^T.
    """
    if a.shape[2] == 0:
        p.copy(output, addend) if addend else p.clear(output)
        return
    left, right = _matrices(p, b), _matrices(p, a)
    result = _Matrices(output, True, output.shape[2])
    is_bias = addend is not None and addend.shape == output.shape[2:]
    with p.backend.current():
        if addend and is_bias and _add_call(p, left, right, result, p.dense(addend), 0, tf32):
            return
        if addend:
            p.copy(output, addend)
        if not _add_call(p, left, right, result, None, int(addend is not None), tf32):
            raise Refused("cuBLASLt has no algorithm for these operands")


def _compute_type(dtype: DType, tf32: bool) -> int:
    if dtype.real is dtypes.float64:
        return _COMPUTE_64F
    return _COMPUTE_TF32 if tf32 and dtype.real is dtypes.float32 else _COMPUTE_32F


def _add_call(
    p: Builder, a: _Matrices, b: _Matrices, d: _Matrices, bias: Ref | None, beta: int, tf32: bool
) -> bool:
    lt, scale = _lt(), d.ref.dtype.wide
    planning_handle, handles = _handles(p.backend)
    operation = _Descriptor(
        "matmul_desc", _compute_type(d.ref.dtype, tf32), DATA_TYPES[scale.ctype]
    )
    operation.set(TRANSA=not a.row_major, TRANSB=not b.row_major)
    if bias:
        # The heuristic looks only at the alignment of this pointer.
        operation.set(EPILOGUE=lt.Epilogue.BIAS, BIAS_POINTER=VECTOR_BYTES)
    layouts = [matrices.layout() for matrices in (a, b, d)]
    a_layout, b_layout, d_layout = (layout.handle for layout in layouts)

    cap = p.prefer.max_workspace_bytes
    search = _Descriptor("matmul_preference")
    search.set(
        MAX_WORKSPACE_BYTES=_WORKSPACE_BYTES
        if cap is None
        else max(cap - p.workspace_top - 256, 0),
        # Split products must be summed in f32, and in a fixed order.
        REDUCTION_SCHEME_MASK=lt.ReductionScheme.COMPUTE_TYPE,
        **{f"MIN_ALIGNMENT_{n}_BYTES": m.alignment for n, m in zip("ABCD", (a, b, d, d))},
    )
    found, count = np.zeros(1, lt.matmul_heuristic_result_dtype), np.zeros(1, np.int32)
    try:
        lt.matmul_algo_get_heuristic(
            *(planning_handle, operation.handle, a_layout, b_layout, d_layout, d_layout),
            *(search.handle, 1, found.ctypes.data, count.ctypes.data),
        )
    except lt.cuBLASLtError:
        return False
    if not count[0]:
        return False

    workspace_bytes = int(found["workspace_size"][0])
    workspace = p.empty((workspace_bytes,), dtypes.uint8) if workspace_bytes else None
    p.resources += [operation, layouts, found]
    product = Call(
        "cublasLt",
        "cublasLtMatmul",
        (
            *(per_stream(handles), operation.handle, ByAddress(number(1, scale))),
            *(a.ref, a_layout, b.ref, b_layout, ByAddress(number(beta, scale))),
            *(d.ref, d_layout, d.ref, d_layout, pointer(found.ctypes.data)),
            *(workspace, workspace_bytes, CURRENT_STREAM),
        ),
    )
    if bias:
        setting = (
            operation.handle,
            int(lt.MatmulDescAttribute.BIAS_POINTER),
            ByAddress(packed(bias)),
            8,
        )
        p.call(
            Call("cublasLt", "cublasLtMatmulDescSetAttribute", setting),
            product,
            mutex=_native.Mutex(),
        )
    else:
        p.call(product)
    return True
