"""Waiting for a solver's status, and raising LinAlgError from the call that caused it."""

from collections.abc import Sequence

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Backend
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame
from baracuda_core.base import dtypes
from baracuda_core.base.errors import BackendError, LinAlgError
from baracuda_core.families.linalg.matrices import diagonal
from baracuda_core.ir.functions import Array
from baracuda_core.ir.operands import Exact
from baracuda_core.ir.reducers import MAX
from baracuda_core.schedules.formulas import reduce

NO_CONVERGENCE = "the iteration did not converge; the matrix may be too ill-conditioned"
NOT_FINITE = "the matrix holds non-finite values; remove its NaNs and infinities"


def fetched(backend: Backend, frame: Frame, ref: Ref) -> Array:
    """A dense int32 tensor, once the steps before this callback are done."""
    values = np.empty(ref.shape, np.int32)
    backend.copy(values.ctypes.data, frame.address(ref), values.nbytes, frame.stream)
    return values


def unseen(p: Builder, result: Ref) -> Ref | None:
    """`result`, if it may be written before the status is known: the caller does not hold it."""
    return result if result.slot >= p.given else None


def deliver(p: Builder, results: Sequence[Ref], made: Sequence[Ref]) -> None:
    """Copies what could not be written in place."""
    for result, ref in zip(results, made):
        if not result.coincides(ref):
            p.copy(result, ref)


def raise_for(p: Builder, status: Ref, *problems: str) -> None:
    """`status` has an int32 for each matrix: 0, or a number that replaces "{0}" in the problem.
    Several problems share one wait, and `status` then has a first axis for them.

    It is copied to the calling thread. The device's fault flag could hand it to another.
    """
    backend, name = p.backend, p.name

    def read(frame: Frame) -> None:
        codes = fetched(backend, frame, status)
        if not codes.any():
            return
        first = np.argwhere(codes)[0].tolist()
        code, problem = int(codes[tuple(first)]), problems[first.pop(0) if problems[1:] else 0]
        if code < 0:
            raise BackendError(f"{name}: the solver rejected its argument {-code}")
        where = f"batch element {first}: " if first else ""
        raise LinAlgError(f"{name}: {where}{problem.format(code)}")

    if status.size:
        p.callback(read)


def require_finite(p: Builder, matrices: Ref) -> None:
    """Iterative routines promise neither a status nor an end on other input."""
    if matrices.size:
        status = p.empty(matrices.shape[:-2], dtypes.int32)
        term = "0 if isfinite(x) else 1"
        reduce(p, MAX, term, (-2, -1), status, "value", dtypes.int32, x=Exact(matrices))
        raise_for(p, status, NOT_FINITE)


def require_nonzero_diagonal(p: Builder, matrices: Ref, problem: str) -> None:
    """The problem names the first zero, counted from 1."""
    status, d = p.empty(matrices.shape[:-2], dtypes.int32), Exact(diagonal(matrices))
    reduce(
        p, MAX, "1 if d == 0 else 0", [-1], status, "index + 1 if value else 0", status.dtype, d=d
    )
    raise_for(p, status, problem)
