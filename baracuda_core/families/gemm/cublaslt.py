"""One batched matrix product as a call to cuBLASLt."""

import ctypes
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from baracuda_core import _native
from baracuda_core.backends.arguments import i32, number, packed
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
_RESULTS_ASKED, _REMEMBERED = 8, 4096
_FEW_TOKENS = 32  # up to which the library has kernels for particular counts
_ADDRESSES = "A_SCALE_POINTER", "B_SCALE_POINTER", "BIAS_POINTER"
_SET_ATTRIBUTE = "cublasLtMatmulDescSetAttribute"
# The library's own GELU is the tanh approximation.
_FUSED_ACTIVATIONS = {None: None, "relu": "RELU", "gelu_tanh": "GELU"}


@cache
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
    handle = 0

    def __init__(self, kind: str, *arguments: Any, **attributes: int) -> None:
        lt = _lt()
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
    return int(getattr(_lt(), kind.title().replace("_", "") + "Attribute")[name])


def leading_dimension(ref: Ref, transposed: bool = False) -> int | None:
    """Of [batch, rows, columns] or its transpose, if that is row-major with or without padding."""
    (_, rows, columns), (batch_step, row_step, column_step) = ref.shape, ref.strides
    if transposed:
        rows, columns, row_step, column_step = columns, rows, column_step, row_step
    if batch_step < 0 or (column_step != 1 and columns > 1) or (row_step < columns and rows > 1):
        return None
    return row_step if rows > 1 else columns


class _Stored(NamedTuple):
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
    def of(ref: Ref, transposed: bool = False) -> "_Stored":
        """Where either order describes it, `transposed` decides."""
        for flip in (transposed, not transposed):
            if leading := leading_dimension(ref, flip):
                (batch, *sizes), size = ref.shape, ref.dtype.itemsize
                step = ref.strides[0] if batch > 1 else 0
                alignment = aligned_width(VECTOR_BYTES, ref.align, leading * size, step * size)
                rows, columns = sizes[::-1] if flip else sizes
                return _Stored(flip, ref.dtype, batch, rows, columns, step, leading, alignment)
        raise AssertionError("the planner hands over only what cuBLASLt can describe")


Problem = tuple[_Stored, ...]  # the library's A, B, C and D: our b, a, addend and output


@lru_cache(maxsize=_REMEMBERED)
def _layout(x: _Stored) -> _Descriptor:
    batched = {"BATCH_COUNT": x.batch, "STRIDED_BATCH_OFFSET": x.batch_step} if x.batch > 1 else {}
    kind = DATA_TYPES[x.dtype.ctype]
    return _Descriptor("matrix_layout", kind, x.columns, x.rows, x.leading, **batched)


class _Operation:
    """Addresses in a descriptor are set anew for each run, so threads must take turns with it. The
    heuristic reads their alignment, and has a descriptor of its own."""

    def __init__(self, compute: int, sums: int, addresses: Sequence[str], **settings: int) -> None:
        settings |= dict.fromkeys(addresses, VECTOR_BYTES)
        self.planned, self.run = (
            _Descriptor("matmul_desc", compute, sums, **settings) for _ in "pr"
        )
        self.addresses = [_attribute("matmul_desc", name) for name in addresses]
        self.mutex = _native.Mutex() if addresses else None


@cache
def _operation(
    sums: DType,
    math: str,
    transposed: tuple[bool, bool],
    fast_sums: bool,
    activation: str | None,
    ranks: tuple[int | None, ...],
) -> _Operation | None:
    """`ranks` are those of the tensors of `_ADDRESSES`. None if the library is too old for it."""
    lt, (*scales, bias) = _lt(), ranks
    settings: dict[str, int] = {"TRANSA": transposed[0], "TRANSB": transposed[1]}
    if fast_sums:
        settings["FAST_ACCUM"] = 1
    if name := "_".join(
        filter(None, (_FUSED_ACTIVATIONS[activation], None if bias is None else "BIAS"))
    ):
        settings["EPILOGUE"] = lt.Epilogue[name]
    if any(scales):
        modes = "A_SCALE_MODE", "B_SCALE_MODE"
        settings |= dict.fromkeys(modes, lt.MatmulMatrixScale.OUTER_VEC_32F)
    addresses = [name for name, rank in zip(_ADDRESSES, ranks) if rank is not None]
    compute = _COMPUTE_TYPES[sums.real.ctype, math]
    try:
        return _Operation(compute, DATA_TYPES[sums.ctype], addresses, **settings)
    except lt.cuBLASLtError:
        return None


def can_fuse(epilogue: Epilogue, dtype: DType) -> bool:
    """Whether the library has such an epilogue, for results of `dtype`."""
    # Its tanh is good to about 2^-11.
    accurate = epilogue.activation != "gelu_tanh" or dtype.itemsize == 2
    return (
        accurate
        and epilogue.activation in _FUSED_ACTIVATIONS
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
    addend, result = epilogue.addend, _Stored.of(output)
    stored: Problem = _Stored.of(b, b.dtype.itemsize == 1), _Stored.of(a)
    stored += _Stored.of(addend) if addend else result, result
    sums = a.dtype.wide if a.dtype.inexact else dtypes.int32
    pointed = epilogue.scale_b, epilogue.scale_a, epilogue.bias
    ranks = tuple([ref and len(ref.shape) for ref in pointed])
    transposed = stored[0].transposed, stored[1].transposed
    operation = _operation(sums, math, transposed, fast_sums, epilogue.activation, ranks)
    if not operation or not (chosen := _chosen(p, operation, stored, math)):
        return False

    layouts = [*map(_layout, stored)]
    workspace = p.empty((chosen.workspace_bytes,), dtypes.uint8) if chosen.workspace_bytes else None
    p.resources += layouts, chosen
    arguments = (
        *(per_stream(_handles(p.backend)[1]), operation.run.handle),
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


class _Algorithm(NamedTuple):
    result: Array  # a cublasLtMatmulHeuristicResult_t, which starts with the algorithm
    address: int
    workspace_bytes: int


def _chosen(p: Builder, operation: _Operation, stored: Problem, math: str) -> _Algorithm | None:
    """The heuristic takes longer than all the rest of a plan. So a count of tokens takes the
    algorithm of the next round count, if that passes the library's check."""
    room = _EMULATION_WORKSPACE_BYTES if math == "emulated" else _WORKSPACE_BYTES
    if p.prefer.max_workspace_bytes is not None:
        room = max(p.prefer.max_workspace_bytes - p.workspace_top - 256, 0)
    count = _RESULTS_ASKED if p.prefer.choice else 1
    if count == 1 and (rounded := _with_round_tokens(stored)) != stored:
        for near in _algorithms(p.backend, operation, rounded, room, 1):
            needed = _workspace_needed(p.backend, operation, stored, near)
            if needed is not None and needed <= room:
                return _Algorithm(near.result, near.address, max(needed, near.workspace_bytes))
    found = _algorithms(p.backend, operation, stored, room, count)
    return found[p.algorithm(len(found))] if found else None


def _with_round_tokens(stored: Problem) -> Problem:
    """Tokens are the rows of the output, or in a weight's gradient the summed axis. Neither is a
    dense axis, so no alignment changes. From 512 on they grow by at most 1 in 32."""
    b, a, addend, output = stored
    tokens = a.rows
    if output.batch > 1 or tokens <= _FEW_TOKENS or (a.transposed and b.transposed):
        return stored
    tokens += -tokens % max(8, 1 << (tokens.bit_length() - 6))

    def rounded(x: _Stored) -> _Stored:
        return _Stored(*x[:3], tokens, *x[4:])

    if a.transposed:
        return rounded(b), rounded(a), addend, output
    return b, rounded(a), rounded(addend), rounded(output)


def _workspace_needed(
    backend: Backend, operation: _Operation, stored: Problem, algorithm: _Algorithm
) -> int | None:
    """None if the algorithm cannot serve."""
    lt, layouts, verdict = _lt(), [*map(_layout, stored)], _Verdict()
    problem = _handles(backend)[0], operation.planned.handle, *[x.handle for x in layouts]
    try:
        lt.matmul_algo_check(*problem, algorithm.address, ctypes.addressof(verdict))
    except lt.cuBLASLtError:
        return None
    return None if verdict.state else int(verdict.workspace_bytes)


class _Verdict(ctypes.Structure):
    """cublasLtMatmulHeuristicResult_t"""

    _fields_ = (
        ("algorithm", ctypes.c_uint64 * 8),
        ("workspace_bytes", ctypes.c_uint64),
        ("state", ctypes.c_int),
        ("rest", ctypes.c_int * 5),
    )


@lru_cache(maxsize=_REMEMBERED)
def _algorithms(
    backend: Backend, operation: _Operation, stored: Problem, workspace_bytes: int, count: int
) -> list[_Algorithm]:
    found = islice(_suggested(backend, operation.planned, stored, workspace_bytes), count)
    return [_Algorithm(x, x.ctypes.data, int(x["workspace_size"][0])) for x in found]


def _suggested(
    backend: Backend, operation: _Descriptor, stored: Problem, workspace_bytes: int
) -> Iterator[Array]:
    """The heuristic's results that may serve, best first.

    Any restriction can change its ranking, so it is asked with none and its answers are checked.
    It is asked again, with them, in case all of those fail.
    """
    lt, layouts, alignments = _lt(), [*map(_layout, stored)], [x.alignment for x in stored]
    needs = {f"MIN_ALIGNMENT_{name}_BYTES": n for name, n in zip("ABCD", alignments)}
    in_compute_type = lt.ReductionScheme.COMPUTE_TYPE  # split sums stay wide, in a fixed order

    def suggested(**restrictions: int) -> list[Array]:
        search = _Descriptor(
            "matmul_preference", MAX_WORKSPACE_BYTES=workspace_bytes, **restrictions
        )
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
