"""The choice of cuBLASLt's algorithm for a product."""

import ctypes
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Backend
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.gemm.cublaslt.descriptors import (
    REMEMBERED,
    Descriptor,
    Operation,
    Problem,
    Stored,
    bindings,
    handles,
    layout_of,
)
from baracuda_core.ir.functions import Array

# A plan takes only what it uses. 32 MiB is NVIDIA's advice for Hopper; emulation stores slices.
_WORKSPACE_BYTES, _EMULATION_WORKSPACE_BYTES = 32 << 20, 4 << 30
_RESULTS_ASKED = 8
_FEW_TOKENS = 32  # up to which the library has kernels for particular counts


class _Algorithm(NamedTuple):
    result: Array  # a cublasLtMatmulHeuristicResult_t, which starts with the algorithm
    address: int
    workspace_bytes: int


def algorithm_for(
    p: Builder, operation: Operation, stored: Problem, math: str
) -> _Algorithm | None:
    """The heuristic takes longer than all the rest of a plan. So a count of tokens takes the
    algorithm of the next round count, if that passes the library's check."""
    room = _EMULATION_WORKSPACE_BYTES if math == "emulated" else _WORKSPACE_BYTES
    if p.prefer.max_workspace_bytes is not None:
        room = max(p.prefer.max_workspace_bytes - p.workspace_top - 256, 0)
    count = _RESULTS_ASKED if p.prefer.choice else 1
    if count == 1 and (rounded := with_round_tokens(stored)) != stored:
        for near in _algorithms(p.backend, operation, rounded, room, 1):
            needed = _workspace_needed(p.backend, operation, stored, near)
            if needed is not None and needed <= room:
                return _Algorithm(near.result, near.address, max(needed, near.workspace_bytes))
    found = _algorithms(p.backend, operation, stored, room, count)
    return found[p.algorithm(len(found))] if found else None


def with_round_tokens(stored: Problem) -> Problem:
    """Tokens are the rows of the output, or in a weight's gradient the summed axis. Neither is a
    dense axis, so no alignment changes. From 512 on they grow by at most 1 in 32."""
    b, a, addend, output = stored
    tokens = a.rows
    if output.batch > 1 or tokens <= _FEW_TOKENS or (a.transposed and b.transposed):
        return stored
    tokens += -tokens % max(8, 1 << (tokens.bit_length() - 6))

    def rounded(x: Stored) -> Stored:
        return Stored(*x[:3], tokens, *x[4:])

    if a.transposed:
        return rounded(b), rounded(a), addend, output
    return b, rounded(a), rounded(addend), rounded(output)


def _workspace_needed(
    backend: Backend, operation: Operation, stored: Problem, algorithm: _Algorithm
) -> int | None:
    """None if the algorithm cannot serve."""
    lt, layouts, verdict = bindings(), [*map(layout_of, stored)], _Verdict()
    problem = handles(backend)[0], operation.planned.handle, *[x.handle for x in layouts]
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


@lru_cache(maxsize=REMEMBERED)
def _algorithms(
    backend: Backend, operation: Operation, stored: Problem, workspace_bytes: int, count: int
) -> list[_Algorithm]:
    found = islice(_suggested(backend, operation.planned, stored, workspace_bytes), count)
    return [_Algorithm(x, x.ctypes.data, int(x["workspace_size"][0])) for x in found]


def _suggested(
    backend: Backend, operation: Descriptor, stored: Problem, workspace_bytes: int
) -> Iterator[Array]:
    """The heuristic's results that may serve, best first.

    Any restriction can change its ranking, so it is asked with none and its answers are checked.
    It is asked again, with them, in case all of those fail.
    """
    lt, layouts, alignments = bindings(), [*map(layout_of, stored)], [x.alignment for x in stored]
    needs = {f"MIN_ALIGNMENT_{name}_BYTES": n for name, n in zip("ABCD", alignments)}
    in_compute_type = lt.ReductionScheme.COMPUTE_TYPE  # split sums stay wide, in a fixed order

    def suggested(**restrictions: int) -> list[Array]:
        search = Descriptor(
            "matmul_preference", MAX_WORKSPACE_BYTES=workspace_bytes, **restrictions
        )
        found = np.zeros(_RESULTS_ASKED, lt.matmul_heuristic_result_dtype)
        count = np.zeros(1, np.int32)
        try:
            lt.matmul_algo_get_heuristic(
                *(handles(backend)[0], operation.handle, *(layout.handle for layout in layouts)),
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
