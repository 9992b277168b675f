"""Calling cuSOLVER and cuBLAS on each matrix of a batch, or on many at once."""

import re
from collections.abc import Sequence
from functools import cache
from threading import Lock
from typing import Any

import numpy as np

from baracuda_core import _native
from baracuda_core.backends.arguments import Packed, packed, pointer, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda import libraries
from baracuda_core.backends.protocol import Backend, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Call, Frame, per_stream
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import BackendError
from baracuda_core.families.gemm.cublaslt.descriptors import DATA_TYPES
from baracuda_core.families.linalg.status import fetched
from baracuda_core.ir.operands import Operand, Position
from baracuda_core.schedules.formulas import elementwise

LETTERS = {"f32": "S", "f64": "D", "c64": "C", "c128": "Z"}
LOWER = 0  # cublasFillMode_t
AS_IS, TRANSPOSED, ADJOINT = range(3)  # cublasOperation_t
MAX_BATCH = 1 << 15  # of one call: some routines put the batch on a grid axis that ends at 65535
MAX_SIDE = 2**31 - 1
_PREFIXES = {"cusolver": "cusolverDn", "cublas": "cublas"}
# Their first versions took no handle, and keep the plain names.
_RENAMED = re.compile(r"cublas[SDCZ]trsm")


class Library:
    """A library on one GPU, with a handle for each stream."""

    def __init__(self, backend: Backend, name: str) -> None:
        self.backend = backend
        with backend.current():
            libraries.load(name)
            self.bindings = libraries.bindings(f"nvmath.bindings.{_PREFIXES[name]}")
        self.handle = cache(self._create)
        self.handles = _native.PerStream(self.handle)
        # Threads may share a stream, and so a handle, which serves one call at a time.
        self.mutex = _native.Mutex()

    def _create(self, stream: int) -> int:
        handle: int = self.invoke("create")
        self.invoke("set_stream", handle, stream)
        return handle

    def invoke(self, function: str, *arguments: Any) -> Any:
        """Calls a function of the bindings now."""
        with self.backend.current():
            try:
                return getattr(self.bindings, function)(*arguments)
            except Exception as error:  # each library has error classes of its own
                raise BackendError(f"{self.bindings.__name__}.{function}: {error}") from None


library = cache(Library)


@cache
def callback_library(backend: Backend, name: str) -> tuple[Library, Lock]:
    """Callbacks have handles of their own, since Python cannot take the others' mutex."""
    return Library(backend, name), Lock()


@cache
def _default_options(backend: Backend) -> int:
    return int(library(backend, "cusolver").invoke("create_params"))


def call(p: Builder, name: str, routine: str, *arguments: Any, batch: int = 0) -> None:
    """Calls `routine` with the stream's handle, once for each position of the Refs' first axis.

    With `batch`, a call takes up to that many positions, and their number as a last argument.
    """
    opened, symbol = library(p.backend, name), _PREFIXES[name] + routine
    symbol += "_v2" if _RENAMED.fullmatch(symbol) else ""
    refs = [a for a in arguments if isinstance(a, Ref)]
    if any(size > MAX_SIDE for ref in refs for size in ref.shape[1:]):
        raise Refused(f"{symbol} takes at most {MAX_SIDE} rows and columns")
    count, calls = refs[0].shape[0], []
    for start in range(0, count, batch or 1):
        length = min(batch or 1, count - start)
        own = [a.narrow(0, start, length) if isinstance(a, Ref) else a for a in arguments]
        own += [length] if batch else []
        calls.append(Call(name, symbol, (per_stream(opened.handles), *own)))
    p.call(*calls, mutex=opened.mutex)


def _numbers(p: Builder, routine: str, arguments: Sequence[Any]) -> list[Any]:
    """The routines named X... take options first, and name the dtype of each tensor."""
    options = [_default_options(p.backend)] if routine[0] == "X" else []
    return options + [DATA_TYPES[a.ctype] if isinstance(a, DType) else a for a in arguments]


def workspace_size(p: Builder, routine: str, arguments: Sequence[Any], batch: int = 0) -> Any:
    """Bytes on the GPU and on the host for an X routine; elements on the GPU for the others."""
    solver = library(p.backend, "cusolver")
    query = routine.replace("Batched", "_batched").lower() + "_buffer_size"
    given = [a if type(a) is int else 0 for a in _numbers(p, routine, arguments)]
    return solver.invoke(query, solver.handle(0), *given, *([batch] if batch else []))


def solve(
    p: Builder,
    routine: str,
    *arguments: Any,
    status: Ref | None = None,
    after: Sequence[int] = (),
    batch: int = 0,
    sized_by: Sequence[Any] = (),
    cleared: bool = False,
) -> None:
    """`call` for the cuSOLVER routines whose `arguments` are followed by workspace and a status.

    A routine that is given no `status` can fail only on a bad argument, which it also returns.
    `sized_by` replaces the arguments where the workspace query takes others. `cleared` is for a
    routine that reads its workspace before it has written all of it.
    """
    allocate = p.zeros if cleared else p.empty
    matrices = next(a for a in arguments if isinstance(a, Ref))
    batch = min(batch, matrices.shape[0])
    size = workspace_size(p, routine, sized_by or (*arguments, *after), batch)
    if routine[0] == "X":
        on_gpu, on_host = allocate(size[:1], dtypes.uint8), np.empty(size[1], np.uint8)
        p.resources.append(on_host)
        room: tuple[Any, ...] = packed(on_gpu), size[0], pointer(on_host.ctypes.data), size[1]
    else:
        room = packed(allocate((size,), matrices.dtype)), size
    status = status or p.empty(matrices.shape[:1], dtypes.int32)
    every = *_numbers(p, routine, arguments), *room, status, *after
    call(p, "cusolver", routine, *every, batch=batch)


def solve_again(p: Builder, routine: str, *arguments: Any, status: Ref) -> None:
    """Waits for `status`, and gives an X routine just the matrices for which it is not 0."""
    backend, (solver, lock) = p.backend, callback_library(p.backend, "cusolver")
    gpu_bytes, host_bytes = workspace_size(p, routine, arguments)
    on_gpu, given = p.empty((gpu_bytes,), dtypes.uint8), _numbers(p, routine, arguments)

    def run(frame: Frame) -> None:
        for i in np.flatnonzero(fetched(backend, frame, status)).tolist():
            *own, report = (
                frame.address(a.select(0, i)) if isinstance(a, Ref) else a for a in (*given, status)
            )
            on_host = np.empty(host_bytes, np.uint8)
            room = frame.address(on_gpu), gpu_bytes, on_host.ctypes.data, host_bytes
            with lock:
                solver.invoke(routine.lower(), solver.handle(frame.stream), *own, *room, report)

    p.callback(run)


class _Address(Operand):
    dtype = dtypes.int64

    def __init__(self, ref: Ref) -> None:
        self.ref = ref

    def ctype(self, access: str, strides: str) -> str:
        return "Constant<i64, i64>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return struct(self.ref)


def addresses(p: Builder, ref: Ref) -> Ref:
    """Of each position along the first axis, as the batched routines take them."""
    table, step = p.empty(ref.shape[:1], dtypes.int64), ref.strides[0] * ref.dtype.itemsize
    elementwise(
        p, "first + i * step", table, first=_Address(ref), i=Position(table.shape), step=step
    )
    return table
