"""One batched matrix product as a call to cuBLASLt."""

import weakref
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from baracuda_core import _native
from baracuda_core.backends.arguments import Packed, i32, number, packed, pointer
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.layout import aligned_width
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import CURRENT_STREAM, ByAddress, Call, per_stream
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import VECTOR_BYTES, Number
from baracuda_core.families.gemm.epilogue import Epilogue, Scalar
from baracuda_core.ir.functions import Array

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
# A plan takes only what it uses. 32 MiB is NVIDIA's advice for Hopper; emulation stores slices.
_WORKSPACE_BYTES, _EMULATION_WORKSPACE_BYTES = 32 << 20, 4 << 30
_RESULTS_ASKED = 8
# The library's own GELU is the tanh approximation.
_FUSED_ACTIVATIONS = {None: None, "relu": "RELU", "gelu_tanh": "GELU"}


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
        self.names = getattr(lt, kind.title().replace("_", "") + "Attribute")
        weakref.finalize(self, getattr(lt, f"{kind}_destroy"), self.handle).atexit = False

    def set(self, **attributes: int) -> None:
        for name, value in attributes.items():
            attribute = self.names[name]
            buffer = np.array([value]).astype(self._dtype(attribute))
            self._set(self.handle, attribute, buffer.ctypes.data, buffer.nbytes)


def leading_dimension(ref: Ref) -> int | None:
    """Of [batch, rows, columns], if it is row-major with or without padding."""
    (_, rows, columns), (batch_step, row_step, column_step) = ref.shape, ref.strides
    if batch_step < 0 or (column_step != 1 and columns > 1) or (row_step < columns and rows > 1):
        return None
    return row_step if rows > 1 else columns


class _Stored(NamedTuple):
    """A row-major batch, which is an operand or else its transpose."""

    ref: Ref
    transposed: bool
    leading: int

    @staticmethod
    def of(ref: Ref, transposed: bool = False) -> "_Stored":
        """Where either order describes it, `transposed` decides."""
        for flip in (transposed, not transposed):
            stored = ref.mT if flip else ref
            if leading := leading_dimension(stored):
                return _Stored(stored, flip, leading)
        raise AssertionError("the planner hands over only what cuBLASLt can describe")

    def layout(self) -> _Descriptor:
        batch, rows, columns = self.ref.shape
        kind = DATA_TYPES[self.ref.dtype.ctype]
        layout = _Descriptor("matrix_layout", kind, columns, rows, self.leading)
        if batch > 1:
            layout.set(BATCH_COUNT=batch, STRIDED_BATCH_OFFSET=self.ref.strides[0])
        return layout

    @property
    def alignment(self) -> int:
        batch_stride = self.ref.strides[0] if self.ref.shape[0] > 1 else 0
        steps = (step * self.ref.dtype.itemsize for step in (self.leading, batch_stride))
        return aligned_width(VECTOR_BYTES, self.ref.align, *steps)


def can_fuse(epilogue: Epilogue, dtype: DType) -> bool:
    """Whether the library has such an epilogue, for results of `dtype`."""
    # Its tanh is good to about 2^-11.
    accurate = epilogue.activation != "gelu_tanh" or dtype.itemsize == 2
    return (
        accurate
        and epilogue.activation in _FUSED_ACTIVATIONS
        and not any(isinstance(scalar, Ref) for scalar in (epilogue.alpha, epilogue.beta))
        and all(term.dtype is dtype for term in (epilogue.addend, epilogue.bias) if term)
    )


def add_product(
    p: Builder, output: Ref, a: Ref, b: Ref, epilogue: Epilogue, math: str, fast_sums: bool
) -> bool:
    """False if the library has no algorithm. `output` and the addend have a leading dimension, and
    `a` and `b` have one in either order.

    cuBLAS is column-major, so it is asked for output^T = b^T @ a^T.
    """
    addend = epilogue.addend or output
    stored = [_Stored.of(b, b.dtype.itemsize == 1), *map(_Stored.of, (a, addend, output))]
    sums = a.dtype.wide if a.dtype.inexact else dtypes.int32
    compute = _COMPUTE_TYPES[sums.real.ctype, math]
    operation = _Descriptor("matmul_desc", compute, DATA_TYPES[sums.ctype])
    operation.set(TRANSA=stored[0].transposed, TRANSB=stored[1].transposed)
    if fast_sums:
        operation.set(FAST_ACCUM=1)
    layouts = [matrices.layout() for matrices in stored]
    try:
        pointers = _describe_epilogue(operation, epilogue)
    except _lt().cuBLASLtError:  # older than the feature
        return False

    room = _EMULATION_WORKSPACE_BYTES if math == "emulated" else _WORKSPACE_BYTES
    if p.prefer.max_workspace_bytes is not None:
        room = max(p.prefer.max_workspace_bytes - p.workspace_top - 256, 0)
    alignments = [matrices.alignment for matrices in stored]
    algorithms = _algorithms(p.backend, operation, layouts, alignments, room)
    found = list(islice(algorithms, _RESULTS_ASKED if p.prefer.choice else 1))
    if not found:
        return False
    chosen = found[p.algorithm(len(found))]

    workspace_bytes = int(chosen["workspace_size"][0])
    workspace = p.empty((workspace_bytes,), dtypes.uint8) if workspace_bytes else None
    p.resources += [operation, layouts, chosen]
    operands = [
        x for matrices, layout in zip(stored, layouts) for x in (matrices.ref, layout.handle)
    ]
    alpha = _factor(epilogue.alpha, 1, sums)
    beta = _factor(epilogue.beta, 1, sums) if epilogue.addend else _factor(None, 0, sums)
    arguments = (
        *(per_stream(_handles(p.backend)[1]), operation.handle),
        *(alpha, *operands[:4], beta, *operands[4:]),
        *(pointer(chosen.ctypes.data), workspace, workspace_bytes, CURRENT_STREAM),
    )
    # Addresses in the descriptor are set anew for each run, so threads must take turns.
    settings = [
        (operation.handle, int(operation.names[name]), ByAddress(packed(ref)), 8)
        for name, ref in pointers.items()
    ]
    p.call(
        *(Call("cublasLt", "cublasLtMatmulDescSetAttribute", setting) for setting in settings),
        Call("cublasLt", "cublasLtMatmul", arguments),
        mutex=_native.Mutex() if settings else None,
    )
    return True


def _factor(value: Scalar | None, default: int, sums: DType) -> ByAddress:
    given = value if isinstance(value, Number) else default
    data: Packed = number(given, sums) if sums.inexact else i32(default)
    return ByAddress(data)


def _describe_epilogue(operation: _Descriptor, epilogue: Epilogue) -> dict[str, Ref]:
    """Returns the attributes that are addresses."""
    lt = _lt()
    parts = _FUSED_ACTIVATIONS[epilogue.activation], "BIAS" if epilogue.bias else None
    if name := "_".join(filter(None, parts)):
        operation.set(EPILOGUE=lt.Epilogue[name])
    scales = {"A_SCALE": epilogue.scale_b, "B_SCALE": epilogue.scale_a}
    if any(scale and scale.ndim for scale in scales.values()):
        operation.set(**{f"{name}_MODE": lt.MatmulMatrixScale.OUTER_VEC_32F for name in scales})
    named = {**scales, "BIAS": epilogue.bias}
    pointers = {f"{name}_POINTER": ref for name, ref in named.items() if ref}
    operation.set(**dict.fromkeys(pointers, VECTOR_BYTES))  # the heuristic reads their alignment
    return pointers


def _algorithms(
    backend: Backend,
    operation: _Descriptor,
    layouts: Sequence[_Descriptor],
    alignments: Sequence[int],
    workspace_bytes: int,
) -> Iterator[Array]:
    """The heuristic's results that may serve, best first.

    Any restriction can change its ranking, so it is asked with none and its answers are checked.
    It is asked again, with them, in case all of those fail.
    """
    lt = _lt()
    needs = {f"MIN_ALIGNMENT_{name}_BYTES": n for name, n in zip("ABCD", alignments)}
    in_compute_type = lt.ReductionScheme.COMPUTE_TYPE  # split sums stay wide, in a fixed order

    def suggested(**restrictions: int) -> list[Array]:
        search = _Descriptor("matmul_preference")
        search.set(MAX_WORKSPACE_BYTES=workspace_bytes, **restrictions)
        found = np.zeros(_RESULTS_ASKED, lt.matmul_heuristic_result_dtype)
        count = np.zeros(1, np.int32)
        try:
            lt.matmul_algo_get_heuristic(
                *(_handles(backend)[0], operation.handle, *(layout.handle for layout in layouts)),
                *(search.handle, len(found), found.ctypes.data, count.ctypes.data),
            )
        except lt.cuBLASLtError:
            return []
        return [found[i : i + 1] for i in range(count[0]) if not found["state"][i]]

    def attribute(result: Array, kind: str, name: str) -> int:
        value, written = np.zeros(1, np.uint32), np.zeros(1, np.uint64)
        key = getattr(lt, f"MatmulAlgo{kind.title()}Attribute")[name]
        get = getattr(lt, f"matmul_algo_{kind}_get_attribute")
        get(result.ctypes.data, key, value.ctypes.data, value.nbytes, written.ctypes.data)
        return int(value[0])

    for result in suggested() if min(alignments) == VECTOR_BYTES else ():
        aligned = all(attribute(result, "cap", name) <= n for name, n in needs.items())
        if aligned and attribute(result, "config", "REDUCTION_SCHEME") in (0, in_compute_type):
            yield result
    yield from suggested(REDUCTION_SCHEME_MASK=in_compute_type, **needs)
