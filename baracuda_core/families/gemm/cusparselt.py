"""Large 2:4 sparse products through cuSPARSELt, which reaches instructions that mma.sp does not.

The library wants one buffer: our values, then our positions in a tiled order that it does not
document and may change. So the order is learnt from the library itself and then checked, and each
call rearranges the weight, still compressed, in its workspace.
"""

import weakref
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from baracuda_core import _native, dtypes
from baracuda_core.backends.arguments import f32, packed
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.protocol import Backend, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import CURRENT_STREAM, ByAddress, Call
from baracuda_core.dtypes import DType
from baracuda_core.errors import BackendError
from baracuda_core.families.gemm.cublaslt import DATA_TYPES
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.map import elementwise
from baracuda_core.formula.functions import Array
from baracuda_core.geometry import Shape
from baracuda_core.spec import VECTOR_BYTES

_MIN_ROWS = 512  # of the input, for the faster product to pay for rearranging the weight
_TILE_N, _TILE_K = 128, 256  # the largest tile of positions that can be learnt
_COLUMN_MAJOR, _ROW_MAJOR = 1, 2  # cusparseOrder_t
_AS_IS, _TRANSPOSED = 0, 1  # cusparseOperation_t
# As safe_positions in sparse.cu.
_SAFE_POSITIONS = (
    "gaps = (x >> 2 & 0x3333) + (~x & 0x3333); x if gaps & 0x4444 == 0x4444 else 0x4444"
)


def _library() -> Any:
    libraries.load("cusparseLt")
    return libraries.bindings("nvmath.bindings.cusparseLt")


@cache
def _handle(backend: Backend) -> tuple[int, _native.Mutex]:
    return _library().init(), _native.Mutex()


class _Objects:
    """The library's objects of one plan, which it destroys newest first."""

    def __init__(self, backend: Backend) -> None:
        self.handle = _handle(backend)[0]
        self._made: list[tuple[Any, int]] = []
        weakref.finalize(self, self._destroy, self._made).atexit = False

    @staticmethod
    def _destroy(made: list[tuple[Any, int]]) -> None:
        for destroy, address in reversed(made):
            destroy(address)

    def make(self, kind: str, *arguments: int) -> int:
        library = _library()
        address: int = getattr(library, f"{kind}_init")(self.handle, *arguments)
        stem = "mat_descriptor" if kind.startswith(("dense", "structured")) else kind
        self._made.append((getattr(library, f"{stem}_destroy"), address))
        return address

    def matrix(self, shape: Shape, dtype: DType, order: int, sparse: bool = False) -> int:
        leading = shape[1] if order == _ROW_MAJOR else shape[0]
        layout = *shape, leading, VECTOR_BYTES, DATA_TYPES[dtype.ctype], order
        if sparse:
            return self.make("structured_descriptor", *layout, 0)  # 50%
        return self.make("dense_descriptor", *layout)


def _compressed(backend: Backend, weight: Array, dtype: DType) -> Array:
    """The library's form of a host matrix, both as 16-bit words."""
    cu, library, objects = libraries.bindings("cuda.bindings.driver"), _library(), _Objects(backend)
    matrix = objects.matrix(weight.shape, dtype, _ROW_MAJOR, sparse=True)
    size, scratch_size = library.sp_mma_compressed_size2(objects.handle, matrix)
    # On a stream of its own, since the caller's may be capturing.
    stream = int(libraries.checked(cu.cuStreamCreate(1), "creating a stream"))
    dense, result, scratch = (
        int(libraries.checked(cu.cuMemAllocAsync(n, stream), "allocating"))
        for n in (weight.nbytes, size, scratch_size + 1)
    )
    words = np.empty(size // 2, np.uint16)
    try:
        backend.copy(dense, weight.ctypes.data, weight.nbytes, stream)
        library.sp_mma_compress2(objects.handle, matrix, 1, _AS_IS, dense, result, scratch, stream)
        backend.copy(words.ctypes.data, result, words.nbytes, stream)
    finally:
        for address in (dense, result, scratch):
            cu.cuMemFreeAsync(address, stream)
        cu.cuStreamDestroy(stream)
    return words


def probe(n: int, k: int) -> tuple[Array, Array, Array]:
    """A random 2:4 weight, its values and its positions, all as 16-bit words."""
    random = np.random.default_rng(0)
    places = np.array([*combinations(range(4), 2)])[random.integers(6, size=(n, k // 4))]
    values = random.integers(0x3000, 0x4000, places.shape, np.uint16)
    weight = np.zeros((n, k // 4, 4), np.uint16)
    np.put_along_axis(weight, places, values, 2)
    positions = places.reshape(-1, 8) @ 4 ** np.arange(8)
    return weight.reshape(n, k), values.ravel(), positions.astype(np.uint16)


def split_shape(n: int, k: int) -> Shape:
    """Of the words of positions, with an axis for each bit of a place within a tile."""
    row_bits, word_bits = (size.bit_length() - 1 for size in (_TILE_N, _TILE_K // 16))
    return (n // _TILE_N, *[2] * row_bits, k // _TILE_K, *[2] * word_bits)


def matching_axes(ours: Array, theirs: Array) -> list[int]:
    """For each axis of `theirs`, the one of `ours` that halves the same random data, or -1."""

    def marks(x: Array) -> list[int]:
        return [int(x.take(0, axis).sum()) for axis in range(x.ndim)]

    known = marks(ours)
    return [known.index(mark) if mark in known else -1 for mark in marks(theirs)]


@cache
def _order_of_positions(backend: Backend, dtype: DType) -> list[int]:
    """A permutation of `split_shape`, found on 2 x 2 tiles and checked on 3 x 5."""
    order: list[int] = []
    for n, k in ((2 * _TILE_N, 2 * _TILE_K), (3 * _TILE_N, 5 * _TILE_K)):
        weight, values, positions = probe(n, k)
        words, ours = _compressed(backend, weight, dtype), positions.reshape(split_shape(n, k))
        if words.size != values.size + positions.size:
            raise Refused(f"this cuSPARSELt compresses {n} x {k} to {words.size} words")
        order = order or matching_axes(ours, words[values.size :].reshape(ours.shape))
        if -1 in order or not np.array_equal(words, [*values, *ours.transpose(order).flat]):
            same = np.array_equal(words[: values.size], values)
            raise Refused(f"this cuSPARSELt has another format (values alike: {same}; {order})")
    return order


def plan(
    p: Builder, input: Ref, values: Ref, positions: Ref, bias: Ref | None, output: Ref
) -> None:
    (m, n), k = rows(output).shape, input.shape[-1]
    if m < _MIN_ROWS or m % 16 or n % _TILE_N or k % _TILE_K or not k:
        raise Refused(
            f"it needs {_MIN_ROWS} rows, and M, N and K in multiples of 16, {_TILE_N} and {_TILE_K}"
        )
    with p.backend.current():
        try:
            library = _library()
        except BackendError as missing:
            raise Refused(str(missing)) from None
        try:
            order = _order_of_positions(p.backend, input.dtype)
            weight = _rearranged(p, values, positions, order)
            _add_product(p, rows(output), weight, p.dense(rows(input)), bias and p.dense(bias))
        except library.cuSPARSELtError as error:
            raise Refused(f"cuSPARSELt says {error}") from None


def _rearranged(p: Builder, values: Ref, positions: Ref, order: list[int]) -> Ref:
    weight = p.empty((values.size + positions.size // 2,), values.dtype)
    p.copy(weight.view(values.shape), values)
    shape = split_shape(values.shape[0], 2 * values.shape[1])
    words = p.dense(positions).view(shape, dtype=dtypes.uint16).permute(*order)
    target = weight.view(words.shape, None, values.nbytes, dtypes.uint16)
    elementwise(p, _SAFE_POSITIONS, target, dtypes.int32, x=words)
    return weight


def _add_product(p: Builder, output: Ref, weight: Ref, x: Ref, bias: Ref | None) -> None:
    """output^T = weight @ x^T, since only the left operand of a tensor core can be sparse."""
    library, objects, (m, n) = _library(), _Objects(p.backend), output.shape
    handle, mutex = _handle(p.backend)
    a = objects.matrix((n, x.shape[1]), x.dtype, _ROW_MAJOR, sparse=True)
    b, d = (
        objects.matrix(x.shape, x.dtype, _ROW_MAJOR),
        objects.matrix((n, m), x.dtype, _COLUMN_MAJOR),
    )
    compute = library.ComputeType.COMPUTE_32F
    operation = objects.make("matmul_descriptor", _AS_IS, _TRANSPOSED, a, b, d, d, compute)
    product = objects.make("matmul_plan", operation, _algorithm(p, objects, operation))
    workspace = p.empty((library.matmul_get_workspace(handle, product),), dtypes.uint8)
    p.resources.append(objects)
    # A plan keeps its bias's address, so the bias comes in as the addend.
    if bias:
        p.copy(output, bias)
    arguments = (
        *(handle, product, ByAddress(f32(1)), weight, x, ByAddress(f32(bias is not None))),
        *(output, output, workspace, ByAddress(packed(CURRENT_STREAM)), 1),
    )
    p.call(Call("cusparseLt", "cusparseLtMatmul", arguments), mutex=mutex)


def _algorithm(p: Builder, objects: _Objects, operation: int) -> int:
    library, value = _library(), np.zeros(1, np.int32)
    algorithm = objects.make("matmul_alg_selection", operation, library.MatmulAlg.DEFAULT)
    if p.prefer.choice:
        names, where = library.MatmulAlgAttribute, (value.ctypes.data, value.nbytes)
        library.matmul_alg_get_attribute(objects.handle, algorithm, names.CONFIG_MAX_ID, *where)
        value[0] = p.algorithm(int(value[0]))
        library.matmul_alg_set_attribute(objects.handle, algorithm, names.CONFIG_ID, *where)
    return algorithm
