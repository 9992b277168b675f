"""The standard's linear algebra extension. Matrices are the last two axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from baracuda_core import ops
from baracuda_core.array_api import promotion, reductions
from baracuda_core.array_api.manipulation import Axes, axes_of
from baracuda_core.array_api.promotion import Array, as_floating, common, dtype_of
from baracuda_core.array_api.views import viewed
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.errors import LinAlgError as LinAlgError


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def matmul(x1: Array, x2: Array, /) -> Array:
    """The matrix product. A vector on the left is a row, and on the right a column."""
    return product("matmul", x1, x2)


def product(name: str, x1: Array, x2: Array, out: Array = None) -> Array:
    return getattr(ops, name)(*common(x1, x2), out=out)


def matrix_transpose(x: Array, /) -> Array:
    """A view with the last two axes swapped."""
    if x.ndim < 2:
        raise ArgumentValueError(f"an array of shape {x.shape} holds no matrices to transpose")
    return viewed("transpose", x, -1, -2)


def tensordot(x1: Array, x2: Array, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Array:
    """The sum of products over the last and the first `axes` axes, or over two lists of axes."""
    x1, x2 = common(x1, x2)
    return ops.tensordot(x1, x2, axes)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The sum of conj(x1) * x2 along an axis."""
    x1, x2 = (ops.movedim(x, axis, -1) for x in common(x1, x2))
    if x1.shape[-1] != x2.shape[-1]:
        raise ArgumentValueError(f"vecdot: the lengths {x1.shape[-1]} and {x2.shape[-1]} differ")
    return promotion.cast(ops.linalg_vecdot(x1, x2), dtype_of(x1))


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross products of 3-vectors along an axis."""
    rank = max(x1.ndim, x2.ndim)
    x1, x2 = (ops.reshape(x, (1,) * (rank - x.ndim) + (*x.shape,)) for x in common(x1, x2))
    return ops.linalg_cross(x1, x2, dim=axis)


def outer(x1: Array, x2: Array, /) -> Array:
    """The product of each element of one vector with each of another."""
    return product("outer", x1, x2)


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A view of the diagonal `offset` above the main one."""
    return viewed("diagonal", x, offset, -2, -1)


def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of a diagonal."""
    return reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The triangular factor of positive definite matrices."""
    return ops.linalg_cholesky(as_floating(x), upper=upper)


def det(x: Array, /) -> Array:
    """The determinant."""
    return ops.linalg_det(as_floating(x))


def slogdet(x: Array, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude."""
    return SlogdetResult(*ops.linalg_slogdet(as_floating(x)))


def eig(x: Array, /) -> EigResult:
    """The complex eigenvalues, and the eigenvectors as columns."""
    return EigResult(*ops.linalg_eig(as_floating(x)))


def eigvals(x: Array, /) -> Array:
    """The complex eigenvalues."""
    return ops.linalg_eigvals(as_floating(x))


def eigh(x: Array, /) -> EigResult:
    """The ascending eigenvalues of Hermitian matrices, and the eigenvectors as columns."""
    return EigResult(*ops.linalg_eigh(as_floating(x)))


def eigvalsh(x: Array, /) -> Array:
    """The ascending eigenvalues of Hermitian matrices."""
    return ops.linalg_eigvalsh(as_floating(x))


def inv(x: Array, /) -> Array:
    """The inverse."""
    return ops.linalg_inv(as_floating(x))


def matrix_power(x: Array, n: int, /) -> Array:
    """The matrices to an integer power."""
    return ops.linalg_matrix_power(as_floating(x) if n < 0 else x, n)


def matrix_rank(x: Array, /, *, rtol: Any = None) -> Array:
    """How many singular values exceed `rtol` times the greatest."""
    return ops.linalg_matrix_rank(as_floating(x), rtol=rtol)


def pinv(x: Array, /, *, rtol: Any = None) -> Array:
    """The pseudoinverse, without the singular values up to `rtol` times the greatest."""
    return ops.linalg_pinv(as_floating(x), rtol=rtol)


def qr(x: Array, /, *, mode: str = "reduced") -> QRResult:
    """An orthonormal factor and an upper triangular one."""
    return QRResult(*ops.linalg_qr(as_floating(x), mode))


def solve(x1: Array, x2: Array, /) -> Array:
    """The solution of x1 @ result = x2. Only an `x2` of one axis is a vector."""
    a, b = map(as_floating, common(x1, x2))
    if 1 < b.ndim < a.ndim:  # which the op could take for a batch of vectors
        b = ops.reshape(b, (1,) * (a.ndim - b.ndim) + (*b.shape,))
    return ops.linalg_solve(a, b)


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """The singular value decomposition, with the values in descending order."""
    return SVDResult(*ops.linalg_svd(as_floating(x), full_matrices))


def svdvals(x: Array, /) -> Array:
    """The singular values in descending order."""
    return ops.linalg_svdvals(as_floating(x))


def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    """A norm of each matrix: "fro", "nuc", or plus or minus 1, 2 or infinity."""
    return ops.linalg_matrix_norm(as_floating(x), ord, keepdim=keepdims)


def vector_norm(
    x: Array, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """The p-norm along the axes, by default all."""
    axes = None if axis is None else axes_of(axis, x.ndim)
    return reductions.reduced(ops.linalg_vector_norm, as_floating(x), axes, keepdims, ord=ord)
